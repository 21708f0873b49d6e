//! Every decision, as a pure function of the world and the time. Nothing here does I/O.

use super::reservation::{self, automatic, gating, holder, preemption};
use super::volume::{core_pv, gc, persistent_volume, pvc};
use super::{capacity, installation, node, store};
use crate::api::names;
use crate::cache::{Cache, Key, Kind, Pod, ReservationUse};
use crate::runtime::Plan;

/// Whether the controller has a decision for this object.
pub fn concerns(cache: &Cache, (kind, name): &Key) -> bool {
    match kind {
        Kind::Reservation
        | Kind::BerthVolume
        | Kind::Store
        | Kind::StoredVolume
        | Kind::Pvc
        | Kind::Node
        | Kind::Capacity => true,
        Kind::CorePv => cache.pvs.get(name).is_some_and(|pv| pv.data.is_some()),
        Kind::Pod => cache
            .pods
            .get(name)
            .is_some_and(|pod| pod.role != ReservationUse::Unreserved || pod.is_gated() || pod.unschedulable.is_some()),
        Kind::Crd => name.as_str() == names::STORED_VOLUME_CRD,
        _ => false,
    }
}

/// What the controller should do about one object.
pub fn reconcile(cache: &Cache, key: &Key, plan: &mut Plan) {
    let name = &key.1;
    plan.debounced_since = cache.assumed.debounced.get(key).copied().unwrap_or(plan.now);
    match key.0 {
        Kind::Reservation => cache.reservations.get(name).map(|it| reservation::reconcile(cache, it, plan)),
        Kind::BerthVolume => cache.volumes.get(name).map(|it| persistent_volume::reconcile(cache, it, plan)),
        Kind::Pvc => cache.claims.get(name).map(|it| pvc::reconcile(cache, it, plan)),
        Kind::StoredVolume => cache.stored_volumes.get(name).map(|it| gc::reconcile(cache, it, plan)),
        Kind::CorePv => cache.pvs.get(name).map(|it| core_pv::reconcile(cache, it, plan)),
        Kind::Store => cache.stores.get(name).map(|it| store::reconcile(cache, it, plan)),
        Kind::Capacity => cache.capacities.get(name).map(|it| capacity::reconcile(cache, &it.meta, plan)),
        Kind::Crd => cache.crds.get(name).map(|_| installation::reconcile(cache, plan)),
        Kind::Pod => cache.pods.get(name).map(|pod| reconcile_pod(cache, pod, plan)),
        Kind::Node => {
            node::reconcile(cache, name.as_str(), plan);
            None
        }
        _ => None,
    };
}

fn reconcile_pod(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    match &pod.role {
        ReservationUse::Holder(reservation) => return holder::reconcile(cache, pod, reservation, plan),
        ReservationUse::Tier(_) => automatic::reconcile(cache, pod, plan),
        ReservationUse::Declared(_) | ReservationUse::Unreserved => {
            automatic::drop_former_slots(cache, pod, plan);
            gating::reconcile_unselected(cache, pod, plan);
        }
    }
    // Any write above may change what the pod waits for.
    if plan.is_empty() {
        preemption::reconcile(cache, pod, plan);
    }
}
