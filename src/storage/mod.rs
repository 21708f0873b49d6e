//! The disk format and the backends. Nothing here knows of Kubernetes. docs/disk-format.md describes the layout.

pub mod backend;
#[cfg(target_os = "linux")]
pub mod copy;
mod fs;
mod layout;
#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(target_os = "linux")]
pub mod pristine;
#[cfg(target_os = "linux")]
pub mod quota;
mod record;
mod record_v2;
#[cfg(target_os = "linux")]
pub mod subvolume;
#[cfg(test)]
mod tests;
pub mod walk;

pub use fs::{Fs, RealFs, Space};
pub use layout::{Disk, Entry, Listing};
pub use record::{Record, Stamp};
