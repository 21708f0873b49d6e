//! Takes a directory on the node in as a volume's data, or checks data that was taken in before.

use super::Worker;
use crate::agent::volume::locks::Lock;
use crate::agent::volume::reconcile;
use crate::agent::{Agent, host_paths};
use crate::api::Problem;
use crate::api::check::{Check, ImportSize};
use crate::domain::check;
use crate::runtime::Plan;
use crate::storage::copy::intake::{self, Comparison};

use crate::storage::linux::mountinfo;
use crate::storage::quota::Quotas;
use crate::storage::{Disk, Fs, RealFs, quota, walk};
use crate::types::{Backend, StoreId};
use jiff::Timestamp;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

impl Agent {
    /// Where a directory of the node is here, if it may be imported.
    fn importable(&self, source: &str) -> io::Result<PathBuf> {
        let path = host_paths::locate(Path::new(source))?;
        for store in &self.settings.stores {
            let root = host_paths::locate(Path::new(&store.path))?;
            if (Disk { fs: RealFs, root }).overlaps(&path) {
                return Err(io::Error::other(format!("it overlaps the store at {}", store.path)));
            }
        }
        Ok(path)
    }

    fn measure_import(&self, source: &str) -> io::Result<ImportSize> {
        let path = self.importable(source)?;
        if RealFs.is_dir(&path)? != Some(true) {
            return Err(io::Error::other("it is not a directory on this node"));
        }
        ensure_unused(&path)?;
        let used = walk::usage(&path, || Ok(()))?;
        Ok(ImportSize {
            directory: used.bytes,
            quota: quota::size_for(used),
        })
    }

    /// Tells `berth import`, before it shows its plan, what a directory needs or why it cannot be had.
    pub fn answer_check(self: &Arc<Self>, store: &StoreId) {
        let find =
            |agent: &Self, store: &StoreId| Some(agent.runtime.state().cache.stores.get(store.as_str())?.meta.clone());
        let pending: Option<Check<String>> = find(self, store).and_then(|meta| check::pending(&meta));
        let Some(Check { id, question }) = pending.filter(|check| self.checks.lock().insert(check.id.clone())) else {
            return;
        };
        let (agent, store) = (self.clone(), store.clone());
        tokio::spawn(async move {
            let (measurer, source) = (agent.clone(), question.clone());
            let measured = crate::agent::blocking(move || measurer.measure_import(&source))
                .await
                .flatten();
            let outcome = measured.map_err(|error| format!("{question} is untouched, and cannot be imported: {error}"));
            let mut plan = Plan::new(Timestamp::now());
            if let Some(meta) =
                find(&agent, &store).filter(|meta| check::pending::<String>(meta).is_some_and(|it| it.id == id))
            {
                check::answer(&meta, id.clone(), outcome, &mut plan);
            }
            // If that fails, the next scan finds the check unanswered.
            for write in plan.steps {
                let _ = agent.runtime.send(&write).await;
            }
            agent.checks.lock().remove(&id);
        });
    }
}

fn ensure_unused(source: &Path) -> io::Result<()> {
    if mountinfo::is_mounted_anywhere(source, &host_paths::processes())? {
        return Err(io::Error::other("it is in use: a container has it mounted"));
    }
    Ok(())
}

impl Worker {
    fn data_path(&self) -> PathBuf {
        self.store.disk.data_path(&self.id, Backend::Directory)
    }

    pub(super) fn import(&self, source: &str) -> io::Result<()> {
        let path = self.agent.importable(source)?;
        self.check_fit(&path)?;
        intake::take(&path, &self.data_path(), self.progress(Problem::importing), || {
            self.permit(&path)
        })?;
        tracing::info!(id = %self.id, source, "imported the data");
        self.store.remeasure.notify_one();
        Ok(())
    }

    /// Under a quota that it has already passed, a workload could not write at all.
    fn check_fit(&self, source: &Path) -> io::Result<()> {
        match self.agent.stored_volume(&self.id) {
            Some(data) if data.attributes().backend.capabilities().has_quota && source.is_dir() => {
                Quotas::of(&self.store.disk.root)?.check_fit(walk::usage(source, || Ok(()))?, data.attributes().size)
            }
            _ => Ok(()),
        }
    }

    /// Data is put in place under the volume's lock, so that no reconcile can take the directory for empty and erase it.
    fn permit(&self, source: &Path) -> io::Result<Lock> {
        let lock = self.tasks.block_on(self.agent.locks.lock(&self.id));
        self.store.verify()?;
        self.agent.operations.ensure_not_cancelled(&self.id)?;
        ensure_unused(source)?;
        let data = self.agent.stored_volume(&self.id);
        if !data.is_some_and(|data| reconcile::import_is_wanted(&data, Timestamp::now())) {
            return Err(io::Error::other("`berth import` has stopped; run it again"));
        }
        Ok(lock)
    }

    pub(super) fn verify_import(&self, source: &str) -> io::Result<()> {
        let id = &self.id;
        match intake::compare(
            &host_paths::locate(Path::new(source))?,
            &self.data_path(),
            self.progress(Problem::importing),
        )? {
            Comparison::Current => Ok(()),
            Comparison::Outdated(how) => Err(io::Error::other(format!(
                "{source} has changed since an earlier run copied it ({how}). To copy it anew, run `berth purge {id}`, \
                 and then this command again"
            ))),
            Comparison::Diverged => Err(io::Error::other(format!(
                "{id} has what an earlier run took from {source}, which now has other files or none. Both are left as \
                 they are; `berth restore {id} --as NAME` shows the first"
            ))),
        }
    }
}
