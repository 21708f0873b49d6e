//! Fills new data from other data. `request` says whether to, and the others do it. All of them catch up and pause here.

mod foreign;
mod import;
mod local;
mod pace;
mod receive;
pub mod request;
pub(super) mod rounds;
pub(super) mod send;
mod switch;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Agent;
use super::pause::Writers;
use super::store::active::ActiveStore;
use super::volume::locks::Lock;
use crate::cache::StoredVolume;
use crate::storage::backend::{self, Notes, VolumeData};
use crate::storage::copy::{Copier, reshape};
use crate::storage::copy::{Passes, Watch, not_yet};
use crate::types::{Delay, VolumeAttributes, VolumeId};

const MOST_LIVE_PASSES: u32 = 5;
/// After a pass as short as this, another would gain little.
const SHORT_PASS: Duration = Duration::from_millis(100);

/// Copies while the pods run, for as long as that shortens the last pass.
fn catch_up(copies: &mut [impl Passes], watch: Watch) -> io::Result<()> {
    let mut previous = Duration::MAX;
    for _ in 0..MOST_LIVE_PASSES {
        let began = Instant::now();
        copies.iter_mut().try_for_each(|copy| copy.live_pass(watch))?;
        let took = began.elapsed();
        if took < SHORT_PASS || took > previous / 4 * 3 {
            break;
        }
        previous = took;
    }
    Ok(())
}

/// Where the data is in a directory in `staging`.
fn data_in(dir: &Path, attributes: &VolumeAttributes) -> PathBuf {
    dir.join(backend::of(attributes.backend).data_name())
}

/// Gives data in `dir` that came whole from another store the backend that it is to have on this one, or else corrects
/// `asked`. Under a limit that it has passed already, its pods could not write at all.
pub(super) fn settle_backend(
    store: &ActiveStore,
    dir: &Path,
    sent: &VolumeAttributes,
    asked: &mut VolumeAttributes,
    watch: Watch,
) -> io::Result<()> {
    if sent.backend.converts_to(asked.backend) && store.check_fit(&data_in(dir, asked), asked).is_err() {
        asked.backend = sent.backend;
    }
    reshape::reshape(dir, sent, asked, watch)
}

/// A copy's source, as its record had it when the copy began.
struct Source<'a> {
    store: &'a ActiveStore,
    id: &'a VolumeId,
    attributes: &'a VolumeAttributes,
}

/// The instant that some copies show.
struct Moment {
    at: Timestamp,
    /// How long pods were paused for it.
    pause: Duration,
    /// Each source's, as they were then.
    notes: Vec<Notes>,
}

impl Agent {
    /// A copy's object, while its request stands.
    fn requested(&self, id: &VolumeId, stands: fn(&StoredVolume) -> bool) -> io::Result<StoredVolume> {
        let target = self.stored_volume(id).filter(stands);
        target.ok_or_else(|| not_yet("its request has changed"))
    }

    /// Blocks the thread until it has a volume's lock.
    pub(super) fn lock(&self, id: &VolumeId) -> Lock {
        self.tasks.block_on(self.locks.lock(id))
    }

    fn lock_all<'i>(&self, ids: impl Iterator<Item = &'i VolumeId>) -> Vec<Lock> {
        let in_order: BTreeSet<&VolumeId> = ids.collect();
        in_order.into_iter().map(|id| self.lock(id)).collect()
    }

    /// Brings some copies on this node to one instant of their sources.
    fn copy_instant(
        &self,
        first: &VolumeId,
        limit: Delay,
        sources: &[Source],
        copiers: &mut [Copier],
        watch: Watch,
    ) -> io::Result<Moment> {
        loop {
            if !sources.iter().all(|source| source.attributes.is_snapshot()) {
                catch_up(copiers, watch)?;
            }
            let moment = self.take_instant(first, limit, sources, copiers, watch)?;
            let checks: Vec<bool> = copiers.iter().map(Copier::is_complete).collect::<io::Result<_>>()?;
            if !checks.contains(&false) {
                return Ok(moment);
            }
            tracing::info!(id = %first, "a file changed unheard, so the pods are paused again");
            copiers.iter_mut().for_each(Copier::reopen);
        }
    }

    /// Makes the last pass of each copy while the sources' pods are paused, and none can mount or unmount one. A snapshot
    /// has no pods. `limit` holds for all the tries of `first`.
    fn take_instant(
        &self,
        first: &VolumeId,
        limit: Delay,
        sources: &[Source],
        copies: &mut [impl Passes],
        watch: Watch,
    ) -> io::Result<Moment> {
        let volumes: Vec<VolumeData> = sources.iter().map(|it| it.store.volume(it.id, it.attributes)).collect();
        let (mut at, mut pause, mut _locks) = (Timestamp::now(), Duration::ZERO, Vec::new());
        if sources.iter().all(|source| source.attributes.is_snapshot()) {
            copies.iter_mut().try_for_each(|copy| copy.last_pass(watch))?;
        } else {
            _locks = self.lock_all(sources.iter().map(|source| source.id));
            let writers = Writers::of(self, &volumes)?;
            for ((source, volume), copier) in sources.iter().zip(&volumes).zip(copies.iter()) {
                if source.store.whole(source.id)?.0.attributes.size != source.attributes.size {
                    return Err(not_yet("its source has been resized"));
                }
                // What is written out now need not be during the pause.
                volume.flush()?;
                copier.write_out()?;
            }
            pause = writers.while_paused(first, limit, |is_paused| {
                at = Timestamp::now();
                for (volume, copier) in volumes.iter().zip(copies) {
                    volume.flush()?;
                    copier.note_writers(&|| writers.processes());
                    copier.last_pass(&mut |count| is_paused().and_then(|()| watch(count)))?;
                }
                Ok(())
            })?;
        }
        // What is being erased vanishes with no error, and that begins with a rename.
        sources
            .iter()
            .try_for_each(|source| source.store.whole(source.id).map(drop))?;
        let notes = volumes.iter().map(VolumeData::notes).collect::<io::Result<_>>()?;
        Ok(Moment { at, pause, notes })
    }
}
