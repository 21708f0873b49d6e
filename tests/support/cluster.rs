//! The test cluster's machines and disks. Machine M is the node `nodeM` unless a test renames it.

use super::json::{condition, items, millis, name_of};
use super::run::{Run, kubectl, repo};
use super::wait::{eventually, require};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

pub const MACHINES: [u8; 2] = [1, 2];

/// The cluster's state directory. The tests delete CRDs and kill nodes, so any other cluster is refused.
pub fn dir() -> &'static Path {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(|| {
        let dir = PathBuf::from(env::var_os("BERTH_CLUSTER_DIR").unwrap_or_default());
        let config = PathBuf::from(env::var_os("KUBECONFIG").unwrap_or_default());
        assert!(
            dir.is_absolute() && dir.join("made-by-berth-test-cluster").is_file() && config == dir.join("admin.conf"),
            "this runs only on Berth's test cluster: use `make test-e2e`, or `eval \"$(tests/cluster/cluster env)\"`"
        );
        dir
    })
}

pub fn command(words: &str) -> Run {
    Run::new(repo("tests/cluster/cluster")).words(words)
}

/// Runs a shell script inside a machine.
pub fn on(machine: u8, script: &str) -> Run {
    command(&format!("on {machine} sh -ec")).arg(script)
}

pub fn power_off(machine: u8) {
    command(&format!("poweroff {machine}")).ok();
}

pub fn boot(machine: u8, node: &str) {
    command(&format!("boot {machine} {node}")).ok();
}

pub fn node(machine: u8) -> String {
    format!("node{machine}")
}

/// A node's name ends with its machine's number, also after a rename.
pub fn machine(node: &str) -> u8 {
    node[node.len() - 1..].parse().unwrap()
}

pub fn other(machine: u8) -> u8 {
    3 - machine
}

/// Where a path under a machine's /var/lib or /mnt is on the host.
pub fn path(machine: u8, path: &str) -> PathBuf {
    dir().join(format!("machines/{machine}{path}"))
}

/// Where a volume's directory is on the host, if it is in a machine's default store.
pub fn volume_dir(node: &str, volume_id: &str) -> PathBuf {
    path(machine(node), &format!("/var/lib/berth/volumes/{volume_id}"))
}

/// The kernel grows a mounted ext4 only for a process with CAP_SYS_RESOURCE, which some machines give to none.
pub fn can_resize_in_use() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let bounds = status.lines().find_map(|line| line.strip_prefix("CapBnd:")).unwrap();
    u64::from_str_radix(bounds.trim(), 16).unwrap() & 1 << 24 != 0
}

/// The loop devices and a machine's mounts that refer to a volume.
pub fn attachments(machine: u8, volume_id: &str) -> String {
    let script =
        format!("cat /proc/self/mountinfo /sys/block/loop*/loop/backing_file 2>/dev/null | grep {volume_id} || true");
    on(machine, &script).ok()
}

/// The API writes that Berth has made so far, but for the leader's Lease.
pub fn writes() -> Vec<String> {
    let log = fs::read_to_string(dir().join("log/audit.log")).unwrap();
    let ours = log
        .lines()
        .filter(|line| line.contains("system:serviceaccount:berth-system:berth-") && !line.contains("/berth-leader"));
    let entries = ours.filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    entries
        .map(|entry| {
            format!(
                "{} {} {}",
                entry["verb"], entry["requestURI"], entry["responseStatus"]["code"]
            )
        })
        .collect()
}

/// Whether a store on any machine has anything left of a volume.
pub fn has_on_disk(volume_id: &str) -> bool {
    MACHINES.into_iter().any(|machine| {
        ["/var/lib/berth", "/mnt/small"].into_iter().any(|store| {
            ["volumes", "staging", "trash"].into_iter().any(|part| {
                let entries = fs::read_dir(path(machine, store).join(part))
                    .into_iter()
                    .flatten()
                    .flatten();
                entries
                    .map(|entry| entry.file_name())
                    .any(|name| name.to_string_lossy().contains(volume_id))
            })
        })
    })
}

#[track_caller]
pub fn wait_until_erased(volume_id: &str) {
    eventually(&format!("{volume_id} is erased"), || {
        require(!has_on_disk(volume_id), "it is still on disk")?;
        let left = kubectl("get storedvolume --ignore-not-found")
            .arg(volume_id)
            .attempt()?;
        require(left.is_empty(), &left)
    });
}

/// The CPU that no pod on a node requests, in thousandths.
pub fn free_cpu(node: &str) -> u64 {
    let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let pods = kubectl("get pods -A --field-selector").arg(selector).json();
    let containers = items(&pods["items"])
        .iter()
        .flat_map(|pod| items(&pod["spec"]["containers"]));
    let requested: u64 = containers
        .map(|container| millis(&container["resources"]["requests"]["cpu"]))
        .sum();
    millis(&kubectl("get node").arg(node).json()["status"]["allocatable"]["cpu"]) - requested
}

/// Brings back the API server and both machines, connected, schedulable and under their own names.
pub fn mend() {
    command("api-start").ok();
    for machine in MACHINES {
        let name = on(machine, "cat /proc/sys/kernel/hostname")
            .attempt()
            .unwrap_or_default();
        if name.trim() == node(machine) {
            command(&format!("heal {machine}")).ok();
        } else {
            power_off(machine);
            boot(machine, &node(machine));
        }
    }
    for found in items(&kubectl("get nodes").json()["items"]) {
        let name = name_of(found);
        if !MACHINES.map(node).contains(&name) {
            kubectl("delete node").arg(&name).ok();
            // Kubernetes takes a minute to collect them.
            kubectl(&format!("delete pods -A --force --field-selector spec.nodeName={name}")).ok();
        } else if !items(&found["spec"]["taints"]).is_empty() || found["spec"]["unschedulable"] == true {
            let open = r#"{"spec": {"taints": null, "unschedulable": null}}"#;
            kubectl("patch node --type merge").arg(&name).arg("-p").arg(open).ok();
        }
    }
    eventually("both nodes are Ready and untainted", || {
        let nodes = kubectl("get nodes").json();
        items(&nodes["items"]).iter().try_for_each(|node| {
            let ready = condition(node, "Ready");
            let taints = &node["spec"]["taints"];
            require(
                ready["status"] == "True" && items(taints).is_empty(),
                format!("{ready} {taints}"),
            )
        })
    });
}
