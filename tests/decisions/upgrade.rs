//! What Berth 0.1.0 left in mid-move or in mid-rollback.

use crate::kit::{Cluster, after, id, merged, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::domain::data::lineage;
use serde_json::{Value, json};

/// That release marked new data with no owner in this way.
fn unowned(status: Value) -> Value {
    let spec = json!({"owner": {"uid": ""}, "setAside": true, "releasedAt": after(0)});
    json!({"spec": spec, "status": merged(json!({"phase": "Released"}), status)})
}

fn with_volume() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.volume(json!({"status": {"volumeID": id("a")}}));
    cluster
}

#[test]
fn a_move_goes_on_from_each_step_of_its_cutover() {
    let arrival = json!({"arrival": {"from": id("a"), "by": "off", "room": "0"}});
    for (case, stage, fence, copy) in [
        ("closed", "Closed", None, unowned(arrival.clone())),
        ("fenced", "Redirected", Some(id("b")), unowned(arrival.clone())),
        ("adopted", "Redirected", Some(id("b")), json!({"status": arrival})),
        ("recorded", "Redirected", Some(id("b")), json!({})),
    ] {
        let (mut cluster, store) = (with_volume(), store_of("two"));
        cluster.node("two", "100Mi");
        let departure = json!({"to": id("b"), "node": "two", "by": "off", "stage": stage});
        cluster.data(
            "a",
            json!({"status": {"departure": departure, "disk": {"movedTo": fence}}}),
        );
        let place =
            json!({"metadata": {"labels": {names::STORE: store}}, "spec": {"store": store}, "status": {"node": "two"}});
        cluster.data("b", merged(place, copy));
        let volumes = json!([{"name": "data", "from": id("a"), "to": id("b"), "store": store}]);
        let status = json!({"phase": "CuttingOver", "node": "two", "volumes": volumes});
        cluster.put(
            Kind::Move,
            "ns/off",
            json!({"spec": {"volumes": ["data"]}, "status": status}),
        );

        cluster.play(1);
        let said = cluster.says(Kind::Move, "ns/off");
        assert!(said.starts_with("Moved"), "{case}: {said}");
        assert_eq!(
            cluster.data_of("ns/data")["metadata"]["name"],
            id("b").as_str(),
            "{case}"
        );
        let old = cluster.stored("a");
        assert_eq!(
            old["spec"]["superseded"],
            json!({"by": id("b"), "moved": true}),
            "{case}"
        );
        assert!(old["status"]["departure"].is_null(), "{case}");
    }
}

#[test]
fn a_rollback_is_finished_if_it_was_switching_and_is_dropped_otherwise() {
    for (phase, current, other, other_phase) in [("Switching", "b", "a", "Released"), ("Stopped", "a", "b", "Erasing")]
    {
        let mut cluster = with_volume();
        let closed = json!({"snapshot": "snap", "pods": [], "unmounted": true});
        cluster.data("a", json!({"status": {"closed": closed}}));
        cluster.data("b", unowned(json!({"replaces": id("a")})));
        let rollback = json!({"id": "old", "phase": phase, "message": "", "leftBehind": [id("a")]});
        cluster.snapshot("snap", 0, &[("data", "a")], json!({"status": {"rollback": rollback}}));

        for _ in 0..3 {
            cluster.play(1);
            cluster.reconcile(Kind::Snapshot, "ns/snap", 1);
        }
        assert_eq!(
            cluster.data_of("ns/data")["metadata"]["name"],
            id(current).as_str(),
            "{phase}"
        );
        assert_eq!(cluster.stored(other)["status"]["phase"], other_phase, "{phase}");
        assert!(
            cluster.get(Kind::Snapshot, "ns/snap")["status"]["rollback"].is_null(),
            "{phase}"
        );
    }
}

#[test]
fn a_fence_alone_supersedes_data_only_as_a_move_of_format_1_left_it() {
    let by_restore = json!({"to": id("b"), "by": {"kind": "Restore", "name": "undo", "spec": ""}, "stage": "Fencing"});
    for (case, old, new, expected) in [
        ("a move", json!({}), json!({}), true),
        (
            "a Restore that is under way",
            json!({"status": {"outgoing": by_restore}}),
            json!({}),
            false,
        ),
        (
            "a target with another owner",
            json!({}),
            json!({"spec": {"owner": {"uid": "other"}}}),
            false,
        ),
        (
            "a fence for other data",
            json!({"status": {"disk": {"fence": id("c")}}}),
            json!({}),
            false,
        ),
    ] {
        let mut cluster = with_volume();
        cluster.data("a", merged(json!({"status": {"disk": {"fence": id("b")}}}), old));
        cluster.data("b", new);
        let [old, new] = ["a", "b"].map(|word| cluster.cache.stored_volumes.get(id(word).as_str()).unwrap());
        assert_eq!(lineage::supersedes(new, old), expected, "{case}");
    }
}
