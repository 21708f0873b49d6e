use super::Outgoing;
use super::{Pairing, Revocation, Seal, StandbyReport, StandbyStatus};
use crate::types::IoLimits;
use crate::types::Sealed;
use crate::types::{Bytes, Delay, Taken, VolumeAttributes, VolumeId};
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Incoming,
    Live,
    Released,
    #[default]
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
    printcolumn = r#"{"name":"Standby-Of","type":"string","jsonPath":".spec.standby.of"}"#,
    printcolumn = r#"{"name":"Store","type":"string","priority":1,"jsonPath":".spec.store"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct StoredVolumeSpec {
    #[serde(flatten)]
    pub attributes: VolumeAttributes,
    #[serde(flatten)]
    pub fill: Fill,
}

impl StoredVolumeSpec {
    pub fn new(attributes: VolumeAttributes, fill: Fill) -> Self {
        Self { attributes, fill }
    }
}

/// What new data starts with. The agent sets it back once the data is whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "FillFields", into = "FillFields")]
pub enum Fill {
    #[default]
    Nothing,
    Copy(Box<CopyRequest>),
    Move(MoveRequest),
    Import(String),
    Claim(Box<ClaimRequest>),
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct FillFields {
    /// A volume or snapshot that it is being copied from. It has at most one of the four sources, and only until it is whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    copy_from: Option<Box<CopyRequest>>,
    /// The data that it is being moved from.
    #[serde(skip_serializing_if = "Option::is_none")]
    move_from: Option<MoveRequest>,
    /// The directory on the node that it is being imported from.
    #[serde(skip_serializing_if = "Option::is_none")]
    import_from: Option<String>,
    /// The other driver's volume that it is being copied from.
    #[serde(skip_serializing_if = "Option::is_none")]
    switch_from: Option<Box<ClaimRequest>>,
}

impl From<FillFields> for Fill {
    fn from(fields: FillFields) -> Self {
        match (fields.copy_from, fields.move_from, fields.import_from) {
            (Some(request), _, _) => Self::Copy(request),
            (_, Some(request), _) => Self::Move(request),
            (_, _, Some(path)) => Self::Import(path),
            _ => fields.switch_from.map_or(Self::Nothing, Self::Claim),
        }
    }
}

impl From<Fill> for FillFields {
    fn from(fill: Fill) -> Self {
        let mut fields = Self::default();
        match fill {
            Fill::Nothing => {}
            Fill::Copy(request) => fields.copy_from = Some(request),
            Fill::Move(request) => fields.move_from = Some(request),
            Fill::Import(path) => fields.import_from = Some(path),
            Fill::Claim(request) => fields.switch_from = Some(request),
        }
        fields
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyRequest {
    /// The source.
    pub data: VolumeId,
    /// All the copies that are taken at one instant, this one included. The first reports for them all.
    pub group: Vec<VolumeId>,
    /// The longest that the source's pods may be paused.
    pub max_pause: Delay,
    /// The room that is set aside for it: for a snapshot all that it may add, and for a volume more than its size.
    pub room: Bytes,
    /// The source is on another node, whose agent sends it if it is asked within a day of the request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MoveRequest {
    /// The source.
    pub data: VolumeId,
    /// What the source takes beyond its size.
    pub room: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRequest {
    /// The name of its PV.
    pub persistent_volume: String,
    /// Its directory on the node, if it is a hostPath.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_path: Option<String>,
    /// Otherwise the UID of the pod that has it mounted for the agent, once that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<String>,
    /// The most to copy each second while its pods run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rate: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyProgress {
    /// How far it has come, or what it waits for.
    pub message: String,
    /// The same in percent. Absent while it waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// The figures of a copy in passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<TransferProgress>,
}

impl CopyProgress {
    pub fn of(done: Bytes, total: Bytes) -> Self {
        let percent = (done.get() / (total.get() / 100).max(1)).min(99) as u8;
        Self {
            message: format!("{percent}% copied"),
            percent: Some(percent),
            transfer: None,
        }
    }

    pub fn transferring(transfer: TransferProgress) -> Self {
        Self {
            transfer: Some(transfer.clone()),
            ..Self::of(transfer.copied, transfer.copied + transfer.left)
        }
    }

    pub fn waiting(message: String) -> Self {
        Self {
            message,
            ..Self::default()
        }
    }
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

/// What is to become of the data, and what the agent found on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredVolumeStatus {
    /// Incoming, Live, Released, Orphaned, Erasing or Lost.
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
    /// The limits on its pods' I/O.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io_limits: Option<Box<IoLimits>>,
    /// Why its agent cannot set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io_unlimited_because: Option<Box<str>>,
    /// A snapshot that is to go to the store that its volume is on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
    /// No pod can get at the directory or the claim that it is filled from any more, so the agent may finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last_pass: bool,
    /// Asks the agent whether the data is whole. It answers by moving this time to disk.seenAt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Timestamp>,
    /// An admin ordered the erasure with `berth purge`, so no delay applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub purge: bool,
    /// Its owner has lowered its size. Without this, a size that is below the disk's is taken to be from a backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shrink: bool,
    /// The size that its owner asked for when the data was found to be larger. It shrinks only if that changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated_size: Option<Bytes>,
    /// Set while a Move or a Restore replaces it. Its agent removes it if that is given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outgoing: Option<Box<Outgoing>>,
    /// Set while it has a standby, or is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairing: Option<Box<Pairing>>,
    /// How its standby stands, if it is to have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Box<StandbyStatus>>,
    /// Its node freezes its pods if their lease runs out, even with no agent. Only then is it failed over unasked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leased: bool,
    /// Set while it is being failed over, and afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revocation: Option<Box<Revocation>>,
    /// Asks a standby to take no more rounds. Its agent answers in disk.sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Box<Seal>>,
    /// What a standby's agent says of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Box<StandbyReport>>,
    /// How far it has been filled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Box<CopyProgress>>,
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
            ..Self::default()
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
    pub quota: Option<Box<QuotaState>>,
    /// How it was taken, if it is a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<Box<Taken>>,
    /// What its files take. It is given only for data with no owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used: Option<Bytes>,
    /// About what its files take while it has an owner. It follows them in steps of a tenth, and of at least 1Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Bytes>,
    /// For a clone that has been released: whether it is still just as it was copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pristine: Option<bool>,
    /// The generation in the record.
    #[serde(default, skip_serializing_if = "crate::types::is_zero")]
    pub generation: i64,
    /// The data that is about to take its place. While this stands, it is never mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<VolumeId>,
    /// Present on a standby that takes no more rounds, and can be promoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Box<Sealed>>,
    /// The latest probe that found it whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen_at: Option<Timestamp>,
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
    DoesNotFit,
    ConversionPending,
    CopyFailed,
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The kind of problem.
    pub fault: Fault,
    /// The details.
    pub message: String,

    /// The room that each copy of its group needs, if they had too little.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Bytes>,
}

impl Problem {
    pub fn new(fault: Fault, message: impl ToString) -> Self {
        Self {
            fault,
            message: message.to_string(),
            needs: Vec::new(),
        }
    }
}
