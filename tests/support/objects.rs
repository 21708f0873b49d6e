//! Small manifests, and ways to vary them.

use super::json::{items, merge};
use serde_json::{Value, json};

pub const RESERVATION: &str = "berth.dev/reservation";
pub const TIER: &str = "berth.dev/tier";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// Counts on from the last line of /data/log, so that a lost or repeated write leaves a break in the sequence.
pub const WRITER: &str =
    "touch /data/log; n=$(wc -l </data/log); while :; do n=$((n+1)); echo $n >>/data/log || exit; sleep 0.2; done";

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn volume(name: &str, size: &str) -> Value {
    object("berth.dev/v1", "PersistentVolume", name).spec(json!({"size": size}))
}

pub fn snapshot(name: &str, volumes: &[&str]) -> Value {
    object("berth.dev/v1", "Snapshot", name).spec(json!({"volumes": volumes}))
}

/// A volume that starts as one of a snapshot's.
pub fn restore(name: &str, from: Value) -> Value {
    object("berth.dev/v1", "Restore", name).spec(json!({"from": from}))
}

pub fn copy_of(name: &str, size: &str, snapshot: &str, source: &str) -> Value {
    volume(name, size).spec(json!({"copyOf": {"snapshot": snapshot, "volume": source}}))
}

pub fn reservation(name: &str, resources: Value) -> Value {
    object("berth.dev/v1", "Reservation", name).spec(json!({"resources": resources}))
}

pub fn claim(name: &str, class: &str, size: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    }))
}

pub fn storage_class(name: &str, parameters: Value) -> Value {
    object("storage.k8s.io/v1", "StorageClass", name).with(json!({
        "provisioner": "csi.berth.dev",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
        "parameters": parameters,
    }))
}

pub fn resource_quota(name: &str, hard: Value) -> Value {
    object("v1", "ResourceQuota", name).spec(json!({"hard": hard}))
}

/// A Node with no machine, that has another's labels and room.
pub fn node_like(original: &Value, name: &str) -> Value {
    object("v1", "Node", name)
        .with(json!({"metadata": {"labels": original["metadata"]["labels"]}}))
        .with(json!({"status": {"allocatable": original["status"]["allocatable"]}}))
        .label(HOSTNAME, name)
}

/// A budget that lets no pod of an app be evicted.
pub fn budget(app: &str) -> Value {
    object("policy/v1", "PodDisruptionBudget", app)
        .spec(json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}))
}

/// A pod that does nothing, and stops at once when it is told to.
pub fn pod(name: &str) -> Value {
    let spec = json!({
        "containers": [{"name": "main", "image": "busybox", "imagePullPolicy": "IfNotPresent"}],
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
    });
    object("v1", "Pod", name)
        .label("app", name)
        .spec(spec)
        .script("sleep inf")
}

pub fn template(pod: &Value) -> Value {
    let meta = &pod["metadata"];
    json!({"metadata": {"labels": meta["labels"], "annotations": meta["annotations"]}, "spec": pod["spec"]})
}

fn workload(kind: &str, pod: &Value, replicas: u32) -> Value {
    let name = pod["metadata"]["name"].as_str().unwrap();
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(pod)});
    object("apps/v1", kind, name).spec(spec)
}

pub fn deployment(pod: &Value, replicas: u32) -> Value {
    workload("Deployment", pod, replicas)
}

pub fn job(name: &str, pod: &Value, spec: Value) -> Value {
    object("batch/v1", "Job", name)
        .spec(json!({"template": template(pod)}))
        .spec(spec)
}

pub fn stateful_set(pod: &Value, replicas: u32) -> Value {
    workload("StatefulSet", pod, replicas).spec(json!({"podManagementPolicy": "Parallel"}))
}

/// A StatefulSet whose pods each have a claim of their own at /data.
pub fn stateful_set_with_claims(pod: &Value, replicas: u32, class: &str, size: &str) -> Value {
    let mut mounts = vec![json!({"name": "data", "mountPath": "/data"})];
    mounts.extend_from_slice(items(&pod["spec"]["containers"][0]["volumeMounts"]));
    let pod = pod.clone().container(json!({"volumeMounts": mounts}));
    stateful_set(&pod, replicas).spec(json!({"volumeClaimTemplates": [claim("data", class, size)]}))
}

pub trait Manifest: Sized {
    fn with(self, patch: Value) -> Value;

    fn spec(self, patch: Value) -> Value {
        self.with(json!({"spec": patch}))
    }

    fn label(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotation(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Gives a pod, a volume or a Reservation a nodeSelector.
    fn on(self, node: &str) -> Value {
        self.spec(json!({"nodeSelector": {HOSTNAME: node}}))
    }
}

impl Manifest for Value {
    fn with(mut self, patch: Value) -> Value {
        merge(&mut self, patch);
        self
    }
}

pub trait PodManifest: Sized {
    fn container(self, patch: Value) -> Value;

    /// Mounts the first volume at /data, the second at /data2, and so on.
    fn mount_source(self, source: Value) -> Value;

    fn mount(self, claim: &str) -> Value {
        self.mount_source(json!({"persistentVolumeClaim": {"claimName": claim}}))
    }

    fn script(self, script: &str) -> Value {
        self.container(json!({"command": ["sh", "-c", format!("trap 'exit 0' TERM; ({script}) & wait $!")]}))
    }

    /// Runs a script to its end, once.
    fn once(self, script: &str) -> Value {
        self.script(script).spec(json!({"restartPolicy": "Never"}))
    }

    fn cpu(self, millis: u64) -> Value {
        self.container(json!({"resources": {"requests": {"cpu": format!("{millis}m")}}}))
    }

    /// Asks for an extended resource.
    fn needs(self, resource: &str, count: u32) -> Value {
        self.container(json!({"resources": {"limits": {resource: count}}}))
    }

    fn reserved(self) -> Value;
}

impl PodManifest for Value {
    fn container(mut self, patch: Value) -> Value {
        merge(&mut self["spec"]["containers"][0], patch);
        self
    }

    fn mount_source(self, source: Value) -> Value {
        let mut volumes = items(&self["spec"]["volumes"]).to_vec();
        let mut mounts = items(&self["spec"]["containers"][0]["volumeMounts"]).to_vec();
        let name = if volumes.is_empty() {
            "data".to_owned()
        } else {
            format!("data{}", volumes.len() + 1)
        };
        volumes.push(source.with(json!({"name": name})));
        mounts.push(json!({"name": name, "mountPath": format!("/{name}")}));
        self.spec(json!({"volumes": volumes}))
            .container(json!({"volumeMounts": mounts}))
    }

    fn reserved(self) -> Value {
        self.label(TIER, "reserved")
    }
}

/// The part of a pod's spec that makes the scheduler try one node first.
pub fn preferring(node: &str) -> Value {
    let here = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
    let keen = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}]});
    json!({"affinity": {"nodeAffinity": keen}})
}
