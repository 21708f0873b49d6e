//! What snapshots and clones cost: a database's pause and speed, and how a copy's time grows.

use crate::Yard;
use crate::client::Api;
use crate::disk;
use crate::figures::{Process, compare, median, state};
use crate::support::*;
use std::time::{Duration, Instant};

pub const FILESYSTEMS: [(&str, &str); 3] = [
    ("XFS", "mkfs.xfs -qK"),
    ("btrfs", "mkfs.btrfs -qK"),
    (
        "ext4",
        "mkfs.ext4 -q -E nodiscard,lazy_itable_init=0,lazy_journal_init=0",
    ),
];
/// pgbench's scale for 2.5 GB of tables.
pub const SCALE: u32 = 160;
pub const LOAD: &str = "pgbench -n -c 4";

pub fn run(api: &Api) {
    for (filesystem, mkfs) in FILESYSTEMS {
        let store = disk::plug_in(1, 24, mkfs);
        database(api, filesystem);
        growth(api, filesystem);
        disk::unplug(1, &store);
    }
    let agent = Process::of(&release::agent("node1"));
    state("The agent's peak memory", agent.megabytes("VmHWM"), "MB");
}

fn in_bay(volume: Value) -> Value {
    volume
        .on("node1")
        .spec(json!({"storeClass": "bay", "keepFor": "0s"}))
        .annotation("berth.dev/max-pause", "5m")
}

/// Seconds from making an object until a watch shows it Ready.
pub fn time_to_ready(api: &Api, t: &Namespace, object: &Value) -> f64 {
    let collection = crate::client::collection(object, &t.name);
    let path = format!("{collection}?fieldSelector=metadata.name%3D{}", name_of(object));
    let began = Instant::now();
    api.run(async { tokio::join!(api.create(&t.name, object), api.until(&path, 1, is_ready)) });
    began.elapsed().as_secs_f64()
}

/// Returns the seconds until it was Ready, and those of its pause.
fn take(api: &Api, t: &Namespace, name: &str, source: &str) -> (f64, f64) {
    let took = time_to_ready(
        api,
        t,
        &snapshot(name, &[source]).spec(json!({"maxPause": "5m", "keepFor": "0s"})),
    );
    let status = &t.get(&format!("bsnap/{name}"))["status"];
    let pause: jiff::SignedDuration = text(&status["pause"]).parse().unwrap();
    (took, pause.as_secs_f64())
}

pub fn erase(t: &Namespace, objects: &str, left: usize) {
    t.delete(objects);
    eventually("the copies are erased", || require(t.stored().len() == left, ""));
}

fn transactions_a_second(t: &Namespace) -> f64 {
    let report = t.sh("db", &format!("{LOAD} -T 20"));
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")).unwrap();
    rate.split(' ').next().unwrap().parse().unwrap()
}

fn database(api: &Api, filesystem: &str) {
    let yard = Yard::new("copies");
    let t = &yard.0;
    t.apply([in_bay(volume("data", "4Gi")), postgres::full_sized("db", "data")]);
    t.running("db");
    let prepare = format!("pgbench -iq -I dtGvp -s {SCALE}; psql -c checkpoint");
    t.exec("db", &prepare).limited(900).ok();
    let data = format!("/mnt/bay/volumes/{}/data", t.claim_id("data"));
    let megabytes = cluster::on(1, &format!("du -sB MB {data}")).ok();
    let megabytes: f64 = megabytes.split("MB").next().unwrap().parse().unwrap();
    state(&format!("{filesystem}: the database with its WAL"), megabytes, "MB");

    // A file that was written in the last two seconds counts as busy.
    std::thread::sleep(Duration::from_secs(3));
    state(
        &format!("{filesystem}: the pause, idle"),
        take(api, t, "idle", "data").1,
        "s",
    );
    erase(t, "bsnap/idle", 1);

    let before = transactions_a_second(t);
    let load = t
        .exec("db", &format!("echo $$ >/tmp/load; exec {LOAD} -T 900"))
        .limited(900)
        .start();
    for round in 1..=3 {
        std::thread::sleep(Duration::from_secs(10));
        let (took, pause) = take(api, t, &format!("busy-{round}"), "data");
        state(
            &format!("{filesystem}: snapshot {round} under load, its pause"),
            pause,
            "s",
        );
        state(
            &format!("{filesystem}: snapshot {round} under load, until Ready"),
            took,
            "s",
        );
    }
    let (mut copies, mut clones) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let clone = in_bay(volume("clone", "4Gi")).spec(json!({"copyOf": {"volume": "data"}}));
        clones.push(time_to_ready(api, t, &clone));
        erase(t, "bpv/clone", 4);
        // PostgreSQL renames its WAL meanwhile, which `cp` reports.
        let copy = format!("cp -a --reflink=never {data} /mnt/bay/plain || true; sync -f /mnt/bay");
        let began = Instant::now();
        cluster::on(1, &copy).limited(600).ok();
        copies.push(began.elapsed().as_secs_f64());
        cluster::on(1, "rm -r /mnt/bay/plain; sync -f /mnt/bay").ok();
    }
    let measure = format!("{filesystem}: `cp` and `sync`, and a clone until Ready, under load");
    compare(&measure, median(&copies), median(&clones), "s");

    t.sh("db", "kill $(cat /tmp/load)");
    drop(load);
    erase(t, "bsnap/busy-1", 3);
    take(api, t, "latest", "data");
    let measure = format!("{filesystem}: pgbench before any snapshot, and just after one, with three standing");
    compare(&measure, before, transactions_a_second(t), "tps");
}

/// Snapshots of idle data, and of ten times as much.
fn growth(api: &Api, filesystem: &str) {
    let yard = Yard::new("growth");
    let t = &yard.0;
    let time = |fill: &str| {
        t.apply([in_bay(volume("data", "4Gi"))]);
        let data = format!("/mnt/bay/volumes/{}/data", id_of(&t.ready("bpv/data")));
        cluster::on(1, &format!("cd {data}; {fill}; sync -f .; sleep 3"))
            .limited(600)
            .ok();
        let once = |_| {
            let (took, _) = take(api, t, "copy", "data");
            erase(t, "bsnap/copy", 1);
            took
        };
        let times: Vec<f64> = (0..3).map(once).collect();
        erase(t, "bpv/data", 0);
        median(&times)
    };
    let bytes = |megabytes: u32| time(&format!("head -c {megabytes}MB /dev/urandom >file"));
    compare(
        &format!("{filesystem}: a snapshot of 250 MB, and of 2.5 GB"),
        bytes(250),
        bytes(2500),
        "s",
    );
    let files = |thousands: u32| {
        time(&format!(
            "for dir in $(seq {thousands}); do mkdir $dir; head -c 4096000 /dev/urandom | split -a 3 -b 4096 - $dir/; done"
        ))
    };
    compare(
        &format!("{filesystem}: a snapshot of 10,000 files, and of 100,000"),
        files(10),
        files(100),
        "s",
    );
}
