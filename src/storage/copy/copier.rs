//! A copy on its source's own node. It takes the quickest way that the filesystem has.

use super::journal::{Focus, Journal};
use super::local::LocalSink;
use super::origins;
use super::place::{self, Links};
use super::renames::Rearranger;
use super::since::{MARGIN, Since};
use super::snapshot::Snapshot;
use super::walker::{self, Walker, Written};
use super::{Passes, Watch, can_clone, check_and_sync, content, may_share, parent_of};
use crate::storage::linux::filesystem::Filesystem;
use crate::types::Bytes;
use jiff::Timestamp;
use rustix::fd::OwnedFd;
use std::io;
use std::path::{Path, PathBuf};

/// Visiting fewer entries than this takes no longer than finding out which to visit.
const MANY_ENTRIES: u64 = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Live,
    Last,
    /// Over a source that is synced, and that changes only between passes.
    Still,
}

pub struct Copier {
    walker: Walker,
    copy: PathBuf,
    /// Open from the start, since `syncfs` tells only of the failed writes that came after its file was opened.
    home: OwnedFd,
    pub(super) can_clone: bool,
    may_share: bool,
    /// On btrfs, it takes the place of all passes.
    snapshot: Option<Snapshot>,
    /// Whether a large file's clone is brought up to date in place.
    relinks: bool,
    /// Whether more passes may follow a last one, and are to trust it.
    is_repeated: bool,
    written: Option<Written>,
    /// The most that the files may take that are not cloned, and what they did take in the last pass.
    pub room: Bytes,
    taken: Bytes,
    /// How many whole passes there have been, and what the last came across.
    passes: u32,
    entries: u64,
    /// It keeps a journal if its source has this many entries.
    journal_from: u64,
    /// Whether the journal has the files that the paused pods have open.
    knows_writers: bool,
    /// When the last pass began, if that was a focused one.
    focused_at: Option<Timestamp>,
    origins: Option<origins::Writer>,
}

impl Copier {
    /// Each path is a directory or a file. The copy's parent must exist, and be out of every tenant's reach.
    /// A pass that outgrows `room` fails with `CopyError::OutOfRoom`.
    pub fn new(source: &Path, copy: &Path, room: Bytes) -> io::Result<Self> {
        Self::cloning(source, copy, room, can_clone(source, parent_of(copy)?)?)
    }

    /// The same for a source that is not Berth's. Its parent may be on another filesystem, and is not written to.
    pub fn of_foreign(source: &Path, copy: &Path, room: Bytes) -> io::Result<Self> {
        Self::cloning(source, copy, room, false)
    }

    fn cloning(source: &Path, copy: &Path, room: Bytes, can_clone: bool) -> io::Result<Self> {
        Ok(Self {
            walker: Walker::new(source),
            copy: copy.into(),
            home: std::fs::File::open(parent_of(copy)?)?.into(),
            can_clone,
            may_share: may_share(source, parent_of(copy)?),
            snapshot: None,
            relinks: Filesystem::of(source)? == Filesystem::Xfs,
            is_repeated: false,
            written: None,
            room,
            taken: Bytes::ZERO,
            passes: 0,
            entries: 0,
            journal_from: MANY_ENTRIES,
            knows_writers: false,
            focused_at: None,
            origins: None,
        })
    }

    /// The same for a volume's data. The copy's parent is an empty directory in `staging`, which it may replace.
    pub fn of_volume(source: &Path, copy: &Path, room: Bytes) -> io::Result<Self> {
        let mut copier = Self::new(source, copy, room)?;
        if copier.can_clone {
            copier.snapshot = Snapshot::plan(source, copy)?;
        }
        Ok(copier)
    }

    /// Notes where each file is from, for a backup of the copy. A live pass must come first.
    pub fn noting_origins(mut self) -> io::Result<Self> {
        if self.snapshot.is_none() && Filesystem::of(self.walker.source())? != Filesystem::Other {
            self.origins = Some(origins::Writer::create(parent_of(&self.copy)?, Timestamp::now())?);
        }
        Ok(self)
    }

    /// Makes a copy that is brought to one instant after another. `next_round` comes between two.
    pub fn repeated(self) -> Self {
        Self {
            is_repeated: true,
            ..self
        }
    }

    /// Returns what was written to the copy since this was last called, if that is known.
    pub fn next_round(&mut self) -> Option<Written> {
        (self.walker.journal, self.focused_at) = (None, None);
        self.written.replace(Written::new())
    }

    /// Makes the copy equal to a synced source that stands still between calls, and syncs it.
    pub fn follow(&mut self, watch: Watch) -> io::Result<()> {
        self.relinks = true;
        self.is_repeated = true;
        self.pass(Kind::Still, None, watch)?;
        Links::remove(&self.copy)?;
        check_and_sync(&self.copy, self.entries, &self.home)
    }

    /// Whether the copy is a snapshot of btrfs's own.
    pub fn is_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Whether the copy shares its blocks with the source.
    pub fn clones(&self) -> bool {
        self.can_clone
    }

    pub fn taken(&self) -> Bytes {
        self.taken
    }

    /// Visits what is in a focus, or else all. Returns whether that was enough.
    fn pass(&mut self, kind: Kind, focus: Option<&Focus>, watch: Watch) -> io::Result<bool> {
        let is_live = kind == Kind::Live;
        let last_number = self.passes;
        self.passes += u32::from(focus.is_none());
        let taken = match focus {
            Some(focus) if !self.can_clone => self.taken.saturating_sub(focus.taken_in(&self.copy)?),
            _ => Bytes::ZERO,
        };
        let clones_whole_files = self.can_clone && !self.relinks;
        let mut sink = LocalSink {
            last_number,
            number: (is_live || focus.is_some() || self.is_repeated).then_some(self.passes),
            is_live,
            can_relink: self.can_clone && self.relinks,
            put_off: Vec::new(),
            leave_since: (is_live && clones_whole_files).then(|| Timestamp::now() - MARGIN),
            can_clone: self.can_clone,
            may_share: self.may_share,
            room: self.room,
            taken,
            rearranger: focus.is_none().then(|| Rearranger::new(&self.copy)),
            home: &self.home,
            name: place::name_of(&self.copy)?,
            open: Vec::new(),
            links: Links::new(&self.copy)?,
            written: &mut self.written,
            origins: self.origins.as_mut(),
            watch,
        };
        let outcome = match focus {
            Some(focus) => self.walker.focused_pass(&mut sink, is_live, focus),
            None => {
                let entries = match kind {
                    Kind::Still => self.walker.still_pass(&mut sink, Since::now(), None),
                    Kind::Live | Kind::Last => self.walker.pass(&mut sink, is_live),
                };
                entries.map(|entries| self.entries = entries).map(|()| true)
            }
        };
        self.taken = sink.taken;
        outcome
    }

    /// Returns whether a focused pass could be made, and was enough.
    fn try_focused_pass(&mut self, kind: Kind, watch: Watch) -> io::Result<bool> {
        match self.walker.focus()? {
            Some(focus) => self.pass(kind, Some(&focus), watch),
            None => Ok(false),
        }
    }

    /// Whether the last pass has missed nothing, as far as that can be checked once the pods run again.
    pub fn is_complete(&self) -> io::Result<bool> {
        self.focused_at
            .map_or(Ok(true), |paused_at| Ok(!self.walker.has_missed(paused_at)?))
    }

    /// Lets more passes follow the last. They visit all the files.
    pub fn reopen(&mut self) {
        (self.walker.journal, self.journal_from, self.focused_at) = (None, u64::MAX, None);
    }

    /// Checks that the copy has all that the last pass came across, and makes it durable.
    pub fn finish(self) -> io::Result<()> {
        if let Some(snapshot) = self.snapshot {
            return snapshot.finish();
        }
        Links::remove(&self.copy)?;
        self.origins.map_or(Ok(()), origins::Writer::finish)?;
        if self.focused_at.is_none() {
            return check_and_sync(&self.copy, self.entries, &self.home);
        }
        place::remove_mirror_notes(&self.copy)?;
        Ok(rustix::fs::syncfs(&self.home)?)
    }
}

impl Passes for Copier {
    fn live_pass(&mut self, watch: Watch) -> io::Result<()> {
        if self.snapshot.is_some() {
            return walker::flush(self.walker.source());
        }
        if !self.try_focused_pass(Kind::Live, watch)? {
            let is_worth_it = self.entries >= self.journal_from;
            self.walker.journal = is_worth_it.then(|| Journal::new(self.walker.source()).ok()).flatten();
            self.pass(Kind::Live, None, watch)?;
        }
        // The next pass may be in a pause.
        Links::remove(&self.copy)
    }

    fn note_writers(&mut self, processes: &dyn Fn() -> Vec<PathBuf>) {
        self.walker
            .journal
            .take_if(|journal| journal.note_writers(&processes()).is_err());
        self.knows_writers = true;
    }

    fn last_pass(&mut self, watch: Watch) -> io::Result<()> {
        if let Some(snapshot) = &self.snapshot {
            if snapshot.take()? {
                return watch(Bytes::ZERO);
            }
            self.snapshot = None;
            self.home = std::fs::File::open(parent_of(&self.copy)?)?.into();
        }
        let began = Timestamp::now();
        if std::mem::take(&mut self.knows_writers) && self.try_focused_pass(Kind::Last, watch)? {
            self.focused_at = Some(began);
            content::await_tick_after(began);
            return Ok(());
        }
        (self.walker.journal, self.focused_at) = (None, None);
        self.pass(Kind::Last, None, watch).map(drop)
    }

    fn write_out(&self) -> io::Result<()> {
        // A subvolume's live passes have just done that.
        if self.can_clone && self.snapshot.is_none() {
            walker::flush(self.walker.source())?;
        }
        Ok(())
    }
}
