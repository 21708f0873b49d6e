//! Holds a Quota volume to its size: by a project quota on XFS and ext4, and a qgroup on btrfs.
//!
//! The record says what the limit is, and `enforce` makes that true from any state. So one path serves a new volume, a
//! converted or imported one, one that was copied to another filesystem, and any of those after a crash.

mod labels;
mod project;
mod subvolume;
mod support;

use super::backend::VolumeData;
use super::linux::btrfs::Qgroups;
use super::linux::mountinfo;
use super::linux::project::Projects;
use super::walk::{self, Usage, Visit};
use super::{Disk, Fs, RealFs, Record};
use crate::types::{Bytes, VolumeId};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use support::Unsupported;

/// As `mkfs.ext4` has it, so that a store that is promised in full has all its volumes' inodes.
const BYTES_PER_INODE: u64 = 16 << 10;
const FEWEST_INODES: u64 = 256;
/// No filesystem has larger blocks, so a limit is read back as it was set.
const LARGEST_BLOCK: u64 = 64 << 10;

/// How one store's filesystem enforces sizes.
pub enum Quotas {
    Projects(Projects),
    Qgroups(Qgroups),
}

pub fn limit_for(size: Bytes) -> Usage {
    Usage {
        bytes: Bytes::new(size.get().next_multiple_of(LARGEST_BLOCK)),
        inodes: (size.get() / BYTES_PER_INODE).max(FEWEST_INODES),
    }
}

/// The least size whose limit these files are within.
pub fn size_for(used: Usage) -> Bytes {
    let inodes = if used.inodes > FEWEST_INODES { used.inodes } else { 0 };
    used.bytes.max(Bytes::new(inodes.saturating_mul(BYTES_PER_INODE)))
}

impl Quotas {
    /// Sets the limit in a volume's record, or says why that is not in force. Files are brought under it only while
    /// nothing has them mounted. It may add a project ID to the record. `processes` is the node's `/proc`.
    pub fn enforce(&self, volume: &VolumeData, record: &Record, processes: &Path) -> io::Result<()> {
        match self {
            Self::Projects(projects) => project::enforce(projects, volume, record, processes),
            Self::Qgroups(qgroups) => subvolume::enforce(qgroups, volume, processes),
        }
    }

    /// What a volume takes, by the filesystem's own count. It fails if that does not cover the volume.
    pub fn used(&self, volume: &VolumeData, record: &Record) -> io::Result<Usage> {
        match self {
            Self::Projects(projects) => project::used(projects, volume, record),
            Self::Qgroups(qgroups) => subvolume::used(qgroups, volume),
        }
    }

    /// The same, up to this moment, and by a walk if need be.
    pub fn used_now(&self, volume: &VolumeData, record: &Record) -> io::Result<Usage> {
        if matches!(self, Self::Qgroups(_)) {
            rustix::fs::syncfs(std::fs::File::open(volume.path())?)?;
        }
        self.used(volume, record)
            .or_else(|_| walk::usage(&volume.path(), || Ok(())))
    }

    /// Says so if a size is too small for what is to be kept in it.
    pub fn check_fit(&self, used: Usage, size: Bytes) -> io::Result<()> {
        let limit = limit_for(size);
        let why = if used.bytes > limit.bytes {
            format!("it holds {}, which is more than {size}", used.bytes.ceil())
        } else if used.inodes > limit.inodes && matches!(self, Self::Projects(_)) {
            let needed = Bytes::new(used.inodes.saturating_mul(BYTES_PER_INODE)).ceil();
            format!(
                "it has {} files, which need a size of {needed}, and not {size}",
                used.inodes
            )
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
    }

    /// Deletes a discarded volume, and what the filesystem keeps about its limit.
    pub fn sweep(&self, disk: &Disk<RealFs>, id: &VolumeId) -> io::Result<()> {
        match self {
            Self::Projects(projects) => project::sweep(projects, disk, id),
            Self::Qgroups(qgroups) => subvolume::sweep(qgroups, disk, id),
        }
    }
}

/// A hostPath counts too, unless there is no file to lose.
pub fn ensure_unmounted(volume: &VolumeData, processes: &Path, what_is_wrong: &str) -> io::Result<()> {
    let has_files = RealFs.is_dir(&volume.path())? != Some(true) || !RealFs.is_empty(&volume.path())?;
    if volume.is_in_use()? || has_files && mountinfo::is_mounted_anywhere(&volume.path(), processes)? {
        return Err(io::Error::other(format!(
            "{what_is_wrong}; restart its pods to mend that"
        )));
    }
    Ok(())
}

/// Looks for what would stop a tree halfway on its way under a quota. It changes nothing.
pub fn check_tree(root: &Path) -> io::Result<()> {
    let device = std::fs::metadata(root)?.dev();
    walk::walk(root, |visit, entry| {
        let found = statx(entry.parent, entry.name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
        let obstacle = match visit {
            Visit::Mount => "is another mount",
            Visit::TooDeep => "is nested too deep",
            Visit::Enter if entry.stat.st_dev != device => "is a subvolume",
            _ if found
                .stx_attributes
                .intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND) =>
            {
                "is immutable or append-only"
            }
            _ => return Ok(()),
        };
        Err(io::Error::other(format!("{:?} inside it {obstacle}", entry.name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_must_have_room_for_the_bytes_and_the_files_that_a_volume_holds() {
        let quotas = Quotas::Projects(Projects::on("/dev/null".as_ref()).unwrap());
        let fit = |mebibytes, inodes| {
            let used = Usage {
                bytes: Bytes::mebi(mebibytes),
                inodes,
            };
            quotas
                .check_fit(used, Bytes::mebi(16))
                .map_err(|error| error.to_string())
        };
        assert_eq!(fit(16, 1024), Ok(()));
        assert_eq!(fit(17, 1), Err("it holds 17Mi, which is more than 16Mi".into()));
        assert_eq!(
            fit(1, 1025),
            Err("it has 1025 files, which need a size of 17Mi, and not 16Mi".into())
        );
    }
}
