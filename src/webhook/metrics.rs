//! The guard's metrics, and the webhooks' part in readiness.

use super::Webhooks;
use crate::telemetry::{MetricsPage, Monitored, Tags};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use std::time::Duration;

const DURATION_BUCKETS: [f64; 9] = [0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.6];

pub struct GuardMetrics {
    decisions: Family<Tags, Counter>,
    durations: Family<Tags, Histogram>,
}

fn result(allowed: bool) -> Tags {
    vec![("result", if allowed { "allowed" } else { "refused" }.into())]
}

impl Default for GuardMetrics {
    fn default() -> Self {
        let decisions = Family::<Tags, Counter>::default();
        // A rate needs a series that starts at zero.
        for allowed in [true, false] {
            decisions.get_or_create(&result(allowed)).inc_by(0);
        }
        Self {
            decisions,
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
        }
    }
}

impl GuardMetrics {
    pub fn count(&self, allowed: bool, took: Duration) {
        self.decisions.get_or_create(&result(allowed)).inc();
        self.durations
            .get_or_create(&result(allowed))
            .observe(took.as_secs_f64());
    }
}

impl Monitored for Webhooks {
    fn is_ready(&self) -> bool {
        self.certificates.current(&self.runtime.state().cache).is_some()
    }

    fn measure(&self, page: &mut MetricsPage) {
        page.register(
            "guard_decisions",
            "Bindings that the guard ruled on",
            self.metrics.decisions.clone(),
        );
        page.register(
            "guard_duration_seconds",
            "The guard's own time for a binding",
            self.metrics.durations.clone(),
        );
    }
}
