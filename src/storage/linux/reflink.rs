//! Lets one file share a range of another's blocks.

#![allow(unsafe_code)]

use super::call;
use linux_raw_sys::general::file_clone_range;
use linux_raw_sys::ioctl::FICLONERANGE;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// It waits for the writes to `from` that are under way, and holds up new ones. The range must be of whole blocks, or end
/// where `from` does.
pub fn clone_range(from: &File, to: &File, range: Range<u64>) -> io::Result<()> {
    // The kernel takes a length of zero for all the rest.
    if range.is_empty() {
        return Ok(());
    }
    let fill = |argument: &mut file_clone_range| {
        argument.src_fd = from.as_raw_fd().into();
        argument.src_offset = range.start;
        argument.src_length = range.end - range.start;
        argument.dest_offset = range.start;
    };
    // SAFETY: it is the request's argument.
    unsafe { call(to, FICLONERANGE, fill) }.map(drop)
}
