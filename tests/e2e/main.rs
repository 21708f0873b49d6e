//! Berth on a real two-node cluster. `make test-e2e` runs these; tests/cluster/README.md describes the cluster.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod advice;
mod afresh;
mod autoscalers;
mod backup_tools;
mod backups;
mod bundle;
mod classes;
mod clones;
mod commands;
mod contention;
mod disks;
mod drain;
mod faults;
mod gitops;
mod images;
mod import;
mod import_faults;
mod input;
mod io_limits;
mod isolation;
mod lending;
mod lifecycle;
mod manual;
mod monitoring;
mod move_faults;
mod moves;
mod neighbours;
mod node_upgrades;
mod platforms;
mod populators;
mod postgres;
mod priority;
mod quota;
mod reservations;
mod restic;
mod restic_faults;
mod restore_faults;
mod restoring;
mod retention;
mod rollback;
mod security;
mod self_service;
mod snapshot_faults;
mod snapshot_moves;
mod snapshot_pauses;
mod snapshots;
mod sources;
mod standby_faults;
mod standbys;
mod status;
mod switch;
mod switch_faults;
mod tier;
mod undo;
mod upgrade;
mod values;
mod views;
mod volume_snapshots;
mod volumes;
mod watches;
