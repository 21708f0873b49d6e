//! What is known about a piece of data: a `StoredVolume`'s spec. `storage::record` says how it is written to a disk.

use super::{Backend, Bytes, Delay, Labels, Origin, Replaced, Role, StoreId, VolumeId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OwnerKind {
    PersistentVolume,
    PersistentVolumeClaim,
    Snapshot,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// A Berth PersistentVolume, a claim on one of Berth's StorageClasses, or a Snapshot.
    pub kind: OwnerKind,
    /// The owner's namespace.
    pub namespace: String,
    /// The UID of that namespace, which tells it from a later one of the same name.
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: Arc<str>,
    /// The owner's name.
    pub name: String,
    /// The owner's UID. Empty if the data is incoming, superseded or set aside.
    pub uid: String,
    /// The owner's labels, which `berth restore` puts back.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The owner's annotations, which `berth restore` puts back.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// The StorageClass of a claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// The access modes of a claim.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access_modes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeAttributes {
    /// The store that has the data.
    pub store: StoreId,
    /// Who owns the data, or owned it last.
    pub owner: Owner,
    /// The room promised to the data.
    pub size: Bytes,
    /// How the data is kept: Directory, Quota or Image.
    pub backend: Backend,
    /// Whether its owner named no backend, so that it is a Quota on a store that enforces one, and else a Directory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub automatic_backend: bool,
    /// Whether pods get a raw block device instead of a filesystem.
    #[serde(default)]
    pub block: bool,
    /// Whether several pods may mount it at once, and its files are opened to all their users.
    #[serde(default)]
    pub shared: bool,
    /// Whether several pods may mount it at once with its files' permissions as they are, as ReadWriteOnce allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_pod: bool,
    /// The Reservation whose storage it uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    /// How long the data stays after its release.
    pub keep_for: Delay,
    /// Whether its PV has the reclaim policy Retain. Any later PV of this data gets that too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retain: bool,
    #[serde(flatten)]
    pub role: Role,
    /// When the data was made, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// When the owner gave the data up. Absent if it never did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Timestamp>,
    /// The first data of its volume, which it began as a copy of. Without it, this is the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<VolumeId>,
    /// Above that of all the data that it has replaced. Of a volume's data, the highest generation is current.
    #[serde(default, skip_serializing_if = "super::is_zero")]
    pub generation: i64,
    /// The data that it replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<VolumeId>,
    /// The latest 32 Moves and 32 Restores of its volume, the oldest first. None of them is done again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Replaced>,
    /// The source that its owner named. A snapshot that has moved names itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<Box<CopiedFrom>>,
    /// The UIDs of the CRDs under which the data last had an owner. No other installation collects it.
    pub installation: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CopiedFrom {
    /// Its kind and name, such as Snapshot/nightly.
    pub source: String,
    /// The lineage of the volume that was copied, or that the snapshot is of. Absent if the data was there first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<VolumeId>,
    /// The ID that the snapshot's data was taken under, if the source is a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<VolumeId>,
}

/// How a snapshot or a clone was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taken {
    /// The instant that it shows.
    pub at: Timestamp,
    /// For how many milliseconds pods were paused.
    pub pause_millis: u64,
    /// Whether it shares blocks with its source.
    pub cloned: bool,
    /// What its files take.
    pub held: Bytes,
    /// What a snapshot and the others of its source take together. A block that several share counts once.
    pub held_together: Bytes,
}

impl VolumeAttributes {
    /// Those of a plain, exclusive Directory that is kept for ever.
    pub fn new(store: &StoreId, owner: Owner, size: Bytes, installation: String) -> Self {
        Self {
            store: store.clone(),
            owner,
            size,
            backend: Backend::Directory,
            automatic_backend: false,
            block: false,
            shared: false,
            multi_pod: false,
            reservation: None,
            keep_for: Delay::Forever,
            retain: false,
            role: Role::Volume,
            created_at: None,
            released_at: None,
            lineage: None,
            generation: 0,
            supersedes: None,
            history: Vec::new(),
            copied_from: None,
            installation: installation.into(),
        }
    }

    pub fn is_snapshot(&self) -> bool {
        self.owner.kind == OwnerKind::Snapshot
    }

    /// The data that it follows, if it is a standby.
    pub fn standby_of(&self) -> Option<&VolumeId> {
        match &self.role {
            Role::Standby(standby) => Some(&standby.of),
            _ => None,
        }
    }

    /// What it is a snapshot of, if it is one.
    pub fn origin(&self) -> Option<&Origin> {
        match &self.role {
            Role::Snapshot(origin) => Some(origin),
            _ => None,
        }
    }

    /// For a snapshot: the copy that has taken its place.
    pub fn moved_to(&self) -> Option<&VolumeId> {
        self.origin()?.moved_to.as_ref()
    }

    pub fn set_moved_to(&mut self, copy: Option<&VolumeId>) {
        if let Role::Snapshot(origin) = &mut self.role {
            origin.moved_to = copy.cloned();
        }
    }

    /// Gives it a role in which it has no owner.
    pub fn disown(&mut self, role: Role) {
        self.owner.uid.clear();
        self.role = role;
    }

    /// The backend that its owner asked for, which is what a class's quota goes by.
    pub fn requested_backend(&self) -> Backend {
        if self.automatic_backend {
            return Backend::Directory;
        }
        let of_source = self.origin().and_then(|origin| origin.backend);
        of_source.unwrap_or(self.backend)
    }

    pub fn is_exclusive(&self) -> bool {
        !self.shared && !self.multi_pod
    }
}
