//! The messages of a transfer, and their framing: a length in four bytes, and then the message in postcard's format.

use crate::storage::backend::Notes;
use crate::storage::copy::interruption;
use crate::storage::copy::walker::Standing;
use crate::types::Backend;
use aws_lc_rs::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;

/// Raised at any change to the messages. Agents of two versions do not talk, and the transfer waits for the upgrade.
pub const VERSION: u32 = 3;
/// More than the longest message that a sender makes, which has an extended attribute of 64Ki.
const LONGEST_MESSAGE: usize = 128 << 10;
/// The most that one `Data` carries.
pub const CHUNK: u64 = 256 << 10;
/// What one digest stands for. It is a page of PostgreSQL's, whose changes are scattered.
pub const BLOCK: u64 = 8 << 10;
/// The most that one `Compare` asks about.
pub const WINDOW: u64 = 2048 * BLOCK;
/// Shorter writes are gathered up to twice this.
const SHORT_WRITE: usize = 32 << 10;
pub const MOST_NAMES: usize = 256;

pub type Digest = [u8; 32];

pub fn digest_of(block: &[u8]) -> Digest {
    let mut sum = Digest::default();
    sum.copy_from_slice(digest(&SHA256, block).as_ref());
    sum
}

pub fn block_digests(chunk: &[u8]) -> impl Iterator<Item = Digest> {
    chunk.chunks(BLOCK as usize).map(digest_of)
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Special {
    Symlink(CString),
    Node { mode: u32, device: u64 },
}

/// A part of a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub offset: u64,
    pub length: u64,
}

impl Stretch {
    pub fn of(range: &Range<u64>) -> Self {
        Self {
            offset: range.start,
            length: range.end - range.start,
        }
    }

    /// Checks that it lies inside its file, and is no longer than its kind may be.
    pub fn check(self, longest: u64, file_length: u64) -> io::Result<Range<u64>> {
        let Self { offset, length } = self;
        match offset.checked_add(length) {
            Some(end) if end <= file_length && (1..=longest).contains(&length) => Ok(offset..end),
            _ => Err(malformed(format!(
                "{length} bytes at {offset}, for a file of {file_length}"
            ))),
        }
    }
}

/// What a sender says of a name.
#[derive(Debug, Serialize, Deserialize)]
pub enum Item {
    /// Its entries follow, and then its attributes. Without `known`, the receiver first says how it stands, and has
    /// the sender check its names.
    Directory {
        identity: (u64, u64),
        is_no_cow: bool,
        known: Option<Standing>,
    },
    /// Its content follows, and then its attributes. With `updates`, the receiver first says what it has kept.
    File {
        length: u64,
        is_no_cow: bool,
        updates: bool,
    },
    /// Its attributes follow.
    Special(Special),
    /// A write is stamped when it begins, so one that took long can have left a file longer than the pass that read it.
    Unchanged {
        length: u64,
    },
    Removed,
    /// The receiver says whether this pass has brought that file, and if so gives it this name too.
    LinkTo((u64, u64)),
    /// It is the first name of that file.
    FirstNameOf((u64, u64)),
}

/// From the sender.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Version(u32),
    /// Any number of `Hold`, `Put` and `Prune` follow, and then the root's entry.
    BeginPass {
        is_last: bool,
    },
    EndPass {
        entries: u64,
    },
    Entry(CString, Item),
    /// For each of the receiver's names, whether the source lacks it.
    Gone(Vec<bool>),
    /// The bytes follow, unframed.
    Data(Stretch),
    Hole(Stretch),
    Compare(Stretch),
    /// Attributes are an `Owner`, any number of `Extended`, and a `ModeAndTimes`.
    Owner {
        user: u32,
        group: u32,
    },
    Extended {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    ModeAndTimes {
        mode: u32,
        accessed: (i64, u32),
        modified: (i64, u32),
    },
    /// These two may come between any others.
    Progress {
        done: u64,
        total: u64,
        is_caught_up: bool,
    },
    Failed(String),
    Finish(Summary),
    /// These three are the calls of `renames::Target`. The last is answered as a directory's entry is.
    Hold {
        from: Vec<CString>,
        number: u32,
    },
    Put {
        number: u32,
        to: Vec<CString>,
    },
    Prune(Vec<CString>),
}

/// What the source's record and directory said after the last pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub size: u64,
    pub backend: Backend,
    pub resize_due: bool,
    pub notes: Notes,
    pub pause_millis: u64,
}

/// From the receiver, and only when the sender waits for one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Standing(Standing),
    /// An empty list is the last.
    Names(Vec<CString>),
    /// The length of the old file, if there is one to update.
    Kept(Option<u64>),
    Digests(Vec<Digest>),
    Linked(bool),
    PassSynced,
}

pub fn malformed(what: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the other agent sent {what}"))
}

pub fn unexpected() -> io::Error {
    malformed("a message out of turn")
}

fn broken(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => interruption("the other agent closed the connection"),
        _ => interruption(format!("the connection broke: {error}")),
    }
}

pub struct Wire<S> {
    stream: S,
    unsent: Vec<u8>,
    frame: Vec<u8>,
}

impl<S: Read + Write> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            unsent: Vec::new(),
            frame: Vec::new(),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.frame.clear();
        postcard::to_io(message, &mut self.frame).map_err(io::Error::other)?;
        self.unsent.extend_from_slice(&(self.frame.len() as u32).to_be_bytes());
        self.unsent.extend_from_slice(&self.frame);
        self.flush_if_full()
    }

    pub fn send_unframed(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() > SHORT_WRITE {
            self.flush()?;
            return self.stream.write_all(bytes).map_err(broken);
        }
        self.unsent.extend_from_slice(bytes);
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.unsent.len() > 2 * SHORT_WRITE {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.unsent).map_err(broken)?;
        self.unsent.clear();
        self.stream.flush().map_err(broken)
    }

    /// For a connection that is about to be idle. All must have been flushed.
    pub fn release_buffers(&mut self) {
        self.unsent.shrink_to_fit();
        self.frame = Vec::new();
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        if !self.unsent.is_empty() {
            self.flush()?;
        }
        let mut length = [0; 4];
        self.receive_unframed(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LONGEST_MESSAGE {
            return Err(malformed(format!("a message of {length} bytes")));
        }
        self.frame.resize(length, 0);
        self.stream.read_exact(&mut self.frame).map_err(broken)?;
        postcard::from_bytes(&self.frame).map_err(|error| malformed(format!("a message that cannot be read: {error}")))
    }

    pub fn receive_unframed(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.stream.read_exact(buffer).map_err(broken)
    }
}

pub fn check_trail(trail: &[CString]) -> io::Result<&[CString]> {
    if trail.len() > crate::storage::walk::DEEPEST + 1 {
        return Err(malformed("a path that is nested too deep"));
    }
    trail.iter().try_for_each(check_name).map(|()| trail)
}

/// Refuses all but one entry's name, so that nothing can be reached outside the directory at hand.
pub fn check_name(name: &CString) -> io::Result<()> {
    match name.to_bytes() {
        b"" | b"." | b".." => Err(malformed("a name that no file can have")),
        bytes if bytes.len() > 255 || bytes.contains(&b'/') => Err(malformed("a name that no file can have")),
        _ => Ok(()),
    }
}
