//! The controller's metrics. Only the leader reports the cluster's state, so that sums do not count it twice.

use super::Controller;
use crate::api::{Condition, Cutover, Phase, Reason, ReplacementPhase};
use crate::cache::{Cache, Move, Name, Store, StoredVolume};
use crate::domain::data::health;
use crate::domain::ledger::StorageLedger;
use crate::domain::store;
use crate::domain::usage::{self, Usage};
use crate::telemetry::{MetricsPage, Monitored, Tags, gauges};
use prometheus_client::metrics::gauge::ConstGauge;

impl Monitored for Controller {
    /// A replica that does not lead is Ready too, because it serves the webhooks.
    fn is_ready(&self) -> bool {
        true
    }

    fn measure(&self, page: &mut MetricsPage) {
        let leads = self.election.leads();
        page.register(
            "api_writes",
            "Writes sent to the API server, but for the leader's Lease",
            self.writes.clone(),
        );
        page.register(
            "leader",
            "1 on the replica that leads",
            ConstGauge::new(i64::from(leads)),
        );
        if leads {
            let cache = &self.runtime.state().cache;
            measure_stores(cache, page);
            measure_objects(cache, page);
            measure_moves(cache, page);
            measure_restores(cache, page);
            measure_standbys(cache, page);
            super::backup::metrics::measure(cache, page);
            measure_namespaces(cache, page);
        }
    }
}

fn measure_stores(cache: &Cache, page: &mut MetricsPage) {
    let tags = |store: &Store| vec![("store", store.id.to_string()), ("node", store.status.node.clone())];
    let stores = || {
        cache
            .stores
            .all()
            .filter(|store| !store.spec.forgotten && !store::has_left_empty(cache, store))
    };
    let mut each = |name: &str, help: &str, value: &dyn Fn(&Store) -> i64| {
        gauges(page, name, help, stores().map(|store| (tags(store), value(store))));
    };
    each("store_available", "1 if the store is present and writable", &|it| {
        store::writable(cache, it).is_ok().into()
    });
    each("store_capacity_bytes", "The store's capacity", &|it| {
        it.status.capacity.signed()
    });
    each(
        "store_usable_bytes",
        "The part of the capacity that other files leave",
        &|it| it.status.usable.signed(),
    );
    let promised = stores().flat_map(|store| {
        let ledger = StorageLedger::of(cache, store);
        [
            ("live", ledger.live),
            ("released", ledger.released),
            ("reserved", ledger.reserved),
            ("snapshots", ledger.snapshots),
        ]
        .map(|(state, bytes)| ([tags(store), vec![("state", state.into())]].concat(), bytes.signed()))
    });
    gauges(page, "store_promised_bytes", "The room that is promised", promised);
}

fn measure_namespaces(cache: &Cache, page: &mut MetricsPage) {
    let all: Vec<(&str, Usage)> = usage::namespaces(cache)
        .into_iter()
        .map(|name| (name, Usage::of(cache, name)))
        .collect();
    let tags = |namespace: &str, state: &str| vec![("namespace", namespace.to_owned()), ("state", state.to_owned())];
    for (name, resource) in [
        ("namespace_cpu_millicores", "cpu"),
        ("namespace_memory_bytes", "memory"),
    ] {
        let values = all.iter().flat_map(|(namespace, usage)| {
            usage
                .compute_by_state()
                .map(|(state, amounts)| (tags(namespace, state), amounts.get(resource)))
        });
        gauges(
            page,
            name,
            "What a namespace's Reservations hold, and of that what is used, idle and lent",
            values,
        );
    }
    let storage = all.iter().flat_map(|(namespace, usage)| {
        usage
            .storage_by_state()
            .map(|(state, bytes)| (tags(namespace, state), bytes.signed()))
    });
    gauges(
        page,
        "namespace_storage_bytes",
        "A namespace's storage: promised, written, released and in snapshots",
        storage,
    );
    let idle = all.iter().filter_map(|(namespace, usage)| {
        Some((
            vec![("namespace", namespace.to_string())],
            usage.idle_since?.as_second(),
        ))
    });
    gauges(
        page,
        "namespace_idle_timestamp_seconds",
        "Since when its longest idle Reservation has had no pod",
        idle,
    );
    let mut quotas: Vec<(Tags, i64)> = Vec::new();
    for (namespace, usage) in &all {
        for line in &usage.quotas {
            let own = vec![("quota", line.quota.clone()), ("resource", line.key.clone())];
            for (state, amount) in [("hard", line.hard), ("counted", line.total)] {
                quotas.push(([tags(namespace, state), own.clone()].concat(), amount));
            }
        }
    }
    gauges(
        page,
        "namespace_quota",
        "A quota's limit, and what Berth counts against it. CPU is in millicores",
        quotas,
    );
}

pub fn named(name: &Name) -> Tags {
    vec![
        ("namespace", name.namespace().to_owned()),
        ("name", name.name().to_owned()),
    ]
}

fn measure_moves(cache: &Cache, page: &mut MetricsPage) {
    let state = |it: &Move| {
        let reason = it.status.reason().map_or("Unknown", Reason::as_str);
        vec![
            (
                "phase",
                format!("{:?}", it.status.phase.unwrap_or(ReplacementPhase::Waiting)),
            ),
            ("reason", reason.to_owned()),
        ]
    };
    gauges(
        page,
        "moves",
        "Moves by phase and reason",
        cache.moves.all().map(|it| (state(it), 1)),
    );
    let unfinished = || {
        cache
            .moves
            .all()
            .filter(|it| it.status.phase != Some(ReplacementPhase::Done))
    };
    let left = unfinished().filter_map(|it| Some((named(&it.meta.name), it.status.left?.signed())));
    gauges(page, "move_left_bytes", "What a Move has yet to copy", left);
    let waits_as_asked =
        |it: &Move| it.spec.cutover == Cutover::WhenStopped && it.status.reason() == Some(Reason::InUse);
    let stuck = unfinished().filter(|it| it.status.reason() != Some(Reason::Copying) && !waits_as_asked(it));
    gauges(
        page,
        "move_waiting",
        "1 for each Move that is not done, not copying, and not waiting for its pods to stop as it was asked to",
        stuck.map(|it| (named(&it.meta.name), 1)),
    );
}

fn measure_restores(cache: &Cache, page: &mut MetricsPage) {
    let waiting = cache
        .restores
        .all()
        .filter(|it| !matches!(it.status.reason(), Some(Reason::Copying | Reason::Restored)));
    gauges(
        page,
        "restore_waiting",
        "1 for each Restore that is neither done nor copying",
        waiting.map(|it| (named(&it.meta.name), 1)),
    );
}

fn measure_standbys(cache: &Cache, page: &mut MetricsPage) {
    let state = |data: &StoredVolume| {
        let reason = vec![("reason", data.status.standby.as_ref()?.reason.clone())];
        Some(([named(&data.owner_name()), reason].concat(), 1))
    };
    let help = "1 for each volume that is to have a standby, with how that stands";
    gauges(page, "standby", help, cache.stored_volumes.all().filter_map(state));
    let failovers = cache
        .restores
        .all()
        .filter(|it| it.spec.from.standby || it.spec.only_if_node_lost);
    let times = failovers.map(|it| (named(&it.meta.name), it.meta.created.as_second()));
    gauges(
        page,
        "failover_timestamp_seconds",
        "When a Restore for a lost node or from standbys was made",
        times,
    );
}

fn reason(conditions: &[Condition]) -> &str {
    Condition::ready(conditions).map_or("Unknown", |ready| &ready.reason)
}

pub fn count_by_reason<'c>(
    page: &mut MetricsPage,
    name: &str,
    kind: &str,
    all: impl Iterator<Item = &'c Vec<Condition>>,
) {
    let counts = all.map(|conditions| (vec![("reason", reason(conditions).to_owned())], 1));
    gauges(page, name, &format!("{kind} by reason"), counts);
}

fn data_tags(data: &StoredVolume, more: Tags) -> Tags {
    [
        vec![("volume_id", data.id.to_string())],
        more,
        named(&data.owner_name()),
    ]
    .concat()
}

fn measure_objects(cache: &Cache, page: &mut MetricsPage) {
    let reservations = cache.reservations.all().map(|it| &it.status.conditions);
    count_by_reason(page, "reservations", "Reservations", reservations);
    let volumes = cache.volumes.all().map(|it| &it.status.conditions);
    count_by_reason(page, "volumes", "PersistentVolumes", volumes);
    let snapshots = cache.snapshots.all().map(|it| &it.status.conditions);
    count_by_reason(page, "snapshots", "Snapshots", snapshots);
    let held = cache
        .snapshots
        .all()
        .filter_map(|it| Some((named(&it.meta.name), it.status.held?.signed())));
    gauges(
        page,
        "snapshot_held_bytes",
        "What a Snapshot's files take, shared blocks included",
        held,
    );
    let short = cache
        .reservations
        .all()
        .filter(|it| reason(&it.status.conditions) == Reason::Short.as_str());
    gauges(
        page,
        "reservation_short",
        "1 for each Reservation that is Short",
        short.map(|it| (named(&it.meta.name), 1)),
    );
    let phase = |data: &StoredVolume| ("phase", format!("{:?}", data.status.phase));
    gauges(
        page,
        "stored_volumes",
        "StoredVolumes by phase",
        cache.stored_volumes.all().map(|data| (vec![phase(data)], 1)),
    );
    let flag = |data: &StoredVolume| (data_tags(data, Vec::new()), 1);
    let live = cache
        .stored_volumes
        .all()
        .filter(|data| data.status.phase == Phase::Live);
    let not_enforced = live.filter(|data| health::why_not_enforced(cache, data).is_some());
    gauges(
        page,
        "volume_not_enforced",
        "1 for each Quota volume that is not held to its size",
        not_enforced.map(flag),
    );
    let full = cache
        .stored_volumes
        .all()
        .filter(|data| data.status.disk.as_ref().is_some_and(|disk| disk.full))
        .map(flag);
    gauges(
        page,
        "volume_full",
        "1 for each volume with a hard limit that is out of blocks or inodes",
        full,
    );
    let deadlines = cache.stored_volumes.all().filter_map(|data| {
        let tags = data_tags(data, vec![phase(data)]);
        Some((tags, data.status.erase_at?.as_second()))
    });
    gauges(
        page,
        "erase_timestamp_seconds",
        "When data with no owner will be erased",
        deadlines,
    );
}
