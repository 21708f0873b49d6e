//! A plain directory on the store's filesystem, bind-mounted into pods.

use super::StorageBackend;
use crate::storage::{Fs, Space};
use crate::types::{Bytes, VolumeAttributes};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
use {
    super::{Publication, VolumeData},
    crate::storage::linux::mountinfo,
};

pub struct Directory;

impl StorageBackend for Directory {
    fn data_name(&self) -> &'static str {
        "data"
    }

    fn is_directory(&self) -> bool {
        true
    }

    fn create(&self, fs: &dyn Fs, data: &Path, _: &VolumeAttributes) -> io::Result<()> {
        fs.make_dir(data, 0o777)
    }

    /// Its size is only a figure in its record, which `storage::quota` may enforce.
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
