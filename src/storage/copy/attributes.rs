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
const NOT_COPIED: [&[u8]; 4] = [b"security.selinux", b"trusted.SGI_ACL_", b"btrfs.", b"system.nfs4_"];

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

/// Databases on btrfs turn copy-on-write off.
pub fn is_no_cow(file: impl AsFd) -> bool {
    fs::ioctl_getflags(file).is_ok_and(|flags| flags.contains(IFlags::NOCOW))
}

/// Other filesystems have no such flag, and refuse it.
pub fn set_no_cow(file: impl AsFd) {
    let _ = fs::ioctl_setflags(file, IFlags::NOCOW);
}

pub fn keep_no_cow(original: impl AsFd, copy: impl AsFd) {
    if is_no_cow(original) {
        set_no_cow(copy);
    }
}

/// A link, a pipe, a socket or a device cannot be opened, so it is reached by a path, whose last part is not followed.
#[derive(Clone, Copy)]
pub enum Inode<'a> {
    Open(BorrowedFd<'a>),
    Special(&'a Path, FileType),
}

impl Inode<'_> {
    fn list(self) -> io::Result<Vec<u8>> {
        read_sized(|buffer| match self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            Self::Special(path, _) => fs::llistxattr(path, buffer),
        })
    }

    /// Gives the name and the value of each extended attribute that is copied, one at a time.
    pub fn each_extended(self, mut visit: impl FnMut(&[u8], Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        for name in names(&self.list()?) {
            let value = read_sized(|buffer| match self {
                Self::Open(file) => fs::fgetxattr(file, name, buffer),
                Self::Special(path, _) => fs::lgetxattr(path, name, buffer),
            })?;
            visit(name, value)?;
        }
        Ok(())
    }

    /// The first step, once the content is in place, since a change of owner clears what the others set. The copy may
    /// have inherited an ACL, or have what the source has since lost.
    pub fn set_owner_and_clear(self, user: u32, group: u32) -> io::Result<()> {
        match self {
            Self::Open(file) => fchown(file, Some(user), Some(group))?,
            Self::Special(path, _) => lchown(path, Some(user), Some(group))?,
        }
        for name in names(&self.list()?) {
            match self {
                Self::Open(file) => fs::fremovexattr(file, name)?,
                Self::Special(path, _) => fs::lremovexattr(path, name)?,
            }
        }
        Ok(())
    }

    pub fn set_extended(self, name: &[u8], value: &[u8]) -> io::Result<()> {
        Ok(match self {
            Self::Open(file) => fs::fsetxattr(file, name, value, XattrFlags::empty()),
            Self::Special(path, _) => fs::lsetxattr(path, name, value, XattrFlags::empty()),
        }?)
    }

    /// The last step.
    pub fn set_mode_and_times(self, mode: u32, times: &Timestamps) -> io::Result<()> {
        let mode = Mode::from_raw_mode(mode);
        match self {
            Self::Open(file) => fs::fchmod(file, mode).and_then(|()| fs::futimens(file, times))?,
            Self::Special(path, kind) => {
                if kind != FileType::Symlink {
                    fs::chmod(path, mode)?;
                }
                fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
        }
        Ok(())
    }
}

fn copy(from: Inode, stat: &Stat, to: Inode) -> io::Result<()> {
    to.set_owner_and_clear(stat.st_uid, stat.st_gid)?;
    from.each_extended(|name, value| to.set_extended(name, &value))?;
    to.set_mode_and_times(stat.st_mode, &times_of(stat))
}

/// For a file or a directory, once its content is in place.
pub fn copy_all(from: BorrowedFd, to: BorrowedFd) -> io::Result<()> {
    copy(Inode::Open(from), &fs::fstat(from)?, Inode::Open(to))
}

/// Copies a link, a pipe, a socket or a device.
pub fn copy_special(entry: &DirEntry, path: &Path) -> io::Result<()> {
    let (kind, original) = (entry.kind(), walk::path_in(entry.parent, entry.name));
    match kind {
        FileType::Symlink => fs::symlink(fs::readlinkat(entry.parent, entry.name, Vec::new())?, path)?,
        _ => fs::mknodat(CWD, path, kind, Mode::empty(), entry.stat.st_rdev)?,
    }
    copy(Inode::Special(&original, kind), entry.stat, Inode::Special(path, kind))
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
