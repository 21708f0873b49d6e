//! A claim whose PV is made again under its name, because a PV's data and node affinity cannot change.

use crate::api::names;
use crate::cache::{By, Cache, CorePv, Pod, PodPhase, Pvc, StoredVolume};
use crate::domain::data::lifecycle::Ownership;
use crate::domain::data::{consumers, lifecycle, lineage};
use crate::domain::request;
use crate::runtime::Plan;
use crate::runtime::Write;
use crate::types::Delay;

/// For how long after a PV is made again the scheduler or a kubelet may act on the old one.
const LAG: Delay = Delay::Seconds(5);

/// How long a pod that may not be made again has to show that it is only starting.
const START: Delay = Delay::Seconds(120);

/// Whether a PV names this data, what its volume had before, or what it was to have after a replacement that failed.
pub fn is_of_this_volume(cache: &Cache, pv: &CorePv, data: &StoredVolume) -> bool {
    let Some(id) = &pv.data else { return false };
    let was_redirected = pv.meta.annotation(names::REMADE) == Some(data.id.as_str());
    let came_before = cache.stored_volumes.get(id.as_str()).is_some_and(|old| {
        let is_disowned = lifecycle::ownership(old) == Ownership::Disowned && old.owner_name() == data.owner_name();
        is_disowned || lineage::supersedes(data, old)
    });
    *id == data.id || was_redirected || came_before || lineage::has_replaced(data, id).is_some()
}

/// Has Kubernetes bind the claim again now, and replaces the pods that were scheduled for the old PV.
pub fn finish(cache: &Cache, claim: &Pvc, pv: &CorePv, data: &StoredVolume, plan: &mut Plan) {
    if claim.lost {
        plan.annotate(&claim.meta, names::REBOUND, Some(&pv.meta.version.to_string()));
    }
    remove_failed_pods(cache, claim, pv, data, plan);
    let can_be_replaced = |pod: &&Pod| pod.is_active() && pod.node.is_some() && pod.meta.controller.is_some();
    for pod in cache
        .pods
        .by(By::Claim, claim.meta.name.as_str())
        .filter(can_be_replaced)
    {
        if pod.phase == PodPhase::Pending && is_stranded(cache, pod, pv, data, plan)
            || is_from_backup(cache, pod, pv, data)
        {
            plan.delete(&pod.meta);
        }
    }
}

/// No kubelet will say that the pods have stopped on a node that was failed over from. Its lease has. That node may count as
/// Ready for a while, so a pod may just have been sent there.
fn remove_failed_pods(cache: &Cache, claim: &Pvc, pv: &CorePv, data: &StoredVolume, plan: &mut Plan) {
    let named = cache.stored_volumes.by(By::Claim, claim.meta.name.as_str());
    let replaced = data.attributes().standby_of().or(data.attributes().supersedes.as_ref());
    for old in named.filter(|old| old.has_expired() && Some(&old.id) == replaced && old.status.node != data.status.node)
    {
        let is_left_there = |pod: &&Pod| {
            let is_from_before = LAG.after(pv.meta.created).is_some_and(|end| pod.meta.created <= end);
            let is_removed = pod.deletion_grace_seconds == Some(0);
            pod.node.as_ref() == Some(&old.status.node)
                && pod.meta.controller.is_some()
                && is_from_before
                && !is_removed
        };
        let pods = cache.pods.by(By::Claim, claim.meta.name.as_str()).filter(is_left_there);
        plan.steps.extend(pods.map(|pod| Write::delete_at_once(&pod.meta)));
    }
}

/// The pods of old data have stopped before the new is promoted. One that seems to run there all the same has come back
/// with a backup of etcd.
fn is_from_backup(cache: &Cache, pod: &Pod, pv: &CorePv, data: &StoredVolume) -> bool {
    let is_its_node = |it: &StoredVolume| pod.node.as_ref() == Some(&it.status.node);
    let promoted_at = data.attributes().history.last().map(|replaced| replaced.at);
    let is_older = pod.arrived < pv.meta.created && Some(pod.arrived) < promoted_at;
    let mut named = cache.stored_volumes.by(By::Claim, data.owner_name().as_str());
    let is_beside_old_data = named.any(|old| is_its_node(old) && lineage::supersedes(data, old));
    pod.phase == PodPhase::Running && is_beside_old_data && (is_older || !is_its_node(data))
}

fn is_stranded(cache: &Cache, pod: &Pod, pv: &CorePv, data: &StoredVolume, plan: &mut Plan) -> bool {
    if pod.node.as_ref() != Some(&data.status.node) {
        // A later pod has asked for that node by its name, and so would the next.
        return LAG.after(pv.meta.created).is_some_and(|end| pod.meta.created <= end);
    }
    // Its kubelet goes on asking for the old data. Times are in whole seconds, so it may just be starting.
    let from = request::remade_from(cache, pv);
    pod.arrived <= pv.meta.created
        && match from {
            _ if !consumers::is_replaceable(pod) => plan.due(START.after(pv.meta.created)),
            Some(from) => from.status.node == data.status.node,
            None => plan.due(LAG.after(pv.meta.created)),
        }
}
