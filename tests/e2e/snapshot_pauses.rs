//! The quick ways to take a snapshot, with a real pod that is paused. `tests/filesystems` has every kind of write.

use crate::support::*;

fn in_bay(name: &str) -> Value {
    volume(name, "64Mi")
        .on("node1")
        .spec(json!({"storeClass": "bay", "keepFor": "0s"}))
}

fn is_subvolume(id: &str) -> bool {
    cluster::on(1, &format!("stat -c %i /mnt/bay/volumes/{id}")).ok().trim() == "256"
}

/// The pod adds a line to one file and then to another, so at any instant the first has as many, or one more.
fn every_snapshot_is_of_one_instant(t: &Scenario) {
    let writer = "mkdir -p /data/a /data/idle; cd /data/idle; seq 3000 | xargs touch; sleep 3; touch /tmp/ready; n=0
                  while :; do n=$((n + 1)); echo $n >>/data/a/first; echo $n >/data/new; mv /data/new /data/a/$((n % 50)); echo $n >>/data/second; done";
    t.apply([pod("writer")
        .mount("data")
        .container(json!({"command": ["sh", "-c", writer]}))]);
    eventually("the pod writes", || t.exec("writer", "test -e /data/second").attempt());
    for name in ["one", "two", "three"] {
        t.berth(&format!("snapshot data --name {name}")).ok();
        let id = text(&t.get(&format!("bsnap/{name}"))["status"]["volumes"][0]["volumeID"]);
        let script = format!(
            "cd /mnt/bay/volumes/{id}/data; n=$(tail -n 1 second); echo $(($(tail -n 1 a/first) - n)) $(($(cat a/$((n % 50))) - n)) $(ls idle | wc -l)"
        );
        let found = cluster::on(1, &script).ok();
        assert!(["0 0 3000", "1 0 3000"].contains(&found.trim()), "{name}: {found}");
    }
    let log = kubectl("logs -n berth-system")
        .arg(name_of(&release::agent("node1")))
        .ok();
    assert!(!log.contains("changed unheard"), "{log}");
}

#[test]
fn a_snapshot_of_a_few_busy_files_among_many_is_of_one_instant_on_xfs() {
    let t = Scenario::alone("pause-xfs");
    Disk::made_by(&t, "400M", "mkfs.xfs -q").start(1);
    t.apply([in_bay("data")]);
    every_snapshot_is_of_one_instant(&t);
}

#[test]
fn a_plain_directory_on_btrfs_becomes_a_subvolume_when_its_pod_starts_and_is_then_snapshotted_whole() {
    let t = Scenario::alone("pause-btrfs");
    Disk::made_by(&t, "400M", "mkfs.btrfs -q").start(1);
    t.apply([
        in_bay("data"),
        in_bay("image").spec(json!({"backend": "Image"})),
        pod("user").mount("data").mount("image"),
    ]);
    let sum = t.fill("user");
    t.sh("user", "echo kept >/data2/word");
    let ids = ["data", "image"].map(|name| t.claim_id(name));
    assert!(ids.iter().all(|id| is_subvolume(id)));
    t.delete("pod/user");
    for id in &ids {
        // As the last release made it.
        let script = format!(
            "cd /mnt/bay; cp -a volumes/{id} plain
             python3 -c 'import ctypes; assert ctypes.CDLL(None).renameat2(-100, b\"plain\", -100, b\"volumes/{id}\", 2) == 0'; rm -r plain"
        );
        cluster::on(1, &script).ok();
        assert!(!is_subvolume(id));
    }
    t.apply([pod("user").mount("data").mount("image")]);
    assert_eq!(
        (t.checksum("user"), t.sh("user", "cat /data2/word")),
        (sum, "kept".into())
    );
    assert!(ids.iter().all(|id| is_subvolume(id)));

    t.berth("clone image copy").ok();
    assert!(is_subvolume(&t.claim_id("copy")));
    t.apply([pod("reader").mount("copy")]);
    t.running("reader");
    assert_eq!(t.sh("reader", "cat /data/word"), "kept");
    t.delete("pod/user");
    every_snapshot_is_of_one_instant(&t);
}
