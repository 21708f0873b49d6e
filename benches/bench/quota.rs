//! What a Quota costs, against a hostPath and a Directory on the same filesystem.

use crate::client::Api;
use crate::disk::{self, Jobs};
use crate::pods;
use crate::support::*;

fn measure(api: &Api, node: &str, store_class: &str, rounds: usize) {
    let classes = ["Directory", "Quota"].map(|backend| {
        let name = format!("{store_class}-{}", backend.to_lowercase());
        release::system().apply([storage_class(
            &name,
            json!({"backend": backend, "storeClass": store_class}),
        )]);
        name
    });
    let [directory, quota] = classes.each_ref().map(String::as_str);
    disk::fio(
        node,
        &format!("/mnt/{store_class}/bare"),
        &[directory, quota],
        Jobs::Small,
    );
    pods::start_by_class(api, node, [directory, quota], rounds);
    kubectl("delete storageclass").arg(directory).arg(quota).ok();
}

pub fn native(api: &Api) {
    let store = disk::plug_in(1, 4, "mkfs.btrfs -qK");
    cluster::on(1, "btrfs quota enable /mnt/bay").ok();
    measure(api, "node1", "bay", 15);
    disk::unplug(1, &store);
}

/// XFS and ext4 on the virtual machine, since the host's kernel may have no project quotas.
pub fn emulated(api: &Api) {
    vm::start();
    release::helm(
        "helm",
        "upgrade berth charts/berth --reuse-values --set usageInterval=1m --wait --timeout 4m",
    )
    .ok();
    for filesystem in vm::WITH_PROJECTS {
        measure(api, vm::NODE, filesystem, 4);
    }
    cluster::power_off(vm::MACHINE);
    cluster::mend();
    crate::install();
}
