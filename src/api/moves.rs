use super::{Cutover, ReplacementStatus, schema};
use crate::types::{Bytes, Labels, StoreId};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What to move, and where to. Only cutover, maxRate and snapshots can change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Move",
    namespaced,
    category = "berth",
    status = "MoveStatus",
    doc = "Takes volumes and their Reservation to another store. Their pods run until the last pass, and then restart there.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"From","type":"string","jsonPath":".status.from"}"#,
    printcolumn = r#"{"name":"To","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"Copied","type":"string","jsonPath":".status.copied"}"#,
    printcolumn = r#"{"name":"Left","type":"string","jsonPath":".status.left"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.volumes) != (has(self.reservation) && self.reservation != '')",
        "message": "give either volumes or reservation",
    },
    {"rule": schema::unchanged("volumes"), "message": "volumes cannot change; delete this Move, and make another"},
    {"rule": schema::unchanged("reservation"), "message": "reservation cannot change; delete this Move, and make another"},
    {"rule": schema::unchanged("to"), "message": "to cannot change; delete this Move, and make another"},
]))]
pub struct MoveSpec {
    /// Up to 16 claims or volumes of this namespace, all on one node. What shares a pod or a Reservation with them goes too. Another driver's claims switch to Berth.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::volume_names")]
    pub volumes: Vec<String>,
    /// A Reservation of this namespace, in place of volumes. It goes with all its volumes and pods.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub reservation: String,
    /// Where to. Without it, any other store that fits.
    #[serde(default, skip_serializing_if = "Destination::is_empty")]
    pub to: Destination,
    /// Evict stops the pods once the copy has caught up. WhenStopped keeps the copy fresh, and waits until they stop.
    #[serde(default)]
    pub cutover: Cutover,
    /// The most to send each second while the pods run, such as 100Mi.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::quantity")]
    pub max_rate: Value,
    /// Follow has the volumes' snapshots go after them, once the Move is done. That is the default. Stay leaves them.
    #[serde(default, skip_serializing_if = "MovedSnapshots::follow")]
    pub snapshots: MovedSnapshots,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MovedSnapshots {
    #[default]
    Follow,
    Stay,
}

impl MovedSnapshots {
    pub fn follow(&self) -> bool {
        *self == Self::Follow
    }
}

impl MoveSpec {
    pub const SLOWEST_RATE: Bytes = Bytes::mebi(1);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// Labels that the node must have. They take the place of the volumes' and the Reservation's own selectors.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// The class of store. It takes the place of the volumes' and the Reservation's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub store_class: String,
    /// The ID of one store. It takes the place of both.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::store_id")]
    pub store: String,
    /// For another driver's claims: the Berth StorageClass whose parameters they get. Without it berth, or berth-image for a Block claim.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::object_name")]
    pub storage_class: String,
}

impl Destination {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Where it goes, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveStatus {
    #[serde(flatten)]
    pub progress: ReplacementStatus,
    /// The node that it leaves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The node that it goes to, once that is chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,

    /// The Reservations that go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<MovedReservation>,
    /// The claims that it takes from another driver.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switched: Vec<SwitchedClaim>,
    /// How much of the data the target has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<Bytes>,
    /// How much it lacks, apart from what pods have changed since it was copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left: Option<Bytes>,
    /// How much is copied each second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Bytes>,
}

impl std::ops::Deref for MoveStatus {
    type Target = ReplacementStatus;

    fn deref(&self) -> &ReplacementStatus {
        &self.progress
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MovedReservation {
    /// Its name.
    pub name: String,
    /// The store that it leaves.
    pub from: StoreId,
    /// The store that it goes to.
    pub store: StoreId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SwitchedClaim {
    /// Its name.
    pub name: String,
    /// Its UID before it is made again.
    pub uid: String,
    /// The other driver's PV, which is retained.
    pub persistent_volume: String,
}
