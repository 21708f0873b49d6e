//! The same copy in passes, with a stream between the source and the copy. `wire` has the messages.
//!
//! The sender walks, and asks only where it cannot know what the receiver has: about a directory that has changed, a
//! large file that has, and a file with several names. A new connection trusts nothing of an old one and compares all
//! that is there, so neither side keeps a note that a crash could make untrue.

mod bases;
mod receive;
mod receive_file;
mod send;
mod send_file;
#[cfg(test)]
mod tests;
pub(super) mod wire;

pub use receive::{Receiver, Report};
pub use send::{Sender, Still};
pub use wire::{Summary, Wire};
