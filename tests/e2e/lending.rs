//! Idle room is lent to revocable pods, and is back when its owner or its window needs it.

use crate::support::*;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::time::{Duration, Instant};

fn revocable(name: &str) -> Value {
    pod(name).label(TIER, "revocable")
}

/// It takes no notice of being told to stop, and may take an hour over that.
fn stubborn(name: &str, seconds: u32) -> Value {
    revocable(name)
        .container(json!({"command": ["sleep", seconds.to_string()]}))
        .spec(json!({"terminationGracePeriodSeconds": 3600}))
}

#[test]
fn an_owner_takes_its_room_back_from_the_newest_borrower_whatever_its_budget_and_grace_period_say() {
    let t = Scenario::shared("lend");
    let (guest, widget) = (t.another_namespace("guest"), t.widgets("node1", 4));
    t.apply([
        reservation("db", json!({&widget: 2})).spec(json!({"lend": {"reclaimWithin": "4s"}})),
        reservation("mine", json!({&widget: 1})),
    ]);
    t.all_ready("rsv", 2);
    let mut running = Vec::new();
    for borrower in [revocable("in-free-room"), revocable("older"), stubborn("newer", 3600)] {
        guest.apply([borrower.clone().needs(&widget, 1)]);
        running.push(guest.running(&name_of(&borrower)));
    }
    assert_eq!(running[2]["spec"]["priority"], 0);
    guest.event("older", "Borrowed", &format!("from Reservation {}/db", t.name));
    guest.apply([
        budget("newer"),
        revocable("too-many").needs(&widget, 1),
        pod("plain").needs(&widget, 1),
    ]);
    guest.unschedulable("too-many");
    assert_says(&guest.berth("why too-many").ok(), "no Reservation lends it any");
    let usage = t.berth("usage").json();
    assert_eq!(
        usage["namespaces"][0]["resources"][&widget],
        json!({"held": 3, "used": 0, "idle": 1, "lent": 2})
    );

    t.apply([pod("owner").label(RESERVATION, "db").needs(&widget, 1)]);
    t.running("owner");
    guest.gone("pod/newer");
    guest.warning("newer", "Reclaimed", "because its own pod needs the room");
    running[..2].iter().for_each(|pod| guest.assert_undisturbed(pod));

    t.delete("pod/owner");
    guest.stays_pending("too-many");
    guest.running("too-many");
    guest.stays_pending("plain");
    assert_eq!(guest.list("rsv"), [Value::Null; 0]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_cron_job_holds_its_room_before_its_first_run_lends_it_and_has_it_back_by_the_start() {
    let t = Scenario::shared("timetable");
    let widget = t.widgets("node2", 1);
    let start = Timestamp::from_second((Timestamp::now().as_second() + 120) / 60 * 60).unwrap();
    let local = start.in_tz("Asia/Kolkata").unwrap();
    let run = pod("run")
        .reserved()
        .annotation("berth.dev/lend", "5s")
        .needs(&widget, 1)
        .once("true");
    t.apply([object("batch/v1", "CronJob", "nightly").spec(json!({
        "schedule": format!("{} {} * * *", local.minute(), local.hour()),
        "timeZone": "Asia/Kolkata",
        "jobTemplate": {"spec": {"template": template(&run)}},
    }))]);
    let slot = t.all_ready("rsv", 1).remove(0);
    assert_eq!(time(&slot["status"]["nextWindow"]["start"]), start);
    t.apply([deployment(&revocable("borrower").needs(&widget, 1), 1)]);
    let borrower = t.all_ready("pods", 1).remove(0);

    within(150, "the run has succeeded", || {
        t.check("cronjob/nightly", |it| it["status"]["lastSuccessfulTime"].is_string())
    });
    t.warning(
        &name_of(&borrower),
        "Reclaimed",
        &format!("its window opens at {start}"),
    );
    assert!(time(&t.list("events --field-selector reason=Reclaimed")[0]["lastTimestamp"]) < start);
    t.all_ready("pods -l app=borrower", 1);
    assert_eq!(uid_of(&t.all_ready("rsv", 1)[0]), uid_of(&slot));
}

#[test]
fn a_bad_policy_is_refused_at_once() {
    let t = Scenario::shared("policy");
    let timetable = |start: &str, zone: &str| json!({"schedule": {"start": start, "duration": "3h", "timeZone": zone}});
    let with = |spec: Value| {
        t.send(
            "apply --dry-run=server",
            [reservation("db", json!({"cpu": 1})).spec(spec)],
        )
    };
    with(timetable("0,30 02 * JAN-mar mon-fri", "Europe/Berlin")).ok();
    with(timetable("@daily", "")).ok();
    with(timetable("0 24 * * *", "UTC")).refused("must be five fields as for a CronJob");
    with(timetable("0 2 * * *", "Europe/Bonn")).refused("must be the name of a time zone");
    with(json!({"lend": {"reclaimWithin": "Never"}})).refused("must have an end");
    t.send("apply", [revocable("both").label(RESERVATION, "db")])
        .refused("a revocable pod uses no Reservation");
    t.send("apply", [pod("yes").reserved().annotation("berth.dev/lend", "true")])
        .refused("is not a duration");
}

/// With the soak, this is the whole of it: 40 Jobs, and 30 returns.
#[test]
#[ignore = "`make soak` runs it"]
fn jobs_finish_on_a_node_that_is_reserved_in_full_while_its_owners_come_and_go() {
    const RECLAIM_WITHIN: u64 = 5;
    let t = Scenario::alone("revocable");
    let (jobs, returns) = if soak() { (40, 30) } else { (8, 4) };
    let (guest, size) = (t.another_namespace("guest"), (cluster::free_cpu("node1") - 20) / 2);
    guest.apply([pod("resident").on("node1").cpu(20)]);
    let resident = guest.running("resident");
    let lend = json!({"lend": {"reclaimWithin": format!("{RECLAIM_WITHIN}s"), "idleFor": "1s"}});
    t.apply(["a", "b"].map(|name| {
        reservation(name, json!({"cpu": format!("{size}m")}))
            .on("node1")
            .spec(lend.clone())
    }));
    t.all_ready("rsv", 2);
    let work = stubborn("work", 7)
        .on("node1")
        .cpu(size / 2)
        .spec(json!({"restartPolicy": "Never"}));
    guest.apply([budget("work"), pod("rival").on("node1").cpu(size / 2)]);
    guest.apply((0..jobs).map(|n| job(&format!("job-{n}"), &work, json!({"backoffLimit": 100}))));

    let mut waits = Vec::new();
    for name in ["a", "b"].into_iter().cycle().take(returns) {
        std::thread::sleep(Duration::from_secs(3));
        let began = Instant::now();
        t.apply([pod(name).label(RESERVATION, name).cpu(size)]);
        t.has(&format!("pod/{name}"), "/status/phase", "Running");
        waits.push(began.elapsed());
        t.delete(&format!("pod/{name}"));
    }
    within(600, "every Job has succeeded", || {
        guest.check("jobs", |list| {
            items(&list["items"]).iter().all(|job| job["status"]["succeeded"] == 1)
        })
    });
    let evicted = guest.list("events --field-selector reason=Reclaimed");
    waits.sort();
    println!("{} evictions; the owners waited {waits:.1?}", evicted.len());
    assert!(!evicted.is_empty());
    assert!(!soak() || waits.iter().all(|wait| wait.as_secs() < RECLAIM_WITHIN + 3));
    guest.assert_undisturbed(&resident);
    assert_eq!(node_of(&guest.get("pod/rival")), "");
    assert_eq!(
        guest.list("events --field-selector reason=RoomTakenBack"),
        [Value::Null; 0]
    );
}

#[test]
#[ignore = "`make soak` runs it"]
fn memory_is_lent_and_taken_back_but_disk_is_never_lent() {
    let t = Scenario::alone("memory");
    let (guest, node) = (t.another_namespace("guest"), t.get("node/node1"));
    // The node has room for this once, and not twice.
    let most_of = |resource: &str| json!({resource: bytes(&node["status"]["allocatable"][resource]) / 5 * 3});
    let asking = |pod: Value, resource: &str| {
        pod.on("node1")
            .container(json!({"resources": {"requests": most_of(resource)}}))
    };
    let room = most_of("memory").with(most_of("ephemeral-storage"));
    t.apply([reservation("db", room)
        .on("node1")
        .spec(json!({"lend": {"reclaimWithin": "2s"}}))]);
    t.ready("rsv/db");
    guest.apply([
        asking(revocable("disk"), "ephemeral-storage"),
        asking(stubborn("memory", 3600), "memory"),
    ]);
    guest.running("memory");
    guest.event("memory", "Borrowed", "memory");
    guest.stays_pending("disk");

    t.apply([asking(pod("owner").label(RESERVATION, "db"), "memory")]);
    t.running("owner");
    guest.gone("pod/memory");
    guest.stays_pending("disk");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pod_borrows_only_where_it_may_run_and_within_its_own_quota() {
    let t = Scenario::shared("may-run");
    let (guest, widget) = (t.another_namespace("guest"), t.widgets("node1", 3));
    t.apply([reservation("db", json!({&widget: 3})).spec(json!({"lend": {}}))]);
    t.ready("rsv/db");
    let key = format!("requests.{widget}");
    guest.apply([resource_quota("team", json!({&key: 2}))]);
    guest.until("resourcequota/team", "is counted", |it| {
        it["status"]["used"][&key] == "0"
    });

    guest.apply([revocable("elsewhere").on("node2").needs(&widget, 1)]);
    guest.unschedulable("elsewhere");
    guest.apply([revocable("here").needs(&widget, 1)]);
    guest.running("here");
    guest
        .send("apply", [revocable("over").needs(&widget, 1)])
        .refused("exceeded quota");
    let loans = t.get("rsv/db")["status"]["loans"].clone();
    let borrowers: Vec<String> = items(&loans).iter().map(|loan| text(&loan["pod"])).collect();
    assert_eq!(borrowers, [format!("{}/here", guest.name)]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn one_large_borrower_is_evicted_rather_than_two_newer_ones() {
    let t = Scenario::shared("fewest");
    let widget = t.widgets("node1", 4);
    t.apply([reservation("db", json!({&widget: 4})).spec(json!({"lend": {"reclaimWithin": "2s"}}))]);
    t.ready("rsv/db");
    let [_, small @ ..] = [("large", 2), ("newer", 1), ("newest", 1)].map(|(name, count)| {
        t.apply([revocable(name).needs(&widget, count)]);
        t.running(name)
    });
    t.apply([pod("owner").label(RESERVATION, "db").needs(&widget, 2)]);
    t.running("owner");
    t.gone("pod/large");
    small.iter().for_each(|pod| t.assert_undisturbed(pod));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_controller_that_was_down_at_a_start_takes_the_room_back_when_it_returns() {
    let t = Scenario::alone("missed");
    let widget = t.widgets("node1", 1);
    let start = Timestamp::from_second((Timestamp::now().as_second() + 100) / 60 * 60).unwrap();
    let schedule = json!({"start": start.strftime("%M %H * * *").to_string(), "duration": "1h"});
    t.apply([
        reservation("db", json!({&widget: 1})).spec(json!({"schedule": schedule, "lend": {"reclaimWithin": "2s"}}))
    ]);
    t.ready("rsv/db");
    t.apply([revocable("borrower").needs(&widget, 1)]);
    let borrower = t.running("borrower");

    let scale = |replicas: u8| {
        let words = format!("scale deployment/berth-controller --replicas {replicas}");
        release::system().kubectl(&words).ok();
    };
    t.afterwards(move || scale(2));
    scale(0);
    within(120, "the window is open", || require(Timestamp::now() > start, ""));
    t.assert_undisturbed(&borrower);
    scale(2);
    t.gone("pod/borrower");
    t.warning("borrower", "Reclaimed", "its window");
    t.apply([revocable("late").needs(&widget, 1)]);
    t.unschedulable("late");
    t.stays_pending("late");
    release::holder_of(&t, &widget, "1");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_window_has_a_start_on_the_day_that_the_clocks_change() {
    let t = Scenario::shared("clocks");
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let change = zone.following(Timestamp::now()).next().unwrap();
    // They change at 01:00 UTC. In spring there is no 02:30, and in autumn the first is before the change.
    let minutes = if change.dst().is_dst() { 30 } else { -30 };
    let start = change.timestamp() + SignedDuration::from_mins(minutes);
    let cron = start.strftime("30 2 %d %m *").to_string();
    let schedule = json!({"start": cron, "duration": "1h", "timeZone": "Europe/Berlin"});
    t.apply([reservation("db", json!({"cpu": "10m"})).spec(json!({"schedule": schedule}))]);
    t.has("rsv/db", "/status/nextWindow/start", json!(start));
}
