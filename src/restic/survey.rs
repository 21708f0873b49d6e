//! Counts the files that are to be backed up, and tells whether restic may go by their sizes and times.
//!
//! Each snapshot is a new copy, so restic cannot go by inodes and change times as it usually does. It would then miss a
//! file that has other content under the same size and time, as `cp -p`, a rename or a write to a mapping can leave. So
//! each backup has a list of its files' origins, and if the next finds such a file, restic reads them all.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::FileType;

use crate::storage::copy::origins::{self, Origin};
use crate::storage::walk::{self, Visit};

/// By a fingerprint of all that restic compares: a file's path, size and time.
#[derive(Default)]
pub struct Survey {
    origins: HashMap<u64, Origin>,
}

impl Survey {
    /// Adds a snapshot's files, which a backup has under `name`. `notes` is the directory that may have their origins.
    /// Returns how many regular files there are, and the sum of their lengths.
    pub fn add(&mut self, name: &str, files: &Path, notes: &Path, taken_at: Timestamp) -> io::Result<(i64, i64)> {
        let (mut count, mut bytes): (i64, i64) = (0, 0);
        let noted = origins::read(notes)?;
        let mut directories = vec![origins::fingerprint(&[name.as_bytes()])];
        walk::walk(files, |visit, entry| {
            let parent = directories.last().copied().unwrap_or_default();
            let (path, stat) = (
                origins::fingerprint(&[&parent.to_le_bytes(), entry.name.to_bytes()]),
                entry.stat,
            );
            match visit {
                Visit::Enter => directories.push(path),
                Visit::Leave => _ = directories.pop(),
                Visit::Mount | Visit::TooDeep => {
                    return Err(io::Error::other(format!(
                        "{:?} is a mount, or lies too deep",
                        entry.name
                    )));
                }
                Visit::Leaf if entry.kind() == FileType::RegularFile => {
                    let origin = match &noted {
                        Some(noted) => noted.get(&stat.st_ino).copied().unwrap_or(origins::UNKNOWN),
                        None => origins::of(stat, taken_at),
                    };
                    let seen = format!("{path} {} {} {}", stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
                    // An empty file has no content to miss.
                    self.origins
                        .extend((stat.st_size > 0).then(|| (origins::fingerprint(&[seen.as_bytes()]), origin)));
                    (count, bytes) = (count + 1, bytes.saturating_add(stat.st_size));
                }
                Visit::Leaf => {}
            }
            Ok(())
        })?;
        Ok((count, bytes))
    }

    /// In order, so that restic stores little for a list that has hardly changed.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut entries: Vec<[u8; 16]> = self
            .origins
            .iter()
            .map(|(file, origin)| origins::encode(*file, *origin))
            .collect();
        entries.sort_unstable();
        entries.concat()
    }

    /// Whether each file that restic would take for unchanged since an earlier survey is just that.
    pub fn hides_no_change_since(&self, earlier: &[u8]) -> bool {
        let is_same = |(file, before): (u64, Origin)| {
            self.origins
                .get(&file)
                .is_none_or(|now| *now == before && before != origins::UNKNOWN)
        };
        origins::decode(earlier).into_iter().all(is_same)
    }
}
