//! The promises about data, judged by what users asked for and what pods wrote, and never by Berth's own records.

use crate::accounts::Accounts;
use crate::api::Server;
use crate::cluster::{CLASS_KEEP_FOR, Cluster, ORPHANS_KEEP_FOR};
use crate::fs::MemoryFs;
use crate::machine::Machine;
use crate::snapshots::Instants;
use berth::cache::{By, Cache, Kind, Name, Pvc};
use berth::storage::{Disk, Entry, Fs};
use berth::types::{Backend, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

pub type Failure = String;

/// Each name has one delay, so that the oracle need not follow edits.
pub fn keep_for(name: &str) -> Option<u64> {
    match Name::of(name).name() {
        "brief" => Some(0),
        "usual" => Some(60),
        "claim" => Some(CLASS_KEEP_FOR),
        _ => None,
    }
}

/// Data that a pod has written to. A move gives it another ID, so it goes by the one that it had first.
struct Written {
    name: String,
    /// What was last written, which starts with that ID.
    token: String,
    /// The IDs under which the disks last had that.
    copies: Vec<VolumeId>,
    last_mounted: VolumeId,
    /// The volume or claim through which it was last mounted, until that is deleted or lost with etcd.
    owner: Option<(Kind, String)>,
    last_wanted: Timestamp,
}

#[derive(Default)]
pub struct Oracle {
    written: BTreeMap<VolumeId, Written>,
    /// By any ID that a pod has mounted: the first ID of that data.
    first_ids: BTreeMap<VolumeId, VolumeId>,
    writes: u64,
    /// By the UID of a volume or claim: the data that its pods have had.
    had: BTreeMap<String, VolumeId>,
    /// By the UID of a volume: the data that was there to be restored when it was applied.
    due: BTreeMap<String, VolumeId>,
    /// An admin has ordered these erased, and no pod has used them since.
    pub purged: BTreeSet<VolumeId>,
    /// Names whose owners have been deleted in the proper way.
    pub released: BTreeSet<String>,
    pub accounts: Accounts,
    pub snapshots: Instants,
    pub erasures: usize,
    pub remounts: usize,
    pub moves: usize,
}

pub fn token_path(disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) -> std::path::PathBuf {
    let data = disk.data_path(id, backend);
    if backend == Backend::Image {
        data
    } else {
        data.join("token")
    }
}

fn token_of(disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) -> Option<String> {
    let token = String::from_utf8(disk.fs.read(&token_path(disk, id, backend)).ok()?).ok()?;
    token.starts_with("vol-").then_some(token)
}

/// The IDs under which the disks have this token.
fn copies_with(cluster: &Cluster, token: &str) -> Vec<VolumeId> {
    let on = |machine: &Machine| {
        let has_it = |id: &VolumeId| {
            [Backend::Directory, Backend::Image]
                .into_iter()
                .any(|backend| token_of(&machine.disk, id, backend).as_deref() == Some(token))
        };
        machine
            .disk
            .list()
            .unwrap()
            .volumes
            .into_iter()
            .filter(has_it)
            .collect::<Vec<_>>()
    };
    cluster.machines.iter().flat_map(on).collect()
}

impl Oracle {
    pub fn applied(&mut self, truth: &Cache, name: &str) {
        let pieces: Vec<_> = truth.stored_volumes.by(By::Claim, name).collect();
        if pieces.iter().any(|data| data.attributes().set_aside) {
            return;
        }
        // While a StoredVolume is gone from the controller's cache, nothing tells it that a new name has data.
        if let (Some(volume), [only], false) =
            (truth.volumes.get(name), pieces.as_slice(), self.accounts.is_disturbed())
        {
            self.due.insert(volume.meta.uid.clone(), only.id.clone());
        }
    }

    /// A rewind brings back owners as they were before they had their data.
    pub fn rewound(&mut self) {
        self.due.clear();
        self.had.clear();
    }

    pub fn mounted(
        &mut self,
        server: &Server,
        claim: &Pvc,
        disk: &Disk<MemoryFs>,
        id: &VolumeId,
        backend: Backend,
    ) -> Result<(), Failure> {
        let name = claim.meta.name.as_str();
        let (kind, uid) = claim
            .made_for
            .as_ref()
            .map_or((Kind::Pvc, &claim.meta.uid), |uid| (Kind::BerthVolume, uid));
        let found = token_of(disk, id, backend);
        let named = found.as_ref().and_then(|token| token.split(' ').next()?.parse().ok());
        let first = self.first_ids.get(id).cloned().or(named).unwrap_or(id.clone());
        let due = self
            .due
            .get(uid)
            .filter(|due| *due != id)
            .map(|due| self.first_ids.get(due).unwrap_or(due));
        let expected = self.had.get(uid).or(due).unwrap_or(&first);
        promise!(
            *expected == first,
            "{name} mounted {id} in place of its data {expected}"
        );
        self.had.insert(uid.clone(), first.clone());
        self.first_ids.insert(id.clone(), first.clone());
        self.purged.remove(id);
        if let Some(written) = self.written.get(&first) {
            promise!(written.name == name, "{name} mounted the data of {}", written.name);
            promise!(
                found.as_ref() == Some(&written.token),
                "{name} mounted {id} with {found:?}, and not with {:?}",
                written.token
            );
            self.remounts += 1;
            self.moves += usize::from(written.last_mounted != *id);
        }
        let written = Written {
            name: name.into(),
            token: String::new(),
            copies: Vec::new(),
            last_mounted: id.clone(),
            owner: Some((kind, uid.clone())),
            last_wanted: server.now,
        };
        self.written.insert(first, written);
        self.write(disk, id, backend);
        Ok(())
    }

    /// A pod syncs its own file. All above that is Berth's to have synced.
    pub fn write(&mut self, disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) {
        let (first, path) = (&self.first_ids[id], token_path(disk, id, backend));
        self.writes += 1;
        let token = format!("{first} {}", self.writes);
        let was_full = disk.fs.is_full.replace(false);
        disk.fs
            .write(&path, token.as_bytes())
            .and_then(|()| disk.fs.sync(&path))
            .unwrap();
        disk.fs.sync(&disk.data_path(id, backend)).unwrap();
        disk.fs.is_full.set(was_full);
        let written = self.written.get_mut(first).unwrap();
        (written.token, written.copies) = (token, vec![id.clone()]);
    }

    pub fn check(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let truth = &cluster.server.truth;
        self.due.retain(|_, id| {
            truth
                .stored_volumes
                .get(id.as_str())
                .is_some_and(|data| data.exists() && data.status.departure.is_none())
        });
        self.check_data(cluster)?;
        self.snapshots.check(cluster)?;
        for machine in &cluster.machines {
            for mount in machine.mounts.iter().filter(|mount| !mount.shared) {
                promise!(
                    machine.mounts.iter().filter(|other| other.id == mount.id).count() == 1,
                    "two pods have the exclusive {}",
                    mount.id
                );
            }
        }
        if let Some(copy) = &cluster.copy {
            promise!(
                !copy.is_active,
                "the copy of {} took the place of its original",
                copy.store
            );
        }
        self.accounts.check(truth)
    }

    fn check_data(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let Server { now, truth, .. } = &cluster.server;
        let mut erased = Vec::new();
        for (id, written) in &mut self.written {
            let mounts = cluster.machines.iter().flat_map(|machine| &machine.mounts);
            let mounted: BTreeSet<&VolumeId> = mounts
                .map(|mount| &mount.id)
                .filter(|it| self.first_ids[it] == *id)
                .collect();
            promise!(
                mounted.len() < 2,
                "two copies of {} can be written: {mounted:?}",
                written.name
            );
            let is_mounted = !mounted.is_empty();
            written.owner.take_if(|(kind, uid)| {
                let owner = truth.table(*kind).meta(&Name::of(&written.name));
                !owner.is_some_and(|owner| owner.uid == *uid && owner.deleted.is_none())
            });
            let is_wanted = is_mounted || written.owner.is_some();
            if is_wanted {
                written.last_wanted = *now;
            }
            let copies = copies_with(cluster, &written.token);
            for copy in copies.iter().chain(&written.copies) {
                for entry in cluster
                    .machines
                    .iter()
                    .map(|machine| machine.disk.entry(&machine.store, copy))
                {
                    promise!(
                        matches!(entry, Entry::Absent | Entry::Trashed | Entry::Whole { .. }),
                        "{copy} is damaged: {entry:?}"
                    );
                }
            }
            if !copies.is_empty() {
                written.copies = copies;
                continue;
            }
            erased.push(id.clone());
            promise!(!is_mounted, "{id} was erased while mounted");
            if !written.copies.iter().any(|copy| self.purged.contains(copy)) {
                let name = &written.name;
                promise!(!is_wanted, "{id} was erased while {name} had it");
                let least = if self.released.contains(name) {
                    0
                } else {
                    ORPHANS_KEEP_FOR
                };
                let waited = now.duration_since(written.last_wanted).as_secs() as u64;
                promise!(
                    keep_for(name).is_some_and(|delay| waited >= delay.max(least)),
                    "{id} of {name} was erased early, after {waited} s"
                );
            }
        }
        self.erasures += erased.len();
        self.written.retain(|id, _| !erased.contains(id));
        Ok(())
    }
}
