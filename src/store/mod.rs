//! The disk format and the backends. Nothing here knows of Kubernetes. docs/disk-format.md describes the layout.

mod disk;
mod format;
mod fs;
mod options;
pub mod superblock;
#[cfg(test)]
mod tests;
pub mod tree;

#[cfg(target_os = "linux")]
mod acl;
#[cfg(target_os = "linux")]
pub mod image;
#[cfg(target_os = "linux")]
pub mod import;
#[cfg(target_os = "linux")]
mod loops;
#[cfg(target_os = "linux")]
pub mod mount;
#[cfg(target_os = "linux")]
pub mod ownership;

pub use disk::{Disk, Entry, Listing};
pub use format::{Record, Stamp};
pub use fs::{Fs, RealFs, Space};
pub use options::MountOptions;
