//! One pass over a tree.

use super::place::{
    Place, is_real, kind_of, mirrors, name_of, note_mirror, open_directory, open_regular, room_of, was_replaced,
};
use super::renames::{Rearranger, Target, Tracker};
use super::{Watch, attributes, content, parent_of};
use crate::storage::walk::{self, DirEntry, open_dir};
use crate::types::Bytes;
use jiff::Timestamp;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Files that have changed since `leave_since` are left for the last pass, where cloning them costs no more.
    Live {
        leave_since: Option<Timestamp>,
    },
    Still,
}

pub struct Pass<'a> {
    pub number: u32,
    pub room: Bytes,
    /// By the files that were not cloned.
    pub taken: Bytes,
    pub source: Source,
    pub trusted_before: Option<Timestamp>,
    pub can_clone: bool,
    pub may_share: bool,
    pub tracker: &'a mut Tracker,
    /// Has a name for each copied file that has several, so that no list of them need be kept in memory.
    pub links: OwnedFd,
    pub watch: Watch<'a>,
    pub entries: u64,
}

impl Pass<'_> {
    pub fn run(&mut self, source: &Path, copy: &Path) -> io::Result<()> {
        // Clones take no room, and making one again costs no more than renaming it.
        if !self.can_clone {
            let mut rearranger = Rearranger::new(copy);
            self.tracker.begin_pass(source, self.trusted_before, &mut rearranger)?;
            rearranger.finish()?;
        }
        let (from, to) = (File::open(parent_of(source)?)?, File::open(parent_of(copy)?)?);
        let (name, new_name) = (name_of(source)?, name_of(copy)?);
        let stat = fs::statat(&from, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        let root = DirEntry {
            parent: from.as_fd(),
            name: &name,
            stat: &stat,
        };
        self.entry(
            &root,
            Place {
                parent: to.as_fd(),
                name: &new_name,
            },
            true,
            0,
        )
    }

    fn is_unchanged(&self, stat: &Stat) -> bool {
        let is_old = self
            .trusted_before
            .is_some_and(|time| attributes::changed_at(stat) < time);
        is_old && !self.tracker.is_disturbed()
    }

    /// `is_mirrored` says that the last pass filled this entry's place from this entry's directory.
    fn entry(&mut self, entry: &DirEntry, place: Place, is_mirrored: bool, depth: usize) -> io::Result<()> {
        (self.watch)(Bytes::ZERO)?;
        self.entries += 1;
        let mut old = place.stat()?;
        if old.is_some_and(|old| kind_of(&old) != entry.kind()) {
            place.clear()?;
            old = None;
        }
        if entry.kind() == FileType::Directory {
            return self.directory(entry, place, old.is_some(), depth);
        }
        let (device, inode) = entry.identity();
        let first_name = CString::new(format!("{device}-{inode}"))?;
        let has_other_names = entry.stat.st_nlink > 1;
        if has_other_names && place.link_again(self.links.as_fd(), &first_name)? {
            return Ok(());
        }
        // A write is stamped when it begins, so one that took long can have left a file longer than its copy.
        let is_copied =
            is_mirrored && self.is_unchanged(entry.stat) && old.is_some_and(|old| old.st_size == entry.stat.st_size);
        if let Some(old) = old.filter(|_| is_copied && !self.can_clone) {
            self.take_room(&old)?;
        }
        if !is_copied && !self.leaf(entry, place, old)? {
            return Ok(());
        }
        if has_other_names {
            fs::linkat(place.parent, place.name, &self.links, &first_name, AtFlags::empty())?;
        }
        Ok(())
    }

    /// The source may have grown since it was measured.
    fn take_room(&mut self, copied: &Stat) -> io::Result<()> {
        self.taken += room_of(copied);
        if self.taken > self.room {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(())
        }
    }

    /// Returns whether it was copied.
    fn leaf(&mut self, entry: &DirEntry, place: Place, old: Option<Stat>) -> io::Result<bool> {
        if entry.kind() != FileType::RegularFile {
            place.clear()?;
            attributes::copy_special(entry, &walk::path_in(place.parent, place.name))?;
            return Ok(true);
        }
        if let Source::Live {
            leave_since: Some(time),
        } = self.source
            && attributes::changed_at(entry.stat) >= time
        {
            return Ok(false);
        }
        let from = open_regular(entry)?;
        // Another name of the old file may by now stand for other content.
        let can_update = old.is_some_and(|old| old.st_nlink == 1) && !self.can_clone;
        if old.is_some() && !can_update {
            place.clear()?;
        }
        let to = place.open(OFlags::CREATE)?;
        if !can_update {
            attributes::keep_no_cow(&from, &to);
        }
        if self.can_clone && fs::ioctl_ficlone(&to, &from).is_ok() {
            (self.watch)(Bytes::new(entry.stat.st_blocks.saturating_mul(512)))?;
        } else {
            match self.source {
                Source::Still => content::update_until_still(&from, &to, self.may_share, self.watch)?,
                Source::Live { .. } => content::update(&from, &to, self.may_share, self.watch)?,
            }
            self.take_room(&fs::fstat(&to)?)?;
        }
        attributes::copy_all(from.as_fd(), to.as_fd())?;
        Ok(true)
    }

    fn directory(&mut self, entry: &DirEntry, place: Place, exists: bool, depth: usize) -> io::Result<()> {
        let (from, stat) = open_directory(entry, depth)?;
        if !exists {
            fs::mkdirat(place.parent, place.name, Mode::RWXU)?;
        }
        let to = open_dir(place.parent, place.name)?;
        let identity = |pass: u32| format!("{}-{}-{pass}", stat.st_dev, stat.st_ino);
        let is_mirrored = mirrors(&to, &identity(self.number - 1));
        if exists && !(is_mirrored && self.is_unchanged(&stat)) {
            remove_what_is_gone(&from, &to)?;
        }
        for listed in Dir::read_from(&from)? {
            let listed = listed?;
            if is_real(listed.file_name()) {
                self.child(
                    &from,
                    Place {
                        parent: to.as_fd(),
                        name: listed.file_name(),
                    },
                    is_mirrored,
                    depth + 1,
                )?;
            }
        }
        attributes::keep_no_cow(&from, &to);
        attributes::copy_all(from.as_fd(), to.as_fd())?;
        if self.source != Source::Still {
            note_mirror(&to, &identity(self.number));
        }
        Ok(())
    }

    fn child(&mut self, from: &OwnedFd, place: Place, is_mirrored: bool, depth: usize) -> io::Result<()> {
        self.tracker.enter(place.name);
        let copied = match self.copy_child(from, place, is_mirrored, depth) {
            // With nothing in its place, the next pass cannot take it for copied.
            Err(error) if self.source != Source::Still && was_replaced(&error) => place.clear().map(|()| None),
            other => other,
        };
        let copied = copied.map_err(|error| self.tracker.explain(error))?;
        self.tracker.leave(copied.as_ref().filter(|_| !self.can_clone));
        Ok(())
    }

    /// Returns the entry, unless it is left for the next pass.
    fn copy_child(
        &mut self,
        from: &OwnedFd,
        place: Place,
        is_mirrored: bool,
        depth: usize,
    ) -> io::Result<Option<Stat>> {
        let stat = fs::statat(from, place.name, AtFlags::SYMLINK_NOFOLLOW)?;
        if self.source != Source::Still && self.tracker.has_copied(&stat) {
            return place.clear().map(|()| None);
        }
        let entry = DirEntry {
            parent: from.as_fd(),
            name: place.name,
            stat: &stat,
        };
        self.entry(&entry, place, is_mirrored, depth).map(|()| Some(stat))
    }
}

impl Target for Rearranger {
    fn hold(&mut self, from: &[CString], number: u32) -> io::Result<()> {
        Rearranger::hold(self, from, number)
    }

    fn put(&mut self, number: u32, to: &[CString]) -> io::Result<()> {
        Rearranger::put(self, number, to)
    }

    fn prune(&mut self, at: &[CString], source: &OwnedFd) -> io::Result<bool> {
        let Some(dir) = self.directory(at) else {
            return Ok(false);
        };
        remove_what_is_gone(source, &dir).map(|()| true)
    }
}

fn remove_what_is_gone(from: &OwnedFd, to: &OwnedFd) -> io::Result<()> {
    for listed in Dir::read_from(to)? {
        let listed = listed?;
        let name = listed.file_name();
        if is_real(name)
            && (Place {
                parent: from.as_fd(),
                name,
            })
            .stat()?
            .is_none()
        {
            Place {
                parent: to.as_fd(),
                name,
            }
            .clear()?;
        }
    }
    Ok(())
}
