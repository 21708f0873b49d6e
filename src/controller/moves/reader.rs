//! The pod that has the kubelet mount another driver's claims, so that the agent can read them. It does nothing itself.

use serde_json::{Value, json};

use crate::api::names;
use crate::cache::{Cache, Kind, Move, Name, Pod};
use crate::domain::switch::Foreign;
use crate::runtime::{Plan, Write, objects};
use crate::types::digest;

fn name(object: &Move) -> Name {
    let attempt = object.status.attempts.unwrap_or(0).to_string();
    let unique = digest(&[&object.meta.uid, &attempt], 10);
    object.meta.name.sibling(&format!("berth-reader-{unique}"))
}

pub fn find<'c>(cache: &'c Cache, object: &Move) -> Option<&'c Pod> {
    cache.pods.get(name(object))
}

pub fn remove(cache: &Cache, object: &Move, plan: &mut Plan) {
    plan.steps
        .extend(find(cache, object).map(|pod| Write::delete_at_once(&pod.meta)));
}

/// Its claims are read-only, so the kubelet gives their files no other group and no other SELinux label.
pub fn creation(cache: &Cache, object: &Move, claims: &[Foreign]) -> Write {
    let (settings, namespace) = (&cache.settings, object.meta.name.namespace());
    let (mut volumes, mut mounts, mut devices): (Vec<Value>, Vec<Value>, Vec<Value>) = Default::default();
    for (at, foreign) in claims.iter().filter(|it| it.needs_reader()).enumerate() {
        let volume = format!("claim-{at}");
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": foreign.name(), "readOnly": true}}));
        if foreign.claim.block {
            devices.push(json!({"name": volume, "devicePath": format!("/dev/{volume}")}));
        } else {
            mounts.push(json!({"name": volume, "mountPath": format!("/{volume}"), "readOnly": true}));
        }
    }
    let mut container = json!({
        "name": "hold",
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["hold"],
        "volumeMounts": mounts,
        "volumeDevices": devices,
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    // A quota refuses a pod that names none, and the node may have no room to spare.
    if cache.quotas.in_namespace(namespace).next().is_some() {
        container["resources"] =
            json!({"requests": {"cpu": 0, "memory": 0}, "limits": {"cpu": "100m", "memory": "64Mi"}});
    }
    let metadata = json!({
        "labels": {names::COMPONENT: names::READER, "sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled"},
        "ownerReferences": [objects::controlled_by(&object.meta)],
    });
    let spec = json!({
        "nodeName": object.status.node,
        "containers": [container],
        "volumes": volumes,
        "securityContext": {"runAsNonRoot": true, "runAsUser": settings.holder_user, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
    });
    Write::create(Kind::Pod, &name(object), json!({"metadata": metadata, "spec": spec}))
}
