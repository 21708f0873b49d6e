//! A store that the cluster agrees is this node's. It has workers of its own, so that one that hangs holds up no other.

use super::{backends, snapshots};
use crate::agent::host_paths;
use crate::storage::backend::{self, VolumeData};
use crate::storage::copy::not_yet;
use crate::storage::quota::Quotas;
use crate::storage::{Disk, Entry, Fs, Listing, RealFs, Record, Space, Stamp};
use crate::types::{Bytes, StoreId, VolumeAttributes, VolumeId};
use parking_lot::Mutex;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use tokio::sync::{Notify, Semaphore};

const WORKERS: usize = 8;
const SWEEPERS: usize = 4;
const OPERATIONS: usize = 4;

pub struct ActiveStore {
    pub id: StoreId,
    /// Its configured path on the node.
    pub path: String,
    pub disk: Disk<RealFs>,
    pub can_preallocate: bool,
    epoch: AtomicI64,
    /// Held while the stamp is written, which may never end. Nothing that only reads takes it.
    stamping: Mutex<()>,
    pub listing: Mutex<Listing>,
    /// The latest measurement of `ObservedStore::room`, until it is reported.
    pub room: Mutex<Option<RangeInclusive<Bytes>>>,
    /// The least that its volumes took at that measurement.
    pub taken: Mutex<Bytes>,
    pub counted: Mutex<snapshots::Counted>,
    pub free: Mutex<Bytes>,
    /// Asks for its volumes to be measured before the interval is over.
    pub remeasure: Notify,
    pub workers: Semaphore,
    pub sweepers: Semaphore,
    pub operations: Semaphore,
    /// How many threads are at work on it.
    working: AtomicUsize,
}

impl ActiveStore {
    pub fn new(stamp: &Stamp, path: &str, disk: Disk<RealFs>) -> Self {
        Self {
            id: stamp.id.clone(),
            path: path.into(),
            can_preallocate: backends::can_preallocate(&disk.root),
            disk,
            epoch: AtomicI64::new(stamp.epoch),
            stamping: Mutex::default(),
            listing: Mutex::default(),
            room: Mutex::default(),
            taken: Mutex::default(),
            counted: Mutex::default(),
            free: Mutex::default(),
            remeasure: Notify::new(),
            workers: Semaphore::new(WORKERS),
            sweepers: Semaphore::new(SWEEPERS),
            operations: Semaphore::new(OPERATIONS),
            working: AtomicUsize::new(0),
        }
    }

    pub fn volume<'a>(&'a self, id: &'a VolumeId, attributes: &'a VolumeAttributes) -> VolumeData<'a> {
        VolumeData {
            disk: &self.disk,
            id,
            attributes,
        }
    }

    /// Holds a volume to the size in its record, or says why that is not in force. The caller has its lock.
    pub fn enforce_limit(&self, id: &VolumeId, record: &Record) -> io::Result<()> {
        let volume = self.volume(id, &record.attributes);
        // The store may have been copied to another filesystem.
        if !RealFs.is_subvolume(&volume.path())? {
            self.disk.note_subvolume(id, false)?;
        }
        let limit = backend::of(record.attributes.backend).limit();
        limit.enforce(&volume, record, &host_paths::processes())
    }

    /// Fails if some files are past the limit that a volume with these attributes has here.
    pub fn check_fit(&self, files: &Path, attributes: &VolumeAttributes) -> io::Result<()> {
        let limit = backend::of(attributes.backend).limit();
        limit.check_fit(&self.disk.root, files, attributes.size)
    }

    /// The record of a copy's source, and whether that is due to be resized. A disk that went away may come back.
    pub fn whole(&self, id: &VolumeId) -> io::Result<(Record, bool)> {
        self.verify().map_err(not_yet)?;
        match self.disk.entry(&self.id, id) {
            Entry::Whole { record, resize_due } => Ok((record, resize_due)),
            _ => Err(io::Error::other(format!(
                "its source {id} is no longer whole on its disk"
            ))),
        }
    }

    pub fn sweep(&self, id: &VolumeId) -> io::Result<()> {
        match Quotas::of(&self.disk.root) {
            Ok(quotas) => quotas.sweep(&self.disk, id),
            Err(_) => self.disk.sweep(id),
        }
    }

    fn stamp_on(&self, disk: &Disk<RealFs>) -> io::Result<Stamp> {
        let epoch = self.epoch.load(Ordering::SeqCst);
        let stamp = disk
            .stamp()?
            .filter(|stamp| stamp.id == self.id && stamp.epoch >= epoch);
        stamp.ok_or_else(|| io::Error::other(format!("{} is no longer at its path", self.id)))
    }

    /// Makes sure that the directory is still this store, and not an empty mount point, another disk or an older copy.
    pub fn verify(&self) -> io::Result<()> {
        self.stamp_on(&self.disk).map(drop)
    }

    /// Writes to the store's own files, and never to whatever has taken its place.
    fn write<T>(&self, write: impl FnOnce(&Disk<RealFs>, Stamp) -> io::Result<T>) -> io::Result<T> {
        self.disk.held(|disk| write(disk, self.stamp_on(disk)?))
    }

    pub fn keep_spare(&self, space: &Space) -> io::Result<()> {
        self.write(|disk, _| disk.keep_spare(space))
    }

    /// Puts the store ahead of all its copies, and of a rival's epoch. Returns the epoch afterwards. A disk that cannot
    /// be written keeps its own, so that its data can still be read.
    pub fn raise_epoch(&self, node: &str, rival: Option<i64>) -> i64 {
        let _alone = self.stamping.lock();
        let raise = |disk: &Disk<RealFs>, stamp: Stamp| {
            let epoch = rival.map_or(stamp.epoch, |rival| rival.max(stamp.epoch));
            disk.raise_epoch(&Stamp { epoch, ..stamp }, node)
        };
        if let Ok(raised) = self.write(raise) {
            self.epoch.store(raised.epoch, Ordering::SeqCst);
        }
        self.epoch.load(Ordering::SeqCst)
    }

    /// Runs something that may write to the store.
    pub fn work<T>(&self, work: impl FnOnce() -> T) -> T {
        self.working.fetch_add(1, Ordering::Relaxed);
        let result = work();
        self.working.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// Blocks for as long as the filesystem takes no writes. An idle disk is left to rest.
    pub fn probe(&self) {
        // The stamp is no directory, so this fails with no I/O, but only after it has waited for a thaw.
        let _ = std::fs::remove_dir(self.disk.stamp_path());
        if self.working.load(Ordering::Relaxed) > 0 {
            let _ =
                std::fs::File::open(&self.disk.root).and_then(|root| root.set_modified(std::time::SystemTime::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn store_at(root: &Path) -> ActiveStore {
        fs::create_dir(root).unwrap();
        let disk = Disk {
            fs: RealFs,
            root: root.into(),
        };
        let stamp = disk.initialize(StoreId::derive(&["bay"]), "node").unwrap();
        ActiveStore::new(&stamp, "/mnt/bay", disk)
    }

    /// Leaves an empty directory at its path.
    fn unmount(root: &Path) {
        fs::rename(root, root.with_extension("away")).unwrap();
        fs::create_dir(root).unwrap();
    }

    #[test]
    fn nothing_is_written_to_the_mount_point_of_a_store_that_has_gone() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("bay");
        let store = store_at(&root);
        let space = store.disk.space().unwrap();
        unmount(&root);
        assert!(store.keep_spare(&space).is_err());
        assert_eq!(store.raise_epoch("node", None), 1);
        assert_eq!(RealFs.list(&root).unwrap(), [""; 0]);
    }

    #[test]
    fn a_write_that_has_begun_stays_with_a_store_that_goes() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("bay");
        let raise = |disk: &Disk<RealFs>, stamp: Stamp| {
            unmount(&root);
            disk.raise_epoch(&stamp, "node")
        };
        assert_eq!(store_at(&root).write(raise).unwrap().epoch, 2);
        assert_eq!(RealFs.list(&root).unwrap(), [""; 0]);
    }
}
