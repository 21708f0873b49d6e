//! Snapshots that are read in place, and that move to another store.

use crate::support::*;
use std::os::unix::fs::MetadataExt;

fn in_place(name: &str, snapshot: &str, volume: &str) -> Value {
    let source = json!({"apiGroup": "berth.dev", "kind": "Snapshot", "name": snapshot});
    claim(name, "berth", "1Mi")
        .spec(json!({"accessModes": ["ReadOnlyMany"], "dataSourceRef": source}))
        .annotation("berth.dev/source-volume", volume)
}

#[test]
fn a_read_only_claim_shows_a_snapshot_with_no_copy_and_keeps_its_data_until_it_goes() {
    let t = Scenario::shared("in-place");
    let raw = json!({"volumeMode": "Block"});
    let with_device = |name: &str, claim: &str| {
        let device = json!({"volumeDevices": [{"name": "raw", "devicePath": "/dev/raw"}]});
        let volumes = json!({"volumes": [{"name": "raw", "persistentVolumeClaim": {"claimName": claim}}]});
        pod(name).on("node1").container(device).spec(volumes)
    };
    t.apply([
        volume("data", "16Mi").on("node1"),
        volume("image", "32Mi").on("node1").spec(json!({"backend": "Image"})),
        claim("raw", "berth-image", "16Mi").spec(raw.clone()),
        pod("user").mount("data").mount("image"),
        with_device("device", "raw"),
    ]);
    t.all_ready("pods", 2);
    let write = |word: &str| {
        t.sh("user", &format!("echo {word} >/data/word; echo {word} >/data2/word"));
        t.sh("device", &format!("echo {word} | dd of=/dev/raw conv=fsync"));
    };
    write("old");
    t.apply([snapshot("all", &["data", "image", "raw"]).spec(json!({"keepFor": "0s"}))]);
    let piece = text(&t.ready("bsnap/all")["status"]["volumes"][0]["volumeID"]);
    write("new");

    t.apply([
        in_place("one", "all", "data"),
        in_place("two", "all", "image"),
        in_place("three", "all", "raw").spec(raw),
        in_place("wrong", "all", "none"),
    ]);
    for name in ["one", "two", "three"] {
        t.has(&format!("pvc/{name}"), "/status/phase", "Bound");
    }
    t.waits("pvc/wrong", "InvalidSpec", "has the volumes data, image, raw");
    assert_eq!(t.stored().len(), 6);

    t.delete("pvc/wrong bsnap/all");
    t.until(&format!("storedvolume/{piece}"), "is kept", |it| {
        text(&it["status"]["keptBecause"]).contains("/one reads it")
    });
    t.berth(&format!("purge {piece} --yes")).refused("/one reads");
    t.apply([
        pod("reader").mount("one").mount("two"),
        with_device("raw-reader", "three"),
    ]);
    t.all_ready("pods", 4);
    assert_eq!(t.sh("reader", "cat /data/word /data2/word"), "old\nold");
    assert_eq!(t.sh("raw-reader", "head -c 3 /dev/raw"), "old");
    let image = t
        .stored()
        .into_iter()
        .find(|it| it["spec"]["snapshotOf"]["volume"] == "image")
        .unwrap();
    let image = std::fs::metadata(cluster::volume_dir("node1", &name_of(&image)).join("image")).unwrap();
    assert!(
        image.blocks() * 512 < image.len() / 2,
        "the snapshot was given all its blocks"
    );
    for file in ["/data/word", "/data2/word"] {
        t.exec("reader", &format!("echo x >{file}"))
            .refused("Read-only file system");
    }
    t.exec("raw-reader", "echo x | dd of=/dev/raw conv=fsync")
        .refused("not permitted");
    t.delete("pod/reader pod/raw-reader pvc/one pvc/two pvc/three");
    eventually("the snapshot is erased", || require(t.stored().len() == 3, ""));
}

#[test]
fn snapshots_follow_their_volume_and_share_blocks_again_or_stay_if_asked() {
    let t = Scenario::alone("snap-follow");
    let disks = [
        Disk::made_by(&t, "400M", "mkfs.xfs -q"),
        Disk::made_by(&t, "400M", "mkfs.btrfs -q"),
    ];
    let stores = [disks[0].start(1), disks[1].start(2)];
    let own = |name: &str| volume(name, "32Mi").spec(json!({"storeClass": "bay", "keepFor": "0s"}));
    t.apply([own("data").on("node1"), pod("user").mount("data")]);
    t.running("user");
    t.sh("user", "head -c 20971520 /dev/urandom >/data/big");
    let names = ["first", "second", "third"];
    let sums = names.map(|name| {
        t.sh(
            "user",
            "dd if=/dev/urandom of=/data/big bs=4k count=1 seek=$((RANDOM % 5000)) conv=notrunc",
        );
        t.apply([snapshot(name, &["data"]).spec(json!({"keepFor": "0s"}))]);
        t.ready(&format!("bsnap/{name}"));
        t.sh("user", "sha256sum </data/big")
    });
    let taken_at = t.get("bsnap/first")["status"]["takenAt"].clone();
    t.delete("pod/user");

    t.berth("move data --to node2 --yes").ok();
    for name in names {
        t.has(&format!("bsnap/{name}"), "/status/node", "node2");
    }
    eventually("the old copies are erased", || require(t.stored().len() == 4, ""));
    assert_eq!(t.ready("bsnap/first")["status"]["takenAt"], taken_at);
    let together = |it: &Value| it["status"]["disk"]["taken"]["heldTogether"].clone();
    let charged = t
        .stored()
        .iter()
        .map(together)
        .filter(|it| !it.is_null())
        .map(|it| bytes(&it))
        .max();
    assert_eq!(charged.unwrap() >> 20, 20);
    t.apply(names.map(|name| in_place(name, name, "")));
    t.has("pvc/third", "/status/phase", "Bound");
    t.apply([pod("reader").mount("first").mount("second").mount("third")]);
    assert_eq!(node_of(&t.running("reader")), "node2");
    assert_eq!(
        ["", "2", "3"].map(|at| t.sh("reader", &format!("sha256sum </data{at}/big"))),
        sums
    );
    t.delete("pod/reader pvc/first pvc/second pvc/third");

    let said = t.berth("move data --to node1 --leave-snapshots --yes --name back").ok();
    assert_says(&said, "These Snapshots stay where they are");
    t.berth("rollback first --yes").ok();
    t.apply([pod("user").mount("data")]);
    t.running("user");
    assert_eq!(t.sh("user", "sha256sum </data/big"), sums[0]);
    assert!(t.list("bsnap").iter().all(|it| it["status"]["node"] == "node2"));

    assert_says(&berth("drain --yes").arg(&stores[1]).ok(), "is safe to remove");
    assert!(t.all_ready("bsnap", 3).iter().all(|it| it["status"]["node"] == "node1"));
}
