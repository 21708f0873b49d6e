//! Which backends a store's filesystem can serve.

use crate::agent::host_paths;
use crate::api::UnavailableBackend;
use crate::storage::linux::mountinfo::{self, Mount};
use crate::storage::quota::Quotas;
use crate::types::Backend;
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use std::path::Path;

#[derive(Clone, Default)]
pub struct Support {
    pub filesystem: String,
    pub unavailable: Vec<UnavailableBackend>,
}

impl Support {
    pub fn of(store: &Path, mounts: &[Mount], can_preallocate: bool) -> Self {
        let Some(mount) = mountinfo::containing(mounts, store) else {
            return Self::default();
        };
        let quotas = Quotas::check(store);
        let why_not = |backend: Backend| match &quotas {
            Err(cause) if backend == Backend::Quota => {
                Some(cause.advice(&host_paths::on_node(&mount.point), &mount.source))
            }
            _ if backend.capabilities().preallocates && !can_preallocate => {
                Some("its filesystem cannot set blocks aside".into())
            }
            _ => None,
        };
        let unavailable = Backend::all().iter().filter_map(|backend| {
            Some(UnavailableBackend {
                backend: *backend,
                message: why_not(*backend)?,
            })
        });
        Self {
            filesystem: mount.kind.clone(),
            unavailable: unavailable.collect(),
        }
    }

    pub fn backends(&self) -> Vec<Backend> {
        let is_served = |backend: &Backend| self.unavailable.iter().all(|lack| lack.backend != *backend);
        Backend::all().iter().copied().filter(is_served).collect()
    }
}

/// Tries it on a file with no name. Only a plain refusal counts, and not a disk that is full or read-only.
pub fn can_preallocate(store: &Path) -> bool {
    let Ok(file) = rustix::fs::open(store, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) else {
        return true;
    };
    rustix::fs::fallocate(file, FallocateFlags::empty(), 0, 1) != Err(Errno::OPNOTSUPP)
}
