//! What an agent does about one piece of data, given its StoredVolume and what the disk has.

use super::supply::enter;
use super::{Plan, retention};
use crate::api::{DiskState, Fault, Phase, Problem, StoredVolumeSpec, StoredVolumeStatus};
use crate::model::{Bytes, StoreId, Terms, VolumeId};
use crate::store::{Entry, Record};
use crate::world::{Data, Name, World};

pub struct Facts<'a> {
    pub node: &'a str,
    pub store: &'a StoreId,
    pub id: &'a VolumeId,
    pub entry: &'a Entry,
    /// Whether anything has it mounted. It need not be exact for Live data whose sharing stays as it is.
    pub in_use: bool,
    /// What it takes on disk, once that has been measured.
    pub used: Option<Bytes>,
    /// The chore that was asked for has just failed, so it is to be reported and not asked for again.
    pub failure: Option<Problem>,
}

/// One change to the disk. The decision is made again after it.
#[derive(Debug, PartialEq)]
pub enum Chore {
    Create(Record),
    Rewrite(Record),
    Grow(Record),
    Resize,
    /// Makes a record with no data, for an import to fill.
    Prepare(Record),
    Import(String),
    Erase,
}

pub fn decide(world: &World, facts: &Facts, plan: &mut Plan) -> Option<Chore> {
    let Some(data) = world.data.get(facts.id.as_str()) else {
        if let Entry::Whole { record, .. } = facts.entry {
            adopt(world, facts, record, plan);
        }
        return None;
    };
    if data.terms().store != *facts.store || data.status.node != facts.node {
        return None;
    }
    let wanted = match facts.entry {
        Entry::Absent | Entry::Hollow(_) => without_data(facts, data, plan),
        Entry::Trashed if data.status.phase == Phase::Erasing => Ok(None),
        Entry::Trashed => Err(Problem::new(Fault::Missing, "it is being erased")),
        Entry::Unreadable(why) => Err(Problem::new(Fault::RecordDamaged, format!("{why}. The data is untouched"))),
        Entry::Unrecorded { intact: false } if data.status.purge => Ok(Some(Chore::Erase)),
        Entry::Unrecorded { intact: false } => {
            Err(Problem::new(Fault::Missing, "its directory on the disk has no data"))
        }
        Entry::Unrecorded { .. } if data.status.phase == Phase::Erasing => {
            reprieve(data, data.terms(), None, plan);
            Ok(None)
        }
        Entry::Unrecorded { .. } => {
            let size = data.status.disk.as_ref().map_or(data.terms().size, |disk| disk.size);
            Ok(Some(Chore::Rewrite(Record { terms: Terms { size, ..data.terms().clone() }, ..first_record(data) })))
        }
        Entry::Whole { record, resize_due } => return with_data(world, facts, data, record, *resize_due, plan),
    };
    match wanted.and_then(|chore| facts.failure.clone().filter(|_| chore.is_some()).map_or(Ok(chore), Err)) {
        Ok(chore) => chore,
        Err(problem) => {
            plan.edit(data, |_, status| status.problem = Some(problem));
            None
        }
    }
}

fn known_serial(data: &Data) -> i64 {
    data.status.disk.as_ref().map_or(0, |disk| disk.serial)
}

fn first_record(data: &Data) -> Record {
    let live = data.status.phase == Phase::Live;
    Record { serial: known_serial(data).saturating_add(1), live, unused_since: None, terms: data.terms().clone() }
}

/// Empty data is made only for an object that has never had any.
fn without_data(facts: &Facts, data: &Data, plan: &mut Plan) -> Result<Option<Chore>, Problem> {
    let (phase, absent) = (data.status.phase, *facts.entry == Entry::Absent);
    match &data.spec.import_from {
        _ if phase == Phase::Erasing && !absent && data.status.purge => return Ok(Some(Chore::Erase)),
        _ if phase == Phase::Erasing && absent => plan.delete(&data.meta),
        _ if data.status.disk.is_some() => {
            return Err(Problem::new(Fault::Missing, "its data is no longer on the disk"));
        }
        Some(_) if absent => return Ok(Some(Chore::Prepare(first_record(data)))),
        Some(source) => return Ok(Some(Chore::Import(source.clone()))),
        None if !absent => return Err(Problem::new(Fault::Missing, "its directory on the disk has no data")),
        None if phase != Phase::Live => plan.delete(&data.meta),
        // The controller places it again, and must not race with a second try.
        None if data.status.fault() == Some(Fault::NoRoom) => {}
        None => return Ok(Some(Chore::Create(first_record(data)))),
    }
    Ok(None)
}

/// The disks are the truth about what exists.
fn adopt(world: &World, facts: &Facts, record: &Record, plan: &mut Plan) {
    if world.installation().is_some() {
        let mut status =
            StoredVolumeStatus { disk: Some(state(record)), ..StoredVolumeStatus::new(Phase::Orphaned, facts.node) };
        enter(unowned(&record.terms), &mut status, plan.now);
        plan.create_data(facts.id, &StoredVolumeSpec { terms: record.terms.clone(), import_from: None }, &status);
    }
}

fn unowned(terms: &Terms) -> Phase {
    if terms.released_at.is_some() { Phase::Released } else { Phase::Orphaned }
}

fn state(record: &Record) -> DiskState {
    DiskState { serial: record.serial, size: record.terms.size, unused_since: record.unused_since, over_size: None }
}

/// Takes back an order that the disk does not bear out. The whole delay starts again.
fn reprieve(data: &Data, terms: &Terms, record: Option<&Record>, plan: &mut Plan) {
    let now = plan.now;
    plan.edit(data, |spec, status| {
        spec.terms = terms.clone();
        status.disk = record.map(state).or(status.disk.take());
        status.purge = false;
        enter(unowned(terms), status, now);
    });
}

fn with_data(
    world: &World,
    facts: &Facts,
    data: &Data,
    record: &Record,
    resize_due: bool,
    plan: &mut Plan,
) -> Option<Chore> {
    let (phase, known) = (data.status.phase, known_serial(data));
    let wanted = wanted_record(facts, data, record, plan);
    // An object that has not heard of the record's last write may come from a backup of etcd. It may keep the data
    // alive, and its owner's own release stands, but nothing else that it says is obeyed.
    let own_release = phase == Phase::Released && data.terms().owner.uid == record.terms.owner.uid;
    let outdated = known < record.serial && phase != Phase::Live && !own_release && wanted.terms != record.terms;
    if outdated || phase == Phase::Erasing && known != record.serial {
        reprieve(data, if known < record.serial { &record.terms } else { data.terms() }, Some(record), plan);
        return None;
    }
    let chore = if phase == Phase::Erasing {
        let deadline =
            record.unused_since.and_then(|since| retention::delay(&record.terms, &world.settings).after(since));
        if !data.status.purge && (record.live || deadline.is_none()) {
            reprieve(data, data.terms(), Some(record), plan);
            return None;
        }
        ((data.status.purge || plan.due(deadline)) && !facts.in_use).then_some(Chore::Erase)
    } else if known < record.serial {
        None
    } else if wanted != *record || known > record.serial {
        Some(Chore::Rewrite(Record { serial: known.saturating_add(1), ..wanted.clone() }))
    } else if phase == Phase::Live && data.terms().size > record.terms.size {
        Some(Chore::Grow(Record {
            serial: known.saturating_add(1),
            terms: Terms { size: data.terms().size, ..wanted.terms.clone() },
            ..wanted.clone()
        }))
    } else {
        resize_due.then_some(Chore::Resize)
    };
    if chore.is_some() && facts.failure.is_none() {
        return chore;
    }
    let old = data.status.disk.as_ref().and_then(|disk| disk.over_size);
    let disk = DiskState {
        serial: record.serial.max(known),
        unused_since: record.unused_since.filter(|_| wanted == *record && known <= record.serial),
        over_size: facts.used.map_or(old, |used| over_size(used, record.terms.size, old)),
        ..state(record)
    };
    plan.edit(data, |spec, status| {
        spec.import_from = None;
        status.disk = Some(disk);
        status.problem = facts.failure.clone().filter(|_| chore.is_some());
    });
    None
}

/// The record as it should be, but for its serial and any growth.
fn wanted_record(facts: &Facts, data: &Data, record: &Record, plan: &Plan) -> Record {
    let (live, had) = (data.status.phase == Phase::Live, &record.terms);
    // A pod that mounted it as exclusive keeps it to itself, whoever owns it next.
    let shared = data.terms().shared && (had.shared || !facts.in_use);
    let terms = Terms { shared, size: had.size, backend: had.backend, block: had.block, ..data.terms().clone() };
    let running = record.unused_since.filter(|_| terms.released_at == had.released_at);
    Record {
        serial: record.serial,
        live,
        unused_since: (!live && !facts.in_use).then(|| running.unwrap_or(plan.now)),
        terms,
    }
}

/// The figure moves in steps of a tenth, and is never below the truth, so that a busy volume costs few writes.
fn over_size(used: Bytes, size: Bytes, old: Option<Bytes>) -> Option<Bytes> {
    let step = Bytes::new(used.get() / 10).ceil();
    let close = old.filter(|old| used <= *old && *old <= used + step + step);
    (used > size).then(|| close.unwrap_or((used + step).ceil()))
}

#[derive(Debug, PartialEq)]
pub enum NoMount {
    /// The cluster and the record do not agree yet, which is most often over in a moment.
    NotYet(String),
    Refused(String),
}

/// Whether a pod may mount the data. `other` is another pod that has it mounted.
pub fn may_mount<'a>(data: &Data, entry: &'a Entry, pod: &Name, other: Option<&str>) -> Result<&'a Record, NoMount> {
    let (id, phase) = (&data.id, data.status.phase);
    let record = match entry {
        Entry::Whole { record, .. } => record,
        Entry::Unreadable(why) => return Err(NoMount::Refused(format!("{id}: {why}"))),
        _ => return Err(NoMount::Refused(format!("the data of {id} is not on this node's disk"))),
    };
    let (owner, recorded) = (&data.terms().owner, &record.terms.owner);
    if phase != Phase::Live {
        Err(NoMount::NotYet(format!("{id} is {phase:?}, and only Live data is mounted")))
    } else if !record.live || recorded.uid != owner.uid || data.status.disk.is_none() {
        let why = data.status.problem.as_ref().map_or("", |problem| &problem.message);
        Err(NoMount::NotYet(format!("the owner of {id} is not recorded on disk yet. {why}")))
    } else if owner.namespace != pod.namespace() {
        Err(NoMount::Refused(format!("{id} belongs to another namespace")))
    } else if data.status.last_consumers.as_ref().is_some_and(|last| !last.iter().any(|name| name == pod.name())) {
        Err(NoMount::Refused(format!("{} is being deleted, and lets no new pod in", owner.name)))
    } else if let Some(other) = other.filter(|_| !record.terms.shared || !data.terms().shared) {
        Err(NoMount::Refused(format!("{id} is exclusive, and is still mounted for another pod ({other})")))
    } else if record.terms.shared != data.terms().shared {
        Err(NoMount::NotYet(format!("whether {id} is shared is not recorded on disk yet")))
    } else {
        Ok(record)
    }
}
