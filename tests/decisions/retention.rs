//! How long data is kept, and when its erasure is ordered.

use crate::kit::{Cluster, START, after, id, merged, orphaned, released, scheduled};
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

const HOUR: i64 = 3600;
const WEEK: i64 = 7 * 24 * HOUR;

fn pv(cluster: &mut Cluster, name: &str, claim_uid: &str, policy: &str) {
    let claim = json!({"namespace": "ns", "name": "data", "uid": claim_uid});
    let csi = json!({"driver": names::DRIVER, "volumeHandle": id("a")});
    cluster.put(
        Kind::CorePv,
        name,
        json!({"spec": {"csi": csi, "claimRef": claim, "persistentVolumeReclaimPolicy": policy}}),
    );
}

#[test]
fn erasure_is_ordered_only_when_the_whole_delay_is_over_and_nobody_wants_the_data() {
    type Change = fn(&mut Cluster);
    let with = |changes: Value| merged(released(0), changes);
    let orphan = with(json!({"spec": {"releasedAt": null}, "status": {"phase": "Orphaned"}}));
    let foreign = with(json!({"spec": {"installation": "other"}, "status": {"phase": "Orphaned"}}));
    let nothing: Change = |_| ();
    let cases: [(&str, Value, Change, i64, &str); 15] = [
        ("a second early", released(0), nothing, HOUR - 1, "Released"),
        ("on time", released(0), nothing, HOUR, "Erasing"),
        (
            "for ever",
            with(json!({"spec": {"keepFor": "Forever"}})),
            nothing,
            WEEK,
            "Released",
        ),
        (
            "not recorded on disk",
            with(json!({"status": {"disk": {"unusedSince": null}}})),
            nothing,
            WEEK,
            "Released",
        ),
        (
            "unmounted later",
            with(json!({"status": {"disk": {"unusedSince": after(5)}}})),
            nothing,
            HOUR,
            "Released",
        ),
        (
            "an orphan's longer delay",
            orphan.clone(),
            nothing,
            WEEK - 1,
            "Orphaned",
        ),
        ("which ends too", orphan, nothing, WEEK, "Erasing"),
        ("another installation's", foreign, nothing, WEEK, "Orphaned"),
        (
            "its volume is back",
            released(0),
            |it| it.volume(json!({})),
            HOUR,
            "Released",
        ),
        (
            "even an invalid one",
            released(0),
            |it| it.volume(json!({"spec": {"keepFor": "?"}})),
            HOUR,
            "Released",
        ),
        (
            "a claim that starts empty",
            released(0),
            |it| it.claim("data", json!({})),
            HOUR,
            "Erasing",
        ),
        (
            "its node is away",
            released(0),
            |it| it.remove(Kind::Node, "one"),
            HOUR,
            "Released",
        ),
        (
            "its PV is set to Retain late",
            released(0),
            |it| pv(it, "pv", "earlier", "Retain"),
            HOUR,
            "Released",
        ),
        (
            "being restored",
            released(0),
            |it| it.restore("undo", json!({"from": {"data": id("a")}})),
            HOUR,
            "Released",
        ),
        ("its owner is there", json!({}), |it| it.volume(json!({})), WEEK, "Live"),
    ];
    for (case, data, change, seconds, phase) in cases {
        let mut cluster = Cluster::new();
        cluster.data("a", data);
        change(&mut cluster);
        (0..3).for_each(|_| drop(cluster.reconcile(Kind::StoredVolume, id("a").as_str(), seconds)));
        assert_eq!(cluster.stored("a")["status"]["phase"], phase, "{case}");
    }
}

#[test]
fn the_object_of_lost_data_goes_after_its_delay_unless_its_owner_is_still_there() {
    let lost = json!({"status": {"phase": "Lost", "notBefore": START, "problem": {"fault": "Missing", "message": ""}}});
    for (data, has_owner, seconds, stays) in [
        (released(0), false, HOUR - 1, true),
        (released(0), false, HOUR, false),
        (json!({}), true, 2 * WEEK, true),
        (json!({}), false, WEEK, false),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", merged(data, lost.clone()));
        if has_owner {
            cluster.volume(json!({}));
        }
        cluster.reconcile(Kind::StoredVolume, id("a").as_str(), seconds);
        assert_eq!(!cluster.stored("a").is_null(), stays, "{has_owner} {seconds}");
    }
}

/// Reconciles a claim with its data, deletes it once its pods are gone, and returns the delay of the released data.
fn delay_after_deletion(mut cluster: Cluster, claim: &str, recorded: &str) -> Value {
    let name = format!("ns/{claim}");
    let owner = json!({"kind": "PersistentVolumeClaim", "name": claim, "uid": name});
    cluster.data("a", json!({"spec": {"owner": owner, "keepFor": recorded}}));
    cluster.reconcile(Kind::Pvc, &name, 0);
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.put(Kind::Pvc, &name, json!({"metadata": {"deletionTimestamp": START}}));
    cluster.reconcile(Kind::Pvc, &name, 0);
    assert_eq!(cluster.stored("a")["status"]["phase"], "Released");
    cluster.stored("a")["spec"]["keepFor"].clone()
}

#[test]
fn only_a_real_ephemeral_volume_skips_its_delay() {
    let named = |claim: &str| json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
    for (claim, volume, recorded, delay) in [
        ("db-0-data", json!({"name": "data", "ephemeral": {}}), "1h", "0s"),
        ("data-db-0", named("data-db-0"), "1h", "1h"),
        ("db-0-data", named("db-0-data"), "1h", "1h"),
        // The first release had taken this one for ephemeral.
        ("data-db-0", named("data-db-0"), "0s", "1h"),
    ] {
        let mut cluster = Cluster::new();
        cluster.pod("db-0", "1m", json!({"spec": {"volumes": [volume]}}));
        let owner = json!({"kind": "Pod", "name": "db-0", "uid": "ns/db-0", "controller": true});
        cluster.claim(claim, json!({"metadata": {"ownerReferences": [owner]}}));
        assert_eq!(
            delay_after_deletion(cluster, claim, recorded),
            delay,
            "{claim} {volume}"
        );
    }
}

#[test]
fn a_class_that_is_replaced_lengthens_the_delay_of_its_claims_but_never_shortens_it() {
    for (recorded, delay) in [("1m", "1h"), ("7d", "7d")] {
        let mut cluster = Cluster::new();
        cluster.claim("data", json!({}));
        assert_eq!(delay_after_deletion(cluster, "data", recorded), delay);
    }
}

#[test]
fn retain_passes_to_the_next_pv_even_if_it_is_seen_late_and_ends_only_when_that_is_set_back() {
    let mut cluster = Cluster::new();
    cluster.volume(json!({}));
    cluster.data("a", json!({}));
    let selector = json!({"matchLabels": {names::OWNER: "ns/data"}});
    cluster.claim("data", json!({"spec": {"selector": selector, "volumeName": "new"}}));
    pv(&mut cluster, "new", "ns/data", "Delete");
    pv(&mut cluster, "old", "earlier", "Retain");
    let settle = |cluster: &mut Cluster| {
        for (kind, name) in [(Kind::CorePv, "old"), (Kind::BerthVolume, "ns/data")].repeat(3) {
            cluster.reconcile(kind, name, 0);
        }
        let policy = cluster.get(Kind::CorePv, "new")["spec"]["persistentVolumeReclaimPolicy"].clone();
        json!([
            cluster.get(Kind::CorePv, "old"),
            policy,
            cluster.stored("a")["spec"]["keepFor"]
        ])
    };
    assert_eq!(settle(&mut cluster), json!([null, "Retain", "Forever"]));
    pv(&mut cluster, "new", "ns/data", "Delete");
    assert_eq!(settle(&mut cluster), json!([null, "Delete", "1h"]));
}

#[test]
fn a_claim_that_takes_data_over_keeps_its_longer_delay_unless_that_is_an_imports() {
    let ownerless = |set_aside: bool| {
        merged(
            orphaned(),
            json!({"spec": {"owner": {"uid": ""}, "setAside": set_aside}}),
        )
    };
    for (data, delay) in [
        (released(0), "Forever"),
        (ownerless(true), "Forever"),
        (ownerless(false), "1h"),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", merged(data, json!({"spec": {"keepFor": "Forever"}})));
        cluster.claim(
            "other",
            json!({"metadata": {"annotations": {names::RESTORE_FROM: id("a")}}}),
        );
        cluster.reconcile(Kind::Pvc, "ns/other", 0);
        let stored = cluster.stored("a");
        assert_eq!(
            json!([stored["status"]["phase"], stored["spec"]["keepFor"]]),
            json!(["Live", delay])
        );
    }
}

#[test]
fn a_class_that_retains_keeps_its_data_for_ever_and_a_claim_that_names_the_pv_takes_it() {
    let mut cluster = Cluster::new();
    cluster.put(
        Kind::Class,
        "berth",
        json!({"reclaimPolicy": "Retain", "parameters": {"keepFor": "0s"}}),
    );
    cluster.claim("data", merged(scheduled(), json!({"metadata": {"uid": "first"}})));
    cluster.reconcile(Kind::Pvc, "ns/data", 0);
    cluster.play_agents(0);
    cluster.reconcile(Kind::Pvc, "ns/data", 0);
    let name = cluster.data_of("first")["metadata"]["name"].clone();
    let name = name.as_str().unwrap();

    cluster.claim(
        "data",
        json!({"metadata": {"deletionTimestamp": START}, "spec": {"volumeName": "pvc-first"}}),
    );
    cluster.reconcile(Kind::Pvc, "ns/data", 1);
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.play(1);
    cluster.reconcile(Kind::CorePv, "pvc-first", WEEK);
    cluster.play(WEEK);
    let data = cluster.get(Kind::StoredVolume, name);
    assert_eq!(
        json!([data["status"]["phase"], data["spec"]["keepFor"]]),
        json!(["Released", "Forever"])
    );
    assert_eq!(
        cluster.get(Kind::CorePv, "pvc-first")["spec"]["persistentVolumeReclaimPolicy"],
        "Retain"
    );

    cluster.claim("heir", json!({"spec": {"volumeName": "pvc-first"}}));
    cluster.reconcile(Kind::Pvc, "ns/heir", WEEK);
    assert_eq!(cluster.data_of("ns/heir")["metadata"]["name"], name);
}
