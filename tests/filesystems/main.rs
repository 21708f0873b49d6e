//! The copy engine on real XFS, btrfs and ext4, with no cluster. `make test-filesystems` runs these, as root.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod disk;
mod extents;
mod instants;
mod rounds;
mod subvolumes;
mod writes;
