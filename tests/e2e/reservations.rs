//! Declared Reservations: placement, the handover, the guard, edits and quota.

use crate::support::*;

fn member(name: &str) -> Value {
    pod(name).label(RESERVATION, "db")
}

#[test]
fn a_holder_covers_what_the_pods_leave_unused_and_the_reservation_outlives_them() {
    let t = Scenario::shared("handover");
    t.apply([reservation("db", json!({"cpu": "100m", "memory": "32Mi"})).on("node2")]);
    t.reason("rsv/db", "Held", "node2");
    let first = release::holder_of(&t, "cpu", "100m");
    release::system().running(&name_of(&first));
    release::system().start_deleting(&format!("pod/{}", name_of(&first)));
    assert_ne!(uid_of(&release::holder_of(&t, "cpu", "100m")), uid_of(&first));

    t.apply([member("a").cpu(30), member("b").cpu(30)]);
    for owner in t.all_ready("pods", 2) {
        assert_eq!(node_of(&owner), "node2");
        assert_eq!(owner["spec"]["priorityClassName"], "berth-reserved");
        assert_eq!(owner["spec"]["preemptionPolicy"], "Never");
    }
    release::holder_of(&t, "cpu", "40m");
    t.apply([member("larger-than-the-rest").cpu(60)]);
    assert_eq!(node_of(&t.running("larger-than-the-rest")), "node2");
    t.has("rsv/db", "/status/used/cpu", "120m");

    t.delete("pods --all");
    assert_eq!(node_of(&release::holder_of(&t, "cpu", "100m")), "node2");
    t.until("rsv/db", "is Ready with no consumer", |it| {
        is_ready(it) && it["status"]["consumers"].is_null()
    });
}

#[test]
fn the_guard_refuses_to_bind_a_stranger_into_held_room() {
    let t = Scenario::shared("guard");
    let widget = t.widgets("node1", 3);
    t.apply([reservation("db", json!({&widget: 2}))]);
    t.reason("rsv/db", "Held", "node1");
    let unscheduled = |name: &str| pod(name).needs(&widget, 1).spec(json!({"schedulerName": "by-hand"}));
    t.apply([unscheduled("fits"), unscheduled("too-many")]);
    t.bind("fits", "node1").ok();
    t.bind("too-many", "node1")
        .refused("holds this room for a Berth Reservation");
    t.running("fits");
    t.apply([member("owner").needs(&widget, 2)]);
    t.running("owner");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_reservation_that_fits_nowhere_waits_whole_and_evicts_nobody() {
    let t = Scenario::shared("whole");
    let widget = t.widgets("node1", 2);
    t.apply([pod("earlier").needs(&widget, 1)]);
    let earlier = t.running("earlier");
    t.apply([
        reservation("db", json!({"cpu": "50m", "storage": "16Mi", &widget: 2})),
        member("owner"),
    ]);
    let waiting = t.reason("rsv/db", "NoRoom", &format!("node node1 lacks {widget} 1"));
    assert!(
        waiting["status"]["held"].is_null() && release::holders(&t).iter().all(|it| node_of(it).is_empty()),
        "{waiting}"
    );
    t.waits("pod/owner", "NoRoom", "Reservation db is not Ready");
    t.assert_undisturbed(&earlier);
    t.delete("pod/earlier");
    assert_eq!(node_of(&t.running("owner")), "node1");
}

#[test]
fn an_owner_that_cannot_bind_keeps_its_room_and_strangers_run_elsewhere() {
    let t = Scenario::shared("stuck");
    let widget = t.widgets("node1", 4);
    t.apply([reservation("db", json!({&widget: 4}))]);
    t.ready("rsv/db");
    t.widgets("node2", 1);
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "friend"}}});
    let lonely = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    t.apply([member("owner").needs(&widget, 4).spec(lonely)]);
    t.unschedulable("owner");

    t.apply([pod("stranger").needs(&widget, 1).spec(preferring("node1"))]);
    assert_eq!(node_of(&t.running("stranger")), "node2");
    t.apply([pod("hopeful").needs(&widget, 1)]);
    t.stays_pending("hopeful");

    t.apply([pod("friend").on("node1")]);
    assert_eq!(node_of(&t.running("owner")), "node1");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_reservation_grows_and_shrinks_and_keeps_what_it_holds_when_growth_does_not_fit() {
    let t = Scenario::shared("resize");
    let widget = t.widgets("node2", 3);
    let holding = |count: u32| reservation("db", json!({&widget: count}));
    t.apply([holding(1)]);
    t.ready("rsv/db");
    t.apply([holding(3)]);
    release::holder_of(&t, &widget, "3");
    t.apply([holding(5), pod("stranger").needs(&widget, 1)]);
    let short = t.reason("rsv/db", "NoRoom", &format!("lacks {widget} 2"));
    assert_eq!(short["status"]["held"], json!({&widget: "3"}));
    t.unschedulable("stranger");
    t.apply([holding(2)]);
    t.ready("rsv/db");
    t.running("stranger");
}

#[test]
#[ignore = "`make soak` runs it"]
fn only_the_pods_that_a_reservation_selects_may_use_it() {
    let t = Scenario::shared("selector");
    let picky = json!({"podSelector": {"matchLabels": {"app": "chosen"}}});
    t.apply([
        reservation("db", json!({"cpu": "20m"})).spec(picky),
        member("chosen"),
        member("other"),
    ]);
    t.running("chosen");
    t.waits("pod/other", "NotSelected", "podSelector");
    t.has("rsv/db", "/status/consumers", json!(["chosen"]));
}

#[test]
fn reservations_of_one_spread_group_go_on_different_nodes() {
    let t = Scenario::shared("spread");
    let replica = |name: &str| reservation(name, json!({"cpu": "10m"})).spec(json!({"spreadGroup": "pg"}));
    t.apply([replica("a"), replica("b")]);
    let placed = t.all_ready("rsv", 2);
    assert_ne!(placed[0]["status"]["node"], placed[1]["status"]["node"]);
    t.apply([replica("c")]);
    t.reason("rsv/c", "NoMatchingNode", "of the same spreadGroup");
    t.delete("rsv/a");
    assert_eq!(t.ready("rsv/c")["status"]["node"], placed[0]["status"]["node"]);
}

#[test]
fn a_reservation_obeys_its_affinity_and_needs_a_toleration_for_a_tainted_node() {
    let t = Scenario::alone("taint");
    kubectl("taint node node2 dedicated=db:NoSchedule").ok();
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["node1"]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let db = reservation("db", json!({"cpu": "20m"})).spec(json!({"nodeAffinity": affinity}));
    t.apply([db.clone()]);
    t.reason(
        "rsv/db",
        "NodeUnavailable",
        "the taint dedicated, which is not tolerated",
    );
    let tolerant = json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]});
    t.apply([db.spec(tolerant.clone()), member("owner").spec(tolerant)]);
    assert_eq!(node_of(&t.running("owner")), "node2");
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_idle_reservation_gives_up_its_cpu_keeps_its_storage_and_wakes_for_an_owner() {
    let t = Scenario::shared("idle");
    t.apply([reservation("db", json!({"cpu": "50m", "storage": "16Mi"})).spec(json!({"releaseAfterIdle": "3s"}))]);
    let idle = t.reason("rsv/db", "Idle", "gave up its CPU and memory");
    assert_eq!(idle["status"]["held"], json!({"storage": "16Mi"}));
    t.apply([member("owner").cpu(20)]);
    assert_eq!(idle["status"]["node"], node_of(&t.running("owner")));
    t.has("rsv/db", "/status/held/cpu", "50m");
}

fn quota(cpu: &str) -> Value {
    let hard = json!({"requests.cpu": cpu, "requests.storage": "48Mi"});
    resource_quota("limit", hard)
}

#[test]
#[ignore = "`make soak` runs it"]
fn quota_rations_held_room_and_counts_a_pod_and_its_reservation_once() {
    let t = Scenario::shared("quota");
    t.apply([quota("100m")]);
    t.has("resourcequota/limit", "/status/hard/requests.cpu", "100m");
    t.apply([reservation("db", json!({"cpu": "60m"})), member("owner").cpu(60)]);
    t.running("owner");
    t.apply([reservation("rest", json!({"cpu": "40m"}))]);
    t.ready("rsv/rest");
    t.apply([reservation("extra", json!({"cpu": "10m"}))]);
    t.reason(
        "rsv/extra",
        "QuotaExceeded",
        "requests.cpu to 110m, and ResourceQuota limit allows 100m",
    );
    t.apply([quota("110m")]);
    t.ready("rsv/extra");
}

#[test]
#[ignore = "`make soak` runs it"]
fn quota_counts_released_data_until_it_is_purged() {
    let t = Scenario::shared("quota-data");
    t.apply([quota("100m")]);
    t.has("resourcequota/limit", "/status/hard/requests.storage", "48Mi");
    t.apply([volume("old", "32Mi").on("node1")]);
    let id = id_of(&t.reason("bpv/old", "Bound", ""));
    t.delete("bpv/old");
    t.apply([volume("new", "32Mi").on("node1")]);
    t.reason("bpv/new", "QuotaExceeded", "berth purge");
    t.berth(&format!("purge {id} --yes")).ok();
    t.reason("bpv/new", "Bound", "");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_node_with_no_store_takes_a_reservation_with_no_storage() {
    let t = Scenario::alone("no-store");
    kubectl("label nodes node1 node2 berth.test/disks=yes").ok();
    t.afterwards(|| drop(kubectl("label nodes node1 node2 berth.test/disks-").ok()));
    let mut values = release::values();
    for store in values["stores"].as_array_mut().unwrap() {
        store["nodeSelector"] = json!({"berth.test/disks": "yes"});
    }
    release::install(values);
    cluster::boot(3, "node3");
    t.afterwards(|| drop(cluster::command("poweroff 3").attempt()));
    t.apply([
        reservation("room", json!({"cpu": "100m"})).on("node3"),
        reservation("disk", json!({"cpu": "100m", "storage": "16Mi"})).on("node3"),
        pod("owner").label(RESERVATION, "room").cpu(40),
    ]);
    assert_eq!(node_of(&t.running("owner")), "node3");
    assert_eq!(t.ready("rsv/room")["status"]["store"], Value::Null);
    t.stays(3, "rsv/disk", "has no place", |it| it["status"]["node"].is_null());
    t.delete("pod/owner rsv/room rsv/disk");
}
