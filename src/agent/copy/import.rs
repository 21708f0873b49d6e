//! Takes a directory on the node in as a volume's data.

use crate::agent::{Agent, host_paths};
use crate::api::check::{Check, ImportSize};
use crate::api::{CopyProgress, Phase, TransferProgress};
use crate::domain::check;
use crate::runtime::Plan;
use crate::storage::copy::{intake, not_yet};

use crate::agent::operations::Worker;
use crate::cache::StoredVolume;
use crate::storage::linux::mountinfo;
use crate::storage::{Disk, Fs, RealFs, quota, walk};
use crate::types::StoreId;
use jiff::Timestamp;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

impl Agent {
    /// Where a directory of the node is here, if it may be copied into a store.
    pub(super) fn readable(&self, source: &str) -> io::Result<PathBuf> {
        let path = host_paths::locate(Path::new(source))?;
        for store in &self.settings.stores {
            let root = host_paths::locate(Path::new(&store.path))?;
            if (Disk { fs: RealFs, root }).overlaps(&path) {
                return Err(io::Error::other(format!("it overlaps the store at {}", store.path)));
            }
        }
        if RealFs.is_dir(&path)? != Some(true) {
            return Err(io::Error::other("it is not a directory on this node"));
        }
        Ok(path)
    }

    fn importable(&self, source: &str) -> io::Result<PathBuf> {
        let path = self.readable(source)?;
        ensure_unused(&path).map(|()| path)
    }

    fn measure_import(&self, source: &str) -> io::Result<ImportSize> {
        let path = self.importable(source)?;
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

pub(super) fn ensure_unused(source: &Path) -> io::Result<()> {
    if mountinfo::is_mounted_anywhere(source, &host_paths::processes())? {
        return Err(not_yet("its directory is in use: a container has it mounted"));
    }
    Ok(())
}

impl Worker {
    /// It takes the directory only once the controller says that no claim leads a pod there any more.
    pub fn import(&self, source: &str) -> io::Result<()> {
        let path = self.agent.importable(source)?;
        let wanted = self.wanted_import()?;
        let data = self.store.volume(&self.id, wanted.attributes()).path();
        self.store.check_fit(&path, wanted.attributes())?;
        if !wanted.status.last_pass {
            self.in_turn(|| intake::prepare(&path, &data, self.progress()))?;
            self.report(CopyProgress::transferring(TransferProgress {
                is_caught_up: true,
                ..TransferProgress::default()
            }));
        }
        while !self.wanted_import()?.status.last_pass {
            std::thread::sleep(Duration::from_millis(100));
        }
        // Under the volume's lock, no reconcile can take the directory for empty and erase it.
        let permit = || {
            let lock = self.agent.lock(&self.id);
            self.store.verify().map_err(not_yet)?;
            self.wanted_import()?;
            ensure_unused(&path).map(|()| lock)
        };
        self.in_turn(|| intake::take(&path, &data, self.progress(), permit))?;
        tracing::info!(id = %self.id, source, "imported the data");
        self.store.remeasure.notify_one();
        Ok(())
    }

    fn wanted_import(&self) -> io::Result<StoredVolume> {
        self.agent.operations.ensure_not_cancelled(&self.id)?;
        self.agent
            .requested(&self.id, |data| data.status.phase == Phase::Incoming)
    }
}
