//! The core PVs through which Kubernetes sees Berth's data.

use crate::api::{Phase, names};
use crate::cache::{By, Cache, CorePv, Kind, Pvc, StoredVolume};
use crate::domain::request::{self, Request};
use crate::domain::retention;
use crate::runtime::{Plan, Write};
use crate::types::MountOptions;
use serde_json::json;

/// Makes the core PV for a claim, and keeps both at the data's size. Returns whether they are bound.
pub fn bind(cache: &Cache, request: &Request, claim: &Pvc, data: &StoredVolume, plan: &mut Plan) -> bool {
    let (size, retain) = (data.capacity(), retention::is_retained(cache, Some(request), data));
    let name = &claim.meta.name;
    let reference = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": name.namespace(), "name": name.name(), "uid": claim.meta.uid});
    match request::pv_of(cache, claim) {
        (_, Some(pv)) if pv.data.as_ref() != Some(&data.id) => {
            let is_own = pv.data.is_some() && pv.claim.as_ref().is_some_and(|(_, uid)| *uid == claim.meta.uid);
            if is_own && request.restore_from.as_ref() == Some(&data.id) {
                // The claim has named other data. It cannot name another PV, so this one is made again under its name.
                plan.drop_finalizer(&pv.meta, names::PV_PROTECTION);
                plan.delete(&pv.meta);
            } else if claim.volume_name.is_none() && pv.data.is_some() {
                plan.delete(&pv.meta);
            }
            false
        }
        (_, Some(pv)) => {
            if pv.claim.as_ref().is_none_or(|(_, uid)| *uid != claim.meta.uid) {
                plan.patch(&pv.meta, json!({"spec": {"claimRef": reference}}));
            }
            if retain && !pv.retain {
                plan.patch(&pv.meta, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
            }
            // The claim first: the kubelet takes a PV that is larger than its claim for a growth that it must finish.
            if claim.bound && claim.capacity < size {
                plan.steps.push(Write::patch_status(&claim.meta, json!({"capacity": {"storage": size}})));
            }
            if pv.capacity < size {
                plan.patch(&pv.meta, json!({"spec": {"capacity": {"storage": size}}}));
            }
            claim.bound
        }
        (pv_name, None) => {
            let store = json!({"key": names::store_label(&data.attributes().store), "operator": "Exists"});
            // Restored data keeps its backend, whatever its class has come to mean.
            let options = request.class.map(|class| &class.mount_options);
            let options = options.filter(|options| MountOptions::parse(options, data.attributes().backend).is_ok());
            let pv = json!({
                "metadata": {
                    "labels": claim.made_for.as_ref().map(|uid| json!({names::OWNER: uid})),
                    "annotations": {"pv.kubernetes.io/provisioned-by": names::DRIVER},
                },
                "spec": {
                    "csi": {"driver": names::DRIVER, "volumeHandle": data.id},
                    "capacity": {"storage": size},
                    "accessModes": claim.access_modes,
                    "volumeMode": if claim.block { "Block" } else { "Filesystem" },
                    "storageClassName": claim.class,
                    "mountOptions": options,
                    "persistentVolumeReclaimPolicy": if retain { "Retain" } else { "Delete" },
                    "claimRef": reference,
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [store]}]}},
                },
            });
            plan.create(Kind::CorePv, &pv_name, pv);
            false
        }
    }
}

/// Removes a PV whose claim is gone.
pub fn reconcile(cache: &Cache, pv: &CorePv, plan: &mut Plan) {
    let Some(id) = &pv.data else { return };
    let claim = pv.claim.as_ref().and_then(|(name, uid)| {
        cache
            .claims
            .get(name)
            .filter(|claim| claim.meta.uid == *uid || claim.volume_name.as_deref() == Some(pv.meta.name.as_str()))
    });
    // A retained PV stands for its data for as long as that waits to be claimed, and until its policy is passed on.
    let passed_on = |data: &StoredVolume| {
        data.status.phase == Phase::Live
            && data.attributes().retain
            && cache.pvs.by(By::StoredVolume, id.as_str()).all(|it| it.retain)
    };
    let retained =
        pv.retain && cache.stored_volumes.get(id.as_str()).is_some_and(|data| data.exists() && !passed_on(data));
    if let Some((name, _)) = pv.claim.as_ref().filter(|_| claim.is_none() && !retained && pv.meta.deleted.is_none()) {
        plan.confirm(cache, Kind::Pvc, name);
        plan.delete(&pv.meta);
    }
}
