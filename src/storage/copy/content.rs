//! The bytes of one file, where they cannot be cloned. Holes stay holes.

use super::extents::{self, Layout, WINDOW};
use super::{Watch, attributes};
use crate::storage::linux::filesystem::Filesystem;
use crate::types::Bytes;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{self, FallocateFlags, SeekFrom};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Small enough to stay in the processor's cache while it is compared.
const CHUNK: u64 = 256 << 10;
/// How much is copied between two looks at the watch.
const STRETCH: u64 = 16 << 20;
const BLOCK: usize = 4096;
/// Longer than a tick of the clock that stamps files.
pub const TICK: SignedDuration = SignedDuration::from_millis(15);
/// A shorter range is not worth a look at its extents.
const LONG_RANGE: u64 = 1 << 20;

pub fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let starts = range.step_by(step as usize);
    starts.map(move |start| start..end.min(start.saturating_add(step)))
}

pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fs::fallocate(file, flags, range.start, range.end - range.start)?)
}

/// The ranges of a file that have data, in order.
pub struct DataRanges<'f> {
    file: &'f File,
    /// What has not been searched yet.
    left: Range<u64>,
    /// What a seek took for data. XFS and ext4 count blocks that were only set aside, once those have been read.
    doubtful: Range<u64>,
    found: std::vec::IntoIter<Range<u64>>,
    is_settled: bool,
}

impl<'f> DataRanges<'f> {
    pub fn of(file: &'f File, length: u64) -> Self {
        Self {
            file,
            left: 0..length,
            doubtful: 0..0,
            found: Vec::new().into_iter(),
            is_settled: false,
        }
    }

    pub fn read(&mut self) -> io::Result<Option<Range<u64>>> {
        loop {
            if let Some(range) = self.found.next() {
                return Ok(Some(range));
            }
            if let Some(window) = steps(self.doubtful.clone(), WINDOW).next() {
                self.doubtful.start = window.end;
                self.found = self.written_in(window)?.into_iter();
                continue;
            }
            let Some(range) = self.seek()? else { return Ok(None) };
            let is_long = range.end - range.start >= LONG_RANGE;
            if !is_long || !matches!(Filesystem::of_open(self.file)?, Filesystem::Xfs | Filesystem::Ext4) {
                return Ok(Some(range));
            }
            self.doubtful = range;
        }
    }

    /// The hole that a live source has just got ends the search, and the next pass looks again.
    fn seek(&mut self) -> io::Result<Option<Range<u64>>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let to_hole = |start: u64| Ok(start..fs::seek(self.file, SeekFrom::Hole(start))?.min(self.left.end));
        let range = match fs::seek(self.file, SeekFrom::Data(self.left.start)).and_then(to_hole) {
            Err(Errno::NXIO) => return Ok(None),
            other => other?,
        };
        self.left.start = range.end;
        Ok(Some(range).filter(|range| !range.is_empty()))
    }

    /// Blocks that were set aside may have a write in the cache. Most files have none, and need not be written out.
    fn written_in(&mut self, window: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let written = Layout::of(self.file, window.clone())?.data();
        if self.is_settled || written == [window.clone()] {
            return Ok(written);
        }
        extents::settle(self.file)?;
        self.is_settled = true;
        Ok(Layout::of(self.file, window)?.data())
    }
}

/// Returns once a write that is under way has ended, where the filesystem has a seek wait for one. XFS has a read wait.
pub fn await_writes(file: &File) {
    let _ = fs::seek(file, SeekFrom::Data(0));
}

/// Writes only what differs. With `may_share`, the kernel may fill a new file with the blocks of the old.
pub fn update(from: &File, to: &File, may_share: bool, watch: Watch) -> io::Result<()> {
    await_writes(from);
    let (length, is_new) = (from.metadata()?.len(), to.metadata()?.len() == 0);
    to.set_len(length)?;
    let (mut offset, mut ranges) = (0, DataRanges::of(from, length));
    while offset < length {
        let data = ranges.read()?.unwrap_or(length..length);
        if !is_new && data.start > offset {
            punch_hole(to, offset..data.start)?;
        }
        offset = data.end;
        if is_new && may_share {
            fill(from, to, data, watch)?
        } else {
            mend(from, to, data, watch)?
        }
    }
    Ok(())
}

/// Waits until a change would get a later stamp than this time.
pub fn await_tick_after(time: Timestamp) {
    let age = Timestamp::now().duration_since(time).abs();
    if age < TICK {
        std::thread::sleep((TICK - age).unsigned_abs());
    }
}

/// Repeats a copy until its source has stood still for all of it. The kernel may write to an image whose pods are paused.
pub fn until_still<T>(from: &File, mut copy: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        let changed = attributes::changed_at(&fs::fstat(from)?);
        await_tick_after(changed);
        let outcome = copy()?;
        if attributes::changed_at(&fs::fstat(from)?) == changed {
            return Ok(outcome);
        }
    }
}

fn fill(mut from: &File, mut to: &File, range: Range<u64>, watch: Watch) -> io::Result<()> {
    for Range { start, end } in steps(range, STRETCH) {
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        watch(Bytes::new(io::copy(&mut from.take(end - start), &mut to)?))?;
    }
    Ok(())
}

pub fn mend(from: &File, to: &File, range: Range<u64>, watch: Watch) -> io::Result<()> {
    let size = CHUNK.min(range.end - range.start) as usize;
    let (mut new, mut old) = (vec![0; size], vec![0; size]);
    for Range { start, end } in steps(range, CHUNK) {
        let length = (end - start) as usize;
        match from.read_exact_at(&mut new[..length], start) {
            // It has been cut short, so the next pass looks again.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            other => other?,
        }
        to.read_exact_at(&mut old[..length], start)?;
        let blocks = new[..length].chunks(BLOCK).zip(old.chunks(BLOCK)).enumerate();
        let mut differing = blocks
            .filter(|(_, (new, old))| !old.starts_with(new))
            .map(|(at, _)| at * BLOCK);
        if let Some(first) = differing.next() {
            let end = (differing.next_back().unwrap_or(first) + BLOCK).min(length);
            to.write_all_at(&new[first..end], start + first as u64)?;
        }
        watch(Bytes::new(length))?;
    }
    Ok(())
}
