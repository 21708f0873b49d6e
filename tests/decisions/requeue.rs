//! When the scheduler is made to try a pod again.

use crate::kit::{Cluster, after, merged, mounting};
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

const UNBOUND: &str = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found";
const NO_PV: &str =
    "0/2 nodes are available: 2 node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s).";

/// The pod `db` has two bound claims, of which `data` is Berth's.
fn turned_down(message: &str) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.bound_claim("data", json!({}));
    let foreign = json!({"spec": {"storageClassName": "nfs", "volumeName": "nfs"}, "status": {"phase": "Bound"}});
    cluster.claim("foreign", foreign);
    cluster.put(Kind::CorePv, "nfs", json!({"spec": {}}));
    let condition = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": message});
    let waiting = json!({"spec": {"nodeName": null}, "status": {"phase": "Pending", "conditions": [condition]}});
    cluster.pod("db", "1m", merged(mounting(&["foreign", "data"]), waiting));
    cluster
}

fn requeued_at(cluster: &Cluster) -> Value {
    cluster.get(Kind::Pvc, "ns/data")["metadata"]["annotations"][names::REQUEUED_AT].clone()
}

#[test]
fn berths_claim_is_touched_every_ten_seconds_while_the_scheduler_has_not_seen_it_bound() {
    for message in [UNBOUND, NO_PV] {
        let mut cluster = turned_down(message);
        for (seconds, last) in [(0, None), (9, None), (10, Some(10)), (10, Some(10)), (20, Some(20))] {
            cluster.reconcile(Kind::Pod, "ns/db", seconds);
            assert_eq!(requeued_at(&cluster), json!(last.map(after)), "{message} {seconds}");
        }
    }
}

#[test]
fn nothing_is_written_for_a_pod_that_the_scheduler_is_right_about_or_that_has_no_volume_of_berths() {
    type Change = fn(&mut Cluster);
    let cases: [(&str, Change); 6] = [
        ("1 Insufficient cpu", |_| {}),
        (UNBOUND, |it| {
            it.put(Kind::Pvc, "ns/foreign", json!({"status": {"phase": "Pending"}}))
        }),
        (UNBOUND, |it| it.remove(Kind::Pvc, "ns/foreign")),
        (NO_PV, |it| it.remove(Kind::CorePv, "nfs")),
        (UNBOUND, |it| {
            it.put(Kind::Pod, "ns/db", json!({"spec": {"nodeName": "one"}}))
        }),
        (UNBOUND, |it| {
            it.put(
                Kind::CorePv,
                "pvc-ns-data",
                json!({"spec": {"csi": {"driver": "other"}}}),
            )
        }),
    ];
    for (case, (message, change)) in cases.into_iter().enumerate() {
        let mut cluster = turned_down(message);
        change(&mut cluster);
        for seconds in [0, 60] {
            assert!(cluster.reconcile(Kind::Pod, "ns/db", seconds).is_empty(), "{case}");
        }
    }
}
