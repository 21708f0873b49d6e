//! Begins a pass by giving the copy the source's renames and removals. A large file or directory that was renamed is then
//! not sent again, and what is gone makes way before anything new arrives, so the copy never has the same data twice.
//!
//! This only saves room and time: the pass that follows trusts nothing at a place that was changed here.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Dir, FileType, Mode, Stat};

use super::place::{self, Place};
use crate::storage::fs::{Fs, RealFs};
use crate::storage::walk::{self, open_dir};

/// The names that lead from the root to an entry.
pub type Trail = Vec<CString>;
type Identity = (u64, u64);

/// Sending a smaller file again is as quick as comparing it.
const LIGHTEST: u64 = 64 << 10;
/// Past this, only heavier entries are followed, so that memory does not grow with the data.
const MOST_FOLLOWED: usize = 16_384;

/// The copy, here or at the other end of a stream.
pub trait Target {
    /// Takes an entry out of the tree, and keeps it under a number.
    fn hold(&mut self, from: &[CString], number: u32) -> io::Result<()>;
    fn put(&mut self, number: u32, to: &[CString]) -> io::Result<()>;
    /// Removes from a directory what the source's lacks. Returns whether the copy has that directory.
    fn prune(&mut self, at: &[CString], source: &OwnedFd) -> io::Result<bool>;
}

/// Follows a pass through the source, and remembers where the copy has its heavy entries.
#[derive(Default)]
pub struct Tracker {
    trail: Trail,
    /// What the pass had come across when it entered each part of the trail, and has now.
    weights: Vec<u64>,
    weight: u64,
    least_weight: u64,
    copied_to: HashMap<Identity, Trail>,
    /// Where entries were put for this pass, and those places with all that leads to them.
    put: HashSet<Trail>,
    disturbed: HashSet<Trail>,
    pub ignores_devices: bool,
}

impl Tracker {
    fn identity(&self, stat: &Stat) -> Identity {
        (if self.ignores_devices { 0 } else { stat.st_dev }, stat.st_ino)
    }
    pub fn enter(&mut self, name: &CStr) {
        self.trail.push(name.into());
        self.weights.push(self.weight);
    }

    /// `copied` is the entry, if the copy has it now.
    pub fn leave(&mut self, copied: Option<&Stat>) {
        let before = self.weights.pop().unwrap_or(0);
        if let Some(stat) = copied {
            let is_directory = walk::kind_of(stat) == FileType::Directory;
            self.weight += if is_directory { 0 } else { place::room_of(stat).get() };
            let is_heavy = self.weight - before >= self.least_weight.max(LIGHTEST);
            if is_heavy && (is_directory || stat.st_nlink == 1) {
                self.follow(self.identity(stat));
            }
        }
        self.trail.pop();
    }

    fn follow(&mut self, identity: Identity) {
        let count = self.copied_to.len();
        if count >= MOST_FOLLOWED && count.is_multiple_of(MOST_FOLLOWED / 16) {
            self.least_weight = self.least_weight.max(LIGHTEST).saturating_mul(2);
        }
        self.copied_to.insert(identity, self.trail.clone());
    }

    pub fn trail(&self) -> &[CString] {
        &self.trail
    }

    /// Whether this pass has copied an entry already, which has been renamed since.
    pub fn has_copied(&self, stat: &Stat) -> bool {
        self.copied_to.contains_key(&self.identity(stat))
    }

    /// Whether the copy's entry here was put in place for this pass, or has such an entry below it.
    pub fn is_disturbed(&self) -> bool {
        self.disturbed.contains(&self.trail)
    }

    /// Whether the copy's entry here had another path in the last pass.
    pub fn was_elsewhere(&self) -> bool {
        !self.put.is_empty() && (1..=self.trail.len()).any(|length| self.put.contains(&self.trail[..length]))
    }

    /// Adds the file's path to an error of the system's.
    pub fn explain(&self, error: io::Error) -> io::Error {
        at(&self.trail, error)
    }

    /// Directories for which `is_old` holds have lost no entry since the last pass.
    pub fn begin_pass(
        &mut self,
        source: &Path,
        is_old: &dyn Fn(&Stat) -> bool,
        copy: &mut dyn Target,
    ) -> io::Result<()> {
        let last = std::mem::take(&mut self.copied_to);
        *self = Self {
            least_weight: self.least_weight,
            ignores_devices: self.ignores_devices,
            ..Self::default()
        };
        if RealFs.is_dir(source)? != Some(true) {
            return Ok(());
        }
        let root = open_dir(CWD, source)?;
        let found = renames(&root, last, |stat| self.identity(stat))?;
        let mut renames: Vec<(u32, (Trail, Trail))> = (0..).zip(found).collect();
        renames.sort_by_key(|(_, (from, _))| std::cmp::Reverse(from.len()));
        renames
            .iter()
            .try_for_each(|(number, (from, _))| copy.hold(from, *number))?;
        renames.sort_by_key(|(_, (_, to))| to.len());
        for (number, (_, to)) in renames {
            copy.put(number, &to)?;
            self.disturbed
                .extend((0..=to.len()).map(|length| to[..length].to_vec()));
            self.put.insert(to);
        }
        each_directory(&root, &mut Vec::new(), &mut |trail, dir| {
            if is_old(&fs::fstat(dir)?) {
                Ok(true)
            } else {
                copy.prune(trail, dir)
            }
        })
    }
}

/// Adds a path to an error of the system's, and keeps its kind.
pub fn at(trail: &[CString], error: io::Error) -> io::Error {
    if error.raw_os_error().is_none() || trail.is_empty() {
        return error;
    }
    let path: PathBuf = trail.iter().map(|name| OsStr::from_bytes(name.to_bytes())).collect();
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

fn descend(root: &OwnedFd, trail: &[CString]) -> Option<OwnedFd> {
    trail
        .iter()
        .try_fold(root.try_clone().ok()?, |dir, name| open_dir(&dir, name).ok())
}

/// A regular file below a directory. No link is followed.
pub fn open_file(root: &Path, trail: &[CString]) -> Option<std::fs::File> {
    let (name, above) = trail.split_last()?;
    let parent = descend(&open_dir(CWD, root).ok()?, above)?;
    let place = Place::new(&parent, name);
    let entry = walk::DirEntry {
        parent: place.parent,
        name,
        stat: &place.stat().ok()??,
    };
    place::open_regular(&entry).ok()
}

fn stat_at(root: &OwnedFd, trail: &[CString]) -> Option<Stat> {
    let (name, above) = trail.split_last()?;
    Place::new(&descend(root, above)?, name).stat().ok()?
}

/// Reads only directories. `visit` says whether to go below one.
fn each_directory(
    dir: &OwnedFd,
    trail: &mut Trail,
    visit: &mut dyn FnMut(&[CString], &OwnedFd) -> io::Result<bool>,
) -> io::Result<()> {
    if !visit(trail, dir)? || trail.len() >= walk::DEEPEST {
        return Ok(());
    }
    // Whatever cannot be read here, the pass itself meets and reports.
    for listed in Dir::read_from(dir).into_iter().flatten().map_while(Result::ok) {
        let may_be_one = matches!(listed.file_type(), FileType::Directory | FileType::Unknown);
        if may_be_one
            && walk::is_real(listed.file_name())
            && let Ok(child) = open_dir(dir, listed.file_name())
            && walk::is_mount_root(&child) != Some(true)
        {
            trail.push(listed.file_name().into());
            each_directory(&child, trail, visit)?;
            trail.pop();
        }
    }
    Ok(())
}

/// The old and the new path of each entry that is elsewhere now, but for those that only went with their directory.
fn renames(
    root: &OwnedFd,
    mut missing: HashMap<Identity, Trail>,
    identity: impl Fn(&Stat) -> Identity,
) -> io::Result<Vec<(Trail, Trail)>> {
    missing.retain(|was, trail| stat_at(root, trail).is_none_or(|now| identity(&now) != *was));
    let inodes: HashSet<u64> = missing.keys().map(|(_, inode)| *inode).collect();
    let mut found: HashMap<Trail, Trail> = HashMap::new();
    each_directory(root, &mut Vec::new(), &mut |trail, dir| {
        if missing.is_empty() {
            return Ok(false);
        }
        for listed in Dir::read_from(dir).into_iter().flatten().map_while(Result::ok) {
            let name = listed.file_name();
            if inodes.contains(&listed.ino())
                && walk::is_real(name)
                && let Ok(Some(stat)) = Place::new(dir, name).stat()
                && let Some(old) = missing.remove(&identity(&stat))
            {
                found.insert(old, [trail, &[name.into()]].concat());
            }
        }
        Ok(true)
    })?;
    let went_along = |old: &Trail, new: &Trail| match (old.split_last(), new.split_last()) {
        (Some((was, from)), Some((is, to))) => was == is && found.get(from).is_some_and(|parent| parent == to),
        _ => false,
    };
    let own = found.iter().filter(|(old, new)| !went_along(old, new));
    Ok(own.map(|(old, new)| (old.clone(), new.clone())).collect())
}

/// The copy's own side of this. No link is followed, and what is not as the source expects is passed over.
pub struct Rearranger {
    copy: PathBuf,
    held: PathBuf,
}

impl Rearranger {
    pub fn new(copy: &Path) -> Self {
        Self {
            copy: copy.into(),
            held: copy.with_extension("held"),
        }
    }

    pub fn directory(&self, trail: &[CString]) -> Option<OwnedFd> {
        descend(&open_dir(CWD, &self.copy).ok()?, trail)
    }

    /// Removes what was held and never put back.
    pub fn finish(self) -> io::Result<()> {
        RealFs.remove(&self.held)
    }
}

impl Target for Rearranger {
    fn hold(&mut self, from: &[CString], number: u32) -> io::Result<()> {
        let Some((name, parent)) = from
            .split_last()
            .and_then(|(name, above)| Some((name, self.directory(above)?)))
        else {
            return Ok(());
        };
        if RealFs.is_dir(&self.held)?.is_none() {
            RealFs.make_dir(&self.held, 0o700)?;
        }
        let _ = fs::renameat(&parent, name, CWD, self.held.join(number.to_string()));
        Ok(())
    }

    fn put(&mut self, number: u32, to: &[CString]) -> io::Result<()> {
        let held = self.held.join(number.to_string());
        let (Some((name, above)), Some(mut dir), Some(_)) =
            (to.split_last(), self.directory(&[]), RealFs.is_dir(&held)?)
        else {
            return Ok(());
        };
        for name in above {
            if open_dir(&dir, name).is_err() {
                Place::new(&dir, name).clear()?;
                fs::mkdirat(&dir, name, Mode::RWXU)?;
            }
            dir = open_dir(&dir, name)?;
        }
        Place::new(&dir, name).clear()?;
        Ok(fs::renameat(CWD, &held, &dir, name)?)
    }

    fn prune(&mut self, at: &[CString], source: &OwnedFd) -> io::Result<bool> {
        match self.directory(at) {
            Some(dir) => place::remove_what_is_gone(source, &dir).map(|()| true),
            None => Ok(false),
        }
    }
}
