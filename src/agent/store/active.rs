//! A store that the cluster agrees is this node's. It has workers of its own, so that one that hangs holds up no other.

use super::{backends, snapshots};
use crate::agent::host_paths;
use crate::storage::backend::VolumeData;
use crate::storage::quota::Quotas;
use crate::storage::{Disk, Fs, Listing, RealFs, Record, Stamp};
use crate::types::{Bytes, StoreId, VolumeAttributes, VolumeId};
use parking_lot::Mutex;
use std::io;
use std::ops::RangeInclusive;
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

    /// Holds a Quota volume to the size in its record, or says why that is not in force. The caller has its lock.
    pub fn enforce_quota(&self, id: &VolumeId, record: &Record) -> io::Result<()> {
        let volume = self.volume(id, &record.attributes);
        if !RealFs.is_subvolume(&volume.path())? {
            self.disk.note_subvolume(id, false)?;
        }
        Quotas::of(&self.disk.root)?.enforce(&volume, record, &host_paths::processes())
    }

    pub fn sweep(&self, id: &VolumeId) -> io::Result<()> {
        match Quotas::of(&self.disk.root) {
            Ok(quotas) => quotas.sweep(&self.disk, id),
            Err(_) => self.disk.sweep(id),
        }
    }

    fn stamp(&self) -> io::Result<Stamp> {
        let epoch = self.epoch.load(Ordering::SeqCst);
        let stamp = self
            .disk
            .stamp()?
            .filter(|stamp| stamp.id == self.id && stamp.epoch >= epoch);
        stamp.ok_or_else(|| io::Error::other(format!("{} is no longer at its path", self.id)))
    }

    /// Makes sure that the directory is still this store, and not an empty mount point, another disk or an older copy.
    pub fn verify(&self) -> io::Result<()> {
        self.stamp().map(drop)
    }

    /// Puts the store ahead of all its copies, and of a rival's epoch. Returns the epoch afterwards. A disk that cannot
    /// be written keeps its own, so that its data can still be read.
    pub fn raise_epoch(&self, node: &str, rival: Option<i64>) -> i64 {
        let _alone = self.stamping.lock();
        let raise = |stamp: Stamp| {
            let epoch = rival.map_or(stamp.epoch, |rival| rival.max(stamp.epoch));
            self.disk.raise_epoch(&Stamp { epoch, ..stamp }, node)
        };
        if let Ok(raised) = self.stamp().and_then(raise) {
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
        if self.working.load(Ordering::Relaxed) > 0 {
            let _ =
                std::fs::File::open(&self.disk.root).and_then(|root| root.set_modified(std::time::SystemTime::now()));
        }
    }
}
