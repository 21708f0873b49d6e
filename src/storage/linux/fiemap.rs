//! Where on its disk a file's blocks are.

#![allow(unsafe_code)]

use super::checked;
use linux_raw_sys::ioctl::{FIEMAP_EXTENT_DATA_INLINE, FIEMAP_EXTENT_LAST, FIEMAP_EXTENT_UNKNOWN, FS_IOC_FIEMAP};
use rustix::fd::{AsRawFd, BorrowedFd};
use std::io;

const BATCH: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Extent {
    logical: u64,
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
}

pub fn extents(file: BorrowedFd, mut visit: impl FnMut(&Extent)) -> io::Result<()> {
    let mut map = Map {
        start: 0,
        length: u64::MAX,
        flags: 0,
        mapped: 0,
        room: BATCH as u32,
        reserved: 0,
        extents: [Extent::default(); BATCH],
    };
    loop {
        // SAFETY: the request reads one fiemap, and fills at most `room` extents behind it.
        checked(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP as libc::Ioctl, &raw mut map) })?;
        let found = &map.extents[..BATCH.min(map.mapped as usize)];
        found.iter().for_each(&mut visit);
        match found.last() {
            Some(last) if last.flags & FIEMAP_EXTENT_LAST == 0 => map.start = last.logical.saturating_add(last.length),
            _ => return Ok(()),
        }
    }
}
