//! The controller's metrics. Only the leader reports the cluster's state, so that sums do not count it twice.

use super::Controller;
use crate::api::{Condition, Cutover, Phase, Reason, ReplacementPhase};
use crate::cache::object::{Body, Object};
use crate::cache::{Cache, Move, Name, Restore, Store, StoredVolume, Table};
use crate::domain::data::health;
use crate::domain::ledger::StorageLedger;
use crate::domain::store;
use crate::domain::usage::{self, Usage};
use crate::runtime::Runtime;
use crate::telemetry::{MetricsPage, Monitored, Tags, gauges};
use prometheus_client::metrics::gauge::ConstGauge;

impl Monitored for Controller {
    /// A replica that does not lead is Ready too, because it serves the webhooks.
    fn is_ready(&self) -> bool {
        true
    }

    fn measure(&self, page: &mut MetricsPage) {
        page.register(
            "api_writes",
            "Writes sent to the API server, but for the leader's Lease",
            self.writes.clone(),
        );
        page.register(
            "leader",
            "1 on the replica that leads",
            ConstGauge::new(i64::from(self.election.leads())),
        );
    }

    fn survey(&self, page: &mut MetricsPage) {
        if self.election.leads() {
            let survey = &mut Survey {
                runtime: &self.runtime,
                page,
            };
            measure_stores(survey);
            measure_objects(survey);
            measure_data(survey);
            measure_moves(survey);
            measure_restores(survey);
            super::backup::metrics::measure(survey);
            measure_namespaces(survey);
        }
    }
}

/// A page, and the cache that it is filled from.
pub struct Survey<'s> {
    pub runtime: &'s Runtime,
    pub page: &'s mut MetricsPage,
}

impl Survey<'_> {
    /// Adds a gauge with what each object of a table gives. Values with the same tags add up.
    pub fn gauges<B: Body, Values: IntoIterator<Item = (Tags, i64)>>(
        &mut self,
        name: &str,
        help: &str,
        table: fn(&Cache) -> &Table<B>,
        values: impl FnMut(&Cache, &Object<B>) -> Values,
    ) {
        gauges(self.page, name, help, self.runtime.survey(table, values));
    }
}

fn measure_stores(survey: &mut Survey) {
    let tags = |cache: &Cache, store: &Store| {
        let counts = !store.spec.forgotten && !store::has_left_empty(cache, store);
        counts.then(|| vec![("store", store.id.to_string()), ("node", store.status.node.clone())])
    };
    let mut each = |name: &str, help: &str, value: fn(&Cache, &Store) -> i64| {
        survey.gauges(
            name,
            help,
            |cache| &cache.stores,
            |cache, it| Some((tags(cache, it)?, value(cache, it))),
        );
    };
    each(
        "store_available",
        "1 if the store is present and writable",
        |cache, it| store::writable(cache, it).is_ok().into(),
    );
    each("store_capacity_bytes", "The store's capacity", |_, it| {
        it.status.capacity.signed()
    });
    each(
        "store_usable_bytes",
        "The part of the capacity that other files leave",
        |_, it| it.status.usable.signed(),
    );
    let promised = |cache: &Cache, store: &Store| {
        let Some(tags) = tags(cache, store) else {
            return Vec::new();
        };
        let ledger = StorageLedger::of(cache, store);
        let all = [
            ("live", ledger.live),
            ("released", ledger.released),
            ("reserved", ledger.reserved),
            ("snapshots", ledger.snapshots),
        ];
        Vec::from(all.map(|(state, bytes)| ([tags.clone(), vec![("state", state.into())]].concat(), bytes.signed())))
    };
    survey.gauges(
        "store_promised_bytes",
        "The room that is promised",
        |cache| &cache.stores,
        promised,
    );
}

fn measure_namespaces(Survey { runtime, page }: &mut Survey) {
    let usages = runtime.survey(
        |cache| &cache.namespaces,
        |cache, it| {
            let name = it.meta.name.as_str();
            usage::has_any(cache, name).then(|| (name.to_owned(), Usage::of(cache, name)))
        },
    );
    let all: Vec<(String, Usage)> = usages.collect();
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

fn measure_moves(survey: &mut Survey) {
    let state = |_: &Cache, it: &Move| {
        let phase = format!("{:?}", it.status.phase.unwrap_or(ReplacementPhase::Waiting));
        let reason = it.status.reason().map_or("Unknown", Reason::as_str);
        [(vec![("phase", phase), ("reason", reason.to_owned())], 1)]
    };
    survey.gauges("moves", "Moves by phase and reason", |cache| &cache.moves, state);
    let is_done = |it: &Move| it.status.phase == Some(ReplacementPhase::Done);
    let left = |_: &Cache, it: &Move| Some((named(&it.meta.name), it.status.left.filter(|_| !is_done(it))?.signed()));
    survey.gauges(
        "move_left_bytes",
        "What a Move has yet to copy",
        |cache| &cache.moves,
        left,
    );
    let stuck = |_: &Cache, it: &Move| {
        let waits_as_asked = it.spec.cutover == Cutover::WhenStopped && it.status.reason() == Some(Reason::InUse);
        let is_stuck = !is_done(it) && it.status.reason() != Some(Reason::Copying) && !waits_as_asked;
        is_stuck.then(|| (named(&it.meta.name), 1))
    };
    let help = "1 for each Move that is not done, not copying, and not waiting for its pods to stop as it was asked to";
    survey.gauges("move_waiting", help, |cache| &cache.moves, stuck);
}

fn measure_restores(survey: &mut Survey) {
    let waiting = |_: &Cache, it: &Restore| {
        let waits = !matches!(it.status.reason(), Some(Reason::Copying | Reason::Restored));
        waits.then(|| (named(&it.meta.name), 1))
    };
    let help = "1 for each Restore that is neither done nor copying";
    survey.gauges("restore_waiting", help, |cache| &cache.restores, waiting);
    let failover = |_: &Cache, it: &Restore| {
        let is_failover = it.spec.from.standby || it.spec.only_if_node_lost;
        is_failover.then(|| (named(&it.meta.name), it.meta.created.as_second()))
    };
    let help = "When a Restore for a lost node or from standbys was made";
    survey.gauges("failover_timestamp_seconds", help, |cache| &cache.restores, failover);
}

fn reason(conditions: &[Condition]) -> &str {
    Condition::ready(conditions).map_or("Unknown", |ready| &ready.reason)
}

pub fn one_by_reason(conditions: &[Condition]) -> [(Tags, i64); 1] {
    [(vec![("reason", reason(conditions).to_owned())], 1)]
}

fn measure_objects(survey: &mut Survey) {
    survey.gauges(
        "reservations",
        "Reservations by reason",
        |cache| &cache.reservations,
        |_, it| one_by_reason(&it.status.conditions),
    );
    survey.gauges(
        "volumes",
        "PersistentVolumes by reason",
        |cache| &cache.volumes,
        |_, it| one_by_reason(&it.status.conditions),
    );
    survey.gauges(
        "snapshots",
        "Snapshots by reason",
        |cache| &cache.snapshots,
        |_, it| one_by_reason(&it.status.conditions),
    );
    survey.gauges(
        "snapshot_held_bytes",
        "What a Snapshot's files take, shared blocks included",
        |cache| &cache.snapshots,
        |_, it| Some((named(&it.meta.name), it.status.held?.signed())),
    );
    survey.gauges(
        "reservation_short",
        "1 for each Reservation that is Short",
        |cache| &cache.reservations,
        |_, it| (reason(&it.status.conditions) == Reason::Short.as_str()).then(|| (named(&it.meta.name), 1)),
    );
}

fn data_tags(data: &StoredVolume, more: Tags) -> Tags {
    [
        vec![("volume_id", data.id.to_string())],
        more,
        named(&data.owner_name()),
    ]
    .concat()
}

fn phase(data: &StoredVolume) -> Tags {
    vec![("phase", format!("{:?}", data.status.phase))]
}

fn measure_data(survey: &mut Survey) {
    let mut each = |name: &str, help: &str, value: fn(&Cache, &StoredVolume) -> Option<(Tags, i64)>| {
        survey.gauges(name, help, |cache| &cache.stored_volumes, value);
    };
    each("stored_volumes", "StoredVolumes by phase", |_, data| {
        Some((phase(data), 1))
    });
    each(
        "volume_not_enforced",
        "1 for each Quota volume that is not held to its size",
        |cache, data| {
            let is_not_enforced = data.status.phase == Phase::Live && health::why_not_enforced(cache, data).is_some();
            is_not_enforced.then(|| (data_tags(data, Vec::new()), 1))
        },
    );
    each(
        "volume_full",
        "1 for each volume with a hard limit that is out of blocks or inodes",
        |_, data| {
            data.status
                .disk
                .as_ref()?
                .full
                .then(|| (data_tags(data, Vec::new()), 1))
        },
    );
    each(
        "erase_timestamp_seconds",
        "When data with no owner will be erased",
        |_, data| {
            let time = data.status.erase_at?;
            Some((data_tags(data, phase(data)), time.as_second()))
        },
    );
    each(
        "standby",
        "1 for each volume that is to have a standby, with how that stands",
        |_, data| {
            let reason = vec![("reason", data.status.standby.as_ref()?.reason.clone())];
            Some(([named(&data.owner_name()), reason].concat(), 1))
        },
    );
}
