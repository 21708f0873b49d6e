//! Reconciles a Node, or the name of one that is gone.
//!
//! Reads: the Node, its agent's report, its Stores, its pods and its Reservations.
//! Writes: its store labels, its marks for autoscalers and its drain lock; and it removes pods that intrude on held room, or that
//! a disk left behind.
//! Keeps true: a node has the label of each store that is on it, and no other.

use super::autoscalers;
use super::reservation::eviction;
use super::standby::drain_lock;
use crate::api::names;
use crate::cache::{By, Cache, Node, Pod};
use crate::domain::{membership, store};
use crate::runtime::{Plan, Write, difference};
use crate::types::Labels;
use serde_json::json;

pub fn reconcile(cache: &Cache, name: &str, plan: &mut Plan) {
    let node = cache.nodes.get(name);
    if let Some(node) = node {
        label(cache, node, plan);
    }
    match node {
        Some(node) if node.ready => eviction::evict_intruders(cache, node, plan),
        _ => {
            let stranded = cache
                .pods
                .by(By::Node, name)
                .filter(|pod| pod.meta.controller.is_some() && is_stranded(cache, pod, node));
            plan.steps.extend(stranded.map(|pod| Write::delete_at_once(&pod.meta)));
        }
    }
    drain_lock::reconcile(cache, name, plan);
}

fn label(cache: &Cache, node: &Node, plan: &mut Plan) {
    let old = node.meta.labels.only(|key| key.starts_with(names::STORE_LABEL_PREFIX));
    let here = cache
        .stores
        .by(By::Node, node.meta.name.as_str())
        .filter(|it| !store::has_left(cache, it));
    // A Store object that was deleted comes back. Its label stays meanwhile, if the agent still sees the disk.
    let seen = cache
        .report_of(node.meta.name.as_str())
        .into_iter()
        .flat_map(|report| &report.stores);
    let unknown = seen
        .filter(|seen| cache.stores.get(seen.id.as_str()).is_none())
        .map(|seen| names::store_label(&seen.id));
    let kept = unknown.filter(|key| old.get(key).is_some());
    let new: Labels = here
        .map(|store| names::store_label(&store.id))
        .chain(kept)
        .map(|key| (key, "true"))
        .collect();
    let annotations = autoscalers::annotations(cache, node, plan);
    if old != new || annotations != node.meta.annotations {
        let old = json!({"labels": old, "annotations": node.meta.annotations});
        let new = json!({"labels": new, "annotations": annotations});
        plan.patch(&node.meta, json!({"metadata": difference(&old, &new)}));
    }
}

/// Whether a pod's place is now on another node, and the pod is known not to run: its Node was deleted, or the same
/// machine is up under a new name. A node that is merely cut off may still run it, on the original of a cloned disk.
fn is_stranded(cache: &Cache, pod: &Pod, old: Option<&Node>) -> bool {
    let reserved = membership::asked_for(cache, pod).and_then(|it| it.status.node.as_ref());
    let mut homes = cache
        .data_of(pod)
        .map(|data| &data.status.node)
        .chain(reserved)
        .filter_map(|node| cache.nodes.get(node));
    homes.any(|new| new.ready && old.is_none_or(|old| old.machine.is_some() && old.machine == new.machine))
}
