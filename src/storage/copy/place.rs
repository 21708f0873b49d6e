//! Single entries of a source or of its copy. Each is reached through its open directory, and no link is followed.

use super::walker::Standing;
use crate::storage::walk::{self, DirEntry, kind_of, open_dir};
use crate::storage::{Fs, RealFs};
use crate::types::Bytes;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, XattrFlags};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// On a directory of the copy, between passes: which directory of the source it mirrors, and as of which pass. Renaming
/// a directory changes no time of the files in it, so without this they could pass for those of an earlier
/// directory of that name, or for files that the last pass has seen.
const MIRRORS: &str = "user.berth.mirrors";

fn mirrors(dir: &OwnedFd, identity: &str) -> bool {
    let mut noted = [0; 128];
    fs::fgetxattr(dir, MIRRORS, &mut noted).is_ok_and(|length| noted[..length] == *identity.as_bytes())
}

/// If it fails, the next pass compares every file.
pub fn note_mirror(dir: &OwnedFd, identity: &str) {
    let _ = fs::fsetxattr(dir, MIRRORS, identity.as_bytes(), XattrFlags::empty());
}

/// For a copy whose last pass did not come to every directory.
pub fn remove_mirror_notes(copy: &Path) -> io::Result<()> {
    let remove = |dir: OwnedFd| match fs::fremovexattr(dir, MIRRORS) {
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(()),
        other => Ok(other?),
    };
    walk::walk(copy, |visit, entry| match visit {
        walk::Visit::Enter => remove(open_dir(entry.parent, entry.name)?),
        _ => Ok(()),
    })?;
    remove(open_dir(CWD, copy)?)
}

/// A name in an open directory.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a CStr,
}

impl<'a> Place<'a> {
    pub fn new(parent: &'a OwnedFd, name: &'a CStr) -> Self {
        let parent = parent.as_fd();
        Self { parent, name }
    }

    pub fn stat(self) -> io::Result<Option<Stat>> {
        match fs::statat(self.parent, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    pub fn clear(self) -> io::Result<()> {
        RealFs.remove(&walk::path_in(self.parent, self.name))
    }

    pub fn open(self, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(self.parent, self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Opens it as a directory, which is made if need be. `mark` is what the last pass noted on one that it mirrored.
    pub fn enter(self, mark: &str) -> io::Result<(OwnedFd, Standing)> {
        let old = self.stat()?;
        if old.is_some_and(|old| kind_of(&old) == FileType::Directory) {
            let dir = open_dir(self.parent, self.name)?;
            let standing = if mirrors(&dir, mark) {
                Standing::Mirrored
            } else {
                Standing::Stale
            };
            return Ok((dir, standing));
        }
        if old.is_some() {
            self.clear()?;
        }
        fs::mkdirat(self.parent, self.name, Mode::RWXU)?;
        Ok((open_dir(self.parent, self.name)?, Standing::Empty))
    }
}

/// Has a name for each copied file that has several, so that no list of them need be kept in memory.
pub struct Links(OwnedFd);

impl Links {
    /// An empty one for a pass, beside the copy.
    pub fn new(copy: &Path) -> io::Result<Self> {
        let dir = copy.with_extension("links");
        RealFs.remove(&dir)?;
        RealFs.make_dir(&dir, 0o700)?;
        Ok(Self(open_dir(CWD, dir)?))
    }

    pub fn remove(copy: &Path) -> io::Result<()> {
        RealFs.remove(&copy.with_extension("links"))
    }

    fn name((device, inode): (u64, u64)) -> io::Result<CString> {
        Ok(CString::new(format!("{device}-{inode}"))?)
    }

    pub fn note_first(&self, place: Place, identity: (u64, u64)) -> io::Result<()> {
        let name = Self::name(identity)?;
        Ok(fs::linkat(place.parent, place.name, &self.0, name, AtFlags::empty())?)
    }

    /// Makes a place another name of a file. Returns whether that has a first one.
    pub fn link_again(&self, place: Place, identity: (u64, u64)) -> io::Result<bool> {
        let name = Self::name(identity)?;
        let Some(first) = Place::new(&self.0, &name).stat()? else {
            return Ok(false);
        };
        if place.stat()?.is_none_or(|old| old.st_ino != first.st_ino) {
            place.clear()?;
            fs::linkat(&self.0, name, place.parent, place.name, AtFlags::empty())?;
        }
        Ok(true)
    }
}

pub fn name_of(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.file_name().unwrap_or_default().as_bytes())?)
}

/// The names in a directory, as it is read.
pub fn names_in(dir: &OwnedFd) -> io::Result<impl Iterator<Item = Result<CString, Errno>> + use<>> {
    let names = Dir::read_from(dir)?.map(|listed| Ok(listed?.file_name().to_owned()));
    Ok(names.filter(|name: &Result<CString, Errno>| name.as_deref().map_or(true, walk::is_real)))
}

pub fn remove_what_is_gone(source: &OwnedFd, copy: &OwnedFd) -> io::Result<()> {
    for name in names_in(copy)? {
        let name = name?;
        if Place::new(source, &name).stat()?.is_none() {
            Place::new(copy, &name).clear()?;
        }
    }
    Ok(())
}

/// No size counts the blocks that map an image.
pub fn room_of(file: &Stat) -> Bytes {
    Bytes::new(file.st_blocks.saturating_mul(512).min(file.st_size))
}

/// Whether an entry of a live source was removed, or became something else, while it was being read.
pub fn was_replaced(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL)
    )
}

pub fn out_of_reach(entry: &DirEntry) -> io::Error {
    let name = entry.name;
    io::Error::other(format!("{name:?} inside it is another mount, or is nested too deep"))
}

pub fn open_directory(entry: &DirEntry, depth: usize) -> io::Result<(OwnedFd, Stat)> {
    let dir = open_dir(entry.parent, entry.name)?;
    if depth > walk::DEEPEST || depth > 0 && walk::is_mount_root(&dir) == Some(true) {
        return Err(out_of_reach(entry));
    }
    let stat = fs::fstat(&dir)?;
    Ok((dir, stat))
}

/// A tenant may have put a device in its place, and opening that could have effects. So it is looked at first.
pub fn open_regular(entry: &DirEntry) -> io::Result<File> {
    let handle = fs::openat(
        entry.parent,
        entry.name,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    if kind_of(&fs::fstat(&handle)?) != FileType::RegularFile {
        return Err(Errno::NOENT.into());
    }
    let flags = OFlags::NOATIME | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::openat(CWD, walk::path_of(handle.as_fd()), flags, Mode::empty())?.into())
}
