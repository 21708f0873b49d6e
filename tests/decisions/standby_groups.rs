//! Which volumes share their standbys' instants, as pods come and go. Each volume of a group must find the same one.

use crate::kit::{Cluster, after, id, mounting, store_of};
use crate::neighbours::avoiding;
use crate::standbys::in_sync;
use berth::api::names;
use berth::cache::Kind;
use berth::domain::standby;
use serde_json::json;

impl Cluster {
    fn group_of(&self, word: &str) -> Vec<&str> {
        let data = self.cache.stored_volumes.get(id(word).as_str()).unwrap();
        let group = standby::group(&self.cache, data).unwrap();
        let mut names: Vec<&str> = group.volumes.iter().map(|it| it.request.name().name()).collect();
        names.sort_unstable();
        names
    }

    fn annotate(&mut self, claim: &str, key: &str, value: &str) {
        let annotated = json!({"metadata": {"annotations": {key: value}}});
        self.put(Kind::Pvc, &format!("ns/{claim}"), annotated);
    }

    /// Gives `db-0` the Reservation `db`, and lets its stand-in hold room beside the standbys.
    fn reserve(&mut self) {
        let held = json!({"node": "one", "store": store_of("one"), "held": {"cpu": "200m"}});
        let reservation = json!({"spec": {"resources": {"cpu": "200m"}}, "status": held});
        self.put(Kind::Reservation, "ns/db", reservation);
        self.join("db-0");
        self.play(1);
        let stand_in = self.cache.reservations.all().find(|it| it.is_stand_in());
        let stand_in = stand_in.unwrap().meta.name.to_string();
        let placed = json!({"status": {"node": "two", "store": store_of("two")}});
        self.put(Kind::Reservation, &stand_in, placed);
    }

    fn join(&mut self, pod: &str) {
        let member = json!({"metadata": {"labels": {names::RESERVATION: "db"}}});
        self.put(Kind::Pod, &format!("ns/{pod}"), member);
    }
}

/// One Move has brought the claims `idle` and `other` to node `one`.
fn moved_together(on_node_loss: &str) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.agents(&["one", "two"]);
    for claim in ["idle", "other"] {
        cluster.bound_claim(claim, json!({}));
        let moved = json!([{"by": {"kind": "Move", "name": "both", "spec": "s"}, "at": after(0)}]);
        cluster.put(
            Kind::StoredVolume,
            id(claim).as_str(),
            json!({"spec": {"history": moved}}),
        );
    }
    cluster.annotate("idle", names::ON_NODE_LOSS, on_node_loss);
    cluster
}

#[test]
fn a_move_of_two_volumes_ties_them_only_for_standbys_and_while_neither_has_a_pod() {
    for (on_node_loss, has_pod, group) in [
        ("Standby", false, &["idle", "other"][..]),
        ("Standby", true, &["idle"]),
        ("Backup", false, &["idle"]),
        ("Backup", true, &["idle"]),
        ("Empty", false, &["idle"]),
    ] {
        let mut cluster = moved_together(on_node_loss);
        if has_pod {
            cluster.pod("user", "100m", mounting(&["other"]));
        }
        assert_eq!(cluster.group_of("idle"), group, "{on_node_loss} {has_pod}");
        cluster.play_on(1);
        assert_eq!(cluster.play_on(20), [], "{on_node_loss} {has_pod}");
    }
}

#[test]
fn a_volume_that_asks_for_a_standby_later_does_not_wait_for_one_that_has_its_own() {
    let mut cluster = moved_together("Standby");
    cluster.pod("user", "100m", mounting(&["other"]));
    cluster.play_on(1);
    cluster.remove(Kind::Pod, "ns/user");
    cluster.annotate("other", names::ON_NODE_LOSS, "Standby");
    cluster.play_on(20);
    assert_eq!(cluster.stored("other")["status"]["pairing"]["node"], "two");
}

#[test]
fn a_group_parts_when_the_next_pod_has_only_some_of_its_volumes() {
    for (wal_asks, standbys) in [("Standby", 2), ("Wait", 1)] {
        let mut cluster = in_sync("Standby");
        cluster.annotate("wal", names::ON_NODE_LOSS, wal_asks);
        cluster.remove(Kind::Pod, "ns/db-0");
        assert_eq!(cluster.play_on(1), []);
        cluster.pod("reader", "100m", mounting(&["wal"]));
        cluster.play_on(20);
        cluster.play_on(40);
        assert_eq!([cluster.group_of("data"), cluster.group_of("wal")], [["data"], ["wal"]]);
        assert_eq!(cluster.standbys().len(), standbys);
        assert_eq!(cluster.play_on(60), []);
    }
}

#[test]
fn a_switch_between_two_pods_takes_their_reservation_along() {
    for has_other_member in [false, true] {
        let mut cluster = in_sync("Wait");
        cluster.reserve();
        if has_other_member {
            let waiting = json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}});
            cluster.pod("cache", "100m", waiting);
            cluster.join("cache");
        }
        cluster.remove(Kind::Pod, "ns/db-0");
        assert_eq!(
            [cluster.group_of("data"), cluster.group_of("wal")],
            [["data", "wal"]; 2]
        );
        cluster.cordon("one");
        cluster.finish_switch(2);
        assert_eq!(cluster.get(Kind::Reservation, "ns/db")["status"]["node"], "two");
    }
}

#[test]
fn volumes_that_share_only_a_reservation_stay_together_while_either_has_no_pod() {
    for pod in ["ns/db-0", "ns/logger"] {
        let mut cluster = in_sync("Standby");
        cluster.node("one", "200Mi");
        cluster.node("two", "200Mi");
        cluster.reserve();
        cluster.bound_claim("logs", json!({}));
        cluster.annotate("logs", names::ON_NODE_LOSS, "Standby");
        cluster.pod("logger", "100m", mounting(&["logs"]));
        cluster.join("logger");
        cluster.play_on(2);
        assert_eq!(cluster.group_of("logs"), ["data", "logs", "wal"]);
        cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
        cluster.play_on(20);

        cluster.remove(Kind::Pod, pod);
        cluster.cordon("one");
        assert_eq!(cluster.play_on(40), [], "{pod}");
        for word in ["data", "logs", "wal"] {
            assert_eq!(cluster.group_of(word), ["data", "logs", "wal"], "{pod}");
        }
    }
}

#[test]
fn a_volume_that_joins_a_group_gets_its_standby_beside_the_others_on_a_cordoned_node() {
    for claims in [["data", "wal", "new"], ["new", "data", "wal"]] {
        let mut cluster = in_sync("Standby");
        cluster.node("one", "200Mi");
        cluster.node("two", "200Mi");
        cluster.cordon("two");
        cluster.bound_claim("new", json!({}));
        cluster.put(Kind::Pod, "ns/db-0", mounting(&claims));
        cluster.play_on(1);
        assert_eq!(cluster.stored("new")["status"]["pairing"]["node"], "two");
        assert_eq!(cluster.standbys().len(), 3);
    }
}

#[test]
fn volumes_with_no_pod_fail_over_together_from_a_store_that_is_forgotten() {
    let mut cluster = in_sync("Wait");
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.lose("one", 0);
    let forgotten = json!({"spec": {"forgotten": true}});
    cluster.put(Kind::Store, store_of("one").as_str(), forgotten);
    cluster.play(1);
    cluster.restore("back", json!({"volumes": ["data"], "from": {"standby": true}}));
    cluster.play(2);
    cluster.seal(0);
    cluster.play(3);
    assert_eq!(
        cluster.standbys().len(),
        0,
        "{}",
        cluster.says(Kind::Restore, "ns/back")
    );
}

#[test]
fn standbys_leave_a_node_that_has_come_to_bar_their_pod_and_wait_out_a_passing_taint() {
    fn taint(cluster: &mut Cluster, key: &str) {
        let taints = json!([{"key": key, "effect": "NoSchedule"}]);
        cluster.put(Kind::Node, "two", json!({"spec": {"taints": taints}}));
    }
    type Change = fn(&mut Cluster);
    let cases: [(Change, Option<&str>); 6] = [
        (|it| taint(it, "dedicated"), Some("has the taint dedicated")),
        (|it| taint(it, "node.kubernetes.io/disk-pressure"), None),
        (|it| taint(it, "eks.amazonaws.com/nodegroup"), None),
        (|it| it.pod("other", "950m", json!({"spec": {"nodeName": "two"}})), None),
        (
            |it| {
                it.put(
                    Kind::Pod,
                    "ns/db-0",
                    json!({"spec": {"nodeSelector": {"disk": "fast"}}}),
                )
            },
            Some("nodeSelector"),
        ),
        (
            |it| {
                it.put(Kind::Pod, "ns/db-0", avoiding("db", json!({})));
                let peer = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"nodeName": "two"}});
                it.pod("db-1", "100m", peer);
            },
            Some("anti-affinity"),
        ),
    ];
    for (at, (change, cause)) in cases.into_iter().enumerate() {
        let mut cluster = in_sync("Standby");
        change(&mut cluster);
        cluster.play_on(1);
        cluster.play_on(20);
        let status = cluster.stored("data")["status"]["standby"].clone();
        assert_eq!(status["node"], "two", "case {at}");
        assert!(
            status["message"].to_string().contains(cause.unwrap_or("behind\"")),
            "{status}"
        );

        cluster.node("three", "100Mi");
        cluster.put(Kind::Node, "three", json!({"metadata": {"labels": {"disk": "fast"}}}));
        cluster.play_on(40);
        cluster.play_on(620);
        assert_eq!(cluster.standbys().len(), 2, "case {at}");
        cluster.play_on(640);
        let node = if cause.is_some() { "three" } else { "two" };
        assert_eq!(cluster.stored("wal")["status"]["pairing"]["node"], node, "case {at}");
        let on_two = cluster
            .standbys()
            .into_iter()
            .filter(|it| it["status"]["node"] == "two");
        assert_eq!(on_two.count(), 2, "they stay until the next have had a round");
    }
}

#[test]
fn a_bar_that_passes_costs_no_standby() {
    for is_drained in [false, true] {
        let mut cluster = in_sync("Standby");
        cluster.node("three", "100Mi");
        cluster.put(Kind::Node, "one", json!({"spec": {"unschedulable": is_drained}}));
        for start in [0, 1000] {
            let taints = json!([{"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}]);
            cluster.put(Kind::Node, "two", json!({"spec": {"taints": taints}}));
            cluster.play_on(start);
            cluster.put(Kind::Node, "two", json!({"spec": {"taints": []}}));
            cluster.play_on(start + 20);
        }
        assert_eq!(cluster.standbys().len(), 2);
        assert_eq!(cluster.stored("data")["status"]["pairing"]["node"], "two");
    }
}

#[test]
fn the_template_of_a_workload_with_no_pod_moves_no_standby() {
    let mut cluster = in_sync("Standby");
    cluster.node("three", "100Mi");
    // Admission adds a toleration for it to each pod.
    let taints = json!([{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]);
    cluster.put(Kind::Node, "two", json!({"spec": {"taints": taints}}));
    let spec = json!({"replicas": 0, "template": mounting(&["data", "wal"])});
    cluster.put(Kind::StatefulSet, "ns/db", json!({"spec": spec}));
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.play_on(1);
    cluster.play_on(1000);
    assert_eq!(cluster.stored("data")["status"]["pairing"]["node"], "two");
}

#[test]
fn pairings_settle_when_another_workload_takes_up_the_reservation_of_volumes_with_no_pod() {
    for claim in ["cache", "logs"] {
        let mut cluster = in_sync("Standby");
        cluster.node("one", "200Mi");
        cluster.node("two", "200Mi");
        cluster.reserve();
        cluster.remove(Kind::Pod, "ns/db-0");
        cluster.bound_claim(claim, json!({}));
        cluster.annotate(claim, names::ON_NODE_LOSS, "Standby");
        cluster.pod("other", "100m", mounting(&[claim]));
        cluster.join("other");
        cluster.play_on(2);
        assert_eq!(cluster.play_on(20), [], "{claim}");
        for word in ["data", "wal", claim] {
            let paired = cluster.stored(word)["status"]["pairing"]["group"].clone();
            assert_eq!(paired.as_array().unwrap().len(), cluster.group_of(word).len(), "{word}");
        }
    }
}
