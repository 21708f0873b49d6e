//! The kernel's handles, which name a file whatever its path is, and in whichever mount it was opened.

#![allow(unsafe_code)]

use super::checked;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const LONGEST: usize = 128;

/// A `struct file_handle`.
#[repr(C)]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileHandle {
    length: u32,
    kind: i32,
    bytes: [u8; LONGEST],
}

impl FileHandle {
    /// Reads one as the kernel writes it, and gives what follows it.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (kind, rest) = rest.split_first_chunk()?;
        let mut handle = Self {
            length: u32::from_ne_bytes(*length),
            kind: i32::from_ne_bytes(*kind),
            bytes: [0; LONGEST],
        };
        let (own, rest) = rest.split_at_checked(handle.length as usize)?;
        handle.bytes.get_mut(..own.len())?.copy_from_slice(own);
        Some((handle, rest))
    }

    /// It follows a link, such as one in `/proc`.
    pub fn of(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut handle = Self {
            length: LONGEST as u32,
            kind: 0,
            bytes: [0; LONGEST],
        };
        let (place, mut mount) = ((&raw mut handle).cast(), 0);
        // SAFETY: the call fills a file_handle with at most `length` bytes behind it, and one integer.
        checked(unsafe {
            libc::name_to_handle_at(
                libc::AT_FDCWD,
                path.as_ptr(),
                place,
                &raw mut mount,
                libc::AT_SYMLINK_FOLLOW,
            )
        })?;
        Ok(handle)
    }

    /// Opens it as a path, in the mount of `dir`. Gives nothing if the file is gone.
    pub fn open(&self, dir: &OwnedFd) -> io::Result<Option<OwnedFd>> {
        let (mut own, flags) = (self.clone(), libc::O_PATH | libc::O_CLOEXEC);
        // SAFETY: the call reads a file_handle, whose length is within its bytes.
        match checked(unsafe { libc::open_by_handle_at(dir.as_raw_fd(), (&raw mut own).cast(), flags) }) {
            // SAFETY: nothing else has this new descriptor.
            Ok(opened) => Ok(Some(unsafe { OwnedFd::from_raw_fd(opened) })),
            Err(error) if error.raw_os_error() == Some(libc::ESTALE) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
