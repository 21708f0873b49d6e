//! The real controller, API server and etcd, with simulated nodes.

use crate::client::Api;
use crate::figures::{Process, Profile, compare, metric, state};
use crate::multiply::{BLOCK, multiply};
use crate::probes::{self, Figures, writes};
use crate::support::*;
use crate::{mass_failover, plot, population, simulated};
use std::time::Instant;

/// The first of the figures are those that the plot shows.
const PLOTTED: usize = 6;

pub fn run(api: &Api, nodes: usize) {
    let [(small, small_profile), (large, large_profile)] = [nodes, nodes * 10].map(|size| {
        population::clear();
        let measured = measure(api, size, nodes);
        eprintln!("At {size} nodes: {:?}", measured.0);
        measured
    });
    println!("| | {nodes} nodes | {} nodes | |", nodes * 10);
    for ((measure, first, unit), (_, second, _)) in small.iter().zip(&large) {
        compare(measure, *first, *second, unit);
    }
    mass_failover::run(api, nodes);
    small_profile.compare(&large_profile, "until it had converged", 1.0, "s");
    let growth = small
        .iter()
        .zip(&large)
        .take(PLOTTED)
        .map(|(first, second)| (first.0, second.1 / first.1));
    std::fs::write(
        repo("target/growth.svg"),
        plot::growth(nodes, &growth.collect::<Vec<_>>()),
    )
    .unwrap();
}

/// Later changes are spread over the first `probed` nodes at both sizes, so that each node has the same to count.
fn measure(api: &Api, nodes: usize, probed: usize) -> (Figures, Profile) {
    let leader = release::leader();
    let (process, mut figures, mut profile) = (Process::of(&leader), Figures::new(), Profile::default());
    let (began, cpu, before) = (Instant::now(), process.cpu_seconds(), writes(&leader));
    profile.record(|| simulated::beside(api, population::populate(api, nodes, true)));
    figures.push(("Time to converge", began.elapsed().as_secs_f64(), "s"));
    figures.push(("Controller's CPU until then", process.cpu_seconds() - cpu, "s"));
    figures.push(("Controller's peak memory", process.megabytes("VmHWM"), "MB"));
    let written = writes(&leader) - before;
    probes::run(api, nodes, probed, &mut figures);
    figures.push(("Writes until it had converged", written, ""));
    (figures, profile)
}

/// One cluster that is too large to be built object by object. The controllers start when it is all there.
pub fn largest(api: &Api, nodes: usize) {
    population::clear();
    simulated::beside(api, async {
        population::populate(api, BLOCK, false).await;
        Process::of(&release::leader()).settle().await;
    });
    let controllers = release::pods("controller");
    cluster::command("api-stop").ok();
    controllers.iter().for_each(|pod| release::signal(pod, "SIGKILL"));
    multiply(nodes);

    println!("| | | {nodes} nodes | |");
    let mut figures = Figures::new();
    measure_start(api, &mut figures);
    let reported = release::metrics(&release::leader());
    for (series, each) in [("volumes{reason=\"Bound\"", 10), ("reservations{reason=\"Held\"", 5)] {
        assert_eq!(metric(&reported, &format!("berth_{series}")), (nodes * each) as f64);
    }
    probes::run(api, nodes, BLOCK, &mut figures);
    for (measure, figure, unit) in figures {
        state(measure, figure, unit);
    }
}

fn measure_start(api: &Api, figures: &mut Figures) {
    let began = Instant::now();
    // The command may give up before the API server has read so much.
    let _ = cluster::command("api-start").attempt();
    probes::wait_for_controllers();
    figures.push((
        "The API server starts → both replicas are Ready",
        began.elapsed().as_secs_f64(),
        "s",
    ));
    let leader = release::leader();
    let process = Process::of(&leader);
    api.run(process.settle());
    figures.push(("The leader's CPU until it has settled", process.cpu_seconds(), "s"));
    figures.push(("Its peak memory", process.megabytes("VmHWM"), "MB"));
    figures.push(("Its writes", writes(&leader), ""));
    eprintln!("So far: {figures:?}");
}

/// What the leader spends on each of many Reservations that share two nodes.
pub fn crowded(api: &Api) {
    let [few, many] = [30, 300].map(|count| {
        population::clear();
        let (process, mut cpu) = (Process::of(&release::leader()), 0.0);
        simulated::beside(api, async {
            for n in 0..2 {
                simulated::add_node(api, n).await;
                let room = json!({"status": {"capacity": {"pods": "500"}, "allocatable": {"pods": "500"}}});
                api.call("PATCH", &format!("/api/v1/nodes/{}/status", simulated::node(n)), &room)
                    .await
                    .unwrap();
            }
            process.settle().await;
            let before = process.cpu_seconds();
            let held = |n: usize| {
                reservation(&format!("r-{n}"), json!({"cpu": "10m"}))
                    .spec(json!({"nodeSelector": {"simulated": "yes"}}))
            };
            api.create_all((0..count).map(|n| ("default".into(), held(n)))).await;
            api.until("/apis/berth.dev/v1/namespaces/default/reservations", count, is_ready)
                .await;
            process.settle().await;
            cpu = process.cpu_seconds() - before;
        });
        cpu * 1e3 / count as f64
    });
    compare(
        "The leader's CPU for each of 30 Reservations on two nodes, and of 300",
        few,
        many,
        "ms",
    );
}
