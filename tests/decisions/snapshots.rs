//! What snapshots are charged, which of them rotation removes, and when one is taken or let go.

use crate::kit::{Cluster, START, after, id, merged, store_of};
use berth::agent::copy::request::{Work, work_for};
use berth::api::names;
use berth::cache::Kind;
use berth::domain::ledger::StorageLedger;
use berth::types::Bytes;
use serde_json::{Value, json};

/// Changes to `Cluster::data` that make it the Snapshot `ns/snap` of the data `source`.
fn piece(source: &str, together: &str) -> Value {
    let taken = json!({"at": START, "pauseMillis": 1, "cloned": true, "held": "10Mi", "heldTogether": together});
    let owner = json!({"kind": "Snapshot", "name": "snap", "uid": "ns/snap"});
    let origin = json!({"volume": "data", "data": id(source), "volumes": ["data"]});
    json!({"spec": {"owner": owner, "snapshotOf": origin}, "status": {"disk": {"taken": taken}}})
}

fn untaken(order: Value) -> Value {
    let mut object = merged(piece("a", "0"), json!({"spec": {"copyFrom": order}}));
    object["status"]["disk"] = Value::Null;
    object
}

fn with_volume() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Crd, names::SNAPSHOT_CRD, json!({}));
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.volume(json!({}));
    cluster.data("a", json!({}));
    cluster
}

fn reason(cluster: &Cluster) -> String {
    cluster.get(Kind::Snapshot, "ns/snap")["status"]["conditions"][0]["reason"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn the_snapshots_of_one_source_are_charged_together_and_one_that_is_being_taken_for_its_room() {
    let mut cluster = with_volume();
    cluster.data("first", piece("a", "10Mi"));
    cluster.data("second", piece("a", "12Mi"));
    cluster.data("other", piece("b", "3Mi"));
    let order = json!({"data": id("a"), "group": [id("new")], "maxPause": "10s", "room": "5Mi"});
    cluster.data("new", untaken(order));
    let ledger = StorageLedger::of(
        &cluster.cache,
        cluster.cache.stores.get(store_of("one").as_str()).unwrap(),
    );
    assert_eq!((ledger.live, ledger.snapshots), (Bytes::mebi(16), Bytes::mebi(20)));
}

#[test]
fn a_snapshot_is_ordered_only_if_it_has_never_been_taken_and_is_given_no_more_room_than_there_is() {
    let earlier = json!({"spec": {"owner": {"uid": "earlier"}}, "status": {"phase": "Orphaned"}});
    let cases = [
        ("a new one", "100Mi", json!({}), None, "Copying", Some("17Mi")),
        ("with little room", "20Mi", json!({}), None, "Copying", Some("4Mi")),
        ("with none", "16Mi", json!({}), None, "NoRoom", None),
        (
            "whose data is away",
            "100Mi",
            json!({"takenAt": START}),
            None,
            "StoreUnavailable",
            None,
        ),
        (
            "whose name has data",
            "100Mi",
            json!({}),
            Some(earlier),
            "Provisioning",
            None,
        ),
    ];
    for (case, room, status, old, expected, granted) in cases {
        let mut cluster = with_volume();
        cluster.node("one", room);
        old.into_iter()
            .for_each(|old| cluster.data("old", merged(piece("a", "1Mi"), old)));
        cluster.put(
            Kind::Snapshot,
            "ns/snap",
            json!({"spec": {"volumes": ["data"]}, "status": merged(json!({"observedGeneration": 0}), status)}),
        );
        cluster.reconcile(Kind::Snapshot, "ns/snap", 0);
        let order = cluster.cache.stored_volumes.all().find_map(|data| data.copy_request());
        assert_eq!(
            (
                reason(&cluster).as_str(),
                order.map(|order| order.room.to_string()).as_deref()
            ),
            (expected, granted),
            "{case}"
        );
    }
}

#[test]
fn deleting_a_snapshot_releases_its_data_but_deleting_its_crd_does_not() {
    for (crd, expected) in [
        (json!({}), "Released"),
        (json!({"metadata": {"deletionTimestamp": START}}), "Live"),
    ] {
        let mut cluster = with_volume();
        cluster.put(Kind::Crd, names::SNAPSHOT_CRD, crd);
        cluster.data("copy", piece("a", "1Mi"));
        let meta = json!({"deletionTimestamp": START, "finalizers": [names::FINALIZER]});
        cluster.put(
            Kind::Snapshot,
            "ns/snap",
            json!({"metadata": meta, "spec": {"volumes": ["data"]}}),
        );
        cluster.reconcile(Kind::Snapshot, "ns/snap", 0);
        assert_eq!(cluster.stored("copy")["status"]["phase"], expected);
    }
}

#[test]
fn rotation_counts_only_good_snapshots() {
    let cases = [
        (vec!["Taken", "Taken", "Taken"], vec![1, 2]),
        (vec!["Taken", "CopyFailed", "CopyFailed"], vec![0, 2]),
        (vec!["Taken", "Taken", "StoreUnavailable", "NoRoom"], vec![0, 1, 2, 3]),
    ];
    for (oldest_first, expected) in cases {
        let mut cluster = with_volume();
        cluster.volume(json!({"spec": {"snapshots": {"schedule": "@yearly", "keep": 2}}}));
        let own = json!({"selector": {"matchLabels": {names::OWNER: "ns/data"}}});
        cluster.claim("data", json!({"spec": own, "status": {"phase": "Bound"}}));
        for (at, reason) in oldest_first.iter().enumerate() {
            let ready =
                json!({"type": "Ready", "status": "", "reason": reason, "message": "", "lastTransitionTime": START});
            let meta = json!({"creationTimestamp": after(at as i64), "annotations": {names::SCHEDULED_FOR: "data"}});
            let changes = json!({"metadata": meta, "status": {"conditions": [ready]}});
            cluster.snapshot(&at.to_string(), at as i64, &[("data", "a")], changes);
        }
        cluster.reconcile(Kind::BerthVolume, "ns/data", 10);
        let left: Vec<usize> = cluster
            .cache
            .snapshots
            .all()
            .map(|it| it.meta.name.name().parse().unwrap())
            .collect();
        assert_eq!(left, expected, "{oldest_first:?}");
    }
}

#[test]
fn the_agent_takes_a_group_whole_or_not_at_all_and_never_again_after_a_failure() {
    let order = json!({"data": id("a"), "group": [id("first"), id("second")], "maxPause": "10s", "room": "5Mi"});
    let ordered = untaken(order);
    let failed = json!({"status": {"problem": {"fault": "CopyFailed", "message": ""}}});
    let cases = [
        ("first", json!({}), Some(ordered.clone()), "take"),
        ("second", json!({}), Some(ordered.clone()), "wait"),
        ("first", json!({}), None, "wait"),
        ("first", failed, Some(ordered.clone()), "wait"),
        ("first", json!({}), Some(piece("a", "1Mi")), "impossible"),
    ];
    for (asked, first, second, expected) in cases {
        let mut cluster = with_volume();
        cluster.data("first", merged(ordered.clone(), first));
        second.into_iter().for_each(|second| cluster.data("second", second));
        let found = match work_for(&cluster.cache, &id(asked)) {
            Work::Take(_) => "take",
            Work::Wait => "wait",
            Work::Impossible(_) => "impossible",
        };
        assert_eq!(found, expected);
    }
}

#[test]
fn a_deleted_snapshot_keeps_its_data_unless_it_says_otherwise_or_was_rotated() {
    let rotated = |uid: &str| json!({"metadata": {"annotations": {"berth.dev/rotated": uid}}});
    let at_once = json!({"spec": {"keepFor": "0s"}});
    for (case, changes, has_lineage, expected) in [
        ("the default", json!({}), true, "3d"),
        ("its own wish", at_once.clone(), true, "0s"),
        ("the default that it was stored with", at_once, false, "3d"),
        ("rotated", rotated("ns/snap"), true, "0s"),
        ("back from a backup with that note", rotated("earlier"), true, "3d"),
    ] {
        let mut cluster = with_volume();
        let deleted = json!({"metadata": {"deletionTimestamp": START}});
        cluster.snapshot("snap", 0, &[("data", "a")], merged(deleted, changes));
        let lineage = json!({"spec": {"lineage": has_lineage.then(|| id("a"))}});
        cluster.put(Kind::StoredVolume, id("snap/data").as_str(), lineage);
        cluster.reconcile(Kind::Snapshot, "ns/snap", 0);
        assert_eq!(cluster.stored("snap/data")["spec"]["keepFor"], expected, "{case}");
    }
}
