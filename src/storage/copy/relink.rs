//! Keeps a large file's clone up to date on XFS, by cloning only the ranges whose blocks differ.
//!
//! One clone of a whole file would hold up its writer for as long as its fragments take, which comes to seconds.

use super::extents::{self, Change, Layout, WINDOW};
use super::{Watch, content};
use crate::storage::linux::reflink;
use crate::types::Bytes;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A smaller file is cloned whole in no more time.
pub const SMALLEST: i64 = 256 << 10;
/// No filesystem has larger blocks.
const LARGEST_BLOCK: u64 = 64 << 10;
/// The most extents in one call, for which the source's writer waits.
const LONGEST_RUN: usize = 256;
/// How many windows are done between two looks at the watch.
const BATCH: usize = 16;
const MOST_THREADS: usize = 8;

/// How many spans all the copies of this process may remember, which is 20 MB. Other windows are mapped again.
const MOST_REMEMBERED: usize = 640 << 10;
static REMEMBERED: AtomicUsize = AtomicUsize::new(0);

struct Remembered(Layout);

impl Remembered {
    fn new(layout: Layout) -> Option<Self> {
        let total = REMEMBERED.fetch_add(layout.spans(), Ordering::Relaxed);
        Some(Self(layout)).filter(|_| total < MOST_REMEMBERED)
    }
}

impl Drop for Remembered {
    fn drop(&mut self) {
        REMEMBERED.fetch_sub(self.0.spans(), Ordering::Relaxed);
    }
}

/// It remembers where the clones' blocks are, so that the last pass maps only the source.
#[derive(Default)]
pub struct Relinker {
    /// By a clone's inode, and the start and the end of a window.
    layouts: BTreeMap<(u64, u64, u64), Remembered>,
}

/// One file and its clone.
struct Pair<'f> {
    from: &'f File,
    to: &'f File,
    length: u64,
    is_live: bool,
}

impl Relinker {
    /// For a clone that is new, or that something else has changed from an offset on.
    pub fn forget(&mut self, clone: &File, from: u64) -> io::Result<()> {
        let inode = clone.metadata()?.ino();
        let own = (inode, 0, 0)..=(inode, u64::MAX, u64::MAX);
        self.layouts.extract_if(own, |(.., end), _| *end > from).for_each(drop);
        Ok(())
    }

    /// Returns false if the filesystem would not clone the file. A source that is changing is left with a clone of no
    /// one instant.
    pub fn update(&mut self, from: &File, to: &File, is_live: bool, watch: Watch) -> io::Result<bool> {
        let (length, inode) = (from.metadata()?.len(), to.metadata()?.ino());
        self.resize(to, length)?;
        let pair = Pair {
            from,
            to,
            length,
            is_live,
        };
        // Cloning anything waits for the writes that are under way, direct ones too.
        let head = length.min(LARGEST_BLOCK);
        if pair.clone_range(0..head).and_then(|()| extents::settle(from)).is_err() {
            return self.forget(to, 0).map(|()| false);
        }
        let windows: Vec<Range<u64>> = content::steps(head..length, WINDOW).collect();
        for batch in windows.chunks(if is_live { 1 } else { BATCH }) {
            let key = |window: &Range<u64>| (inode, window.start, window.end);
            let known: Vec<Option<Remembered>> = batch.iter().map(|it| self.layouts.remove(&key(it))).collect();
            let work: Vec<(&Range<u64>, Option<&Remembered>)> =
                batch.iter().zip(known.iter().map(Option::as_ref)).collect();
            let Ok(has_changed) = pair.relink_all(&work) else {
                return self.forget(to, 0).map(|()| false);
            };
            for (window, known) in batch.iter().zip(known) {
                let layout = match known.filter(|_| !has_changed) {
                    None if is_live => Remembered::new(Layout::of(to, window.clone())?),
                    known => known,
                };
                self.layouts.extend(layout.map(|it| (key(window), it)));
                watch(Bytes::new(window.end - window.start))?;
            }
        }
        Ok(true)
    }

    /// A new end within a block would leave that block changed in the cache, and not in its layout.
    fn resize(&mut self, clone: &File, length: u64) -> io::Result<()> {
        let old = clone.metadata()?.len();
        if old == length {
            return Ok(());
        }
        let kept = old.min(length) / LARGEST_BLOCK * LARGEST_BLOCK;
        self.forget(clone, kept)?;
        clone.set_len(kept)?;
        clone.set_len(length)
    }
}

impl Pair<'_> {
    /// Returns whether anything differed. While pods are paused, their cores can help.
    fn relink_all(&self, windows: &[(&Range<u64>, Option<&Remembered>)]) -> io::Result<bool> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut has_changed = false;
            while let Some((window, known)) = windows.get(next.fetch_add(1, Ordering::Relaxed)) {
                has_changed |= self.relink(window, *known)?;
            }
            Ok(has_changed)
        };
        if windows.len() == 1 {
            return work();
        }
        let threads = std::thread::available_parallelism()?
            .get()
            .min(MOST_THREADS)
            .min(windows.len());
        std::thread::scope(|scope| {
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(start).collect();
            helpers.into_iter().try_fold(work()?, |so_far, helper| {
                let outcome = helper.join().map_err(|_| io::Error::other("a thread has failed"))?;
                Ok(outcome? || so_far)
            })
        })
    }

    fn relink(&self, window: &Range<u64>, known: Option<&Remembered>) -> io::Result<bool> {
        let mapped;
        let old = match known {
            Some(known) => &known.0,
            None => {
                mapped = Layout::of(self.to, window.clone())?;
                &mapped
            }
        };
        let new = Layout::of_shared(self.from, window.clone())?;
        let mut runs: Vec<(Range<u64>, usize)> = Vec::new();
        for (range, _) in new.changes_since(old).filter(|(_, change)| *change != Change::Nothing) {
            match runs.last_mut() {
                Some((run, count)) if run.end == range.start && *count < LONGEST_RUN => {
                    run.end = range.end;
                    *count += 1;
                }
                _ => runs.push((range, 1)),
            }
        }
        // The clone of a hole is a hole.
        runs.iter().try_for_each(|(run, _)| self.clone_range(run.clone()))?;
        Ok(!runs.is_empty())
    }

    fn clone_range(&self, range: Range<u64>) -> io::Result<()> {
        match reflink::clone_range(self.from, self.to, range) {
            // Its end has moved, so the next pass looks again.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && self.is_live => {
                if self.from.metadata()?.len() == self.length {
                    Err(error)
                } else {
                    Ok(())
                }
            }
            other => other,
        }
    }
}
