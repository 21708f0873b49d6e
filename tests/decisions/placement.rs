//! Where new data goes, and what a claim is told meanwhile.

use crate::kit::{Cluster, events, id, merged, released, scheduled, store_of};
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

/// Where each piece of data is; or if there is none, why the volume `ns/data` waits.
fn outcome(cluster: &Cluster) -> String {
    let made = cluster
        .cache
        .stored_volumes
        .all()
        .filter(|data| data.status.disk.is_none());
    let nodes: Vec<&str> = made.map(|data| data.status.node.as_str()).collect();
    let reason = cluster.get(Kind::BerthVolume, "ns/data")["status"]["conditions"][0]["reason"].clone();
    if nodes.is_empty() {
        reason.as_str().unwrap_or("nothing").into()
    } else {
        nodes.join(" ")
    }
}

#[test]
fn a_volume_goes_to_the_roomiest_store_that_it_may_use_or_says_why_not() {
    type Change = fn(&mut Cluster);
    fn store(cluster: &mut Cluster, changes: Value) {
        cluster.put(Kind::Store, store_of("one").as_str(), changes);
    }
    fn neighbour(cluster: &mut Cluster, size: &str) {
        cluster.data(
            "a",
            merged(released(0), json!({"spec": {"size": size, "owner": {"name": "other"}}})),
        );
    }
    fn reservation(cluster: &mut Cluster, storage: &str) {
        let status = json!({"node": "one", "store": store_of("one"), "held": {"storage": storage}});
        cluster.put(
            Kind::Reservation,
            "ns/db",
            json!({"spec": {"resources": {}}, "status": status}),
        );
    }
    let (on_one, reserved_data) = (
        json!({"nodeSelector": {names::HOSTNAME: "one"}}),
        json!({"reservation": "db"}),
    );
    let on_disks = json!({"nodeSelector": {"disk": "yes"}});
    let cases: [(&str, &Value, Change, &str); 14] = [
        ("no wishes", &json!({}), |_| (), "WaitingForFirstConsumer"),
        ("a selector", &on_one, |it| it.node("two", "1Gi"), "one"),
        ("no such node", &on_disks, |_| (), "NoMatchingNode"),
        ("the last room", &on_one, |it| neighbour(it, "84Mi"), "one"),
        ("released data counts", &on_one, |it| neighbour(it, "85Mi"), "NoRoom"),
        ("held room counts", &on_one, |it| reservation(it, "85Mi"), "NoRoom"),
        (
            "in its Reservation",
            &reserved_data,
            |it| reservation(it, "100Mi"),
            "one",
        ),
        (
            "which is too small",
            &reserved_data,
            |it| reservation(it, "15Mi"),
            "ReservationFull",
        ),
        ("or missing", &reserved_data, |_| (), "ReservationMissing"),
        (
            "cordoned",
            &on_one,
            |it| store(it, json!({"spec": {"cordoned": true}})),
            "StoreUnavailable",
        ),
        (
            "full",
            &on_one,
            |it| store(it, json!({"status": {"health": "Full"}})),
            "StoreFull",
        ),
        (
            "no agent",
            &on_one,
            |it| store(it, json!({"status": {"agentDown": true}})),
            "AgentUnavailable",
        ),
        (
            "quota",
            &on_one,
            |it| {
                it.put(
                    Kind::Quota,
                    "ns/q",
                    json!({"spec": {"hard": {"requests.storage": "15Mi"}}}),
                )
            },
            "QuotaExceeded",
        ),
        (
            "a new installation",
            &on_one,
            |it| it.remove(Kind::Lease, "berth-system/berth-installation"),
            "WaitingForAgents",
        ),
    ];
    for (case, spec, change, expected) in cases {
        let mut cluster = Cluster::new();
        change(&mut cluster);
        cluster.volume(json!({"spec": spec}));
        [0, 5]
            .into_iter()
            .for_each(|seconds| drop(cluster.reconcile(Kind::BerthVolume, "ns/data", seconds)));
        assert_eq!(outcome(&cluster), expected, "{case}");
    }

    let mut cluster = Cluster::new();
    cluster.node("two", "1Gi");
    ["one", "two"]
        .into_iter()
        .for_each(|node| cluster.put(Kind::Node, node, json!({"metadata": {"labels": {"disk": "yes"}}})));
    cluster.volume(json!({"spec": on_disks}));
    cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
    assert_eq!(outcome(&cluster), "two");
}

/// A claim for which the scheduler has chosen the node `one`.
fn chosen(size: &str, is_handed_over: bool) -> Value {
    let annotations = json!({names::SELECTED_NODE: "one", names::PROVISIONER: is_handed_over.then_some(names::DRIVER)});
    json!({"metadata": {"annotations": annotations}, "spec": {"resources": {"requests": {"storage": size}}}})
}

#[test]
fn a_pods_claims_are_placed_together_or_not_at_all_and_only_after_the_binder_has_written() {
    for (size, second_node, is_handed_over, expected) in [
        ("50Mi", false, true, "one one"),
        ("60Mi", false, true, "nothing"),
        ("60Mi", true, true, "two two"),
        ("50Mi", false, false, "nothing"),
    ] {
        let mut cluster = Cluster::new();
        if second_node {
            cluster.node("two", "1Gi");
        }
        let volumes = ["a", "b"].map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}));
        cluster.pod("db", "1m", json!({"spec": {"volumes": volumes}}));
        cluster.claim("a", chosen(size, true));
        cluster.claim("b", chosen(size, is_handed_over));
        let writes = ["ns/a", "ns/b"].map(|claim| cluster.reconcile(Kind::Pvc, claim, 0));
        assert_eq!(outcome(&cluster), expected, "{size} {second_node} {is_handed_over}");
        assert!(is_handed_over || writes.concat().is_empty());
    }
}

#[test]
fn a_waiting_claim_whose_message_keeps_changing_is_patched_once_in_five_seconds() {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Class, "berth", json!({"volumeBindingMode": "Immediate"}));
    cluster.claim(
        "data",
        merged(
            chosen("1Gi", true),
            json!({"metadata": {"annotations": {names::SELECTED_NODE: null}}}),
        ),
    );
    let mut patches = 0;
    for step in 0..120 {
        cluster.put(
            Kind::Store,
            store_of("one").as_str(),
            json!({"status": {"usable": format!("{}Mi", 200 - step)}}),
        );
        let writes = cluster.reconcile(Kind::Pvc, "ns/data", 10 + step / 10);
        patches += writes.iter().filter(|write| write.target().0 == Kind::Pvc).count();
    }
    assert_eq!(patches, 3);
    cluster.reconcile(Kind::Pvc, "ns/data", 30);
    let told = cluster.get(Kind::Pvc, "ns/data")["metadata"]["annotations"][names::WAITING].to_string();
    assert!(told.contains("943Mi too little room"), "{told}");
}

#[test]
fn a_new_volume_waits_a_moment_to_say_ready_only_while_its_first_pod_is_about_to_be_bound() {
    let unbound = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    let bound = merged(unbound.clone(), json!({"spec": {"nodeName": "one"}}));
    for (pod, told_at) in [(None, 0), (Some(unbound), 2), (Some(bound), 0)] {
        let mut cluster = Cluster::new();
        cluster.volume(json!({}));
        cluster.data("a", json!({}));
        let spec = json!({"volumeName": "pv", "selector": {"matchLabels": {names::OWNER: "ns/data"}}});
        cluster.claim(
            "data",
            json!({"spec": spec, "status": {"phase": "Bound", "capacity": {"storage": "16Mi"}}}),
        );
        let source = json!({"driver": names::DRIVER, "volumeHandle": id("a")});
        let claim = json!({"namespace": "ns", "name": "data", "uid": "ns/data"});
        cluster.put(
            Kind::CorePv,
            "pv",
            json!({"spec": {"csi": source, "claimRef": claim, "capacity": {"storage": "16Mi"}}}),
        );
        pod.iter().for_each(|pod| cluster.pod("user", "10m", pod.clone()));
        let told = (0..5).find(|seconds| {
            cluster.reconcile(Kind::BerthVolume, "ns/data", *seconds);
            outcome(&cluster) == "Bound"
        });
        assert_eq!(told, Some(told_at), "{pod:?}");
    }
}

#[test]
fn a_claim_that_cannot_be_served_gets_an_event_with_the_cause_and_no_data() {
    let options = |option: &str| json!({"mountOptions": [option]});
    let spec = |changes: Value| json!({"spec": changes});
    let group = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeGroup", "name": "any"});
    for (class, claim, cause) in [
        (options("context=u:r:t:s0"), json!({}), "one seLinuxOptions.level"),
        (
            json!({"parameters": {"keepfor": "1h"}}),
            json!({}),
            "unknown parameter \"keepfor\"",
        ),
        (options("bind"), json!({}), "unknown option \"bind\""),
        (
            json!({}),
            spec(json!({"volumeMode": "Block"})),
            "Block needs a StorageClass with backend: Image",
        ),
        (
            json!({}),
            json!({"metadata": {"annotations": {names::EXCLUSIVE: "maybe"}}}),
            "berth.dev/exclusive",
        ),
        (
            json!({}),
            spec(json!({"selector": {"matchLabels": {names::OWNER: "nobody"}}})),
            "spec.selector",
        ),
        (json!({}), spec(json!({"dataSourceRef": group})), "spec.dataSource"),
    ] {
        let mut cluster = Cluster::new();
        cluster.put(Kind::Class, "berth", class);
        cluster.claim("data", merged(scheduled(), claim));
        let told = events(&cluster.reconcile(Kind::Pvc, "ns/data", 10));
        assert!(
            told.iter()
                .any(|it| it.starts_with("InvalidSpec") && it.contains(cause)),
            "{cause}: {told:?}"
        );
        assert_eq!(outcome(&cluster), "nothing", "{cause}");
    }
}

#[test]
fn a_claim_gets_the_size_that_its_backend_needs_however_it_names_its_class() {
    let annotated =
        json!({"metadata": {"annotations": {names::CLASS_ANNOTATION: "berth"}}, "spec": {"storageClassName": null}});
    for (backend, claim, expected) in [
        ("Directory", json!({}), "1Mi"),
        ("Image", json!({}), "16Mi"),
        ("Image", annotated, "16Mi"),
    ] {
        let mut cluster = Cluster::new();
        cluster.put(
            Kind::Store,
            store_of("one").as_str(),
            json!({"status": {"backends": [backend]}}),
        );
        cluster.put(Kind::Class, "berth", json!({"parameters": {"backend": backend}}));
        cluster.claim(
            "data",
            merged(merged(chosen("1Mi", true), claim), json!({"metadata": {"uid": "tiny"}})),
        );
        cluster.reconcile(Kind::Pvc, "ns/data", 10);
        cluster.play_agents(10);
        cluster.reconcile(Kind::Pvc, "ns/data", 10);
        let pv = &cluster.get(Kind::CorePv, "pvc-tiny")["spec"];
        assert_eq!(
            json!([pv["capacity"]["storage"], pv["storageClassName"]]),
            json!([expected, "berth"]),
            "{backend}"
        );
    }
}

#[test]
fn the_claim_of_a_reservations_pod_is_drawn_from_it_and_grows_only_within_it() {
    for (size, expected, wait) in [("48Mi", "48Mi", ""), ("64Mi", "32Mi", "16Mi too little")] {
        let mut cluster = Cluster::new();
        let held = json!({"cpu": "20m", "storage": "48Mi"});
        let status = json!({"node": "one", "store": store_of("one"), "held": held});
        cluster.put(
            Kind::Reservation,
            "ns/db",
            json!({"spec": {"resources": held}, "status": status}),
        );
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        cluster.pod("db", "1m", json!({"metadata": {"labels": {names::RESERVATION: "db"}}, "spec": {"nodeName": "one", "volumes": volumes}}));
        cluster.claim("data", chosen("32Mi", true));
        cluster.reconcile(Kind::Pvc, "ns/data", 10);
        assert_eq!(cluster.data_of("ns/data")["spec"]["reservation"], "db");

        cluster.play_agents(10);
        cluster.claim("data", chosen(size, true));
        cluster.reconcile(Kind::Pvc, "ns/data", 20);
        let told = cluster.wait_of("ns/data");
        assert_eq!(cluster.data_of("ns/data")["spec"]["size"], expected, "{told}");
        assert!(
            told.contains(wait) && told.starts_with("ReservationFull") != wait.is_empty(),
            "{told}"
        );
    }
}
