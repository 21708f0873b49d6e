//! The Quota backend in the cluster, on btrfs. tests/kernel has XFS and ext4.

use crate::support::*;

fn btrfs(t: &Scenario) -> Disk {
    let disk = Disk::made_by(t, "512M", "mkfs.btrfs -q");
    disk.start(1);
    disk
}

fn enable_quotas(t: &Scenario) {
    cluster::on(1, "btrfs quota enable /mnt/bay; btrfs quota rescan -w /mnt/bay").ok();
    t.until(&format!("store/{}", store_in_bay(1)), "serves Quota", |it| {
        items(&it["status"]["backends"]).contains(&json!("Quota"))
    });
}

fn quota_volume(name: &str, size: &str) -> Value {
    volume(name, size).spec(json!({"backend": "Quota"}))
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_quota_waits_for_a_store_that_serves_it_and_follows_that_disk_with_its_limit() {
    let t = Scenario::alone("quota");
    let disk = btrfs(&t);
    t.apply([claim("data", "berth-quota", "16Mi"), pod("user").mount("data")]);
    t.waits(
        "pvc/data",
        "BackendUnavailable",
        "run `btrfs quota enable /mnt/bay` on the node",
    );
    assert_says(&berth("doctor").ok(), "btrfs quota enable /mnt/bay");
    enable_quotas(&t);
    let sum = t.fill("user");
    assert!((13..16).contains(&t.flood("user", "/data")));

    t.delete("pod/user");
    eject(1);
    disk.start(2);
    t.apply([pod("user").mount("data")]);
    assert_eq!((t.checksum("user"), node_of(&t.running("user"))), (sum, "node2".into()));
    assert!((13..16).contains(&t.flood("user", "/data")));

    cluster::on(2, "btrfs quota disable /mnt/bay").ok();
    t.waits("pvc/data", "NotEnforced", "btrfs quota enable /mnt/bay");
    assert_says(&release::metrics(&release::leader()), "berth_volume_not_enforced{");
    berth("doctor").refused(&format!("It has {}/data", t.name));
    cluster::on(2, "btrfs quota enable /mnt/bay").ok();
    t.until("pvc/data", "is well", |it| {
        it["metadata"]["annotations"]["berth.dev/waiting"].is_null()
    });
    eventually("its limit is back", || require(t.flood("user", "/data") < 16, ""));
}

#[test]
fn a_shared_quota_shrinks_with_its_claim_is_restored_and_is_erased_when_full() {
    let t = Scenario::alone("shrink");
    let _disk = btrfs(&t);
    enable_quotas(&t);
    let shared = |size: &str| quota_volume("data", size).spec(json!({"shared": true}));
    t.apply([resource_quota("all", json!({"requests.storage": "1Gi"}))]);
    t.apply([shared("64Mi"), pod("user").mount("data"), pod("other").mount("data")]);
    let sum = t.fill("user");
    assert_eq!(t.checksum("other"), sum);
    t.well("bpv/data", "64Mi");
    t.apply([shared("16Mi")]);
    t.well("bpv/data", "16Mi");
    let claim = t.has("pvc/data", "/status/capacity/storage", "16Mi");
    t.has(
        &format!("pv/{}", text(&claim["spec"]["volumeName"])),
        "/spec/capacity/storage",
        "16Mi",
    );
    t.has("resourcequota/all", "/status/used/requests.storage", "16Mi");
    assert!(t.flood("other", "/data") < 16);
    t.patching("bpv/data", json!({"spec": {"backend": "Directory"}}))
        .refused("cannot change back");

    t.delete("pods/user pods/other bpv/data");
    t.apply([shared("16Mi"), pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
    t.exec("user", "cat /dev/urandom >/data/flood")
        .refused("quota exceeded");
    t.patch("bpv/data", json!({"spec": {"keepFor": "0s"}}));
    let id = id_of(&t.get("bpv/data"));
    cluster::on(
        1,
        &format!("cd /mnt/bay/volumes/{id}/data; rm payload/a; sync -f .; btrfs subvolume create inner"),
    )
    .ok();
    t.delete("pod/user bpv/data");
    t.gone(&format!("storedvolume/{id}"));
    assert_eq!(
        cluster::on(1, "find /mnt/bay/volumes /mnt/bay/trash -mindepth 1").ok(),
        ""
    );
}

#[test]
fn a_claim_is_converted_only_if_its_store_and_its_files_allow_and_a_crash_loses_nothing() {
    let t = Scenario::alone("convert");
    let _disk = btrfs(&t);
    let user = || t.apply([pod("user").mount("data")]);
    t.apply([claim("data", "berth-bay", "16Mi")]);
    user();
    let (sum, id) = (t.fill("user"), t.claim_id("data"));
    let convert = |backend: &str| t.berth(&format!("convert pvc/data --yes --backend {backend}"));
    convert("Image").refused("only a Directory can be converted, to Quota");
    convert("Quota").refused("btrfs quota enable /mnt/bay");
    enable_quotas(&t);
    t.sh("user", "dd if=/dev/urandom of=/data/large bs=1M count=20");
    t.delete("pod/user");
    convert("quota").refused("which is more than 16Mi");
    user();
    t.running("user");
    t.sh(
        "user",
        "rm /data/large; mkdir /data/many; cd /data/many; seq 3000 | xargs touch; ln 1 ../linked; chown 5:6 ..",
    );
    assert_says(&convert("Quota").ok(), "when its pods next stop");

    // The agent is killed as soon as it has begun to copy.
    let dir = format!("/mnt/bay/volumes/{id}");
    let agent = release::pid(&release::agent("node1"));
    t.start_deleting("pod/user");
    cluster::on(
        1,
        &format!("until [ -e {dir}/subvolume ]; do :; done; kill -KILL {agent}"),
    )
    .ok();
    assert_ne!(cluster::on(1, &format!("stat -c %i {dir}/data")).ok().trim(), "256");
    t.gone("pod/user");
    user();
    assert_eq!(
        (t.checksum("user"), t.sh("user", "ls /data/many | wc -l")),
        (sum.clone(), "3000".into())
    );
    assert_eq!(
        t.sh("user", "stat -c %h /data/linked; stat -c %u:%g /data; ls -A /data"),
        "2\n5:6\nlinked\nmany\npayload"
    );
    assert!(t.flood("user", "/data") < 16);
    cluster::on(1, &format!("test ! -e {dir}/subvolume")).ok();

    t.berth("snapshot data --name last").ok();
    t.delete("pod/user pvc/data");
    t.berth("clone snapshot/last copy").ok();
    let copy = t.well("bpv/copy", "16Mi");
    assert_eq!(
        [&copy["status"]["backend"], &copy["spec"]["storeClass"]],
        ["Quota", "bay"]
    );
    t.apply([claim("data", "berth-bay", "16Mi").annotation("berth.dev/on-recreate", "Restore")]);
    user();
    assert_eq!(t.checksum("user"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_quota_moves_only_to_a_store_that_serves_it_and_keeps_its_limit() {
    let t = Scenario::alone("quota-move");
    let disks = [btrfs(&t), Disk::made_by(&t, "512M", "mkfs.btrfs -q")];
    enable_quotas(&t);
    disks[1].start(2);
    t.apply([quota_volume("data", "16Mi"), stateful_set(&pod("db").mount("data"), 1)]);
    let (sum, first) = (t.fill("db-0"), t.running("db-0"));
    t.apply([moves::move_of("off", &["data"])]);
    t.reason("move/off", "BackendUnavailable", "btrfs quota enable");
    cluster::on(2, "btrfs quota enable /mnt/bay; btrfs quota rescan -w /mnt/bay").ok();
    moves::done(&t, "off");
    assert_eq!(
        (node_of(&t.successor(&first)), t.checksum("db-0")),
        ("node2".into(), sum)
    );
    assert!((13..16).contains(&t.flood("db-0", "/data")));
}

#[test]
fn a_volume_with_no_backend_has_a_limit_wherever_it_can_and_no_snapshot_counts_against_that() {
    let t = Scenario::alone("automatic");
    let _disk = btrfs(&t);
    // `btrfs quota enable --simple`, which older btrfs-progs lack.
    let enable = r#"perl -e 'open(D, "<", "/mnt/bay") and ioctl(D, 0xc0109428, $a = pack("QQ", 4, 0)) or die $!'"#;
    cluster::on(1, enable).ok();
    let store = store_in_bay(1);
    t.until(&format!("store/{store}"), "serves Quota", |it| {
        items(&it["status"]["backends"]).contains(&json!("Quota"))
    });
    t.apply([claim("data", "berth-bay", "32Mi"), pod("user").mount("data")]);
    t.running("user");
    assert!(t.flood("user", "/data") <= 32);
    let write = "rm -f /data/file; sync -f /data; dd if=/dev/urandom of=/data/file bs=1M count=20 conv=fsync";
    eventually("the flood's room is back", || t.exec("user", write).attempt());
    t.berth("snapshot data --name snap").ok();
    eventually("the file can be written again", || t.exec("user", write).attempt());
    let sum = t.fill("user");

    let move_to = |flags: &str| {
        t.delete("pod/user");
        t.berth("move data --yes").words(flags).ok();
        t.apply([pod("user").mount("data")]);
        assert_eq!(t.checksum("user"), sum);
        text(&t.get(&format!("storedvolume/{}", t.claim_id("data")))["spec"]["backend"])
    };
    assert_eq!(move_to("--store-class small"), "Directory");
    assert_eq!(move_to(&format!("--to {store}")), "Quota");
    assert!(t.flood("user", "/data") <= 12);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_volume_is_fenced_and_moved_off_a_store_that_a_btrfs_quota_has_filled() {
    let t = Scenario::alone("full-fence");
    let disks = [btrfs(&t), Disk::made_by(&t, "512M", "mkfs.btrfs -q")];
    enable_quotas(&t);
    let data = volume("data", "16Mi").spec(json!({"backend": "Directory", "storeClass": "bay"}));
    t.apply([data, stateful_set(&pod("db").mount("data"), 1)]);
    let (sum, first) = (t.fill("db-0"), t.running("db-0"));
    disks[1].start(2);
    let fill = "cd /mnt/bay; btrfs qgroup limit 48M .
                for round in 1 2 3 4 5 6; do dd if=/dev/urandom of=filler$round bs=4k 2>/dev/null || sync; done
                ! touch one-more";
    cluster::on(1, fill).ok();
    t.apply([moves::move_of("off", &["data"])]);
    moves::done(&t, "off");
    assert_eq!(
        (node_of(&t.successor(&first)), t.checksum("db-0")),
        ("node2".into(), sum)
    );
    cluster::on(1, "btrfs qgroup limit none /mnt/bay").ok();
}
