//! Berth gives a Kubernetes workload a place that stays its own. docs/code.md is a map of this crate.
//!
//! This library is for Berth's own binaries and tests. It is no stable API.

#![doc(hidden)]
// Only the agent uses the parts that write to a disk, and it runs only on Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
pub mod agent;
pub mod api;
pub mod cache;
pub mod cli;
pub mod config;
pub mod controller;
pub mod domain;
#[cfg(target_os = "linux")]
pub mod restic;
pub mod runtime;
pub mod storage;
pub mod telemetry;
pub mod types;
pub mod webhook;
