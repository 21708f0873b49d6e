//! Machine 9, which has a kernel of its own, and a store of each filesystem in a class of that name.

use super::*;

pub const MACHINE: u8 = 9;
pub const NODE: &str = "node9";
pub const FILESYSTEMS: [&str; 3] = ["xfs", "ext4", "btrfs"];
/// Those with project quotas.
pub const WITH_PROJECTS: [&str; 2] = ["xfs", "ext4"];

/// Installs Berth with its controller on machine 1, and boots the virtual machine.
pub fn start() {
    start_with_agents_on(&[NODE]);
}

/// Any other node has one store, of no class.
pub fn start_with_agents_on(nodes: &[&str]) {
    slow_down();
    let store = |class| json!({"path": format!("/mnt/{class}"), "class": class, "backend": "Quota", "nodeSelector": {HOSTNAME: NODE}});
    let plain = json!({"path": "/var/lib/berth", "keepFree": "0%", "nodeSelector": {HOSTNAME: "node1"}});
    let mut stores = FILESYSTEMS.map(store).to_vec();
    stores.extend(nodes.contains(&"node1").then_some(plain));
    let selector = if let [only] = nodes {
        json!({HOSTNAME: only})
    } else {
        json!({})
    };
    let values = json!({
        "usageInterval": "10s",
        "stores": stores,
        "controller": {"replicas": 1, "nodeSelector": {HOSTNAME: "node1"}},
        // The machine is always busy, so with its usual share of the cores the agent would miss its probes.
        "agent": {"nodeSelector": selector, "resources": {"requests": {"cpu": "1"}}},
    });
    release::installing("helm", values).words("--force-conflicts").ok();
    if on("true").attempt().is_err() {
        boot();
    }
    wait_until_serving();
}

pub fn boot() {
    cluster::boot(MACHINE, NODE);
}

pub fn wait_until_serving() {
    release::agent(NODE);
    release::system().until("stores", "has the machine's, Ready and with quotas", |list| {
        let serves = |store: &&Value| is_ready(store) && items(&store["status"]["backends"]).contains(&json!("Quota"));
        let own = items(&list["items"])
            .iter()
            .filter(|store| store["status"]["node"] == NODE);
        own.filter(serves).count() == FILESYSTEMS.len()
    });
}

pub fn on(script: &str) -> Run {
    cluster::on(MACHINE, script)
}

/// A volume on the store of a filesystem.
pub fn volume(name: &str, filesystem: &str, backend: &str, size: &str) -> Value {
    super::volume(name, size)
        .on(NODE)
        .spec(json!({"storeClass": filesystem, "backend": backend}))
}

/// A pod that has each claim at /v/NAME.
pub fn user<S: AsRef<str>>(name: &str, claims: &[S]) -> Value {
    let names = || claims.iter().map(AsRef::as_ref);
    let volumes: Vec<Value> = names()
        .map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}))
        .collect();
    let mounts: Vec<Value> = names()
        .map(|it| json!({"name": it, "mountPath": format!("/v/{it}")}))
        .collect();
    pod(name)
        .spec(json!({"volumes": volumes}))
        .container(json!({"volumeMounts": mounts}))
}

/// Where a bpv's directory is on the machine.
pub fn volume_dir(t: &Namespace, name: &str) -> String {
    let volume = t.until(&format!("bpv/{name}"), "has data", |it| {
        it["status"]["size"].is_string()
    });
    format!(
        "/mnt/{}/volumes/{}",
        text(&volume["spec"]["storeClass"]),
        id_of(&volume)
    )
}
