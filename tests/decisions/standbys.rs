//! Who gets a standby and where, when it takes over, and when it is kept.

use crate::disk::{reconcile, record, with_facts};
use crate::holding::gated;
use crate::kit::{Cluster, after, id, merged, mounting, released, store_of};
use berth::agent::standby::report::{Lag, Pulse};
use berth::agent::volume::access;
use berth::agent::volume::reconcile::DiskAction;
use berth::api::names;
use berth::cache::{Kind, Name};
use berth::runtime::Write;
use berth::storage::Entry;
use berth::types::Delay;
use serde_json::{Value, json};
use std::time::Duration;

impl Cluster {
    pub fn standbys(&self) -> Vec<Value> {
        let all = self
            .cache
            .stored_volumes
            .all()
            .filter(|data| data.is_standby() && data.exists());
        all.map(|data| self.get(Kind::StoredVolume, data.id.as_str())).collect()
    }

    pub fn change_standbys(&mut self, changes: Value) {
        for standby in self.standbys() {
            self.put(
                Kind::StoredVolume,
                standby["metadata"]["name"].as_str().unwrap(),
                changes.clone(),
            );
        }
    }

    /// Their agents seal the standbys as they are asked to.
    pub fn seal(&mut self, seconds: i64) {
        for standby in self.standbys().iter().filter(|it| it["status"]["seal"].is_object()) {
            let sealed = json!({"request": standby["status"]["seal"]["id"], "at": after(seconds)});
            let name = standby["metadata"]["name"].as_str().unwrap();
            self.put(
                Kind::StoredVolume,
                name,
                json!({"status": {"disk": {"sealed": sealed}}}),
            );
        }
    }

    /// Long enough for what is told only if it lasts.
    pub fn play_on(&mut self, seconds: i64) -> Vec<Write> {
        [self.play(seconds), self.play(seconds + 11)].concat()
    }

    fn state_of(&self, word: &str) -> String {
        let status = &self.stored(word)["status"]["standby"];
        format!(
            "{}: {}",
            status["reason"].as_str().unwrap_or(""),
            status["message"].as_str().unwrap_or("")
        )
    }

    pub fn lose(&mut self, node: &str, since: i64) {
        let down = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": after(since)}]);
        self.put(Kind::Node, node, json!({"status": {"conditions": down}}));
    }

    fn go_silent(&mut self, lag: &str) {
        self.lose("one", 0);
        self.change_standbys(json!({"status": {"report": {"lag": lag, "silentSince": after(0)}}}));
    }

    pub fn node_of_data(&self, claim: &str) -> Value {
        self.data_of(&format!("ns/{claim}"))["status"]["node"].clone()
    }
}

fn of_set(claims: &[&str]) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true});
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    merged(
        mounting(claims),
        json!({"metadata": {"ownerReferences": [owner]}, "status": ready}),
    )
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// The pod `db-0` on node `one`, with the claims `data` and `wal`. The first has these annotations.
fn database(annotations: Value) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.agents(&["one", "two"]);
    cluster.bound_claim("data", annotated(annotations));
    cluster.bound_claim("wal", json!({}));
    cluster.pod("db-0", "100m", of_set(&["data", "wal"]));
    cluster
}

pub fn in_sync(on_node_loss: &str) -> Cluster {
    let mut cluster = database(json!({names::STANDBY_EVERY: "10s", names::ON_NODE_LOSS: on_node_loss}));
    cluster.play(0);
    cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
    for word in ["data", "wal"] {
        cluster.put(
            Kind::StoredVolume,
            id(word).as_str(),
            json!({"status": {"leased": true}}),
        );
    }
    cluster.play(0);
    cluster
}

#[test]
fn all_the_volumes_of_a_pod_get_standbys_on_one_other_node_and_then_cost_no_write() {
    let mut cluster = in_sync("Wait");
    let nodes: Vec<Value> = cluster
        .standbys()
        .iter()
        .map(|it| it["status"]["node"].clone())
        .collect();
    assert_eq!(nodes, ["two", "two"]);
    assert_eq!(
        cluster.stored("data")["status"]["pairing"]["group"],
        cluster.stored("wal")["status"]["pairing"]["group"]
    );
    assert_eq!(
        cluster.state_of("wal"),
        "InSync: its standby on two is at most 20s behind"
    );
    assert_eq!(cluster.play(100), []);
}

#[test]
fn a_standby_goes_to_another_zone_if_there_is_one() {
    for other in ["two", "three"] {
        let mut cluster = database(json!({names::ON_NODE_LOSS: "standby"}));
        cluster.node("three", "100Mi");
        for node in ["one", "two", "three"] {
            let zone = if node == other { "b" } else { "a" };
            cluster.put(Kind::Node, node, json!({"metadata": {"labels": {names::ZONE: zone}}}));
        }
        cluster.play(0);
        assert_eq!(cluster.standbys()[0]["status"]["node"], other);
    }
}

#[test]
fn a_volume_that_can_have_no_standby_says_why() {
    type Change = fn(&mut Cluster);
    let cases: [(Value, Change, &str); 7] = [
        (
            json!({names::STANDBY_EVERY: "10"}),
            |_| (),
            "berth.dev/standby-every: \"10\" is not a duration",
        ),
        (json!({names::STANDBY_EVERY: "0s"}), |_| (), "it must be from 1s to 1d"),
        (
            json!({names::NODE_LOSS_AFTER: "5s"}),
            |_| (),
            "it must be from 15s to 30d",
        ),
        (
            json!({names::ON_NODE_LOSS: "Empty"}),
            |_| (),
            "would start empty when its node is lost",
        ),
        (json!({}), |it| it.node("two", "60Mi"), "a standby takes twice its size"),
        (
            json!({}),
            |it| it.node("one", "60Mi"),
            "each round is set aside on its own store first",
        ),
        (json!({}), |it| it.remove(Kind::Node, "two"), "there is no other node"),
    ];
    for (annotations, change, says) in cases {
        let mut cluster = database(merged(json!({names::STANDBY_EVERY: "10s"}), annotations));
        change(&mut cluster);
        cluster.play_on(0);
        let state = cluster.state_of("data");
        assert!(state.starts_with("NoStandby") && state.contains(says), "{state}");
        assert_eq!(cluster.standbys().len(), 0, "{says}");
    }
}

#[test]
fn standbys_are_promoted_only_once_all_are_sealed_and_the_old_data_is_kept() {
    let mut cluster = in_sync("Standby");
    cluster.go_silent("12s");
    cluster.play(1);
    assert!(
        cluster
            .standbys()
            .iter()
            .all(|it| it["status"]["seal"]["after"] == "LeaseEnd")
    );
    assert_eq!(cluster.stored("wal")["status"]["revocation"]["by"]["kind"], "Restore");
    assert!(cluster.get(Kind::Pod, "ns/db-0").is_object());
    cluster.change_standbys(json!({"status": {"disk": {"sealed": {"request": "an earlier one", "at": after(0)}}}}));
    cluster.play(2);
    assert_eq!(cluster.node_of_data("data"), "one");

    cluster.seal(0);
    cluster.cache.listed_at.insert(Kind::StoredVolume, after(2));
    cluster.play(10);
    assert_eq!(cluster.node_of_data("data"), "one", "etcd may just have gone back");
    cluster.play(11);
    assert_eq!(
        [cluster.node_of_data("data"), cluster.node_of_data("wal")],
        ["two", "two"]
    );
    let old = cluster.stored("data");
    assert_eq!([&old["status"]["phase"], &old["spec"]["keepFor"]], ["Released", "3d"]);
    assert_eq!(cluster.get(Kind::Pod, "ns/db-0"), Value::Null);
}

#[test]
fn a_loss_makes_one_restore_in_whatever_order_the_standbys_tell_of_it() {
    for order in [[0, 1], [1, 0]] {
        let mut cluster = in_sync("Standby");
        cluster.lose("one", 0);
        let standbys = cluster.standbys();
        for (seconds, index) in (0..).zip(order) {
            let silent = json!({"status": {"report": {"silentSince": after(seconds)}}});
            let name = standbys[index]["metadata"]["name"].as_str().unwrap();
            cluster.put(Kind::StoredVolume, name, silent);
            cluster.play(seconds + 1);
        }
        let are_over = |cluster: &Cluster| Vec::from_iter(cluster.cache.restores.all().map(|it| it.status.is_over()));
        assert_eq!(are_over(&cluster), [false], "{order:?}");
        cluster.change_standbys(json!({"status": {"report": {"silentSince": after(3)}}}));
        cluster.play(4);
        assert_eq!(are_over(&cluster), [false], "{order:?}, and again");
    }
}

#[test]
fn a_failover_does_not_begin_unasked_where_it_could_do_harm() {
    type Change = fn(&mut Cluster);
    let most_are_lost: Change = |cluster| {
        cluster.node("three", "100Mi");
        cluster.lose("three", 0);
    };
    let resigned: Change = |it| {
        it.put(
            Kind::StoredVolume,
            id("wal").as_str(),
            json!({"status": {"leased": null}}),
        )
    };
    let cases: [(&str, &str, Change, &str); 4] = [
        ("Wait", "12s", |_| (), "its onNodeLoss is Wait"),
        ("Standby", "6m", |_| (), "is 6m behind, which is too far"),
        ("Standby", "12s", most_are_lost, "so are 2 of the 3 nodes with stores"),
        ("Standby", "12s", resigned, "had handed its lease back"),
    ];
    for (on_node_loss, lag, change, says) in cases {
        let mut cluster = in_sync(on_node_loss);
        cluster.go_silent(lag);
        change(&mut cluster);
        cluster.play_on(1);
        let of_restore = cluster.cache.restores.all().map(|it| it.status.message().to_owned());
        let state = of_restore.fold(cluster.state_of("data"), |all, more| all + &more);
        assert!(state.contains(says), "{state}");
        assert_eq!(cluster.stored("data")["status"]["revocation"], Value::Null, "{says}");
    }
}

#[test]
fn an_admin_s_word_that_the_node_is_off_skips_the_wait_and_the_lease() {
    let mut cluster = in_sync("Standby");
    cluster.put(
        Kind::StoredVolume,
        id("wal").as_str(),
        json!({"status": {"leased": null}}),
    );
    cluster.lose("one", 0);
    cluster.play(1);
    assert_eq!(cluster.cache.restores.all().count(), 0);
    let taint = json!([{"key": names::OUT_OF_SERVICE, "effect": "NoExecute"}]);
    cluster.put(Kind::Node, "one", json!({"spec": {"taints": taint}}));
    cluster.play(2);
    cluster.seal(0);
    cluster.play(3);
    assert_eq!(cluster.node_of_data("wal"), "two");
}

#[test]
fn a_primary_that_answers_gets_its_lease_back_once_its_standby_is_unsealed() {
    let mut cluster = in_sync("Standby");
    cluster.go_silent("12s");
    cluster.play(1);
    cluster.seal(0);
    cluster.node("one", "100Mi");
    cluster.play_agents(2);
    cluster.play(2);
    let restore = cluster.cache.restores.all().next().unwrap();
    assert!(
        restore.status.message().starts_with("the agent on one has answered"),
        "{}",
        restore.status.message()
    );
    assert!(cluster.stored("data")["status"]["revocation"].is_object());
    cluster.change_standbys(json!({"status": {"disk": {"sealed": null}}}));
    cluster.play(3);
    assert_eq!(cluster.stored("data")["status"]["revocation"], Value::Null);
    assert_eq!(cluster.node_of_data("data"), "one");
}

#[test]
fn standbys_of_different_instants_are_not_promoted() {
    let mut cluster = in_sync("Standby");
    cluster.go_silent("12s");
    cluster.play(1);
    cluster.seal(0);
    let first = cluster.standbys()[0]["metadata"]["name"].clone();
    cluster.put(
        Kind::StoredVolume,
        first.as_str().unwrap(),
        json!({"status": {"disk": {"sealed": {"at": after(9)}}}}),
    );
    cluster.play(2);
    assert_eq!(
        [cluster.node_of_data("data"), cluster.node_of_data("wal")],
        ["one", "one"]
    );
}

#[test]
fn a_drain_switches_to_the_standbys_once_the_pod_has_left_and_only_after_their_last_round() {
    let mut cluster = in_sync("Wait");
    cluster.put(Kind::Node, "one", json!({"spec": {"unschedulable": true}}));
    assert_eq!(cluster.play(1), []);
    cluster.put(
        Kind::Pod,
        "ns/db-0",
        json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}}),
    );
    cluster.play(2);
    assert!(
        cluster
            .standbys()
            .iter()
            .all(|it| it["status"]["seal"]["after"] == "LastRound")
    );
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster.play(3);
    assert!(cluster.stored("data")["status"]["disk"]["fence"].is_string());
    assert_eq!(cluster.node_of_data("data"), "one");
    cluster.seal(0);
    cluster.play(4);
    assert_eq!(cluster.node_of_data("wal"), "two");
    assert_eq!(cluster.stored("wal")["spec"]["superseded"]["moved"], true);
}

#[test]
fn a_standby_is_erased_only_once_its_primary_has_been_seen_whole() {
    type Change = fn(&mut Cluster);
    let turn_off: Change = |it| it.put(Kind::Pvc, "ns/data", annotated(json!({names::STANDBY_EVERY: "Never"})));
    let delete: Change = |cluster| {
        for word in ["data", "wal"] {
            cluster.put(Kind::StoredVolume, id(word).as_str(), released(0));
            cluster.put(
                Kind::StoredVolume,
                id(word).as_str(),
                json!({"status": {"pairing": null}}),
            );
        }
    };
    let vanish: Change = |it| {
        ["data", "wal"]
            .into_iter()
            .for_each(|word| it.remove(Kind::StoredVolume, id(word).as_str()))
    };
    let rebuild: Change = |cluster| {
        for word in ["data", "wal"] {
            cluster.remove(Kind::Pvc, &format!("ns/{word}"));
            let found = json!({"status": {"phase": "Orphaned", "pairing": null}});
            cluster.put(Kind::StoredVolume, id(word).as_str(), found);
        }
    };
    for (change, is_node_lost, left) in [
        (turn_off, false, 0),
        (turn_off, true, 2),
        (delete, false, 0),
        (delete, true, 2),
        (vanish, false, 2),
        (rebuild, false, 2),
    ] {
        let mut cluster = in_sync("Standby");
        if is_node_lost {
            cluster.lose("one", 0);
        }
        change(&mut cluster);
        cluster.play_on(1);
        assert_eq!(cluster.standbys().len(), left);
    }
}

#[test]
fn a_standby_whose_node_stays_down_is_replaced_and_goes_once_the_next_is_whole() {
    let mut cluster = in_sync("Standby");
    cluster.node("three", "100Mi");
    cluster.lose("two", 0);
    cluster.play(599);
    assert_eq!(cluster.standbys().len(), 2);
    cluster.play_on(600);
    assert_eq!(cluster.standbys().len(), 4);
    cluster.change_standbys(json!({"status": {"report": {"lag": "20s"}}}));
    cluster.play_on(700);
    let nodes: Vec<Value> = cluster
        .standbys()
        .iter()
        .map(|it| it["status"]["node"].clone())
        .collect();
    assert_eq!(nodes, ["three", "three"]);
}

#[test]
fn a_claim_whose_standby_is_all_that_is_left_does_not_start_empty() {
    let mut cluster = in_sync("Standby");
    cluster.remove(Kind::StoredVolume, id("data").as_str());
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.claim(
        "data",
        merged(crate::kit::scheduled(), json!({"metadata": {"uid": "again"}})),
    );
    cluster.reconcile(Kind::Pvc, "ns/data", 10);
    assert!(
        cluster.wait_of("ns/data").contains("berth failover data"),
        "{}",
        cluster.wait_of("ns/data")
    );
    cluster.restore("back", json!({"volumes": ["data"], "from": {"standby": true}}));
    cluster.play(11);
    cluster.seal(0);
    cluster.play(12);
    assert_eq!(cluster.data_of("again")["status"]["node"], "two");
}

#[test]
fn a_request_to_seal_leaves_the_order_of_a_group_as_it_is() {
    for named in ["data", "wal"] {
        let mut cluster = in_sync("Wait");
        let groups = |cluster: &Cluster| -> Vec<Value> {
            cluster
                .standbys()
                .iter()
                .map(|it| it["status"]["pairing"]["group"].clone())
                .collect()
        };
        let before = groups(&cluster);
        cluster.remove(Kind::Pod, "ns/db-0");
        cluster.restore("switch", json!({"volumes": [named], "from": {"standby": true}}));
        cluster.play(1);
        assert_eq!(cluster.standbys()[0]["status"]["seal"]["after"], "LastRound");
        assert_eq!(groups(&cluster), before);
    }
}

#[test]
fn no_pod_is_stopped_for_a_standby_whose_stream_is_broken() {
    let mut cluster = in_sync("Wait");
    cluster.change_standbys(json!({"status": {"report": {"isInterrupted": true, "problem": "no route"}}}));
    cluster.restore("switch", json!({"volumes": ["data"], "from": {"standby": true}}));
    cluster.play(1);
    let message = cluster.cache.restores.all().next().unwrap().status.message();
    assert_eq!(message, "the standby of data has to catch up: no route");
}

#[test]
fn a_standby_follows_its_primary_s_disk_to_another_node() {
    let mut cluster = in_sync("Wait");
    cluster.go_silent("12s");
    cluster.play(1);
    cluster.node("three", "100Mi");
    let lease_of = |node: &str| format!("berth-system/{}", names::agent_lease(node));
    let report = cluster.get(Kind::Lease, &lease_of("one"))["metadata"]["annotations"].clone();
    cluster.put(Kind::Lease, &lease_of("three"), annotated(report));
    let there = json!({"status": {"node": "three"}});
    cluster.put(Kind::Store, store_of("one").as_str(), there.clone());
    for word in ["data", "wal"] {
        cluster.put(Kind::StoredVolume, id(word).as_str(), there.clone());
    }
    cluster.play(2);
    let status = &cluster.standbys()[0]["status"];
    assert_eq!(status["pairing"]["node"], "three");
    assert_eq!(status["report"]["silentSince"], Value::Null);
}

#[test]
fn a_primary_holds_no_lease_while_its_standby_s_node_is_cordoned() {
    let mut cluster = in_sync("Standby");
    for is_cordoned in [true, false] {
        cluster.put(Kind::Node, "two", json!({"spec": {"unschedulable": is_cordoned}}));
        cluster.play(1);
        let status = &cluster.stored("wal")["status"];
        assert_eq!(status["pairing"]["waivesLease"] == true, is_cordoned);
        assert_eq!(status["leased"], Value::Null);
    }
}

#[test]
fn a_standby_that_was_being_replaced_takes_over_from_a_node_that_is_declared_dead() {
    let mut cluster = in_sync("Standby");
    cluster.node("three", "100Mi");
    cluster.put(Kind::Store, store_of("two").as_str(), json!({"spec": {"drain": true}}));
    cluster.play_on(1);
    assert_eq!(cluster.stored("data")["status"]["pairing"]["node"], "three");
    cluster.lose("one", 0);
    cluster.change_standbys(json!({"status": {"report": {"silentSince": after(0)}}}));
    cluster.play_on(20);
    assert!(
        cluster
            .state_of("data")
            .contains("its earlier one on two can take over")
    );
    let taint = json!([{"key": names::OUT_OF_SERVICE, "effect": "NoExecute"}]);
    cluster.put(Kind::Node, "one", json!({"spec": {"taints": taint}}));
    cluster.play(40);
    cluster.seal(0);
    cluster.play(41);
    assert_eq!(
        [cluster.node_of_data("data"), cluster.node_of_data("wal")],
        ["two", "two"]
    );
}

#[test]
fn lost_data_that_has_a_standby_is_not_made_empty_along_with_its_node() {
    let mut cluster = in_sync("Wait");
    cluster.lose("one", 0);
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"spec": {"forgotten": true}}),
    );
    cluster.play(1);
    cluster.restore(
        "all",
        json!({"volumes": ["data", "wal"], "from": {"empty": true}, "onlyIfLost": true}),
    );
    cluster.play(2);
    let message = cluster.cache.restores.all().next().unwrap().status.message();
    assert!(message.starts_with("data has a standby"), "{message}");
    cluster.restore("back", json!({"volumes": ["data"], "from": {"standby": true}}));
    cluster.play(3);
    cluster.seal(0);
    cluster.play(4);
    assert_eq!(
        cluster.get(Kind::Restore, "ns/back")["status"]["volumes"][1]["name"],
        "wal"
    );
    assert_eq!(cluster.standbys().len(), 0);
}

#[test]
fn one_replica_at_a_time_starts_afresh_and_never_the_last() {
    let not_ready = json!({"status": {"conditions": []}});
    for (seconds, other, says) in [
        (500, json!({}), "it starts afresh only after 10m"),
        (600, not_ready.clone(), "no other replica of StatefulSet db is Ready"),
        (600, json!({"metadata": {"ownerReferences": []}}), "no other replica"),
        (600, json!({}), ""),
    ] {
        let mut cluster = database(json!({names::ON_NODE_LOSS: "Empty"}));
        cluster.put(Kind::Pvc, "ns/wal", annotated(json!({names::ON_NODE_LOSS: "Empty"})));
        let on_two = json!({"spec": {"nodeName": "two"}});
        cluster.pod("db-1", "100m", merged(merged(of_set(&["other"]), on_two), other));
        cluster.lose("one", 0);
        cluster.play_on(seconds);
        assert!(cluster.state_of("data").contains(says), "{}", cluster.state_of("data"));
        assert_eq!(
            cluster.node_of_data("wal"),
            if says.is_empty() { "two" } else { "one" },
            "{says}"
        );
    }
}

#[test]
fn of_two_lost_replicas_the_second_waits_until_the_first_has_a_pod_that_is_ready() {
    let afresh = annotated(json!({names::ON_NODE_LOSS: "Empty"}));
    let on_two = json!({"spec": {"nodeName": "two"}});
    let not_ready = json!({"status": {"conditions": []}});
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.agents(&["one", "two"]);
    for (pod, claim) in [("db-9", "first"), ("db-10", "second")] {
        cluster.bound_claim(claim, afresh.clone());
        cluster.pod(pod, "100m", merged(of_set(&[claim]), not_ready.clone()));
    }
    cluster.pod("db-0", "100m", merged(of_set(&["other"]), on_two.clone()));
    cluster.lose("one", 0);
    let nodes = |cluster: &Cluster| ["first", "second"].map(|claim| cluster.node_of_data(claim));
    cluster.play_on(600);
    assert_eq!(nodes(&cluster), ["two", "one"]);
    assert!(cluster.state_of("second").contains("must have a pod first"));

    let rebound = json!({"spec": {"csi": {"volumeHandle": cluster.data_of("ns/first")["metadata"]["name"]}}});
    cluster.put(Kind::CorePv, "pvc-ns-first", rebound);
    cluster.pod("db-9", "100m", merged(merged(of_set(&["first"]), on_two), not_ready));
    cluster.play_on(900);
    assert!(cluster.state_of("second").contains("pod db-9 must be Ready first"));
    cluster.pod("db-9", "100m", json!({"status": of_set(&[])["status"]}));
    cluster.play_on(920);
    assert_eq!(nodes(&cluster), ["two", "two"]);
}

#[test]
fn a_reservation_leaves_a_lost_node_with_a_replica_that_starts_afresh() {
    for draws_on_it in [true, false] {
        let mut cluster = database(json!({names::ON_NODE_LOSS: "Empty"}));
        cluster.put(Kind::Pvc, "ns/wal", annotated(json!({names::ON_NODE_LOSS: "Empty"})));
        let held = json!({"cpu": "100m", "storage": "32Mi"});
        let status = json!({"store": store_of("one"), "node": "one", "held": held});
        cluster.put(
            Kind::Reservation,
            "ns/db",
            json!({"spec": {"resources": held}, "status": status}),
        );
        if draws_on_it {
            cluster.put(Kind::Pvc, "ns/data", annotated(json!({names::RESERVATION: "db"})));
            cluster.put(
                Kind::StoredVolume,
                id("data").as_str(),
                json!({"spec": {"reservation": "db"}}),
            );
        }
        cluster.pod(
            "db-1",
            "100m",
            merged(of_set(&["other"]), json!({"spec": {"nodeName": "two"}})),
        );
        cluster.lose("one", 0);
        cluster.play_on(600);
        assert_eq!(cluster.node_of_data("data"), "two", "{}", cluster.state_of("data"));
        cluster.remove(Kind::Pod, "ns/db-0");
        cluster.pod(
            "db-0",
            "100m",
            merged(of_set(&["data", "wal"]), gated(json!({names::RESERVATION: "db"}), 620)),
        );
        cluster.put(
            Kind::Pod,
            "ns/db-0",
            json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}}),
        );
        for claim in ["data", "wal"] {
            let handle = cluster.data_of(&format!("ns/{claim}"))["metadata"]["name"].clone();
            cluster.put(
                Kind::CorePv,
                &format!("pvc-ns-{claim}"),
                json!({"spec": {"csi": {"volumeHandle": handle}}}),
            );
        }
        for seconds in 620..625 {
            cluster.reconcile(Kind::Reservation, "ns/db", seconds);
        }
        let status = &cluster.get(Kind::Reservation, "ns/db")["status"];
        assert_eq!(
            [&status["node"], &status["conditions"][0]["reason"]],
            [&Value::Null, &json!("Placing")],
            "{draws_on_it}"
        );
    }
}

#[test]
fn a_replica_of_the_controller_leaves_a_primary_s_node_if_it_can_run_on_the_standby_s() {
    for (other_node, selector, is_evicted) in [
        ("one", json!({}), true),
        ("two", json!({}), false),
        ("one", json!({"pool": "system"}), false),
    ] {
        let mut cluster = in_sync("Standby");
        for (name, node) in [("a", "one"), ("b", other_node)] {
            let labels = json!({names::APP: "berth", names::COMPONENT: "controller"});
            let replica = json!({"metadata": {"labels": labels}, "spec": {"nodeName": node, "nodeSelector": selector}});
            cluster.put(Kind::Pod, &format!("berth-system/{name}"), replica);
        }
        assert_eq!(cluster.play(59), []);
        let writes = format!("{:?}", cluster.reconcile(Kind::StoredVolume, id("data").as_str(), 60));
        assert_eq!(writes.matches("Evict {").count(), usize::from(is_evicted), "{writes}");
    }
}

fn standby(sealed: Value) -> Value {
    let spec = json!({"owner": {"uid": ""}, "standby": {"of": id("primary")}});
    json!({"spec": spec, "status": {"phase": "Incoming", "disk": {"sealed": sealed}}})
}

#[test]
fn an_agent_lets_no_object_promote_a_standby_that_is_not_sealed() {
    for (sealed, is_promoted) in [(json!({"request": "x", "at": after(0)}), true), (Value::Null, false)] {
        let entry = Entry::Whole {
            record: record(standby(sealed)),
            resize_due: false,
        };
        let promoted = json!({"spec": {"generation": 1}});
        let (action, object) = with_facts(&entry, false, |observed| reconcile(Some(promoted), &observed, 0));
        let is_recorded = matches!(action, Some(DiskAction::Rewrite(new)) if new.live && new.sealed.is_none());
        assert_eq!(
            (is_recorded, object["spec"]["standby"].is_null()),
            (is_promoted, is_promoted)
        );
    }
}

#[test]
fn no_pod_mounts_a_standby_or_a_primary_whose_lease_is_revoked() {
    let revoked = json!({"status": {"revocation": {"by": {"kind": "Restore", "name": "loss", "spec": ""}}}});
    for (object, mounts) in [(json!({}), true), (revoked, false), (standby(Value::Null), false)] {
        let mut cluster = Cluster::new();
        cluster.data("a", object.clone());
        let entry = Entry::Whole {
            record: record(object),
            resize_due: false,
        };
        let data = cluster.cache.stored_volumes.all().next().unwrap();
        assert_eq!(access::may_mount(data, &entry, &Name::of("ns/db"), &[]).is_ok(), mounts);
    }
}

#[test]
fn a_standby_and_its_primary_each_take_twice_their_size_of_their_stores() {
    let cluster = in_sync("Wait");
    for node in ["one", "two"] {
        let store = cluster.cache.stores.get(store_of(node).as_str()).unwrap();
        assert_eq!(
            berth::domain::ledger::StorageLedger::of(&cluster.cache, store)
                .promised()
                .to_string(),
            "64Mi"
        );
    }
}

#[test]
fn a_node_is_silent_only_while_the_api_server_shows_that_its_kubelet_is() {
    let renewing = |second: u64| Some(after(second as i64 / 10 * 10));
    type Read = fn(u64) -> Option<Option<jiff::Timestamp>>;
    let cases: [(Read, Option<u64>); 4] = [
        (|_| Some(Some(after(0))), Some(15)),
        (|_| Some(None), Some(15)),
        (|_| None, None),
        (|second| (second > 20).then_some(Some(after(0))), Some(80)),
    ];
    let silent_at = |read: &dyn Fn(u64) -> Option<Option<jiff::Timestamp>>| {
        let mut pulse = Pulse::new(Duration::ZERO);
        (2..100).find(|second| {
            match read(*second) {
                Some(renewal) => pulse.note_lease(renewal, Duration::from_secs(*second)),
                None => pulse.note_failed_read(Duration::from_secs(*second)),
            }
            pulse.is_silent(Delay::Seconds(15))
        })
    };
    cases
        .iter()
        .for_each(|(read, expected)| assert_eq!(silent_at(read), *expected));
    assert_eq!(silent_at(&|second| Some(renewing(second))), None);
}

#[test]
fn steady_rounds_leave_the_reported_lag_as_it_is_and_a_stall_raises_it() {
    let (mut lag, every) = (Lag::default(), Delay::Seconds(10));
    assert_eq!(lag.bound(after(0), every), None);
    for second in 0..100 {
        if second % 10 == 0 {
            lag.note(after(second - 3), Some(after(second)));
        }
        assert_eq!(lag.bound(after(second), every), Some(Delay::Seconds(20)));
    }
    assert_eq!(lag.bound(after(200), every), Some(Delay::Seconds(160)));
    lag.restart(None);
    assert_eq!(lag.bound(after(200), every), None);
}
