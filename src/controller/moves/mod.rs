//! Moves and drains. docs/architecture.md has the steps of a move, and why each is safe.

mod cutover;
pub mod drain;
pub mod leftovers;
mod reconcile;
mod stand_in;
mod transfer;

pub use reconcile::reconcile;
