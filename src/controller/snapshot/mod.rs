//! Snapshots: taking and keeping them, schedules, rollbacks, and Kubernetes' VolumeSnapshots.

pub mod content;
mod reconcile;
pub mod rollback;
pub mod schedule;
mod take;

pub use reconcile::reconcile;
