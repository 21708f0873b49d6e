//! What is known about a piece of data: a `StoredVolume`'s spec. `storage::record` says how it is written to a disk.

use super::{Backend, Bytes, Delay, Labels, StoreId, VolumeId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    pub namespace_uid: String,
    /// The owner's name.
    pub name: String,
    /// The owner's UID. Empty if the data was set aside or has had no owner yet.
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
    /// Whether its owner chose other data in its place, or gave its dead disk up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
    /// When the data was made, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// When the owner gave the data up. Absent if it never did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Timestamp>,
    /// What it is a snapshot of, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_of: Option<Origin>,
    /// The first data of its volume, if this is a snapshot, or has taken over in a move or a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<VolumeId>,
    /// The source that its owner named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<CopiedFrom>,
    /// The UIDs of the CRDs under which the data last had an owner. No other installation collects it.
    pub installation: String,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CopiedFrom {
    /// Its kind and name, such as Snapshot/nightly.
    pub source: String,
    /// The lineage of the volume that was copied, or that the snapshot is of. Absent if the data was there first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<VolumeId>,
    /// The snapshot's data, if the source is a snapshot.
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
    pub fn is_snapshot(&self) -> bool {
        self.owner.kind == OwnerKind::Snapshot
    }

    /// The backend that its owner asked for, which is what a class's quota goes by.
    pub fn requested_backend(&self) -> Backend {
        if self.automatic_backend {
            return Backend::Directory;
        }
        let of_source = self.snapshot_of.as_ref().and_then(|origin| origin.backend);
        of_source.unwrap_or(self.backend)
    }

    pub fn is_exclusive(&self) -> bool {
        !self.shared && !self.multi_pod
    }
}
