//! Tends volumes on real disks, each under its own lock.

use super::held::Held;
use super::tend::{Job, Outcome, Site};
use super::{Agent, blocking, data_key, host, survey_key};
use crate::api::{Fault, Phase, Problem};
use crate::model::{Backend, Bytes, Terms, VolumeId};
use crate::plan::Plan;
use crate::plan::disk::{self, Chore, Facts, Measured};
use crate::store::import::{self, Comparison};
use crate::store::{Entry, mount, tree::Usage};
use jiff::{SignedDuration, Timestamp};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const RETRY: SignedDuration = SignedDuration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What the agent remembers of a volume.
#[derive(Default)]
pub struct Notes {
    pub usage: Option<Usage>,
    /// What an image's filesystem has left.
    pub free: Option<Bytes>,
    /// It has been mounted since its last walk began.
    pub touched: bool,
    /// It was measured with no mount, and has had none since.
    pub is_final: bool,
    /// A long walk is under way.
    pub walking: bool,
    /// Why its directory cannot be used.
    pub flaw: Option<String>,
    sweeping: bool,
    sweep_failure: Option<String>,
}

impl Notes {
    pub fn note_mount(&mut self) {
        (self.touched, self.is_final) = (true, false);
    }

    fn measured(&self) -> Option<Measured> {
        Some(Measured { used: self.usage?.bytes, free: self.free, is_final: self.is_final })
    }
}

impl Agent {
    /// The store that has a volume, or is meant to.
    pub(super) fn store_of(&self, id: &VolumeId) -> Option<Arc<Held>> {
        let named = self.engine.state().world.data.get(id.as_str()).map(|data| data.terms().store.clone());
        let lists = |store: &&Arc<Held>| {
            let listing = store.listing.lock();
            [&listing.volumes, &listing.trash, &listing.staging].iter().any(|ids| ids.contains(id))
        };
        let held = self.held.lock();
        named.map_or_else(|| held.values().find(lists), |store| held.get(&store)).cloned()
    }

    pub(super) async fn tend(self: &Arc<Self>, id: VolumeId) -> bool {
        let Some(store) = self.store_of(&id) else {
            self.notes.lock().remove(&id);
            return true;
        };
        let tended = {
            // The worker first: a mount must not wait for a lock whose holder waits in line.
            let _worker = store.workers.acquire().await;
            let lock = self.locks.lock(&id).await;
            let (agent, store, runtime) = (self.clone(), store.clone(), tokio::runtime::Handle::current());
            lock.run(move || store.work(|| RealSite { agent: &agent, store: &store, id: &id, runtime }.tend())).await
        };
        match tended.flatten() {
            Ok(plan) => self.carry_out(plan).await,
            Err(_) => {
                self.wake(survey_key());
                false
            }
        }
    }
}

struct RealSite<'a> {
    agent: &'a Arc<Agent>,
    store: &'a Arc<Held>,
    id: &'a VolumeId,
    runtime: tokio::runtime::Handle,
}

impl RealSite<'_> {
    fn volume<'a>(&'a self, terms: &'a Terms) -> mount::Volume<'a> {
        mount::Volume { disk: &self.store.disk, id: self.id, terms }
    }

    fn tend(&self) -> io::Result<Plan> {
        let Self { agent, store, id, .. } = *self;
        store.verify()?;
        let _ = store.disk.unstage(id);
        let (measured, sweep_failure) = match agent.notes.lock().get(id) {
            Some(notes) => (notes.measured(), notes.sweep_failure.clone()),
            None => (None, None),
        };
        let sweep_failure = sweep_failure.as_deref();
        let Outcome { plan, entry, failure } =
            Job { disk: &store.disk, node: &agent.node, store: &store.id, id, measured, sweep_failure }.run(self);
        // A disk that went away meanwhile must not be reported as having lost its data.
        store.verify()?;
        if let Some(failure) = failure {
            tracing::warn!(%id, why = failure.message, "a chore failed");
            agent.engine.change(|state| state.queue.add_at(&data_key(id), Timestamp::now() + RETRY));
            if failure.fault == Fault::NoRoom {
                store.remeasure.notify_one();
            }
        }
        if let Entry::Whole { record, .. } = &entry {
            let _ = store.disk.keep_draft(id);
            // What data took when it was given up helps to choose what to restore.
            if record.unused_since.is_some() && !record.terms.block && !plan.is_empty() {
                store.remeasure.notify_one();
            }
        }
        let trashed = entry == Entry::Trashed || store.listing.lock().trash.contains(id);
        let mut all = agent.notes.lock();
        let notes = all.entry(id.clone()).or_default();
        notes.flaw = match &entry {
            Entry::Unreadable(why) => Some(why.clone()),
            Entry::Unrecorded { .. } => Some("it has no record".into()),
            Entry::Hollow(_) => Some("it has a record but no data".into()),
            _ => None,
        };
        if entry == Entry::Absent {
            all.remove(id);
        } else if trashed && !std::mem::replace(&mut notes.sweeping, true) {
            self.sweep();
        }
        Ok(plan)
    }

    /// Deletes the files on a thread of its own, with no lock, so that a million of them hold nothing up.
    fn sweep(&self) {
        let (agent, store, id) = (self.agent.clone(), self.store.clone(), self.id.clone());
        self.runtime.spawn(async move {
            let (turn, disk, target) = (store.sweepers.acquire().await, store.disk.clone(), id.clone());
            let swept = blocking(move || disk.sweep(&target)).await.flatten();
            drop(turn);
            if let Err(error) = swept {
                tracing::warn!(%id, %error, "cannot finish erasing");
                agent.notes.lock().entry(id.clone()).or_default().sweep_failure = Some(error.to_string());
                agent.wake(data_key(&id));
                tokio::time::sleep(RETRY.unsigned_abs()).await;
                agent.notes.lock().entry(id.clone()).or_default().sweeping = false;
            } else {
                agent.notes.lock().remove(&id);
                store.remeasure.notify_one();
            }
            agent.wake(data_key(&id));
        });
    }

    fn data_path(&self) -> PathBuf {
        self.store.disk.data_path(self.id, Backend::Directory)
    }

    /// Tells of an import's progress now and then.
    fn progress(&self) -> impl FnMut(Bytes, Bytes) {
        let mut told = Instant::now();
        move |done, total| {
            if told.elapsed() > PROGRESS_INTERVAL {
                told = Instant::now();
                self.tell_progress(done, total);
            }
        }
    }

    fn tell_progress(&self, done: Bytes, total: Bytes) {
        let percent = (done.get() / (total.get() / 100).max(1)).min(99);
        let mut plan = Plan::new(Timestamp::now());
        if let Some(data) = self.agent.engine.state().world.data.get(self.id.as_str()) {
            plan.edit(data, |_, status| {
                status.problem = Some(Problem::new(Fault::Importing, format!("{percent}% copied and verified")))
            });
        }
        let agent = self.agent.clone();
        self.runtime.spawn(async move {
            for write in &plan.steps {
                let _ = agent.engine.send(write).await;
            }
        });
    }
}

impl Site for RealSite<'_> {
    fn decide(&self, facts: &Facts) -> (Plan, Option<Chore>) {
        self.agent
            .engine
            .change(|state| state.decide(&data_key(self.id), |world, plan| disk::decide(world, facts, plan)))
    }

    fn is_in_use(&self, terms: &Terms) -> bool {
        // Reading the mount table for each of many Live volumes would be slow, and no decision needs it. Should the
        // phase change before the decision, "in use" is the safe answer, and that change leads to another look.
        let live = self.agent.engine.state().world.data.get(self.id.as_str()).is_some_and(|data| {
            data.status.phase == Phase::Live
                && (data.terms().shared, data.terms().multi_pod) == (terms.shared, terms.multi_pod)
        });
        live && !terms.block || self.volume(terms).is_in_use().unwrap_or(true)
    }

    fn resize(&self, terms: &Terms) -> io::Result<()> {
        self.volume(terms).resize()
    }

    fn import(&self, source: &str) -> io::Result<()> {
        let path = host::locate(Path::new(source))?;
        for store in &self.agent.settings.stores {
            let root = host::locate(Path::new(&store.path))?;
            let own = ["volumes", "staging", "trash"].iter().any(|part| path.starts_with(root.join(part)));
            if own || root.starts_with(&path) {
                return Err(io::Error::other(format!("it overlaps the store at {}", store.path)));
            }
        }
        let is_wanted = || {
            if mount::is_mounted_anywhere(&path, &host::processes())? {
                return Err(io::Error::other("it is in use: a container has it mounted"));
            }
            let data = self.agent.engine.state().world.data.get(self.id.as_str()).cloned();
            if !data.is_some_and(|data| disk::import_is_wanted(&data, Timestamp::now())) {
                return Err(io::Error::other("`berth import` has stopped; run it again"));
            }
            Ok(())
        };
        import::take(&path, &self.data_path(), self.progress(), is_wanted)?;
        self.store.remeasure.notify_one();
        Ok(())
    }

    fn verify_import(&self, source: &str) -> io::Result<()> {
        let id = self.id;
        match import::compare(&host::locate(Path::new(source))?, &self.data_path(), self.progress())? {
            Comparison::Current => Ok(()),
            Comparison::Outdated(how) => Err(io::Error::other(format!(
                "{source} has changed since an earlier run copied it ({how}). To copy it anew, run `berth purge {id}`, \
                 and then this command again"
            ))),
            Comparison::Diverged => Err(io::Error::other(format!(
                "{id} has what an earlier run took from {source}, which now has other files or none. Both are left as \
                 they are; `berth restore {id} --as NAME` shows the first"
            ))),
        }
    }
}
