//! Finds what has changed in a large file without reading it, where the source's filesystem has reflinks.
//!
//! A base is a clone of just what the receiver has at one path, and `extents` compares the file with that.

use crate::storage::copy::relink;
use crate::storage::copy::{attributes, can_clone, unnamed_file};
use crate::storage::fs::if_there;
use crate::storage::linux::fiemap::Extents;
use crate::storage::linux::filesystem::Filesystem;
use crate::storage::{Fs, RealFs};
use rustix::fd::AsFd;
use rustix::fs::{self, Stat};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Comparing a smaller file is as quick as cloning it.
const SMALLEST: i64 = 4 << 20;

pub struct Bases {
    /// Those of the last pass, and of this one.
    old: PathBuf,
    new: PathBuf,
}

/// ZFS clones files, and cannot say where their blocks are.
pub(super) fn has_extents(dir: &Path) -> io::Result<bool> {
    let file = unnamed_file(dir)?;
    Ok(Extents::of(file.as_fd())?.read().is_ok())
}

impl Bases {
    pub fn new(source: &Path, dir: &Path) -> io::Result<Option<Self>> {
        if !can_clone(source, dir)? || !has_extents(dir)? {
            return Ok(None);
        }
        let (old, new) = (dir.join("old"), dir.join("new"));
        RealFs.make_dir(&old, 0o700)?;
        RealFs.make_dir(&new, 0o700)?;
        Ok(Some(Self { old, new }))
    }

    pub fn is_worth_one(file: &Stat) -> bool {
        file.st_size >= SMALLEST
    }

    /// For a path at which the receiver has another file now.
    pub fn forget(&self, key: &str) -> io::Result<()> {
        if_there(std::fs::remove_file(self.old.join(key))).map(drop)
    }

    /// A pass can come to one path twice, if its directory changes meanwhile.
    pub fn visit(&self, key: &str, is_unchanged: bool) -> io::Result<()> {
        if_there(std::fs::remove_file(self.new.join(key)))?;
        if is_unchanged {
            if_there(std::fs::rename(self.old.join(key), self.new.join(key)))?;
        }
        Ok(())
    }

    /// Gives the base from the last pass, and a new one of `file`. Either may be missing.
    pub fn replace(&self, key: &str, file: Option<&File>) -> io::Result<(Option<File>, Option<File>)> {
        let old = if_there(File::open(self.old.join(key)))?;
        let Some(file) = file else { return Ok((old, None)) };
        if_there(std::fs::remove_file(self.old.join(key)))?;
        Ok((old, self.make(key, file)?))
    }

    /// Gives a file that stands still a base for the next pass. An old one is relinked, which is far quicker on XFS.
    pub fn renew(&self, key: &str, file: &File) -> io::Result<()> {
        if_there(std::fs::rename(self.old.join(key), self.new.join(key)))?;
        self.make(key, file).map(drop)
    }

    fn make(&self, key: &str, file: &File) -> io::Result<Option<File>> {
        let path = self.new.join(key);
        let clone = || {
            let mut options = File::options();
            let new = options.read(true).write(true).create(true).open(&path)?;
            attributes::keep_no_cow(file, &new);
            let in_pieces = Filesystem::of_open(file)? == Filesystem::Xfs;
            if !in_pieces || !relink::update(file, &new, true, &mut |_| Ok(()))? {
                new.set_len(0)?;
                fs::ioctl_ficlone(&new, file)?;
            }
            Ok::<File, io::Error>(new)
        };
        match clone() {
            Ok(new) => Ok(Some(new)),
            Err(_) => if_there(std::fs::remove_file(&path)).map(|_| None),
        }
    }

    pub fn end_pass(&mut self) -> io::Result<()> {
        RealFs.remove(&self.old)?;
        std::mem::swap(&mut self.old, &mut self.new);
        RealFs.make_dir(&self.new, 0o700)
    }
}
