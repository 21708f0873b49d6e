//! What runs reconcilers: watches feed the cache, a queue picks the next key, and plans go out as writes.

mod client;
mod error;
mod execute;
mod history;
mod json;
pub mod leader;
mod locks;
mod metrics;
pub mod objects;
mod plan;
mod queue;
mod readers;
mod registry;
mod scrape;
mod state;
pub mod status;
#[cfg(test)]
mod tests;
mod watch;

pub use client::{Api, Scope};
pub use error::ApiError;
pub use execute::{Execution, execute};
pub use plan::{Plan, Write, difference};
pub use registry::{Reconciler, Registry};
pub use state::State;
pub use status::ReadyCondition;

use crate::cache::Key;
use futures::StreamExt;
use history::History;
use jiff::Timestamp;
use metrics::ReconcileMetrics;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tracing::Instrument;

/// Timers are set by the wall clock, which can jump, so none is slept for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// How a reconcile ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// Its view was out of date. It is tried again, and is no error.
    Stale,
    Failed,
}

impl Outcome {
    pub fn of(result: &Result<(), ApiError>) -> Self {
        match result {
            Ok(()) => Self::Done,
            Err(error) if error.is_stale_view() => Self::Stale,
            Err(error) => {
                tracing::warn!(%error, "a write failed");
                Self::Failed
            }
        }
    }
}

/// A `State` with the API server and the real clock around it.
pub struct Runtime {
    pub api: Api,
    state: Mutex<State>,
    history: Mutex<History>,
    /// The longest pause between two tries to reach the API server.
    longest_pause: Duration,
    /// How long a watch lasts before it is renewed.
    watch_length: Duration,
    changed: Notify,
    metrics: ReconcileMetrics,
}

impl Runtime {
    pub fn new(api: Api, state: State, longest_pause: Duration) -> Self {
        Self {
            api,
            state: Mutex::new(state),
            history: Mutex::default(),
            longest_pause,
            watch_length: watch::WATCH_LENGTH,
            changed: Notify::new(),
            metrics: ReconcileMetrics::default(),
        }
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

    async fn next(&self) -> Key {
        loop {
            let changed = self.changed.notified();
            let now = Timestamp::now();
            let pause = match self.state().start(now) {
                Ok(key) => return key,
                Err(Some(due)) => due.duration_since(now).unsigned_abs().min(LONGEST_SLEEP),
                Err(None) => LONGEST_SLEEP,
            };
            let _ = tokio::time::timeout(pause, changed).await;
        }
    }

    /// Runs reconciles for ever, up to `width` at once.
    pub async fn work(&self, width: usize, reconcile: impl AsyncFn(&Key) -> Outcome) {
        let keys = futures::stream::unfold((), |()| async { Some((self.next().await, ())) });
        let reconcile = &reconcile;
        let run = |key: Key| async move {
            let began = Instant::now();
            let span = tracing::info_span!("reconcile", kind = key.0.name(), name = %key.1);
            let outcome = reconcile(&key).instrument(span).await;
            self.metrics.count(key.0, outcome, began.elapsed());
            self.change(|state| state.queue.finish(&key, outcome != Outcome::Done, Timestamp::now()));
            // Reconciles that write nothing never wait, and a long run of them would keep the guard waiting.
            tokio::task::yield_now().await;
        };
        keys.for_each_concurrent(width, run).await;
    }

    /// Sends a write, and takes its answer in.
    pub async fn send(&self, write: &Write) -> Result<Value, ApiError> {
        let answer = self.api.write(write).await;
        tracing::debug!(?write, error = answer.as_ref().err().map(ToString::to_string), "wrote");
        if let Err(ApiError::Busy { retry_after, .. }) = &answer {
            // The write is not sent again: its reconcile runs again, once this is over.
            tokio::time::sleep(watch::with_jitter(*retry_after)).await;
        }
        let answer = answer?;
        self.history.lock().note_write(write, &answer);
        self.change(|state| state.learn(write.target().0, &answer, Timestamp::now()));
        Ok(answer)
    }
}
