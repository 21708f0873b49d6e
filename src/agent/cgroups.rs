//! Finds a pod's cgroup, in version 1 or 2 and under either cgroup driver.

use std::fs;
use std::path::{Path, PathBuf};

/// The node's own.
pub const ROOT: &str = "/host/sys/fs/cgroup";
/// Below the root: a kubelet's own root perhaps, its pods, a class of service, and the pod.
const DEEPEST: usize = 5;

pub fn is_version_2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

pub fn subdirectories(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// The kubelet names it `podUID`, or under systemd `kubepods-burstable-podUID.slice` with underscores in the UID. The
/// nearest to the root counts, since a pod may make cgroups of any name inside its own.
fn find(root: &Path, uid: &str) -> Option<PathBuf> {
    let (plain, slice) = (format!("pod{uid}"), format!("-pod{}.slice", uid.replace('-', "_")));
    let is_the_pods = |dir: &&PathBuf| {
        dir.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name == plain || name.ends_with(&slice))
    };
    let mut level = vec![root.to_owned()];
    for _ in 0..DEEPEST {
        level = level.iter().flat_map(|dir| subdirectories(dir)).collect();
        if let Some(found) = level.iter().find(is_the_pods) {
            return Some(found.clone());
        }
    }
    None
}

/// Version 1 has a tree for each controller.
pub fn of_pod(controller: &str, uid: &str) -> Option<PathBuf> {
    let tree = if is_version_2() { "" } else { controller };
    find(&Path::new(ROOT).join(tree), uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_under_either_driver_and_not_in_a_cgroup_that_another_pod_has_named_after_it() {
        let root = tempfile::tempdir().unwrap();
        let slice = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podc_d.slice";
        for dir in [
            "kubepods/besteffort/poda-b",
            "kubepods/podother/container/poda-b",
            slice,
        ] {
            fs::create_dir_all(root.path().join(dir)).unwrap();
        }
        assert_eq!(
            find(root.path(), "a-b"),
            Some(root.path().join("kubepods/besteffort/poda-b"))
        );
        assert_eq!(find(root.path(), "c-d"), Some(root.path().join(slice)));
        assert_eq!(find(root.path(), "a"), None);
    }
}
