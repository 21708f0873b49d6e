//! The Image backend: a hard limit, growth, checks and raw devices.

use crate::support::*;
use std::os::unix::fs::MetadataExt;

/// The mebibytes that an image on node1 takes on its disk.
fn allocated(id: &str) -> u64 {
    cluster::volume_dir("node1", id)
        .join("image")
        .metadata()
        .unwrap()
        .blocks()
        >> 11
}

#[test]
fn an_image_is_a_hard_limit_and_keeps_its_blocks() {
    let t = Scenario::shared("image");
    t.apply([
        volume("data", "32Mi").on("node1").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    t.assert_empty("user");
    t.fill("user");
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    t.exec("user", "cat /dev/zero >/data/flood").refused("No space left");
    t.sh("user", "rm /data/flood; sync /data");
    cluster::on(
        1,
        &format!(
            "for dir in /var/lib/kubelet/pods/{}/volumes/*csi/*/mount; do fstrim $dir || true; done",
            uid_of(&t.running("user"))
        ),
    )
    .ok();
    assert!(allocated(&id) >= 32, "only {}Mi of it is allocated", allocated(&id));
    assert!(t.df("user", "/data").0 < 32);
}

#[test]
fn an_image_grows_with_its_files_and_leaves_nothing_attached() {
    let t = Scenario::shared("grow");
    t.apply([
        volume("data", "32Mi").on("node1").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    let (sum, id) = (t.fill("user"), id_of(&t.reason("bpv/data", "Bound", "")));
    t.patch("bpv/data", json!({"spec": {"size": "96Mi"}}));
    if cluster::can_resize_in_use() {
        t.until("bpv/data", "has grown", |it| {
            is_ready(it) && it["status"]["size"] == "96Mi"
        });
    } else {
        t.reason("bpv/data", "GrowthPending", "once its pods have stopped");
        t.delete("pod/user");
        t.apply([pod("user").mount("data")]);
        t.reason("bpv/data", "Bound", "");
    }
    assert_eq!(t.checksum("user"), sum);
    assert!(allocated(&id) >= 96 && t.df("user", "/data").0 > 64);
    t.delete("pod/user");
    eventually("nothing is attached", || {
        require(cluster::attachments(1, &id).is_empty(), cluster::attachments(1, &id))
    });
}

#[test]
fn an_image_is_checked_after_an_unclean_stop_and_never_formatted_again() {
    let t = Scenario::shared("fsck");
    t.apply([
        volume("data", "32Mi").on("node2").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    let (sum, id) = (t.fill("user"), id_of(&t.reason("bpv/data", "Bound", "")));
    let stop = || {
        t.delete("pod/user");
        eventually("it is detached", || {
            require(cluster::attachments(2, &id).is_empty(), "")
        });
    };
    let image = cluster::volume_dir("node2", &id).join("image");
    let host = |script: &str| cluster::on(2, &format!("IMAGE={}; {script}", image.display())).ok();
    stop();
    host("debugfs -w -R 'sif /data/payload/a links_count 5' $IMAGE; debugfs -w -R 'ssv state 0' $IMAGE");
    t.apply([pod("user").mount("data")]);
    assert_eq!(
        (t.checksum("user"), t.sh("user", "stat -c %h /data/payload/a")),
        (sum.clone(), "1".into())
    );

    stop();
    host("cp $IMAGE $IMAGE.good; dd if=/dev/zero of=$IMAGE bs=4k count=2 conv=notrunc");
    let damaged = host("sha256sum $IMAGE");
    t.apply([pod("user").mount("data")]);
    t.event("user", "FailedMount", "e2fsck failed");
    assert_eq!(host("sha256sum $IMAGE"), damaged);
    host("mv $IMAGE.good $IMAGE");
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn a_block_claim_is_a_raw_device_that_keeps_its_bytes_grows_in_use_and_leaks_no_loop() {
    let t = Scenario::shared("block");
    let device = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    let user = pod("user").on("node1").mount("data").container(device);
    t.apply([
        claim("data", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        user.clone(),
    ]);
    t.running("user");
    t.sh("user", "dd if=/dev/urandom of=/dev/raw bs=1M count=16 conv=fsync");
    let checksum = || t.sh("user", "head -c 16777216 /dev/raw | sha256sum");
    let (sum, id) = (checksum(), t.claim_id("data"));
    t.patch(
        "pvc/data",
        json!({"spec": {"resources": {"requests": {"storage": "32Mi"}}}}),
    );
    t.has("pvc/data", "/status/capacity/storage", "32Mi");
    assert_eq!(t.sh("user", "wc -c </dev/raw"), (32 << 20).to_string());
    t.delete("pod/user");
    eventually("nothing is attached", || {
        require(cluster::attachments(1, &id).is_empty(), cluster::attachments(1, &id))
    });
    t.apply([user]);
    t.running("user");
    assert_eq!(checksum(), sum);
}

#[test]
fn blocks_that_are_punched_out_of_an_image_are_taken_back() {
    let t = Scenario::shared("punch");
    let device = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    t.apply([
        claim("data", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        pod("user").on("node1").mount("data").container(device),
    ]);
    t.running("user");
    t.sh("user", "echo kept | dd of=/dev/raw conv=fsync");
    let id = t.claim_id("data");
    let image = cluster::volume_dir("node1", &id).join("image");
    // What the loop device does with a pod's write-zeroes.
    let punch = format!(
        "fallocate --punch-hole -o 1M -l 12M {0}; stat -c %b {0}",
        image.display()
    );
    eventually("it has a hole", || {
        let blocks: u64 = cluster::on(1, &punch).ok().trim().parse().unwrap();
        require(blocks >> 11 < 16, blocks)
    });
    eventually("it has all its blocks again", || {
        require(allocated(&id) >= 16, allocated(&id))
    });
    assert_eq!(t.sh("user", "head -c 4 /dev/raw"), "kept");
}
