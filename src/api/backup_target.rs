use super::{Condition, schema};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Where the repository is, and who may use it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "BackupTarget",
    category = "berth",
    status = "BackupTargetStatus",
    doc = "A repository of restic's off the cluster. Deleting it erases nothing.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Listed","type":"date","jsonPath":".status.listedAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BackupTargetSpec {
    /// As restic takes it, such as s3:https://s3.example.com/backups. One is made if none is there at first.
    #[schemars(schema_with = "schema::repository")]
    pub repository: String,
    /// A Secret in Berth's namespace with restic's variables, such as RESTIC_PASSWORD. Its keys are also files in /secret.
    #[schemars(schema_with = "schema::object_name")]
    pub secret_name: String,
    /// The namespaces that may use it. Without it, all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::label_selector")]
    pub namespace_selector: Option<LabelSelector>,
    /// How long backups stay once their volumes, their schedule or their namespace are gone.
    #[serde(default = "default_keep_for")]
    #[schemars(schema_with = "schema::duration")]
    pub keep_for: String,
    /// The most that one backup sends each second, or 0 for no limit.
    #[serde(default = "default_max_rate")]
    #[schemars(schema_with = "schema::quantity")]
    pub max_rate: Value,
    /// How often the repository is checked and expired backups are erased, while there are any. Never erases nothing.
    #[serde(default = "default_prune_every")]
    #[schemars(schema_with = "schema::positive_duration")]
    pub prune_every: String,
    /// The IDs of clusters that are gone, as in status.otherClusters. Their backups then expire like this one's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub former_clusters: Vec<String>,
}

fn default_keep_for() -> String {
    "30d".into()
}

fn default_max_rate() -> Value {
    "100Mi".into()
}

fn default_prune_every() -> String {
    "1d".into()
}

/// What was last found there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupTargetStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// Where a repository was last found. If it goes from there, none is made in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// When the last listing that worked began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_at: Option<Timestamp>,
    /// How many backups that found.
    #[serde(default)]
    pub backups: i64,
    /// The namespaces that have backups, and that this cluster lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_namespaces: Vec<AbsentNamespace>,
    /// The IDs of the other clusters that have backups there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_clusters: Vec<String>,
    /// The last try to list the repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Attempt>,
    /// The last try to check and prune it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruning: Option<Attempt>,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AbsentNamespace {
    /// Its name.
    pub name: String,
    /// When a listing first missed it.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// When its Job was made.
    pub began_at: Timestamp,
    /// When it ended.
    pub ended_at: Timestamp,
    /// The generation of the spec that it was for.
    pub generation: i64,
    /// Why it failed, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}
