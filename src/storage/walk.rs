//! Walks files that a pod controls, and may be changing meanwhile. It works from open directories, so it follows no
//! symbolic link, and it enters no other mount.

use crate::types::Bytes;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Each level holds a file descriptor.
pub const DEEPEST: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Visit {
    /// Anything but a directory.
    Leaf,
    Enter,
    Leave,
    /// A directory that is not entered.
    TooDeep,
    /// Another mount, which is not entered.
    Mount,
}

pub struct DirEntry<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a CStr,
    pub stat: &'a Stat,
}

impl DirEntry<'_> {
    pub fn kind(&self) -> FileType {
        kind_of(self.stat)
    }

    /// Links, pipes, sockets and devices cannot be opened safely.
    pub fn can_be_opened(&self) -> bool {
        matches!(self.kind(), FileType::Directory | FileType::RegularFile)
    }

    /// What all the names of one file share.
    pub fn identity(&self) -> (fs::Dev, u64) {
        (self.stat.st_dev, self.stat.st_ino)
    }

    pub fn open(&self) -> io::Result<OwnedFd> {
        Ok(fs::openat(
            self.parent,
            self.name,
            OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_real(name: &CStr) -> bool {
    name != c"." && name != c".."
}

pub fn open_dir(parent: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    fs::openat(
        parent,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// A path to what is open, for the calls that take no handle. No rename can redirect it.
pub fn path_of(handle: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

pub fn path_in(parent: BorrowedFd, name: &CStr) -> PathBuf {
    path_of(parent).join(OsStr::from_bytes(name.to_bytes()))
}

/// Device numbers do not tell: a bind mount of the same filesystem keeps its number, and a btrfs subvolume has another.
/// Linux says so itself from 5.8.
#[cfg(target_os = "linux")]
pub fn is_mount_root(dir: impl AsFd) -> Option<bool> {
    let found = fs::statx(dir, "", AtFlags::EMPTY_PATH, fs::StatxFlags::empty()).ok()?;
    let is_known = found.stx_attributes_mask.contains(fs::StatxAttributes::MOUNT_ROOT);
    is_known.then(|| found.stx_attributes.contains(fs::StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
pub fn is_mount_root(_: impl AsFd) -> Option<bool> {
    None
}

/// Visits all that is below `root`. What vanishes meanwhile is passed over.
pub fn walk(root: &Path, mut visit: impl FnMut(Visit, DirEntry) -> io::Result<()>) -> io::Result<()> {
    let top = open_dir(fs::CWD, root)?;
    let top_stat = fs::fstat(&top)?;
    let mut stack: Vec<(Dir, CString, Stat)> = vec![(Dir::new(top)?, CString::default(), top_stat)];
    loop {
        let depth = stack.len();
        let Some((dir, ..)) = stack.last_mut() else {
            return Ok(());
        };
        let Some(entry) = dir.read().transpose()? else {
            if let (Some((_, name, stat)), Some((parent, ..))) = (stack.pop(), stack.last()) {
                visit(
                    Visit::Leave,
                    DirEntry {
                        parent: parent.fd()?,
                        name: &name,
                        stat: &stat,
                    },
                )?;
            }
            continue;
        };
        let (parent, name) = (dir.fd()?, entry.file_name());
        let stat = match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            _ if !is_real(name) => continue,
            Err(Errno::NOENT) => continue,
            other => other?,
        };
        let entry = DirEntry {
            parent,
            name,
            stat: &stat,
        };
        if entry.kind() != FileType::Directory {
            visit(Visit::Leaf, entry)?;
            continue;
        }
        let child = match open_dir(parent, name) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
            other => other?,
        };
        if is_mount_root(&child).unwrap_or(stat.st_dev != top_stat.st_dev) {
            visit(Visit::Mount, entry)?;
        } else if depth > DEEPEST {
            visit(Visit::TooDeep, entry)?;
        } else {
            visit(Visit::Enter, entry)?;
            stack.push((Dir::new(child)?, name.to_owned(), stat));
        }
    }
}

/// Removes a tree of any depth. It fails at another mount, having removed nothing of that.
pub fn remove(root: &Path) -> io::Result<()> {
    let top = open_dir(fs::CWD, root)?;
    if is_mount_root(&top) == Some(true) {
        return Err(io::Error::other("something is mounted on it"));
    }
    loop {
        let mut lifted = false;
        walk(root, |visit, entry| match visit {
            Visit::Enter => Ok(()),
            Visit::Leaf => Ok(fs::unlinkat(entry.parent, entry.name, AtFlags::empty())?),
            Visit::Leave => Ok(fs::unlinkat(entry.parent, entry.name, AtFlags::REMOVEDIR)?),
            Visit::Mount => Err(io::Error::other(format!(
                "something is mounted on {:?} inside it",
                entry.name
            ))),
            Visit::TooDeep => {
                lifted = true;
                Ok(fs::renameat(
                    entry.parent,
                    entry.name,
                    &top,
                    format!(".deep-{}", entry.stat.st_ino),
                )?)
            }
        })?;
        if !lifted {
            return std::fs::remove_dir(root);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub bytes: Bytes,
    pub inodes: u64,
}

/// What a tree takes on disk. `pace` is called for each entry, and may sleep, or end the walk with an error.
pub fn usage(root: &Path, mut pace: impl FnMut() -> io::Result<()>) -> io::Result<Usage> {
    let (mut usage, mut linked) = (Usage::default(), HashSet::new());
    walk(root, |visit, entry| {
        pace()?;
        let counted = visit == Visit::Leaf && entry.stat.st_nlink > 1 && !linked.insert(entry.identity());
        if !counted && !matches!(visit, Visit::Leave | Visit::Mount) {
            usage.bytes += Bytes::new(entry.stat.st_blocks.saturating_mul(512));
            usage.inodes += 1;
        }
        Ok(())
    })?;
    Ok(usage)
}
