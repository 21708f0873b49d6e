//! The real controller, API server and etcd, with simulated nodes, at two sizes.

use crate::client::Api;
use crate::figures::{Process, compare, median, metric};
use crate::simulated;
use crate::support::*;
use futures::{StreamExt, stream};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// For each node there are 10 volumes, 5 Reservations and 30 pods, 5 of them in Reservations.
const SIZES: [usize; 2] = [100, 1000];
const CHANGES: usize = 200;
/// The first of the figures are those that the plot shows.
const PLOTTED: usize = 5;

type Figures = Vec<(&'static str, f64, &'static str)>;

pub fn run(api: &Api) {
    let snapshot = cluster::dir().join("run/empty.db");
    cluster::command("snapshot").arg(&snapshot).ok();
    let [small, large] = SIZES.map(|nodes| {
        cluster::command("rewind").arg(&snapshot).ok();
        eventually("the API server is back", || kubectl("get stores").attempt());
        release::system().delete(&release::pods_query("controller"));
        release::wait_until_serving();
        ["scheduler", "controller-manager"].into_iter().for_each(|part| drop(cluster::command("stop").arg(part).ok()));
        let figures = measure(api, nodes);
        eprintln!("At {nodes} nodes: {figures:?}");
        figures
    });
    for ((measure, first, unit), (_, second, _)) in small.iter().zip(&large) {
        compare(&format!("{measure}: {} nodes, and {}", SIZES[0], SIZES[1]), *first, *second, unit);
    }
    std::fs::write(repo("target/growth.svg"), plot(&small, &large)).unwrap();
}

fn space(node: usize) -> String {
    format!("tenant-{}", node / 10)
}

fn stranger(name: &str, node: usize) -> Value {
    pod(name).cpu(100).spec(json!({"nodeName": format!("sim-{node}")}))
}

fn placed(name: &str, node: usize) -> Value {
    volume(name, "1Gi").on(&format!("sim-{node}"))
}

fn member(name: &str, reservation: &str) -> Value {
    pod(name).label(RESERVATION, reservation).cpu(500)
}

fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

async fn populate(api: &Api, nodes: usize) {
    stream::iter(0..nodes).for_each_concurrent(8, |n| simulated::add_node(api, n)).await;
    for name in (0..nodes).step_by(10).map(space).chain(["busy".into(), "probe".into()]) {
        api.create("", &object("v1", "Namespace", &name)).await;
        api.create(&name, &object("v1", "ServiceAccount", "default")).await;
    }
    let objects = (0..nodes).flat_map(|node| {
        let name = move |kind: &str, n: usize| format!("{kind}-{node}-{n}");
        let held = move |n: usize| {
            reservation(&name("r", n), json!({"cpu": "500m", "storage": "1Gi"}))
                .spec(json!({"nodeSelector": {"simulated": "yes"}}))
        };
        let reservations = (0..5).flat_map(move |n| [held(n), member(&name("m", n), &name("r", n))]);
        let rest = (0..10)
            .map(move |n| placed(&name("v", n), node))
            .chain((0..25).map(move |n| stranger(&name("s", n), node)));
        reservations.chain(rest).map(move |object| (space(node), object))
    });
    let in_use = |it: &Value| is_ready(it) && !it["status"]["consumers"].is_null();
    tokio::join!(
        api.create_all(objects),
        api.until("/apis/berth.dev/v1/persistentvolumes", nodes * 10, is_ready),
        api.until("/apis/berth.dev/v1/reservations", nodes * 5, in_use),
    );
}

fn measure(api: &Api, nodes: usize) -> Figures {
    let leader = release::leader();
    let heir = release::pods("controller").into_iter().find(|pod| name_of(pod) != name_of(&leader)).unwrap();
    let (process, mut figures) = (Process::of(&leader), Figures::new());
    let writes = |pod: &Value| metric(&release::metrics(pod), "berth_api_writes_total");
    let work = async {
        let (began, cpu) = (Instant::now(), process.cpu_seconds());
        populate(api, nodes).await;
        figures.push(("Time to converge", began.elapsed().as_secs_f64(), "s"));
        figures.push(("Controller's CPU until then", process.cpu_seconds() - cpu, "s"));
        figures.push(("Controller's peak memory", process.megabytes("VmHWM"), "MB"));
        sleep(Duration::from_secs(5)).await;
        changes(api, &process, &mut figures).await;
        guard(api, &leader, &mut figures).await;
        handovers(api, nodes, &mut figures).await;
        sleep(Duration::from_secs(3)).await;
        let before = writes(&leader);
        sleep(Duration::from_secs(10)).await;
        figures.push(("Writes in 10 s once settled", writes(&leader) - before, ""));
    };
    api.run(futures::future::select(std::pin::pin!(work), std::pin::pin!(simulated::run(api))));
    if nodes == SIZES[0] {
        throughput(api);
    }

    // A frozen leader is the slowest death: it neither resigns nor restarts.
    let (leader, heir) = if name_of(&release::leader()) == name_of(&leader) { (leader, heir) } else { (heir, leader) };
    let (before, began) = (writes(&heir), Instant::now());
    release::signal(&leader, "SIGSTOP");
    eventually("the other replica leads", || require(metric(&release::metrics(&heir), "berth_leader") == 1.0, ""));
    figures.push(("Leader frozen → the next one leads", began.elapsed().as_secs_f64(), "s"));
    std::thread::sleep(Duration::from_secs(10));
    figures.push(("The new leader's writes", writes(&heir) - before, ""));
    release::signal(&leader, "SIGCONT");
    figures
}

async fn changes(api: &Api, controller: &Process, figures: &mut Figures) {
    let cpu = controller.cpu_seconds();
    for n in 0..CHANGES {
        api.create("probe", &stranger(&format!("s-{n}"), n % 100)).await;
    }
    sleep(Duration::from_secs(1)).await;
    figures.push(("CPU for one more pod", (controller.cpu_seconds() - cpu) * 1e3 / CHANGES as f64, "ms"));
    let cpu = controller.cpu_seconds();
    api.create_all((0..CHANGES).map(|n| ("probe".into(), placed(&format!("v-{n}"), n % 100)))).await;
    api.until("/apis/berth.dev/v1/namespaces/probe/persistentvolumes", CHANGES, is_ready).await;
    figures.push(("CPU for one more volume", (controller.cpu_seconds() - cpu) * 1e3 / CHANGES as f64, "ms"));
}

/// The guard's own time, from its histogram, for strangers that are bound to nodes with Reservations.
async fn guard(api: &Api, leader: &Value, figures: &mut Figures) {
    let mut pods = Vec::new();
    for n in 0..500 {
        pods.push(api.create("probe", &pod(&format!("g-{n}")).cpu(10).spec(json!({"schedulerName": "none"}))).await);
    }
    let before = release::metrics(leader);
    for (n, pod) in pods.iter().enumerate() {
        simulated::bind(api, pod, &format!("sim-{}", n % 100)).await;
    }
    let after = release::metrics(leader);
    let rise = |series: &str| {
        let start = format!("berth_guard_duration_seconds_{series}");
        metric(&after, &start) - metric(&before, &start)
    };
    let count = rise("count{result=\"allowed\"");
    assert!(count >= pods.len() as f64, "the guard saw only {count} bindings");
    let within = |bound: &&str| rise(&format!("bucket{{le=\"{bound}\",result=\"allowed\"")) >= count * 0.99;
    let bound =
        ["0.00005", "0.0001", "0.00025", "0.0005", "0.001", "0.005", "0.025", "0.1", "0.6"].into_iter().find(within);
    figures.push(("Guard's time for an allowed binding, mean", rise("sum{result=\"allowed\"") * 1e3 / count, "ms"));
    figures.push((
        "Its p99 is at most",
        bound.map_or(f64::INFINITY, |bound| bound.parse::<f64>().unwrap() * 1e3),
        "ms",
    ));
}

async fn handovers(api: &Api, nodes: usize, figures: &mut Figures) {
    let times = async |prefix: &str| {
        let mut times = Vec::new();
        for n in 0..10 {
            times.push(
                api.time(&space(0), &[member(&format!("{prefix}-{n}"), &format!("r-{n}-0"))], is_bound).await * 1e3,
            );
        }
        median(&times)
    };
    figures.push(("A handover, created → bound", times("calm").await, "ms"));
    api.create_all((0..1000).map(|n| ("busy".into(), placed(&format!("v-{n}"), n % nodes)))).await;
    figures.push(("The same, just after another namespace made 1,000 volumes", times("busy").await, "ms"));
    api.until("/apis/berth.dev/v1/namespaces/busy/persistentvolumes", 1000, is_ready).await;
}

/// The real scheduler binds unrelated pods. For the baseline the controllers are frozen, and the webhooks skip the pods.
fn throughput(api: &Api) {
    const PODS: usize = 500;
    let rate = |namespace: &str, round: usize| {
        let waiting = |n: usize| {
            (
                namespace.to_owned(),
                pod(&format!("t-{round}-{n}"))
                    .label("round", &round.to_string())
                    .cpu(10)
                    .spec(json!({"nodeSelector": {"simulated": "yes"}})),
            )
        };
        api.run(api.create_all((0..PODS).map(waiting)));
        cluster::command("restart scheduler").ok();
        let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector=round%3D{round}");
        api.run(api.until(&path, 1, is_bound));
        let began = Instant::now();
        api.run(api.until(&path, PODS, is_bound));
        let rate = PODS as f64 / began.elapsed().as_secs_f64();
        cluster::command("stop scheduler").ok();
        rate
    };
    let (with, controllers) = (rate("probe", 0), release::pods("controller"));
    controllers.iter().for_each(|pod| release::signal(pod, "SIGSTOP"));
    let without = rate("kube-system", 1);
    controllers.iter().for_each(|pod| release::signal(pod, "SIGCONT"));
    compare("Scheduling of unrelated pods, on 100 nodes with Reservations", without, with, "pods/s");
    std::thread::sleep(Duration::from_secs(10));
}

fn plot(small: &Figures, large: &Figures) -> String {
    let x = |ratio: f64| 220.0 + ratio * 28.0;
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='200' font-family='sans-serif' font-size='13'>\n",
    );
    svg += &format!(
        "<rect width='640' height='200' fill='white'/>\n<text x='10' y='20'>Growth from {} to {} nodes</text>\n",
        SIZES[0], SIZES[1]
    );
    svg += &format!(
        "<path d='M{0} 28V190' stroke='#888' stroke-dasharray='4'/>\n<text x='{0}' y='20' text-anchor='middle'>linear (10x)</text>\n",
        x(10.0)
    );
    for (row, ((measure, first, _), (_, second, _))) in small.iter().zip(large).take(PLOTTED).enumerate() {
        let (y, ratio) = (40 + row * 30, second / first);
        svg += &format!(
            "<text x='10' y='{}'>{measure}</text><rect x='220' y='{y}' width='{:.0}' height='20' fill='#3b6ea5'/>",
            y + 15,
            x(ratio) - 220.0
        );
        svg += &format!("<text x='{:.0}' y='{}'>{ratio:.1}x</text>\n", x(ratio) + 6.0, y + 15);
    }
    svg + "</svg>\n"
}
