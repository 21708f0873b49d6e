//! Copies another driver's claim on this node into `staging`: by passes while its pods run, and a last one once the
//! controller says that no pod can have it. The source is only read.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::foreign::Foreign;
use super::pace::{LEAST_REST, Meter, POLL, Throttle};
use super::{catch_up, data_in, request};
use crate::agent::operations::Worker;
use crate::agent::volume::records;
use crate::api::{ClaimRequest, CopyProgress, Fill};
use crate::cache::StoredVolume;
use crate::storage::copy::device::DeviceCopier;
use crate::storage::copy::remote::Report;
use crate::storage::copy::{Copier, CopyError, Passes, held, not_yet};
use crate::types::Bytes;

/// How long the pods stay down for a source that cannot be had, or that something else still has.
const PATIENCE: Duration = Duration::from_secs(60);

/// Many drivers hold no claim to its size.
fn with_room_to_spare(used: Bytes) -> Bytes {
    (used + Bytes::new(used.get() / 10)).ceil()
}

impl Worker {
    pub fn switch(&self) -> io::Result<()> {
        self.agent.operations.set_staging(&self.id, true);
        let result = self.copy_claim();
        self.store.remeasure.notify_one();
        self.agent.operations.set_staging(&self.id, false);
        result
    }

    fn wanted_claim(&self) -> io::Result<(StoredVolume, ClaimRequest)> {
        self.agent.operations.ensure_not_cancelled(&self.id).map_err(not_yet)?;
        let target = self.agent.requested(&self.id, request::may_resume)?;
        match target.spec.fill.clone() {
            Fill::Claim(request) => Ok((target, *request)),
            _ => Err(not_yet("its request has changed")),
        }
    }

    /// Tries again while pods are down for it, and then fails for good, so that they start on their old data.
    fn insist<T>(&self, step: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let began = Instant::now();
        loop {
            let error = match step() {
                Err(error) if matches!(CopyError::of(&error), Some(CopyError::NotYet(_))) => error,
                other => return other,
            };
            if !self.wanted_claim()?.0.status.last_pass {
                return Err(error);
            }
            if began.elapsed() > PATIENCE {
                return Err(io::Error::other(error.to_string()));
            }
            std::thread::sleep(POLL * 5);
        }
    }

    fn copy_claim(&self) -> io::Result<()> {
        let (target, request) = self.wanted_claim()?;
        let attributes = target.attributes();
        let source = self.insist(|| Foreign::open(&self.agent, &request, attributes.block))?;
        self.store.verify().map_err(not_yet)?;
        let dir = self.store.disk.stage_again(&self.id, attributes.backend)?;
        let path = data_in(&dir, attributes);
        if attributes.block {
            let mut copier = DeviceCopier::new(&source.path, &path, attributes.size)?;
            self.copy_in_passes(&source, copier.length(), &mut copier)?;
            copier.finish()?;
        } else {
            self.copy_files(&source, &path, attributes.size)?;
            self.store.check_fit(&path, attributes)?;
        }
        source.verify()?;
        source.ensure_unused()?;
        let _lock = self.agent.lock(&self.id);
        let record = records::first_record(&self.wanted_claim()?.0);
        if record.attributes.size != attributes.size {
            return Err(not_yet("its size has changed"));
        }
        self.store.verify().map_err(not_yet)?;
        self.store.disk.record_staged(&self.id, &record, false)?;
        self.store.disk.move_in(&self.id)?;
        tracing::info!(id = %self.id, pv = request.persistent_volume, "copied the claim");
        Ok(())
    }

    fn copy_files(&self, source: &Foreign, path: &Path, size: Bytes) -> io::Result<()> {
        let used = held::to_copy(&source.path)?;
        if used > size {
            return Err(CopyError::NeedsRoom(vec![with_room_to_spare(used)]).into());
        }
        let mut copier = Copier::of_foreign(&source.path, path, size)?;
        match self.copy_in_passes(source, used, &mut copier) {
            Err(error) if CopyError::of(&error) == Some(&CopyError::OutOfRoom) => {
                let used = held::to_copy(&source.path)?.max(copier.taken());
                Err(CopyError::NeedsRoom(vec![with_room_to_spare(used)]).into())
            }
            other => other.and_then(|()| copier.finish()),
        }
    }

    fn copy_in_passes(&self, source: &Foreign, total: Bytes, copier: &mut impl Passes) -> io::Result<()> {
        let (mut meter, mut throttle) = (Meter::new(), Throttle::new());
        let (mut done, mut looked, mut rate) = (Bytes::ZERO, None::<Instant>, None);
        let mut watch = |count: Bytes, is_caught_up: bool| {
            if looked.is_none_or(|time| time.elapsed() > POLL * 10) {
                let (target, request) = self.wanted_claim()?;
                rate = request.max_rate.filter(|_| !target.status.last_pass);
                looked = Some(Instant::now());
            }
            done += count;
            if let Some(progress) = meter.read(Report {
                done,
                total,
                is_caught_up,
            }) {
                self.report(CopyProgress::transferring(progress));
            }
            throttle.wait(count, rate);
            Ok(())
        };
        let is_last_due = || Ok::<bool, io::Error>(self.wanted_claim()?.0.status.last_pass);
        let is_live = !is_last_due()?;
        if is_live {
            let began = Instant::now();
            catch_up(std::slice::from_mut(copier), &mut |count| watch(count, false))?;
            watch(Bytes::ZERO, true)?;
            let mut next_pass = Instant::now() + LEAST_REST.max(began.elapsed());
            while !is_last_due()? {
                if Instant::now() >= next_pass {
                    let began = Instant::now();
                    source.verify()?;
                    copier.live_pass(&mut |count| watch(count, true))?;
                    next_pass = Instant::now() + LEAST_REST.max(began.elapsed() * 9);
                }
                std::thread::sleep(POLL);
            }
        }
        self.insist(|| source.ensure_unused())?;
        source.verify()?;
        copier.last_pass(&mut |count| watch(count, is_live))
    }
}
