//! How long pods take to start, with and without Berth.

use crate::Yard;
use crate::client::Api;
use crate::figures::{compare, cpu_by_program, median, quantile, state};
use crate::support::*;
use std::collections::BTreeMap;

const RESTARTS: usize = 40;
/// As the kernel names them.
const PROFILED: [&str; 6] = ["berth", "etcd", "kube-apiserver", "kube-controller", "kube-scheduler", "kubelet"];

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

pub fn start(api: &Api, others: &[&str]) {
    let ways = [&["emptyDir", "at once", "berth"], others].concat();
    for (count, rounds) in [(1, 15), (20, 3)] {
        let (yard, mut times, mut writes) =
            (Yard::new("start"), vec![Vec::new(); ways.len()], vec![Vec::new(); ways.len()]);
        let mut profile = vec![BTreeMap::<String, f64>::new(); ways.len()];
        for (at, way) in (0..rounds).flat_map(|_| ways.iter().enumerate()) {
            let objects: Vec<Value> = (0..count).flat_map(|n| with_volume(way, &cluster::node(1 + n % 2))).collect();
            let (before, used) = (cluster::writes().len(), cpu_by_program());
            times[at].push(api.time_to_run(&yard.0, &objects));
            for (program, total) in
                cpu_by_program().into_iter().filter(|(program, _)| PROFILED.contains(&program.as_str()))
            {
                *profile[at].entry(program.clone()).or_default() +=
                    (total - used.get(&program).unwrap_or(&0.0)) / rounds as f64;
            }
            writes[at].push((cluster::writes().len() - before) as f64);
            if count > 1 {
                yard.0.delete("pods --all --grace-period=1");
            }
        }
        for (at, way) in ways.iter().enumerate().skip(1) {
            let how = if at == 1 { "placed at once".into() } else { format!("by class `{way}`") };
            compare(
                &format!("{count} with a volume {how}, applied → running"),
                median(&times[0]),
                median(&times[at]),
                "s",
            );
            for (program, seconds) in profile[at].iter().filter(|_| count > 1 && at == 1) {
                compare(&format!("CPU of {program} meanwhile"), profile[0][program], *seconds, "s");
            }
            if count == 1 && at < 3 {
                state(&format!("Berth's API writes for a volume {how}"), median(&writes[at]), "");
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
    let (plain, owner) = (Namespace { name: "kube-system".into() }, pod("owner").on("node1").cpu(200));
    plain.apply([owner.clone()]);
    let baseline = restarts(api, &plain, &owner);
    plain.delete("pod/owner");

    let (yard, owner) = (Yard::new("restart"), owner.reserved());
    let t = &yard.0;
    t.apply([owner.clone()]);
    t.all_ready("rsv", 1);
    t.apply([pod("filler").on("node1").cpu(cluster::free_cpu("node1"))]);
    t.running("filler");
    t.send("create", (0..100).map(|n| pod(&format!("rival-{n}")).on("node1").cpu(200))).ok();
    t.unschedulable("rival-99");
    let before = cluster::writes().len();
    let contended = restarts(api, t, &owner);
    compare("Owner's restart among 100 rivals, median", median(&baseline), median(&contended), "s");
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
