//! Finds what has changed in a large file without reading it, where the source's filesystem has reflinks.
//!
//! A base is a clone of just what the receiver has at one path. A write to a block that a file shares with its base
//! goes to another block, so where both still have the same one, nothing has changed.

use crate::storage::copy::{attributes, can_clone, unnamed_file};
use crate::storage::fs::if_there;
use crate::storage::linux::fiemap::{Extent, Extents};
use crate::storage::{Fs, RealFs};
use rustix::fd::AsFd;
use rustix::fs::{self, Stat};
use std::fs::File;
use std::io;
use std::ops::Range;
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
    Ok(Extents::of(file.as_fd()).read().is_ok())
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
        let path = self.new.join(key);
        let clone = || {
            let new = File::options().read(true).write(true).create_new(true).open(&path)?;
            attributes::keep_no_cow(file, &new);
            fs::ioctl_ficlone(&new, file)?;
            Ok::<File, io::Error>(new)
        };
        match clone() {
            Ok(new) => Ok((old, Some(new))),
            Err(_) => if_there(std::fs::remove_file(&path)).map(|_| (old, None)),
        }
    }

    pub fn end_pass(&mut self) -> io::Result<()> {
        RealFs.remove(&self.old)?;
        std::mem::swap(&mut self.old, &mut self.new);
        RealFs.make_dir(&self.new, 0o700)
    }
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Nothing,
    Emptied,
    Written,
    /// Only the bytes can tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Zeroes,
    At(u64),
    Unknown,
}

struct Cursor<'f> {
    extents: Extents<'f>,
    current: Option<Extent>,
}

impl<'f> Cursor<'f> {
    fn new(file: &'f File) -> io::Result<Self> {
        // A write has its block only once it is on the disk.
        file.sync_data()?;
        let mut extents = Extents::of(file.as_fd());
        Ok(Self {
            current: extents.read()?,
            extents,
        })
    }

    /// What the file has at an offset, and where that ends. Offsets must not go back.
    fn at(&mut self, offset: u64) -> io::Result<(Content, u64)> {
        while let Some(extent) = self.current {
            let end = extent.logical.saturating_add(extent.length);
            if offset < extent.logical {
                return Ok((Content::Zeroes, extent.logical));
            }
            if offset < end {
                let content = match extent.plain_address() {
                    Some(address) => Content::At(address + (offset - extent.logical)),
                    None if extent.is_unwritten() => Content::Zeroes,
                    None => Content::Unknown,
                };
                return Ok((content, end));
            }
            self.current = self.extents.read()?;
        }
        Ok((Content::Zeroes, u64::MAX))
    }
}

/// How a file differs from its base, stretch by stretch. Neither may change meanwhile.
pub struct Changes<'f> {
    old: Cursor<'f>,
    new: Cursor<'f>,
    left: Range<u64>,
}

impl<'f> Changes<'f> {
    pub fn between(base: &'f File, file: &'f File, length: u64) -> io::Result<Self> {
        Ok(Self {
            old: Cursor::new(base)?,
            new: Cursor::new(file)?,
            left: 0..length,
        })
    }

    pub fn read(&mut self) -> io::Result<Option<(Range<u64>, Change)>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let start = self.left.start;
        let ((old, old_end), (new, new_end)) = (self.old.at(start)?, self.new.at(start)?);
        self.left.start = self.left.end.min(old_end).min(new_end);
        let change = match new {
            Content::Unknown => Change::Unknown,
            _ if new == old => Change::Nothing,
            Content::Zeroes => Change::Emptied,
            Content::At(_) => Change::Written,
        };
        Ok(Some((start..self.left.start, change)))
    }
}
