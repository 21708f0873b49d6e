//! The objects of a simulated cluster.

use crate::client::Api;
use crate::simulated;
use crate::support::*;
use futures::{StreamExt, stream};

/// Puts etcd back to before the first simulated node, and stops what `simulated` stands in for.
pub fn clear() {
    let snapshot = cluster::dir().join("run/empty.db");
    if !snapshot.exists() {
        kubectl("delete pv --all").ok();
        cluster::command("snapshot").arg(&snapshot).ok();
    }
    cluster::command("rewind").arg(&snapshot).ok();
    eventually("the API server is back", || kubectl("get stores").attempt());
    // New processes, so that the peak of their memory is this run's.
    release::system().delete(&release::pods_query("controller"));
    release::wait_until_serving();
    ["scheduler", "controller-manager"]
        .into_iter()
        .for_each(|part| drop(cluster::command("stop").arg(part).ok()));
}

pub fn space(node: usize) -> String {
    format!("tenant-{:03}", node / 10)
}

pub fn stranger(name: &str, node: usize) -> Value {
    full_sized(name)
        .cpu(100)
        .spec(json!({"nodeName": simulated::node(node)}))
}

/// With the labels, settings, probes and mounts of a chart's pod, it is some 6 kB of JSON as the API server gives it.
fn full_sized(name: &str) -> Value {
    let setting = |n: usize| json!({"name": format!("SERVICE_SETTING_{n}"), "value": format!("https://service-{n}.example.com:8443/api")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}});
    let container = json!({
        "env": (0..15).map(setting).collect::<Value>(), "ports": [{"name": "http", "containerPort": 8080}],
        "livenessProbe": probe, "readinessProbe": probe,
    });
    let mut pod = pod(name)
        .container(container)
        .mount_source(json!({"configMap": {"name": "settings"}}))
        .mount_source(json!({"emptyDir": {}}));
    for key in ["name", "instance", "version", "component", "managed-by"] {
        pod = pod.label(&format!("app.kubernetes.io/{key}"), "storefront");
    }
    pod.annotation("checksum/config", &"0123456789abcdef".repeat(4))
}

pub fn placed(name: &str, node: usize) -> Value {
    volume(name, "1Gi").on(&simulated::node(node))
}

fn elsewhere() -> Value {
    json!({"nodeSelector": {"simulated": "yes"}})
}

pub fn member(name: &str, reservation: &str) -> Value {
    full_sized(name).label(RESERVATION, reservation).cpu(500)
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

/// For each node there are 10 volumes, 5 Reservations and 30 pods, 5 of them in Reservations. Only the first volume may have a
/// standby.
pub async fn populate(api: &Api, nodes: usize, has_standbys: bool) {
    stream::iter(0..nodes)
        .for_each_concurrent(8, |n| simulated::add_node(api, n))
        .await;
    for name in (0..nodes).step_by(10).map(space).chain(["busy".into(), "probe".into()]) {
        api.create("", &object("v1", "Namespace", &name)).await;
        api.create(&name, &object("v1", "ServiceAccount", "default")).await;
    }
    let objects = (0..nodes).flat_map(|node| {
        let name = move |kind: &str, n: usize| format!("{kind}-{node}-{n}");
        let held = move |n: usize| {
            reservation(&name("r", n), json!({"cpu": "500m", "storage": "1Gi"}))
                .spec(json!({"nodeSelector": {"simulated": "yes"}}))
        };
        let reservations = (0..5).flat_map(move |n| [held(n), member(&name("m", n), &name("r", n))]);
        let stored = move |n: usize| match placed(&name("v", n), node) {
            it if n == 0 && has_standbys => it.spec(json!({"standby": elsewhere(), "onNodeLoss": "Standby"})),
            it => it,
        };
        let rest = (0..10)
            .map(stored)
            .chain((0..25).map(move |n| stranger(&name("s", n), node)));
        reservations.chain(rest).map(move |object| (space(node), object))
    });
    let is_settled =
        |it: &Value| is_ready(it) && (it["spec"]["standby"].is_null() || it["status"]["standby"]["reason"] == "InSync");
    let in_use = |it: &Value| is_ready(it) && !it["status"]["consumers"].is_null();
    tokio::join!(
        api.create_all(objects),
        api.until("/apis/berth.dev/v1/persistentvolumes", nodes * 10, is_settled),
        api.until("/apis/berth.dev/v1/reservations", nodes * 5, in_use),
    );
}
