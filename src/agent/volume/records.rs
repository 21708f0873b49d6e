//! A record from a StoredVolume, a StoredVolume's state from a record, and which of the two is behind.

use crate::api::{DiskState, Phase, QuotaState};
use crate::cache::StoredVolume;
use crate::storage::Record;
use crate::types::Backend;

/// The record for data that has lost its own.
pub fn replacement_record(data: &StoredVolume) -> Record {
    let mut record = first_record(data);
    if let Some(disk) = &data.status.disk
        && !data.is_from_backup()
    {
        record.attributes.size = disk.size;
        record.taken = disk.taken.as_deref().cloned();
        record.fence.clone_from(&disk.fence);
        record.attributes.backend = data.backend_on_disk();
    }
    record
}

pub fn known_serial(data: &StoredVolume) -> i64 {
    data.status.disk.as_ref().map_or(0, |disk| disk.serial)
}

pub fn first_record(data: &StoredVolume) -> Record {
    let live = data.status.phase == Phase::Live;
    Record {
        serial: known_serial(data).saturating_add(1),
        live,
        unused_since: None,
        project: None,
        taken: None,
        fence: None,
        sealed: None,
        attributes: data.attributes().clone(),
    }
}

pub fn recorded_state(record: &Record) -> DiskState {
    DiskState {
        serial: record.serial,
        size: record.attributes.size,
        unused_since: record.unused_since,
        fence: record.fence.clone(),
        sealed: record.sealed.clone().map(Box::new),
        taken: record
            .taken
            .clone()
            .filter(|_| record.attributes.is_snapshot())
            .map(Box::new),
        generation: record.attributes.generation,
        quota: (record.attributes.backend == Backend::Quota).then(|| {
            Box::new(QuotaState {
                enforced: true,
                message: String::new(),
            })
        }),
        ..DiskState::default()
    }
}

/// How a StoredVolume compares with the record, by the count of the record's writes that each has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    InStep,
    /// The object has not heard of the last write. It may have just been made, or come from a backup of etcd.
    ObjectBehind,
    /// The disk was put back from a backup or a copy.
    RecordBehind,
}

impl Agreement {
    pub fn of(data: &StoredVolume, record: &Record) -> Self {
        match known_serial(data).cmp(&record.serial) {
            std::cmp::Ordering::Equal => Self::InStep,
            std::cmp::Ordering::Less => Self::ObjectBehind,
            std::cmp::Ordering::Greater => Self::RecordBehind,
        }
    }
}
