//! A lock for each volume. Those who wait for one hold no thread, so a volume that hangs costs at most one.

use crate::agent::blocking;
use crate::types::VolumeId;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Locks {
    taken: Mutex<BTreeSet<VolumeId>>,
    freed: Notify,
}

/// Move it into the work that it guards, so that a caller that gives up cannot release it early.
pub struct Lock {
    locks: Arc<Locks>,
    id: VolumeId,
}

impl Locks {
    pub fn try_lock(self: &Arc<Self>, id: &VolumeId) -> Option<Lock> {
        let is_free = self.taken.lock().insert(id.clone());
        is_free.then(|| Lock {
            locks: self.clone(),
            id: id.clone(),
        })
    }

    pub async fn lock(self: &Arc<Self>, id: &VolumeId) -> Lock {
        loop {
            let freed = self.freed.notified();
            if let Some(lock) = self.try_lock(id) {
                return lock;
            }
            freed.await;
        }
    }
}

impl Lock {
    /// Does disk work on a thread of its own, and lets go when that ends.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<T> {
        blocking(move || {
            let _lock = self;
            work()
        })
        .await
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.locks.taken.lock().remove(&self.id);
        self.locks.freed.notify_waiters();
    }
}
