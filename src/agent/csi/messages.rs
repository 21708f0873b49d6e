//! The messages and services that `build.rs` generates from `proto/`, and the checks of their fields.

use crate::types::Bytes;
use tonic::Status;

include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));

pub mod kubelet {
    include!(concat!(env!("OUT_DIR"), "/pluginregistration.rs"));
}

fn require(field: &str, is_given: bool) -> Result<(), Status> {
    if is_given {
        Ok(())
    } else {
        Err(Status::invalid_argument(format!("{field} is missing")))
    }
}

impl PublishRequest {
    pub fn check(&self) -> Result<(), Status> {
        require("volume_id", !self.volume_id.is_empty())?;
        require("target_path", !self.target_path.is_empty())?;
        let has_access_type = self
            .capability
            .as_ref()
            .is_some_and(|it| it.block.is_some() || it.mount.is_some());
        require("volume_capability", has_access_type)
    }

    /// The pod's `name`, `namespace` or `uid`. The kubelet sets these, over anything that the PV says.
    pub fn pod(&self, field: &str) -> &str {
        self.context
            .get(&format!("csi.storage.k8s.io/pod.{field}"))
            .map_or("", String::as_str)
    }
}

impl VolumeAtPath {
    pub fn check(&self) -> Result<(), Status> {
        require("volume_id", !self.volume_id.is_empty())?;
        require("the path", !self.path.is_empty())
    }
}

impl VolumeUsage {
    pub fn bytes(total: Bytes, used: Bytes, available: Bytes) -> Self {
        Self {
            available: available.get(),
            total: total.get(),
            used: used.get(),
            unit: Unit::Bytes.into(),
        }
    }

    pub fn inodes(used: u64, available: u64) -> Self {
        Self {
            available,
            total: used.saturating_add(available),
            used,
            unit: Unit::Inodes.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_with_a_missing_argument_is_invalid_and_names_it() {
        let publish = |volume_id: &str, target_path: &str, capability: Option<VolumeCapability>| PublishRequest {
            volume_id: volume_id.into(),
            target_path: target_path.into(),
            capability,
            ..Default::default()
        };
        let at_path = |volume_id: &str, path: &str| VolumeAtPath {
            volume_id: volume_id.into(),
            path: path.into(),
        };
        let block = || {
            Some(VolumeCapability {
                block: Some(Empty {}),
                mount: None,
            })
        };
        let neither = Some(VolumeCapability::default());
        assert!(publish("any", "/any", block()).check().is_ok());
        for (checked, missing) in [
            (publish("", "/any", block()).check(), "volume_id"),
            (publish("any", "", block()).check(), "target_path"),
            (publish("any", "/any", None).check(), "volume_capability"),
            (publish("any", "/any", neither).check(), "volume_capability"),
            (at_path("", "/any").check(), "volume_id"),
            (at_path("any", "").check(), "the path"),
        ] {
            let status = checked.unwrap_err();
            assert_eq!(
                (status.code(), status.message()),
                (tonic::Code::InvalidArgument, &*format!("{missing} is missing"))
            );
        }
    }
}
