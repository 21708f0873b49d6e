//! Makes snapshots and clones: in `staging`, by passes while the pods run and a last one while they are paused. Only
//! when all of a group are whole and synced is any moved in.

use super::request::{Part, Work};
use super::{Moment, Source, data_in, request};
use crate::agent::data_key;
use crate::agent::operations::Worker;
use crate::agent::store::active::ActiveStore;
use crate::agent::volume::records;
use crate::cache::StoredVolume;
use crate::storage::backend;
use crate::storage::copy::{Copier, CopyError, Watch, held, not_yet, reshape};
use crate::storage::{Entry, Record, pristine, walk};
use crate::types::{Bytes, Role, Taken, VolumeAttributes, VolumeId};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One copy under way.
struct Staged {
    part: Part,
    from: Arc<ActiveStore>,
    to: Arc<ActiveStore>,
    /// As the source's record has them.
    attributes: VolumeAttributes,
    /// Its directory in `staging`.
    dir: PathBuf,
}

impl Staged {
    fn id(&self) -> &VolumeId {
        &self.part.target.id
    }

    fn makes_snapshot(&self) -> bool {
        self.part.target.attributes().is_snapshot()
    }

    fn source(&self) -> Source<'_> {
        Source {
            store: &self.from,
            id: &self.part.source.id,
            attributes: &self.attributes,
        }
    }

    fn source_path(&self) -> PathBuf {
        self.from.disk.data_path(&self.part.source.id, self.attributes.backend)
    }

    /// Where the data is until it is reshaped.
    fn path(&self) -> PathBuf {
        data_in(&self.dir, &self.attributes)
    }

    fn copier(&self) -> io::Result<Copier> {
        let copier = Copier::of_volume(&self.source_path(), &self.path(), self.room())?;
        let is_of_files = !self.attributes.is_snapshot() && backend::of(self.attributes.backend).is_directory();
        if self.makes_snapshot() && is_of_files {
            copier.noting_origins()
        } else {
            Ok(copier)
        }
    }

    /// The most that it may take as it is first copied.
    fn room(&self) -> Bytes {
        if self.makes_snapshot() {
            return self.part.request.room;
        }
        self.part.request.room + self.part.target.attributes().size.ceil()
    }
}

impl Worker {
    pub fn copy(&self) -> io::Result<()> {
        let Work::Take(parts) = request::work_for(&self.agent.runtime.state().cache, &self.id) else {
            return Err(not_yet("its request has changed"));
        };
        let ids: Vec<VolumeId> = parts.iter().map(|part| part.target.id.clone()).collect();
        ids.iter().for_each(|id| self.agent.operations.set_staging(id, true));
        let copies: io::Result<Vec<Staged>> = parts.into_iter().map(|part| self.stage(part)).collect();
        let result = copies.and_then(|copies| {
            let made = self.make(&copies);
            // The room is given back before the cluster hears of a failure.
            copies
                .iter()
                .for_each(|staged| drop(staged.to.disk.unstage(staged.id())));
            copies.iter().for_each(|staged| staged.to.remeasure.notify_one());
            made
        });
        for id in &ids {
            self.agent.operations.set_staging(id, false);
            self.agent.enqueue(data_key(id));
        }
        result
    }

    fn stage(&self, part: Part) -> io::Result<Staged> {
        let store_of = |id: &VolumeId| {
            self.agent
                .store_of(id)
                .ok_or_else(|| not_yet(format!("the store of {id} is not in use")))
        };
        let (from, to) = (store_of(&part.source.id)?, store_of(&part.target.id)?);
        let attributes = from.whole(&part.source.id)?.0.attributes;
        let _lock = self.agent.lock(&part.target.id);
        to.verify().map_err(not_yet)?;
        if to.disk.entry(&to.id, &part.target.id) != Entry::Absent {
            return Err(io::Error::other(request::INTERRUPTED));
        }
        let dir = to.disk.stage(&part.target.id)?;
        Ok(Staged {
            part,
            from,
            to,
            attributes,
            dir,
        })
    }

    fn make(&self, copies: &[Staged]) -> io::Result<()> {
        let copiers = copies.iter().map(Staged::copier);
        let mut copiers: Vec<Copier> = copiers.collect::<io::Result<_>>()?;
        let sizes: Vec<Bytes> = copies
            .iter()
            .map(|staged| held::to_copy(&staged.source_path()))
            .collect::<io::Result<_>>()?;
        let needs = |copiers: &[Copier]| {
            let need = |(copier, size): (&Copier, &Bytes)| {
                copier.taken().max(if copier.clones() { Bytes::ZERO } else { *size })
            };
            copiers.iter().zip(&sizes).map(need).collect()
        };
        // A volume's source may take a little more than its size, by the allowance for inodes.
        if copies.iter().all(Staged::makes_snapshot) {
            check_room(copies, needs(&copiers))?;
        }

        let (total, mut done, mut progress) = (sizes.iter().copied().sum(), Bytes::ZERO, self.progress());
        let mut watch = |count: Bytes| {
            done += count;
            progress(done, total)
        };
        let copied = self.passes(copies, &mut copiers, &mut watch);
        if copied
            .as_ref()
            .is_err_and(|error| CopyError::of(error) == Some(&CopyError::OutOfRoom))
        {
            check_room(copies, needs(&copiers))?;
        }
        let Moment { at, pause, notes } = copied?;
        let mut takes = Vec::new();
        for ((staged, copier), notes) in copies.iter().zip(copiers).zip(notes) {
            let cloned = copier.clones();
            copier.finish()?;
            notes.write_to(&staged.dir)?;
            let held = held::alone(&staged.path())?;
            takes.push(Taken {
                at,
                pause_millis: pause.as_millis() as u64,
                cloned,
                held,
                held_together: held,
            });
        }
        let needs = copies
            .iter()
            .zip(&mut takes)
            .map(|(staged, taken)| added_by(staged, taken));
        check_room(copies, needs.collect::<io::Result<_>>()?)?;
        copies
            .iter()
            .zip(takes)
            .try_for_each(|(staged, taken)| complete(staged, taken, &mut watch))?;
        self.move_in(copies)
    }

    fn passes(&self, copies: &[Staged], copiers: &mut [Copier], watch: Watch) -> io::Result<Moment> {
        let sources: Vec<Source> = copies.iter().map(Staged::source).collect();
        let limit = copies.iter().map(|staged| staged.part.request.max_pause).min();
        self.agent
            .copy_instant(&self.id, limit.unwrap_or_default(), &sources, copiers, watch)
    }

    /// The first of the group goes last, so that it is whole only if all are.
    fn move_in(&self, copies: &[Staged]) -> io::Result<()> {
        let _locks = self.agent.lock_all(copies.iter().map(Staged::id));
        self.agent.operations.ensure_not_cancelled(&self.id)?;
        for staged in copies {
            staged.to.verify().map_err(not_yet)?;
            self.agent.requested(staged.id(), request::is_wanted)?;
        }
        for staged in copies.iter().rev() {
            staged.to.disk.move_in(staged.id())?;
            tracing::info!(id = %staged.id(), source = %staged.part.source.id, "made the copy");
        }
        self.agent.pauser.forget(&self.id);
        Ok(())
    }
}

/// A snapshot can wait for more room. A volume has its size.
fn check_room(copies: &[Staged], needs: Vec<Bytes>) -> io::Result<()> {
    let Some((staged, need)) = copies.iter().zip(&needs).find(|(staged, need)| **need > staged.room()) else {
        return Ok(());
    };
    if staged.makes_snapshot() {
        return Err(CopyError::NeedsRoom(needs).into());
    }
    Err(io::Error::other(format!(
        "its source holds {}, which is more than its size",
        need.ceil()
    )))
}

/// What a copy adds to the room that is promised on its store. A snapshot is counted with the others of its source.
fn added_by(staged: &Staged, taken: &mut Taken) -> io::Result<Bytes> {
    if !staged.makes_snapshot() {
        // `held` has an allowance for inodes, which no size counts.
        return Ok(if backend::of(staged.attributes.backend).is_directory() {
            walk::usage(&staged.path(), || Ok(()))?.bytes
        } else {
            Bytes::ZERO
        });
    }
    let measured = (staged.path(), taken.held);
    let (before, after) = staged
        .to
        .held_with(&staged.part.source.id, (taken.at, staged.id()), &measured)?;
    taken.held_together = after;
    Ok(after.saturating_sub(before))
}

fn complete(staged: &Staged, taken: Taken, watch: Watch) -> io::Result<()> {
    let target = &staged.part.target;
    if !target.attributes().is_snapshot() {
        return complete_volume(&staged.to, target, &staged.dir, &staged.attributes, taken, watch);
    }
    let mut record = Record {
        taken: Some(taken),
        ..records::first_record(target)
    };
    record.attributes.size = staged.attributes.size;
    staged.to.disk.record_staged(staged.id(), &record, false)
}

/// Gives a clone in `staging` its backend, its size and its record.
pub fn complete_volume(
    store: &ActiveStore,
    clone: &StoredVolume,
    dir: &Path,
    source: &VolumeAttributes,
    taken: Taken,
    watch: Watch,
) -> io::Result<()> {
    let record = Record {
        taken: Some(taken),
        ..records::first_record(clone)
    };
    let target = &record.attributes;
    if target.size < source.size {
        return Err(io::Error::other(format!("its source has grown to {}", source.size)));
    }
    reshape::reshape(dir, source, target, watch)?;
    store.check_fit(&data_in(dir, target), target)?;
    // What a rollback gives a volume was written by that volume's own pods.
    if *clone.role() == Role::Volume {
        pristine::begin(dir)?;
    }
    // Even at the same size, the source's own growth may have been unfinished.
    let is_image = |attributes: &VolumeAttributes| attributes.backend.capabilities().own_filesystem;
    store
        .disk
        .record_staged(&clone.id, &record, is_image(source) && is_image(target))
}
