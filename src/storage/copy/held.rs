//! How much of a disk some copies hold, where a block that several share counts once.

use super::content;
use crate::storage::linux::fiemap::{Content, Extents};
use crate::storage::linux::filesystem::Filesystem;
use crate::storage::walk::{self, DirEntry, Visit};
use crate::storage::{Fs, RealFs};
use crate::types::Bytes;
use rustix::fd::AsFd;
use rustix::fs::FileType;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const BLOCK: u64 = 4096;
/// The blocks of one region of the disk, a bit each.
type Region = [u64; 64];
const REGION_BLOCKS: u64 = 64 * 64;
/// About 4 MB of regions. More than this is counted a share at a time.
const MOST_AT_ONCE: Bytes = Bytes::mebi(128 << 10);
/// What an inode and its name take, about.
const INODE: u64 = 512;

/// What a directory or a file takes by itself.
pub fn alone(path: &Path) -> io::Result<Bytes> {
    if RealFs.is_dir(path)? != Some(true) {
        return Ok(Bytes::new(std::fs::metadata(path)?.blocks().saturating_mul(512)));
    }
    let usage = walk::usage(path, || Ok(()))?;
    Ok(usage.bytes + Bytes::new(usage.inodes.saturating_mul(INODE)))
}

/// What a copy of it would take that shares nothing.
pub fn to_copy(path: &Path) -> io::Result<Bytes> {
    if RealFs.is_dir(path)? == Some(true) {
        return alone(path);
    }
    // An image has all its blocks, and only those that were written are copied.
    let (file, mut written) = (File::open(path)?, Bytes::ZERO);
    let mut ranges = content::DataRanges::of(&file, file.metadata()?.len());
    while let Some(data) = ranges.read()? {
        written += Bytes::new(data.end - data.start);
    }
    Ok(written)
}

pub fn may_be_shared(path: &Path) -> io::Result<bool> {
    Ok(matches!(Filesystem::of(path)?, Filesystem::Xfs | Filesystem::Btrfs))
}

/// A copy, with what it takes by itself.
pub type Measured = (PathBuf, Bytes);

/// What a copy takes beyond the blocks that it shares with an earlier one. Both must be synced, on one filesystem, and
/// unchanging.
pub fn beyond((earlier, its_size): &Measured, (copy, alone): &Measured) -> io::Result<Bytes> {
    if !may_be_shared(copy)? {
        return Ok(*alone);
    }
    let shares = (*its_size + *alone).get().div_ceil(MOST_AT_ONCE.get()).max(1);
    let mut added = 0;
    for share in 0..shares {
        let mut count = Count {
            share,
            shares,
            regions: HashMap::new(),
            unshared: 0,
        };
        count.add(earlier)?;
        let before = count.total();
        count.add(copy)?;
        added += count.total() - before;
    }
    Ok(Bytes::new(added).min(*alone))
}

/// Counts the regions whose numbers leave `share` when divided by `shares`.
struct Count {
    share: u64,
    shares: u64,
    regions: HashMap<u64, Box<Region>>,
    /// Inodes, directories, and files that are small enough to lie in their inodes.
    unshared: u64,
}

impl Count {
    fn add(&mut self, path: &Path) -> io::Result<()> {
        if RealFs.is_dir(path)? != Some(true) {
            return self.add_file(&File::open(path)?);
        }
        walk::walk(path, |visit, entry| {
            if visit == Visit::Leave {
                Ok(())
            } else {
                self.add_entry(&entry)
            }
        })
    }

    fn add_entry(&mut self, entry: &DirEntry) -> io::Result<()> {
        self.unshared += INODE;
        if entry.kind() != FileType::RegularFile {
            self.unshared += entry.stat.st_blocks.unsigned_abs() * 512;
        } else if entry.stat.st_blocks > 0 {
            self.add_file(&entry.open()?)?;
        }
        Ok(())
    }

    fn add_file(&mut self, file: &impl AsFd) -> io::Result<()> {
        let mut extents = Extents::of(file.as_fd())?;
        while let Some(extent) = extents.read()? {
            match extent.content {
                Content::Plain(start) | Content::Unwritten(start) | Content::Encoded(start) => {
                    self.mark(start / BLOCK, start.saturating_add(extent.length).div_ceil(BLOCK));
                }
                Content::Unplaced => self.unshared += extent.length,
            }
        }
        Ok(())
    }

    fn mark(&mut self, mut block: u64, end: u64) {
        while block < end {
            let (number, count) = (block / REGION_BLOCKS, (64 - block % 64).min(end - block));
            if number % self.shares == self.share {
                let region = self.regions.entry(number).or_insert_with(|| Box::new([0; 64]));
                region[(block % REGION_BLOCKS / 64) as usize] |= u64::MAX >> (64 - count) << (block % 64);
            }
            block += count;
        }
    }

    fn total(&self) -> u64 {
        let words = self.regions.values().flat_map(|region| region.iter());
        let blocks: u64 = words.map(|word| u64::from(word.count_ones())).sum();
        blocks * BLOCK + if self.share == 0 { self.unshared } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn a_block_counts_once_however_its_extents_overlap_and_in_however_many_shares() {
        let mut random = fastrand::Rng::with_seed(9);
        let starts: Vec<u64> = (0..200).map(|_| random.u64(..30_000)).collect();
        let extents: Vec<(u64, u64)> = starts
            .into_iter()
            .map(|start| (start, start + random.u64(1..200)))
            .collect();
        let blocks: BTreeSet<u64> = extents.iter().flat_map(|(start, end)| *start..*end).collect();
        for shares in 1..4 {
            let count_share = |share| {
                let mut count = Count {
                    share,
                    shares,
                    regions: HashMap::new(),
                    unshared: 7,
                };
                extents.iter().for_each(|(start, end)| count.mark(*start, *end));
                count.total()
            };
            assert_eq!(
                (0..shares).map(count_share).sum::<u64>(),
                blocks.len() as u64 * BLOCK + 7
            );
        }
    }
}
