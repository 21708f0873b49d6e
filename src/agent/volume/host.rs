//! Reconciles volumes on real disks, each under its own lock.

use super::apply::{Applied, VolumeHost, VolumeReconciler};
use super::measured::Measured;
use super::reconcile::{self, DiskAction, ObservedVolume};
use crate::agent::operations::{Operation, Progress, Worker};
use crate::agent::store::active::ActiveStore;
use crate::agent::{Agent, blocking, data_key, scan_key};
use crate::api::{Fault, Phase, Stage};
use crate::runtime::{Outcome, Plan};
use crate::storage::backend::VolumeData;
use crate::storage::quota::{self, Quotas};
use crate::storage::walk::Usage;
use crate::storage::{Entry, Record};
use crate::types::{Backend, Bytes, VolumeAttributes, VolumeId};
use jiff::{SignedDuration, Timestamp};
use parking_lot::{MappedMutexGuard, MutexGuard};
use std::io;
use std::sync::Arc;

const RETRY: SignedDuration = SignedDuration::from_secs(10);
/// What the agent remembers of a volume.
#[derive(Default)]
pub struct Notes {
    pub usage: Option<Usage>,
    /// What a volume with a hard limit has left.
    pub free: Option<Bytes>,
    /// What a snapshot and the others of its source take.
    pub held_together: Option<Bytes>,
    /// It has been mounted since its last walk began.
    pub touched: bool,
    /// It was measured with no mount, and has had none since.
    pub is_final: bool,
    /// A long walk is under way.
    pub walking: bool,
    /// Why its directory cannot be used.
    pub flaw: Option<String>,
    /// Its record has been checked for an earlier version.
    is_upgraded: bool,
    sweeping: bool,
    sweep_failure: Option<String>,
}

impl Notes {
    pub fn note_mount(&mut self) {
        (self.touched, self.is_final) = (true, false);
    }

    fn measured(&self) -> Option<Measured> {
        Some(Measured {
            used: self.usage?.bytes,
            free: self.free,
            held_together: self.held_together,
            is_final: self.is_final,
        })
    }
}

impl Agent {
    /// The notes of a volume, which are made if it has none. Those of all volumes are locked meanwhile.
    pub fn notes_of(&self, id: &VolumeId) -> MappedMutexGuard<'_, Notes> {
        MutexGuard::map(self.notes.lock(), |all| all.entry(id.clone()).or_default())
    }

    /// The store that has a volume, or is meant to.
    pub fn store_of(&self, id: &VolumeId) -> Option<Arc<ActiveStore>> {
        let named = self.stored_volume(id).map(|data| data.attributes().store.clone());
        let lists = |store: &&Arc<ActiveStore>| {
            let listing = store.listing.lock();
            [&listing.volumes, &listing.trash, &listing.staging]
                .iter()
                .any(|ids| ids.contains(id))
        };
        let stores = self.stores.lock();
        named
            .map_or_else(|| stores.values().find(lists), |store| stores.get(&store))
            .cloned()
    }

    pub async fn reconcile_volume(self: &Arc<Self>, id: VolumeId) -> Outcome {
        if self
            .stored_volume(&id)
            .is_some_and(|data| data.status.pairing.is_some())
        {
            self.standbys.note_change(&id);
        }
        let Some(store) = self.store_of(&id) else {
            self.notes.lock().remove(&id);
            self.operations.cancel(&id);
            return Outcome::Done;
        };
        let reconciled = {
            // The worker first: a mount must not wait for a lock whose holder waits in line.
            let _worker = store.workers.acquire().await;
            let lock = self.locks.lock(&id).await;
            let host = Worker {
                agent: self.clone(),
                store: store.clone(),
                id,
            };
            lock.run(move || host.store.work(|| host.reconcile_volume())).await
        };
        match reconciled.flatten() {
            Ok(plan) => self.execute(plan).await,
            Err(_) => {
                self.enqueue(scan_key());
                Outcome::Failed
            }
        }
    }
}

impl Worker {
    fn volume<'a>(&'a self, attributes: &'a VolumeAttributes) -> VolumeData<'a> {
        self.store.volume(&self.id, attributes)
    }

    fn reconcile_volume(&self) -> io::Result<Plan> {
        let Self { agent, store, id } = self;
        store.verify()?;
        // A transfer goes on from what it had when the agent stopped.
        let may_resume = agent
            .stored_volume(id)
            .is_some_and(|data| crate::agent::copy::request::may_resume(&data));
        if !agent.operations.is_staging(id) && !may_resume {
            let _ = store.disk.unstage(id);
        }
        let (measured, sweep_failure) = match agent.notes.lock().get(id) {
            Some(notes) => (notes.measured(), notes.sweep_failure.clone()),
            None => (None, None),
        };
        let sweep_failure = sweep_failure.as_deref();
        let Applied {
            plan,
            entry,
            failure,
            must_retry,
        } = VolumeReconciler {
            disk: &store.disk,
            node: &agent.node,
            store: &store.id,
            id,
            measured,
            sweep_failure,
        }
        .run(self);
        // A disk that went away meanwhile must not be reported as having lost its data.
        store.verify()?;
        if must_retry {
            agent
                .runtime
                .change(|state| state.queue.add_at(&data_key(id), Timestamp::now() + RETRY));
        }
        if let Some(failure) = failure {
            tracing::warn!(%id, why = failure.message, "a change to the disk failed");
            if failure.fault == Fault::NoRoom {
                store.remeasure.notify_one();
            }
        }
        if let Entry::Whole { record, .. } = &entry {
            // A scan notices only what differs from the last listing. Data that came and went between two would be missed.
            store.listing.lock().volumes.insert(id.clone());
            let _ = store.disk.keep_inode(id);
            if !agent.notes.lock().get(id).is_some_and(|notes| notes.is_upgraded) {
                let is_upgraded = store.disk.upgrade_record(id, record).is_ok();
                agent.notes_of(id).is_upgraded = is_upgraded;
            }
            // What data took when it was given up helps to choose what to restore.
            if record.unused_since.is_some() && !record.attributes.block && !plan.is_empty() {
                store.remeasure.notify_one();
            }
        }
        let trashed = entry == Entry::Trashed || store.listing.lock().trash.contains(id);
        let mut all = agent.notes.lock();
        let notes = all.entry(id.clone()).or_default();
        notes.flaw = match &entry {
            Entry::Unreadable(why) => Some(why.clone()),
            Entry::Unrecorded { .. } => Some("it has no record".into()),
            Entry::DataMissing(_) => Some("it has a record but no data".into()),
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
        let Self { agent, store, id } = self.clone();
        self.agent.tasks.spawn(async move {
            let (turn, home, target) = (store.sweepers.acquire().await, store.clone(), id.clone());
            let swept = blocking(move || home.sweep(&target)).await.flatten();
            drop(turn);
            if let Err(error) = swept {
                tracing::warn!(%id, %error, "cannot finish erasing");
                agent.notes_of(&id).sweep_failure = Some(error.to_string());
                agent.enqueue(data_key(&id));
                tokio::time::sleep(RETRY.unsigned_abs()).await;
                agent.notes_of(&id).sweeping = false;
            } else {
                agent.notes.lock().remove(&id);
                store.remeasure.notify_one();
            }
            agent.enqueue(data_key(&id));
        });
    }
}

impl VolumeHost for Worker {
    fn reconcile(&self, observed: &ObservedVolume) -> (Plan, Option<DiskAction>) {
        self.agent.runtime.change(|state| {
            state.reconcile(&data_key(&self.id), Timestamp::now(), |cache, plan| {
                reconcile::reconcile(cache, observed, plan)
            })
        })
    }

    fn is_in_use(&self, attributes: &VolumeAttributes) -> bool {
        // Reading the mount table for each of many Live volumes would be slow, and no reconcile needs it. Should the
        // phase change before the decision, "in use" is the safe answer, and that change leads to another look.
        let live = self.agent.stored_volume(&self.id).is_some_and(|data| {
            let asked = data.attributes();
            let is_unchanged = asked.shared == attributes.shared && asked.multi_pod == attributes.multi_pod;
            data.status.phase == Phase::Live
                && !data.stage().is_some_and(Stage::is_closed)
                && is_unchanged
                && asked.backend == attributes.backend
        });
        live && !attributes.block || self.volume(attributes).is_in_use().unwrap_or(true)
    }

    fn resize(&self, attributes: &VolumeAttributes) -> io::Result<()> {
        self.volume(attributes).resize()
    }

    fn is_pristine(&self, attributes: &VolumeAttributes) -> bool {
        self.volume(attributes).is_pristine()
    }

    fn enforce_limit(&self, record: &Record) -> io::Result<()> {
        self.store.enforce_limit(&self.id, record)
    }

    fn check_fit(&self, record: &Record, size: Bytes) -> io::Result<()> {
        let quotas = Quotas::of(&self.store.disk.root)?;
        quotas.check_fit(quotas.used_now(&self.volume(&record.attributes), record)?, size)?;
        if record.attributes.backend.converts_to(Backend::Quota) {
            quota::check_tree(&self.volume(&record.attributes).path())?;
        }
        self.store.remeasure.notify_one();
        Ok(())
    }

    fn operate(&self, operation: Operation) -> Progress {
        self.start(operation)
    }

    fn cancel_operation(&self) -> bool {
        self.agent.operations.cancel(&self.id)
    }
}
