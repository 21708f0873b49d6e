//! The promises about data, judged by what users asked for and what pods wrote, and never by Berth's own records.
//!
//! Nothing is erased early, and never the last copy. No volume is silently empty or old. Each has one writer. Applying a
//! request again changes no data.

use crate::accounts::Accounts;
use crate::api::Server;
use crate::cluster::{CLASS_KEEP_FOR, Cluster, ORPHANS_KEEP_FOR};
use crate::fs::MemoryFs;
use crate::machine::Machine;
use crate::snapshots::Instants;
use crate::wishes::Wishes;
use berth::cache::{By, Cache, Kind, Name, Pvc};
use berth::storage::{Disk, Entry, Fs};
use berth::types::{Backend, StoreId, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

pub type Failure = String;

/// What a snapshot or a clone has starts with this, so that it never passes for the data itself.
pub const COPY: &str = "copy of ";
pub const IMPORTED: &str = "imported";
/// The least that data is kept for when a Restore has replaced it.
pub const REPLACED_KEEP_FOR: u64 = 3 * 86_400;

/// Each name has one delay, so that the oracle need not follow edits.
pub fn keep_for(name: &str) -> Option<u64> {
    match Name::of(name).name() {
        "brief" => Some(0),
        "usual" => Some(60),
        "claim" => Some(CLASS_KEEP_FOR),
        _ => None,
    }
}

/// Numbers the data that pods have written to. A Move keeps the number, and a Restore begins another.
type Line = u64;

struct Written {
    name: String,
    /// What was last written, which starts with the line's number.
    token: String,
    /// The IDs under which the disks last had that.
    copies: Vec<VolumeId>,
    last_mounted: VolumeId,
    store: StoreId,
    /// The IDs that it has moved on from, each with the time when it was last mounted.
    left: BTreeMap<VolumeId, Timestamp>,
    written_at: Timestamp,
    /// The volume or claim through which it was last mounted, until that is deleted or lost with etcd.
    owner: Option<(Kind, String)>,
    last_wanted: Timestamp,
    is_replaced: bool,
    /// Its disk has died with it.
    is_lost: bool,
}

#[derive(Default)]
pub struct Oracle {
    written: BTreeMap<Line, Written>,
    /// By any ID that a pod has mounted.
    lines: BTreeMap<VolumeId, Line>,
    /// By the ID of a Move's copy: that of its source.
    pub moved_from: BTreeMap<VolumeId, VolumeId>,
    writes: u64,
    /// By the UID of a volume or claim: the data that its pods have had.
    had: BTreeMap<String, Line>,
    /// By the UID of a volume: the data that was there to be restored when it was applied.
    due: BTreeMap<String, VolumeId>,
    /// When each store's agent could last be asked.
    last_reachable: BTreeMap<StoreId, Timestamp>,
    /// An admin has ordered these erased, and no pod has used them since.
    pub purged: BTreeSet<VolumeId>,
    /// Names whose owners have been deleted in the proper way.
    pub released: BTreeSet<String>,
    /// A node has been cut off, so that a Restore may have replaced data that it could not fence.
    pub was_cut_off: bool,
    /// The Moves that came again after they were done, while their data was there to tell.
    pub repeated: BTreeSet<String>,
    pub dead: BTreeSet<StoreId>,
    pub wishes: Wishes,
    pub accounts: Accounts,
    pub snapshots: Instants,
    /// How often each thing has been seen to happen.
    pub seen: BTreeMap<&'static str, u64>,
}

pub fn token_path(disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend) -> std::path::PathBuf {
    let data = disk.data_path(id, backend);
    if backend == Backend::Image {
        data
    } else {
        data.join("token")
    }
}

pub fn token_of(disk: &Disk<MemoryFs>, id: &VolumeId) -> Option<String> {
    let read = |backend: Backend| disk.fs.read(&token_path(disk, id, backend)).ok();
    let token = String::from_utf8(read(Backend::Directory).or(read(Backend::Image))?).ok()?;
    (!token.is_empty()).then_some(token)
}

fn line_in(token: &str) -> Option<Line> {
    token.split(' ').next()?.parse().ok()
}

/// What each volume on the disks has.
fn tokens(cluster: &Cluster) -> BTreeMap<VolumeId, Option<String>> {
    let on = |machine: &Machine| {
        let ids = machine.disk.list().unwrap().volumes.into_iter();
        ids.map(|id| (id.clone(), token_of(&machine.disk, &id)))
            .collect::<Vec<_>>()
    };
    cluster.machines.iter().flat_map(on).collect()
}

impl Oracle {
    pub fn count(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    pub fn applied(&mut self, truth: &Cache, name: &str) {
        let pieces: Vec<_> = truth.stored_volumes.by(By::Claim, name).collect();
        // While a StoredVolume is gone from the controller's cache, nothing tells it that a new name has data.
        if let (Some(volume), [only], false) =
            (truth.volumes.get(name), pieces.as_slice(), self.accounts.is_disturbed())
            && !only.attributes().owner.uid.is_empty()
            && volume.spec.copy_of.is_none()
        {
            self.due.insert(volume.meta.uid.clone(), only.id.clone());
        }
    }

    /// A rewind brings back owners as they were before they had their data.
    pub fn rewound(&mut self) {
        self.due.clear();
        self.had.clear();
        self.repeated.clear();
    }

    pub fn disk_died(&mut self, machine: &Machine) {
        let ids = machine.disk.list().unwrap().volumes;
        let mut had_data = false;
        self.dead.insert(machine.store.clone());
        for written in self.written.values_mut() {
            written.left.retain(|id, _| !ids.contains(id));
            let had_copies = !written.copies.is_empty();
            written.copies.retain(|id| !ids.contains(id));
            // A copy that never had its owner is kept only for a while.
            if had_copies && (written.copies.is_empty() || ids.contains(&written.last_mounted)) {
                written.is_lost = true;
                had_data = true;
            }
            self.wishes.may_repeat(&written.name);
        }
        self.due.clear();
        self.repeated.clear();
        self.snapshots.forget(&ids);
        *self.seen.entry("deaths of a disk with data").or_default() += u64::from(had_data);
    }

    /// An ID, and those that Moves have made it from.
    fn ancestry(&self, id: &VolumeId) -> Vec<VolumeId> {
        std::iter::successors(Some(id), |id| self.moved_from.get(id))
            .cloned()
            .collect()
    }

    /// Why a pod must not find this, unless a user has asked for it.
    fn surprise(&self, name: &str, uid: &str, id: &VolumeId, found: Option<&str>) -> Option<String> {
        let line = found.and_then(line_in).or(self.lines.get(id).copied());
        if self.had.get(uid).is_some_and(|had| Some(*had) != line) {
            return Some(format!(
                "{name} mounted {id} with {found:?} in place of its data {}",
                self.had[uid]
            ));
        }
        let due = self.due.get(uid).filter(|_| !self.had.contains_key(uid));
        if let Some(due) = due.filter(|due| !self.ancestry(id).contains(due)) {
            return Some(format!("{name} mounted {id} in place of its released data {due}"));
        }
        let written = self.written.get(&line?)?;
        if written.name != name {
            Some(format!("{name} mounted the data of {}", written.name))
        } else if found != Some(&written.token) && !written.is_lost {
            Some(format!(
                "{name} mounted {id} with {found:?}, and not with {:?}",
                written.token
            ))
        } else if found != Some(&written.token) && !self.was_cut_off {
            Some(format!("{name} mounted the old copy {id}"))
        } else if written.is_replaced && !self.was_cut_off {
            Some(format!("{name} mounted {id}, which a Restore had replaced"))
        } else {
            None
        }
    }

    pub fn mounted(&mut self, server: &Server, claim: &Pvc, machine: &Machine, id: &VolumeId) -> Result<(), Failure> {
        let name = claim.meta.name.as_str();
        let (kind, uid) = claim
            .made_for
            .as_ref()
            .map_or((Kind::Pvc, &claim.meta.uid), |uid| (Kind::BerthVolume, uid));
        let found = token_of(&machine.disk, id);
        let surprise = self.surprise(name, uid, id, found.as_deref());
        let is_new = !self.lines.contains_key(id) && found.as_deref().and_then(line_in).is_none();
        let wish = match surprise.is_some() || is_new && found.is_some() {
            true => self.wishes.take(name, &self.ancestry(id), found.as_deref()),
            false => None,
        };
        match (&wish, surprise) {
            (Some(wish), _) => self.count(wish.name()),
            (None, Some(why)) => return Err(why),
            (None, None) if is_new => self.check_start(server, claim, found.as_deref())?,
            (None, None) => self.count("remounts"),
        }

        let is_latest = |line: &Line| {
            self.written
                .get(line)
                .is_some_and(|it| Some(&it.token) == found.as_ref())
        };
        let line = found
            .as_deref()
            .and_then(line_in)
            .filter(is_latest)
            .unwrap_or(self.writes + 1);
        let before = self.had.insert(uid.clone(), line).filter(|before| *before != line);
        if let Some(replaced) = before.and_then(|before| self.written.get_mut(&before)) {
            replaced.is_replaced = true;
            replaced.owner = None;
        }
        let mut left = BTreeMap::new();
        if let Some(old) = self.written.remove(&line) {
            left = old.left;
            if old.last_mounted != *id {
                // What died with its disk was not erased.
                if !old.is_lost {
                    left.insert(old.last_mounted, old.written_at);
                }
                self.count("moves");
            }
        }
        self.written.values_mut().for_each(|other| _ = other.left.remove(id));
        left.remove(id);
        self.lines.insert(id.clone(), line);
        self.purged.remove(id);
        let written = Written {
            name: name.into(),
            token: String::new(),
            copies: Vec::new(),
            last_mounted: id.clone(),
            store: machine.store.clone(),
            left,
            written_at: server.now,
            owner: Some((kind, uid.clone())),
            last_wanted: server.now,
            is_replaced: false,
            is_lost: false,
        };
        self.written.insert(line, written);
        Ok(())
    }

    /// A volume that names a source starts with that, and any other starts empty.
    fn check_start(&mut self, server: &Server, claim: &Pvc, found: Option<&str>) -> Result<(), Failure> {
        let name = claim.meta.name.as_str();
        let is_clone = server
            .truth
            .volumes
            .get(name)
            .is_some_and(|it| it.spec.copy_of.is_some());
        let names_data = claim.meta.annotation(berth::api::names::RESTORE_FROM).is_some();
        let is_for_import = names_data && server.truth.stored_volumes.by(By::Claim, name).count() == 1;
        match found {
            Some(token) if token.starts_with(COPY) && self.wishes.clones.contains(name) => self.count("clones"),
            Some(token) => return Err(format!("{name} starts with {token:?}, which nobody asked for")),
            None => promise!(
                !is_clone && !is_for_import || self.wishes.has_any(name) || self.accounts.was_disturbed(),
                "{name} names a source, and starts empty"
            ),
        }
        Ok(())
    }

    /// A view shows what its volume has now.
    pub fn read(&mut self, machine: &Machine, id: &VolumeId) -> Result<(), Failure> {
        let found = token_of(&machine.disk, id);
        if let Some(written) = found
            .as_deref()
            .and_then(line_in)
            .and_then(|line| self.written.get(&line))
        {
            let is_current = found.as_ref() == Some(&written.token) && !written.is_replaced;
            promise!(
                is_current || self.wishes.has_any(&written.name) || self.was_cut_off,
                "a view of {} shows the old {found:?}",
                written.name
            );
            self.count("reads through views");
        }
        Ok(())
    }

    /// A pod syncs its own file. All above that is Berth's to have synced.
    pub fn write(&mut self, disk: &Disk<MemoryFs>, id: &VolumeId, backend: Backend, now: Timestamp) {
        let (line, path) = (self.lines[id], token_path(disk, id, backend));
        self.writes += 1;
        let token = format!("{line} {}", self.writes);
        let was_full = disk.fs.is_full.replace(false);
        disk.fs
            .write(&path, token.as_bytes())
            .and_then(|()| disk.fs.sync(&path))
            .unwrap();
        disk.fs.sync(&disk.data_path(id, backend)).unwrap();
        disk.fs.is_full.set(was_full);
        let written = self.written.get_mut(&line).unwrap();
        (written.token, written.copies, written.written_at) = (token, vec![id.clone()], now);
    }

    pub fn check(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let Server { now, truth, .. } = &cluster.server;
        self.due.retain(|_, id| {
            let data = truth.stored_volumes.get(id.as_str());
            data.is_some_and(|data| data.exists() && data.status.outgoing.is_none())
        });
        for object in truth.moves.all() {
            let name = object.meta.name.as_str();
            promise!(
                object.status.volumes.is_empty() || !self.repeated.contains(name),
                "Move {name} runs again"
            );
            let pairs = object
                .status
                .volumes
                .iter()
                .filter_map(|it| Some((it.to.clone(), it.from.clone()?)));
            self.moved_from.extend(pairs);
        }
        for machine in cluster.machines.iter().filter(|machine| !machine.cut_off) {
            self.last_reachable.insert(machine.store.clone(), *now);
        }
        self.check_writers(cluster)?;
        self.check_data(cluster)?;
        self.snapshots.check(cluster)?;
        if let Some(copy) = &cluster.copy {
            promise!(
                !copy.is_active,
                "the copy of {} took the place of its original",
                copy.store
            );
        }
        self.accounts.check(truth)
    }

    fn check_writers(&self, cluster: &Cluster) -> Result<(), Failure> {
        let writers = || {
            cluster
                .machines
                .iter()
                .flat_map(|machine| &machine.mounts)
                .filter(|mount| !mount.is_view)
        };
        for mount in writers() {
            for other in writers().filter(|other| other.pod_uid != mount.pod_uid) {
                promise!(
                    other.id != mount.id || mount.shared,
                    "two pods have the exclusive {}",
                    mount.id
                );
                let is_one_line = self.lines[&other.id] == self.lines[&mount.id];
                let is_one_claim = other.claim_uid == mount.claim_uid && !self.was_cut_off;
                promise!(
                    other.id == mount.id || !is_one_line && !is_one_claim,
                    "two copies of {} can be written: {} and {}",
                    mount.claim,
                    mount.id,
                    other.id
                );
            }
        }
        Ok(())
    }

    fn check_data(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let Server { now, truth, .. } = &cluster.server;
        let on_disk = tokens(cluster);
        let mut erased = Vec::new();
        for (line, written) in &mut self.written {
            let name = &written.name;
            let mut mounts = cluster.machines.iter().flat_map(|machine| &machine.mounts);
            let is_mounted = mounts.any(|mount| !mount.is_view && self.lines[&mount.id] == *line);
            written.owner.take_if(|(kind, uid)| {
                let owner = truth.table(*kind).meta(&Name::of(name));
                !owner.is_some_and(|owner| owner.uid == *uid && owner.deleted.is_none())
            });
            // With no pod, nothing shows whether a Restore has been carried out.
            let is_wanted = is_mounted || written.owner.is_some() && !self.wishes.has_any(name);
            if is_wanted {
                written.last_wanted = *now;
            }
            for (old, left_at) in written.left.extract_if(.., |old, _| !on_disk.contains_key(old)) {
                let reachable_after = self.last_reachable[&written.store].duration_since(left_at).as_secs();
                let was_seen = keep_for(name).is_some_and(|delay| reachable_after >= delay as i64);
                let is_there = written.copies.iter().any(|copy| *copy != written.last_mounted);
                promise!(
                    was_seen || is_there || written.owner.is_none() || self.purged.contains(&old),
                    "{old}, the last copy of {name} that could be had, was erased"
                );
            }
            if written.is_lost {
                continue;
            }
            let has_it = |(_, token): &(&VolumeId, &Option<String>)| token.as_ref() == Some(&written.token);
            let copies: Vec<VolumeId> = on_disk.iter().filter(has_it).map(|(id, _)| id.clone()).collect();
            for copy in copies.iter().chain(&written.copies) {
                for entry in cluster
                    .machines
                    .iter()
                    .map(|machine| machine.disk.entry(&machine.store, copy))
                {
                    let is_sound = matches!(entry, Entry::Absent | Entry::Trashed | Entry::Whole { .. });
                    promise!(is_sound, "{copy} is damaged: {entry:?}");
                }
            }
            if !copies.is_empty() {
                written.copies = copies;
                continue;
            }
            erased.push(*line);
            let id = &written.last_mounted;
            promise!(!is_mounted, "{id} was erased while mounted");
            if !written.copies.iter().any(|copy| self.purged.contains(copy)) {
                promise!(!is_wanted, "{id} was erased while {name} had it");
                let is_replaced =
                    written.is_replaced && !written.copies.iter().chain([id]).any(|id| self.wishes.names(id));
                let least = match (is_replaced || written.owner.is_some(), self.released.contains(name)) {
                    (true, _) => REPLACED_KEEP_FOR,
                    (false, true) => 0,
                    (false, false) => ORPHANS_KEEP_FOR,
                };
                let waited = now.duration_since(written.last_wanted).as_secs() as u64;
                promise!(
                    keep_for(name).is_some_and(|delay| waited >= delay.max(least)),
                    "{id} of {name} was erased early, after {waited} s"
                );
            }
        }
        *self.seen.entry("erasures").or_default() += erased.len() as u64;
        self.written.retain(|line, _| !erased.contains(line));
        Ok(())
    }
}
