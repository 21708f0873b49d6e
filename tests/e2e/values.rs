//! Chart values that change what Berth does, and what the chart's admission policies refuse.

use crate::support::*;

#[test]
#[ignore = "`make soak` runs it"]
fn a_store_with_a_node_selector_leaves_the_disks_of_other_nodes_alone() {
    let t = Scenario::alone("narrowed");
    let mut stores = items(&release::values()["stores"]).to_vec();
    stores[2] = stores[2].clone().with(json!({"nodeSelector": {HOSTNAME: "node2"}}));
    release::install(json!({"stores": stores}));
    let (ignored, used) = (Disk::new(&t, "64M"), Disk::new(&t, "64M"));
    ignored.insert(1);
    used.start(2);
    t.apply([claim("data", "berth-bay", "16Mi"), pod("user").mount("data")]);
    t.fill("user");
    throughout(5, "the other disk is blank", || {
        let files = cluster::on(1, "ls -A /mnt/bay").ok();
        require(files == "lost+found\n", &files)
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn with_namespace_names_trusted_an_added_class_restores_into_a_namespace_that_was_made_again() {
    let t = Scenario::alone("trusting");
    release::install(json!({
        "storageClasses": [{"name": "keeper", "parameters": {"storeClass": "small", "onRecreate": "Restore"}}],
        "restore": {"trustNamespaceNames": true},
    }));
    let objects = [claim("data", "keeper", "16Mi"), pod("user").mount("data")];
    t.apply(objects.clone());
    let sum = t.fill("user");
    t.recreate();
    t.apply(objects);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_intruder_is_spared_when_eviction_is_turned_off() {
    let t = Scenario::alone("sparing");
    release::install(json!({"reservations": {"evictIntruders": false}}));
    let widget = t.widgets("node1", 2);
    t.apply([
        reservation("db", json!({&widget: 2})),
        pod("owner").label(RESERVATION, "db").needs(&widget, 2),
    ]);
    t.running("owner");
    // With no holder in its way, a pod that names its node gets into the room.
    release::forbid_holders(&t);
    t.delete("pod/owner");
    t.apply([pod("intruder").needs(&widget, 2).spec(json!({"nodeName": "node1"}))]);
    let intruder = t.running("intruder");
    release::system().delete("resourcequota/hold");
    t.reason("rsv/db", "Short", "");
    t.stays(3, "pod/intruder", "is not evicted", |it| {
        it["metadata"]["deletionTimestamp"].is_null()
    });
    t.assert_undisturbed(&intruder);
}

fn with_class(class: Value) -> Value {
    json!({"storageClasses": [class.with(json!({"name": "changing"}))]})
}

/// Helm 3 applies on the client's side, and Helm 4 on the server's.
fn upgrading(helm: &str, values: Value) -> Run {
    let flags = if helm == "helm" {
        "--server-side=true --force-conflicts"
    } else {
        ""
    };
    release::installing(helm, values).words(flags)
}

#[test]
#[ignore = "`make soak` runs it"]
fn either_helm_replaces_a_class_whose_fixed_fields_change_and_its_volumes_stay() {
    let t = Scenario::alone("reclassed");
    release::install(with_class(json!({"parameters": {"keepFor": "1h"}})));
    t.apply([claim("data", "changing", "16Mi"), pod("user").mount("data")]);
    let sum = t.fill("user");
    for (helm, field, value) in [
        ("helm3", "parameters", json!({"keepFor": "2h", "snapshotsKept": "3"})),
        ("helm3", "reclaimPolicy", json!("Retain")),
        ("helm", "volumeBindingMode", json!("Immediate")),
        ("helm", "parameters", json!({"backend": "Directory"})),
    ] {
        let values = with_class(json!({field: value}));
        upgrading(helm, values.clone()).ok();
        let class = t.get("storageclass/changing");
        assert_eq!(class[field], value, "{helm}");
        let annotations = &class["metadata"]["annotations"];
        assert_eq!(annotations["meta.helm.sh/release-name"], "berth", "{helm}");
        assert!(annotations["helm.sh/hook"].is_null(), "{helm}: {class}");

        upgrading(helm, values).ok();
        assert_eq!(uid_of(&t.get("storageclass/changing")), uid_of(&class), "{helm}");
    }
    let classes = t.kubectl("get storageclasses -o name").ok();
    assert!(!classes.contains("berth-trial-"), "{classes}");
    t.delete("pod/user");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn an_upgrade_to_a_class_that_is_refused_leaves_the_old_class() {
    let t = Scenario::alone("misclassed");
    release::install(with_class(json!({})));
    let before = t.get("storageclass/changing");
    let values = with_class(json!({"parameters": {"snapshotTimeZone": "Europe/Atlantis"}}));
    upgrading("helm", values).refused("parameter snapshotTimeZone");
    assert_eq!(uid_of(&t.get("storageclass/changing")), uid_of(&before));
}

const DRY_RUN: &str = "create --dry-run=server";
// Each has a claim's annotation and a class's parameter.
const SCHEDULE: [&str; 2] = ["berth.dev/snapshot-schedule", "snapshotSchedule"];
const KEPT: [&str; 2] = ["berth.dev/snapshots-kept", "snapshotsKept"];
const TIME_ZONE: [&str; 2] = ["berth.dev/snapshot-time-zone", "snapshotTimeZone"];
const EVERY: [&str; 2] = ["berth.dev/standby-every", "standbyEvery"];
const ON_NODE_LOSS: [&str; 2] = ["berth.dev/on-node-loss", "onNodeLoss"];
const AFTER: [&str; 2] = ["berth.dev/node-loss-after", "nodeLossAfter"];

/// A claim, a StatefulSet and a class with this setting, each with the name that a refusal has for it.
fn with_setting([annotation, parameter]: [&str; 2], value: &str) -> Vec<(Value, String)> {
    let annotated = claim("data", "berth", "16Mi").annotation(annotation, value);
    let templates = json!({"volumeClaimTemplates": [claim("plain", "berth", "16Mi"), annotated]});
    vec![
        (annotated, format!("annotation {annotation}")),
        (
            stateful_set(&pod("db"), 0).spec(templates),
            format!("spec.volumeClaimTemplates: annotation {annotation}"),
        ),
        (
            storage_class("scheduled", json!({parameter: value})),
            format!("parameter {parameter}"),
        ),
    ]
}

fn with_schedule(schedule: &str) -> Vec<(Value, String)> {
    let mut all = with_setting(SCHEDULE, schedule);
    all.push((
        volume("data", "16Mi").spec(json!({"snapshots": {"schedule": schedule}})),
        "spec.snapshots.schedule".to_owned(),
    ));
    all.push((
        reservation("db", json!({"cpu": 1})).spec(json!({"schedule": {"start": schedule, "duration": "1h"}})),
        "spec.schedule.start".to_owned(),
    ));
    all
}

#[test]
fn a_bad_setting_for_snapshots_or_standbys_is_refused_at_apply_naming_the_field() {
    let t = Scenario::shared("bad-schedule");
    let mut cases = Vec::new();
    for schedule in [
        "every day",
        "60 * * * *",
        "0 22-2 * * *",
        "0 0 * * fri-mon",
        "0 0 30 2 *",
        "0 0 31 APR,6 ?",
    ] {
        cases.extend(with_schedule(schedule));
    }
    for count in ["0", "1001", "all"] {
        cases.extend(with_setting(KEPT, count));
    }
    for zone in ["Europe/Atlantis", "Local", "+02:00"] {
        cases.extend(with_setting(TIME_ZONE, zone));
    }
    for (setting, value) in [
        (EVERY, "30"),
        (EVERY, "2d"),
        (ON_NODE_LOSS, "Failover"),
        (AFTER, "30sec"),
        (AFTER, "5s"),
    ] {
        cases.extend(with_setting(setting, value));
    }
    let hasty = volume("data", "16Mi").spec(json!({"nodeLossAfter": "5s"}));
    cases.push((hasty, "spec.nodeLossAfter".into()));
    for (manifest, field) in cases {
        eprintln!("trying {manifest}");
        t.send(DRY_RUN, [manifest]).refused(&format!("{field}: "));
    }
}

#[test]
fn every_schedule_that_runs_is_accepted_at_apply() {
    let t = Scenario::shared("good-schedule");
    let mut cases = Vec::new();
    for schedule in [
        " @daily ",
        "5/20 9-17 * * ?",
        "0  02 * JAN-3 mon-FRI",
        "0 0 29 2 *",
        "0 0 30 2 1",
        "0 0 31 2,3 *",
    ] {
        cases.extend(with_schedule(schedule));
    }
    for (setting, value) in [(KEPT, "1000"), (TIME_ZONE, "Europe/Berlin"), (SCHEDULE, "")] {
        cases.extend(with_setting(setting, value));
    }
    for (setting, value) in [
        (EVERY, "1m30s"),
        (EVERY, "Never"),
        (ON_NODE_LOSS, "standby"),
        (AFTER, "2d12h"),
        (AFTER, "30d"),
    ] {
        cases.extend(with_setting(setting, value));
    }
    let patient = json!({"nodeLossAfter": "2d12h", "standby": {"every": "1d"}});
    cases.push((volume("data", "16Mi").spec(patient), String::new()));
    t.send(DRY_RUN, cases.into_iter().map(|(manifest, _)| manifest)).ok();
    let unscheduled = claim("data", "berth", "16Mi").annotation(SCHEDULE[0], "Never");
    let foreign = storage_class("foreign", json!({"snapshotSchedule": "every day"}));
    t.send(
        DRY_RUN,
        [unscheduled, foreign.with(json!({"provisioner": "example.com/other"}))],
    )
    .ok();
}

#[test]
fn the_claim_of_a_berth_volume_takes_no_schedule_of_its_own() {
    let t = Scenario::shared("owned-schedule");
    t.apply([volume("data", "16Mi").on("node1")]);
    t.reason("bpv/data", "Bound", "");
    for ([annotation, _], value) in [(SCHEDULE, "@daily"), (KEPT, "3"), (TIME_ZONE, "UTC")] {
        t.kubectl(&format!("annotate pvc/data {annotation}={value}"))
            .refused("set spec.snapshots on that");
    }
}

#[test]
fn a_bad_limit_on_throughput_is_refused_at_apply() {
    let t = Scenario::shared("bad-throughput");
    let at = |rate: Value| volume("data", "16Mi").spec(json!({"ioLimits": {"throughput": rate}}));
    for bad in [
        json!("fast"),
        json!("1023Ki"),
        json!("20MBi"),
        json!("100Ei"),
        json!(125),
        json!(true),
    ] {
        t.send(DRY_RUN, [at(bad)])
            .refused("spec.ioLimits.throughput: must be a quantity");
    }
    let good = [
        Value::Null,
        json!("1Mi"),
        json!("20MiB/s"),
        json!("100MB"),
        json!(1048576),
    ];
    t.send(DRY_RUN, good.map(at)).ok();
}

#[test]
fn a_bad_rate_of_a_move_is_refused_at_apply() {
    let t = Scenario::shared("bad-rate");
    let at = |rate: Value| moves::move_of("off", &["data"]).spec(json!({"maxRate": rate}));
    for bad in [json!("fast"), json!("100MB"), json!("1023Ki"), json!(0), json!(true)] {
        t.send(DRY_RUN, [at(bad)]).refused("spec.maxRate: must be a quantity");
    }
    let good = [json!(""), Value::Null, json!("1Mi"), json!(1048576)];
    t.send(DRY_RUN, good.map(at)).ok();
}

#[test]
fn a_move_or_a_snapshot_cannot_change_and_a_move_that_makes_no_sense_is_refused() {
    let t = Scenario::shared("fixed-requests");
    t.apply([moves::move_of("off", &["data"]), snapshot("snap", &["data"])]);
    t.patching("move/off", json!({"spec": {"volumes": ["other"]}}))
        .refused("cannot change");
    t.patching("bsnap/snap", json!({"spec": {"maxPause": "1m"}}))
        .refused("cannot change");
    for (spec, refusal) in [
        (json!({"reservation": "one"}), "either volumes or reservation"),
        (json!({"to": {"store": "node2"}}), "for a node, use nodeSelector"),
    ] {
        t.send("create", [moves::move_of("wrong", &["data"]).spec(spec)])
            .refused(refusal);
    }
}
