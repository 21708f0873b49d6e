//! Compares a standby with its mirror, a part at a time, both as their disks have them.

use crate::storage::copy::content::steps;
use crate::storage::copy::remote::Wire;
use crate::storage::copy::remote::wire::{Digest, Stretch, check_trail, digest_of, malformed};
use crate::storage::copy::{parent_of, place, renames};
use crate::storage::walk::{self, Visit};
use crate::storage::{Fs, RealFs};
use crate::types::Bytes;
use rustix::fs::{self, FileType};
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// What one digest stands for.
const PART: u64 = 1 << 20;
/// What a file counts for at least, so that many small ones take their time too.
const LIGHTEST: u64 = 64 << 10;

/// Each is sent as `Some`, and `None` ends them.
#[derive(Serialize, Deserialize)]
struct Check {
    volume: usize,
    /// From the data's own name on.
    trail: Vec<CString>,
    file_length: u64,
    part: Stretch,
    digest: Digest,
}

fn digest_on_disk(file: &File, part: &Range<u64>) -> io::Result<Digest> {
    let length = part.end - part.start;
    fs::fadvise(file, part.start, NonZeroU64::new(length), fs::Advice::DontNeed)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, part.start)?;
    Ok(digest_of(&bytes))
}

pub struct Scrub<'w, S> {
    wire: &'w mut Wire<S>,
    /// What is to be checked, of all the files one after the other.
    wanted: Range<u64>,
    position: u64,
}

impl<'w, S: Read + Write> Scrub<'w, S> {
    pub fn new(wire: &'w mut Wire<S>, done: Bytes, amount: Bytes) -> Self {
        Self {
            wire,
            wanted: done.get()..(done + amount).get(),
            position: 0,
        }
    }

    pub fn send_checks(&mut self, volume: usize, mirror: &Path) -> io::Result<()> {
        let mut trail = vec![place::name_of(mirror)?];
        if RealFs.is_dir(mirror)? != Some(true) {
            let length = std::fs::metadata(mirror)?.len();
            return self.send_file(volume, trail, length, || File::open(mirror));
        }
        walk::walk(mirror, |visit, entry| {
            match visit {
                Visit::Enter => trail.push(entry.name.into()),
                Visit::Leave => drop(trail.pop()),
                Visit::Leaf if entry.kind() == FileType::RegularFile => {
                    let own = [&trail[..], &[entry.name.into()]].concat();
                    let length = entry.stat.st_size.unsigned_abs();
                    self.send_file(volume, own, length, || place::open_regular(&entry))?;
                }
                Visit::Leaf | Visit::Mount | Visit::TooDeep => {}
            }
            Ok(())
        })
    }

    fn send_file(
        &mut self,
        volume: usize,
        trail: Vec<CString>,
        file_length: u64,
        open: impl Fn() -> io::Result<File>,
    ) -> io::Result<()> {
        let start = self.position;
        self.position = start.saturating_add(file_length.max(LIGHTEST));
        // A part is checked by the scrub that its first byte falls in.
        let within_file = |position: u64| position.saturating_sub(start).next_multiple_of(PART).min(file_length);
        for part in steps(within_file(self.wanted.start)..within_file(self.wanted.end), PART) {
            self.wire.send(&Some(Check {
                volume,
                trail: trail.clone(),
                file_length,
                part: Stretch::of(&part),
                digest: digest_on_disk(&open()?, &part)?,
            }))?;
        }
        Ok(())
    }

    /// Returns where the next is to begin, unless this one came to the end.
    pub fn finish(self) -> io::Result<Option<Bytes>> {
        self.wire.send(&None::<Check>)?;
        Ok((self.position > self.wanted.end).then(|| Bytes::new(self.wanted.end)))
    }
}

/// Takes the checks of some standbys' data. Returns the first file that differs, and which volume it is in.
pub fn check(wire: &mut Wire<impl Read + Write>, standbys: &[PathBuf]) -> io::Result<Option<(usize, String)>> {
    while let Some(check) = wire.receive::<Option<Check>>()? {
        let data = standbys
            .get(check.volume)
            .ok_or_else(|| malformed("an unknown volume"))?;
        let part = check.part.check(PART, check.file_length)?;
        if check_trail(&check.trail)?.first() != Some(&place::name_of(data)?) {
            return Err(malformed("a path outside the data"));
        }
        let is_the_same = renames::open_file(parent_of(data)?, &check.trail).is_some_and(|file| {
            let has_its_length = file.metadata().is_ok_and(|found| found.len() == check.file_length);
            has_its_length && digest_on_disk(&file, &part).is_ok_and(|digest| digest == check.digest)
        });
        if !is_the_same {
            let names: Vec<_> = check.trail.iter().map(|name| name.to_string_lossy()).collect();
            return Ok(Some((check.volume, format!("{:.200}", names.join("/")))));
        }
    }
    Ok(None)
}
