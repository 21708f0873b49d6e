//! Which pods may mount a volume.

use crate::api::{Fault, Phase, names};
use crate::cache::{Name, StoredVolume};
use crate::storage::{Entry, Record};
use crate::types::Role;

#[derive(Debug, PartialEq)]
pub enum NoMount {
    /// The cluster and the record do not agree yet, which is most often over in a moment.
    NotYet(String),
    /// A Move or a Restore is about to give the data its owner.
    Incoming(String),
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
pub fn may_mount<'a>(
    data: &StoredVolume,
    entry: &'a Entry,
    pod: &Name,
    others: &[Mounter],
) -> Result<&'a Record, NoMount> {
    may_mount_as(Route::Claim, data, entry, pod, others)
}

/// The same through a view, which the caller must mount read-only.
pub fn may_read<'a>(data: &StoredVolume, entry: &'a Entry, pod: &Name) -> Result<&'a Record, NoMount> {
    // Only the controller or an admin can make the PV that names a snapshot.
    if let Entry::Whole { record, .. } = entry
        && record.attributes.is_snapshot()
    {
        let is_erased = || NoMount::Refused(format!("{} is being erased", data.id));
        return (data.status.phase != Phase::Erasing)
            .then_some(record)
            .ok_or_else(is_erased);
    }
    let is_listed = data.status.readers.iter().any(|listed| listed == pod.namespace());

    let is_shared_with_it = is_listed && data.attributes().shared;
    if data.status.phase != Phase::Incoming && !is_shared_with_it {
        return Err(NoMount::NotYet(
            "the volume that this view names is not shared with this namespace".into(),
        ));
    }
    may_mount_as(Route::View, data, entry, pod, &[])
}

/// What a Job that runs restic may mount: a snapshot to read, or a Restore's data to fill until that is promoted.
pub fn may_work_on<'a>(data: &StoredVolume, entry: &'a Entry, pod: &Name, home: &str) -> Result<&'a Record, NoMount> {
    let is_being_filled =
        |role: &Role| matches!(role, Role::Incoming(it) if it.by.kind == crate::types::RequestKind::Restore);
    match entry {
        _ if pod.namespace() != home => Err(NoMount::Refused("only Berth's own Jobs may mount this".into())),
        Entry::Whole { record, .. } if record.attributes.is_snapshot() => may_read(data, entry, pod),
        Entry::Whole { record, .. } if is_being_filled(&record.attributes.role) && is_being_filled(data.role()) => {
            Ok(record)
        }
        _ => Err(NoMount::Refused(format!(
            "{} is neither a snapshot nor being restored",
            data.id
        ))),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Claim,
    View,
}

fn may_mount_as<'a>(
    route: Route,
    data: &StoredVolume,
    entry: &'a Entry,
    pod: &Name,
    others: &[Mounter],
) -> Result<&'a Record, NoMount> {
    let (id, phase) = (&data.id, data.status.phase);
    let as_consumer = if route == Route::View { pod.as_str() } else { pod.name() };
    if phase == Phase::Incoming {
        return Err(NoMount::Incoming(format!(
            "the new data of {} is not ready yet",
            data.attributes().owner.name
        )));
    }
    let record = match entry {
        Entry::Whole { record, .. } => record,
        Entry::Unreadable(why) => return Err(NoMount::Refused(format!("{id}: {why}"))),
        _ => return Err(NoMount::Refused(format!("the data of {id} is not on this node's disk"))),
    };
    let (owner, recorded) = (&data.attributes().owner, &record.attributes.owner);
    let is_in_step = data.status.disk.is_some() && record.attributes.generation == data.attributes().generation;
    if record.attributes.is_snapshot() {
        Err(NoMount::Refused(format!("{id} is a snapshot's; mount a copy of it")))
    } else if let Some(outgoing) = data.status.outgoing.as_ref().filter(|it| it.stage.is_closed()) {
        Err(NoMount::Refused(format!(
            "{} is giving {} other data; if this pod is not replaced after that, delete it",
            outgoing.by, owner.name
        )))
    } else if let Some(revocation) = &data.status.revocation {
        Err(NoMount::Refused(format!(
            "{} fails {} over to its standby",
            revocation.by, owner.name
        )))
    } else if record.fence.is_some() || matches!(record.attributes.role, Role::Superseded(_)) {
        // The record may be about to follow a Restore, or to have its fence lifted.
        Err(NoMount::NotYet(format!(
            "{id} is fenced or superseded; `berth why {}` says more",
            owner.name
        )))
    } else if phase != Phase::Live {
        Err(NoMount::NotYet(format!(
            "{id} is {phase:?}, and only Live data is mounted"
        )))
    } else if !record.live || recorded.uid != owner.uid || !is_in_step {
        let why = data.status.problem.as_ref().map_or("", |problem| &problem.message);
        Err(NoMount::NotYet(format!(
            "the owner of {id} is not recorded on disk yet. {why}"
        )))
    } else if route == Route::Claim && owner.namespace != pod.namespace() {
        Err(NoMount::Refused(format!("{id} belongs to another namespace")))
    } else if data
        .status
        .last_consumers
        .as_ref()
        .is_some_and(|last| !last.iter().any(|name| name == as_consumer))
    {
        Err(NoMount::Refused(format!(
            "{} is being deleted, and lets no new pod in",
            owner.name
        )))
    } else if let Some(why) = others.iter().find_map(|other| conflict(data, record, pod, other)) {
        Err(NoMount::Refused(why))
    } else if (record.attributes.shared, record.attributes.multi_pod)
        != (data.attributes().shared, data.attributes().multi_pod)
    {
        Err(NoMount::NotYet(format!(
            "how many pods {id} admits is not recorded on disk yet"
        )))
    } else {
        Ok(record)
    }
}

/// Whether the data is about to be converted, which needs it unmounted. A pod that came first would put that off again.
/// Once a try has failed, pods get the data as it is.
pub fn awaits_conversion(data: &StoredVolume, record: &Record) -> bool {
    let has_not_failed = matches!(data.status.fault(), None | Some(Fault::ConversionPending));
    record.attributes.backend.converts_to(data.attributes().backend) && has_not_failed
}

/// Why a pod cannot mount the data beside another, if so.
fn conflict(data: &StoredVolume, record: &Record, pod: &Name, other: &Mounter) -> Option<String> {
    let (id, attributes) = (&data.id, data.attributes());
    if attributes.shared && record.attributes.shared {
        return None;
    }
    let Some(name) = &other.name else {
        return Some(format!(
            "{id} is still mounted for the pod with UID {}; stop that pod first",
            other.uid
        ));
    };
    // Kubernetes promises one pod of a name at a time, and databases count on it.
    if name == pod.name() {
        return Some(format!(
            "an earlier pod {name} was deleted by force and still has {id} mounted; it is being stopped"
        ));
    }
    if !attributes.is_exclusive() && !record.attributes.is_exclusive() {
        return None;
    }
    let is_read_write_once = attributes.owner.access_modes.iter().any(|mode| mode == "ReadWriteOnce");
    let cure = if is_read_write_once {
        format!(
            "run `kubectl annotate --overwrite pvc {} {}=false`",
            attributes.owner.name,
            names::EXCLUSIVE
        )
    } else {
        "use a shared volume or a ReadWriteOnce claim".to_owned()
    };
    Some(format!(
        "{id} is exclusive, and pod {name} has it mounted; stop that pod, or to admit both, {cure}"
    ))
}
