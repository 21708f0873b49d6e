//! Snapshots: taking, keeping and moving them, schedules, and Kubernetes' VolumeSnapshots.

pub mod content;
mod follow;
mod reconcile;

pub mod schedule;
mod take;

pub use reconcile::reconcile;
