//! Reads objects over one connection. The waits look many times a second, and a kubectl for each look took a whole core.

use super::cluster;
use super::wait::Check;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

const BERTH: &str = "apis/berth.dev/v1";

/// Each has its kind, its API, whether it is namespaced, and the names that the tests use, the plural first.
const RESOURCES: [(&str, &str, bool, &[&str]); 20] = [
    ("Job", "apis/batch/v1", true, &["jobs", "job"]),
    ("Backup", BERTH, true, &["backups", "backup"]),
    ("BackupTarget", BERTH, false, &["backuptargets", "backuptarget"]),
    ("Pod", "api/v1", true, &["pods", "pod"]),
    (
        "PersistentVolumeClaim",
        "api/v1",
        true,
        &["persistentvolumeclaims", "pvc"],
    ),
    ("Event", "api/v1", true, &["events"]),
    ("ServiceAccount", "api/v1", true, &["serviceaccounts", "serviceaccount"]),
    ("PersistentVolume", "api/v1", false, &["persistentvolumes", "pv"]),
    ("Node", "api/v1", false, &["nodes", "node"]),
    ("Deployment", "apis/apps/v1", true, &["deployments", "deployment"]),
    ("DaemonSet", "apis/apps/v1", true, &["daemonsets", "daemonset"]),
    ("StatefulSet", "apis/apps/v1", true, &["statefulsets"]),
    ("PersistentVolume", BERTH, true, &["persistentvolumes", "bpv"]),
    ("Reservation", BERTH, true, &["reservations", "rsv"]),
    ("Snapshot", BERTH, true, &["snapshots", "bsnap"]),
    ("Move", BERTH, true, &["moves", "move"]),
    ("Restore", BERTH, true, &["restores", "restore"]),
    ("ReleasedVolume", BERTH, true, &["releasedvolumes", "releasedvolume"]),
    ("Store", BERTH, false, &["stores", "store"]),
    ("StoredVolume", BERTH, false, &["storedvolumes", "storedvolume"]),
];

static CLIENT: LazyLock<(Runtime, kube::Client)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let file = Kubeconfig::read_from(cluster::dir().join("admin.conf")).unwrap();
    let client = runtime.block_on(async {
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        kube::Client::try_from(config.unwrap()).unwrap()
    });
    (runtime, client)
});

/// What `kubectl get -o json` gives for a query. There is no answer to one that only kubectl understands, or if the API
/// server gives none.
pub fn get(namespace: &str, query: &str) -> Option<Check<Value>> {
    let words: Vec<&str> = query.split_whitespace().collect();
    let selector = match words[..] {
        [_] => String::new(),
        [_, "-l", labels] => format!("?labelSelector={labels}"),
        [_, "--field-selector", fields] => format!("?fieldSelector={fields}"),
        _ => return None,
    };
    if let Some((resource, name)) = words[0].split_once('/') {
        let (_, path) = locate(namespace, resource)?;
        return fetch(&format!("{path}/{name}"));
    }
    let mut all: Vec<Value> = Vec::new();
    for resource in words[0].split(',') {
        let (kind, path) = locate(namespace, resource)?;
        let mut list = fetch(&format!("{path}{selector}"))?.ok()?;
        for mut item in std::mem::take(list["items"].as_array_mut()?) {
            item["kind"] = json!(kind);
            item["apiVersion"] = list["apiVersion"].clone();
            all.push(without_managed_fields(item));
        }
    }
    Some(Ok(json!({"apiVersion": "v1", "kind": "List", "items": all})))
}

fn locate(namespace: &str, resource: &str) -> Option<(&'static str, String)> {
    let (kind, api, is_namespaced, names) = RESOURCES.iter().find(|(.., names)| names.contains(&resource))?;
    let scope = if *is_namespaced {
        format!("/namespaces/{namespace}")
    } else {
        String::new()
    };
    Some((kind, format!("/{api}{scope}/{}", names[0])))
}

fn fetch(path: &str) -> Option<Check<Value>> {
    // One runtime cannot run inside another, so there the caller asks kubectl.
    if tokio::runtime::Handle::try_current().is_ok() {
        return None;
    }
    let (runtime, client) = &*CLIENT;
    let request = http::Request::get(path).body(Vec::new()).ok()?;
    let answer =
        runtime.block_on(async { tokio::time::timeout(Duration::from_secs(5), client.request(request)).await });
    match answer.ok()? {
        Ok(object) => Some(Ok(without_managed_fields(object))),
        Err(kube::Error::Api(status)) if status.code == 404 => Some(Err(format!("NotFound: {}", status.message))),
        Err(_) => None,
    }
}

fn without_managed_fields(mut object: Value) -> Value {
    object["metadata"].as_object_mut().map(|it| it.remove("managedFields"));
    object
}
