//! An agent that hangs or dies while it takes a snapshot.

use crate::support::*;

#[test]
fn no_pod_stays_paused_when_the_agent_hangs_or_dies_and_no_partial_copy_is_ready() {
    let t = Scenario::alone("snap-kill");
    let busy = format!("while :; do touch /data/many/*; sleep 0.5; done & {WRITER}");
    t.apply([
        volume("data", "256Mi").on("node1"),
        pod("user").mount("data").script(&format!(
            "mkdir /data/many; cd /data/many; seq 3000 | xargs touch; {busy}"
        )),
    ]);
    let (user, count) = (t.running("user"), t.written_past("user", 0));
    let find = format!(
        "find /sys/fs/cgroup -path '*pod{0}/freezer.state' -o -path '*pod{0}/cgroup.freeze'",
        uid_of(&user)
    );
    let watching = cluster::dir().join("run").join(&t.name);
    let is_paused = "grep -qxE 'FROZEN|1' $file";
    let once_paused = |action: &str| {
        let agent = release::pid(&release::agent("node1"));
        let script = format!(
            "file=$({find}); touch {}; until {is_paused}; do :; done; kill -{action} {agent}; sleep 0.2; ! {is_paused} || echo paused",
            watching.display()
        );
        let watcher = std::thread::spawn(move || cluster::on(1, &script).ok());
        eventually("it watches for the pause", || {
            std::fs::remove_file(&watching).map_err(|error| error.to_string())
        });
        (agent, watcher)
    };

    let (agent, hanging) = once_paused("STOP");
    t.apply([snapshot("hung", &["data"]).spec(json!({"maxPause": "2s"}))]);
    assert_eq!(hanging.join().unwrap(), "paused\n");
    // Only a pod that has been resumed can be entered.
    let count = t.written_past("user", t.written_past("user", count));
    cluster::on(1, &format!("kill -CONT {agent}")).ok();
    t.reason("bsnap/hung", "CopyFailed", "within a pause of 2s");

    let (_, dying) = once_paused("KILL");
    t.apply([snapshot("killed", &["data"]).spec(json!({"maxPause": "5m"}))]);
    assert_eq!(dying.join().unwrap(), "");
    t.ready("bsnap/killed");
    t.apply([copy_of("copy", "256Mi", "killed", "data"), pod("reader").mount("copy")]);
    t.running("reader");
    t.written_past("reader", count - 1);
    assert_eq!(t.sh("reader", "ls /data/many | wc -l"), "3000");
    t.assert_undisturbed(&user);
    eventually("the failure has left nothing", || {
        require(t.stored().len() == 3, t.stored().len())
    });
}

/// Has the kernel kill the agent as one of its threads makes a call for the `count`th time.
fn kill_at(agent: &Value, call: &str, count: u32) -> Background {
    let pid = release::pid(agent);
    let script =
        format!("exec strace -qf -o /dev/null -p {pid} -e trace={call} -e inject={call}:signal=KILL:when={count}");
    let tracer = cluster::on(1, &script).start();
    let is_traced = format!("! grep -qP 'TracerPid:\\t0' /proc/{pid}/task/*/status");
    eventually("the agent is traced", || cluster::on(1, &is_traced).attempt());
    tracer
}

#[test]
#[ignore = "`make soak` runs it"]
fn wherever_the_agent_dies_a_snapshot_is_whole_or_has_failed() {
    let t = Scenario::alone("snap-steps");
    t.apply(["data", "wal"].map(|name| volume(name, "16Mi").on("node1")));
    t.apply([pod("user").mount("data").mount("wal")]);
    let user = t.running("user");
    let mut outcomes = Vec::new();
    // The renames write the two records, and then move the two copies in.
    let calls: &[&str] = if soak() {
        &["/^rename", "/^mkdir", "syncfs", "fsync"]
    } else {
        &["/^rename"]
    };
    for call in calls {
        for count in 1.. {
            let name = format!("step-{}", outcomes.len());
            t.sh("user", &format!("echo {name} | tee /data/file /data2/file"));
            let agent = release::agent("node1");
            let is_alive = format!("test -e /proc/{}", release::pid(&agent));
            let _tracer = kill_at(&agent, call, count);
            t.apply([snapshot(&name, &["data", "wal"]).spec(json!({"keepFor": "0s"}))]);
            let object = format!("bsnap/{name}");
            let died = eventually("the agent dies, or the snapshot is Ready", || {
                let died = cluster::on(1, &is_alive).attempt().is_err();
                require(died || is_ready(&t.get(&object)), "").map(|()| died)
            });
            // The kubelet would wait longer each time before it started the container again.
            release::system().delete(&format!("pod/{}", name_of(&agent)));
            let has_ended = |it: &Value| is_ready(it) || it["status"]["conditions"][0]["reason"] == "CopyFailed";
            let ended = t.until(&object, "is Ready or has failed", has_ended);
            if is_ready(&ended) {
                let volumes = items(&ended["status"]["volumes"]);
                let read = |part: &Value| {
                    let dir = cluster::volume_dir("node1", &text(&part["volumeID"]));
                    std::fs::read_to_string(dir.join("data/file")).unwrap()
                };
                let found: String = volumes.iter().map(read).collect();
                assert_eq!(found, format!("{name}\n{name}\n"), "at {call} {count}");
            }
            outcomes.push(is_ready(&ended));
            t.delete(&object);
            eventually("nothing is left of it", || {
                require(t.stored().len() == 2, t.stored().len())
            });
            if !died {
                break;
            }
        }
    }
    // Only between the two moves is half of it there.
    assert_eq!(outcomes[..5], [true, true, true, false, true]);
    t.assert_undisturbed(&user);
    let staging = cluster::volume_dir("node1", &t.claim_id("data")).join("../../staging");
    assert_eq!(std::fs::read_dir(staging).unwrap().count(), 0);
}

/// The directory of a pod's cgroup that has its freezer, for a script on its machine.
fn freezer_of(pod: &Value) -> String {
    let uid = uid_of(pod);
    format!("$(dirname $(find /sys/fs/cgroup -path '*pod{uid}/freezer.state' -o -path '*pod{uid}/cgroup.freeze'))")
}

#[test]
fn a_snapshot_fails_if_a_writer_is_outside_its_pods_cgroup() {
    let t = Scenario::shared("escaped");
    let raw = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    t.apply([
        volume("files", "16Mi").on("node1"),
        pod("files").mount("files").script(WRITER),
        claim("raw", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        pod("raw").on("node1").mount("raw").container(raw),
    ]);
    let (files, raw) = (t.running("files"), t.running("raw"));
    let escape = |pod: &Value, processes: &str| {
        let script = format!(
            "own={}; out=$(dirname $own)/{}; mkdir -p $out; for pid in {processes}; do echo $pid >$out/cgroup.procs || true; done",
            freezer_of(pod),
            t.name
        );
        cluster::on(1, &script).ok();
    };
    escape(&files, &release::pid(&files));
    escape(&raw, "$(find $own -name cgroup.procs | xargs cat)");
    t.apply([snapshot("files", &["files"]), snapshot("raw", &["raw"])]);
    t.reason("bsnap/files", "CopyFailed", "is in none of their cgroups");
    t.reason(
        "bsnap/raw",
        "CopyFailed",
        "pod raw runs, and no process is in its cgroup",
    );
}

/// A process that waits for a disk can be stopped by no freezer, as one that is just starting may not be.
#[test]
fn pods_run_between_the_tries_to_pause_one_that_will_not_stop_and_the_failure_says_so() {
    let t = Scenario::shared("freezing");
    let privileged = json!({"securityContext": {"privileged": true}});
    t.apply([
        volume("data", "16Mi").on("node1").spec(json!({"shared": true})),
        volume("stuck", "16Mi").on("node1").spec(json!({"backend": "Image"})),
        pod("writer")
            .mount("data")
            .script("while :; do date +%s >>/data/log; sleep 0.01; done"),
        pod("starter").mount("data").mount("stuck").container(privileged),
    ]);
    t.all_ready("pods", 2);
    let thaw = t.exec("starter", "fsfreeze --unfreeze /data2");
    t.afterwards(move || drop(thaw.printed()));
    let starter = t.get("pod/starter");
    // The disk is a loop device on the frozen volume, and goes when its writer ends.
    let script = format!(
        "files=/proc/{pid}/root/data2; truncate -s 1M $files/disk; disk=$(losetup --find --show $files/disk)
         exec 3<$disk; losetup --detach $disk; fsfreeze --freeze $files
         dd if=/dev/zero of=$disk bs=4096 count=1 oflag=direct </dev/null >/dev/null 2>&1 &
         echo $! >$(grep -rlx --include cgroup.procs {pid} {cgroup})",
        pid = release::pid(&starter),
        cgroup = freezer_of(&starter),
    );
    cluster::on(1, &script).ok();
    t.apply([snapshot("snap", &["data"]).spec(json!({"maxPause": "8s"}))]);
    t.reason("bsnap/snap", "CopyFailed", "did not stop within 8s");
    let seconds: Vec<u64> = t
        .sh("writer", "uniq /data/log")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let longest = seconds.windows(2).map(|pair| pair[1] - pair[0]).max();
    assert!(longest < Some(7), "it never ran between the tries: {seconds:?}");
}
