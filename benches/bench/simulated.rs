//! Stands in for nodes and their agents, the scheduler and the volume binder.

use crate::client::Api;
use crate::support::*;
use berth::api::Feature;
use futures::StreamExt;

/// Names have a fixed length, which `multiply` needs.
pub fn node(n: usize) -> String {
    format!("sim-{n:04}")
}

pub async fn add_node(api: &Api, n: usize) {
    let (name, room) = (node(n), json!({"cpu": "64", "memory": "256Gi", "pods": "120"}));
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    api.create(
        "",
        &object("v1", "Node", &name)
            .label(HOSTNAME, &name)
            .label("simulated", "yes")
            .with(json!({"status": status})),
    )
    .await;
    api.call(
        "PATCH",
        &format!("/api/v1/nodes/{name}"),
        &json!({"spec": {"taints": null}}),
    )
    .await
    .unwrap();
    let id = format!("store-{n:016}");
    let endpoint = json!({"address": "127.0.0.1", "certificate": ""});
    let report = json!({"endpoint": endpoint, "stores": [{"id": id, "path": "/simulated", "volumes": 0}]}).to_string();
    api.create(
        release::NAMESPACE,
        &object("coordination.k8s.io/v1", "Lease", &format!("berth-agent.{name}"))
            .annotation("berth.dev/report", &report),
    )
    .await;
    let status = json!({"node": name, "path": "/simulated", "capacity": "1Ti", "usable": "1Ti", "health": "Healthy", "epoch": 1});
    let status = status.with(json!({"features": Feature::ALL.map(Feature::name)}));
    api.create(
        "",
        &object("berth.dev/v1", "Store", &id)
            .label("berth.dev/store", &id)
            .with(json!({"spec": {}, "status": status})),
    )
    .await;
}

/// Runs the stand-ins for as long as some work takes.
pub fn beside(api: &Api, work: impl Future<Output = ()>) {
    let list = api.run(api.call("GET", "/api/v1/namespaces?limit=1", &Value::Null));
    let present = text(&list.unwrap()["metadata"]["resourceVersion"]);
    api.run(futures::future::select(
        std::pin::pin!(work),
        std::pin::pin!(run(api, &present)),
    ));
}

/// The status that the agent of some data would give it, if that is not what it has.
fn agents_answer(data: &Value) -> Option<Value> {
    let (spec, old) = (&data["spec"], &data["status"]);
    let mut status = old.clone();
    if old["disk"].is_null() {
        status["disk"] = json!({"serial": 1, "size": spec["size"]});
    }
    if !spec["generation"].is_null() {
        status["disk"]["generation"] = spec["generation"].clone();
    }
    if spec["standby"].is_object() {
        status["report"]["lag"] = json!("20s");
    } else if old["pairing"].is_object() && old["leased"] != true && old["revocation"].is_null() {
        status["leased"] = json!(true);
    }
    if old["seal"].is_object() && old["disk"]["sealed"]["request"] != old["seal"]["id"] {
        status["disk"]["sealed"] = json!({"request": old["seal"]["id"], "at": jiff::Timestamp::now()});
    }
    (status != *old).then_some(status)
}

/// A write that fails has crossed another, whose event brings the next try.
async fn run(api: &Api, since: &str) {
    let agents = api
        .watch("/apis/berth.dev/v1/storedvolumes", since)
        .for_each_concurrent(8, async |data| {
            if let Some(status) = agents_answer(&data) {
                let version = &data["metadata"]["resourceVersion"];
                let made = json!({"metadata": {"resourceVersion": version}, "status": status});
                let _ = api
                    .call(
                        "PATCH",
                        &format!("/apis/berth.dev/v1/storedvolumes/{}", name_of(&data)),
                        &made,
                    )
                    .await;
            }
        });
    let bound = &api.bound;
    let binder = api
        .watch("/api/v1/persistentvolumes", since)
        .for_each_concurrent(8, async |pv| {
            let claim = &pv["spec"]["claimRef"];
            let path = format!(
                "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
                text(&claim["namespace"]),
                text(&claim["name"])
            );
            if !bound.borrow_mut().insert(uid_of(&pv)) {
                return;
            }
            let _ = api
                .call("PATCH", &path, &json!({"spec": {"volumeName": name_of(&pv)}}))
                .await;
            let _ = api
                .call(
                    "PATCH",
                    &format!("{path}/status"),
                    &json!({"status": {"phase": "Bound", "capacity": pv["spec"]["capacity"]}}),
                )
                .await;
        });
    let scheduler = api.watch("/api/v1/pods?fieldSelector=spec.nodeName%3D", since).for_each_concurrent(8, async |pod| {
        let offered = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        let node = pod.pointer("/status/nominatedNodeName").or(pod.pointer(offered));
        if let Some(node) = node.filter(|_| items(&pod["spec"]["schedulingGates"]).is_empty()) {
            bind(api, &pod, &text(node)).await;
        }
    });
    tokio::join!(agents, binder, scheduler);
}

pub async fn bind(api: &Api, pod: &Value, node: &str) {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/binding",
        text(&pod["metadata"]["namespace"]),
        name_of(pod)
    );
    let binding = object("v1", "Binding", &name_of(pod))
        .with(json!({"metadata": {"uid": uid_of(pod)}, "target": {"name": node}}));
    let began = std::time::Instant::now();
    while let Err(kube::Error::Api(status)) = api.call("POST", &path, &binding).await
        && status.code == 403
    {
        assert!(began.elapsed().as_secs() < 300, "{path}: {}", status.message);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
