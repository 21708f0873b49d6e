//! Reconciles the core PVs through which Kubernetes sees Berth's data.
//!
//! Reads: the PV, its claim and its StoredVolume.
//! Writes: the PV, and its claim's capacity.
//! Keeps true: a PV is as large as its data, and goes with its claim unless it is retained. Deleting one erases nothing.

use super::{handover, rebind};
use crate::api::{Phase, names};
use crate::cache::{By, Cache, CorePv, Kind, Pvc, StoredVolume};
use crate::domain::data::{lineage, retention};
use crate::domain::request::{self, Request};
use crate::runtime::{Plan, Write, objects};
use crate::types::{Bytes, MountOptions, VolumeId};
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

/// Makes the core PV for a claim, and keeps both at the data's size. Returns whether they are bound.
pub fn bind(cache: &Cache, request: &Request, claim: &Pvc, data: &StoredVolume, plan: &mut Plan) -> bool {
    let (name, pv) = request::pv_of(cache, claim);
    let destination = lineage::destination(cache, data);
    let brings_retain = destination.id != data.id && destination.attributes().retain;
    let retain = retention::is_retained(cache, Some(request), data) || brings_retain;
    let Some(pv) = pv else {
        let mut new = new_pv(request, claim, destination, retain);
        note_if_remade(&mut new, claim, data, destination);
        plan.create(Kind::CorePv, &name, new);
        return false;
    };
    if pv.data.as_ref() != Some(&destination.id) {
        remove_pv_of_other_data(cache, request, claim, pv, data, plan);
        return false;
    }
    if pv.meta.annotation(names::REMADE).is_some() {
        rebind::finish(cache, claim, pv, destination, plan);
    }
    if !is_reserved_for(pv, claim) {
        // It may name a populator's claim that the cache lacks so far.
        if let Some((other, _)) = &pv.claim {
            plan.confirm(cache, Kind::Pvc, other);
        }
        plan.patch(&pv.meta, json!({"spec": {"claimRef": objects::reference(&claim.meta)}}));
    }
    // Kubernetes binds no claim to a PV of another class.
    if let Some(wanted) = claim.attributes_class().filter(|_| !claim.bound)
        && pv.attributes_class.as_deref() != Some(wanted)
    {
        plan.patch(&pv.meta, json!({"spec": {"volumeAttributesClassName": wanted}}));
    }
    if retain && !pv.retain {
        plan.patch(&pv.meta, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    }
    let written = data.status.disk.as_ref().and_then(|disk| disk.written);
    if claim.bound
        && let Some(written) = written
    {
        plan.annotate(&claim.meta, names::WRITTEN, Some(&written.to_string()));
    }
    // The claim first: the kubelet takes a PV that is larger than its claim for a growth that it must finish.
    let size = data.capacity();
    if claim.bound && claim.capacity < size {
        plan.steps
            .push(Write::patch_status(&claim.meta, json!({"capacity": {"storage": size}})));
    }
    if pv.capacity < size {
        plan.patch(&pv.meta, json!({"spec": {"capacity": {"storage": size}}}));
    }
    claim.bound
}

/// Lowers a claim that Berth made, and its PV, once their data has shrunk. Returns whether it does.
///
/// Kubernetes lowers a request only to more than the claim's capacity. So the capacities go one byte lower than the
/// data's size, and `bind` then raises them as after any growth.
pub fn shrink(cache: &Cache, claim: &Pvc, data: &StoredVolume, plan: &mut Plan) -> bool {
    let size = data.capacity();
    let Some(pv) = request::pv_of(cache, claim)
        .1
        .filter(|pv| pv.data.as_ref() == Some(&data.id))
    else {
        return false;
    };
    if !data.backend_on_disk().capabilities().shrinks || !claim.bound || claim.size <= size {
        return false;
    }
    let below = size.saturating_sub(Bytes::new(1));
    plan.patch(&pv.meta, json!({"spec": {"capacity": {"storage": below}}}));
    plan.steps.push(Write::patch_status(
        &claim.meta,
        json!({"capacity": {"storage": below}}),
    ));
    plan.patch(
        &claim.meta,
        json!({"spec": {"resources": {"requests": {"storage": size}}}}),
    );
    true
}

pub fn note_if_remade(new: &mut v1::PersistentVolume, claim: &Pvc, data: &StoredVolume, destination: &StoredVolume) {
    if claim.volume_name.is_some() {
        let from = if destination.id == data.id {
            ""
        } else {
            data.id.as_str()
        };
        new.metadata
            .annotations
            .get_or_insert_default()
            .insert(names::REMADE.into(), from.into());
    }
}

/// Removes a PV that is bound, so that it can be made again.
pub fn remove_under_claim(pv: &CorePv, plan: &mut Plan) {
    plan.delete(&pv.meta);
    // Any sooner, and Kubernetes would put it back.
    if pv.meta.deleted.is_some() {
        plan.drop_finalizer(&pv.meta, names::PV_PROTECTION);
    }
}

pub fn is_reserved_for(pv: &CorePv, claim: &Pvc) -> bool {
    pv.claim.as_ref().is_some_and(|(_, uid)| *uid == claim.meta.uid)
}

fn remove_pv_of_other_data(
    cache: &Cache,
    request: &Request,
    claim: &Pvc,
    pv: &CorePv,
    data: &StoredVolume,
    plan: &mut Plan,
) {
    let is_berths = pv.data.is_some();
    if !is_berths {
        return;
    }
    let is_meant = request.restore_from.as_ref() == Some(&data.id) || rebind::is_of_this_volume(cache, pv, data);
    if is_reserved_for(pv, claim) && is_meant {
        // A claim cannot name another PV, so this one is made again.
        remove_under_claim(pv, plan);
    } else if claim.volume_name.is_none() {
        plan.delete(&pv.meta);
    }
}

fn new_pv(request: &Request, claim: &Pvc, data: &StoredVolume, retain: bool) -> v1::PersistentVolume {
    let mut pv = pv_for(claim, data, data.id.to_string());
    let spec = pv.spec.get_or_insert_default();
    // Restored data keeps its backend, whatever its class has come to mean.
    let options = request.class.map(|class| class.mount_options.clone());
    spec.mount_options = options.filter(|options| MountOptions::parse(options, data.attributes().backend).is_ok());
    if retain {
        spec.persistent_volume_reclaim_policy = Some("Retain".into());
    }
    pv
}

pub fn pv_for(claim: &Pvc, data: &StoredVolume, volume_handle: String) -> v1::PersistentVolume {
    let has_store = objects::requirement(&names::store_label(&data.attributes().store), "Exists", &[]);
    let is_real = objects::requirement(names::TEMPLATE_NODE, "DoesNotExist", &[]);
    let on_its_node = v1::NodeSelectorTerm {
        match_expressions: Some(vec![has_store, is_real]),
        match_fields: None,
    };
    let metadata = ObjectMeta {
        labels: claim
            .made_for
            .as_ref()
            .and_then(|uid| objects::map([(names::OWNER, uid)])),
        annotations: objects::map([("pv.kubernetes.io/provisioned-by", names::DRIVER)]),
        ..Default::default()
    };
    let spec = v1::PersistentVolumeSpec {
        csi: Some(v1::CSIPersistentVolumeSource {
            driver: names::DRIVER.into(),
            volume_handle,
            ..Default::default()
        }),
        capacity: objects::storage(data.capacity()),
        access_modes: Some(claim.access_modes.to_vec()),
        volume_mode: Some(if claim.block { "Block" } else { "Filesystem" }.into()),
        storage_class_name: Some(claim.class.clone()),
        volume_attributes_class_name: claim.attributes_class().map(Into::into),
        persistent_volume_reclaim_policy: Some("Delete".into()),
        claim_ref: Some(objects::reference(&claim.meta)),
        node_affinity: Some(v1::VolumeNodeAffinity {
            required: Some(v1::NodeSelector {
                node_selector_terms: vec![on_its_node],
            }),
        }),
        ..Default::default()
    };
    v1::PersistentVolume {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// Removes a PV whose claim is gone, and passes on the data of one that has been given to another claim.
pub fn reconcile(cache: &Cache, pv: &CorePv, plan: &mut Plan) {
    if pv.is_foreign() {
        return;
    }
    handover::hand_over(cache, pv, plan);
    // With no UID, it names a claim that is yet to be bound.
    let Some((claim_name, claim_uid)) = pv.claim.as_ref().filter(|(_, uid)| !uid.is_empty()) else {
        return;
    };
    let is_its_claim =
        |claim: &Pvc| claim.meta.uid == *claim_uid || claim.volume_name.as_deref() == Some(pv.meta.name.as_str());
    if cache.claims.get(claim_name).is_some_and(is_its_claim) || pv.meta.deleted.is_some() {
        return;
    }
    if pv.retain && pv.data.as_ref().is_some_and(|id| is_still_needed(cache, id)) {
        return;
    }
    plan.confirm(cache, Kind::Pvc, claim_name);
    plan.delete(&pv.meta);
}

/// A retained PV stands for its data for as long as that waits to be claimed, and until its policy is passed on.
fn is_still_needed(cache: &Cache, id: &VolumeId) -> bool {
    let Some(data) = cache.stored_volumes.get(id.as_str()).filter(|data| data.exists()) else {
        return false;
    };
    let has_new_owner = data.status.phase == Phase::Live;
    let is_passed_on = data.attributes().retain && cache.pvs.by(By::StoredVolume, id.as_str()).all(|pv| pv.retain);
    !(has_new_owner && is_passed_on)
}
