//! What fills new data: the stream between two agents, and an import. The real requests, fence and checks decide what
//! they may carry, which is one small file.

use crate::cluster::Cluster;
use crate::fs::MemoryFs;
use crate::machine::Machine;
use crate::oracle::{COPY, IMPORTED, token_of};
use crate::snapshots;
use berth::agent::copy::request::{self, Purpose};
use berth::agent::operations::Progress;
use berth::agent::volume::records::first_record;
use berth::api::{CopyProgress, TransferProgress};
use berth::cache::{By, Cache, StoredVolume};
use berth::storage::{Disk, Entry, Fs, Record};
use berth::types::{Backend, Bytes, Taken, VolumeId};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

#[derive(Clone, PartialEq)]
pub enum Sent {
    LivePass,
    /// The size in the source's record, and what pods wrote, if anything.
    LastPass(Bytes, Option<String>),
    Clone(String),
    /// A snapshot that moves: what it has, and its instant.
    Snapshot(Option<String>, Timestamp),
}

/// What a snapshot or a clone of some data has.
pub fn copy_token(disk: &Disk<MemoryFs>, source: &VolumeId) -> String {
    format!("{COPY}{:?}", token_of(disk, source))
}

/// Follows the steps of the real sender.
fn send(sender: &Machine, truth: &Cache, target: &StoredVolume) -> Option<Sent> {
    let known = &sender.watches.state.cache.stored_volumes;
    let source = known.get(request::remote_source(target)?.as_str())?;
    let purpose = request::why_send(source, truth.stored_volumes.get(target.id.as_str())?)?;
    let Entry::Whole { record, .. } = sender.disk.entry(&sender.store, &source.id) else {
        return None;
    };
    match purpose {
        Purpose::Clone { .. } if target.attributes().is_snapshot() => {
            Some(Sent::Snapshot(token_of(&sender.disk, &source.id), record.taken?.at))
        }
        Purpose::Clone { .. } => Some(Sent::Clone(copy_token(&sender.disk, &source.id))),
        Purpose::Move if source.fence() != Some(&target.id) => Some(Sent::LivePass),
        Purpose::Move => (record.fence.as_ref() == Some(&target.id))
            .then(|| Sent::LastPass(record.attributes.size, token_of(&sender.disk, &source.id))),
    }
}

impl Cluster {
    /// Gives an agent what its peer would send it now. After disks have changed places, that may be itself.
    pub fn connect(&mut self, at: usize) {
        let receiver = &self.machines[at];
        let targets = receiver
            .watches
            .state
            .cache
            .stored_volumes
            .by(By::Store, receiver.store.as_str());
        let sent = |target: &StoredVolume| {
            let mut senders = self
                .machines
                .iter()
                .filter(|it| !receiver.cut_off && !it.cut_off && it.is_active);
            Some((
                target.id.clone(),
                senders.find_map(|it| send(it, &self.server.truth, target))?,
            ))
        };
        let inbox: BTreeMap<VolumeId, Sent> = targets.filter_map(sent).collect();
        let receiver = &mut self.machines[at];
        let old = std::mem::replace(&mut receiver.inbox, inbox.clone());
        for id in old.keys().chain(inbox.keys()).filter(|id| old.get(id) != inbox.get(id)) {
            receiver.enqueue(id);
        }
    }
}

fn caught_up() -> Progress {
    Progress::UnderWay(CopyProgress::transferring(TransferProgress {
        is_caught_up: true,
        ..TransferProgress::default()
    }))
}

pub fn taken(at: Timestamp, held: Bytes, held_together: Bytes) -> Option<Taken> {
    Some(Taken {
        at,
        pause_millis: 0,
        cloned: false,
        held,
        held_together,
    })
}

/// Follows the steps of the real receiver.
pub fn receive(target: &StoredVolume, disk: &Disk<MemoryFs>, sent: Option<&Sent>, now: Timestamp) -> Progress {
    let mut record = first_record(target);
    let token = match sent {
        Some(Sent::LivePass) => return caught_up(),
        Some(Sent::LastPass(size, token)) if *size == record.attributes.size => token.as_deref(),
        Some(Sent::Clone(token)) => {
            record.taken = taken(now, Bytes::ZERO, Bytes::ZERO);
            Some(token.as_str())
        }
        Some(Sent::Snapshot(token, at)) => {
            let Ok(together) = snapshots::held_with(disk, &record) else {
                return Progress::UnderWay(CopyProgress::waiting("it tries again".into()));
            };
            record.taken = taken(*at, snapshots::HELD, together);
            token.as_deref()
        }
        _ => return Progress::UnderWay(CopyProgress::waiting("it tries again".into())),
    };
    Progress::Done(stage(disk, &target.id, &record, token).and_then(|()| disk.move_in(&target.id)))
}

pub fn import(target: &StoredVolume, disk: &Disk<MemoryFs>) -> Progress {
    if !target.status.last_pass {
        return caught_up();
    }
    let (dir, fs) = (disk.volume_dir(&target.id), &disk.fs);
    let take = || {
        fs.remove(&dir.join("incoming"))?;
        make_data(fs, &dir.join("incoming"), Backend::Directory, Some(IMPORTED))?;
        fs.rename(&dir.join("incoming"), &dir.join("data"))?;
        fs.sync(&dir)
    };
    Progress::Done(take())
}

pub fn stage(disk: &Disk<MemoryFs>, id: &VolumeId, record: &Record, token: Option<&str>) -> io::Result<()> {
    let backend = record.attributes.backend;
    let data = disk
        .stage(id)?
        .join(if backend == Backend::Image { "image" } else { "data" });
    make_data(&disk.fs, &data, backend, token)?;
    disk.record_staged(id, record, false)
}

fn make_data(fs: &MemoryFs, data: &Path, backend: Backend, token: Option<&str>) -> io::Result<()> {
    if backend == Backend::Image {
        fs.write(data, token.unwrap_or("").as_bytes())?;
        return fs.sync(data);
    }
    fs.make_dir(data, 0o777)?;
    if let Some(token) = token {
        fs.write(&data.join("token"), token.as_bytes())?;
        fs.sync(&data.join("token"))?;
    }
    fs.sync(data)
}
