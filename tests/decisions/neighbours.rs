//! What one volume, store or pod must leave to the others.

use crate::kit::{Cluster, START, id, merged, mounting, released, store_of};
use berth::api::names;
use berth::cache::{Cache, Kind, Name};
use berth::domain::ledger::NodeLedger;
use berth::domain::quota;
use berth::types::{Bytes, StoreId};
use serde_json::{Value, json};

/// Two nodes whose agents can send data, and the claim `data` on `one`.
fn ready_to_move() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.agents(&["one", "two"]);
    cluster.bound_claim("data", json!({}));
    cluster
}

fn move_away(cluster: &mut Cluster, claim: &str) -> String {
    cluster.put(Kind::Move, "ns/off", json!({"spec": {"volumes": [claim]}}));
    cluster.reconcile(Kind::Move, "ns/off", 0);
    cluster.says(Kind::Move, "ns/off")
}

pub fn avoiding(app: &str, more: Value) -> Value {
    let term = json!({"topologyKey": names::HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    let rule = json!({"requiredDuringSchedulingIgnoredDuringExecution": [merged(term, more)]});
    json!({"spec": {"affinity": {"podAntiAffinity": rule}}})
}

#[test]
fn a_move_keeps_to_the_anti_affinity_of_other_pods() {
    for (case, other, rule, expected) in [
        (
            "its own namespace",
            "ns/other",
            avoiding("db", json!({})),
            "another pod",
        ),
        ("about other pods", "ns/other", avoiding("web", json!({})), "Placing"),
        ("another namespace", "far/other", avoiding("db", json!({})), "Placing"),
        (
            "one that reaches here",
            "far/other",
            avoiding("db", json!({"namespaceSelector": {}})),
            "another pod",
        ),
    ] {
        let mut cluster = ready_to_move();
        cluster.pod(
            "db",
            "1m",
            merged(mounting(&["data"]), json!({"metadata": {"labels": {"app": "db"}}})),
        );
        cluster.put(Kind::Pod, other, merged(rule, json!({"spec": {"nodeName": "two"}})));
        let said = move_away(&mut cluster, "data");
        assert!(said.contains(expected), "{case}: {said}");
    }
}

#[test]
fn a_claim_that_a_populator_fills_moves_only_once_the_other_is_bound() {
    const UID: &str = "01234567-0123-0123-0123-0123456789ab";
    for (phase, expected) in [("Pending", "Populating"), ("Bound", "Placing")] {
        let mut cluster = ready_to_move();
        cluster.bound_claim(&format!("prime-{UID}"), json!({}));
        let source = json!({"apiGroup": "example.com", "kind": "Hello", "name": "world"});
        let filled = json!({"metadata": {"uid": UID}, "spec": {"dataSourceRef": source}, "status": {"phase": phase}});
        cluster.claim("filled", filled);
        let said = move_away(&mut cluster, &format!("prime-{UID}"));
        assert!(said.starts_with(expected), "{said}");
    }
}

#[test]
fn two_stores_on_one_filesystem_promise_its_room_once() {
    let other = StoreId::derive(&["other"]);
    for (size, is_placed) in [("40Mi", true), ("41Mi", false)] {
        let mut cluster = Cluster::new();
        let shared = json!({"status": {"shared": {"with": [other], "usable": "100Mi"}}});
        cluster.put(Kind::Store, store_of("one").as_str(), shared);
        let beside = json!({"store": other, "size": "60Mi", "owner": {"name": "beside", "uid": "beside"}});
        cluster.data("beside", json!({"spec": beside}));
        cluster.volume(json!({"spec": {"size": size, "nodeSelector": {names::HOSTNAME: "one"}}}));
        cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
        assert_eq!(!cluster.data_of("ns/data").is_null(), is_placed, "{size}");
    }
}

#[test]
fn data_that_nobody_can_want_counts_against_no_quota_while_its_node_is_gone() {
    let ephemeral = merged(released(0), json!({"spec": {"keepFor": "0s"}}));
    let purged = merged(released(0), json!({"status": {"phase": "Erasing", "purge": true}}));
    for (case, data, expected) in [
        ("ephemeral", ephemeral, 0),
        ("purged", purged, 0),
        ("released", released(0), 16),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", data);
        cluster.remove(Kind::Node, "one");
        assert_eq!(
            quota::storage(&cluster.cache, "ns", None).0.promised(),
            Bytes::mebi(expected),
            "{case}"
        );
    }
}

#[test]
fn lost_data_stays_lost_when_its_store_is_deleted_and_can_be_purged() {
    let mut cluster = Cluster::new();
    cluster.data("a", merged(released(0), json!({"status": {"phase": "Lost"}})));
    cluster.remove(Kind::Store, store_of("one").as_str());
    cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 1);
    assert_eq!(cluster.stored("a")["status"]["phase"], "Lost");
    cluster.put(
        Kind::StoredVolume,
        id("a").as_str(),
        json!({"status": {"phase": "Erasing", "purge": true}}),
    );
    cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 2);
    assert!(cluster.stored("a").is_null());
}

#[test]
fn a_resize_of_a_whole_pod_counts_at_the_larger_size_until_it_is_done() {
    let infeasible = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
    for (asked, has, conditions, expected) in [("200m", "600m", json!([]), 600), ("9", "600m", infeasible, 600)] {
        let mut cluster = Cluster::new();
        let status = json!({"resources": {"requests": {"cpu": has}}, "conditions": conditions});
        cluster.pod(
            "db",
            "1m",
            json!({"spec": {"resources": {"requests": {"cpu": asked}}}, "status": status}),
        );
        assert_eq!(
            cluster.cache.pods.get("ns/db").unwrap().requests.get("cpu"),
            expected,
            "{asked}"
        );
    }
}

#[test]
fn an_extended_resource_that_its_node_does_not_list_is_neither_held_nor_a_reason_to_keep_a_pod_waiting() {
    let mut cluster = Cluster::new();
    let containers = json!([{"resources": {"requests": {"cpu": "100m", "example.com/gpu": "1"}}}]);
    let labels = json!({names::TIER: "reserved"});
    cluster.pod(
        "db",
        "1m",
        json!({"metadata": {"labels": labels}, "spec": {"nodeName": "one", "containers": containers}}),
    );
    cluster.reconcile(Kind::Pod, "ns/db", 0);
    let (cache, name) = (&cluster.cache, Name::of("ns/db"));
    let held: Vec<&String> = cache
        .reservations
        .all()
        .flat_map(|it| it.spec.resources.keys())
        .collect();
    assert_eq!(held, ["cpu"]);
    // Whether the node is one to choose for the pod, and whether the pod may stay on it.
    let fits = |cache: &Cache| {
        let ledger = || NodeLedger::of(cache, cache.nodes.get("one").unwrap(), Some(&name), START);
        let pod = cache.pods.get(&name).unwrap();
        [
            ledger().missing_for(|ledger| ledger.add(pod)).is_empty(),
            ledger().missing_for_arrival(pod).is_empty(),
        ]
    };
    assert_eq!(fits(cache), [true, true]);
    cluster.put(
        Kind::Node,
        "two",
        json!({"status": {"allocatable": {"example.com/gpu": "1"}}}),
    );
    assert_eq!(fits(&cluster.cache), [false, true]);
}

#[test]
fn a_purge_is_advised_only_where_it_would_make_enough_room() {
    let mut cluster = Cluster::new();
    cluster.data("old", released(0));
    let cache = &cluster.cache;
    let store = cache.stores.get(store_of("one").as_str()).unwrap();
    let usable = store.status.usable;
    for (asked, is_advised) in [(usable, true), (usable + usable, false)] {
        let refusal = berth::domain::room::fit_free(cache, store, asked).unwrap_err();
        assert_eq!(
            refusal.message.contains("berth purge"),
            is_advised,
            "{}",
            refusal.message
        );
        assert_eq!(refusal.remedy.is_some(), is_advised);
    }
}

#[test]
fn a_move_says_which_rule_keeps_it_from_the_other_node() {
    type Change = fn(&mut Cluster);
    fn spread(cluster: &mut Cluster) {
        for node in ["one", "two"] {
            let room = json!({"storage": "16Mi"});
            let status = json!({"node": node, "store": store_of(node), "held": room});
            let reservation = json!({"spec": {"resources": room, "spreadGroup": "db"}, "status": status});
            cluster.put(Kind::Reservation, &format!("ns/{node}"), reservation);
        }
        cluster.put(
            Kind::StoredVolume,
            id("data").as_str(),
            json!({"spec": {"reservation": "one"}}),
        );
    }
    fn shy(cluster: &mut Cluster) {
        cluster.pod("db", "1m", merged(mounting(&["data"]), avoiding("shy", json!({}))));
        let sibling = json!({"metadata": {"labels": {"app": "shy"}}, "spec": {"nodeName": "two"}});
        cluster.pod("other", "1m", merged(mounting(&["its-own"]), sibling));
    }
    fn shy_of_a_pod_with_no_claim(cluster: &mut Cluster) {
        shy(cluster);
        cluster.put(Kind::Pod, "ns/other", json!({"spec": {"volumes": []}}));
    }
    fn shy_in_another_namespace(cluster: &mut Cluster) {
        shy(cluster);
        cluster.put(Kind::Pod, "ns/db", avoiding("shy", json!({"namespaces": ["far"]})));
    }
    fn pinned(cluster: &mut Cluster) {
        let selector = json!({"spec": {"nodeSelector": {names::HOSTNAME: "one"}}});
        cluster.pod("pinned", "1m", merged(mounting(&["data"]), selector));
    }
    fn rationed(cluster: &mut Cluster) {
        cluster.put(
            Kind::Quota,
            "ns/room",
            json!({"spec": {"hard": {"requests.storage": "31Mi"}}}),
        );
    }
    let cases: [(Change, &str, &str, &str); 8] = [
        (|_| (), "data", "Placing", "node two"),
        (spread, "data", "NoMatchingNode", "two of the same spreadGroup"),
        (shy, "data", "NoMatchingNode", "anti-affinity"),
        (shy_of_a_pod_with_no_claim, "data", "NoMatchingNode", "anti-affinity"),
        (shy_in_another_namespace, "data", "Placing", "node two"),
        (pinned, "data", "NoMatchingNode", "pod pinned cannot run on node two"),
        (rationed, "data", "QuotaExceeded", "its data is kept beside the copy"),
        (
            |_| (),
            "nothing",
            "SourceUnavailable",
            "no volume or Berth claim nothing",
        ),
    ];
    for (change, claim, reason, words) in cases {
        let mut cluster = ready_to_move();
        change(&mut cluster);
        let said = move_away(&mut cluster, claim);
        assert!(said.starts_with(reason) && said.contains(words), "{words}: {said}");
    }
}

#[test]
fn a_move_keeps_to_the_template_of_a_workload_with_no_pods_and_takes_the_replicas_other_claims() {
    let mut cluster = ready_to_move();
    let template = merged(
        avoiding("db", json!({})),
        json!({"metadata": {"labels": {"app": "db"}}}),
    );
    let claims = ["data", "wal"].map(|name| json!({"metadata": {"name": name}}));
    let spec = json!({"replicas": 0, "template": template, "volumeClaimTemplates": claims});
    cluster.put(Kind::StatefulSet, "ns/db", json!({"spec": spec}));
    for claim in ["data-db-0", "wal-db-0", "data-db-1"] {
        cluster.bound_claim(claim, json!({}));
    }
    let store = store_of("two");
    let on_two =
        json!({"metadata": {"labels": {names::STORE: store}}, "spec": {"store": store}, "status": {"node": "two"}});
    cluster.put(Kind::StoredVolume, id("data-db-1").as_str(), on_two);
    let said = move_away(&mut cluster, "data-db-0");
    assert!(
        said.starts_with("NoMatchingNode") && said.contains("anti-affinity"),
        "{said}"
    );

    cluster.remove(Kind::Pvc, "ns/data-db-1");
    move_away(&mut cluster, "data-db-0");
    let volumes = &cluster.cache.moves.get("ns/off").unwrap().status.volumes;
    let mut moved: Vec<&str> = volumes.iter().map(|it| it.name.as_str()).collect();
    moved.sort_unstable();
    assert_eq!(moved, ["data-db-0", "wal-db-0"]);
}
