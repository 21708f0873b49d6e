//! Whom Berth evicts for a pod whose priority it raised.

use crate::kit::{Cluster, START, after, merged};
use berth::api::names;
use berth::cache::{Kind, Name};
use berth::runtime::Write;
use serde_json::{Value, json};

fn running(node: &str, priority: i64) -> Value {
    json!({"spec": {"nodeName": node, "priority": priority}})
}

/// Node `one` is full, with pods of priorities -10, 5 and 2000. The pod `urgent` came with the priority 1000.
fn crowded(cpu: &str, changes: Value) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::PriorityClass, "high", json!({"value": 1000}));
    cluster.put(Kind::PriorityClass, "low", json!({"value": -10}));
    cluster.pod("low", "300m", running("one", -10));
    cluster.pod("middle", "300m", running("one", 5));
    cluster.pod("top", "400m", running("one", 2000));
    let turned_down = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "1 Insufficient cpu"});
    let urgent = json!({
        "metadata": {"labels": {names::TIER: "reserved", "app": "db"}, "annotations": {names::OWN_PRIORITY_CLASS: "high"}},
        "spec": {"priorityClassName": names::PRIORITY_CLASS, "priority": 100_000_000},
        "status": {"conditions": [turned_down]},
    });
    cluster.pod("urgent", cpu, merged(urgent, changes));
    cluster
}

fn victims(cluster: &mut Cluster, seconds: i64) -> String {
    let describe = |write: &Write| match write {
        Write::Evict { name, .. } => Some(name.name().to_owned()),
        Write::Delete { name, .. } => Some(format!("{} by force", name.name())),
        _ => None,
    };
    cluster
        .reconcile(Kind::Pod, "ns/urgent", seconds)
        .iter()
        .filter_map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_fewest_and_least_pods_go_that_its_own_priority_could_displace() {
    type Change = fn(&mut Cluster);
    fn add_finalizer(cluster: &mut Cluster, pod: &str) {
        cluster.cache.assumed.protected.insert(Name::new("ns", pod), START);
    }
    fn forbid(cluster: &mut Cluster) {
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
        let spec = json!({"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}});
        cluster.put(Kind::Quota, "ns/no-high", json!({"spec": spec}));
    }
    fn hold(cluster: &mut Cluster) {
        cluster.remove(Kind::Pod, "ns/top");
        let status = json!({"node": "one", "held": {"cpu": "400m"}, "guardedSince": START});
        cluster.put(
            Kind::Reservation,
            "ns/other",
            json!({"spec": {"resources": {}}, "status": status}),
        );
    }
    let plain = json!({});
    let class = |name: &str| json!({"metadata": {"annotations": {names::OWN_PRIORITY_CLASS: name}}});
    let other_cause =
        json!({"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "ports"}]}});
    let term = json!({"topologyKey": names::HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart =
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let friend = json!({"topologyKey": names::HOSTNAME, "labelSelector": {"matchLabels": {"app": "friend"}}});
    let together =
        json!({"spec": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [friend]}}}});
    fn with_port() -> Value {
        json!({"spec": {"containers": [{"ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": "400m"}}}]}})
    }
    let with_claim = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "big"}}]}});
    let sibling: Change = |it| {
        it.put(
            Kind::Pod,
            "ns/top",
            json!({"metadata": {"labels": {names::TIER: "reserved", "app": "db"}}}),
        )
    };
    let cases: [(&str, &str, Value, Change, &str); 18] = [
        ("one is enough", "300m", plain.clone(), |_| (), "low"),
        ("two are needed", "600m", plain.clone(), |_| (), "middle low"),
        ("not even all are enough", "601m", plain.clone(), |_| (), ""),
        ("no class", "300m", class(""), |_| (), "low"),
        ("which outranks only that one", "600m", class(""), |_| (), ""),
        ("Berth's own class", "300m", class(names::PRIORITY_CLASS), |_| (), ""),
        (
            "a class that never preempts",
            "300m",
            plain.clone(),
            |it| it.put(Kind::PriorityClass, "high", json!({"preemptionPolicy": "Never"})),
            "",
        ),
        ("a class that its quota forbids", "300m", plain.clone(), forbid, ""),
        (
            "another node has room",
            "300m",
            plain.clone(),
            |it| it.node("two", "1Gi"),
            "",
        ),
        ("room is not what it lacks", "300m", other_cause, |_| (), ""),
        (
            "a pod is leaving already",
            "300m",
            plain.clone(),
            |it| it.put(Kind::Pod, "ns/top", json!({"metadata": {"deletionTimestamp": START}})),
            "",
        ),
        ("held room is not free", "300m", plain.clone(), hold, "low"),
        (
            "a budget steers",
            "300m",
            plain.clone(),
            |it| add_finalizer(it, "low"),
            "middle",
        ),
        (
            "but does not forbid",
            "600m",
            plain,
            |it| add_finalizer(it, "low"),
            "low by force middle",
        ),
        ("its affinity is not known to be met", "300m", together, |_| (), ""),
        (
            "its host port is taken",
            "300m",
            with_port(),
            |it| it.put(Kind::Pod, "ns/top", with_port()),
            "",
        ),
        (
            "its claim would not fit",
            "300m",
            with_claim,
            |it| it.claim("big", json!({"spec": {"resources": {"requests": {"storage": "1Ti"}}}})),
            "",
        ),
        ("its anti-affinity rules the node out", "300m", apart, sibling, ""),
    ];
    for (case, cpu, changes, change, expected) in cases {
        let mut cluster = crowded(cpu, changes);
        change(&mut cluster);
        assert_eq!(victims(&mut cluster, 0), expected, "{case}");
    }
}

#[test]
fn a_pod_that_never_takes_the_room_stops_costing_others_theirs() {
    let mut cluster = crowded("300m", json!({}));
    let mut evictions = 0;
    for second in 0..200 {
        evictions += victims(&mut cluster, second).split_whitespace().count();
        if cluster.get(Kind::Pod, "ns/low").is_null() {
            cluster.pod(
                "low",
                "300m",
                merged(
                    running("one", -10),
                    json!({"metadata": {"creationTimestamp": after(second + 1)}}),
                ),
            );
        }
    }
    assert_eq!(evictions, 3);
}

#[test]
fn a_replica_that_has_outgrown_its_slot_displaces_a_lower_pod_even_past_its_budget() {
    use crate::holding::{gated, installed, is_gated, settle};
    let mut cluster = installed();
    cluster.put(Kind::PriorityClass, "high", json!({"value": 1000}));
    let replica = json!({
        "metadata": {"labels": {names::TIER: "reserved"}, "annotations": {names::OWN_PRIORITY_CLASS: "high"}},
        "spec": {"priorityClassName": names::PRIORITY_CLASS, "priority": 100_000_000},
    });
    cluster.pod(
        "db-0",
        "500m",
        merged(replica.clone(), json!({"spec": {"nodeName": "one"}})),
    );
    cluster.pod("filler", "500m", running("one", -10));
    settle(&mut cluster, 0);
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.cache.assumed.protected.insert(Name::of("ns/filler"), after(10));
    cluster.pod("db-0", "1", merged(gated(json!({}), 10), replica));
    settle(&mut cluster, 10);
    assert!(cluster.get(Kind::Pod, "ns/filler").is_null() && !is_gated(&cluster, "db-0"));
    let slot = cluster.cache.reservations.all().next().unwrap();
    assert_eq!(slot.status.held.get("cpu"), 1000);
}
