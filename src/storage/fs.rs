//! The few things that the disk format asks of a filesystem. The simulation supplies one that loses unsynced writes.

use super::walk;
use crate::types::Bytes;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// No stamp or record comes near this: the API server takes no object of more than 3Mi.
const LARGEST_FILE: u64 = 16 << 20;
/// The inode number of the root of every btrfs subvolume.
pub const SUBVOLUME_INODE: u64 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    /// All its blocks, as the kubelet counts them.
    pub size: Bytes,
    pub total: Bytes,
    pub available: Bytes,
    pub inodes: u64,
    pub free_inodes: u64,
    pub read_only: bool,
}

/// Nothing is durable until it has been synced: a file's bytes by syncing the file, a name by syncing its directory.
pub trait Fs {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Whether it is a directory, if it exists. A symbolic link is not followed.
    fn is_dir(&self, path: &Path) -> io::Result<Option<bool>>;
    fn is_empty(&self, dir: &Path) -> io::Result<bool>;
    /// Whether it is the root of a btrfs subvolume.
    fn is_subvolume(&self, dir: &Path) -> io::Result<bool>;
    fn space(&self, path: &Path) -> io::Result<Space>;
    fn make_dir(&self, path: &Path, mode: u32) -> io::Result<()>;
    /// Makes a private directory, which on btrfs is a subvolume.
    fn make_subvolume_or_dir(&self, path: &Path) -> io::Result<()>;
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a whole tree, if it exists.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes a file at least this long, with all its blocks set aside.
    fn allocate(&self, path: &Path, size: Bytes) -> io::Result<()>;
    /// The smallest direct I/O that the disk under a path takes, if it can be told.
    fn sector_size(&self, path: &Path) -> Option<u32>;
    /// Puts an empty filesystem in an allocated file.
    fn format(&self, path: &Path) -> io::Result<()>;
}

#[derive(Clone, Copy)]
pub struct RealFs;

fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
    options.mode(0o600).custom_flags(flags.bits() as i32).open(path)
}

/// Gives nothing in place of the error that something does not exist.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| RealFs.sync(parent))
}

impl Fs for RealFs {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        open(path, OpenOptions::new().read(true))?
            .take(LARGEST_FILE)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn is_dir(&self, path: &Path) -> io::Result<Option<bool>> {
        Ok(if_there(fs::symlink_metadata(path))?.map(|found| found.is_dir()))
    }

    fn is_empty(&self, dir: &Path) -> io::Result<bool> {
        Ok(fs::read_dir(dir)?.next().is_none())
    }

    fn is_subvolume(&self, dir: &Path) -> io::Result<bool> {
        let parent = dir.parent().unwrap_or(dir);
        let found = fs::symlink_metadata(dir)?;
        Ok(found.ino() == SUBVOLUME_INODE && found.dev() != fs::metadata(parent)?.dev())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(path)?;
        let bytes = |blocks: u64| Bytes::new(blocks.saturating_mul(stat.f_frsize));
        Ok(Space {
            size: bytes(stat.f_blocks),
            // Blocks that only root may use are no part of what pods can have.
            total: bytes(stat.f_blocks).saturating_sub(bytes(stat.f_bfree).saturating_sub(bytes(stat.f_bavail))),
            available: bytes(stat.f_bavail),
            inodes: stat.f_files,
            free_inodes: stat.f_ffree,
            read_only: stat.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY),
        })
    }

    fn make_dir(&self, path: &Path, mode: u32) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(mode))
    }

    fn make_subvolume_or_dir(&self, path: &Path) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if path.parent().is_some_and(super::linux::btrfs::suits_subvolumes) {
            super::linux::btrfs::make_subvolume(path)?;
            return fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        }
        self.make_dir(path, 0o700)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        open(path, OpenOptions::new().write(true).create(true).truncate(true))?.write_all(bytes)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.is_dir(path)? {
            None => Ok(()),
            Some(false) => fs::remove_file(path),
            Some(true) => walk::remove(path),
        }
    }

    fn allocate(&self, path: &Path, size: Bytes) -> io::Result<()> {
        let file = open(path, OpenOptions::new().write(true).create(true))?;
        Ok(rustix::fs::fallocate(
            &file,
            rustix::fs::FallocateFlags::empty(),
            0,
            size.get(),
        )?)
    }

    #[cfg(target_os = "linux")]
    fn sector_size(&self, path: &Path) -> Option<u32> {
        super::linux::filesystem::sector_size(path)
    }

    #[cfg(not(target_os = "linux"))]
    fn sector_size(&self, _: &Path) -> Option<u32> {
        None
    }

    #[cfg(target_os = "linux")]
    fn format(&self, path: &Path) -> io::Result<()> {
        super::linux::ext4::format(path)
    }

    #[cfg(not(target_os = "linux"))]
    fn format(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
