//! Whether the agent obeys a request to erase. No data is erased anywhere else.
//!
//! The request is a StoredVolume in the phase Erasing, from `controller::volume::gc` or from `domain::data::purge`. A request can
//! come back with a backup of etcd, so the agent checks it against the record on disk and the kernel's mounts.

use super::records::Agreement;
use crate::api::Phase;
use crate::cache::StoredVolume;
use crate::config::Settings;
use crate::domain::data::retention;
use crate::storage::Record;
use jiff::Timestamp;

#[derive(Debug, PartialEq)]
pub enum Erasure {
    Allowed,
    /// By the record, the delay runs until then.
    NotBefore(Timestamp),
    Mounted,
    /// The request was given for another state of the data, or the record says that the data is to be kept.
    NotBorneOut,
}

pub fn may_erase(data: &StoredVolume, record: &Record, in_use: bool, settings: &Settings, now: Timestamp) -> Erasure {
    if data.status.phase != Phase::Erasing || Agreement::of(data, record) != Agreement::InStep {
        return Erasure::NotBorneOut;
    }
    if !data.status.purge {
        match deadline(record, settings) {
            None => return Erasure::NotBorneOut,
            Some(deadline) if now >= deadline => {}
            // The delay was shortened, and the request came before the record had that. It will be given again.
            Some(_) if data.attributes().keep_for != record.attributes.keep_for => return Erasure::NotBorneOut,
            Some(deadline) => return Erasure::NotBefore(deadline),
        }
    }
    if in_use { Erasure::Mounted } else { Erasure::Allowed }
}

/// The end of the delay by the record alone. There is none if the data has an owner, or is kept for ever.
fn deadline(record: &Record, settings: &Settings) -> Option<Timestamp> {
    if record.live {
        return None;
    }
    retention::delay(&record.attributes, settings).after(record.unused_since?)
}

/// A volume's directory with no data in it may hold something that an admin can rescue, so only a purge removes it.
pub fn may_erase_remains(data: &StoredVolume) -> bool {
    data.status.phase == Phase::Erasing && data.status.purge
}
