//! Reservations, their holders, and the pods that use them.

mod automatic;
mod coverage;
pub mod eviction;
mod gating;
mod holder;
mod placed;
mod placement;
pub mod pod;
mod preemption;
mod reconcile;

pub use reconcile::{reconcile, settle};
