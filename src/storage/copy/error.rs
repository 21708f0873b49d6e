//! The ways in which a copy fails that its callers act on. They travel inside an `io::Error`, beside the kernel's own.

use crate::types::Bytes;
use std::fmt::Display;
use std::io;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CopyError {
    /// It could not begin, and paused nobody, so it can be tried again.
    #[error("{0}")]
    NotYet(String),
    /// A new connection may not have this failure.
    #[error("{0}")]
    Interrupted(String),
    #[error("its source holds more than the room that is set aside for it")]
    OutOfRoom,
    /// What each snapshot of a group would have added to its store.
    #[error("it needs more room than was set aside for it")]
    NeedsRoom(Vec<Bytes>),
}

impl CopyError {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl From<CopyError> for io::Error {
    fn from(error: CopyError) -> Self {
        Self::other(error)
    }
}

pub fn not_yet(cause: impl Display) -> io::Error {
    CopyError::NotYet(cause.to_string()).into()
}

pub fn interruption(cause: impl Display) -> io::Error {
    CopyError::Interrupted(cause.to_string()).into()
}

pub fn is_interruption(error: &io::Error) -> bool {
    matches!(CopyError::of(error), Some(CopyError::Interrupted(_)))
}
