//! Reconciles a Berth PersistentVolume.
//!
//! Reads: the volume, its claim and PV, the pods that use it, and all that `provision` reads.
//! Writes: its claim, its core PV, its StoredVolume, its finalizer and its status.
//! Keeps true: the claim of its name is bound to its data, and that data is released only when no pod uses it.

use super::provision::{self, Provisioned};
use super::{core_pv, pvc, rebind, release, restored_claim, view};
use crate::api::{EventReason, Reason, VolumeStatus, names};
use crate::cache::{BerthVolume, By, Cache, Kind, Meta, Pvc, StoredVolume};
use crate::domain::data::{consumers, health};
use crate::domain::request::{self, Request};
use crate::domain::{resolution, restored};
use crate::runtime::{Plan, ReadyCondition, Write, objects, status};
use crate::types::{Backend, Bytes};
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use std::collections::BTreeMap;

pub fn reconcile(cache: &Cache, volume: &BerthVolume, plan: &mut Plan) {
    if let Some(of) = &volume.spec.view_of {
        return view::reconcile(cache, volume, of, plan);
    }
    // Whatever else the volume waits for, a namespace that is taken off its list gets no new mount.
    for data in resolution::owned(cache, &volume.meta) {
        plan.edit(data, |_, status| {
            status.readers.retain(|it| volume.spec.readable_from.contains(it))
        });
    }
    let claim = cache.claims.get(&volume.meta.name);
    let taken = claim.is_some_and(|claim| claim.made_for.is_none());
    let consumers = if taken {
        Vec::new()
    } else {
        consumers::of(cache, &volume.meta)
    };
    let request = Request::of_volume(cache, volume);
    let provisioned = if volume.meta.deleted.is_some() {
        // A claim that is being deleted lets no new pod in.
        if !taken && let Some(claim) = claim {
            discard(claim, &consumers, plan);
        }
        if consumers.is_empty() || cache.installation().is_none() {
            return release::release(cache, &volume.meta, request.ok().as_ref(), plan);
        }
        let condition = release::close(cache, &volume.meta, &consumers, plan);
        let data = resolution::owned(cache, &volume.meta).next();
        Provisioned {
            data,
            condition,
            warning: data.and_then(|data| health::warning(cache, data)),
        }
    } else if let Some(claim) = claim.filter(|_| taken) {
        Provisioned::without_data(match &request {
            Ok(request) if restored_claim::is_for(cache, volume, claim) => {
                restored_claim::take(cache, request, claim, plan)
            }
            _ => claim_taken(volume),
        })
    } else {
        match request {
            Ok(request) => serve(cache, &request, claim, &consumers, plan),
            Err(condition) => Provisioned::without_data(condition),
        }
    };
    report(cache, volume, provisioned, consumers, plan);
}

pub fn claim_taken(volume: &BerthVolume) -> ReadyCondition {
    let name = volume.meta.name.name();
    Reason::ClaimTaken.because(format!(
        "the claim {name} exists and is not this volume's; give the volume another name"
    ))
}

fn serve<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    claim: Option<&Pvc>,
    consumers: &[String],
    plan: &mut Plan,
) -> Provisioned<'c> {
    let provisioned = provision::provision(cache, request, plan);
    let wait = match claim {
        Some(claim) => sync_claim(cache, request, claim, provisioned.data, consumers, plan),
        None => create_claim(request, &provisioned, plan),
    };
    match wait {
        Some(condition) if provisioned.condition.reason.is_ready() => Provisioned {
            condition,
            ..provisioned
        },
        _ => provisioned,
    }
}

pub fn binding() -> ReadyCondition {
    Reason::Provisioning.because("its claim is being bound")
}

/// Returns what the volume then waits for, if anything.
fn create_claim(request: &Request, provisioned: &Provisioned, plan: &mut Plan) -> Option<ReadyCondition> {
    let reason = provisioned.condition.reason;
    let is_being_made = request.at_once && matches!(reason, Reason::Provisioning | Reason::Copying);
    if provisioned.data.is_none() && reason != Reason::WaitingForFirstConsumer && !is_being_made {
        return None;
    }
    // It goes first. A claim that arrives after the scheduler has looked for it can cost its pod a back-off.
    plan.steps.insert(
        0,
        Write::create(Kind::Pvc, request.name(), new_claim(request, provisioned.data)),
    );
    plan.add_finalizer(request.owner);
    Some(binding())
}

/// Returns what the volume then waits for, if anything.
fn sync_claim(
    cache: &Cache,
    request: &Request,
    claim: &Pvc,
    data: Option<&StoredVolume>,
    consumers: &[String],
    plan: &mut Plan,
) -> Option<ReadyCondition> {
    if request.claim.is_some() && request::awaits_binder(cache, claim) {
        return None;
    }
    let why_replace = why_outdated(cache, request, claim, data);
    if why_replace.is_some() || claim.meta.deleted.is_some() {
        let wait = discard(claim, consumers, plan);
        if claim.meta.deleted.is_none()
            && let Some(why) = why_replace
        {
            let message = format!("its claim is made again, because {why}");
            plan.steps
                .push(plan.new_event(request.owner, EventReason::ClaimReplaced, &message));
        }
        return Some(wait);
    }
    let data = data?;
    if core_pv::shrink(cache, claim, data, plan) {
        return Some(Reason::Provisioning.because("its claim is shrinking"));
    }
    if !core_pv::bind(cache, request, claim, data, plan) {
        return Some(binding());
    }
    for (key, value) in restored::annotations(request) {
        plan.annotate(&claim.meta, key, value.as_deref());
    }
    if claim.size < claim.capacity {
        plan.patch(
            &claim.meta,
            json!({"spec": {"resources": {"requests": {"storage": claim.capacity}}}}),
        );
    }
    None
}

/// Why the claim that Berth made must be deleted and made again, if so. That touches no data.
fn why_outdated(cache: &Cache, request: &Request, claim: &Pvc, data: Option<&StoredVolume>) -> Option<&'static str> {
    if request.claim.is_none() {
        return Some("it was made for an earlier volume of this name");
    }
    let is_bound = claim.volume_name.is_some();
    if let Some(data) = data {
        let pv = request::pv_of(cache, claim).1.filter(|pv| pv.data.is_some());
        if pv.is_some_and(|pv| !rebind::is_of_this_volume(cache, pv, data)) {
            return Some("it is bound to other data than the volume has now");
        }
        return (!is_bound && claim.size > data.capacity()).then_some("it asks for more than the data's size");
    }
    if claim.class == names::IMMEDIATE_CLASS && !request.at_once && request.had.is_none() {
        return Some("the volume now waits for its first pod");
    }
    if is_bound {
        return None;
    }
    // The scheduler looks for room by the claim's size.
    (claim.size != request.size).then_some("the volume's size changed before it was placed")
}

/// Returns what a volume waits for if that claim is to be made again.
pub fn discard(claim: &Pvc, consumers: &[String], plan: &mut Plan) -> ReadyCondition {
    if claim.meta.deleted.is_some() && consumers.is_empty() {
        plan.drop_finalizer(&claim.meta, names::CLAIM_PROTECTION);
    }
    plan.delete(&claim.meta);
    if consumers.is_empty() {
        binding()
    } else {
        consumers::in_use("its claim is made again", consumers)
    }
}

fn new_claim(request: &Request, data: Option<&StoredVolume>) -> v1::PersistentVolumeClaim {
    let given = restored::annotations(request).into_iter();
    let mut annotations: BTreeMap<String, String> =
        given.filter_map(|(key, value)| Some((key.into(), value?))).collect();
    let mut class = request
        .class
        .map_or(names::STORAGE_CLASS, |class| class.meta.name.as_str());
    if request.at_once || data.is_some() {
        // The scheduler leaves a pod alone until a claim of this class is bound, and then takes it up at once.
        class = names::IMMEDIATE_CLASS;
        // Saves Kubernetes a write that would cross Berth's.
        annotations.insert(names::PROVISIONER.into(), names::DRIVER.into());
    }
    // A claim binds only to a PV that is at least as large.
    let size = data.map_or(request.size, |data| data.capacity());
    let mode = if request.shared {
        "ReadWriteMany"
    } else {
        "ReadWriteOncePod"
    };
    let mut claim = claim_for(request.owner, class, mode, size);
    claim.metadata.annotations = Some(annotations);
    claim
}

/// The claim of a volume or a view.
pub fn claim_for(owner: &Meta, class: &str, mode: &str, size: Bytes) -> v1::PersistentVolumeClaim {
    let mut claim = pvc::new_claim(ObjectMeta::default(), class, vec![mode.into()], size);
    claim.metadata.owner_references = Some(vec![objects::controlled_by(owner)]);
    // It can match no PV but its own. Naming the PV instead would wait for the binder's next resync.
    claim.spec.get_or_insert_default().selector = objects::selector(names::OWNER, &owner.uid);
    claim
}

fn report(
    cache: &Cache,
    volume: &BerthVolume,
    Provisioned {
        data,
        condition,
        warning,
    }: Provisioned,
    consumers: Vec<String>,
    plan: &mut Plan,
) {
    let condition = condition.or_rejection(cache, &volume.meta);
    let old = &volume.status;
    let mut new = VolumeStatus {
        observed_generation: volume.meta.generation,
        conditions: status::conditions(&old.conditions, &condition, warning.as_ref(), plan.now),
        consumers,
        percent: resolution::owned(cache, &volume.meta).find_map(|data| data.percent()),
        ..old.clone()
    };
    // The ID is never cleared: it is how a volume knows that it had data.
    if let Some(data) = data {
        new.volume_id = Some(data.id.clone());
        new.node = Some(data.status.node.clone());
        new.standby.clone_from(&data.status.standby);
        new.store = Some(data.attributes().store.clone());
        new.size = data.status.disk.is_some().then(|| data.capacity());
        new.backend = data
            .status
            .disk
            .as_ref()
            .and_then(|disk| disk.quota.as_ref())
            .map(|_| Backend::Quota);
    }
    // If its first pod is about to be bound, one write tells of both.
    let awaits_its_pod = || {
        let mut pods = cache.pods.by(By::Claim, volume.meta.name.as_str());
        condition.reason == Reason::Bound && new.consumers.is_empty() && pods.any(|pod| pod.is_active())
    };
    let on_its_way = old.volume_id.is_none() && (condition.reason.is_brief() || awaits_its_pod());
    let changed_hands = || {
        *old == VolumeStatus {
            consumers: old.consumers.clone(),
            ..new.clone()
        }
    };
    let reworded = || {
        let rest = VolumeStatus {
            conditions: old.conditions.clone(),
            ..new.clone()
        };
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
