//! Hears of changes in some directories, from Linux 5.9. A write through a mapping or by asynchronous I/O is heard of only
//! when its file is closed.

#![allow(unsafe_code)]

use super::checked;
use super::file_handle::FileHandle;
use libc::{
    FAN_ATTRIB, FAN_CLOSE_WRITE, FAN_CREATE, FAN_DELETE, FAN_EVENT_ON_CHILD, FAN_MODIFY, FAN_MOVE, FAN_MOVED_TO,
    FAN_ONDIR,
};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const CHANGES: u64 =
    FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR | FAN_EVENT_ON_CHILD;
/// The sizes of a `fanotify_event_metadata`, and of what comes before the handle in a `fanotify_event_info_fid`.
const METADATA: usize = 24;
const BEFORE_HANDLE: usize = 12;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Event {
    /// The content or the attributes of a file or a directory may have changed.
    Changed(FileHandle),
    /// A name has come to a directory, or has left it.
    Entry {
        directory: FileHandle,
        name: CString,
        is_moved_here: bool,
    },
    /// One has been made, or renamed.
    NewDirectory,
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new() -> io::Result<Self> {
        let reports = libc::FAN_REPORT_DFID_NAME | libc::FAN_REPORT_FID;
        let flags = reports | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_UNLIMITED_MARKS;
        // SAFETY: the call takes two integers, and nothing else has the descriptor that it returns.
        unsafe { checked(libc::fanotify_init(flags, 0)).map(|new| Self(OwnedFd::from_raw_fd(new))) }
    }

    /// Listens to a directory and its entries, but not to what is below those.
    pub fn add(&self, dir: &OwnedFd) -> io::Result<()> {
        let (own, dir) = (self.0.as_raw_fd(), dir.as_raw_fd());
        // SAFETY: with no path, the call reads no memory.
        checked(unsafe { libc::fanotify_mark(own, libc::FAN_MARK_ADD, CHANGES, dir, std::ptr::null()) }).map(drop)
    }

    /// Some of the events that wait, or none if none does. It fails if the kernel has dropped any.
    pub fn read(&self) -> io::Result<Vec<Event>> {
        let mut buffer = [0; 16 << 10];
        let length = match rustix::io::read(&self.0, &mut buffer) {
            Err(Errno::AGAIN) => 0,
            other => other?,
        };
        parse_all(&buffer[..length]).ok_or_else(|| io::Error::other("changes came faster than they were read"))
    }
}

fn parse_all(mut bytes: &[u8]) -> Option<Vec<Event>> {
    let mut events = Vec::new();
    while let Some(length) = bytes.first_chunk() {
        let (event, rest) = bytes.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
        let mask = u64::from_ne_bytes(*event.get(8..)?.first_chunk()?);
        events.push(parse(mask, event.get(METADATA..)?)?);
        bytes = rest;
    }
    Some(events)
}

/// The event that tells of dropped ones has no record, and so gives nothing.
fn parse(mask: u64, mut records: &[u8]) -> Option<Event> {
    if mask & FAN_ONDIR != 0 && mask & (FAN_CREATE | FAN_MOVED_TO) != 0 {
        return Some(Event::NewDirectory);
    }
    let mut event = None;
    while let Some(&[kind, _, low, high]) = records.first_chunk() {
        let (record, rest) = records.split_at_checked(u16::from_ne_bytes([low, high]).into())?;
        let (handle, tail) = FileHandle::parse(record.get(BEFORE_HANDLE..)?)?;
        let name = match kind {
            libc::FAN_EVENT_INFO_TYPE_DFID_NAME => CStr::from_bytes_until_nul(tail).ok()?,
            _ => c".",
        };
        if name == c"." {
            return Some(Event::Changed(handle));
        }
        event = Some(Event::Entry {
            directory: handle,
            name: name.into(),
            is_moved_here: mask & FAN_MOVED_TO != 0,
        });
        records = rest;
    }
    event
}
