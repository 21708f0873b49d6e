//! Reservations, their holders, and the pods that use them.

pub mod automatic;
pub mod eviction;
pub mod gating;
pub mod holder;
pub mod placement;
pub mod preemption;
mod reconcile;

pub use reconcile::reconcile;
