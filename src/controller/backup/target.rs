//! Reconciles a BackupTarget: has its repository listed, and checked and pruned.
//!
//! Reads: the target, its two Jobs, and its Backups.
//! Writes: those Jobs, and its status.
//! Keeps true: `listedAt` moves only once the cache has a Backup for all that the listing found.

use jiff::Timestamp;

use super::job::{self, Progress};
use crate::api::task::{Listing, Outcome, Work};
use crate::api::{AbsentNamespace, Attempt, BackupTargetStatus, EventReason, Reason, names};
use crate::cache::{BackupTarget, By, Cache};
use crate::domain::backup::{self, retention};
use crate::runtime::{Plan, ReadyCondition, status};
use crate::types::{Bytes, Delay};

const LIST_EVERY: Delay = Delay::Seconds(3600);
/// After a failure: while something waits for a listing, and otherwise.
const RETRY_SOON: Delay = Delay::Seconds(10);
const RETRY: Delay = Delay::Seconds(60);
const RETRY_PRUNING: Delay = Delay::Seconds(3600);
/// With nothing to erase, a pruning still finds damage, and frees what failed backups have left.
const CHECK_EVERY: Delay = Delay::Seconds(7 * 86_400);
/// For each day that a pruning has found no moment without a backup, new backups wait this many seconds for it.
const MAKE_WAY: i64 = 3600;
const DAY: i64 = 86_400;
/// How long the cache is given to show what a listing wrote.
const CACHE_LAG: Delay = Delay::Seconds(30);

pub fn max_rate(target: &BackupTarget) -> Result<Bytes, ReadyCondition> {
    Bytes::try_from(target.spec.max_rate.clone())
        .map_err(|why| Reason::InvalidSpec.because(format!("spec.maxRate: {why}")))
}

/// Two clusters that were made from one backup of etcd are one to restic too.
fn job_name(purpose: &str, cache: &Cache, target: &BackupTarget) -> String {
    job::name(
        purpose,
        &[
            &backup::cluster_id(cache).unwrap_or_default(),
            target.meta.name.as_str(),
        ],
    )
}

/// Has a target listed, unless a listing has begun since some time.
pub fn ask_for_listing(target: &BackupTarget, since: Timestamp, plan: &mut Plan) {
    if list_after(target) < Some(since) && !plan.steps.iter().any(|it| *it.target().1 == target.meta.name) {
        plan.annotate(&target.meta, names::LIST_AFTER, Some(&since.to_string()));
    }
}

fn list_after(target: &BackupTarget) -> Option<Timestamp> {
    target.meta.annotation(names::LIST_AFTER)?.parse().ok()
}

pub fn reconcile(cache: &Cache, target: &BackupTarget, plan: &mut Plan) {
    if target.meta.deleted.is_some() || backup::cluster_id(cache).is_none() {
        return;
    }
    let (old, mut new) = (&target.status, target.status.clone());
    new.observed_generation = target.meta.generation;
    let trouble = list(cache, target, &mut new, plan);
    let failure = trouble.or(new.listing.as_ref().and_then(|it| it.failure.clone()));
    let condition = match (max_rate(target), failure) {
        (Err(invalid), _) => invalid,
        (_, Some(why)) => Reason::TargetUnavailable.because(why),
        _ if new.repository.as_ref() != Some(&target.spec.repository) => {
            Reason::Provisioning.because("it is being listed")
        }
        _ => Reason::Available.because(describe(cache, target, &new)),
    };
    prune(cache, target, condition.reason.is_ready(), &mut new, plan);
    let failure = new.pruning.as_ref().and_then(|it| it.failure.as_ref());
    let warning = failure.map(|why| Reason::BackupFailed.because(format!("nothing is pruned: {why}")));
    let condition = condition.or_rejection(cache, &target.meta);
    new.conditions = status::conditions(&old.conditions, &condition, warning.as_ref(), plan.now);
    plan.set_status(&target.meta, old, &new);
    plan.announce(&target.meta, &old.conditions, [Some(&condition), warning.as_ref()]);
}

fn describe(cache: &Cache, target: &BackupTarget, status: &BackupTargetStatus) -> String {
    let own = backup::own_clusters(cache, target);
    let others: Vec<&String> = status.other_clusters.iter().filter(|id| !own.contains(id)).collect();
    let mut message = format!("its last listing found {} backups", status.backups);
    if status.backups == 0 {
        message += ". If it should have some, check spec.repository before you apply any volume";
    }
    if !others.is_empty() {
        let ids = crate::types::some_of(others);
        message +=
            &format!(". Those of the clusters {ids} are never pruned here, unless spec.formerClusters names them");
    }
    message
}

/// Notes the end of a Job, and deletes that once the note stands. Returns whether the end is news.
fn note_end(
    cache: &Cache,
    target: &BackupTarget,
    name: &str,
    failure: Option<String>,
    last: &mut Option<Attempt>,
    plan: &mut Plan,
) -> bool {
    let Some(job) = job::find(cache, name) else {
        return false;
    };
    if last.as_ref().is_some_and(|it| it.began_at == job.meta.created) {
        plan.delete(&job.meta);
        return false;
    }
    *last = Some(Attempt {
        began_at: job.meta.created,
        ended_at: plan.now,
        generation: target.meta.generation,
        failure,
    });
    true
}

/// One for an earlier spec is about to be deleted.
fn is_outdated(cache: &Cache, target: &BackupTarget, name: &str) -> bool {
    let task = job::find(cache, name).and_then(|job| Some(&job.run.as_ref()?.task));
    task.is_some_and(|task| match task.work {
        Work::List { generation, .. } | Work::Prune { generation, .. } => {
            generation != target.meta.generation || task.owner_uid != target.meta.uid
        }
        _ => true,
    })
}

/// Returns what holds a listing up.
fn list(cache: &Cache, target: &BackupTarget, new: &mut BackupTargetStatus, plan: &mut Plan) -> Option<String> {
    let name = job_name("list", cache, target);
    match job::progress(cache, &name, plan) {
        _ if is_outdated(cache, target, &name) => {}
        Progress::Running { trouble, .. } => return trouble,
        Progress::Absent => {
            if is_listing_due(cache, target, plan) {
                let work = Work::List {
                    generation: target.meta.generation,
                    may_create: target.listed_at().is_none(),
                    own_clusters: backup::own_clusters(cache, target),
                };
                job::start(cache, &name, target, &job::task(&target.meta, target, work), plan);
            }
        }
        Progress::Ended(Ok(Outcome::Listed(listing))) => {
            let has_arrived = |(backup, version): &(String, u64)| {
                cache.backups.get(backup).is_some_and(|it| it.meta.version >= *version)
            };
            let is_noted =
                new.listing.as_ref().map(|it| it.began_at) == job::find(cache, &name).map(|it| it.meta.created);
            if is_noted || listing.latest.as_ref().is_none_or(has_arrived) {
                if note_end(cache, target, &name, None, &mut new.listing, plan) {
                    take_in(target, listing, new, plan);
                }
            } else if !plan.debounce(CACHE_LAG) {
                // That Backup may have been deleted, which leaves nothing to go by.
                plan.steps
                    .extend(job::find(cache, &name).map(|it| crate::runtime::Write::delete(&it.meta)));
            }
        }
        Progress::Ended(outcome) => _ = note_end(cache, target, &name, outcome.err(), &mut new.listing, plan),
    }
    None
}

fn is_listing_due(cache: &Cache, target: &BackupTarget, plan: &mut Plan) -> bool {
    let Some(last) = target
        .status
        .listing
        .as_ref()
        .filter(|it| it.generation == target.meta.generation)
    else {
        return true;
    };
    let has_come = |it: &AbsentNamespace| crate::domain::staying(&cache.namespaces, &it.name).is_some();
    let is_asked_for = list_after(target).is_some_and(|time| Some(time) > target.listed_at() && plan.due(Some(time)));
    // One that was there for the last listing has refused its Backups.
    let is_newcomer = |it: &AbsentNamespace| {
        cache
            .namespaces
            .get(&it.name)
            .is_some_and(|it| it.meta.created >= last.began_at)
    };
    let mut arrived = target.status.absent_namespaces.iter().filter(|it| has_come(it));
    let is_awaited = is_asked_for || arrived.clone().any(is_newcomer);
    let pause = match (&last.failure, is_awaited) {
        (None, true) => Delay::ZERO,
        (None, false) if arrived.next().is_none() => LIST_EVERY,
        (Some(_), true) => RETRY_SOON,
        (_, false) => RETRY,
    };
    plan.due(pause.after(last.ended_at))
}

fn take_in(target: &BackupTarget, listing: &Listing, new: &mut BackupTargetStatus, plan: &mut Plan) {
    let absent = |name: &String| {
        let known = target.status.absent_namespaces.iter().find(|it| it.name == *name);
        AbsentNamespace {
            name: name.clone(),
            since: known.map_or(plan.now, |it| it.since),
        }
    };
    new.absent_namespaces = listing.absent_namespaces.iter().map(absent).collect();
    new.repository = Some(target.spec.repository.clone());
    new.listed_at = new.listing.as_ref().map(|it| it.began_at);
    new.backups = listing.backups;
    new.other_clusters.clone_from(&listing.other_clusters);
    if listing.is_new {
        plan.event(
            &target.meta,
            EventReason::RepositoryCreated,
            "no repository was there, so an empty one was made",
        );
    }
}

fn expired_namespaces(target: &BackupTarget, plan: &mut Plan) -> Vec<String> {
    let absent = target.status.absent_namespaces.iter();
    let expired = absent.filter(|it| plan.due(retention::delay_of(target).after(it.since)));
    expired.map(|it| it.name.clone()).collect()
}

fn pruning_due(cache: &Cache, target: &BackupTarget, plan: &mut Plan) -> Option<Timestamp> {
    let every: Delay = target.spec.prune_every.parse().unwrap_or(Delay::Forever);
    let has_expired = cache.backups.count(By::Expired, target.meta.name.as_str()) > 0;
    let pause = match &target.status.pruning {
        Some(last) if last.failure.is_some() => every.min(RETRY_PRUNING),
        _ if has_expired || !expired_namespaces(target, plan).is_empty() => every,
        _ => every.max(CHECK_EVERY),
    };
    pause.after(
        target
            .status
            .pruning
            .as_ref()
            .map_or(target.meta.created, |last| last.ended_at),
    )
}

/// Whether new backups wait, since a pruning has the repository to itself.
pub fn is_being_pruned(cache: &Cache, target: &BackupTarget, plan: &mut Plan) -> bool {
    match job::progress(cache, &job_name("prune", cache, target), plan) {
        Progress::Running { trouble, .. } => trouble.is_none(),
        Progress::Ended(_) => false,
        Progress::Absent => {
            let overdue = pruning_due(cache, target, plan).map_or(0, |due| plan.now.duration_since(due).as_secs());
            let left = MAKE_WAY - overdue % DAY;
            overdue >= DAY && left > 0 && !plan.due(Delay::Seconds(left.unsigned_abs()).after(plan.now))
        }
    }
}

fn prune(cache: &Cache, target: &BackupTarget, answers: bool, new: &mut BackupTargetStatus, plan: &mut Plan) {
    let name = job_name("prune", cache, target);
    match job::progress(cache, &name, plan) {
        _ if is_outdated(cache, target, &name) => {}
        Progress::Running { .. } => {}
        Progress::Ended(outcome) => _ = note_end(cache, target, &name, outcome.err(), &mut new.pruning, plan),
        Progress::Absent => {
            let is_blocked = |it: &crate::cache::Job| {
                it.run
                    .as_ref()
                    .and_then(|run| run.report.as_ref())
                    .is_some_and(|it| it.is_locked_out)
            };
            let key = cache.own(target.meta.name.as_str());
            let mut users = cache.jobs.by(By::Target, key.as_str());
            // Only a Job of this name can tell that its own lock is stale.
            let may_hold_lock = users.any(is_blocked)
                && plan.due(
                    new.pruning
                        .as_ref()
                        .map_or(Some(plan.now), |it| RETRY.after(it.ended_at)),
                );
            let due = pruning_due(cache, target, plan);
            let is_due = answers && plan.due(due) && cache.jobs.count(By::Target, key.as_str()) == 0;
            if (is_due || may_hold_lock && due.is_some()) && plan.sees_everything(cache) {
                let work = Work::Prune {
                    generation: target.meta.generation,
                    own_clusters: backup::own_clusters(cache, target),
                    expired_namespaces: expired_namespaces(target, plan),
                };
                job::start(cache, &name, target, &job::task(&target.meta, target, work), plan);
            }
        }
    }
}
