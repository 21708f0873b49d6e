//! A PostgreSQL server, a load for it, and the check that it lost nothing.

use super::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

const SERVER: &str = "export PGDATA=/data/pg; [ -e $PGDATA/ready ] || { rm -rf $PGDATA; initdb --no-sync -A trust; touch $PGDATA/ready; sync -f $PGDATA; }; \
                      rm -f $PGDATA/postmaster.pid; exec postgres -k /tmp -c shared_buffers=16MB -c max_wal_size=48MB -c min_wal_size=32MB";

/// A pod with its data on one claim and its WAL on another.
pub fn with_two_volumes(name: &str, data: &str, wal: &str) -> Value {
    let script = SERVER.replace("initdb", "initdb -X /data2/wal");
    server(name)
        .container(json!({"command": ["sh", "-ec", script]}))
        .mount(data)
        .mount(wal)
}

/// With the memory and the WAL that PostgreSQL takes by default.
pub fn full_sized(name: &str, claim: &str) -> Value {
    let script = SERVER.split(" -c shared_buffers").next().unwrap();
    server(name)
        .container(json!({"command": ["sh", "-ec", script]}))
        .mount(claim)
}

pub fn database(class: &str) -> Value {
    stateful_set_with_claims(&server(class).reserved().cpu(150), 1, class, "256Mi")
}

fn server(name: &str) -> Value {
    let container = json!({
        "image": "berth.test/postgres:1", "command": ["sh", "-ec", SERVER], "env": [{"name": "PGHOST", "value": "/tmp"}],
        "readinessProbe": {"exec": {"command": ["pg_isready"]}, "periodSeconds": 1, "timeoutSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let security = json!({"runAsNonRoot": true, "runAsUser": 999, "fsGroup": 999, "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"}});
    pod(name)
        .container(container)
        .spec(json!({"securityContext": security}))
}

/// Runs pgbench, and beside it commits numbered rows. A number is noted only once its commit has been acknowledged.
/// A batch that is given up after `patience` seconds runs on in the pod, so a healthy one must take less than that.
pub fn load(t: &Namespace, pod: &str, acknowledged: &Mutex<BTreeSet<u64>>, stop: &AtomicBool, patience: u64) {
    let first = acknowledged.lock().unwrap().last().map_or(0, |last| last / 100 + 1000);
    for batch in (first..).take_while(|_| !stop.load(Ordering::SeqCst)) {
        let rows = format!("seq {} {}", batch * 100, batch * 100 + 19);
        let script = format!(
            "pgbench -n -T 2 -R 50 >/dev/null & for n in $({rows}); do psql -qc \"insert into acks values ($n)\"; echo ack $n; done; wait"
        );
        let said = t.exec(pod, &script).limited(patience).printed();
        acknowledged.lock().unwrap().extend(
            said.lines()
                .filter_map(|line| line.strip_prefix("ack ")?.parse::<u64>().ok()),
        );
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}

/// Stops the load even if the test fails.
pub struct Stop<'a>(pub &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

pub fn prepare(t: &Namespace, pod: &str) {
    t.sh(pod, "pgbench -iq; psql -c 'create table acks (n bigint)'");
}

/// Every acknowledged row is there, and pgbench's balances match its history.
#[track_caller]
pub fn assert_whole(t: &Namespace, pod: &str, acknowledged: &BTreeSet<u64>) {
    let rows = t.sh(pod, "psql -Atc 'select n from acks'");
    let found: BTreeSet<u64> = rows.lines().map(|n| n.parse().unwrap()).collect();
    assert!(
        acknowledged.is_subset(&found),
        "{pod} lost {:?}",
        acknowledged.difference(&found)
    );
    let balance =
        "select (select sum(abalance) from pgbench_accounts) = sum(delta) and count(*) > 0 from pgbench_history";
    assert_eq!(t.sh(pod, &format!("psql -Atc '{balance}'")), "t");
}
