//! Reconciles a Job that runs restic, and tells the object that it is for how it stands.
//!
//! Reads: the Job with its pods, claims and PVs, and the object that it is for.
//! Writes: those claims and PVs, and the Job's deletion.
//! Keeps true: a Job has mounts only of the data that its task names, and goes once nothing waits for it.

use super::template;
use crate::api::task::{Outcome, Task, Work};
use crate::api::{BackupPhase, Reason};
use crate::cache::{BackupTarget, By, Cache, Job, Kind, Meta, Name, Run};
use crate::controller::volume::{core_pv, persistent_volume};
use crate::domain::{request, staying};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, Handle, digest};

/// A pod is not scheduled until its claims are bound.
const START: Delay = Delay::Seconds(10);

pub enum Progress<'c> {
    Absent,
    Running {
        percent: Option<u8>,
        trouble: Option<String>,
    },
    Ended(Result<&'c Outcome, String>),
}

/// It is also the Job's host name.
pub fn name(purpose: &str, parts: &[&str]) -> String {
    format!("{purpose}-{}", digest(parts, 16))
}

pub fn claim_name(job: &str, at: usize) -> String {
    format!("{job}-{at}")
}

pub fn find<'c>(cache: &'c Cache, name: &str) -> Option<&'c Job> {
    cache.jobs.get(cache.own(name))
}

pub fn has_pods(cache: &Cache, name: &str) -> bool {
    cache.pods.count(By::Job, cache.own(name).as_str()) > 0
}

pub fn task(owner: &Meta, target: &BackupTarget, work: Work) -> Task {
    Task {
        target: target.meta.name.to_string(),
        owner: owner.name.to_string(),
        owner_uid: owner.uid.clone(),
        mounts: Vec::new(),
        work,
    }
}

/// Makes a Job, once the pods of any earlier one of its name have stopped.
pub fn start(cache: &Cache, name: &str, target: &BackupTarget, task: &Task, plan: &mut Plan) {
    let may_overlap = matches!(task.work, Work::List { .. });
    if let Some(owner) = cache.controller().filter(|_| may_overlap || !has_pods(cache, name)) {
        plan.create(
            Kind::Job,
            &cache.own(name),
            template::job(cache, name, target, task, owner),
        );
    }
}

pub fn progress<'c>(cache: &'c Cache, name: &str, plan: &mut Plan) -> Progress<'c> {
    let Some((job, run)) = find(cache, name).and_then(|job| Some((job, job.run.as_deref()?))) else {
        return Progress::Absent;
    };
    let report = run.report.as_ref();
    if let Some(outcome) = report.and_then(|it| it.outcome.as_ref()) {
        return Progress::Ended(outcome.as_ref().map_err(String::clone));
    }
    if job.finished {
        let why = run.failure.as_deref().unwrap_or("it made no report");
        return Progress::Ended(Err(format!(
            "its Job ended: {why}. It may have run out of memory, or lack restic"
        )));
    }
    let pod = cache.pods.by(By::Job, job.meta.name.as_str()).next();
    let unscheduled = pod
        .filter(|it| it.node.is_none())
        .and_then(|it| it.unschedulable.as_deref());
    let stuck = match pod {
        Some(pod) if pod.stuck.is_some() => pod.stuck.as_deref(),
        _ if report.is_some() || !plan.due(START.after(job.meta.created)) => None,
        Some(_) => unscheduled,
        None => Some("Kubernetes has made no pod for it, and the Events of Berth's namespace say why"),
    };
    let cannot_start =
        stuck.map(|why| format!("its Job cannot start in namespace {}: {why}", job.meta.name.namespace()));
    let node = pod.and_then(|it| it.node.as_ref());
    let is_down = |name: &&String| cache.nodes.get(name).is_none_or(|node| !node.ready);
    let is_cut_off = node
        .filter(is_down)
        .map(|node| format!("node {node}, which has its Job, is not Ready"));
    Progress::Running {
        percent: report.and_then(|it| it.percent),
        trouble: is_cut_off.or(cannot_start).or(report.and_then(|it| it.trouble.clone())),
    }
}

/// How a Job that copies stands, in words.
pub fn condition(percent: Option<u8>, trouble: Option<String>) -> ReadyCondition {
    match (trouble, percent) {
        (Some(why), _) => Reason::Interrupted.because(why),
        (None, Some(percent)) => Reason::Copying.because(format!("{percent}% copied")),
        (None, None) => Reason::Copying.because("its Job is starting"),
    }
}

/// The kind of the object that a Job is for, and whether that waits for it.
fn is_wanted(cache: &Cache, job: &Job, task: &Task) -> (Kind, bool) {
    let backup = || staying(&cache.backups, &task.owner).filter(|it| it.meta.uid == task.owner_uid);
    match &task.work {
        Work::BackUp { .. } => (
            Kind::Backup,
            backup().is_some_and(|it| it.status.phase == BackupPhase::Running),
        ),
        Work::Rehearse { request, .. } => (
            Kind::Backup,
            backup().and_then(super::rehearsal::pending) == Some(request),
        ),
        Work::Serve { .. } => (Kind::Backup, backup().is_some() && !job.finished),
        Work::Restore { .. } => {
            let restore = staying(&cache.restores, &task.owner).filter(|it| !it.status.is_over() && !it.status.fetched);
            let fills_it =
                |it: &crate::cache::Restore| crate::controller::restore::fetch::job_name(it) == job.meta.name.name();
            (Kind::Restore, restore.is_some_and(fills_it))
        }
        Work::List { generation, .. } | Work::Prune { generation, .. } => {
            let target = staying(&cache.backup_targets, &task.owner).filter(|it| it.meta.uid == task.owner_uid);
            (
                Kind::BackupTarget,
                target.is_some_and(|it| it.meta.generation == *generation),
            )
        }
    }
}

pub fn reconcile(cache: &Cache, job: &Job, plan: &mut Plan) {
    let Some(Run { task, .. }) = job.run.as_deref().filter(|_| job.meta.deleted.is_none()) else {
        return;
    };
    if let (kind, false) = is_wanted(cache, job, task) {
        plan.confirm(cache, kind, &Name::of(&task.owner));
        return plan.delete(&job.meta);
    }
    for (at, mount) in task.mounts.iter().enumerate() {
        let name = cache.own(&claim_name(job.meta.name.name(), at));
        match cache.claims.get(&name) {
            None => {
                let claim = persistent_volume::claim_for(&job.meta, "", "ReadWriteOnce", Bytes::new(1));
                plan.create(Kind::Pvc, &name, claim);
            }
            // That of an earlier Job goes by itself.
            Some(claim) if claim.made_for.as_ref() != Some(&job.meta.uid) => {}
            Some(claim) => {
                if let ((pv_name, None), Some(data)) = (
                    request::pv_of(cache, claim),
                    cache.stored_volumes.get(mount.data.as_str()),
                ) {
                    plan.create(
                        Kind::CorePv,
                        &pv_name,
                        core_pv::pv_for(claim, data, Handle::of_job(&data.id, &claim.meta.uid)),
                    );
                }
            }
        }
    }
}
