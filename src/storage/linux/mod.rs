//! What the backends ask of Linux.

pub mod acl;
pub mod btrfs;
mod btrfs_extents;
pub mod ext4;
pub mod fanotify;
pub mod fiemap;
pub mod file_handle;
pub mod filesystem;
pub mod freeze;
mod locked_mount;
pub mod loop_device;
pub mod mount;
pub mod mountinfo;
pub mod open_files;
pub mod ownership;
pub mod project;
pub mod reflink;
pub mod selinux;
pub mod superblock;

use std::io;
use std::os::fd::AsRawFd;

/// The result of a call that rustix does not offer.
fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Makes a request whose argument starts as all zeroes, and returns the argument afterwards.
///
/// # Safety
/// `T` must be the request's own argument, and hold nothing but integers.
#[allow(unsafe_code)]
unsafe fn call<T>(file: &impl AsRawFd, request: u32, fill: impl FnOnce(&mut T)) -> io::Result<T> {
    // SAFETY: the caller answers for both.
    unsafe {
        let mut argument: T = std::mem::zeroed();
        fill(&mut argument);
        checked(libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, &raw mut argument))?;
        Ok(argument)
    }
}

/// A device's number, as the kernel writes it: `7:3`.
fn device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    Some(rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?))
}
