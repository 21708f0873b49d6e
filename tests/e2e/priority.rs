//! A pod with Berth's label is never worse off than without it, and takes nothing more from others.

use crate::support::*;

/// Makes a PriorityClass, and returns the part of a pod's spec that names it.
fn priority(t: &Scenario, name: &str, value: i64) -> Value {
    let name = format!("{}-{name}", t.name);
    t.apply_global(object("scheduling.k8s.io/v1", "PriorityClass", &name).with(json!({"value": value})));
    json!({"priorityClassName": name})
}

#[test]
fn a_new_pod_of_the_tier_displaces_what_its_own_priority_could_and_no_more() {
    let t = Scenario::shared("displace");
    let widget = t.widgets("node1", 3);
    let [low, middle, high] = [("low", -10), ("middle", 5), ("high", 1_000_000)].map(|it| priority(&t, it.0, it.1));
    let one = |name: &str, priority: &Value| pod(name).needs(&widget, 1).spec(priority.clone());
    t.apply([one("low", &low), one("middle", &middle), one("peer", &high)]);
    let [middle_pod, peer] = ["middle", "peer"].map(|name| t.running(name));
    t.running("low");

    t.apply([one("urgent", &high).reserved()]);
    t.running("urgent");
    t.gone("pod/low");
    t.event("low", "Preempted", "urgent");

    // Evicting `middle` would not be enough for the one, and the other does not outrank it.
    t.apply([
        one("large", &high).reserved().needs(&widget, 2),
        one("modest", &middle).reserved(),
    ]);
    t.unschedulable("large");
    t.unschedulable("modest");
    t.stays_pending("large");
    [middle_pod, peer].iter().for_each(|pod| t.assert_undisturbed(pod));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pod_of_the_tier_whose_requests_grow_displaces_a_lower_one_even_past_its_budget() {
    let t = Scenario::shared("outgrow");
    let widget = t.widgets("node1", 2);
    let (low, high) = (priority(&t, "low", -10), priority(&t, "high", 1_000_000));
    let set = |count: u32| stateful_set(&pod("db").reserved().needs(&widget, count).spec(high.clone()), 1);
    t.apply([
        set(1),
        deployment(&pod("filler").needs(&widget, 1).spec(low), 1),
        budget("filler"),
    ]);
    t.all_ready("pods", 2);
    t.all_ready("rsv", 1);
    let old = t.running("db-0");
    t.apply([set(2)]);
    t.successor(&old);
    t.until("rsv", "holds both", |list| {
        list["items"][0]["status"]["held"][&widget] == "2"
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_reservation_of_a_pod_that_lost_its_label_does_not_lock_it_out() {
    let t = Scenario::shared("unlabel");
    let widget = t.widgets("node1", 2);
    t.apply([
        stateful_set(&pod("db").reserved().needs(&widget, 1), 1),
        pod("filler").needs(&widget, 1),
    ]);
    t.all_ready("pods", 2);
    t.all_ready("rsv", 1);
    t.apply([stateful_set(&pod("db").reserved().needs(&widget, 2), 1)]);
    t.waits("pod/db-0", "NoRoom", "");

    let gated = t.get("pod/db-0");
    t.apply([stateful_set(&pod("db").needs(&widget, 2), 1)]);
    // The StatefulSet may have deleted it already.
    t.start_deleting("pod/db-0 --ignore-not-found");
    t.until("pod/db-0", "is made again", |it| uid_of(it) != uid_of(&gated));
    t.delete("pod/filler");
    t.successor(&gated);
    t.gone("rsv");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pod_restarts_while_its_deleted_reservation_waits_for_the_volumes() {
    let t = Scenario::shared("leaving");
    t.apply([
        reservation("db", json!({"cpu": "20m", "storage": "16Mi"})),
        volume("data", "16Mi").spec(json!({"reservation": "db"})),
        stateful_set(&pod("db").label(RESERVATION, "db").mount("data"), 1),
    ]);
    let (sum, old) = (t.fill("db-0"), t.running("db-0"));
    t.start_deleting("rsv/db");
    t.reason("rsv/db", "InUse", "data");
    t.start_deleting("pod/db-0");
    t.successor(&old);
    assert_eq!(t.checksum("db-0"), sum);
}

#[test]
fn a_resize_into_held_room_is_refused_so_that_no_handover_costs_the_pod_its_life() {
    let t = Scenario::alone("deferred");
    t.apply([
        reservation("db", json!({"cpu": "800m"})).on("node1"),
        pod("small").on("node1").cpu(400),
    ]);
    release::holder_of(&t, "cpu", "800m");
    t.running("small");
    t.apply([pod("rest").on("node1").cpu(cluster::free_cpu("node1") - 100)]);
    let residents = t.all_ready("pods", 2);
    let resize = |cpu: &str| {
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}});
        t.kubectl("patch pod/small --subresource resize -p")
            .arg(patch.to_string())
    };
    resize("900m").refused("holds this room for a Berth Reservation");
    resize("500m").ok();
    t.apply([pod("owner").label(RESERVATION, "db").cpu(800)]);
    t.running("owner");
    residents.iter().for_each(|pod| t.assert_undisturbed(pod));
}

#[test]
fn an_intruder_under_a_budget_does_not_shield_a_later_one() {
    let t = Scenario::alone("shield");
    let widget = t.widgets("node1", 2);
    t.apply([
        reservation("db", json!({&widget: 2})),
        pod("owner").label(RESERVATION, "db").needs(&widget, 2),
    ]);
    t.running("owner");
    // With no holder in their way, pods that name their node get into the room.
    release::forbid_holders(&t);
    let intruder = |name: &str| pod(name).needs(&widget, 1).spec(json!({"nodeName": "node1"}));

    t.apply([budget("a-protected")]);
    // A pod that has not started yet can be evicted whatever its budget.
    let controllers = release::pods("controller");
    controllers.iter().for_each(|pod| release::signal(pod, "SIGSTOP"));
    let thaw = move || controllers.iter().for_each(|pod| release::signal(pod, "SIGCONT"));
    t.afterwards(thaw.clone());
    t.delete("pod/owner");
    t.apply([intruder("a-protected"), intruder("b-later")]);
    let protected = t.all_ready("pods", 2).remove(0);
    thaw();
    t.gone("pod/b-later");
    t.event("b-later", "RoomTakenBack", "");
    t.assert_undisturbed(&protected);
}
