//! Copies a volume by a snapshot of btrfs's own, which takes the same time whatever the volume holds.

use super::{parent_of, place};
use crate::storage::linux::{btrfs, mountinfo};
use crate::storage::walk::open_dir;
use crate::storage::{Fs, RealFs};
use rustix::fs::CWD;
use std::io;
use std::path::{Path, PathBuf};

pub struct Snapshot {
    /// The data itself, for a Quota. Otherwise the volume's directory, which has its record too.
    subvolume: PathBuf,
    /// The same of the copy.
    target: PathBuf,
    copy: PathBuf,
}

impl Snapshot {
    /// Each path is a volume's data, on one filesystem. The copy's directory is an empty one in `staging`.
    pub fn plan(source: &Path, copy: &Path) -> io::Result<Option<Self>> {
        let (subvolume, target) = if RealFs.is_subvolume(source)? {
            (source, copy)
        } else {
            (parent_of(source)?, parent_of(copy)?)
        };
        let snapshot = Self {
            subvolume: subvolume.into(),
            target: target.into(),
            copy: copy.into(),
        };
        let is_possible =
            RealFs.is_subvolume(subvolume)? && !btrfs::has_subvolumes(subvolume)? && !snapshot.has_mounts()?;
        Ok(is_possible.then_some(snapshot))
    }

    /// A snapshot would leave them out without a word.
    fn has_mounts(&self) -> io::Result<bool> {
        let mounts = mountinfo::table()?;
        Ok(mounts.iter().any(|mount| mount.point.starts_with(&self.subvolume)))
    }

    /// Returns false, with all as it was, if the files must be copied after all.
    pub fn take(&self) -> io::Result<bool> {
        RealFs.remove(&self.target)?;
        if btrfs::snapshot(&self.subvolume, &self.target).is_ok() && !btrfs::has_subvolumes(&self.subvolume)? {
            return Ok(true);
        }
        RealFs.remove(&self.target)?;
        if self.target != self.copy {
            RealFs.make_dir(&self.target, 0o700)?;
        }
        Ok(false)
    }

    /// Removes what came along with the data, such as its source's record.
    pub fn finish(self) -> io::Result<()> {
        if self.has_mounts()? {
            return Err(io::Error::other("something has been mounted inside it"));
        }
        let (dir, own) = (open_dir(CWD, parent_of(&self.copy)?)?, place::name_of(&self.copy)?);
        let names: Vec<_> = place::names_in(&dir)?.collect::<Result<_, _>>()?;
        let mut others = names.iter().filter(|name| **name != own);
        others.try_for_each(|name| place::Place::new(&dir, name).clear())
    }
}
