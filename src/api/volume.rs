use super::{Condition, schema};
use super::{OnNodeLoss, StandbySpec, StandbyStatus};
use crate::types::{Backend, Bytes, Labels, StoreId, VolumeId};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnRecreate {
    #[default]
    Restore,
    Empty,
}

/// The volume that is wanted.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "PersistentVolume",
    namespaced,
    shortname = "bpv",
    category = "berth",
    status = "VolumeStatus",
    doc = "Node-local storage that pods mount through the claim of the same name. Its data outlives it for keepFor.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".status.size"}"#,
    printcolumn = r#"{"name":"Shared","type":"boolean","jsonPath":".spec.shared"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"Reservation","type":"string","jsonPath":".spec.reservation"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Standby","type":"string","jsonPath":".status.standby.node"}"#,
    printcolumn = r#"{"name":"Lag","type":"string","jsonPath":".status.standby.lag"}"#,
    printcolumn = r#"{"name":"Volume-ID","type":"string","priority":1,"jsonPath":".status.volumeID"}"#,
    printcolumn = r#"{"name":"Consumers","type":"string","priority":1,"jsonPath":".status.consumers"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = fixed_if_absent_too()))]
pub struct VolumeSpec {
    /// The room to set aside, such as 5Gi. It can grow, and with the backend Quota also shrink. Required, but for a view.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::quantity")]
    pub size: Value,
    /// Whether several pods may mount it at once. Their access is not isolated. Fixed.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = fixed()))]
    pub shared: bool,
    /// The Reservation whose storage it uses. Fixed once placed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub reservation: String,
    /// Labels that the node of a new volume must have. Existing data stays where it is. Fixed once placed.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// The class of store that a new volume must be on. Fixed once placed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub store_class: String,
    /// Directory has no hard limit. Quota is a directory that the store's filesystem holds to its size. Image is a preallocated ext4 image. Without it, a new volume is a Quota where its store enforces one, and else a Directory. Fixed, but that a Directory can become a Quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// How long the data stays after deletion: a duration such as 3d or 0s, or Forever.
    #[serde(default = "default_keep_for")]
    #[schemars(schema_with = "schema::duration")]
    pub keep_for: String,
    /// What happens when released data has this name: Restore brings it back, and Empty starts afresh.
    #[serde(default)]
    pub on_recreate: OnRecreate,
    /// The volumeID of released or orphaned data from this namespace to start from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(regex(pattern = "^(vol-[0-9a-f]{20})?$"))]
    pub restore_from: String,
    /// What a new volume starts as a copy of. Released data of its name comes first only if that was made from this very source. The source may go afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<CopyOf>,
    /// Limits its pods' reads, and apart from those their writes. It can change while they run. But for an Image, it holds for all of a pod's I/O on the store's disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io_limits: Option<Box<IoLimitsSpec>>,
    /// Takes snapshots of it by the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<SnapshotSchedule>,
    /// Backs it up by the clock. A new volume of its name then starts from its latest backup, if no disk has its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backups: Option<Box<super::BackupSchedule>>,
    /// Keeps a copy on another node a few seconds behind. All else that must run on its node gets one too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbySpec>,
    /// What happens when its node is lost. Wait, the default, does nothing. Standby promotes its standby, and gives it one. Backup restores its latest backup on another node. Empty starts afresh on another node, while another replica is Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_node_loss: Option<OnNodeLoss>,
    /// How long its node must be silent for that: at least 15s, which is the default for Standby. For Backup and Empty the default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::node_loss_delay")]
    pub node_loss_after: Option<String>,
    /// The namespaces that may have a view of it. It must be shared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::namespace_names")]
    pub readable_from: Vec<String>,
    /// Makes it a view: a read-only claim on another volume's data. A view has no other field. Fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view_of: Option<ViewOf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IoLimitsSpec {
    /// The most requests each second, from 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10))]
    pub iops: Option<i32>,
    /// The most bytes each second, from 1Mi.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::quantity")]
    pub throughput: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ViewOf {
    /// The other volume's namespace.
    #[schemars(schema_with = "schema::namespace_name")]
    pub namespace: String,
    /// Its name.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyOf {
    /// A Snapshot of this namespace. Without it, the volume is copied as it is now.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub snapshot: String,
    /// A claim or volume of this namespace. It can be left out if the snapshot has only one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotSchedule {
    /// As for a CronJob. The other claims of the volume's pods are taken at the same instant.
    #[schemars(length(max = 200))]
    pub schedule: String,
    /// Such as Europe/Berlin. Without it, UTC.
    #[serde(default, rename = "timeZone", skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::time_zone")]
    pub time_zone: String,
    /// How many good snapshots are kept.
    #[serde(default = "SnapshotSchedule::default_keep")]
    #[schemars(range(min = 1, max = 1000))]
    pub keep: i32,
}

impl SnapshotSchedule {
    pub fn default_keep() -> i32 {
        7
    }
}

fn fixed() -> Value {
    serde_json::json!([{
        "rule": "self == oldSelf",
        "message": "cannot change on a live volume; delete the volume and apply it again",
    }])
}

/// A volume that became a view would leave its data with nobody to look after it. The way back from Quota withdraws a
/// conversion, and the chart's admission policy closes it once that is done.
fn fixed_if_absent_too() -> Value {
    serde_json::json!([{
        "rule": schema::unchanged("viewOf"),
        "message": "viewOf cannot be set, changed or removed; delete the volume and apply it again",
    }, {
        "rule": "(has(self.backend) && self.backend == 'Image') == (has(oldSelf.backend) && oldSelf.backend == 'Image')",
        "message": "cannot change on a live volume; delete the volume and apply it again",
        "fieldPath": ".backend",
    }])
}

pub(super) fn default_keep_for() -> String {
    "3d".into()
}

/// Where the data is, and who uses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// The ID of the data, which names its StoredVolume.
    #[serde(default, rename = "volumeID", skip_serializing_if = "Option::is_none")]
    pub volume_id: Option<VolumeId>,
    /// The node that has the data now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The store that has the data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreId>,
    /// The size that its pods can use. It is below spec.size while the volume grows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Bytes>,
    /// Quota, once the data on disk is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// How far its copy has come, in percent, while that is being made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// Where its standby is, and how far behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Box<StandbyStatus>>,
    /// The unfinished pods that use it on a node; those that read it through a view as NAMESPACE/NAME. It can lag by 2 s.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<String>,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
