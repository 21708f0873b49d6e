//! The subvolumes of btrfs, and the qgroups that limit them. sysfs has the figures, from Linux 5.9.

#![allow(unsafe_code)]

use super::call;
use super::filesystem::Filesystem;
use crate::storage::fs::SUBVOLUME_INODE;
use crate::storage::walk::open_dir;
use crate::storage::{Fs, RealFs};
use crate::types::Bytes;
use linux_raw_sys::btrfs::{
    BTRFS_QGROUP_LIMIT_MAX_RFER, btrfs_ioctl_fs_info_args, btrfs_ioctl_get_subvol_rootref_args,
    btrfs_ioctl_ino_lookup_args, btrfs_ioctl_qgroup_create_args, btrfs_ioctl_qgroup_limit_args, btrfs_ioctl_vol_args,
};
use linux_raw_sys::ioctl;
use rustix::fd::{AsRawFd, OwnedFd, RawFd};
use rustix::fs::CWD;
use std::io;
use std::path::{Path, PathBuf};

/// Whether a volume's directory here is to be a subvolume. Under simple quotas, subvolumes could share no blocks.
pub fn suits_subvolumes(dir: &Path) -> bool {
    Filesystem::of(dir).is_ok_and(|it| it == Filesystem::Btrfs) && Qgroups::on(dir).is_ok_and(|it| !it.are_simple())
}

pub fn make_subvolume(path: &Path) -> io::Result<()> {
    create(path, ioctl::BTRFS_IOC_SUBVOL_CREATE, 0)
}

/// The snapshot can be written to, and is durable on return. It has an empty directory for each subvolume in its source.
pub fn snapshot(subvolume: &Path, path: &Path) -> io::Result<()> {
    let source = open_dir(CWD, subvolume)?;
    create(path, ioctl::BTRFS_IOC_SNAP_CREATE, source.as_raw_fd())
}

fn create(path: &Path, request: u32, source: RawFd) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let fill = |argument: &mut btrfs_ioctl_vol_args| {
        argument.fd = source.into();
        for (place, byte) in argument.name.iter_mut().zip(name.as_encoded_bytes()) {
            *place = *byte as _;
        }
    };
    // SAFETY: it is the argument of both requests.
    unsafe { call(&open_dir(CWD, parent)?, request, fill) }.map(drop)
}

/// Any user can make one.
pub fn has_subvolumes(subvolume: &Path) -> io::Result<bool> {
    let fill = |_: &mut btrfs_ioctl_get_subvol_rootref_args| ();
    // SAFETY: it is the request's argument.
    match unsafe { call(&open_dir(CWD, subvolume)?, ioctl::BTRFS_IOC_GET_SUBVOL_ROOTREF, fill) } {
        Err(error) if error.raw_os_error() == Some(libc::EOVERFLOW) => Ok(true),
        other => Ok(other?.num_items > 0),
    }
}

/// The ID of the subvolume whose root this directory is, which is its qgroup's too.
pub fn subvolume_id(dir: &Path) -> io::Result<Option<u64>> {
    if !RealFs.is_subvolume(dir)? {
        return Ok(None);
    }
    let fill = |argument: &mut btrfs_ioctl_ino_lookup_args| argument.objectid = SUBVOLUME_INODE;
    // SAFETY: it is the request's argument.
    let found = unsafe { call(&open_dir(CWD, dir)?, ioctl::BTRFS_IOC_INO_LOOKUP, fill) }?;
    Ok(Some(found.treeid))
}

/// The qgroups of one filesystem.
pub struct Qgroups {
    dir: OwnedFd,
    sysfs: PathBuf,
}

impl Qgroups {
    /// Takes any directory on it.
    pub fn on(dir: &Path) -> io::Result<Self> {
        let dir = open_dir(CWD, dir)?;
        // SAFETY: it is the request's argument.
        let info = unsafe { call(&dir, ioctl::BTRFS_IOC_FS_INFO, |_: &mut btrfs_ioctl_fs_info_args| ()) }?;
        let mut uuid = format!("{:032x}", u128::from_be_bytes(info.fsid));
        for at in [20, 16, 12, 8] {
            uuid.insert(at, '-');
        }
        let sysfs = Path::new("/sys/fs/btrfs").join(uuid).join("qgroups");
        Ok(Self { dir, sysfs })
    }

    pub fn are_enabled(&self) -> bool {
        self.sysfs.exists()
    }

    /// Simple quotas charge a block to the subvolume that wrote it, for as long as any file has it.
    pub fn are_simple(&self) -> bool {
        std::fs::read_to_string(self.sysfs.join("mode")).is_ok_and(|mode| mode.trim() == "squota")
    }

    /// btrfs stops counting while they are. Linux tells of that from 6.1.
    pub fn are_inconsistent(&self) -> bool {
        self.figure("inconsistent").is_ok_and(|flag| flag != 0)
    }

    fn figure(&self, name: &str) -> io::Result<u64> {
        let text = std::fs::read_to_string(self.sysfs.join(name))?;
        text.trim().parse().map_err(io::Error::other)
    }

    /// As of the last commit, which is at most 30 s old.
    pub fn used(&self, id: u64) -> io::Result<Bytes> {
        self.figure(&format!("0_{id}/referenced")).map(Bytes::new)
    }

    /// Zero if it has none.
    pub fn limit(&self, id: u64) -> io::Result<Bytes> {
        self.figure(&format!("0_{id}/max_referenced")).map(Bytes::new)
    }

    pub fn set_limit(&self, id: u64, limit: Option<Bytes>) -> io::Result<()> {
        let fill = |argument: &mut btrfs_ioctl_qgroup_limit_args| {
            argument.qgroupid = id;
            argument.lim.flags = BTRFS_QGROUP_LIMIT_MAX_RFER.into();
            argument.lim.max_rfer = limit.map_or(u64::MAX, Bytes::get);
        };
        // SAFETY: it is the request's argument.
        unsafe { call(&self.dir, ioctl::BTRFS_IOC_QGROUP_LIMIT, fill) }.map(drop)
    }

    pub fn remove(&self, id: u64) -> io::Result<()> {
        let fill = |argument: &mut btrfs_ioctl_qgroup_create_args| argument.qgroupid = id;
        // SAFETY: it is the request's argument.
        unsafe { call(&self.dir, ioctl::BTRFS_IOC_QGROUP_CREATE, fill) }.map(drop)
    }
}
