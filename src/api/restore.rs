use super::MovedReservation;
use super::{Cutover, ReplacementStatus, schema};
use crate::types::VolumeId;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Which volumes get what. Its volumes and from cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Restore",
    namespaced,
    category = "berth",
    status = "RestoreStatus",
    doc = "Gives volumes other data, once: a snapshot's, a backup's, a standby's, released data, a directory, or none. What they had is kept.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": schema::unchanged("volumes"), "message": "volumes cannot change; make a Restore of another name"},
    {"rule": "self.from == oldSelf.from", "message": "from cannot change; make a Restore of another name"},
    {"rule": "has(self.volumes) || !has(self.from.empty) || !self.from.empty", "message": "from.empty needs volumes"},
    {
        "rule": "!has(self.from.volumes) || has(self.volumes) && size(self.volumes) == size(self.from.volumes)",
        "message": "volumes must have one name for each in from.volumes",
    },
    {"rule": "has(self.volumes) || !has(self.from.standby) || !self.from.standby", "message": "from.standby needs volumes"},
    {"rule": "has(self.volumes) || !has(self.from.original) || !self.from.original", "message": "from.original needs volumes"},
    {
        "rule": "!has(self.from.directory) || has(self.volumes) && size(self.volumes) == 1",
        "message": "from.directory needs one name in volumes",
    },
    {
        "rule": "!has(self.from.data) || !has(self.volumes) || size(self.volumes) == size(self.from.data.split(','))",
        "message": "volumes must have one name for each ID in from.data",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct RestoreSpec {
    /// Up to 16 claims or volumes of this namespace. They get their data together. Without it, all that the snapshot or the backup has, or those that had the data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::volume_names")]
    pub volumes: Vec<String>,
    /// What they get. It has one field.
    pub from: RestoreSource,
    /// Evict stops their pods once the new data is ready. WhenStopped then lets no new pod in, and waits until they stop.
    #[serde(default)]
    pub cutover: Cutover,
    /// It fails, and changes nothing, if a volume has data that is not lost, as when its disk has returned meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_if_lost: bool,
    /// It fails, and changes nothing, if the volumes' node answers. Otherwise it deletes their pods there by force.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_if_node_lost: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.snapshot), has(self.backup), has(self.data), has(self.directory), has(self.empty) && self.empty, has(self.standby) && self.standby, has(self.original) && self.original].exists_one(it, it)",
    "message": "give one of snapshot, backup, data, directory, standby: true, original: true and empty: true",
}, {
    "rule": "has(self.backup) || !has(self.volumes) && !has(self.backupNamespace)",
    "message": "volumes and backupNamespace go with backup",
}]))]
pub struct RestoreSource {
    /// A Snapshot of this namespace, to roll back to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::object_name")]
    pub snapshot: String,
    /// A Backup. A volume or claim that is not there is made.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::object_name")]
    pub backup: String,
    /// That Backup's namespace, if it is another. Only an admin may name one.
    #[serde(default, rename = "backupNamespace", skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::namespace_name")]
    pub backup_namespace: String,
    /// The names that the volumes have in that Backup, in their order, if those are others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::volume_names")]
    pub volumes: Vec<String>,
    /// The volumeID of data of this namespace that has no owner, or several with commas between them. A volume or claim that is gone is made again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::volume_ids")]
    pub data: String,
    /// A directory on a node, to import. Only an admin may name one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<ImportSource>,
    /// Their standbys, with those of all else that must run on their node. If that node answers, nothing is lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    /// The other driver's PVs that they had before a Move switched them to Berth, as those were then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub original: bool,
    /// New, empty data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub empty: bool,
}

impl RestoreSource {
    pub fn data_ids(&self) -> Vec<VolumeId> {
        self.data.split(',').filter_map(|id| id.trim().parse().ok()).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportSource {
    /// The node.
    #[schemars(schema_with = "schema::object_name")]
    pub node: String,
    /// Its absolute path there.
    #[schemars(length(max = 4096), regex(pattern = "^/"))]
    pub path: String,
    /// The volume's size. Without it, that of the claim that it replaces.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::quantity")]
    pub size: Value,
    /// The StorageClass of the new claim. Without it, berth.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::object_name")]
    pub storage_class: String,
    /// The ID of the store to import into. Without it, the node's store with the most room.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::store_id")]
    pub store: String,
}

/// How far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreStatus {
    #[serde(flatten)]
    pub progress: ReplacementStatus,
    /// How far its copy has come, in percent, while that is being made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// The new data has all of its backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fetched: bool,
    /// The IDs of the data that the volumes had. Restoring those undoes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<VolumeId>,
    /// The Reservations that go to the standbys' node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<MovedReservation>,
}

impl std::ops::Deref for RestoreStatus {
    type Target = ReplacementStatus;

    fn deref(&self) -> &ReplacementStatus {
        &self.progress
    }
}
