//! Makes a volume's Backups and rehearsals by the clock. It runs within the volume's own reconcile.
//!
//! Reads: the policy, the claim's notes of its last runs, the volume's pods, and its Backups.
//! Writes: Backups, their requests for rehearsals, and those notes.
//! Keeps true: a schedule has one Backup open at a time, and runs that were missed come to one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::{BackupPhase, BackupSpec, names};
use crate::cache::{Backup, By, Cache, Kind, Pvc, StoredVolume};
use crate::domain::backup::{self, policy::Policy};
use crate::domain::request::Request;
use crate::domain::schedule::{self, Schedule};
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::Cron;

pub fn run(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let (Some(policy), Some(claim)) = (Policy::of(cache, request)?, request.claim.filter(|it| it.bound)) else {
        return Ok(());
    };
    let rehearsals = backup::of_data(cache, data).filter_map(|it| it.status.rehearsal.as_ref());
    let worked_at = rehearsals.filter(|it| it.failure.is_none()).map(|it| it.at).max();
    if let Some(time) =
        worked_at.filter(|time| Some(time.as_second()) > noted(claim, names::REHEARSED).map(|it| it.as_second()))
    {
        plan.annotate(&claim.meta, names::REHEARSED, Some(&format!("{time:.0}")));
    }
    let (volume, node) = (request.name(), &data.status.node);
    let group = schedule::group_of::<Policy>(cache, volume, node);
    if schedule::leader(cache, volume, node, &policy, &group) == *volume {
        back_up(cache, claim, &policy, group, plan);
        rehearse(cache, claim, data, &policy, plan);
    }
    Ok(())
}

fn noted(claim: &Pvc, key: &str) -> Option<jiff::Timestamp> {
    claim.meta.annotation(key)?.parse().ok()
}

fn is_due(claim: &Pvc, key: &str, cron: &Cron, policy: &Policy, plan: &mut Plan) -> bool {
    plan.due(cron.next_in_zone(noted(claim, key).unwrap_or(claim.meta.created), &policy.zone))
}

fn back_up(cache: &Cache, claim: &Pvc, policy: &Policy, volumes: Vec<String>, plan: &mut Plan) {
    if !is_due(claim, names::BACKUP_SCHEDULED, &policy.cron, policy, plan) {
        return;
    }
    let volume = &claim.meta.name;
    let is_open = |it: &&Backup| it.is_open() && it.scheduled_for() == Some(volume.name());
    if let Some(open) = cache.backups.by(By::Claim, volume.as_str()).find(is_open) {
        // It may wait for a volume or a target that the next would not.
        let is_outdated = open.spec.volumes != volumes || open.spec.to != policy.to;
        if is_outdated && open.status.phase == BackupPhase::Waiting {
            plan.delete(&open.meta);
        }
        return;
    }
    let name = volume.sibling(&schedule::name_at(volume.name(), plan.now));
    let namesake = cache.backups.get(&name);
    if namesake.is_none() {
        let metadata = ObjectMeta {
            annotations: objects::map([(names::SCHEDULED_FOR, volume.name())]),
            ..Default::default()
        };
        let spec = BackupSpec {
            volumes,
            to: policy.to.clone(),
            keep_for: None,
        };
        plan.create(Kind::Backup, &name, BerthObject::new(metadata, spec));
    }
    plan.annotate(&claim.meta, names::BACKUP_SCHEDULED, Some(&format!("{:.0}", plan.now)));
}

fn rehearse(cache: &Cache, claim: &Pvc, data: &StoredVolume, policy: &Policy, plan: &mut Plan) {
    if !policy
        .rehearsal
        .as_ref()
        .is_some_and(|cron| is_due(claim, names::REHEARSAL_SCHEDULED, cron, policy, plan))
    {
        return;
    }
    let own = || backup::of_data(cache, data).filter(|it| it.spec.to == policy.to && !backup::is_foreign(cache, it));
    let is_under_way = own().any(|it| super::rehearsal::pending(it).is_some());
    if let Some(latest) = own().max_by_key(|it| it.instant()).filter(|_| !is_under_way) {
        let now = format!("{:.0}", plan.now);
        plan.annotate(&latest.meta, names::REHEARSE, Some(&now));
        plan.annotate(&claim.meta, names::REHEARSAL_SCHEDULED, Some(&now));
    }
}
