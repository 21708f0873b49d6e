//! Where a file's blocks are.

use crate::disk::{Disk, sh};
use berth::storage::linux::fiemap::{Content, Extents};
use std::fs::File;
use std::os::fd::AsFd;

/// What each block of 4Ki has. FIEMAP joins extents that lie side by side.
fn blocks(mut extents: Extents) -> Vec<(u64, &'static str, u64)> {
    let mut found = Vec::new();
    while let Some(extent) = extents.read().unwrap() {
        for offset in (0..extent.length).step_by(4096) {
            let (kind, address) = match extent.content {
                Content::Plain(start) => ("plain", start + offset),
                Content::Unwritten(start) => ("unwritten", start + offset),
                Content::Encoded(start) => ("encoded", start),
                Content::Unplaced => ("unplaced", 0),
            };
            found.push((extent.logical + offset, kind, address));
        }
    }
    found
}

#[test]
fn the_tree_of_btrfs_shows_the_extents_that_fiemap_does() {
    let disk = Disk::new("btrfs");
    sh(
        &disk.root(),
        "head -c 4M /dev/urandom >plain; sync plain
         for at in $(seq 1 3 900); do dd if=/dev/urandom of=plain bs=4k count=1 seek=$at conv=notrunc status=none; done
         fallocate -p -o 1M -l 100K plain; fallocate -l 1M unwritten; echo small >unplaced
         touch encoded; btrfs property set encoded compression zstd; yes | head -c 1M >>encoded; sync -f .",
    );
    for kind in ["plain", "unwritten", "encoded", "unplaced"] {
        let file = File::open(disk.root().join(kind)).unwrap();
        let searched = blocks(Extents::of(file.as_fd()).unwrap());
        assert_eq!(searched[0].1, kind);
        assert_eq!(searched, blocks(Extents::within(file.as_fd(), 0..u64::MAX)), "{kind}");
    }
}
