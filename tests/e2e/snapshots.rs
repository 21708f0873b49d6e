//! Taking snapshots: one instant, the pause, and their room.

use crate::support::postgres::{self, Stop};
use crate::support::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

/// Snapshots a database under load, and recovers each snapshot beside it.
fn postgresql_recovers(t: &Scenario, store_class: &str, backends: [&str; 2]) {
    let own = |name: &str, backend: &str| {
        volume(name, "256Mi")
            .on("node1")
            .spec(json!({"storeClass": store_class, "backend": backend}))
    };
    t.apply([
        own("data", backends[0]),
        own("wal", backends[1]),
        postgres::with_two_volumes("db", "data", "wal"),
    ]);
    let db = t.running("db");
    postgres::prepare(t, "db");
    let (acknowledged, stop, namespace) = (Mutex::<BTreeSet<u64>>::default(), AtomicBool::new(false), &**t);
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| postgres::load(namespace, "db", &acknowledged, &stop, 10));
        let mut before = BTreeSet::new();
        for round in 0..if soak() { 20 } else { 2 } {
            before = eventually("more is committed", || {
                let now = acknowledged.lock().unwrap().clone();
                require(now.len() > before.len(), now.len()).map(|()| now)
            });
            let name = format!("round-{round}");
            t.berth(&format!("snapshot data wal --name {name}")).ok();
            let copies = [("data", backends[0]), ("wal", backends[1])].map(|(source, backend)| {
                let spec = json!({"keepFor": "0s", "backend": backend, "storeClass": store_class});
                copy_of(&format!("{source}-{round}"), "256Mi", &name, source).spec(spec)
            });
            t.apply(copies);
            t.apply([postgres::with_two_volumes(
                &name,
                &format!("data-{round}"),
                &format!("wal-{round}"),
            )]);
            t.running(&name);
            postgres::assert_whole(t, &name, &before);
            t.start_deleting(&format!("pod/{name} bpv/data-{round} bpv/wal-{round} bsnap/{name}"));
        }
    });
    t.assert_undisturbed(&db);
}

#[test]
fn postgresql_on_two_volumes_recovers_from_every_snapshot_on_ext4() {
    postgresql_recovers(&Scenario::shared("snap-ext4"), "", ["Directory", "Image"]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_on_two_volumes_recovers_from_every_snapshot_on_xfs() {
    let t = Scenario::alone("snap-xfs");
    Disk::made_by(&t, "3G", "mkfs.xfs -q").start(1);
    postgresql_recovers(&t, "bay", ["Image", "Directory"]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_on_two_volumes_recovers_from_every_snapshot_on_btrfs() {
    let t = Scenario::alone("snap-btrfs");
    Disk::made_by(&t, "3G", "mkfs.btrfs -q").start(1);
    cluster::on(1, "btrfs quota enable /mnt/bay").ok();
    postgresql_recovers(&t, "bay", ["Quota", "Directory"]);
}

fn promised_to_snapshots(store: &str) -> u64 {
    let nodes = berth("status").json();
    let mut shares = items(&nodes["nodes"]).iter().flat_map(|node| items(&node["resources"]));
    shares.find(|share| share["name"] == store).unwrap()["snapshots"]
        .as_u64()
        .unwrap()
        >> 20
}

#[test]
fn snapshots_are_charged_once_for_shared_blocks_and_leave_every_volume_its_room() {
    let t = Scenario::alone("snap-room");
    let store = Disk::made_by(&t, "400M", "mkfs.xfs -q").start(1);
    let in_bay = |name: &str, size: &str| {
        volume(name, size)
            .on("node1")
            .spec(json!({"storeClass": "bay", "keepFor": "0s"}))
    };
    t.apply([in_bay("data", "64Mi"), pod("user").mount("data")]);
    t.running("user");
    let overwrite = || {
        t.sh(
            "user",
            "dd if=/dev/urandom of=/data/file bs=1M count=63 conv=notrunc,fsync",
        )
    };
    overwrite();
    for name in ["one", "two", "three"] {
        t.berth(&format!("snapshot data --name {name}")).ok();
    }
    assert_eq!(promised_to_snapshots(&store), 63);
    let sum = t.sh("user", "sha256sum </data/file");
    overwrite();
    let one = text(&t.get("bsnap/one")["status"]["volumes"][0]["volumeID"]);
    let kept = cluster::on(1, &format!("sha256sum </mnt/bay/volumes/{one}/data/file")).ok();
    assert_eq!(kept.split(' ').next(), sum.split(' ').next());
    t.berth("snapshot data --name four").ok();
    assert_eq!(promised_to_snapshots(&store), 126);

    let usable = text(&t.get(&format!("store/{store}"))["status"]["usable"])
        .replace("Mi", "")
        .parse::<u64>()
        .unwrap();
    let rest = usable - 64 - 127 - 2;
    t.apply([in_bay("rest", &format!("{rest}Mi")), pod("other").mount("rest")]);
    t.running("other");
    t.sh(
        "other",
        &format!("dd if=/dev/urandom of=/data/file bs=1M count={rest} conv=fsync"),
    );
    overwrite();
    t.apply([snapshot("five", &["data"])]);
    t.reason("bsnap/five", "NoRoom", "it needs 64Mi");
    assert_says(&t.berth("why snapshot/five").ok(), "bsnap/five: NoRoom");
    overwrite();
    t.delete("bsnap/one bsnap/two bsnap/three");
    t.berth("purge snapshot/one snapshot/two snapshot/three --yes").ok();
    t.ready("bsnap/five");
    assert_eq!(promised_to_snapshots(&store), 126);
    assert_eq!(t.get(&format!("store/{store}"))["status"]["overcommitted"], Value::Null);
    assert_says(
        &cluster::on(1, &format!("{} inspect /mnt/bay", env!("CARGO_BIN_EXE_berth"))).ok(),
        "snapshot/five",
    );
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_snapshot_counts_against_its_namespaces_quota() {
    let t = Scenario::shared("snap-quota");
    let quota = |size: &str| resource_quota("all", json!({"requests.storage": size}));
    t.apply([quota("20Mi"), volume("data", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    t.sh("user", "dd if=/dev/urandom of=/data/file bs=1M count=8");
    t.berth("snapshot data --name big")
        .refused("ResourceQuota all allows 20Mi");
    t.apply([quota("30Mi")]);
    t.has("bsnap/big", "/status/held", "9Mi");
    t.apply([volume("more", "8Mi").on("node1")]);
    t.reason("bpv/more", "QuotaExceeded", "snapshots hold 9Mi");
    t.patching("bsnap/big", json!({"spec": {"maxPause": "1m"}}))
        .refused("cannot change");
    t.delete("bsnap/big");
    t.reason(
        "bpv/more",
        "QuotaExceeded",
        "`berth purge` frees those that were deleted",
    );
    t.berth("purge snapshot/big --yes").ok();
    t.reason("bpv/more", "Bound", "");
}

#[test]
fn a_schedule_takes_snapshots_and_rotates_them() {
    let t = Scenario::shared("schedule");
    t.apply([volume("data", "16Mi")
        .on("node1")
        .spec(json!({"snapshots": {"schedule": "@yearly", "keep": 1}}))]);
    t.apply([
        snapshot("older", &["data"]).annotation("berth.dev/scheduled-for", "data"),
        snapshot("own", &["data"]),
    ]);
    let older = text(&t.all_ready("bsnap", 2)[0]["status"]["volumes"][0]["volumeID"]);
    t.patch("bpv/data", json!({"spec": {"snapshots": {"schedule": "@daily"}}}));
    t.kubectl("annotate --overwrite pvc/data berth.dev/last-scheduled=2020-01-01T00:00:00Z")
        .ok();
    t.gone("bsnap/older");
    cluster::wait_until_erased(&older);
    let names: Vec<String> = t.all_ready("bsnap", 2).iter().map(name_of).collect();
    assert!(names[0].starts_with("data-2") && names[1] == "own", "{names:?}");
}

#[test]
fn a_snapshot_that_lost_its_object_is_found_again_and_never_taken_anew() {
    let t = Scenario::shared("snap-found");
    t.apply([
        volume("data", "16Mi"),
        pod("user").mount("data"),
        snapshot("kept", &["data"]).spec(json!({"keepFor": "1h"})),
    ]);
    let taken = t.ready("bsnap/kept")["status"]["takenAt"].clone();
    t.fill("user");
    t.patch("bsnap/kept", json!({"metadata": {"finalizers": null}}));
    t.delete("bsnap/kept");
    t.apply([snapshot("kept", &["data"]).spec(json!({"keepFor": "1h"}))]);
    assert_eq!(t.ready("bsnap/kept")["status"]["takenAt"], taken);

    t.delete("bsnap/kept");
    assert_says(&t.berth("volumes --released").ok(), "snapshot/kept");
    t.berth("restore snapshot/kept --yes").ok();
    assert_eq!(t.ready("bsnap/kept")["status"]["takenAt"], taken);
    t.apply([copy_of("copy", "16Mi", "kept", ""), pod("reader").mount("copy")]);
    t.assert_empty("reader");
}
