//! Table tests of decisions.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod autoscalers;
mod backup_tools;
mod backups;
mod class_quota;
mod clones;
mod directories;
mod disk;
mod drain_locks;
mod formats;
mod holding;
mod imports;
mod io_limits;
mod kit;
mod lending;
mod moves;
mod neighbours;
mod placement;
mod populators;
mod preemption;
mod quota;
mod recreated;
mod repository;
mod requeue;
mod reservations;
mod resolution;
mod restores;
mod retention;
mod schedules;
mod self_service;
mod snapshot_copies;
mod snapshots;
mod standby_groups;
mod standbys;
mod stores;
mod switch;
mod tier;
mod upgrade;
mod usage;
mod views;
