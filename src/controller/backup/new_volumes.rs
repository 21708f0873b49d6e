//! What a backup of its name means for a volume that no disk has data for. It runs before new data is placed.
//!
//! Reads: the targets, and the Backups and Restores that name the volume.
//! Writes: a request for a listing, and a Restore.
//! Keeps true: a volume that may have a backup never starts empty, and a pod's volumes start from one instant.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::target;
use crate::api::ReplacementPhase;
use crate::api::{OnRecreate, Reason, RestoreSpec, StoredBackup};
use crate::cache::{Backup, By, Cache, Kind, Name, Restore};
use crate::domain::backup::{self, policy};
use crate::domain::request::Request;
use crate::domain::restore::Present;
use crate::domain::restored;
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::digest;

const OR_AFRESH: &str = "start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)";

/// The backup that a volume is to start from, if any. An error is a wait.
pub fn backup_for<'c>(
    cache: &'c Cache,
    request: &Request,
    plan: &mut Plan,
) -> Result<Option<&'c Backup>, ReadyCondition> {
    if request.ephemeral {
        return Ok(None);
    }
    await_restore(cache, request)?;
    if request.insists_on_empty || request.own_claim().is_some_and(restored::is_restored_claim) {
        return Ok(None);
    }
    await_listings(cache, request, plan).map_err(|why| match why.reason {
        Reason::Provisioning => why,
        _ => Reason::TargetUnavailable.because(format!(
            "it may have a backup, but {}. Mend that, or {OR_AFRESH}",
            why.message
        )),
    })?;
    let Some(latest) = latest(cache, request.name()) else {
        return Ok(None);
    };
    // This cluster has seen the earlier volume go, so its backup counts as released data would.
    let wants_other_data = request.on_recreate == OnRecreate::Empty || request.source.is_some();
    if wants_other_data && is_of_this_cluster(cache, latest) {
        return Ok(None);
    }
    let lineage_in = |it: &'c Backup| Some(&it.stored()?.volume(request.name().name())?.lineage);
    let is_later = |it: &&'c Backup| it.instant() > latest.instant() && lineage_in(it) == lineage_in(latest);
    if let Some(later) = cache
        .backups
        .by(By::Claim, request.name().as_str())
        .filter(is_later)
        .max_by_key(|it| it.instant())
    {
        return Err(Reason::Ambiguous.because(format!(
            "this cluster's latest backup of it is {}, and another cluster has made {} since. Choose with `berth restore \
             --backup NAME`; or {OR_AFRESH}",
            latest.meta.name.name(),
            later.meta.name.name()
        )));
    }
    match backup::readable(cache, latest) {
        Ok(_) => Ok(Some(latest)),
        Err(why) => Err(why.reason.because(format!("{}; or {OR_AFRESH}", why.message))),
    }
}

fn is_of_this_cluster(cache: &Cache, backup: &Backup) -> bool {
    backup.stored().map(|it| &it.cluster) == backup::cluster_id(cache).as_ref()
}

/// Another cluster may go on making backups under the same name.
pub fn latest<'c>(cache: &'c Cache, volume: &Name) -> Option<&'c Backup> {
    let is_allowed = |it: &&Backup| {
        let target = cache.backup_targets.get(&it.spec.to);
        it.stored().is_some() && target.is_none_or(|target| backup::allows(cache, target, volume.namespace()))
    };
    let all = cache.backups.by(By::Claim, volume.as_str()).filter(is_allowed);
    all.max_by_key(|it| (is_of_this_cluster(cache, it), it.instant()))
}

/// One that has failed holds the volume until it is deleted.
fn await_restore(cache: &Cache, request: &Request) -> Result<(), ReadyCondition> {
    let volume = request.name();
    let holds = |restore: &Restore| match restore.status.phase {
        Some(ReplacementPhase::Done) => false,
        Some(ReplacementPhase::Failed) => !request.insists_on_empty,
        _ => true,
    };
    let names_it = |restore: &&Restore| {
        let Some(backup) = restore.backup().filter(|_| holds(restore)) else {
            return false;
        };
        let of_backup = cache.backups.get(backup).filter(|_| restore.spec.volumes.is_empty());
        let volumes = of_backup.map_or(&restore.spec.volumes, |it| &it.spec.volumes);
        volumes.iter().any(|name| name == volume.name())
    };
    match cache.restores.in_namespace(volume.namespace()).find(names_it) {
        Some(restore) => Err(waiting_for(restore)),
        None => Ok(()),
    }
}

fn waiting_for(restore: &Restore) -> ReadyCondition {
    let reason = restore
        .status
        .reason()
        .filter(|it| !it.is_ready())
        .unwrap_or(Reason::Provisioning);
    let (name, state) = (restore.meta.name.name(), restore.status.message());
    reason.because(format!("it gets its data from Restore {name}, where {state}"))
}

/// A volume's own target is listed for it. It may also have been taken along with its pod's others, or by hand, so it
/// waits for any target whose backups of its namespace may have no objects yet.
fn await_listings(cache: &Cache, request: &Request, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let namespace = request.name().namespace();
    if let Some(name) = policy::target_name(cache, request) {
        let own = backup::target(cache, &name, namespace)?;
        if own.listed_at() < Some(request.owner.created) {
            target::ask_for_listing(own, request.owner.created, plan);
            return Err(backup::answers(own).err().unwrap_or_else(|| backup::being_listed(own)));
        }
    }
    for other in cache
        .backup_targets
        .all()
        .filter(|it| backup::allows(cache, it, namespace))
    {
        let answers = backup::answers(other);
        if other.status.absent_namespaces.iter().any(|it| it.name == namespace) {
            return Err(answers.err().unwrap_or_else(|| backup::being_listed(other)));
        }
        let made_at = cache.namespaces.get(namespace).map(|it| it.meta.created);
        match (answers, made_at) {
            // An earlier namespace of its name has taken its Backups along.
            (Ok(()), Some(time)) if other.status.backups > 0 && other.listed_at() < made_at => {
                target::ask_for_listing(other, time, plan);
                return Err(backup::being_listed(other));
            }
            (Err(why), _) if why.reason.is_brief() => return Err(why),
            // A target that is down must not hold up every volume of the cluster.
            _ => {}
        }
    }
    Ok(())
}

fn restore_prefix(stored: &StoredBackup) -> String {
    format!("from-backup-{:.8}-", stored.snapshot)
}

/// Has a volume filled from a backup, with the others that were taken with it. Returns what it then waits for.
pub fn fill(cache: &Cache, request: &Request, backup: &Backup, plan: &mut Plan) -> ReadyCondition {
    let planned = backup::whole(backup).and_then(|stored| Ok((stored, together(cache, request, backup, stored)?)));
    let (stored, requests) = match planned {
        Ok(planned) => planned,
        Err(why) => return why,
    };
    let uids: Vec<&str> = requests.iter().map(|it| it.owner.uid.as_str()).collect();
    let name = request
        .name()
        .sibling(&(restore_prefix(stored) + digest(&uids, 8).as_str()));
    let mut spec = RestoreSpec {
        only_if_lost: true,
        ..RestoreSpec::default()
    };
    spec.volumes = requests.iter().map(|it| it.name().name().into()).collect();
    spec.from.backup = backup.meta.name.name().into();
    plan.allocate(request.owner, None);
    plan.create(Kind::Restore, &name, BerthObject::new(ObjectMeta::default(), spec));
    Reason::Provisioning.because(format!("it gets its data from Backup {}", backup.meta.name.name()))
}

/// A shared volume is in the backups of all its pods, and takes the latest by itself.
fn together<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    backup: &Backup,
    stored: &StoredBackup,
) -> Result<Vec<Request<'c>>, ReadyCondition> {
    let mut requests: Vec<Request> = Vec::new();
    for volume in &stored.volumes {
        let name = request.name().sibling(&volume.name);
        if name == *request.name() {
            requests.push(request.clone());
            continue;
        }
        let other = Request::named(cache, &name).transpose()?;
        let Some(other) = other.filter(|it| !request.shared && !it.shared && !it.insists_on_empty) else {
            continue;
        };
        let is_of_this_backup = match Present::of(cache, &name)? {
            Present::Data(data) => {
                let mut history = data.attributes().history.iter();
                history.any(|it| it.by.name.starts_with(&restore_prefix(stored)))
            }
            Present::Unreported(_) => false,
            Present::Nothing => {
                await_restore(cache, &other)?;
                requests.push(other);
                latest(cache, &name).is_some_and(|it| it.meta.name == backup.meta.name)
            }
        };
        if !is_of_this_backup {
            return Err(Reason::Ambiguous.because(format!(
                "its latest backup, {0}, was taken together with {1}, which has other data or a later backup. `berth restore \
                 --backup {0}` restores both, and `berth restore {2} --backup {0}` this one alone; or {OR_AFRESH}",
                backup.meta.name.name(),
                volume.name,
                request.name().name()
            )));
        }
    }
    Ok(requests)
}
