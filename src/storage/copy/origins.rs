//! Which state of which file each file of a snapshot is a copy of.
//!
//! A copy has an inode and a change time of its own, and a pod can set a file's size and its other times. So only this
//! note shows that a file is the same in two snapshots.

use super::attributes;
use super::since::MARGIN;
use jiff::Timestamp;
use rustix::fs::Stat;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Beside a snapshot's `data`. Each entry is a copy's inode and its `Origin`, in little-endian order. The last counts.
const NOTE: &str = "origins";

/// A file's inode and change time, in one number. No other state of any file is likely to have it.
pub type Origin = u64;

/// A file may change again with no new change time, unless it was old when its writes were last flushed.
pub const UNKNOWN: Origin = 0;

/// The origin of a file in a source that was flushed, and kept still or copied, at some time.
pub fn of(stat: &Stat, flushed_at: Timestamp) -> Origin {
    let changed_at = attributes::changed_at(stat);
    if changed_at >= flushed_at - MARGIN {
        return UNKNOWN;
    }
    fingerprint(&[&stat.st_ino.to_le_bytes(), &changed_at.as_nanosecond().to_le_bytes()])
}

pub fn fingerprint(parts: &[&[u8]]) -> u64 {
    let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &parts.concat());
    sum.as_ref().first_chunk().copied().map_or(UNKNOWN, u64::from_le_bytes)
}

pub struct Writer {
    file: BufWriter<File>,
    /// A flush of the source has followed this.
    began: Timestamp,
}

impl Writer {
    pub fn create(dir: &Path, began: Timestamp) -> io::Result<Self> {
        let file = BufWriter::new(File::create(dir.join(NOTE))?);
        Ok(Self { file, began })
    }

    pub fn note(&mut self, copy: &Stat, source: &Stat) -> io::Result<()> {
        self.file.write_all(&encode(copy.st_ino, of(source, self.began)))
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.into_inner()?.sync_all()
    }
}

pub fn encode(key: u64, origin: Origin) -> [u8; 16] {
    (u128::from(origin) << 64 | u128::from(key)).to_le_bytes()
}

pub fn decode(bytes: &[u8]) -> HashMap<u64, Origin> {
    let entries = bytes.as_chunks::<16>().0.iter().copied().map(u128::from_le_bytes);
    entries.map(|entry| (entry as u64, (entry >> 64) as u64)).collect()
}

/// By the inodes of the copy. A snapshot has none if its files kept their inodes and change times, or if it has moved.
pub fn read(dir: &Path) -> io::Result<Option<HashMap<u64, Origin>>> {
    let bytes = crate::storage::fs::if_there(std::fs::read(dir.join(NOTE)))?;
    Ok(bytes.map(|bytes| decode(&bytes)))
}
