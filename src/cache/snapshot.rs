//! Berth's Snapshot, and the kinds of Kubernetes' own snapshot API.

use super::object::{Body, Object, Parsed, SpecAndStatus, items, name_in, nonempty, text, texts};
use super::{By, Kind, Meta, Name};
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

/// On the content that the snapshot-controller makes for each volume of a group.
const GROUP_MEMBER: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";

/// A VolumeSnapshotContent, which has one volume, or a VolumeGroupSnapshotContent.
#[derive(Clone, Debug, PartialEq)]
pub struct ContentBody {
    pub ours: bool,
    /// The data to take a snapshot of, unless it is pre-provisioned.
    pub volume_handles: Vec<String>,
    /// The snapshot's data: in the spec if it is pre-provisioned, and otherwise in the status once it is taken.
    pub snapshot_handles: Vec<String>,
    /// A pre-provisioned group's own handle.
    pub group_handle: Option<String>,
    /// Whether a group's content takes its snapshot and deletes it.
    pub is_member: bool,
    /// The VolumeSnapshot or VolumeGroupSnapshot that it is for, and its UID once they are bound.
    pub claimant: (Name, String),
    pub deletes: bool,
    pub is_ready: bool,
    pub error: Option<String>,
}

impl Body for ContentBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.labels = Labels::new();
        let (spec, status) = (&json["spec"], &json["status"]);
        let (source, is_group) = (&spec["source"], meta.kind == Kind::GroupContent);
        let claimant = &spec[if is_group {
            "volumeGroupSnapshotRef"
        } else {
            "volumeSnapshotRef"
        }];
        let (volume_handles, snapshot_handles) = if is_group {
            let reported = items(&status["volumeSnapshotInfoList"])
                .iter()
                .map(|it| text(&it["snapshotHandle"]));
            let given = texts(&source["groupSnapshotHandles"]["volumeSnapshotHandles"]);
            (
                texts(&source["volumeHandles"]),
                if given.is_empty() { reported.collect() } else { given },
            )
        } else {
            let handle = nonempty(&source["snapshotHandle"]).or(nonempty(&status["snapshotHandle"]));
            (
                Vec::from_iter(nonempty(&source["volumeHandle"])),
                Vec::from_iter(handle),
            )
        };
        let has_group = meta.annotation(GROUP_MEMBER).is_some() || status["volumeGroupSnapshotHandle"].is_string();
        Ok(Self {
            ours: spec["driver"] == names::DRIVER,
            volume_handles,
            snapshot_handles,
            group_handle: nonempty(&source["groupSnapshotHandles"]["volumeGroupSnapshotHandle"]),
            is_member: has_group && !is_group,
            claimant: (name_in(claimant), text(&claimant["uid"])),
            deletes: spec["deletionPolicy"] == "Delete",
            is_ready: status["readyToUse"] == true,
            error: nonempty(&status["error"]["message"]),
        })
    }
}
