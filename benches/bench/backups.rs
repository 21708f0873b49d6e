//! A backup and a restore, beside restic alone on the same files and the same server.

use crate::Yard;
use crate::figures::{compare, median, state};
use crate::support::s3::{S3, backup};
use crate::support::*;
use std::time::Instant;

const ROUNDS: usize = 3;

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn until_ready(t: &Namespace, object: Value) -> f64 {
    let name = format!("{}/{}", text(&object["kind"]).to_lowercase(), name_of(&object));
    timed(|| {
        t.apply([object]);
        within(900, "it is Ready", || t.check(&name, is_ready));
    })
}

/// Each has a repository of its own, so that none finds its data there already.
fn repository(t: &Namespace, name: &str) -> S3 {
    let s3 = S3::new(&format!("{}-{name}", t.name));
    s3.set_password("password");
    t.apply([s3.target(&[&t.name]).spec(json!({"maxRate": 0}))]);
    t.ready(&s3.object());
    s3
}

pub fn run() {
    let yard = Yard::new("backups");
    let t = &yard.0;
    let store = crate::disk::plug_in(1, 16, crate::copies::chosen(&["xfs"])[0].1);
    let data = |name: &str| crate::copies::in_bay(volume(name, "3Gi"));
    t.apply([data("data"), pod("user").mount("data")]);
    t.running("user");
    t.exec(
        "user",
        "for n in 1 2 3 4; do head -c 250000000 /dev/urandom >/data/$n; done; sync -f /data",
    )
    .limited(600)
    .ok();
    let files = format!("/mnt/bay/volumes/{}/data", t.claim_id("data"));
    let mut times: [Vec<f64>; 5] = Default::default();
    for round in 0..ROUNDS {
        let (alone, own) = (
            repository(t, &format!("alone-{round}")),
            repository(t, &format!("own-{round}")),
        );
        let pairs = alone.variables("password");
        let variables: Vec<String> = pairs
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={}", text(value)))
            .collect();
        let restic = |words: &str| {
            let script = format!(
                "env -i {} $(command -v restic) --no-cache -r {} {words}",
                variables.join(" "),
                alone.repository()
            );
            timed(|| drop(cluster::on(1, &script).limited(900).ok()))
        };
        let forget_pages = || {
            cluster::on(
                1,
                &format!("for file in {files}/*; do dd if=$file iflag=nocache count=0; done"),
            )
            .ok()
        };
        forget_pages();
        times[0].push(restic(&format!("backup {files}")));
        times[1].push(until_ready(t, backup(&format!("b{round}"), &["data"], &own.name)));
        times[2].push(restic(
            "restore latest --sparse --target /mnt/bay/plain; sync -f /mnt/bay",
        ));
        cluster::on(1, "rm -r /mnt/bay/plain").ok();
        t.apply([data("copy").spec(json!({"onRecreate": "Empty"}))]);
        t.reason("bpv/copy", "Bound", "");
        let from = json!({"backup": format!("b{round}"), "volumes": ["data"]});
        times[3].push(until_ready(
            t,
            restore(&format!("r{round}"), from).spec(json!({"volumes": ["copy"]})),
        ));
        t.delete("bpv/copy");
        t.berth("purge --yes").ok();
        times[4].push(timed(|| {
            t.apply([pod("start").on("node1")]);
            t.running("start");
        }));
        t.delete(&format!("pod/start {} {}", alone.object(), own.object()));
    }
    let [plain, ours, plain_back, ours_back, start] = times.map(|all| median(&all));
    state("a pod's start", start, "s");
    compare(
        "1 GB: restic's backup and a pod's start, and a Backup",
        plain + start,
        ours,
        "s",
    );
    compare(
        "1 GB: restic's restore, `sync` and a pod's start, and a Restore",
        plain_back + start,
        ours_back,
        "s",
    );

    cluster::on(1, &format!("cd {files}; rm *; for n in $(seq 100); do mkdir $n; head -c 4096000 /dev/urandom | split -b 4096 -a 3 - $n/; done; sleep 3")).limited(600).ok();
    let s3 = repository(t, "many");
    let [first, second] = ["first", "second"].map(|name| until_ready(t, backup(name, &["data"], &s3.name)));
    compare(
        "100,000 files: the first backup, and one with no change",
        first,
        second,
        "s",
    );
    let summary = s3.snapshots().pop().unwrap()["summary"].clone();
    state(
        "the files that it did not read again",
        summary["files_unmodified"].as_f64().unwrap(),
        "",
    );
    t.delete(&s3.object());
    drop(yard);
    crate::disk::unplug(1, &store);
}
