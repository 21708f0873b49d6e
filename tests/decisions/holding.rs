//! What a declared Reservation holds as it is edited, left idle and deleted, and what its waiting pods are told.

use crate::kit::{Cluster, after, merged, orphaned, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::domain::membership;
use serde_json::{Value, json};

/// A cluster with a controller, from whose Deployment holders are made.
pub fn installed() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
    cluster
}

/// Reconciles pods and Reservations for ten seconds, and binds holders to node `one` as the scheduler would.
pub fn settle(cluster: &mut Cluster, from: i64) {
    for seconds in from..from + 10 {
        for kind in [Kind::Pod, Kind::Reservation] {
            for name in cluster.cache.table(kind).names() {
                cluster.reconcile(kind, name.as_str(), seconds);
            }
        }
        let cache = &cluster.cache;
        let holders = cache
            .reservations
            .all()
            .filter_map(|it| membership::holder_of(cache, it));
        let names: Vec<_> = holders.map(|holder| holder.meta.name.clone()).collect();
        for name in names {
            cluster.put(Kind::Pod, name.as_str(), json!({"spec": {"nodeName": "one"}}));
        }
    }
}

/// Changes to `Cluster::pod` for one that has just come through the webhook.
pub fn gated(labels: Value, seconds: i64) -> Value {
    let metadata = json!({"labels": labels, "creationTimestamp": after(seconds)});
    json!({"metadata": metadata, "spec": {"schedulingGates": [{"name": names::GATE}]}})
}

pub fn is_gated(cluster: &Cluster, pod: &str) -> bool {
    cluster.cache.pods.get(format!("ns/{pod}").as_str()).unwrap().is_gated()
}

#[track_caller]
pub fn assert_waits(cluster: &Cluster, kind: Kind, name: &str, reason: &str, words: &str) {
    let said = match kind {
        Kind::Pod | Kind::Pvc => cluster.get(kind, name)["metadata"]["annotations"][names::WAITING]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
        _ => cluster.says(kind, name),
    };
    assert!(said.starts_with(reason) && said.contains(words), "{name}: {said}");
}

/// The CPU of a Reservation's holder, in millicores.
pub fn holder_cpu(cluster: &Cluster, name: &str) -> Option<i64> {
    let holder = membership::holder_of(&cluster.cache, cluster.cache.reservations.get(name)?)?;
    Some(holder.requests.get("cpu"))
}

fn reserve(cluster: &mut Cluster, name: &str, resources: Value) {
    cluster.put(Kind::Reservation, name, json!({"spec": {"resources": resources}}));
}

fn member(seconds: i64) -> Value {
    gated(json!({names::RESERVATION: "db"}), seconds)
}

fn status(cluster: &Cluster) -> Value {
    cluster.get(Kind::Reservation, "ns/db")["status"].clone()
}

#[test]
fn a_reservation_that_fits_nowhere_holds_nothing_and_evicts_nobody_and_its_pod_comes_in_once_there_is_room() {
    let mut cluster = installed();
    cluster.pod("earlier", "600m", json!({"spec": {"nodeName": "one"}}));
    reserve(&mut cluster, "ns/db", json!({"cpu": "500m", "storage": "16Mi"}));
    cluster.pod("owner", "1m", member(0));
    settle(&mut cluster, 0);
    assert_waits(
        &cluster,
        Kind::Reservation,
        "ns/db",
        "NoRoom",
        "node one lacks cpu 100m",
    );
    assert_waits(&cluster, Kind::Pod, "ns/owner", "NoRoom", "Reservation db is not Ready");
    assert_eq!(status(&cluster)["held"], Value::Null);
    assert!(is_gated(&cluster, "owner") && cluster.get(Kind::Pod, "ns/earlier").is_object());

    cluster.remove(Kind::Pod, "ns/earlier");
    settle(&mut cluster, 10);
    assert_eq!(status(&cluster)["held"], json!({"cpu": "500m", "storage": "16Mi"}));
    assert!(!is_gated(&cluster, "owner"));
}

#[test]
fn a_reservation_and_its_holder_follow_an_edit_unless_the_growth_does_not_fit() {
    let mut cluster = installed();
    for (seconds, asked, held, reason, words) in [
        (0, 200, 200, "Held", "node one"),
        (10, 900, 900, "Held", "node one"),
        (20, 1200, 900, "NoRoom", "lacks cpu 200m"),
        (30, 400, 400, "Held", "node one"),
    ] {
        reserve(&mut cluster, "ns/db", json!({"cpu": format!("{asked}m")}));
        settle(&mut cluster, seconds);
        assert_waits(&cluster, Kind::Reservation, "ns/db", reason, words);
        assert_eq!(status(&cluster)["held"], json!({"cpu": format!("{held}m")}));
        assert_eq!(holder_cpu(&cluster, "ns/db"), Some(held));
    }
}

#[test]
fn a_pod_that_the_selector_does_not_match_stays_at_the_gate() {
    let mut cluster = installed();
    let spec = json!({"resources": {"cpu": "20m"}, "podSelector": {"matchLabels": {"app": "chosen"}}});
    cluster.put(Kind::Reservation, "ns/db", json!({"spec": spec}));
    for name in ["chosen", "other"] {
        cluster.pod(name, "1m", gated(json!({names::RESERVATION: "db", "app": name}), 0));
    }
    settle(&mut cluster, 0);
    assert_eq!(["chosen", "other"].map(|it| is_gated(&cluster, it)), [false, true]);
    assert_waits(&cluster, Kind::Pod, "ns/other", "NotSelected", "podSelector");
    cluster.put(Kind::Pod, "ns/chosen", json!({"spec": {"nodeName": "one"}}));
    settle(&mut cluster, 10);
    assert_eq!(status(&cluster)["consumers"], json!(["chosen"]));
}

#[test]
fn an_idle_reservation_keeps_only_its_storage_until_a_pod_comes() {
    let mut cluster = installed();
    let all = json!({"cpu": "50m", "storage": "16Mi"});
    let spec = json!({"resources": all, "releaseAfterIdle": "20s"});
    cluster.put(Kind::Reservation, "ns/db", json!({"spec": spec}));
    settle(&mut cluster, 0);
    assert_eq!(status(&cluster)["held"], all);
    settle(&mut cluster, 20);
    assert_waits(
        &cluster,
        Kind::Reservation,
        "ns/db",
        "Idle",
        "gave up its CPU and memory",
    );
    assert_eq!(status(&cluster)["held"], json!({"storage": "16Mi"}));
    assert_eq!(holder_cpu(&cluster, "ns/db"), None);

    cluster.node("two", "1Gi");
    cluster.pod("owner", "20m", member(30));
    settle(&mut cluster, 30);
    assert_eq!(
        [&status(&cluster)["held"], &status(&cluster)["node"]],
        [&all, &json!("one")]
    );
    assert!(!is_gated(&cluster, "owner"));
}

#[test]
fn a_pod_and_its_reservation_count_once_against_a_quota() {
    let mut cluster = installed();
    let allow = |cluster: &mut Cluster, cpu: &str| {
        cluster.put(
            Kind::Quota,
            "ns/limit",
            json!({"spec": {"hard": {"requests.cpu": cpu}}}),
        );
    };
    allow(&mut cluster, "100m");
    reserve(&mut cluster, "ns/db", json!({"cpu": "60m"}));
    settle(&mut cluster, 0);
    let owner = json!({"metadata": {"labels": {names::RESERVATION: "db"}}, "spec": {"nodeName": "one"}});
    cluster.pod("owner", "60m", owner);
    reserve(&mut cluster, "ns/rest", json!({"cpu": "40m"}));
    settle(&mut cluster, 10);
    assert_waits(&cluster, Kind::Reservation, "ns/rest", "Held", "");

    reserve(&mut cluster, "ns/extra", json!({"cpu": "10m"}));
    settle(&mut cluster, 20);
    let refusal = "requests.cpu to 110m, and ResourceQuota limit allows 100m";
    assert_waits(&cluster, Kind::Reservation, "ns/extra", "QuotaExceeded", refusal);
    allow(&mut cluster, "110m");
    settle(&mut cluster, 30);
    assert_waits(&cluster, Kind::Reservation, "ns/extra", "Held", "");
}

#[test]
fn a_deleted_reservation_keeps_only_its_storage_and_lets_pods_restart_until_its_volumes_have_gone() {
    let mut cluster = installed();
    cluster.pod("owner", "20m", member(0));
    cluster.volume(json!({"spec": {"reservation": "db"}}));
    settle(&mut cluster, 0);
    cluster.reconcile(Kind::BerthVolume, "ns/data", 9);
    for (kind, name) in [(Kind::Pod, "ns/owner"), (Kind::BerthVolume, "ns/data")] {
        assert_waits(&cluster, kind, name, "ReservationMissing", "no Reservation db");
    }
    reserve(&mut cluster, "ns/db", json!({"cpu": "50m", "storage": "32Mi"}));
    settle(&mut cluster, 10);
    assert!(!is_gated(&cluster, "owner"));
    assert_eq!(holder_cpu(&cluster, "ns/db"), Some(30));

    cluster.data("a", json!({"spec": {"reservation": "db"}}));
    cluster.put(
        Kind::Reservation,
        "ns/db",
        json!({"metadata": {"deletionTimestamp": after(20)}}),
    );
    cluster.remove(Kind::Pod, "ns/owner");
    cluster.pod("owner", "20m", member(20));
    settle(&mut cluster, 20);
    assert_waits(
        &cluster,
        Kind::Reservation,
        "ns/db",
        "InUse",
        "when these volumes are: data",
    );
    assert_eq!(status(&cluster)["held"], json!({"storage": "32Mi"}));
    assert_eq!(holder_cpu(&cluster, "ns/db"), None);
    assert!(!is_gated(&cluster, "owner"));

    let is_held_back = |cluster: &Cluster| cluster.cache.reservations.get("ns/db").unwrap().meta.has_finalizer();
    assert!(is_held_back(&cluster));
    cluster.data(
        "a",
        merged(crate::kit::released(30), json!({"spec": {"reservation": "db"}})),
    );
    settle(&mut cluster, 30);
    assert!(!is_held_back(&cluster));
}

#[test]
fn a_reservation_is_short_while_its_store_is_overcommitted() {
    let mut cluster = installed();
    reserve(&mut cluster, "ns/db", json!({"storage": "80Mi"}));
    for (seconds, usable, reason, words) in [
        (0, "100Mi", "Held", ""),
        (10, "40Mi", "Short", "less room than is promised"),
        (20, "100Mi", "Held", ""),
    ] {
        let store = store_of("one");
        cluster.put(Kind::Store, store.as_str(), json!({"status": {"usable": usable}}));
        cluster.reconcile(Kind::Store, store.as_str(), seconds);
        settle(&mut cluster, seconds);
        assert_waits(&cluster, Kind::Reservation, "ns/db", reason, words);
    }
}

#[test]
fn a_reservation_does_not_count_the_data_of_an_earlier_namespace_of_its_name() {
    for (namespace, reason) in [("earlier", "Provisioning"), ("ns", "ReservationFull")] {
        let mut cluster = installed();
        let old = json!({"spec": {"reservation": "db", "owner": {"name": "old", "namespaceUID": namespace}}});
        cluster.data("old", merged(crate::kit::released(0), old));
        reserve(&mut cluster, "ns/db", json!({"storage": "16Mi"}));
        settle(&mut cluster, 0);
        cluster.volume(json!({"spec": {"reservation": "db"}}));
        for seconds in [10, 15] {
            cluster.reconcile(Kind::BerthVolume, "ns/data", seconds);
        }
        settle(&mut cluster, 20);
        assert_waits(&cluster, Kind::BerthVolume, "ns/data", reason, "");
        assert_eq!(status(&cluster)["used"]["storage"], "16Mi", "{namespace}");
    }
}

#[test]
fn a_reservation_goes_to_its_live_data_rather_than_to_an_orphan() {
    for (live, orphan) in [("a", "b"), ("b", "a")] {
        let mut cluster = installed();
        cluster.node("two", "100Mi");
        cluster.volume(json!({}));
        cluster.data(live, json!({"spec": {"reservation": "db"}}));
        let spec = json!({"reservation": "db", "store": store_of("two"), "owner": {"name": "other", "uid": "gone"}});
        cluster.data(
            orphan,
            merged(orphaned(), json!({"spec": spec, "status": {"node": "two"}})),
        );
        reserve(&mut cluster, "ns/db", json!({"storage": "32Mi"}));
        settle(&mut cluster, 0);
        assert_eq!(status(&cluster)["node"], "one");
    }
}
