//! Reconciles one volume's directory with its StoredVolume. It is pure: `apply` carries its answer out.
//!
//! Reads: the StoredVolume, and what the disk and the mount table show.
//! Writes: the StoredVolume's `disk` and `problem`, a StoredVolume for data that has none, and one `DiskAction` at a time.
//! Keeps true: empty data is made only for an object that never had any and is no copy, the record follows only an object that has seen
//! its last write, and nothing is erased unless `erase` allows it.

use super::erase::{self, Erasure};
use super::fence;
use super::measured::{self, Measured};
use super::records::{Agreement, first_record, known_serial, recorded_state, replacement_record};
use crate::agent::copy::request;
use crate::agent::copy::request::Work;
use crate::agent::operations::Operation;
use crate::api::{CopyProgress, Fault, Fill, Phase, Problem, Stage, StoredVolumeSpec, names};
use crate::cache::{Cache, StoredVolume};
use crate::domain::data::clones;
use crate::domain::data::lifecycle::{self, Transition};
use crate::runtime::Plan;
use crate::storage::{Entry, Record};
use crate::types::{StoreId, VolumeAttributes, VolumeId};

pub struct ObservedVolume<'a> {
    pub node: &'a str,
    pub store: &'a StoreId,
    pub id: &'a VolumeId,
    pub entry: &'a Entry,
    /// Whether anything has it mounted. It need not be exact for open, Live data whose sharing and backend stay as they are.
    pub in_use: bool,
    pub measured: Option<Measured>,
    /// Why the last try to delete its files failed.
    pub sweep_failure: Option<&'a str>,

    /// Whether it is a clone that nothing wrote to, if that has just been looked into.
    pub pristine: Option<bool>,
    /// Why the limit of a Quota volume is not in force.
    pub not_enforced: Option<String>,
    /// The action that was asked for has just failed, so it is to be reported and not asked for again.
    pub failure: Option<Problem>,
    /// The same, for one that is under way.
    pub progress: Option<CopyProgress>,
}

/// One change to the disk. The reconcile runs again after it.
#[derive(Debug, PartialEq)]
pub enum DiskAction {
    Create(Record),
    Rewrite(Record),
    Grow(Record),
    Resize,
    /// Each writes this record if what the volume holds fits it.
    Shrink(Record),
    Convert(Record),
    /// Makes a record with no data, for an import to fill.
    Prepare(Record),
    /// Makes it from other data, which takes long.
    Fill(Operation),
    /// Finds out whether anything has written to a clone. It changes nothing.
    LookForWrites,
    Erase,
}

pub fn reconcile(cache: &Cache, observed: &ObservedVolume, plan: &mut Plan) -> Option<DiskAction> {
    let Some(data) = cache.stored_volumes.get(observed.id.as_str()) else {
        if let Entry::Whole { record, .. } = observed.entry {
            discover(cache, observed, record, plan);
        }
        return None;
    };
    if data.attributes().store != *observed.store || data.status.node != observed.node || data.former.is_some() {
        return None;
    }
    let is_erasing = data.status.phase == Phase::Erasing;
    let wanted = match observed.entry {
        Entry::Whole { record, resize_due } => return with_data(cache, observed, data, record, *resize_due, plan),
        Entry::DataMissing(_) | Entry::Unrecorded { intact: false } if erase::may_erase_remains(data) => {
            Ok(Some(DiskAction::Erase))
        }
        Entry::Absent | Entry::DataMissing(_) => without_data(cache, observed, data, plan),
        Entry::Trashed if is_erasing => match observed.sweep_failure {
            Some(why) => Err(Problem::new(
                Fault::DiskError,
                format!("its erasure cannot finish: {why}"),
            )),
            None => Ok(None),
        },
        Entry::Trashed => Err(Problem::new(Fault::Missing, "it is being erased")),
        Entry::Unreadable(why) => Err(Problem::new(
            Fault::RecordDamaged,
            format!("{why}. The data is untouched"),
        )),
        Entry::Unrecorded { intact: false } => {
            Err(Problem::new(Fault::Missing, "its directory on the disk has no data"))
        }
        Entry::Unrecorded { intact: true } if is_erasing => {
            recall(data, data.attributes(), None, plan);
            Ok(None)
        }
        Entry::Unrecorded { intact: true } => Ok(Some(DiskAction::Rewrite(replacement_record(data)))),
    };
    let (problem, progress) = match wanted {
        Ok(Some(_)) if observed.failure.is_some() || observed.progress.is_some() => {
            (observed.failure.clone(), observed.progress.clone())
        }
        Ok(action) => return action,
        Err(problem) => (Some(problem), None),
    };
    plan.edit(data, |_, status| {
        status.problem = problem.map(Box::new);
        status.progress = progress.map(Box::new);
    });
    None
}

/// Empty data is made only for an object that has never had any, and all of which this release understands.
fn without_data(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<Option<DiskAction>, Problem> {
    let (phase, fault) = (data.status.phase, data.status.fault());
    let has_directory = *observed.entry != Entry::Absent;
    let is_wanted = matches!(phase, Phase::Incoming | Phase::Live);
    if !has_directory && (phase == Phase::Erasing || !is_wanted && data.status.disk.is_none()) {
        plan.delete(&data.meta);
        return Ok(None);
    }
    if data.status.disk.is_some() {
        return Err(Problem::new(Fault::Missing, "its data is no longer on the disk"));
    }
    if let Some(field) = &data.unknown_field {
        let message = format!("its agent does not know spec.{field}, and makes nothing until it is upgraded");
        return Err(Problem::new(Fault::Unsupported, message));
    }
    let fill = |operation: Operation| Ok(Some(DiskAction::Fill(operation)));
    match &data.spec.fill {
        // Each try may pause pods, so none follows a failure unasked.
        _ if fault == Some(Fault::CopyFailed) => Ok(None),
        Fill::Import(source) if phase == Phase::Incoming && has_directory => fill(Operation::Import(source.clone())),
        _ if has_directory => Err(Problem::new(Fault::Missing, "its directory on the disk has no data")),
        Fill::Import(_) => Ok(Some(DiskAction::Prepare(first_record(data)))),
        Fill::Claim(request) if request.host_path.is_none() && request.reader.is_none() => Ok(None),
        Fill::Claim(request) => fill(Operation::Switch {
            reader: request.reader.clone(),
        }),
        Fill::Move(_) => fill(Operation::Receive),
        Fill::Copy(request) if request.remote => fill(Operation::Receive),
        Fill::Copy(_) => match request::work_for(cache, observed.id) {
            Work::Take(_) => fill(Operation::Copy),
            Work::Wait => Ok(None),
            Work::Impossible(why) => Err(Problem::new(Fault::CopyFailed, why)),
        },
        Fill::Nothing if data.attributes().is_snapshot() => Err(Problem::new(Fault::Missing, "it was never taken")),
        // The controller places it again, and must not race with a second try.
        Fill::Nothing if fault == Some(Fault::NoRoom) && phase == Phase::Live => Ok(None),
        Fill::Nothing => Ok(Some(DiskAction::Create(first_record(data)))),
    }
}

/// Takes back what an object says and the disk does not bear out. The whole delay starts again.
fn recall(data: &StoredVolume, attributes: &VolumeAttributes, record: Option<&Record>, plan: &mut Plan) {
    let phase = lifecycle::unowned_phase(attributes);
    lifecycle::transition(data, Transition::Recall(phase), plan, |spec, status| {
        if fence::compare(attributes, &spec.attributes).is_gt() {
            status.outgoing = None;
        }
        if attributes.role != spec.attributes.role {
            (status.pairing, status.seal, status.report) = (None, None, None);
        }
        spec.attributes = attributes.clone();
        status.purge = false;
        if let Some(record) = record {
            spec.fill = Fill::Nothing;
            status.progress = None;
            status.disk = Some(recorded_state(record));
        }
    });
}

/// Makes the object for data that has none. The disks are the truth about what exists.
fn discover(cache: &Cache, observed: &ObservedVolume, record: &Record, plan: &mut Plan) {
    if cache.installation().is_some() {
        let spec = StoredVolumeSpec::new(record.attributes.clone(), Fill::Nothing);
        let status = lifecycle::discovered(&record.attributes, recorded_state(record), observed.node, plan.now);
        plan.create_stored_volume(observed.id, &spec, &status);
    }
}

/// What to do about data that is whole.
enum Next {
    Act(Box<DiskAction>),
    /// Leave the disk as it is, and report it, with this problem if any.
    Report(Option<Problem>),
    /// The object is not to be believed.
    Recall,
}

impl Next {
    fn act(action: DiskAction) -> Self {
        Self::Act(Box::new(action))
    }
}

fn with_data(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    resize_due: bool,
    plan: &mut Plan,
) -> Option<DiskAction> {
    let agreement = Agreement::of(data, record);
    let wanted = wanted_record(observed, data, record, plan);
    let next = if data.status.phase == Phase::Erasing {
        next_for_erasure(cache, observed, data, record, plan)
    } else if fence::is_promoted_unsealed(data, record) {
        Next::Recall
    } else {
        next_action(observed, data, record, &wanted, resize_due)
    };
    let problem = match next {
        Next::Act(action) if observed.failure.is_none() => return Some(*action),
        Next::Act(_) => observed.failure.clone(),
        Next::Report(problem) => problem,
        Next::Recall => {
            let trusted = if agreement == Agreement::ObjectBehind || fence::is_promoted_unsealed(data, record) {
                &record.attributes
            } else {
                data.attributes()
            };
            recall(data, trusted, Some(record), plan);
            return None;
        }
    };
    let was_made_empty = data.copy_request().is_some() && record.taken.is_none();
    let problem = was_made_empty
        .then(|| Problem::new(Fault::CopyFailed, "its data on the disk is no copy"))
        .or(problem);
    let mut disk = measured::disk_state(cache, observed, data, record, resize_due);
    disk.serial = record.serial.max(known_serial(data));
    // The delay may run only from a record that says all that the object does.
    if wanted != *record || agreement == Agreement::RecordBehind {
        disk.unused_since = None;
    }
    if disk.unused_since.is_some() {
        let known = data
            .status
            .disk
            .as_ref()
            .filter(|known| known.unused_since == disk.unused_since);
        disk.pristine = observed.pristine.or(known.and_then(|known| known.pristine));
    }
    plan.edit(data, |spec, status| {
        if !was_made_empty {
            spec.fill = Fill::Nothing;
        }
        status.progress = None;
        status.probe = None;
        fence::clear_finished_request(status, record, known_serial(data));
        // The object is from before a conversion.
        if spec.attributes.backend.converts_to(record.attributes.backend) {
            spec.attributes.backend = record.attributes.backend;
        }
        // A request to shrink that is older than a growth has come back with a backup.
        status.shrink &= disk.size <= data.capacity();
        status.disk = Some(disk);
        status.problem = problem.map(Box::new);
    });
    None
}

fn next_for_erasure(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    plan: &mut Plan,
) -> Next {
    match erase::may_erase(data, record, observed.in_use, &cache.settings, plan.now) {
        Erasure::Allowed => Next::act(DiskAction::Erase),
        Erasure::NotBorneOut => Next::Recall,
        Erasure::NotBefore(deadline) => {
            plan.due(Some(deadline));
            Next::Report(None)
        }
        Erasure::Mounted => Next::Report(Some(Problem::new(
            Fault::DiskError,
            "its erasure cannot begin while something has it mounted",
        ))),
    }
}

fn next_action(
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    wanted: &Record,
    resize_due: bool,
) -> Next {
    let agreement = Agreement::of(data, record);
    if agreement == Agreement::ObjectBehind {
        return if is_overruled(data, record, wanted) {
            Next::Recall
        } else {
            Next::Report(None)
        };
    }
    let next_record = Record {
        serial: known_serial(data).saturating_add(1),
        ..wanted.clone()
    };
    if wanted != record || agreement == Agreement::RecordBehind {
        return Next::act(DiskAction::Rewrite(next_record));
    }
    // What is being cut over stays as its copy is.
    let is_leaving = record.fence.is_some() || data.stage().is_some_and(Stage::is_closed);
    if is_leaving {
        return Next::Report(None);
    }
    if data.status.phase == Phase::Live
        && let Some(change) = change_asked_for(data, next_record, observed.in_use)
    {
        return change;
    }
    if resize_due {
        Next::act(DiskAction::Resize)
    } else if is_yet_to_be_looked_into(observed, data, record) {
        Next::act(DiskAction::LookForWrites)
    } else {
        Next::Report(None)
    }
}

fn is_yet_to_be_looked_into(observed: &ObservedVolume, data: &StoredVolume, record: &Record) -> bool {
    let is_known = observed.pristine.is_some() || data.status.disk.as_ref().is_some_and(|disk| disk.pristine.is_some());
    clones::is_released_clone(&record.attributes) && record.unused_since.is_some() && !is_known
}

/// The change of size or backend that an owner has asked for, if any.
fn change_asked_for(data: &StoredVolume, mut next: Record, in_use: bool) -> Option<Next> {
    let asked = data.attributes();
    let (size, backend) = (next.attributes.size, next.attributes.backend);
    let can_shrink = backend.capabilities().shrinks && data.status.shrink;
    if asked.size > size {
        next.attributes.size = asked.size;
        Some(Next::act(DiskAction::Grow(next)))
    } else if asked.size < size && can_shrink {
        next.attributes.size = asked.size;
        Some(Next::act(DiskAction::Shrink(next)))
    } else if !backend.converts_to(asked.backend) {
        None
    } else if in_use {
        // While only some of its files are under the quota, renames among them fail.
        let is_too_full = data.status.disk.as_ref().is_some_and(|disk| disk.over_size.is_some());
        let cure = if is_too_full {
            "it holds more than its size, so grow it or remove files, and then restart them"
        } else {
            "restart them"
        };
        let message = format!("it becomes a {:?} when its pods next stop; {cure}", asked.backend);
        Some(Next::Report(Some(Problem::new(Fault::ConversionPending, message))))
    } else {
        next.attributes.backend = asked.backend;
        Some(Next::act(DiskAction::Convert(next)))
    }
}

/// Of an object that is behind and its record, the later generation or role wins. Within those the object may keep the
/// data alive, and its owner's own release stands. In all else the record wins.
fn is_overruled(data: &StoredVolume, record: &Record, wanted: &Record) -> bool {
    let order = fence::compare(&record.attributes, data.attributes());
    if order.is_ne() {
        return order.is_gt();
    }
    let keeps_it_alive = matches!(data.status.phase, Phase::Incoming | Phase::Live);
    let has_same_owner = data.attributes().owner.uid == record.attributes.owner.uid;
    let is_own_release = data.status.phase == Phase::Released && has_same_owner;
    !keeps_it_alive && !is_own_release && wanted.attributes != record.attributes
}

/// The record as it should be, but for its serial and any growth.
fn wanted_record(observed: &ObservedVolume, data: &StoredVolume, record: &Record, plan: &Plan) -> Record {
    let (live, had) = (data.status.phase == Phase::Live, &record.attributes);
    // A pod that mounted it as exclusive keeps it to itself, whoever owns it next.
    let shared = data.attributes().shared && (had.shared || !observed.in_use);
    let is_asked_for = data.attributes().owner.annotations.get(names::EXCLUSIVE).is_some();
    let multi_pod = data.attributes().multi_pod && (!had.is_exclusive() || !observed.in_use || is_asked_for);
    let mut attributes = VolumeAttributes {
        shared,
        multi_pod,
        size: had.size,
        backend: had.backend,
        block: had.block,
        role: if had.is_snapshot() { &had.role } else { data.role() }.clone(),
        ..data.attributes().clone()
    };
    attributes.set_moved_to(data.attributes().moved_to());
    // Each release starts the delay anew.
    let running = if attributes.released_at == had.released_at {
        record.unused_since
    } else {
        None
    };
    Record {
        serial: record.serial,
        live,
        project: record.project,
        taken: record.taken.clone(),
        sealed: record.sealed.clone().filter(|_| data.is_standby()),
        fence: fence::wanted(data, record, observed.in_use),
        unused_since: (!live && !observed.in_use).then(|| running.unwrap_or(plan.now)),
        attributes,
    }
}
