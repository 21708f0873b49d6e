//! A move's fence, who may fetch what, and what becomes of the two pieces of data.

use crate::disk::{reconcile, record, with_facts};
use crate::kit::{Cluster, after, id, merged, store_of};
use berth::agent::copy::request::{Purpose, why_send};
use berth::agent::volume::access;
use berth::agent::volume::reconcile::DiskAction;
use berth::api::names;
use berth::cache::{Kind, Name};
use berth::storage::Entry;
use serde_json::{Value, json};

/// The Move `ns/off`, of the volume `data`.
fn mover() -> Value {
    json!({"kind": "Move", "name": "off", "spec": "digest"})
}

fn outgoing(stage: &str, to: &str) -> Value {
    json!({"status": {"outgoing": {"to": id(to), "node": "two", "by": mover(), "stage": stage}}})
}

/// Changes that make data the promoted copy of `a`.
fn promoted(changes: Value) -> Value {
    let history = json!([{"by": mover(), "at": after(0), "data": id("a")}]);
    let spec = json!({"generation": 1, "supersedes": id("a"), "lineage": id("a"), "history": history});
    on_two(merged(json!({"spec": spec}), changes))
}

fn fenced() -> Value {
    json!({"status": {"disk": {"fence": id("b")}}})
}

fn superseded(moved: bool) -> Value {
    let spec = json!({"owner": {"uid": ""}, "superseded": {"by": id("b"), "moved": moved}, "releasedAt": after(0)});
    json!({"spec": spec, "status": {"phase": "Released"}})
}

fn on_two(changes: Value) -> Value {
    let store = store_of("two");
    merged(
        json!({"metadata": {"labels": {names::STORE: store}}, "spec": {"store": store}, "status": {"node": "two"}}),
        changes,
    )
}

/// Data on the node `two` that is not on its disk yet.
fn unmade(changes: Value) -> Value {
    let mut data = on_two(changes);
    data["status"]["disk"] = Value::Null;
    data
}

fn incoming() -> Value {
    let spec = json!({
        "owner": {"uid": ""},
        "incoming": {"by": mover(), "replaces": id("a")},
        "moveFrom": {"data": id("a"), "room": "0"},
    });
    unmade(json!({"spec": spec, "status": {"phase": "Incoming"}}))
}

fn whole(changes: Value) -> Entry {
    Entry::Whole {
        record: record(changes),
        resize_due: false,
    }
}

fn two_nodes() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    cluster.volume(json!({"status": {"volumeID": id("a")}}));
    cluster
}

#[test]
fn a_source_is_fenced_only_when_redirected_and_unmounted_and_opened_only_by_the_order_that_names_its_fence() {
    for (case, object, recorded, in_use, is_fenced) in [
        ("copying", outgoing("Filling", "b"), json!({}), false, false),
        ("closed", outgoing("Stopping", "b"), json!({}), false, false),
        ("mounted", outgoing("Fencing", "b"), json!({}), true, false),
        ("unmounted", outgoing("Fencing", "b"), json!({}), false, true),
        ("no order", json!({}), fenced(), false, true),
        ("abandoned", outgoing("Aborting", "b"), fenced(), false, true),
        ("another's reopening", outgoing("Lifting", "c"), fenced(), false, true),
        ("reopening", outgoing("Lifting", "b"), fenced(), false, false),
    ] {
        let (action, _) = with_facts(&whole(recorded.clone()), in_use, |observed| {
            reconcile(Some(object), &observed, 0)
        });
        let afterwards = match action {
            Some(DiskAction::Rewrite(record)) => record,
            None => record(recorded),
            other => panic!("{case}: {other:?}"),
        };
        assert_eq!(afterwards.fence, is_fenced.then(|| id("b")), "{case}");
    }
}

#[test]
fn an_object_from_a_backup_neither_revives_what_a_move_left_behind_nor_fences_what_was_opened_again() {
    let ahead = json!({"status": {"disk": {"serial": 5}}});
    let look = |object: Value, recorded: Value| {
        with_facts(&whole(merged(recorded, ahead.clone())), false, |observed| {
            reconcile(Some(object), &observed, 0)
        })
        .1
    };
    let object = look(outgoing("Filling", "b"), merged(superseded(true), fenced()));
    assert_eq!(
        (&object["status"]["phase"], &object["spec"]["superseded"]["by"]),
        (&json!("Released"), &json!(id("b")))
    );
    assert_eq!(
        look(outgoing("Fencing", "b"), json!({}))["status"]["outgoing"],
        Value::Null
    );
}

#[test]
fn no_pod_mounts_a_source_that_is_closed_or_fenced_or_a_copy_that_has_no_owner() {
    let whole_copy = merged(incoming(), json!({"status": {"disk": {"serial": 1, "size": "16Mi"}}}));
    for (case, object, recorded, mounts) in [
        ("copying", outgoing("Filling", "b"), json!({}), true),
        ("closed", outgoing("Stopping", "b"), json!({}), false),
        ("fenced, and etcd knows nothing", json!({}), fenced(), false),
        ("abandoned before the fence", outgoing("Aborting", "b"), json!({}), true),
        ("a whole copy", whole_copy.clone(), whole_copy, false),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", object);
        let data = cluster.cache.stored_volumes.all().next().unwrap();
        assert_eq!(
            access::may_mount(data, &whole(recorded), &Name::of("ns/db"), &[]).is_ok(),
            mounts,
            "{case}"
        );
    }
}

#[test]
fn an_agent_sends_only_what_a_current_order_names_to_the_node_that_it_names() {
    let order = |data: &str, remote: bool| json!({"data": id(data), "group": [id("b")], "maxPause": "10s", "room": "0", "remote": remote});
    let clone = |data: &str, remote: bool| unmade(json!({"spec": {"copyFrom": order(data, remote)}}));
    for (case, source, target, expected) in [
        ("a move", outgoing("Filling", "b"), incoming(), "move"),
        ("only the copy's own word", json!({}), incoming(), "no"),
        ("another copy's move", outgoing("Filling", "c"), incoming(), "no"),
        (
            "another node",
            outgoing("Filling", "b"),
            merged(incoming(), json!({"status": {"node": "three"}})),
            "no",
        ),
        ("given up", outgoing("Aborting", "b"), incoming(), "no"),
        ("a clone", json!({}), clone("a", true), "clone"),
        ("a clone of other data", json!({}), clone("c", true), "no"),
        ("a local clone", json!({}), clone("a", false), "no"),
        (
            "a clone that was given up",
            json!({}),
            merged(clone("a", true), superseded(true)),
            "no",
        ),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", source);
        cluster.data("b", target);
        let [source, target] = ["a", "b"].map(|word| cluster.cache.stored_volumes.get(id(word).as_str()).unwrap());
        let answer = match why_send(source, target) {
            Some(Purpose::Move) => "move",
            Some(Purpose::Clone { .. }) => "clone",
            None => "no",
        };
        assert_eq!(answer, expected, "{case}");
    }
}

#[test]
fn a_fence_is_lifted_only_once_its_copy_is_gone_and_never_had_an_owner() {
    let lost = json!({"status": {"phase": "Lost"}});
    for (case, copy, stage) in [
        ("its agent has not dropped it", Some(incoming()), "Aborting"),
        ("it has an owner", Some(promoted(json!({}))), "Aborting"),
        ("lost with an owner", Some(promoted(lost.clone())), "Aborting"),
        ("lost with none", Some(merged(incoming(), lost)), "Lifting"),
        ("dropped", None, "Lifting"),
    ] {
        let mut cluster = two_nodes();
        cluster.data("a", merged(outgoing("Fencing", "b"), fenced()));
        copy.into_iter().for_each(|copy| cluster.data("b", copy));
        (0..2).for_each(|_| drop(cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 0)));
        assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], stage, "{case}");
    }
}

#[test]
fn a_copy_that_nobody_wants_goes_at_once_only_if_its_source_is_there() {
    for (case, source, is_node_ready, keep_for, is_wanted) in [
        ("there", json!({}), true, "0s", false),
        ("away", json!({}), false, "1h", true),
        (
            "lost",
            json!({"spec": {"keepFor": "Forever"}, "status": {"phase": "Lost"}}),
            false,
            "Forever",
            false,
        ),
    ] {
        let mut cluster = two_nodes();
        if !is_node_ready {
            cluster.put(Kind::Node, "one", json!({"status": {"conditions": []}}));
        }
        cluster.data("a", source);
        cluster.data("b", incoming());
        cluster.reconcile(Kind::StoredVolume, id("b").as_str(), 0);
        let copy = cluster.stored("b");
        assert_eq!(
            (&copy["spec"]["keepFor"], copy["spec"]["incoming"].is_object()),
            (&json!(keep_for), is_wanted),
            "{case}"
        );
    }
}

#[test]
fn the_old_data_is_released_only_when_a_higher_generation_is_on_a_disk() {
    let recorded = json!({"status": {"disk": {"generation": 1}}});
    for (case, old, new, phase) in [
        ("done", fenced(), recorded.clone(), "Released"),
        (
            "its agent has yet to say whether it is fenced",
            json!({}),
            recorded.clone(),
            "Live",
        ),
        ("not in the record yet", fenced(), json!({}), "Live"),
        (
            "the new data is lost",
            fenced(),
            merged(recorded.clone(), json!({"status": {"phase": "Lost"}})),
            "Live",
        ),
    ] {
        let mut cluster = two_nodes();
        cluster.data("a", old);
        cluster.data("b", promoted(new));
        cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 0);
        assert_eq!(cluster.stored("a")["status"]["phase"], phase, "{case}");
    }
}

#[test]
fn a_volume_whose_data_is_lost_is_not_told_to_start_empty_while_a_move_has_left_other_data() {
    let lost = json!({"status": {"phase": "Lost"}});
    for (old, new, named) in [
        (fenced(), lost.clone(), "a"),
        (lost, json!({"status": {"phase": "Orphaned"}}), "b"),
    ] {
        let mut cluster = two_nodes();
        cluster.data("a", old);
        cluster.data("b", on_two(new));
        cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
        let said = cluster.get(Kind::BerthVolume, "ns/data")["status"]["conditions"][0]["message"].to_string();
        assert!(
            said.contains(id(named).as_str()) && !said.contains("start empty"),
            "{said}"
        );
    }
}

#[test]
fn a_claim_stays_while_etcd_knows_only_of_the_data_that_a_move_left_behind() {
    let mut cluster = two_nodes();
    cluster.data("a", merged(superseded(true), fenced()));
    let selector = json!({"matchLabels": {names::OWNER: "ns/data"}});
    cluster.claim(
        "data",
        json!({"spec": {"selector": selector, "volumeName": "pv"}, "status": {"phase": "Bound"}}),
    );
    cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
    assert!(cluster.get(Kind::Pvc, "ns/data").is_object());
}

#[test]
fn a_move_whose_copy_is_lost_after_it_got_its_owner_fails_and_does_not_hold_its_source() {
    let mut cluster = two_nodes();
    cluster.data("a", merged(outgoing("Fencing", "b"), fenced()));
    cluster.data("b", promoted(json!({"status": {"phase": "Lost"}})));
    let volumes = json!([{"name": "data", "from": id("a"), "to": id("b"), "store": store_of("two")}]);
    cluster.put(
        Kind::Move,
        "ns/off",
        json!({"spec": {"volumes": ["data"]}, "status": {"phase": "CuttingOver", "node": "two", "volumes": volumes}}),
    );
    cluster.reconcile(Kind::Move, "ns/off", 0);
    cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 0);
    assert_eq!(cluster.get(Kind::Move, "ns/off")["status"]["phase"], "Failed");
    assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], "Aborting");
}

#[test]
fn a_disk_is_safe_to_remove_only_if_all_that_is_on_it_lives_on_elsewhere() {
    let moved = merged(superseded(true), fenced());
    for (case, data, node_down, is_safe) in [
        ("an old copy", moved.clone(), None, true),
        ("an old copy of what is away", moved.clone(), Some("two"), false),
        ("a disk that nobody can look at", moved, Some("one"), false),
        ("a volume", json!({}), None, false),
        ("what a rollback left", superseded(false), None, false),
        ("orphaned data", crate::kit::orphaned(), None, false),
        (
            "a snapshot",
            json!({"spec": {"owner": {"kind": "Snapshot"}}}),
            None,
            false,
        ),
    ] {
        let (mut cluster, store) = (two_nodes(), store_of("one"));
        node_down
            .into_iter()
            .for_each(|node| cluster.put(Kind::Node, node, json!({"status": {"conditions": []}})));
        cluster.put(Kind::Store, store.as_str(), json!({"spec": {"drain": true}}));
        cluster.data("a", data);
        cluster.data("b", promoted(json!({})));
        cluster.reconcile(Kind::Store, store.as_str(), 0);
        assert_eq!(
            cluster.get(Kind::Store, store.as_str())["status"]["drain"]["safeToRemove"],
            is_safe,
            "{case}"
        );
    }
}

#[test]
fn a_move_gives_way_to_a_populator_that_hands_the_volume_on() {
    for (reserved_for, is_adopted) in [("data", true), ("target", false)] {
        let mut cluster = Cluster::new();
        cluster.node("two", "100Mi");
        let of_claim = json!({"spec": {"owner": {"kind": "PersistentVolumeClaim"}}});
        cluster.data("a", merged(merged(outgoing("Fencing", "b"), fenced()), of_claim));
        let whole = json!({"status": {"disk": {"serial": 1, "size": "16Mi"}}});
        cluster.data("b", merged(incoming(), whole));
        cluster.claim("data", json!({"spec": {"volumeName": "pv"}}));
        let source = json!({"apiGroup": "hello.example.com", "kind": "Hello", "name": "greeting"});
        cluster.claim("target", json!({"spec": {"dataSourceRef": source}}));
        let claim = json!({"namespace": "ns", "name": reserved_for, "uid": format!("ns/{reserved_for}")});
        let csi = json!({"driver": names::DRIVER, "volumeHandle": id("a")});
        cluster.put(Kind::CorePv, "pv", json!({"spec": {"csi": csi, "claimRef": claim}}));
        let volumes = json!([{"name": "data", "from": id("a"), "to": id("b"), "store": store_of("two")}]);
        let status = json!({"phase": "CuttingOver", "node": "two", "volumes": volumes});
        cluster.put(
            Kind::Move,
            "ns/off",
            json!({"spec": {"volumes": ["data"]}, "status": status}),
        );
        cluster.reconcile(Kind::Move, "ns/off", 0);
        assert_eq!(cluster.stored("b")["status"]["phase"] == "Live", is_adopted);
        assert_eq!(
            cluster.get(Kind::Move, "ns/off")["status"]["phase"] == "Failed",
            !is_adopted
        );
    }
}

#[test]
fn data_that_was_never_fenced_is_kept_for_good_whatever_its_successor_says_of_a_move() {
    let mut cluster = two_nodes();
    cluster.data("a", json!({}));
    cluster.data("b", promoted(json!({})));
    cluster.play(1);
    let old = cluster.stored("a");
    assert_eq!(
        [&old["status"]["phase"], &old["spec"]["keepFor"]],
        ["Released", "Forever"]
    );
}

#[test]
fn the_whole_copy_of_a_failed_move_stays_while_its_source_is_lost_or_does_not_answer() {
    let whole = json!({"spec": {"moveFrom": null}, "status": {"disk": {"serial": 1, "size": "16Mi"}}});
    for source in [json!({"status": {"phase": "Lost"}}), json!({})] {
        let mut cluster = two_nodes();
        cluster.data("a", source.clone());
        cluster.data("b", merged(incoming(), whole.clone()));
        cluster.reconcile(Kind::StoredVolume, id("b").as_str(), 0);
        let unused = json!({"status": {"disk": {"unusedSince": after(0)}}});
        cluster.put(Kind::StoredVolume, id("b").as_str(), unused);
        (0..3).for_each(|_| drop(cluster.reconcile(Kind::StoredVolume, id("b").as_str(), 30 * 86_400)));
        assert_eq!(cluster.stored("b")["status"]["phase"], "Released", "{source}");
    }
}

#[test]
fn a_move_that_has_promoted_one_volume_fails_if_another_is_lost_before_its_last_pass() {
    let mut cluster = two_nodes();
    cluster.put(Kind::BerthVolume, "ns/wal", json!({"spec": {"size": "16Mi"}}));
    let of_wal = json!({"spec": {"owner": {"name": "wal", "uid": "ns/wal"}}});
    cluster.data("a", merged(outgoing("Fencing", "b"), fenced()));
    cluster.data("b", promoted(json!({})));
    let lost = merged(outgoing("Fencing", "d"), json!({"status": {"phase": "Lost"}}));
    cluster.data("c", merged(lost, of_wal));
    cluster.data("d", merged(incoming(), json!({"spec": {"owner": {"name": "wal"}}})));
    let pair = |name, from, to| json!({"name": name, "from": id(from), "to": id(to), "store": store_of("two")});
    let volumes = [pair("data", "a", "b"), pair("wal", "c", "d")];
    let status = json!({"phase": "CuttingOver", "node": "two", "volumes": volumes});
    cluster.put(
        Kind::Move,
        "ns/off",
        json!({"spec": {"volumes": ["data"]}, "status": status}),
    );
    cluster.reconcile(Kind::Move, "ns/off", 0);
    assert_eq!(cluster.get(Kind::Move, "ns/off")["status"]["phase"], "Failed");
}
