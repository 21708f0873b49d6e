//! The idle pod that requests a Reservation's unused room, so that schedulers and autoscalers see it as taken.

use crate::api::names;
use crate::cache::{Cache, Kind, Name, Pod, Reservation};
use crate::domain::membership;
use crate::runtime::{Plan, Write, owner_reference};
use crate::types::{Resources, digest};
use serde_json::{Value, json};

pub fn remove(holder: Option<&Pod>, plan: &mut Plan) {
    plan.steps.extend(holder.map(|holder| Write::delete_at_once(&holder.meta)));
}

/// Makes sure that the holder asks for `requests` on one of `nodes`. Replacing it is much quicker than resizing it.
pub fn ensure(cache: &Cache, reservation: &Reservation, requests: &Resources, nodes: &[&str], plan: &mut Plan) {
    let holder = membership::holder_of(cache, reservation);
    let spec = spec(cache, reservation, requests, nodes);
    let shape = digest(&[&spec.to_string()], 16);
    let serves = |holder: &Pod| match &holder.node {
        Some(node) => nodes.contains(&node.as_str()) && holder.requests.compute() == *requests,
        None => holder.meta.annotation(names::SHAPE) == Some(&shape),
    };
    if holder.is_some_and(|holder| holder.is_active() && serves(holder)) {
        return;
    }
    remove(holder, plan);
    // The reference lets `kubectl drain` evict it, and makes it go when Berth is uninstalled.
    let Some(owner) = cache.controller() else {
        return;
    };
    let metadata = json!({
        "labels": {names::HOLDER: reservation.meta.uid, names::COMPONENT: "holder"},
        "annotations": {names::HOLDER: reservation.meta.name.as_str(), names::SHAPE: shape},
        "ownerReferences": owner_reference(owner),
    });
    plan.create(Kind::Pod, &membership::holder_name(cache, reservation), json!({"metadata": metadata, "spec": spec}));
}

fn spec(cache: &Cache, reservation: &Reservation, requests: &Resources, nodes: &[&str]) -> Value {
    let settings = &cache.settings;
    let term = |node: &&str| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let preferred = reservation
        .spec
        .node_affinity
        .as_ref()
        .and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref());
    let outages = ["not-ready", "unreachable"].map(
        |taint| json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute"}),
    );
    let tolerations: Vec<Value> =
        reservation.spec.tolerations.iter().map(|toleration| json!(toleration)).chain(outages).collect();
    // Kubernetes wants a limit on all that it cannot overcommit.
    let limits = requests.only(|name| name.contains('/') || name.starts_with("hugepages-"));
    json!({
        "containers": [{
            "name": "hold", "image": settings.image, "imagePullPolicy": settings.image_pull_policy, "args": ["hold"],
            "resources": {"requests": requests, "limits": limits},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        }],
        "imagePullSecrets": settings.image_pull_secrets,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 0,
        "priorityClassName": names::PRIORITY_CLASS,
        "tolerations": tolerations,
        "affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": nodes.iter().map(term).collect::<Value>()},
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        }},
    })
}

/// Removes a holder whose Reservation is gone.
pub fn reconcile(cache: &Cache, holder: &Pod, reservation: &Name, plan: &mut Plan) {
    let wanted =
        cache.reservations.get(reservation).is_some_and(|it| membership::holder_name(cache, it) == holder.meta.name);
    if !wanted && holder.meta.name.namespace() == cache.settings.namespace {
        remove(Some(holder), plan);
    }
}
