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
    /// By a Snapshot's UID: the IDs that its data has had.
    ids: BTreeMap<String, BTreeSet<VolumeId>>,
    pub count: usize,
    pub moves: usize,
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
        // Whatever its status says, some copy of each of its volumes stays while it does.
        for snapshot in all().filter(|it| self.lost.is_empty() && !self.deleted.contains(&it.meta.uid)) {
            let Some(ids) = self.ids.get(&snapshot.meta.uid) else {
                continue;
            };
            let volumes: BTreeSet<String> = cluster
                .machines
                .iter()
                .flat_map(|machine| {
                    let on_disk = machine.disk.list().unwrap().volumes.into_iter();
                    on_disk.filter_map(|id| match machine.disk.entry(&machine.store, &id) {
                        Entry::Whole { record, .. } => {
                            let first = record.attributes.copied_from.clone().and_then(|it| it.snapshot);
                            ids.contains(&first.unwrap_or(id))
                                .then(|| Some(record.attributes.origin()?.volume.clone()))?
                        }
                        _ => None,
                    })
                })
                .collect();
            promise!(
                volumes.len() == snapshot.spec.volumes.len(),
                "Snapshot {} has lost data",
                snapshot.meta.name
            );
        }
        for snapshot in all().filter(|it| it.reason() == Some(Reason::Taken) && !self.deleted.contains(&it.meta.uid)) {
            let name = &snapshot.meta.name;
            promise!(
                snapshot.status.volumes.len() == snapshot.spec.volumes.len(),
                "{name} is Ready with a volume missing"
            );
            for volume in snapshot
                .status
                .volumes
                .iter()
                .filter(|it| !self.lost.contains(&it.volume_id))
            {
                let read = |machine: &crate::machine::Machine| {
                    let token = crate::oracle::token_of(&machine.disk, &volume.volume_id)?;
                    Some(token.rsplit_once(" at ")?.1.to_owned())
                };
                let Some(instant) = cluster.machines.iter().find_map(read) else {
                    return Err(format!(
                        "Snapshot {name} is Ready, and its {} is on no disk",
                        volume.name
                    ));
                };
                let ids = self.ids.entry(snapshot.meta.uid.clone()).or_default();
                let stored = cluster.server.truth.stored_volumes.get(volume.volume_id.as_str());
                ids.extend(stored.map(|it| it.taken_as().clone()));
                self.moves += usize::from(stored.is_some() && ids.insert(volume.volume_id.clone()));
                self.count += usize::from(!self.seen.contains_key(&snapshot.meta.uid));
                let first = self.seen.entry(snapshot.meta.uid.clone()).or_insert(instant.clone());
                promise!(*first == instant, "Snapshot {name} shows more than one instant");
            }
        }
        Ok(())
    }
}
