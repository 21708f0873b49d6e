//! Declared volumes: sharing, exclusivity, deletion and collection.

use crate::support::*;
use std::time::Instant;

#[test]
fn pods_of_different_workloads_share_a_volume_that_counts_once_in_its_reservation() {
    let t = Scenario::shared("shared");
    let member = |name: &str| pod(name).label(RESERVATION, "team").cpu(20);
    let read_only = json!({"persistentVolumeClaim": {"claimName": "notes", "readOnly": true}});
    t.apply([
        reservation("team", json!({"cpu": "100m", "storage": "100Mi"})),
        volume("notes", "64Mi").spec(json!({"shared": true, "reservation": "team"})),
        member("a").mount("notes"),
        stateful_set(&member("b").mount("notes"), 1),
        pod("reader").mount_source(read_only),
    ]);
    let sum = t.fill("a");
    assert_eq!(t.checksum("b-0"), sum);
    assert_eq!(t.checksum("reader"), sum);
    t.sh("b-0", "echo hello >/data/from-b");
    assert_eq!(t.sh("a", "cat /data/from-b"), "hello");
    t.exec("reader", "touch /data/from-reader")
        .refused("Read-only file system");

    t.has("bpv/notes", "/status/consumers", json!(["a", "b-0", "reader"]));
    let team = t.has("rsv/team", "/status/used", json!({"cpu": "40m", "storage": "64Mi"}));
    assert_eq!(team["status"]["consumers"], json!(["a", "b-0"]));
    assert_eq!(team["status"]["node"], node_of(&t.running("reader")));
    assert_eq!(t.get("pvc/notes")["spec"]["accessModes"], json!(["ReadWriteMany"]));
}

#[test]
fn the_scheduler_keeps_a_second_pod_off_an_exclusive_volume() {
    let t = Scenario::shared("exclusive");
    t.apply([volume("data", "16Mi").on("node1"), pod("first").mount("data")]);
    let sum = t.fill("first");
    t.apply([pod("second").mount("data")]);
    assert_says(
        &text(&condition(&t.unschedulable("second"), "PodScheduled")["message"]),
        "ReadWriteOncePod",
    );
    t.delete("pod/first");
    assert_eq!(t.checksum("second"), sum);
}

#[test]
fn an_exclusive_volume_admits_one_pod_even_when_the_scheduler_and_the_kubelet_are_bypassed() {
    let t = Scenario::shared("bypass");
    t.apply([volume("data", "16Mi").on("node1"), pod("first").mount("data")]);
    let (sum, id) = (t.fill("first"), t.claim_id("data"));
    // The kubelet enforces ReadWriteOncePod by itself, so the second pod comes through a PV that does not say so.
    t.apply_global(object("v1", "PersistentVolume", &t.name).spec(json!({
        "csi": {"driver": "csi.berth.dev", "volumeHandle": id}, "capacity": {"storage": "16Mi"},
        "accessModes": ["ReadWriteMany"], "storageClassName": "", "persistentVolumeReclaimPolicy": "Delete",
    })));
    t.apply([claim("back-door", "", "16Mi").spec(json!({"volumeName": t.name, "accessModes": ["ReadWriteMany"]}))]);
    t.has("pvc/back-door", "/status/phase", "Bound");
    t.apply([pod("bypasser").mount("back-door").spec(json!({"nodeName": "node1"}))]);
    t.event(
        "bypasser",
        "FailedMount",
        &format!("{id} is exclusive, and pod first has it mounted"),
    );
    t.stays_pending("bypasser");

    t.delete("pod/first");
    assert_eq!(t.checksum("bypasser"), sum);
}

#[test]
fn a_force_deleted_pod_stops_writing_before_the_next_one_starts() {
    let t = Scenario::shared("forced");
    // An exclusive ReadWriteOnce claim leaves exclusivity to the agent alone, and this writer ignores SIGTERM.
    let stubborn = |name: &str| {
        let command = json!({"command": ["sh", "-c", WRITER]});
        pod(name)
            .mount("data")
            .container(command)
            .spec(json!({"terminationGracePeriodSeconds": 4}))
    };
    t.apply([
        claim("data", "berth", "16Mi").annotation("berth.dev/exclusive", "true"),
        stubborn("old"),
    ]);
    let node = node_of(&t.running("old"));
    t.apply([stubborn("new").spec(json!({"nodeName": node, "terminationGracePeriodSeconds": 1}))]);
    t.event("new", "FailedMount", "");
    let count = t.written_past("old", 0);
    t.delete("pod/old --force");
    let count = t.written_past("new", count);
    eventually("the log has grown by a second of writing", || {
        require(t.written_past("new", count) > count + 5, "")
    });
}

#[test]
fn deletion_waits_for_running_consumers_and_lets_no_new_one_in() {
    let t = Scenario::shared("deletion");
    t.apply([
        volume("data", "16Mi").on("node2").spec(json!({"shared": true})),
        pod("user").mount("data"),
        pod("finished").mount("data").once("true"),
    ]);
    let sum = t.fill("user");
    t.has("pod/finished", "/status/phase", "Succeeded");
    t.start_deleting("bpv/data");
    let closed = t.reason("bpv/data", "InUse", "when these pods stop: user");
    let id = id_of(&closed);
    t.event("data", "InUse", "user");
    // Times are in whole seconds, and a pod of the same second may have come first.
    let deleted = time(&closed["metadata"]["deletionTimestamp"]).as_second();
    eventually("that second is over", || {
        require(jiff::Timestamp::now().as_second() > deleted, "")
    });
    t.apply([
        pod("late").mount("data"),
        pod("bypasser").mount("data").spec(json!({"nodeName": "node2"})),
    ]);
    t.unschedulable("late");
    t.stays_pending("bypasser");
    assert_eq!(t.checksum("user"), sum);

    t.delete("pod/user");
    t.gone("bpv/data pvc/data");
    t.phase(&id, "Released");
    assert!(cluster::has_on_disk(&id));
}

#[test]
#[ignore = "`make soak` runs it"]
fn released_data_is_erased_after_its_whole_delay_and_its_room_comes_back() {
    let t = Scenario::shared("collect");
    let carved = |name: &str| volume(name, "48Mi").spec(json!({"reservation": "disk", "keepFor": "20s"}));
    t.apply([
        reservation("disk", json!({"storage": "64Mi"})),
        carved("old"),
        pod("writer").mount("old"),
    ]);
    t.fill("writer");
    let id = id_of(&t.ready("bpv/old"));
    t.apply([carved("new")]);
    t.reason("bpv/new", "ReservationFull", "32Mi too little");

    t.delete("pod/writer");
    assert!(cluster::has_on_disk(&id));
    let deleted = Instant::now();
    t.delete("bpv/old");
    t.reason("bpv/new", "ReservationFull", "berth purge");
    cluster::wait_until_erased(&id);
    assert!(
        deleted.elapsed().as_secs() >= 20,
        "it was erased after only {:?}",
        deleted.elapsed()
    );
    t.reason("bpv/new", "Bound", "");
}

#[test]
fn a_volume_with_no_place_of_its_own_is_ready_and_goes_where_its_first_pod_does() {
    let t = Scenario::shared("first-pod");
    t.apply([volume("data", "16Mi")]);
    assert!(is_ready(&t.reason("bpv/data", "WaitingForFirstConsumer", "")));
    assert!(t.stored().is_empty());
    t.apply([pod("user").mount("data").on("node2")]);
    t.assert_empty("user");
    assert_eq!(t.reason("bpv/data", "Bound", "")["status"]["node"], "node2");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_deleted_claim_is_made_again_on_the_same_data() {
    let t = Scenario::shared("reclaim");
    t.apply([volume("data", "16Mi"), pod("before").mount("data")]);
    let sum = t.fill("before");
    let old = uid_of(&t.get("pvc/data"));
    t.start_deleting("pvc/data pod/before");
    t.until("pvc/data", "is made again", |claim| uid_of(claim) != old);
    t.apply([pod("after").mount("data")]);
    assert_eq!(t.checksum("after"), sum);
}

#[test]
fn a_claim_name_that_is_taken_is_left_alone_until_it_is_free() {
    let t = Scenario::shared("taken");
    t.apply([
        claim("data", "somebody-elses", "1Gi"),
        volume("data", "16Mi").on("node1"),
    ]);
    t.reason("bpv/data", "ClaimTaken", "the claim data exists");
    let theirs = t.get("pvc/data");
    assert!(
        theirs["metadata"]["ownerReferences"].is_null() && theirs["spec"]["volumeName"].is_null(),
        "{theirs}"
    );
    // kubectl's own wait can miss a deletion when the name is used again at once.
    t.start_deleting("pvc/data");
    t.reason("bpv/data", "Bound", "node1");
}

#[test]
#[ignore = "`make soak` runs it"]
fn objects_work_in_any_order_of_apply_and_delete() {
    let t = Scenario::shared("order");
    t.apply([pod("user").label(RESERVATION, "db").cpu(20).mount("data")]);
    t.waits("pod/user", "ReservationMissing", "no Reservation db");
    t.apply([volume("data", "16Mi").spec(json!({"reservation": "db"}))]);
    t.reason("bpv/data", "ReservationMissing", "no Reservation db");
    t.event("data", "ReservationMissing", "apply it");
    t.apply([reservation("db", json!({"cpu": "50m", "storage": "32Mi"}))]);
    let user = t.running("user");

    t.start_deleting("rsv/db");
    let leaving = t.reason("rsv/db", "InUse", "when these volumes are: data");
    assert_eq!(leaving["status"]["held"], json!({"storage": "32Mi"}));
    eventually("its holder is gone", || {
        require(release::holders(&t).is_empty(), "it is still there")
    });
    t.start_deleting("bpv/data");
    t.reason("bpv/data", "InUse", "user");
    t.assert_undisturbed(&user);
    t.delete("pod/user");
    t.gone("rsv/db bpv/data pvc/data");
}
