//! What a move costs: its rate beside rsync's, and how long its pod is down beside a plain restart.

use crate::Yard;
use crate::client::Api;
use crate::copies::{LOAD, SCALE, chosen, erase, time_to_ready};
use crate::disk;
use crate::figures::{Process, compare, median, state};
use crate::support::moves::move_of;
use crate::support::*;
use std::time::{Duration, Instant};

fn on_two_disks(mkfs: &str, work: impl FnOnce()) {
    let stores = cluster::MACHINES.map(|machine| disk::plug_in(machine, 14, mkfs));
    work();
    for (machine, store) in cluster::MACHINES.iter().zip(&stores) {
        disk::unplug(*machine, store);
    }
}

pub fn rates(api: &Api) {
    for (_, mkfs) in chosen(&["ext4"]) {
        on_two_disks(mkfs, || {
            let large = "for n in 1 2 3 4; do head -c 500MB /dev/urandom >$n; done";
            rate(api, "4 files of 500 MB", 2000.0, "MB/s", large);
            let small =
                "for dir in $(seq 100); do mkdir $dir; head -c 4096000 /dev/urandom | split -a 3 -b 4096 - $dir/; done";
            rate(api, "100,000 files of 4 kB", 100_000.0, "files/s", small);
        });
    }
}

pub fn downtimes(api: &Api, filesystems: &[&str]) {
    for (filesystem, mkfs) in chosen(filesystems) {
        on_two_disks(mkfs, || {
            database(api, filesystem);
            little_change(api, filesystem);
        });
    }
    let peaks = ["node1", "node2"].map(|node| Process::of(&release::agent(node)).megabytes("VmHWM"));
    state("The agents' peak memory", peaks[0].max(peaks[1]), "MB");
}

fn in_bay(size: &str) -> Value {
    volume("data", size).spec(json!({"storeClass": "bay", "keepFor": "0s"}))
}

/// The machine that has the volume, and its directory there.
fn whereabouts(t: &Namespace) -> (u8, String) {
    let volume = t.reason("bpv/data", "Bound", "");
    (
        cluster::machine(&text(&volume["status"]["node"])),
        format!("/mnt/bay/volumes/{}/data", id_of(&volume)),
    )
}

/// From making the Move until it is done, against `rsync` from its own daemon, with no encryption, and then `sync`.
fn rate(api: &Api, what: &str, amount: f64, unit: &str, fill: &str) {
    let yard = Yard::new("rate");
    let t = &yard.0;
    t.apply([in_bay("4Gi").spec(json!({"nodeSelector": {"kubernetes.io/os": "linux"}}))]);
    let (machine, data) = whereabouts(t);
    cluster::on(machine, &format!("cd {data}; {fill}; sync -f .; sleep 3")).ok();
    let (mut rsyncs, mut moves) = (Vec::new(), Vec::new());
    for round in 0..3 {
        let name = format!("off-{round}");
        let (from, data) = whereabouts(t);
        let config = cluster::dir().join("run/rsyncd.conf");
        std::fs::write(&config, format!("uid = 0\ngid = 0\n[data]\npath = {data}\n")).unwrap();
        let address = text(&t.get(&format!("node/{}", cluster::node(from)))["status"]["addresses"][0]["address"]);
        let serve = format!(
            "echo $$ >{0}.pid; exec rsync --daemon --no-detach --address {address} --config {0} </dev/null",
            config.display()
        );
        let daemon = cluster::on(from, &serve).start();
        let to = cluster::other(from);
        eventually("rsync serves", || {
            cluster::on(to, &format!("rsync {address}::")).attempt()
        });
        let began = Instant::now();
        cluster::on(
            to,
            &format!("rsync -aHAXS {address}::data /mnt/bay/plain; sync -f /mnt/bay"),
        )
        .ok();
        rsyncs.push(amount / began.elapsed().as_secs_f64());
        cluster::on(from, &format!("kill $(cat {}.pid)", config.display())).ok();
        drop(daemon);
        cluster::on(to, "rm -r /mnt/bay/plain; sync -f /mnt/bay; sleep 6").ok();
        moves.push(amount / time_to_ready(api, t, &move_of(&name, &["data"])));
        erase(t, &format!("move/{name}"), 1);
        cluster::on(from, "sync -f /mnt/bay; sleep 6").ok();
    }
    compare(
        &format!("{what}: rsync, and a move"),
        median(&rsyncs),
        median(&moves),
        unit,
    );
}

/// Seconds from when the pod `db-0` is told to stop until the next one runs.
fn downtime(api: &Api, t: &Namespace, cause: impl Future<Output = ()>) -> f64 {
    let old = uid_of(&t.running("db-0"));
    let path = format!("/api/v1/namespaces/{}/pods?fieldSelector=metadata.name%3Ddb-0", t.name);
    let stopped = async {
        api.until(&path, 1, |pod| pod["metadata"]["deletionTimestamp"].is_string())
            .await;
        Instant::now()
    };
    let started = api.until(&path, 1, |pod| {
        uid_of(pod) != old && pod["status"]["phase"] == "Running"
    });
    let (stopped, ..) = api.run(async { tokio::join!(stopped, started, cause) });
    stopped.elapsed().as_secs_f64()
}

/// Three plain restarts and three moves, by turns. `work` starts what the pod does meanwhile. `undo` follows each move.
fn restarts_and_moves(api: &Api, t: &Namespace, measure: &str, work: &str, undo: impl Fn()) {
    let (mut restarts, mut moves) = (Vec::new(), Vec::new());
    let start_work = || {
        t.running("db-0");
        let working = t.exec("db-0", work).limited(600).start();
        std::thread::sleep(Duration::from_millis(5000 + fastrand::u64(..1000)));
        working
    };
    for round in 0..3 {
        let name = format!("off-{round}");
        let (_working, path) = (start_work(), format!("/api/v1/namespaces/{}/pods/db-0", t.name));
        restarts.push(downtime(api, t, async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            api.call("DELETE", &path, &Value::Null).await.unwrap();
        }));
        let _working = start_work();
        moves.push(downtime(api, t, async {
            drop(api.create(&t.name, &move_of(&name, &["data"])).await)
        }));
        t.ready(&format!("move/{name}"));
        undo();
        let live = t.stored().iter().filter(|it| it["status"]["phase"] == "Live").count();
        erase(t, &format!("move/{name}"), live);
    }
    eprintln!("{measure}: restarts {restarts:.2?}, moves {moves:.2?}");
    compare(
        &format!("{measure}: down in a restart, and in a move"),
        median(&restarts),
        median(&moves),
        "s",
    );
}

fn little_change(api: &Api, filesystem: &str) {
    let yard = Yard::new("idle");
    let t = &yard.0;
    t.apply([in_bay("6Gi"), stateful_set(&pod("db").mount("data"), 1)]);
    t.running("db-0");
    let (machine, data) = whereabouts(t);
    cluster::on(
        machine,
        &format!(
            "cd {data}; head -c 100MB /dev/urandom >0; for n in $(seq 49); do cp --reflink=never 0 $n; done; sync -f ."
        ),
    )
    .ok();
    let work = "while :; do dd if=/dev/urandom of=/data/0 bs=4k count=1 seek=$((RANDOM % 20000)) conv=notrunc 2>/dev/null; sleep 0.2; done";
    restarts_and_moves(api, t, &format!("{filesystem}: 5 GB with little change"), work, || ());
}

fn database(api: &Api, filesystem: &str) {
    let yard = Yard::new("moves");
    let t = &yard.0;
    t.apply([in_bay("5Gi"), stateful_set(&postgres::full_sized("db", "data"), 1)]);
    t.running("db-0");
    t.exec("db-0", &format!("pgbench -iq -I dtGvp -s {SCALE}; psql -c checkpoint"))
        .limited(900)
        .ok();
    restarts_and_moves(
        api,
        t,
        &format!("{filesystem}: PostgreSQL under load"),
        &format!("{LOAD} -T 600"),
        || (),
    );
}

/// The old volume and the store are on the machine's own disk.
pub fn switches(api: &Api) {
    const PLACE: &str = "/mnt/bench-switch";
    for kind in ["a local PV", "a CSI driver"] {
        let yard = Yard::new("switch");
        let t = &yard.0;
        let source = if kind == "a local PV" {
            cluster::on(1, &format!("mkdir -m 777 {PLACE}")).ok();
            json!({"local": {"path": PLACE}})
        } else {
            driver::volume(PLACE, "5G", false)
        };
        let pv = driver::pv_for(t, "data", source);
        t.apply([
            pv.clone(),
            claim("data", &t.name, "5Gi"),
            stateful_set(&postgres::full_sized("db", "data"), 1),
        ]);
        t.running("db-0");
        crate::pauses::load_tables(t, "db-0", SCALE);
        let go_back = || {
            t.berth("restore data --original --yes").ok();
            eventually("the copy is purged", || {
                t.berth("purge --yes").attempt()?;
                require(t.stored().is_empty(), "")
            });
        };
        restarts_and_moves(
            api,
            t,
            &format!("PostgreSQL under load, from {kind}"),
            &format!("{LOAD} -T 600"),
            go_back,
        );
        drop(yard);
        kubectl("delete pv").arg(name_of(&pv)).ok();
        cluster::on(1, &format!("rm -r {PLACE}")).ok();
    }
}
