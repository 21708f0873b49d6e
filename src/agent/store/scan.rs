//! Looks at the configured directories, takes up the stores among them, and reports. Disks come and go without an event
//! that a container could watch, so this also runs by the clock.
//!
//! Each directory is looked at by a thread of its own. While one hangs, the report goes on with what it last saw there.

use super::active::ActiveStore;
use super::backends::Support;
use super::reconcile::{self, ObservedNode, ObservedStore};
use super::thaw;
use crate::agent::{Agent, data_key, host_paths, scan_key};
use crate::cache::{By, Kind};
use crate::config::StoreSettings;
use crate::domain::predicates::has_labels;
use crate::runtime::Outcome;
use crate::storage::linux::mountinfo;
use crate::storage::{Disk, Listing, RealFs};
use crate::types::{Labels, StoreId, VolumeId};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: SignedDuration = SignedDuration::from_secs(3);
/// How long a report waits for the looks that it began.
const LOOK_TIMEOUT: Duration = Duration::from_secs(1);
const THAW_AFTER: Duration = Duration::from_secs(2);
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(15);

/// What is known of one configured directory.
#[derive(Default)]
pub struct Scan {
    /// When the look that is under way began.
    began: Option<Instant>,
    /// The last that came back: a store, or why there is none.
    result: Option<Result<ObservedStore, String>>,
    /// The last try to thaw it during this look.
    thawing: Option<tokio::task::JoinHandle<io::Result<()>>>,
}

impl Agent {
    pub async fn scan_stores(self: &Arc<Self>) -> Outcome {
        self.runtime
            .change(|state| state.queue.add_at(&scan_key(), Timestamp::now() + INTERVAL));
        // Without its Node, the agent cannot tell which stores it should have.
        let Some(labels) = self
            .runtime
            .state()
            .cache
            .nodes
            .get(&self.node)
            .map(|node| node.meta.labels.clone())
        else {
            return Outcome::Done;
        };
        self.look_at_all(&labels).await;
        let found = self.found();
        let ids: BTreeSet<StoreId> = found.stores.iter().map(|it| it.stamp.id.clone()).collect();
        if *self.seen.borrow() != ids {
            self.runtime.change(|state| {
                state.require(Kind::Store);
                state.require(Kind::StoredVolume);
            });
            self.stores.lock().retain(|id, _| ids.contains(id));
            self.seen.send_replace(ids);
            self.enqueue(scan_key());
            return Outcome::Done;
        }
        let (plan, usable) = self
            .runtime
            .state()
            .reconcile(&scan_key(), Timestamp::now(), |cache, plan| {
                reconcile::reconcile(cache, &self.node, &found, plan);
                let usable = found
                    .stores
                    .iter()
                    .filter(|it| reconcile::may_use(cache, &self.node, &found, it));
                usable
                    .map(|it| (it.stamp.id.clone(), it.settings.path.clone()))
                    .collect::<BTreeSet<(StoreId, String)>>()
            });
        self.stores
            .lock()
            .retain(|id, store| usable.contains(&(id.clone(), store.path.clone())));
        usable.iter().for_each(|(id, _)| self.answer_check(id));
        self.execute(plan).await
    }

    async fn look_at_all(self: &Arc<Self>, labels: &Labels) {
        let mine = || {
            self.settings
                .stores
                .iter()
                .filter(|store| has_labels(labels, &store.node_selector))
        };
        let mut tasks = Vec::new();
        {
            let mut scans = self.scans.lock();
            scans.retain(|path, _| mine().any(|store| store.path == *path));
            for settings in mine() {
                let look = scans.entry(settings.path.clone()).or_default();
                let is_stuck = look.began.is_some_and(|began| began.elapsed() > THAW_AFTER);
                if is_stuck && look.thawing.as_ref().is_none_or(|task| task.is_finished()) {
                    let path = settings.path.clone();
                    look.thawing = Some(tokio::task::spawn_blocking(move || {
                        thaw::if_a_pod_could_have_frozen(&path)
                    }));
                }
                if look.began.is_none() {
                    look.began = Some(Instant::now());
                    let (agent, settings) = (self.clone(), settings.clone());
                    tasks.push(tokio::task::spawn_blocking(move || agent.look_and_note(&settings)));
                }
            }
        }
        let _ = tokio::time::timeout(LOOK_TIMEOUT, futures::future::join_all(tasks)).await;
    }

    fn found(&self) -> ObservedNode {
        let mut found = ObservedNode {
            pod: Some(self.pod.clone()),
            unregistered: self.registration.lasting_problem(),
            endpoint: Some(self.identity.endpoint.clone()),
            ..ObservedNode::default()
        };
        for (path, look) in self.scans.lock().iter() {
            let unresponsive = look.began.is_some_and(|began| began.elapsed() > UNRESPONSIVE_AFTER);
            match &look.result {
                Some(Ok(observed)) => found.stores.push(ObservedStore {
                    unresponsive,
                    ..observed.clone()
                }),
                Some(Err(why)) => found.problems.push(format!("{path}: {why}")),
                None => {
                    if unresponsive {
                        found.problems.push(format!("{path}: its filesystem does not answer"));
                    }
                    found.unknown.push(path.clone());
                }
            }
        }
        found
    }

    fn look_and_note(self: &Arc<Self>, settings: &StoreSettings) {
        let result = self.look(settings).map_err(|error| error.to_string());
        if let Some(look) = self.scans.lock().get_mut(&settings.path) {
            *look = Scan {
                began: None,
                result: Some(result),
                thawing: None,
            };
        }
    }

    fn look(self: &Arc<Self>, settings: &StoreSettings) -> io::Result<ObservedStore> {
        let host_paths::Opened {
            disk,
            stamp,
            space,
            listing,
        } = host_paths::open(settings, &self.node)?;
        let flaws = self.flaws(&listing.volumes);
        let foreign = listing
            .foreign
            .iter()
            .map(|path| format!("{path:?}: Berth did not make it"));
        let mounts = mountinfo::table()?;
        let can_preallocate = self
            .stores
            .lock()
            .get(&stamp.id)
            .is_none_or(|store| store.can_preallocate);
        let mut observed = ObservedStore {
            support: Support::of(&disk.root, &mounts, can_preallocate),
            settings: settings.clone(),
            stamp,
            space,
            volumes: listing.volumes.len() - flaws.len(),
            problems: flaws.into_iter().chain(foreign).collect(),
            room: None,
            taken: Default::default(),
            device: mountinfo::containing(&mounts, &disk.root).map(|mount| mount.device),
            keep_free: reconcile::keep_free(
                settings,
                &space,
                host_paths::is_kubelets(&disk.root, &self.settings.kubelet_dir, &mounts),
            ),
            unresponsive: false,
            rival: None,
        };
        let mut all = self.found();
        all.unknown.retain(|path| *path != settings.path);
        all.stores.retain(|other| other.settings.path != settings.path);
        all.stores.push(observed.clone());
        let (usable, rival) = {
            let cache = &self.runtime.state().cache;
            (
                reconcile::may_use(cache, &self.node, &all, &observed),
                reconcile::rival_epoch(cache, &self.node, &observed),
            )
        };
        if usable {
            self.take_up(&mut observed, disk, listing, rival);
        }
        Ok(observed)
    }

    fn flaws(&self, volumes: &BTreeSet<VolumeId>) -> Vec<String> {
        let notes = self.notes.lock();
        volumes
            .iter()
            .filter_map(|id| Some(format!("{id}: {}", notes.get(id)?.flaw.as_ref()?)))
            .collect()
    }

    fn take_up(
        self: &Arc<Self>,
        observed: &mut ObservedStore,
        disk: Disk<RealFs>,
        listing: Listing,
        rival: Option<i64>,
    ) {
        let (id, path) = (observed.stamp.id.clone(), observed.settings.path.clone());
        let known = self.stores.lock().get(&id).cloned();
        let known = known.filter(|old| old.disk.root == disk.root && old.verify().is_ok());
        let is_new = known.is_none();
        let store = known.unwrap_or_else(|| Arc::new(ActiveStore::new(&observed.stamp, &path, disk)));
        // Its disk may have been unmounted since this look began.
        if is_new && store.verify().is_err() {
            return;
        }
        if is_new || rival.is_some() {
            observed.stamp.epoch = store.raise_epoch(&self.node, rival);
        }
        if rival.is_some() && store.verify().is_ok() {
            observed.rival = rival;
        }
        store.probe();
        let _ = store.keep_spare(&observed.space);
        *store.free.lock() = observed.space.available;
        observed.room = store.room.lock().take();
        observed.taken = *store.taken.lock();

        let old = std::mem::replace(&mut *store.listing.lock(), listing.clone());
        let mut changed: BTreeSet<VolumeId> = old.volumes.symmetric_difference(&listing.volumes).cloned().collect();
        changed.extend(listing.trash.into_iter().chain(listing.staging));
        if is_new {
            tracing::info!(store = %id, path, "taking up a store");
            changed.extend(
                self.runtime
                    .state()
                    .cache
                    .stored_volumes
                    .by(By::Store, id.as_str())
                    .map(|data| data.id.clone()),
            );
            self.stores.lock().insert(id, store.clone());
            store.remeasure.notify_one();
            tokio::spawn(self.clone().measure_while_active(store));
        }
        changed.iter().for_each(|id| self.enqueue(data_key(id)));
    }
}
