//! The limit of a Quota, which is a directory in all else. `storage::quota` knows each filesystem's way.

use super::Limit;
#[cfg(target_os = "linux")]
use {
    super::VolumeData,
    crate::storage::Record,
    crate::storage::quota::{self, Quotas},
    crate::storage::walk::{self, Usage},
    crate::types::Bytes,
    std::{io, path::Path},
};

pub struct Quota;

impl Limit for Quota {
    #[cfg(target_os = "linux")]
    fn enforce(&self, volume: &VolumeData, record: &Record, processes: &Path) -> io::Result<()> {
        Quotas::of(&volume.disk.root)?.enforce(volume, record, processes)
    }

    #[cfg(target_os = "linux")]
    fn count(&self, volume: &VolumeData, record: &Record) -> Option<(Usage, Usage)> {
        let used = Quotas::of(&volume.disk.root).ok()?.used(volume, record).ok()?;
        Some((used, quota::limit_for(record.attributes.size)))
    }

    #[cfg(target_os = "linux")]
    fn check_fit(&self, store: &Path, files: &Path, size: Bytes) -> io::Result<()> {
        Quotas::of(store)?.check_fit(walk::usage(files, || Ok(()))?, size)
    }
}
