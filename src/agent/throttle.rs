//! Holds pods to the limits on their volumes' I/O. The kernel limits a cgroup on a block device: an Image's own loop device,
//! or else the disk of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;

use super::csi::mounters::pod_uid;
use super::{Agent, blocking, cgroups, host_paths};
use crate::cache::StoredVolume;
use crate::runtime::Plan;
use crate::storage::linux::filesystem;
use crate::storage::linux::loop_device::Loop;
use crate::types::{IoLimits, VolumeId};

/// In version 1 each new container needs the limits anew, and nothing tells of one.
const INTERVAL: Duration = Duration::from_secs(2);

/// A pod's UID, and a device as MAJOR:MINOR.
type Place = (String, String);

/// It has the places that have limits, so that those can be lifted after a restart too.
fn note() -> PathBuf {
    host_paths::run_dir().join("io-limits.json")
}

fn line_for_version_2(device: &str, limits: IoLimits) -> String {
    let or_max = |limit: Option<u64>| limit.map_or("max".into(), |it| it.to_string());
    let (bytes, requests) = (
        or_max(limits.throughput.map(|it| it.get())),
        or_max(limits.iops.map(u64::from)),
    );
    format!("{device} rbps={bytes} wbps={bytes} riops={requests} wiops={requests}")
}

/// Writing a limit starts its accounting anew, so one that stands is left alone.
fn write_line(file: &Path, line: &str) -> io::Result<()> {
    if fs::read_to_string(file)?.lines().any(|known| known == line) {
        return Ok(());
    }
    fs::write(file, line)
}

/// In version 1 a cgroup's limits do not hold for those below it.
fn set_in_version_1(dir: &Path, device: &str, limits: IoLimits) -> io::Result<()> {
    let (bytes, requests) = (
        limits.throughput.map_or(0, |it| it.get()),
        limits.iops.map_or(0, u64::from),
    );
    for (name, limit) in [
        ("read_bps", bytes),
        ("write_bps", bytes),
        ("read_iops", requests),
        ("write_iops", requests),
    ] {
        let file = dir.join(format!("blkio.throttle.{name}_device"));
        let is_set = || {
            Ok::<bool, io::Error>(
                fs::read_to_string(&file)?
                    .lines()
                    .any(|it| it.split(' ').next() == Some(device)),
            )
        };
        if limit > 0 || is_set()? {
            write_line(&file, &format!("{device} {limit}"))?;
        }
    }
    cgroups::subdirectories(dir).try_for_each(|below| match set_in_version_1(&below, device, limits) {
        Err(_) if !below.exists() => Ok(()),
        other => other,
    })
}

/// A pod that is starting or stopping has no cgroup, and needs none.
fn set((pod, device): &Place, limits: IoLimits) -> io::Result<()> {
    if !cgroups::is_version_2() && !Path::new(cgroups::ROOT).join("blkio").exists() {
        return Err(io::Error::other("the node has no cgroup controller blkio"));
    }
    let Some(dir) = cgroups::of_pod("blkio", pod) else {
        return Ok(());
    };
    let written = if cgroups::is_version_2() {
        write_line(&dir.join("io.max"), &line_for_version_2(device, limits))
    } else {
        set_in_version_1(&dir, device, limits)
    };
    match written {
        Err(_) if !dir.exists() => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(io::Error::other(
            "the node's kernel cannot throttle I/O, or its pods' cgroups lack the controller io",
        )),
        other => other,
    }
}

impl Agent {
    pub(super) async fn throttle(self: &Arc<Self>) {
        let mut limited: BTreeSet<Place> = fs::read(note())
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let volumes = self
                .limited_volumes()
                .filter(|all| !all.is_empty() || !limited.is_empty());
            let Some(volumes) = volumes else { continue };
            let (agent, all, before) = (self.clone(), volumes.clone(), limited.clone());
            let Ok((now, failures)) = blocking(move || agent.apply_limits(&all, &before)).await else {
                continue;
            };
            limited = now;
            for data in &volumes {
                let mut plan = Plan::new(Timestamp::now());
                let failure = failures.get(&data.id).map(|why| why.as_str().into());
                plan.edit(data, |_, status| status.io_unlimited_because = failure);
                self.execute(plan).await;
            }
        }
    }

    /// Nothing is known of them while the cache is out of step.
    fn limited_volumes(&self) -> Option<Vec<StoredVolume>> {
        let state = self.runtime.state();
        let is_known = state.is_synced() && state.cache.table(crate::cache::Kind::StoredVolume).is_loaded();
        let all = state.cache.stored_volumes.all();
        let limited = all.filter(|data| data.status.io_limits.is_some() && data.status.node == self.node);
        is_known.then(|| limited.cloned().collect())
    }

    fn places_of(&self, data: &StoredVolume) -> io::Result<BTreeSet<Place>> {
        // A disk that hangs must not keep the others' volumes from their limits.
        let is_sound = |id: &str| {
            self.runtime
                .state()
                .cache
                .stores
                .get(id)
                .is_some_and(|it| !it.status.unresponsive)
        };
        let store = self.store_of(&data.id).filter(|store| is_sound(store.id.as_str()));
        let Some(store) = store else { return Ok(BTreeSet::new()) };
        let volume = store.volume(&data.id, data.attributes());
        let points = volume.mount_points()?;
        if points.is_empty() {
            return Ok(BTreeSet::new());
        }
        let devices = if data.attributes().backend.capabilities().own_filesystem {
            Vec::from_iter(Loop::find(&volume.path())?.map(|it| it.number()).transpose()?)
        } else {
            filesystem::disks(&volume.path())?
        };
        let kubelet_dir = Path::new(&self.settings.kubelet_dir);
        let pods = points.iter().filter_map(|point| pod_uid(kubelet_dir, point));
        let spelled = |device: &u64| format!("{}:{}", rustix::fs::major(*device), rustix::fs::minor(*device));
        Ok(pods
            .flat_map(|pod| devices.iter().map(move |it| (pod.clone(), spelled(it))))
            .collect())
    }

    /// Returns the places that have limits now, and why some volumes have none.
    fn apply_limits(
        &self,
        volumes: &[StoredVolume],
        before: &BTreeSet<Place>,
    ) -> (BTreeSet<Place>, BTreeMap<VolumeId, String>) {
        let mut wanted: BTreeMap<Place, (IoLimits, Vec<&VolumeId>)> = BTreeMap::new();
        let mut failures: BTreeMap<VolumeId, String> = BTreeMap::new();
        for data in volumes {
            let own = data.status.io_limits.as_deref().copied().unwrap_or_default();
            let places = self.places_of(data).unwrap_or_else(|why| {
                failures.insert(data.id.clone(), why.to_string());
                BTreeSet::new()
            });
            for place in places {
                let joined = wanted
                    .entry(place)
                    .and_modify(|(limits, _)| *limits = limits.together_with(own));
                joined.or_insert((own, Vec::new())).1.push(&data.id);
            }
        }
        for lifted in before.iter().filter(|place| !wanted.contains_key(place)) {
            // Its device may be gone.
            let _ = set(lifted, IoLimits::default());
        }
        let now: BTreeSet<Place> = wanted.keys().cloned().collect();
        if now != *before {
            let _ = fs::create_dir_all(host_paths::run_dir())
                .and_then(|()| fs::write(note(), serde_json::json!(now).to_string()));
        }
        for (place, (limits, ids)) in &wanted {
            if let Err(why) = set(place, *limits) {
                failures.extend(ids.iter().map(|id| ((*id).clone(), why.to_string())));
            }
        }
        (now, failures)
    }
}
