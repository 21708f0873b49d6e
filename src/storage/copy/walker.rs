//! One pass over a source: finds what has changed since the last, and hands that to a `Sink`.

use super::journal::{Focus, Journal};
use super::renames::{Target, Tracker};
use super::since::{MARGIN, Since};
use super::{attributes, parent_of, place};
use crate::storage::walk::{self, DirEntry};
use crate::types::digest;
use jiff::Timestamp;
use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// How many entries a pass visits between two looks at its journal.
const STRIDE: u64 = 256;

/// What a copy has in a directory's place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Empty,
    /// What the last pass brought from this same directory.
    Mirrored,
    /// Something else, which may have much in common with it.
    Stale,
}

/// A directory that a pass is in.
pub struct Directory<'a> {
    handle: BorrowedFd<'a>,
    pub standing: Standing,
    parent: Option<(&'a Directory<'a>, &'a CStr)>,
    depth: usize,
}

impl Directory<'_> {
    /// Stands for the path of one of its entries.
    pub fn key_of(&self, name: &CStr) -> String {
        let own = self
            .parent
            .map_or_else(String::new, |(parent, name)| parent.key_of(name));
        digest(&[&own, &name.to_bytes().escape_ascii().to_string()], 40)
    }

    /// The names that lead to it, the source's own first.
    pub fn trail(&self) -> Vec<CString> {
        self.parent.map_or_else(Vec::new, |(parent, name)| {
            let mut trail = parent.trail();
            trail.push(name.into());
            trail
        })
    }
}

/// How an entry that is no directory stands to the last pass.
#[derive(Clone, Copy)]
pub struct Change {
    pub is_unchanged: bool,
    pub was_renamed: bool,
}

/// Where a pass goes. Each name is one in the directory that was entered last.
pub trait Sink {
    /// What takes the source's renames, if the copy follows them. It is asked for once, before the first entry.
    fn rename_target(&mut self) -> Option<&mut dyn Target>;

    /// Comes before each entry, and stops the pass by failing.
    fn tick(&mut self) -> io::Result<()>;

    /// Makes a directory, and removes what the source no longer has there. `known` is how it must stand, if it is new or
    /// has not changed.
    fn enter(&mut self, name: &CStr, source: &OwnedFd, stat: &Stat, known: Option<Standing>) -> io::Result<Standing>;

    fn leave(&mut self, source: &OwnedFd, stat: &Stat) -> io::Result<()>;

    /// Comes first for each entry that is no directory.
    fn visit(&mut self, parent: &Directory, entry: &DirEntry, change: Change) -> io::Result<()>;

    /// Gives a file another name. Returns whether this pass has brought that file.
    fn link(&mut self, entry: &DirEntry) -> io::Result<bool>;

    /// The entry is the first of its file's names.
    fn note_first_name(&mut self, entry: &DirEntry) -> io::Result<()>;

    /// Each of these returns whether the copy has the entry afterwards.
    fn keep(&mut self, entry: &DirEntry) -> io::Result<bool>;
    fn file(&mut self, parent: &Directory, entry: &DirEntry, file: &File) -> io::Result<bool>;
    fn special(&mut self, entry: &DirEntry) -> io::Result<bool>;

    /// With nothing in an entry's place, the next pass cannot take it for copied.
    fn remove(&mut self, name: &CStr) -> io::Result<()>;
}

pub struct Walker {
    source: PathBuf,
    tracker: Tracker,
    /// When the last whole pass over the live source began.
    last_pass: Option<Since>,
    /// What has changed since then, for as long as that is known.
    pub journal: Option<Journal>,
}

/// The inodes that have been written to in a tree that only Berth writes to.
pub type Written = HashSet<u64>;

/// Tells which entries are as the last pass found them.
#[derive(Clone, Copy)]
struct Trust<'w> {
    before: Option<Timestamp>,
    /// It takes the place of the change times.
    written: Option<&'w Written>,
}

impl Trust<'_> {
    fn is_old(self, stat: &Stat) -> bool {
        self.before.is_some_and(|time| match self.written {
            Some(written) => !written.contains(&stat.st_ino),
            None => attributes::changed_at(stat) < time,
        })
    }
}

pub fn flush(source: &Path) -> io::Result<()> {
    Ok(fs::syncfs(File::open(source)?)?)
}

impl Walker {
    /// The source is a directory or a file.
    pub fn new(source: &Path) -> Self {
        Self {
            source: source.into(),
            tracker: Tracker::default(),
            last_pass: None,
            journal: None,
        }
    }

    pub fn source(&self) -> &Path {
        &self.source
    }

    /// Returns how many entries it came across. After a failure, the next pass trusts nothing.
    pub fn pass(&mut self, sink: &mut impl Sink, is_live: bool) -> io::Result<u64> {
        let began = Since::now();
        if is_live {
            flush(&self.source)?;
        }
        let trusted_since = if is_live { Some(began) } else { self.last_pass };
        let entries = self.whole_pass(sink, is_live, began, None)?;
        self.last_pass = trusted_since;
        Ok(entries)
    }

    /// A pass over a source that stands still until the next. It has had no change since `taken` that is not stamped.
    pub fn still_pass(&mut self, sink: &mut impl Sink, taken: Since, written: Option<&Written>) -> io::Result<u64> {
        let entries = self.whole_pass(sink, false, taken, written)?;
        self.last_pass = Some(taken);
        Ok(entries)
    }

    /// For a source that is a new snapshot of btrfs's at each pass, and so has a new device number.
    pub fn ignore_devices(&mut self) {
        self.tracker.ignores_devices = true;
    }

    fn whole_pass(
        &mut self,
        sink: &mut impl Sink,
        is_live: bool,
        began: Since,
        written: Option<&Written>,
    ) -> io::Result<u64> {
        let trust = Trust {
            before: self.trusted_before()?,
            written,
        };
        self.last_pass = None;
        let target = sink.rename_target();
        let follows_renames = target.is_some();
        if let Some(target) = target {
            self.tracker
                .begin_pass(&self.source, &|stat| trust.is_old(stat), target)?;
        }
        let mut pass = Pass {
            sink,
            tracker: &mut self.tracker,
            journal: &mut self.journal,
            follows_renames,
            is_live,
            is_focused: false,
            trust,
            recent_since: began.time - MARGIN,
            entries: 0,
        };
        pass.root(&self.source, None)?;
        Ok(pass.entries)
    }

    /// What a pass must visit, if that is known. The journal must have been there for all of the last whole pass.
    pub fn focus(&mut self) -> io::Result<Option<Focus>> {
        let is_trusted = self.trusted_before()?.is_some();
        let focus = self
            .journal
            .as_mut()
            .and_then(|it| it.focus().ok())
            .filter(|_| is_trusted);
        self.journal.take_if(|_| focus.is_none());
        Ok(focus)
    }

    /// Visits only what is in a focus. Returns false if a whole pass must follow. What is trusted stays as it is.
    pub fn focused_pass(&mut self, sink: &mut impl Sink, is_live: bool, focus: &Focus) -> io::Result<bool> {
        let trusted_before = self.trusted_before()?;
        let last_pass = self.last_pass.take();
        let mut pass = Pass {
            sink,
            tracker: &mut Tracker::default(),
            journal: &mut self.journal,
            follows_renames: false,
            is_live,
            is_focused: true,
            trust: Trust {
                before: trusted_before,
                written: None,
            },
            recent_since: trusted_before.unwrap_or(Timestamp::MIN),
            entries: 0,
        };
        pass.root(&self.source, Some(focus))?;
        self.last_pass = last_pass;
        Ok(self.journal.is_some() && trusted_before.is_some())
    }

    /// Whether the last focused pass has missed a change from before some time.
    pub fn has_missed(&self, before: Timestamp) -> io::Result<bool> {
        match (&self.journal, self.trusted_before()?) {
            (Some(journal), Some(since)) => journal.has_missed(&self.source, since..before),
            _ => Ok(true),
        }
    }

    /// A file that has not changed since then was copied by the last pass as it is now.
    fn trusted_before(&self) -> io::Result<Option<Timestamp>> {
        self.last_pass
            .map_or(Ok(None), |since| since.trusted_before(&self.source))
    }
}

struct Pass<'p, S> {
    sink: &'p mut S,
    tracker: &'p mut Tracker,
    journal: &'p mut Option<Journal>,
    follows_renames: bool,
    is_live: bool,
    is_focused: bool,
    trust: Trust<'p>,
    /// The next pass cannot trust a file that has changed since then.
    recent_since: Timestamp,
    entries: u64,
}

impl<S: Sink> Pass<'_, S> {
    fn root(&mut self, source: &Path, focus: Option<&Focus>) -> io::Result<()> {
        let (parent, name) = (File::open(parent_of(source)?)?, place::name_of(source)?);
        let stat = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        // No tenant can put another file in the root's place.
        let is_known_file = walk::kind_of(&stat) == FileType::RegularFile && self.trust.before.is_some();
        let root = Directory {
            handle: parent.as_fd(),
            standing: if is_known_file {
                Standing::Mirrored
            } else {
                Standing::Stale
            },
            parent: None,
            depth: 0,
        };
        self.entry(&root, &name, &stat, focus).map(drop)
    }

    /// A journal that fails knows nothing any more.
    fn with_journal(&mut self, work: impl FnOnce(&mut Journal, &[CString]) -> io::Result<()>) {
        self.journal
            .take_if(|journal| work(journal, self.tracker.trail()).is_err());
    }

    fn is_unchanged(&self, parent: &Directory, stat: &Stat) -> bool {
        self.trust.is_old(stat) && parent.standing == Standing::Mirrored && !self.tracker.is_disturbed()
    }

    /// Gives nothing for an entry of a live source that has been replaced.
    fn unless_replaced<T>(&mut self, name: &CStr, opened: io::Result<T>) -> io::Result<Option<T>> {
        match opened {
            Err(error) if self.is_live && place::was_replaced(&error) => self.sink.remove(name).map(|()| None),
            other => other.map(Some),
        }
    }

    /// Returns whether the copy has it afterwards.
    fn entry(&mut self, parent: &Directory, name: &CStr, stat: &Stat, focus: Option<&Focus>) -> io::Result<bool> {
        self.sink.tick()?;
        self.entries += 1;
        if self.entries.is_multiple_of(STRIDE) {
            self.with_journal(|journal, _| journal.catch_up());
        }
        let entry = DirEntry {
            parent: parent.handle,
            name,
            stat,
        };
        if entry.kind() == FileType::Directory {
            return self.directory(parent, &entry, focus);
        }
        if attributes::changed_at(stat) >= self.recent_since {
            self.with_journal(|journal, trail| journal.note_recent(trail, stat.st_ino));
        }
        let change = Change {
            is_unchanged: self.is_unchanged(parent, stat),
            was_renamed: self.tracker.was_elsewhere(),
        };
        self.sink.visit(parent, &entry, change)?;
        let has_other_names = stat.st_nlink > 1;
        if has_other_names && self.is_focused {
            if change.is_unchanged && self.sink.keep(&entry)? {
                return Ok(true);
            }
            // Only a whole pass finds its other names.
            *self.journal = None;
            return self.sink.remove(name).map(|()| false);
        }
        if has_other_names && self.sink.link(&entry)? {
            return Ok(true);
        }
        let is_there = change.is_unchanged && self.sink.keep(&entry)? || self.leaf(parent, &entry)?;
        if is_there && has_other_names {
            self.sink.note_first_name(&entry)?;
        }
        Ok(is_there)
    }

    fn leaf(&mut self, parent: &Directory, entry: &DirEntry) -> io::Result<bool> {
        if entry.kind() != FileType::RegularFile {
            let copied = self.sink.special(entry);
            return Ok(self.unless_replaced(entry.name, copied)? == Some(true));
        }
        match self.unless_replaced(entry.name, place::open_regular(entry))? {
            Some(file) => self.sink.file(parent, entry, &file),
            None => Ok(false),
        }
    }

    fn directory(&mut self, parent: &Directory, entry: &DirEntry, focus: Option<&Focus>) -> io::Result<bool> {
        let Some((dir, stat)) = self.unless_replaced(entry.name, place::open_directory(entry, parent.depth))? else {
            return Ok(false);
        };
        let focus = focus.filter(|focus| !focus.is_whole);
        let known = match focus {
            // What it has lost is in the focus.
            Some(_) => Some(Standing::Mirrored),
            // A directory that is renamed changes too.
            None => (parent.standing == Standing::Empty || self.is_unchanged(parent, &stat)).then_some(parent.standing),
        };

        let this = Directory {
            handle: dir.as_fd(),
            standing: self.sink.enter(entry.name, &dir, &stat, known)?,
            parent: Some((parent, entry.name)),
            depth: parent.depth + 1,
        };
        match focus.filter(|_| this.standing == Standing::Mirrored) {
            Some(focus) => focus
                .entries
                .iter()
                .try_for_each(|(name, focus)| self.child(&this, name, Some(focus)))?,
            None => place::names_in(&dir)?.try_for_each(|name| self.child(&this, &name?, None))?,
        }
        self.sink.leave(&dir, &stat).map(|()| true)
    }

    fn child(&mut self, parent: &Directory, name: &CStr, focus: Option<&Focus>) -> io::Result<()> {
        self.tracker.enter(name);
        let copied = self
            .copy_child(parent, name, focus)
            .map_err(|error| self.tracker.explain(error))?;
        if copied.is_none() {
            self.with_journal(Journal::note);
        }
        self.tracker.leave(copied.as_ref().filter(|_| self.follows_renames));
        Ok(())
    }

    /// Returns the entry, unless it is gone or is left for the next pass.
    fn copy_child(&mut self, parent: &Directory, name: &CStr, focus: Option<&Focus>) -> io::Result<Option<Stat>> {
        let stat = match fs::statat(parent.handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) if self.is_live || focus.is_some() => None,
            other => Some(other?).filter(|stat| !self.is_live || !self.tracker.has_copied(stat)),
        };
        match stat {
            Some(stat) => Ok(self.entry(parent, name, &stat, focus)?.then_some(stat)),
            None => self.sink.remove(name).map(|()| None),
        }
    }
}
