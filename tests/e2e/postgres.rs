//! PostgreSQL under load, on each backend, through all that can happen to it.

use crate::support::postgres::{self, Stop, database, load};
use crate::support::*;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

const CLASSES: [&str; 2] = ["berth", "berth-image"];

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_keeps_every_acknowledged_transaction() {
    let t = Scenario::alone("postgres");
    let machine = release::follower_machine();
    let (node, other) = (cluster::node(machine), cluster::node(cluster::other(machine)));
    let restrict = || {
        t.kubectl("label namespace")
            .arg(&t.name)
            .arg("pod-security.kubernetes.io/enforce=restricted")
            .ok()
    };
    restrict();
    kubectl("cordon").arg(&other).ok();
    t.apply(CLASSES.map(database));
    let pods = CLASSES.map(|class| format!("{class}-0"));
    for pod in &pods {
        t.running(pod);
        postgres::prepare(&t, pod);
    }
    t.all_ready("rsv", 2);
    kubectl("uncordon").arg(&other).ok();
    let crowd = t.another_namespace("crowd");
    crowd.apply([pod("filler").on(&node).cpu(cluster::free_cpu(&node))]);
    crowd.running("filler");
    crowd.apply((0..5).map(|n| pod(&format!("rival-{n}")).on(&node).cpu(150)));

    let (acknowledged, stop, namespace) = ([(); 2].map(|()| Mutex::default()), AtomicBool::new(false), &*t);
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        pods.iter()
            .zip(&acknowledged)
            .for_each(|(pod, noted)| drop(scope.spawn(|| load(namespace, pod, noted, &stop, 10))));
        let goes_on = || {
            for noted in &acknowledged {
                let count = noted.lock().unwrap().len();
                within(150, "more is committed", || {
                    require(noted.lock().unwrap().len() > count, count)
                });
            }
            pods.each_ref().map(|pod| t.running(pod))
        };
        let old = goes_on();
        for pod in &pods {
            t.patch(
                &format!("pvc/data-{pod}"),
                json!({"spec": {"resources": {"requests": {"storage": "384Mi"}}}}),
            );
        }
        let has_grown = |pod: &str| t.has(&format!("pvc/data-{pod}"), "/status/capacity/storage", "384Mi");
        has_grown(&pods[0]);
        if cluster::can_resize_in_use() {
            has_grown(&pods[1]);
        }
        release::kill(&release::agent(&node));
        goes_on();
        old.iter().for_each(|pod| t.assert_undisturbed(pod));
        t.kubectl("rollout restart statefulsets").ok();
        old.iter().for_each(|pod| assert_eq!(node_of(&t.successor(pod)), node));
        let old = goes_on();
        has_grown(&pods[1]);
        assert!(t.df(&pods[1], "/data").0 > 300);

        cluster::power_off(machine);
        cluster::boot(machine, &format!("renamed{machine}"));
        old.iter()
            .for_each(|pod| assert_eq!(node_of(&t.successor(pod)), format!("renamed{machine}")));
        goes_on();
    });

    t.delete(&format!("namespace/{}", t.name));
    t.berth("restore --yes").ok();
    restrict();
    t.apply(CLASSES.map(database));
    for (pod, noted) in pods.iter().zip(acknowledged) {
        t.running(pod);
        postgres::assert_whole(&t, pod, &noted.into_inner().unwrap());
    }
}
