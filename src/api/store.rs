use super::Condition;
use crate::types::{Backend, Bytes, StoreId};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    #[default]
    Healthy,
    Full,
    ReadOnly,
}

/// What not every release's agent can do. The controller asks it of no agent that does not list it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Incoming and outgoing data, with generations.
    Replace,
    /// Fetching a snapshot, which keeps its instant.
    MoveSnapshots,
    /// Sending and keeping a standby, with its lease.
    Standby,
    /// Mounting data for a Job that runs restic.
    Backup,
    /// Copying another driver's claim while its pods run.
    Switch,
    IoLimits,
}

impl Feature {
    pub const ALL: [Self; 6] = [
        Self::Replace,
        Self::MoveSnapshots,
        Self::Standby,
        Self::Backup,
        Self::Switch,
        Self::IoLimits,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// What an admin has decided about the store.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1",
    kind = "Store",
    category = "berth",
    doc = "One directory on one disk, named by the ID stamped on it. The agent that finds it makes this object.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.node"}"#,
    printcolumn = r#"{"name":"Path","type":"string","jsonPath":".status.path"}"#,
    printcolumn = r#"{"name":"Class","type":"string","jsonPath":".status.class"}"#,
    printcolumn = r#"{"name":"Capacity","type":"string","jsonPath":".status.capacity"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Filesystem","type":"string","priority":1,"jsonPath":".status.filesystem"}"#,
    printcolumn = r#"{"name":"Backends","type":"string","priority":1,"jsonPath":".status.backends"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct StoreSpec {
    /// Nothing new is placed on a cordoned store. Set by `berth cordon`.
    pub cordoned: bool,
    /// The disk is given up for dead. Set by `berth forget`, and cleared if the disk returns.
    pub forgotten: bool,
    /// Its volumes and Reservations are moved away, and nothing new is placed on it. Set by `berth drain`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
}

impl StoreSpec {
    pub fn is_closed(&self) -> bool {
        self.cordoned || self.drain
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    /// The volumes that are still on it.
    pub volumes: i32,
    /// The Reservations that are still on it.
    pub reservations: i32,
    /// The pieces of released or orphaned data on it, those of deleted Snapshots too. A drain does not move them.
    pub released: i32,
    /// The volumes' snapshots that are still on it.
    pub snapshots: i32,
    /// The old copies and the standbys of what is elsewhere. Nothing is lost with them.
    pub left_behind: i32,
    /// Whether the disk can go with no loss.
    pub safe_to_remove: bool,
}

impl DrainStatus {
    /// What keeps the disk from being safe to remove.
    pub fn describe(&self) -> String {
        let parts = [
            ("volumes", self.volumes),
            ("Reservations", self.reservations),
            ("released data", self.released),
            ("snapshots", self.snapshots),
        ];
        let left: Vec<String> = parts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
            .collect();
        if left.is_empty() {
            "perhaps data that Berth cannot see or read".into()
        } else {
            left.join(", ")
        }
    }
}

/// Where the store is, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoreStatus {
    /// The node that has the store, or had it last. Only that node's agent may use it.
    pub node: String,
    /// Its directory on that node.
    pub path: String,
    /// The class given to that directory in the chart's values.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub class: String,
    /// The type of its filesystem, such as xfs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub filesystem: String,
    /// What its agent can do that not every release's can.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// The backends that it can serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<Backend>,
    /// The others, each with its cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unavailable_backends: Vec<UnavailableBackend>,
    /// The size of its filesystem, or the cap in the chart's values.
    pub capacity: Bytes,
    /// The part of the capacity that files outside Berth's volumes leave. It follows the disk in coarse steps.
    pub usable: Bytes,
    /// The room that it has together with the other stores on its filesystem, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<SharedRoom>,
    /// Healthy, Full or ReadOnly.
    pub health: Health,
    /// Its filesystem does not answer, as when it is frozen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unresponsive: bool,
    /// Its node is Ready, but the agent there is not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub agent_down: bool,
    /// More room is promised than it has, because a volume or other files have outgrown theirs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overcommitted: bool,
    /// Raised at each agent start, at each mount, and when a copy shows up. A copy with a lower epoch is out of date.
    pub epoch: i64,
    /// The highest epoch of any copy that was seen beside the original. Up to it, only `berth adopt` puts one to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_epoch_seen: Option<i64>,
    /// Entries that Berth did not make or cannot read. They are never touched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Other directories that carry this store's ID. They are never touched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<StoreCopy>,
    /// What is still on it, while it is drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainStatus>,
    /// Whether it is Ready, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoreCopy {
    /// The node that has the copy.
    pub node: String,
    /// The copy's directory.
    pub path: String,
    /// The copy's epoch.
    pub epoch: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnavailableBackend {
    /// The backend.
    pub backend: Backend,
    /// Why the store cannot serve it, and any command that would change that.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedRoom {
    /// The other stores.
    pub with: Vec<StoreId>,
    /// The most that may be promised on all of them together.
    pub usable: Bytes,
}

impl StoreStatus {
    /// The other stores on its filesystem.
    pub fn neighbours(&self) -> &[StoreId] {
        self.shared.as_ref().map_or(&[], |shared| &shared.with)
    }
}
