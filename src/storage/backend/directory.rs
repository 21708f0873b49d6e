//! A plain directory on the store's filesystem, bind-mounted into pods.

use super::{Limit, StorageBackend};
use crate::storage::walk;
use crate::storage::{Fs, Space};
use crate::types::{Bytes, VolumeAttributes};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
use {
    super::{Publication, VolumeData},
    crate::storage::linux::mountinfo,
};

pub struct Directory<L>(pub L);

/// For a backend whose size the store's filesystem knows nothing of.
pub struct Unlimited;

impl Limit for Unlimited {
    #[cfg(target_os = "linux")]
    fn enforce(&self, _: &VolumeData, _: &crate::storage::Record, _: &Path) -> io::Result<()> {
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn count(&self, _: &VolumeData, _: &crate::storage::Record) -> Option<(walk::Usage, walk::Usage)> {
        None
    }

    #[cfg(target_os = "linux")]
    fn check_fit(&self, _: &Path, _: &Path, _: Bytes) -> io::Result<()> {
        Ok(())
    }
}

impl<L: Limit> StorageBackend for Directory<L> {
    fn limit(&self) -> &dyn Limit {
        &self.0
    }

    fn data_name(&self) -> &'static str {
        "data"
    }

    fn is_directory(&self) -> bool {
        true
    }

    fn create(&self, fs: &dyn Fs, data: &Path, _: &VolumeAttributes) -> io::Result<()> {
        fs.make_dir(data, 0o777)
    }

    /// Its size is only a figure in its record, which its limit may enforce.
    fn grow(&self, _: &dyn Fs, _: &Path, _: Bytes) -> io::Result<()> {
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn resize(&self, _: &VolumeData) -> io::Result<()> {
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn publish(&self, volume: &VolumeData, publication: &Publication) -> io::Result<()> {
        volume.bind_files(&volume.path(), publication)
    }

    #[cfg(target_os = "linux")]
    fn mount_points(&self, volume: &VolumeData) -> io::Result<Vec<PathBuf>> {
        let mounts = mountinfo::table()?.into_iter();
        Ok(mounts
            .filter(|mount| mount.directory_volume().as_ref() == Some(volume.id))
            .map(|mount| mount.point)
            .collect())
    }

    #[cfg(target_os = "linux")]
    fn is_still_attached(&self, _: &VolumeData) -> io::Result<bool> {
        Ok(false)
    }

    #[cfg(target_os = "linux")]
    fn unmounted_space(&self, _: &VolumeData) -> io::Result<Option<Space>> {
        Ok(None)
    }
}
