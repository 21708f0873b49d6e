//! Snapshots on the filesystem in memory, and the promises about them. Each copy holds only when it was made.

use crate::cluster::Cluster;
use crate::fs::MemoryFs;
use crate::oracle::Failure;
use berth::agent::operations::NeedsRoom;
use berth::agent::volume::copy::{self, Job};
use berth::agent::volume::records::first_record;
use berth::api::Reason;
use berth::cache::Cache;
use berth::storage::{Disk, Entry, Fs, Record};
use berth::types::{Backend, Bytes, StoreId, Taken, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// No two snapshots share a block here.
pub const HELD: Bytes = Bytes::mebi(10);

/// Follows the steps of the real agent.
pub fn take(cache: &Cache, disk: &Disk<MemoryFs>, store: &StoreId, id: &VolumeId, now: Timestamp) -> io::Result<()> {
    let Job::Take(parts) = copy::job_for(cache, id) else {
        panic!("{id} was not ordered")
    };
    if parts
        .iter()
        .any(|part| disk.entry(store, &part.target.id) != Entry::Absent)
    {
        return Err(io::Error::other(copy::INTERRUPTED));
    }
    if parts.iter().any(|part| part.order.room < HELD) {
        return Err(io::Error::other(NeedsRoom(vec![HELD; parts.len()])));
    }
    // Two tries in the same second are two instants.
    let instant = format!("{now} {}", disk.fs.inodes_made());
    for part in &parts {
        let is_older = |other: &&VolumeId| match disk.entry(store, other) {
            Entry::Whole { record, .. } => record
                .attributes
                .snapshot_of
                .is_some_and(|of| of.data == part.source.id),
            _ => false,
        };
        let older = disk.list()?.volumes.iter().filter(is_older).count() as u64;
        let taken = Taken {
            at: now,
            pause_millis: 0,
            cloned: false,
            held: HELD,
            held_together: Bytes::new(HELD.get() * (older + 1)),
        };
        let dir = disk.stage(&part.target.id)?;
        match part.target.attributes().backend {
            Backend::Image => disk.fs.write(&dir.join("image"), b"")?,
            _ => disk.fs.make_dir(&dir.join("data"), 0o777)?,
        }
        disk.fs.write(&dir.join("instant"), instant.as_bytes())?;
        disk.fs.sync(&dir.join("instant"))?;
        disk.record_staged(
            &part.target.id,
            &Record {
                taken: Some(taken),
                ..first_record(&part.target)
            },
            false,
        )?;
    }
    parts.iter().rev().try_for_each(|part| disk.move_in(&part.target.id))
}

/// By a Snapshot's UID: the instant that it showed when it was first Ready.
#[derive(Default)]
pub struct Instants {
    seen: BTreeMap<String, Vec<u8>>,
    /// Users have deleted these, so a rewind may bring them back with no data.
    deleted: BTreeSet<String>,
    pub count: usize,
}

impl Instants {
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
        for snapshot in all().filter(|it| it.reason() == Some(Reason::Taken) && !self.deleted.contains(&it.meta.uid)) {
            let name = &snapshot.meta.name;
            promise!(
                snapshot.status.volumes.len() == snapshot.spec.volumes.len(),
                "{name} is Ready with a volume missing"
            );
            for volume in &snapshot.status.volumes {
                let read = |machine: &crate::machine::Machine| {
                    machine
                        .disk
                        .fs
                        .read(&machine.disk.volume_dir(&volume.volume_id).join("instant"))
                        .ok()
                };
                let Some(instant) = cluster.machines.iter().find_map(read) else {
                    return Err(format!(
                        "Snapshot {name} is Ready, and its {} is on no disk",
                        volume.name
                    ));
                };
                self.count += usize::from(!self.seen.contains_key(&snapshot.meta.uid));
                let first = self.seen.entry(snapshot.meta.uid.clone()).or_insert(instant.clone());
                promise!(*first == instant, "Snapshot {name} shows more than one instant");
            }
        }
        Ok(())
    }
}
