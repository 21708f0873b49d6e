//! Other drivers' claims switch to Berth while their pods run.

use crate::support::moves::{done, move_of, signer};
use crate::support::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

pub fn directory(t: &Scenario, name: &str) -> String {
    let path = format!("/mnt/{}-{name}", t.name);
    cluster::on(1, &format!("mkdir -m 777 {path}")).ok();
    path
}

pub fn csi_volume(t: &Scenario, name: &str, size: &str, is_block: bool) -> Value {
    let image = format!("/mnt/{}-{name}.img", t.name);
    let source = driver::volume(&image, size, is_block);
    t.afterwards(move || driver::remove(&image));
    source
}

/// Returns its manifest.
pub fn old_pv(t: &Scenario, claim: &str, source: Value) -> Value {
    let pv = driver::pv_for(t, claim, source);
    t.apply_global(pv.clone());
    pv
}

#[track_caller]
pub fn assert_is_berths(t: &Namespace, claim: &str) {
    t.phase(&t.claim_id(claim), "Live");
    t.gone("pods -l app.kubernetes.io/component=reader");
}

#[test]
fn postgresql_under_load_switches_from_a_local_pv_and_a_csi_driver_and_loses_nothing() {
    let t = Scenario::shared("switch-db");
    t.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        t.name
    ))
    .ok();
    let manifests = [
        old_pv(&t, "data", json!({"local": {"path": directory(&t, "data")}})),
        old_pv(&t, "wal", csi_volume(&t, "wal", "256M", false)),
        claim("data", &t.name, "256Mi").label("app", "db"),
        claim("wal", &t.name, "256Mi"),
        stateful_set(&postgres::with_two_volumes("db", "data", "wal"), 1),
    ];
    t.apply(manifests.clone());
    let old = t.running("db-0");
    postgres::prepare(&t, "db-0");
    let (acknowledged, stop) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let await_more = || {
        let count = acknowledged.lock().unwrap().len();
        eventually("more is committed", || {
            require(acknowledged.lock().unwrap().len() > count, "")
        });
    };
    std::thread::scope(|scope| {
        let (_stop, namespace): (_, &Namespace) = (postgres::Stop(&stop), &t);
        scope.spawn(|| postgres::load(namespace, "db-0", &acknowledged, &stop, 30));
        await_more();
        assert_says(&t.berth("move data wal --yes").ok(), "--original");
        t.successor(&old);
        await_more();
        stop.store(true, Ordering::SeqCst);
    });
    postgres::assert_whole(&t, "db-0", &acknowledged.lock().unwrap());
    assert_is_berths(&t, "data");
    assert_is_berths(&t, "wal");
    assert_eq!(t.send("diff", manifests.clone()).ok(), "");
    t.apply(manifests);

    let before = t.running("db-0");
    t.berth("move data --to node2 --yes").ok();
    assert_eq!(node_of(&t.successor(&before)), "node2");
    postgres::assert_whole(&t, "db-0", &acknowledged.lock().unwrap());
}

#[test]
fn a_stateful_set_of_three_switches_by_one_command_within_its_budget() {
    let t = Scenario::shared("switch-set");
    let claims = ["data-db-0", "data-db-1", "data-db-2"];
    for name in claims {
        old_pv(&t, name, json!({"hostPath": {"path": directory(&t, name)}}));
    }
    let set = stateful_set_with_claims(&pod("db").script(WRITER), 3, &t.name, "16Mi");
    t.apply([set.clone(), budget("db").spec(json!({"minAvailable": 3}))]);
    let pods = t.all_ready("pods", 3);
    // Its driver never held it to its size.
    t.sh("db-1", "head -c 20000000 /dev/urandom >/data/large");
    let counts = pods
        .iter()
        .map(|pod| t.written_past(&name_of(pod), 0))
        .collect::<Vec<_>>();
    t.berth("move --from-class typo --yes")
        .refused(&format!("only \"{}\"", t.name));

    let command = t.berth(&format!("move --from-class {} --yes", t.name));
    let command = std::thread::spawn(move || command.ok());
    t.until("moves", "has one that the budget holds up", |it| {
        it.to_string().contains("DisruptionBudget")
    });
    pods.iter().for_each(|pod| t.assert_undisturbed(pod));
    // With this one, only Berth's own turns keep two up.
    t.patch("pdb/db", json!({"spec": {"minAvailable": 1}}));
    while !command.is_finished() {
        let up = t
            .list("pods")
            .into_iter()
            .filter(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null());
        assert!(up.count() >= 2);
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    assert_says(&command.join().unwrap(), "new claims and replicas still get its driver");
    for ((pod, claim), count) in pods.iter().zip(claims).zip(counts) {
        t.successor(pod);
        t.written_past(&name_of(pod), count);
        assert_is_berths(&t, claim);
    }
    assert_eq!(t.sh("db-1", "stat -c %s /data/large"), "20000000");
    assert_eq!(t.send("diff", [set]).ok(), "");
    assert_says(
        &t.berth(&format!("move --from-class {} --yes", t.name)).ok(),
        "nothing to switch",
    );

    t.patch("pdb/db", json!({"spec": {"minAvailable": 2}}));
    t.has("pdb/db", "/status/disruptionsAllowed", 1);
    t.apply([restore("both", json!({"original": true})).spec(json!({"volumes": &claims[..2]}))]);
    t.reason(
        "restore/both",
        "RestoreFailed",
        "started again while a PodDisruptionBudget",
    );
    t.delete("restore/both");
    t.berth("restore data-db-0 data-db-1 --original --yes").ok();
    for claim in &claims[..2] {
        t.has(
            &format!("pvc/{claim}"),
            "/spec/volumeName",
            format!("{}-{claim}", t.name),
        );
    }
    t.berth("restore data-db-0 --original --yes").refused("is back already");
}

#[test]
fn a_tenants_claim_that_admits_no_second_pod_is_copied_after_the_stop_and_goes_back() {
    let t = Scenario::shared("switch-once");
    let once = json!({"accessModes": ["ReadWriteOncePod"]});
    old_pv(&t, "data", csi_volume(&t, "data", "64M", false).with(once.clone()));
    let manifest = claim("data", &t.name, "32Mi").spec(once);
    let apply = |object: Value| t.send("apply --server-side --field-manager helm", [object]).ok();
    apply(manifest.clone().label("version", "1"));
    t.apply([
        resource_quota("all", json!({"persistentvolumeclaims": 1})),
        deployment(&signer("app", "data", 1), 1),
    ]);
    let only_pod = || name_of(&t.all_ready("pods -l app=app", 1)[0]);
    let sum = t.fill(&only_pod());
    assert_says(&t.berth("move data --dry-run").ok(), "copied after the stop");

    let tenant = t.editor();
    tenant("move data --yes").ok();
    assert_is_berths(&t, "data");
    assert_eq!(t.checksum(&only_pod()), sum);
    apply(manifest.label("version", "2"));
    let (id, since) = (t.claim_id("data"), t.fill(&only_pod()));
    assert_ne!(since, sum);

    tenant("restore data --original --yes").ok();
    t.has("pvc/data", "/spec/volumeName", format!("{}-data", t.name));
    t.has("pvc/data", "/metadata/labels/version", "2");
    assert_eq!(t.checksum(&only_pod()), sum);
    t.phase(&id, "Released");
}

#[test]
fn no_pod_is_evicted_while_a_policy_keeps_its_claim_from_being_deleted() {
    let t = Scenario::shared("switch-refused");
    old_pv(&t, "data", json!({"local": {"path": directory(&t, "data")}}));
    t.apply([
        claim("data", &t.name, "16Mi"),
        stateful_set(&pod("db").mount("data"), 1),
    ]);
    let old = t.running("db-0");
    crate::import::forbid_deleting_claims(&t);
    t.apply([move_of("off", &["data"])]);
    t.reason("move/off", "Rejected", "no claim may go");
    t.assert_undisturbed(&old);
    t.delete(&format!("validatingadmissionpolicybinding/{}", t.name));
    done(&t, "off");
    t.successor(&old);
}

#[test]
fn a_block_device_switches_with_its_sector_size() {
    let t = Scenario::shared("switch-block");
    let source = csi_volume(&t, "data", "40M", true).with(json!({"capacity": {"storage": "32Mi"}}));
    old_pv(&t, "data", source);
    let user = pod("db")
        .spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}))
        .container(json!({"volumeDevices": [{"name": "data", "devicePath": "/dev/data"}]}));
    t.apply([
        claim("data", &t.name, "32Mi").spec(json!({"volumeMode": "Block"})),
        stateful_set(&user, 1),
    ]);
    let old = t.running("db-0");
    let scribble =
        "dd if=/dev/urandom of=/dev/data bs=1M seek=37 count=3 oflag=direct 2>/dev/null; sha256sum /dev/data";
    t.sh("db-0", scribble);
    t.apply([move_of("off", &["data"]).spec(json!({"cutover": "WhenStopped"}))]);
    t.reason("move/off", "InUse", "kept fresh");
    let sum = t.sh("db-0", scribble);
    t.patch("move/off", json!({"spec": {"cutover": "Evict"}}));
    done(&t, "off");
    t.successor(&old);
    assert_eq!(
        t.sh("db-0", "sha256sum /dev/data; blockdev --getss /dev/data"),
        format!("{sum}\n4096")
    );
    assert_is_berths(&t, "data");
}

#[test]
fn the_controller_may_make_no_pod_with_privileges_in_a_tenants_namespace() {
    let t = Scenario::shared("switch-policy");
    let create = |pod: Value| {
        t.send(
            "create --dry-run=server --as system:serviceaccount:berth-system:berth-controller",
            [pod],
        )
    };
    let plain = pod("reader").container(json!({"securityContext": {"allowPrivilegeEscalation": false}}));
    create(plain.clone()).ok();
    let from_secret = json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}]});
    for pod in [
        pod("reader"),
        plain.clone().mount("data"),
        plain.clone().mount_source(json!({"secret": {"secretName": "a"}})),
        plain.clone().container(from_secret),
        plain.clone().spec(json!({"automountServiceAccountToken": true})),
        plain.spec(json!({"hostPID": true})),
    ] {
        create(pod).refused("only a pod with no privileges");
    }
}
