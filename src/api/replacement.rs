//! What a Move and a Restore have in common: each puts other data behind some claims.

use super::{Condition, Reason, schema};
use crate::types::{Bytes, Requester, StoreId, VolumeId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Cutover {
    #[default]
    Evict,
    WhenStopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplacementPhase {
    Waiting,
    Copying,
    CuttingOver,
    Done,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementStatus {
    /// The generation that this status describes.
    #[serde(default = "schema::unobserved")]
    pub observed_generation: i64,
    /// Waiting, Copying, CuttingOver, Done or Failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<ReplacementPhase>,
    /// How often its stores have been chosen. They are chosen again if the last ones no longer fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<i32>,
    /// The volumes that get other data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<ReplacedVolume>,
    /// When its cutover began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cutover_at: Option<Timestamp>,
    /// Whether it is done, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl ReplacementStatus {
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Some(ReplacementPhase::Done | ReplacementPhase::Failed))
    }

    pub fn is_cutting_over(&self) -> bool {
        self.phase == Some(ReplacementPhase::CuttingOver)
    }

    /// The reason of its Ready condition.
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&Condition::ready(&self.conditions)?.reason)
    }

    pub fn message(&self) -> &str {
        Condition::ready(&self.conditions).map_or("it has not been looked at yet", |ready| &ready.message)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplacedVolume {
    /// Its claim.
    pub name: String,
    /// The ID of its old data, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<VolumeId>,
    /// The ID of its new data.
    pub to: VolumeId,
    /// The store of its new data.
    pub store: StoreId,
}

/// The request to the agent of data that is being replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outgoing {
    /// The data that is to take its place.
    pub to: VolumeId,
    /// What asks for that.
    pub by: Requester,
    /// Filling; Stopping, when no new pod mounts it; Fencing, when it is fenced once it is unmounted; Aborting; or Lifting, when its fence is lifted.
    pub stage: Stage,
    /// In a Move, the one node whose agent may fetch it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The most to send each second while its pods run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rate: Option<Bytes>,
    /// Its store has the room for reflinked clones of its files, which show what has changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_clone: bool,
    /// When it was given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aborted_at: Option<Timestamp>,
}

impl Outgoing {
    pub fn new(to: &VolumeId, by: &Requester) -> Self {
        Self {
            to: to.clone(),
            by: by.clone(),
            stage: Stage::Filling,
            node: None,
            max_rate: None,
            may_clone: false,
            aborted_at: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Filling,
    Stopping,
    Fencing,
    Aborting,
    Lifting,
}

impl Stage {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Filling | Self::Stopping | Self::Fencing)
    }

    /// Whether new mounts are refused.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Stopping | Self::Fencing)
    }
}
