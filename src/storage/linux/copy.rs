//! Moves or copies a directory in as a volume's data. The source is never changed, other than by being renamed.

use crate::storage::walk::{self, DirEntry, Visit};
use crate::storage::{Fs, RealFs};
use crate::types::Bytes;
use rustix::fd::AsFd;
use rustix::fs::{self, AtFlags, FileType, IFlags, Mode, Stat, Timespec, Timestamps, XattrFlags};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const CHUNK: usize = 1 << 20;

/// Beside data that was copied in, so that its source is still there.
const COPIED: &str = "copied";

/// `progress` is told how much has been copied or verified, and how much there is to do. It stops the work by failing.
/// `permit` is asked before the source is moved, and before a copy is put in place, and what it returns is held for that.
pub fn take<Guard>(
    source: &Path,
    data: &Path,
    mut progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
    permit: impl Fn() -> io::Result<Guard>,
) -> io::Result<()> {
    if RealFs.is_dir(source)? != Some(true) {
        return Err(io::Error::other("it is not a directory on this node"));
    }
    let mark = data.with_file_name(COPIED);
    let guard = permit()?;
    RealFs.remove(&mark)?;
    match RealFs.rename(source, data) {
        Ok(()) => return sync_parent(source).and_then(|()| sync_parent(data)),
        Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::ResourceBusy) => drop(guard),
        Err(error) => return Err(error),
    }
    let draft = data.with_file_name("incoming");
    RealFs.remove(&draft)?;
    let copied = copy(source, &draft, &mut progress).and_then(|()| permit());
    let _guard = copied.inspect_err(|_| drop(RealFs.remove(&draft)))?;
    RealFs.write(&mark, b"")?;
    RealFs.rename(&draft, data)?;
    sync_parent(data)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| RealFs.sync(parent))
}

/// How data that was imported some time ago compares with its source.
#[derive(Debug, PartialEq)]
pub enum Comparison {
    /// They are the same, or the data was moved in and nothing has come to its old place.
    Current,
    /// The data is a copy, and its original has changed.
    Outdated(String),
    /// Either may be the only copy: other files are where the data was moved from, or the original of a copy is gone.
    Diverged,
}

pub fn compare(
    source: &Path,
    data: &Path,
    mut progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
) -> io::Result<Comparison> {
    let is_copy = RealFs.is_dir(&data.with_file_name(COPIED))?.is_some();
    if RealFs.is_dir(source)?.is_none() || RealFs.list(source)?.is_empty() {
        return Ok(if is_copy {
            Comparison::Diverged
        } else {
            Comparison::Current
        });
    }
    let (total, mut done) = (walk::usage(source, || Ok(()))?.bytes, Bytes::ZERO);
    let mut advance = |count: usize| {
        done += Bytes::new(count);
        progress(done, total)
    };
    match verify(source, data, &mut advance) {
        Ok(()) => Ok(Comparison::Current),
        Err(error) if error.kind() != ErrorKind::InvalidData => Err(error),
        Err(error) if is_copy => Ok(Comparison::Outdated(error.to_string())),
        Err(_) => Ok(Comparison::Diverged),
    }
}

/// Walks a tree, giving each entry its path in the copy.
fn mirror(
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
            return Err(io::Error::other(format!(
                "{:?} inside it is another mount, or is nested too deep",
                entry.name
            )));
        }
        visit(step, &entry, &path)?;
        if step == Visit::Enter {
            dir = path;
        }
        Ok(())
    })
}

pub fn copy(source: &Path, copy: &Path, progress: &mut impl FnMut(Bytes, Bytes) -> io::Result<()>) -> io::Result<()> {
    let size = walk::usage(source, || Ok(()))?.bytes;
    RealFs.make_dir(copy, 0o700)?;
    if RealFs.space(copy)?.available < size {
        return Err(io::Error::other(format!(
            "it takes {}, which is more than the store has free",
            size.ceil()
        )));
    }
    copy_into(source, copy, progress)
}

/// Copies into a directory that is there and empty.
pub fn copy_into(
    source: &Path,
    copy: &Path,
    progress: &mut impl FnMut(Bytes, Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let usage = walk::usage(source, || Ok(()))?;
    let mut done = Bytes::ZERO;
    let mut advance = |count: usize| {
        done += Bytes::new(count);
        progress(done, usage.bytes + usage.bytes)
    };
    let mut linked: HashMap<(fs::Dev, u64), PathBuf> = HashMap::new();
    mirror(source, copy, |step, entry, path| {
        match (step, entry.kind(), linked.get(&entry.identity())) {
            (Visit::Enter, ..) => return RealFs.make_dir(path, 0o700),
            (Visit::Leave, ..) => {}
            (_, _, Some(first)) => return std::fs::hard_link(first, path),
            (_, FileType::RegularFile, _) => copy_file(entry, path, &mut advance)?,
            _ => make_special(entry, path)?,
        }
        if step == Visit::Leaf && entry.stat.st_nlink > 1 {
            linked.insert(entry.identity(), path.to_owned());
        }
        let original = matches!(entry.kind(), FileType::Directory | FileType::RegularFile)
            .then(|| entry.open())
            .transpose()?;
        copy_attributes(entry.stat, original, path)
    })?;
    let top = walk::open_dir(fs::CWD, source)?;
    copy_attributes(&fs::fstat(&top)?, Some(top), copy)?;
    if usage.inodes == 0 {
        // A new volume must not wait for all that its neighbours have written.
        RealFs.sync(copy)?;
    } else {
        fs::syncfs(File::open(copy)?)?;
    }
    verify(source, copy, &mut advance)
}

fn make_special(entry: &DirEntry, path: &Path) -> io::Result<()> {
    Ok(match entry.kind() {
        FileType::Symlink => fs::symlink(fs::readlinkat(entry.parent, entry.name, Vec::new())?, path),
        kind => fs::mknodat(fs::CWD, path, kind, Mode::empty(), entry.stat.st_rdev),
    }?)
}

/// Copies a link, a pipe, a socket or a device.
pub fn copy_special(entry: &DirEntry, path: &Path) -> io::Result<()> {
    make_special(entry, path)?;
    copy_attributes(entry.stat, None, path)
}

/// Databases on btrfs turn copy-on-write off. Other filesystems have no such flag, and refuse it.
fn keep_no_cow(original: impl AsFd, copy: impl AsFd) {
    if fs::ioctl_getflags(original).is_ok_and(|flags| flags.contains(IFlags::NOCOW)) {
        let _ = fs::ioctl_setflags(copy, IFlags::NOCOW);
    }
}

fn chunk(file: &File, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.clear();
    file.take(CHUNK as u64).read_to_end(buffer)
}

fn copy_file(entry: &DirEntry, path: &Path, advance: &mut impl FnMut(usize) -> io::Result<()>) -> io::Result<()> {
    let (from, to, mut buffer, mut length) = (File::from(entry.open()?), File::create_new(path)?, Vec::new(), 0);
    keep_no_cow(&from, &to);
    if fs::ioctl_ficlone(&to, &from).is_ok() {
        return advance(entry.stat.st_size as usize);
    }
    while chunk(&from, &mut buffer)? > 0 {
        // A sparse file stays sparse.
        if buffer.iter().any(|byte| *byte != 0) {
            to.write_all_at(&buffer, length)?;
        }
        length += buffer.len() as u64;
        advance(buffer.len())?;
    }
    to.set_len(length)
}

fn copy_attributes(stat: &Stat, original: Option<rustix::fd::OwnedFd>, path: &Path) -> io::Result<()> {
    std::os::unix::fs::lchown(path, Some(stat.st_uid), Some(stat.st_gid))?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
        fs::chmod(path, Mode::from_raw_mode(stat.st_mode))?;
    }
    if let Some(original) = original {
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            keep_no_cow(&original, File::open(path)?);
        }
        let (mut names, mut value) = (vec![0u8; 1 << 16], vec![0u8; 1 << 16]);
        let length = fs::flistxattr(&original, &mut names[..]).unwrap_or(0);
        // The container runtime sets security labels anew.
        for name in names[..length]
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty() && *name != b"security.selinux")
        {
            let length = fs::fgetxattr(&original, name, &mut value[..])?;
            fs::lsetxattr(path, name, &value[..length], XattrFlags::empty())?;
        }
    }
    Ok(fs::utimensat(
        fs::CWD,
        path,
        &times_of(stat),
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

pub fn times_of(stat: &Stat) -> Timestamps {
    let time = Timespec {
        tv_sec: stat.st_mtime,
        tv_nsec: stat.st_mtime_nsec as _,
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}

/// Reads both trees again, the copy from the disk and not from the cache. It also catches a source that is in use.
pub fn verify(source: &Path, copy: &Path, advance: &mut impl FnMut(usize) -> io::Result<()>) -> io::Result<()> {
    let differs = |what: &dyn std::fmt::Debug| {
        io::Error::new(
            ErrorKind::InvalidData,
            format!("the copy differs at {what:?}; stop whatever writes to the source"),
        )
    };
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
