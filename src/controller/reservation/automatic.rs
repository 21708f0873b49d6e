//! The reserved tier: gives each labelled pod the Reservation of its instance, and makes one where a new instance lands.
//!
//! Reads: the pod, its Job, and the Reservations of its instance with their pods.
//! Writes: those Reservations, and the pod's gate and the annotation that names its Reservation.
//! Keeps true: each has at most one active pod, and asks for what that pod does.

use super::cron_job;
use crate::api::{Lend, ReservationSpec, names};
use crate::cache::{By, Cache, Kind, Name, Pod, Reservation};
use crate::domain::{gate, ledger, membership, predicates, workloads};
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, difference, status};
use crate::types::Delay;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::json;
use std::collections::BTreeMap;

/// What stays the same when a pod is replaced. Several pods of one instance each have a slot.
pub struct Instance {
    /// Such as `Deployment/web`, `Job/etl/3` or `Pod/db-0`.
    pub name: String,
    /// A reference to the Job or CronJob whose end is the Reservation's end.
    pub owner: Option<OwnerReference>,
}

impl Instance {
    pub fn slot_metadata(&self) -> ObjectMeta {
        ObjectMeta {
            annotations: objects::map([(names::INSTANCE, &self.name)]),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..objects::labelled(names::TIER, names::RESERVED)
        }
    }
}

fn instance(cache: &Cache, pod: &Pod) -> Option<Instance> {
    let Some(controller) = pod
        .meta
        .controller
        .as_ref()
        .filter(|_| Pod::is_interchangeable(&pod.meta))
    else {
        return Some(Instance {
            name: format!("Pod/{}", pod.meta.name.name()),
            owner: None,
        });
    };
    if controller.kind != "Job" {
        let deployment = pod
            .meta
            .label(Pod::TEMPLATE_HASH)
            .and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-'));
        let name = deployment.map_or_else(
            || format!("{}/{}", controller.kind, controller.name),
            |name| format!("Deployment/{name}"),
        );
        return Some(Instance { name, owner: None });
    }
    let job = cache
        .jobs
        .get(pod.meta.name.sibling(&controller.name))
        .filter(|job| !job.finished && job.meta.uid == controller.uid)?;
    let index = pod
        .meta
        .label(Pod::JOB_INDEX)
        .map_or_else(String::new, |index| format!("/{index}"));
    // A CronJob has the same apiVersion as its Jobs.
    let mut owner = objects::controlled_by(&job.meta);
    if let Some(cron_job) = workloads::controller(&job.meta, "CronJob") {
        owner.kind = cron_job.kind.to_string();
        owner.name = cron_job.name.to_string();
        owner.uid.clone_from(&cron_job.uid);
    }
    Some(Instance {
        name: format!("{}/{}{index}", owner.kind, owner.name),
        owner: Some(owner),
    })
}

pub fn reconcile(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    if !pod.is_active() || cache.settings.is_exempt(pod.meta.name.namespace()) {
        return;
    }
    let Some(instance) = instance(cache, pod) else {
        // Its Job is not in the cache yet, or is gone.
        if plan.due(status::STATUS_DEBOUNCE.after(pod.meta.created)) {
            gate::ungate_or_delete(pod, plan);
        }
        return;
    };
    let is_ours = |it: &&Reservation| it.instance() == Some(&instance.name);
    if let Some(slot) = membership::asked_for(cache, pod).filter(is_ours) {
        return follow(cache, pod, &instance, slot, plan);
    }
    let slotted = Pod::is_interchangeable(&pod.meta);
    if let Some(slot) = slotted.then(|| free_slot(cache, pod, &instance)).flatten() {
        plan.allocate(&pod.meta, None);
        return plan.annotate(&pod.meta, names::SLOT, Some(slot.meta.name.name()));
    }
    if pod.node.is_none() {
        if pod.is_gated() || pod.unschedulable.is_some() {
            gate::ungate_or_delete(pod, plan);
        }
        return;
    }
    let mut names = (0..)
        .take(if slotted { usize::MAX } else { 1 })
        .map(|slot| pod.meta.name.sibling(&Pod::slot_name(&instance.name, slot)));
    let unclaimed = |name: &Name| {
        cache.reservations.get(name).is_none()
            && cache
                .pods
                .by(By::Reservation, name.as_str())
                .all(|other| other.meta.name == pod.meta.name || !other.is_active())
    };
    let Some(name) = names.find(unclaimed).filter(|_| cache.settings.reservations_enabled) else {
        return;
    };
    plan.allocate(&pod.meta, None);
    if slotted {
        plan.annotate(&pod.meta, names::SLOT, Some(name.name()));
    }
    plan.create(
        Kind::Reservation,
        &name,
        BerthObject::new(instance.slot_metadata(), spec(cache, pod, &instance)),
    );
}

/// A pod that waits without the tier's label may be waiting for the very room that was held for it when it had one.
pub fn drop_former_slots(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    let waits = pod.is_active() && pod.node.is_none() && (pod.unschedulable.is_some() || pod.is_gated());
    let Some(instance) = waits.then(|| instance(cache, pod)).flatten() else {
        return;
    };
    for slot in slots(cache, pod, &instance) {
        // A pod that is older than the slot may be the last of a rollout that is adding the label.
        let is_former = slot.meta.created <= pod.meta.created || !Pod::is_interchangeable(&pod.meta);
        if is_former && is_vacant(cache, slot) {
            plan.delete(&slot.meta);
        }
    }
}

fn slots<'c>(cache: &'c Cache, pod: &Pod, instance: &Instance) -> impl Iterator<Item = &'c Reservation> + use<'c> {
    let key = pod.meta.name.sibling(&instance.name);
    cache.reservations.by(By::Instance, key.as_str())
}

/// Whether its pod is gone or going.
fn is_vacant(cache: &Cache, slot: &Reservation) -> bool {
    membership::members(cache, slot).all(|member| !member.is_active())
}

/// A vacant slot. One that is open and empty now comes first.
fn free_slot<'c>(cache: &'c Cache, pod: &Pod, instance: &Instance) -> Option<&'c Reservation> {
    let free = slots(cache, pod, instance).filter(|slot| slot.meta.deleted.is_none() && is_vacant(cache, slot));
    let rank = |slot: &Reservation| {
        let Some(name) = &slot.status.node else {
            return Some((true, true, true));
        };
        let (node, wants) = (cache.nodes.get(name), pod.constraints.as_ref()?);
        let suits = pod
            .node
            .as_ref()
            .map_or(node.is_none_or(|node| wants.select(node)), |bound| bound == name);
        let closed = node.is_none_or(|node| predicates::closed_to(node, &wants.tolerations).is_some());
        suits.then(|| (false, closed, membership::members(cache, slot).next().is_some()))
    };
    free.filter_map(|slot| Some((rank(slot)?, slot)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, slot)| slot)
}

pub fn spec(cache: &Cache, pod: &Pod, instance: &Instance) -> ReservationSpec {
    let chosen = |key: &str, default: Delay| {
        let span = pod
            .meta
            .annotation(key)
            .and_then(|text| text.parse().ok())
            .filter(|span| *span != Delay::ZERO)
            .unwrap_or(default);
        (span != Delay::Forever).then(|| span.to_string())
    };
    let idle = if instance.owner.is_some() {
        Delay::Forever
    } else {
        cache.settings.release_after_idle
    };
    // A holder that asked for a resource which DRA backs would take a real device.
    let of_slot = || membership::asked_for(cache, pod)?.status.node.as_ref();
    let node = pod
        .node
        .as_ref()
        .or_else(of_slot)
        .and_then(|name| cache.nodes.get(name));
    let can_be_held = |name: &str| node.is_none_or(|node| !ledger::is_unlisted(&node.allocatable, name));
    let mut requests: BTreeMap<String, String> = pod.requests.compute().only(can_be_held).into();
    if requests.is_empty() {
        requests.insert("cpu".into(), "1m".into());
    }
    let tolerations = pod
        .constraints
        .iter()
        .flat_map(|wants| &wants.tolerations)
        .filter(|it| it.toleration_seconds.is_none());
    let lend = match pod.meta.annotation(names::LEND).map(str::parse) {
        Some(Ok(delay @ Delay::Seconds(1..))) => Some(Lend {
            reclaim_within: Some(delay.to_string()),
            idle_for: None,
        }),
        _ => None,
    };
    let cron_job = instance
        .owner
        .as_ref()
        .filter(|owner| owner.kind == "CronJob" && lend.is_some());
    let cron_job = cron_job.and_then(|owner| cache.cron_jobs.get(pod.meta.name.sibling(&owner.name)));
    ReservationSpec {
        lend,
        schedule: cron_job.and_then(cron_job::timetable),
        resources: requests
            .into_iter()
            .map(|(name, amount)| (name, amount.into()))
            .collect(),
        tolerations: tolerations.cloned().collect(),
        release_after_idle: chosen(names::RELEASE_AFTER_IDLE, idle),
        fallback_after: chosen(names::FALLBACK_AFTER, cache.settings.fallback_after),
        ..ReservationSpec::default()
    }
}

/// Keeps a slot in step with the requests of its pod.
fn follow(cache: &Cache, pod: &Pod, instance: &Instance, slot: &Reservation, plan: &mut Plan) {
    let first = membership::members(cache, slot)
        .filter(|other| other.is_active())
        .min_by_key(|other| (other.node.is_none(), other.meta.created));
    if first.is_some_and(|first| first.meta.name != pod.meta.name) {
        // The annotation was copied from another pod.
        return plan.annotate(&pod.meta, names::SLOT, None);
    }
    let spec = spec(cache, pod, instance);
    if spec != *slot.spec {
        plan.patch(&slot.meta, json!({"spec": difference(&json!(slot.spec), &json!(spec))}));
    }
}
