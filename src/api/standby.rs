//! A volume's standby: what its user asks for, what the controller asks of the two agents, and what they report.

use super::{Reason, schema};
use crate::types::{Delay, Labels, Requester, VolumeId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbySpec {
    /// How often what has changed is sent. The default is 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::standby_interval")]
    pub every: Option<String>,
    /// Labels that its node must have. They take the place of the volume's and its Reservation's own selectors.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// The class of store that it must be on. Without it, the volume's own storeClass holds.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::short_name")]
    pub store_class: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNodeLoss {
    #[default]
    Wait,
    Standby,
    Backup,
    Empty,
}

/// How a volume's standby stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StandbyStatus {
    /// InSync, Copying, StandbyBehind or NoStandby. NodeUnavailable for a volume that has yet to start afresh.
    pub reason: String,
    /// The same in words, with any cause.
    pub message: String,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The most that it is behind. It moves in steps that double. Absent until it has had its first round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Delay>,
}

impl StandbyStatus {
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&self.reason)
    }
}

/// The request to the agent of a primary or of a standby.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pairing {
    /// The other one of the two.
    pub peer: VolumeId,
    /// Its node. No other's agent is listened to.
    pub node: String,
    /// All the data on this node that shares its instants, this included. The first stands for them all.
    pub group: Vec<VolumeId>,
    /// How often a round begins.
    pub every: Delay,
    /// The longest that the pods may be paused for one.
    pub max_pause: Delay,
    /// For how long the primary's node must give no sign of life to count as silent.
    pub silent_after: Delay,
    /// The standby's node is cordoned or down, so the primary holds no lease, and its pods do not depend on that node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waives_lease: bool,
}

/// The request to a standby to take no more rounds, so that it can be promoted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seal {
    /// It stands for one attempt of one Move or Restore.
    pub id: String,
    /// LastRound waits for a round from the fenced primary. LeaseEnd refuses the primary, and waits until its lease is over.
    pub after: SealAfter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SealAfter {
    LastRound,
    LeaseEnd,
}

/// The intent to fail over. While it stands, no read of the primary's object renews its lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    /// What asks for that.
    pub by: Requester,
    /// The lease has run out. No pod runs on the data, whatever its node last said.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_expired: bool,
}

/// What a standby's agent says. It changes only when a step is passed, and not at each round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbyReport {
    /// The most that it is behind. While the primary is silent, what it was behind at the last sign of life.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Delay>,
    /// What holds its rounds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// That is a stream which is broken, so no last round could come either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// Since when neither the primary's agent nor its kubelet has given a sign of life, once that has lasted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Timestamp>,
    /// The last file that a scrub found to differ, and when. It is mended at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mended: Option<String>,
}
