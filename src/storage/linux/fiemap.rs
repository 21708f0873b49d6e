//! Where on its disk a file's blocks are.

#![allow(unsafe_code)]

use super::filesystem::Filesystem;
use super::{btrfs_extents, call};
use linux_raw_sys::ioctl::{
    FIEMAP_EXTENT_DATA_INLINE, FIEMAP_EXTENT_LAST, FIEMAP_EXTENT_SHARED, FIEMAP_EXTENT_UNKNOWN,
    FIEMAP_EXTENT_UNWRITTEN, FIEMAP_FLAG_SYNC, FS_IOC_FIEMAP,
};
use rustix::fd::BorrowedFd;
use std::io;
use std::ops::Range;

const BATCH: usize = 256;

#[derive(Clone, Copy)]
pub struct Extent {
    pub logical: u64,
    pub length: u64,
    pub content: Content,
}

/// Each with its address on the disk.
#[derive(Clone, Copy)]
pub enum Content {
    /// Its bytes lie there just as they are read.
    Plain(u64),
    /// Its blocks are set aside, and read as zeroes.
    Unwritten(u64),
    /// It is compressed, for instance.
    Encoded(u64),
    /// It has no blocks of its own.
    Unplaced,
}

#[repr(C)]
struct Entry {
    logical: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

#[repr(C)]
struct Map {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    room: u32,
    reserved: u32,
    entries: [Entry; BATCH],
}

const _: () = assert!(size_of::<Entry>() == 56 && size_of::<Map>() == 32 + 56 * BATCH);

impl Entry {
    fn extent(&self) -> Extent {
        let content = match self.flags & !(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED) {
            0 => Content::Plain(self.physical),
            FIEMAP_EXTENT_UNWRITTEN => Content::Unwritten(self.physical),
            flags if flags & (FIEMAP_EXTENT_DATA_INLINE | FIEMAP_EXTENT_UNKNOWN) != 0 => Content::Unplaced,
            _ => Content::Encoded(self.physical),
        };
        Extent {
            logical: self.logical,
            length: self.length,
            content,
        }
    }
}

/// Some extents of a range, and where to go on.
fn map(file: BorrowedFd, range: Range<u64>, flags: u32) -> io::Result<(Vec<Extent>, Option<u64>)> {
    let fill = |map: &mut Map| {
        (map.start, map.length) = (range.start, range.end - range.start);
        (map.flags, map.room) = (flags, BATCH as u32);
    };
    // SAFETY: the request reads one fiemap, and fills at most `room` extents behind it.
    let map = unsafe { call(&file, FS_IOC_FIEMAP, fill) }?;
    let found = map.entries.get(..map.mapped as usize).unwrap_or_default();
    let last = found.last().filter(|last| last.flags & FIEMAP_EXTENT_LAST == 0);
    let next = last.map(|last| last.logical.saturating_add(last.length));
    Ok((found.iter().map(Entry::extent).collect(), next))
}

/// Gives what has been written to a file its blocks, on XFS and ext4. Unlike a sync, it waits for no journal.
pub fn write_out(file: BorrowedFd) -> io::Result<()> {
    map(file, 0..1, FIEMAP_FLAG_SYNC).map(drop)
}

/// A file's extents, in order.
pub struct Extents<'f> {
    file: BorrowedFd<'f>,
    searches_tree: bool,
    found: std::vec::IntoIter<Extent>,
    /// What has not been asked about yet.
    left: Range<u64>,
}

impl<'f> Extents<'f> {
    /// On btrfs it leaves out what has yet to be written to the disk.
    pub fn of(file: BorrowedFd<'f>) -> io::Result<Self> {
        Ok(Self {
            searches_tree: Filesystem::of_open(file)? == Filesystem::Btrfs,
            ..Self::within(file, 0..u64::MAX)
        })
    }

    /// The first and the last may reach outside the range.
    pub fn within(file: BorrowedFd<'f>, range: Range<u64>) -> Self {
        Self {
            file,
            searches_tree: false,
            found: Vec::new().into_iter(),
            left: range,
        }
    }

    /// The next one, which `read` then gives too.
    pub fn peek(&mut self) -> io::Result<Option<Extent>> {
        while self.found.len() == 0 && !self.left.is_empty() {
            let (found, next) = if self.searches_tree {
                btrfs_extents::search(self.file, self.left.start)?
            } else {
                map(self.file, self.left.clone(), 0)?
            };
            self.found = found.into_iter();
            self.left.start = next.unwrap_or(self.left.end);
        }
        Ok(self.found.as_slice().first().copied())
    }

    pub fn read(&mut self) -> io::Result<Option<Extent>> {
        self.peek().map(|_| self.found.next())
    }
}
