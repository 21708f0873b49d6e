//! A node is emptied with one command, under a database that goes on committing.

use crate::support::moves::*;
use crate::support::postgres::{self, Stop, database, load};
use crate::support::*;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_under_pgbench_moves_there_and_back_and_three_replicas_are_drained_under_a_budget() {
    let t = Scenario::alone("drain");
    t.afterwards(|| drop(berth("uncordon node1 --yes").ok()));
    let pods = ["berth-0", "berth-1", "berth-2"];
    kubectl("cordon node2").ok();
    t.apply([
        database("berth").spec(json!({"replicas": 3})),
        budget("berth").spec(json!({"minAvailable": 2})),
    ]);
    for pod in pods {
        t.running(pod);
        postgres::prepare(&t, pod);
    }
    kubectl("uncordon node2").ok();
    t.apply([volume("idle", "8Mi"), pod("once").on("node1").mount("idle")]);
    t.fill("once");
    t.berth("snapshot idle --name kept").ok();
    t.berth("snapshot idle --name deleted").ok();
    t.delete("pod/once bsnap/deleted");

    let (acknowledged, stop, namespace) = (pods.map(|_| Mutex::default()), AtomicBool::new(false), &*t);
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        for (pod, noted) in pods.iter().zip(&acknowledged) {
            scope.spawn(|| load(namespace, pod, noted, &stop, 10));
        }
        let goes_on = |at: usize, node: &str| {
            let count = acknowledged[at].lock().unwrap().len();
            t.until(&format!("pod/{}", pods[at]), "runs on its node", |it| {
                is_ready(it) && node_of(it) == node
            });
            eventually("more is committed", || {
                require(acknowledged[at].lock().unwrap().len() > count + 20, count)
            });
        };
        goes_on(0, "node1");
        for node in ["node2", "node1"] {
            t.apply([move_of(node, &["data-berth-0"]).spec(to_node(node))]);
            done(&t, node);
            goes_on(0, node);
        }

        let plan = berth("drain node1 --dry-run").ok();
        assert_says(&plan, "(node2:/var/lib/berth); evict berth-1");
        assert_says(&plan, "/kept, 8Mi, Live, on node1)");
        assert_says(
            &plan,
            "/deleted, 8Mi, Released, on node1) where it is, so that the disk is not safe to remove",
        );
        let drain = scope.spawn(|| berth("drain node1 --yes").attempt());
        while !drain.is_finished() {
            let is_up = |pod: &&Value| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null();
            let all = t.list("pods -l app=berth");
            assert!(all.iter().filter(is_up).count() >= 2, "the budget was broken: {all:?}");
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        assert_says(
            &drain.join().unwrap().unwrap_err(),
            "is NOT safe to remove. It has released data: 1",
        );
        (0..3).for_each(|at| goes_on(at, "node2"));
    });
    for (pod, noted) in pods.iter().zip(acknowledged) {
        postgres::assert_whole(&t, pod, &noted.into_inner().unwrap());
    }
    assert!(t.all_ready("rsv", 3).iter().all(|it| it["status"]["node"] == "node2"));

    t.has("bsnap/kept", "/status/node", "node2");
    t.berth("restore snapshot/deleted --yes").ok();
    let said = eventually("the node is empty", || berth("drain node1 --yes").attempt());
    assert_says(
        &said,
        "(node1:/var/lib/berth) is safe to remove. Old copies of what has moved on it: 7",
    );
    berth("uncordon node1 --yes").ok();
    t.gone("moves -l berth.dev/drain");
}
