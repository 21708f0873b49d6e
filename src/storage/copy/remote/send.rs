//! The source's side: walks the tree, and says what the receiver must change.

use super::bases::Bases;
use super::wire::{self, Answer, Item, Message, Special, Standing, Summary, Wire, unexpected};
use crate::storage::copy::attributes::{self, Inode};
use crate::storage::copy::place::{self, Place};
use crate::storage::copy::renames::{Target, Tracker};
use crate::storage::copy::{PassStart, Watch, content, held, parent_of};
use crate::storage::walk::{self, DirEntry};
use crate::types::{Bytes, digest};
use jiff::Timestamp;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, Dir, FileType, Stat};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Sender<S> {
    wire: Wire<S>,
    source: PathBuf,
    total: Bytes,
    last_pass: Option<PassStart>,
    bases: Option<Bases>,
    tracker: Tracker,
    /// Whether another pass would shorten the last one but little.
    pub is_caught_up: bool,
}

impl<S: Read + Write> Sender<S> {
    /// The source is a directory or a file.
    pub fn new(stream: S, source: &Path) -> Self {
        Self {
            wire: Wire::new(stream),
            source: source.into(),
            total: Bytes::ZERO,
            last_pass: None,
            bases: None,
            tracker: Tracker::default(),
            is_caught_up: false,
        }
    }

    pub fn greet(&mut self) -> io::Result<()> {
        self.wire.send(&Message::Version(wire::VERSION))?;
        self.total = held::to_copy(&self.source)?;
        Ok(())
    }

    /// From the next pass on, keeps reflinked clones of large files in this empty directory, if its filesystem can.
    pub fn keep_bases(&mut self, dir: Option<&Path>) -> io::Result<()> {
        self.bases = dir.map(|dir| Bases::new(&self.source, dir)).transpose()?.flatten();
        Ok(())
    }

    /// Sends what it can of a source that is changing, and waits until the receiver has synced that. `watch` is told
    /// of the bytes that are sent.
    pub fn live_pass(&mut self, watch: Watch) -> io::Result<()> {
        let began = PassStart::now(&self.source)?;
        self.pass(true, watch)?;
        match self.wire.receive()? {
            Answer::PassSynced => self.last_pass = Some(began),
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    /// Makes the copy equal to a source that nobody writes to.
    pub fn last_pass(&mut self, watch: Watch) -> io::Result<()> {
        self.pass(false, watch)
    }

    /// Shows that it is still there, between passes.
    pub fn rest(&mut self) -> io::Result<()> {
        self.tell_progress(self.total)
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

    fn tell_progress(&mut self, done: Bytes) -> io::Result<()> {
        self.wire.send(&Message::Progress {
            done: done.get(),
            total: self.total.max(done).get(),
            is_caught_up: self.is_caught_up,
        })?;
        self.wire.flush()
    }

    fn pass(&mut self, is_live: bool, watch: Watch) -> io::Result<()> {
        self.wire.send(&Message::BeginPass { is_last: !is_live })?;
        let (parent, name) = (File::open(parent_of(&self.source)?)?, place::name_of(&self.source)?);
        let root = Directory {
            handle: parent.as_fd(),
            standing: Standing::Stale,
            key: String::new(),
            depth: 0,
        };
        let trusted_before = PassStart::trusted_before(self.last_pass, &self.source)?;
        let mut pass = Pass {
            sender: self,
            is_live,
            trusted_before,
            watch,
            buffer: Vec::new(),
            entries: 0,
            done: Bytes::ZERO,
            told: Instant::now(),
        };
        let (source, mut tracker) = (pass.sender.source.clone(), std::mem::take(&mut pass.sender.tracker));
        tracker.begin_pass(&source, trusted_before, &mut pass)?;
        pass.sender.tracker = tracker;
        let stat = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_file = place::kind_of(&stat) == FileType::RegularFile;
        // No tenant can put another file in the root's place.
        let standing = if is_file && trusted_before.is_some() {
            Standing::Mirrored
        } else {
            Standing::Stale
        };
        pass.entry(
            &Directory { standing, ..root },
            &DirEntry {
                parent: parent.as_fd(),
                name: &name,
                stat: &stat,
            },
        )?;
        let (entries, done) = (pass.entries, pass.done);
        self.total = done;
        if let Some(bases) = self.bases.as_mut().filter(|_| is_live) {
            bases.end_pass()?;
        }
        self.wire.send(&Message::EndPass { entries })?;
        self.wire.flush()
    }
}

/// A directory that a pass is in.
pub struct Directory<'a> {
    handle: BorrowedFd<'a>,
    pub standing: Standing,
    /// Stands for its path.
    key: String,
    depth: usize,
}

impl Directory<'_> {
    pub fn key_of(&self, name: &CStr) -> String {
        digest(&[&self.key, &name.to_bytes().escape_ascii().to_string()], 40)
    }
}

pub struct Pass<'p, S> {
    sender: &'p mut Sender<S>,
    pub is_live: bool,
    trusted_before: Option<Timestamp>,
    watch: Watch<'p>,
    pub buffer: Vec<u8>,
    entries: u64,
    /// How much of the source has been dealt with.
    pub done: Bytes,
    told: Instant,
}

impl<S: Read + Write> Pass<'_, S> {
    pub fn wire(&mut self) -> &mut Wire<S> {
        &mut self.sender.wire
    }

    pub fn bases(&self) -> Option<&Bases> {
        self.sender.bases.as_ref()
    }

    pub fn say(&mut self, name: &CStr, item: Item) -> io::Result<()> {
        self.wire().send(&Message::Entry(name.into(), item))
    }

    /// Comes between two messages, and after each `Data`.
    pub fn note_sent(&mut self, sent: u64) -> io::Result<()> {
        if self.told.elapsed() > PROGRESS_INTERVAL {
            self.told = Instant::now();
            self.sender.tell_progress(self.done)?;
        }
        (self.watch)(Bytes::new(sent))
    }

    fn is_unchanged(&self, parent: &Directory, stat: &Stat) -> bool {
        parent.standing == Standing::Mirrored
            && !self.sender.tracker.is_disturbed()
            && self
                .trusted_before
                .is_some_and(|time| attributes::changed_at(stat) < time)
    }

    /// Gives nothing for an entry of a live source that has been replaced. The receiver then has nothing in its place,
    /// so the next pass cannot take it for copied.
    fn unless_replaced<T>(&mut self, name: &CStr, opened: io::Result<T>) -> io::Result<Option<T>> {
        match opened {
            Err(error) if self.is_live && place::was_replaced(&error) => self.say(name, Item::Removed).map(|()| None),
            other => other.map(Some),
        }
    }

    fn entry(&mut self, parent: &Directory, entry: &DirEntry) -> io::Result<()> {
        self.note_sent(0)?;
        self.entries += 1;
        if entry.kind() == FileType::Directory {
            return self.directory(parent, entry);
        }
        let is_unchanged = self.is_unchanged(parent, entry.stat);
        let has_other_names = entry.stat.st_nlink > 1;
        if let Some(bases) = self.bases().filter(|_| Bases::is_worth_one(entry.stat)) {
            let key = parent.key_of(entry.name);
            if self.sender.tracker.was_elsewhere() {
                bases.forget(&key)?;
            }
            bases.visit(&key, is_unchanged && !has_other_names)?;
        }
        if has_other_names {
            self.say(entry.name, Item::LinkTo(entry.identity()))?;
            match self.wire().receive()? {
                Answer::Linked(true) => return Ok(()),
                Answer::Linked(false) => {}
                _ => return Err(unexpected()),
            }
        }
        let done = self.done + place::room_of(entry.stat);
        let is_there = if is_unchanged {
            self.say(
                entry.name,
                Item::Unchanged {
                    length: entry.stat.st_size.unsigned_abs(),
                },
            )
            .map(|()| true)?
        } else {
            self.leaf(parent, entry)?
        };
        self.done = done;
        if is_there && has_other_names {
            self.say(entry.name, Item::FirstNameOf(entry.identity()))?;
        }
        Ok(())
    }

    /// Returns whether it was sent.
    fn leaf(&mut self, parent: &Directory, entry: &DirEntry) -> io::Result<bool> {
        if entry.kind() == FileType::RegularFile {
            let Some(file) = self.unless_replaced(entry.name, place::open_regular(entry))? else {
                return Ok(false);
            };
            content::await_writes(&file);
            let stat = fs::fstat(&file)?;
            self.file(parent, entry.name, &file, &stat)?;
            return self.attributes(Inode::Open(file.as_fd()), &stat).map(|()| true);
        }
        let special = match entry.kind() {
            FileType::Symlink => fs::readlinkat(entry.parent, entry.name, Vec::new()).map(Special::Symlink),
            _ => Ok(Special::Node {
                mode: entry.stat.st_mode,
                device: entry.stat.st_rdev,
            }),
        };
        let Some(special) = self.unless_replaced(entry.name, special.map_err(io::Error::from))? else {
            return Ok(false);
        };
        self.say(entry.name, Item::Special(special))?;
        let path = walk::path_in(entry.parent, entry.name);
        self.attributes(Inode::Special(&path, entry.kind()), entry.stat)
            .map(|()| true)
    }

    fn attributes(&mut self, inode: Inode, stat: &Stat) -> io::Result<()> {
        let wire = &mut self.sender.wire;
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

    fn directory(&mut self, parent: &Directory, entry: &DirEntry) -> io::Result<()> {
        let Some((dir, stat)) = self.unless_replaced(entry.name, place::open_directory(entry, parent.depth))? else {
            return Ok(());
        };
        // A directory that is renamed changes too.
        let is_known = parent.standing == Standing::Empty || self.is_unchanged(parent, &stat);
        let known = is_known.then_some(parent.standing);
        let item = Item::Directory {
            identity: (stat.st_dev, stat.st_ino),
            is_no_cow: attributes::is_no_cow(&dir),
            known,
        };
        self.say(entry.name, item)?;
        let standing = match known {
            Some(standing) => standing,
            None => self.ask_about(&dir)?,
        };
        let this = Directory {
            handle: dir.as_fd(),
            standing,
            key: parent.key_of(entry.name),
            depth: parent.depth + 1,
        };
        for listed in Dir::read_from(&dir)? {
            let listed = listed?;
            if place::is_real(listed.file_name()) {
                self.child(&this, listed.file_name())?;
            }
        }
        self.attributes(Inode::Open(dir.as_fd()), &stat)
    }

    fn child(&mut self, parent: &Directory, name: &CStr) -> io::Result<()> {
        self.sender.tracker.enter(name);
        let sent = self.send_child(parent, name);
        let sent = sent.map_err(|error| self.sender.tracker.explain(error))?;
        self.sender.tracker.leave(sent.as_ref());
        Ok(())
    }

    /// Returns the entry, unless it is left for the next pass.
    fn send_child(&mut self, parent: &Directory, name: &CStr) -> io::Result<Option<Stat>> {
        let stat = fs::statat(parent.handle, name, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from);
        let Some(stat) = self.unless_replaced(name, stat)? else {
            return Ok(None);
        };
        if self.is_live && self.sender.tracker.has_copied(&stat) {
            return self.say(name, Item::Removed).map(|()| None);
        }
        let entry = DirEntry {
            parent: parent.handle,
            name,
            stat: &stat,
        };
        self.entry(parent, &entry).map(|()| Some(stat))
    }

    /// Learns what the receiver has in a directory's place, and tells it which of its names are gone.
    fn ask_about(&mut self, dir: &OwnedFd) -> io::Result<Standing> {
        let Answer::Standing(standing) = self.wire().receive()? else {
            return Err(unexpected());
        };
        loop {
            let Answer::Names(names) = self.wire().receive()? else {
                return Err(unexpected());
            };
            if names.is_empty() {
                return Ok(standing);
            }
            let mut gone = Vec::new();
            for name in &names {
                wire::check_name(name)?;
                gone.push(
                    Place {
                        parent: dir.as_fd(),
                        name,
                    }
                    .stat()?
                    .is_none(),
                );
            }
            self.wire().send(&Message::Gone(gone))?;
            self.note_sent(0)?;
        }
    }
}

impl<S: Read + Write> Target for Pass<'_, S> {
    fn hold(&mut self, from: &[CString], number: u32) -> io::Result<()> {
        self.wire().send(&Message::Hold {
            from: from.into(),
            number,
        })
    }

    fn put(&mut self, number: u32, to: &[CString]) -> io::Result<()> {
        self.wire().send(&Message::Put { number, to: to.into() })
    }

    fn prune(&mut self, at: &[CString], source: &OwnedFd) -> io::Result<bool> {
        self.wire().send(&Message::Prune(at.into()))?;
        Ok(self.ask_about(source)? != Standing::Empty)
    }
}
