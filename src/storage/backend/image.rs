//! A preallocated file on a loop device, with ext4 in it or handed to pods raw.

use super::StorageBackend;
use crate::storage::{Fs, RealFs, Space, pristine};
use crate::types::{Bytes, VolumeAttributes};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
use {
    super::{Publication, VolumeData},
    crate::storage::linux::{ext4, loop_device::Loop, mount, mountinfo},
};

/// Beside an image that was made on a disk with sectors of 4096 bytes. A loop device with smaller ones would do no
/// direct I/O there. The size is never changed afterwards, because what a pod has stored may depend on it.
pub const LARGE_SECTORS: &str = "sectors-4096";

pub struct Image;

impl StorageBackend for Image {
    fn limit(&self) -> &dyn super::Limit {
        &super::directory::Unlimited
    }

    fn data_name(&self) -> &'static str {
        "image"
    }

    fn is_directory(&self) -> bool {
        false
    }

    fn create(&self, fs: &dyn Fs, data: &Path, attributes: &VolumeAttributes) -> io::Result<()> {
        fs.allocate(data, length(attributes.size))?;
        if fs.sector_size(data) == Some(4096) {
            fs.write(&data.with_file_name(LARGE_SECTORS), b"")?;
        }
        if attributes.block { Ok(()) } else { fs.format(data) }
    }

    fn grow(&self, fs: &dyn Fs, data: &Path, size: Bytes) -> io::Result<()> {
        fs.allocate(data, length(size))?;
        fs.sync(data)
    }

    #[cfg(target_os = "linux")]
    fn resize(&self, volume: &VolumeData) -> io::Result<()> {
        ext4::resize(&volume.path(), volume.attributes.block)
    }

    #[cfg(target_os = "linux")]
    fn publish(&self, volume: &VolumeData, publication: &Publication) -> io::Result<()> {
        if volume.attributes.block {
            publish_device(volume, publication)
        } else {
            publish_filesystem(volume, publication)
        }
    }

    #[cfg(target_os = "linux")]
    fn mount_points(&self, volume: &VolumeData) -> io::Result<Vec<PathBuf>> {
        let mounts = mountinfo::table()?.into_iter();
        let Some(device) = Loop::find(&volume.path())? else {
            return Ok(Vec::new());
        };
        let number = device.number()?;
        let device_node = Path::new("/").join(&device.name);
        Ok(mounts
            .filter(|mount| mount.device == number || mount.root == device_node)
            .map(|mount| mount.point)
            .collect())
    }

    /// The device of a filesystem detaches itself at the last unmount. A raw one does not.
    #[cfg(target_os = "linux")]
    fn is_still_attached(&self, volume: &VolumeData) -> io::Result<bool> {
        if volume.attributes.block
            && let Some(device) = Loop::find(&volume.path())?
        {
            device.detach()?;
        }
        Ok(Loop::find(&volume.path())?.is_some())
    }

    #[cfg(target_os = "linux")]
    fn unmounted_space(&self, volume: &VolumeData) -> io::Result<Option<Space>> {
        ext4::unmounted_space(&volume.path()).map(Some)
    }
}

/// A loop device ignores a last, partial sector.
fn length(size: Bytes) -> Bytes {
    Bytes::new(size.get().next_multiple_of(4096))
}

#[cfg(target_os = "linux")]
fn sector_size(image: &Path) -> io::Result<u32> {
    let are_large = RealFs.is_dir(&image.with_file_name(LARGE_SECTORS))?.is_some();
    Ok(if are_large { 4096 } else { 512 })
}

#[cfg(target_os = "linux")]
fn publish_device(volume: &VolumeData, publication: &Publication) -> io::Result<()> {
    // Pods that mount a device together share it. The kubelet keeps those that may only read from writing.
    let has_no_writer = volume.attributes.is_exclusive() || volume.attributes.is_snapshot();
    let read_only = publication.is_read_only() && (has_no_writer || volume.disk.space()?.read_only);
    let device = match Loop::find(&volume.path())? {
        None => Loop::attach(&volume.path(), sector_size(&volume.path())?, false, read_only)?,
        Some(device) if device.is_read_only()? == read_only => device,
        Some(_) if !volume.mount_points()?.is_empty() => {
            return Err(io::Error::other(
                "another pod has its device attached read-only; restart that pod",
            ));
        }
        Some(device) => {
            device.detach()?;
            return Err(io::Error::other("its device is still attached for an earlier pod"));
        }
    };
    if !volume.disk.space()?.read_only {
        pristine::note_mount(&volume.dir(), &volume.path())?;
    }
    if let Some(parent) = publication.target.parent() {
        std::fs::create_dir_all(parent)?;
    }
    RealFs.write(publication.target, b"")?;
    Ok(rustix::mount::mount_bind(device.path(), publication.target)?)
}

#[cfg(target_os = "linux")]
fn publish_filesystem(volume: &VolumeData, publication: &Publication) -> io::Result<()> {
    let device = match Loop::find(&volume.path())? {
        Some(device) => device,
        None => {
            let prepare = if volume.attributes.is_snapshot() {
                ext4::recover
            } else {
                ext4::check
            };
            prepare(&volume.path())?;
            Loop::attach(&volume.path(), sector_size(&volume.path())?, true, false)?
        }
    };
    mount::with_image(&device, &publication.options.ext4.join(","), |root| {
        volume.bind_files(&files_in(root)?, publication)
    })
}

/// Pods get a subdirectory, so that a new volume is empty of lost+found too.
#[cfg(target_os = "linux")]
fn files_in(root: &Path) -> io::Result<PathBuf> {
    let files = root.join("data");
    if RealFs.is_dir(&files)?.is_none() {
        let temporary = root.join("data.new");
        RealFs.remove(&temporary)?;
        RealFs.make_dir(&temporary, 0o777)?;
        RealFs.rename(&temporary, &files)?;
        RealFs.sync(root)?;
    }
    Ok(files)
}

/// Mounts an image that no pod can have yet, for some work on its files.
#[cfg(target_os = "linux")]
pub fn with_files<T>(image: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    ext4::check(image)?;
    let device = Loop::attach(image, sector_size(image)?, true, false)?;
    mount::with_image(&device, "", |root| {
        let outcome = work(&files_in(root)?)?;
        rustix::fs::syncfs(std::fs::File::open(root)?)?;
        Ok(outcome)
    })
}
