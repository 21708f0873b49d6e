//! What a piece of data is for, and the account that it keeps of the replacements that led to it.

use super::{Backend, VolumeId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "RoleFields", into = "RoleFields")]
pub enum Role {
    /// What a volume has, or had when it was deleted. No other role is ever mounted.
    #[default]
    Volume,
    Snapshot(Origin),
    /// Made for a Move or a Restore that has yet to promote it.
    Incoming(Incoming),
    /// It follows a volume's data from another node, and may be promoted in its place.
    Standby(Standby),
    /// Its volume has other data. Only a user's choice makes it current again, in a new generation.
    Superseded(Superseded),
    /// Several pieces of data claimed one name, and the user chose another.
    SetAside,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The name of the claim.
    pub volume: String,
    /// The data that the claim had.
    pub data: VolumeId,
    /// All the claims that were taken at that instant.
    pub volumes: Vec<String>,
    /// The backend that the data had, if the snapshot has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// The copy on another store that has taken this one's place, until that is erased in good order.
    #[serde(default, rename = "movedTo", skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<VolumeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Incoming {
    /// What it was made for.
    pub by: Requester,
    /// The data that it is to replace. Absent for an import.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<VolumeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Standby {
    /// The data that it follows: its primary.
    pub of: VolumeId,
}

/// How a standby came to its last round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sealed {
    /// The ID of the request that asked for that.
    pub request: String,
    /// The instant that it has.
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Superseded {
    /// Its successor. Absent if that was erased in good order, or if this never was current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<VolumeId>,
    /// Whether its successor began with all that this has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RequestKind {
    Move,
    Restore,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requester {
    /// Move or Restore.
    pub kind: RequestKind,
    /// Its name.
    pub name: String,
    /// A digest of the part of its spec that cannot change.
    pub spec: String,
}

impl std::fmt::Display for Requester {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replaced {
    /// What asked for it.
    pub by: Requester,
    /// When the new data was promoted.
    pub at: Timestamp,
    /// The data that the volume had until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<VolumeId>,
}

// Kubernetes writes a union as fields of which at most one is set.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct RoleFields {
    /// The role of a snapshot: what it is of. Data has at most one role, and with none it is a volume's.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot_of: Option<Origin>,
    /// The role of data that a Move or a Restore has yet to promote.
    #[serde(skip_serializing_if = "Option::is_none")]
    incoming: Option<Incoming>,
    /// The role of data that follows a volume's from another node.
    #[serde(skip_serializing_if = "Option::is_none")]
    standby: Option<Standby>,
    /// The role of data whose volume has other data now.
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded: Option<Superseded>,
    /// The role of data that a user passed over when several pieces claimed one name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    set_aside: bool,
}

impl From<RoleFields> for Role {
    fn from(fields: RoleFields) -> Self {
        match (fields.snapshot_of, fields.incoming, fields.superseded) {
            (Some(origin), _, _) => Self::Snapshot(origin),
            (_, Some(incoming), _) => Self::Incoming(incoming),
            (_, _, Some(superseded)) => Self::Superseded(superseded),
            _ if let Some(standby) = fields.standby => Self::Standby(standby),
            _ if fields.set_aside => Self::SetAside,
            _ => Self::Volume,
        }
    }
}

impl From<Role> for RoleFields {
    fn from(role: Role) -> Self {
        let mut fields = Self::default();
        match role {
            Role::Volume => {}
            Role::Snapshot(origin) => fields.snapshot_of = Some(origin),
            Role::Incoming(incoming) => fields.incoming = Some(incoming),
            Role::Superseded(superseded) => fields.superseded = Some(superseded),
            Role::Standby(standby) => fields.standby = Some(standby),
            Role::SetAside => fields.set_aside = true,
        }
        fields
    }
}
