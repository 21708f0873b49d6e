//! What a store's filesystem is, and the disk under it.

use rustix::fs::{StatFs, major, minor};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The filesystems that Berth has more use for than any other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filesystem {
    Xfs,
    Ext4,
    Btrfs,
    Other,
}

impl Filesystem {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::named(&rustix::fs::statfs(path)?))
    }

    pub fn of_open(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::named(&rustix::fs::fstatfs(file)?))
    }

    fn named(figures: &StatFs) -> Self {
        match figures.f_type as u32 {
            linux_raw_sys::general::XFS_SUPER_MAGIC => Self::Xfs,
            linux_raw_sys::general::EXT4_SUPER_MAGIC => Self::Ext4,
            linux_raw_sys::general::BTRFS_SUPER_MAGIC => Self::Btrfs,
            _ => Self::Other,
        }
    }
}

/// The directory in sysfs of the block device that a path is on. btrfs has none.
fn in_sysfs(path: &Path) -> io::Result<PathBuf> {
    let number = std::fs::metadata(path)?.dev();
    std::fs::canonicalize(format!("/sys/dev/block/{}:{}", major(number), minor(number)))
}

/// By the kernel's own name for it. The mount table may have one that exists nowhere, such as /dev/root.
pub fn device(path: &Path) -> io::Result<PathBuf> {
    Ok(Path::new("/dev").join(in_sysfs(path)?.file_name().unwrap_or_default()))
}

/// The whole disks under a path. The kernel throttles no partition, and btrfs may have several.
pub fn disks(path: &Path) -> io::Result<Vec<u64>> {
    let none = || io::Error::other("its store is on no block device");
    let devices: Vec<PathBuf> = if Filesystem::of(path)? == Filesystem::Btrfs {
        let mounts = super::mountinfo::table()?;
        let source = &super::mountinfo::containing(&mounts, path).ok_or_else(none)?.source;
        let name = std::fs::canonicalize(source)?.file_name().ok_or_else(none)?.to_owned();
        let mut lists = std::fs::read_dir("/sys/fs/btrfs")?
            .flatten()
            .map(|it| it.path().join("devices"));
        let own = lists.find(|list| list.join(&name).exists()).ok_or_else(none)?;
        let members = std::fs::read_dir(own)?.map(|it| std::fs::canonicalize(it?.path()));
        members.collect::<io::Result<_>>()?
    } else {
        vec![in_sysfs(path).map_err(|_| none())?]
    };
    let number_of = |device: &PathBuf| {
        let file = if device.join("partition").exists() {
            "../dev"
        } else {
            "dev"
        };
        super::device_number(std::fs::read_to_string(device.join(file))?.trim()).ok_or_else(none)
    };
    devices.iter().map(number_of).collect()
}

/// The smallest direct I/O that the disk under a path takes.
pub fn sector_size(path: &Path) -> Option<u32> {
    let device = in_sysfs(path).ok()?;
    // A partition has its disk's queue.
    let mut sizes = device
        .ancestors()
        .take(2)
        .map(|dir| dir.join("queue/logical_block_size"));
    sizes.find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}

/// Whether the device mapper holds back all I/O to the disk under a path.
pub fn is_suspended(path: &Path) -> bool {
    let flag = in_sysfs(path).and_then(|device| std::fs::read_to_string(device.join("dm/suspended")));
    flag.is_ok_and(|flag| flag.trim() == "1")
}
