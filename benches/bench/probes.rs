//! What is measured on a simulated cluster once it has converged.

use crate::client::Api;
use crate::figures::{Process, median, metric, quantile};
use crate::population::{is_bound, member, placed, space, stranger};
use crate::simulated;
use crate::support::*;
use std::cell::Cell;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const CHANGES: usize = 200;

/// What was measured, the figure and its unit.
pub type Figures = Vec<(&'static str, f64, &'static str)>;

/// Most changes go to the first `probed` nodes.
pub fn run(api: &Api, nodes: usize, probed: usize, figures: &mut Figures) {
    let leader = release::leader();
    let process = Process::of(&leader);
    simulated::beside(api, async {
        process.settle().await;
        changes(api, &process, probed, figures).await;
        guard(api, &leader, probed, figures).await;
        handovers(api, nodes, figures).await;
        process.settle().await;
        scrapes(api, &leader, probed, figures).await;
        process.settle().await;
        let before = writes(&leader);
        sleep(Duration::from_secs(10)).await;
        figures.push(("Writes in 10 s once settled", writes(&leader) - before, ""));
    });
    assert_eq!(
        name_of(&release::leader()),
        name_of(&leader),
        "the leader lost its Lease under the load"
    );
    eprintln!("So far at {nodes} nodes: {figures:?}");
    fail_over(api, &release::leader(), figures);
    eprintln!("So far at {nodes} nodes: {figures:?}");
    restart_api_server(api, figures);
    let peak = |pod: &Value| Process::of(pod).megabytes("VmHWM");
    let highest = release::pods("controller").iter().map(peak).fold(0.0, f64::max);
    figures.push(("The highest peak of memory after all that", highest, "MB"));
}

pub fn wait_for_controllers() {
    within(1800, "both controllers are in step", || {
        let is_in_step = |pod: &Value| is_ready(pod) && release::try_fetch(pod, "readyz").is_ok();
        release::system().check(&release::pods_query("controller"), |list| {
            items(&list["items"]).iter().all(is_in_step)
        })
    });
}

pub fn writes(controller: &Value) -> f64 {
    metric(&release::metrics(controller), "berth_api_writes_total")
}

/// The time runs from when the API server says that it is ready.
fn restart_api_server(api: &Api, figures: &mut Figures) {
    cluster::command("api-stop").ok();
    let starting = cluster::command("api-start").start();
    let seconds = api.run(async {
        while api
            .call("GET", "/readyz", &Value::Null)
            .await
            .is_err_and(|error| !matches!(error, kube::Error::SerdeError(_)))
        {
            sleep(Duration::from_millis(20)).await;
        }
        let began = Instant::now();
        api.create("probe", &placed("after-restart", 0)).await;
        let path = "/apis/berth.dev/v1/namespaces/probe/persistentvolumes/after-restart";
        while !api
            .call("GET", path, &Value::Null)
            .await
            .is_ok_and(|it| it["status"].is_object())
        {
            sleep(Duration::from_millis(20)).await;
        }
        began.elapsed().as_secs_f64()
    });
    drop(starting);
    figures.push(("The API server is back → the next decision", seconds, "s"));
    wait_for_controllers();
    api.run(Process::of(&release::leader()).settle());
}

/// A frozen leader is the slowest death: it neither resigns nor restarts.
fn fail_over(api: &Api, leader: &Value, figures: &mut Figures) {
    let heir = release::pods("controller")
        .into_iter()
        .find(|pod| name_of(pod) != name_of(leader))
        .unwrap();
    let (before, began) = (writes(&heir), Instant::now());
    release::signal(leader, "SIGSTOP");
    eventually("the other replica leads", || {
        require(metric(&release::metrics(&heir), "berth_leader") == 1.0, "")
    });
    figures.push(("Leader frozen → the next one leads", began.elapsed().as_secs_f64(), "s"));
    release::signal(leader, "SIGCONT");
    let process = Process::of(&heir);
    api.run(process.settle());
    figures.push(("The new leader's writes", writes(&heir) - before, ""));
    figures.push(("Its peak memory", process.megabytes("VmHWM"), "MB"));
}

async fn changes(api: &Api, controller: &Process, nodes: usize, figures: &mut Figures) {
    let cpu = controller.cpu_seconds();
    for n in 0..CHANGES {
        api.create("probe", &stranger(&format!("s-{n}"), n % nodes)).await;
    }
    sleep(Duration::from_secs(1)).await;
    figures.push((
        "CPU for one more pod",
        (controller.cpu_seconds() - cpu) * 1e3 / CHANGES as f64,
        "ms",
    ));
    let cpu = controller.cpu_seconds();
    api.create_all((0..CHANGES).map(|n| ("probe".into(), placed(&format!("v-{n}"), n % nodes))))
        .await;
    api.until(
        "/apis/berth.dev/v1/namespaces/probe/persistentvolumes",
        CHANGES,
        is_ready,
    )
    .await;
    controller.settle().await;
    figures.push((
        "CPU for one more volume",
        (controller.cpu_seconds() - cpu) * 1e3 / CHANGES as f64,
        "ms",
    ));
}

async fn unscheduled(api: &Api, prefix: &str, count: usize) -> Vec<Value> {
    let mut pods = Vec::new();
    for n in 0..count {
        let left_alone = json!({"schedulerName": "none"});
        pods.push(
            api.create("probe", &pod(&format!("{prefix}-{n}")).cpu(10).spec(left_alone))
                .await,
        );
    }
    pods
}

/// Bindings one after the other, as the scheduler sees them, without and with scrapes that follow each other.
async fn scrapes(api: &Api, leader: &Value, nodes: usize, figures: &mut Figures) {
    let slowest = async |pods: Vec<Value>| {
        let mut slowest: f64 = 0.0;
        for (n, pod) in pods.iter().enumerate() {
            let began = Instant::now();
            simulated::bind(api, pod, &simulated::node(n % nodes)).await;
            slowest = slowest.max(began.elapsed().as_secs_f64() * 1e3);
        }
        slowest
    };
    let (calm, scraped) = (
        unscheduled(api, "calm", CHANGES).await,
        unscheduled(api, "scraped", CHANGES).await,
    );
    figures.push(("The slowest of 200 bindings", slowest(calm).await, "ms"));
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let leader = leader.clone();
    let scraper = std::thread::spawn(move || {
        while stopped.try_recv().is_err() {
            release::metrics(&leader);
        }
    });
    figures.push(("The same during scrapes of its metrics", slowest(scraped).await, "ms"));
    stop.send(()).unwrap();
    scraper.join().unwrap();
}

/// The guard's own time, from its histogram, for strangers that are bound to nodes with Reservations.
async fn guard(api: &Api, leader: &Value, nodes: usize, figures: &mut Figures) {
    let pods = unscheduled(api, "g", nodes * 10).await;
    let before = release::metrics(leader);
    for (n, pod) in pods.iter().enumerate() {
        simulated::bind(api, pod, &simulated::node(n % nodes)).await;
    }
    let after = release::metrics(leader);
    let rise = |series: &str| {
        let start = format!("berth_guard_duration_seconds_{series}");
        metric(&after, &start) - metric(&before, &start)
    };
    let count = rise("count{result=\"allowed\"");
    assert!(count >= pods.len() as f64, "the guard saw only {count} bindings");
    let within = |bound: &&str| rise(&format!("bucket{{le=\"{bound}\",result=\"allowed\"")) >= count * 0.99;
    let bound = [
        "0.00005", "0.0001", "0.00025", "0.0005", "0.001", "0.005", "0.025", "0.1", "0.6",
    ]
    .into_iter()
    .find(within);
    figures.push((
        "Guard's time for an allowed binding, mean",
        rise("sum{result=\"allowed\"") * 1e3 / count,
        "ms",
    ));
    figures.push((
        "Its p99 is at most",
        bound.map_or(f64::INFINITY, |bound| bound.parse::<f64>().unwrap() * 1e3),
        "ms",
    ));
}

async fn handovers(api: &Api, nodes: usize, figures: &mut Figures) {
    let handover = async |prefix: &str, n: usize| {
        let pod = member(&format!("{prefix}-{n}"), &format!("r-{}-{}", n % 10, n / 10 % 5));
        api.time(&space(0), &[pod], is_bound).await * 1e3
    };
    let mut times = Vec::new();
    for n in 0..10 {
        times.push(handover("calm", n).await);
    }
    figures.push(("A handover, created → bound", median(&times), "ms"));

    api.create_all((0..1000).map(|n| ("busy".into(), placed(&format!("v-{n}"), n % nodes))))
        .await;
    // One after the other, they would all fall into the burst's first seconds.
    let (mut times, mut plain) = (Vec::new(), Vec::new());
    let second = Duration::from_secs(1);
    let mut ticks = tokio::time::interval_at((Instant::now() + second).into(), second);
    let is_over = Cell::new(false);
    let each_second = async {
        for n in (0..).take_while(|_| !is_over.get()) {
            times.push(handover("busy", n).await);
            let began = Instant::now();
            for pod in unscheduled(api, &format!("plain-{n}"), 1).await {
                simulated::bind(api, &pod, &simulated::node(n % nodes)).await;
            }
            plain.push(began.elapsed().as_secs_f64() * 1e3);
            ticks.tick().await;
        }
    };
    let burst = async {
        api.until("/apis/berth.dev/v1/namespaces/busy/persistentvolumes", 1000, is_ready)
            .await;
        is_over.set(true);
    };
    tokio::join!(each_second, burst);
    figures.extend([
        (
            "The same while another namespace's 1,000 volumes are made",
            median(&times),
            "ms",
        ),
        ("The slowest of those", quantile(&times, 1.0), "ms"),
        ("A pod with no Reservation meanwhile", median(&plain), "ms"),
        ("The slowest of those pods", quantile(&plain, 1.0), "ms"),
    ]);
}
