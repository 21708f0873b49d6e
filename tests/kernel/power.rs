//! The machine loses power, and with it all that was not synced.

use crate::support::postgres::{self, Stop};
use crate::support::vm::FILESYSTEMS;
use crate::support::*;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

const BACKENDS: [&str; 3] = ["Directory", "Quota", "Image"];

const GROUP: [&str; 3] = ["written-xfs-quota", "written-ext4-directory", "written-btrfs-image"];

/// Appends a number to each volume's log and to the raw device, and tells the host once all are synced.
const WRITE: &str = "n=0; while :; do n=$((n+1)); for log in /v/*/; do echo $n >>$log/log; done; \
                     echo $n | dd of=/dev/raw bs=4k seek=$n conv=sync,fsync 2>/dev/null; \
                     sync /v/*/log /v/*/; echo $n >>/acks/all; done";

/// A volume for each filesystem and backend, and their names.
fn one_of_each(role: &str) -> (Vec<String>, Vec<Value>) {
    let pairs = FILESYSTEMS
        .into_iter()
        .flat_map(|filesystem| BACKENDS.map(|backend| (filesystem, backend)));
    let make = |(filesystem, backend): (&str, &str)| {
        let name = format!("{role}-{filesystem}-{}", backend.to_lowercase());
        (name.clone(), vm::volume(&name, filesystem, backend, "16Mi"))
    };
    pairs.map(make).unzip()
}

fn with_device(pod: Value) -> Value {
    let mut pod = pod.container(json!({"volumeDevices": [{"name": "raw", "devicePath": "/dev/raw"}]}));
    let raw = json!({"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(raw);
    pod
}

/// The canary shows that unsynced writes are really lost.
fn cut_power() {
    vm::on("sync -f /var/lib; echo unsynced >/var/lib/canary").ok();
    cluster::power_off(vm::MACHINE);
}

fn power_on() {
    vm::boot();
    assert_eq!(
        vm::on("cat /var/lib/canary 2>/dev/null || true; rm -f /var/lib/canary").ok(),
        ""
    );
    vm::wait_until_serving();
}

#[test]
fn every_acknowledged_write_outlives_a_loss_of_power_and_work_in_progress_ends_right() {
    let t = Scenario::emulated("power", true);
    let [
        (written, written_volumes),
        (released, released_volumes),
        (made, made_volumes),
    ] = ["written", "released", "made"].map(one_of_each);
    let converted = FILESYSTEMS.map(|it| format!("converted-{it}"));
    t.apply(written_volumes.into_iter().chain(released_volumes.clone()));
    t.apply(
        FILESYSTEMS
            .iter()
            .zip(&converted)
            .map(|(it, name)| vm::volume(name, it, "Directory", "16Mi")),
    );
    t.apply([claim("raw", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"}))]);
    let resting = [released.as_slice(), &converted].concat();
    let fill = "for dir in /v/*; do for n in $(seq 50); do echo $dir >$dir/$n; done; sync -f $dir; done";
    t.apply([vm::user("filler", &resting).once(fill)]);
    t.has("pod/filler", "/status/phase", "Succeeded");
    t.delete("pod/filler");

    let acks = cluster::dir().join("run/acks");
    let host = json!({"hostPath": {"path": acks, "type": "DirectoryOrCreate"}});
    let mut writer = with_device(vm::user("writer", &written))
        .mount_source(host)
        .once(&format!("set -e; {WRITE}"));
    writer["spec"]["containers"][0]["volumeMounts"][written.len()]["mountPath"] = json!("/acks");
    t.apply([writer]);
    let acknowledged = || fs::read_to_string(acks.join("all")).unwrap_or_default().lines().count();
    eventually("some writes are acknowledged", || {
        require(acknowledged() > 5, acknowledged())
    });

    let before_snapshot = acknowledged();
    t.berth(&format!("snapshot {} --name whole --max-pause 1m", GROUP.join(" ")))
        .ok();

    // The agent is held, so that all this work meets it at once, and the power goes in the midst of it.
    let agent = release::pid(&release::agent(vm::NODE));
    vm::on(&format!("kill -STOP {agent}")).ok();
    t.apply(made_volumes);
    t.apply([snapshot("cut", &GROUP).spec(json!({"maxPause": "1m"}))]);
    written
        .iter()
        .for_each(|name| t.patch(&format!("bpv/{name}"), json!({"spec": {"size": "48Mi"}})));
    converted
        .iter()
        .for_each(|name| t.patch(&format!("bpv/{name}"), json!({"spec": {"backend": "Quota"}})));
    t.delete(&format!("bpv {}", released.join(" ")));
    let count = "ls /mnt/*/volumes | wc -l";
    vm::on(&format!(
        "sync -f /var/lib; before=$({count}); kill -CONT {agent}; \
         until [ $({count}) -gt $((before + 1)) ]; do :; done; echo unsynced >/var/lib/canary"
    ))
    .ok();
    cluster::power_off(vm::MACHINE);
    let acknowledged = acknowledged();
    let unfinished = t.list("bpv").iter().filter(|it| !is_ready(it)).count();
    assert!(unfinished > 0, "the agent had finished before the power went");
    t.kubectl("delete pod/writer --force").ok();
    power_on();

    t.apply(released_volumes);
    written
        .iter()
        .for_each(|name| drop(t.well(&format!("bpv/{name}"), "48Mi")));
    made.iter()
        .chain(&resting)
        .for_each(|name| drop(t.well(&format!("bpv/{name}"), "16Mi")));
    t.ready("bsnap/cut");
    let pieces = ["whole", "cut"]
        .into_iter()
        .flat_map(|name| GROUP.map(|source| (format!("{name}-{source}"), name, source)));
    let (copies, volumes): (Vec<String>, Vec<Value>) = pieces
        .map(|(copy, name, source)| (copy.clone(), copy_of(&copy, "48Mi", name, source)))
        .unzip();
    t.apply(volumes);
    t.apply([with_device(vm::user(
        "reader",
        &[written, made, resting, copies].concat(),
    ))]);
    t.running("reader");
    // An append that the power cut off before its sync can be left as zeros, and a later snapshot has those too.
    let check = format!(
        "seq {acknowledged} >/tmp/all
         for dir in /v/written-*; do head -n {acknowledged} $dir/log | cmp - /tmp/all; done
         for dir in /v/whole-*; do seq $(wc -l <$dir/log) | cmp - $dir/log; test $(wc -l <$dir/log) -ge {before_snapshot}; done
         for dir in /v/cut-*; do tr -d '\\0' <$dir/log >/tmp/log; seq $(wc -l </tmp/log) | cmp - /tmp/log; test $(wc -l </tmp/log) -ge {before_snapshot}; done
         dd if=/dev/raw bs=4k skip=1 count={acknowledged} | tr -d '\\0' | cmp - /tmp/all
         for dir in /v/released-* /v/converted-*; do test $(cat $dir/* | grep -cx $dir) = 50; done
         for dir in /v/made-*; do test -z \"$(ls -A $dir)\"; touch $dir/new; done"
    );
    t.sh("reader", &check);
    for name in ["made-xfs-quota", "made-ext4-quota", "converted-xfs", "converted-ext4"] {
        assert_eq!(t.df("reader", &format!("/v/{name}")).0, 16, "{name}");
    }
    for name in [
        "written-xfs-quota",
        "written-ext4-quota",
        "written-xfs-image",
        "written-btrfs-image",
    ] {
        assert!((33..=48).contains(&t.df("reader", &format!("/v/{name}")).0), "{name}");
    }
    assert!(t.flood("reader", "/v/converted-btrfs") < 16);
    assert_eq!(vm::on("find /mnt/*/staging /mnt/*/trash -mindepth 1").ok(), "");
}

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_keeps_every_acknowledged_transaction_through_losses_of_power() {
    let t = Scenario::emulated("postgres", true);
    let classes = [("Quota", "xfs"), ("Image", "ext4"), ("Directory", "btrfs")].map(|(backend, filesystem)| {
        let name = format!("{}-{filesystem}", backend.to_lowercase());
        t.apply_global(storage_class(
            &name,
            json!({"backend": backend, "storeClass": filesystem}),
        ));
        let mut database = postgres::database(&name);
        database["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["periodSeconds"] = json!(15);
        t.apply([database]);
        name
    });
    let pods = classes.map(|class| format!("{class}-0"));
    let answers = |pod: &String| within(900, "it answers", || t.exec(pod, "psql -c 'select 1'").attempt());
    for pod in &pods {
        answers(pod);
        postgres::prepare(&t, pod);
    }
    let (acknowledged, namespace) = (pods.each_ref().map(|_| Mutex::default()), &*t);
    for round in 0..3 {
        let stop = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let loading = Stop(&stop);
            for (pod, noted) in pods.iter().zip(&acknowledged) {
                scope.spawn(|| postgres::load(namespace, pod, noted, &stop, 90));
            }
            for noted in &acknowledged {
                let count = || noted.lock().unwrap().len();
                let before = count();
                within(600, "more is committed", || require(count() > before + 10, round));
            }
            cut_power();
            drop(loading);
            power_on();
        });
        for (pod, noted) in pods.iter().zip(&acknowledged) {
            answers(pod);
            postgres::assert_whole(&t, pod, &noted.lock().unwrap());
        }
    }
}
