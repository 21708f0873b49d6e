//! What a backend must implement. No method has a default, because a guess would pass a check that protects data.
//!
//! All of a volume's data must lie inside its directory on the store: erasing, copying and moving a disk know of nothing
//! else. docs/code.md lists the steps to add a backend.

mod directory;
pub(super) mod image;
mod quota;
#[cfg(target_os = "linux")]
mod volume_data;

use super::{Fs, Space};
use crate::storage::Record;
use crate::storage::walk::Usage;
use crate::types::{Backend, Bytes, VolumeAttributes};
use std::io;
use std::path::{Path, PathBuf};

pub use image::LARGE_SECTORS;
#[cfg(target_os = "linux")]
pub use volume_data::{Notes, Publication, VolumeData};

/// The one place that turns a backend's name into its code.
pub fn of(backend: Backend) -> &'static dyn StorageBackend {
    match backend {
        Backend::Directory => &directory::Directory(directory::Unlimited),
        Backend::Quota => &directory::Directory(quota::Quota),
        Backend::Image => &image::Image,
    }
}

/// `berth inspect` reads a store on any system, and only Linux mounts one.
pub trait StorageBackend {
    /// The name of the data in its volume's directory. Only backends that differ in nothing but their limit share one.
    fn data_name(&self) -> &'static str;

    /// Whether that is a directory, and not a file.
    fn is_directory(&self) -> bool;

    /// Makes empty data at a path in `staging`. The caller syncs it and moves it in.
    fn create(&self, fs: &dyn Fs, data: &Path, attributes: &VolumeAttributes) -> io::Result<()>;

    /// Gives data more room, durably. It may be called again after a crash, and never shrinks anything.
    fn grow(&self, fs: &dyn Fs, data: &Path, size: Bytes) -> io::Result<()>;

    /// Lets pods use the room that `grow` added. It is called if the backend has `own_filesystem` or `raw_block`.
    #[cfg(target_os = "linux")]
    fn resize(&self, volume: &VolumeData) -> io::Result<()>;

    /// Mounts the data at the kubelet's target path.
    #[cfg(target_os = "linux")]
    fn publish(&self, volume: &VolumeData, publication: &Publication) -> io::Result<()>;

    /// Every place where the data or a part of it is mounted, as the kernel has it. Exclusivity rests on this.
    #[cfg(target_os = "linux")]
    fn mount_points(&self, volume: &VolumeData) -> io::Result<Vec<PathBuf>>;

    /// Lets go of what data with no mount still holds in the kernel. Returns whether anything uses it even so. Data is
    /// not erased while this is true, or fails.
    #[cfg(target_os = "linux")]
    fn is_still_attached(&self, volume: &VolumeData) -> io::Result<bool>;

    /// The figures of the volume's own filesystem while it is not mounted, if the backend gives it one.
    #[cfg(target_os = "linux")]
    fn unmounted_space(&self, volume: &VolumeData) -> io::Result<Option<Space>>;

    fn limit(&self) -> &dyn Limit;
}

/// How the store's own filesystem holds data to its size.
pub trait Limit {
    /// Sets the limit that is in the record, or says why that is not in force. It may rewrite the record. `processes` is
    /// the node's `/proc`.
    #[cfg(target_os = "linux")]
    fn enforce(&self, volume: &VolumeData, record: &Record, processes: &Path) -> io::Result<()>;

    /// What the data takes and what it may take, if the filesystem counts that.
    #[cfg(target_os = "linux")]
    fn count(&self, volume: &VolumeData, record: &Record) -> Option<(Usage, Usage)>;

    /// Fails if some files are past the limit of a size in this store. A pod could then not write at all.
    #[cfg(target_os = "linux")]
    fn check_fit(&self, store: &Path, files: &Path, size: Bytes) -> io::Result<()>;
}
