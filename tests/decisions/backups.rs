//! Taking backups, letting them expire, and filling volumes from them.

use crate::kit::*;
use berth::api::names;
use berth::api::task::{Task, Work};
use berth::cache::Kind;
use berth::runtime::Write;
use berth::types::digest;
use serde_json::{Value, json};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

pub fn own_id() -> String {
    digest(&["kube-system"], 12)
}

fn ready(reason: &str, message: &str) -> Value {
    json!([{"type": "Ready", "status": "True", "reason": reason, "message": message, "lastTransitionTime": START}])
}

/// With the target `offsite`, which was listed a second after the start.
pub fn cluster() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.agents(&["one"]);
    cluster.put(Kind::Namespace, "kube-system", json!({}));
    cluster.put(Kind::Deployment, "berth-system/berth-controller", json!({}));
    let listing = json!({"beganAt": after(1), "endedAt": after(2), "generation": 0});
    let status =
        json!({"repository": "s3:x", "listedAt": after(1), "listing": listing, "conditions": ready("Available", "")});
    cluster.put(
        Kind::BackupTarget,
        "offsite",
        json!({"spec": {"repository": "s3:x", "secretName": "key"}, "status": status}),
    );
    cluster
}

/// Each of its volumes comes with the word of its lineage.
pub fn stored(name: &str, seconds: i64, volumes: &[(&str, &str)]) -> Value {
    let volume = |(name, word): &(&str, &str)| json!({"name": name, "size": "32Mi", "lineage": id(word), "generation": 4, "files": 2, "bytes": 9});
    json!({
        "snapshot": digest(&[name], 64), "takenAt": after(seconds), "cluster": own_id(), "namespaceUID": "ns",
        "scheduledFor": volumes[0].0, "held": "1Mi", "volumes": volumes.iter().map(volume).collect::<Value>(),
    })
}

pub fn done(cluster: &mut Cluster, name: &str, seconds: i64, volumes: &[(&str, &str)], changes: Value) {
    let all: Vec<&str> = volumes.iter().map(|it| it.0).collect();
    let status =
        json!({"phase": "Done", "stored": stored(name, seconds, volumes), "conditions": ready("BackedUp", "")});
    let backup = json!({"spec": {"volumes": all, "to": "offsite"}, "status": status});
    cluster.put(Kind::Backup, &format!("ns/{name}"), merged(backup, changes));
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": merged(json!({names::BACKUP_TO: "offsite"}), annotations)}})
}

fn is_expired(cluster: &mut Cluster, name: &str, seconds: i64) -> bool {
    let name = format!("ns/{name}");
    cluster.reconcile(Kind::Backup, &name, seconds);
    cluster.get(Kind::Backup, &name)["status"]["expired"] == true
}

fn created(writes: &[Write], wanted: Kind) -> Vec<Value> {
    let made = writes.iter().filter_map(|write| match write {
        Write::Create { kind, object, .. } if *kind == wanted => Some(object.clone()),
        _ => None,
    });
    made.collect()
}

fn task_of(job: &Value) -> Task {
    serde_json::from_str(
        job["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
            .as_str()
            .unwrap(),
    )
    .unwrap()
}

fn report(cluster: &mut Cluster, job: &Value, outcome: Value) -> String {
    let name = format!("berth-system/{}", job["metadata"]["name"].as_str().unwrap());
    let report = json!({"outcome": outcome}).to_string();
    cluster.put(
        Kind::Job,
        &name,
        json!({"metadata": {"annotations": {names::REPORT: report}}}),
    );
    name
}

#[test]
fn each_rule_keeps_the_backups_that_it_names_however_it_is_written() {
    // The start is at 08:00, and there is one every twelve hours.
    for (rules, kept) in [
        ("2", "45"),
        ("last=0", "5"),
        ("daily=2", "35"),
        ("{last: 2, daily: 3}", "1345"),
        ("hourly: 3", "345"),
        ("within=1d", "345"),
        ("yearly=5", "5"),
        ("", "012345"),
        ("dayly=2", "012345"),
    ] {
        let mut cluster = cluster();
        cluster.bound_claim("data", annotated(json!({names::BACKUPS_KEPT: rules})));
        (0..6).for_each(|at| {
            done(
                &mut cluster,
                &format!("b{at}"),
                at * 12 * HOUR,
                &[("data", "data")],
                json!({}),
            )
        });
        let staying = (0..6).filter(|at| !is_expired(&mut cluster, &format!("b{at}"), 3 * DAY));
        assert_eq!(staying.map(|at| at.to_string()).collect::<String>(), kept, "{rules}");
    }
}

#[test]
fn only_a_good_later_backup_of_the_same_data_displaces_one() {
    let failed = json!({"status": {"rehearsal": {"request": "1", "at": after(9), "failure": "damaged"}}});
    for (case, word, newer, older, expires) in [
        ("a good one", "data", json!({}), json!({}), true),
        ("one of a volume that began empty", "empty", json!({}), json!({}), false),
        (
            "one that failed",
            "data",
            json!({"status": {"phase": "Failed", "stored": null}}),
            json!({}),
            false,
        ),
        (
            "one that is missing",
            "data",
            json!({"status": {"missing": true}}),
            json!({}),
            false,
        ),
        ("one that cannot be read back", "data", failed, json!({}), false),
        (
            "one in another target",
            "data",
            json!({"spec": {"to": "other"}}),
            json!({}),
            false,
        ),
        (
            "one that will expire by itself",
            "data",
            json!({"spec": {"keepFor": "1h"}}),
            json!({}),
            false,
        ),
        (
            "another cluster's",
            "data",
            json!({"status": {"stored": {"cluster": "other"}}}),
            json!({}),
            false,
        ),
        (
            "this is another cluster's",
            "data",
            json!({}),
            json!({"status": {"stored": {"cluster": "other"}}}),
            false,
        ),
        (
            "this was made by hand",
            "data",
            json!({}),
            json!({"status": {"stored": {"scheduledFor": null}}}),
            false,
        ),
        (
            "this is to be kept",
            "data",
            json!({}),
            json!({"spec": {"keepFor": "Forever"}}),
            false,
        ),
    ] {
        let mut cluster = cluster();
        cluster.bound_claim("data", annotated(json!({names::BACKUPS_KEPT: "1"})));
        done(&mut cluster, "older", 0, &[("data", "data")], older);
        done(&mut cluster, "newer", 5, &[("data", word)], newer);
        assert_eq!(is_expired(&mut cluster, "older", 10), expires, "{case}");
    }
}

#[test]
fn a_backup_outlasts_its_volume_by_the_targets_delay_and_stays_while_something_may_need_it() {
    type Change = fn(&mut Cluster);
    let cases: [(&str, Change, bool); 6] = [
        ("it is gone", |_| (), true),
        (
            "it has its schedule",
            |it| it.bound_claim("data", annotated(json!({}))),
            false,
        ),
        ("it has no schedule", |it| it.bound_claim("data", json!({})), true),
        (
            "its schedule is mistyped",
            |it| it.bound_claim("data", annotated(json!({names::BACKUP_SCHEDULE: "often"}))),
            false,
        ),
        ("it waits for data", |it| it.claim("data", json!({})), false),
        (
            "it is being restored",
            |it| it.put(Kind::Restore, "ns/r", json!({"spec": {"from": {"backup": "b"}}})),
            false,
        ),
    ];
    for (case, change, expires) in cases {
        let mut cluster = cluster();
        done(&mut cluster, "b", 0, &[("data", "data")], json!({}));
        change(&mut cluster);
        let verdicts = [100 * DAY, 129 * DAY, 130 * DAY].map(|time| is_expired(&mut cluster, "b", time));
        assert_eq!(verdicts, [false, false, expires], "{case}");
    }
}

#[test]
fn a_tenant_shortens_only_its_own_backups_and_only_if_it_may_purge() {
    for (may_purge, namespace, expires) in [(true, "ns", true), (false, "ns", false), (true, "earlier", false)] {
        let mut cluster = cluster();
        cluster.cache.settings.tenants_may_purge = may_purge;
        let changes = json!({"spec": {"keepFor": "0s"}, "status": {"stored": {"namespaceUID": namespace}}});
        done(&mut cluster, "b", 0, &[("data", "data")], changes);
        assert_eq!(is_expired(&mut cluster, "b", 10), expires);
    }
}

#[test]
fn backups_take_turns_in_the_order_of_their_age_and_take_their_snapshots_only_then() {
    let mut cluster = cluster();
    cluster.bound_claim("data", json!({}));
    for (name, age) in [("c", 1), ("b", 2), ("a", 3), ("d", 4)] {
        let backup =
            json!({"metadata": {"creationTimestamp": after(age)}, "spec": {"volumes": ["data"], "to": "offsite"}});
        cluster.put(
            Kind::Backup,
            &format!("ns/{name}"),
            merged(backup, json!({"status": {"phase": "Queued", "node": "one"}})),
        );
    }
    let run = |cluster: &mut Cluster| {
        let mut running = String::new();
        for name in ["a", "b", "c", "d"] {
            cluster.reconcile(Kind::Backup, &format!("ns/{name}"), 10);
            let writes = cluster.reconcile(Kind::Backup, &format!("ns/{name}"), 10);
            running.extend(created(&writes, Kind::Snapshot).iter().map(|_| name));
        }
        running
    };
    assert_eq!(run(&mut cluster), "bc");
    cluster.remove(Kind::Backup, "ns/b");
    cluster.cache.settings.backups.at_once = 1;
    assert_eq!(run(&mut cluster), "");
    cluster.cache.settings.backups.at_once = 20;
    assert_eq!(run(&mut cluster), "a");
}

#[test]
fn a_backup_that_is_stuck_holds_up_only_those_for_its_own_target_and_node() {
    for (reason, to, node, phase) in [
        ("Copying", "other", "one", "Queued"),
        ("Copying", "offsite", "two", "Queued"),
        ("Interrupted", "offsite", "one", "Queued"),
        ("Interrupted", "other", "one", "Running"),
        ("Interrupted", "offsite", "two", "Running"),
    ] {
        let mut cluster = cluster();
        cluster.bound_claim("data", json!({}));
        (
            cluster.cache.settings.backups.per_node,
            cluster.cache.settings.backups.at_once,
        ) = (1, 1);
        let status = json!({"phase": "Running", "node": node, "conditions": ready(reason, "")});
        cluster.put(
            Kind::Backup,
            "ns/ahead",
            json!({"spec": {"volumes": ["data"], "to": to}, "status": status}),
        );
        cluster.put(
            Kind::Backup,
            "ns/next",
            json!({"spec": {"volumes": ["data"], "to": "offsite"}}),
        );
        cluster.reconcile(Kind::Backup, "ns/next", 10);
        assert_eq!(
            cluster.get(Kind::Backup, "ns/next")["status"]["phase"],
            phase,
            "{reason} {to} {node}"
        );
    }
}

#[test]
fn a_volume_whose_backups_have_stopped_is_told_of() {
    for (changes, said) in [
        (annotated(json!({})), ""),
        (json!({}), "it has no schedule of backups"),
        (annotated(json!({names::BACKUP_TO: "gone"})), "there is no BackupTarget"),
        (annotated(json!({names::BACKUP_SCHEDULE: "often"})), "often"),
    ] {
        let mut cluster = cluster();
        cluster.bound_claim("data", changes);
        done(&mut cluster, "last", 0, &[("data", "data")], json!({}));
        let data = cluster.cache.stored_volumes.all().next().unwrap();
        let lapse = berth::domain::backup::lapse(&cluster.cache, data).unwrap_or_default();
        assert!(lapse.contains(said) && lapse.is_empty() == said.is_empty(), "{lapse}");
    }
}

#[test]
fn a_schedule_takes_a_pods_claims_together_and_has_one_backup_open() {
    let mut cluster = cluster();
    cluster.bound_claim("data", annotated(json!({names::BACKUP_SCHEDULE: "@hourly"})));
    cluster.bound_claim("wal", json!({}));
    cluster.bound_claim("cache", annotated(json!({names::BACKUP_TO: "Never"})));
    cluster.pod("db", "1m", mounting(&["data", "wal", "cache"]));
    let mut made = |seconds: i64| created(&cluster.reconcile(Kind::Pvc, "ns/data", seconds), Kind::Backup);
    assert!(made(10).is_empty());
    assert_eq!(
        made(HOUR)[0]["spec"],
        json!({"volumes": ["data", "wal"], "to": "offsite"})
    );
    assert!(made(3 * HOUR).is_empty());
}

/// What becomes of a new claim that has been scheduled.
fn start(cluster: &mut Cluster, claim: &str) -> String {
    let name = format!("ns/{claim}");
    let writes = cluster.reconcile(Kind::Pvc, &name, 10);
    match (
        &created(&writes, Kind::Restore)[..],
        &created(&writes, Kind::StoredVolume)[..],
    ) {
        ([restore], []) => format!(
            "{} from {}",
            restore["spec"]["volumes"], restore["spec"]["from"]["backup"]
        )
        .replace('"', ""),
        ([], []) => cluster.wait_of(&name).split(':').next().unwrap().into(),
        _ => "empty".into(),
    }
}

#[test]
fn a_new_claim_that_may_have_a_backup_never_starts_empty_unasked() {
    let down = json!({"status": {"listedAt": after(-5), "conditions": ready("TargetUnavailable", "refused")}});
    let of =
        |cluster: &str, namespace: &str| json!({"status": {"stored": {"cluster": cluster, "namespaceUID": namespace}}});
    let (own, none) = (own_id(), json!({}));
    let recreate = |choice: &str| annotated(json!({names::ON_RECREATE: choice}));
    let absent = json!({"status": {"absentNamespaces": [{"name": "ns", "since": START}]}});
    for (case, claim, target, backup, outcome) in [
        ("no backup", annotated(json!({})), &none, None, "empty"),
        (
            "a listing from before it",
            annotated(json!({})),
            &json!({"status": {"listedAt": after(-5)}}),
            None,
            "",
        ),
        (
            "a listing of another repository",
            annotated(json!({})),
            &json!({"spec": {"repository": "s3:y"}}),
            None,
            "",
        ),
        (
            "a target that is down",
            annotated(json!({})),
            &down,
            None,
            "TargetUnavailable",
        ),
        (
            "no such target",
            annotated(json!({names::BACKUP_TO: "typo"})),
            &none,
            None,
            "TargetUnavailable",
        ),
        ("it insists", recreate("Empty"), &down, Some(of("other", "ns")), "empty"),
        ("it names no target", json!({}), &down, None, "empty"),
        (
            "its namespace has backups with no objects",
            json!({}),
            &absent,
            None,
            "",
        ),
        (
            "another cluster's",
            json!({}),
            &none,
            Some(of("other", "earlier")),
            "RestoreAvailable",
        ),
        (
            "that, handed over",
            json!({}),
            &none,
            Some(of("other", "ns")),
            "[data] from b",
        ),
        (
            "this cluster's",
            annotated(json!({})),
            &none,
            Some(of(&own, "ns")),
            "empty",
        ),
        (
            "that, for one that restores",
            recreate("Restore"),
            &none,
            Some(of(&own, "ns")),
            "[data] from b",
        ),
        (
            "an earlier namespace's",
            recreate("Restore"),
            &none,
            Some(of(&own, "earlier")),
            "RestoreAvailable",
        ),
    ] {
        let mut cluster = cluster();
        cluster.claim("data", merged(scheduled(), claim));
        cluster.put(Kind::BackupTarget, "offsite", target.clone());
        backup
            .into_iter()
            .for_each(|changes| done(&mut cluster, "b", -100, &[("data", "old")], changes));
        assert_eq!(start(&mut cluster, "data"), outcome, "{case}");
    }
}

#[test]
fn a_claim_that_started_empty_tells_of_another_clusters_backup_that_shows_up_later() {
    for (case, annotations, taken_by, lineage, is_told) in [
        ("it was missed", json!({}), "other", "old", true),
        (
            "it insists",
            json!({names::ON_RECREATE: "Empty"}),
            "other",
            "old",
            false,
        ),
        ("this cluster's", json!({}), own_id().as_str(), "old", false),
        ("it has that data", json!({}), "other", "data", false),
    ] {
        let mut cluster = cluster();
        cluster.bound_claim("data", annotated(annotations));
        let changes = json!({"status": {"stored": {"cluster": taken_by}}});
        done(&mut cluster, "b", -100, &[("data", lineage)], changes);
        let writes = cluster.reconcile(Kind::Pvc, "ns/data", 10);
        let said = format!("{writes:?}");
        assert_eq!(said.contains("berth restore --backup b"), is_told, "{case}: {said}");
    }
}

#[test]
fn a_pods_volumes_start_from_one_instant_or_wait() {
    let both = [("data", "old"), ("wal", "old-wal")];
    let rebuilt = || {
        let mut cluster = cluster();
        done(
            &mut cluster,
            "b",
            -100,
            &both,
            json!({"status": {"stored": {"cluster": "other"}}}),
        );
        cluster.claim("data", scheduled());
        cluster
    };
    let mut cluster = rebuilt();
    cluster.claim("wal", scheduled());
    assert_eq!(start(&mut cluster, "wal"), "[data,wal] from b");
    assert_eq!(start(&mut cluster, "data"), "");

    let mut cluster = rebuilt();
    cluster.bound_claim("wal", json!({}));
    assert_eq!(start(&mut cluster, "data"), "Ambiguous");

    let mut cluster = rebuilt();
    cluster.claim("wal", scheduled());
    done(
        &mut cluster,
        "later",
        -50,
        &both[1..],
        json!({"status": {"stored": {"cluster": "other"}}}),
    );
    assert_eq!(start(&mut cluster, "data"), "Ambiguous");
}

/// Returns the cluster, the Job, and the name of the new data.
fn fetching() -> (Cluster, Value, String) {
    let mut cluster = cluster();
    done(&mut cluster, "b", -100, &[("data", "old")], json!({}));
    cluster.claim("data", scheduled());
    cluster.put(Kind::Restore, "ns/r", json!({"spec": {"from": {"backup": "b"}}}));
    let data = created(&cluster.reconcile(Kind::Restore, "ns/r", 1), Kind::StoredVolume).remove(0);
    assert_eq!(
        (&data["spec"]["size"], &data["spec"]["lineage"]),
        (&json!("32Mi"), &json!(id("old")))
    );
    assert!(data["spec"]["generation"].as_i64() > Some(1000));
    let name = data["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.put(
        Kind::StoredVolume,
        &name,
        json!({"status": {"disk": {"serial": 1, "size": "32Mi"}}}),
    );
    let job = created(&cluster.reconcile(Kind::Restore, "ns/r", 2), Kind::Job).remove(0);
    (cluster, job, name)
}

fn phase_after_a_while(cluster: &mut Cluster, data: &str) -> Value {
    (3..8).for_each(|second| drop(cluster.reconcile(Kind::Restore, "ns/r", second)));
    cluster.get(Kind::StoredVolume, data)["status"]["phase"].clone()
}

#[test]
fn restored_data_is_promoted_only_once_its_job_has_succeeded_and_has_no_pod_left() {
    let (mut cluster, job, data) = fetching();
    assert_eq!(task_of(&job).mounts[0].data.as_str(), data);
    cluster.put(
        Kind::Pod,
        "berth-system/worker",
        json!({"metadata": {"labels": {names::JOB: job["metadata"]["name"]}}}),
    );
    assert_eq!(phase_after_a_while(&mut cluster, &data), "Incoming");
    let name = report(&mut cluster, &job, json!({"Ok": "Done"}));
    assert_eq!(phase_after_a_while(&mut cluster, &data), "Incoming");
    cluster.reconcile(Kind::Job, &name, 8);
    assert_eq!(cluster.get(Kind::Job, &name), Value::Null);
    assert_eq!(phase_after_a_while(&mut cluster, &data), "Incoming");
    cluster.remove(Kind::Pod, "berth-system/worker");
    assert_eq!(phase_after_a_while(&mut cluster, &data), "Live");
}

#[test]
fn what_a_failed_restore_has_fetched_is_dropped_and_its_claim_stays_without_data() {
    let (mut cluster, job, data) = fetching();
    cluster.claim("data", annotated(json!({names::ON_RECREATE: "Restore"})));
    report(&mut cluster, &job, json!({"Err": "a pack is missing"}));
    assert_eq!(phase_after_a_while(&mut cluster, &data), "Incoming");
    assert!(cluster.says(Kind::Restore, "ns/r").contains("a pack is missing"));
    cluster.reconcile(Kind::StoredVolume, &data, 9);
    let dropped = cluster.get(Kind::StoredVolume, &data);
    assert_eq!(
        (&dropped["status"]["phase"], &dropped["spec"]["keepFor"]),
        (&json!("Released"), &json!("0s"))
    );
    assert_eq!(start(&mut cluster, "data"), "RestoreFailed");
    cluster.remove(Kind::Restore, "ns/r");
    assert_eq!(start(&mut cluster, "data"), "[data] from b");
}

#[test]
fn a_new_claim_takes_no_older_backup_while_a_later_one_may_be_its_own() {
    for (later, outcome) in [
        (json!({"namespaceUID": "earlier"}), "RestoreAvailable"),
        (json!({"cluster": "other"}), "Ambiguous"),
        (json!({}), "[data] from later"),
    ] {
        let mut cluster = cluster();
        cluster.claim(
            "data",
            merged(scheduled(), annotated(json!({names::ON_RECREATE: "Restore"}))),
        );
        done(&mut cluster, "b", -100, &[("data", "old")], json!({}));
        done(
            &mut cluster,
            "later",
            -50,
            &[("data", "old")],
            json!({"status": {"stored": later}}),
        );
        assert_eq!(start(&mut cluster, "data"), outcome);
    }
}

#[test]
fn backups_make_way_for_a_pruning_but_neither_for_long_nor_for_one_on_a_dead_node() {
    let phase_at = |cluster: &mut Cluster, seconds: i64| {
        cluster.bound_claim("data", json!({}));
        cluster.put(
            Kind::Backup,
            "ns/new",
            json!({"spec": {"volumes": ["data"], "to": "offsite"}, "status": null}),
        );
        cluster.reconcile(Kind::Backup, "ns/new", seconds);
        cluster.get(Kind::Backup, "ns/new")["status"]["phase"] == "Running"
    };
    let mut cluster = cluster();
    assert_eq!(
        [7 * DAY + 9, 8 * DAY + 9, 8 * DAY + HOUR].map(|time| phase_at(&mut cluster, time)),
        [true, false, true]
    );
    let jobs = created(&cluster.reconcile(Kind::BackupTarget, "offsite", 7 * DAY), Kind::Job);
    let pod = json!({"metadata": {"labels": {names::JOB: jobs[1]["metadata"]["name"]}}, "spec": {"nodeName": "one"}});
    cluster.put(Kind::Pod, "berth-system/pruner", pod);
    assert!(!phase_at(&mut cluster, 7 * DAY));
    cluster.put(Kind::Pod, "berth-system/pruner", json!({"spec": {"nodeName": "dead"}}));
    assert!(phase_at(&mut cluster, 7 * DAY));
}

#[test]
fn a_restore_that_a_backup_remembers_is_not_done_again_on_a_new_cluster() {
    let mut cluster = cluster();
    cluster.claim("data", scheduled());
    cluster.put(Kind::Restore, "ns/r", json!({"spec": {"from": {"backup": "b"}}}));
    let restore = cluster.cache.restores.get("ns/r").unwrap();
    let by = berth::domain::restore::requester(&restore.meta.name, &restore.spec);
    done(&mut cluster, "b", -100, &[("data", "old")], json!({}));
    done(
        &mut cluster,
        "later",
        -5,
        &[("data", "old")],
        json!({"status": {"stored": {"namespaceUID": "earlier", "restores": [{"by": by, "at": after(-50)}]}}}),
    );
    cluster.reconcile(Kind::Restore, "ns/r", 1);
    assert!(cluster.says(Kind::Restore, "ns/r").contains("is not done twice"));
}

#[test]
fn a_listing_counts_only_once_its_backups_are_in_the_cache_and_makes_no_second_repository() {
    let mut cluster = cluster();
    cluster.put(
        Kind::BackupTarget,
        "offsite",
        json!({"metadata": {"annotations": {names::LIST_AFTER: after(5)}}}),
    );
    let job = created(&cluster.reconcile(Kind::BackupTarget, "offsite", 6), Kind::Job).remove(0);
    assert!(matches!(task_of(&job).work, Work::List { may_create: false, .. }));
    let listing =
        json!({"isNew": false, "backups": 1, "absentNamespaces": [], "otherClusters": [], "latest": ["ns/b", 1]});
    let name = report(&mut cluster, &job, json!({"Ok": {"Listed": listing}}));
    cluster.put(Kind::Job, &name, json!({"metadata": {"creationTimestamp": after(6)}}));
    let listed_at = |cluster: &mut Cluster| {
        cluster.reconcile(Kind::BackupTarget, "offsite", 8);
        cluster.get(Kind::BackupTarget, "offsite")["status"]["listedAt"].clone()
    };
    assert_eq!(listed_at(&mut cluster), json!(after(1)));
    done(&mut cluster, "b", -100, &[("data", "old")], json!({}));
    assert_eq!(listed_at(&mut cluster), json!(after(6)));
}

#[test]
fn no_text_of_a_users_is_expanded_in_a_jobs_variables() {
    let mut cluster = cluster();
    let asked = json!({"metadata": {"annotations": {names::REHEARSE: "$(RESTIC_PASSWORD)"}}});
    done(&mut cluster, "b", 0, &[("data", "data")], asked);
    let job = created(&cluster.reconcile(Kind::Backup, "ns/b", 5), Kind::Job).remove(0);
    assert!(!job.to_string().contains("$("));
    assert!(matches!(task_of(&job).work, Work::Rehearse { request, .. } if request == "$(RESTIC_PASSWORD)"));
}
