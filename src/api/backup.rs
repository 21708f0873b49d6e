//! A backup, and what a volume asks of its backups.

use super::{Condition, schema};
use crate::types::{Backend, Bytes, Replaced, VolumeId};
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The backup that is wanted. Only keepFor can change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Backup",
    namespaced,
    shortname = "bbk",
    category = "berth",
    status = "BackupStatus",
    doc = "One instant of some volumes, in a BackupTarget. Deleting it erases nothing, and the target's next listing makes it again.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Volumes","type":"string","jsonPath":".spec.volumes"}"#,
    printcolumn = r#"{"name":"To","type":"string","jsonPath":".spec.to"}"#,
    printcolumn = r#"{"name":"Taken","type":"date","jsonPath":".status.stored.takenAt"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.volumes == oldSelf.volumes && self.to == oldSelf.to",
    "message": "volumes and to cannot change; make a Backup of another name",
}]))]
pub struct BackupSpec {
    /// Up to 16 claims or volumes of this namespace, all on one node.
    #[schemars(schema_with = "schema::volume_names")]
    pub volumes: Vec<String>,
    /// The BackupTarget.
    #[schemars(schema_with = "schema::object_name")]
    pub to: String,
    /// How long after its instant it expires, or Forever. It outranks a schedule's rotation and the target's keepFor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub keep_for: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BackupPhase {
    #[default]
    Waiting,
    Queued,
    Running,
    Done,
    Failed,
}

/// How far it has come, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// Waiting; Queued, for its turn; Running; Done; or Failed.
    #[serde(default)]
    pub phase: BackupPhase,
    /// The node that it is read on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// How far it has come, in percent, while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// What the repository has of it, once that is whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<Box<StoredBackup>>,
    /// The last listing did not find it in the repository.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
    /// Since when its volumes have been gone, or have had no schedule for its target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Timestamp>,
    /// The target's next pruning erases it. Until then it can be restored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    /// Its last rehearsal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The repository has all this in the tags of restic's snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredBackup {
    /// The ID of restic's snapshot.
    pub snapshot: String,
    /// The instant that it shows.
    pub taken_at: Timestamp,
    /// The ID of the cluster that made it.
    pub cluster: String,
    /// The UID of the namespace that may restore it. `berth restore --all` hands it to a later one of the same name.
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
    /// The volume whose schedule made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_for: Option<String>,
    /// What its files took on their disk.
    pub held: Bytes,
    /// Its volumes.
    pub volumes: Vec<BackedUpVolume>,
    /// The Restores that its volumes had had. None of them is done again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restores: Vec<Replaced>,
}

impl StoredBackup {
    pub fn files(&self) -> i64 {
        self.volumes
            .iter()
            .fold(0, |sum, volume| sum.saturating_add(volume.files))
    }

    pub fn volume(&self, name: &str) -> Option<&BackedUpVolume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackedUpVolume {
    /// The claim that it was taken of.
    pub name: String,
    /// The size that the volume had.
    pub size: Bytes,
    /// Whether it is a raw device.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub block: bool,
    /// Whether several pods could mount it at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The backend that the volume had, unless it named none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// The StorageClass of a user's own claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// The first data of its volume. Rotation goes by this.
    pub lineage: VolumeId,
    /// The generation of its data.
    pub generation: i64,
    /// How many regular files it has.
    pub files: i64,
    /// The sum of their lengths.
    pub bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rehearsal {
    /// The value of the annotation berth.dev/rehearse that asked for it.
    pub request: String,
    /// When it ended.
    pub at: Timestamp,
    /// Why the backup could not be read back, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupSchedule {
    /// The BackupTarget.
    #[schemars(schema_with = "schema::object_name")]
    pub to: String,
    /// As for a CronJob. The default is @daily. The other claims of the volume's pods are taken at the same instant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::cron")]
    pub schedule: Option<String>,
    /// Such as Europe/Berlin. Without it, UTC.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::time_zone")]
    pub time_zone: String,
    /// Which backups stay: all that any rule names. The default is last 7, daily 7 and weekly 4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// When the latest backup is restored and checked: a schedule, or Never. The default is @weekly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub rehearse: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Keep {
    /// So many of the latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub last: Option<u16>,
    /// The last of each hour, for so many hours that have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub hourly: Option<u16>,
    /// The same for days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub daily: Option<u16>,
    /// The same for weeks, which begin on Monday.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub weekly: Option<u16>,
    /// The same for months.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub monthly: Option<u16>,
    /// The same for years.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub yearly: Option<u16>,
    /// All that are at most this much older than the latest, such as 30d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub within: Option<String>,
}
