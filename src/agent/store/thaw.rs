//! Undoes a pod's `fsfreeze`. Backup hooks run that on a volume, and on a directory it freezes the whole store, with every
//! other tenant on it. No mount option prevents it.
//!
//! The kernel does not say who has frozen a filesystem. An admin's freeze is left alone where no pod could have done it.

use std::io;
use std::path::Path;

use crate::agent::host_paths;
use crate::storage::linux::freeze;
use crate::storage::linux::mountinfo::{self, Mount};

const CAP_SYS_ADMIN: u32 = 21;

fn can_freeze(process: &Path) -> bool {
    let status = std::fs::read_to_string(process.join("status")).unwrap_or_default();
    // A process that is not root now can still start one that is.
    let bounds = status.lines().find_map(|line| line.strip_prefix("CapBnd:"));
    let bounds = bounds.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    bounds.is_some_and(|mask| mask >> CAP_SYS_ADMIN & 1 == 1)
}

/// For a store that does not answer. `path` is as the node has it.
pub fn if_a_pod_could_have_frozen(path: &str) -> io::Result<()> {
    let root = host_paths::locate(Path::new(path))?;
    let Some(device) = mountinfo::containing(&mountinfo::table()?, &root).map(|mount| mount.device) else {
        return Ok(());
    };
    let is_a_pods = |mount: &Mount| {
        // The agent's own scratch mounts are not.
        let is_in_container = !mount.is_kubelets() && !mount.point.starts_with("/run/berth");
        mount.device == device && mount.directory_volume().is_some() && is_in_container
    };
    let users = mountinfo::processes_with(&host_paths::processes(), is_a_pods)?;
    if users.iter().any(|process| can_freeze(process)) && freeze::thaw(&root)? {
        tracing::warn!(path, "thawed a frozen store, on which a privileged pod has a volume");
    }
    Ok(())
}
