//! How long pods take to start, with and without Berth.

use crate::Yard;
use crate::client::Api;
use crate::figures::{Profile, compare, compare_pairs, mean, median, quantile, state};
use crate::support::*;
use std::thread::sleep;
use std::time::Duration;

const RESTARTS: usize = 40;
const LULL: Duration = Duration::from_secs(3);

/// A pod and its volume: an emptyDir, a Berth volume placed at once, or a claim on a class.
fn with_volume(way: &str, node: &str) -> Vec<Value> {
    let name = format!("p{:x}", fastrand::u32(..));
    let user = pod(&name).on(node).spec(json!({"terminationGracePeriodSeconds": 0}));
    match way {
        "emptyDir" => vec![user.mount_source(json!({"emptyDir": {}}))],
        "at once" => vec![volume(&name, "16Mi").on(node), user.mount(&name)],
        class => vec![claim(&name, class, "16Mi"), user.mount(&name)],
    }
}

#[derive(Clone, Default)]
struct Starts {
    times: Vec<f64>,
    writes: Vec<f64>,
    profile: Profile,
}

/// Starts `count` pods at once in each way, by turns.
fn starts(api: &Api, nodes: &[&str], ways: &[&str], count: usize, rounds: usize) -> Vec<Starts> {
    let (yard, mut all) = (Yard::new("start"), vec![Starts::default(); ways.len()]);
    for _ in 0..rounds {
        for (way, starts) in ways.iter().zip(&mut all) {
            let objects: Vec<Value> = (0..count)
                .flat_map(|n| with_volume(way, nodes[n % nodes.len()]))
                .collect();
            let before = cluster::writes().len();
            starts
                .times
                .push(starts.profile.record(|| api.time_to_run(&yard.0, &objects)));
            // Some writes are put off, and count all the same.
            sleep(LULL);
            starts
                .writes
                .push((cluster::writes().len() - before) as f64 / count as f64);
            if count > 1 {
                yard.0.delete("pods --all --grace-period=1");
                sleep(LULL);
            }
        }
    }
    all
}

/// One pod's start with a claim on a class, against the same on another class.
pub fn start_by_class(api: &Api, node: &str, [baseline, class]: [&str; 2], rounds: usize) {
    let all = starts(api, &[node], &[baseline, class], 1, rounds);
    compare_pairs(
        &format!("A claim and its pod: `{baseline}`, and `{class}`"),
        &all[0].times,
        &all[1].times,
        "s",
    );
}

pub fn start(api: &Api, others: &[&str]) {
    let ways = [&["emptyDir", "at once", "berth"], others].concat();
    for (count, rounds) in [(1, 15), (20, 8)] {
        let all = starts(api, &["node1", "node2"], &ways, count, rounds);
        for (at, (way, starts)) in ways.iter().zip(&all).enumerate().skip(1) {
            let how = if at == 1 {
                "placed at once".into()
            } else {
                format!("by class `{way}`")
            };
            compare_pairs(
                &format!("{count} with a volume {how}, applied → running"),
                &all[0].times,
                &starts.times,
                "s",
            );
            compare("The same, median", median(&all[0].times), median(&starts.times), "s");
            compare(
                "The same, slowest",
                quantile(&all[0].times, 1.0),
                quantile(&starts.times, 1.0),
                "s",
            );
            if at < 3 {
                state("Berth's API writes for each volume", mean(&starts.writes), "");
            }
            if count > 1 {
                all[0]
                    .profile
                    .compare(&starts.profile, "for each pod", 1e3 / (count * rounds) as f64, "ms");
            }
            if at >= 3 {
                let measure = format!("{count} by class `{way}`, and by class `berth`");
                compare_pairs(&measure, &starts.times, &all[2].times, "s");
                compare("The same, median", median(&starts.times), median(&all[2].times), "s");
            }
        }
    }
}

/// The time from the new pod's creation until it runs, for each of many restarts.
fn restarts(api: &Api, namespace: &Namespace, owner: &Value) -> Vec<f64> {
    let again = |_| {
        namespace.delete("pod/owner");
        api.time_to_run(namespace, std::slice::from_ref(owner))
    };
    (0..RESTARTS).map(again).collect()
}

pub fn restart(api: &Api) {
    // Berth's webhooks skip this namespace.
    let (plain, owner) = (
        Namespace {
            name: "kube-system".into(),
        },
        pod("owner").on("node1").cpu(200),
    );
    plain.apply([owner.clone()]);
    let baseline = restarts(api, &plain, &owner);
    plain.delete("pod/owner");

    let (yard, owner) = (Yard::new("restart"), owner.reserved());
    let t = &yard.0;
    t.apply([owner.clone()]);
    t.all_ready("rsv", 1);
    t.apply([pod("filler").on("node1").cpu(cluster::free_cpu("node1"))]);
    t.running("filler");
    t.send(
        "create",
        (0..100).map(|n| pod(&format!("rival-{n}")).on("node1").cpu(200)),
    )
    .ok();
    t.unschedulable("rival-99");
    let before = cluster::writes().len();
    let contended = restarts(api, t, &owner);
    compare(
        "Owner's restart among 100 rivals, median",
        median(&baseline),
        median(&contended),
        "s",
    );
    compare(
        &format!("The same, p99 (the slowest of {RESTARTS})"),
        quantile(&baseline, 0.99),
        quantile(&contended, 0.99),
        "s",
    );
    state(
        "Berth's API writes for an owner's exit and return",
        (cluster::writes().len() - before) as f64 / RESTARTS as f64,
        "",
    );
}
