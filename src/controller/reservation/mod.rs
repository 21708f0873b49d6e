//! Reservations, their holders, and the pods that use them.

mod automatic;
mod borrowing;
mod coverage;
pub mod cron_job;
pub mod eviction;
mod gating;
pub mod holder;
mod placed;
mod placement;
pub mod pod;
mod preemption;
mod reclaim;
mod reconcile;
mod scale_up;

pub use reconcile::{reconcile, settle};
