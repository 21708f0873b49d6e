//! The parts of CSI 1.x and of the kubelet's plugin registration that Berth uses, by their field numbers.

use crate::types::Bytes;
use prost::Message;
use std::collections::BTreeMap;
use tonic::Status;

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

fn require(field: &str, is_given: bool) -> Result<(), Status> {
    if is_given { Ok(()) } else { Err(Status::invalid_argument(format!("{field} is missing"))) }
}

impl PublishRequest {
    pub fn check(&self) -> Result<(), Status> {
        require("volume_id", !self.volume_id.is_empty())?;
        require("target_path", !self.target_path.is_empty())?;
        let has_access_type = self.capability.as_ref().is_some_and(|it| it.block.is_some() || it.mount.is_some());
        require("volume_capability", has_access_type)
    }

    /// The pod's `name`, `namespace` or `uid`. The kubelet sets these, over anything that the PV says.
    pub fn pod(&self, field: &str) -> &str {
        self.context.get(&format!("csi.storage.k8s.io/pod.{field}")).map_or("", String::as_str)
    }
}

#[derive(Clone, Message)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = "1")]
    pub block: Option<()>,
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

impl VolumeAtPath {
    pub fn check(&self) -> Result<(), Status> {
        require("volume_id", !self.volume_id.is_empty())?;
        require("the path", !self.path.is_empty())
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_with_a_missing_argument_is_invalid_and_names_it() {
        let capability = Some(VolumeCapability { block: Some(()), mount: None });
        let whole =
            PublishRequest { volume_id: "any".into(), target_path: "/any".into(), capability, ..Default::default() };
        assert!(whole.check().is_ok());
        for (checked, missing) in [
            (PublishRequest { volume_id: String::new(), ..whole.clone() }.check(), "volume_id"),
            (PublishRequest { target_path: String::new(), ..whole.clone() }.check(), "target_path"),
            (PublishRequest { capability: None, ..whole.clone() }.check(), "volume_capability"),
            (PublishRequest { capability: Some(Default::default()), ..whole.clone() }.check(), "volume_capability"),
            (VolumeAtPath { volume_id: String::new(), path: "/any".into() }.check(), "volume_id"),
            (VolumeAtPath { volume_id: "any".into(), path: String::new() }.check(), "the path"),
        ] {
            let status = checked.unwrap_err();
            assert_eq!(
                (status.code(), status.message()),
                (tonic::Code::InvalidArgument, &*format!("{missing} is missing"))
            );
        }
    }
}
