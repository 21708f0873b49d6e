//! One volume's data on a real disk, whatever its backend.

use super::StorageBackend;
use crate::storage::fs::if_there;
use crate::storage::linux::ownership::{self, FsGroup};
use crate::storage::linux::{ext4, mount, selinux};
use crate::storage::pristine::{self, Baseline};
use crate::storage::{Disk, Fs, RealFs, Space};
use crate::types::{Bytes, MountOptions, VolumeAttributes, VolumeId};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The caller holds the volume's lock.
pub struct VolumeData<'a> {
    pub disk: &'a Disk<RealFs>,
    pub id: &'a VolumeId,
    pub attributes: &'a VolumeAttributes,
}

/// The small files beside the data that say how it is to be served, or repaired.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notes {
    ownership: Option<Vec<u8>>,
    large_sectors: Option<Vec<u8>>,
    saved_superblock: Option<Vec<u8>>,
}

impl Notes {
    pub fn write_to(&self, dir: &Path) -> io::Result<()> {
        for (name, note) in [
            (ownership::NOTE, &self.ownership),
            (super::image::LARGE_SECTORS, &self.large_sectors),
            (ext4::SAVED_SUPERBLOCK, &self.saved_superblock),
        ] {
            if let Some(note) = note {
                RealFs.write(&dir.join(name), note)?;
                RealFs.sync(&dir.join(name))?;
            } else {
                RealFs.remove(&dir.join(name))?;
            }
        }
        Ok(())
    }
}

/// Where and how a pod gets a volume.
pub struct Publication<'a> {
    pub target: &'a Path,
    pub options: &'a MountOptions,
    pub group: Option<FsGroup>,
    /// Whether the files need an SELinux label that the container runtime will not give them.
    pub needs_label: bool,
}

impl Publication<'_> {
    pub fn is_read_only(&self) -> bool {
        self.options.flags.contains(&"ro")
    }
}

impl VolumeData<'_> {
    fn backend(&self) -> &'static dyn StorageBackend {
        super::of(self.attributes.backend)
    }

    /// The directory with its record and its data.
    pub fn dir(&self) -> PathBuf {
        self.disk.volume_dir(self.id)
    }

    pub fn path(&self) -> PathBuf {
        self.disk.data_path(self.id, self.attributes.backend)
    }

    pub fn mount_points(&self) -> io::Result<Vec<PathBuf>> {
        self.backend().mount_points(self)
    }

    pub fn is_in_use(&self) -> io::Result<bool> {
        Ok(!self.mount_points()?.is_empty() || self.backend().is_still_attached(self)?)
    }

    pub fn resize(&self) -> io::Result<()> {
        self.backend().resize(self)
    }

    pub fn publish(&self, publication: &Publication) -> io::Result<()> {
        self.backend().publish(self, publication)
    }

    pub fn unmounted_space(&self) -> io::Result<Option<Space>> {
        self.backend().unmounted_space(self)
    }

    pub fn notes(&self) -> io::Result<Notes> {
        let read = |name: &str| if_there(RealFs.read(&self.dir().join(name)));
        let notes = Notes {
            ownership: read(ownership::NOTE)?,
            large_sectors: read(super::image::LARGE_SECTORS)?,
            saved_superblock: read(ext4::SAVED_SUPERBLOCK)?,
        };
        // No note is found on a disk that has been unmounted, either.
        std::fs::metadata(self.path())?;
        Ok(notes)
    }

    /// Hands all that pods have written to a filesystem or a device of the volume's own on to the store.
    pub fn flush(&self) -> io::Result<()> {
        if !self.attributes.backend.capabilities().own_filesystem {
            return Ok(());
        }
        let Some(point) = self.mount_points()?.into_iter().next() else {
            return Ok(());
        };
        let mounted = std::fs::File::open(point)?;
        if self.attributes.block {
            mounted.sync_all()
        } else {
            Ok(rustix::fs::syncfs(mounted)?)
        }
    }

    /// Takes back the blocks that were punched out of preallocated data. A loop device does that for a pod's
    /// write-zeroes, and before Linux 5.19 for a trim too. No byte of the data changes.
    pub fn refill(&self) -> io::Result<()> {
        let allocated = Bytes::new(std::fs::metadata(self.path())?.blocks().saturating_mul(512));
        let missing = self.attributes.size.saturating_sub(allocated);
        // An allocation that fails keeps what it got, which would fill the disk.
        if missing == Bytes::ZERO || self.disk.space()?.available < missing {
            return Ok(());
        }
        self.backend().grow(&self.disk.fs, &self.path(), self.attributes.size)
    }

    /// Gives a pod the directory that has the volume's files, with the ownership that it asked for.
    pub fn bind_files(&self, files: &Path, publication: &Publication) -> io::Result<()> {
        if RealFs.space(files)?.read_only {
            // Nothing can be noted, so the pod must not write once the disk is writable again.
            let mut options = publication.options.clone();
            options.flags.push("ro");
            return mount::bind(files, publication.target, &options);
        }
        if !publication.is_read_only() {
            ownership::apply(files, &self.dir(), self.attributes.shared, publication.group)?;
        }
        if publication.needs_label {
            selinux::open_to_containers(files)?;
        }
        pristine::note_mount(&self.dir(), files)?;
        mount::bind(files, publication.target, publication.options)
    }

    /// Whether it is a clone that nothing has written to. Nothing may have it mounted.
    pub fn is_pristine(&self) -> bool {
        let noted = match pristine::baseline(&self.dir()) {
            Baseline::Written => return false,
            Baseline::NeverMounted => return true,
            Baseline::Fingerprint(noted) => noted,
        };
        if self.backend().is_directory() || self.attributes.block {
            return pristine::matches(&self.path(), &noted);
        }
        super::image::with_files(&self.path(), |files| Ok(pristine::matches(files, &noted))).unwrap_or(false)
    }
}
