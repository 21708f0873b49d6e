//! What the pod webhook does to a new pod: a labelled one gets Berth's scheduling gate and priority.

use super::Webhooks;
use super::review::{Answer, Review, remove, set};
use crate::api::names;
use crate::config::Settings;
use crate::types::Delay;
use axum::extract::State;
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{NotUsed, Object};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What Berth noted on an earlier pod, of which this one is a copy or a backup.
const OLD_MARKS: [&str; 6] = [
    names::PINNED_AT,
    names::PIN,
    names::SLOT,
    names::WAITING,
    names::REMEDY,
    names::PREEMPTED_AT,
];

pub type NewPod = Object<Scheduling, NotUsed>;

/// The part of a pod's spec that is read here. A parser for all of it would be a large part of the binary.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    node_name: Option<String>,
    node_selector: Option<BTreeMap<String, String>>,
    scheduling_gates: Option<Vec<v1::PodSchedulingGate>>,
    priority: Option<i32>,
    priority_class_name: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("label {label}: {0:?} is not a tier; the tiers are {reserved:?} and {revocable:?}", label = names::TIER, reserved = names::RESERVED, revocable = names::REVOCABLE)]
    UnknownTier(String),
    #[error("label {label}: a revocable pod uses no Reservation; remove one of the two labels", label = names::RESERVATION)]
    RevocableOwner,
    #[error("annotation {key}: {why}")]
    BadDelay { key: &'static str, why: String },
}

pub async fn handle(State(webhooks): State<Arc<Webhooks>>, review: Review<NewPod>) -> Answer {
    let Some(pod) = &review.0.object else {
        return review.answer(None);
    };
    let patch = mutate(pod, &webhooks.runtime.state().cache.settings);
    review.answer_with_patch(patch)
}

/// Templates often leave a value empty, which stands for absent.
fn given<'m>(map: &'m Option<BTreeMap<String, String>>, key: &str) -> Option<&'m str> {
    map.as_ref()?
        .get(key)
        .map(String::as_str)
        .filter(|value| !value.is_empty())
}

fn validate(meta: &ObjectMeta) -> Result<(), Refusal> {
    match given(&meta.labels, names::TIER) {
        Some(names::REVOCABLE) if given(&meta.labels, names::RESERVATION).is_some() => {
            return Err(Refusal::RevocableOwner);
        }
        None | Some(names::RESERVED | names::REVOCABLE) => {}
        Some(other) => return Err(Refusal::UnknownTier(other.into())),
    }
    for key in [names::RELEASE_AFTER_IDLE, names::FALLBACK_AFTER, names::LEND] {
        let why = match given(&meta.annotations, key).map(str::parse) {
            Some(Err(error)) => format!("{error}"),
            Some(Ok(Delay::ZERO)) => "must be more than zero".into(),
            Some(Ok(Delay::Forever)) if key == names::LEND => {
                "it is the longest wait for borrowers to stop, and must have an end".into()
            }
            _ => continue,
        };
        return Err(Refusal::BadDelay { key, why });
    }
    Ok(())
}

/// The JSON patch for a new pod, or why the pod is refused.
pub fn mutate(pod: &NewPod, settings: &Settings) -> Result<Vec<PatchOperation>, Refusal> {
    let meta = &pod.metadata;
    validate(meta)?;
    let spec = &pod.spec;
    let mut patch = drop_old_marks(meta, spec);
    let is_labelled =
        given(&meta.labels, names::TIER) == Some(names::RESERVED) || given(&meta.labels, names::RESERVATION).is_some();
    let names_its_node = spec.node_name.as_ref().is_some_and(|node| !node.is_empty());
    if !is_labelled || names_its_node {
        return Ok(patch);
    }
    let mut gates = spec.scheduling_gates.clone().unwrap_or_default();
    if gates.iter().all(|gate| gate.name != names::GATE) {
        gates.push(v1::PodSchedulingGate {
            name: names::GATE.into(),
        });
        patch.push(set(&["spec", "schedulingGates"], gates));
    }
    // The priority plugin has run by now, so all three fields must be set, and must agree with the class.
    if i64::from(spec.priority.unwrap_or(0)) < settings.priority {
        if meta.annotations.is_none() {
            patch.push(set(&["metadata", "annotations"], json!({})));
        }
        let own_class = spec.priority_class_name.as_deref().unwrap_or("");
        patch.push(set(&["metadata", "annotations", names::OWN_PRIORITY_CLASS], own_class));
        patch.push(set(&["spec", "priorityClassName"], names::PRIORITY_CLASS));
        patch.push(set(&["spec", "priority"], settings.priority));
        patch.push(set(&["spec", "preemptionPolicy"], "Never"));
    }
    Ok(patch)
}

fn drop_old_marks(meta: &ObjectMeta, spec: &Scheduling) -> Vec<PatchOperation> {
    let Some(annotations) = &meta.annotations else {
        return Vec::new();
    };
    let marks = OLD_MARKS.into_iter().filter(|key| annotations.contains_key(*key));
    let mut patch: Vec<PatchOperation> = marks.map(|key| remove(&["metadata", "annotations", key])).collect();
    if annotations.contains_key(names::PINNED_AT) {
        for key in spec.node_selector.iter().flat_map(BTreeMap::keys) {
            if key.starts_with(names::STORE_LABEL_PREFIX) || annotations.get(names::PIN) == Some(key) {
                patch.push(remove(&["spec", "nodeSelector", key]));
            }
        }
    }
    patch
}
