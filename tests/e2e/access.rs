//! Which pods may mount a claim at once, and what they may do with its files.

use crate::support::*;
use std::os::unix::fs::MetadataExt;

#[test]
fn a_deployment_of_one_replica_rolls_out_on_a_read_write_once_claim_of_either_backend() {
    let t = Scenario::shared("rollout");
    t.apply([claim("plain", "berth", "16Mi"), claim("image", "berth-image", "16Mi")]);
    t.apply([deployment(&pod("web").mount("plain").mount("image"), 1)]);
    let first = name_of(&t.all_ready("pods", 1)[0]);
    let sum = t.fill(&first);
    t.sh(&first, "umask 022; echo hello >/data2/greeting");
    t.kubectl("rollout restart deployment/web").ok();
    t.kubectl("rollout status deployment/web --timeout=90s").ok();
    t.gone(&format!("pod/{first}"));
    let second = name_of(&t.all_ready("pods", 1)[0]);
    assert_eq!(t.checksum(&second), sum);
    assert_eq!(
        t.sh(&second, "stat -c %a /data2/greeting"),
        "644",
        "it has a shared volume's open permissions"
    );
}

#[test]
fn two_pods_on_a_node_use_one_read_write_once_block_claim() {
    let t = Scenario::shared("two-raw");
    let device = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    let read_only = json!({"persistentVolumeClaim": {"claimName": "data", "readOnly": true}});
    t.apply([claim("data", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"}))]);
    t.apply([pod("reader").mount_source(read_only).container(device.clone())]);
    t.running("reader");
    t.apply([pod("writer").mount("data").container(device)]);
    t.running("writer");
    t.sh("writer", "echo hello | dd of=/dev/raw conv=fsync");
    t.exec("reader", "echo no >/dev/raw").refused("not permitted");
    t.delete("pod/writer");
    assert_eq!(t.sh("reader", "head -c 5 /dev/raw"), "hello");
}

#[test]
fn an_exclusive_class_keeps_a_second_pod_out_past_the_scheduler_and_the_refusal_names_the_cure() {
    let t = Scenario::shared("one-pod");
    t.apply_global(storage_class(&t.name, json!({"exclusive": "true"})));
    t.apply([claim("data", &t.name, "16Mi"), pod("first").mount("data")]);
    let (sum, first) = (t.fill("first"), t.running("first"));
    t.apply([pod("second").mount("data").spec(json!({"nodeName": node_of(&first)}))]);
    t.event("second", "FailedMount", "pod first has it mounted");
    t.event("second", "FailedMount", "berth.dev/exclusive=false");
    t.stays_pending("second");

    t.kubectl("annotate pvc/data berth.dev/exclusive=false").ok();
    assert_eq!(t.checksum("second"), sum);
    t.assert_undisturbed(&first);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_successor_of_the_same_name_waits_for_a_force_deleted_pod() {
    let t = Scenario::shared("namesake");
    // This writer ignores SIGTERM. Two writers at once would leave a break in the log.
    let script = format!("({WRITER}) & until [ -e /data/stop ]; do sleep 0.2; done");
    let db = pod("db").on("node1").mount("data");
    let stubborn = db.clone().container(json!({"command": ["sh", "-c", script]}));
    t.apply([
        claim("data", "berth", "16Mi"),
        stubborn.spec(json!({"terminationGracePeriodSeconds": 90})),
    ]);
    let count = t.written_past("db", 0);
    // A kubelet that first hears of a deletion as a forced one kills the pod within 2 s.
    t.delete("pod/db --wait=false");
    t.event("db", "Killing", "");
    t.delete("pod/db --force");
    t.apply([db.script(WRITER)]);
    t.event("db", "FailedMount", "an earlier pod db");
    t.stays_pending("db");
    std::fs::write(cluster::volume_dir("node1", &t.claim_id("data")).join("data/stop"), "").unwrap();
    let count = t.written_past("db", count);
    eventually("the log has grown by a second of writing", || {
        require(t.written_past("db", count) > count + 5, "")
    });
}

fn as_user(pod: Value, user: u32, group: Option<u32>) -> Value {
    pod.spec(json!({"securityContext": {"runAsUser": user, "runAsGroup": user, "fsGroup": group}}))
}

/// Starts a pod on the volume `data`, runs a script in it, and stops it.
fn run(t: &Namespace, user: Value, script: &str) -> String {
    t.apply([user.mount("data")]);
    t.running("user");
    let said = t.sh("user", script);
    t.delete("pod/user");
    said
}

#[test]
#[ignore = "`make soak` runs it"]
fn fs_group_is_applied_at_every_mount_as_the_kubelet_would() {
    let t = Scenario::shared("group");
    t.apply([volume("data", "16Mi").on("node1")]);
    let user = |user: u32, group: Option<u32>| as_user(pod("user"), user, group);
    run(
        &t,
        user(1000, None),
        "umask 077; mkdir /data/dir; echo x >/data/dir/file",
    );
    assert_eq!(
        run(
            &t,
            user(2000, Some(50)),
            "echo y >>/data/dir/file; stat -c '%g %a' /data/dir /data/dir/file"
        ),
        "50 2770\n50 660"
    );
    run(&t, user(0, None), "umask 077; echo added >/data/by-root");
    assert_eq!(run(&t, user(2000, Some(50)), "cat /data/by-root"), "added");
    assert_eq!(run(&t, user(3000, Some(60)), "stat -c %g /data/dir/file"), "60");
}

#[test]
fn on_root_mismatch_leaves_the_files_alone_until_the_group_changes() {
    let t = Scenario::shared("mismatch");
    t.apply([volume("data", "16Mi").on("node1")]);
    let policy = json!({"securityContext": {"fsGroupChangePolicy": "OnRootMismatch"}});
    let user = |group: u32| as_user(pod("user"), 2000, Some(group)).spec(policy.clone());
    run(&t, user(50), "umask 077; echo x >/data/key");
    let file = cluster::volume_dir("node1", &id_of(&t.get("bpv/data"))).join("data/key");
    let changed = || file.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    let before = changed();
    assert_eq!(run(&t, user(50), "stat -c '%g %a' /data/key"), "50 600");
    assert_eq!(changed(), before, "the files were walked again");
    assert_eq!(run(&t, user(60), "stat -c '%g %a' /data/key"), "60 660");
}

#[test]
fn pods_with_different_users_work_on_each_others_files_in_a_shared_volume() {
    let t = Scenario::shared("acl");
    for backend in ["Directory", "Image"] {
        let name = backend.to_lowercase();
        let users = [(1000, Some(50)), (2000, None), (3000, Some(60))];
        t.apply([volume(&name, "32Mi").spec(json!({"shared": true, "backend": backend}))]);
        t.apply(users.map(|(user, group)| as_user(pod(&format!("{name}-{user}")).mount(&name), user, group)));
        for (user, _) in users {
            t.running(&format!("{name}-{user}"));
            t.sh(
                &format!("{name}-{user}"),
                &format!("umask 022; mkdir -p /data/dir/{user}; echo {user} >>/data/dir/log"),
            );
        }
        assert_eq!(
            t.sh(
                &format!("{name}-2000"),
                "cat /data/dir/log; touch /data/dir/3000/x; rm -r /data/dir"
            ),
            "1000\n2000\n3000"
        );
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_private_file_in_a_shared_volume_stays_private_when_a_new_fs_group_comes() {
    let t = Scenario::shared("private");
    t.apply([volume("data", "16Mi").on("node1").spec(json!({"shared": true}))]);
    let write = "cd /data; echo secret >key; chmod 600 key; echo ours >team; chmod 660 team";
    run(&t, as_user(pod("user"), 1000, Some(50)), write);
    let read = "cd /data; cat team; cat key 2>/dev/null || stat -c %a key";
    assert_eq!(run(&t, as_user(pod("user"), 2000, Some(60)), read), "ours\n600");
    // The manual calls this note safe to delete.
    std::fs::remove_file(cluster::volume_dir("node1", &id_of(&t.get("bpv/data"))).join("access.json")).unwrap();
    assert_eq!(run(&t, as_user(pod("user"), 3000, Some(70)), read), "ours\n600");
}
