//! Keeps a large file's clone up to date on XFS, a piece at a time.
//!
//! One clone of a whole file would hold up its writer for as long as its fragments take, which comes to seconds. When a
//! range is cloned again, XFS passes over each extent that the two files still share. That is some twenty times quicker
//! than cloning it, and four times quicker than asking where it is.

use super::extents::{Change, Layout};
use super::{Watch, content, extents};
use crate::storage::linux::fiemap::Extents;
use crate::storage::linux::filesystem::Filesystem;
use crate::storage::linux::reflink;
use crate::types::Bytes;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A smaller file is cloned whole in no more time.
pub const SMALLEST: i64 = 256 << 10;
/// The source's writer waits for one piece at a time.
const PIECE: u64 = 8 << 20;
const MOST_THREADS: usize = 8;

/// Returns false if the filesystem would not clone the file. A source that is changing is left with a clone of no one
/// instant.
pub fn update(from: &File, to: &File, is_live: bool, watch: Watch) -> io::Result<bool> {
    let length = from.metadata()?.len();
    if to.metadata()?.len() != length {
        to.set_len(length)?;
    }
    if Filesystem::of_open(from)? == Filesystem::Btrfs {
        return update_what_differs(from, to, length, watch);
    }
    // Each piece would wait for its own writes, one after the other.
    extents::settle(from)?;
    for piece in content::steps(0..length, PIECE) {
        let count = Bytes::new(piece.end - piece.start);
        match reflink::clone_range(from, to, piece) {
            Ok(()) => watch(count)?,
            // Its end has moved, so the next pass looks again.
            Err(_) if is_live && from.metadata()?.len() != length => {}
            Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

/// btrfs takes as long over an extent that is shared already as over any other. Both files must be synced, and stand still.
fn update_what_differs(from: &File, to: &File, length: u64, watch: Watch) -> io::Result<bool> {
    let (mut of_source, mut of_clone) = (Extents::of(from.as_fd())?, Extents::of(to.as_fd())?);
    for window in content::steps(0..length, extents::WINDOW) {
        let new = Layout::read(&mut of_source, window.clone())?;
        let old = Layout::read(&mut of_clone, window.clone())?;
        for (range, change) in new.changes_since(&old) {
            if change != Change::Nothing && reflink::clone_range(from, to, range).is_err() {
                return Ok(false);
            }
        }
        watch(Bytes::new(window.end - window.start))?;
    }
    Ok(true)
}

/// The same as `update` for several sources and their clones, while the pods are paused and their cores are free. Returns the places
/// of those that the filesystem would not clone.
pub fn update_all(pairs: &[(File, File)]) -> io::Result<Vec<usize>> {
    let next = AtomicUsize::new(0);
    let work = || -> io::Result<Vec<usize>> {
        let mut refused = Vec::new();
        loop {
            let at = next.fetch_add(1, Ordering::Relaxed);
            let Some((from, to)) = pairs.get(at) else {
                return Ok(refused);
            };
            if !update(from, to, false, &mut |_| Ok(()))? {
                refused.push(at);
            }
        }
    };
    std::thread::scope(|scope| {
        // Much of the time goes to waiting for the disk, so there may be more threads than cores.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..pairs.len().min(MOST_THREADS)).filter_map(start).collect();
        let mut refused = work()?;
        for helper in helpers {
            refused.extend(helper.join().map_err(|_| io::Error::other("a thread has failed"))??);
        }
        Ok(refused)
    })
}
