//! A Reservation's holder: the idle pod that requests its unused room, so that schedulers and autoscalers see it as taken.
//!
//! Reads: the holder and its Reservation.
//! Writes: the holder.
//! Keeps true: no holder outlives its Reservation.

use super::scale_up;
use crate::api::names;
use crate::cache::{Cache, Kind, Name, Pod, Reservation};
use crate::config::Settings;
use crate::domain::membership;
use crate::runtime::{Plan, Write, objects};
use crate::types::{Labels, Resources, digest};
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

pub fn remove(holder: Option<&Pod>, plan: &mut Plan) {
    plan.steps
        .extend(holder.map(|holder| Write::delete_at_once(&holder.meta)));
}

/// Makes sure that the holder asks for `requests` on one of `nodes`. Replacing it is much quicker than resizing it.
pub fn ensure(cache: &Cache, reservation: &Reservation, requests: &Resources, nodes: &[&str], plan: &mut Plan) {
    let name = membership::holder_name(cache, reservation);
    let serves = |holder: &Pod| {
        let is_there = holder.node.as_deref().is_some_and(|node| nodes.contains(&node));
        holder.is_active() && is_there && holder.requests.compute() == *requests
    };
    if !cache.pods.get(&name).is_some_and(serves) {
        let terms = nodes.iter().map(|node| pin(cache, node)).collect();
        let spec = spec(cache, reservation, requests, terms);
        ensure_pending(cache, reservation, &name, spec, plan);
    }
}

/// Makes sure that a holder of this name waits to be scheduled with this spec.
pub fn ensure_pending(cache: &Cache, reservation: &Reservation, name: &Name, spec: v1::PodSpec, plan: &mut Plan) {
    let (present, shape) = (cache.pods.get(name), digest(&[&json!(spec).to_string()], 16));
    if present.is_some_and(|it| it.is_active() && it.node.is_none() && it.meta.annotation(names::SHAPE) == Some(&shape))
    {
        return;
    }
    remove(present, plan);
    let labels = [
        (names::HOLDER, reservation.meta.uid.as_str()),
        (names::COMPONENT, "holder"),
    ];
    let annotations = [(names::HOLDER, reservation.meta.name.as_str()), (names::SHAPE, &shape)];
    let Some(metadata) = metadata(cache, &labels, &annotations) else {
        return;
    };
    plan.create(
        Kind::Pod,
        name,
        v1::Pod {
            metadata,
            spec: Some(spec),
            status: None,
        },
    );
}

/// For any idle pod. Its owner lets `kubectl drain` evict it, and makes it go when Berth is uninstalled.
pub fn metadata(cache: &Cache, labels: &[(&str, &str)], annotations: &[(&str, &str)]) -> Option<ObjectMeta> {
    let with = |given: &Labels, own: &[(&str, &str)]| given.iter().chain(own.iter().copied()).collect::<Labels>();
    Some(ObjectMeta {
        labels: Some(with(&cache.settings.holder_labels, labels).into()),
        annotations: Some(with(&cache.settings.holder_annotations, annotations).into()),
        owner_references: Some(vec![objects::controlled_by(cache.controller()?)]),
        ..Default::default()
    })
}

/// The scheduler goes straight to a node that is named by its field. Autoscalers go by the label.
fn pin(cache: &Cache, node: &str) -> v1::NodeSelectorTerm {
    let hostname = cache.nodes.get(node).and_then(|node| node.meta.label(names::HOSTNAME));
    v1::NodeSelectorTerm {
        match_fields: Some(vec![objects::requirement("metadata.name", "In", &[node])]),
        match_expressions: hostname.map(|hostname| vec![objects::requirement(names::HOSTNAME, "In", &[hostname])]),
    }
}

/// It may go on the nodes that meet one of `terms`.
pub fn spec(
    cache: &Cache,
    reservation: &Reservation,
    requests: &Resources,
    terms: Vec<v1::NodeSelectorTerm>,
) -> v1::PodSpec {
    let node_affinity = v1::NodeAffinity {
        required_during_scheduling_ignored_during_execution: (!terms.is_empty()).then_some(v1::NodeSelector {
            node_selector_terms: terms,
        }),
        ..reservation.spec.node_affinity.clone().unwrap_or_default()
    };
    let outages = ["not-ready", "unreachable"].map(|taint| v1::Toleration {
        key: Some(format!("node.kubernetes.io/{taint}")),
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Default::default()
    });
    v1::PodSpec {
        tolerations: Some(reservation.spec.tolerations.iter().cloned().chain(outages).collect()),
        affinity: Some(v1::Affinity {
            node_affinity: Some(node_affinity),
            ..Default::default()
        }),
        ..idle_spec(&cache.settings, requests)
    }
}

/// A pod that does nothing, wherever it is.
pub fn idle_spec(settings: &Settings, requests: &Resources) -> v1::PodSpec {
    v1::PodSpec {
        containers: vec![container(settings, requests)],
        image_pull_secrets: Some(settings.image_pull_secrets.clone()),
        security_context: Some(v1::PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: settings.holder_user,
            seccomp_profile: Some(v1::SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..Default::default()
        }),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(0),
        priority_class_name: Some(names::PRIORITY_CLASS.into()),
        ..Default::default()
    }
}

fn container(settings: &Settings, requests: &Resources) -> v1::Container {
    // Kubernetes wants a limit on all that it cannot overcommit.
    let limits = requests.only(|name| name.contains('/') || name.starts_with("hugepages-"));
    v1::Container {
        name: "hold".into(),
        image: Some(settings.image.clone()),
        image_pull_policy: Some(settings.image_pull_policy.clone()),
        args: Some(vec!["hold".into()]),
        resources: Some(v1::ResourceRequirements {
            requests: objects::quantities(requests.clone()),
            limits: objects::quantities(limits),
            claims: None,
        }),
        security_context: Some(v1::SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(v1::Capabilities {
                add: None,
                drop: Some(vec!["ALL".into()]),
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Removes a holder whose Reservation is gone.
pub fn reconcile(cache: &Cache, holder: &Pod, reservation: &Name, plan: &mut Plan) {
    let wanted = cache.reservations.get(reservation).is_some_and(|it| {
        membership::holder_name(cache, it) == holder.meta.name || scale_up::is_wanted(cache, it, holder)
    });
    if !wanted && holder.meta.name.namespace() == cache.settings.namespace {
        remove(Some(holder), plan);
    }
}
