//! Ways to write to a file that leave few traces.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub const BLOCK: usize = 4096;

#[repr(align(4096))]
struct Block([u8; BLOCK]);

pub fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

pub fn open_direct(path: &Path) -> File {
    File::options()
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)
        .unwrap()
}

pub fn write_block(file: &File, block: usize, byte: u8) {
    file.write_all_at(&Block([byte; BLOCK]).0, (block * BLOCK) as u64)
        .unwrap();
}

/// By Linux's own asynchronous I/O, of which no listener hears.
pub fn submit_block(file: &File, block: usize, byte: u8) {
    const WRITE: u64 = 1;
    let (data, mut context, mut event) = (Block([byte; BLOCK]), 0u64, [0i64; 4]);
    let what = WRITE | u64::from(file.as_raw_fd().unsigned_abs()) << 32;
    let request: [u64; 8] = [
        0,
        0,
        what,
        data.0.as_ptr() as u64,
        BLOCK as u64,
        (block * BLOCK) as u64,
        0,
        0,
    ];
    // SAFETY: `request` is an iocb and `event` an io_event, and the data outlives the write.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_io_setup, 1, &raw mut context), 0);
        assert_eq!(
            libc::syscall(libc::SYS_io_submit, context, 1, [request.as_ptr()].as_ptr()),
            1
        );
        assert_eq!(
            libc::syscall(libc::SYS_io_getevents, context, 1, 1, event.as_mut_ptr(), 0usize),
            1
        );
        libc::syscall(libc::SYS_io_destroy, context);
    }
    assert_eq!(event[2], BLOCK as i64);
}

/// A shared mapping of a whole file, which has no descriptor.
pub struct Mapping(*mut u8, usize);

impl Mapping {
    pub fn of(path: &Path) -> Self {
        let (file, access) = (open(path), libc::PROT_READ | libc::PROT_WRITE);
        let length = file.metadata().unwrap().len() as usize;
        // SAFETY: it makes a new mapping.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                length,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        assert_ne!(start, libc::MAP_FAILED);
        Self(start.cast(), length)
    }

    pub fn write(&self, block: usize, byte: u8) {
        assert!(block * BLOCK < self.1);
        // SAFETY: it is within the mapping.
        unsafe { self.0.add(block * BLOCK).write_volatile(byte) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing uses it afterwards.
        unsafe { libc::munmap(self.0.cast(), self.1) };
    }
}
