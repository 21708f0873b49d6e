//! Takes Berth's scheduling gate off a pod.

use crate::api::names;
use crate::cache::Pod;
use crate::runtime::Plan;
use serde_json::{Value, json};

pub fn ungating(pod: &Pod) -> Value {
    let others: Vec<Value> = pod
        .gates
        .iter()
        .filter(|gate| *gate != names::GATE)
        .map(|gate| json!({"name": gate}))
        .collect();
    json!({"metadata": {"annotations": {names::WAITING: null, names::REMEDY: null}}, "spec": {"schedulingGates": others}})
}

/// Frees a waiting pod to run on any node. A pin cannot be undone, so a pinned pod goes, if something will make it again.
pub fn ungate_or_delete(pod: &Pod, plan: &mut Plan) {
    if pod.is_gated() {
        plan.patch(&pod.meta, ungating(pod));
    } else if pod.node.is_none() && pod.pinned_at().is_some() && pod.meta.controller.is_some() {
        plan.delete(&pod.meta);
    }
}
