//! Keeps the standbys of some volumes at one instant after another, over one stream.
//!
//! ```text
//! volume ──pause──▶ mirror ──stream──▶ spool ──when all of a round is there──▶ standby
//! ```
//!
//! Each arrow is the same copy in passes as any other. Where blocks can be shared, a mirror and a spool take only the room
//! of what has changed.

mod inbox;
mod outbox;
mod scrub;
pub mod spool;

use super::remote::Summary;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::rc::Rc;

pub use super::since::Since;
pub use inbox::{Inbox, News};
pub use outbox::{Mirrored, Outbox};

/// From the primary. The standby answers each with `Received`.
#[derive(Serialize, Deserialize)]
enum Notice {
    /// The last round is still what the volumes have.
    Unchanged(Currency),
    /// A pass for each volume follows.
    Round(Currency, Vec<Summary>),
    /// Why there is no round.
    Delayed(String),
    /// Some of `scrub::Check` follow.
    Scrub,
}

/// What a standby is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Currency {
    /// All that was written until then, by the primary's clock.
    pub as_of: Timestamp,
    /// The volumes were fenced for their standbys before that, so nothing more will be written.
    pub is_final: bool,
}

#[derive(Serialize, Deserialize)]
struct Received;

/// A stream that several take turns on. None of them reads ahead.
struct Shared<S>(Rc<RefCell<S>>);

impl<S> Shared<S> {
    fn new(stream: S) -> Self {
        Self(Rc::new(RefCell::new(stream)))
    }

    fn share(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Read> Read for Shared<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(buffer)
    }
}

impl<S: Write> Write for Shared<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.borrow_mut().flush()
    }
}

/// The first message. Both ends must be of one release, and mean the same volumes in the same order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Greeting {
    version: u32,
    volumes: Vec<crate::types::VolumeId>,
}

impl Greeting {
    fn of(volumes: impl Iterator<Item = crate::types::VolumeId>) -> Self {
        Self {
            version: super::remote::wire::VERSION,
            volumes: volumes.collect(),
        }
    }
}
