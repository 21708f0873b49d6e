//! What an agent sees on its node. It is kept on a Lease of the agent's own, so that an agent can present a store that
//! another node holds without writing to that node's objects.

use crate::types::StoreId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentReport {
    pub version: String,
    /// The agent's own pod.
    pub pod: Option<String>,
    /// Why the driver is not registered with the kubelet, if that has lasted.
    pub unregistered: Option<String>,
    pub installation: Option<String>,
    /// Where other agents fetch data from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    pub stores: Vec<SeenStore>,
    /// Why a configured path is not a store.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenStore {
    pub id: StoreId,
    pub path: String,
    /// The epoch of a directory that the agent may not use. Absent for one in use.
    pub copy_epoch: Option<i64>,
    /// It has at least this many volumes, so the controller can tell when it has heard of them all. It is 0 only if it has none.
    pub volumes: usize,
}

/// Only its own node's agent can write a Lease, so the certificate in it proves which node a peer is on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: std::net::IpAddr,
    /// Self-signed, in PEM. Its key never leaves the agent's memory.
    pub certificate: String,
}
