//! Snapshots that move, that are read in place, or that stand for a group.

use crate::disk::record;
use crate::kit::{Cluster, after, events, id, merged, released, store_of};
use berth::agent::volume::access;
use berth::api::names;
use berth::cache::{Kind, Name};
use berth::storage::Entry;
use serde_json::{Value, json};

const DAYS: i64 = 86_400;

fn on(node: &str) -> Value {
    let store = store_of(node);
    json!({"metadata": {"labels": {names::STORE: store}}, "spec": {"store": store}, "status": {"node": node}})
}

/// The Snapshot `snap` is on node `one`, and its volume has moved to `two`.
fn after_a_move() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.node("three", "100Mi");
    cluster.agents(&["one", "two", "three"]);
    cluster.volume(json!({}));
    cluster.data(
        "moved",
        merged(on("two"), json!({"spec": {"lineage": id("a"), "generation": 1}})),
    );
    cluster.snapshot("snap", 0, &[("data", "a")], json!({}));
    cluster
}

fn change(cluster: &mut Cluster, word: &str, changes: Value) {
    cluster.put(Kind::StoredVolume, id(word).as_str(), changes);
}

fn follows() -> Value {
    json!({"status": {"follows": true}})
}

/// The ID of a Snapshot's copy that is not on the first node.
fn new_copy(cluster: &Cluster, snapshot: &str) -> Option<String> {
    let mut all = cluster.cache.stored_volumes.all();
    let found = all.find(|it| it.attributes().owner.name == snapshot && it.status.node != "one");
    found.map(|it| it.id.to_string())
}

/// The Snapshot's copy has arrived on node `two`, and the old one is released. Returns the new one's ID.
fn moved(cluster: &mut Cluster) -> String {
    change(cluster, "snap/data", follows());
    cluster.reconcile(Kind::Snapshot, "ns/snap", 1);
    let new = new_copy(cluster, "snap").unwrap();
    let disk = cluster.stored("snap/data")["status"]["disk"].clone();
    cluster.put(
        Kind::StoredVolume,
        &new,
        json!({"spec": {"copyFrom": null}, "status": {"disk": disk}}),
    );
    cluster.reconcile(Kind::Snapshot, "ns/snap", 2);
    cluster.reconcile(Kind::StoredVolume, id("snap/data").as_str(), 2);
    change(
        cluster,
        "snap/data",
        json!({"status": {"disk": {"unusedSince": after(2)}}}),
    );
    new
}

#[test]
fn a_snapshot_goes_to_its_volume_only_if_asked_and_in_a_drain_to_any_store() {
    let store = |node: &str, changes: Value| vec![(store_of(node), changes)];
    let drained = || store("one", json!({"spec": {"drain": true}}));
    let small = || store("two", json!({"status": {"usable": "19Mi"}}));
    let old_agent = store("two", json!({"status": {"features": ["Replace"]}}));
    for (case, asked, stores, has_volume, target, says) in [
        ("not asked", false, vec![], true, None, "rolled back to"),
        ("asked", true, vec![], true, Some("two"), "is moving to"),
        (
            "with no room for the next snapshot",
            true,
            small(),
            true,
            None,
            "too little room",
        ),
        (
            "to an older agent",
            true,
            old_agent,
            true,
            None,
            "must be upgraded first",
        ),
        (
            "after a volume that is gone",
            true,
            vec![],
            false,
            None,
            "rolled back to",
        ),
        ("in a drain", false, drained(), true, Some("two"), "is moving to"),
        (
            "in a drain, with no room at its volume",
            false,
            [drained(), store("two", json!({"status": {"usable": "16Mi"}}))].concat(),
            true,
            Some("three"),
            "is moving to",
        ),
    ] {
        let mut cluster = after_a_move();
        change(&mut cluster, "snap/data", json!({"status": {"follows": asked}}));
        for (store, changes) in stores {
            cluster.put(Kind::Store, store.as_str(), changes);
        }
        if !has_volume {
            change(&mut cluster, "moved", released(0));
        }
        cluster.reconcile(Kind::Snapshot, "ns/snap", 1);
        let node =
            new_copy(&cluster, "snap").map(|new| cluster.get(Kind::StoredVolume, &new)["status"]["node"].clone());
        assert_eq!(node, target.map(Value::from), "{case}");
        let said = cluster.says(Kind::Snapshot, "ns/snap");
        assert!(said.starts_with("Taken") && said.contains(says), "{case}: {said}");
    }
}

#[test]
fn the_snapshots_of_one_volume_move_one_at_a_time_and_the_newest_first() {
    let mut cluster = after_a_move();
    cluster.snapshot("newer", 5, &[("data", "a")], json!({}));
    for name in ["snap", "newer"] {
        change(&mut cluster, &format!("{name}/data"), follows());
    }
    for name in ["snap", "newer", "snap"] {
        cluster.reconcile(Kind::Snapshot, &format!("ns/{name}"), 10);
    }
    assert_eq!(
        ["snap", "newer"].map(|name| new_copy(&cluster, name).is_some()),
        [false, true]
    );
}

#[test]
fn a_newer_snapshot_waits_for_one_that_is_on_its_way() {
    let mut cluster = after_a_move();
    cluster.snapshot("newer", 5, &[("data", "a")], json!({}));
    for name in ["snap", "newer"] {
        change(&mut cluster, &format!("{name}/data"), follows());
        cluster.reconcile(Kind::Snapshot, &format!("ns/{name}"), 10);
    }
    assert_eq!(
        ["snap", "newer"].map(|name| new_copy(&cluster, name).is_some()),
        [true, false]
    );
}

#[test]
fn the_old_copy_is_a_snapshots_data_until_the_new_is_whole_and_is_erased_only_once_that_is_seen_after_its_delay() {
    let (mut cluster, old) = (after_a_move(), id("snap/data"));
    change(&mut cluster, "snap/data", follows());
    cluster.reconcile(Kind::Snapshot, "ns/snap", 1);
    cluster.reconcile(Kind::StoredVolume, old.as_str(), 1);
    assert_eq!(cluster.stored("snap/data")["status"]["phase"], "Live");

    let new = moved(&mut cluster);
    let snapshot = cluster.get(Kind::Snapshot, "ns/snap");
    assert_eq!(snapshot["status"]["volumes"][0]["volumeID"], new);
    assert_eq!(snapshot["metadata"]["annotations"][names::DATA], old.as_str());
    for (seen_at, phase) in [
        (None, "Released"),
        (Some(after(10)), "Released"),
        (Some(after(DAYS)), "Erasing"),
    ] {
        cluster.put(
            Kind::StoredVolume,
            &new,
            json!({"status": {"disk": {"seenAt": seen_at}}}),
        );
        cluster.reconcile(Kind::Snapshot, "ns/snap", DAYS);
        cluster.reconcile(Kind::StoredVolume, old.as_str(), DAYS);
        assert_eq!(cluster.stored("snap/data")["status"]["phase"], phase, "{seen_at:?}");
    }
}

#[test]
fn a_snapshot_has_its_old_copy_again_if_the_new_is_lost_or_unknown() {
    for is_unknown in [false, true] {
        let mut cluster = after_a_move();
        let new = moved(&mut cluster);
        cluster.put(Kind::StoredVolume, &new, json!({"status": {"phase": "Lost"}}));
        if is_unknown {
            cluster.remove(Kind::StoredVolume, &new);
        }
        cluster.reconcile(Kind::StoredVolume, id("snap/data").as_str(), DAYS);
        (0..2).for_each(|_| drop(cluster.reconcile(Kind::Snapshot, "ns/snap", DAYS)));
        assert_eq!(cluster.stored("snap/data")["status"]["phase"], "Live");
        assert!(cluster.says(Kind::Snapshot, "ns/snap").starts_with("Taken"));
    }
}

#[test]
fn the_old_copy_of_a_deleted_snapshot_outlasts_its_delay_unless_the_new_one_went_in_good_order() {
    for (fate, is_kept) in [("Lost", true), ("unknown", true), ("Erasing", false)] {
        let mut cluster = after_a_move();
        let new = moved(&mut cluster);
        cluster.remove(Kind::Snapshot, "ns/snap");
        if fate == "unknown" {
            cluster.remove(Kind::StoredVolume, &new);
        } else {
            let ended = json!({"spec": {"releasedAt": after(3), "keepFor": "30d"}, "status": {"phase": fate}});
            cluster.put(Kind::StoredVolume, &new, ended);
        }
        if !is_kept {
            cluster.reconcile(Kind::StoredVolume, &new, DAYS);
        }
        cluster.reconcile(Kind::StoredVolume, id("snap/data").as_str(), DAYS);
        assert_eq!(
            cluster.stored("snap/data")["status"]["phase"] == "Released",
            is_kept,
            "{fate}"
        );
    }
}

#[test]
fn a_copy_that_returns_does_not_shorten_the_delay_of_a_deleted_snapshot() {
    let mut cluster = after_a_move();
    let new = moved(&mut cluster);
    cluster.remove(Kind::Snapshot, "ns/snap");
    change(
        &mut cluster,
        "snap/data",
        json!({"spec": {"keepFor": "30d", "snapshotOf": {"movedTo": null}}}),
    );
    cluster.put(Kind::StoredVolume, &new, json!({"status": {"phase": "Orphaned"}}));
    cluster.reconcile(Kind::StoredVolume, id("snap/data").as_str(), DAYS);
    assert_eq!(cluster.stored("snap/data")["spec"]["keepFor"], "30d");
}

fn reading(modes: &[&str]) -> Value {
    let source = json!({"apiGroup": "berth.dev", "kind": "Snapshot", "name": "snap"});
    json!({"spec": {"accessModes": modes, "dataSourceRef": source}})
}

/// The handle of the PV that a claim is given before it has a pod.
fn handle_for(cluster: &mut Cluster, claim: &str) -> Value {
    cluster.reconcile(Kind::Pvc, &format!("ns/{claim}"), 1);
    cluster.get(Kind::CorePv, &format!("pvc-ns/{claim}"))["spec"]["csi"]["volumeHandle"].clone()
}

#[test]
fn only_a_new_claim_that_can_only_read_is_given_the_snapshot_itself_and_the_volume_of_it_that_it_names() {
    let naming = |volume: &str| json!({"metadata": {"annotations": {names::SOURCE_VOLUME: volume}}});
    let had_data = json!({"metadata": {"finalizers": [names::FINALIZER]}});
    for (claim, modes, changes, shown) in [
        ("wal", &["ReadOnlyMany"][..], json!({}), Some("snap/wal")),
        ("wal", &["ReadOnlyMany"], naming("data"), Some("snap/data")),
        ("other", &["ReadOnlyMany"], naming("none"), None),
        ("wal", &["ReadOnlyMany", "ReadWriteOnce"], json!({}), None),
        ("wal", &["ReadOnlyMany"], had_data, None),
        (
            "wal",
            &["ReadOnlyMany"],
            json!({"spec": {"storageClassName": "foreign"}}),
            None,
        ),
        ("wal", &["ReadOnlyMany"], json!({"spec": {"volumeMode": "Block"}}), None),
    ] {
        let mut cluster = Cluster::new();
        cluster.snapshot("snap", 0, &[("data", "a"), ("wal", "b")], json!({}));
        cluster.claim(claim, merged(reading(modes), changes.clone()));
        let handle = handle_for(&mut cluster, claim);
        let found = handle
            .as_str()
            .and_then(|it| it.split_once(".view-"))
            .map(|(id, _)| id.to_owned());
        assert_eq!(found, shown.map(|word| id(word).to_string()), "{modes:?} {changes}");
    }
}

#[test]
fn a_copy_that_a_claim_reads_is_kept_and_keeps_its_disk_from_being_safe_to_remove() {
    let (mut cluster, store) = (after_a_move(), store_of("one"));
    cluster.claim("reader", reading(&["ReadOnlyMany"]));
    handle_for(&mut cluster, "reader");
    let new = moved(&mut cluster);
    cluster.put(
        Kind::StoredVolume,
        &new,
        json!({"status": {"disk": {"seenAt": after(9 * DAYS)}}}),
    );
    cluster.put(Kind::Store, store.as_str(), json!({"spec": {"drain": true}}));
    for is_read in [true, false] {
        cluster.reconcile(Kind::StoredVolume, id("snap/data").as_str(), DAYS);
        cluster.reconcile(Kind::Store, store.as_str(), DAYS);
        assert_eq!(
            cluster.stored("snap/data")["status"]["keptBecause"].is_string(),
            is_read
        );
        assert_eq!(
            cluster.get(Kind::Store, store.as_str())["status"]["drain"]["safeToRemove"],
            !is_read
        );
        cluster.remove(Kind::Pvc, "ns/reader");
    }
}

#[test]
fn a_snapshot_is_mounted_only_through_a_view_and_not_once_it_is_being_erased() {
    for (phase, may_read) in [("Live", true), ("Released", true), ("Erasing", false)] {
        let mut cluster = after_a_move();
        change(&mut cluster, "snap/data", json!({"status": {"phase": phase}}));
        let data = cluster.cache.stored_volumes.get(id("snap/data").as_str()).unwrap();
        let mut record = record(json!({}));
        record.attributes = data.attributes().clone();
        let (entry, pod) = (
            Entry::Whole {
                record,
                resize_due: false,
            },
            Name::of("ns/pod"),
        );
        assert_eq!(access::may_read(data, &entry, &pod).is_ok(), may_read, "{phase}");
        assert!(access::may_mount(data, &entry, &pod, &[]).is_err());
    }
}

fn content(source: Value, more: Value) -> Value {
    let claimant = json!({"namespace": "ns", "name": "both", "uid": "both"});
    let spec = json!({"driver": names::DRIVER, "deletionPolicy": "Delete", "source": source, "volumeSnapshotRef": claimant, "volumeGroupSnapshotRef": claimant});
    merged(json!({"spec": spec}), more)
}

#[test]
fn a_groups_member_takes_no_snapshot_of_its_own_and_only_the_group_deletes_the_data() {
    let member =
        json!({"metadata": {"annotations": {"groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle": "group"}}});
    let mut cluster = Cluster::new();
    cluster.data("a", json!({}));
    cluster.put(
        Kind::SnapshotContent,
        "member",
        content(json!({"volumeHandle": id("a")}), member.clone()),
    );
    assert!(cluster.reconcile(Kind::SnapshotContent, "member", 0).is_empty());

    let marks = json!({
        "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes",
        "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted": "yes",
    });
    let deleted = json!({"metadata": {"deletionTimestamp": after(1), "annotations": marks}});
    let group = |words: &[&str]| {
        let handles: Vec<_> = words.iter().map(|word| id(word)).collect();
        json!({"groupSnapshotHandles": {"volumeGroupSnapshotHandle": "group", "volumeSnapshotHandles": handles}})
    };
    let (one, two) = (&[("data", "a")][..], &[("data", "a"), ("wal", "b")][..]);
    for (kind, volumes, source, more, is_deleted) in [
        (
            Kind::SnapshotContent,
            one,
            json!({"snapshotHandle": id("snap/data")}),
            member,
            false,
        ),
        (
            Kind::SnapshotContent,
            one,
            json!({"snapshotHandle": id("snap/data")}),
            json!({}),
            true,
        ),
        (Kind::GroupContent, two, group(&["snap/data"]), json!({}), false),
        (
            Kind::GroupContent,
            two,
            group(&["snap/data", "snap/wal"]),
            json!({}),
            true,
        ),
        (
            Kind::GroupContent,
            two,
            group(&["snap/data", "snap/wal"]),
            json!({"spec": {"deletionPolicy": "Retain"}}),
            false,
        ),
    ] {
        let mut cluster = Cluster::new();
        cluster.snapshot("snap", 0, volumes, json!({}));
        cluster.put(kind, "content", content(source.clone(), merged(deleted.clone(), more)));
        cluster.reconcile(kind, "content", 1);
        assert_eq!(cluster.cache.snapshots.get("ns/snap").is_none(), is_deleted, "{source}");
    }
}

#[test]
fn a_volume_snapshots_handle_outlasts_a_move_of_its_data() {
    let mut cluster = after_a_move();
    let new = moved(&mut cluster);
    cluster.remove(Kind::StoredVolume, id("snap/data").as_str());
    let found = berth::domain::source::by_handle(&cluster.cache, id("snap/data").as_str());
    assert_eq!(found.unwrap().id.as_str(), new);
}

#[test]
fn only_a_volumes_first_long_pause_on_a_filesystem_that_shares_no_blocks_is_told_of() {
    let taken =
        |millis: u64, cloned: bool| json!({"status": {"disk": {"taken": {"pauseMillis": millis, "cloned": cloned}}}});
    for (earlier, own, is_told) in [
        (taken(100, false), taken(900, false), true),
        (taken(900, false), taken(900, false), false),
        (taken(100, false), taken(100, false), false),
        (taken(100, true), taken(900, true), false),
    ] {
        let mut cluster = after_a_move();
        cluster.snapshot("new", 5, &[("data", "a")], json!({"status": {"takenAt": null}}));
        change(&mut cluster, "snap/data", earlier);
        change(&mut cluster, "new/data", own.clone());
        let said = events(&cluster.reconcile(Kind::Snapshot, "ns/new", 6)).join("\n");
        assert_eq!(
            said.contains("SlowSnapshot: a snapshot of ns/data paused its pods for 0.9s"),
            is_told,
            "{own}: {said}"
        );
    }
}
