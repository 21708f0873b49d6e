//! What only a node with a kernel of its own can show: project quotas, growth of a mounted ext4, disks with large
//! sectors, and real loss of power. `make test-kernel` runs these.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod conversion;
mod enforcement;
mod images;
mod io_limits;
mod power;
mod quota;
mod standbys;
