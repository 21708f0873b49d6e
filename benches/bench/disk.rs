//! The cost of a volume once it is there: I/O, remounts, and an agent with many.

use crate::Yard;
use crate::client::Api;
use crate::figures::{busy_seconds, compare, compare_pairs, median};
use crate::support::*;
use std::fs;
use std::time::Instant;

/// A virtual disk's speed drifts, so many short runs by turns compare better than a few long ones.
const ROUNDS: usize = 36;
/// Each job's name, its arguments, where its result is, and that figure's scale and unit.
const JOBS: [(&str, &str, &str, f64, &str); 5] = [
    (
        "4k random read",
        "--rw=randread --bs=4k --direct=1 --ioengine=libaio --iodepth=16",
        "/read/iops",
        1.0,
        "IOPS",
    ),
    (
        "4k random write",
        "--rw=randwrite --bs=4k --direct=1 --ioengine=libaio --iodepth=16",
        "/write/iops",
        1.0,
        "IOPS",
    ),
    (
        "1M sequential read",
        "--rw=read --bs=1M --direct=1 --ioengine=libaio --iodepth=4",
        "/read/bw_bytes",
        1e6,
        "MB/s",
    ),
    (
        "1M sequential write",
        "--rw=write --bs=1M --direct=1 --ioengine=libaio --iodepth=4",
        "/write/bw_bytes",
        1e6,
        "MB/s",
    ),
    (
        "fsync latency",
        "--rw=randwrite --bs=4k --fsync=1",
        "/sync/lat_ns/mean",
        1e6,
        "ms",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Jobs {
    All,
    /// Those with blocks of 4k.
    Small,
}

/// Puts a filesystem in node1's bay, in a file on the machine's disk, with direct I/O. Returns its store's ID.
pub fn plug_in(machine: u8, gibibytes: u32, mkfs: &str) -> String {
    let script = format!(
        "dd if=/dev/zero of={0} bs=16M count={1} oflag=direct; {mkfs} {0}; mkdir -p /mnt/bay
         device=$(losetup -f --show --direct-io=on {0}); rm {0}; mount -o nodiscard $device /mnt/bay; losetup -d $device",
        cluster::dir().join("run/bay.img").display(),
        gibibytes * 64
    );
    cluster::on(machine, &script).limited(600).ok();
    store_in_bay(machine)
}

pub fn unplug(machine: u8, store: &str) {
    eject(machine);
    eventually("the store is forgotten", || berth("forget --yes").arg(store).attempt());
}

/// Compares volumes of some classes with a directory on the same node.
pub fn fio(node: &str, bare: &str, classes: &[&str], what: Jobs) {
    let yard = Yard::new("fio");
    let bare = json!({"hostPath": {"path": bare, "type": "DirectoryOrCreate"}});
    let tester = pod("fio")
        .on(node)
        .container(json!({"image": "berth.test/postgres:1"}))
        .spec(json!({"securityContext": {"runAsUser": 0}}));
    yard.0.apply(classes.iter().map(|class| claim(class, class, "512Mi")));
    yard.0.apply([classes
        .iter()
        .fold(tester.mount_source(bare), |pod, class| pod.mount(class))]);
    yard.0.running("fio");
    let dirs: Vec<String> = (1..=classes.len() + 1)
        .map(|n| if n == 1 { "/data".into() } else { format!("/data{n}") })
        .collect();
    dirs.iter().for_each(|dir| {
        drop(yard.0.sh(
            "fio",
            &format!("dd if=/dev/urandom of={dir}/file bs=1M count=256 conv=fsync"),
        ))
    });
    let run = |dirs: &[&String], arguments: &str, length: &str| {
        let jobs: String = dirs
            .iter()
            .map(|dir| format!(" --name=job --stonewall --filename={dir}/file"))
            .collect();
        let output = yard.0.sh(
            "fio",
            &format!("fio --size=256M --time_based --runtime={length} --output-format=json {arguments}{jobs}"),
        );
        items(&serde_json::from_str::<Value>(&output[output.find('{').unwrap()..]).unwrap()["jobs"]).to_vec()
    };
    let is_chosen = |arguments: &str| what == Jobs::All || arguments.contains("--bs=4k");
    for (job, arguments, pointer, scale, unit) in JOBS.into_iter().filter(|job| is_chosen(job.1)) {
        let mut results = vec![Vec::new(); dirs.len()];
        for _ in 0..ROUNDS / dirs.len() {
            // Each goes first as often as the others, since a disk may be quicker after a rest.
            let mut order: Vec<usize> = (0..dirs.len())
                .flat_map(|round| round..round + dirs.len())
                .map(|turn| turn % dirs.len())
                .collect();
            order.rotate_left(results[0].len() / dirs.len() % dirs.len() * dirs.len());
            let outputs = run(
                &order.iter().map(|at| &dirs[*at]).collect::<Vec<_>>(),
                arguments,
                "400ms",
            );
            for (at, output) in order.into_iter().zip(outputs) {
                results[at].push(output.pointer(pointer).unwrap().as_f64().unwrap() / scale);
            }
        }
        for (class, own) in classes.iter().zip(&results[1..]) {
            compare_pairs(&format!("fio {job}, `{class}`"), &results[0], own, unit);
        }
    }
    if what == Jobs::Small {
        return;
    }
    let mut costs = vec![Vec::new(); dirs.len()];
    for (at, dir) in (0..5).flat_map(|_| dirs.iter().enumerate()) {
        let (before, outputs) = (busy_seconds(), run(&[dir], JOBS[0].1, "4s"));
        costs[at].push((busy_seconds() - before) * 1e6 / outputs[0]["read"]["total_ios"].as_f64().unwrap());
    }
    for (class, own) in classes.iter().zip(&costs[1..]) {
        compare(
            &format!("The machine's CPU for each random read, `{class}`"),
            median(&costs[0]),
            median(own),
            "µs",
        );
    }
}

pub fn remount(api: &Api) {
    let (yard, names) = (Yard::new("remount"), ["empty", "million"]);
    yard.0.apply(names.map(|name| volume(name, "1Gi").on("node1")));
    let data = cluster::volume_dir("node1", &id_of(&yard.0.reason("bpv/million", "Bound", ""))).join("data");
    for dir in (0..1000).map(|n| data.join(n.to_string())) {
        fs::create_dir(&dir).unwrap();
        (0..1000).for_each(|n| fs::write(dir.join(n.to_string()), "").unwrap());
    }
    let mut times = [Vec::new(), Vec::new()];
    for (at, name) in (0..10).flat_map(|_| names.iter().enumerate()) {
        times[at].push(
            api.time_to_run(
                &yard.0,
                &[pod("user")
                    .mount(name)
                    .spec(json!({"securityContext": {"fsGroup": 50, "fsGroupChangePolicy": "OnRootMismatch"}}))],
            ),
        );
        yard.0.delete("pod/user");
    }
    // The first mount is the one that walks the files.
    compare(
        "Remount with an `fsGroup`: empty, and a million files",
        median(&times[0][1..]),
        median(&times[1][1..]),
        "s",
    );
    compare("Its first mount", times[0][0], times[1][0], "s");
}

pub fn many_volumes(api: &Api) {
    let yard = Yard::new("agent");
    let t = &yard.0;
    t.apply(["data", "model"].map(|name| volume(name, "1Mi").on("node1")));
    t.reason("bpv/data", "Bound", "");
    let model = id_of(&t.reason("bpv/model", "Bound", ""));
    t.delete("bpv/model");
    t.until(&format!("storedvolume/{model}"), "is recorded", |it| {
        it["status"]["eraseAt"].is_string()
    });
    let record = fs::read(cluster::volume_dir("node1", &model).join("record.json")).unwrap();
    let measure = |count: usize| {
        // Released data is what an agent has most work with, since it looks each piece up in the mount table.
        for dir in (2..count)
            .map(|n| cluster::volume_dir("node1", &format!("vol-{n:020x}")))
            .filter(|dir| !dir.exists())
        {
            fs::create_dir_all(dir.join("data"))
                .and_then(|()| fs::write(dir.join("record.json"), &record))
                .unwrap();
        }
        eventually("the agent has found them", || {
            require(
                t.stored()
                    .iter()
                    .filter(|it| it["status"]["eraseAt"].is_string())
                    .count()
                    == count - 1,
                "",
            )
        });
        let once = |_| {
            let (old, began) = (release::agent("node1"), Instant::now());
            release::system().start_deleting(&format!("pod/{}", name_of(&old)));
            let started = |pod: &Value| node_of(pod) == "node1" && uid_of(pod) != uid_of(&old) && is_ready(pod);
            api.run(api.until(
                "/api/v1/namespaces/berth-system/pods?labelSelector=app.kubernetes.io/component%3Dagent",
                1,
                started,
            ));
            let times = (
                began.elapsed().as_secs_f64(),
                api.time_to_run(t, &[pod("user").mount("data")]),
            );
            t.delete("pod/user");
            times
        };
        let (starts, mounts): (Vec<f64>, Vec<f64>) = (0..5).map(once).unzip();
        (median(&starts), median(&mounts))
    };
    let (few, many) = (measure(10), measure(1000));
    compare("Agent replaced → Ready: 10 volumes, and 1,000", few.0, many.0, "s");
    compare("A pod's start just after that", few.1, many.1, "s");
}
