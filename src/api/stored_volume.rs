use crate::types::{Bytes, Delay, Taken, VolumeAttributes, VolumeId};
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Live,
    Released,
    Orphaned,
    Erasing,
    Lost,
}

// There is no status subresource: owner and phase must change in one compare-and-swap.
/// What is known about the data. The record on disk holds the same.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "StoredVolume",
    category = "berth",
    doc = "One piece of data on a store, named by its volumeID. Berth writes it; deleting it erases nothing.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.owner.namespace"}"#,
    printcolumn = r#"{"name":"Owner","type":"string","jsonPath":".spec.owner.name"}"#,
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"Erase-At","type":"string","jsonPath":".status.eraseAt"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status.problem.fault"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Store","type":"string","priority":1,"jsonPath":".spec.store"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct StoredVolumeSpec {
    #[serde(flatten)]
    pub attributes: VolumeAttributes,
    /// A directory on the node to take the data from. Set by `berth import`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import_from: Option<String>,
    /// Other data that this is to be a copy of. It is removed once the copy is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_from: Option<Box<CopyOrder>>,
}

impl StoredVolumeSpec {
    pub fn new(attributes: VolumeAttributes) -> Self {
        Self {
            attributes,
            import_from: None,
            copy_from: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyOrder {
    /// The source.
    pub data: VolumeId,
    /// All the copies that are taken at one instant, this one included. The first reports for them all.
    pub group: Vec<VolumeId>,
    /// The longest that the source's pods may be paused.
    pub max_pause: Delay,
    /// The room that is set aside for it: for a snapshot all that it may add, and for a volume more than its size.
    pub room: Bytes,
    /// The source is on another node, whose agent sends it if it is asked within a day of the order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
}

/// The order to a move's source. Its agent sends it to no other copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Departure {
    /// The copy.
    pub to: VolumeId,
    /// The node whose agent may fetch it.
    pub node: String,
    /// The Move.
    pub by: String,
    /// Copying; Closed to new mounts; Redirected, when it is fenced as soon as it is unmounted; Abandoned; or Reopening, when its fence is lifted.
    pub stage: DepartureStage,
    /// The most to send each second, until it is closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rate: Option<Bytes>,
    /// Its store has the room for reflinked clones of its files, which show what has changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_clone: bool,
}

impl Departure {
    /// The order to lift the fence that names this copy, and no other.
    pub fn reopening(copy: &VolumeId) -> Self {
        Self {
            to: copy.clone(),
            node: String::new(),
            by: String::new(),
            stage: DepartureStage::Reopening,
            max_rate: None,
            may_clone: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum DepartureStage {
    Copying,
    Closed,
    Redirected,
    Abandoned,
    Reopening,
}

impl DepartureStage {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Copying | Self::Closed | Self::Redirected)
    }

    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closed | Self::Redirected)
    }
}

/// The order to a move's copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Arrival {
    /// The source.
    pub from: VolumeId,
    /// The Move.
    pub by: String,
    /// What the source takes beyond its size.
    pub room: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TransferProgress {
    /// How much has been sent at least once.
    pub copied: Bytes,
    /// How much has not.
    pub left: Bytes,
    /// How much is copied each second.
    pub rate: Bytes,
    /// Whether another pass would shorten the last one but little.
    pub is_caught_up: bool,
}

/// A rollback lets no pod mount the data that it is about to replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closure {
    /// The Snapshot that is being rolled back to.
    pub snapshot: String,
    /// The UIDs of the pods that had the data, and must stop first.
    pub pods: Vec<String>,
    /// The agent has seen this, and that nothing has the data mounted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmounted: bool,
}

/// What is to become of the data, and what the agent found on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredVolumeStatus {
    /// Live, Released, Orphaned, Erasing or Lost.
    pub phase: Phase,
    /// The node that has its store. Only that node's agent may write this object.
    pub node: String,
    /// When the data will be erased. Absent if no delay is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erase_at: Option<Timestamp>,
    /// Why the delay is not running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_because: Option<String>,
    /// The delay counts from no earlier than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// While its owner is being deleted: the only pods that may still mount it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_consumers: Option<Vec<String>>,
    /// The namespaces whose views may mount it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<String>,
    /// The UIDs of the volumes and claims that had named it as their source when its owner was deleted. They still get it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited_by: Vec<String>,
    /// Set by `berth restore`. Until then the data is kept, and the next volume or claim of its name gets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_until: Option<Timestamp>,
    /// Set and renewed by `berth import`. After this time the agent leaves the source alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import_until: Option<Timestamp>,
    /// An admin ordered the erasure with `berth purge`, so no delay applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub purge: bool,
    /// Its owner has lowered its size. Without this, a size that is below the disk's is taken to be from a backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shrink: bool,
    /// The size that its owner asked for when the data was found to be larger. It shrinks only if that changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated_size: Option<Bytes>,
    /// Set during a rollback, on the data that is to be replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed: Option<Box<Closure>>,
    /// Set during a rollback, on the new data: the ID of the old.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<VolumeId>,
    /// Set during a move, on the data that is sent. Its agent removes it if the move is given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<Box<Departure>>,
    /// Set during a move, on the copy. Its agent removes it once the record on disk names the owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Box<Arrival>>,
    /// What the agent last read from disk. Absent until the data exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskState>,
    /// What keeps the agent from doing as asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Box<Problem>>,
}

impl StoredVolumeStatus {
    pub fn new(phase: Phase, node: &str) -> Self {
        Self {
            phase,
            node: node.to_owned(),
            erase_at: None,
            kept_because: None,
            not_before: None,
            last_consumers: None,
            readers: Vec::new(),
            awaited_by: Vec::new(),
            restore_until: None,
            import_until: None,
            purge: false,
            closed: None,
            replaces: None,
            departure: None,
            arrival: None,
            shrink: false,
            outdated_size: None,
            disk: None,
            problem: None,
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        self.problem.as_ref().map(|problem| problem.fault)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskState {
    /// Counts the writes of the record. An object that is behind came from a backup, and is not obeyed.
    pub serial: i64,
    /// The size that the data has on disk.
    pub size: Bytes,
    /// Since when the record says that the data has no owner and no mount.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Timestamp>,
    /// What it really takes, while that is more than its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_size: Option<Bytes>,
    /// The size that pods still see, while an image's filesystem has yet to grow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem_size: Option<Bytes>,
    /// Whether a volume with a hard limit is out of blocks or inodes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// How its limit stands, if the data on disk is a Quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaState>,
    /// How it was taken, if it is a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<Taken>,
    /// What its files take. It is given only for data with no owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used: Option<Bytes>,
    /// About what its files take while it has an owner. It follows them in steps of a tenth, and of at least 1Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Bytes>,
    /// For a clone that has been released: whether it is still just as it was copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pristine: Option<bool>,
    /// The fence of a move: the data that has taken over from this. While it stands, this is never mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<VolumeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuotaState {
    /// Whether the store's filesystem holds it to its size. Only data with an owner is checked.
    pub enforced: bool,
    /// Why not.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Fault {
    NoRoom,
    Missing,
    RecordDamaged,
    DiskError,
    GrowthPending,
    Importing,
    ImportFailed,
    DoesNotFit,
    ConversionPending,
    Copying,
    CopyFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The kind of problem.
    pub fault: Fault,
    /// The details.
    pub message: String,
    /// How far the work has come, if the fault is long work that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// The room that each copy of its group needs, if they had too little.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Bytes>,
    /// How far a copy from another agent has come, while its data flows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<TransferProgress>,
}

impl Problem {
    pub fn new(fault: Fault, message: impl ToString) -> Self {
        Self {
            fault,
            message: message.to_string(),
            percent: None,
            needs: Vec::new(),
            transfer: None,
        }
    }

    pub fn copying(percent: u8) -> Self {
        Self {
            percent: Some(percent),
            ..Self::new(Fault::Copying, format!("{percent}% copied"))
        }
    }

    pub fn transferring(progress: TransferProgress) -> Self {
        let total = progress.copied + progress.left;
        let percent = (progress.copied.get() / (total.get() / 100).max(1)).min(99) as u8;
        Self {
            transfer: Some(progress),
            ..Self::copying(percent)
        }
    }

    pub fn importing(percent: u8) -> Self {
        Self {
            percent: Some(percent),
            ..Self::new(Fault::Importing, format!("{percent}% copied and verified"))
        }
    }
}
