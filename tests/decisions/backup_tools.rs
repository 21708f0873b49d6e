//! What backup tools do to claims, PVs and VolumeSnapshots.

use crate::kit::{Cluster, START, after, id, merged, mounting, released, scheduled, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::config::Settings;
use berth::webhook::new_pod;
use serde_json::{Value, json};

const MOVER: &str = "velero.io/dynamic-pv-restore";

#[test]
fn data_follows_its_pv_to_another_namespace_only_where_an_editor_of_the_pv_sent_it() {
    let by_kubernetes = json!({"metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}});
    let labelled = merged(by_kubernetes.clone(), json!({"metadata": {"labels": {MOVER: "word"}}}));
    let selecting = |word: &str| json!({"spec": {"selector": {"matchLabels": {MOVER: word}}}});
    let live = json!({"spec": {"releasedAt": null}, "status": {"phase": "Live"}});
    for (case, pv, claim, data, is_handed_over) in [
        ("by name", json!({}), json!({}), json!({}), true),
        ("by a selector", labelled.clone(), selecting("word"), json!({}), true),
        ("by chance", by_kubernetes, json!({}), json!({}), false),
        ("by another selector", labelled, selecting("other"), json!({}), false),
        ("still in use", json!({}), json!({}), live, false),
        (
            "left by a rollback",
            json!({}),
            json!({}),
            json!({"spec": {"setAside": true, "owner": {"uid": ""}}}),
            false,
        ),
        (
            "a raw device",
            json!({}),
            json!({}),
            json!({"spec": {"block": true}}),
            false,
        ),
    ] {
        let mut cluster = Cluster::new();
        cluster.bound_claim("data", claim);
        let elsewhere =
            json!({"spec": {"owner": {"namespace": "velero", "namespaceUID": "velero", "name": "temporary"}}});
        cluster.put(
            Kind::StoredVolume,
            id("data").as_str(),
            merged(merged(released(0), elsewhere), data),
        );
        cluster.put(Kind::CorePv, "pvc-ns-data", pv);
        cluster.reconcile(Kind::CorePv, "pvc-ns-data", 1);
        cluster.reconcile(Kind::Pvc, "ns/data", 1);
        assert_eq!(!cluster.data_of("ns/data").is_null(), is_handed_over, "{case}");
    }
}

#[test]
fn a_pv_that_names_a_claim_stays_and_that_claim_gets_no_other_volume() {
    let mut cluster = Cluster::new();
    cluster.data(
        "a",
        merged(released(0), json!({"spec": {"owner": {"name": "temporary"}}})),
    );
    let csi = json!({"driver": names::DRIVER, "volumeHandle": id("a")});
    cluster.put(
        Kind::CorePv,
        "new",
        json!({"spec": {"csi": csi, "claimRef": {"namespace": "ns", "name": "data"}}}),
    );
    let placed = json!({names::SELECTED_NODE: "one", names::PROVISIONER: names::DRIVER});
    cluster.claim("data", json!({"metadata": {"annotations": placed}}));
    cluster.reconcile(Kind::CorePv, "new", 1);
    cluster.reconcile(Kind::Pvc, "ns/data", 1);
    assert!(cluster.cache.pvs.get("new").is_some() && cluster.data_of("ns/data").is_null());
}

fn restored() -> Value {
    json!({"metadata": {"annotations": {"berth.dev/made-as": "Automatic"}}})
}

#[test]
fn a_volume_takes_the_claim_that_was_restored_with_it_and_no_other() {
    let of_restore = |name: &str| json!({"metadata": {"labels": {"velero.io/restore-name": name}}});
    for (case, claim, volume, is_taken) in [
        ("by its mark", restored(), json!({}), true),
        ("of one restore", of_restore("one"), of_restore("one"), true),
        ("of another", of_restore("two"), of_restore("one"), false),
        ("a user's own", json!({}), json!({}), false),
    ] {
        let mut cluster = Cluster::new();
        cluster.bound_claim("data", claim);
        cluster.volume(merged(volume, json!({"metadata": {"uid": "volume"}})));
        (0..3).for_each(|_| drop(cluster.reconcile(Kind::BerthVolume, "ns/data", 10)));
        let said = cluster.says(Kind::BerthVolume, "ns/data");
        assert_eq!(
            cluster.stored("data")["spec"]["owner"]["uid"] == "volume",
            is_taken,
            "{case}: {said}"
        );
        assert_eq!(
            cluster.get(Kind::Pvc, "ns/data")["spec"]["volumeName"],
            "pvc-ns-data",
            "{case}"
        );
        assert_eq!(cluster.cache.stored_volumes.all().count(), 1, "{case}");
    }
}

#[test]
fn a_restored_claim_takes_released_data_back_unless_a_backups_files_would_be_written_over_it() {
    let filling = json!({"spec": {"initContainers": [{"name": "restore-wait"}]}});
    for (pod, takes_it) in [(json!({}), true), (filling, false)] {
        let mut cluster = Cluster::new();
        cluster.data("old", released(0));
        cluster.claim("data", restored());
        cluster.reconcile(Kind::Pvc, "ns/data", 3600);
        assert!(cluster.data_of("ns/data").is_null());
        cluster.pod("db", "1m", merged(mounting(&["data"]), pod));
        cluster.reconcile(Kind::Pvc, "ns/data", 3601);
        assert_eq!(cluster.stored("old")["status"]["phase"] == "Live", takes_it);
    }
}

#[test]
fn a_failed_volume_snapshot_is_tried_again_within_seconds_and_then_less_and_less_often() {
    for (failures, due) in [(None, 2), (Some("3"), 16), (Some("99"), 300)] {
        let mut cluster = Cluster::new();
        let spec = json!({
            "driver": names::DRIVER,
            "source": {"volumeHandle": id("a")},
            "volumeSnapshotRef": {"namespace": "ns", "name": "snap", "uid": "snap"},
        });
        let content = json!({"metadata": {"annotations": {"berth.dev/failures": failures}}, "spec": spec});
        cluster.put(Kind::SnapshotContent, "content", content);
        let failed = json!({"type": "Stalled", "status": "True", "reason": "CopyFailed", "message": "", "lastTransitionTime": after(10)});
        let ready = merged(
            failed.clone(),
            json!({"type": "Ready", "status": "False", "lastTransitionTime": START}),
        );
        let snapshot = json!({"spec": {"volumes": ["data"]}, "status": {"conditions": [ready, failed]}});
        cluster.put(Kind::Snapshot, "ns/content", snapshot);
        for (seconds, is_dropped) in [(due - 1, false), (due, true)] {
            cluster.reconcile(Kind::SnapshotContent, "content", 10 + seconds);
            assert_eq!(
                cluster.cache.snapshots.get("ns/content").is_none(),
                is_dropped,
                "{failures:?} {seconds}"
            );
        }
    }
}

#[test]
fn a_restored_claim_and_its_volume_get_no_data_while_they_wait_for_the_data_mover() {
    let mut cluster = Cluster::new();
    let selector = json!({"spec": {"selector": {"matchLabels": {MOVER: "word"}}}});
    cluster.claim("data", merged(merged(restored(), scheduled()), selector));
    cluster.volume(json!({"metadata": {"uid": "volume"}}));
    for seconds in [10, 20] {
        cluster.reconcile(Kind::Pvc, "ns/data", seconds);
        cluster.reconcile(Kind::BerthVolume, "ns/data", seconds);
    }
    let said = cluster.says(Kind::BerthVolume, "ns/data");
    assert!(said.starts_with("Populating") && said.contains("data mover"), "{said}");
    assert_eq!(cluster.cache.stored_volumes.all().count(), 0);
}

#[test]
fn the_data_of_a_restored_claim_gets_the_delay_of_the_volume_that_takes_it_and_not_the_movers_retain() {
    let mut cluster = Cluster::new();
    cluster.bound_claim("data", restored());
    let owner = json!({"namespace": "velero", "namespaceUID": "velero", "name": "temporary"});
    let retained = json!({"spec": {"owner": owner, "keepFor": "Forever", "retain": true}});
    cluster.put(Kind::StoredVolume, id("data").as_str(), merged(released(0), retained));
    cluster.volume(json!({"metadata": {"uid": "volume"}, "spec": {"keepFor": "3d"}}));
    for policy in ["Retain", "Delete"] {
        cluster.put(
            Kind::CorePv,
            "pvc-ns-data",
            json!({"spec": {"persistentVolumeReclaimPolicy": policy}}),
        );
        let all = [
            (Kind::CorePv, "pvc-ns-data"),
            (Kind::Pvc, "ns/data"),
            (Kind::BerthVolume, "ns/data"),
        ];
        for (kind, name) in all.repeat(3) {
            cluster.reconcile(kind, name, 10);
        }
    }
    let spec = &cluster.stored("data")["spec"];
    assert_eq!(json!([spec["owner"]["uid"], spec["keepFor"]]), json!(["volume", "3d"]));
}

#[test]
fn a_restored_pod_of_a_reservation_loses_its_pin_to_a_store() {
    let pin = names::store_label(&store_of("gone"));
    let metadata = json!({"labels": {names::RESERVATION: "db"}, "annotations": {"berth.dev/pinned-at": START}});
    let mut pod =
        json!({"metadata": metadata, "spec": {"containers": [], "nodeSelector": {pin: "true", "disk": "ssd"}}});
    let patch = new_pod::mutate(&serde_json::from_value(pod.clone()).unwrap(), &Settings::default()).unwrap();
    json_patch::patch(
        &mut pod,
        &serde_json::from_value::<json_patch::Patch>(json!(patch)).unwrap(),
    )
    .unwrap();
    assert_eq!(pod["spec"]["nodeSelector"], json!({"disk": "ssd"}));
    assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": names::GATE}]));
}
