//! A PersistentVolume takes the claim that a backup tool has restored under its name.
//!
//! Such a tool restores claims first, and fills them. So the claim gets its data as any claim on a class does, and only
//! then becomes the volume's: first the data, and then the claim. It is never deleted for that.

use serde_json::json;

use crate::api::{EventReason, Phase, Reason, names};
use crate::cache::{BerthVolume, Cache, Kind, Pvc, StoredVolume};
use crate::domain::data::attributes;
use crate::domain::request::{self, Request};
use crate::domain::{resolution, restored};
use crate::runtime::{Plan, ReadyCondition, objects};

/// Whether a claim with no such selector as Berth gives its own is this volume's all the same.
pub fn is_for(cache: &Cache, volume: &BerthVolume, claim: &Pvc) -> bool {
    let restore = claim.meta.label(names::VELERO_RESTORE);
    let came_together = restore.is_some() && restore == volume.meta.label(names::VELERO_RESTORE);
    let is_free = claim.meta.controller.is_none() && claim.meta.deleted.is_none();
    (restored::is_restored_claim(claim) || came_together) && is_free && request::is_class_claim(cache, claim)
}

fn bound_data<'c>(cache: &'c Cache, claim: &Pvc) -> Option<&'c StoredVolume> {
    let pv = request::pv_of(cache, claim).1.filter(|_| claim.bound)?;
    let data = cache.stored_volumes.get(pv.data.as_ref()?.as_str())?;
    let is_at_rest = data.status.outgoing.is_none();
    (data.status.phase == Phase::Live && data.status.disk.is_some() && is_at_rest).then_some(data)
}

/// Takes the next step. Returns what the volume waits for.
pub fn take(cache: &Cache, request: &Request, claim: &Pvc, plan: &mut Plan) -> ReadyCondition {
    let (volume, name) = (request.owner, request.name().name());
    let data = bound_data(cache, claim).filter(|data| {
        let owner = &data.attributes().owner.uid;
        *owner == claim.meta.uid || *owner == volume.uid
    });
    if let Some(own) = resolution::owned(cache, volume).find(|own| data.is_none_or(|data| data.id != own.id)) {
        return Reason::ClaimTaken.because(format!(
            "it has the data {}, and a claim {name} has been restored with other data. Delete the one that you do not want",
            own.id
        ));
    }
    let Some((data, attributes)) = data.and_then(|data| Some((data, attributes::renewed(cache, request, data)?)))
    else {
        let why = claim
            .meta
            .waiting()
            .map_or("it waits for its first pod", |(_, message)| message);
        return Reason::Populating.because(format!("it takes the restored claim {name} once that has data: {why}"));
    };
    plan.confirm(cache, Kind::Pvc, request.name());
    plan.add_finalizer(volume);
    plan.edit(data, |spec, _| spec.attributes = attributes);
    let finalizers: Vec<&String> = claim
        .meta
        .finalizers
        .iter()
        .filter(|it| *it != names::FINALIZER)
        .collect();
    let metadata = json!({
        "annotations": {
            names::TAKEN_BY: format!("{}/{}", volume.uid, claim.meta.uid),
            names::WAITING: null,
            names::REMEDY: null,
        },
        "ownerReferences": [objects::controlled_by(volume)],
        "finalizers": finalizers,
    });
    plan.patch(&claim.meta, json!({"metadata": metadata}));
    let message = format!("it has taken the restored claim {name}, with the data {}", data.id);
    plan.event(volume, EventReason::Restored, &message);
    Reason::Provisioning.because("it is taking its restored claim")
}
