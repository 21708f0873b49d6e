//! The commands that copy, replace and erase data. Each makes an object and follows it.

pub mod backup;
pub mod backup_files;
pub mod convert;
pub mod failover;
pub mod follow;
pub mod import;
pub mod purge;
pub mod restore;
pub mod rollback;
pub mod selection;
pub mod snapshot;
