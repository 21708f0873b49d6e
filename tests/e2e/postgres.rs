//! PostgreSQL under load, on each backend, through all that can happen to it.

use crate::support::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

const CLASSES: [&str; 2] = ["berth", "berth-image"];

const SERVER: &str = "export PGDATA=/data/pg; [ -e $PGDATA/ready ] || { rm -rf $PGDATA; initdb --no-sync -A trust; touch $PGDATA/ready; sync -f $PGDATA; }; \
                      rm -f $PGDATA/postmaster.pid; exec postgres -k /tmp -c shared_buffers=16MB -c max_wal_size=48MB -c min_wal_size=32MB";

fn database(class: &str) -> Value {
    let container = json!({
        "image": "berth.test/postgres:1", "command": ["sh", "-ec", SERVER], "env": [{"name": "PGHOST", "value": "/tmp"}],
        "readinessProbe": {"exec": {"command": ["pg_isready"]}, "periodSeconds": 1, "timeoutSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let security = json!({"runAsNonRoot": true, "runAsUser": 999, "fsGroup": 999, "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"}});
    let server = pod(class)
        .reserved()
        .cpu(150)
        .container(container)
        .spec(json!({"securityContext": security}));
    stateful_set_with_claims(&server, 1, class, "256Mi")
}

/// Runs pgbench, and beside it commits numbered rows. A number is noted only once its commit has been acknowledged.
fn load(t: &Namespace, pod: &str, acknowledged: &Mutex<BTreeSet<u64>>, stop: &AtomicBool) {
    for batch in (0u64..).take_while(|_| !stop.load(Ordering::SeqCst)) {
        let rows = format!("seq {} {}", batch * 100, batch * 100 + 19);
        let script = format!(
            "pgbench -n -T 2 -R 50 >/dev/null & for n in $({rows}); do psql -qc \"insert into acks values ($n)\"; echo ack $n; done; wait"
        );
        let said = t.exec(pod, &script).limited(10).printed();
        acknowledged.lock().unwrap().extend(
            said.lines()
                .filter_map(|line| line.strip_prefix("ack ")?.parse::<u64>().ok()),
        );
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}

/// Stops the load even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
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
        t.sh(pod, "pgbench -iq; psql -c 'create table acks (n bigint)'");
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
            .for_each(|(pod, noted)| drop(scope.spawn(|| load(namespace, pod, noted, &stop))));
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
        assert!(
            t.sh(&pods[1], "df -m /data | tail -1")
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
                > 300
        );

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
        let found: BTreeSet<u64> = t
            .sh(pod, "psql -Atc 'select n from acks'")
            .lines()
            .map(|n| n.parse().unwrap())
            .collect();
        let noted = noted.into_inner().unwrap();
        assert!(noted.is_subset(&found), "{pod} lost {:?}", noted.difference(&found));
        let balance =
            "select (select sum(abalance) from pgbench_accounts) = sum(delta) and count(*) > 0 from pgbench_history";
        assert_eq!(t.sh(pod, &format!("psql -Atc '{balance}'")), "t");
    }
}
