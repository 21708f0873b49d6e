use super::{Condition, schema};
use crate::types::{Labels, Resources, StoreId};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeAffinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// What to hold, and where it may be held.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Reservation",
    namespaced,
    shortname = "rsv",
    category = "berth",
    status = "ReservationStatus",
    doc = "Holds CPU, memory and disk on one node for the pods that carry the label berth.dev/reservation with its name.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","jsonPath":".status.held.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","jsonPath":".status.held.memory"}"#,
    printcolumn = r#"{"name":"Storage","type":"string","jsonPath":".status.held.storage"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Consumers","type":"string","priority":1,"jsonPath":".status.consumers"}"#,
    printcolumn = r#"{"name":"Next-Window","type":"string","priority":1,"jsonPath":".status.nextWindow.start"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ReservationSpec {
    /// Any of cpu, memory, storage, ephemeral-storage, hugepages and extended resources, written as in a pod. Can grow and shrink.
    #[schemars(schema_with = "schema::quantities")]
    pub resources: BTreeMap<String, Value>,
    /// Labels that its node must have. Fixed once placed.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// Node affinity, as in a pod. Fixed once placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_affinity: Option<NodeAffinity>,
    /// Taints that its node may have, as in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The class of store that it must be on. Fixed once placed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub store_class: String,
    /// Reservations of one group in a namespace go on different nodes. Fixed once placed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub spread_group: String,
    /// If set, only pods that match may use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// Give up CPU and memory after this long with no pod, and take them again when one arrives. The default is Never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::positive_duration")]
    pub release_after_idle: Option<String>,
    /// Let a pod with no local data run elsewhere after waiting this long for the node. The default is Never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::positive_duration")]
    pub fallback_after: Option<String>,
    /// Lends its unused CPU, memory and extended resources to pods with the label berth.dev/tier: revocable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lend: Option<Lend>,
    /// The times at which its room is free of borrowers. It lends at all others, with or without `lend`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Timetable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lend {
    /// The longest that its own pod waits for borrowers to stop. The default is 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::finite_duration")]
    pub reclaim_within: Option<String>,
    /// How long after one of its pods has gone it makes no new loan, so that a restart invites nobody in. The default is 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::finite_duration")]
    pub idle_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timetable {
    /// When each window opens, as for a CronJob.
    #[schemars(schema_with = "schema::cron")]
    pub start: String,
    /// How long each lasts.
    #[schemars(schema_with = "schema::finite_duration")]
    pub duration: String,
    /// The time zone of `start`, such as Europe/Berlin. The default is UTC.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::time_zone")]
    pub time_zone: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// When it opens.
    pub start: Timestamp,
    /// When it closes.
    pub end: Timestamp,
}

/// It is kept here and not on the borrower, whose user could remove it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Loan {
    /// The borrower, as NAMESPACE/NAME.
    pub pod: String,
    /// Its UID.
    pub uid: String,
    /// The part of its requests that it borrows.
    pub resources: Resources,
    /// When the loan was made.
    pub since: Timestamp,
    /// When the room was asked back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recalled_at: Option<Timestamp>,
}

/// What is held, and who uses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// The node where the room is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The store that it stays with, and follows to any node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreId>,
    /// What is held now.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub held: Resources,
    /// What its pods request and its volumes take. It can lag by 2 s.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub used: Resources,
    /// The pods that run in it. It can lag by 2 s.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<String>,
    /// Since when the guard keeps other pods out of this room. Absent while no holder can cover the room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_since: Option<Timestamp>,
    /// What the node could allocate at that time. A node that shrinks turns no pod into an intruder.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub node_allocatable: Resources,
    /// Since when no pod uses it or waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Timestamp>,
    /// When a pod last left it, if it lends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacated_at: Option<Timestamp>,
    /// What it has lent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loans: Vec<Loan>,
    /// The window of its schedule that is open, or else the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Box<Window>>,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
