//! The promises, checked from what users did and what is on the disks, without the ledgers' help.

use crate::cluster::{CLASS_KEEP_FOR, Cluster, NODE_CPU, ORPHANS_KEEP_FOR};
use crate::fs::{CAPACITY, MemoryFs};
use berth::api::{Phase, names};
use berth::cache::{By, Cache, Pod, ReservationUse};
use berth::storage::{Disk, Entry, Fs, Record};
use berth::types::{Backend, Bytes, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

pub type Failure = String;

macro_rules! promise {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// Each name has one delay, so that the oracle need not follow edits.
pub fn keep_for(name: &str) -> Option<u64> {
    match name {
        "brief" => Some(0),
        "usual" => Some(60),
        "claim" => Some(CLASS_KEEP_FOR),
        _ => None,
    }
}

/// Data that a pod has written to.
struct Written {
    name: String,
    last_owned: Timestamp,
}

#[derive(Default)]
pub struct Oracle {
    written: BTreeMap<VolumeId, Written>,
    /// By the UID of a volume or claim: the data that its pods have had.
    had: BTreeMap<String, VolumeId>,
    /// By the UID of a volume: the data that was there to be restored when it was applied.
    due: BTreeMap<String, VolumeId>,
    /// An admin has ordered these erased, and no pod has used them since.
    pub purged: BTreeSet<VolumeId>,
    /// Names whose owners have been deleted in the proper way.
    pub released: BTreeSet<String>,
    /// The cluster has lost track of data, so its room may have been promised again.
    pub lost_track: bool,
    /// A Reservation may have followed its disk to a node whose room was taken.
    pub moved: bool,
    pub erasures: usize,
    pub remounts: usize,
}

fn token_path(disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) -> std::path::PathBuf {
    let data = disk.data_path(id, backend);
    if backend == Backend::Image { data } else { data.join("token") }
}

impl Oracle {
    pub fn applied(&mut self, truth: &Cache, name: &str) {
        let pieces: Vec<_> = truth.stored_volumes.by(By::Claim, name).collect();
        // While a StoredVolume is gone from the controller's cache, nothing tells it that a new name has data.
        if let (Some(volume), [only], false) = (truth.volumes.get(name), pieces.as_slice(), self.lost_track) {
            self.due.insert(volume.meta.uid.clone(), only.id.clone());
        }
    }

    /// A rewind brings back owners as they were before they had their data.
    pub fn rewound(&mut self) {
        self.due.clear();
        self.had.clear();
        self.lost_track = true;
    }

    pub fn mounted(
        &mut self,
        truth: &Cache,
        pod: &Pod,
        disk: &Disk<MemoryFs>,
        id: &VolumeId,
        record: &Record,
    ) -> Result<(), Failure> {
        let claim = truth.claims.get(pod.meta.name.sibling(&pod.claims[0])).unwrap();
        let (owner, name) = (claim.made_for.as_ref().unwrap_or(&claim.meta.uid), claim.meta.name.name());
        let expected = self.had.get(owner).or(self.due.get(owner)).unwrap_or(id);
        promise!(expected == id, "{name} mounted {id} in place of its data {expected}");
        self.had.insert(owner.clone(), id.clone());
        self.purged.remove(id);
        let path = token_path(disk, id, record.attributes.backend);
        if let Some(written) = self.written.get(id) {
            promise!(written.name == name, "{name} mounted the data of {}", written.name);
            promise!(
                disk.fs.read(&path).is_ok_and(|token| token == id.as_str().as_bytes()),
                "{name} mounted {id} empty"
            );
            self.remounts += 1;
        } else {
            // The pod syncs its own file. All above that is Berth's to have synced.
            disk.fs.write(&path, id.as_str().as_bytes()).and_then(|()| disk.fs.sync(&path)).unwrap();
            disk.fs.sync(&disk.data_path(id, record.attributes.backend)).unwrap();
            self.written.insert(id.clone(), Written { name: name.into(), last_owned: Timestamp::MAX });
        }
        Ok(())
    }

    pub fn check(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let truth = &cluster.server.truth;
        self.due.retain(|_, id| truth.stored_volumes.get(id.as_str()).is_some_and(|data| data.exists()));
        self.check_data(cluster)?;
        for machine in &cluster.machines {
            for mount in machine.mounts.iter().filter(|mount| !mount.shared) {
                promise!(
                    machine.mounts.iter().filter(|other| other.id == mount.id).count() == 1,
                    "two pods have the exclusive {}",
                    mount.id
                );
            }
        }
        if !self.lost_track {
            check_stores(truth)?;
        }
        if self.lost_track || self.moved { Ok(()) } else { check_nodes(truth) }
    }

    fn check_data(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let (now, truth, mut erased) = (cluster.server.now, &cluster.server.truth, Vec::new());
        for (id, written) in &mut self.written {
            let mounted = cluster.machines.iter().any(|machine| machine.mounts.iter().any(|mount| mount.id == *id));
            match cluster
                .machines
                .iter()
                .map(|machine| machine.disk.entry(&machine.store, id))
                .find(|entry| !matches!(entry, Entry::Absent | Entry::Trashed))
            {
                Some(Entry::Whole { record, .. }) => {
                    let owned = record.live
                        && truth.stored_volumes.get(id.as_str()).is_some_and(|data| data.status.phase == Phase::Live);
                    if mounted || owned || written.last_owned == Timestamp::MAX {
                        written.last_owned = now;
                    }
                }
                Some(entry) => return Err(format!("{id} is damaged: {entry:?}")),
                None => {
                    let least = if self.released.contains(&written.name) { 0 } else { ORPHANS_KEEP_FOR };
                    let (waited, delay) = (
                        now.duration_since(written.last_owned).as_secs(),
                        keep_for(&written.name).map(|own| own.max(least) as i64),
                    );
                    promise!(!mounted, "{id} was erased while mounted");
                    promise!(
                        self.purged.contains(id) || delay.is_some_and(|delay| waited >= delay),
                        "{id} of {} was erased early, after {waited} s",
                        written.name
                    );
                    erased.push(id.clone());
                }
            }
        }
        self.erasures += erased.len();
        self.written.retain(|id, _| !erased.contains(id));
        Ok(())
    }
}

fn check_stores(truth: &Cache) -> Result<(), Failure> {
    for store in truth.stores.all() {
        let size = |reservation: Option<&str>| -> Bytes {
            let here = truth.stored_volumes.by(By::Store, store.id.as_str());
            here.filter(|data| reservation.is_none() || data.attributes().reservation.as_deref() == reservation)
                .map(|data| data.attributes().size)
                .sum()
        };
        let unreserved = truth
            .reservations
            .by(By::Store, store.id.as_str())
            .map(|it| it.status.held.storage().saturating_sub(size(Some(it.meta.name.name()))));
        let promised = size(None) + unreserved.sum();
        promise!(promised <= CAPACITY, "{} is overcommitted: {promised}", store.id);
    }
    Ok(())
}

fn check_nodes(truth: &Cache) -> Result<(), Failure> {
    for node in truth.nodes.all().map(|node| node.meta.name.as_str()) {
        let cpu = |counts: &dyn Fn(&Pod) -> bool| -> i64 {
            truth.pods.by(By::Node, node).filter(|pod| counts(pod)).map(|pod| pod.requests.get("cpu")).sum()
        };
        let idle = truth.reservations.by(By::Node, node).filter(|it| it.status.guarded_since.is_some());
        let idle: i64 = idle
            .map(|it| {
                (it.status.held.get("cpu") - cpu(&|pod| pod.reservation().as_ref() == Some(&it.meta.name))).max(0)
            })
            .sum();
        let running = cpu(&|pod| !matches!(pod.role, ReservationUse::Holder(_)));
        promise!(running + idle <= NODE_CPU, "room on {node} is promised twice: {running} runs and {idle} is held");
    }
    Ok(())
}

/// What must hold once faults have stopped and all has come to rest.
pub fn check_settled(cluster: &Cluster) -> Result<(), Failure> {
    let truth = &cluster.server.truth;
    for machine in &cluster.machines {
        let listing = machine.disk.list().unwrap();
        promise!(listing.trash.is_empty() && listing.staging.is_empty(), "files were left behind: {listing:?}");
        let known = truth
            .stored_volumes
            .by(By::Store, machine.store.as_str())
            .filter(|data| data.status.phase != Phase::Lost)
            .map(|data| data.id.clone());
        promise!(
            known.collect::<BTreeSet<_>>() == listing.volumes,
            "the cluster and the disk of {} disagree",
            machine.node
        );
    }
    for pod in truth.pods.all() {
        promise!(
            !pod.is_gated() || pod.meta.annotation(names::WAITING).is_some(),
            "{} is gated with no reason",
            pod.meta.name
        );
        if let ReservationUse::Holder(name) = &pod.role {
            promise!(truth.reservations.get(name).is_some(), "the holder of {name} outlives it");
        }
    }
    for volume in truth.volumes.all() {
        let reason = volume.status.conditions.first().map(|ready| ready.reason.as_str());
        promise!(!matches!(reason, None | Some("Provisioning")), "{} is stuck: {:?}", volume.meta.name, volume.status);
    }
    Ok(())
}

/// What must hold long after users have deleted all their objects.
pub fn check_empty(cluster: &Cluster) -> Result<(), Failure> {
    let truth = &cluster.server.truth;
    let left = [
        truth.pods.all().count(),
        truth.volumes.all().count(),
        truth.claims.all().count(),
        truth.pvs.all().count(),
        truth.reservations.all().count(),
    ];
    promise!(left == [0; 5], "pods, volumes, claims, PVs or Reservations leaked: {left:?}");
    for data in truth.stored_volumes.all() {
        let kept = keep_for(&data.attributes().owner.name).is_none()
            || data.status.kept_because.is_some()
            || data.status.phase == Phase::Lost;
        promise!(kept && data.status.phase != Phase::Live, "{} leaked: {:?}", data.id, data.status);
    }
    Ok(())
}
