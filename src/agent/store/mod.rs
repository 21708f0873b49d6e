//! The stores on this node: `scan` looks at the disks, and `reconcile` decides what to report.

pub mod active;
pub mod backends;
pub mod reconcile;
pub mod scan;
mod snapshots;
mod thaw;
pub mod usage;
