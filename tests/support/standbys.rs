//! Standbys, and a writer whose acknowledgements show two writers.

use super::*;

/// Each line has the pod's own word and the machines' shared clock. It is acknowledged, outside the volume, once it is synced.
const WITNESS: &str = "word=$(head -c 4 /dev/urandom | od -An -tx4); while :; do line=\"$word $(cut -d' ' -f1 /proc/uptime)\"; \
     echo $line >>/data/log || exit; sync /data/log; echo $line >>/data2/log; sleep 0.1; done";

pub fn protected(name: &str, size: &str, every: &str) -> Value {
    volume(name, size).spec(json!({"standby": {"every": every}, "onNodeLoss": "Standby"}))
}

/// Waits until a volume's standby can take over, on a node.
#[track_caller]
pub fn in_sync(t: &Namespace, claim: &str, node: &str) {
    within(240, &format!("{claim} has a standby on {node}"), || {
        let all = t.stored();
        let is_own = |it: &&Value| it["spec"]["owner"]["name"] == claim && it["status"]["phase"] == "Live";
        let status = all.iter().find(is_own).map_or(Value::Null, |it| it["status"].clone());
        let standby = &status["standby"];
        require(
            standby["reason"] == "InSync" && standby["node"] == node && status["leased"] == true,
            &status,
        )
    });
}

/// A StatefulSet of one pod, which tries a node first.
pub fn witness(t: &Namespace, claim: &str, node: &str) -> Value {
    let acknowledgements = json!({"hostPath": {"path": format!("/var/log/{}", t.name), "type": "DirectoryOrCreate"}});
    let writer = pod("db").mount(claim).mount_source(acknowledgements).script(WITNESS);
    stateful_set(&writer.spec(preferring(node)), 1)
}

/// The times of the writes that were acknowledged on a machine, whether or not that is up.
pub fn acknowledged(t: &Namespace, machine: u8) -> Vec<f64> {
    let log = std::fs::read_to_string(cluster::path(machine, &format!("/var/log/{}/log", t.name)));
    let log = log.unwrap_or_default();
    log.lines()
        .filter_map(|line| line.split(' ').nth(1)?.parse().ok())
        .collect()
}

pub fn uptime() -> f64 {
    let text = std::fs::read_to_string("/proc/uptime").unwrap();
    text.split(' ').next().unwrap().parse().unwrap()
}

/// Has a machine drop all that it sends to some addresses, or with `del` send it again.
pub fn drop_traffic(machine: u8, verb: &str, to: &str) {
    cluster::on(machine, &format!("ip rule {verb} to {to} blackhole")).ok();
}
