//! Another driver's volume, as the node has it. It is reached only by paths that the kubelet or an admin has made.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::import;
use crate::agent::{Agent, host_paths};
use crate::api::ClaimRequest;
use crate::storage::copy::not_yet;
use crate::storage::walk;

pub struct Foreign {
    request: ClaimRequest,
    /// The kubelet's directory of pods.
    pods: PathBuf,
    pub path: PathBuf,
    /// While this is open, the kubelet cannot unmount the volume. Its mount point would look like an empty one.
    held: File,
}

/// Where the kubelet has a PV for a pod, if it does.
fn published(pod: &Path, pv: &str) -> Option<PathBuf> {
    let parts = ["volumes", "volumeDevices"].into_iter();
    let plugins = parts
        .filter_map(|part| fs::read_dir(pod.join(part)).ok())
        .flatten()
        .flatten();
    // The other plugins name a directory for the pod's own volume, which a tenant could name like the PV.
    let of_pvs = ["csi", "local-volume", "nfs", "iscsi", "fc"].map(|name| format!("kubernetes.io~{name}"));
    let places = plugins.filter(|plugin| of_pvs.iter().any(|name| plugin.file_name() == name.as_str()));
    let found = places
        .map(|plugin| plugin.path().join(pv))
        .find(|path| path.symlink_metadata().is_ok())?;
    let is_mounted_below = found
        .parent()
        .is_some_and(|it| it.ends_with("volumes/kubernetes.io~csi"));
    Some(if is_mounted_below { found.join("mount") } else { found })
}

impl Foreign {
    pub fn open(agent: &Agent, request: &ClaimRequest, is_block: bool) -> io::Result<Self> {
        let pods = host_paths::locate(&Path::new(&agent.settings.kubelet_dir).join("pods"))?;
        let unmounted = || not_yet("the kubelet has not mounted its claim for the reader");
        let path = match (&request.host_path, &request.reader) {
            (Some(path), _) => agent
                .readable(path)
                .map_err(|why| io::Error::other(format!("{path}: {why}")))?,
            (None, Some(reader)) => {
                let found = published(&pods.join(reader), &request.persistent_volume).ok_or_else(unmounted)?;
                host_paths::locate(&host_paths::on_node(&found))?
            }
            (None, None) => return Err(unmounted()),
        };
        let held = File::open(&path).map_err(|_| unmounted())?;
        let is_there = if is_block {
            held.metadata()?.file_type().is_block_device()
        } else {
            request.host_path.is_some() || walk::is_mount_root(&held) == Some(true)
        };
        if !is_there {
            return Err(unmounted());
        }
        Ok(Self {
            request: request.clone(),
            pods,
            path,
            held,
        })
    }

    /// Fails if something else has come to be at its path.
    pub fn verify(&self) -> io::Result<()> {
        let (then, now) = (self.held.metadata()?, fs::metadata(&self.path)?);
        if (then.dev(), then.ino()) != (now.dev(), now.ino()) {
            return Err(not_yet("its claim was unmounted or replaced"));
        }
        Ok(())
    }

    /// A pod that was deleted by force may still run.
    pub fn ensure_unused(&self) -> io::Result<()> {
        let Some(reader) = &self.request.reader else {
            return import::ensure_unused(&self.path);
        };
        for pod in fs::read_dir(&self.pods)? {
            let pod = pod?;
            let has_it = |path: PathBuf| {
                path.is_symlink() || File::open(path).is_ok_and(|it| walk::is_mount_root(&it) == Some(true))
            };
            if pod.file_name() != reader.as_str()
                && published(&pod.path(), &self.request.persistent_volume).is_some_and(has_it)
            {
                let uid = pod.file_name().to_string_lossy().into_owned();
                return Err(not_yet(format!("the pod with UID {uid} still has its claim mounted")));
            }
        }
        Ok(())
    }
}
