//! Makes snapshots and clones: in `staging`, by passes while the pods run and a last one while they are paused. Only
//! when all of a group are whole and synced is any moved in.

use super::{NeedsRoom, Worker};
use crate::agent::data_key;
use crate::agent::pause::Writers;
use crate::agent::store::active::ActiveStore;
use crate::agent::volume::copy::{self, Job, Part};
use crate::agent::volume::locks::Lock;
use crate::agent::volume::records;
use crate::api::Problem;
use crate::cache::StoredVolume;
use crate::storage::backend::{self, Notes, VolumeData};
use crate::storage::copy::{Copier, held, reshape};
use crate::storage::quota::Quotas;
use crate::storage::{Entry, Record, pristine, walk};
use crate::types::{Bytes, Taken, VolumeAttributes, VolumeId};
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_LIVE_PASSES: usize = 4;
/// After a pass as short as this, another would gain little.
const SHORT_PASS: Duration = Duration::from_millis(500);

/// One copy under way.
struct Draft {
    part: Part,
    from: Arc<ActiveStore>,
    to: Arc<ActiveStore>,
    /// As the source's record has them.
    attributes: VolumeAttributes,
    /// Its directory in `staging`.
    dir: PathBuf,
}

pub fn not_yet(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::WouldBlock, why.to_string())
}

fn whole(store: &ActiveStore, id: &VolumeId) -> io::Result<Record> {
    store.verify().map_err(not_yet)?;
    match store.disk.entry(&store.id, id) {
        Entry::Whole { record, .. } => Ok(record),
        _ => Err(io::Error::other(format!(
            "its source {id} is no longer whole on its disk"
        ))),
    }
}

impl Draft {
    fn id(&self) -> &VolumeId {
        &self.part.target.id
    }

    fn source(&self) -> VolumeData<'_> {
        self.from.volume(&self.part.source.id, &self.attributes)
    }

    /// Where the data is until it is reshaped.
    fn path(&self) -> PathBuf {
        self.dir.join(backend::of(self.attributes.backend).data_name())
    }

    /// The most that it may take as it is first copied.
    fn room(&self) -> Bytes {
        let target = self.part.target.attributes();
        self.part.order.room
            + if target.is_snapshot() {
                Bytes::ZERO
            } else {
                target.size.ceil()
            }
    }
}

/// The instant that some copies show.
struct Moment {
    at: Timestamp,
    /// How long pods were paused for it.
    pause: Duration,
    /// Each source's, as they were then.
    notes: Vec<Notes>,
}

impl Moment {
    fn of(drafts: &[Draft], at: Timestamp, pause: Duration) -> io::Result<Self> {
        let notes = drafts
            .iter()
            .map(|draft| draft.source().notes())
            .collect::<io::Result<_>>()?;
        Ok(Self { at, pause, notes })
    }
}

impl Worker {
    pub(super) fn copy(&self) -> io::Result<()> {
        let Job::Take(parts) = copy::job_for(&self.agent.runtime.state().cache, &self.id) else {
            return Err(not_yet("its order has changed"));
        };
        let ids: Vec<VolumeId> = parts.iter().map(|part| part.target.id.clone()).collect();
        self.agent.operations.staging.lock().extend(ids.iter().cloned());
        let drafts: io::Result<Vec<Draft>> = parts.into_iter().map(|part| self.stage(part)).collect();
        let result = drafts.and_then(|drafts| {
            let made = self.make(&drafts);
            // The room is given back before the cluster hears of a failure.
            drafts.iter().for_each(|draft| drop(draft.to.disk.unstage(draft.id())));
            drafts.iter().for_each(|draft| draft.to.remeasure.notify_one());
            made
        });
        self.agent.operations.staging.lock().retain(|id| !ids.contains(id));
        ids.iter().for_each(|id| self.agent.enqueue(data_key(id)));
        result
    }

    fn lock_all<'i>(&self, ids: impl Iterator<Item = &'i VolumeId>) -> Vec<Lock> {
        let in_order: BTreeSet<&VolumeId> = ids.collect();
        in_order
            .into_iter()
            .map(|id| self.tasks.block_on(self.agent.locks.lock(id)))
            .collect()
    }

    fn stage(&self, part: Part) -> io::Result<Draft> {
        let store_of = |id: &VolumeId| {
            self.agent
                .store_of(id)
                .ok_or_else(|| not_yet(format!("the store of {id} is not in use")))
        };
        let (from, to) = (store_of(&part.source.id)?, store_of(&part.target.id)?);
        let attributes = whole(&from, &part.source.id)?.attributes;
        let _lock = self.lock_all([&part.target.id].into_iter());
        to.verify().map_err(not_yet)?;
        if to.disk.entry(&to.id, &part.target.id) != Entry::Absent {
            return Err(io::Error::other(copy::INTERRUPTED));
        }
        let dir = to.disk.stage(&part.target.id)?;
        Ok(Draft {
            part,
            from,
            to,
            attributes,
            dir,
        })
    }

    fn make(&self, drafts: &[Draft]) -> io::Result<()> {
        let copiers = drafts
            .iter()
            .map(|draft| Copier::new(&draft.source().path(), &draft.path(), draft.room()));
        let mut copiers: Vec<Copier> = copiers.collect::<io::Result<_>>()?;
        let sizes: Vec<Bytes> = drafts
            .iter()
            .map(|draft| held::to_copy(&draft.source().path()))
            .collect::<io::Result<_>>()?;
        let needs = |copiers: &[Copier]| {
            let need = |(copier, size): (&Copier, &Bytes)| {
                copier.taken().max(if copier.clones() { Bytes::ZERO } else { *size })
            };
            copiers.iter().zip(&sizes).map(need).collect()
        };
        // A volume's source may take a little more than its size, by the allowance for inodes.
        if drafts.iter().all(|draft| draft.part.target.attributes().is_snapshot()) {
            check_room(drafts, needs(&copiers))?;
        }

        let (total, mut done, mut progress) = (
            sizes.iter().copied().sum(),
            Bytes::ZERO,
            self.progress(Problem::copying),
        );
        let mut watch = |count: Bytes| {
            done += count;
            progress(done, total)
        };
        let copied = if drafts.iter().all(|draft| draft.attributes.is_snapshot()) {
            let copied = copiers.iter_mut().try_for_each(|copier| copier.last_pass(&mut watch));
            copied.and_then(|()| Moment::of(drafts, Timestamp::now(), Duration::ZERO))
        } else {
            catch_up(drafts, &mut copiers, &mut watch).and_then(|()| self.last_pass(drafts, &mut copiers, &mut watch))
        };
        if copied
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::FileTooLarge)
        {
            check_room(drafts, needs(&copiers))?;
        }
        let Moment { at, pause, notes } = copied?;
        let mut takes = Vec::new();
        for ((draft, copier), notes) in drafts.iter().zip(copiers).zip(notes) {
            // What is being erased vanishes with no error, and that begins with a rename.
            whole(&draft.from, &draft.part.source.id)?;
            let cloned = copier.clones();
            copier.finish()?;
            notes.write_to(&draft.dir)?;
            let held = held::alone(&draft.path())?;
            takes.push(Taken {
                at,
                pause_millis: pause.as_millis() as u64,
                cloned,
                held,
                held_together: held,
            });
        }
        let needs = drafts
            .iter()
            .zip(&mut takes)
            .map(|(draft, taken)| added_by(draft, taken));
        check_room(drafts, needs.collect::<io::Result<_>>()?)?;
        drafts
            .iter()
            .zip(takes)
            .try_for_each(|(draft, taken)| complete(draft, taken, &mut watch))?;
        self.move_in(drafts)
    }

    /// No pod can mount or unmount a source meanwhile.
    fn last_pass(
        &self,
        drafts: &[Draft],
        copiers: &mut [Copier],
        watch: &mut dyn FnMut(Bytes) -> io::Result<()>,
    ) -> io::Result<Moment> {
        let _locks = self.lock_all(drafts.iter().map(|draft| &draft.part.source.id));

        for (draft, copier) in drafts.iter().zip(copiers.iter()) {
            if whole(&draft.from, &draft.part.source.id)?.attributes.size != draft.attributes.size {
                return Err(not_yet("its source has been resized"));
            }

            // What is written out now need not be during the pause.
            draft.source().flush()?;
            if copier.clones() {
                copier.flush_source()?;
            }
        }
        let limit = drafts
            .iter()
            .map(|draft| draft.part.order.max_pause)
            .min()
            .unwrap_or_default();
        let sources: Vec<VolumeData> = drafts.iter().map(Draft::source).collect();
        let mut at = Timestamp::now();
        let pause = Writers::of(&self.agent, &self.tasks, &sources)?.while_paused(&self.id, limit, |is_paused| {
            at = Timestamp::now();
            for (source, copier) in sources.iter().zip(copiers) {
                source.flush()?;
                copier.last_pass(&mut |count| is_paused().and_then(|()| watch(count)))?;
            }
            Ok(())
        })?;
        Moment::of(drafts, at, pause)
    }

    /// The first of the group goes last, so that it is whole only if all are.
    fn move_in(&self, drafts: &[Draft]) -> io::Result<()> {
        let _locks = self.lock_all(drafts.iter().map(Draft::id));
        self.agent.operations.ensure_not_cancelled(&self.id)?;
        for draft in drafts {
            draft.to.verify().map_err(not_yet)?;
            if !self
                .agent
                .stored_volume(draft.id())
                .is_some_and(|target| copy::is_wanted(&target))
            {
                return Err(not_yet("its order has changed"));
            }
        }
        for draft in drafts.iter().rev() {
            draft.to.disk.move_in(draft.id())?;
            tracing::info!(id = %draft.id(), source = %draft.part.source.id, "made the copy");
        }
        self.agent.pauser.forget(&self.id);
        Ok(())
    }
}

/// Copies while the pods run, for as long as that shortens the last pass.
fn catch_up(
    drafts: &[Draft],
    copiers: &mut [Copier],
    watch: &mut dyn FnMut(Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let mut previous = Duration::MAX;
    for _ in 0..MOST_LIVE_PASSES {
        let began = Instant::now();
        copiers.iter_mut().try_for_each(|copier| copier.live_pass(watch))?;
        let took = began.elapsed();
        if took < SHORT_PASS || took > previous / 2 || copiers.iter().all(Copier::clones) {
            break;
        }
        previous = took;
    }
    drafts.iter().try_for_each(|draft| draft.from.verify().map_err(not_yet))
}

/// A snapshot can wait for more room. A volume has its size.
fn check_room(drafts: &[Draft], needs: Vec<Bytes>) -> io::Result<()> {
    let Some((draft, need)) = drafts.iter().zip(&needs).find(|(draft, need)| **need > draft.room()) else {
        return Ok(());
    };
    if draft.part.target.attributes().is_snapshot() {
        return Err(io::Error::other(NeedsRoom(needs)));
    }
    Err(io::Error::other(format!(
        "its source holds {}, which is more than its size",
        need.ceil()
    )))
}

/// What a copy adds to the room that is promised on its store. A snapshot is counted with the others of its source.
fn added_by(draft: &Draft, taken: &mut Taken) -> io::Result<Bytes> {
    if !draft.part.target.attributes().is_snapshot() {
        // `held` has an allowance for inodes, which no size counts.
        return Ok(if backend::of(draft.attributes.backend).is_directory() {
            walk::usage(&draft.path(), || Ok(()))?.bytes
        } else {
            Bytes::ZERO
        });
    }
    let (before, after) = draft
        .to
        .held_with(&draft.part.source.id, draft.id(), draft.path(), taken.held)?;
    taken.held_together = after;
    Ok(after.saturating_sub(before))
}

fn complete(draft: &Draft, taken: Taken, watch: &mut dyn FnMut(Bytes) -> io::Result<()>) -> io::Result<()> {
    let target = &draft.part.target;
    if !target.attributes().is_snapshot() {
        return complete_volume(&draft.to, target, &draft.dir, &draft.attributes, taken, watch);
    }
    let mut record = Record {
        taken: Some(taken),
        ..records::first_record(target)
    };
    record.attributes.size = draft.attributes.size;
    draft.to.disk.record_staged(draft.id(), &record, false)
}

/// Gives a clone in `staging` its backend, its size and its record.
pub fn complete_volume(
    store: &ActiveStore,
    clone: &StoredVolume,
    dir: &Path,
    source: &VolumeAttributes,
    taken: Taken,
    watch: &mut dyn FnMut(Bytes) -> io::Result<()>,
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
    if target.backend.capabilities().has_quota {
        let used = walk::usage(&dir.join(backend::of(target.backend).data_name()), || Ok(()))?;
        Quotas::of(&store.disk.root)?.check_fit(used, target.size)?;
    }
    // What a rollback gives a volume was written by that volume's own pods.
    if clone.status.replaces.is_none() {
        pristine::begin(dir)?;
    }
    // Even at the same size, the source's own growth may have been unfinished.
    let is_image = |attributes: &VolumeAttributes| attributes.backend.capabilities().own_filesystem;
    store
        .disk
        .record_staged(&clone.id, &record, is_image(source) && is_image(target))
}
