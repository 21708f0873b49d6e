//! The copy's side. It believes nothing: each name is one entry of an open directory, no link is followed, each length
//! has a limit, and so has the whole.

use super::wire::{self, Answer, Item, Message, Special, Summary, Wire, malformed, unexpected};
use crate::storage::copy::attributes::{self, Inode};
use crate::storage::copy::place::{self, Links, Place};
use crate::storage::copy::renames::{Rearranger, Target, Trail};
use crate::storage::copy::walker::Standing;
use crate::storage::copy::{CopyError, interruption, is_interruption, renames};
use crate::storage::copy::{check_and_sync, held, parent_of};
use crate::storage::walk::{self, open_dir};
use crate::types::{Bytes, VolumeId};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, CWD, FileType, Mode, Stat, Timespec, Timestamps};
use std::ffi::CString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

/// The most that is kept of the sender's account of a failure.
const LONGEST_CAUSE: usize = 500;

/// How far the sender says that it has come in its present pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    pub done: Bytes,
    pub total: Bytes,
    pub is_caught_up: bool,
}

pub struct Receiver<'r, S> {
    pub(super) wire: Wire<S>,
    copy: PathBuf,
    /// The most that its files may take. More fails with `CopyError::OutOfRoom`.
    pub room: Bytes,
    /// By the files that this pass has come across.
    pub(super) taken: Bytes,
    /// Tells the marks on directories from those of an earlier connection.
    connection: VolumeId,
    passes: u64,
    is_last_pass: bool,
    /// The entry at hand. It stays at the one that failed.
    trail: Trail,
    pub(super) buffer: Vec<u8>,
    /// It stops the transfer by failing.
    watch: &'r mut dyn FnMut(Report) -> io::Result<()>,
}

impl<'r, S: Read + Write> Receiver<'r, S> {
    /// The copy's parent must exist, and be out of every tenant's reach. The copy may be there in part.
    pub fn new(
        stream: S,
        copy: &Path,
        room: Bytes,
        watch: &'r mut dyn FnMut(Report) -> io::Result<()>,
    ) -> io::Result<Self> {
        Ok(Self {
            wire: Wire::new(stream),
            copy: copy.into(),
            room,
            taken: Bytes::ZERO,
            connection: VolumeId::random()?,
            passes: 0,
            is_last_pass: false,
            trail: Trail::new(),
            buffer: Vec::new(),
            watch,
        })
    }

    /// Takes passes up to the last one. The copy is then checked and durable.
    pub fn run(mut self, is_directory: bool) -> io::Result<Summary> {
        let home = open_dir(CWD, parent_of(&self.copy)?)?;
        let outcome = self.take_passes(&home, is_directory);
        // The next connection would compare what is in the cache, and never hear that it failed to reach the disk.
        if outcome.as_ref().is_err_and(is_interruption) && self.passes > 0 {
            fs::syncfs(&home)?;
        }
        outcome.map_err(|error| renames::at(&self.trail, error))
    }

    fn take_passes(&mut self, home: &OwnedFd, is_directory: bool) -> io::Result<Summary> {
        match self.next()? {
            Message::Version(wire::VERSION) => {}
            Message::Version(_) => return Err(interruption("the two agents are of different releases")),
            _ => return Err(unexpected()),
        }
        loop {
            let entries = self.pass(home, is_directory)?;
            if self.is_last_pass {
                let Message::Finish(summary) = self.next()? else {
                    return Err(unexpected());
                };
                return check_and_sync(&self.copy, entries, home).map(|()| summary);
            }
            // A pass counts only what it names, and may have left what a rename took out of its way.
            if held::to_copy(&self.copy)? > self.room + self.room + self.room {
                return Err(CopyError::OutOfRoom.into());
            }
            fs::syncfs(home)?;
            self.wire.send(&Answer::PassSynced)?;
        }
    }

    /// Takes what `Sender::send_instant` sends. The copy is then checked and durable. `home` is the copy's parent, which
    /// has been open since before the first.
    pub fn take_instant(&mut self, home: &OwnedFd, is_directory: bool) -> io::Result<()> {
        let entries = self.pass(home, is_directory);
        let entries = entries.map_err(|error| renames::at(&self.trail, error))?;
        if self.is_last_pass {
            return Err(unexpected());
        }
        check_and_sync(&self.copy, entries, home)?;
        self.buffer = Vec::new();
        self.wire.send(&Answer::PassSynced)?;
        self.wire.flush().map(|()| self.wire.release_buffers())
    }

    pub(super) fn next(&mut self) -> io::Result<Message> {
        loop {
            match self.wire.receive()? {
                Message::Progress {
                    done,
                    total,
                    is_caught_up,
                } => {
                    (self.watch)(Report {
                        done: Bytes::new(done),
                        total: Bytes::new(total),
                        is_caught_up,
                    })?;
                }
                Message::Failed(why) => {
                    let why: String = why.chars().take(LONGEST_CAUSE).collect();
                    return Err(io::Error::other(format!("its source cannot be read: {why}")));
                }
                other => return Ok(other),
            }
        }
    }

    pub(super) fn check_room(&self, more: Bytes) -> io::Result<()> {
        if self.taken + more > self.room {
            Err(CopyError::OutOfRoom.into())
        } else {
            Ok(())
        }
    }

    /// Returns how many entries the sender came across.
    fn pass(&mut self, home: &OwnedFd, is_directory: bool) -> io::Result<u64> {
        let Message::BeginPass { is_last } = self.next()? else {
            return Err(unexpected());
        };
        (self.is_last_pass, self.taken, self.passes) = (is_last, Bytes::ZERO, self.passes + 1);
        let links = Links::new(&self.copy)?;
        let root = match self.rearrange()? {
            Message::Entry(_, item @ Item::Directory { .. }) if is_directory => item,
            Message::Entry(_, item @ (Item::File { .. } | Item::Unchanged { .. })) if !is_directory => item,
            _ => return Err(malformed("data of another backend")),
        };
        let name = place::name_of(&self.copy)?;
        self.entry(Place::new(home, &name), root, &links, 0)?;
        Links::remove(&self.copy)?;
        match self.next()? {
            Message::EndPass { entries } => Ok(entries),
            _ => Err(unexpected()),
        }
    }

    /// Follows the source's renames and removals. Returns the first message that is about something else.
    fn rearrange(&mut self) -> io::Result<Message> {
        let mut copy = Rearranger::new(&self.copy);
        loop {
            match self.next()? {
                Message::Hold { from, number } => copy.hold(wire::check_trail(&from)?, number)?,
                Message::Put { number, to } => copy.put(number, wire::check_trail(&to)?)?,
                Message::Prune(at) => match copy.directory(wire::check_trail(&at)?) {
                    Some(dir) => {
                        self.wire.send(&Answer::Standing(Standing::Stale))?;
                        self.remove_what_is_gone(&dir)?;
                    }
                    None => {
                        self.wire.send(&Answer::Standing(Standing::Empty))?;
                        self.wire.send(&Answer::Names(Vec::new()))?;
                    }
                },
                other => return copy.finish().map(|()| other),
            }
        }
    }

    fn entry(&mut self, place: Place, item: Item, links: &Links, depth: usize) -> io::Result<()> {
        match item {
            Item::Directory {
                identity,
                is_no_cow,
                known,
            } => {
                let dir = self.enter(place, identity, known, depth)?;
                self.fill(&dir, links, depth)?;
                if is_no_cow {
                    attributes::set_no_cow(&dir);
                }
                if !self.is_last_pass {
                    place::note_mirror(&dir, &self.mark(identity, self.passes));
                }
                Ok(())
            }
            Item::File {
                length,
                is_no_cow,
                updates,
            } => self.file(place, length, is_no_cow, updates),
            Item::Special(special) => self.special(place, &special),
            Item::Unchanged { length } => {
                let is_it =
                    |old: &Stat| walk::kind_of(old) != FileType::Directory && old.st_size.unsigned_abs() == length;
                let old = place.stat()?.filter(is_it);
                self.taken += place::room_of(&old.ok_or_else(out_of_step)?);
                self.check_room(Bytes::ZERO)
            }
            Item::Removed => place.clear(),
            Item::LinkTo(identity) => {
                let is_linked = links.link_again(place, identity)?;
                self.wire.send(&Answer::Linked(is_linked))
            }
            Item::FirstNameOf(identity) => links.note_first(place, identity),
        }
    }

    fn mark(&self, (device, inode): (u64, u64), pass: u64) -> String {
        format!("{}-{device}-{inode}-{pass}", self.connection)
    }

    fn enter(
        &mut self,
        place: Place,
        identity: (u64, u64),
        known: Option<Standing>,
        depth: usize,
    ) -> io::Result<OwnedFd> {
        if depth > walk::DEEPEST {
            return Err(malformed("a directory that is nested too deep"));
        }
        if known == Some(Standing::Empty) {
            place.clear()?;
        }
        let (dir, standing) = place.enter(&self.mark(identity, self.passes - 1))?;
        if standing == Standing::Empty && known.is_some_and(|known| known != standing) {
            return Err(out_of_step());
        }
        if known.is_none() {
            self.wire.send(&Answer::Standing(standing))?;
            self.remove_what_is_gone(&dir)?;
        }
        Ok(dir)
    }

    fn remove_what_is_gone(&mut self, dir: &OwnedFd) -> io::Result<()> {
        let mut listing = place::names_in(dir)?;
        loop {
            let names: Vec<CString> = listing.by_ref().take(wire::MOST_NAMES).collect::<Result<_, _>>()?;
            self.wire.send(&Answer::Names(names.clone()))?;
            if names.is_empty() {
                return Ok(());
            }
            let gone = match self.next()? {
                Message::Gone(gone) if gone.len() == names.len() => gone,
                _ => return Err(unexpected()),
            };
            for (name, _) in names.iter().zip(gone).filter(|(_, is_gone)| *is_gone) {
                Place::new(dir, name).clear()?;
            }
        }
    }

    fn fill(&mut self, dir: &OwnedFd, links: &Links, depth: usize) -> io::Result<()> {
        loop {
            match self.next()? {
                Message::Entry(name, item) => {
                    wire::check_name(&name)?;
                    self.trail.push(name.clone());
                    self.entry(Place::new(dir, &name), item, links, depth + 1)?;
                    self.trail.pop();
                }
                first => return self.attributes(first, Inode::Open(dir.as_fd())),
            }
        }
    }

    fn special(&mut self, place: Place, special: &Special) -> io::Result<()> {
        place.clear()?;
        let kind = match *special {
            Special::Symlink(ref target) => {
                fs::symlinkat(target, place.parent, place.name).map(|()| FileType::Symlink)?
            }
            Special::Node { mode, device } => match FileType::from_raw_mode(mode) {
                kind @ (FileType::Fifo | FileType::Socket | FileType::CharacterDevice | FileType::BlockDevice) => {
                    fs::mknodat(place.parent, place.name, kind, Mode::empty(), device).map(|()| kind)?
                }
                _ => return Err(malformed("a special file of no known kind")),
            },
        };
        let first = self.next()?;
        self.attributes(first, Inode::Special(&walk::path_in(place.parent, place.name), kind))
    }

    pub(super) fn attributes(&mut self, first: Message, inode: Inode) -> io::Result<()> {
        let Message::Owner { user, group } = first else {
            return Err(unexpected());
        };
        inode.set_owner_and_clear(user, group)?;
        let time = |(seconds, nanoseconds): (i64, u32)| Timespec {
            tv_sec: seconds,
            tv_nsec: nanoseconds as _,
        };
        loop {
            match self.next()? {
                Message::Extended { name, value } => inode.set_extended(&name, &value)?,
                Message::ModeAndTimes {
                    mode,
                    accessed,
                    modified,
                } => {
                    let times = Timestamps {
                        last_access: time(accessed),
                        last_modification: time(modified),
                    };
                    return inode.set_mode_and_times(mode, &times);
                }
                _ => return Err(unexpected()),
            }
        }
    }
}

fn out_of_step() -> io::Error {
    interruption("the copy lacks something that was sent before, so all of it is compared again")
}
