//! Where on its disk a file's blocks are.

#![allow(unsafe_code)]

use super::checked;
use linux_raw_sys::ioctl::{
    FIEMAP_EXTENT_DATA_INLINE, FIEMAP_EXTENT_LAST, FIEMAP_EXTENT_SHARED, FIEMAP_EXTENT_UNKNOWN,
    FIEMAP_EXTENT_UNWRITTEN, FIEMAP_FLAG_SYNC, FS_IOC_FIEMAP,
};
use rustix::fd::{AsRawFd, BorrowedFd};
use std::io;
use std::ops::Range;

const BATCH: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub logical: u64,
    physical: u64,
    pub length: u64,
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
    extents: [Extent; BATCH],
}

const _: () = assert!(size_of::<Extent>() == 56 && size_of::<Map>() == 32 + 56 * BATCH);

impl Extent {
    /// Absent for data that has no blocks of its own.
    pub fn address(&self) -> Option<u64> {
        (self.flags & (FIEMAP_EXTENT_DATA_INLINE | FIEMAP_EXTENT_UNKNOWN) == 0).then_some(self.physical)
    }

    /// Its blocks are set aside, and read as zeroes.
    pub fn is_unwritten(&self) -> bool {
        self.other_flags() == FIEMAP_EXTENT_UNWRITTEN
    }

    /// Absent unless its bytes lie there just as they are read, which compressed ones do not.
    pub fn plain_address(&self) -> Option<u64> {
        (self.other_flags() == 0).then_some(self.physical)
    }

    fn other_flags(&self) -> u32 {
        self.flags & !(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED)
    }
}

/// A file's extents, in order.
pub struct Extents<'f> {
    file: BorrowedFd<'f>,
    map: Box<Map>,
    end: u64,
    taken: u32,
    is_at_end: bool,
}

/// Gives what has been written to a file its blocks, on XFS and ext4. Unlike a sync, it waits for no journal.
pub fn write_out(file: BorrowedFd) -> io::Result<()> {
    let mut extents = Extents::within(file, 0..1);
    extents.map.flags = FIEMAP_FLAG_SYNC;
    extents.read().map(drop)
}

impl<'f> Extents<'f> {
    pub fn of(file: BorrowedFd<'f>) -> Self {
        Self::within(file, 0..u64::MAX)
    }

    /// The first and the last may reach outside the range.
    pub fn within(file: BorrowedFd<'f>, range: Range<u64>) -> Self {
        let map = Map {
            start: range.start,
            length: 0,
            flags: 0,
            mapped: 0,
            room: BATCH as u32,
            reserved: 0,
            extents: [Extent::default(); BATCH],
        };
        Self {
            file,
            map: Box::new(map),
            end: range.end,
            taken: 0,
            is_at_end: false,
        }
    }

    pub fn read(&mut self) -> io::Result<Option<Extent>> {
        if self.is_at_end || self.map.start >= self.end {
            return Ok(None);
        }
        if self.taken == self.map.mapped {
            self.map.length = self.end - self.map.start;
            // SAFETY: the request reads one fiemap, and fills at most `room` extents behind it.
            checked(unsafe { libc::ioctl(self.file.as_raw_fd(), FS_IOC_FIEMAP as libc::Ioctl, &raw mut *self.map) })?;
            self.taken = 0;
        }
        let next = self
            .map
            .extents
            .get(self.taken as usize)
            .filter(|_| self.taken < self.map.mapped)
            .copied();
        self.taken += 1;
        self.is_at_end = next.is_none_or(|extent| extent.flags & FIEMAP_EXTENT_LAST != 0);
        if let Some(extent) = next {
            self.map.start = extent.logical.saturating_add(extent.length);
        }
        Ok(next)
    }
}
