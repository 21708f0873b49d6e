//! When a backup expires. Only the target's pruning erases it, and until then the answer may change.

use jiff::Timestamp;

use super::policy::Policy;
use crate::api::{BackedUpVolume, Keep, Phase, StoredBackup};
use crate::cache::{Backup, BackupTarget, By, Cache};
use crate::domain::request::Request;
use crate::domain::schedule::Schedule;
use crate::domain::{backup, source};
use crate::runtime::Plan;
use crate::types::Delay;

/// A delay that cannot be read never ends.
pub fn delay_of(target: &BackupTarget) -> Delay {
    target.spec.keep_for.parse().unwrap_or(Delay::Forever)
}

/// The policy that a volume has now. An error is for one that cannot be read.
fn policy_of(cache: &Cache, backup: &Backup, volume: &str) -> Result<Option<Policy>, ()> {
    match Request::named(cache, &backup.meta.name.sibling(volume)) {
        Some(request) => request.and_then(|it| Policy::of(cache, &it)).map_err(drop),
        None => Ok(None),
    }
}

/// Whether nothing is left that a backup was made for, so that the target's delay runs.
pub fn is_unused(cache: &Cache, backup: &Backup, stored: &StoredBackup) -> bool {
    let (mut has_volume, mut has_schedule) = (false, stored.scheduled_for.is_none());
    for volume in &stored.volumes {
        let name = backup.meta.name.sibling(&volume.name);
        if Request::named(cache, &name).is_none() {
            continue;
        }
        match source::data_of(cache, &name) {
            Ok(data) if data.status.phase == Phase::Live => has_volume |= *data.lineage() == volume.lineage,
            // It may be waiting for this very backup.
            _ => return false,
        }
        has_schedule |=
            policy_of(cache, backup, &volume.name).map_or(true, |it| it.is_some_and(|it| it.to == backup.spec.to));
    }
    !has_volume || !has_schedule
}

pub fn is_expired(
    cache: &Cache,
    backup: &Backup,
    stored: &StoredBackup,
    unused_since: Option<Timestamp>,
    plan: &mut Plan,
) -> bool {
    let Some(target) = cache.backup_targets.get(&backup.spec.to) else {
        return false;
    };
    let is_own = backup::own_clusters(cache, target).contains(&stored.cluster);
    if !is_own || cache.restores.count(By::Source, backup.meta.name.as_str()) > 0 {
        return false;
    }
    let is_foreign = backup::is_foreign(cache, backup);
    if let Some(asked) = backup.spec.keep_for.as_ref() {
        let is_free_to_choose = cache.settings.tenants_may_purge && !is_foreign;
        let asked: Delay = asked.parse().unwrap_or(Delay::Forever);
        let has_passed = plan.due(asked.after(stored.taken_at));
        if is_free_to_choose || !has_passed {
            return has_passed;
        }
    }
    plan.due(unused_since.and_then(|since| delay_of(target).after(since)))
        || !is_foreign && is_rotated(cache, backup, stored)
}

/// Whether its schedule has enough newer backups of each of its volumes. Those of another lineage displace none.
fn is_rotated(cache: &Cache, backup: &Backup, stored: &StoredBackup) -> bool {
    let policy = |it: &StoredBackup| policy_of(cache, backup, it.scheduled_for.as_ref()?).ok()?;
    let Some(own) = policy(stored).filter(|it| it.to == backup.spec.to) else {
        return false;
    };
    let is_displaced = |volume: &BackedUpVolume| {
        let is_of_series = |other: &&Backup| {
            other.spec.to == backup.spec.to
                && other.spec.keep_for.is_none()
                && other.stored().is_some_and(|it| {
                    // Another cluster that has restored this volume lets its own backups of it expire.
                    let is_kept_here =
                        it.cluster == stored.cluster || backup::cluster_id(cache).as_ref() == Some(&it.cluster);
                    let has_lineage = it.volume(&volume.name).is_some_and(|it| it.lineage == volume.lineage);
                    let is_alike = it.scheduled_for == stored.scheduled_for || policy(it).as_ref() == Some(&own);
                    is_kept_here && has_lineage && is_alike
                })
        };
        let named = || {
            cache
                .backups
                .by(By::Claim, backup.meta.name.sibling(&volume.name).as_str())
        };
        let is_sound = |it: &&Backup| it.status.rehearsal.as_ref().is_none_or(|it| it.failure.is_none());
        let series = named().filter(is_of_series).filter(is_sound).map(Backup::instant);
        let newer: Vec<Timestamp> = series.filter(|instant| *instant > stored.taken_at).collect();
        let is_in_doubt = own.rehearsal.is_some() && backup::failed_rehearsal(named()).is_some();
        !is_in_doubt && !is_kept(&own, stored.taken_at, &newer)
    };
    stored.volumes.iter().all(is_displaced)
}

/// The rules are those of restic's `forget`, but that the latest always stays.
pub fn is_kept(policy: &Policy, instant: Timestamp, newer: &[Timestamp]) -> bool {
    let Keep {
        last,
        hourly,
        daily,
        weekly,
        monthly,
        yearly,
        within,
    } = &policy.keep;
    let Some(latest) = newer.iter().max() else { return true };
    let is_last_of_period = |count: &Option<u16>, format: &str| {
        let period = |time: &Timestamp| time.to_zoned(policy.zone.clone()).strftime(format).to_string();
        count.is_some_and(|count| {
            let later: std::collections::BTreeSet<String> = newer.iter().map(period).collect();
            later.len() < count.into() && !later.contains(&period(&instant))
        })
    };
    let age = within.as_ref().map(|text| text.parse().unwrap_or(Delay::Forever));
    let periods = [
        (hourly, "%F %H %z"),
        (daily, "%F"),
        (weekly, "%G %V"),
        (monthly, "%Y %m"),
        (yearly, "%Y"),
    ];
    newer.len() < last.unwrap_or(0).into()
        || age.is_some_and(|age| Delay::between(instant, *latest) <= age)
        || periods
            .into_iter()
            .any(|(count, format)| is_last_of_period(count, format))
}
