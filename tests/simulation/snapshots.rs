//! Snapshots on the filesystem in memory, and the promises about them. Clones are made the same way.

use crate::cluster::Cluster;
use crate::copies;
use crate::fs::MemoryFs;
use crate::oracle::Failure;
use berth::agent::copy::request;
use berth::agent::copy::request::Work;
use berth::agent::volume::records::first_record;
use berth::api::Reason;
use berth::cache::Cache;
use berth::storage::copy::CopyError;
use berth::storage::{Disk, Entry, Record};
use berth::types::{Bytes, StoreId, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// No two snapshots share a block here.
pub const HELD: Bytes = Bytes::mebi(10);

/// What a new snapshot and the others of its source take on a disk.
pub fn held_with(disk: &Disk<MemoryFs>, new: &Record) -> io::Result<Bytes> {
    let source_of = |record: &Record| record.attributes.origin().map(|of| of.data.clone());
    let is_sibling = |other: &&VolumeId| match disk.entry(&new.attributes.store, other) {
        Entry::Whole { record, .. } => source_of(new).is_some() && source_of(&record) == source_of(new),
        _ => false,
    };
    let siblings = disk.list()?.volumes.iter().filter(is_sibling).count() as u64;
    Ok(Bytes::new(HELD.get() * (siblings + 1)))
}

/// Follows the steps of the real agent.
pub fn take(cache: &Cache, disk: &Disk<MemoryFs>, store: &StoreId, id: &VolumeId, now: Timestamp) -> io::Result<()> {
    let Work::Take(parts) = request::work_for(cache, id) else {
        panic!("{id} was not ordered")
    };
    if parts
        .iter()
        .any(|part| disk.entry(store, &part.target.id) != Entry::Absent)
    {
        return Err(io::Error::other(request::INTERRUPTED));
    }
    if parts
        .iter()
        .any(|part| part.request.room < HELD && part.target.attributes().is_snapshot())
    {
        return Err(CopyError::NeedsRoom(vec![HELD; parts.len()]).into());
    }
    if parts
        .iter()
        .any(|part| !matches!(disk.entry(store, &part.source.id), Entry::Whole { .. }))
    {
        return Err(io::Error::other("its source is no longer whole"));
    }
    // Two tries in the same second are two instants.
    let instant = format!("{now} {}", disk.fs.inodes_made());
    for part in &parts {
        let mut record = first_record(&part.target);
        record.taken = copies::taken(now, HELD, held_with(disk, &record)?);
        let token = format!("{} at {instant}", copies::copy_token(disk, &part.source.id));
        copies::stage(disk, &part.target.id, &record, Some(&token))?;
    }
    parts.iter().rev().try_for_each(|part| disk.move_in(&part.target.id))
}

/// By a Snapshot's UID: the instant that it showed when it was first Ready.
#[derive(Default)]
pub struct Instants {
    seen: BTreeMap<String, String>,
    /// Their disks have died.
    lost: BTreeSet<VolumeId>,
    /// Users have deleted these, so a rewind may bring them back with no data.
    deleted: BTreeSet<String>,
    /// By the ID of each copy that has been on a disk: the ID that it was taken under.
    taken_as: BTreeMap<VolumeId, VolumeId>,
    pub count: usize,
}

impl Instants {
    /// A Snapshot that a backup tool makes again is to show the same instant.
    pub fn came_again(&mut self, old_uid: &str, new_uid: &str) {
        if let Some(instant) = self.seen.get(old_uid).cloned() {
            self.seen.insert(new_uid.into(), instant);
        }
    }

    pub fn forget(&mut self, ids: &BTreeSet<VolumeId>) {
        self.lost.extend(ids.iter().cloned());
    }

    pub fn check(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let all = || cluster.server.truth.snapshots.all();
        let staying: BTreeSet<&String> = all()
            .filter(|it| it.meta.deleted.is_none())
            .map(|it| &it.meta.uid)
            .collect();
        self.deleted
            .extend(self.seen.keys().filter(|uid| !staying.contains(uid)).cloned());
        self.deleted.extend(
            all()
                .filter(|it| it.meta.deleted.is_some())
                .map(|it| it.meta.uid.clone()),
        );
        let instants = self.on_disks(cluster);
        for snapshot in all().filter(|it| !self.deleted.contains(&it.meta.uid)) {
            let (name, is_ready) = (&snapshot.meta.name, snapshot.reason() == Some(Reason::Taken));
            // Whatever it says now, one that has been Ready keeps its data.
            if !is_ready && !self.seen.contains_key(&snapshot.meta.uid) {
                continue;
            }
            promise!(
                !is_ready || snapshot.status.volumes.len() == snapshot.spec.volumes.len(),
                "{name} is Ready with a volume missing"
            );
            for volume in &snapshot.status.volumes {
                let taken_as = self.taken_as.get(&volume.volume_id).unwrap_or(&volume.volume_id);
                let Some(found) = instants.get(taken_as) else {
                    let has_died = |id: &VolumeId| self.taken_as.get(id) == Some(taken_as);
                    promise!(
                        self.lost.iter().any(has_died),
                        "the {} of Snapshot {name} is on no disk",
                        volume.name
                    );
                    continue;
                };
                self.count += usize::from(!self.seen.contains_key(&snapshot.meta.uid));
                for instant in found {
                    let first = self.seen.entry(snapshot.meta.uid.clone()).or_insert(instant.clone());
                    promise!(first == instant, "Snapshot {name} shows more than one instant");
                }
            }
        }
        Ok(())
    }

    /// The instants that the copies on the disks show, by the ID that they were taken under.
    fn on_disks(&mut self, cluster: &Cluster) -> BTreeMap<VolumeId, Vec<String>> {
        let mut instants: BTreeMap<VolumeId, Vec<String>> = BTreeMap::new();
        for machine in &cluster.machines {
            for id in machine.disk.list().unwrap().volumes {
                let token = crate::oracle::token_of(&machine.disk, &id).unwrap_or_default();
                let Some((_, instant)) = token.rsplit_once(" at ") else {
                    continue;
                };
                let read = || match machine.disk.entry(&machine.store, &id) {
                    Entry::Whole { record, .. } if record.attributes.is_snapshot() => {
                        record.attributes.copied_from?.snapshot
                    }
                    _ => None,
                };
                let taken_as = self
                    .taken_as
                    .entry(id.clone())
                    .or_insert_with(|| read().unwrap_or(id.clone()));
                instants.entry(taken_as.clone()).or_default().push(instant.into());
            }
        }
        instants
    }

    pub fn moves(&self) -> usize {
        self.taken_as.iter().filter(|(id, first)| id != first).count()
    }
}
