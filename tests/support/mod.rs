//! Drives Berth on the test cluster as a user would: through kubectl, Helm and the `berth` command.

// The tests and the benchmark each use a part of this.
#![allow(dead_code, unused_imports)]

mod api;
mod bay;
pub mod cluster;
pub mod driver;
pub mod io_limits;
mod json;
pub mod manual;
pub mod moves;
mod namespace;
mod objects;
pub mod postgres;
pub mod release;
mod run;
pub mod s3;
mod scenario;
pub mod standbys;
mod turns;
pub mod vm;
mod wait;

pub use bay::*;
pub use json::*;
pub use namespace::*;
pub use objects::*;
pub use run::*;
pub use scenario::*;
pub use serde_json::{Value, json};
pub use wait::*;
