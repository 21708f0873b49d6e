//! The I/O that the controller and the agent share: watches feed the world, and plans go out as writes.

mod client;
mod execute;
pub mod leader;
pub mod locks;
mod plan;
mod queue;
pub mod status;
mod watch;

pub use client::{Api, ApiError, Scope};
pub use execute::execute;
pub use plan::{Plan, Write, difference, owner_reference};
pub use status::ReadyCondition;

use crate::cache::{Cache, Key, Kind, Topic};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use queue::Queue;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::Notify;

/// Timers are set by the wall clock, which can jump, so none is slept for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub struct State {
    pub cache: Cache,
    pub queue: Queue,
    /// The kinds whose tables cannot be trusted now. Nothing is decided while there is one.
    pub unsynced: BTreeSet<Kind>,
    /// Whether changes lead to decisions. They do not in a controller that is not the leader.
    pub active: bool,
}

pub struct Runtime {
    pub api: Api,
    state: Mutex<State>,
    /// Whether an object has a decision of its own.
    concerns: fn(&Cache, &Key) -> bool,
    changed: Notify,
}

impl Runtime {
    pub fn new(api: Api, cache: Cache, watched: &[Kind], concerns: fn(&Cache, &Key) -> bool) -> Self {
        let state =
            State { cache, queue: Queue::default(), unsynced: watched.iter().copied().collect(), active: false };
        Self { api, state: Mutex::new(state), concerns, changed: Notify::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state, and tells all who wait for a change.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    /// Waits until a look at the state finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.state()) {
                return found;
            }
            changed.await;
        }
    }

    pub fn set_active(&self, active: bool) {
        self.change(|state| {
            state.active = active;
            for kind in Kind::ALL.iter().filter(|_| active) {
                let keys = state.cache.table(*kind).names().into_iter().map(|name| (*kind, name));
                keys.filter(|key| (self.concerns)(&state.cache, key)).for_each(|key| state.queue.add(key));
            }
        });
    }

    fn spread(&self, state: &mut State, key: Key, topics: &[Topic]) {
        if topics.is_empty() {
            return;
        }
        if state.cache.table(key.0).meta(&key.1).is_none() {
            state.cache.assumed.forget(&key);
        }
        state.queue.touch(topics, Timestamp::now());
        if state.queue.knows(&key) || state.active && (self.concerns)(&state.cache, &key) {
            state.queue.add(key);
        }
    }

    async fn next(&self) -> Key {
        loop {
            let (changed, now) = (self.changed.notified(), Timestamp::now());
            let next = {
                let mut state = self.state();
                if state.active && state.unsynced.is_empty() { state.queue.start(now) } else { Err(None) }
            };
            let pause = match next {
                Ok(key) => return key,
                Err(due) => due.map_or(LONGEST_SLEEP, |due| due.duration_since(now).unsigned_abs().min(LONGEST_SLEEP)),
            };
            let _ = tokio::time::timeout(pause, changed).await;
        }
    }

    /// Runs decisions for ever, up to `width` at once. `reconcile` returns whether it succeeded.
    pub async fn work(&self, width: usize, reconcile: impl AsyncFn(&Key) -> bool) {
        use futures::StreamExt;
        let keys = futures::stream::unfold((), |()| async { Some((self.next().await, ())) });
        let reconcile = &reconcile;
        let run = |key: Key| async move {
            let done = reconcile(&key).await;
            self.change(|state| state.queue.finish(&key, !done, Timestamp::now()));
            // Decisions that write nothing never wait, and a long run of them would keep the guard waiting.
            tokio::task::yield_now().await;
        };
        keys.for_each_concurrent(width, run).await;
    }

    /// Sends a write, and takes its answer in so that the next decision sees it.
    pub async fn send(&self, write: &Write) -> Result<Value, ApiError> {
        let (kind, name) = write.target();
        let answer = self.api.write(write).await;
        tracing::debug!(?write, error = answer.as_ref().err().map(|error| &error.message), "wrote");
        let answer = answer?;
        if kind != Kind::Event && !answer.is_null() {
            self.change(|state| {
                let topics = state.cache.table_mut(kind).learn(&answer).unwrap_or_default();
                self.spread(state, (kind, name.clone()), &topics);
            });
        }
        Ok(answer)
    }
}

impl State {
    /// Makes a decision, and arranges for it to be made again when its answer could differ.
    pub fn reconcile<T>(&mut self, key: &Key, reconcile: impl FnOnce(&Cache, &mut Plan) -> T) -> (Plan, T) {
        let mut plan = Plan::new(Timestamp::now());
        let (result, reads) = self.cache.tracking(|cache| reconcile(cache, &mut plan));
        // An object that is gone, and leaves nothing to do, is forgotten.
        let over = plan.is_empty() && self.cache.table(key.0).meta(&key.1).is_none() && reads.len() <= 1;
        self.queue.follow(key, if over { &[] } else { &reads });
        if let Some(time) = plan.requeue_at {
            self.queue.add_at(key, time);
        }
        (plan, result)
    }
}
