//! Owners, modes, times and extended attributes, ACLs among them.

use crate::storage::walk::{self, DirEntry};
use jiff::Timestamp;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, IFlags, Mode, Stat, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use std::io;
use std::os::unix::fs::{fchown, lchown};
use std::path::Path;

/// The container runtime sets security labels anew. The others are one filesystem's own view of what is copied anyway.
const NOT_COPIED: [&[u8]; 3] = [b"security.selinux", b"trusted.SGI_ACL_", b"btrfs."];

/// When anything about a file last changed. No tenant can set it.
pub fn changed_at(stat: &Stat) -> Timestamp {
    Timestamp::new(stat.st_ctime, stat.st_ctime_nsec as i32).unwrap_or(Timestamp::MAX)
}

pub fn times_of(stat: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec {
            tv_sec: stat.st_atime,
            tv_nsec: stat.st_atime_nsec as _,
        },
        last_modification: Timespec {
            tv_sec: stat.st_mtime,
            tv_nsec: stat.st_mtime_nsec as _,
        },
    }
}

/// Databases on btrfs turn copy-on-write off. Other filesystems have no such flag, and refuse it.
pub fn keep_no_cow(original: impl AsFd, copy: impl AsFd) {
    if fs::ioctl_getflags(original).is_ok_and(|flags| flags.contains(IFlags::NOCOW)) {
        let _ = fs::ioctl_setflags(copy, IFlags::NOCOW);
    }
}

/// For a file or a directory, once its content is in place. A change of owner clears what comes after it here.
pub fn copy_all(from: BorrowedFd, to: BorrowedFd) -> io::Result<()> {
    let stat = fs::fstat(from)?;
    fchown(to, Some(stat.st_uid), Some(stat.st_gid))?;
    let wanted = read_sized(|buffer| fs::flistxattr(from, buffer))?;
    // The copy may have inherited an ACL, or have what the source has since lost.
    for name in names(&read_sized(|buffer| fs::flistxattr(to, buffer))?) {
        if names(&wanted).all(|other| other != name) {
            fs::fremovexattr(to, name)?;
        }
    }
    for name in names(&wanted) {
        fs::fsetxattr(
            to,
            name,
            &read_sized(|buffer| fs::fgetxattr(from, name, buffer))?,
            XattrFlags::empty(),
        )?;
    }
    fs::fchmod(to, Mode::from_raw_mode(stat.st_mode))?;
    Ok(fs::futimens(to, &times_of(&stat))?)
}

/// Copies a link, a pipe, a socket or a device, none of which can be opened.
pub fn copy_special(entry: &DirEntry, path: &Path) -> io::Result<()> {
    let (stat, original) = (entry.stat, walk::path_in(entry.parent, entry.name));
    match entry.kind() {
        FileType::Symlink => fs::symlink(fs::readlinkat(entry.parent, entry.name, Vec::new())?, path)?,
        kind => fs::mknodat(CWD, path, kind, Mode::empty(), stat.st_rdev)?,
    }
    lchown(path, Some(stat.st_uid), Some(stat.st_gid))?;
    for name in names(&read_sized(|buffer| fs::llistxattr(path, buffer))?) {
        fs::lremovexattr(path, name)?;
    }
    for name in names(&read_sized(|buffer| fs::llistxattr(&original, buffer))?) {
        let value = read_sized(|buffer| fs::lgetxattr(&original, name, buffer))?;
        fs::lsetxattr(path, name, &value, XattrFlags::empty())?;
    }
    if entry.kind() != FileType::Symlink {
        fs::chmod(path, Mode::from_raw_mode(stat.st_mode))?;
    }
    Ok(fs::utimensat(CWD, path, &times_of(stat), AtFlags::SYMLINK_NOFOLLOW)?)
}

fn names(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_copied = |name: &&[u8]| !name.is_empty() && NOT_COPIED.iter().all(|start| !name.starts_with(start));
    list.split(|byte| *byte == 0).filter(is_copied)
}

/// Tries a small buffer first, since most files have little or nothing.
fn read_sized(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> io::Result<Vec<u8>> {
    const LARGEST: usize = 64 << 10;
    for size in [256, LARGEST] {
        let mut buffer = vec![0; size];
        match read(&mut buffer) {
            Ok(length) => {
                buffer.truncate(length);
                return Ok(buffer);
            }
            Err(Errno::RANGE) => continue,
            Err(Errno::OPNOTSUPP | Errno::NODATA) => return Ok(Vec::new()),
            Err(error) => return Err(error.into()),
        }
    }
    Err(Errno::RANGE.into())
}
