//! Snapshots: taking and keeping them, schedules, and Kubernetes' VolumeSnapshots.

pub mod content;
mod reconcile;

pub mod schedule;
mod take;

pub use reconcile::reconcile;
