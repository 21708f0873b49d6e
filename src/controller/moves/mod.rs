//! Moves and drains. `controller::replace` carries a Move out.

pub mod drain;

mod reconcile;
mod stand_in;
mod transfer;

pub use reconcile::reconcile;
