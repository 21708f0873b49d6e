//! What a piece of data is, who uses it, and how long it stays. `lineage` says which of a volume's copies is current.

pub mod attributes;
pub mod clones;
pub mod consumers;
pub mod health;
pub mod lifecycle;
pub mod lineage;
pub mod purge;
pub mod retention;
pub mod snapshots;
