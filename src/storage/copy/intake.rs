//! Moves or copies a directory in as a volume's data. The source is never changed, other than by being renamed.

use super::{copy_still, verify};
use crate::storage::{Fs, RealFs, walk};
use crate::types::Bytes;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Beside data that was copied in, so that its source is still there.
const COPIED: &str = "copied";

/// `progress` is told how much has been copied or verified, and how much there is to do. It stops the work by failing.
/// `permit` is asked before the source is moved, and before a copy is put in place, and what it returns is held for that.
pub fn take<Guard>(
    source: &Path,
    data: &Path,
    mut progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
    permit: impl Fn() -> io::Result<Guard>,
) -> io::Result<()> {
    if RealFs.is_dir(source)? != Some(true) {
        return Err(io::Error::other("it is not a directory on this node"));
    }
    let mark = data.with_file_name(COPIED);
    let guard = permit()?;
    RealFs.remove(&mark)?;
    match RealFs.rename(source, data) {
        Ok(()) => return sync_parent(source).and_then(|()| sync_parent(data)),
        Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::ResourceBusy) => drop(guard),
        Err(error) => return Err(error),
    }
    let draft = data.with_file_name("incoming");
    RealFs.remove(&draft)?;
    let copied = copy(source, &draft, &mut progress).and_then(|()| permit());
    let _guard = copied.inspect_err(|_| drop(RealFs.remove(&draft)))?;
    RealFs.write(&mark, b"")?;
    RealFs.rename(&draft, data)?;
    sync_parent(data)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| RealFs.sync(parent))
}

/// How data that was imported some time ago compares with its source.
#[derive(Debug, PartialEq)]
pub enum Comparison {
    /// They are the same, or the data was moved in and nothing has come to its old place.
    Current,
    /// The data is a copy, and its original has changed.
    Outdated(String),
    /// Either may be the only copy: other files are where the data was moved from, or the original of a copy is gone.
    Diverged,
}

pub fn compare(
    source: &Path,
    data: &Path,
    mut progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
) -> io::Result<Comparison> {
    let is_copy = RealFs.is_dir(&data.with_file_name(COPIED))?.is_some();
    if RealFs.is_dir(source)?.is_none() || RealFs.list(source)?.is_empty() {
        return Ok(if is_copy {
            Comparison::Diverged
        } else {
            Comparison::Current
        });
    }
    let (total, mut done) = (walk::usage(source, || Ok(()))?.bytes, Bytes::ZERO);
    let mut advance = |count: usize| {
        done += Bytes::new(count);
        progress(done, total)
    };
    match verify(source, data, &mut advance) {
        Ok(()) => Ok(Comparison::Current),
        Err(error) if error.kind() != ErrorKind::InvalidData => Err(error),
        Err(error) if is_copy => Ok(Comparison::Outdated(error.to_string())),
        Err(_) => Ok(Comparison::Diverged),
    }
}

fn copy(source: &Path, copy: &Path, progress: &mut impl FnMut(Bytes, Bytes) -> io::Result<()>) -> io::Result<()> {
    let size = walk::usage(source, || Ok(()))?.bytes;
    if RealFs.space(super::parent_of(copy)?)?.available < size {
        return Err(io::Error::other(format!(
            "it takes {}, which is more than the store has free",
            size.ceil()
        )));
    }
    let mut done = Bytes::ZERO;
    let mut advance = |count: Bytes| {
        done += count;
        progress(done, size + size)
    };
    copy_still(source, copy, &mut advance)?;
    verify(source, copy, &mut |count| advance(Bytes::new(count)))
}
