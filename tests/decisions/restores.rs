//! A Restore from its request to its end, with agents that do at once what they are asked.

use crate::disk;
use crate::holding::assert_waits;
use crate::kit::{Cluster, after, id, merged, mounting, released, store_of};
use berth::api::names;
use berth::cache::Kind;
use berth::runtime::Write;
use berth::storage::Entry;
use serde_json::{Value, json};

const DAY: i64 = 86_400;

impl Cluster {
    /// The agent of each Ready node makes new data, fences what no pod has, and reports its records.
    pub fn play_agents(&mut self, seconds: i64) {
        let is_ready = |node: &str| self.cache.nodes.get(node).is_some_and(|node| node.ready);
        let all = self.cache.stored_volumes.all();
        let ids: Vec<String> = all
            .filter(|data| data.exists() && is_ready(&data.status.node))
            .map(|data| data.id.to_string())
            .collect();
        for id in ids {
            let Value::Object(object) = self.get(Kind::StoredVolume, &id) else {
                continue;
            };
            let (spec, status) = (&object["spec"], &object["status"]);
            let mut disk = json!({"serial": 3, "size": spec["size"], "generation": spec["generation"]});
            match status["outgoing"]["stage"].as_str() {
                Some("Fencing") if self.cache.pods.all().all(|pod| pod.claims.is_empty()) => {
                    disk["fence"] = status["outgoing"]["to"].clone()
                }
                _ if spec["supersedes"].is_string() && status["phase"] == "Live" => disk["fence"] = Value::Null,
                _ => {}
            }
            if status["probe"].is_string() {
                disk["seenAt"] = json!(after(seconds));
            }
            if status["phase"] == "Released" && status["disk"]["unusedSince"].is_null() {
                disk["unusedSince"] = json!(after(seconds));
            }
            let done = json!({"spec": {"copyFrom": null}, "status": {"disk": disk, "probe": null}});
            self.put(Kind::StoredVolume, &id, done);
        }
    }

    /// Gives Restores, data and agents enough turns. Returns the controller's writes.
    pub fn play(&mut self, seconds: i64) -> Vec<Write> {
        let mut writes = Vec::new();
        for _ in 0..10 {
            for kind in [Kind::Restore, Kind::Move, Kind::StoredVolume] {
                for name in self.cache.table(kind).names() {
                    writes.extend(self.reconcile(kind, name.as_str(), seconds));
                }
            }
            self.play_agents(seconds);
        }
        writes
    }

    pub fn restore(&mut self, name: &str, spec: Value) {
        self.put(Kind::Restore, &format!("ns/{name}"), json!({"spec": spec}));
    }

    fn restore_phase(&self, name: &str) -> Value {
        self.get(Kind::Restore, &format!("ns/{name}"))["status"]["phase"].clone()
    }
}

/// The volume `ns/data` has the data `a`, and the Snapshot `snap` of that.
fn with_volume() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("two", "100Mi");
    for node in ["one", "two"] {
        let backends = json!({"status": {"backends": ["Directory"]}});
        cluster.put(Kind::Store, store_of(node).as_str(), backends);
    }
    cluster.volume(json!({"spec": {"backend": "Directory"}, "status": {"volumeID": id("a")}}));
    cluster.data("a", json!({}));
    cluster.snapshot("snap", 0, &[("data", "a")], json!({}));
    cluster
}

fn rollback() -> Value {
    json!({"from": {"snapshot": "snap"}})
}

fn empty() -> Value {
    json!({"volumes": ["data"], "from": {"empty": true}})
}

fn pod_of(kind: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "db", "uid": "db", "controller": true});
    merged(mounting(&["data"]), json!({"metadata": {"ownerReferences": [owner]}}))
}

fn is_current(cluster: &Cluster, word: &str) -> bool {
    cluster.data_of("ns/data")["metadata"]["name"] == id(word).as_str()
}

#[test]
fn each_source_replaces_the_data_in_a_new_generation_and_the_old_is_kept_for_three_days() {
    for spec in [rollback(), empty(), json!({"from": {"data": id("old")}})] {
        let mut cluster = with_volume();
        cluster.data("old", released(0));
        cluster.restore("undo", spec.clone());
        cluster.play(1);
        assert_eq!(
            cluster.restore_phase("undo"),
            "Done",
            "{}",
            cluster.says(Kind::Restore, "ns/undo")
        );
        let (old, new) = (cluster.stored("a"), cluster.data_of("ns/data"));
        assert_eq!(
            json!([
                new["spec"]["generation"],
                new["spec"]["supersedes"],
                new["spec"]["keepFor"]
            ]),
            json!([1, id("a"), "1h"]),
            "{spec}"
        );
        assert_eq!(
            json!([
                old["status"]["phase"],
                old["spec"]["superseded"]["by"],
                old["spec"]["keepFor"]
            ]),
            json!(["Released", new["metadata"]["name"], "3d"]),
            "{spec}"
        );
    }
}

#[test]
fn a_restore_that_comes_again_changes_nothing_but_one_of_a_new_name_does() {
    for (name, generation) in [("undo", 1), ("again", 2)] {
        let mut cluster = with_volume();
        cluster.restore("undo", rollback());
        cluster.play(1);
        cluster.remove(Kind::Restore, "ns/undo");
        cluster.put(
            Kind::Restore,
            &format!("ns/{name}"),
            json!({"metadata": {"uid": "later"}, "spec": rollback()}),
        );
        cluster.play(2);
        assert_eq!(cluster.restore_phase(name), "Done");
        assert_eq!(cluster.data_of("ns/data")["spec"]["generation"], generation, "{name}");
    }
}

#[test]
fn only_a_pod_that_is_made_again_is_evicted_and_only_as_its_budget_and_the_cutover_allow() {
    let when_stopped = merged(rollback(), json!({"cutover": "WhenStopped"}));
    for (case, spec, kind, is_protected, expected, stage) in [
        (
            "a StatefulSet's",
            rollback(),
            "StatefulSet",
            false,
            "Restored",
            Value::Null,
        ),
        (
            "under a budget",
            rollback(),
            "StatefulSet",
            true,
            "DisruptionBudget",
            json!("Filling"),
        ),
        ("a Job's", rollback(), "Job", false, "InUse", json!("Filling")),
        (
            "WhenStopped",
            when_stopped,
            "StatefulSet",
            false,
            "InUse",
            json!("Stopping"),
        ),
    ] {
        let mut cluster = with_volume();
        cluster.pod("db", "1m", pod_of(kind));
        if is_protected {
            cluster
                .cache
                .assumed
                .protected
                .insert(berth::cache::Name::of("ns/db"), after(1));
        }
        cluster.restore("undo", spec);
        let writes = cluster.play(1);
        let said = cluster.says(Kind::Restore, "ns/undo");
        assert!(said.starts_with(expected), "{case}: {said}");
        assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], stage, "{case}");
        assert_eq!(
            cluster.get(Kind::Pod, "ns/db").is_null(),
            expected == "Restored",
            "{case}"
        );
        let deletes_pod = |write: &Write| matches!(write, Write::Delete { .. }) && write.target().0 == Kind::Pod;
        assert!(!writes.iter().any(deletes_pod), "{case}");
    }
}

#[test]
fn a_restore_that_is_deleted_before_its_cutover_leaves_the_data_and_drops_its_copy() {
    let mut cluster = with_volume();
    cluster.pod("db", "1m", pod_of("Job"));
    cluster.restore("undo", rollback());
    cluster.play(1);
    let copy = cluster.get(Kind::Restore, "ns/undo")["status"]["volumes"][0]["to"].clone();

    cluster.restore("half", json!({"volumes": ["other"], "from": {"data": copy}}));
    cluster.play(1);
    assert!(
        cluster
            .says(Kind::Restore, "ns/half")
            .contains("is being made for Restore undo")
    );

    cluster.remove(Kind::Restore, "ns/half");
    cluster.remove(Kind::Restore, "ns/undo");
    cluster.play(2);
    assert!(is_current(&cluster, "a"));
    assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], "Aborting");
    assert_eq!(
        cluster.get(Kind::StoredVolume, copy.as_str().unwrap())["status"]["phase"],
        "Erasing"
    );
}

#[test]
fn what_cannot_be_restored_is_named_and_nothing_changes() {
    let of_data = json!({"volumes": ["data"], "from": {"data": id("old")}});
    let old = |changes: Value| merged(released(0), json!({"spec": changes}));
    for (spec, data, expected) in [
        (json!({"from": {"snapshot": "none"}}), released(0), "SourceUnavailable"),
        (
            merged(rollback(), json!({"volumes": ["typo"]})),
            released(0),
            "InvalidSpec",
        ),
        (
            merged(empty(), json!({"volumes": ["typo"]})),
            released(0),
            "ClaimMissing",
        ),
        (
            of_data.clone(),
            old(json!({"owner": {"namespace": "other"}})),
            "SourceUnavailable",
        ),
        (
            of_data.clone(),
            old(json!({"owner": {"namespaceUID": "earlier"}})),
            "RestoreAvailable",
        ),
        (json!({"from": {"data": id("snap/data")}}), released(0), "RestoreFailed"),
        (empty(), old(json!({"size": "80Mi"})), "NoRoom"),
    ] {
        let mut cluster = with_volume();
        cluster.data("old", data);
        cluster.restore("undo", spec.clone());
        cluster.play(1);
        let said = cluster.says(Kind::Restore, "ns/undo");
        assert!(said.starts_with(expected), "{spec}: {said}");
        assert!(is_current(&cluster, "a") && cluster.stored("a")["status"]["outgoing"].is_null());
        assert_eq!(cluster.cache.stored_volumes.all().count(), 3);
    }
}

#[test]
fn nothing_is_asked_of_an_agent_that_does_not_list_the_feature() {
    let mut cluster = with_volume();
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"status": {"features": null}}),
    );
    cluster.restore("undo", rollback());
    cluster.play(1);
    assert_eq!(cluster.restore_phase("undo"), "Waiting");
    assert_eq!(cluster.cache.stored_volumes.all().count(), 2);
}

#[test]
fn a_lost_volume_waits_until_a_restore_says_what_it_gets_and_data_that_returns_is_kept_aside() {
    let mut cluster = with_volume();
    cluster.put(Kind::Node, "one", json!({"status": {"conditions": []}}));
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"spec": {"forgotten": true}}),
    );
    cluster.put(
        Kind::StoredVolume,
        id("a").as_str(),
        json!({"status": {"phase": "Lost"}}),
    );
    cluster.reconcile(Kind::BerthVolume, "ns/data", 1);
    cluster.play(1);
    assert!(cluster.says(Kind::BerthVolume, "ns/data").starts_with("Lost"));
    assert!(is_current(&cluster, "a"));

    // Nothing here would bind the claim that it has made.
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.restore("afresh", empty());
    cluster.play(2);
    assert_eq!(
        cluster.restore_phase("afresh"),
        "Done",
        "{}",
        cluster.says(Kind::Restore, "ns/afresh")
    );
    assert_eq!(cluster.data_of("ns/data")["status"]["node"], "two");

    cluster.node("one", "100Mi");
    cluster.put(
        Kind::Store,
        store_of("one").as_str(),
        json!({"spec": {"forgotten": false}}),
    );
    cluster.put(
        Kind::StoredVolume,
        id("a").as_str(),
        json!({"status": {"phase": "Orphaned"}}),
    );
    cluster.play(3);
    let old = cluster.stored("a");
    assert_eq!(
        [&old["status"]["phase"], &old["spec"]["keepFor"]],
        ["Released", "Forever"]
    );
    assert_eq!(cluster.data_of("ns/data")["status"]["node"], "two");
}

#[test]
fn superseded_data_is_erased_only_after_the_agent_of_its_successor_has_answered() {
    type Change = fn(&mut Cluster, &str);
    let cases: [(&str, Change, &str); 4] = [
        ("it answers", |cluster, _| cluster.play_agents(4 * DAY), "Erasing"),
        ("its node has died, and still counts as Ready", |_, _| (), "Released"),
        (
            "it is lost",
            |cluster, new| cluster.put(Kind::StoredVolume, new, json!({"status": {"phase": "Lost"}})),
            "Released",
        ),
        (
            "no agent reports it",
            |cluster, new| cluster.remove(Kind::StoredVolume, new),
            "Released",
        ),
    ];
    for (case, change, expected) in cases {
        let mut cluster = with_volume();
        cluster.restore("undo", rollback());
        cluster.play(1);
        let new = cluster.data_of("ns/data")["metadata"]["name"].clone();
        let collect = |cluster: &mut Cluster| {
            (0..3).for_each(|_| drop(cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 4 * DAY)));
        };
        collect(&mut cluster);
        change(&mut cluster, new.as_str().unwrap());
        collect(&mut cluster);
        assert_eq!(cluster.stored("a")["status"]["phase"], expected, "{case}");
    }
}

#[test]
fn a_backup_of_etcd_from_before_a_rollback_does_not_undo_it() {
    let mut done = with_volume();
    done.restore("undo", rollback());
    done.play(1);
    let new = done.data_of("ns/data");
    let name = new["metadata"]["name"].as_str().unwrap();

    let mut cluster = with_volume();
    cluster.put(
        Kind::StoredVolume,
        name,
        merged(new.clone(), json!({"status": {"phase": "Orphaned"}})),
    );
    cluster.reconcile(Kind::BerthVolume, "ns/data", 2);
    cluster.play(2);
    cluster.reconcile(Kind::BerthVolume, "ns/data", 2);
    assert_eq!(cluster.get(Kind::BerthVolume, "ns/data")["status"]["volumeID"], name);
    assert_eq!(cluster.get(Kind::StoredVolume, name)["status"]["phase"], "Live");
    assert_eq!(cluster.stored("a")["spec"]["superseded"]["by"], name);
}

#[test]
fn a_claim_that_is_gone_is_made_again_and_one_that_its_workload_made_gets_back_what_was_set_on_it() {
    for (is_made_again, app) in [(false, "old"), (true, "new")] {
        let mut cluster = Cluster::new();
        let owner = json!({
            "kind": "PersistentVolumeClaim",
            "accessModes": ["ReadWriteOnce"],
            "labels": {"app": "old", "backup": "yes"},
            "annotations": {names::SNAPSHOT_SCHEDULE: "@daily"},
        });
        cluster.data("old", merged(released(0), json!({"spec": {"owner": owner}})));
        cluster.restore("undo", json!({"from": {"data": id("old")}}));
        cluster.reconcile(Kind::Restore, "ns/undo", 1);
        if is_made_again {
            cluster.claim("data", json!({"metadata": {"labels": {"app": "new"}}}));
            cluster.reconcile(Kind::Pvc, "ns/data", 1);
        }
        cluster.play(1);
        assert!(
            is_current(&cluster, "old"),
            "{}",
            cluster.says(Kind::Restore, "ns/undo")
        );
        let metadata = cluster.get(Kind::Pvc, "ns/data")["metadata"].clone();
        assert_eq!(metadata["labels"], json!({"app": app, "backup": "yes"}));
        assert_eq!(metadata["annotations"][names::SNAPSHOT_SCHEDULE], "@daily");
    }
}

#[test]
fn data_that_a_waiting_restore_names_outlasts_its_delay() {
    let mut cluster = with_volume();
    cluster.pod("db", "1m", pod_of("Job"));
    cluster.data("old", released(0));
    cluster.restore("undo", json!({"from": {"data": id("old")}}));
    cluster.play(DAY);
    assert_eq!(cluster.stored("old")["status"]["phase"], "Released");
    cluster.remove(Kind::Restore, "ns/undo");
    cluster.play(DAY);
    cluster.play(2 * DAY);
    assert_eq!(cluster.stored("old")["status"]["phase"], "Erasing");
}

#[test]
fn a_snapshot_that_comes_back_from_a_backup_is_not_taken_again() {
    let mut cluster = with_volume();
    let note = json!({"annotations": {names::DATA: id("erased")}});
    cluster.put(
        Kind::Snapshot,
        "ns/back",
        json!({"metadata": note, "spec": {"volumes": ["data"]}}),
    );
    cluster.reconcile(Kind::Snapshot, "ns/back", 1);
    assert!(cluster.says(Kind::Snapshot, "ns/back").starts_with("Lost"));
    assert!(cluster.data_of("ns/back").is_null());
}

#[test]
fn a_restore_that_is_only_for_lost_data_leaves_data_that_has_returned() {
    let mut cluster = with_volume();
    cluster.restore("afresh", merged(empty(), json!({"onlyIfLost": true})));
    cluster.play(1);
    assert_eq!(cluster.restore_phase("afresh"), "Failed");
    assert!(is_current(&cluster, "a"));
}

#[test]
fn restored_data_keeps_its_retain_and_its_longer_delay() {
    let mut cluster = with_volume();
    cluster.data(
        "old",
        merged(released(0), json!({"spec": {"retain": true, "keepFor": "Forever"}})),
    );
    cluster.restore("undo", json!({"from": {"data": id("old")}}));
    cluster.play(1);
    let spec = &cluster.data_of("ns/data")["spec"];
    assert_eq!(json!([spec["retain"], spec["keepFor"]]), json!([true, "Forever"]));
}

#[test]
fn data_whose_pods_a_restore_has_stopped_outlasts_that_restore() {
    let mut cluster = Cluster::new();
    let deleted = json!({"deletionTimestamp": after(0), "finalizers": [names::FINALIZER]});
    cluster.volume(json!({"metadata": deleted, "spec": {"keepFor": "0s"}}));
    cluster.data("a", json!({"spec": {"keepFor": "0s"}}));
    cluster.restore("rescue", json!({"from": {"data": id("a")}}));
    cluster.reconcile(Kind::Restore, "ns/rescue", 1);
    cluster.reconcile(Kind::BerthVolume, "ns/data", 1);
    let data = cluster.stored("a");
    assert_eq!([&data["status"]["phase"], &data["spec"]["keepFor"]], ["Released", "3d"]);
}

#[test]
fn the_old_data_of_one_volume_stays_fenced_if_the_restore_has_given_another_its_new_data() {
    let by = json!({"kind": "Restore", "name": "undo", "spec": "digest"});
    for (history, stage) in [
        (json!([{"by": by, "at": after(0)}]), Value::Null),
        (json!([]), json!("Lifting")),
    ] {
        let mut cluster = with_volume();
        cluster.data("wal", json!({"spec": {"owner": {"name": "wal"}, "history": history}}));
        let outgoing = json!({"to": id("lost"), "by": by, "stage": "Aborting"});
        cluster.data(
            "a",
            json!({"status": {"outgoing": outgoing, "disk": {"fence": id("lost")}}}),
        );
        cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 1);
        assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], stage);
    }
}

#[test]
fn a_restore_does_not_begin_under_a_pod_on_a_dead_node_that_nobody_has_given_up() {
    let mut cluster = with_volume();
    cluster.pod("db", "1m", pod_of("StatefulSet"));
    cluster.put(Kind::Node, "one", json!({"status": {"conditions": []}}));
    cluster.restore("afresh", empty());
    cluster.play(1);
    assert_eq!(cluster.restore_phase("afresh"), "Waiting");
    assert!(
        cluster
            .says(Kind::Restore, "ns/afresh")
            .contains("run `berth forget one` first")
    );
}

#[test]
fn names_and_ids_in_different_orders_do_not_swap_the_data_of_two_volumes() {
    let mut cluster = with_volume();
    cluster.data("old", released(0));
    cluster.data(
        "old-wal",
        merged(released(0), json!({"spec": {"owner": {"name": "wal"}}})),
    );
    let ids = format!("{},{}", id("old-wal"), id("old"));
    cluster.restore("undo", json!({"volumes": ["data", "wal"], "from": {"data": ids}}));
    cluster.play(1);
    assert!(
        cluster
            .says(Kind::Restore, "ns/undo")
            .contains("would give data the data of wal")
    );
    assert!(is_current(&cluster, "a"));
}

#[test]
fn a_job_s_pod_that_came_in_the_second_of_a_cutover_is_given_time_to_start() {
    for (kind, seconds, stays) in [("StatefulSet", 1, false), ("Job", 1, true), ("Job", 120, false)] {
        let mut cluster = Cluster::new();
        cluster.data("old", released(0));
        cluster.bound_claim("data", json!({}));
        let remade = json!({"metadata": {"annotations": {names::REMADE: id("old")}}});
        cluster.put(Kind::CorePv, "pvc-ns-data", remade);
        cluster.pod(
            "db",
            "1m",
            merged(pod_of(kind), json!({"status": {"phase": "Pending"}})),
        );
        cluster.reconcile(Kind::Pvc, "ns/data", seconds);
        assert_eq!(cluster.get(Kind::Pod, "ns/db").is_object(), stays, "{kind} {seconds}");
    }
}

#[test]
fn no_room_looks_free_between_a_promotion_and_the_release_of_the_old_data() {
    let mut cluster = Cluster::new();
    let status = json!({"store": store_of("one"), "node": "one", "held": {"storage": "48Mi"}});
    cluster.put(
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": {"storage": "48Mi"}}, "status": status}),
    );
    cluster.data(
        "a",
        json!({"spec": {"reservation": "db"}, "status": {"disk": {"fence": id("b")}}}),
    );
    cluster.data("b", json!({"spec": {"reservation": "db", "generation": 1}}));
    let store = cluster.cache.stores.get(store_of("one").as_str()).unwrap();
    let promised = berth::domain::ledger::StorageLedger::of(&cluster.cache, store).promised();
    assert_eq!(promised.to_string(), "64Mi");
}

#[test]
fn a_restore_that_was_done_before_says_so_and_stops_no_pod() {
    let mut cluster = with_volume();
    cluster.restore("undo", rollback());
    cluster.play(1);
    assert_waits(&cluster, Kind::Restore, "ns/undo", "Restored", "data has vol-");
    cluster.remove(Kind::Restore, "ns/undo");
    cluster.pod("db", "1m", pod_of("StatefulSet"));
    cluster.put(
        Kind::Restore,
        "ns/undo",
        json!({"metadata": {"uid": "later"}, "spec": rollback()}),
    );
    let writes = format!("{:?}", cluster.play(2));
    assert_waits(&cluster, Kind::Restore, "ns/undo", "Restored", "is not done twice");
    assert!(
        writes.contains("AlreadyDone") && writes.contains("give it a new name"),
        "{writes}"
    );
    assert!(cluster.get(Kind::Pod, "ns/db").is_object());
}

#[test]
fn a_restore_that_is_deleted_while_it_waits_for_pods_to_stop_opens_the_data_again() {
    let mut cluster = with_volume();
    cluster.pod("db", "1m", mounting(&["data"]));
    cluster.restore("undo", merged(rollback(), json!({"cutover": "WhenStopped"})));
    cluster.play(1);
    assert_eq!(cluster.stored("a")["status"]["outgoing"]["stage"], "Stopping");
    let copy = cluster.get(Kind::Restore, "ns/undo")["status"]["volumes"][0]["to"].clone();
    cluster.remove(Kind::Restore, "ns/undo");
    cluster.play(2);
    assert_eq!(
        cluster.get(Kind::StoredVolume, copy.as_str().unwrap())["status"]["phase"],
        "Erasing"
    );
    cluster.remove(Kind::StoredVolume, copy.as_str().unwrap());
    cluster.play(3);
    assert!(is_current(&cluster, "a"));
    let entry = Entry::Whole {
        record: disk::record(json!({})),
        resize_due: false,
    };
    let (_, answered) = disk::with_facts(&entry, true, |observed| {
        disk::reconcile(Some(cluster.stored("a")), &observed, 4)
    });
    assert_eq!(answered["status"]["outgoing"], Value::Null);
}

#[test]
fn a_manifest_that_still_names_superseded_data_does_not_bring_it_back() {
    let mut cluster = with_volume();
    let naming = json!({"spec": {"restoreFrom": id("a")}});
    cluster.volume(naming.clone());
    cluster.restore("undo", rollback());
    cluster.play(1);
    cluster.reconcile(Kind::BerthVolume, "ns/data", 2);
    let new = cluster.data_of("ns/data")["metadata"]["name"].clone();
    assert_ne!(new, id("a").as_str());

    cluster.put(Kind::StoredVolume, new.as_str().unwrap(), released(3));
    cluster.remove(Kind::BerthVolume, "ns/data");
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.volume(naming);
    cluster.reconcile(Kind::BerthVolume, "ns/data", 4);
    assert_waits(
        &cluster,
        Kind::BerthVolume,
        "ns/data",
        "Ambiguous",
        "which was superseded",
    );
    cluster.put(Kind::BerthVolume, "ns/data", json!({"spec": {"restoreFrom": null}}));
    cluster.reconcile(Kind::BerthVolume, "ns/data", 5);
    assert_eq!(cluster.data_of("ns/data")["metadata"]["name"], new);
}

#[test]
fn a_claim_is_made_again_on_its_class_unless_that_is_gone_or_means_another_backend() {
    for (backend, expected) in [
        (Some("Image"), "own"),
        (Some("Directory"), "berth-image"),
        (None, "berth-image"),
    ] {
        let mut cluster = Cluster::new();
        if let Some(backend) = backend {
            let class = json!({"provisioner": names::DRIVER, "parameters": {"backend": backend}});
            cluster.put(Kind::Class, "own", class);
        }
        let owner = json!({"kind": "PersistentVolumeClaim", "accessModes": ["ReadWriteOnce"], "storageClass": "own"});
        cluster.data(
            "old",
            merged(released(0), json!({"spec": {"owner": owner, "backend": "Image"}})),
        );
        cluster.restore("undo", json!({"from": {"data": id("old")}}));
        cluster.play(1);
        let claim = cluster.get(Kind::Pvc, "ns/data");
        assert_eq!(claim["spec"]["storageClassName"], expected, "{backend:?}");
        assert_eq!(
            claim["metadata"]["annotations"][names::RESTORE_FROM],
            id("old").as_str()
        );
    }
}

#[test]
fn a_restore_of_larger_data_needs_no_quota_and_keeps_the_claim() {
    let mut cluster = Cluster::new();
    cluster.bound_claim("data", json!({}));
    let old = json!({"spec": {"size": "32Mi", "owner": {"kind": "PersistentVolumeClaim"}}});
    cluster.data("old", merged(released(0), old));
    cluster.put(
        Kind::Quota,
        "ns/small",
        json!({"spec": {"hard": {"requests.storage": "16Mi"}}}),
    );
    cluster.restore("undo", json!({"from": {"data": id("old")}}));
    let mut writes = cluster.play(1);
    writes.extend(cluster.reconcile(Kind::Pvc, "ns/data", 2));
    assert!(
        is_current(&cluster, "old"),
        "{}",
        cluster.says(Kind::Restore, "ns/undo")
    );
    assert_eq!(cluster.stored("data")["status"]["phase"], "Released");
    let remakes = |write: &Write| write.target().0 == Kind::Pvc && matches!(write, Write::Delete { .. });
    assert!(!writes.iter().any(remakes));
}

#[test]
fn part_of_what_a_pod_writes_to_is_rolled_back_only_by_name() {
    for (volumes, reason, words) in [
        (json!([]), "InvalidSpec", "lacks wal"),
        (json!(["other"]), "InvalidSpec", "has no volume"),
        (json!(["data"]), "Restored", ""),
    ] {
        let mut cluster = with_volume();
        cluster.bound_claim("wal", json!({}));
        cluster.pod("db", "1m", merged(pod_of("StatefulSet"), mounting(&["data", "wal"])));
        cluster.restore("undo", merged(rollback(), json!({"volumes": volumes})));
        cluster.play(1);
        assert_waits(&cluster, Kind::Restore, "ns/undo", reason, words);
        assert_eq!(is_current(&cluster, "a"), reason != "Restored");
        assert_eq!(cluster.data_of("ns/wal")["metadata"]["name"], id("wal").as_str());
    }
}

#[test]
fn a_volume_in_a_reservation_grows_only_once_its_restore_is_over() {
    let mut cluster = with_volume();
    let held = json!({"storage": "64Mi"});
    let status = json!({"node": "one", "store": store_of("one"), "held": held});
    cluster.put(
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": held}, "status": status}),
    );
    cluster.put(
        Kind::StoredVolume,
        id("a").as_str(),
        json!({"spec": {"reservation": "db"}}),
    );
    cluster.restore("undo", empty());
    cluster.reconcile(Kind::Restore, "ns/undo", 1);
    cluster.put(
        Kind::BerthVolume,
        "ns/data",
        json!({"spec": {"size": "64Mi", "reservation": "db"}}),
    );
    for size in ["16Mi", "64Mi"] {
        cluster.reconcile(Kind::BerthVolume, "ns/data", 1);
        // Nothing here would bind the claim that it has made.
        cluster.remove(Kind::Pvc, "ns/data");
        assert_eq!(cluster.data_of("ns/data")["spec"]["size"], size);
        cluster.play(1);
    }
    assert_eq!(cluster.stored("a")["spec"]["size"], "16Mi");
}
