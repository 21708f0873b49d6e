//! Berth on a real two-node cluster. `make test-e2e` runs these; tests/cluster/README.md describes the cluster.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod classes;
mod contention;
mod disks;
mod faults;
mod images;
mod import;
mod input;
mod postgres;
mod reservations;
mod restoring;
mod tier;
mod volumes;
