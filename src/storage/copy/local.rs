//! The sink of a copy on the source's own node, which may share the source's blocks.

use super::place::{self, Links, Place};
use super::relink;
use super::renames::{Rearranger, Target};
use super::walker::Written;
use super::walker::{Change, Directory, Sink, Standing};
use super::{CopyError, Watch, attributes, content};
use crate::storage::walk::{self, DirEntry};
use crate::types::Bytes;
use jiff::Timestamp;
use rustix::fs::{self, FileType, OFlags, Stat};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Each holds two file descriptors.
const MOST_PUT_OFF: usize = 64;
const MOST_WRITTEN: usize = 100_000;

pub struct LocalSink<'a> {
    /// The number that the copy's directories have, and the one that they get, unless no pass is to follow.
    pub last_number: u32,
    pub number: Option<u32>,
    pub is_live: bool,
    pub can_relink: bool,
    /// The large files of a last pass and their clones, which are relinked together.
    pub put_off: Vec<(File, File)>,
    /// Files that have changed since then are left for the last pass, where cloning them whole costs no more.
    pub leave_since: Option<Timestamp>,
    pub can_clone: bool,
    pub may_share: bool,
    pub room: Bytes,
    /// By the files that were not cloned.
    pub taken: Bytes,
    /// Until the first entry.
    pub rearranger: Option<Rearranger>,
    /// The copy's own place, which need not have the source's name.
    pub home: &'a OwnedFd,
    pub name: CString,
    /// The directories of the copy that have been entered.
    pub open: Vec<OwnedFd>,
    pub links: Links,
    /// Gets each inode of the copy that differs from what it was, while there are not too many.
    pub written: &'a mut Option<Written>,
    pub origins: Option<&'a mut super::origins::Writer>,
    pub watch: Watch<'a>,
}

fn mark(source: &Stat, pass: u32) -> String {
    format!("{}-{}-{pass}", source.st_dev, source.st_ino)
}

impl LocalSink<'_> {
    fn place<'p>(&'p self, name: &'p CStr) -> Place<'p> {
        match self.open.last() {
            Some(dir) => Place::new(dir, name),
            None => Place::new(self.home, &self.name),
        }
    }

    /// `inode` is asked only if the answer is needed.
    fn note_written(&mut self, inode: impl FnOnce(&Self) -> io::Result<Option<Stat>>) -> io::Result<()> {
        self.written.take_if(|written| written.len() >= MOST_WRITTEN);
        let found = if self.written.is_some() { inode(self)? } else { None };
        if let Some((written, stat)) = self.written.as_mut().zip(found) {
            written.insert(stat.st_ino);
        }
        Ok(())
    }

    /// The directory at hand has got or lost a name.
    fn note_new_names(&mut self) -> io::Result<()> {
        self.note_written(|sink| Ok(sink.open.last().map(fs::fstat).transpose()?))
    }

    /// The source may have grown since it was measured.
    fn take_room(&mut self, copied: &Stat) -> io::Result<()> {
        self.taken += place::room_of(copied);
        if self.taken > self.room {
            return Err(CopyError::OutOfRoom.into());
        }
        Ok(())
    }

    fn copy_bytes(&mut self, from: &File, to: &File) -> io::Result<()> {
        let mut update = || {
            (self.watch)(Bytes::ZERO)?;
            content::update(from, to, self.may_share, self.watch)
        };
        if self.is_live {
            update()?
        } else {
            content::until_still(from, update)?
        }
        self.take_room(&fs::fstat(to)?)
    }

    fn relink_what_was_put_off(&mut self) -> io::Result<()> {
        let pairs = std::mem::take(&mut self.put_off);
        let refused = relink::update_all(&pairs)?;
        for (at, (from, to)) in pairs.iter().enumerate() {
            if refused.contains(&at) {
                self.copy_bytes(from, to)?;
            }
            attributes::copy_all(from.as_fd(), to.as_fd())?;
        }
        Ok(())
    }
}

impl Sink for LocalSink<'_> {
    fn rename_target(&mut self) -> Option<&mut dyn Target> {
        Some(self.rearranger.as_mut()?)
    }

    fn tick(&mut self) -> io::Result<()> {
        if let Some(rearranger) = self.rearranger.take() {
            rearranger.finish()?;
        }
        (self.watch)(Bytes::ZERO)
    }

    fn enter(&mut self, name: &CStr, source: &OwnedFd, stat: &Stat, known: Option<Standing>) -> io::Result<Standing> {
        let place = self.place(name);
        let (dir, standing) = place.enter(&mark(stat, self.last_number))?;
        if standing == Standing::Stale || standing == Standing::Mirrored && known != Some(standing) {
            place::remove_what_is_gone(source, &dir)?;
        }
        self.open.push(dir);
        if standing != Standing::Mirrored || known != Some(standing) {
            self.note_new_names()?;
        }
        Ok(standing)
    }

    fn leave(&mut self, source: &OwnedFd, stat: &Stat) -> io::Result<()> {
        let Some(dir) = self.open.pop() else { return Ok(()) };
        if self.open.is_empty() {
            self.relink_what_was_put_off()?;
        }
        attributes::keep_no_cow(source, &dir);
        attributes::copy_all(source.as_fd(), dir.as_fd())?;
        if let Some(number) = self.number {
            place::note_mirror(&dir, &mark(stat, number));
        }
        Ok(())
    }

    fn visit(&mut self, _: &Directory, _: &DirEntry, _: Change) -> io::Result<()> {
        Ok(())
    }

    fn link(&mut self, entry: &DirEntry) -> io::Result<bool> {
        self.links.link_again(self.place(entry.name), entry.identity())
    }

    fn note_first_name(&mut self, entry: &DirEntry) -> io::Result<()> {
        self.links.note_first(self.place(entry.name), entry.identity())
    }

    /// A write is stamped when it begins, so one that took long can have left a file longer than its copy.
    fn keep(&mut self, entry: &DirEntry) -> io::Result<bool> {
        let is_it = |old: &Stat| walk::kind_of(old) == entry.kind() && old.st_size == entry.stat.st_size;
        let Some(old) = self.place(entry.name).stat()?.filter(is_it) else {
            return Ok(false);
        };
        if !self.can_clone {
            self.take_room(&old)?;
        }
        Ok(true)
    }

    fn file(&mut self, _: &Directory, entry: &DirEntry, from: &File) -> io::Result<bool> {
        if self
            .leave_since
            .is_some_and(|time| attributes::changed_at(entry.stat) >= time)
        {
            // The next pass must not take an older file in its place for this one.
            return self.remove(entry.name).map(|()| false);
        }
        let place = self.place(entry.name);
        let old = place.stat()?;
        // Another name of the old file may by now stand for other content.
        let is_alone = old.is_some_and(|old| walk::kind_of(&old) == FileType::RegularFile && old.st_nlink == 1);
        let is_relinked = self.can_relink && entry.stat.st_size >= relink::SMALLEST;
        let can_update = is_alone && (is_relinked || !self.can_clone);
        if old.is_some() && !can_update {
            place.clear()?;
        }
        let to = place.open(OFlags::CREATE)?;
        if !can_update {
            attributes::keep_no_cow(from, &to);
        }
        self.note_written(|_| Ok(Some(fs::fstat(&to)?)))?;
        if let Some(origins) = &mut self.origins {
            origins.note(&fs::fstat(&to)?, &fs::fstat(from)?)?;
        }
        let is_image = self.open.is_empty();
        let is_cloned = match (is_relinked, self.is_live) {
            (true, true) => relink::update(from, &to, true, self.watch)?,
            (true, false) if is_image => content::until_still(from, || relink::update(from, &to, false, self.watch))?,
            (true, false) => {
                if self.put_off.len() >= MOST_PUT_OFF {
                    self.relink_what_was_put_off()?;
                }
                self.put_off.push((from.try_clone()?, to));
                return Ok(true);
            }
            (false, _) if self.can_clone && fs::ioctl_ficlone(&to, from).is_ok() => {
                (self.watch)(Bytes::new(entry.stat.st_blocks.saturating_mul(512)))?;
                true
            }
            (false, _) => false,
        };
        if !is_cloned {
            self.copy_bytes(from, &to)?;
        }
        attributes::copy_all(from.as_fd(), to.as_fd()).map(|()| true)
    }

    fn special(&mut self, entry: &DirEntry) -> io::Result<bool> {
        let place = self.place(entry.name);
        place.clear()?;
        attributes::copy_special(entry, &walk::path_in(place.parent, place.name))?;
        self.note_written(|sink| sink.place(entry.name).stat()).map(|()| true)
    }

    fn remove(&mut self, name: &CStr) -> io::Result<()> {
        self.note_new_names()?;
        self.place(name).clear()
    }
}
