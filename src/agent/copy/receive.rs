//! Fetches a copy from the agent that has its source: for a move, a snapshot that moves, or a clone that must be here. It
//! is made in `staging`, where it outlasts a broken connection and a restart, and is moved in only when it is whole and
//! synced.

use super::pace::Meter;
use super::{data_in, local, request};
use crate::agent::operations::Worker;
use crate::agent::volume::records;
use crate::api::{CopyProgress, Fill};
use crate::cache::{Kind, Name, StoredVolume};
use crate::storage::copy::remote::{Receiver, Report, Summary};
use crate::storage::copy::{Copier, CopyError, Passes, held, interruption, is_interruption, not_yet};
use crate::storage::{Fs, RealFs, backend};
use crate::types::{Bytes, Taken, VolumeAttributes};
use jiff::Timestamp;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// The first tries often come before the source's agent has heard of the request.
const QUIET_TRIES: u32 = 3;

impl Worker {
    pub fn receive(&self) -> io::Result<()> {
        self.agent.operations.set_staging(&self.id, true);
        let result = self.receive_until_whole();
        // The room is given back before the cluster hears of a failure.
        if result
            .as_ref()
            .is_err_and(|error| !matches!(CopyError::of(error), Some(CopyError::NotYet(_))))
        {
            let _ = self.store.disk.unstage(&self.id);
        }
        self.store.remeasure.notify_one();
        self.agent.operations.set_staging(&self.id, false);
        result
    }

    fn receive_until_whole(&self) -> io::Result<()> {
        let (mut pause, mut tries) = (FIRST_RETRY, 0);
        loop {
            let why = match self.try_to_receive(&mut pause) {
                Ok(()) => return Ok(()),
                Err(error) if self.store.verify().is_err() || self.wanted().is_err() => {
                    return Err(not_yet(error));
                }
                Err(error) if is_interruption(&error) => error.to_string(),
                Err(error) if CopyError::of(&error) == Some(&CopyError::OutOfRoom) => match self.wanted()?.spec.fill {
                    Fill::Move(_) => format!("{error}, until that is measured again"),
                    _ => return Err(io::Error::other("its source holds more than its size")),
                },
                Err(error) if error.kind() == ErrorKind::StorageFull => {
                    return Err(io::Error::other(format!(
                        "the disk of {} on {} is full ({error})",
                        self.store.id, self.agent.node
                    )));
                }
                Err(error) => return Err(error),
            };
            tries += 1;
            if tries > QUIET_TRIES || self.agent.operations.has_reported(&self.id) {
                self.report(CopyProgress::waiting(format!("it tries again, because {why}")));
            }
            std::thread::sleep(pause);
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    /// The copy's object, while its request stands.
    fn wanted(&self) -> io::Result<StoredVolume> {
        self.agent.operations.ensure_not_cancelled(&self.id).map_err(not_yet)?;
        self.agent
            .requested(&self.id, |target| request::remote_source(target).is_some())
    }

    /// Puts `pause` back to its start if the connection gets anywhere.
    fn try_to_receive(&self, pause: &mut Duration) -> io::Result<()> {
        let target = self.wanted()?;
        let from = Name::of(request::remote_source(&target).map_or("", |id| id.as_str()));
        let source: StoredVolume = self.agent.fetch(Kind::StoredVolume, &from).map_err(interruption)?;
        let unreachable = |error| {
            interruption(format!(
                "the agent on {} does not answer, or has no request to send it: {error}",
                source.status.node
            ))
        };
        let connection = self.agent.connect(&source.status.node, &source.id, &self.id);
        let stream = connection.map_err(unreachable)?.stream;
        self.store.verify()?;
        let kept_as = backend::of(source.attributes().backend);
        let dir = self.store.disk.stage_again(&self.id, source.attributes().backend)?;
        let mut meter = Meter::new();
        let mut watch = |report: Report| {
            if let Some(progress) = meter.read(report) {
                self.report(CopyProgress::transferring(progress));
            }
            if report.is_caught_up {
                *pause = FIRST_RETRY;
            }
            self.agent.operations.ensure_not_cancelled(&self.id)
        };
        // A source is measured only now and then.
        let room = target.charge() + Bytes::new(target.charge().get() / 10);
        let path = dir.join(kept_as.data_name());
        if RealFs.is_dir(&path)?.is_none() && self.seed(&source, &target, &path).is_err() {
            RealFs.remove(&path)?;
        }
        let summary = Receiver::new(stream, &path, room, &mut watch)?.run(kept_as.is_directory())?;
        summary.notes.write_to(&dir)?;
        let sent = VolumeAttributes {
            size: Bytes::new(summary.size),
            backend: summary.backend,
            ..source.attributes().clone()
        };
        if backend::of(sent.backend).data_name() != kept_as.data_name() {
            return Err(io::Error::other("its source has another backend than its object says"));
        }
        match source.taken().filter(|_| target.attributes().is_snapshot()) {
            Some(taken) => self.complete_snapshot(&dir, taken)?,
            None if target.attributes().is_snapshot() => return Err(interruption("its source is no snapshot")),
            None => self.complete(&dir, &sent, &summary)?,
        }
        let _lock = self.agent.lock(&self.id);
        self.wanted().and_then(|_| self.store.verify())?;
        self.store.disk.move_in(&self.id)?;
        tracing::info!(id = %self.id, source = %source.id, "fetched the copy");
        Ok(())
    }

    /// Starts a snapshot as a clone of the nearest in time that this store has of the same data. Only what differs is then
    /// sent, and the rest stays shared.
    fn seed(&self, source: &StoredVolume, target: &StoredVolume, path: &Path) -> io::Result<()> {
        let Some((origin, taken)) = target.attributes().origin().zip(source.taken()) else {
            return Ok(());
        };
        let family = self.store.families()?.remove(&origin.data).unwrap_or_default();
        let nearest = family
            .iter()
            .min_by_key(|((at, _), _)| at.duration_since(taken.at).abs());
        let Some((_, (sibling, _))) = nearest else {
            return Ok(());
        };
        let mut copier = Copier::new(sibling, path, target.charge())?;
        if !copier.clones() {
            return Ok(());
        }
        copier.last_pass(&mut |_| self.agent.operations.ensure_not_cancelled(&self.id))?;
        copier.finish()
    }

    /// A snapshot keeps its instant, and is counted with those that are here.
    fn complete_snapshot(&self, dir: &Path, original: &Taken) -> io::Result<()> {
        let mut record = records::first_record(&self.wanted()?);
        let origin = record
            .attributes
            .origin()
            .ok_or_else(|| io::Error::other("it is of no volume"))?;
        let path = data_in(dir, &record.attributes);
        let measured = (path.clone(), held::alone(&path)?);
        let (_, held_together) = self.store.held_with(&origin.data, (original.at, &self.id), &measured)?;
        record.taken = Some(Taken {
            cloned: held::may_be_shared(&path)?,
            held: measured.1,
            held_together,
            ..original.clone()
        });
        self.store.disk.record_staged(&self.id, &record, false)
    }

    /// Gives the copy its record. A move's is like its source, and a clone may have another size and backend.
    fn complete(&self, dir: &Path, sent: &VolumeAttributes, summary: &Summary) -> io::Result<()> {
        let target = self.wanted()?;
        let mut watch = |_| self.agent.operations.ensure_not_cancelled(&self.id);
        if !matches!(target.spec.fill, Fill::Move(_)) {
            let held = held::alone(&data_in(dir, sent))?;
            let taken = Taken {
                at: Timestamp::now(),
                pause_millis: summary.pause_millis,
                cloned: false,
                held,
                held_together: held,
            };
            return local::complete_volume(&self.store, &target, dir, sent, taken, &mut watch);
        }
        let mut record = records::first_record(&target);
        let asked = &mut record.attributes;
        if asked.size != sent.size || asked.backend != sent.backend && !asked.automatic_backend {
            return Err(interruption("its source has been resized or converted"));
        }
        super::settle_backend(&self.store, dir, sent, asked, &mut watch)?;
        self.store.disk.record_staged(&self.id, &record, summary.resize_due)
    }
}
