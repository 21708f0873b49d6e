//! A filesystem that `fsfreeze` has frozen.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use linux_raw_sys::ioctl::FITHAW;

use super::{checked, filesystem};

/// Returns whether it was frozen. It leaves alone what the device mapper has frozen for a snapshot of its own.
pub fn thaw(dir: &Path) -> io::Result<bool> {
    if filesystem::is_suspended(dir) {
        return Ok(false);
    }
    let dir = std::fs::File::open(dir)?;
    // SAFETY: the request reads no argument.
    match checked(unsafe { libc::ioctl(dir.as_raw_fd(), FITHAW as libc::Ioctl, 0) }) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
        other => other.map(|_| true),
    }
}
