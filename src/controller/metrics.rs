//! The controller's metrics. Only the leader reports the cluster's state, so that sums do not count it twice.

use super::Controller;
use crate::api::{Condition, Reason};
use crate::cache::{Cache, Kind, Name, Store, StoredVolume};
use crate::domain::ledger::StorageLedger;
use crate::domain::store;
use crate::telemetry::{Monitored, Tags, gauges};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub struct Metrics {
    decisions: Family<Tags, Counter>,
    durations: Family<Tags, Histogram>,
    writes: Family<Tags, Counter>,
}

fn result(allowed: bool) -> Tags {
    vec![("result", if allowed { "allowed" } else { "refused" }.into())]
}

impl Default for Metrics {
    fn default() -> Self {
        let buckets = || Histogram::new([0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.6]);
        let decisions = Family::<Tags, Counter>::default();
        // A rate needs a series that starts at zero.
        [true, false].into_iter().for_each(|allowed| drop(decisions.get_or_create(&result(allowed))));
        Self { decisions, durations: Family::new_with_constructor(buckets), writes: Family::default() }
    }
}

impl Metrics {
    pub fn count_write(&self, kind: Kind) {
        self.writes.get_or_create(&vec![("kind", kind.qualified())]).inc();
    }

    pub fn count_decision(&self, allowed: bool, took: Duration) {
        self.decisions.get_or_create(&result(allowed)).inc();
        self.durations.get_or_create(&result(allowed)).observe(took.as_secs_f64());
    }
}

impl Monitored for Controller {
    fn is_ready(&self) -> bool {
        let state = self.runtime.state();
        // Once its cache has been whole, a replica guards better than failing open would, even while a watch is broken.
        let synced =
            self.was_synced.fetch_or(state.unsynced.is_empty(), Ordering::Relaxed) || state.unsynced.is_empty();
        synced && self.certificates.current(&state.cache).is_some()
    }

    fn measure(&self, registry: &mut Registry) {
        let (own, leads) = (&self.metrics, self.election.leads());
        registry.register("guard_decisions", "Bindings that the guard ruled on", own.decisions.clone());
        registry.register("guard_duration_seconds", "The guard's own time for a binding", own.durations.clone());
        registry.register(
            "api_writes",
            "Writes sent to the API server, but for the leader's Lease",
            own.writes.clone(),
        );
        let leader = prometheus_client::metrics::gauge::ConstGauge::new(i64::from(leads));
        registry.register("leader", "1 on the replica that leads", leader);
        if leads {
            let cache = &self.runtime.state().cache;
            measure_stores(cache, registry);
            measure_objects(cache, registry);
        }
    }
}

fn measure_stores(cache: &Cache, registry: &mut Registry) {
    let tags = |store: &Store| vec![("store", store.id.to_string()), ("node", store.status.node.clone())];
    let stores = || cache.stores.all().filter(|store| !store.spec.forgotten);
    let mut each = |name: &str, help: &str, value: &dyn Fn(&Store) -> i64| {
        gauges(registry, name, help, stores().map(|store| (tags(store), value(store))));
    };
    each("store_available", "1 if the store is present and writable", &|it| store::writable(cache, it).is_ok().into());
    each("store_capacity_bytes", "The store's capacity", &|it| it.status.capacity.signed());
    each("store_usable_bytes", "The part of the capacity that other files leave", &|it| it.status.usable.signed());
    let promised = stores().flat_map(|store| {
        let ledger = StorageLedger::of(cache, store);
        [("live", ledger.live), ("released", ledger.released), ("reserved", ledger.reserved)]
            .map(|(state, bytes)| ([tags(store), vec![("state", state.into())]].concat(), bytes.signed()))
    });
    gauges(registry, "store_promised_bytes", "The room that is promised", promised);
}

fn measure_objects(cache: &Cache, registry: &mut Registry) {
    let reason = |all: &[Condition]| Condition::ready(all).map_or("Unknown".into(), |ready| ready.reason.clone());
    let count = |all: &[Condition]| (vec![("reason", reason(all))], 1);
    let reservations = || cache.reservations.all();
    gauges(registry, "reservations", "Reservations by reason", reservations().map(|it| count(&it.status.conditions)));
    gauges(
        registry,
        "volumes",
        "PersistentVolumes by reason",
        cache.volumes.all().map(|it| count(&it.status.conditions)),
    );
    let named = |name: &Name| vec![("namespace", name.namespace().to_owned()), ("name", name.name().to_owned())];
    let short = reservations().filter(|it| reason(&it.status.conditions) == Reason::Short.as_str());
    gauges(
        registry,
        "reservation_short",
        "1 for each Reservation that is Short",
        short.map(|it| (named(&it.meta.name), 1)),
    );
    let phase = |data: &StoredVolume| ("phase", format!("{:?}", data.status.phase));
    gauges(
        registry,
        "stored_volumes",
        "StoredVolumes by phase",
        cache.stored_volumes.all().map(|data| (vec![phase(data)], 1)),
    );
    let full = cache.stored_volumes.all().filter(|data| data.status.disk.as_ref().is_some_and(|disk| disk.full));
    let full = full.map(|data| ([vec![("volume_id", data.id.to_string())], named(&data.owner_name())].concat(), 1));
    gauges(registry, "volume_full", "1 for each Image volume that is out of blocks or inodes", full);
    let deadlines = cache.stored_volumes.all().filter_map(|data| {
        let tags = [vec![("volume_id", data.id.to_string()), phase(data)], named(&data.owner_name())].concat();
        Some((tags, data.status.erase_at?.as_second()))
    });
    gauges(registry, "erase_timestamp_seconds", "When data with no owner will be erased", deadlines);
}
