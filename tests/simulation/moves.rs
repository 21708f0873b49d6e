//! The stream between two agents. The real orders, fence and checks decide what it may carry, which is one small file.

use crate::cluster::Cluster;
use crate::fs::MemoryFs;
use crate::machine::Machine;
use crate::oracle::token_path;
use berth::agent::operations::Progress;
use berth::agent::volume::copy;
use berth::agent::volume::records::first_record;
use berth::api::{Fault, Problem, TransferProgress};
use berth::cache::{By, Cache, StoredVolume};
use berth::storage::{Disk, Entry, Fs, Record};
use berth::types::{Backend, VolumeId};
use std::collections::BTreeMap;
use std::io;

#[derive(Clone, PartialEq)]
pub enum Sent {
    LivePass,
    /// The source's record, and what pods wrote, if anything.
    LastPass(Box<Record>, Option<Vec<u8>>),
}

/// Follows the steps of the real sender.
fn send(sender: &Machine, truth: &Cache, target: &StoredVolume) -> Option<Sent> {
    let source = sender
        .watches
        .state
        .cache
        .stored_volumes
        .get(copy::remote_source(target)?.as_str())?;
    copy::why_send(source, truth.stored_volumes.get(target.id.as_str())?)?;
    let Entry::Whole { record, .. } = sender.disk.entry(&sender.store, &source.id) else {
        return None;
    };
    if source.moved_to() != Some(&target.id) {
        return Some(Sent::LivePass);
    }
    let token = sender
        .disk
        .fs
        .read(&token_path(&sender.disk, &source.id, record.attributes.backend))
        .ok();
    (record.moved_to.as_ref() == Some(&target.id)).then(|| Sent::LastPass(record.into(), token))
}

impl Cluster {
    /// Gives an agent what its peer would send it now.
    pub fn connect(&mut self, at: usize) {
        let (receiver, sender) = (&self.machines[at], &self.machines[1 - at]);
        let is_connected = !receiver.cut_off && !sender.cut_off && sender.is_active;
        let targets = receiver
            .watches
            .state
            .cache
            .stored_volumes
            .by(By::Store, receiver.store.as_str());
        let sent = |target: &StoredVolume| Some((target.id.clone(), send(sender, &self.server.truth, target)?));
        let inbox: BTreeMap<VolumeId, Sent> = targets.filter(|_| is_connected).filter_map(sent).collect();
        let receiver = &mut self.machines[at];
        let old = std::mem::replace(&mut receiver.inbox, inbox.clone());
        for id in old.keys().chain(inbox.keys()).filter(|id| old.get(id) != inbox.get(id)) {
            receiver.enqueue(id);
        }
    }
}

/// Follows the steps of the real receiver.
pub fn receive(cache: &Cache, disk: &Disk<MemoryFs>, id: &VolumeId, sent: Option<&Sent>) -> Progress {
    let record = first_record(cache.stored_volumes.get(id.as_str()).unwrap());
    match sent {
        Some(Sent::LivePass) => Progress::Told(Problem::transferring(TransferProgress {
            is_caught_up: true,
            ..TransferProgress::default()
        })),
        Some(Sent::LastPass(source, token)) if source.attributes.size == record.attributes.size => {
            Progress::Done(complete(disk, id, &record, token.as_deref()))
        }
        _ => Progress::Told(Problem::new(Fault::Copying, "it tries again")),
    }
}

fn complete(disk: &Disk<MemoryFs>, id: &VolumeId, record: &Record, token: Option<&[u8]>) -> io::Result<()> {
    let dir = disk.stage(id)?;
    let is_image = record.attributes.backend == Backend::Image;
    let (data, file) = if is_image {
        (dir.join("image"), dir.join("image"))
    } else {
        (dir.join("data"), dir.join("data/token"))
    };
    if !is_image {
        disk.fs.make_dir(&data, 0o777)?;
    }
    if let Some(token) = token {
        disk.fs.write(&file, token)?;
        disk.fs.sync(&file)?;
    }
    disk.fs.sync(&data)?;
    disk.record_staged(id, record, false)?;
    disk.move_in(id)
}
