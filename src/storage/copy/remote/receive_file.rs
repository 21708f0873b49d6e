//! Writes the content of one file.

use super::receive::Receiver;
use super::wire::{Answer, CHUNK, Message, WINDOW, block_digests};
use crate::storage::copy::attributes::{self, Inode};
use crate::storage::copy::content::{punch_hole, steps};
use crate::storage::copy::place::{self, Place};
use crate::storage::walk::kind_of;
use crate::types::Bytes;
use rustix::fd::AsFd;
use rustix::fs::{self, FileType, OFlags};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const WRITE_OUT: u64 = 8 << 20;

fn create(place: Place, is_no_cow: bool) -> io::Result<File> {
    let new = || place.open(OFlags::CREATE | OFlags::EXCL);
    let file = match new() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => place.clear().and_then(|()| new())?,
        other => other?,
    };
    if is_no_cow {
        attributes::set_no_cow(&file);
    }
    Ok(file)
}

/// Has the disk take each full stretch of a new file while the next arrives, and not all of them in the sync at the end.
fn start_writing_out(file: &File, written: Range<u64>) {
    let end = written.end / WRITE_OUT * WRITE_OUT;
    if end > written.start {
        let _ = fs::fadvise(file, end - WRITE_OUT, NonZeroU64::new(WRITE_OUT), fs::Advice::DontNeed);
    }
}

impl<S: Read + Write> Receiver<'_, S> {
    pub(super) fn file(&mut self, place: Place, file_length: u64, is_no_cow: bool, updates: bool) -> io::Result<()> {
        // Another name of the old file may by now stand for other content.
        let old = if updates { place.stat()? } else { None };
        let old = old.filter(|old| kind_of(old) == FileType::RegularFile && old.st_nlink == 1);
        let file = match old {
            Some(_) => place.open(OFlags::empty())?,
            None => create(place, is_no_cow)?,
        };
        if updates {
            self.wire
                .send(&Answer::Kept(old.map(|old| old.st_size.unsigned_abs())))?;
        }
        if file_length > 0 || old.is_some() {
            file.set_len(file_length)?;
        }
        let mut written = Bytes::ZERO;
        loop {
            match self.next()? {
                Message::Data(stretch) => {
                    let range = stretch.check(CHUNK, file_length)?;
                    written += Bytes::new(stretch.length);
                    self.check_room(written)?;
                    self.buffer.resize(stretch.length as usize, 0);
                    self.wire.receive_unframed(&mut self.buffer)?;
                    file.write_all_at(&self.buffer, range.start)?;
                    if old.is_none() {
                        start_writing_out(&file, range);
                    }
                }
                Message::Hole(stretch) => punch_hole(&file, stretch.check(u64::MAX, file_length)?)?,
                Message::Compare(stretch) => self.send_digests(&file, stretch.check(WINDOW, file_length)?)?,
                first => {
                    self.taken += if old.is_some() {
                        place::room_of(&fs::fstat(&file)?)
                    } else {
                        written
                    };
                    self.check_room(Bytes::ZERO)?;
                    return self.attributes(first, Inode::Open(file.as_fd()));
                }
            }
        }
    }

    fn send_digests(&mut self, file: &File, window: Range<u64>) -> io::Result<()> {
        let mut digests = Vec::new();
        for chunk in steps(window, CHUNK) {
            self.buffer.resize((chunk.end - chunk.start) as usize, 0);
            file.read_exact_at(&mut self.buffer, chunk.start)?;
            digests.extend(block_digests(&self.buffer));
        }
        self.wire.send(&Answer::Digests(digests))
    }
}
