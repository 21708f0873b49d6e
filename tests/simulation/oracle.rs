//! The promises about data, judged by what users asked for and what pods wrote, and never by Berth's own records.

use crate::accounts::Accounts;
use crate::api::Server;
use crate::cluster::{CLASS_KEEP_FOR, Cluster, ORPHANS_KEEP_FOR};
use crate::fs::MemoryFs;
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

/// Data that a pod has written to.
struct Written {
    name: String,
    /// The volume or claim through which it was last mounted, until that is deleted or lost with etcd.
    owner: Option<(Kind, String)>,
    last_wanted: Timestamp,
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
    pub accounts: Accounts,
    pub snapshots: Instants,
    pub erasures: usize,
    pub remounts: usize,
}

fn token_path(disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) -> std::path::PathBuf {
    let data = disk.data_path(id, backend);
    if backend == Backend::Image {
        data
    } else {
        data.join("token")
    }
}

impl Oracle {
    pub fn applied(&mut self, truth: &Cache, name: &str) {
        let pieces: Vec<_> = truth.stored_volumes.by(By::Claim, name).collect();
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
        let expected = self.had.get(uid).or(self.due.get(uid)).unwrap_or(id);
        promise!(expected == id, "{name} mounted {id} in place of its data {expected}");
        self.had.insert(uid.clone(), id.clone());
        self.purged.remove(id);
        let path = token_path(disk, id, backend);
        if let Some(written) = self.written.get(id) {
            promise!(written.name == name, "{name} mounted the data of {}", written.name);
            promise!(
                disk.fs.read(&path).is_ok_and(|token| token == id.as_str().as_bytes()),
                "{name} mounted {id} empty"
            );
            self.remounts += 1;
        } else {
            // The pod syncs its own file. All above that is Berth's to have synced.
            let was_full = disk.fs.is_full.replace(false);
            disk.fs
                .write(&path, id.as_str().as_bytes())
                .and_then(|()| disk.fs.sync(&path))
                .unwrap();
            disk.fs.sync(&disk.data_path(id, backend)).unwrap();
            disk.fs.is_full.set(was_full);
        }
        self.written.insert(
            id.clone(),
            Written {
                name: name.into(),
                owner: Some((kind, uid.clone())),
                last_wanted: server.now,
            },
        );
        Ok(())
    }

    pub fn check(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let truth = &cluster.server.truth;
        self.due
            .retain(|_, id| truth.stored_volumes.get(id.as_str()).is_some_and(|data| data.exists()));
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
            let is_mounted = cluster
                .machines
                .iter()
                .any(|machine| machine.mounts.iter().any(|mount| mount.id == *id));
            written.owner.take_if(|(kind, uid)| {
                let owner = truth.table(*kind).meta(&Name::of(&written.name));
                !owner.is_some_and(|owner| owner.uid == *uid && owner.deleted.is_none())
            });
            let is_wanted = is_mounted || written.owner.is_some();
            if is_wanted {
                written.last_wanted = *now;
            }
            let mut entries = cluster
                .machines
                .iter()
                .map(|machine| machine.disk.entry(&machine.store, id));
            match entries.find(|entry| !matches!(entry, Entry::Absent | Entry::Trashed)) {
                Some(Entry::Whole { .. }) => continue,
                Some(entry) => return Err(format!("{id} is damaged: {entry:?}")),
                None => erased.push(id.clone()),
            }
            promise!(!is_mounted, "{id} was erased while mounted");
            if !self.purged.contains(id) {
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
