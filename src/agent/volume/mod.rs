//! One volume on this node: `reconcile` decides, and `apply` changes the disk.

pub mod access;
pub mod apply;

pub mod erase;
pub mod fence;
pub mod host;
pub mod locks;
pub mod measured;
pub mod reconcile;
pub mod records;
