//! Brings one volume's directory in line with its StoredVolume, a chore at a time.

use crate::api::{Fault, Problem};
use crate::model::{StoreId, Terms, VolumeId};
use crate::plan::Plan;
use crate::plan::disk::{Chore, Facts, Measured};
use crate::store::{Disk, Entry, Fs};
use std::io::{self, ErrorKind};

/// No volume needs more chores in a row than this. What is left is found at its next change.
const MOST_CHORES: usize = 8;

/// What tending needs beyond the disk format. The simulation supplies its own.
pub trait Site {
    fn decide(&self, facts: &Facts) -> (Plan, Option<Chore>);
    fn is_in_use(&self, terms: &Terms) -> bool;
    fn resize(&self, terms: &Terms) -> io::Result<()>;
    fn import(&self, source: &str) -> io::Result<()>;
    fn verify_import(&self, source: &str) -> io::Result<()>;
}

pub struct Job<'a, F> {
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

impl<F: Fs> Job<'_, F> {
    /// The caller holds the volume's lock.
    pub fn run(&self, site: &impl Site) -> Outcome {
        let Self { disk, node, store, id, measured, sweep_failure } = *self;
        let (mut failure, mut chores, mut verified) = (None, 0, false);
        loop {
            let entry = disk.entry(store, id);
            let in_use = matches!(&entry, Entry::Whole { record, .. } if site.is_in_use(&record.terms));
            let (mut plan, chore) = site.decide(&Facts {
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
            let Some(chore) = chore.filter(|_| chores < MOST_CHORES) else {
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
            chores += 1;
            failure = self.perform(&chore, &entry, site).err().map(|error| explain(&chore, &error));
            verified |= matches!(chore, Chore::Verify(_)) && failure.is_none();
        }
    }

    fn perform(&self, chore: &Chore, entry: &Entry, site: &impl Site) -> io::Result<()> {
        let Self { disk, id, .. } = *self;
        match (chore, entry) {
            (Chore::Create(record), _) => {
                disk.create(id, record, true).inspect(|()| tracing::info!(%id, "made the data"))
            }
            (Chore::Prepare(record), _) => disk.create(id, record, false),
            (Chore::Rewrite(record), _) => disk.rewrite(id, record),
            (Chore::Grow(record), _) => disk.grow(id, record),
            (Chore::Resize, Entry::Whole { record, .. }) => {
                site.resize(&record.terms).and_then(|()| disk.note_resized(id))
            }
            (Chore::Resize, _) => Ok(()),
            (Chore::Import(source), _) => {
                site.import(source).inspect(|()| tracing::info!(%id, source, "imported the data"))
            }
            (Chore::Verify(source), _) => site.verify_import(source),
            (Chore::Erase, _) => disk.discard(id).inspect(|()| tracing::info!(%id, "erasing the data")),
        }
    }
}

fn explain(chore: &Chore, error: &io::Error) -> Problem {
    let full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    match chore {
        Chore::Create(record) | Chore::Grow(record) if full => Problem::new(
            Fault::NoRoom,
            format!("the disk has too little free space for a size of {}", record.terms.size),
        ),
        Chore::Resize if error.kind() == ErrorKind::Unsupported => Problem::new(Fault::GrowthPending, error),
        Chore::Verify(_) => Problem::new(Fault::ImportFailed, error),
        Chore::Resize => Problem::new(
            Fault::GrowthPending,
            format!(
                "its image has grown, and its filesystem follows once its pods have stopped; growing it in use failed: {error}"
            ),
        ),
        Chore::Import(source) => {
            Problem::new(Fault::ImportFailed, format!("{source} is untouched, and cannot be imported: {error}"))
        }
        _ => Problem::new(Fault::DiskError, format!("cannot write to the disk: {error}")),
    }
}
