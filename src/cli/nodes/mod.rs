//! The commands for nodes and their stores.

pub mod drain;
pub mod forget;
pub mod move_plan;
pub mod moves;
pub mod stores;
mod switch;
pub mod uninstall;
