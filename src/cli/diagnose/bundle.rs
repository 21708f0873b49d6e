//! `berth doctor --bundle`: one file with what a bug report needs.
//!
//! Users put anything in annotations, variables and arguments, so of Kubernetes' own objects it takes only the fields that are
//! listed here. It reads no Secret, and no log of restic's, which can name a user's files.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Map, Value, json};

use crate::api::names;
use crate::cache::Kind;
use crate::cache::object::{items, text};
use crate::cli::cluster::change::name_with_time;
use crate::cli::cluster::connection::Connection;
use crate::cli::output::remark;
use crate::runtime::Scope;

const LOG_LINES: usize = 2000;
const WITHHELD: &str = "(withheld)";

const METADATA: [&str; 9] = [
    "name",
    "namespace",
    "uid",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "finalizers",
    "labels",
    "ownerReferences",
];

/// Each kind that is not Berth's, with JSON pointers to what is taken of it.
const FIELDS: [(Kind, &[&str]); 6] = [
    (
        Kind::Node,
        &[
            "/spec/taints",
            "/spec/unschedulable",
            "/status/allocatable",
            "/status/conditions",
            "/status/nodeInfo",
        ],
    ),
    (
        Kind::Class,
        &[
            "/provisioner",
            "/reclaimPolicy",
            "/volumeBindingMode",
            "/allowedTopologies",
        ],
    ),
    (Kind::Pvc, &["/spec", "/status"]),
    (
        Kind::CorePv,
        &[
            "/spec/capacity",
            "/spec/claimRef",
            "/spec/csi/driver",
            "/spec/nodeAffinity",
            "/spec/persistentVolumeReclaimPolicy",
            "/status",
        ],
    ),
    (
        Kind::Pod,
        &[
            "/spec/nodeName",
            "/spec/nodeSelector",
            "/spec/priority",
            "/spec/schedulingGates",
            "/status/phase",
            "/status/conditions",
        ],
    ),
    (
        Kind::Event,
        &[
            "/involvedObject",
            "/reason",
            "/message",
            "/type",
            "/count",
            "/lastTimestamp",
        ],
    ),
];

fn metadata(object: &Value) -> Value {
    let mut kept = object["metadata"].as_object().cloned().unwrap_or_default();
    kept.retain(|key, _| METADATA.contains(&key.as_str()));
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    // That one has a claim's own annotations in it.
    annotations.retain(|key, _| key.starts_with(names::PREFIX) && key != names::CLAIM);
    kept.insert("annotations".into(), annotations.into());
    kept.into()
}

/// Berth's kinds carry their owners' annotations along.
fn drop_annotations(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("annotations");
            fields.values_mut().for_each(drop_annotations);
        }
        Value::Array(all) => all.iter_mut().for_each(drop_annotations),
        _ => {}
    }
}

fn of_berth(object: &Value) -> Value {
    let mut body = json!({"spec": object["spec"], "status": object["status"]});
    drop_annotations(&mut body);
    body["metadata"] = metadata(object);
    body
}

fn of_kubernetes(object: &Value, fields: &[&str]) -> Value {
    let found = fields
        .iter()
        .filter_map(|it| Some((it[1..].replace('/', "."), object.pointer(it)?.clone())));
    let mut taken: Map<String, Value> = found.collect();
    taken.insert("metadata".into(), metadata(object));
    if object["provisioner"] == names::DRIVER {
        taken.insert("parameters".into(), object["parameters"].clone());
    }
    if let Some(volumes) = object.pointer("/spec/volumes") {
        let claims = items(volumes).iter().filter_map(|it| it.get("persistentVolumeClaim"));
        taken.insert("claims".into(), claims.cloned().collect());
    }
    taken.into()
}

fn is_of_interest(kind: Kind, object: &Value, home: &str) -> bool {
    let has_claim = || {
        items(&object["spec"]["volumes"])
            .iter()
            .any(|it| it.get("persistentVolumeClaim").is_some())
    };
    let has_label = || {
        [names::TIER, names::RESERVATION]
            .iter()
            .any(|key| object["metadata"]["labels"].get(key).is_some())
    };
    match kind {
        Kind::Pod => object["metadata"]["namespace"] == home || has_claim() || has_label(),
        // A failed probe's Event has its command's output.
        Kind::Event => {
            let is_about_storage = ["PersistentVolumeClaim", "PersistentVolume"]
                .iter()
                .any(|it| object["involvedObject"]["kind"] == *it);
            let is_about_start = ["FailedMount", "FailedMapVolume", "FailedScheduling"]
                .iter()
                .any(|it| object["reason"] == *it);
            text(&object["source"]["component"]).starts_with("berth") || is_about_storage || is_about_start
        }
        _ => true,
    }
}

/// A password can be in a repository's address, and restic repeats that in its errors.
fn withhold_passwords(value: &mut Value) {
    match value {
        Value::String(words) if words.contains("://") && words.contains('@') => {
            let clean = |word: &str| match word.split_once("://").zip(word.rsplit_once('@')) {
                Some(((scheme, _), (_, host))) => format!("{scheme}://{WITHHELD}@{host}"),
                None => word.into(),
            };
            *words = words.split(' ').map(clean).collect::<Vec<String>>().join(" ");
        }
        Value::Object(fields) => fields.values_mut().for_each(withhold_passwords),
        Value::Array(all) => all.iter_mut().for_each(withhold_passwords),
        _ => {}
    }
}

async fn logs(connection: &Connection, home: &str) -> anyhow::Result<Value> {
    let mut all = Map::new();
    for pod in connection
        .objects(&Scope::within(Kind::Pod, home).labelled(names::APP_SELECTOR))
        .await?
    {
        let name = text(&pod["metadata"]["name"]);
        let status = &pod["status"]["containerStatuses"][0];
        let mut entry =
            json!({"image": status["image"], "restarts": status["restartCount"], "lastState": status["lastState"]});
        for (key, previous) in [("lines", false), ("linesBeforeRestart", true)] {
            let path = format!("/api/v1/namespaces/{home}/pods/{name}/log?tailLines={LOG_LINES}&previous={previous}");
            if !previous || status["restartCount"].as_u64() > Some(0) {
                entry[key] = match connection
                    .api
                    .call_with_bytes(http::Method::GET, &path, Default::default())
                    .await
                {
                    Ok(bytes) => String::from_utf8_lossy(&bytes).lines().collect(),
                    Err(error) => json!(error.to_string()),
                };
            }
        }
        all.insert(name, entry);
    }
    Ok(all.into())
}

/// What cannot be read is there as its error, since a bundle is needed most when something is broken.
pub async fn write(connection: &Connection, path: Option<PathBuf>, checks: Value) -> anyhow::Result<()> {
    let or_error = |found: anyhow::Result<Value>| found.unwrap_or_else(|error| json!(format!("{error:#}")));
    let home = connection.home().await?.unwrap_or_default();
    let mut objects = Map::new();
    for kind in Kind::ALL.iter().filter(|kind| kind.api_version() == names::API_VERSION) {
        let found = connection.objects(&Scope::all(*kind)).await;
        objects.insert(
            kind.qualified(),
            or_error(found.map(|all| all.iter().map(of_berth).collect())),
        );
    }
    for (kind, fields) in FIELDS {
        let take = |all: Vec<Value>| {
            let wanted = all.iter().filter(|object| is_of_interest(kind, object, &home));
            wanted.map(|object| of_kubernetes(object, fields)).collect()
        };
        objects.insert(
            kind.qualified(),
            or_error(connection.objects(&Scope::all(kind)).await.map(take)),
        );
    }
    let server = connection.api.call(http::Method::GET, "/version", None).await;
    let mut bundle = json!({
        "command": env!("CARGO_PKG_VERSION"),
        "kubernetes": or_error(server.map_err(Into::into)),
        "checks": checks,
        "objects": objects,
        "logs": if home.is_empty() { Value::Null } else { or_error(logs(connection, &home).await) },
    });
    withhold_passwords(&mut bundle);

    let path = path.unwrap_or_else(|| format!("{}.json", name_with_time("berth-bundle")).into());
    let text = serde_json::to_vec_pretty(&bundle)?;
    let file = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path);
    file.and_then(|mut file| file.write_all(&text))
        .with_context(|| format!("cannot write {}", path.display()))?;
    remark(format!(
        "Wrote {}. It has the names and labels of your objects, so read it before you share it.",
        path.display()
    ));
    Ok(())
}
