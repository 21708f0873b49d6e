use super::volume::default_keep_for;
use super::{Condition, schema};
use crate::types::{Backend, Bytes, VolumeId};
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The snapshot that is wanted. Only keepFor can change.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Snapshot",
    namespaced,
    shortname = "bsnap",
    category = "berth",
    status = "SnapshotStatus",
    doc = "What a power cut at one instant would have left of some volumes. It is kept on their own disks.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Volumes","type":"string","jsonPath":".spec.volumes"}"#,
    printcolumn = r#"{"name":"Held","type":"string","jsonPath":".status.held"}"#,
    printcolumn = r#"{"name":"Pause","type":"string","jsonPath":".status.pause"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.volumes == oldSelf.volumes && self.maxPause == oldSelf.maxPause",
    "message": "volumes and maxPause cannot change; take another snapshot",
}]))]
pub struct SnapshotSpec {
    /// Up to 16 claims or volumes of this namespace, all on one node.
    #[schemars(schema_with = "schema::volume_names")]
    pub volumes: Vec<String>,
    /// The longest that their pods may be paused, up to 5m.
    #[serde(default = "default_max_pause")]
    #[schemars(schema_with = "schema::positive_duration")]
    pub max_pause: String,
    /// How long its data stays after its deletion. What a schedule rotates away goes at once.
    #[serde(default = "default_keep_for")]
    #[schemars(schema_with = "schema::duration")]
    pub keep_for: String,
}

fn default_max_pause() -> String {
    "10s".into()
}

impl SnapshotSpec {
    pub const MOST_VOLUMES: usize = 16;

    pub fn of(volumes: Vec<String>) -> Self {
        Self {
            volumes,
            max_pause: default_max_pause(),
            keep_for: default_keep_for(),
        }
    }
}

/// When it was taken, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// The instant that it shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Timestamp>,
    /// How long pods were paused for it, such as 0.12s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
    /// What its files take, the blocks that it shares with others included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Bytes>,
    /// How far the copy has come, in percent, while it is being taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// The node that has it now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Its data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<SnapshotVolume>,
    /// The other claims that its volumes' pods could write to when it was taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// A rollback that Berth 0.1.0 began. It is removed once that is over.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::whole_object")]
    pub rollback: Value,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotVolume {
    /// The claim that it was taken of.
    pub name: String,
    /// The ID of the copy, which names its StoredVolume. It changes when the snapshot moves to another store.
    #[serde(rename = "volumeID")]
    pub volume_id: VolumeId,
    /// The size that the volume had. A copy of it needs at least as much.
    pub size: Bytes,
    /// The backend that the volume had, unless it named none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// The class of the store that has the copy.
    #[serde(default, rename = "storeClass", skip_serializing_if = "String::is_empty")]
    pub store_class: String,
}
