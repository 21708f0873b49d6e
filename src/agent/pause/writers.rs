//! The pods that can write to some volumes, and whether pausing their cgroups stops all their processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Pause;
use super::cgroup::Freezer;
use crate::agent::csi::mounters::{is_view_or_sub_path, pod_uid};
use crate::agent::{Agent, host_paths};
use crate::cache::Name;
use crate::cache::object::items;
use crate::storage::backend::VolumeData;
use crate::storage::copy::not_yet;
use crate::storage::linux::mountinfo::{self, Mount};
use crate::types::{Delay, VolumeId};

/// A process that a runtime is just starting is outside its cgroup for a moment, and a pod's status lags its end.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// The caller holds the volumes' locks, so no pod comes or goes.
pub struct Writers<'a> {
    agent: &'a Agent,
    /// By UID, each with its name if that is known.
    pods: BTreeMap<String, Option<Name>>,
    /// The kubelet's mounts of the volumes' files.
    mounts: Vec<Mount>,
}

/// The kubelet's mount points through which pods can write to a volume, each with its pod's UID.
pub fn writing_mounts(agent: &Agent, volume: &VolumeData) -> io::Result<Vec<(String, PathBuf)>> {
    let kubelet_dir = Path::new(&agent.settings.kubelet_dir);
    let points = volume.mount_points()?.into_iter();
    let own = points.filter(|point| !is_view_or_sub_path(point));
    Ok(own
        .filter_map(|point| Some((pod_uid(kubelet_dir, &point)?, point)))
        .collect())
}

impl<'a> Writers<'a> {
    /// Fails if a pause would leave any of their processes running.
    pub fn of(agent: &'a Agent, volumes: &[VolumeData]) -> io::Result<Self> {
        let (mut pods, mut points) = (BTreeMap::new(), BTreeSet::new());
        for volume in volumes {
            for (uid, point) in writing_mounts(agent, volume)? {
                let name = agent.mounters(volume.id).name_of(&uid);
                pods.insert(
                    uid,
                    name.map(|name| Name::new(&volume.attributes.owner.namespace, &name)),
                );
                points.insert(point);
            }
        }
        let mut mounts = mountinfo::table()?;
        mounts.retain(|mount| points.contains(&mount.point) && mount.is_kubelets());
        let writers = Self { agent, pods, mounts };
        writers.ensure_contained().map(|()| writers)
    }

    /// Their directories in `/proc`.
    pub fn processes(&self) -> Vec<PathBuf> {
        let freezers = self.pods.keys().filter_map(|uid| Freezer::of_pod(uid).ok());
        let ids = freezers.flat_map(|freezer| freezer.processes());
        ids.map(|id| host_paths::processes().join(id.to_string())).collect()
    }

    /// Runs `work` while they stand still, and returns for how long they did. `work` gets a check that fails once they run
    /// again. All the tries of one copy share the limit. Only a failure with `WouldBlock` has paused nobody.
    pub fn while_paused(
        &self,
        copy: &VolumeId,
        limit: Delay,
        work: impl FnOnce(&dyn Fn() -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<Duration> {
        let Delay::Seconds(limit) = limit else {
            return Err(io::Error::other("its pause has no limit"));
        };
        let pods = self.pods.keys().cloned().collect();
        let pause: Pause = self.agent.pauser.pause(copy, pods, Duration::from_secs(limit))?;
        work(&pause.watch())?;
        let paused = pause.end()?;
        // A container may have started meanwhile.
        self.ensure_contained().map_err(io::Error::other).map(|()| paused)
    }

    fn ensure_contained(&self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            match self.escape()? {
                None => return Ok(()),
                Some(why) if began.elapsed() > PATIENCE => {
                    return Err(io::Error::other(format!(
                        "its pods cannot be paused: {why}. That is so under a sandbox such as Kata or gVisor, or if the \
                         kubelet and the container runtime have different cgroup drivers; stop the pods first"
                    )));
                }
                Some(_) => std::thread::sleep(POLL),
            }
        }
    }

    /// What a pause would leave running, if anything.
    fn escape(&self) -> io::Result<Option<String>> {
        // In this order, so that a process that was forked in between is not taken for one outside.
        let with_access = self.processes_with_access()?;
        let mut contained: BTreeSet<u32> = BTreeSet::new();
        for (uid, name) in &self.pods {
            let own = Freezer::of_pod(uid)
                .map(|freezer| freezer.processes())
                .unwrap_or_default();
            if own.is_empty()
                && let Some(name) = name
                && self.is_running(uid, name)?
            {
                return Ok(Some(format!(
                    "pod {} runs, and no process is in its cgroup",
                    name.name()
                )));
            }
            contained.extend(own);
        }
        let is_outside = |process: &&PathBuf| {
            let id = process.file_name().and_then(|id| id.to_str()?.parse().ok());
            let is_alive = || process.join("ns/mnt").read_link().is_ok();
            id.is_some_and(|id: u32| !contained.contains(&id)) && is_alive()
        };
        Ok(with_access.iter().find(is_outside).map(|process| {
            let command = std::fs::read_to_string(process.join("comm")).unwrap_or_default();
            format!(
                "the process {:?} can write to the volume, and is in none of their cgroups",
                command.trim_end()
            )
        }))
    }

    /// Those in a container that has the volumes' files mounted for writing.
    fn processes_with_access(&self) -> io::Result<Vec<PathBuf>> {
        if self.mounts.is_empty() {
            return Ok(Vec::new());
        }
        let gives_access = |mount: &Mount| {
            let is_part_of = |own: &Mount| mount.device == own.device && mount.root.starts_with(&own.root);
            !mount.read_only && !mount.is_kubelets() && self.mounts.iter().any(is_part_of)
        };
        mountinfo::processes_with(&host_paths::processes(), gives_access)
    }

    fn is_running(&self, uid: &str, name: &Name) -> io::Result<bool> {
        let found = self.agent.tasks.block_on(self.agent.fetch_pod(name, uid));
        let pod = found.map_err(not_yet)?.unwrap_or_default();
        let mut containers = items(&pod["status"]["containerStatuses"])
            .iter()
            .chain(items(&pod["status"]["initContainerStatuses"]));
        Ok(containers.any(|it| it["state"]["running"].is_object()))
    }
}
