//! What the controller and the agents report about their own reconciles and watches.

use super::{Outcome, Runtime};
use crate::cache::object::{Body, Object};
use crate::cache::{Cache, Kind, Name, Table};
use crate::telemetry::{MetricsPage, Monitored, Tags, gauges};
use parking_lot::MutexGuard;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use std::time::Duration;

const DURATION_BUCKETS: [f64; 7] = [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 60.0];

pub struct ReconcileMetrics {
    reconciles: Family<Tags, Counter>,
    errors: Family<Tags, Counter>,
    durations: Family<Tags, Histogram>,
}

fn tags(kind: Kind) -> Tags {
    vec![("kind", kind.qualified())]
}

impl Default for ReconcileMetrics {
    fn default() -> Self {
        Self {
            reconciles: Family::default(),
            errors: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
        }
    }
}

impl ReconcileMetrics {
    pub fn count(&self, kind: Kind, outcome: Outcome, took: Duration) {
        let tags = tags(kind);
        self.reconciles.get_or_create(&tags).inc();
        // A rate needs a series that starts at zero.
        self.errors
            .get_or_create(&tags)
            .inc_by(u64::from(outcome == Outcome::Failed));
        self.durations.get_or_create(&tags).observe(took.as_secs_f64());
    }
}

impl Runtime {
    /// Finds something of each object of a table. The guard and the reconciles get the cache between any two, so the result is
    /// not of one instant.
    pub fn survey<B: Body, Found: IntoIterator>(
        &self,
        table: fn(&Cache) -> &Table<B>,
        mut look: impl FnMut(&Cache, &Object<B>) -> Found,
    ) -> impl Iterator<Item = Found::Item> {
        let mut last = Name::default();
        let next = move || {
            let state = self.state();
            let object = table(&state.cache).after(&last).next()?;
            last = object.meta.name.clone();
            let found = look(&state.cache, object);
            MutexGuard::unlock_fair(state);
            Some(found)
        };
        std::iter::from_fn(next).flatten()
    }
}

impl Monitored for Runtime {
    fn is_ready(&self) -> bool {
        self.state().is_synced()
    }

    fn measure(&self, page: &mut MetricsPage) {
        let own = &self.metrics;
        page.register("reconciles", "Reconciles that have run", own.reconciles.clone());
        page.register(
            "reconcile_errors",
            "Reconciles that failed, but for conflicts",
            own.errors.clone(),
        );
        page.register(
            "reconcile_duration_seconds",
            "A reconcile's time, with its writes",
            own.durations.clone(),
        );
        let state = self.state();
        page.register(
            "queue_depth",
            "Objects that wait for a reconcile",
            ConstGauge::new(state.queue.depth() as i64),
        );
        let unsynced = state
            .watched_kinds()
            .map(|kind| (tags(kind), i64::from(!state.cache.table(kind).is_loaded())));
        gauges(
            page,
            "watch_unsynced",
            "1 while the watch of a kind is broken or still listing",
            unsynced,
        );
    }
}
