//! Makes one tree equal to another while that is in use, in passes. Each pass after the first sends only what has
//! changed, so the last, for which the source is kept still, is short.
//!
//! `walker` finds what has changed, and hands it to a sink: `local`, or `remote` for another node. `journal` spares it the
//! idle files, and `relink` the idle blocks. On btrfs, `snapshot` does without them all.
//!
//! A tenant may change the source at any moment, so both sides are reached through open directories. No link is
//! followed and no mount crossed. Memory does not grow with the data.

mod attributes;
mod content;
mod copier;
pub mod device;
mod error;
mod extents;
pub mod held;
pub mod intake;
mod journal;
mod local;
pub mod origins;
mod place;
mod relink;
pub mod remote;
mod renames;
pub mod reshape;
pub mod rounds;
mod since;
mod snapshot;
#[cfg(test)]
mod tests;
mod verify;
mod walker;

use super::walk::open_dir;
use super::{Fs, RealFs};

use crate::storage::linux::btrfs::Qgroups;
use crate::types::{Bytes, VolumeId};

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, CWD};
use std::io;
use std::path::{Path, PathBuf};

pub use attributes::{copy_special, times_of};
pub use copier::Copier;
pub use error::{CopyError, interruption, is_interruption, not_yet};
pub use verify::verify;
pub use walker::flush;

/// Is told of each stretch of the source that has been dealt with. It stops the copy by failing.
pub type Watch<'a> = &'a mut dyn FnMut(Bytes) -> io::Result<()>;

pub trait Passes {
    /// Copies what it can of a source that is changing. The copy is of no one instant afterwards.
    fn live_pass(&mut self, watch: Watch) -> io::Result<()>;

    /// Comes before the last pass of a source whose pods are paused. Each process is a directory in `/proc`.
    fn note_writers(&mut self, _processes: &dyn Fn() -> Vec<PathBuf>) {}

    /// Makes the copy equal to a source that nobody writes to.
    fn last_pass(&mut self, watch: Watch) -> io::Result<()>;

    /// Comes just before a pause, and writes out what the last pass would have to.
    fn write_out(&self) -> io::Result<()> {
        Ok(())
    }
}

/// `home` is a directory beside the copy that has been open since before the first write.
fn check_and_sync(copy: &Path, entries: u64, home: &OwnedFd) -> io::Result<()> {
    let mut found = 1;
    if RealFs.is_dir(copy)? == Some(true) {
        super::walk::walk(copy, |visit, _| {
            found += u64::from(visit != super::walk::Visit::Leave);
            Ok(())
        })?;
    }
    if found != entries {
        return Err(io::Error::other(format!(
            "the copy has {found} files, and the source had {entries}"
        )));
    }
    if found == 1 {
        // It need not wait for all that its neighbours have written.
        return RealFs.sync(copy);
    }
    Ok(fs::syncfs(home)?)
}

/// Copies a source that nobody writes to. Returns whether the copy shares its blocks.
pub fn copy_still(source: &Path, copy: &Path, watch: Watch) -> io::Result<bool> {
    let mut copier = Copier::new(source, copy, Bytes::new(i64::MAX))?;
    let clones = copier.clones();
    copier.last_pass(watch)?;
    copier.finish().map(|()| clones)
}

/// Fills an empty directory that hard links cannot leave, such as a subvolume. The copy is made inside it, where its
/// list of links can be too, and is then moved up.
pub fn copy_still_into(source: &Path, dir: &Path) -> io::Result<()> {
    let inner = dir.join(VolumeId::random()?.as_str());
    copy_still(source, &inner, &mut |_| Ok(()))?;
    for entry in std::fs::read_dir(&inner)? {
        let entry = entry?;
        std::fs::rename(entry.path(), dir.join(entry.file_name()))?;
    }
    std::fs::remove_dir(&inner)?;
    let (from, to) = (open_dir(CWD, source)?, open_dir(CWD, dir)?);
    attributes::keep_no_cow(&from, &to);
    attributes::copy_all(from.as_fd(), to.as_fd())?;
    Ok(fs::syncfs(&to)?)
}

fn parent_of(path: &Path) -> io::Result<&Path> {
    path.parent()
        .ok_or_else(|| io::Error::other("the root cannot be copied"))
}

/// Under btrfs's simple quotas, the blocks that a copy kept would go on counting against its source's limit, and not
/// against that of the subvolume `home`.
fn may_share(source: &Path, home: &Path) -> bool {
    let is_subvolume = [source, home].iter().any(|it| RealFs.is_subvolume(it).unwrap_or(false));
    !(is_subvolume && Qgroups::on(source).is_ok_and(|qgroups| qgroups.are_simple()))
}

fn unnamed_file(dir: &Path) -> io::Result<OwnedFd> {
    let flags = fs::OFlags::TMPFILE | fs::OFlags::RDWR | fs::OFlags::CLOEXEC;
    Ok(fs::open(dir, flags, fs::Mode::empty())?)
}

/// Tries it with two files that have no name.
fn can_clone(source: &Path, home: &Path) -> io::Result<bool> {
    if !may_share(source, home) {
        return Ok(false);
    }
    let (Ok(from), Ok(to)) = (unnamed_file(parent_of(source)?), unnamed_file(home)) else {
        return Ok(false);
    };
    Ok(fs::ioctl_ficlone(to, from).is_ok())
}
