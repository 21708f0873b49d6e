//! What is lent to whom, who gives it back, and when.

use crate::kit::{Cluster, START, after, events, merged, store_of};
use berth::api::{Timetable, names};
use berth::cache::{Kind, Name};
use berth::config::Settings;
use berth::domain::lending;
use berth::runtime::{Plan, Write};
use berth::webhook::guard::{self, AdmissionDecision};
use serde_json::{Value, json};

/// Node `one` has 1 CPU, all of it held by `ns/db`.
fn reserved(spec: Value) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
    let status = json!({"node": "one", "store": store_of("one"), "held": {"cpu": "1"}, "guardedSince": START});
    let spec = merged(json!({"resources": {"cpu": "1"}}), spec);
    cluster.put(Kind::Reservation, "ns/db", json!({"spec": spec, "status": status}));
    for seconds in [0, 5] {
        cluster.reconcile(Kind::Reservation, "ns/db", seconds);
    }
    cluster
}

fn lender() -> Cluster {
    reserved(json!({"lend": {"reclaimWithin": "30s"}}))
}

fn turned_down() -> Value {
    json!({"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "1 Insufficient cpu"}]}})
}

fn revocable() -> Value {
    let labels = json!({"metadata": {"labels": {names::TIER: "revocable"}}});
    merged(
        merged(turned_down(), labels),
        json!({"spec": {"terminationGracePeriodSeconds": 3600}}),
    )
}

/// A revocable pod that the scheduler has turned down. Returns whether it gets a loan.
fn ask(cluster: &mut Cluster, name: &str, cpu: &str, seconds: i64) -> bool {
    cluster.pod(name, cpu, revocable());
    !cluster.reconcile(Kind::Pod, &format!("ns/{name}"), seconds).is_empty()
}

fn borrow(cluster: &mut Cluster, name: &str, cpu: &str) {
    assert!(ask(cluster, name, cpu, 10), "{name} got no loan");
    cluster.put(
        Kind::Pod,
        &format!("ns/{name}"),
        json!({"spec": {"nodeName": "one"}, "status": {"conditions": null}}),
    );
}

fn owner(cluster: &mut Cluster, cpu: &str) {
    let gated = json!({"metadata": {"labels": {names::RESERVATION: "db"}}, "spec": {"schedulingGates": [{"name": names::GATE}]}});
    cluster.pod(
        "owner",
        cpu,
        merged(gated, json!({"metadata": {"creationTimestamp": after(20)}})),
    );
}

/// What a reconcile of the Reservation does to the namespace's pods.
fn stops(cluster: &mut Cluster, seconds: i64) -> Vec<String> {
    let told = |write: Write| match write {
        Write::Evict { name, grace, .. } => Some(format!("evict {} {}", name.name(), grace?)),
        Write::Delete { name, grace, .. } if name.namespace() == "ns" => {
            Some(format!("delete {} {}", name.name(), grace?))
        }
        _ => None,
    };
    cluster
        .reconcile(Kind::Reservation, "ns/db", seconds)
        .into_iter()
        .filter_map(told)
        .collect()
}

#[test]
fn only_idle_room_of_a_lender_is_lent_and_only_once() {
    assert!(!ask(&mut reserved(json!({})), "a", "100m", 10));
    let mut cluster = lender();
    assert!(!ask(&mut cluster, "large", "1100m", 10));
    assert!(ask(&mut cluster, "a", "600m", 10));
    assert!(!ask(&mut cluster, "a", "600m", 10));
    assert!(!ask(&mut cluster, "b", "600m", 10));
    assert!(ask(&mut cluster, "c", "400m", 10));
    cluster.pod("plain", "1m", turned_down());
    assert_eq!(cluster.reconcile(Kind::Pod, "ns/plain", 10), []);
}

#[test]
fn free_room_is_taken_first_and_disk_is_never_lent() {
    let mut cluster = lender();
    cluster.put(
        Kind::Node,
        "one",
        json!({"status": {"allocatable": {"cpu": "1200m", "ephemeral-storage": "1Gi"}}}),
    );
    assert!(!ask(&mut cluster, "fits", "200m", 10));
    assert!(ask(&mut cluster, "a", "500m", 10));
    assert_eq!(
        cluster.get(Kind::Reservation, "ns/db")["status"]["loans"][0]["resources"],
        json!({"cpu": "300m"})
    );

    let disk = json!({"ephemeral-storage": "1Gi"});
    cluster.put(
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": disk}, "status": {"held": disk}}),
    );
    let pod = json!({"metadata": {"labels": {names::TIER: "revocable"}}, "spec": {"containers": [{"resources": {"requests": disk}}]}});
    cluster.put(Kind::Pod, "ns/disk", merged(pod, turned_down()));
    assert_eq!(cluster.reconcile(Kind::Pod, "ns/disk", 10), []);
}

#[test]
fn memory_is_lent_too_and_taken_back() {
    let mut cluster = lender();
    let memory = |amount: &str| json!({"spec": {"containers": [{"resources": {"requests": {"memory": amount}}}]}});
    let all = json!({"memory": "1Gi"});
    cluster.put(Kind::Node, "one", json!({"status": {"allocatable": all}}));
    cluster.put(
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": all}, "status": {"held": all}}),
    );
    for (name, amount, expected) in [
        ("ns/large", "1025Mi", false),
        ("ns/a", "600Mi", true),
        ("ns/b", "600Mi", false),
    ] {
        cluster.put(Kind::Pod, name, merged(revocable(), memory(amount)));
        assert_eq!(!cluster.reconcile(Kind::Pod, name, 10).is_empty(), expected, "{name}");
    }
    cluster.put(Kind::Pod, "ns/a", json!({"spec": {"nodeName": "one"}}));
    owner(&mut cluster, "0");
    cluster.put(Kind::Pod, "ns/owner", memory("500Mi"));
    assert_eq!(stops(&mut cluster, 20), ["evict a 28"]);
}

#[test]
fn a_pod_borrows_only_where_it_may_run() {
    let tainted = json!({"taints": [{"key": "db", "effect": "NoSchedule"}]});
    let on = |node: &str| json!({"nodeSelector": {names::HOSTNAME: node}});
    let elsewhere = json!({"matchExpressions": [{"key": names::HOSTNAME, "operator": "NotIn", "values": ["one"]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}});
    for (node, pod, expected) in [
        (json!({}), on("one"), true),
        (json!({}), on("two"), false),
        (json!({}), json!({"affinity": {"nodeAffinity": affinity}}), false),
        (json!({"unschedulable": true}), json!({}), false),
        (tainted.clone(), json!({}), false),
        (
            tainted,
            json!({"tolerations": [{"key": "db", "operator": "Exists"}]}),
            true,
        ),
    ] {
        let mut cluster = lender();
        cluster.put(Kind::Node, "one", json!({"spec": node}));
        cluster.pod("a", "100m", json!({"spec": pod}));
        assert_eq!(ask(&mut cluster, "a", "100m", 10), expected, "{node} {pod}");
    }
}

#[test]
fn the_guard_lets_a_borrower_into_lent_room_and_no_other_pod() {
    let mut cluster = lender();
    assert!(ask(&mut cluster, "a", "600m", 10));
    assert!(!ask(&mut cluster, "b", "600m", 10));
    cluster.pod("plain", "100m", json!({}));
    let is_allowed = ["ns/b", "ns/plain", "ns/a"].map(|pod| {
        guard::admit(&mut cluster.cache, &Name::of(pod), None, "one", false, after(10)) == AdmissionDecision::Allow
    });
    assert_eq!(is_allowed, [false, false, true]);
}

#[test]
fn an_owner_has_the_fewest_borrowers_evicted_and_of_those_the_newest() {
    for (borrowers, needs, expected) in [
        (&["250m", "250m", "250m", "250m"][..], "500m", &["b2", "b3"][..]),
        (&["600m", "200m", "200m"], "500m", &["b0"]),
        (&["600m", "200m", "200m"], "100m", &["b2"]),
        (&["300m", "300m"], "400m", &[]),
        (&["300m", "300m"], "1100m", &[]),
    ] {
        let mut cluster = lender();
        for (at, cpu) in borrowers.iter().enumerate() {
            borrow(&mut cluster, &format!("b{at}"), cpu);
        }
        owner(&mut cluster, needs);
        let expected: Vec<String> = expected.iter().map(|name| format!("evict {name} 28")).collect();
        assert_eq!(stops(&mut cluster, 20), expected, "{borrowers:?} and {needs}");
    }
}

#[test]
fn neither_a_budget_nor_a_grace_period_nor_a_lost_label_keeps_a_borrower_past_the_deadline() {
    let mut cluster = lender();
    borrow(&mut cluster, "a", "1");
    cluster.put(Kind::Pod, "ns/a", json!({"metadata": {"labels": null}}));
    let running = cluster.get(Kind::Pod, "ns/a");
    owner(&mut cluster, "500m");
    cluster.cache.assumed.protected.insert(Name::of("ns/a"), after(20));
    assert_eq!(stops(&mut cluster, 20), ["delete a 28"]);
    let stopping = |end: i64, grace: i64| {
        merged(
            running.clone(),
            json!({"metadata": {"deletionTimestamp": after(end), "deletionGracePeriodSeconds": grace}}),
        )
    };
    for (pod, seconds, expected) in [
        (stopping(3620, 3600), 21, &["delete a 27"][..]),
        (stopping(48, 28), 49, &[]),
        (stopping(48, 28), 50, &["delete a 0"]),
    ] {
        cluster.put(Kind::Pod, "ns/a", pod);
        assert_eq!(stops(&mut cluster, seconds), expected);
        assert!(cluster.cache.pods.get("ns/owner").unwrap().is_gated());
    }
    stops(&mut cluster, 50);
    assert!(!cluster.cache.pods.get("ns/owner").unwrap().is_gated());
}

#[test]
fn a_borrower_that_is_bound_after_its_loan_was_recalled_is_evicted() {
    let mut cluster = lender();
    assert!(ask(&mut cluster, "a", "1", 10));
    owner(&mut cluster, "500m");
    assert_eq!(stops(&mut cluster, 11), [""; 0]);
    cluster.put(Kind::Pod, "ns/a", json!({"spec": {"nodeName": "one"}}));
    assert_eq!(stops(&mut cluster, 12), ["delete a 27"]);
}

#[test]
fn a_restart_invites_nobody_in_whichever_reconcile_hears_of_it_first() {
    let mut cluster = lender();
    cluster.pod(
        "owner",
        "1",
        json!({"metadata": {"labels": {names::RESERVATION: "db"}}, "spec": {"nodeName": "one"}}),
    );
    stops(&mut cluster, 10);
    cluster.remove(Kind::Pod, "ns/owner");
    assert!(!ask(&mut cluster, "a", "100m", 100));
    stops(&mut cluster, 100);
    assert!(!ask(&mut cluster, "a", "100m", 109));
    assert!(ask(&mut cluster, "a", "100m", 110));
}

#[test]
fn nothing_is_lent_that_the_scheduler_would_preempt_at_once() {
    for (policy, expected) in [("Never", true), ("PreemptLowerPriority", false)] {
        let mut cluster = lender();
        cluster.put(Kind::Node, "one", json!({"status": {"allocatable": {"cpu": "1"}}}));
        cluster.pod(
            "keen",
            "500m",
            merged(
                turned_down(),
                json!({"spec": {"priority": 10, "preemptionPolicy": policy}}),
            ),
        );
        assert_eq!(ask(&mut cluster, "a", "500m", 10), expected);
    }
}

#[test]
fn a_window_is_free_by_its_start_and_after_a_controller_that_missed_it() {
    // The tests' clock starts at 08:00 UTC.
    let timetable = json!({"schedule": {"start": "10 9 * * *", "duration": "1h", "timeZone": "Europe/Berlin"}});
    for (seconds, expected) in [
        (568, &[][..]),
        (569, &["evict a 28"]),
        (2000, &["evict a 28"]),
        (4200, &[]),
    ] {
        let mut cluster = reserved(timetable.clone());
        borrow(&mut cluster, "a", "500m");
        cluster.reconcile(Kind::Reservation, "ns/db", 11);
        let holder = cluster
            .cache
            .pods
            .in_namespace("berth-system")
            .next()
            .unwrap()
            .meta
            .name
            .clone();
        cluster.put(Kind::Pod, holder.as_str(), json!({"spec": {"nodeName": "one"}}));
        assert_eq!(stops(&mut cluster, seconds), expected, "at {seconds}");
        assert_eq!(
            ask(&mut cluster, "b", "500m", seconds),
            expected.is_empty(),
            "at {seconds}"
        );
        let start = after(if seconds < 4200 { 600 } else { 87_000 });
        assert_eq!(
            cluster.get(Kind::Reservation, "ns/db")["status"]["nextWindow"]["start"],
            json!(start)
        );
    }
}

#[test]
fn a_window_opens_although_the_clocks_skip_its_time_and_twice_if_they_repeat_it() {
    let timetable = Timetable {
        start: "30 2 * * *".into(),
        duration: "10m".into(),
        time_zone: "Europe/Berlin".into(),
    };
    for (now, expected) in [
        ("2027-03-27T12:00:00Z", "2027-03-28T01:30:00Z"),
        ("2027-03-28T12:00:00Z", "2027-03-29T00:30:00Z"),
        ("2027-10-30T12:00:00Z", "2027-10-31T00:30:00Z"),
        ("2027-10-31T00:40:00Z", "2027-10-31T01:30:00Z"),
        ("2027-10-31T01:40:00Z", "2027-11-01T01:30:00Z"),
    ] {
        let window = lending::window(&timetable, now.parse().unwrap()).unwrap().unwrap();
        assert_eq!(window.start.to_string(), expected, "at {now}");
    }
}

#[test]
fn a_policy_that_cannot_be_read_lends_nothing_and_keeps_no_owner_out() {
    let mut cluster = reserved(json!({"schedule": {"start": "0 0 30 2 *", "duration": "1h"}}));
    assert!(!ask(&mut cluster, "a", "100m", 10));
    owner(&mut cluster, "500m");
    stops(&mut cluster, 20);
    assert!(!cluster.cache.pods.get("ns/owner").unwrap().is_gated());
    let ready = &cluster.get(Kind::Reservation, "ns/db")["status"]["conditions"][0];
    assert!(
        ready["message"].as_str().unwrap().starts_with("spec.schedule.start: "),
        "{ready}"
    );
}

#[test]
fn a_cron_job_is_held_ahead_as_its_template_has_it_until_that_leaves_the_tier() {
    let mut cluster = Cluster::new();
    let metadata = json!({"labels": {names::TIER: "reserved"}, "annotations": {names::LEND: "5s"}});
    let template = json!({"metadata": metadata, "spec": {"containers": [{"resources": {"limits": {"cpu": "200m"}}}]}});
    let job = |spec: Value| json!({"spec": {"jobTemplate": {"spec": spec}}});
    cluster.put(
        Kind::CronJob,
        "ns/nightly",
        merged(
            job(json!({"parallelism": 2, "template": template})),
            json!({"spec": {"schedule": "@daily"}}),
        ),
    );
    let mut slots = |changes: Value| -> Vec<String> {
        cluster.put(Kind::CronJob, "ns/nightly", changes);
        cluster.reconcile(Kind::CronJob, "ns/nightly", 0);
        let all = cluster.cache.reservations.all();
        all.map(|it| {
            format!(
                "{} {:?}",
                it.spec.resources["cpu"],
                it.spec.schedule.as_ref().map(|it| &it.start)
            )
        })
        .collect()
    };
    assert_eq!(slots(json!({})), [r#""200m" Some("@daily")"#; 2]);
    assert_eq!(slots(json!({"spec": {"schedule": "@every 1h"}})), [r#""200m" None"#; 2]);
    assert_eq!(slots(job(json!({"completions": 1}))).len(), 1);
    assert_eq!(slots(job(json!({"template": {"metadata": {"labels": null}}}))).len(), 0);
}

#[test]
fn a_reservation_goes_on_a_node_with_no_store_only_if_it_has_no_storage_and_no_other_will_do() {
    for (resources, expected) in [
        (json!({"cpu": "500m"}), Some("one")),
        (json!({"cpu": "2"}), Some("bare")),
        (json!({"cpu": "2", "storage": "1Mi"}), None),
    ] {
        let mut cluster = Cluster::new();
        cluster.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
        cluster.node("bare", "1Gi");
        cluster.remove(Kind::Store, store_of("bare").as_str());
        cluster.put(Kind::Node, "bare", json!({"status": {"allocatable": {"cpu": "4"}}}));
        cluster.put(Kind::Reservation, "ns/db", json!({"spec": {"resources": resources}}));
        cluster.reconcile(Kind::Reservation, "ns/db", 0);
        let terms = cluster
            .cache
            .pods
            .all()
            .filter_map(|holder| holder.constraints.as_ref()?.required.as_ref());
        let named = terms
            .flat_map(|it| &it.node_selector_terms)
            .filter_map(|term| term.match_fields.as_ref()?[0].values.clone());
        assert_eq!(
            named.flatten().collect::<Vec<_>>(),
            Vec::from_iter(expected),
            "{resources}"
        );
    }
}

#[test]
fn a_cron_job_lends_its_room_until_just_before_its_start_in_its_own_time_zone_and_tells_the_borrower_why() {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
    let metadata = json!({"labels": {names::TIER: "reserved"}, "annotations": {names::LEND: "5s"}});
    let template = json!({"metadata": metadata, "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]}});
    // That is 08:10 UTC.
    let spec =
        json!({"schedule": "40 13 * * *", "timeZone": "Asia/Kolkata", "jobTemplate": {"spec": {"template": template}}});
    cluster.put(Kind::CronJob, "ns/nightly", json!({"spec": spec}));
    cluster.reconcile(Kind::CronJob, "ns/nightly", 0);
    let slot = cluster.cache.table(Kind::Reservation).names().remove(0);
    let status = json!({"node": "one", "store": store_of("one"), "held": {"cpu": "1"}, "guardedSince": START});
    cluster.put(Kind::Reservation, slot.as_str(), json!({"status": status}));
    for seconds in [0, 5] {
        cluster.reconcile(Kind::Reservation, slot.as_str(), seconds);
    }
    let start = after(600);
    assert_eq!(
        cluster.get(Kind::Reservation, slot.as_str())["status"]["nextWindow"]["start"],
        json!(start)
    );

    borrow(&mut cluster, "a", "1");
    for seconds in [11, 20] {
        cluster.reconcile(Kind::Reservation, slot.as_str(), seconds);
    }
    let mut plan = Plan::new(after(500));
    berth::controller::registry(&Settings::default()).reconcile(
        &cluster.cache,
        &(Kind::Reservation, slot.clone()),
        &mut plan,
    );
    assert_eq!(plan.requeue_at, Some(after(594)));
    cluster.apply(plan);
    assert!(cluster.cache.pods.get("ns/a").is_some());
    let told = events(&cluster.reconcile(Kind::Reservation, slot.as_str(), 594));
    let why = format!("its window opens at {start}");
    assert!(
        told.iter().any(|it| it.starts_with("Reclaimed") && it.contains(&why)),
        "{told:?}"
    );
    assert!(cluster.cache.pods.get("ns/a").is_none());
}
