//! Many simulated nodes die at once, each with a pod whose volume has a standby.

use crate::client::Api;
use crate::figures::{Process, state};
use crate::population::{space, stranger};
use crate::probes::writes;
use crate::simulated;
use crate::support::*;
use futures::{StreamExt, stream};
use std::collections::BTreeMap;
use std::time::Instant;

const DATA: &str = "/apis/berth.dev/v1/storedvolumes";

/// A node, and the standby of its first volume. None of them is on a node that is chosen too.
async fn choose(api: &Api, count: usize) -> BTreeMap<usize, String> {
    let (mut chosen, mut spared) = (BTreeMap::new(), Vec::new());
    let number = |node: &Value| text(node).trim_start_matches("sim-").parse::<usize>().ok();
    let all = api.call("GET", DATA, &Value::Null).await.unwrap();
    for standby in items(&all["items"])
        .iter()
        .filter(|it| it["spec"]["standby"].is_object())
    {
        let status = &standby["status"];
        if let (Some(node), Some(other)) = (number(&status["pairing"]["node"]), number(&status["node"]))
            && chosen.len() < count
            && !chosen.contains_key(&other)
            && !spared.contains(&node)
        {
            chosen.insert(node, name_of(standby));
            spared.push(other);
        }
    }
    assert_eq!(chosen.len(), count);
    chosen
}

/// Berth stops only a pod that runs, and that a workload makes again.
async fn add_pod(api: &Api, node: usize) {
    let (namespace, name) = (space(node), format!("db-{node}"));
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true});
    let pod = stranger(&name, node)
        .mount(&format!("v-{node}-0"))
        .label("fails", "over");
    api.create(&namespace, &pod.with(json!({"metadata": {"ownerReferences": [owner]}})))
        .await;
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
    api.call("PATCH", &path, &json!({"status": {"phase": "Running"}}))
        .await
        .unwrap();
}

async fn lose(api: &Api, node: usize, standby: &str) {
    let now = jiff::Timestamp::now();
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": now}]}});
    let path = format!("/api/v1/nodes/{}/status", simulated::node(node));
    api.call("PATCH", &path, &down).await.unwrap();
    let silent = json!({"status": {"report": {"silentSince": now}}});
    api.call("PATCH", &format!("{DATA}/{standby}"), &silent).await.unwrap();
}

/// The simulated agents tell of the silence and seal their standbys at once, so this is the controller's share of a failover.
pub fn run(api: &Api, count: usize) {
    let leader = release::leader();
    let (process, before) = (Process::of(&leader), writes(&leader));
    let (mut seconds, mut cpu) = (0.0, 0.0);
    simulated::beside(api, async {
        let chosen = choose(api, count).await;
        for node in chosen.keys() {
            add_pod(api, *node).await;
        }
        process.settle().await;
        let (began, spent) = (Instant::now(), process.cpu_seconds());
        let losses = stream::iter(&chosen).for_each_concurrent(8, |(node, standby)| lose(api, *node, standby));
        let is_done = |restore: &Value| restore["status"]["phase"] == "Done";
        tokio::join!(losses, api.until("/apis/berth.dev/v1/restores", count, is_done));
        (seconds, cpu) = (began.elapsed().as_secs_f64(), process.cpu_seconds() - spent);
        let left = api.call("GET", "/api/v1/pods?labelSelector=fails", &Value::Null).await;
        assert_eq!(items(&left.unwrap()["items"]).len(), 0, "old pods are left");
    });
    state(
        &format!("{count} nodes are silent → all their volumes have failed over"),
        seconds,
        "s",
    );
    state("The leader's CPU for that", cpu, "s");
    state(
        "Its writes for each node",
        (writes(&leader) - before) / count as f64,
        "",
    );
}
