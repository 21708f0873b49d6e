//! Table tests of decisions.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod disk;
mod formats;
mod imports;
mod kit;
mod moves;
mod placement;
mod preemption;
mod quota;
mod reservations;
mod resolution;
mod retention;
mod snapshots;
mod stores;
