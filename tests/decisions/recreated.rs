//! What a volume or claim gets and is told when data of its name, or in its way, was there before it.

use crate::holding::assert_waits;
use crate::kit::{Cluster, after, id, merged, released, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::runtime::Write;
use serde_json::{Value, json};

/// Reconciles `ns/data` for ten seconds, with agents that make what they are asked. Returns its Events, a line each.
fn settle(cluster: &mut Cluster, kind: Kind, from: i64) -> String {
    let mut events = String::new();
    for seconds in from..from + 10 {
        for write in cluster.reconcile(kind, "ns/data", seconds) {
            if let Write::Create {
                kind: Kind::Event,
                object,
                ..
            } = write
            {
                events += &format!("{object}\n");
            }
        }
        cluster.play_agents(seconds);
    }
    events
}

#[track_caller]
fn assert_told(events: &str, words: &[&str]) {
    let has_all = |event: &str| words.iter().all(|word| event.contains(word));
    assert!(events.lines().any(has_all), "{words:?}: {events}");
}

fn on_one(spec: Value) -> Value {
    json!({"spec": merged(json!({"nodeSelector": {names::HOSTNAME: "one"}}), spec)})
}

fn immediate_claim(cluster: &mut Cluster) {
    cluster.put(Kind::Class, "berth", json!({"volumeBindingMode": "Immediate"}));
    cluster.claim(
        "data",
        json!({"metadata": {"annotations": {names::PROVISIONER: names::DRIVER}}}),
    );
}

fn has(cluster: &Cluster, word: &str) -> bool {
    cluster.data_of("ns/data")["metadata"]["name"] == id(word).as_str()
}

#[test]
fn a_volume_that_starts_afresh_is_told_of_the_older_data_which_another_can_name() {
    let mut cluster = Cluster::new();
    cluster.data("old", merged(released(0), json!({"spec": {"keepFor": "Forever"}})));
    cluster.volume(on_one(json!({"onRecreate": "Empty", "keepFor": "0s"})));
    let events = settle(&mut cluster, Kind::BerthVolume, 0);
    assert_told(&events, &["OlderDataExists", id("old").as_str()]);
    assert!(cluster.data_of("ns/data").is_object() && !has(&cluster, "old"));
    cluster.reconcile(Kind::StoredVolume, id("old").as_str(), 10);
    assert_eq!(cluster.stored("old")["status"]["eraseAt"], Value::Null);

    let older = json!({"spec": {"size": "16Mi", "restoreFrom": id("old")}});
    cluster.put(Kind::BerthVolume, "ns/older", older);
    cluster.reconcile(Kind::BerthVolume, "ns/older", 10);
    assert_eq!(cluster.data_of("ns/older")["metadata"]["name"], id("old").as_str());
}

#[test]
fn a_volume_that_names_the_data_of_another_namespace_is_told_that_there_is_none() {
    let mut cluster = Cluster::new();
    cluster.data(
        "old",
        merged(released(0), json!({"spec": {"owner": {"namespace": "other"}}})),
    );
    cluster.volume(json!({"spec": {"restoreFrom": id("old")}}));
    settle(&mut cluster, Kind::BerthVolume, 0);
    assert_waits(
        &cluster,
        Kind::BerthVolume,
        "ns/data",
        "RestoreFailed",
        "this namespace has no data",
    );
    assert!(cluster.data_of("ns/data").is_null());
}

#[test]
fn a_claim_that_starts_empty_beside_the_data_of_an_earlier_namespace_gets_a_warning() {
    let mut cluster = Cluster::new();
    let owner = json!({"kind": "PersistentVolumeClaim", "namespaceUID": "earlier"});
    cluster.data("old", merged(released(0), json!({"spec": {"owner": owner}})));
    immediate_claim(&mut cluster);
    assert_told(
        &settle(&mut cluster, Kind::Pvc, 0),
        &["Warning", "OlderDataExists", id("old").as_str()],
    );
    assert!(cluster.data_of("ns/data").is_object() && !has(&cluster, "old"));
}

#[test]
fn a_volume_that_now_names_another_source_is_told_how_to_get_its_older_data() {
    let mut cluster = Cluster::new();
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.bound_claim("prod", json!({}));
    cluster.snapshot("late", 1, &[("prod", "prod")], json!({}));
    let source = json!({"source": "Snapshot/early", "lineage": id("prod"), "snapshot": id("early/prod")});
    cluster.data("old", merged(released(0), json!({"spec": {"copiedFrom": source}})));
    cluster.volume(json!({"spec": {"copyOf": {"snapshot": "late"}}}));
    assert_told(
        &settle(&mut cluster, Kind::BerthVolume, 2),
        &["Warning", "OlderDataExists", "--to NAME"],
    );
}

#[test]
fn a_deleted_source_says_that_it_is_kept_for_a_clone_and_goes_once_that_is_made() {
    let mut cluster = Cluster::new();
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.bound_claim("prod", json!({}));
    let source = json!({"kind": "PersistentVolumeClaim", "name": "prod"});
    cluster.claim("data", json!({"spec": {"dataSource": source, "dataSourceRef": source}}));
    let deleted = json!({"metadata": {"deletionTimestamp": after(0), "annotations": {names::KEEP_FOR: "0s"}}});
    cluster.put(Kind::Pvc, "ns/prod", deleted);
    cluster.reconcile(Kind::Pvc, "ns/prod", 0);
    cluster.remove(Kind::Pvc, "ns/prod");
    cluster.play(1);
    let kept = cluster.stored("prod")["status"].clone();
    assert!(kept["keptBecause"].to_string().contains("copied from it"), "{kept}");

    let chosen = json!({names::SELECTED_NODE: "one", names::PROVISIONER: names::DRIVER});
    cluster.put(Kind::Pvc, "ns/data", json!({"metadata": {"annotations": chosen}}));
    cluster.reconcile(Kind::Pvc, "ns/data", 2);
    assert_eq!(
        cluster.data_of("ns/data")["spec"]["copyFrom"]["data"],
        id("prod").as_str()
    );
    settle(&mut cluster, Kind::Pvc, 3);
    cluster.play(20);
    assert_eq!(cluster.stored("prod")["status"]["phase"], "Erasing");
}

#[test]
fn a_volume_whose_room_released_data_has_is_told_of_the_purge_and_placed_once_that_data_has_gone() {
    let stuck = json!({"status": {"phase": "Erasing", "problem": {"fault": "DiskError", "message": "busy"}}});
    let unfinished = format!("the erasure of {} cannot finish", id("old"));
    for (is_reserved, old, reason, words) in [
        (
            true,
            json!({"spec": {"owner": {"uid": "ns/old"}}}),
            "ReservationFull",
            "8Mi too little",
        ),
        (true, released(0), "ReservationFull", "berth purge"),
        (true, merged(released(0), stuck), "ReservationFull", unfinished.as_str()),
        (false, released(0), "QuotaExceeded", "berth purge"),
    ] {
        let mut cluster = Cluster::new();
        let reservation = is_reserved.then_some("db");
        if is_reserved {
            let room = json!({"storage": "24Mi"});
            let status = json!({"node": "one", "store": store_of("one"), "held": room});
            cluster.put(
                Kind::Reservation,
                "ns/db",
                json!({"spec": {"resources": room}, "status": status}),
            );
        } else {
            cluster.put(
                Kind::Quota,
                "ns/limit",
                json!({"spec": {"hard": {"requests.storage": "24Mi"}}}),
            );
        }
        cluster.data(
            "old",
            merged(
                old,
                json!({"spec": {"reservation": reservation, "owner": {"name": "old"}}}),
            ),
        );
        cluster.volume(on_one(json!({"reservation": reservation})));
        settle(&mut cluster, Kind::BerthVolume, 0);
        assert_waits(&cluster, Kind::BerthVolume, "ns/data", reason, words);
        assert!(cluster.data_of("ns/data").is_null());
        cluster.remove(Kind::StoredVolume, id("old").as_str());
        settle(&mut cluster, Kind::BerthVolume, 10);
        assert!(cluster.data_of("ns/data").is_object(), "{words}");
    }
}

#[test]
fn a_deleted_claim_of_a_volume_is_made_again_for_the_same_data() {
    let mut cluster = Cluster::new();
    cluster.volume(json!({"status": {"volumeID": id("a")}}));
    cluster.data("a", json!({}));
    let own = json!({"selector": {"matchLabels": {names::OWNER: "ns/data"}}});
    let deleted = json!({"uid": "first", "deletionTimestamp": after(0)});
    cluster.claim("data", json!({"metadata": deleted, "spec": own}));
    cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
    cluster.remove(Kind::Pvc, "ns/data");
    settle(&mut cluster, Kind::BerthVolume, 1);
    assert_eq!(cluster.get(Kind::Pvc, "ns/data")["spec"]["selector"], own["selector"]);
    let pvs = cluster.cache.table(Kind::CorePv).names().into_iter();
    let handles: Vec<Value> = pvs
        .map(|name| cluster.get(Kind::CorePv, name.as_str())["spec"]["csi"]["volumeHandle"].clone())
        .collect();
    assert_eq!(handles, [id("a").as_str()]);
    assert!(has(&cluster, "a") && cluster.stored("a")["status"]["phase"] == "Live");
}

#[test]
fn a_snapshot_takes_its_share_of_a_quota_until_it_is_purged() {
    let mut cluster = Cluster::new();
    cluster.bound_claim("prod", json!({}));
    cluster.snapshot("big", 0, &[("prod", "prod")], json!({}));
    cluster.put(
        Kind::Quota,
        "ns/all",
        json!({"spec": {"hard": {"requests.storage": "32Mi"}}}),
    );
    cluster.volume(on_one(json!({})));
    settle(&mut cluster, Kind::BerthVolume, 0);
    assert_waits(
        &cluster,
        Kind::BerthVolume,
        "ns/data",
        "QuotaExceeded",
        "snapshots hold 1Mi",
    );

    cluster.put(
        Kind::Snapshot,
        "ns/big",
        json!({"metadata": {"deletionTimestamp": after(10)}}),
    );
    cluster.reconcile(Kind::Snapshot, "ns/big", 10);
    settle(&mut cluster, Kind::BerthVolume, 10);
    let hint = "`berth purge` frees those that were deleted";
    assert_waits(&cluster, Kind::BerthVolume, "ns/data", "QuotaExceeded", hint);

    cluster.remove(Kind::StoredVolume, id("big/prod").as_str());
    settle(&mut cluster, Kind::BerthVolume, 20);
    assert!(cluster.data_of("ns/data").is_object());

    cluster.put(Kind::Snapshot, "ns/more", json!({"spec": {"volumes": ["prod"]}}));
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"backends": ["Directory"]}}),
    );
    cluster.reconcile(Kind::Snapshot, "ns/more", 30);
    assert_waits(
        &cluster,
        Kind::Snapshot,
        "ns/more",
        "QuotaExceeded",
        "ResourceQuota all allows 32Mi",
    );
}

#[test]
fn an_annotation_that_is_too_large_for_a_record_is_left_out_and_the_others_are_kept() {
    let mut cluster = Cluster::new();
    let annotations = json!({"noise": "\u{1}".repeat(180_000), "team": "blue"});
    cluster.volume(merged(
        on_one(json!({})),
        json!({"metadata": {"annotations": annotations}}),
    ));
    settle(&mut cluster, Kind::BerthVolume, 0);
    let kept = &cluster.data_of("ns/data")["spec"]["owner"]["annotations"];
    assert!(*kept == json!({"team": "blue"}));
}
