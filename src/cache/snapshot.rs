//! Berth's Snapshot, and the two kinds of Kubernetes' own snapshot API.

use super::object::{Body, Object, Parsed, SpecAndStatus, name_in, nonempty, text};
use super::{By, Meta, Name};
use crate::api::{Condition, Reason, SnapshotSpec, SnapshotStatus, names};
use crate::types::Labels;
use serde::Deserialize;
use serde_json::Value;

pub type Snapshot = Object<SnapshotBody>;
pub type Content = Object<ContentBody>;

pub type SnapshotBody = SpecAndStatus<SnapshotSpec, SnapshotStatus>;

impl Body for SnapshotBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self::with_spec(SnapshotSpec::deserialize(&json["spec"])?, json))
    }

    fn keys(this: &Snapshot) -> Vec<(By, Name)> {
        let volume = this.meta.annotation(names::SCHEDULED_FOR);
        Vec::from_iter(volume.map(|volume| (By::Claim, this.meta.name.sibling(volume))))
    }
}

impl SnapshotBody {
    /// The reason of its Ready condition.
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&Condition::ready(&self.status.conditions)?.reason)
    }

    pub fn message(&self) -> &str {
        Condition::ready(&self.status.conditions).map_or("it has not been looked at yet", |ready| &ready.message)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeSnapshotBody {
    pub content: Option<String>,
}

impl Body for VolumeSnapshotBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        meta.labels = Labels::new();
        Ok(Self {
            content: nonempty(&json["status"]["boundVolumeSnapshotContentName"]),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContentBody {
    pub ours: bool,
    /// The data to take a snapshot of, unless it is pre-provisioned.
    pub volume_handle: Option<String>,
    /// The snapshot's data: in the spec if it is pre-provisioned, and otherwise in the status once it is taken.
    pub snapshot_handle: Option<String>,
    /// The VolumeSnapshot that it is for, and its UID once they are bound.
    pub claimant: (Name, String),
    pub deletes: bool,
    pub is_ready: bool,
    pub error: Option<String>,
}

impl Body for ContentBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.labels = Labels::new();
        let (spec, status) = (&json["spec"], &json["status"]);
        let claimant = &spec["volumeSnapshotRef"];
        Ok(Self {
            ours: spec["driver"] == names::DRIVER,
            volume_handle: nonempty(&spec["source"]["volumeHandle"]),
            snapshot_handle: nonempty(&spec["source"]["snapshotHandle"]).or(nonempty(&status["snapshotHandle"])),
            claimant: (name_in(claimant), text(&claimant["uid"])),
            deletes: spec["deletionPolicy"] == "Delete",
            is_ready: status["readyToUse"] == true,
            error: nonempty(&status["error"]["message"]),
        })
    }
}
