//! Project quotas, as XFS and ext4 have them: each file carries a project ID, and the filesystem limits each ID.

#![allow(unsafe_code)]

use super::checked;
use crate::storage::walk::Usage;
use crate::types::Bytes;
use linux_raw_sys::general::{FS_XFLAG_PROJINHERIT, fsxattr};
use linux_raw_sys::ioctl::{FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR};
use rustix::fd::OwnedFd;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

// From linux/dqblk_xfs.h. ext4 answers these commands too, and a frozen filesystem holds up neither of those that read.
const GET_QUOTA: i32 = 0x5803;
const SET_LIMITS: i32 = 0x5804;
const GET_STATE: i32 = 0x5808;
const TYPE_PROJECT: i32 = 2;
const FLAG_PROJECT: i8 = 2;
const HARD_LIMITS: u16 = 1 << 1 | 1 << 3;
const IS_COUNTING: u16 = 1 << 4;
const IS_ENFORCING: u16 = 1 << 5;
const BLOCK: u64 = 512;

#[repr(C)]
#[derive(Default)]
struct DiskQuota {
    version: i8,
    flags: i8,
    fields: u16,
    id: u32,
    block_limit: u64,
    soft_block_limit: u64,
    inode_limit: u64,
    soft_inode_limit: u64,
    blocks: u64,
    inodes: u64,
    timers_and_realtime: [u64; 7],
}

#[repr(C)]
#[derive(Default)]
struct QuotaState {
    version: i8,
    padding: u8,
    flags: u16,
    cached: u32,
    files_and_timers: [u64; 19],
}

const _: () = assert!(size_of::<DiskQuota>() == 112 && size_of::<QuotaState>() == 160);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Off,
    Counting,
    Enforcing,
}

/// A limit of zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Project {
    pub limit: Usage,
    pub used: Usage,
}

/// The project quotas of the filesystem on one block device.
pub struct Projects(CString);

impl Projects {
    pub fn on(device: &Path) -> io::Result<Self> {
        Ok(Self(CString::new(device.as_os_str().as_bytes())?))
    }

    /// # Safety
    /// `T` must have the layout of what the command reads or fills.
    unsafe fn call<T>(&self, command: i32, id: u32, argument: &mut T) -> io::Result<()> {
        let command = libc::QCMD(command, TYPE_PROJECT);
        let argument = std::ptr::from_mut(argument).cast();
        // SAFETY: the device is a C string, and the caller answers for the argument.
        checked(unsafe { libc::quotactl(command, self.0.as_ptr(), id.cast_signed(), argument) }).map(drop)
    }

    pub fn mode(&self) -> io::Result<Mode> {
        let mut state = QuotaState {
            version: 1,
            ..QuotaState::default()
        };
        // SAFETY: the command fills one fs_quota_statv.
        match unsafe { self.call(GET_STATE, 0, &mut state) } {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Mode::Off),
            Err(error) => Err(error),
            Ok(()) if state.flags & IS_ENFORCING != 0 => Ok(Mode::Enforcing),
            Ok(()) if state.flags & IS_COUNTING != 0 => Ok(Mode::Counting),
            Ok(()) => Ok(Mode::Off),
        }
    }

    pub fn get(&self, id: u32) -> io::Result<Project> {
        let mut quota = DiskQuota::default();
        // SAFETY: the command fills one fs_disk_quota.
        match unsafe { self.call(GET_QUOTA, id, &mut quota) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Project::default()),
            other => other?,
        }
        let amounts = |blocks: u64, inodes: u64| Usage {
            bytes: Bytes::new(blocks.saturating_mul(BLOCK)),
            inodes,
        };
        Ok(Project {
            limit: amounts(quota.block_limit, quota.inode_limit),
            used: amounts(quota.blocks, quota.inodes),
        })
    }

    pub fn set_limit(&self, id: u32, limit: Usage) -> io::Result<()> {
        let mut quota = DiskQuota {
            version: 1,
            flags: FLAG_PROJECT,
            fields: HARD_LIMITS,
            id,
            block_limit: limit.bytes.get().div_ceil(BLOCK),
            inode_limit: limit.inodes,
            ..DiskQuota::default()
        };
        // SAFETY: the command reads one fs_disk_quota.
        unsafe { self.call(SET_LIMITS, id, &mut quota) }
    }
}

/// What one file or directory carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    pub id: u32,
    /// A directory gives its ID to what is made in it, and refuses to have a file of another ID renamed into it.
    pub is_inherited: bool,
}

fn attributes(file: &OwnedFd) -> io::Result<fsxattr> {
    // SAFETY: it is all integers, and the request fills one.
    unsafe { super::call(file, FS_IOC_FSGETXATTR, |_| ()) }
}

impl Label {
    pub fn of(file: &OwnedFd) -> io::Result<Self> {
        let found = attributes(file)?;
        Ok(Self {
            id: found.fsx_projid,
            is_inherited: found.fsx_xflags & FS_XFLAG_PROJINHERIT != 0,
        })
    }

    pub fn put_on(self, file: &OwnedFd) -> io::Result<()> {
        let mut changed = attributes(file)?;
        changed.fsx_projid = self.id;
        changed.fsx_xflags &= !FS_XFLAG_PROJINHERIT;
        if self.is_inherited {
            changed.fsx_xflags |= FS_XFLAG_PROJINHERIT;
        }
        // SAFETY: the request reads one fsxattr.
        unsafe { super::call(file, FS_IOC_FSSETXATTR, |argument| *argument = changed) }.map(drop)
    }
}
