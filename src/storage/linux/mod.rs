//! What the backends ask of Linux.

pub mod acl;
pub mod btrfs;
pub mod ext4;
pub mod fiemap;
pub mod filesystem;
pub mod freeze;
mod locked_mount;
pub mod loop_device;
pub mod mount;
pub mod mountinfo;
pub mod ownership;
pub mod project;
pub mod selinux;
pub mod superblock;

/// The result of a call that rustix does not offer.
fn checked(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result < 0 {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
