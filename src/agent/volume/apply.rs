//! Brings one volume's directory in line with its StoredVolume, a chore at a time.

use super::reconcile::{DiskAction, Measured, ObservedVolume};
use crate::api::{Fault, Problem};
use crate::runtime::Plan;
use crate::storage::{Disk, Entry, Fs};
use crate::types::{StoreId, VolumeAttributes, VolumeId};
use std::io::{self, ErrorKind};

/// No volume needs more chores in a row than this. What is left is found at its next change.
const MOST_ACTIONS: usize = 8;

/// What tending needs beyond the disk format. The simulation supplies its own.
pub trait VolumeHost {
    fn reconcile(&self, observed: &ObservedVolume) -> (Plan, Option<DiskAction>);
    fn is_in_use(&self, attributes: &VolumeAttributes) -> bool;
    fn resize(&self, attributes: &VolumeAttributes) -> io::Result<()>;
    fn import(&self, source: &str) -> io::Result<()>;
    fn verify_import(&self, source: &str) -> io::Result<()>;
}

pub struct VolumeReconciler<'a, F> {
    pub disk: &'a Disk<F>,
    pub node: &'a str,
    pub store: &'a StoreId,
    pub id: &'a VolumeId,
    pub measured: Option<Measured>,
    pub sweep_failure: Option<&'a str>,
}

pub struct Outcome {
    /// What to tell the cluster.
    pub plan: Plan,
    pub entry: Entry,
    pub failure: Option<Problem>,
}

impl<F: Fs> VolumeReconciler<'_, F> {
    /// The caller holds the volume's lock.
    pub fn run(&self, host: &impl VolumeHost) -> Outcome {
        let Self { disk, node, store, id, measured, sweep_failure } = *self;
        let (mut failure, mut actions, mut verified) = (None, 0, false);
        loop {
            let entry = disk.entry(store, id);
            let in_use = matches!(&entry, Entry::Whole { record, .. } if host.is_in_use(&record.attributes));
            let (mut plan, action) = host.reconcile(&ObservedVolume {
                node,
                store,
                id,
                entry: &entry,
                in_use,
                measured,
                sweep_failure,
                verified,
                failure: failure.clone(),
            });
            let Some(action) = action.filter(|_| actions < MOST_ACTIONS) else {
                if !plan.is_empty()
                    && failure.is_none()
                    && disk.settle(id).is_err()
                    && !disk.space().is_ok_and(|it| it.read_only)
                {
                    plan = Plan::new(plan.now);
                    failure = Some(Problem::new(Fault::DiskError, "its record cannot be synced"));
                }
                return Outcome { plan, entry, failure };
            };
            actions += 1;
            failure = self.perform(&action, &entry, host).err().map(|error| explain(&action, &error));
            verified |= matches!(action, DiskAction::Verify(_)) && failure.is_none();
        }
    }

    fn perform(&self, action: &DiskAction, entry: &Entry, host: &impl VolumeHost) -> io::Result<()> {
        let Self { disk, id, .. } = *self;
        match (action, entry) {
            (DiskAction::Create(record), _) => {
                disk.create(id, record, true).inspect(|()| tracing::info!(%id, "made the data"))
            }
            (DiskAction::Prepare(record), _) => disk.create(id, record, false),
            (DiskAction::Rewrite(record), _) => disk.rewrite(id, record),
            (DiskAction::Grow(record), _) => disk.grow(id, record),
            (DiskAction::Resize, Entry::Whole { record, .. }) => {
                host.resize(&record.attributes).and_then(|()| disk.note_resized(id))
            }
            (DiskAction::Resize, _) => Ok(()),
            (DiskAction::Import(source), _) => {
                host.import(source).inspect(|()| tracing::info!(%id, source, "imported the data"))
            }
            (DiskAction::Verify(source), _) => host.verify_import(source),
            (DiskAction::Erase, _) => disk.discard(id).inspect(|()| tracing::info!(%id, "erasing the data")),
        }
    }
}

fn explain(action: &DiskAction, error: &io::Error) -> Problem {
    let full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    match action {
        DiskAction::Create(record) | DiskAction::Grow(record) if full => Problem::new(
            Fault::NoRoom,
            format!("the disk has too little free space for a size of {}", record.attributes.size),
        ),
        DiskAction::Resize if error.kind() == ErrorKind::Unsupported => Problem::new(Fault::GrowthPending, error),
        DiskAction::Verify(_) => Problem::new(Fault::ImportFailed, error),
        DiskAction::Resize => Problem::new(
            Fault::GrowthPending,
            format!(
                "its image has grown, and its filesystem follows once its pods have stopped; growing it in use failed: {error}"
            ),
        ),
        DiskAction::Import(source) => {
            Problem::new(Fault::ImportFailed, format!("{source} is untouched, and cannot be imported: {error}"))
        }
        _ => Problem::new(Fault::DiskError, format!("cannot write to the disk: {error}")),
    }
}
