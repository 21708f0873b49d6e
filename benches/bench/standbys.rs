//! What a standby costs a busy database, and what the loss of its node does.

use crate::Yard;
use crate::copies::{LOAD, chosen};
use crate::figures::{Process, compare, metric, state};
use crate::pauses::{Options, load_tables, under_load};
use crate::support::standbys::{in_sync, protected};
use crate::support::*;
use std::time::{Duration, Instant};

fn agent_metric(node: &str, name: &str) -> f64 {
    metric(&release::metrics(&release::agent(node)), name)
}

/// What PostgreSQL has written so far: pages, each time it wrote one, and WAL.
fn written(t: &Namespace) -> f64 {
    let pages = "8192 * (buffers_checkpoint + buffers_clean + buffers_backend)";
    let query = format!("select {pages} + (select wal_bytes from pg_stat_wal) from pg_stat_bgwriter");
    t.sh("db-0", &format!("psql -Atc '{query}'")).parse().unwrap()
}

pub fn run(options: &Options) {
    for (filesystem, mkfs) in chosen(&options.filesystems) {
        let follower = release::follower_machine();
        let machine = if options.loses_leader {
            cluster::other(follower)
        } else {
            follower
        };
        let gibibytes = 3 + options.scale / 64;
        let stores = cluster::MACHINES.map(|machine| crate::disk::plug_in(machine, gibibytes * 2 + 4, mkfs));
        database(filesystem, machine, options.scale, gibibytes);
        for (machine, store) in cluster::MACHINES.iter().zip(&stores) {
            crate::disk::unplug(*machine, store);
        }
    }
}

fn database(filesystem: &str, machine: u8, scale: u32, gibibytes: u32) {
    let yard = Yard::new("standby");
    let (t, of) = (&yard.0, |measure: &str| format!("{filesystem}: {measure}"));
    let (node, other) = (cluster::node(machine), cluster::node(cluster::other(machine)));
    let server = postgres::full_sized("db", "data").spec(preferring(&node));
    t.apply([
        volume("data", &format!("{gibibytes}Gi")).spec(json!({"storeClass": "bay", "keepFor": "0s"})),
        stateful_set(&server, 1),
    ]);
    assert_eq!(node_of(&t.running("db-0")), node);
    load_tables(t, "db-0", scale);
    let minute = || std::thread::sleep(Duration::from_secs(60));
    let (rate_before, longest_before) = under_load(t, "db-0", minute);

    t.patch("bpv/data", json!({"spec": {"standby": {}, "onNodeLoss": "Standby"}}));
    let began = Instant::now();
    in_sync(t, "data", &other);
    state(
        &of("until the first round is whole"),
        began.elapsed().as_secs_f64(),
        "s",
    );
    let agents = [&node, &other].map(|node| Process::of(&release::agent(node)));
    let (cpu, began) = (agents.each_ref().map(Process::total_cpu_seconds), Instant::now());
    let mut longest_lag: f64 = 0.0;
    let lag = || agent_metric(&other, "berth_standby_lag_seconds");
    let sent = || agent_metric(&node, "berth_standby_sent_bytes_total");
    let (written_before, sent_before) = (written(t), sent());
    let (rate, longest) = under_load(t, "db-0", || {
        while began.elapsed() < Duration::from_secs(90) {
            std::thread::sleep(Duration::from_secs(2));
            longest_lag = longest_lag.max(lag());
        }
    });
    compare(&of("pgbench without a standby, and with one"), rate_before, rate, "tps");
    compare(&of("its longest transaction"), longest_before, longest, "s");
    state(&of("the longest lag"), longest_lag, "s");
    for ((side, agent), before) in ["sending", "receiving"].iter().zip(&agents).zip(cpu) {
        let cores = (agent.total_cpu_seconds() - before) / began.elapsed().as_secs_f64();
        state(&of(&format!("the {side} agent's CPU")), cores, "cores");
        state(
            &of(&format!("the {side} agent's peak memory")),
            agent.megabytes("VmHWM"),
            "MB",
        );
    }
    // The last of it is sent in the rounds that follow.
    t.sh("db-0", "psql -c checkpoint");
    std::thread::sleep(Duration::from_secs_f64(longest_lag.max(20.0)));
    let (wrote, sent) = (written(t) - written_before, sent() - sent_before);
    compare(
        &of("what PostgreSQL wrote, and what was sent"),
        wrote / 1e6,
        sent / 1e6,
        "MB",
    );

    let (old, _load) = (
        t.running("db-0"),
        t.exec("db-0", &format!("{LOAD} -T 600")).limited(600).start(),
    );
    // Until then the rest before this load would count as lost writes.
    let loaded_at = Instant::now();
    within(400, "the standby has 10 s of this load", || {
        let lag = lag();
        require(loaded_at.elapsed().as_secs_f64() - lag > 10.0, lag)
    });
    std::thread::sleep(Duration::from_secs_f64(fastrand::f64() * longest_lag));
    state(&of("the lag just before the loss"), lag(), "s");
    let (died, began) = (jiff::Timestamp::now(), Instant::now());
    cluster::power_off(machine);
    t.until("pod/db-0", "runs anew", |it| {
        uid_of(it) != uid_of(&old) && it["status"]["phase"] == "Running"
    });
    state(
        &of("from the loss of its node until its pod runs"),
        began.elapsed().as_secs_f64(),
        "s",
    );
    within(600, "it has recovered", || t.check("pod/db-0", is_ready));
    state(
        &of("until PostgreSQL has recovered"),
        began.elapsed().as_secs_f64(),
        "s",
    );
    let query = "select extract(epoch from max(mtime)), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history";
    let answer = t.sh("db-0", &format!("psql -Atc '{query}'"));
    let last: f64 = answer.strip_suffix("|t").unwrap().parse().unwrap();
    state(
        &of("the writes that were lost"),
        died.as_millisecond() as f64 / 1000.0 - last,
        "s",
    );
    cluster::boot(machine, &node);
    release::wait_until_serving();
    // Its disk went with its power.
    berth("forget --yes")
        .arg(text(
            &t.stored().iter().find(|it| it["status"]["node"] == node).unwrap()["spec"]["store"],
        ))
        .ok();
}

/// A hundred idle volumes with standbys.
pub fn idle() {
    let yard = Yard::new("idle-standbys");
    let t = &yard.0;
    let own = |at: u32| {
        let elsewhere = json!({"standby": {"nodeSelector": {HOSTNAME: "node2"}}, "keepFor": "0s"});
        protected(&format!("v{at}"), "16Mi", "10s").on("node1").spec(elsewhere)
    };
    t.apply((0..100).map(own));
    (0..100).for_each(|at| in_sync(t, &format!("v{at}"), "node2"));
    std::thread::sleep(Duration::from_secs(45));
    let agents = ["node1", "node2"].map(|node| Process::of(&release::agent(node)));
    let before = agents.each_ref().map(|it| (it.total_cpu_seconds(), it.disk_bytes()));
    let writes = cluster::writes().len();
    std::thread::sleep(Duration::from_secs(60));
    state(
        "100 idle standbys: API writes in a minute",
        (cluster::writes().len() - writes) as f64,
        "",
    );
    for ((side, agent), (cpu, bytes)) in ["sending", "receiving"].iter().zip(&agents).zip(before) {
        let of = |measure: &str| format!("100 idle standbys: the {side} agent's {measure}");
        state(&of("CPU"), (agent.total_cpu_seconds() - cpu) / 60.0, "cores");
        state(&of("disk I/O in a minute"), agent.disk_bytes() - bytes, "bytes");
        state(&of("peak memory"), agent.megabytes("VmHWM"), "MB");
    }
}
