//! Has a backup restored into a volume of Berth's own, and checked.

use super::job::{self, Progress};
use crate::api::task::Work;
use crate::api::{BackupStatus, EventReason, Rehearsal, StoredBackup, names};
use crate::cache::{Backup, By, Cache, Kind, Name};
use crate::domain::backup;
use crate::runtime::Plan;
use crate::types::Bytes;

/// On one target.
const AT_ONCE: usize = 2;

/// The request for a rehearsal, until that has ended.
pub fn pending(backup: &Backup) -> Option<&str> {
    let done = backup.status.rehearsal.as_ref().map(|it| it.request.as_str());
    let asked = backup.meta.annotation(names::REHEARSE).filter(|it| Some(*it) != done);
    asked.filter(|it| !it.is_empty() && it.len() <= 253)
}

/// A Quota has an inode for each 16Ki, and another filesystem may take more for the same files.
fn room_for(stored: &StoredBackup) -> Bytes {
    let for_files = Bytes::new(stored.files().saturating_mul(32 << 10));
    (stored.held + Bytes::new(stored.held.get() / 4) + Bytes::mebi(16))
        .max(for_files)
        .ceil()
}

/// Returns how one that is asked for stands.
pub fn run(
    cache: &Cache,
    backup: &Backup,
    stored: &StoredBackup,
    new: &mut BackupStatus,
    plan: &mut Plan,
) -> Option<String> {
    let request = pending(backup)?;
    let name = job::name("rehearsal", &[&backup.meta.uid, request]);
    let state = match job::progress(cache, &name, plan) {
        Progress::Running { percent, trouble } => job::condition(percent, trouble).message,
        Progress::Ended(outcome) => {
            if outcome.is_ok() {
                let message = format!("all {} files were restored and checked", stored.files());
                plan.event(&backup.meta, EventReason::Rehearsed, &message);
            }
            new.rehearsal = Some(Rehearsal {
                request: request.into(),
                at: plan.now,
                failure: outcome.err(),
            });
            return None;
        }
        Progress::Absent => match backup::target(cache, &backup.spec.to, backup.meta.name.namespace()) {
            Err(why) => why.message,
            Ok(target) if let Err(why) = backup::answers(target) => why.message,
            Ok(target) => {
                let is_full = cache.jobs.count(By::Running, cache.own(&backup.spec.to).as_str()) >= AT_ONCE;
                if !is_full && !super::target::is_being_pruned(cache, target, plan) {
                    let work = Work::Rehearse {
                        request: request.into(),
                        stored: Box::new(stored.clone()),
                        room: room_for(stored),
                    };
                    plan.pools.push((Kind::Backup, Name::default()));
                    job::start(cache, &name, target, &job::task(&backup.meta, target, work), plan);
                }
                "it waits its turn".into()
            }
        },
    };
    Some(format!("as for its rehearsal, {state}"))
}
