//! Compares a copy with its source, byte for byte.

use super::extents;
use crate::storage::linux::filesystem::Filesystem;
use crate::storage::walk::{self, DirEntry, Visit};
use rustix::fs::{self, FileType};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const CHUNK: usize = 1 << 20;

/// Walks a tree, giving each entry its path in the copy.
pub fn mirror(
    source: &Path,
    copy: &Path,
    mut visit: impl FnMut(Visit, &DirEntry, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let mut dir = copy.to_owned();
    walk::walk(source, |step, entry| {
        if step == Visit::Leave {
            dir.pop();
        }
        let path = dir.join(OsStr::from_bytes(entry.name.to_bytes()));
        if matches!(step, Visit::Mount | Visit::TooDeep) {
            return Err(super::place::out_of_reach(&entry));
        }
        visit(step, &entry, &path)?;
        if step == Visit::Enter {
            dir = path;
        }
        Ok(())
    })
}

fn chunk(file: &File, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.clear();
    file.take(CHUNK as u64).read_to_end(buffer)
}

/// Reads both trees again, the copy from the disk and not from the cache, but for files with the very same blocks. It also catches a source that is in use.
pub fn verify(source: &Path, copy: &Path, advance: &mut impl FnMut(usize) -> io::Result<()>) -> io::Result<()> {
    let differs = |what: &dyn std::fmt::Debug| {
        io::Error::new(
            ErrorKind::InvalidData,
            format!("the copy differs at {what:?}; stop whatever writes to the source"),
        )
    };
    let is_one_btrfs = super::can_clone(source, copy)? && Filesystem::of(source)? == Filesystem::Btrfs;
    if is_one_btrfs {
        extents::settle(&File::open(source)?)?;
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    mirror(source, copy, |_, entry, path| {
        let (found, stat) = (fs::lstat(path).map_err(|_| differs(&entry.name))?, entry.stat);
        if (found.st_mode, found.st_uid, found.st_gid) != (stat.st_mode, stat.st_uid, stat.st_gid) {
            return Err(differs(&entry.name));
        }
        if entry.kind() == FileType::Symlink
            && fs::readlinkat(entry.parent, entry.name, Vec::new())? != fs::readlink(path, Vec::new())?
        {
            return Err(differs(&entry.name));
        }
        if entry.kind() == FileType::RegularFile {
            let (from, to) = (File::from(entry.open()?), File::open(path)?);
            if is_one_btrfs && extents::are_the_same(&from, &to)? {
                return advance(stat.st_size.unsigned_abs() as usize);
            }
            fs::fadvise(&to, 0, None, fs::Advice::DontNeed)?;
            while chunk(&from, &mut theirs)? + chunk(&to, &mut ours)? > 0 {
                if ours != theirs {
                    return Err(differs(&entry.name));
                }
                advance(ours.len())?;
            }
        }
        Ok(())
    })?;
    if walk::usage(source, || Ok(()))?.inodes == walk::usage(copy, || Ok(()))?.inodes {
        Ok(())
    } else {
        Err(differs(&"the number of files"))
    }
}
