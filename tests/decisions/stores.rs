//! Which node has a store, how it fares, and when a new installation has heard enough.

use crate::kit::{Cluster, INSTALLATION, store_of};
use berth::agent::store::reconcile;
use berth::api::names;
use berth::cache::Kind;
use berth::config::StoreSettings;
use berth::controller::installation;
use berth::storage::Space;
use berth::types::Bytes;
use serde_json::{Value, json};

fn report(cluster: &mut Cluster, node: &str, report: Value) {
    let lease = json!({"metadata": {"annotations": {names::REPORT: report.to_string()}}});
    cluster.put(
        Kind::Lease,
        &format!("berth-system/{}", names::agent_lease(node)),
        lease,
    );
}

fn status(cluster: &mut Cluster, seconds: i64) -> Value {
    cluster.reconcile(Kind::Store, store_of("one").as_str(), seconds);
    cluster.get(Kind::Store, store_of("one").as_str())["status"].clone()
}

#[test]
fn a_directory_takes_a_store_over_only_if_the_original_has_gone_without_answering_it() {
    for (case, beside, afterwards, heir) in [
        ("the disk has moved", json!({}), json!({}), "two"),
        ("the original raised its epoch", json!({}), json!({"epoch": 6}), "one"),
        ("it could only take note", json!({}), json!({"copyEpochSeen": 5}), "one"),
        (
            "it was frozen",
            json!({"unresponsive": true}),
            json!({"unresponsive": false}),
            "one",
        ),
    ] {
        let (mut cluster, store) = (Cluster::new(), store_of("one"));
        cluster.node("two", "1Gi");
        cluster.put(Kind::Store, store.as_str(), json!({"status": beside}));
        report(
            &mut cluster,
            "two",
            json!({"stores": [{"id": store, "path": "/copy", "copyEpoch": 5, "volumes": 0}]}),
        );
        assert_eq!(status(&mut cluster, 0)["node"], "one", "{case}");
        cluster.put(Kind::Store, store.as_str(), json!({"status": afterwards}));
        cluster.remove(Kind::Node, "one");
        assert_eq!(
            [0, 1].map(|seconds| status(&mut cluster, seconds)["node"].clone()),
            [heir, heir],
            "{case}"
        );
    }
}

#[test]
fn an_agent_that_stays_unready_on_a_ready_node_is_told_and_one_that_restarts_is_not() {
    let mut cluster = Cluster::new();
    report(
        &mut cluster,
        "one",
        json!({"pod": "agent", "stores": [{"id": store_of("one"), "path": "/disk", "volumes": 0}]}),
    );
    let reason = |cluster: &mut Cluster, seconds: i64| {
        [0, 0].map(|_| status(cluster, seconds))[1]["conditions"][0]["reason"].clone()
    };
    assert_eq!(
        [0, 14, 15].map(|seconds| reason(&mut cluster, seconds)),
        ["Available", "Available", "AgentUnavailable"]
    );
    let ready = json!({"metadata": {"labels": {names::COMPONENT: "agent"}}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.put(Kind::Pod, "berth-system/agent", ready);
    assert_eq!(reason(&mut cluster, 16), "Available");
}

#[test]
fn a_store_on_the_kubelets_filesystem_keeps_back_what_the_kubelet_needs() {
    let space = Space {
        size: Bytes::mebi(1000),
        ..Space::default()
    };
    for (percent, is_shared, kept) in [
        (None, true, 150),
        (None, false, 0),
        (Some(0), true, 0),
        (Some(30), false, 300),
    ] {
        let settings = StoreSettings {
            keep_free_percent: percent,
            ..StoreSettings::default()
        };
        assert_eq!(reconcile::keep_free(&settings, &space, is_shared), Bytes::mebi(kept));
    }
}

#[test]
fn a_new_installation_waits_for_a_silent_agent_from_when_the_first_reports_but_not_for_ever() {
    let mut cluster = Cluster::new();
    cluster.remove(Kind::Lease, "berth-system/berth-installation");
    let agents = json!({"status": {"desiredNumberScheduled": 2, "observedGeneration": 1}});
    cluster.put(Kind::DaemonSet, "berth-system/berth-agent", agents);
    let is_ready = |cluster: &mut Cluster, seconds: i64| {
        cluster.reconcile(Kind::Crd, names::STORED_VOLUME_CRD, seconds);
        installation::ready(&cluster.cache).is_ok()
    };
    // The CRDs are an hour older than any pod.
    assert_eq!([0, 3600].map(|seconds| is_ready(&mut cluster, seconds)), [false, false]);
    report(&mut cluster, "one", json!({"installation": INSTALLATION}));
    assert_eq!(
        [3600, 3899, 3900].map(|seconds| is_ready(&mut cluster, seconds)),
        [false, false, true]
    );
}

#[test]
fn a_copy_does_not_take_a_store_over_while_the_node_of_the_original_is_down() {
    let (mut cluster, store) = (Cluster::new(), store_of("one"));
    cluster.node("two", "1Gi");
    report(
        &mut cluster,
        "two",
        json!({"stores": [{"id": store, "path": "/copy", "copyEpoch": 5, "volumes": 0}]}),
    );
    assert_eq!(status(&mut cluster, 0)["copies"][0]["node"], "two");
    cluster.put(Kind::Store, store.as_str(), json!({"status": {"epoch": 6}}));
    cluster.put(Kind::Node, "one", json!({"status": {"conditions": []}}));
    for seconds in [1, 10, 86_400] {
        assert_eq!(status(&mut cluster, seconds)["node"], "one");
    }
    let said = cluster.says(Kind::Store, store.as_str());
    assert!(
        said.starts_with("StoreUnavailable") && said.contains("not Ready"),
        "{said}"
    );
}
