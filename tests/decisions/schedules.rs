//! When a schedule takes a snapshot, of which claims, and which snapshots displace which.

use crate::kit::{Cluster, id, mounting, store_of};
use berth::cache::Kind;
use serde_json::{Value, json};

const HOUR: i64 = 3600;

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn with_class(parameters: Value) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Class, "berth", json!({"parameters": parameters}));
    cluster.bound_claim("data", json!({}));
    cluster.bound_claim("wal", json!({}));
    cluster
}

/// Reconciles both claims, and returns the volumes of each Snapshot.
fn taken_by(cluster: &mut Cluster, seconds: i64) -> Vec<String> {
    for claim in ["ns/wal", "ns/data"] {
        cluster.reconcile(Kind::Pvc, claim, seconds);
    }
    cluster
        .cache
        .snapshots
        .all()
        .map(|it| it.spec.volumes.join("+"))
        .collect()
}

#[test]
fn the_claims_of_a_pod_are_taken_once_and_at_one_instant() {
    let hourly = json!({"snapshotSchedule": "@hourly"});
    let own = |schedule: &str| annotated(json!({"berth.dev/snapshot-schedule": schedule}));
    for (case, class, on_wal, claims, expected) in [
        (
            "both by their class",
            hourly.clone(),
            json!({}),
            vec!["data", "wal"],
            vec!["data+wal"],
        ),
        (
            "one by its annotation",
            json!({}),
            own("@hourly"),
            vec!["data", "wal"],
            vec!["data+wal"],
        ),
        (
            "one that opts out",
            hourly.clone(),
            own("Never"),
            vec!["data", "wal"],
            vec!["data"],
        ),
        (
            "of different pods",
            hourly,
            json!({}),
            vec!["data"],
            vec!["data", "wal"],
        ),
    ] {
        let mut cluster = with_class(class);
        cluster.bound_claim("wal", on_wal);
        cluster.pod("db", "1m", mounting(&claims));
        assert_eq!(taken_by(&mut cluster, HOUR), expected, "{case}");
    }
}

#[test]
fn claims_stay_together_while_their_pod_is_away() {
    let mut cluster = with_class(json!({"snapshotSchedule": "@hourly"}));
    let scheduled = annotated(json!({"berth.dev/scheduled-for": "data"}));
    cluster.snapshot("last", 0, &[("data", "data"), ("wal", "wal")], scheduled);
    assert_eq!(taken_by(&mut cluster, HOUR), ["data+wal", "data+wal"]);
}

#[test]
fn a_claim_that_is_gone_or_whose_disk_is_away_does_not_stop_the_schedule_of_another() {
    let is_away = |cluster: &mut Cluster| {
        let elsewhere = json!({"spec": {"store": store_of("unplugged")}});
        cluster.put(Kind::StoredVolume, id("wal").as_str(), elsewhere);
    };
    let is_gone = |cluster: &mut Cluster| cluster.remove(Kind::Pvc, "ns/wal");
    for mishap in [&is_away as &dyn Fn(&mut Cluster), &is_gone] {
        let mut cluster = with_class(json!({}));
        cluster.bound_claim("data", annotated(json!({"berth.dev/snapshot-schedule": "@hourly"})));
        cluster.pod("db", "1m", mounting(&["data", "wal"]));
        assert_eq!(taken_by(&mut cluster, HOUR), ["data+wal"]);
        mishap(&mut cluster);
        taken_by(&mut cluster, 2 * HOUR);
        assert_eq!(taken_by(&mut cluster, 2 * HOUR), ["data"]);
    }
}

#[test]
fn a_schedule_goes_by_its_time_zone() {
    // The cluster starts at 08:00 UTC in January, which is 09:00 in Berlin.
    for (zone, due) in [("Europe/Berlin", HOUR), ("", 2 * HOUR)] {
        let mut cluster = with_class(json!({}));
        let own = json!({"berth.dev/snapshot-schedule": "0 10 * * *", "berth.dev/snapshot-time-zone": zone});
        cluster.bound_claim("data", annotated(own));
        assert!(taken_by(&mut cluster, due - 1).is_empty(), "{zone}");
        assert_eq!(taken_by(&mut cluster, due), ["data"], "{zone}");
    }
}

#[test]
fn only_snapshots_of_the_same_data_displace_one() {
    let (real, empty) = (vec![("data", "real")], vec![("data", "empty")]);
    let with_wal = |wal: &'static str| vec![("data", "real"), ("wal", wal)];
    for (case, oldest_first, expected) in [
        ("the same", vec![real.clone(), real.clone()], vec!["1"]),
        ("a later volume", vec![real, empty.clone(), empty], vec!["0", "2"]),
        (
            "a later one beside it",
            vec![with_wal("old"), with_wal("new")],
            vec!["0", "1"],
        ),
    ] {
        let mut cluster = with_class(json!({"snapshotSchedule": "@yearly", "snapshotsKept": "1"}));
        for (at, volumes) in oldest_first.iter().enumerate() {
            let scheduled = annotated(json!({"berth.dev/scheduled-for": "data"}));
            cluster.snapshot(&at.to_string(), at as i64, volumes, scheduled);
        }
        cluster.reconcile(Kind::Pvc, "ns/data", 10);
        let left: Vec<&str> = cluster.cache.snapshots.all().map(|it| it.meta.name.name()).collect();
        assert_eq!(left, expected, "{case}");
    }
}
