//! What the controller watches, and its reconciler for each kind.

use super::backup;
use super::replace::remake;
use super::reservation::{self, cron_job, pod};
use super::volume::{core_pv, gc, persistent_volume, pvc, self_service};
use super::{capacity, installation, moves, node, snapshot, store};
use crate::api::names;
use crate::cache::object::{Body, Object};
use crate::cache::{Cache, Kind, Name, Table};
use crate::config::Settings;
use crate::runtime::{Plan, Reconciler, Registry, Scope};

pub fn registry(settings: &Settings) -> Registry {
    let own = |kind: Kind| Scope::within(kind, &settings.namespace);
    let mut registry = Registry::default();
    let berths = [
        Kind::Reservation,
        Kind::BerthVolume,
        Kind::Snapshot,
        Kind::Move,
        Kind::Restore,
        Kind::Store,
        Kind::StoredVolume,
    ];
    let core = [
        Kind::Pod,
        Kind::Node,
        Kind::Pvc,
        Kind::CorePv,
        Kind::Namespace,
        Kind::Quota,
        Kind::Class,
    ];
    registry.required.extend(berths.into_iter().chain(core).map(Scope::all));
    registry.required.extend([
        // A Store's reconcile reads these, and it also fences copies off.
        own(Kind::Capacity),
        own(Kind::Deployment),
        own(Kind::Lease),
        Scope::all(Kind::Crd).labelled(names::APP_SELECTOR),
    ]);
    registry.optional.extend([
        Scope::all(Kind::Job),
        Scope::all(Kind::CronJob),
        Scope::all(Kind::Backup),
        Scope::all(Kind::BackupTarget),
        Scope::all(Kind::StatefulSet),
        Scope::all(Kind::AnyDeployment),
        Scope::all(Kind::ReleasedVolume),
        Scope::all(Kind::PriorityClass),
        Scope::all(Kind::AttributesClass),
        own(Kind::DaemonSet),
        Scope::all(Kind::VolumeSnapshot),
        Scope::all(Kind::SnapshotContent),
        Scope::all(Kind::GroupContent),
    ]);

    registry.add_for_all(Kind::Reservation, |cache, name, plan| {
        if_present(cache, &cache.reservations, name, plan, |cache, reservation, plan| {
            if !super::standby::reconcile_stand_in(cache, reservation, plan) {
                reservation::reconcile(cache, reservation, plan);
            }
        })
    });
    registry.add_for_all(Kind::BerthVolume, |cache, name, plan| {
        if_present(cache, &cache.volumes, name, plan, persistent_volume::reconcile)
    });
    registry.add_for_all(Kind::Snapshot, |cache, name, plan| {
        if_present(cache, &cache.snapshots, name, plan, snapshot::reconcile)
    });
    registry.add_for_all(Kind::Move, |cache, name, plan| {
        if_present(cache, &cache.moves, name, plan, moves::reconcile)
    });
    registry.add_for_all(Kind::Restore, |cache, name, plan| {
        if_present(cache, &cache.restores, name, plan, super::restore::reconcile)
    });
    registry.add_for_all(Kind::Backup, |cache, name, plan| {
        if_present(cache, &cache.backups, name, plan, backup::reconcile)
    });
    registry.add_for_all(Kind::BackupTarget, |cache, name, plan| {
        if_present(cache, &cache.backup_targets, name, plan, backup::target::reconcile)
    });
    registry.add(Reconciler {
        kind: Kind::Job,
        concerns: |cache, name| name.namespace() == cache.settings.namespace,
        reconcile: |cache, name, plan| if_present(cache, &cache.jobs, name, plan, backup::job::reconcile),
    });
    registry.add(Reconciler {
        kind: Kind::SnapshotContent,
        concerns: |cache, name| cache.contents.get(name).is_some_and(|content| content.ours),
        reconcile: |cache, name, plan| if_present(cache, &cache.contents, name, plan, snapshot::content::reconcile),
    });
    registry.add(Reconciler {
        kind: Kind::GroupContent,
        concerns: |cache, name| cache.group_contents.get(name).is_some_and(|content| content.ours),
        reconcile: |cache, name, plan| {
            if_present(cache, &cache.group_contents, name, plan, snapshot::content::reconcile)
        },
    });
    registry.add_for_all(Kind::Pvc, |cache, name, plan| {
        if_present(cache, &cache.claims, name, plan, pvc::reconcile)
    });
    registry.add_for_all(Kind::StoredVolume, |cache, name, plan| {
        if_present(cache, &cache.stored_volumes, name, plan, |cache, data, plan| {
            gc::reconcile(cache, data, plan);
            if plan.is_empty() {
                super::standby::reconcile(cache, data, plan);
            }
        })
    });
    registry.add_for_all(Kind::Namespace, |cache, name, plan| {
        self_service::reconcile_namespace(cache, name.as_str(), plan)
    });
    registry.add_for_all(Kind::ReleasedVolume, |cache, name, plan| {
        if_present(cache, &cache.released, name, plan, self_service::reconcile)
    });
    registry.add_for_all(Kind::CronJob, |cache, name, plan| {
        if_present(cache, &cache.cron_jobs, name, plan, cron_job::reconcile)
    });
    registry.add_for_all(Kind::Store, |cache, name, plan| {
        if_present(cache, &cache.stores, name, plan, store::reconcile)
    });
    registry.add_for_all(Kind::Capacity, |cache, name, plan| {
        if_present(cache, &cache.capacities, name, plan, capacity::reconcile)
    });
    registry.add_for_all(Kind::Node, |cache, name, plan| {
        node::reconcile(cache, name.as_str(), plan)
    });
    registry.add(Reconciler {
        kind: Kind::CorePv,
        concerns: |cache, name| {
            cache
                .pvs
                .get(name)
                .is_some_and(|pv| !pv.is_foreign() || remake::is_noted(pv))
        },
        reconcile: |cache, name, plan| {
            if_present(cache, &cache.pvs, name, plan, |cache, pv, plan| {
                if remake::is_noted(pv) {
                    remake::reconcile(cache, pv, plan)
                } else {
                    core_pv::reconcile(cache, pv, plan)
                }
            })
        },
    });
    registry.add(Reconciler {
        kind: Kind::Pod,
        concerns: |cache, name| cache.pods.get(name).is_some_and(pod::concerns),
        reconcile: |cache, name, plan| if_present(cache, &cache.pods, name, plan, pod::reconcile),
    });
    registry.add(Reconciler {
        kind: Kind::Crd,
        concerns: |_, name| name.as_str() == names::STORED_VOLUME_CRD,
        reconcile: |cache, _, plan| installation::reconcile(cache, plan),
    });
    registry
}

fn if_present<B: Body>(
    cache: &Cache,
    table: &Table<B>,
    name: &Name,
    plan: &mut Plan,
    reconcile: fn(&Cache, &Object<B>, &mut Plan),
) {
    if let Some(object) = table.get(name) {
        reconcile(cache, object, plan);
    }
}
