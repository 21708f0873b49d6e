//! The source's side: a sink that says what the receiver must change.

use super::bases::Bases;
use super::wire::{self, Answer, Item, Message, Special, Summary, Wire, unexpected};
use crate::storage::copy::attributes::{self, Inode};
use crate::storage::copy::place::{self, Place};
use crate::storage::copy::renames::Target;
use crate::storage::copy::since::Since;
use crate::storage::copy::walker::{Change, Directory, Sink, Standing, Walker, Written};
use crate::storage::copy::{Passes, Watch, content, held};
use crate::storage::walk::{self, DirEntry};
use crate::types::Bytes;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, FileType, Stat};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A source that is itself a copy of one instant, and is brought to another before the next pass.
#[derive(Clone, Copy)]
pub struct Still<'a> {
    pub taken: Since,
    pub written: Option<&'a Written>,
    /// If each instant is a snapshot of btrfs's: the directory that has the last one's source, or would have.
    pub earlier: Option<&'a Path>,
}

pub struct Sender<S> {
    wire: Wire<S>,
    walker: Walker,
    total: Bytes,
    bases: Option<Bases>,
    /// Whether another pass would shorten the last one but little.
    pub is_caught_up: bool,
}

impl<S: Read + Write> Sender<S> {
    /// The source is a directory or a file.
    pub fn new(stream: S, source: &Path) -> Self {
        Self {
            wire: Wire::new(stream),
            walker: Walker::new(source),
            total: Bytes::ZERO,
            bases: None,
            is_caught_up: false,
        }
    }

    pub fn greet(&mut self) -> io::Result<()> {
        self.wire.send(&Message::Version(wire::VERSION))?;
        self.total = held::to_copy(self.walker.source())?;
        Ok(())
    }

    /// From the next pass on, keeps reflinked clones of large files in this empty directory, if its filesystem can.
    pub fn keep_bases(&mut self, dir: Option<&Path>) -> io::Result<()> {
        self.bases = dir
            .map(|dir| Bases::new(self.walker.source(), dir))
            .transpose()?
            .flatten();
        Ok(())
    }

    /// Shows that it is still there, between passes.
    pub fn rest(&mut self) -> io::Result<()> {
        report(&mut self.wire, self.total, self.total, self.is_caught_up)
    }

    /// Only this makes the copy count.
    pub fn finish(&mut self, summary: Summary) -> io::Result<()> {
        self.wire.send(&Message::Finish(summary))?;
        self.wire.flush()
    }

    /// Tells the receiver that trying again would not help.
    pub fn give_up(&mut self, why: &io::Error) {
        let _ = self
            .wire
            .send(&Message::Failed(why.to_string()))
            .and_then(|()| self.wire.flush());
    }

    /// It ends when the receiver has synced what it got.
    pub fn send_instant(&mut self, still: Still, watch: Watch) -> io::Result<()> {
        if still.earlier.is_some() {
            self.walker.ignore_devices();
        }
        self.pass(false, Some(still), watch)?;
        self.wire.release_buffers();
        self.await_sync()
    }

    fn await_sync(&mut self) -> io::Result<()> {
        match self.wire.receive()? {
            Answer::PassSynced => Ok(()),
            _ => Err(unexpected()),
        }
    }

    fn pass(&mut self, is_live: bool, still: Option<Still>, watch: Watch) -> io::Result<()> {
        let is_last = !is_live && still.is_none();
        self.wire.send(&Message::BeginPass { is_last })?;
        let mut sink = RemoteSink {
            wire: &mut self.wire,
            bases: self.bases.as_ref(),
            is_live,
            still,
            was_renamed: false,
            watch,
            buffer: Vec::new(),
            done: Bytes::ZERO,
            total: self.total,
            is_caught_up: self.is_caught_up,
            reported_at: Instant::now(),
        };
        let entries = match still {
            Some(still) => self.walker.still_pass(&mut sink, still.taken, still.written)?,
            None => self.walker.pass(&mut sink, is_live)?,
        };
        self.total = sink.done;
        if let Some(bases) = self.bases.as_mut().filter(|_| !is_last) {
            bases.end_pass()?;
        }
        self.wire.send(&Message::EndPass { entries })?;
        self.wire.flush()
    }
}

/// `watch` is told of the bytes that are sent.
impl<S: Read + Write> Passes for Sender<S> {
    /// It ends when the receiver has synced what it got.
    fn live_pass(&mut self, watch: Watch) -> io::Result<()> {
        self.pass(true, None, watch)?;
        self.await_sync()
    }

    fn last_pass(&mut self, watch: Watch) -> io::Result<()> {
        self.pass(false, None, watch)
    }
}

fn report<S: Read + Write>(wire: &mut Wire<S>, done: Bytes, total: Bytes, is_caught_up: bool) -> io::Result<()> {
    wire.send(&Message::Progress {
        done: done.get(),
        total: total.max(done).get(),
        is_caught_up,
    })?;
    wire.flush()
}

pub struct RemoteSink<'p, S> {
    pub wire: &'p mut Wire<S>,
    pub bases: Option<&'p Bases>,
    pub is_live: bool,
    pub still: Option<Still<'p>>,
    /// Whether the receiver's file of the name at hand had another path in the last pass.
    pub was_renamed: bool,
    watch: Watch<'p>,
    pub buffer: Vec<u8>,
    /// How much of the source has been dealt with.
    pub done: Bytes,
    total: Bytes,
    is_caught_up: bool,
    reported_at: Instant,
}

impl<S: Read + Write> Sink for RemoteSink<'_, S> {
    fn rename_target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn tick(&mut self) -> io::Result<()> {
        self.note_sent(0)
    }

    fn enter(&mut self, name: &CStr, source: &OwnedFd, stat: &Stat, known: Option<Standing>) -> io::Result<Standing> {
        let is_new_snapshot = self.still.is_some_and(|still| still.earlier.is_some());
        let item = Item::Directory {
            identity: (if is_new_snapshot { 0 } else { stat.st_dev }, stat.st_ino),
            is_no_cow: attributes::is_no_cow(source),
            known,
        };
        self.say(name, item)?;
        known.map_or_else(|| self.ask_about(source), Ok)
    }

    fn leave(&mut self, source: &OwnedFd, stat: &Stat) -> io::Result<()> {
        self.attributes(Inode::Open(source.as_fd()), stat)
    }

    fn visit(&mut self, parent: &Directory, entry: &DirEntry, change: Change) -> io::Result<()> {
        self.was_renamed = change.was_renamed;
        let Some(bases) = self.bases.filter(|_| Bases::is_worth_one(entry.stat)) else {
            return Ok(());
        };
        let key = parent.key_of(entry.name);
        if change.was_renamed {
            bases.forget(&key)?;
        }
        bases.visit(&key, change.is_unchanged && entry.stat.st_nlink == 1)
    }

    fn link(&mut self, entry: &DirEntry) -> io::Result<bool> {
        self.say(entry.name, Item::LinkTo(entry.identity()))?;
        match self.wire.receive()? {
            Answer::Linked(is_linked) => Ok(is_linked),
            _ => Err(unexpected()),
        }
    }

    fn note_first_name(&mut self, entry: &DirEntry) -> io::Result<()> {
        self.say(entry.name, Item::FirstNameOf(entry.identity()))
    }

    fn keep(&mut self, entry: &DirEntry) -> io::Result<bool> {
        let length = entry.stat.st_size.unsigned_abs();
        self.done += place::room_of(entry.stat);
        self.say(entry.name, Item::Unchanged { length }).map(|()| true)
    }

    fn file(&mut self, parent: &Directory, entry: &DirEntry, file: &File) -> io::Result<bool> {
        let done = self.done + place::room_of(entry.stat);
        content::await_writes(file);
        let stat = fs::fstat(file)?;
        self.send_file(parent, entry.name, file, &stat)?;
        self.done = done;
        self.attributes(Inode::Open(file.as_fd()), &stat).map(|()| true)
    }

    fn special(&mut self, entry: &DirEntry) -> io::Result<bool> {
        let special = match entry.kind() {
            FileType::Symlink => Special::Symlink(fs::readlinkat(entry.parent, entry.name, Vec::new())?),
            _ => Special::Node {
                mode: entry.stat.st_mode,
                device: entry.stat.st_rdev,
            },
        };
        self.say(entry.name, Item::Special(special))?;
        let path = walk::path_in(entry.parent, entry.name);
        self.attributes(Inode::Special(&path, entry.kind()), entry.stat)
            .map(|()| true)
    }

    fn remove(&mut self, name: &CStr) -> io::Result<()> {
        self.say(name, Item::Removed)
    }
}

impl<S: Read + Write> RemoteSink<'_, S> {
    pub fn say(&mut self, name: &CStr, item: Item) -> io::Result<()> {
        self.wire.send(&Message::Entry(name.into(), item))
    }

    /// Comes between two messages, and after each `Data`.
    pub fn note_sent(&mut self, sent: u64) -> io::Result<()> {
        if self.reported_at.elapsed() > PROGRESS_INTERVAL {
            self.reported_at = Instant::now();
            report(self.wire, self.done, self.total, self.is_caught_up)?;
        }
        (self.watch)(Bytes::new(sent))
    }

    fn attributes(&mut self, inode: Inode, stat: &Stat) -> io::Result<()> {
        let wire = &mut *self.wire;
        wire.send(&Message::Owner {
            user: stat.st_uid,
            group: stat.st_gid,
        })?;
        match inode.each_extended(|name, value| {
            wire.send(&Message::Extended {
                name: name.into(),
                value,
            })
        }) {
            // Its directory has changed with it, so the next pass looks again.
            Err(error) if self.is_live && place::was_replaced(&error) => {}
            other => other?,
        }
        wire.send(&Message::ModeAndTimes {
            mode: stat.st_mode,
            accessed: (stat.st_atime, stat.st_atime_nsec as u32),
            modified: (stat.st_mtime, stat.st_mtime_nsec as u32),
        })
    }

    /// Learns what the receiver has in a directory's place, and tells it which of its names are gone.
    fn ask_about(&mut self, dir: &OwnedFd) -> io::Result<Standing> {
        let Answer::Standing(standing) = self.wire.receive()? else {
            return Err(unexpected());
        };
        loop {
            let Answer::Names(names) = self.wire.receive()? else {
                return Err(unexpected());
            };
            if names.is_empty() {
                return Ok(standing);
            }
            let mut gone = Vec::new();
            for name in &names {
                wire::check_name(name)?;
                gone.push(Place::new(dir, name).stat()?.is_none());
            }
            self.wire.send(&Message::Gone(gone))?;
            self.note_sent(0)?;
        }
    }
}

impl<S: Read + Write> Target for RemoteSink<'_, S> {
    fn hold(&mut self, from: &[CString], number: u32) -> io::Result<()> {
        self.wire.send(&Message::Hold {
            from: from.into(),
            number,
        })
    }

    fn put(&mut self, number: u32, to: &[CString]) -> io::Result<()> {
        self.wire.send(&Message::Put { number, to: to.into() })
    }

    fn prune(&mut self, at: &[CString], source: &OwnedFd) -> io::Result<bool> {
        self.wire.send(&Message::Prune(at.into()))?;
        Ok(self.ask_about(source)? != Standing::Empty)
    }
}
