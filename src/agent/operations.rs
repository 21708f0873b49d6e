//! Long work on a volume. It runs on a thread of its own and without the volume's lock, so it holds up no unmount.
//!
//! A volume's reconcile starts it, reads its progress, and cancels it once it is no longer wanted. Nothing here
//! outlives the agent: work that was cut short starts again, a transfer from what it had fetched.

use super::store::active::ActiveStore;
use super::{Agent, data_key};
use crate::api::CopyProgress;
use crate::types::{Bytes, VolumeId};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often progress leads to a reconcile, and so to a write.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Import(String),
    Switch { reader: Option<String> },
    Copy,
    Receive,
}

pub enum Progress {
    /// It is too young to be worth a report.
    Started,
    /// How far it has come, or what it waits for.
    UnderWay(CopyProgress),
    Done(io::Result<()>),
}

struct Tracked {
    operation: Operation,
    progress: Option<CopyProgress>,
    result: Option<io::Result<()>>,
    is_cancelled: bool,
}

/// At most one for each volume.
#[derive(Default)]
pub struct Operations {
    tracked: Mutex<BTreeMap<VolumeId, Tracked>>,
    /// The volumes whose directories in `staging` are no leftovers.
    staging: Mutex<BTreeSet<VolumeId>>,
}

impl Operations {
    /// How an operation stands. Returns nothing if the caller must start it. A result is given once.
    fn poll(&self, id: &VolumeId, operation: &Operation) -> Option<Progress> {
        let mut all = self.tracked.lock();
        if let Some(tracked) = all.get_mut(id) {
            tracked.is_cancelled |= tracked.operation != *operation;
            match (tracked.result.take(), tracked.is_cancelled) {
                (None, false) => return Some(tracked.progress.clone().map_or(Progress::Started, Progress::UnderWay)),
                (None, true) => return Some(Progress::Started),
                (Some(result), false) => {
                    all.remove(id);
                    return Some(Progress::Done(result));
                }
                (Some(_), true) => {}
            }
        }
        all.insert(
            id.clone(),
            Tracked {
                operation: operation.clone(),
                progress: None,
                result: None,
                is_cancelled: false,
            },
        );
        None
    }

    pub fn is_staging(&self, id: &VolumeId) -> bool {
        self.staging.lock().contains(id)
    }

    pub fn set_staging(&self, id: &VolumeId, is_staging: bool) {
        if is_staging {
            self.staging.lock().insert(id.clone());
        } else {
            self.staging.lock().remove(id);
        }
    }

    pub fn has_reported(&self, id: &VolumeId) -> bool {
        self.tracked
            .lock()
            .get(id)
            .is_some_and(|tracked| tracked.progress.is_some())
    }

    /// Returns whether it is still running.
    pub fn cancel(&self, id: &VolumeId) -> bool {
        let mut all = self.tracked.lock();
        match all.get_mut(id) {
            Some(tracked) if tracked.result.is_none() => {
                tracked.is_cancelled = true;
                true
            }
            _ => {
                all.remove(id);
                false
            }
        }
    }

    pub fn ensure_not_cancelled(&self, id: &VolumeId) -> io::Result<()> {
        match self.tracked.lock().get(id) {
            Some(tracked) if !tracked.is_cancelled => Ok(()),
            _ => Err(io::Error::other("it was cancelled")),
        }
    }

    fn update(&self, id: &VolumeId, change: impl FnOnce(&mut Tracked)) {
        if let Some(tracked) = self.tracked.lock().get_mut(id) {
            change(tracked);
        }
    }
}

/// What a volume's reconcile and its operations work with.
#[derive(Clone)]
pub struct Worker {
    pub agent: Arc<Agent>,
    pub store: Arc<ActiveStore>,
    pub id: VolumeId,
}

impl Worker {
    /// Starts the operation unless it is under way, and says how it stands.
    pub fn start(&self, operation: Operation) -> Progress {
        if let Some(progress) = self.agent.operations.poll(&self.id, &operation) {
            return progress;
        }
        let worker = self.clone();
        self.agent.tasks.spawn_blocking(move || {
            let result = worker.store.work(|| match &operation {
                Operation::Import(source) => worker.import(source),
                Operation::Switch { .. } => worker.switch(),
                Operation::Copy => worker.in_turn(|| worker.copy()),
                Operation::Receive => worker.receive(),
            });
            worker.update(|tracked| tracked.result = Some(result));
        });
        Progress::Started
    }

    /// Notes how the operation stands, and lets the volume's reconcile know.
    fn update(&self, change: impl FnOnce(&mut Tracked)) {
        self.agent.operations.update(&self.id, change);
        self.agent.enqueue(data_key(&self.id));
    }

    /// A store runs only a few local copies at once. What may wait for days takes no turn, and so holds up no snapshot.
    pub fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.agent.tasks.block_on(self.store.operations.acquire());
        work()
    }

    pub fn report(&self, progress: CopyProgress) {
        self.update(|tracked| tracked.progress = Some(progress));
    }

    /// A callback for how much is done, and of how much. It fails once the operation is cancelled.
    pub fn progress(&self) -> impl FnMut(Bytes, Bytes) -> io::Result<()> {
        let mut reported_at = Instant::now();
        move |done, total| {
            if reported_at.elapsed() > PROGRESS_INTERVAL {
                reported_at = Instant::now();
                self.report(CopyProgress::of(done, total));
            }
            self.agent.operations.ensure_not_cancelled(&self.id)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_starts_once_and_a_cancelled_one_ends_before_the_next_and_gives_it_no_result() {
        let (operations, id) = (Operations::default(), VolumeId::derive(&["a"]));
        let (first, second) = (Operation::Import("/one".into()), Operation::Import("/two".into()));
        let finish = || operations.update(&id, |tracked| tracked.result = Some(Ok(())));
        assert!(operations.poll(&id, &first).is_none());
        assert!(matches!(operations.poll(&id, &first), Some(Progress::Started)));
        assert!(operations.ensure_not_cancelled(&id).is_ok());

        assert!(matches!(operations.poll(&id, &second), Some(Progress::Started)));
        assert!(operations.ensure_not_cancelled(&id).is_err() && operations.cancel(&id));
        finish();
        assert!(operations.poll(&id, &second).is_none());
        finish();
        assert!(matches!(operations.poll(&id, &second), Some(Progress::Done(Ok(())))));
        assert!(!operations.cancel(&id));
    }
}
