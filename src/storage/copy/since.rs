//! What the change times of a source's files say about the time since some moment.

use super::attributes;
use crate::storage::linux::filesystem::Filesystem;
use crate::storage::walk::{self, Visit};
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{self, FileType};
use std::io;
use std::path::Path;
use std::time::Instant;

/// A write is stamped when it begins, and by a clock that may move only once a second.
pub const MARGIN: SignedDuration = SignedDuration::from_secs(2);

/// A moment just before a source was written out, by both clocks. A write through a mapping stamps its file only if the
/// page was clean.
#[derive(Clone, Copy)]
pub struct Since {
    pub time: Timestamp,
    instant: Instant,
}

impl Since {
    pub fn now() -> Self {
        Self {
            time: Timestamp::now(),
            instant: Instant::now(),
        }
    }

    /// A file with an earlier change time has not changed since. There is none if the clock has jumped.
    pub fn trusted_before(self, source: &Path) -> io::Result<Option<Timestamp>> {
        let drift = Timestamp::now().duration_since(self.time).as_secs_f64() - self.instant.elapsed().as_secs_f64();
        let keeps_change_times = Filesystem::of(source)? != Filesystem::Other;
        Ok((keeps_change_times && drift.abs() < 0.5).then(|| self.time - MARGIN))
    }

    /// It reads no file, and stops at the first that has.
    pub fn may_have_changed(self, source: &Path) -> io::Result<bool> {
        let Some(before) = self.trusted_before(source)? else {
            return Ok(true);
        };
        let root = fs::lstat(source)?;
        let has_changed = attributes::changed_at(&root) >= before;
        if has_changed || walk::kind_of(&root) != FileType::Directory {
            return Ok(has_changed);
        }
        let walked = walk::walk(source, |visit, entry| {
            if attributes::changed_at(entry.stat) >= before || matches!(visit, Visit::Mount | Visit::TooDeep) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            Ok(())
        });
        Ok(walked.is_err())
    }
}
