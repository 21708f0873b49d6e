//! A Berth PersistentVolume: its claim, its status and its deletion.

use super::provision::{self, Provisioned};
use super::{core_pv, release};
use crate::api::{Reason, VolumeStatus, names};
use crate::cache::{BerthVolume, Cache, Kind, Pvc, StoredVolume};
use crate::domain::request::{self, Request};
use crate::domain::resolution;
use crate::runtime::{Plan, ReadyCondition, Write, owner_reference, status};
use crate::types::{Bytes, some_of};
use serde_json::json;

pub fn reconcile(cache: &Cache, volume: &BerthVolume, plan: &mut Plan) {
    let claim = cache.claims.get(&volume.meta.name);
    let taken = claim.is_some_and(|claim| claim.made_for.is_none());
    let consumers = if taken { Vec::new() } else { release::consumers(cache, &volume.meta) };
    let request = Request::of_volume(cache, volume);
    let Provisioned { data, condition } = if volume.meta.deleted.is_some() {
        // A claim that is being deleted lets no new pod in.
        if let Some(claim) = claim.filter(|_| !taken) {
            discard(claim, &consumers, plan);
        }
        if consumers.is_empty() || cache.installation().is_none() {
            return release::release(cache, &volume.meta, request.ok().as_ref(), plan);
        }
        let condition = release::close(cache, &volume.meta, &consumers, plan);
        Provisioned { data: resolution::owned(cache, &volume.meta).next(), condition }
    } else if taken {
        let name = volume.meta.name.name();
        let condition = Reason::ClaimTaken.because(format!(
            "the claim {name} exists and is not this volume's; delete it, or give the volume another name"
        ));
        Provisioned { data: None, condition }
    } else {
        request.map_or_else(
            |condition| Provisioned { data: None, condition },
            |request| serve(cache, &request, claim, &consumers, plan),
        )
    };
    report(cache, volume, data, condition, consumers, plan);
}

fn serve<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    claim: Option<&Pvc>,
    consumers: &[String],
    plan: &mut Plan,
) -> Provisioned<'c> {
    let Provisioned { data, condition } = provision::provision(cache, request, plan);
    let binding = || Reason::Provisioning.because("its claim is being bound");
    let wait = match claim {
        Some(claim) if request.claim.is_some() && request::awaits_binder(cache, claim) => None,
        Some(claim) if is_outdated(cache, request, claim, data) => {
            discard(claim, consumers, plan);
            let users = some_of(consumers);
            Some(if users.is_empty() {
                binding()
            } else {
                Reason::InUse.because(format!("its claim is made again when these pods stop: {users}"))
            })
        }
        Some(claim) => data.and_then(|data| {
            let bound = core_pv::bind(cache, request, claim, data, plan);
            if bound && claim.size < claim.capacity {
                plan.patch(&claim.meta, json!({"spec": {"resources": {"requests": {"storage": claim.capacity}}}}));
            }
            (!bound).then(binding)
        }),
        None if data.is_some()
            || condition.reason == Reason::WaitingForFirstConsumer
            || request.at_once && condition.reason == Reason::Provisioning =>
        {
            // It goes first. A claim that arrives after the scheduler has looked for it can cost its pod a back-off.
            plan.steps.insert(0, Write::create(Kind::Pvc, request.name(), new_claim(request, data)));
            plan.add_finalizer(request.owner);
            Some(binding())
        }
        None => None,
    };
    Provisioned { data, condition: wait.filter(|_| condition.reason.is_ready()).unwrap_or(condition) }
}

fn is_outdated(cache: &Cache, request: &Request, claim: &Pvc, data: Option<&StoredVolume>) -> bool {
    let bound_to = request::pv_of(cache, claim).1.and_then(|pv| pv.data.as_ref());
    let given_up = request
        .had
        .as_ref()
        .is_some_and(|had| cache.stored_volumes.get(had).is_some_and(|it| it.attributes().owner.uid.is_empty()));
    claim.meta.deleted.is_some()
        || request.claim.is_none()
        || claim.class == names::IMMEDIATE_CLASS && !request.at_once && data.is_none() && request.had.is_none()
        || bound_to.zip(data).is_some_and(|(id, data)| *id != data.id)
        || data.is_none() && given_up && claim.volume_name.is_some()
        || claim.volume_name.is_none() && claim.size > claim_size(request, data)
        // The scheduler looks for room by the claim's size.
        || claim.volume_name.is_none() && data.is_none() && claim.size < request.size
}

fn discard(claim: &Pvc, consumers: &[String], plan: &mut Plan) {
    if claim.meta.deleted.is_some() && consumers.is_empty() {
        plan.drop_finalizer(&claim.meta, names::CLAIM_PROTECTION);
    }
    plan.delete(&claim.meta);
}

/// A claim binds only to a PV that is at least as large.
fn claim_size(request: &Request, data: Option<&StoredVolume>) -> Bytes {
    data.map_or(request.size, |data| data.capacity())
}

fn new_claim(request: &Request, data: Option<&StoredVolume>) -> serde_json::Value {
    // The scheduler leaves a pod alone until a claim of the immediate class is bound, and then takes it up at once.
    let placed = request.at_once || data.is_some();
    let waiting = request.class.map_or(names::STORAGE_CLASS, |class| class.meta.name.as_str());
    json!({
        "metadata": {
            "ownerReferences": owner_reference(request.owner),
            // Saves Kubernetes a write that would cross Berth's.
            "annotations": placed.then(|| json!({names::PROVISIONER: names::DRIVER})),
        },
        "spec": {
            "accessModes": [if request.shared { "ReadWriteMany" } else { "ReadWriteOncePod" }],
            "storageClassName": if placed { names::IMMEDIATE_CLASS } else { waiting },
            "resources": {"requests": {"storage": claim_size(request, data)}},
            // It can match no PV but its own. Naming the PV instead would wait for the binder's next resync.
            "selector": {"matchLabels": {names::OWNER: request.owner.uid}},
        },
    })
}

fn report(
    cache: &Cache,
    volume: &BerthVolume,
    data: Option<&StoredVolume>,
    condition: ReadyCondition,
    consumers: Vec<String>,
    plan: &mut Plan,
) {
    let condition = condition.or_rejection(cache, &volume.meta);
    let old = &volume.status;
    let warning = data.and_then(|data| provision::warning(cache, data));
    let mut new = VolumeStatus {
        observed_generation: volume.meta.generation,
        conditions: status::conditions(&old.conditions, &condition, warning.as_ref(), plan.now),
        consumers,
        ..old.clone()
    };
    // The ID is never cleared: it is how a volume knows that it had data.
    if let Some(data) = data {
        new.volume_id = Some(data.id.clone());
        new.node = Some(data.status.node.clone());
        new.store = Some(data.attributes().store.clone());
        new.size = data.status.disk.is_some().then(|| data.capacity());
    }
    let on_its_way = condition.reason.is_brief() && old.volume_id.is_none();
    let changed_hands = || *old == VolumeStatus { consumers: old.consumers.clone(), ..new.clone() };
    let reworded = || {
        let rest = VolumeStatus { conditions: old.conditions.clone(), ..new.clone() };
        *old == rest && status::is_rewording(&old.conditions, &new.conditions)
    };
    if *old != new {
        let is_passing = on_its_way || changed_hands();
        if is_passing && plan.debounce(status::STATUS_DEBOUNCE) || reworded() && plan.debounce(status::MESSAGE_DEBOUNCE)
        {
            return;
        }
    }
    plan.set_status(&volume.meta, old, &new);
    plan.announce(&volume.meta, &old.conditions, [Some(&condition), warning.as_ref()]);
}
