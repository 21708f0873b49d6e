//! Backups: which targets and backups a namespace may use, and how a volume's backups stand.

use jiff::Timestamp;

use crate::api::{BackupPhase, Reason, StoredBackup};
use crate::cache::{Backup, BackupTarget, By, Cache, Name, StoredVolume};
use crate::domain::request::Request;
use crate::domain::schedule::Schedule;
use crate::domain::{predicates, staying};
use crate::runtime::ReadyCondition;
use crate::types::digest;

pub mod policy;
pub mod retention;

/// Tells this cluster's backups from those of others in the same repository. It outlasts an uninstall.
pub fn cluster_id(cache: &Cache) -> Option<String> {
    Some(digest(&[&cache.namespaces.get("kube-system")?.meta.uid], 12))
}

/// The clusters whose backups this one lets expire, itself first.
pub fn own_clusters(cache: &Cache, target: &BackupTarget) -> Vec<String> {
    cluster_id(cache)
        .into_iter()
        .chain(target.spec.former_clusters.iter().cloned())
        .collect()
}

pub fn allows(cache: &Cache, target: &BackupTarget, namespace: &str) -> bool {
    let selector = target.spec.namespace_selector.as_ref();
    let found = cache.namespaces.get(namespace);
    found.is_some_and(|it| selector.is_none_or(|selector| predicates::selects(selector, &it.meta.labels)))
}

/// A target that a namespace may use.
pub fn target<'c>(cache: &'c Cache, name: &str, namespace: &str) -> Result<&'c BackupTarget, ReadyCondition> {
    match staying(&cache.backup_targets, name) {
        Some(target) if allows(cache, target, namespace) => Ok(target),
        Some(_) => Err(Reason::TargetUnavailable.because(format!(
            "the namespaceSelector of BackupTarget {name} leaves namespace {namespace} out; an admin can change that"
        ))),
        None => {
            Err(Reason::TargetUnavailable.because(format!("there is no BackupTarget {name:?}; an admin can make it")))
        }
    }
}

/// Succeeds if the last listing of a target has worked.
pub fn answers(target: &BackupTarget) -> Result<(), ReadyCondition> {
    let name = &target.meta.name;
    match crate::api::Condition::ready(&target.status.conditions) {
        Some(ready)
            if ready.reason == Reason::TargetUnavailable.as_str() || ready.reason == Reason::InvalidSpec.as_str() =>
        {
            Err(Reason::TargetUnavailable.because(format!("BackupTarget {name}: {}", ready.message)))
        }
        _ if target.listed_at().is_none() => Err(being_listed(target)),
        _ => Ok(()),
    }
}

pub fn being_listed(target: &BackupTarget) -> ReadyCondition {
    Reason::Provisioning.because(format!("BackupTarget {} is being listed", target.meta.name))
}

/// Whether a backup is from an earlier namespace of the same name, whose tenant may have been somebody else.
pub fn is_foreign(cache: &Cache, backup: &Backup) -> bool {
    let uid = cache
        .namespaces
        .get(backup.meta.name.namespace())
        .map(|it| &it.meta.uid);
    let is_anothers = |stored: &StoredBackup| uid != Some(&stored.namespace_uid);
    !cache.settings.trust_namespace_names && backup.status.stored.as_deref().is_some_and(is_anothers)
}

pub fn awaits_admin(backup: &Name) -> ReadyCondition {
    let (name, namespace) = (backup.name(), backup.namespace());
    Reason::RestoreAvailable.because(format!(
        "Backup {name} is from another cluster, or an earlier namespace {namespace}. An admin can run `berth restore -n \
         {namespace}` or `berth restore --all`"
    ))
}

/// What the repository has of a Backup, if its own namespace may read that.
pub fn readable<'c>(cache: &Cache, backup: &'c Backup) -> Result<&'c StoredBackup, ReadyCondition> {
    if is_foreign(cache, backup) {
        return Err(awaits_admin(&backup.meta.name));
    }
    whole(backup)
}

pub fn whole(backup: &Backup) -> Result<&StoredBackup, ReadyCondition> {
    let not_ready = || format!("Backup {} is not Ready: {}", backup.meta.name.name(), backup.message());
    backup
        .stored()
        .ok_or_else(|| Reason::SourceUnavailable.because(not_ready()))
}

/// The whole backups that have some data's volume as it has been, and no other of the same name.
pub fn of_data<'c>(cache: &'c Cache, data: &'c StoredVolume) -> impl Iterator<Item = &'c Backup> {
    let name = &data.attributes().owner.name;
    let has_it = move |backup: &&Backup| {
        let volume = backup.stored().and_then(|stored| stored.volume(name));
        volume.is_some_and(|volume| volume.lineage == *data.lineage())
    };
    cache.backups.by(By::Claim, data.owner_name().as_str()).filter(has_it)
}

pub fn last_good(cache: &Cache, data: &StoredVolume) -> Option<Timestamp> {
    of_data(cache, data).map(Backup::instant).max()
}

/// Why the latest rehearsal among some backups failed, if so.
pub fn failed_rehearsal<'c>(backups: impl Iterator<Item = &'c Backup>) -> Option<String> {
    let rehearsed = backups.filter_map(|backup| Some((backup, backup.status.rehearsal.as_ref()?)));
    let (backup, latest) = rehearsed.max_by_key(|(_, rehearsal)| rehearsal.at)?;
    Some(format!(
        "the rehearsal of Backup {} failed: {}",
        backup.meta.name.name(),
        latest.failure.as_ref()?
    ))
}

/// The backup that a volume would have started from, had its target not named a wrong repository at that time.
fn missed<'c>(cache: &'c Cache, request: &Request, data: &StoredVolume) -> Option<&'c Backup> {
    let was_chosen = data
        .attributes()
        .history
        .iter()
        .any(|it| it.by.kind == crate::types::RequestKind::Restore);
    if request.insists_on_empty || request.source.is_some() || was_chosen {
        return None;
    }
    let own = cluster_id(cache)?;
    let is_missed = |backup: &&Backup| {
        let stored = backup
            .stored()
            .filter(|it| it.cluster != own && it.taken_at < request.owner.created);
        let volume = stored.and_then(|it| it.volume(request.name().name()));
        volume.is_some_and(|it| it.lineage != *data.lineage())
    };
    let all = cache.backups.by(By::Claim, request.name().as_str());
    all.filter(is_missed).max_by_key(|backup| backup.instant())
}

/// What keeps a volume from having the backups that it asks for.
pub fn trouble(cache: &Cache, request: &Request, data: &StoredVolume) -> Option<ReadyCondition> {
    let (to, volume) = (policy::target_name(cache, request)?, request.name());
    let target = target(cache, &to, volume.namespace()).and_then(answers);
    if let Some(why) = target.err().filter(|why| !why.reason.is_brief()) {
        return Some(why.after("it is not backed up:"));
    }
    if let Some(missed) = missed(cache, request, data) {
        return Some(Reason::RestoreAvailable.because(format!(
            "it started empty before its target showed Backup {0} of another cluster. `berth restore --backup {0}` brings \
             that back; to keep it as it is, set onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)",
            missed.meta.name.name()
        )));
    }
    let is_telling = |backup: &&Backup| {
        let is_stuck = backup
            .reason()
            .is_some_and(|it| it != Reason::Copying && !it.is_brief());
        backup.status.phase == BackupPhase::Done || backup.scheduled_for().is_some() && is_stuck
    };
    let all = cache.backups.by(By::Claim, volume.as_str());
    let failure = match all.filter(is_telling).max_by_key(|backup| backup.instant()) {
        Some(last) if last.stored().is_none() => Some(format!("Backup {}: {}", last.meta.name.name(), last.message())),
        _ => failed_rehearsal(of_data(cache, data)),
    };
    failure.map(|why| Reason::BackupFailed.because(why))
}

/// The same for any reason, also that a volume which has backups no longer asks for any.
pub fn lapse(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let request = Request::named(cache, &data.owner_name())?.ok()?;
    if let Some(why) = trouble(cache, &request, data) {
        return Some(why.message);
    }
    match policy::Policy::of(cache, &request) {
        Err(why) => Some(format!("it is not backed up: {}", why.message)),
        Ok(Some(_)) => None,
        Ok(None) => failed_rehearsal(of_data(cache, data)).or_else(|| {
            let last = last_good(cache, data)?;
            Some(format!("it has no schedule of backups, and its last is from {last:.0}"))
        }),
    }
}
