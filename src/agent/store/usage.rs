//! Measures what volumes take, and reports it as metrics.
//!
//! Each store has a round of its own. A volume with many files is walked beside the round, so it delays no other figure.

use super::active::ActiveStore;
use crate::agent::{Agent, blocking, data_key, scan_key};
use crate::cache::StoredVolume;
use crate::storage::backend;
use crate::storage::linux::mountinfo;
use crate::storage::walk::{self, Usage};
use crate::storage::{Entry, Fs, RealFs, Record, Space};
use crate::telemetry::{MetricsPage, Monitored, Tags, gauges};
use crate::types::{Backend, Bytes, Delay, VolumeAttributes, VolumeId};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub type MountCounts = Family<Tags, Counter>;

/// A walk rests this many times as long as it has worked, so that it takes a small share of a core and a disk.
const REST: u32 = 9;
const STINT: Duration = Duration::from_millis(20);
/// The most entries that a round visits in one volume.
const SHORT_WALK: u64 = 10_000;

pub fn used(space: &Space) -> Usage {
    Usage {
        bytes: space.total.saturating_sub(space.available),
        inodes: space.inodes.saturating_sub(space.free_inodes),
    }
}

/// When a walk last rested.
struct Pace(Instant);

impl Pace {
    /// Several walks that share the time each rest for longer.
    fn step(&mut self, walks: u32) {
        if self.0.elapsed() > STINT {
            std::thread::sleep(self.0.elapsed().min(STINT * 5) * ((REST + 1) * walks.max(1) - 1));
            self.0 = Instant::now();
        }
    }
}

impl Agent {
    pub async fn measure_while_active(self: Arc<Self>, store: Arc<ActiveStore>) {
        let Delay::Seconds(interval) = self.settings.usage_interval else {
            return;
        };
        loop {
            let _ = tokio::time::timeout(Duration::from_secs(interval), store.remeasure.notified()).await;
            // Requests come in bursts.
            tokio::time::sleep(Duration::from_millis(500)).await;
            if !self
                .stores
                .lock()
                .get(&store.id)
                .is_some_and(|stores| Arc::ptr_eq(stores, &store))
            {
                return;
            }
            let (agent, store) = (self.clone(), store.clone());
            if let Err(error) = blocking(move || agent.measure_store(&store)).await.flatten() {
                tracing::warn!(%error, "cannot measure a store");
            }
            self.enqueue(scan_key());
        }
    }

    fn measure_store(self: &Arc<Self>, store: &Arc<ActiveStore>) -> io::Result<()> {
        let mounted: BTreeSet<VolumeId> = mountinfo::table()?
            .iter()
            .filter_map(mountinfo::Mount::directory_volume)
            .collect();
        let mut pace = Pace(Instant::now());
        // One that is erased meanwhile asks for another round.
        let _ = self.measure_snapshots(store);
        for id in &store.disk.list()?.volumes {
            match store.disk.entry(&store.id, id) {
                Entry::Whole { record, .. } if record.attributes.is_snapshot() => {}
                Entry::Whole { record, .. } if record.attributes.standby_of().is_some() => continue,
                Entry::Whole { record, .. } if record.attributes.backend.capabilities().own_filesystem => {
                    // The last figures stand until the next round.
                    let _ = self.measure_image(store, id, &record.attributes);
                }
                Entry::Whole { record, .. } if self.read_quota(store, id, &record, mounted.contains(id)) => {}
                entry => {
                    let backend = match entry {
                        Entry::Whole { record, .. } => record.attributes.backend,
                        // Files whose record is damaged still take room.
                        _ => Backend::Directory,
                    };
                    let path = store.disk.data_path(id, backend);
                    self.measure_directory(store, id, path, mounted.contains(id), &mut pace);
                }
            }
            // This also notices a record that has been damaged, and a mount that has gone.
            self.enqueue(data_key(id));
        }
        self.measure_room(store)
    }

    fn measure_snapshots(&self, store: &ActiveStore) -> io::Result<()> {
        for family in store.families()?.into_values() {
            let together = store.held_by(&family)?;
            let mut all = self.notes.lock();
            for ((_, id), (_, alone)) in family {
                let notes = all.entry(id).or_default();
                notes.usage = Some(Usage {
                    bytes: alone,
                    inodes: 0,
                });
                notes.held_together = Some(together);
            }
        }
        Ok(())
    }

    fn measure_image(&self, store: &ActiveStore, id: &VolumeId, attributes: &VolumeAttributes) -> io::Result<()> {
        // Looking into a mount would make its unmounting fail.
        let _lock = self.locks.try_lock(id).ok_or(ErrorKind::WouldBlock)?;
        let volume = store.volume(id, attributes);
        if let Err(error) = store.verify().and_then(|()| store.work(|| volume.refill())) {
            tracing::warn!(%id, %error, "cannot take back the blocks that were punched out of an image");
        }
        if attributes.block {
            return Ok(());
        }
        let points = volume.mount_points()?;
        let space = match points.first() {
            Some(point) => RealFs.space(point)?,
            None => volume.unmounted_space()?.ok_or(ErrorKind::Unsupported)?,
        };
        self.note_limited(id, used(&space), space.available, space.free_inodes, !points.is_empty());
        Ok(())
    }

    /// Returns whether the store's filesystem has a count of the volume, so that it needs no walk.
    fn read_quota(&self, store: &ActiveStore, id: &VolumeId, record: &Record, is_mounted: bool) -> bool {
        let volume = store.volume(id, &record.attributes);
        let counted = backend::of(record.attributes.backend).limit().count(&volume, record);
        let Some((usage, limit)) = counted else {
            self.notes_of(id).free = None;
            return false;
        };
        let free = limit.bytes.saturating_sub(usage.bytes);
        self.note_limited(id, usage, free, limit.inodes.saturating_sub(usage.inodes), is_mounted);
        true
    }

    /// Notes the figures of a volume with a hard limit.
    fn note_limited(&self, id: &VolumeId, usage: Usage, free: Bytes, free_inodes: u64, is_mounted: bool) {
        let mut notes = self.notes_of(id);
        notes.usage = Some(usage);
        notes.free = Some(if free_inodes == 0 { Bytes::ZERO } else { free });
        notes.is_final = !is_mounted;
    }

    fn measure_directory(
        self: &Arc<Self>,
        store: &Arc<ActiveStore>,
        id: &VolumeId,
        path: PathBuf,
        is_mounted: bool,
        pace: &mut Pace,
    ) {
        let is_large = {
            let mut notes = self.notes_of(id);
            if notes.walking || notes.is_final && !is_mounted {
                return;
            }
            notes.touched = is_mounted;
            notes.usage.is_some_and(|usage| usage.inodes > SHORT_WALK)
        };
        let mut visits = 0;
        let short = walk::usage(&path, || {
            pace.step(1);
            visits += 1;
            if is_large || visits > SHORT_WALK {
                Err(ErrorKind::TimedOut.into())
            } else {
                Ok(())
            }
        });
        if !short.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            return self.note_walk(id, short.ok());
        }
        self.notes_of(id).walking = true;
        let (agent, store, id) = (self.clone(), store.clone(), id.clone());
        tokio::task::spawn_blocking(move || {
            let mut pace = Pace(Instant::now());
            agent.long_walks.fetch_add(1, Ordering::Relaxed);
            let usage = walk::usage(&path, || {
                pace.step(agent.long_walks.load(Ordering::Relaxed));
                Ok(())
            });
            agent.long_walks.fetch_sub(1, Ordering::Relaxed);
            agent.note_walk(&id, usage.ok());
            agent.enqueue(data_key(&id));
            let _ = agent.measure_room(&store);
        });
    }

    fn note_walk(&self, id: &VolumeId, usage: Option<Usage>) {
        if let Some(notes) = self.notes.lock().get_mut(id) {
            notes.walking = false;
            notes.is_final = usage.is_some() && !notes.touched;
            notes.usage = usage.or(notes.usage);
        }
    }

    fn measure_room(&self, store: &ActiveStore) -> io::Result<()> {
        // Volumes may have come and gone during the walks, so they are listed again beside the free space.
        let (space, listing) = (store.disk.space()?, store.disk.list()?);
        // A copy under way would pass for somebody else's files.
        let mirrors = self.standbys.mirrors.lock().clone();
        let is_under_way = |id: &VolumeId| self.operations.is_staging(id) && !mirrors.contains_key(id);
        if listing.staging.iter().any(is_under_way) {
            return Ok(());
        }
        // Mirrors, standbys and their spools take anything up to their sizes.
        let mut shared: Bytes = listing.staging.iter().filter_map(|id| mirrors.get(id)).copied().sum();
        let mut own = space.available;
        let mut by_source: BTreeMap<VolumeId, Bytes> = BTreeMap::new();
        for id in &listing.volumes {
            let record = match store.disk.entry(&store.id, id) {
                Entry::Whole { record, .. } => Some(record),
                _ => None,
            };
            if let Some(standby) = record.as_ref().filter(|it| it.attributes.standby_of().is_some()) {
                let size = self
                    .stored_volume(id)
                    .map_or(standby.attributes.size, |data| data.charge());
                shared += size + size;
                continue;
            }
            let taken = record.as_ref().and_then(|record| record.taken.as_ref());
            let origin = record.as_ref().and_then(|record| record.attributes.origin());
            match (taken, origin) {
                (Some(taken), Some(origin)) if taken.cloned => {
                    let latest = self.notes.lock().get(id).and_then(|notes| notes.held_together);
                    let together = by_source.entry(origin.data.clone()).or_default();
                    *together = latest.unwrap_or(taken.held_together).max(*together);
                }
                (Some(taken), Some(_)) => own += taken.held,
                _ => match self.taken_by(store, id) {
                    None => return Ok(()),
                    Some(bytes) if taken.is_some_and(|taken| taken.cloned) => shared += bytes,
                    Some(bytes) => own += bytes,
                },
            }
        }
        shared += by_source.into_values().sum();
        store.verify()?;
        *store.taken.lock() = own.saturating_sub(space.available);
        *store.room.lock() = Some(own..=own + shared);
        Ok(())
    }

    /// Absent until its first walk ends, since its files would pass for somebody else's.
    fn taken_by(&self, store: &ActiveStore, id: &VolumeId) -> Option<Bytes> {
        let mut preallocating = Backend::all()
            .iter()
            .filter(|backend| backend.capabilities().preallocates);
        if let Some(file) = preallocating.find_map(|backend| std::fs::metadata(store.disk.data_path(id, *backend)).ok())
        {
            return Some(Bytes::new(file.blocks().saturating_mul(512)));
        }
        match self.notes.lock().get(id).map(|notes| (notes.usage, notes.walking)) {
            Some((Some(usage), _)) => Some(usage.bytes),
            Some((None, true)) => None,
            _ => Some(Bytes::ZERO),
        }
    }
}

impl Monitored for Agent {
    fn is_ready(&self) -> bool {
        let state = self.runtime.state();
        self.registration.is_done() && state.cache.report_of(&self.node).is_some()
    }

    fn measure(&self, page: &mut MetricsPage) {
        page.register(
            "mounts",
            "Requests of the kubelet to mount a volume",
            self.mounts.clone(),
        );
        self.measure_standbys(page);
        let free = self
            .stores
            .lock()
            .values()
            .map(|store| (vec![("store", store.id.to_string())], store.free.lock().signed()))
            .collect::<Vec<_>>();
        gauges(page, "store_free_bytes", "Free space on the store's filesystem", free);
        let volumes: Vec<(VolumeId, Tags, Bytes)> = {
            let cache = &self.runtime.state().cache;
            let describe = |data: &StoredVolume| {
                let (id, owner) = (&data.id, &data.attributes().owner);
                let tags = vec![
                    ("volume_id", id.to_string()),
                    ("namespace", owner.namespace.clone()),
                    ("name", owner.name.clone()),
                ];
                Some((id.clone(), tags, data.status.disk.as_ref()?.size))
            };
            cache
                .stored_volumes
                .all()
                .filter(|data| data.status.node == self.node && !data.attributes().is_snapshot() && !data.is_standby())
                .filter_map(describe)
                .collect()
        };
        gauges(
            page,
            "volume_size_bytes",
            "The volume's size",
            volumes.iter().map(|(_, tags, size)| (tags.clone(), size.signed())),
        );
        let notes = self.notes.lock();
        let measured = || {
            volumes
                .iter()
                .filter_map(|(id, tags, _)| Some((tags.clone(), notes.get(id)?.usage?)))
        };
        gauges(
            page,
            "volume_used_bytes",
            "What the volume's files take",
            measured().map(|(tags, it)| (tags, it.bytes.signed())),
        );
        gauges(
            page,
            "volume_used_inodes",
            "The volume's inodes in use",
            measured().map(|(tags, it)| (tags, it.inodes as i64)),
        );
    }
}
