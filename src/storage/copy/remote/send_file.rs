//! The content of one file: all of it, the blocks whose digests differ, or the extents that have been replaced.

use super::bases::Bases;
use super::send::RemoteSink;
use super::wire::{Answer, BLOCK, CHUNK, Item, Message, Stretch, WINDOW, block_digests, unexpected};
use crate::storage::copy::content::steps;
use crate::storage::copy::extents::{self, Change, Layout};
use crate::storage::copy::renames;
use crate::storage::copy::walker::{Directory, Standing};
use crate::storage::copy::{attributes, content, interruption};
use crate::storage::linux::fiemap::Extents;
use crate::types::Bytes;
use rustix::fd::AsFd;
use rustix::fs::{self, Stat};
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Sending a file up to this size takes no longer than asking about it.
const SMALL: u64 = 64 << 10;

/// The same file at the same path in an earlier snapshot.
fn as_it_was(earlier: &Path, parent: &Directory, name: &CStr, now: &Stat) -> Option<File> {
    let mut trail = parent.trail();
    trail.push(name.into());
    let file = renames::open_file(earlier, &trail)?;
    let was = fs::fstat(&file).ok()?;
    (was.st_ino == now.st_ino && was.st_nlink == 1 && now.st_nlink == 1).then_some(file)
}

impl<S: Read + Write> RemoteSink<'_, S> {
    pub fn send_file(&mut self, parent: &Directory, name: &CStr, file: &File, stat: &Stat) -> io::Result<()> {
        let bases = self.bases.filter(|_| Bases::is_worth_one(stat) && stat.st_nlink == 1);
        let (old, new) = match (bases, self.still.and_then(|still| still.earlier)) {
            (Some(bases), _) => bases.replace(&parent.key_of(name), self.is_live.then_some(file))?,
            (None, Some(earlier)) if !self.was_renamed => (as_it_was(earlier, parent, name, stat), None),
            (None, _) => (None, None),
        };
        // A clone stands still, so the receiver gets just what it has.
        let source = new.as_ref().unwrap_or(file);
        let length = match &new {
            Some(clone) => clone.metadata()?.len(),
            None => stat.st_size.unsigned_abs(),
        };
        let updates = parent.standing != Standing::Empty && length > SMALL;
        let is_no_cow = attributes::is_no_cow(file);
        self.say(
            name,
            Item::File {
                length,
                is_no_cow,
                updates,
            },
        )?;
        let kept = match updates.then(|| self.wire.receive()).transpose()? {
            Some(Answer::Kept(kept)) => kept,
            Some(_) => return Err(unexpected()),
            None => None,
        };
        let stands_still = new.is_some() || !self.is_live;
        match old {
            Some(old) if stands_still && kept == Some(old.metadata()?.len()) => {
                self.send_changes(source, &old, length)?
            }
            _ if kept.is_none() && length <= SMALL && stat.st_blocks * 512 >= stat.st_size => {
                self.send_data(source, 0..length)?
            }
            _ => self.send_ranges(source, length, kept.unwrap_or(0))?,
        }
        if !self.is_live && attributes::changed_at(&fs::fstat(file)?) != attributes::changed_at(stat) {
            return Err(interruption(format!("{name:?} changed during the last pass")));
        }
        if let Some(bases) = bases.filter(|_| self.still.is_some()) {
            bases.renew(&parent.key_of(name), file)?;
        }
        Ok(())
    }

    /// The receiver has other content for the first `kept` bytes, and nothing after them.
    fn send_ranges(&mut self, file: &File, length: u64, kept: u64) -> io::Result<()> {
        let (mut offset, mut ranges) = (0, content::DataRanges::of(file, length));
        while offset < length {
            let Range { start, end } = ranges.read()?.unwrap_or(length..length);
            self.send_hole(offset..start.min(kept))?;
            self.send_differences(file, start..end.min(kept))?;
            self.send_data(file, start.max(kept)..end)?;
            offset = end;
        }
        Ok(())
    }

    /// The receiver has what `base` has.
    fn send_changes(&mut self, file: &File, base: &File, length: u64) -> io::Result<()> {
        // A new base has its blocks from the start.
        let is_snapshot = self.still.is_some_and(|still| still.earlier.is_some());
        if !self.is_live && !is_snapshot {
            extents::settle(file)?;
        }
        let (mut of_base, mut of_file) = (Extents::of(base.as_fd())?, Extents::of(file.as_fd())?);
        for window in steps(0..length, extents::WINDOW) {
            let old = Layout::read(&mut of_base, window.clone())?;
            let new = Layout::read(&mut of_file, window)?;
            for (range, change) in new.changes_since(&old) {
                match change {
                    Change::Nothing => self.done += Bytes::new(range.end - range.start),
                    Change::Emptied => self.send_hole(range)?,
                    Change::Written => self.send_data(file, range)?,
                    Change::Unknown => self.send_differences(file, range)?,
                }
            }
        }
        Ok(())
    }

    fn send_hole(&mut self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.wire.send(&Message::Hole(Stretch::of(&range)))
    }

    /// Returns false if a live source has been cut short, which the next pass will see.
    fn read(&mut self, file: &File, range: &Range<u64>) -> io::Result<bool> {
        self.buffer.resize((range.end - range.start) as usize, 0);
        match file.read_exact_at(&mut self.buffer, range.start) {
            Err(error) if self.is_live && error.kind() == ErrorKind::UnexpectedEof => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn send_data(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        for chunk in steps(range, CHUNK) {
            if !self.read(file, &chunk)? {
                break;
            }
            let length = chunk.end - chunk.start;
            self.wire.send(&Message::Data(Stretch::of(&chunk)))?;
            self.wire.send_unframed(&self.buffer)?;
            self.done += Bytes::new(length);
            self.note_sent(length)?;
        }
        Ok(())
    }

    /// Both sides work a window's digests out at the same time.
    fn send_differences(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        for window in steps(range, WINDOW) {
            let length = window.end - window.start;
            self.wire.send(&Message::Compare(Stretch::of(&window)))?;
            self.wire.flush()?;
            let mut ours = Vec::new();
            for chunk in steps(window.clone(), CHUNK) {
                let is_whole = self.read(file, &chunk)?;
                ours.extend(block_digests(&self.buffer).map(|digest| is_whole.then_some(digest)));
            }
            let theirs = match self.wire.receive()? {
                Answer::Digests(theirs) if theirs.len() == ours.len() => theirs,
                _ => return Err(unexpected()),
            };
            let done = self.done + Bytes::new(length);
            let mut runs: Vec<Range<u64>> = Vec::new();
            for (block, (ours, theirs)) in steps(window, BLOCK).zip(ours.into_iter().zip(theirs)) {
                match runs.last_mut() {
                    _ if ours == Some(theirs) => {}
                    Some(run) if run.end == block.start => run.end = block.end,
                    _ => runs.push(block),
                }
            }
            runs.into_iter().try_for_each(|run| self.send_data(file, run))?;
            self.done = done;
            self.note_sent(0)?;
        }
        Ok(())
    }
}
