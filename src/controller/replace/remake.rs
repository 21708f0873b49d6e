//! Makes a claim again under its name on another PV, since a claim's PV cannot change. So a claim switches to Berth, and back.
//!
//! Reads: a PV with a noted claim, the claim of that name, its pods, and the Move that holds it.
//! Writes: that PV and that claim, and the deletion of pods that could never start.
//! Keeps true: a claim goes only while a PV is reserved for its name, so one that a StatefulSet makes meanwhile gets that too.
//!
//! It runs in the PV's reconcile, so it outlasts a request that vanishes. A Move notes the claim on its old PV before it deletes
//! the claim, and so that PV takes it back unless the Move makes Berth's.

use serde_json::{Map, Value, json};

use crate::api::{Reason, names};
use crate::cache::object::{items, name_of, text};
use crate::cache::{By, Cache, CorePv, Kind, Name, PodPhase, Pvc};
use crate::domain::data::consumers;
use crate::domain::{staying, workloads};
use crate::runtime::{Plan, Write};

/// The annotations that are about one claim and its PV, and not its user's.
const BOOKKEEPING: [&str; 9] = [
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    names::SWITCHING,
    names::WAITING,
    names::REMEDY,
    names::WRITTEN,
    names::STANDBY,
    names::REBOUND,
];

/// The name of the PV that another driver's claim switches to.
pub fn successor_name(claim_uid: &str) -> Name {
    Name::of(&format!("{}{claim_uid}", names::SWITCHED_PV_PREFIX))
}

pub fn is_noted(pv: &CorePv) -> bool {
    pv.meta.annotation(names::CLAIM).is_some()
}

/// Has the cache keep all of a claim. Returns that, as the note for a PV, once it does.
pub fn note_for(claim: &Pvc, by: &str, plan: &mut Plan) -> Option<String> {
    if claim.manifest.is_none() {
        plan.annotate(&claim.meta, names::SWITCHING, Some(by));
    }
    claim.manifest.as_ref().map(ToString::to_string)
}

/// Stops the plan unless admission would let a claim be deleted, and made again. So no pod is evicted in vain.
pub fn try_out(claim: &Pvc, pv: &Name, plan: &mut Plan) {
    if let Some(manifest) = &claim.manifest {
        let writes = [Write::delete(&claim.meta), creation(manifest, pv)];
        plan.steps.extend(writes.map(Write::dry_run));
    }
}

fn creation(noted: &Value, pv: &Name) -> Write {
    let mut claim = json!({"metadata": users_metadata(noted), "spec": noted["spec"]});
    claim["spec"]["volumeName"] = json!(pv.as_str());
    Write::create(Kind::Pvc, &name_of(noted), claim)
}

/// Deletes a claim so that it lets no new pod in, and keeps its name taken.
pub fn close(claim: &Pvc, plan: &mut Plan) {
    if claim.meta.deleted.is_none() {
        let others = claim.meta.finalizers.iter().map(String::as_str);
        let finalizers: Vec<&str> = others
            .filter(|it| *it != names::SWITCHING)
            .chain([names::SWITCHING])
            .collect();
        plan.patch(&claim.meta, json!({"metadata": {"finalizers": finalizers}}));
        plan.delete(&claim.meta);
    }
}

/// The pods that keep a closed claim. One that came in the last moment would wait for its mount for ever, so it is deleted.
pub fn clear_pods<'c>(cache: &'c Cache, claim: &Pvc, plan: &mut Plan) -> Vec<&'c str> {
    let mut left: Vec<&str> = Vec::new();
    for pod in consumers::pods_of(cache, &claim.meta.name) {
        let is_planned = plan.steps.contains(&Write::delete(&pod.meta));
        if pod.phase == PodPhase::Pending && pod.meta.controller.is_some() && !is_planned {
            plan.delete(&pod.meta);
        }
        left.push(pod.meta.name.name());
    }
    left
}

/// Has another driver's PV give its claim up, once Berth's is there.
pub fn yield_to(old: &CorePv, successor: &CorePv, plan: &mut Plan) {
    let annotations = json!({names::CLAIM: null, names::SWITCHED_TO: successor.data});
    plan.patch(&old.meta, json!({"metadata": {"annotations": annotations}}));
}

pub fn reconcile(cache: &Cache, pv: &CorePv, plan: &mut Plan) {
    let note = pv.meta.annotation(names::CLAIM).unwrap_or_default();
    let Ok(noted) = serde_json::from_str::<Value>(note) else {
        return;
    };
    let (name, uid) = (name_of(&noted), text(&noted["metadata"]["uid"]));
    if pv.is_foreign() {
        if let Some(successor) = cache.pvs.get(successor_name(&uid)) {
            return yield_to(pv, successor, plan);
        }
        let mut moves = cache.moves.by(By::Claim, name.as_str());
        if moves.any(|it| it.status.switched.iter().any(|claim| claim.uid == uid)) {
            return;
        }
        plan.confirm(cache, Kind::CorePv, &successor_name(&uid));
    }
    let is_on_it = |claim: &Pvc| claim.volume_name.as_deref() == Some(pv.meta.name.as_str());
    let holder = pv.claim.as_ref().map_or("", |(_, uid)| uid);
    match cache.claims.get(&name) {
        Some(claim) if is_on_it(claim) && claim.meta.deleted.is_none() => {
            if claim.bound && holder == claim.meta.uid {
                finish(cache, pv, claim, &noted, plan);
            }
        }
        // Kubernetes binds it to the PV that names it only if it asks for no more, and else has a new volume made.
        Some(claim) if claim.meta.uid != uid && claim.volume_name.is_none() && claim.meta.deleted.is_none() => {
            plan.patch(&claim.meta, json!({"spec": {"volumeName": pv.meta.name.as_str()}}));
        }
        None if staying(&cache.namespaces, name.namespace()).is_none() => {
            // With no UID, it would wait for a later namespace of the same name.
            let patch = json!({"metadata": {"annotations": {names::CLAIM: null}}, "spec": {"claimRef": {"uid": uid}}});
            plan.patch(&pv.meta, patch);
        }
        _ if !holder.is_empty() || pv.claim.is_none() => {
            plan.confirm(cache, Kind::Pvc, &name);
            let reference =
                json!({"namespace": name.namespace(), "name": name.name(), "uid": null, "resourceVersion": null});
            plan.patch(&pv.meta, json!({"spec": {"claimRef": reference}}));
        }
        Some(claim) if claim.meta.uid == uid => {
            close(claim, plan);
            // Pods that run on this very PV need not stop.
            let is_free =
                claim.meta.deleted.is_some() && (is_on_it(claim) || clear_pods(cache, claim, plan).is_empty());
            if is_free && pv.is_available {
                let is_kept = |it: &&String| ![names::SWITCHING, names::CLAIM_PROTECTION].contains(&it.as_str());
                let rest: Vec<&String> = claim.meta.finalizers.iter().filter(is_kept).collect();
                if rest.len() < claim.meta.finalizers.len() {
                    plan.patch(&claim.meta, json!({"metadata": {"finalizers": rest}}));
                }
            }
        }
        Some(claim) => {
            let message = format!(
                "it was made on another volume while Berth was making it again, and its data is on the PV {}. Stop its pods and \
                 delete it, and Berth makes it there",
                pv.meta.name
            );
            if claim.meta.deleted.is_none() {
                plan.report_wait(&claim.meta, Some(&Reason::ClaimTaken.because(message)));
            }
        }
        None => plan.steps.push(creation(&noted, &pv.meta.name)),
    }
}

fn users_metadata(noted: &Value) -> Value {
    let metadata = &noted["metadata"];
    let mut annotations: Map<String, Value> = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)));
    let mut owners = items(&metadata["ownerReferences"]).to_vec();
    // Some clusters let only those set it who may edit the owner.
    for owner in owners.iter_mut().filter_map(Value::as_object_mut) {
        owner.remove("blockOwnerDeletion");
    }
    let labels = metadata["labels"].as_object().cloned().unwrap_or_default();
    json!({"labels": labels, "annotations": annotations, "ownerReferences": owners})
}

fn finish(cache: &Cache, pv: &CorePv, claim: &Pvc, noted: &Value, plan: &mut Plan) {
    if noted["metadata"]["uid"] == claim.meta.uid {
        plan.drop_finalizer(&claim.meta, names::SWITCHING);
        plan.annotate(&claim.meta, names::SWITCHING, None);
    } else {
        // Whoever makes an object owns all its fields, and the next server-side apply would conflict with that.
        plan.patch(&claim.meta, json!({"metadata": users_metadata(noted)}));
        if let Some(managers) = noted["metadata"].get("managedFields") {
            plan.patch(&claim.meta, json!({"metadata": {"managedFields": managers}}));
        }
        wake_stateful_set(cache, claim, plan);
    }
    let mut patch = json!({"metadata": {"annotations": {names::CLAIM: null, names::RECLAIM_POLICY: null, names::SWITCHED_TO: null}}});
    if let Some(policy) = pv.meta.annotation(names::RECLAIM_POLICY) {
        patch["spec"] = json!({"persistentVolumeReclaimPolicy": policy});
    }
    plan.patch(&pv.meta, patch);
}

/// A StatefulSet makes no pod while its claim is being deleted. It watches no claims, and waits twice as long after each try.
fn wake_stateful_set(cache: &Cache, claim: &Pvc, plan: &mut Plan) {
    if let Some(set) = workloads::stateful_set_of(cache, &claim.meta.name) {
        let condition = json!({
            "type": "ClaimRemade",
            "status": "True",
            "lastTransitionTime": format!("{:.0}", plan.now),
            "message": format!("Berth made {} again", claim.meta.name.name()),
        });
        plan.steps
            .push(Write::patch_status(&set.meta, json!({"conditions": [condition]})));
    }
}
