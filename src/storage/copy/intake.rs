//! Moves or copies a directory in as a volume's data. The source is never changed, other than by being renamed.

use super::{copy_still, verify};
use crate::storage::fs::sync_parent;
use crate::storage::{Fs, RealFs, walk};
use crate::types::Bytes;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where a copy of the source is until it is whole.
fn unfinished(data: &Path) -> PathBuf {
    data.with_file_name("incoming")
}

/// Does beforehand what could fail or take long, if the source is on another filesystem. `progress` is told how much is
/// done, and of how much. It stops the work by failing.
pub fn prepare(source: &Path, data: &Path, progress: impl FnMut(Bytes, Bytes) -> io::Result<()>) -> io::Result<()> {
    if std::fs::metadata(source)?.dev() == std::fs::metadata(super::parent_of(data)?)?.dev() {
        return Ok(());
    }
    let (copy, size) = (unfinished(data), walk::usage(source, || Ok(()))?.bytes);
    RealFs.remove(&copy)?;
    if RealFs.space(super::parent_of(data)?)?.available < size {
        return Err(io::Error::other(format!(
            "it takes {}, which is more than the store has free",
            size.ceil()
        )));
    }
    copy_still(source, &copy, &mut counting(size, progress)).map(drop)
}

/// Renames the source in, or else brings its copy up to date and verifies that. `permit` is asked before either is put
/// in place, and what it returns is held for that.
pub fn take<Guard>(
    source: &Path,
    data: &Path,
    progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
    permit: impl Fn() -> io::Result<Guard>,
) -> io::Result<()> {
    let guard = permit()?;
    match RealFs.rename(source, data) {
        Ok(()) => return sync_parent(source).and_then(|()| sync_parent(data)),
        Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::ResourceBusy) => drop(guard),
        Err(error) => return Err(error),
    }
    let (copy, size) = (unfinished(data), walk::usage(source, || Ok(()))?.bytes);
    let mut advance = counting(size + size, progress);
    copy_still(source, &copy, &mut advance)?;
    verify(source, &copy, &mut |count| advance(Bytes::new(count)))?;
    let _guard = permit()?;
    RealFs.rename(&copy, data)?;
    sync_parent(data)
}

fn counting(
    total: Bytes,
    mut progress: impl FnMut(Bytes, Bytes) -> io::Result<()>,
) -> impl FnMut(Bytes) -> io::Result<()> {
    let mut done = Bytes::ZERO;
    move |count| {
        done += count;
        progress(done, total)
    }
}
