//! The metrics of backups.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::{Reason, names};
use crate::cache::{Backup, BackupTarget, Cache, Name, Pvc, StoredVolume};
use crate::controller::metrics::{Survey, named, one_by_reason};
use crate::domain::backup::{self, policy::Policy};
use crate::domain::request::Request;
use crate::domain::schedule::Schedule;
use crate::domain::source;
use crate::telemetry::gauges;

pub fn measure(survey: &mut Survey) {
    survey.gauges(
        "backups",
        "Backups by reason",
        |cache| &cache.backups,
        |_, it| one_by_reason(&it.status.conditions),
    );
    measure_latest(survey);
    measure_claims(survey);
    let available = |_: &Cache, it: &BackupTarget| {
        let is_well = backup::answers(it).is_ok() && it.status.pruning.as_ref().is_none_or(|it| it.failure.is_none());
        [(vec![("target", it.meta.name.to_string())], is_well.into())]
    };
    let help = "1 if a target's last listing and last pruning worked";
    survey.gauges(
        "backup_target_available",
        help,
        |cache| &cache.backup_targets,
        available,
    );
}

fn measure_latest(Survey { runtime, page }: &mut Survey) {
    let instants = |_: &Cache, backup: &Backup| {
        let volumes = backup
            .spec
            .volumes
            .iter()
            .filter(|_| backup.reason() == Some(Reason::BackedUp));
        Vec::from_iter(volumes.map(|volume| (backup.meta.name.sibling(volume), backup.instant())))
    };
    let mut latest: BTreeMap<Name, Timestamp> = BTreeMap::new();
    for (volume, instant) in runtime.survey(|cache| &cache.backups, instants) {
        let known = latest.entry(volume).or_insert(instant);
        *known = instant.max(*known);
    }
    let values = latest.iter().map(|(volume, time)| (named(volume), time.as_second()));
    gauges(
        page,
        "backup_last_timestamp_seconds",
        "The instant of a volume's last good backup",
        values,
    );
}

fn noted(claim: &Pvc, key: &str) -> Option<Timestamp> {
    claim.meta.annotation(key)?.parse().ok()
}

fn scheduled<'c>(cache: &'c Cache, claim: &Pvc) -> Option<(Request<'c>, &'c StoredVolume)> {
    noted(claim, names::BACKUP_SCHEDULED)?;
    let name = &claim.meta.name;
    Some((Request::named(cache, name)?.ok()?, source::data_of(cache, name).ok()?))
}

fn measure_claims(survey: &mut Survey) {
    let mut each = |name: &str, help: &str, value: fn(&Cache, &Pvc) -> Option<i64>| {
        survey.gauges(
            name,
            help,
            |cache| &cache.claims,
            |cache, it| value(cache, it).map(|value| (named(&it.meta.name), value)),
        );
    };
    each(
        "backup_rehearsed_timestamp_seconds",
        "When a rehearsal of a volume's backup last worked",
        |_, claim| Some(noted(claim, names::REHEARSED)?.as_second()),
    );
    each(
        "backup_due_timestamp_seconds",
        "When a volume's schedule asks for the backup after its last good one",
        |cache, claim| {
            let (request, data) = scheduled(cache, claim)?;
            let since = backup::last_good(cache, data).unwrap_or(claim.meta.created);
            let policy = Policy::of(cache, &request).ok()??;
            Some(policy.cron.next_in_zone(since, &policy.zone)?.as_second())
        },
    );
    each(
        "backup_failing",
        "1 for each volume whose last backup or rehearsal failed, or is held up",
        |cache, claim| {
            let (request, data) = scheduled(cache, claim)?;
            backup::trouble(cache, &request, data).map(|_| 1)
        },
    );
}
