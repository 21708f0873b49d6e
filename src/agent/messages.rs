//! The parts of CSI 1.x and of the kubelet's plugin registration that Berth uses, by their field numbers.

use crate::model::Bytes;
use prost::Message;
use std::collections::BTreeMap;

#[derive(Clone, Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

#[derive(Clone, Message)]
pub struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    pub registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Clone, Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Clone, Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
}

#[derive(Clone, Message)]
pub struct NodeCapabilities {
    #[prost(message, repeated, tag = "1")]
    pub capabilities: Vec<NodeCapability>,
}

#[derive(Clone, Message)]
pub struct NodeCapability {
    #[prost(message, optional, tag = "1")]
    pub rpc: Option<Rpc>,
}

#[derive(Clone, Message)]
pub struct Rpc {
    #[prost(int32, tag = "1")]
    pub kind: i32,
}

impl Rpc {
    pub const GET_VOLUME_STATS: i32 = 2;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 5;
    pub const VOLUME_MOUNT_GROUP: i32 = 6;
}

#[derive(Clone, Message)]
pub struct PublishRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "4")]
    pub target_path: String,
    #[prost(message, optional, tag = "5")]
    pub capability: Option<VolumeCapability>,
    #[prost(bool, tag = "6")]
    pub read_only: bool,
    #[prost(btree_map = "string, string", tag = "8")]
    pub context: BTreeMap<String, String>,
}

impl PublishRequest {
    /// The pod's `name`, `namespace` or `uid`. The kubelet sets these, over anything that the PV says.
    pub fn pod(&self, field: &str) -> &str {
        self.context.get(&format!("csi.storage.k8s.io/pod.{field}")).map_or("", String::as_str)
    }
}

#[derive(Clone, Message)]
pub struct VolumeCapability {
    /// Absent for a raw block device.
    #[prost(message, optional, tag = "2")]
    pub mount: Option<MountVolume>,
}

#[derive(Clone, Message)]
pub struct MountVolume {
    #[prost(string, repeated, tag = "2")]
    pub flags: Vec<String>,
    #[prost(string, tag = "3")]
    pub group: String,
}

/// The request of both NodeUnpublishVolume and NodeGetVolumeStats.
#[derive(Clone, Message)]
pub struct VolumeAtPath {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Clone, Message)]
pub struct StatsResponse {
    #[prost(message, repeated, tag = "1")]
    pub usage: Vec<VolumeUsage>,
}

#[derive(Clone, Message)]
pub struct VolumeUsage {
    #[prost(uint64, tag = "1")]
    available: u64,
    #[prost(uint64, tag = "2")]
    total: u64,
    #[prost(uint64, tag = "3")]
    used: u64,
    #[prost(int32, tag = "4")]
    unit: i32,
}

impl VolumeUsage {
    pub fn bytes(total: Bytes, used: Bytes, available: Bytes) -> Self {
        Self { available: available.get(), total: total.get(), used: used.get(), unit: 1 }
    }

    pub fn inodes(used: u64, available: u64) -> Self {
        Self { available, total: used.saturating_add(available), used, unit: 2 }
    }
}
