//! What thirty snapshots in a row do to a busy database, and what idle files add to a pause.

use crate::Yard;
use crate::client::Api;
use crate::copies::{LOAD, SCALE, chosen, erase, in_bay, take, time_to_ready};
use crate::disk;
use crate::figures::{Process, compare, median, state};
use crate::support::*;
use std::time::{Duration, Instant};

const ROUNDS: usize = 30;
const INTERVAL: Duration = Duration::from_secs(10);

pub struct Options<'a> {
    /// All of them, if this is empty.
    pub filesystems: Vec<&'a str>,
    /// pgbench's, of which 64 make a gigabyte.
    pub scale: u32,
    /// One snapshot of so many is recovered.
    pub recover_every: usize,
    /// Whether a node that is lost under a standby has Berth's leader.
    pub loses_leader: bool,
}

pub fn run(api: &Api, options: &Options) {
    for (filesystem, mkfs) in chosen(&options.filesystems) {
        let (shares_blocks, gibibytes) = (filesystem != "ext4", 2 + options.scale / 64);
        // The volume, what its snapshots hold, and a whole copy, which must fit before one begins.
        let store = disk::plug_in(1, (gibibytes * 3 + 4).max(24), mkfs);
        database(api, filesystem, options, shares_blocks);
        disk::unplug(1, &store);
    }
    state_memory();
}

pub fn idle(api: &Api, filesystems: &[&str]) {
    for (filesystem, mkfs) in chosen(filesystems) {
        let store = disk::plug_in(1, 24, mkfs);
        idle_files(api, filesystem);
        disk::unplug(1, &store);
    }
    state_memory();
}

fn state_memory() {
    let agent = Process::of(&release::agent("node1"));
    state("The agent's peak memory", agent.megabytes("VmHWM"), "MB");
}

/// Runs pgbench during some work. Returns its transactions a second, and the seconds of its longest.
pub fn under_load(t: &Namespace, pod: &str, work: impl FnOnce()) -> (f64, f64) {
    let load = format!("{LOAD} -T 5 -l --aggregate-interval 1 --log-prefix /tmp/log");
    let script = format!("(until [ -e /tmp/stop ]; do {load}; done; rm /tmp/stop) >/tmp/report 2>&1 </dev/null &");
    t.sh(pod, &format!("rm -f /tmp/log.*; {script}"));
    work();
    let report = t.sh(
        pod,
        "touch /tmp/stop; while [ -e /tmp/stop ]; do sleep 0.2; done; cat /tmp/report",
    );
    assert!(!report.contains("error"), "{report}");
    let field = |line: &str, at: usize| line.split(' ').nth(at).unwrap().parse::<f64>().unwrap();
    let rates: Vec<f64> = report
        .lines()
        .filter(|it| it.starts_with("tps = "))
        .map(|it| field(it, 2))
        .collect();
    let log = t.sh(pod, "cat /tmp/log.*");
    let longest = log.lines().map(|line| field(line, 5)).fold(0.0, f64::max);
    (crate::figures::mean(&rates), longest / 1e6)
}

/// A larger database has the same rows on more pages, as far as that goes, so that only its size differs.
pub fn load_tables(t: &Namespace, pod: &str, scale: u32) {
    let fill = (100 * SCALE / scale).clamp(10, 100);
    let rows = scale * fill / 100;
    t.exec(
        pod,
        &format!("pgbench -iq -I dtGvp -s {rows} -F {fill}; psql -c checkpoint"),
    )
    .limited(3600)
    .ok();
}

fn database(api: &Api, filesystem: &str, options: &Options, shares_blocks: bool) {
    let yard = Yard::new("pauses");
    let (t, scale) = (&yard.0, options.scale);
    let size = format!("{}Gi", 2 + scale / 64);
    t.apply([in_bay(volume("data", &size)), postgres::full_sized("db", "data")]);
    t.running("db");
    load_tables(t, "db", scale);
    let of = |measure: &str| format!("{filesystem}, {:.1} GB: {measure}", f64::from(scale) / 64.0);
    let (rate_before, longest_before) = under_load(t, "db", || std::thread::sleep(Duration::from_secs(60)));

    let is_recovered = |round: usize| round.is_multiple_of(options.recover_every);
    let (mut pauses, mut times) = (Vec::new(), Vec::new());
    let (rate, longest) = under_load(t, "db", || {
        let mut due = Instant::now();
        for round in 1..=ROUNDS {
            due += INTERVAL;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let (took, pause) = take(api, t, &format!("round-{round}"), "data");
            times.push(took);
            pauses.push(pause * 1000.0);
            eprintln!(
                "{}: paused for {pause:.2} s, Ready after {took:.2} s",
                of(&format!("snapshot {round}"))
            );
            // The disk could not hold thirty whole copies.
            if !shares_blocks && round < ROUNDS {
                erase(t, &format!("bsnap/round-{round}"), 1);
            }
        }
    });
    state(&of("the first pause"), pauses[0], "ms");
    compare(&of("the tenth pause, and the thirtieth"), pauses[9], pauses[29], "ms");
    compare(
        &of("the median of pauses 8 to 12, and of 26 to 30"),
        median(&pauses[7..12]),
        median(&pauses[25..]),
        "ms",
    );
    state(
        &of("the longest pause"),
        pauses.iter().copied().fold(0.0, f64::max),
        "ms",
    );
    state(
        &of("until Ready, the median of the last five"),
        median(&times[25..]),
        "s",
    );
    compare(
        &of("the longest transaction before, and meanwhile"),
        longest_before,
        longest,
        "s",
    );
    compare(&of("pgbench before, and meanwhile"), rate_before, rate, "tps");
    let (rate, _) = under_load(t, "db", || std::thread::sleep(Duration::from_secs(30)));
    compare(
        &of("pgbench before, and with the snapshots standing"),
        rate_before,
        rate,
        "tps",
    );

    let mut standing = t.stored().len();
    if scale <= SCALE {
        under_load(t, "db", || {
            let time_clone = |_| {
                let clone = in_bay(volume("clone", &size)).spec(json!({"copyOf": {"volume": "data"}}));
                let took = time_to_ready(api, t, &clone);
                erase(t, "bpv/clone", standing);
                took
            };
            let clones: Vec<f64> = (0..3).map(time_clone).collect();
            let measure = of("`cp` and `sync`, and a clone until Ready");
            compare(&measure, plain_copy(t), median(&clones), "s");
        });
    }
    t.delete("pod/db");
    // The disk may have no room for a clone beside them all.
    for round in (1..ROUNDS).filter(|round| shares_blocks && !is_recovered(*round)) {
        standing -= 1;
        erase(t, &format!("bsnap/round-{round}"), standing);
    }
    let rounds = (1..=ROUNDS).filter(|round| is_recovered(*round) && (shares_blocks || *round == ROUNDS));
    let recovered = rounds.map(|round| recover(t, round, &size, standing)).count();
    state(
        &of("snapshots that were recovered, all with matching balances"),
        recovered as f64,
        "",
    );
    let began = Instant::now();
    erase(t, "bsnap --all", 1);
    state(&of("erasing the snapshots"), began.elapsed().as_secs_f64(), "s");
}

fn plain_copy(t: &Namespace) -> f64 {
    let data = format!("/mnt/bay/volumes/{}/data", t.claim_id("data"));
    // PostgreSQL renames its WAL meanwhile, which `cp` reports.
    let copy = format!("cp -a --reflink=never {data} /mnt/bay/plain || true; sync -f /mnt/bay");
    let began = Instant::now();
    cluster::on(1, &copy).limited(600).ok();
    let took = began.elapsed().as_secs_f64();
    cluster::on(1, "rm -r /mnt/bay/plain; sync -f /mnt/bay").ok();
    took
}

fn recover(t: &Namespace, round: usize, size: &str, standing: usize) {
    let mut server = postgres::full_sized("check", "copy");
    let script = &mut server["spec"]["containers"][0]["command"][2];
    *script = json!(format!("{} -c fsync=off", text(script)));
    t.apply([in_bay(copy_of("copy", size, &format!("round-{round}"), "data")), server]);
    within(900, "the snapshot has recovered", || t.check("pod/check", is_ready));
    let sums = [
        "abalance) from pgbench_accounts",
        "tbalance) from pgbench_tellers",
        "bbalance) from pgbench_branches",
    ];
    let equal = sums.map(|sum| format!("(select sum({sum}) = sum(delta)")).join(" and ");
    let query = format!("psql -Atc 'select {equal} and count(*) > 0 from pgbench_history'");
    assert_eq!(
        t.exec("check", &query).limited(900).ok().trim(),
        "t",
        "snapshot {round}"
    );
    t.delete("pod/check");
    erase(t, "bpv/copy", standing);
}

/// A writer of one file of 512 MB, alone and beside idle ones.
fn idle_files(api: &Api, filesystem: &str) {
    let yard = Yard::new("idle");
    let t = &yard.0;
    let writer = "head -c 512MB /dev/urandom >/data/busy; touch /tmp/ready
                  while :; do dd if=/dev/urandom of=/data/busy bs=8k count=1 seek=$((RANDOM * 2 % 62000)) conv=notrunc,fsync 2>/dev/null; done";
    let median_pause = |thousands: u32| {
        let user = pod("user")
            .mount("data")
            .container(json!({"command": ["sh", "-c", writer]}));
        t.apply([in_bay(volume("data", "2Gi")), user]);
        t.running("user");
        let data = format!("/mnt/bay/volumes/{}/data", t.claim_id("data"));
        let fill = format!(
            "cd {data}; for dir in $(seq {thousands}); do mkdir $dir; head -c 4096000 /dev/urandom | split -a 3 -b 4096 - $dir/; done"
        );
        cluster::on(1, &fill).limited(600).ok();
        eventually("the writer is at work", || {
            t.exec("user", "test -e /tmp/ready && sleep 3").attempt()
        });
        let pauses: Vec<f64> = (0..3)
            .map(|round| take(api, t, &format!("round-{round}"), "data").1 * 1000.0)
            .collect();
        t.delete("pod/user");
        erase(t, "bsnap,bpv --all", 0);
        median(&pauses)
    };
    let measure = format!("{filesystem}: the pause of one busy file, and of that beside 100,000 idle ones");
    compare(&measure, median_pause(0), median_pause(100), "ms");
}
