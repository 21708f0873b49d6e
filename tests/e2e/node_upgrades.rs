//! Managed upgrades, which destroy each node with its disks as soon as its drain ends.

use crate::support::standbys::{acknowledged, in_sync, protected, uptime, witness};
use crate::support::*;

fn drain(machine: u8, seconds: u32) -> Run {
    kubectl(&format!("drain --ignore-daemonsets --timeout {seconds}s"))
        .arg(cluster::node(machine))
        .limited(u64::from(seconds) + 10)
}

/// The machine comes back with a blank disk.
fn replace(t: &Scenario, machine: u8) {
    let node = cluster::node(machine);
    cluster::power_off(machine);
    kubectl("delete node").arg(&node).ok();
    cluster::boot(machine, &node);
    Disk::new(t, "256M").start(machine);
}

#[test]
fn an_upgrade_that_closes_all_nodes_and_then_replaces_each_loses_no_write_and_no_idle_volume() {
    let t = Scenario::alone("upgrade-nodes");
    for machine in cluster::MACHINES {
        Disk::new(&t, "256M").start(machine);
    }
    let by_hand = json!({"storeClass": "bay", "onNodeLoss": "Wait"});
    let own = |name: &str| protected(name, "16Mi", "1h").spec(by_hand.clone());
    t.apply([own("data"), witness(&t, "data", "node1")]);
    let pod = t.running("db-0");
    let first = cluster::machine(&node_of(&pod));
    let (second, reader) = (cluster::other(first), crate::support::pod("once").mount("idle"));
    t.apply([own("idle"), reader.clone().spec(preferring(&node_of(&pod)))]);
    assert_eq!(node_of(&t.running("once")), node_of(&pod));
    ["data", "idle"]
        .iter()
        .for_each(|claim| in_sync(&t, claim, &cluster::node(second)));
    // No round is due before the upgrade.
    let sum = t.fill("once");
    t.delete("pod/once");

    kubectl("cordon node1 node2").ok();
    let lock_only = "--pod-selector app.kubernetes.io/component=drain-lock";
    for machine in [first, second] {
        drain(machine, 3).words(lock_only).refused("(2 to go)");
    }
    assert_says(
        &berth("doctor").printed(),
        &format!("waits for {}/idle: its standby is here", t.name),
    );
    assert_says(&t.berth("why data").printed(), "waits for data: it needs a standby");
    kubectl("uncordon").arg(cluster::node(second)).ok();

    drain(first, 120).ok();
    let last = *acknowledged(&t, first).last().unwrap();
    kubectl("cordon").arg(cluster::node(second)).ok();
    drain(second, 3).words(lock_only).refused("(2 to go)");
    replace(&t, first);
    drain(second, 180).ok();
    let later = acknowledged(&t, second).last().copied();
    replace(&t, second);

    eventually("the pod writes again", || {
        let since = uptime() - acknowledged(&t, first).last().unwrap();
        require(since < 2.0, since)
    });
    let log = t.sh("db-0", "cat /data/log");
    for time in later.into_iter().chain([last]) {
        assert_says(&log, &format!(" {time:.2}\n"));
    }
    t.apply([reader]);
    assert_eq!(t.checksum("once"), sum);
    assert_eq!(t.list("restores"), [Value::Null; 0]);
}
