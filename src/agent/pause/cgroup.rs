//! The freezer of a pod's cgroup, in version 1 or 2.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::agent::cgroups::{self, ROOT, is_version_2, subdirectories};
use crate::storage::copy::not_yet;

pub struct Freezer(PathBuf);

impl Freezer {
    pub fn at(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// It fails with `CopyError::NotYet`, because a pod that is just starting or stopping has a mount and no cgroup.
    pub fn of_pod(uid: &str) -> io::Result<Self> {
        let absent = || not_yet(format!("the pod with UID {uid} has no cgroup to pause it by"));
        cgroups::of_pod("freezer", uid).map(Self).ok_or_else(absent)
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
