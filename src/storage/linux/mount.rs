//! Makes and removes mounts.

use super::locked_mount;
use super::loop_device::Loop;
use crate::storage::fs::if_there;
use crate::types::MountOptions;
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};
use std::ffi::CString;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Mounts made here are private to this process, and go with it.
const SCRATCH: &str = "/run/berth";

/// Runs something on a mount that only this process sees.
fn with_scratch<T>(
    attach: impl FnOnce(&Path) -> Result<(), Errno>,
    work: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let place = Path::new(SCRATCH).join(NEXT.fetch_add(1, Ordering::Relaxed).to_string());
    std::fs::create_dir_all(&place)?;
    let result = attach(&place).map_err(io::Error::from).and_then(|()| work(&place));
    let _ = mount::unmount(&place, UnmountFlags::DETACH);
    let _ = std::fs::remove_dir(&place);
    result
}

pub fn with_image<T>(device: &Loop, options: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    // A loop device zeroes blocks by punching holes in its image, which gives their room away. So ext4 is kept from
    // zeroing its inode tables, which read as zeroes anyway, and the ends of extents.
    let options = CString::new(format!("errors=remount-ro,noinit_itable,{options}"))?;
    let work = |place: &Path| {
        device.switch_off("fs/ext4", "extent_max_zeroout_kb");
        work(place)
    };
    with_scratch(
        |place| mount::mount(device.path(), place, "ext4", MountFlags::empty(), options.as_c_str()),
        work,
    )
}

/// A mount's flags do not travel to the host after the mount has, so they are set on a private mount first.
pub fn bind(source: &Path, target: &Path, options: &MountOptions) -> io::Result<()> {
    let flag = |name: &&str| match *name {
        "ro" => MountFlags::RDONLY,
        "noexec" => MountFlags::NOEXEC,
        "nosuid" => MountFlags::NOSUID,
        "nodev" => MountFlags::NODEV,
        "noatime" => MountFlags::NOATIME,
        "nodiratime" => MountFlags::NODIRATIME,
        "strictatime" => MountFlags::STRICTATIME,
        _ => MountFlags::empty(),
    };
    let flags: MountFlags = options.flags.iter().map(flag).collect();
    std::fs::create_dir_all(target)?;
    let work = |place: &Path| {
        if !flags.is_empty() || options.allows_exec {
            let noexec = if options.allows_exec { 0 } else { libc::ST_NOEXEC };
            // A remount replaces all flags, so those that the disk was mounted with are given again.
            let inherited = rustix::fs::statvfs(place)?.f_flag.bits()
                & (libc::ST_RDONLY | libc::ST_NOSUID | libc::ST_NODEV | noexec);
            mount::mount_remount(
                place,
                flags | MountFlags::BIND | MountFlags::from_bits_truncate(inherited as u32),
                "",
            )?;
        }
        if options.is_locked {
            return locked_mount::bind(place, target);
        }
        Ok(mount::mount_bind(place, target)?)
    };
    with_scratch(|place| mount::mount_bind(source, place), work)
}

/// Unmounts a target and removes it, as far as that is still to be done.
pub fn unmount(target: &Path) -> io::Result<()> {
    loop {
        match mount::unmount(target, UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => break,
            Err(error) => return Err(error.into()),
        }
    }
    // Never a whole tree: if anything is inside, it may be somebody's data.
    let removed = if target.is_dir() {
        std::fs::remove_dir(target)
    } else {
        std::fs::remove_file(target)
    };
    if_there(removed).map(drop)
}
