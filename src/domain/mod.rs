//! Pure rules that more than one process uses.

pub mod check;
pub mod class_quota;
pub mod clones;
pub mod gate;
pub mod lasting;
pub mod ledger;
pub mod lending;
pub mod lifecycle;
pub mod membership;
pub mod moves;
pub mod neighbours;
pub mod predicates;
pub mod purge;
pub mod quota;
pub mod request;
pub mod resolution;
pub mod restored;
pub mod retention;
pub mod room;
pub mod search;
pub mod source;
pub mod store;
pub mod usage;
pub mod views;
pub mod workloads;
