//! What an agent does about one piece of data, given its StoredVolume and what the disk has.

use super::supply::enter;
use super::{Plan, retention};
use crate::api::{DiskState, Fault, Phase, Problem, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::model::{Bytes, Span, StoreId, Terms, VolumeId};
use crate::store::{Entry, Record};
use crate::world::{Data, Name, World};
use jiff::Timestamp;

pub struct Facts<'a> {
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
pub enum Chore {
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
        Entry::Trashed if data.status.phase == Phase::Erasing => match facts.sweep_failure {
            Some(why) => Err(Problem::new(Fault::DiskError, format!("its erasure cannot finish: {why}"))),
            None => Ok(None),
        },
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
            let known = data.status.disk.as_ref().filter(|_| !data.is_from_backup());
            let size = known.map_or(data.terms().size, |disk| disk.size);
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
        Some(_) if !import_is_wanted(data, plan.now) => return Err(import_stopped()),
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

/// `berth import` makes sure that no pod uses the source, so its order holds only for as long as it keeps renewing it.
pub fn import_is_wanted(data: &Data, now: Timestamp) -> bool {
    let stands = data.spec.import_from.is_some() && data.status.phase != Phase::Erasing;
    stands && data.status.import_until.is_none_or(|until| now < until)
}

fn import_stopped() -> Problem {
    Problem::new(Fault::ImportFailed, "`berth import` has stopped, so the source is left alone; run it again")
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
    DiskState {
        serial: record.serial,
        size: record.terms.size,
        unused_since: record.unused_since,
        ..DiskState::default()
    }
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
    // An order to import data that the object already knows of comes from a second run of the command.
    let unverified = data.spec.import_from.as_ref().filter(|_| data.status.disk.is_some() && !facts.verified);
    let mut problem = None;
    let chore = if phase == Phase::Erasing {
        let deadline =
            record.unused_since.and_then(|since| retention::delay(&record.terms, &world.settings).after(since));
        if !data.status.purge && (record.live || deadline.is_none()) {
            reprieve(data, data.terms(), Some(record), plan);
            return None;
        }
        let is_due = data.status.purge || plan.due(deadline);
        if is_due && facts.in_use {
            problem = Some(Problem::new(Fault::DiskError, "its erasure cannot begin while something has it mounted"));
        }
        (is_due && !facts.in_use).then_some(Chore::Erase)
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
    } else if let Some(source) = unverified {
        let is_wanted = import_is_wanted(data, plan.now);
        problem = (!is_wanted).then(import_stopped);
        is_wanted.then(|| Chore::Verify(source.clone()))
    } else {
        resize_due.then_some(Chore::Resize)
    };
    if chore.is_some() && facts.failure.is_none() {
        return chore;
    }
    let disk = DiskState {
        serial: record.serial.max(known),
        unused_since: record.unused_since.filter(|_| wanted == *record && known <= record.serial),
        ..measured_state(world, facts, data, record, resize_due)
    };
    plan.edit(data, |spec, status| {
        spec.import_from = unverified.cloned();
        status.disk = Some(disk);
        status.problem = facts.failure.clone().filter(|_| chore.is_some()).or(problem);
    });
    None
}

/// The figures of data that is whole. What has not been measured since the agent started stays as it was.
fn measured_state(world: &World, facts: &Facts, data: &Data, record: &Record, resize_due: bool) -> DiskState {
    let (old, size) = (data.status.disk.clone().unwrap_or_default(), record.terms.size);
    let filesystem_size = Some(data.capacity()).filter(|seen| resize_due && *seen < size);
    let mut state =
        DiskState { filesystem_size, over_size: old.over_size, full: old.full, used: old.used, ..state(record) };
    let is_live = data.status.phase == Phase::Live;
    let Some(measured) = facts.measured else { return DiskState { full: old.full && is_live, ..state } };
    match measured.free {
        Some(free) => state.full = is_live && is_full(free, size, old.full),
        None => state.over_size = over_size(measured.used, size, old.over_size),
    }
    // The figure helps to choose what to restore. For data that goes at once it would only cost a write.
    let is_restorable = matches!(data.status.phase, Phase::Released | Phase::Orphaned)
        && retention::delay(data.terms(), &world.settings) != Span::ZERO;
    state.used = Some(measured.used).filter(|_| is_restorable && measured.is_final);
    state
}

/// It takes more room to end than to begin, so that a volume at its limit costs few writes.
fn is_full(free: Bytes, size: Bytes, was_full: bool) -> bool {
    let margin = Bytes::new(size.get() / 100).min(Bytes::mebi(64));
    free <= if was_full { margin + margin } else { margin }
}

/// The record as it should be, but for its serial and any growth.
fn wanted_record(facts: &Facts, data: &Data, record: &Record, plan: &Plan) -> Record {
    let (live, had) = (data.status.phase == Phase::Live, &record.terms);
    // A pod that mounted it as exclusive keeps it to itself, whoever owns it next.
    let shared = data.terms().shared && (had.shared || !facts.in_use);
    let is_asked_for = data.terms().owner.annotations.get(names::EXCLUSIVE).is_some();
    let multi_pod = data.terms().multi_pod && (!had.is_exclusive() || !facts.in_use || is_asked_for);
    let terms =
        Terms { shared, multi_pod, size: had.size, backend: had.backend, block: had.block, ..data.terms().clone() };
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

/// Another pod that has the data mounted.
#[derive(Clone, Debug)]
pub struct Mounter {
    pub uid: String,
    /// Absent if the node has no note of it.
    pub name: Option<String>,
}

/// Whether a pod may mount the data.
pub fn may_mount<'a>(data: &Data, entry: &'a Entry, pod: &Name, others: &[Mounter]) -> Result<&'a Record, NoMount> {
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
    } else if let Some(why) = others.iter().find_map(|other| conflict(data, record, pod, other)) {
        Err(NoMount::Refused(why))
    } else if (record.terms.shared, record.terms.multi_pod) != (data.terms().shared, data.terms().multi_pod) {
        Err(NoMount::NotYet(format!("how many pods {id} admits is not recorded on disk yet")))
    } else {
        Ok(record)
    }
}

/// Why a pod cannot mount the data beside another, if so.
fn conflict(data: &Data, record: &Record, pod: &Name, other: &Mounter) -> Option<String> {
    let (id, terms) = (&data.id, data.terms());
    if terms.shared && record.terms.shared {
        return None;
    }
    let Some(name) = &other.name else {
        return Some(format!("{id} is still mounted for the pod with UID {}; stop that pod first", other.uid));
    };
    // Kubernetes promises one pod of a name at a time, and databases count on it.
    if name == pod.name() {
        return Some(format!(
            "an earlier pod {name} was deleted by force and still has {id} mounted; it is being stopped"
        ));
    }
    if !terms.is_exclusive() && !record.terms.is_exclusive() {
        return None;
    }
    let is_read_write_once = terms.owner.access_modes.iter().any(|mode| mode == "ReadWriteOnce");
    let cure = if is_read_write_once {
        format!("run `kubectl annotate --overwrite pvc {} {}=false`", terms.owner.name, names::EXCLUSIVE)
    } else {
        "use a shared volume or a ReadWriteOnce claim".to_owned()
    };
    Some(format!("{id} is exclusive, and pod {name} has it mounted; stop that pod, or to admit both, {cure}"))
}
