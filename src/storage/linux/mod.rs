//! What the backends ask of Linux.

pub mod acl;
pub mod copy;
pub mod ext4;
pub mod loop_device;
pub mod mount;
pub mod mountinfo;
pub mod ownership;
pub mod superblock;
