//! The few fields of an ext4 superblock that Berth reads, at the offsets that the kernel's documentation gives.

use crate::storage::Space;
use crate::types::Bytes;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const START: u64 = 1024;
const LENGTH: usize = 1024;
const MAGIC: u64 = 0xEF53;

pub struct Superblock(Vec<u8>);

impl Superblock {
    pub fn of(image: &Path) -> io::Result<Self> {
        let mut bytes = vec![0; LENGTH];
        File::open(image)?.read_exact_at(&mut bytes, START)?;
        Self::parse(bytes)
    }

    pub fn parse(bytes: Vec<u8>) -> io::Result<Self> {
        let superblock = Self(bytes);
        if superblock.0.len() != LENGTH || superblock.field(0x38, 2) != MAGIC {
            return Err(io::Error::other("it is no ext4 superblock"));
        }
        Ok(superblock)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn write_to(&self, image: &Path) -> io::Result<()> {
        File::options().write(true).open(image)?.write_all_at(&self.0, START)
    }

    /// A little-endian number.
    fn field(&self, offset: usize, length: usize) -> u64 {
        self.0
            .iter()
            .skip(offset)
            .take(length)
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// A count of blocks whose halves are stored apart.
    fn count(&self, low: usize, high: usize) -> u64 {
        self.field(high, 4) << 32 | self.field(low, 4)
    }

    fn block_size(&self) -> u64 {
        1024 << self.field(0x18, 4).min(6)
    }

    fn blocks(&self, count: u64) -> Bytes {
        Bytes::new(count.saturating_mul(self.block_size()))
    }

    pub fn mounted_at(&self) -> u64 {
        self.field(0x2C, 4)
    }

    /// True only while it is not mounted.
    pub fn space(&self) -> Space {
        let available = self.blocks(self.count(0x0C, 0x158));
        let tables_and_journal = self.blocks(self.field(0x248, 4));
        let usable = self.blocks(self.count(0x04, 0x150)).saturating_sub(tables_and_journal);
        let total = usable.max(available);
        let free_inodes = self.field(0x10, 4);
        Space {
            size: total,
            total,
            available,
            inodes: self.field(0x00, 4).max(free_inodes),
            free_inodes,
            read_only: false,
        }
    }

    /// Whether the kernel has changed to a layout whose growth never moves a block.
    fn has_meta_groups(&self) -> bool {
        self.field(0x60, 4) & 0x10 != 0
    }

    /// The size that the blocks set aside for group descriptors can describe. Growth past it moves other blocks.
    pub fn largest_in_place(&self) -> Bytes {
        if self.has_meta_groups() {
            return Bytes::new(u64::MAX);
        }
        let (blocks_per_group, descriptor_size) = (self.field(0x20, 4).max(1), self.field(0xFE, 2).max(32));
        let groups_per_block = (self.block_size() / descriptor_size).max(1);
        let in_use = self
            .count(0x04, 0x150)
            .div_ceil(blocks_per_group)
            .div_ceil(groups_per_block);
        let groups = (in_use + self.field(0xCE, 2)).saturating_mul(groups_per_block);
        self.blocks(groups.saturating_mul(blocks_per_group))
    }
}
