//! A drain ends only when the loss of its node's disks would cost no volume with a standby anything.

use crate::kit::{Cluster, id};
use crate::standbys::in_sync;
use berth::api::names;
use berth::cache::Kind;
use berth::domain::standby::drain;
use berth::webhook::drain_lock::admit_eviction;
use serde_json::{Value, json};

impl Cluster {
    pub fn cordon(&mut self, node: &str) {
        self.put(Kind::Node, node, json!({"spec": {"unschedulable": true}}));
    }

    fn may_drain(&self, node: &str) -> bool {
        admit_eviction(&self.cache, &drain::lock_name(&self.cache, node)).is_ok()
    }

    fn drain_waits(&self, node: &str) -> String {
        drain::waits(&self.cache, self.cache.nodes.get(node).unwrap()).join("\n")
    }

    /// The node's lock, once that has been reconciled.
    fn lock_of(&mut self, node: &str, seconds: i64) -> Value {
        self.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
        self.reconcile(Kind::Node, node, seconds);
        self.get(Kind::Pod, drain::lock_name(&self.cache, node).as_str())
    }

    fn evict_lock(&mut self, node: &str) {
        self.remove(Kind::Pod, drain::lock_name(&self.cache, node).as_str());
    }

    pub fn finish_switch(&mut self, seconds: i64) {
        self.play(seconds);
        self.seal(0);
        self.play(seconds + 1);
        let waits = self.drain_waits("one");
        assert!(waits.contains("ns/data: its cutover is about to end"), "{waits}");
        for claim in ["data", "wal"] {
            let handle = self.data_of(&format!("ns/{claim}"))["metadata"]["name"].clone();
            let rebound = json!({"spec": {"csi": {"volumeHandle": handle}}});
            self.put(Kind::CorePv, &format!("pvc-ns-{claim}"), rebound);
        }
        self.play(seconds + 1);
    }
}

#[test]
fn only_nodes_with_a_primary_or_a_standby_have_a_lock() {
    let mut cluster = in_sync("Wait");
    cluster.node("three", "100Mi");
    for node in ["one", "two"] {
        assert_eq!(cluster.lock_of(node, 0)["spec"]["nodeName"], node);
        assert!(!cluster.may_drain(node));
    }
    assert_eq!(cluster.lock_of("three", 0), Value::Null);

    let never = json!({"metadata": {"annotations": {names::STANDBY_EVERY: "Never"}}});
    cluster.put(Kind::Pvc, "ns/data", never);
    cluster.play_on(1);
    assert_eq!(
        ["one", "two"].map(|node| cluster.lock_of(node, 20)),
        [(); 2].map(|()| Value::Null)
    );
}

#[test]
fn a_lock_that_has_failed_is_made_again_after_a_while() {
    let mut cluster = in_sync("Wait");
    cluster.lock_of("one", 0);
    let name = drain::lock_name(&cluster.cache, "one");
    cluster.put(Kind::Pod, name.as_str(), json!({"status": {"phase": "Failed"}}));
    assert_eq!(cluster.lock_of("one", 59)["status"]["phase"], "Failed");
    cluster.cordon("one");
    assert_eq!(cluster.lock_of("one", 60)["status"]["phase"], "Failed");
    cluster.put(Kind::Node, "one", json!({"spec": {"unschedulable": false}}));
    assert_eq!(cluster.lock_of("one", 60), Value::Null);
    assert_eq!(cluster.lock_of("one", 60)["spec"]["nodeName"], "one");
}

#[test]
fn a_drain_of_the_primary_s_node_ends_once_the_volumes_have_changed_places_though_no_pod_waits() {
    let mut cluster = in_sync("Wait");
    cluster.cordon("one");
    cluster.play(1);
    assert!(cluster.drain_waits("one").contains("once its pods have left"));
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.play(2);
    assert!(!cluster.may_drain("one"));
    assert!(cluster.drain_waits("one").contains("ns/wal: Move switch-"));
    cluster.finish_switch(3);
    assert_eq!(cluster.node_of_data("data"), "two");
    assert!(cluster.may_drain("one"));

    // The next node is drained before another standby is there.
    cluster.lock_of("two", 4);
    cluster.cordon("two");
    assert!(cluster.drain_waits("two").contains("ns/data: it needs a standby"));
    assert!(!cluster.may_drain("two"));
}

#[test]
fn a_standby_s_node_may_be_drained_only_while_its_primary_stays() {
    type Change = fn(&mut Cluster);
    let cases: [(Change, bool); 6] = [
        (|_| {}, true),
        (|it| it.cordon("one"), false),
        (|it| it.lose("one", 0), false),
        (|it| it.remove(Kind::Node, "one"), false),
        (|it| it.remove(Kind::StoredVolume, id("wal").as_str()), false),
        (
            |it| it.change_standbys(json!({"status": {"report": {"silentSince": crate::kit::after(0)}}})),
            false,
        ),
    ];
    for (at, (change, may_drain)) in cases.into_iter().enumerate() {
        let mut cluster = in_sync("Wait");
        cluster.lock_of("two", 0);
        cluster.cordon("two");
        change(&mut cluster);
        assert_eq!(cluster.may_drain("two"), may_drain, "case {at}");
        cluster.evict_lock("two");
        assert_eq!(cluster.lock_of("two", 1).is_null(), may_drain, "case {at}");
    }
}

#[test]
fn when_all_the_old_nodes_are_closed_at_once_a_new_one_gets_the_standbys_before_either_may_go() {
    let of_eks = json!({"taints": [{"key": "eks.amazonaws.com/nodegroup", "effect": "NoSchedule"}]});
    for closed in [json!({"unschedulable": true}), of_eks] {
        let mut cluster = in_sync("Wait");
        for node in ["one", "two"] {
            cluster.put(Kind::Node, node, json!({"spec": closed}));
        }
        cluster.remove(Kind::Pod, "ns/db-0");
        cluster.play_on(1);
        let pairing = &cluster.stored("data")["status"]["pairing"];
        assert_eq!(
            (&pairing["node"], &pairing["waivesLease"]),
            (&json!("two"), &json!(true))
        );
        assert_eq!([cluster.may_drain("one"), cluster.may_drain("two")], [false; 2]);

        cluster.node("three", "100Mi");
        cluster.agents(&["three"]);
        cluster.play_on(20);
        assert_eq!(cluster.standbys().len(), 4);
        assert_eq!([cluster.may_drain("one"), cluster.may_drain("two")], [false; 2]);
        cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
        assert_eq!([cluster.may_drain("one"), cluster.may_drain("two")], [false, true]);
        cluster.finish_switch(40);
        assert_eq!(cluster.node_of_data("wal"), "three");
        assert_eq!([cluster.may_drain("one"), cluster.may_drain("two")], [true; 2]);
    }
}

#[test]
fn a_pod_that_no_drain_removes_needs_only_a_standby_in_sync() {
    let mut cluster = in_sync("Standby");
    cluster.put(
        Kind::Pod,
        "ns/db-0",
        json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
    );
    cluster.cordon("one");
    assert!(cluster.may_drain("one"));
    cluster.change_standbys(json!({"status": {"report": {"lag": "10m"}}}));
    assert!(!cluster.may_drain("one"));
}

/// A switch from node `one` that has no pod to wait for.
fn switching() -> Cluster {
    let mut cluster = in_sync("Wait");
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.cordon("one");
    cluster
}

#[test]
fn volumes_that_switch_with_no_pod_get_their_next_standbys_together() {
    let mut cluster = switching();
    cluster.node("three", "100Mi");
    cluster.finish_switch(1);
    cluster.play_on(3);
    for claim in ["ns/data", "ns/wal"] {
        let pairing = &cluster.data_of(claim)["status"]["pairing"];
        assert_eq!(
            (&pairing["node"], pairing["group"].as_array().map(Vec::len)),
            (&json!("three"), Some(2))
        );
    }
}

#[test]
fn a_standby_that_is_taking_over_holds_its_own_node_though_its_primary_stays() {
    let mut cluster = switching();
    cluster.play(1);
    cluster.put(Kind::Node, "one", json!({"spec": {"unschedulable": false}}));
    cluster.cordon("two");
    assert!(
        cluster
            .drain_waits("two")
            .contains("ns/data: its copy here is taking over")
    );
}

#[test]
fn a_switch_that_has_not_begun_is_called_off_when_either_node_changes_its_mind() {
    for (node, is_cordoned) in [("one", false), ("two", true)] {
        let mut cluster = switching();
        cluster.change_standbys(json!({"status": {"report": {"isInterrupted": true}}}));
        cluster.play(1);
        assert_eq!(cluster.cache.moves.all().count(), 1);
        cluster.put(Kind::Node, node, json!({"spec": {"unschedulable": is_cordoned}}));
        cluster.play(2);
        assert!(cluster.cache.moves.all().all(|it| it.meta.deleted.is_some()), "{node}");
    }
}

#[test]
fn a_drain_waits_for_the_snapshots_that_follow_a_switch() {
    let mut cluster = switching();
    cluster.snapshot("snap", 0, &[("data", "data")], json!({}));
    cluster.lock_of("one", 0);
    cluster.evict_lock("one");
    cluster.finish_switch(1);
    assert!(
        cluster
            .drain_waits("one")
            .starts_with("ns/snap: this Snapshot is following")
    );
    assert_eq!(cluster.lock_of("one", 3)["spec"]["nodeName"], "one");
    cluster.put(
        Kind::StoredVolume,
        id("snap/data").as_str(),
        json!({"status": {"follows": false}}),
    );
    assert!(cluster.may_drain("one"));
}

#[test]
fn a_standby_that_is_left_on_a_closed_node_is_taken_up_again_only_if_no_node_is_open() {
    for (has_spare, node) in [(true, "four"), (false, "two")] {
        let mut cluster = switching();
        cluster.cordon("two");
        cluster.node("three", "100Mi");
        cluster.agents(&["three"]);
        cluster.play(1);
        if has_spare {
            cluster.node("four", "100Mi");
        }
        cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
        cluster.finish_switch(2);
        assert_eq!(cluster.data_of("ns/data")["status"]["pairing"]["node"], node);
    }
}

#[test]
fn a_standby_leaves_a_node_that_could_no_longer_run_its_pod_when_a_drain_needs_it() {
    type Change = fn(&mut Cluster);
    let cases: [(Change, &str); 2] = [
        (
            |it| it.pod("other", "950m", json!({"spec": {"nodeName": "two"}})),
            "node two lacks",
        ),
        (
            |it| {
                let taints = json!([{"key": "dedicated", "effect": "NoSchedule"}]);
                it.put(Kind::Node, "two", json!({"spec": {"taints": taints}}));
            },
            "dedicated",
        ),
    ];
    for (change, cause) in cases {
        let mut cluster = in_sync("Wait");
        change(&mut cluster);
        cluster.cordon("one");
        let next = json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}});
        cluster.put(Kind::Pod, "ns/db-0", next);
        cluster.play_on(20);
        cluster.play_on(40);
        assert!(
            cluster.drain_waits("one").contains(cause),
            "{}",
            cluster.drain_waits("one")
        );
        assert_eq!(cluster.stored("data")["status"]["pairing"]["node"], "two");

        cluster.node("three", "100Mi");
        cluster.agents(&["three"]);
        cluster.play_on(60);
        cluster.play_on(90);
        cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
        cluster.remove(Kind::Pod, "ns/db-0");
        cluster.play(110);
        cluster.seal(0);
        cluster.play(111);
        assert_eq!(cluster.node_of_data("wal"), "three", "{}", cluster.drain_waits("one"));
    }
}

#[test]
fn a_snapshot_that_does_not_fit_beside_its_volume_leaves_a_drained_node_for_an_open_one() {
    let mut cluster = switching();
    cluster.snapshot("snap", 0, &[("data", "data")], json!({}));
    cluster.finish_switch(1);
    let large = json!({"status": {"disk": {"taken": {"held": "80Mi", "heldTogether": "80Mi"}}}});
    cluster.put(Kind::StoredVolume, id("snap/data").as_str(), large);
    let copies = |cluster: &mut Cluster| -> Vec<String> {
        cluster.reconcile(Kind::Snapshot, "ns/snap", 3);
        let all = cluster.cache.stored_volumes.all();
        let copies = all.filter(|it| it.attributes().is_snapshot() && it.id != id("snap/data"));
        copies.map(|it| it.status.node.clone()).collect()
    };
    cluster.node("one", "1Gi");
    cluster.node("three", "1Gi");
    cluster.agents(&["three"]);
    cluster.cordon("three");
    assert_eq!(copies(&mut cluster), [""; 0]);
    cluster.put(Kind::Node, "three", json!({"spec": {"unschedulable": false}}));
    assert_eq!(copies(&mut cluster), ["three"]);
    assert!(cluster.drain_waits("three").contains("this Snapshot is following"));
}

#[test]
fn a_drain_does_not_wait_for_a_snapshot_whose_data_is_missing() {
    let mut cluster = switching();
    cluster.snapshot("snap", 0, &[("data", "data")], json!({}));
    cluster.finish_switch(1);
    assert!(!cluster.may_drain("one"));
    let missing = json!({"status": {"problem": {"fault": "Missing", "message": "it is gone"}}});
    cluster.put(Kind::StoredVolume, id("snap/data").as_str(), missing);
    assert!(cluster.may_drain("one"));
}
