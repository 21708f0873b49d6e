//! What the controller asks of a Job that runs restic, and what that reports.

use super::StoredBackup;
use crate::types::{Bytes, VolumeId};
use serde::{Deserialize, Serialize};

/// It is in the Job's template, which cannot change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub target: String,
    /// The Backup or the Restore that it is for, as NAMESPACE/NAME, or else the target.
    pub owner: String,
    pub owner_uid: String,
    pub mounts: Vec<Mount>,
    pub work: Work,
}

impl Task {
    pub const VARIABLE: &str = "BERTH_TASK";
    /// Each volume is below this under its name, in the Job and in the repository.
    pub const VOLUMES: &str = "/volumes";
    /// The same for the directories on the store that have a snapshot's notes.
    pub const NOTES: &str = "/notes";
    pub const SCRATCH: &str = "/scratch";
    pub const PORT: u16 = 8443;
    /// Of a request for a backup's files. The path is below `VOLUMES`, and percent-encoded.
    pub const TOKEN_HEADER: &str = "berth-token";
    pub const PATH_HEADER: &str = "berth-path";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The volume's name in the backup.
    pub name: String,
    pub data: VolumeId,
    pub layout: Layout,
}

/// What the agent mounts for a Job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    /// The files, as a pod gets them.
    Files,
    /// A snapshot's directory on the store, with the files in `data` and their notes beside that.
    Directory,
    /// The same directory of a raw device, which is the file `image` there.
    Device,
}

impl Layout {
    pub fn of(data: &crate::types::VolumeAttributes) -> Self {
        if data.block {
            Self::Device
        } else if data.is_snapshot() && !data.backend.capabilities().own_filesystem {
            Self::Directory
        } else {
            Self::Files
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Work {
    BackUp {
        /// All but the snapshot's ID and the counts of its files.
        stored: Box<StoredBackup>,
        keep_for: Option<String>,
        /// The snapshot whose unchanged files need not be read again.
        parent: Option<String>,
        max_rate: Bytes,
    },
    Restore {
        stored: Box<StoredBackup>,
    },
    Rehearse {
        request: String,
        stored: Box<StoredBackup>,
        room: Bytes,
    },
    /// Gives each backup in the repository its Backup.
    List {
        generation: i64,
        may_create: bool,
        own_clusters: Vec<String>,
    },
    Prune {
        generation: i64,
        own_clusters: Vec<String>,
        /// Those that have been gone for the target's delay.
        expired_namespaces: Vec<String>,
    },
    /// Shows a backup's files to the command whose token has this digest.
    Serve {
        snapshot: String,
        token_digest: String,
    },
}

/// It is an annotation of the Job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub percent: Option<u8>,
    /// What restic is trying to get past.
    pub trouble: Option<String>,
    /// It waits for a lock that somebody has on the whole repository.
    #[serde(rename = "isLockedOut")]
    pub is_locked_out: bool,
    pub outcome: Option<Result<Outcome, String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Stored(Box<StoredBackup>),
    Listed(Listing),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub is_new: bool,
    pub backups: i64,
    pub absent_namespaces: Vec<String>,
    pub other_clusters: Vec<String>,
    /// The Backup that changed last, and its version. A cache that has that has all the others.
    pub latest: Option<(String, u64)>,
}
