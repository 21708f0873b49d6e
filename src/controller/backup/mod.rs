//! Reconciles a Backup: has it taken once, and then lets it expire, be rehearsed and be read.
//!
//! Reads: the Backup, its target, the other Backups of its volumes, and all that `take` reads.
//! Writes: its status, and through its modules a Snapshot and Jobs.
//! Keeps true: it is Ready only while the repository has all of it, and a failure stays to be seen.

use crate::api::{BackupPhase, BackupStatus, Condition, Reason, StoredBackup, names};
use crate::cache::{Backup, By, Cache};
use crate::domain::backup::{self, retention};
use crate::runtime::{Plan, ReadyCondition, status};
use crate::types::Delay;

mod files;
pub mod job;
pub mod metrics;
pub mod new_volumes;
mod rehearsal;
pub mod schedule;
mod take;
pub mod target;
mod template;

/// How long a schedule's failure stays, and a Backup that the repository has lost.
const SHOWN_FOR: Delay = Delay::Seconds(7 * 86_400);
/// The most failures that stay of one volume's schedule.
const MOST_FAILURES: usize = 10;

pub fn reconcile(cache: &Cache, backup: &Backup, plan: &mut Plan) {
    if backup.meta.deleted.is_some() {
        return;
    }
    let (old, mut new) = (&backup.status, backup.status.clone());
    if let Some(id) = backup
        .meta
        .annotation(names::RESTIC_SNAPSHOT)
        .filter(|_| old.stored.is_none())
    {
        // A listing has made it, and is about to write its status.
        if !plan.due(status::MESSAGE_DEBOUNCE.after(backup.meta.created)) {
            return;
        }
        if let Some(target) = cache.backup_targets.get(&backup.spec.to) {
            target::ask_for_listing(target, backup.meta.created, plan);
        }
        let message = format!(
            "it stands for restic's snapshot {id}, which no listing has found. For a new backup, remove its annotation {}",
            names::RESTIC_SNAPSHOT
        );
        return report(cache, backup, new, Reason::SourceUnavailable.because(message), plan);
    }
    let condition = match (&old.stored, old.phase) {
        (Some(stored), _) => keep(cache, backup, stored, &mut new, plan),
        (None, BackupPhase::Failed) => Reason::BackupFailed.because(backup.message()),
        (None, _) => take::run(cache, backup, &mut new, plan),
    };
    if !backup.is_open() {
        take::drop_snapshot(cache, backup, plan);
    }
    if is_old_news(cache, backup, plan) {
        return plan.delete(&backup.meta);
    }
    files::answer(cache, backup, plan);
    report(cache, backup, new, condition, plan);
}

fn report(cache: &Cache, backup: &Backup, mut new: BackupStatus, condition: ReadyCondition, plan: &mut Plan) {
    let old = &backup.status;
    let condition = if backup.is_open() {
        condition.or_rejection(cache, &backup.meta)
    } else {
        condition
    };
    let failure = new.rehearsal.as_ref().and_then(|it| it.failure.as_ref());
    let warning = failure.map(|why| Reason::BackupFailed.because(format!("its rehearsal failed: {why}")));
    new.observed_generation = backup.meta.generation;
    new.conditions = status::conditions(&old.conditions, &condition, warning.as_ref(), plan.now);
    plan.set_status(&backup.meta, old, &new);
    // A rebuilt cluster has many of them, and its volumes say so.
    let news = Some(&condition).filter(|it| it.reason != Reason::RestoreAvailable);
    plan.announce(&backup.meta, &old.conditions, [news, warning.as_ref()]);
}

/// Looks after one that is in the repository, or was.
fn keep(
    cache: &Cache,
    backup: &Backup,
    stored: &StoredBackup,
    new: &mut BackupStatus,
    plan: &mut Plan,
) -> ReadyCondition {
    plan.annotate(&backup.meta, names::RESTIC_SNAPSHOT, Some(&stored.snapshot));
    (new.phase, new.percent) = (BackupPhase::Done, None);
    if backup.status.missing {
        new.expired = false;
        return Reason::Lost.because(format!(
            "the repository no longer has restic's snapshot {:.8}",
            stored.snapshot
        ));
    }
    let is_unused = retention::is_unused(cache, backup, stored);
    new.unused_since = is_unused.then(|| new.unused_since.unwrap_or(plan.now));
    new.expired = retention::is_expired(cache, backup, stored, new.unused_since, plan);
    if backup::is_foreign(cache, backup) {
        return backup::awaits_admin(&backup.meta.name);
    }
    let mut message = format!("it is restic's snapshot {:.8}", stored.snapshot);
    if let Some(state) = rehearsal::run(cache, backup, stored, new, plan) {
        message += &format!("; {state}");
    }
    if new.expired {
        message += "; it has expired, and goes at its target's next pruning";
    }
    Reason::BackedUp.because(message)
}

/// Whether it stands for nothing in the repository, and has shown that for long enough.
fn is_old_news(cache: &Cache, backup: &Backup, plan: &mut Plan) -> bool {
    if backup.reason() == Some(Reason::Lost) && backup.status.missing {
        let since = Condition::ready(&backup.status.conditions).map(|it| it.last_transition_time);
        return plan.due(since.and_then(|it| SHOWN_FOR.after(it)));
    }
    let Some(volume) = backup
        .scheduled_for()
        .filter(|_| backup.status.phase == BackupPhase::Failed)
    else {
        return false;
    };
    let later = || {
        let named = cache.backups.by(By::Claim, backup.meta.name.sibling(volume).as_str());
        named.filter(|it| it.meta.created > backup.meta.created && !it.is_open())
    };
    later().filter(|it| it.status.phase == BackupPhase::Failed).count() >= MOST_FAILURES
        || later().count() > 0 && plan.due(SHOWN_FOR.after(backup.meta.created))
}
