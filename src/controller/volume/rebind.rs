//! A claim whose PV is made again under its name, because a PV's data and node affinity cannot change.

use crate::api::names;
use crate::cache::{By, Cache, CorePv, Pod, PodPhase, Pvc, StoredVolume};
use crate::domain::moves::succession;
use crate::runtime::Plan;
use crate::types::Delay;

/// For how long after a PV is made again the scheduler or a kubelet may act on the old one.
const LAG: Delay = Delay::Seconds(5);

/// Whether a PV names this data, what its volume had before a rollback or a move, or what it was to have after a move.
pub fn is_of_this_volume(cache: &Cache, pv: &CorePv, data: &StoredVolume) -> bool {
    let Some(id) = &pv.data else { return false };
    let named = cache.stored_volumes.get(id.as_str());
    let moved_from = pv.meta.annotation(names::REMADE);
    // Data that was moved twice may have lost the link between.
    let was_moved_on =
        |old: &StoredVolume| old.is_left_behind() && old.moved_to().is_some() && old.owner_name() == data.owner_name();
    *id == data.id
        || data.status.replaces.as_ref() == Some(id)
        || moved_from == Some(data.id.as_str())
        || named.is_some_and(|named| succession::leads_to(cache, named, &data.id) || was_moved_on(named))
}

/// Has Kubernetes bind the claim again now, and replaces the pods that were scheduled for the old PV.
pub fn hasten(cache: &Cache, claim: &Pvc, pv: &CorePv, data: &StoredVolume, plan: &mut Plan) {
    if claim.lost {
        plan.annotate(&claim.meta, names::REBOUND, Some(&pv.meta.version.to_string()));
    }
    let can_be_replaced = |pod: &&Pod| pod.is_active() && pod.node.is_some() && pod.meta.controller.is_some();
    for pod in cache
        .pods
        .by(By::Claim, claim.meta.name.as_str())
        .filter(can_be_replaced)
    {
        if pod.phase == PodPhase::Pending && is_stranded(cache, pod, pv, data, plan) || is_from_backup(cache, pod, data)
        {
            plan.delete(&pod.meta);
        }
    }
}

/// A fence shows that no pod had the old data mounted. One that seems to run there has come back with a backup of etcd.
fn is_from_backup(cache: &Cache, pod: &Pod, data: &StoredVolume) -> bool {
    let is_its_node = |it: &StoredVolume| pod.node.as_ref() == Some(&it.status.node);
    let mut named = cache.stored_volumes.by(By::Claim, data.owner_name().as_str());
    pod.phase == PodPhase::Running
        && !is_its_node(data)
        && named.any(|old| is_its_node(old) && succession::leads_to(cache, old, &data.id))
}

fn is_stranded(cache: &Cache, pod: &Pod, pv: &CorePv, data: &StoredVolume, plan: &mut Plan) -> bool {
    if pod.node.as_ref() != Some(&data.status.node) {
        // A later pod has asked for that node by its name, and so would the next.
        return LAG.after(pv.meta.created).is_some_and(|end| pod.meta.created <= end);
    }
    // Its kubelet goes on asking for the old data. Times are in whole seconds, so it may just be starting.
    let from = pv
        .meta
        .annotation(names::REMADE)
        .and_then(|id| cache.stored_volumes.get(id));
    pod.arrived <= pv.meta.created
        && match from {
            Some(from) => from.status.node == data.status.node,
            None => plan.due(LAG.after(pv.meta.created)),
        }
}
