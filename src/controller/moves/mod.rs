//! Moves and drains. `controller::replace` carries a Move out.

pub mod drain;

mod reader;
mod reconcile;
mod stand_in;
mod switch;
mod transfer;

pub use reconcile::reconcile;
