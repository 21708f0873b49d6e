//! How fast the real scheduler binds unrelated pods, to simulated nodes that all have Reservations.

use crate::client::Api;
use crate::figures::{Process, Profile, compare_pairs};
use crate::population::{self, is_bound};
use crate::simulated;
use crate::support::*;
use std::time::Instant;

const NODES: usize = 100;
/// Each limit on the scheduler's requests a second, with the pods in a round and the pairs of rounds. The nodes have
/// room for 7,500 more pods.
const LOADS: [(&str, &str, usize, usize); 2] = [
    ("its default limit of 50 requests a second", "50", 350, 2),
    ("no limit", "100000", 700, 4),
];

pub fn run(api: &Api) {
    population::clear();
    simulated::beside(api, population::populate(api, NODES, false));
    let controllers = release::pods("controller");
    let signal = |signal: &str| controllers.iter().for_each(|pod| release::signal(pod, signal));
    for (limit, qps, pods, pairs) in LOADS {
        let (mut with, mut without) = (Rounds::default(), Rounds::default());
        for guarded in [true, false, false, true].into_iter().cycle().take(pairs * 2) {
            // The webhooks skip kube-system, and frozen controllers take no CPU.
            let waiting = create(api, if guarded { "probe" } else { "kube-system" }, pods);
            api.run(Process::of(&release::leader()).settle());
            if guarded {
                with.add(api, qps, &waiting, pods);
            } else {
                signal("SIGSTOP");
                without.add(api, qps, &waiting, pods);
                signal("SIGCONT");
            }
        }
        compare_pairs(
            &format!("Unrelated pods, the scheduler with {limit}"),
            &without.rates,
            &with.rates,
            "pods/s",
        );
        without
            .profile
            .compare(&with.profile, "for each pod", 1e3 / (pods * pairs) as f64, "ms");
    }
    cluster::command("restart scheduler").ok();
}

/// Returns the path that lists the new pods.
fn create(api: &Api, namespace: &str, count: usize) -> String {
    let round = format!("r{:x}", fastrand::u32(..));
    let waiting = |n: usize| {
        let pod = pod(&format!("{round}-{n}")).label("round", &round).cpu(10);
        (
            namespace.to_owned(),
            pod.spec(json!({"nodeSelector": {"simulated": "yes"}})),
        )
    };
    api.run(api.create_all((0..count).map(waiting)));
    format!("/api/v1/namespaces/{namespace}/pods?labelSelector=round%3D{round}")
}

#[derive(Default)]
struct Rounds {
    rates: Vec<f64>,
    profile: Profile,
}

impl Rounds {
    /// The scheduler starts with all the pods waiting, so that making them is not what is timed.
    fn add(&mut self, api: &Api, qps: &str, waiting: &str, count: usize) {
        let start = Run::new("env")
            .arg(format!("BERTH_API_QPS={qps}"))
            .arg(repo("tests/cluster/cluster"));
        start.words("restart scheduler").ok();
        api.run(api.until(waiting, 1, is_bound));
        let began = Instant::now();
        self.profile.record(|| api.run(api.until(waiting, count, is_bound)));
        self.rates.push(count as f64 / began.elapsed().as_secs_f64());
        cluster::command("stop scheduler").ok();
    }
}
