//! The freezer of a pod's cgroup, in version 1 or 2.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::storage::copy::not_yet;

/// The node's own.
const ROOT: &str = "/host/sys/fs/cgroup";
/// Below the root: a kubelet's own root perhaps, its pods, a class of service, and the pod.
const DEEPEST: usize = 5;

pub struct Freezer(PathBuf);

fn is_version_2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn subdirectories(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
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

impl Freezer {
    pub fn at(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// It fails with `CopyError::NotYet`, because a pod that is just starting or stopping has a mount and no cgroup.
    pub fn of_pod(uid: &str) -> io::Result<Self> {
        let root = if is_version_2() {
            ROOT.into()
        } else {
            Path::new(ROOT).join("freezer")
        };
        let absent = || not_yet(format!("the pod with UID {uid} has no cgroup to pause it by"));
        find(&root, uid).map(Self).ok_or_else(absent)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The IDs of the processes in it, and in the cgroups below it.
    pub fn processes(&self) -> BTreeSet<u32> {
        let listed = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        let own = listed.lines().filter_map(|line| line.parse().ok());
        own.chain(subdirectories(&self.0).flat_map(|dir| Self(dir).processes()))
            .collect()
    }

    pub fn set(&self, frozen: bool) -> io::Result<()> {
        let (file, [off, on]) = if is_version_2() {
            ("cgroup.freeze", ["0", "1"])
        } else {
            ("freezer.state", ["THAWED", "FROZEN"])
        };
        self.unless_gone(fs::write(self.0.join(file), if frozen { on } else { off }), ())
    }

    /// Ends a pause, unless the pod's lease has run out meanwhile.
    pub fn resume(&self) -> io::Result<()> {
        if super::watchdog::holds(&self.0) {
            return Ok(());
        }
        self.set(false)
    }

    /// Whether every process in it has stopped.
    pub fn is_frozen(&self) -> io::Result<bool> {
        if is_version_2() {
            self.has_line("cgroup.events", "frozen 1")
        } else {
            self.has_line("freezer.state", "FROZEN")
        }
    }

    /// Whether nobody has resumed it. A process that has just joined is stopped before it runs.
    pub fn is_set(&self) -> io::Result<bool> {
        self.has_line(
            if is_version_2() {
                "cgroup.freeze"
            } else {
                "freezer.self_freezing"
            },
            "1",
        )
    }

    fn has_line(&self, file: &str, wanted: &str) -> io::Result<bool> {
        self.unless_gone(
            fs::read_to_string(self.0.join(file)).map(|text| text.lines().any(|line| line == wanted)),
            true,
        )
    }

    /// A pod whose cgroup is gone has no process left.
    fn unless_gone<T>(&self, result: io::Result<T>, otherwise: T) -> io::Result<T> {
        if result.is_err() && !self.0.exists() {
            Ok(otherwise)
        } else {
            result
        }
    }
}

/// Takes this process out of its container's cgroups, where the runtime would kill it along with the agent.
pub fn leave_container() -> io::Result<()> {
    let join = |dir: &Path| fs::write(dir.join("cgroup.procs"), "0");
    if is_version_2() {
        let own = Path::new(ROOT).join("berth-pause");
        return fs::create_dir_all(&own).and_then(|()| join(&own));
    }
    subdirectories(Path::new(ROOT))
        .filter(|dir| dir.join("cgroup.procs").exists())
        .try_for_each(|dir| join(&dir))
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
