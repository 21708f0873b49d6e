//! Which data a volume that names a source gets, how long a source is kept for it, and when a clone has nothing to keep.

use crate::kit::{Cluster, START, after, id, merged, mounting, orphaned, released, scheduled, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::runtime::Write;
use serde_json::{Value, json};

const DAY: i64 = 86_400;

/// With the claim `prod`, and its Snapshots `early` and `late`.
fn with_sources() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.bound_claim("prod", json!({}));
    cluster.snapshot("early", 0, &[("prod", "prod")], json!({}));
    cluster.snapshot("late", 1, &[("prod", "prod")], json!({}));
    cluster
}

fn from_snapshot(name: &str, piece: &str) -> Value {
    let source = json!({"source": format!("Snapshot/{name}"), "lineage": id("prod"), "snapshot": id(piece)});
    json!({"spec": {"copiedFrom": source}})
}

fn from_claim(lineage: &str, pristine: Option<bool>) -> Value {
    let source = json!({"source": "PersistentVolumeClaim/prod", "lineage": id(lineage)});
    json!({"spec": {"copiedFrom": source}, "status": {"disk": {"pristine": pristine}}})
}

/// What `ns/data` gets: `old`, the word of the data that it is to be a copy of, or nothing.
fn outcome(cluster: &mut Cluster, seconds: i64) -> &'static str {
    cluster.reconcile(Kind::BerthVolume, "ns/data", seconds);
    let data = cluster.data_of("ns/data");
    if data["metadata"]["name"] == id("old").as_str() {
        return "old";
    }
    let is_source = |word: &&str| data["spec"]["copyFrom"]["data"] == id(word).as_str();
    let source = ["prod", "early/prod", "late/prod"].into_iter().find(is_source);
    source.unwrap_or(if data.is_null() { "nothing" } else { "empty" })
}

#[test]
fn released_data_comes_first_only_if_it_was_made_from_that_very_source() {
    let (snapshot, live) = (|name: &str| json!({"snapshot": name}), || json!({"volume": "prod"}));
    let made = |seconds: i64| json!({"spec": {"createdAt": after(seconds)}});
    let no_copy = |seconds: i64| merged(made(seconds), json!({"spec": {"lineage": id("old")}}));
    for (case, copy_of, old, seconds, expected) in [
        (
            "the same snapshot",
            snapshot("early"),
            from_snapshot("early", "early/prod"),
            0,
            "old",
        ),
        (
            "a newer one",
            snapshot("late"),
            from_snapshot("early", "early/prod"),
            0,
            "late/prod",
        ),
        (
            "a newer one of that name",
            snapshot("late"),
            from_snapshot("late", "rotated"),
            0,
            "late/prod",
        ),
        ("data that was no copy", snapshot("late"), no_copy(5), 0, "late/prod"),
        ("no record, and older", snapshot("late"), made(0), 0, "late/prod"),
        ("no record, and newer", snapshot("late"), made(5), 5, "nothing"),
        ("no record of a volume", live(), made(5), 5, "nothing"),
        (
            "no record of which volume",
            live(),
            json!({"spec": {"copiedFrom": {"source": "PersistentVolumeClaim/prod"}}}),
            0,
            "nothing",
        ),
        (
            "a source that may be applied next",
            snapshot("gone"),
            from_snapshot("gone", "gone"),
            0,
            "nothing",
        ),
        (
            "a source that is gone",
            snapshot("gone"),
            from_snapshot("gone", "gone"),
            5,
            "old",
        ),
        (
            "another that is missing",
            snapshot("typo"),
            from_snapshot("gone", "gone"),
            5,
            "nothing",
        ),
        ("a clone with writes", live(), from_claim("prod", Some(false)), 0, "old"),
        ("a clone with none", live(), from_claim("prod", Some(true)), 0, "prod"),
        (
            "a clone that is yet to be looked at",
            live(),
            from_claim("prod", None),
            0,
            "nothing",
        ),
        (
            "a clone of an earlier volume",
            live(),
            from_claim("earlier", Some(false)),
            0,
            "prod",
        ),
    ] {
        let mut cluster = with_sources();
        cluster.data("old", merged(released(0), old));
        cluster.volume(json!({"spec": {"copyOf": copy_of}}));
        assert_eq!(outcome(&mut cluster, seconds), expected, "{case}");
    }
}

#[test]
fn the_latest_released_data_from_the_source_comes_before_later_data_from_another() {
    let mut cluster = with_sources();
    cluster.data("old", merged(released(0), from_snapshot("early", "early/prod")));
    cluster.data("later", merged(released(1), from_snapshot("late", "late/prod")));
    cluster.volume(json!({"spec": {"copyOf": {"snapshot": "early"}}}));
    assert_eq!(outcome(&mut cluster, 2), "old");
}

#[test]
fn released_data_is_kept_while_the_volume_of_its_name_waits_for_a_source() {
    for old in [json!({}), json!({"spec": {"lineage": id("old")}})] {
        let mut cluster = with_sources();
        cluster.data("old", merged(released(0), old));
        cluster.volume(json!({"spec": {"copyOf": {"snapshot": "gone"}}}));
        cluster.reconcile(Kind::StoredVolume, id("old").as_str(), 30 * DAY);
        assert_eq!(cluster.stored("old")["status"]["phase"], "Released");
    }
}

#[test]
fn a_restored_claim_starts_from_the_source_of_its_volume_unless_a_backups_files_are_to_fill_it() {
    let filling = json!({"spec": {"initContainers": [{"name": "restore-wait"}]}});
    for (pod, expected) in [(json!({}), json!(id("late/prod"))), (filling, Value::Null)] {
        let mut before = with_sources();
        before.volume(json!({"spec": {"copyOf": {"snapshot": "late"}}}));
        before.reconcile(Kind::BerthVolume, "ns/data", 2);
        let carried = before.get(Kind::Pvc, "ns/data")["metadata"]["annotations"].clone();

        let mut cluster = with_sources();
        let annotations = merged(carried, json!({names::SELECTED_NODE: "one"}));
        cluster.claim("data", json!({"metadata": {"annotations": annotations}}));
        cluster.pod("db", "1m", merged(mounting(&["data"]), pod));
        cluster.reconcile(Kind::Pvc, "ns/data", 2);
        let data = cluster.data_of("ns/data");
        assert!(!data.is_null());
        assert_eq!(data["spec"]["copyFrom"]["data"], expected);
    }
}

#[test]
fn data_that_nobody_gave_up_and_that_is_not_from_the_source_makes_its_user_choose() {
    for (old, on_recreate, expected) in [
        (from_snapshot("late", "late/prod"), "Restore", "old"),
        (json!({}), "Restore", "nothing"),
        (json!({}), "Empty", "late/prod"),
    ] {
        let mut cluster = with_sources();
        cluster.data("old", merged(orphaned(), old));
        cluster.volume(json!({"spec": {"copyOf": {"snapshot": "late"}, "onRecreate": on_recreate}}));
        assert_eq!(outcome(&mut cluster, 0), expected, "{on_recreate}");
    }
}

#[test]
fn a_clone_that_was_stored_with_no_source_comes_back_by_the_same_manifest() {
    let mut cluster = with_sources();
    cluster.data("old", json!({"spec": {"createdAt": after(5)}}));
    cluster.volume(json!({"spec": {"copyOf": {"snapshot": "late"}}}));
    cluster.reconcile(Kind::BerthVolume, "ns/data", 6);
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.put(Kind::BerthVolume, "ns/data", json!({"status": null}));
    cluster.put(Kind::StoredVolume, id("old").as_str(), released(7));
    assert_eq!(outcome(&mut cluster, 8), "old");
}

#[test]
fn a_source_that_is_deleted_is_kept_for_the_clones_that_were_there_and_for_no_later_one() {
    let deleted = json!({"metadata": {"deletionTimestamp": START, "annotations": {names::KEEP_FOR: "0s"}}});
    for (kind, name, word, copy_of) in [
        (Kind::Pvc, "ns/prod", "prod", json!({"volume": "prod"})),
        (Kind::Snapshot, "ns/late", "late/prod", json!({"snapshot": "late"})),
    ] {
        for was_there in [true, false] {
            let (mut cluster, clone) = (with_sources(), json!({"spec": {"copyOf": copy_of}}));
            if was_there {
                cluster.volume(clone.clone());
            }
            cluster.put(kind, name, deleted.clone());
            cluster.reconcile(kind, name, 0);
            cluster.remove(kind, name);
            cluster.volume(clone);
            let unused = json!({"spec": {"keepFor": "0s"}, "status": {"disk": {"unusedSince": START}}});
            cluster.put(Kind::StoredVolume, id(word).as_str(), unused);
            cluster.reconcile(Kind::StoredVolume, id(word).as_str(), 60);
            let expected = if was_there { word } else { "nothing" };
            assert_eq!(outcome(&mut cluster, 60), expected, "{name}");
        }
    }
}

#[test]
fn a_deleted_clone_goes_at_once_only_if_it_was_brief_and_unwritten_and_its_source_is_there() {
    let spec = |changes: Value| json!({"spec": changes});
    let own_delay = json!({"owner": {"kind": "PersistentVolumeClaim", "annotations": {names::KEEP_FOR: "3d"}}});
    for (case, changes, source, expected) in [
        ("nothing to keep", json!({}), json!({}), "0s"),
        ("written to", from_claim("prod", Some(false)), json!({}), "3d"),
        (
            "not known yet",
            json!({"status": {"disk": {"pristine": null}}}),
            json!({}),
            "3d",
        ),
        ("a day old", spec(json!({"createdAt": after(-DAY)})), json!({}), "3d"),
        ("its source is deleted", json!({}), released(0), "3d"),
        (
            "its source is lost",
            json!({}),
            json!({"status": {"phase": "Lost"}}),
            "3d",
        ),
        ("a delay of its own", spec(json!({"keepFor": "7d"})), json!({}), "7d"),
        ("a claim's own delay", spec(own_delay), json!({}), "3d"),
        ("left by a rollback", spec(json!({"setAside": true})), json!({}), "3d"),
    ] {
        let mut cluster = with_sources();
        let clone = merged(
            merged(released(0), from_claim("prod", Some(true))),
            spec(json!({"keepFor": "3d", "createdAt": after(-60)})),
        );
        cluster.data("old", merged(clone, changes));
        cluster.put(Kind::StoredVolume, id("prod").as_str(), source);
        cluster.reconcile(Kind::StoredVolume, id("old").as_str(), 1);
        assert_eq!(cluster.stored("old")["spec"]["keepFor"], expected, "{case}");
    }
}

#[test]
fn the_order_for_a_clone_on_another_node_keeps_its_source_for_a_day_and_no_longer() {
    for (seconds, expected) in [(DAY - 1, "Released"), (DAY, "Erasing")] {
        let mut cluster = with_sources();
        cluster.data("old", released(0));
        let order = json!({"data": id("old"), "group": [id("copy")], "maxPause": "10s", "room": "0", "remote": true});
        let copy = json!({"spec": {"owner": {"name": "copy"}, "copyFrom": order}, "status": {"disk": null}});
        cluster.data("copy", copy);
        cluster.reconcile(Kind::StoredVolume, id("old").as_str(), seconds);
        assert_eq!(cluster.stored("old")["status"]["phase"], expected);
    }
}

fn of_snapshot(name: &str) -> Value {
    json!({"dataSourceRef": {"apiGroup": "berth.dev", "kind": "Snapshot", "name": name}})
}

#[test]
fn a_claim_is_a_copy_only_of_a_source_in_its_own_namespace_that_is_ready_and_no_larger() {
    let of_claim = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "prod"}});
    let small = merged(
        of_snapshot("late"),
        json!({"resources": {"requests": {"storage": "8Mi"}}}),
    );
    for (name, spec, expected) in [
        ("ns/copy", of_claim.clone(), Ok("prod")),
        ("ns/copy", of_snapshot("late"), Ok("late/prod")),
        (
            "ns/copy",
            of_snapshot("snap"),
            Err("SourceUnavailable: this namespace has no Snapshot snap"),
        ),
        ("ns/copy", small, Err("InvalidSpec: its source has the size 16Mi")),
        (
            "other/copy",
            of_claim,
            Err("SourceUnavailable: this namespace has no volume or Berth claim prod"),
        ),
        (
            "other/copy",
            of_snapshot("early"),
            Err("SourceUnavailable: this namespace has no Snapshot early"),
        ),
        (
            "other/copy",
            of_snapshot("late"),
            Err("SourceUnavailable: Snapshot late is not Ready"),
        ),
    ] {
        let mut cluster = with_sources();
        cluster.put(Kind::Namespace, "other", json!({}));
        cluster.put(Kind::Snapshot, "other/late", json!({"spec": {"volumes": ["prod"]}}));
        let plain = json!({"storageClassName": "berth", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}});
        cluster.put(
            Kind::Pvc,
            name,
            merged(scheduled(), json!({"spec": merged(plain, spec)})),
        );
        cluster.reconcile(Kind::Pvc, name, 10);
        let (data, wait) = (cluster.data_of(name), cluster.wait_of(name));
        match expected {
            Ok(word) => assert_eq!(data["spec"]["copyFrom"]["data"], id(word).as_str(), "{wait}"),
            Err(why) => assert!(data.is_null() && wait.starts_with(why), "{why}: {wait}"),
        }
    }
}

#[test]
fn a_volume_cannot_name_the_data_of_a_snapshot_of_another_namespace() {
    let mut cluster = with_sources();
    cluster.put(Kind::Namespace, "other", json!({}));
    let spec = json!({"size": "16Mi", "keepFor": "1h", "restoreFrom": id("late/prod")});
    cluster.put(Kind::BerthVolume, "other/data", json!({"spec": spec}));
    cluster.reconcile(Kind::BerthVolume, "other/data", 10);
    let said = cluster.says(Kind::BerthVolume, "other/data");
    assert!(said.starts_with("RestoreFailed: this namespace has no data"), "{said}");
    assert!(cluster.data_of("other/data").is_null());
}

#[test]
fn each_claim_takes_the_volume_of_its_own_name_from_a_snapshot_of_several() {
    for (name, expected) in [
        ("data", json!(id("both/data"))),
        ("wal", json!(id("both/wal"))),
        ("third", Value::Null),
    ] {
        let mut cluster = with_sources();
        cluster.put(
            Kind::Store,
            store_of("one").as_str(),
            json!({"status": {"usable": "1Gi"}}),
        );
        cluster.snapshot("both", 0, &[("data", "data"), ("wal", "wal")], json!({}));
        cluster.claim(name, merged(scheduled(), json!({"spec": of_snapshot("both")})));
        let claim = format!("ns/{name}");
        cluster.reconcile(Kind::Pvc, &claim, 10);
        let data = cluster.data_of(&claim);
        assert_eq!(data["spec"]["copyFrom"]["data"], expected, "{name}");
        assert_eq!(data.is_null(), expected.is_null(), "{name}");
    }
}

#[test]
fn a_rollback_copies_a_snapshot_on_another_node_to_where_its_volume_is_now() {
    let mut cluster = with_sources();
    let two = store_of("two");
    cluster.node("two", "100Mi");
    cluster.agents(&["one", "two"]);
    cluster.put(
        Kind::Store,
        two.as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.volume(json!({"spec": {"backend": "Directory"}, "status": {"volumeID": id("moved")}}));
    let spec = json!({"store": two, "lineage": id("left"), "generation": 1, "supersedes": id("left")});
    let status = json!({"node": "two", "disk": {"generation": 1}});
    cluster.data(
        "moved",
        json!({"metadata": {"labels": {names::STORE: two}}, "spec": spec, "status": status}),
    );
    cluster.snapshot("snap", 0, &[("data", "left")], json!({}));
    cluster.restore("undo", json!({"from": {"snapshot": "snap"}}));
    let writes = cluster.play(1);
    let order = writes.iter().find_map(|write| match write {
        Write::Create {
            kind: Kind::StoredVolume,
            object,
            ..
        } => Some(&object["spec"]["copyFrom"]),
        _ => None,
    });
    assert_eq!(
        order.map(|it| json!([it["data"], it["remote"]])),
        Some(json!([id("snap/data"), true]))
    );
    let said = cluster.says(Kind::Restore, "ns/undo");
    assert!(said.starts_with("Restored"), "{said}");
    let data = cluster.data_of("ns/data");
    assert_eq!(
        json!([data["status"]["node"], data["spec"]["supersedes"]]),
        json!(["two", id("moved")])
    );
}
