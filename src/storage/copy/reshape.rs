//! Turns a copy that is still in `staging` into data of the backend and size that were asked for.

use super::{Watch, copy_still};
use crate::storage::backend::{self, image};
use crate::storage::linux::ext4;
use crate::storage::{Fs, RealFs, walk};
use crate::types::VolumeAttributes;
use std::io;
use std::path::Path;

/// `dir` has the data as `source` has it. Afterwards it has it as `target` does.
pub fn reshape(dir: &Path, source: &VolumeAttributes, target: &VolumeAttributes, watch: Watch) -> io::Result<()> {
    let (old_backend, new_backend) = (backend::of(source.backend), backend::of(target.backend));
    let (old, new) = (dir.join(old_backend.data_name()), dir.join(new_backend.data_name()));
    match (old_backend.is_directory(), new_backend.is_directory()) {
        (true, true) => return Ok(()),
        // That also fills the holes that the copy has.
        (false, false) => return new_backend.grow(&RealFs, &new, target.size),
        (true, false) => {
            new_backend.create(&RealFs, &new, target)?;
            image::with_files(&new, |files| match copy_still(&old, files, watch) {
                // The image has all its blocks, so the store's own disk is not what is full.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(io::Error::other(format!(
                    "its files do not fit in an Image of {}, where ext4 takes some of the room; give it a size of {}",
                    target.size,
                    ext4::size_for(walk::usage(&old, || Ok(()))?)
                ))),
                other => other.map(drop),
            })?;
            RealFs.sync(&new)?;
        }
        (false, true) => image::with_files(&old, |files| copy_still(files, &new, watch).map(drop))?,
    }
    RealFs.remove(&old)
}
