//! Turns a plain directory on btrfs into a subvolume: a volume's own, so that it can be snapshotted, or a Quota's data.

use super::backend::VolumeData;
use super::linux::btrfs;
use super::quota::{check_tree, ensure_unmounted};
use super::{Fs, RealFs, copy};
use crate::types::Backend;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use std::io;
use std::path::Path;

/// Makes a volume's directory a subvolume, if it should be one and is not. `processes` is the node's `/proc`.
pub fn convert(volume: &VolumeData, processes: &Path) -> io::Result<()> {
    let (disk, dir) = (volume.disk, volume.dir());
    let has_none = !RealFs.is_subvolume(&dir)? && !RealFs.is_subvolume(&volume.path())?;
    if !has_none || volume.attributes.backend == Backend::Quota || !btrfs::suits_subvolumes(&dir) {
        return Ok(());
    }
    let temporary = disk.stage(volume.id)?;
    let exchanged = exchange(volume, &dir, &temporary, processes);
    // Until the exchange is durable, the old directory may come back.
    disk.settle(volume.id)?;
    exchanged.and(disk.unstage(volume.id))
}

/// The copy shares its blocks with `dir`, and takes its place in one step. `temporary` is never the only copy.
pub fn exchange(volume: &VolumeData, dir: &Path, temporary: &Path, processes: &Path) -> io::Result<()> {
    let is_alone = || ensure_unmounted(volume, processes, "it is a plain directory, and not a subvolume");
    is_alone()?;
    check_tree(dir)?;
    RealFs.remove(temporary)?;
    btrfs::make_subvolume(temporary)?;
    copy::copy_still_into(dir, temporary)?;
    copy::verify(dir, temporary, &mut |_| Ok(()))?;
    is_alone()?;
    Ok(renameat_with(CWD, temporary, CWD, dir, RenameFlags::EXCHANGE)?)
}
