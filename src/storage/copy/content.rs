//! The bytes of one file, where they cannot be cloned. Holes stay holes.

use super::{Watch, attributes};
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
const TICK: SignedDuration = SignedDuration::from_millis(15);

pub fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let starts = range.step_by(step as usize);
    starts.map(move |start| start..end.min(start.saturating_add(step)))
}

pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fs::fallocate(file, flags, range.start, range.end - range.start)?)
}

/// The first range of data from an offset on.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let found =
        fs::seek(file, SeekFrom::Data(offset)).and_then(|start| Ok(start..fs::seek(file, SeekFrom::Hole(start))?));
    match found {
        Err(Errno::NXIO) => Ok(None),
        other => Ok(Some(other?)),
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
    let mut offset = 0;
    while offset < length {
        let data = next_data(from, offset)?.unwrap_or(length..length);
        let data = data.start.min(length)..data.end.min(length);
        if !is_new && data.start > offset {
            punch_hole(to, offset..data.start)?;
        }
        // The hole that a live source has just got there ends this pass, and the next one looks again.
        offset = if data.is_empty() { length } else { data.end };
        if is_new && may_share {
            fill(from, to, data, watch)?
        } else {
            mend(from, to, data, watch)?
        }
    }
    Ok(())
}

/// The same for a source whose pods are paused. The kernel may yet be writing to an image for them.
pub fn update_until_still(from: &File, to: &File, may_share: bool, watch: Watch) -> io::Result<()> {
    loop {
        let changed = attributes::changed_at(&fs::fstat(from)?);
        if Timestamp::now().duration_since(changed).abs() < TICK {
            std::thread::sleep(TICK.unsigned_abs());
        }
        update(from, to, may_share, watch)?;
        if attributes::changed_at(&fs::fstat(from)?) == changed {
            return Ok(());
        }
        watch(Bytes::ZERO)?;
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

fn mend(from: &File, to: &File, range: Range<u64>, watch: Watch) -> io::Result<()> {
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
