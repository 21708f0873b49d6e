//! Sees to it that a name has a volume or a claim of Berth's that can take its new data.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::json;

use crate::api::{Fill, names};
use crate::cache::{Cache, Class, Kind, Meta, Name, Pod, PodPhase, StoredVolume};
use crate::controller::volume::pvc;
use crate::domain::data::consumers;
use crate::domain::request;
use crate::runtime::Plan;
use crate::runtime::objects::BerthObject;
use crate::types::{Backend, Bytes, Delay, Labels, OwnerKind, Role, VolumeAttributes, VolumeId};

/// Takes the next step. Returns what there is still to wait for.
pub fn prepare(cache: &Cache, name: &Name, data: &StoredVolume, is_import: bool, plan: &mut Plan) -> Option<String> {
    let short = name.name();
    if let Some(claim) = request::foreign_claim(cache, name) {
        if !is_import {
            return Some(format!("the deletion of {short}, which is another driver's claim"));
        }
        // A StatefulSet may make such a claim again before Berth can make its own.
        let (pv_name, pv) = request::pv_of(cache, claim);
        plan.confirm(cache, Kind::CorePv, &pv_name);
        if let Some(pv) = pv.filter(|pv| !pv.retain) {
            plan.patch(&pv.meta, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
        }
        plan.delete(&claim.meta);
        return Some(format!("the old claim {short} to go"));
    }
    match request::holder_of(cache, name) {
        Some(holder) if holder.deleted.is_some() => {
            let pods: Vec<&Pod> = consumers::pods_of(cache, name).collect();
            let waiting = pods
                .iter()
                .filter(|pod| pod.phase == PodPhase::Pending && consumers::is_replaceable(pod));
            waiting.for_each(|pod| plan.delete(&pod.meta));
            // Finished pods would keep it for ever.
            if pods.is_empty() {
                plan.drop_finalizer(holder, names::CLAIM_PROTECTION);
            }
            Some(format!("the deletion of {short} to end"))
        }
        Some(holder) => {
            if matches!(data.spec.fill, Fill::Import(_)) {
                plan.edit(data, |_, status| status.last_pass = true);
            } else if !matches!(data.role(), Role::Incoming(_) | Role::Standby(_)) {
                restore_metadata(holder, data, plan);
            }
            None
        }
        None => {
            // The claim of a deleted volume goes by itself.
            if cache.claims.get(name).is_none() {
                create(cache, name, data, plan);
            }
            Some(format!("{short} to be made"))
        }
    }
}

/// A StatefulSet makes a claim again without what was set on the old one, such as its schedule of snapshots.
fn restore_metadata(claim: &Meta, data: &StoredVolume, plan: &mut Plan) {
    let had = &data.attributes().owner;
    let lacking =
        |old: &Labels, new: &Labels| -> BTreeMap<String, String> { old.only(|key| new.get(key).is_none()).into() };
    let labels = lacking(&had.labels, &claim.labels);
    let annotations = lacking(&had.annotations, &claim.annotations);
    let are_claims = claim.kind == Kind::Pvc && had.kind == OwnerKind::PersistentVolumeClaim;
    if are_claims && labels.len() + annotations.len() > 0 {
        plan.patch(
            claim,
            json!({"metadata": {"labels": labels, "annotations": annotations}}),
        );
    }
}

/// Only the fields that the data settles. Berth would own any other that it wrote, and a later apply would conflict.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RestoredVolumeSpec<'a> {
    size: Bytes,
    shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    backend: Option<Backend>,
    keep_for: Delay,
    reservation: Option<&'a str>,
    restore_from: &'a VolumeId,
}

/// Makes the volume or claim that had this data, with its labels and annotations so that operators adopt it. It names
/// the data, so that it never starts empty, even if the Restore is deleted.
fn create(cache: &Cache, name: &Name, data: &StoredVolume, plan: &mut Plan) {
    let attributes = data.attributes();
    let mut metadata = ObjectMeta {
        labels: Some(attributes.owner.labels.clone().into()),
        annotations: Some(attributes.owner.annotations.clone().into()),
        ..Default::default()
    };
    if attributes.owner.kind == OwnerKind::PersistentVolume {
        let spec = RestoredVolumeSpec {
            size: attributes.size,
            shared: attributes.shared,
            backend: (!attributes.automatic_backend).then_some(attributes.backend),
            keep_for: attributes.keep_for.min(cache.settings.max_keep_for),
            reservation: attributes.reservation.as_deref(),
            restore_from: &data.id,
        };
        return plan.create(Kind::BerthVolume, name, BerthObject::new(metadata, spec));
    }
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(names::RESTORE_FROM.into(), data.id.to_string());
    let modes = attributes.owner.access_modes.clone();
    let mut claim = pvc::new_claim(metadata, class_for(cache, attributes), modes, attributes.size);
    claim.spec.get_or_insert_default().volume_mode = Some(if attributes.block { "Block" } else { "Filesystem" }.into());
    plan.create(Kind::Pvc, name, claim);
}

/// The class that a claim had, or if that is gone or means another backend now, the chart's class for its backend.
fn class_for<'t>(cache: &Cache, attributes: &'t VolumeAttributes) -> &'t str {
    let serves = |class: &Class| {
        // A claim keeps its class when its data is converted.
        let suits = |backend: Backend| backend == attributes.backend || backend.converts_to(attributes.backend);
        class.ours && request::backend_of(class).is_ok_and(suits)
    };
    match attributes.owner.storage_class.as_deref() {
        Some(name) if cache.classes.get(name).is_some_and(serves) => name,
        _ => names::class_of(attributes.requested_backend()),
    }
}
