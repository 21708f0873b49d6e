//! A volume as a subvolume with a qgroup on btrfs.

use super::{Unsupported, limit_for};
use crate::storage::backend::VolumeData;
use crate::storage::linux::btrfs::{self, Qgroups};
use crate::storage::subvolume::exchange;
use crate::storage::walk::Usage;
use crate::storage::{Disk, Fs, RealFs, backend};
use crate::types::{Backend, Bytes, VolumeId};

use std::io;
use std::path::Path;

/// Beside the data: an unfinished copy of it, or after the exchange the directory that it was. Never the only copy.
const TEMPORARY: &str = "subvolume";

pub fn enforce(qgroups: &Qgroups, volume: &VolumeData, processes: &Path) -> io::Result<()> {
    let temporary = volume.dir().join(TEMPORARY);
    if btrfs::subvolume_id(&volume.path())?.is_none() {
        exchange(volume, &volume.path(), &temporary, processes).inspect_err(|_| drop(RealFs.remove(&temporary)))?;
    }
    volume.disk.note_subvolume(volume.id, true)?;
    let limited = set_limit(qgroups, own_id(volume)?, volume.attributes.size);
    if RealFs.is_dir(&temporary)?.is_some() {
        // Whoever made the exchange may not have lived to sync it.
        RealFs.sync(&volume.dir())?;
        RealFs.remove(&temporary)?;
    }
    limited
}

fn set_limit(qgroups: &Qgroups, id: u64, size: Bytes) -> io::Result<()> {
    let (old, new, used) = (qgroups.limit(id)?, limit_for(size).bytes, qgroups.used(id)?);
    // A qgroup counts the whole of each extent that a file has any part of, so it can be far above what a walk found.
    // Past its limit, not even a file could be deleted.
    if old == Bytes::ZERO && used > new {
        return Err(io::Error::other(format!(
            "btrfs counts {} for it; grow it past that",
            used.ceil()
        )));
    }
    if old != new {
        qgroups.set_limit(id, Some(new))?;
    }
    Ok(())
}

fn own_id(volume: &VolumeData) -> io::Result<u64> {
    btrfs::subvolume_id(&volume.path())?.ok_or_else(|| io::Error::other("it is not a subvolume"))
}

/// btrfs has no count of a subvolume's files.
pub fn used(qgroups: &Qgroups, volume: &VolumeData) -> io::Result<Usage> {
    if qgroups.are_inconsistent() {
        return Err(Unsupported::QgroupsInconsistent.into());
    }
    Ok(Usage {
        bytes: qgroups.used(own_id(volume)?)?,
        inodes: 0,
    })
}

pub fn sweep(qgroups: &Qgroups, disk: &Disk<RealFs>, id: &VolumeId) -> io::Result<()> {
    let dir = disk.trash_dir(id);
    let places = [dir.join(backend::of(Backend::Quota).data_name()), dir];
    let subvolumes: Vec<u64> = places.iter().filter_map(|it| btrfs::subvolume_id(it).ok()?).collect();
    for subvolume in &subvolumes {
        // Deleting a file takes room in its qgroup.
        let _ = qgroups.set_limit(*subvolume, None);
    }
    disk.sweep(id)?;
    // From Linux 6.11 this is refused, and the kernel does it by itself.
    // A simple quota's qgroup is needed for as long as another file has one of its blocks.
    for subvolume in subvolumes.into_iter().filter(|_| !qgroups.are_simple()) {
        let _ = qgroups.remove(subvolume);
    }
    Ok(())
}
