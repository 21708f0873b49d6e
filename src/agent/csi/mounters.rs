//! Which pods have a volume mounted. The kubelet's paths give their UIDs, and notes under its directory their names.

use crate::agent::host_paths;
use crate::agent::volume::access::Mounter;
use crate::storage::linux::mountinfo;
use crate::types::{Handle, VolumeId};
use std::path::{Path, PathBuf};
use std::{fs, io};

pub struct Mounters<'a> {
    pub kubelet_dir: &'a Path,
    pub id: &'a VolumeId,
}

/// The UID of the pod that one of the kubelet's mount points is for.
pub fn pod_uid(kubelet_dir: &Path, point: &Path) -> Option<String> {
    let inside = point.strip_prefix(kubelet_dir).ok()?;
    let uid = match inside.strip_prefix("pods") {
        Ok(rest) => rest.iter().next(),
        // A raw device is published under `plugins`, as a file that is named for the pod.
        Err(_) => inside.file_name(),
    };
    Some(uid?.to_string_lossy().into_owned())
}

/// Whether a pod gets a volume only for reading, or again in part, at one of the kubelet's mount points. The kubelet
/// notes the volume's handle beside its own.
pub fn is_view_or_sub_path(point: &Path) -> bool {
    let handle = || {
        let noted: serde_json::Value =
            serde_json::from_slice(&fs::read(point.with_file_name("vol_data.json")).ok()?).ok()?;
        noted["volumeHandle"].as_str()?.parse::<Handle>().ok()
    };
    point.iter().any(|part| part == "volume-subpaths") || handle().is_some_and(|handle| handle.is_view)
}

impl Mounters<'_> {
    fn dir(&self) -> PathBuf {
        host_paths::plugin_dir(self.kubelet_dir).join("pods")
    }

    fn note_of(&self, uid: &str) -> PathBuf {
        self.dir().join(format!("{uid}.{}", self.id))
    }

    /// It need not be synced: no mount outlives a loss of power.
    pub fn note(&self, target: &Path, pod: &str) -> io::Result<()> {
        let Some(uid) = pod_uid(self.kubelet_dir, target) else {
            return Ok(());
        };
        fs::create_dir_all(self.dir())?;
        fs::write(self.note_of(&uid), pod)
    }

    /// Whether other data is mounted at a target, where this was never published.
    pub fn is_taken(&self, target: &Path) -> io::Result<bool> {
        let is_noted = pod_uid(self.kubelet_dir, target).is_some_and(|uid| self.note_of(&uid).exists());
        Ok(!is_noted && mountinfo::table()?.iter().any(|mount| mount.point == target))
    }

    pub fn forget(&self, target: &Path) {
        if let Some(uid) = pod_uid(self.kubelet_dir, target) {
            let _ = fs::remove_file(self.note_of(&uid));
        }
    }

    /// The pods behind some mount points, but for the one that `target` is for.
    pub fn others(&self, points: &[PathBuf], target: &Path) -> Vec<Mounter> {
        let own = pod_uid(self.kubelet_dir, target);
        let uids = points.iter().filter_map(|point| pod_uid(self.kubelet_dir, point));
        uids.filter(|uid| Some(uid) != own.as_ref())
            .map(|uid| Mounter {
                name: self.name_of(&uid),
                uid,
            })
            .collect()
    }

    pub fn name_of(&self, uid: &str) -> Option<String> {
        let noted = fs::read_to_string(self.note_of(uid))
            .ok()
            .filter(|name| !name.is_empty());
        noted.or_else(|| name_from_logs(uid))
    }
}

/// For a mount whose note could not be written. The kubelet keeps a pod's logs in `NAMESPACE_NAME_UID`.
fn name_from_logs(uid: &str) -> Option<String> {
    let entries = fs::read_dir(host_paths::locate(Path::new("/var/log/pods")).ok()?).ok()?;
    entries.flatten().find_map(|entry| {
        let dir = entry.file_name().into_string().ok()?;
        Some(dir.strip_suffix(uid)?.split('_').nth(1)?.to_owned())
    })
}
