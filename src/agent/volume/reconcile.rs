//! What an agent does about one piece of data, given its StoredVolume and what the disk has.

use crate::api::{DiskState, Fault, Phase, Problem, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::{Cache, StoredVolume};
use crate::domain::lifecycle::enter;
use crate::domain::retention;
use crate::runtime::Plan;
use crate::storage::{Entry, Record};
use crate::types::{Bytes, Delay, StoreId, VolumeAttributes, VolumeId};
use jiff::Timestamp;

pub struct ObservedVolume<'a> {
    pub node: &'a str,
    pub store: &'a StoreId,
    pub id: &'a VolumeId,
    pub entry: &'a Entry,
    /// Whether anything has it mounted. It need not be exact for Live data whose sharing stays as it is.
    pub in_use: bool,
    pub measured: Option<Measured>,
    /// Why the last try to delete its files failed.
    pub sweep_failure: Option<&'a str>,
    /// It has just been compared with the source of its import.
    pub verified: bool,
    /// The chore that was asked for has just failed, so it is to be reported and not asked for again.
    pub failure: Option<Problem>,
}

/// What a volume's files take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    pub used: Bytes,
    /// What an image's filesystem has left. Nothing is left once its inodes are used up.
    pub free: Option<Bytes>,
    /// Nothing has had it mounted since.
    pub is_final: bool,
}

/// One change to the disk. The decision is made again after it.
#[derive(Debug, PartialEq)]
pub enum DiskAction {
    Create(Record),
    Rewrite(Record),
    Grow(Record),
    Resize,
    /// Makes a record with no data, for an import to fill.
    Prepare(Record),
    Import(String),
    /// Compares imported data with its source, which may have been used since.
    Verify(String),
    Erase,
}

pub fn reconcile(cache: &Cache, observed: &ObservedVolume, plan: &mut Plan) -> Option<DiskAction> {
    let Some(data) = cache.stored_volumes.get(observed.id.as_str()) else {
        if let Entry::Whole { record, .. } = observed.entry {
            adopt(cache, observed, record, plan);
        }
        return None;
    };
    if data.attributes().store != *observed.store || data.status.node != observed.node {
        return None;
    }
    let wanted = match observed.entry {
        Entry::Absent | Entry::DataMissing(_) => without_data(observed, data, plan),
        Entry::Trashed if data.status.phase == Phase::Erasing => match observed.sweep_failure {
            Some(why) => Err(Problem::new(Fault::DiskError, format!("its erasure cannot finish: {why}"))),
            None => Ok(None),
        },
        Entry::Trashed => Err(Problem::new(Fault::Missing, "it is being erased")),
        Entry::Unreadable(why) => Err(Problem::new(Fault::RecordDamaged, format!("{why}. The data is untouched"))),
        Entry::Unrecorded { intact: false } if data.status.purge => Ok(Some(DiskAction::Erase)),
        Entry::Unrecorded { intact: false } => {
            Err(Problem::new(Fault::Missing, "its directory on the disk has no data"))
        }
        Entry::Unrecorded { .. } if data.status.phase == Phase::Erasing => {
            cancel_erase(data, data.attributes(), None, plan);
            Ok(None)
        }
        Entry::Unrecorded { .. } => {
            let known = data.status.disk.as_ref().filter(|_| !data.is_from_backup());
            let size = known.map_or(data.attributes().size, |disk| disk.size);
            Ok(Some(DiskAction::Rewrite(Record {
                attributes: VolumeAttributes { size, ..data.attributes().clone() },
                ..first_record(data)
            })))
        }
        Entry::Whole { record, resize_due } => return with_data(cache, observed, data, record, *resize_due, plan),
    };
    match wanted.and_then(|action| observed.failure.clone().filter(|_| action.is_some()).map_or(Ok(action), Err)) {
        Ok(action) => action,
        Err(problem) => {
            plan.edit(data, |_, status| status.problem = Some(problem));
            None
        }
    }
}

fn known_serial(data: &StoredVolume) -> i64 {
    data.status.disk.as_ref().map_or(0, |disk| disk.serial)
}

fn first_record(data: &StoredVolume) -> Record {
    let live = data.status.phase == Phase::Live;
    Record {
        serial: known_serial(data).saturating_add(1),
        live,
        unused_since: None,
        attributes: data.attributes().clone(),
    }
}

/// Empty data is made only for an object that has never had any.
fn without_data(
    observed: &ObservedVolume,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<Option<DiskAction>, Problem> {
    let (phase, absent) = (data.status.phase, *observed.entry == Entry::Absent);
    match &data.spec.import_from {
        _ if phase == Phase::Erasing && !absent && data.status.purge => return Ok(Some(DiskAction::Erase)),
        _ if phase == Phase::Erasing && absent => plan.delete(&data.meta),
        _ if data.status.disk.is_some() => {
            return Err(Problem::new(Fault::Missing, "its data is no longer on the disk"));
        }
        Some(_) if !import_is_wanted(data, plan.now) => return Err(import_stopped()),
        Some(_) if absent => return Ok(Some(DiskAction::Prepare(first_record(data)))),
        Some(source) => return Ok(Some(DiskAction::Import(source.clone()))),
        None if !absent => return Err(Problem::new(Fault::Missing, "its directory on the disk has no data")),
        None if phase != Phase::Live => plan.delete(&data.meta),
        // The controller places it again, and must not race with a second try.
        None if data.status.fault() == Some(Fault::NoRoom) => {}
        None => return Ok(Some(DiskAction::Create(first_record(data)))),
    }
    Ok(None)
}

/// `berth import` makes sure that no pod uses the source, so its order holds only for as long as it keeps renewing it.
pub fn import_is_wanted(data: &StoredVolume, now: Timestamp) -> bool {
    let stands = data.spec.import_from.is_some() && data.status.phase != Phase::Erasing;
    stands && data.status.import_until.is_none_or(|until| now < until)
}

fn import_stopped() -> Problem {
    Problem::new(Fault::ImportFailed, "`berth import` has stopped, so the source is left alone; run it again")
}

/// The disks are the truth about what exists.
fn adopt(cache: &Cache, observed: &ObservedVolume, record: &Record, plan: &mut Plan) {
    if cache.installation().is_some() {
        let mut status =
            StoredVolumeStatus { disk: Some(state(record)), ..StoredVolumeStatus::new(Phase::Orphaned, observed.node) };
        enter(unowned(&record.attributes), &mut status, plan.now);
        plan.create_stored_volume(
            observed.id,
            &StoredVolumeSpec { attributes: record.attributes.clone(), import_from: None },
            &status,
        );
    }
}

fn unowned(attributes: &VolumeAttributes) -> Phase {
    if attributes.released_at.is_some() { Phase::Released } else { Phase::Orphaned }
}

fn state(record: &Record) -> DiskState {
    DiskState {
        serial: record.serial,
        size: record.attributes.size,
        unused_since: record.unused_since,
        ..DiskState::default()
    }
}

/// Takes back an order that the disk does not bear out. The whole delay starts again.
fn cancel_erase(data: &StoredVolume, attributes: &VolumeAttributes, record: Option<&Record>, plan: &mut Plan) {
    let now = plan.now;
    plan.edit(data, |spec, status| {
        spec.attributes = attributes.clone();
        status.disk = record.map(state).or(status.disk.take());
        status.purge = false;
        enter(unowned(attributes), status, now);
    });
}

fn with_data(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    resize_due: bool,
    plan: &mut Plan,
) -> Option<DiskAction> {
    let (phase, known) = (data.status.phase, known_serial(data));
    let wanted = wanted_record(observed, data, record, plan);
    // An object that has not heard of the record's last write may come from a backup of etcd. It may keep the data
    // alive, and its owner's own release stands, but nothing else that it says is obeyed.
    let own_release = phase == Phase::Released && data.attributes().owner.uid == record.attributes.owner.uid;
    let outdated =
        known < record.serial && phase != Phase::Live && !own_release && wanted.attributes != record.attributes;
    if outdated || phase == Phase::Erasing && known != record.serial {
        cancel_erase(
            data,
            if known < record.serial { &record.attributes } else { data.attributes() },
            Some(record),
            plan,
        );
        return None;
    }
    // An order to import data that the object already knows of comes from a second run of the command.
    let unverified = data.spec.import_from.as_ref().filter(|_| data.status.disk.is_some() && !observed.verified);
    let mut problem = None;
    let action = if phase == Phase::Erasing {
        let deadline =
            record.unused_since.and_then(|since| retention::delay(&record.attributes, &cache.settings).after(since));
        if !data.status.purge && (record.live || deadline.is_none()) {
            cancel_erase(data, data.attributes(), Some(record), plan);
            return None;
        }
        let is_due = data.status.purge || plan.due(deadline);
        if is_due && observed.in_use {
            problem = Some(Problem::new(Fault::DiskError, "its erasure cannot begin while something has it mounted"));
        }
        (is_due && !observed.in_use).then_some(DiskAction::Erase)
    } else if known < record.serial {
        None
    } else if wanted != *record || known > record.serial {
        Some(DiskAction::Rewrite(Record { serial: known.saturating_add(1), ..wanted.clone() }))
    } else if phase == Phase::Live && data.attributes().size > record.attributes.size {
        Some(DiskAction::Grow(Record {
            serial: known.saturating_add(1),
            attributes: VolumeAttributes { size: data.attributes().size, ..wanted.attributes.clone() },
            ..wanted.clone()
        }))
    } else if let Some(source) = unverified {
        let is_wanted = import_is_wanted(data, plan.now);
        problem = (!is_wanted).then(import_stopped);
        is_wanted.then(|| DiskAction::Verify(source.clone()))
    } else {
        resize_due.then_some(DiskAction::Resize)
    };
    if action.is_some() && observed.failure.is_none() {
        return action;
    }
    let disk = DiskState {
        serial: record.serial.max(known),
        unused_since: record.unused_since.filter(|_| wanted == *record && known <= record.serial),
        ..measured_state(cache, observed, data, record, resize_due)
    };
    plan.edit(data, |spec, status| {
        spec.import_from = unverified.cloned();
        status.disk = Some(disk);
        status.problem = observed.failure.clone().filter(|_| action.is_some()).or(problem);
    });
    None
}

/// The figures of data that is whole. What has not been measured since the agent started stays as it was.
fn measured_state(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    resize_due: bool,
) -> DiskState {
    let (old, size) = (data.status.disk.clone().unwrap_or_default(), record.attributes.size);
    let filesystem_size = Some(data.capacity()).filter(|seen| resize_due && *seen < size);
    let mut state =
        DiskState { filesystem_size, over_size: old.over_size, full: old.full, used: old.used, ..state(record) };
    let is_live = data.status.phase == Phase::Live;
    let Some(measured) = observed.measured else { return DiskState { full: old.full && is_live, ..state } };
    match measured.free {
        Some(free) => state.full = is_live && is_full(free, size, old.full),
        None => state.over_size = over_size(measured.used, size, old.over_size),
    }
    // The figure helps to choose what to restore. For data that goes at once it would only cost a write.
    let is_restorable = matches!(data.status.phase, Phase::Released | Phase::Orphaned)
        && retention::delay(data.attributes(), &cache.settings) != Delay::ZERO;
    state.used = Some(measured.used).filter(|_| is_restorable && measured.is_final);
    state
}

/// It takes more room to end than to begin, so that a volume at its limit costs few writes.
fn is_full(free: Bytes, size: Bytes, was_full: bool) -> bool {
    let margin = Bytes::new(size.get() / 100).min(Bytes::mebi(64));
    free <= if was_full { margin + margin } else { margin }
}

/// The record as it should be, but for its serial and any growth.
fn wanted_record(observed: &ObservedVolume, data: &StoredVolume, record: &Record, plan: &Plan) -> Record {
    let (live, had) = (data.status.phase == Phase::Live, &record.attributes);
    // A pod that mounted it as exclusive keeps it to itself, whoever owns it next.
    let shared = data.attributes().shared && (had.shared || !observed.in_use);
    let is_asked_for = data.attributes().owner.annotations.get(names::EXCLUSIVE).is_some();
    let multi_pod = data.attributes().multi_pod && (!had.is_exclusive() || !observed.in_use || is_asked_for);
    let attributes = VolumeAttributes {
        shared,
        multi_pod,
        size: had.size,
        backend: had.backend,
        block: had.block,
        ..data.attributes().clone()
    };
    let running = record.unused_since.filter(|_| attributes.released_at == had.released_at);
    Record {
        serial: record.serial,
        live,
        unused_since: (!live && !observed.in_use).then(|| running.unwrap_or(plan.now)),
        attributes,
    }
}

/// The figure moves in steps of a tenth, and is never below the truth, so that a busy volume costs few writes.
fn over_size(used: Bytes, size: Bytes, old: Option<Bytes>) -> Option<Bytes> {
    let step = Bytes::new(used.get() / 10).ceil();
    let close = old.filter(|old| used <= *old && *old <= used + step + step);
    (used > size).then(|| close.unwrap_or((used + step).ceil()))
}
