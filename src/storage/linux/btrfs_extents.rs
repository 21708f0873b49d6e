//! A file's extents, from the tree of its btrfs subvolume.
//!
//! FIEMAP also works out whether each extent is shared. That takes longer with each snapshot, and holds up the commits
//! that every writer's `fsync` waits for.

#![allow(unsafe_code)]

use super::call;
use super::fiemap::{Content, Extent};
use linux_raw_sys::btrfs::{
    BTRFS_EXTENT_DATA_KEY, btrfs_file_extent_item, btrfs_ioctl_search_args, btrfs_ioctl_search_header,
};
use linux_raw_sys::ioctl::BTRFS_IOC_TREE_SEARCH;
use rustix::fd::BorrowedFd;
use std::io;
use std::mem::offset_of;

const INLINE: u8 = 0;
const PREALLOCATED: u8 = 2;

/// Some extents that begin at or after `start`, and where to go on. There are none past the file's last.
pub fn search(file: BorrowedFd, start: u64) -> io::Result<(Vec<Extent>, Option<u64>)> {
    let inode = rustix::fs::fstat(file)?.st_ino;
    let fill = |argument: &mut btrfs_ioctl_search_args| {
        let key = &mut argument.key;
        (key.min_objectid, key.max_objectid) = (inode, inode);
        (key.min_type, key.max_type) = (BTRFS_EXTENT_DATA_KEY, BTRFS_EXTENT_DATA_KEY);
        (key.min_offset, key.max_offset) = (start, u64::MAX);
        key.max_transid = u64::MAX;
        key.nr_items = u32::MAX;
    };
    // SAFETY: it is the request's argument.
    let found = unsafe { call(&file, BTRFS_IOC_TREE_SEARCH, fill) }?;
    let bytes = found.buf.map(|byte| byte.to_ne_bytes()[0]);
    let (mut rest, mut extents, mut next) = (bytes.as_slice(), Vec::new(), None);
    for _ in 0..found.key.nr_items {
        let offset = u64::from_ne_bytes(field(rest, offset_of!(btrfs_ioctl_search_header, offset))?);
        let length = u32::from_ne_bytes(field(rest, offset_of!(btrfs_ioctl_search_header, len))?) as usize;
        let body = rest.get(size_of::<btrfs_ioctl_search_header>()..);
        let (item, after) = body
            .and_then(|body| body.split_at_checked(length))
            .ok_or_else(cut_short)?;
        extents.extend(parse(offset, item)?);
        (rest, next) = (after, offset.checked_add(1));
    }
    Ok((extents, next))
}

/// A hole may have an item too.
fn parse(logical: u64, item: &[u8]) -> io::Result<Option<Extent>> {
    let number = |at: usize| field(item, at).map(u64::from_le_bytes);
    let [kind] = field(item, offset_of!(btrfs_file_extent_item, type_))?;
    if kind == INLINE {
        return Ok(Some(Extent {
            logical,
            length: number(offset_of!(btrfs_file_extent_item, ram_bytes))?,
            content: Content::Unplaced,
        }));
    }
    let start = number(offset_of!(btrfs_file_extent_item, disk_bytenr))?;
    let address = start.saturating_add(number(offset_of!(btrfs_file_extent_item, offset))?);
    let encodings: [u8; 4] = field(item, offset_of!(btrfs_file_extent_item, compression))?;
    let content = match kind {
        _ if start == 0 => return Ok(None),
        PREALLOCATED => Content::Unwritten(address),
        _ if encodings != [0; 4] => Content::Encoded(start),
        _ => Content::Plain(address),
    };
    Ok(Some(Extent {
        logical,
        length: number(offset_of!(btrfs_file_extent_item, num_bytes))?,
        content,
    }))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> io::Result<[u8; N]> {
    let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
    found.copied().ok_or_else(cut_short)
}

fn cut_short() -> io::Error {
    io::Error::other("btrfs gave an extent that is cut short")
}
