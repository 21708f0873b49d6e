//! One store's directory. Each change is one rename, so a crash leaves it either done or not begun.

use super::record::{self, FormatError, VersionedFile};
use super::{Fs, RealFs, Record, Space, Stamp, backend, walk};
use crate::types::{Backend, Bytes, StoreId, VolumeAttributes, VolumeId};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const STAMP: &str = "store.json";
const RECORD: &str = "record.json";
const STAGING: &str = "staging";
const VOLUMES: &str = "volumes";
const TRASH: &str = "trash";
/// Room that is given up when the disk is full, so that a release can still be recorded.
const SPARE: &str = "spare";
const SPARE_SIZE: Bytes = Bytes::mebi(1);
/// In a volume's directory while its image is larger than the filesystem in it.
const RESIZE: &str = "resize";
/// In a volume's directory while its data is a btrfs subvolume. A snapshot of the store, `btrfs send` and `rsync -x`
/// all leave an empty directory in place of one, which must not pass for the data.
const IS_SUBVOLUME: &str = "is-subvolume";
/// A store that moves jumps this far ahead of a copy that its old node may still be mounting from.
const MOVE: i64 = 1000;

/// What a store has under one ID.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Absent,
    /// It is being deleted.
    Trashed,
    /// A directory with no record. `intact` if the data is there.
    Unrecorded {
        intact: bool,
    },
    Unreadable(String),
    /// A record with no data.
    DataMissing(Record),
    Whole {
        record: Record,
        resize_due: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub volumes: BTreeSet<VolumeId>,
    pub trash: BTreeSet<VolumeId>,
    /// Left by a creation that was cut short, unless one is under way.
    pub staging: BTreeSet<VolumeId>,
    /// Paths that Berth did not make.
    pub foreign: Vec<String>,
}

#[derive(Clone)]
pub struct Disk<F> {
    pub fs: F,
    pub root: PathBuf,
}

impl<F: Fs> Disk<F> {
    pub fn space(&self) -> io::Result<Space> {
        self.fs.space(&self.root)
    }

    /// The store's identity, or none if this directory has never been a store.
    ///
    /// If the stamp is lost or damaged but the records agree, it is their store at epoch 0. That makes it an outdated
    /// copy, which is used only when an admin says so.
    pub fn stamp(&self) -> io::Result<Option<Stamp>> {
        let fault = match self.fs.read(&self.root.join(STAMP)).map(|bytes| record::decode(&bytes)) {
            Ok(Ok(stamp)) => return Ok(Some(stamp)),
            Ok(Err(newer @ FormatError::Newer { .. })) => return Err(io::Error::other(format!("{STAMP}: {newer}"))),
            Ok(Err(damaged)) => Some(damaged),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let volumes = self.list()?.volumes;
        let named: BTreeSet<StoreId> = volumes
            .iter()
            .filter_map(|id| self.record(id).ok()?.map(|it| it.attributes.store))
            .collect();
        if named.len() == 1 {
            return Ok(named.into_iter().next().map(|id| Stamp {
                id,
                epoch: 0,
                node: String::new(),
            }));
        }
        match fault {
            Some(fault) => Err(io::Error::other(format!("{STAMP}: {fault}"))),
            None if volumes.is_empty() => Ok(None),
            None => Err(io::Error::other(format!("it has volumes, but no {STAMP}"))),
        }
    }

    pub fn stamp_path(&self) -> PathBuf {
        self.root.join(STAMP)
    }

    pub fn initialize(&self, id: StoreId, node: &str) -> io::Result<Stamp> {
        self.write_stamp(id, 1, node)
    }

    /// Puts this directory ahead of every copy made so far.
    pub fn raise_epoch(&self, old: &Stamp, node: &str) -> io::Result<Stamp> {
        let epoch = old.epoch.saturating_add(if old.node == node { 1 } else { MOVE });
        self.write_stamp(old.id.clone(), epoch, node)
    }

    fn write_stamp(&self, id: StoreId, epoch: i64, node: &str) -> io::Result<Stamp> {
        let stamp = Stamp {
            id,
            epoch,
            node: node.into(),
        };
        self.replace(&self.root, STAMP, &stamp).map(|()| stamp)
    }

    pub fn list(&self) -> io::Result<Listing> {
        let known = [STAMP, "store.json.new", STAGING, VOLUMES, TRASH, SPARE, "lost+found"];
        let mut foreign: Vec<String> = self
            .fs
            .list(&self.root)?
            .into_iter()
            .filter(|name| !known.contains(&name.as_str()))
            .collect();
        let mut ids = |part: &str| -> io::Result<BTreeSet<VolumeId>> {
            let (dir, mut ids) = (self.root.join(part), BTreeSet::new());
            for name in if self.fs.is_dir(&dir)? == Some(true) {
                self.fs.list(&dir)?
            } else {
                Vec::new()
            } {
                match name.parse() {
                    Ok(id) => drop(ids.insert(id)),
                    Err(_) => foreign.push(format!("{part}/{name}")),
                }
            }
            Ok(ids)
        };
        let (volumes, trash, staging) = (ids(VOLUMES)?, ids(TRASH)?, ids(STAGING)?);
        foreign.sort();
        Ok(Listing {
            volumes,
            trash,
            staging,
            foreign,
        })
    }

    fn place(&self, part: &str, id: &VolumeId) -> PathBuf {
        self.root.join(part).join(id.as_str())
    }

    pub fn volume_dir(&self, id: &VolumeId) -> PathBuf {
        self.place(VOLUMES, id)
    }

    pub fn data_path(&self, id: &VolumeId, backend: Backend) -> PathBuf {
        self.volume_dir(id).join(backend::of(backend).data_name())
    }

    fn record(&self, id: &VolumeId) -> io::Result<Option<Record>> {
        self.read_beside(id, RECORD)
    }

    pub fn entry(&self, store: &StoreId, id: &VolumeId) -> Entry {
        let has = |backend: Backend| {
            Ok::<_, io::Error>(
                self.fs.is_dir(&self.data_path(id, backend))? == Some(backend::of(backend).is_directory()),
            )
        };
        let look = || {
            match self.fs.is_dir(&self.volume_dir(id))? {
                None if self.fs.is_dir(&self.place(TRASH, id))?.is_some() => return Ok(Entry::Trashed),
                None => return Ok(Entry::Absent),
                Some(false) => return Err(io::Error::other("its place is not a directory")),
                Some(true) => {}
            }
            Ok(match self.record(id)? {
                None => {
                    let found: io::Result<Vec<bool>> = Backend::all().iter().map(|backend| has(*backend)).collect();
                    Entry::Unrecorded {
                        intact: found?.contains(&true),
                    }
                }
                Some(record) if record.attributes.store != *store => {
                    Entry::Unreadable(format!("{RECORD}: it is from {}", record.attributes.store))
                }
                Some(record) if !has(record.attributes.backend)? || self.lacks_subvolume(id, &record)? => {
                    Entry::DataMissing(record)
                }
                Some(record) => Entry::Whole {
                    record,
                    resize_due: self.fs.is_dir(&self.volume_dir(id).join(RESIZE))?.is_some(),
                },
            })
        };
        look().unwrap_or_else(|error| Entry::Unreadable(format!("{RECORD}: {error}")))
    }

    fn lacks_subvolume(&self, id: &VolumeId, record: &Record) -> io::Result<bool> {
        let backend = record.attributes.backend;
        if !backend::of(backend).is_directory() || self.fs.is_dir(&self.volume_dir(id).join(IS_SUBVOLUME))?.is_none() {
            return Ok(false);
        }
        let data = self.data_path(id, backend);
        Ok(!self.fs.is_subvolume(&data)? && self.fs.is_empty(&data)?)
    }

    pub fn note_subvolume(&self, id: &VolumeId, is_subvolume: bool) -> io::Result<()> {
        let note = self.volume_dir(id).join(IS_SUBVOLUME);
        match (self.fs.is_dir(&note)?.is_some(), is_subvolume) {
            (true, false) => self.fs.remove(&note),
            // In this order, or a loss of power could leave the note with the empty directory of a new volume.
            (false, true) => self
                .fs
                .sync(&self.volume_dir(id))
                .and_then(|()| self.fs.write(&note, b"")),
            _ => Ok(()),
        }
    }

    /// Makes a volume aside and then moves it in, so that nothing that was ever in use is formatted.
    pub fn create(&self, id: &VolumeId, record: &Record, with_data: bool) -> io::Result<()> {
        let attributes = &record.attributes;
        if with_data && self.space()?.available < attributes.size {
            return Err(ErrorKind::StorageFull.into());
        }
        let make = || {
            if with_data {
                let dir = self.stage_for(id, attributes.backend)?;
                let data = dir.join(backend::of(attributes.backend).data_name());
                backend::of(attributes.backend).create(&self.fs, &data, attributes)?;
                self.fs.sync(&data)?;
            } else {
                // Nothing can be renamed into a subvolume.
                self.stage(id)?;
            }
            self.record_staged(id, record, false)?;
            self.move_in(id)
        };
        make().inspect_err(|_| drop(self.unstage(id)))
    }

    /// Gives an empty directory to make a volume in. Nothing in it counts until `move_in`.
    pub fn stage(&self, id: &VolumeId) -> io::Result<PathBuf> {
        self.stage_by(id, |dir| self.fs.make_dir(dir, 0o700))
    }

    /// The same, as a subvolume on btrfs. A Quota's data becomes one by itself, so that its limit spares its record.
    fn stage_for(&self, id: &VolumeId, backend: Backend) -> io::Result<PathBuf> {
        match backend {
            Backend::Quota => self.stage(id),
            Backend::Directory | Backend::Image => self.stage_by(id, |dir| self.fs.make_subvolume_or_dir(dir)),
        }
    }

    fn stage_by(&self, id: &VolumeId, make: impl Fn(&Path) -> io::Result<()>) -> io::Result<PathBuf> {
        let dir = self.place(STAGING, id);
        self.make_part(STAGING)?;
        self.fs.remove(&dir)?;
        make(&dir)?;
        // A disk that is unmounted after this takes the directory along, so that the next step fails.
        if self.fs.is_dir(&self.root.join(STAMP))?.is_none() {
            self.fs.remove(&dir)?;
            return Err(io::Error::other(format!(
                "the store has no {STAMP}, so its disk may be gone"
            )));
        }
        Ok(dir)
    }

    /// Gives a directory for data of a backend, and keeps any such data that an earlier try left there.
    pub fn stage_again(&self, id: &VolumeId, backend: Backend) -> io::Result<PathBuf> {
        let (dir, data_name) = (self.place(STAGING, id), backend::of(backend).data_name());
        if self.fs.is_dir(&dir)? != Some(true) {
            return self.stage_for(id, backend);
        }
        for other in self.fs.list(&dir)?.iter().filter(|name| *name != data_name) {
            self.fs.remove(&dir.join(other))?;
        }
        Ok(dir)
    }

    /// The data beside it must be synced already.
    pub fn record_staged(&self, id: &VolumeId, record: &Record, resize_due: bool) -> io::Result<()> {
        let dir = self.place(STAGING, id);
        if resize_due {
            self.fs.write(&dir.join(RESIZE), b"")?;
        }
        let data = dir.join(backend::of(record.attributes.backend).data_name());
        if self.fs.is_dir(&data)? == Some(true) && self.fs.is_subvolume(&data)? {
            self.fs.write(&dir.join(IS_SUBVOLUME), b"")?;
        }
        self.replace(&dir, RECORD, record)
    }

    pub fn move_in(&self, id: &VolumeId) -> io::Result<()> {
        self.shift(id, STAGING, VOLUMES)
    }

    pub fn rewrite(&self, id: &VolumeId, record: &Record) -> io::Result<()> {
        self.replace(&self.volume_dir(id), RECORD, record)
    }

    /// Writes a record of an earlier version again, as it is, in today's.
    pub fn upgrade_record(&self, id: &VolumeId, record: &Record) -> io::Result<()> {
        if record::is_outdated::<Record>(&self.fs.read(&self.volume_dir(id).join(RECORD))?) {
            self.rewrite(id, record)?;
        }
        Ok(())
    }

    /// Gives a volume the size in its new record. A filesystem or device of its own is then due to be resized.
    pub fn grow(&self, id: &VolumeId, record: &Record) -> io::Result<()> {
        let VolumeAttributes { backend, size, .. } = record.attributes;
        let dir = self.volume_dir(id);
        let capabilities = backend.capabilities();
        if capabilities.own_filesystem || capabilities.raw_block {
            // A failed allocation keeps what it got, which would fill the disk.
            let had = self.record(id)?.map_or(Bytes::ZERO, |old| old.attributes.size);
            let has_begun = self.fs.is_dir(&dir.join(RESIZE))?.is_some();
            if capabilities.preallocates && !has_begun && self.space()?.available < size.saturating_sub(had) {
                return Err(ErrorKind::StorageFull.into());
            }
            self.fs.write(&dir.join(RESIZE), b"")?;
            self.fs.sync(&dir)?;
        }
        backend::of(backend).grow(&self.fs, &self.data_path(id, backend), size)?;
        self.rewrite(id, record)
    }

    /// A file in a volume's directory that is written as its record is.
    pub fn read_beside<T: VersionedFile>(&self, id: &VolumeId, name: &str) -> io::Result<Option<T>> {
        match self.fs.read(&self.volume_dir(id).join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => record::decode(&other?).map(Some).map_err(io::Error::other),
        }
    }

    pub fn write_beside(&self, id: &VolumeId, name: &str, body: &impl VersionedFile) -> io::Result<()> {
        self.replace(&self.volume_dir(id), name, body)
    }

    pub fn set_resize_due(&self, id: &VolumeId, is_due: bool) -> io::Result<()> {
        if is_due {
            self.fs.write(&self.volume_dir(id).join(RESIZE), b"")
        } else {
            self.note_resized(id)
        }
    }

    pub fn note_resized(&self, id: &VolumeId) -> io::Result<()> {
        self.fs.remove(&self.volume_dir(id).join(RESIZE))
    }

    /// The point of no return. `sweep` does the slow part.
    pub fn discard(&self, id: &VolumeId) -> io::Result<()> {
        self.fs.remove(&self.place(TRASH, id))?;
        self.with_spare(|| self.shift(id, VOLUMES, TRASH))
    }

    pub fn trash_dir(&self, id: &VolumeId) -> PathBuf {
        self.place(TRASH, id)
    }

    pub fn trashed_record(&self, id: &VolumeId) -> Option<Record> {
        record::decode(&self.fs.read(&self.trash_dir(id).join(RECORD)).ok()?).ok()
    }

    pub fn sweep(&self, id: &VolumeId) -> io::Result<()> {
        let dir = self.trash_dir(id);
        if self.fs.is_dir(&dir)? == Some(true) {
            // By itself, since removing a deep tree renames within it, and nothing is renamed out of a quota.
            self.fs.remove(&dir.join(backend::of(Backend::Quota).data_name()))?;
        }
        self.fs.remove(&dir)
    }

    /// Whether a path lies among the store's volumes, or has the whole store in it.
    pub fn overlaps(&self, path: &Path) -> bool {
        let is_inside = [VOLUMES, STAGING, TRASH]
            .iter()
            .any(|part| path.starts_with(self.root.join(part)));
        is_inside || self.root.starts_with(path)
    }

    pub fn unstage(&self, id: &VolumeId) -> io::Result<()> {
        self.fs.remove(&self.place(STAGING, id))
    }

    pub fn keep_spare(&self, space: &Space) -> io::Result<()> {
        let spare = self.root.join(SPARE);
        if space.available > Bytes::mebi(16) && !space.read_only && self.fs.is_dir(&spare)?.is_none() {
            self.fs.allocate(&spare, SPARE_SIZE)?;
        }
        // Erasing is how a store with no free inode gets some back, so it must need none.
        if !space.read_only && self.fs.is_dir(&self.root.join(TRASH))?.is_none() {
            self.make_part(TRASH)?;
        }
        Ok(())
    }

    /// Sets an inode aside for the next write of a volume's record.
    pub fn keep_inode(&self, id: &VolumeId) -> io::Result<()> {
        let temporary = temporary_of(&self.volume_dir(id), RECORD);
        if self.fs.is_dir(&temporary)?.is_none() {
            self.fs.write(&temporary, b"")
        } else {
            Ok(())
        }
    }

    fn make_part(&self, part: &str) -> io::Result<()> {
        match self.fs.make_dir(&self.root.join(part), 0o700) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            // Whoever made it may not have lived to sync it.
            _ => self.fs.sync(&self.root),
        }
    }

    fn shift(&self, id: &VolumeId, from: &str, to: &str) -> io::Result<()> {
        self.make_part(to)?;
        self.fs.rename(&self.place(from, id), &self.place(to, id))?;
        self.fs.sync(&self.root.join(to))?;
        self.fs.sync(&self.root.join(from))
    }

    /// Makes durable what a process that was killed had renamed but not synced, before anything is built on it.
    pub fn settle(&self, id: &VolumeId) -> io::Result<()> {
        for dir in [self.volume_dir(id), self.root.join(VOLUMES)] {
            if self.fs.is_dir(&dir)? == Some(true) {
                self.fs.sync(&dir)?;
            }
        }
        Ok(())
    }

    fn replace(&self, dir: &Path, name: &str, body: &impl VersionedFile) -> io::Result<()> {
        let (temporary, bytes) = (temporary_of(dir, name), record::encode(body)?);
        self.with_spare(|| {
            self.fs.write(&temporary, &bytes)?;
            self.fs.sync(&temporary)?;
            self.fs.rename(&temporary, &dir.join(name))?;
            // The inode that this has freed is kept for the next write, in case pods use up the rest.
            let _ = self.fs.write(&temporary, b"");
            self.fs.sync(dir)
        })
    }

    fn with_spare(&self, change: impl Fn() -> io::Result<()>) -> io::Result<()> {
        match change() {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                self.fs.remove(&self.root.join(SPARE))?;
                self.fs.sync(&self.root)?;
                change()
            }
            other => other,
        }
    }
}

impl Disk<RealFs> {
    /// Works on the directory that is at its path now. If that is unmounted meanwhile, nothing lands on the mount point.
    pub fn held<T>(&self, work: impl FnOnce(&Self) -> io::Result<T>) -> io::Result<T> {
        let root = std::fs::File::open(&self.root)?;
        work(&Self {
            fs: RealFs,
            root: walk::path_of(root.as_fd()),
        })
    }
}

fn temporary_of(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.new"))
}
