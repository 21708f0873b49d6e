//! The disk format and the backends. Nothing here knows of Kubernetes. docs/disk-format.md describes the layout.

mod fs;
mod layout;
#[cfg(target_os = "linux")]
pub mod linux;
mod record;
#[cfg(test)]
mod tests;
pub mod walk;

pub use fs::{Fs, RealFs, Space};
pub use layout::{Disk, Entry, Listing};
pub use record::{Record, Stamp};
