//! Knows where a source has changed since a pass began, so that later passes need not visit its idle files.
//!
//! The kernel tells of every change but writes through a file that is still open, and the paused processes show which
//! those are. Whatever is unclear costs a pass over all the files. After the pause, `has_missed` checks the outcome
//! against the files' change times.

use super::attributes;
use crate::storage::linux::fanotify::{Event, Listener};
use crate::storage::linux::file_handle::FileHandle;
use crate::storage::linux::open_files;
use crate::storage::walk::{self, Visit, open_dir};
use crate::types::Bytes;
use jiff::Timestamp;
use rustix::fs::{self, AtFlags, CWD, FileType};
use std::collections::{BTreeMap, HashSet};
use std::ffi::{CString, OsStr};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// With more changes than this, memory would grow and little time be saved.
const MOST_CHANGES: usize = 8192;
/// Only a pass over all the files follows renames. Copying more than this again would take longer than that.
const HEAVY: Bytes = Bytes::mebi(64);

/// The part of a tree that a pass must visit.
#[derive(Clone, Default)]
pub struct Focus {
    /// All that is at this name, and below it.
    pub is_whole: bool,
    pub entries: BTreeMap<CString, Focus>,
}

impl Focus {
    fn reach(&mut self, trail: impl IntoIterator<Item = CString>) -> &mut Self {
        trail
            .into_iter()
            .fold(self, |focus, name| focus.entries.entry(name).or_default())
    }

    /// What the files that it names take in a tree.
    pub fn taken_in(&self, root: &Path) -> io::Result<Bytes> {
        let Some(found) = crate::storage::fs::if_there(fs::lstat(root).map_err(io::Error::from))? else {
            return Ok(Bytes::ZERO);
        };
        if walk::kind_of(&found) != FileType::Directory {
            return Ok(super::place::room_of(&found));
        }
        if self.is_whole {
            return Ok(walk::usage(root, || Ok(()))?.bytes);
        }
        let dir = open_dir(CWD, root)?;
        let entries = self.entries.iter();
        entries
            .map(|(name, focus)| focus.taken_in(&walk::path_in(dir.as_fd(), name)))
            .sum()
    }
}

pub struct Journal {
    listener: Listener,
    root: OwnedFd,
    heard: HashSet<Event>,
    /// Those that are not in the focus yet.
    fresh: Vec<Event>,
    focus: Focus,
    changes: usize,
    /// The inodes of the changed files that the latest pass has come across.
    visited: HashSet<u64>,
}

fn unclear(why: &str) -> io::Error {
    io::Error::other(why)
}

impl Journal {
    /// A whole pass must follow.
    pub fn new(source: &Path) -> io::Result<Self> {
        let (listener, root) = (Listener::new()?, open_dir(CWD, source)?);
        listener.add(&root)?;
        walk::walk(source, |visit, entry| match visit {
            Visit::Enter => listener.add(&open_dir(entry.parent, entry.name)?),
            _ => Ok(()),
        })?;
        Ok(Self {
            listener,
            root,
            heard: HashSet::new(),
            fresh: Vec::new(),
            focus: Focus::default(),
            changes: 0,
            visited: HashSet::new(),
        })
    }

    /// Has later passes visit an entry.
    pub fn note(&mut self, trail: &[CString]) -> io::Result<()> {
        let was_noted = std::mem::replace(&mut self.focus.reach(trail.iter().cloned()).is_whole, true);
        if was_noted { Ok(()) } else { self.count() }
    }

    /// The same for a file that the pass has come across, and that has changed too lately to be trusted.
    pub fn note_recent(&mut self, trail: &[CString], inode: u64) -> io::Result<()> {
        self.visited.insert(inode);
        self.note(trail)
    }

    fn count(&mut self) -> io::Result<()> {
        self.changes += 1;
        if self.changes > MOST_CHANGES {
            Err(unclear("too much has changed"))
        } else {
            Ok(())
        }
    }

    fn add(&mut self, event: Event) -> io::Result<()> {
        if self.heard.insert(event.clone()) {
            self.fresh.push(event);
            self.count()?;
        }
        Ok(())
    }

    /// Takes what the kernel has for it, before that grows past its limit. A busy writer leaves more at once.
    pub fn catch_up(&mut self) -> io::Result<()> {
        loop {
            let events = self.listener.read()?;
            let is_last = events.len() < 16;
            events.into_iter().try_for_each(|event| self.add(event))?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Adds the files that some paused processes have open for writing. Each is a directory in `/proc`.
    pub fn note_writers(&mut self, processes: &[PathBuf]) -> io::Result<()> {
        let device = fs::fstat(&self.root)?.st_dev;
        for process in processes {
            for handle in open_files::writable_by(process, device)? {
                self.add(Event::Changed(handle))?;
            }
        }
        Ok(())
    }

    /// All that has changed since it was made.
    pub fn focus(&mut self) -> io::Result<Focus> {
        self.catch_up()?;
        for event in std::mem::take(&mut self.fresh) {
            self.place(event)?;
        }
        self.visited.clear();
        Ok(self.focus.clone())
    }

    fn place(&mut self, event: Event) -> io::Result<()> {
        let (Event::Changed(handle) | Event::Entry { directory: handle, .. }) = &event else {
            // Nothing listens to it, and any file could be written through a name in it.
            return Err(unclear("a directory has come"));
        };
        let Some((open, trail)) = self.find(handle)? else {
            return Ok(());
        };
        let is_directory = walk::kind_of(&fs::fstat(&open)?) == FileType::Directory;
        let focus = self.focus.reach(trail);
        let Event::Entry {
            name, is_moved_here, ..
        } = event
        else {
            focus.is_whole |= !is_directory;
            return Ok(());
        };
        let found = fs::statat(&open, &name, AtFlags::SYMLINK_NOFOLLOW);
        if is_moved_here && found.is_ok_and(|file| super::place::room_of(&file) > HEAVY) {
            return Err(unclear("a large file has been renamed"));
        }
        focus.reach([name]).is_whole = true;
        Ok(())
    }

    /// Opens a file as a path, and says where it is now. Gives nothing if it is gone, or is outside the source.
    fn find(&self, handle: &FileHandle) -> io::Result<Option<(OwnedFd, Vec<CString>)>> {
        let Some(open) = handle.open(&self.root)? else {
            return Ok(None);
        };
        let (stat, path) = (fs::fstat(&open)?, std::fs::read_link(walk::path_of(open.as_fd()))?);
        if stat.st_nlink == 0 {
            return Ok(None);
        }
        let is_there = fs::lstat(&path).is_ok_and(|it| (it.st_dev, it.st_ino) == (stat.st_dev, stat.st_ino));
        if !is_there || stat.st_nlink > 1 && walk::kind_of(&stat) != FileType::Directory {
            return Err(unclear("a file that has changed has other names"));
        }
        let Ok(within) = path.strip_prefix(std::fs::read_link(walk::path_of(self.root.as_fd()))?) else {
            return Ok(None);
        };
        let names = within.iter().map(|name: &OsStr| CString::new(name.as_bytes()));
        Ok(Some((open, names.collect::<Result<_, _>>()?)))
    }

    /// Whether a file last changed within some time, and the latest pass did not come across it.
    pub fn has_missed(&self, source: &Path, time: Range<Timestamp>) -> io::Result<bool> {
        let mut has_missed = false;
        walk::walk(source, |visit, entry| {
            let has_changed = visit == Visit::Leaf && time.contains(&attributes::changed_at(entry.stat));
            has_missed |= has_changed && !self.visited.contains(&entry.stat.st_ino) || visit == Visit::Mount;
            Ok(())
        })?;
        Ok(has_missed)
    }
}
