//! Brings one volume's directory in line with its StoredVolume, one action at a time.

use super::measured::Measured;
use super::reconcile::{DiskAction, ObservedVolume};
use crate::agent::operations::{Operation, Progress};
use crate::api::{CopyProgress, Fault, Problem};
use crate::runtime::Plan;
use crate::storage::copy::CopyError;
use crate::storage::{Disk, Entry, Fs, Record};
use crate::types::{Bytes, StoreId, VolumeAttributes, VolumeId};
use std::io::{self, ErrorKind};

/// No volume needs more actions in a row than this. What is left is found at its next change.
const MOST_ACTIONS: usize = 8;

/// What that needs beyond the disk format. The simulation supplies its own.
pub trait VolumeHost {
    fn reconcile(&self, observed: &ObservedVolume) -> (Plan, Option<DiskAction>);
    fn is_in_use(&self, attributes: &VolumeAttributes) -> bool;
    fn resize(&self, attributes: &VolumeAttributes) -> io::Result<()>;
    /// Whether it is a clone that nothing has written to.
    fn is_pristine(&self, attributes: &VolumeAttributes) -> bool;
    /// Holds a volume to the size in its record, or says why that is not in force. It may rewrite the record.
    fn enforce_limit(&self, record: &Record) -> io::Result<()>;
    /// Fails unless the store could hold the data to this size.
    fn check_fit(&self, record: &Record, size: Bytes) -> io::Result<()>;
    /// Starts long work if it is not under way, and says how it stands.
    fn operate(&self, operation: Operation) -> Progress;
    /// Tells any long work to stop. Returns whether some is still running. Its end leads to another reconcile.
    fn cancel_operation(&self) -> bool;
}

pub struct VolumeReconciler<'a, F> {
    pub disk: &'a Disk<F>,
    pub node: &'a str,
    pub store: &'a StoreId,
    pub id: &'a VolumeId,
    pub measured: Option<Measured>,
    pub sweep_failure: Option<&'a str>,
}

pub struct Applied {
    /// What to tell the cluster.
    pub plan: Plan,
    pub entry: Entry,
    pub failure: Option<Problem>,
    /// Nothing else will lead to another try.
    pub must_retry: bool,
}

impl<F: Fs> VolumeReconciler<'_, F> {
    /// The caller holds the volume's lock.
    pub fn run(&self, host: &impl VolumeHost) -> Applied {
        let mut failure: Option<Problem> = None;
        let mut progress: Option<CopyProgress> = None;
        let mut pristine = None;
        let mut actions = 0;
        let mut is_under_way = false;
        loop {
            let (entry, not_enforced) = self.look(host);
            let in_use = matches!(&entry, Entry::Whole { record, .. } if host.is_in_use(&record.attributes));
            let observed = ObservedVolume {
                node: self.node,
                store: self.store,
                id: self.id,
                entry: &entry,
                in_use,
                measured: self.measured,
                sweep_failure: self.sweep_failure,
                pristine,
                not_enforced,
                failure: failure.clone(),
                progress: progress.clone(),
            };
            let must_retry = !is_under_way && (failure.is_some() || progress.is_some());
            let (plan, action) = host.reconcile(&observed);
            let mut applied = Applied {
                plan,
                entry,
                failure,
                must_retry,
            };
            let action = if actions < MOST_ACTIONS { action } else { None };
            let is_operation = matches!(action, Some(DiskAction::Fill(_)));
            if !is_operation && !is_under_way && host.cancel_operation() {
                applied.plan = Plan::new(applied.plan.now);
                return applied;
            }
            let Some(action) = action else {
                return self.finish(applied);
            };
            actions += 1;
            if let (DiskAction::LookForWrites, Entry::Whole { record, .. }) = (&action, &applied.entry) {
                pristine = Some(host.is_pristine(&record.attributes));
            }
            let outcome = self.perform(&action, &applied.entry, host);
            is_under_way = !matches!(outcome, Progress::Done(_));
            (failure, progress) = match outcome {
                Progress::Started => return applied,
                Progress::UnderWay(progress) => (None, Some(progress)),
                Progress::Done(Ok(())) => (None, None),
                Progress::Done(Err(error)) => match CopyError::of(&error) {
                    Some(CopyError::NotYet(why)) => {
                        (None, Some(CopyProgress::waiting(format!("it waits, because {why}"))))
                    }
                    _ => (Some(explain(&action, &error)), None),
                },
            };
        }
    }

    /// What the disk has, and why its limit is not in force, if so. The limit follows from the record alone, and
    /// trouble with it must hold up no other change, so it is no action of the reconcile.
    fn look(&self, host: &impl VolumeHost) -> (Entry, Option<String>) {
        match self.disk.entry(self.store, self.id) {
            Entry::Whole { record, .. } if record.live => {
                let failure = host.enforce_limit(&record).err();
                (
                    self.disk.entry(self.store, self.id),
                    failure.map(|error| error.to_string()),
                )
            }
            other => (other, None),
        }
    }

    /// The cluster hears only of what is durable.
    fn finish(&self, applied: Applied) -> Applied {
        if applied.plan.is_empty() || applied.failure.is_some() || self.disk.settle(self.id).is_ok() {
            return applied;
        }
        if self.disk.space().is_ok_and(|space| space.read_only) {
            return applied;
        }
        let failure = Some(Problem::new(Fault::DiskError, "its record cannot be synced"));
        Applied {
            plan: Plan::new(applied.plan.now),
            failure,
            must_retry: true,
            ..applied
        }
    }

    fn perform(&self, action: &DiskAction, entry: &Entry, host: &impl VolumeHost) -> Progress {
        let Self { disk, id, .. } = *self;
        let result = match (action, entry) {
            (DiskAction::Fill(operation), _) => return host.operate(operation.clone()),
            (DiskAction::Create(record), _) => disk
                .create(id, record, true)
                .inspect(|()| tracing::info!(%id, "made the data")),
            (DiskAction::Prepare(record), _) => disk.create(id, record, false),
            (DiskAction::Rewrite(record), _) => disk.rewrite(id, record),
            (DiskAction::Grow(record), _) => disk.grow(id, record),
            (DiskAction::Resize, Entry::Whole { record, .. }) => {
                host.resize(&record.attributes).and_then(|()| disk.note_resized(id))
            }
            (DiskAction::Shrink(new) | DiskAction::Convert(new), Entry::Whole { record, .. }) => host
                .check_fit(record, new.attributes.size)
                .and_then(|()| disk.rewrite(id, new)),
            (DiskAction::Resize | DiskAction::Shrink(_) | DiskAction::Convert(_) | DiskAction::LookForWrites, _) => {
                Ok(())
            }
            (DiskAction::Erase, _) => disk.discard(id).inspect(|()| tracing::info!(%id, "erasing the data")),
        };
        Progress::Done(result)
    }
}

fn explain(action: &DiskAction, error: &io::Error) -> Problem {
    let full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    match action {
        DiskAction::Create(record) | DiskAction::Grow(record) if full => Problem::new(
            Fault::NoRoom,
            format!(
                "the disk has too little free space for a size of {}",
                record.attributes.size
            ),
        ),
        DiskAction::Fill(Operation::Import(source)) => Problem::new(
            Fault::CopyFailed,
            format!("{source} is untouched, and cannot be imported: {error}"),
        ),
        DiskAction::Fill(_) => match CopyError::of(error) {
            Some(CopyError::NeedsRoom(needs)) => Problem {
                needs: needs.clone(),
                ..Problem::new(Fault::NoRoom, error)
            },
            _ if full => Problem::new(Fault::CopyFailed, format!("the disk of its store is full ({error})")),
            _ => Problem::new(Fault::CopyFailed, error),
        },
        DiskAction::Shrink(_) => cannot("shrink", error),
        DiskAction::Convert(_) => cannot("become a Quota", error),
        DiskAction::Resize if error.kind() == ErrorKind::Unsupported => Problem::new(Fault::GrowthPending, error),

        DiskAction::Resize => Problem::new(
            Fault::GrowthPending,
            format!(
                "its image has grown, and its filesystem follows once its pods have stopped; growing it in use failed: {error}"
            ),
        ),

        _ => Problem::new(Fault::DiskError, format!("cannot write to the disk: {error}")),
    }
}

fn cannot(change: &str, error: &io::Error) -> Problem {
    if error.kind() == ErrorKind::FileTooLarge {
        Problem::new(
            Fault::DoesNotFit,
            format!("it cannot {change}, because {error}; remove files, or raise its size"),
        )
    } else {
        Problem::new(Fault::DiskError, format!("it cannot {change}: {error}"))
    }
}
