use super::{Phase, schema};
use crate::types::Bytes;
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

// There is no status subresource, because nothing is decided on the status: the controller goes by the StoredVolume.
/// What the namespace's users ask for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "ReleasedVolume",
    namespaced,
    doc = "Shows a namespace one piece of its data that has no owner, named by its volumeID. Berth makes it; deleting it erases nothing.",
    printcolumn = r#"{"name":"Owner","type":"string","jsonPath":".status.owner"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".status.size"}"#,
    printcolumn = r#"{"name":"Erase-At","type":"string","jsonPath":".status.eraseAt"}"#
)]
pub struct ReleasedVolumeSpec {
    /// Set by `berth purge`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<TenantRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TenantAction {
    Purge,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantRequest {
    /// Purge, which erases the data.
    pub action: TenantAction,
    /// The `status.release` that the request is about. It has no effect once that has changed.
    pub release: String,
    /// It has no effect after this time.
    pub until: Timestamp,
}

/// How the data stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleasedVolumeStatus {
    /// The name of the volume, claim or Snapshot that had it.
    pub owner: String,
    /// As in its StoredVolume. Live while its owner is being deleted.
    pub phase: Phase,
    /// The room promised to it.
    pub size: Bytes,
    /// When it will be erased. Absent if no delay is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erase_at: Option<Timestamp>,
    /// Changes whenever the data gets or loses an owner.
    pub release: String,
    /// Why the namespace's users cannot purge it, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purge_refused: Option<String>,
    /// Why its disk cannot be reached, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// Its StoredVolume, and that of any data that has its name now, for the commands.
    #[schemars(schema_with = "schema::whole_objects")]
    pub stored_volumes: Vec<Value>,
}
