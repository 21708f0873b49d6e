//! Looks at the configured directories, takes up the stores among them, and reports. Disks come and go without an event
//! that a container could watch, so this also runs by the clock.
//!
//! Each directory is looked at by a thread of its own. While one hangs, the report goes on with what it last saw there.

use super::held::Held;
use super::{Agent, data_key, host, survey_key};
use crate::model::{Labels, StoreId, VolumeId};
use crate::plan::selectors::has_labels;
use crate::plan::survey::{self, Sighting, Survey};
use crate::settings::StoreSettings;
use crate::store::{Disk, Listing, RealFs};
use crate::world::{By, Kind};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: SignedDuration = SignedDuration::from_secs(3);
/// How long a report waits for the looks that it began.
const LOOK_TIMEOUT: Duration = Duration::from_secs(1);
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(15);

/// What is known of one configured directory.
#[derive(Default)]
pub struct Look {
    /// When the look that is under way began.
    began: Option<Instant>,
    /// The last that came back: a store, or why there is none.
    result: Option<Result<Sighting, String>>,
}

impl Agent {
    pub(super) async fn survey(self: &Arc<Self>) -> bool {
        self.engine.change(|state| state.queue.add_at(&survey_key(), Timestamp::now() + INTERVAL));
        // Without its Node, the agent cannot tell which stores it should have.
        let Some(labels) = self.engine.state().world.nodes.get(&self.node).map(|node| node.meta.labels.clone()) else {
            return true;
        };
        self.look_at_all(&labels).await;
        let found = self.found();
        let ids: BTreeSet<StoreId> = found.sightings.iter().map(|it| it.stamp.id.clone()).collect();
        if *self.seen.borrow() != ids {
            self.engine.change(|state| state.unsynced.extend([Kind::Store, Kind::Data]));
            self.held.lock().retain(|id, _| ids.contains(id));
            self.seen.send_replace(ids);
            self.wake(survey_key());
            return true;
        }
        let (plan, usable) = self.engine.state().decide(&survey_key(), |world, plan| {
            survey::decide(world, &self.node, &found, plan);
            let usable = found.sightings.iter().filter(|it| survey::may_use(world, &self.node, &found, it));
            usable.map(|it| (it.stamp.id.clone(), it.settings.path.clone())).collect::<BTreeSet<(StoreId, String)>>()
        });
        self.held.lock().retain(|id, store| usable.contains(&(id.clone(), store.path.clone())));
        self.carry_out(plan).await
    }

    async fn look_at_all(self: &Arc<Self>, labels: &Labels) {
        let mine = || self.settings.stores.iter().filter(|store| has_labels(labels, &store.node_selector));
        let mut tasks = Vec::new();
        {
            let mut looks = self.looks.lock();
            looks.retain(|path, _| mine().any(|store| store.path == *path));
            for settings in mine() {
                let look = looks.entry(settings.path.clone()).or_default();
                if look.began.is_none() {
                    look.began = Some(Instant::now());
                    let (agent, settings) = (self.clone(), settings.clone());
                    tasks.push(tokio::task::spawn_blocking(move || agent.look_and_note(&settings)));
                }
            }
        }
        let _ = tokio::time::timeout(LOOK_TIMEOUT, futures::future::join_all(tasks)).await;
    }

    fn found(&self) -> Survey {
        let unregistered = self.registration.lasting_problem();
        let mut survey = Survey { pod: Some(self.pod.clone()), unregistered, ..Survey::default() };
        for (path, look) in self.looks.lock().iter() {
            let unresponsive = look.began.is_some_and(|began| began.elapsed() > UNRESPONSIVE_AFTER);
            match &look.result {
                Some(Ok(sighting)) => survey.sightings.push(Sighting { unresponsive, ..sighting.clone() }),
                Some(Err(why)) => survey.problems.push(format!("{path}: {why}")),
                None if unresponsive => {
                    survey.problems.push(format!("{path}: its filesystem does not answer"));
                    survey.unknown.push(path.clone());
                }
                None => survey.unknown.push(path.clone()),
            }
        }
        survey
    }

    fn look_and_note(self: &Arc<Self>, settings: &StoreSettings) {
        let result = self.look(settings).map_err(|error| error.to_string());
        if let Some(look) = self.looks.lock().get_mut(&settings.path) {
            *look = Look { began: None, result: Some(result) };
        }
    }

    fn look(self: &Arc<Self>, settings: &StoreSettings) -> io::Result<Sighting> {
        let (disk, stamp) = host::open(settings, &self.node)?;
        let (space, listing) = (disk.space()?, disk.list()?);
        let flaws = self.flaws(&listing.volumes);
        let foreign = listing.foreign.iter().map(|path| format!("{path:?}: Berth did not make it"));
        let mut sighting = Sighting {
            settings: settings.clone(),
            stamp,
            space,
            volumes: listing.volumes.len() - flaws.len(),
            problems: flaws.into_iter().chain(foreign).collect(),
            room: None,
            keep_free: survey::keep_free(settings, &space, host::is_kubelets(&disk.root, &self.settings.kubelet_dir)?),
            unresponsive: false,
            rival: None,
        };
        let mut all = self.found();
        all.unknown.retain(|path| *path != settings.path);
        all.sightings.retain(|other| other.settings.path != settings.path);
        all.sightings.push(sighting.clone());
        let (usable, rival) = {
            let world = &self.engine.state().world;
            (survey::may_use(world, &self.node, &all, &sighting), survey::rival_epoch(world, &self.node, &sighting))
        };
        if usable {
            self.take_up(&mut sighting, disk, listing, rival);
        }
        Ok(sighting)
    }

    fn flaws(&self, volumes: &BTreeSet<VolumeId>) -> Vec<String> {
        let notes = self.notes.lock();
        volumes.iter().filter_map(|id| Some(format!("{id}: {}", notes.get(id)?.flaw.as_ref()?))).collect()
    }

    fn take_up(self: &Arc<Self>, sighting: &mut Sighting, disk: Disk<RealFs>, listing: Listing, rival: Option<i64>) {
        let (id, path) = (sighting.stamp.id.clone(), sighting.settings.path.clone());
        let known = self.held.lock().get(&id).cloned();
        let known = known.filter(|old| old.disk.root == disk.root && old.verify().is_ok());
        let is_new = known.is_none();
        let store = known.unwrap_or_else(|| Arc::new(Held::new(&sighting.stamp, &path, disk)));
        if is_new || rival.is_some() {
            sighting.stamp.epoch = store.raise_epoch(&self.node, rival);
        }
        sighting.rival = rival.filter(|_| store.verify().is_ok());
        store.probe();
        let _ = store.disk.keep_spare(&sighting.space);
        *store.free.lock() = sighting.space.available;
        sighting.room = store.room.lock().take();

        let old = std::mem::replace(&mut *store.listing.lock(), listing.clone());
        let mut changed: BTreeSet<VolumeId> = old.volumes.symmetric_difference(&listing.volumes).cloned().collect();
        changed.extend(listing.trash.into_iter().chain(listing.staging));
        if is_new {
            tracing::info!(store = %id, path, "taking up a store");
            changed.extend(self.engine.state().world.data.by(By::Store, id.as_str()).map(|data| data.id.clone()));
            self.held.lock().insert(id, store.clone());
            store.remeasure.notify_one();
            tokio::spawn(self.clone().measure_while_held(store));
        }
        changed.iter().for_each(|id| self.wake(data_key(id)));
    }
}
