//! The metrics of backups.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::{Reason, names};
use crate::cache::{Cache, Name, Pvc};
use crate::controller::metrics::{count_by_reason, named};
use crate::domain::backup::{self, policy::Policy};
use crate::domain::request::Request;
use crate::domain::schedule::Schedule;
use crate::domain::source;
use crate::telemetry::{MetricsPage, gauges};

fn timestamps(page: &mut MetricsPage, name: &str, help: &str, all: impl IntoIterator<Item = (Name, Timestamp)>) {
    gauges(
        page,
        name,
        help,
        all.into_iter().map(|(volume, time)| (named(&volume), time.as_second())),
    );
}

pub fn measure(cache: &Cache, page: &mut MetricsPage) {
    count_by_reason(
        page,
        "backups",
        "Backups",
        cache.backups.all().map(|it| &it.status.conditions),
    );
    let mut latest: BTreeMap<Name, Timestamp> = BTreeMap::new();
    for backup in cache.backups.all().filter(|it| it.reason() == Some(Reason::BackedUp)) {
        for volume in &backup.spec.volumes {
            let known = latest.entry(backup.meta.name.sibling(volume)).or_insert(Timestamp::MIN);
            *known = backup.instant().max(*known);
        }
    }
    timestamps(
        page,
        "backup_last_timestamp_seconds",
        "The instant of a volume's last good backup",
        latest,
    );

    let noted = |claim: &Pvc, key: &str| claim.meta.annotation(key)?.parse::<Timestamp>().ok();
    let rehearsed = cache
        .claims
        .all()
        .filter_map(|it| Some((it.meta.name.clone(), noted(it, names::REHEARSED)?)));
    timestamps(
        page,
        "backup_rehearsed_timestamp_seconds",
        "When a rehearsal of a volume's backup last worked",
        rehearsed,
    );
    let (mut due, mut failing) = (Vec::new(), Vec::new());
    for claim in cache
        .claims
        .all()
        .filter(|it| noted(it, names::BACKUP_SCHEDULED).is_some())
    {
        let name = &claim.meta.name;
        let (Some(Ok(request)), Ok(data)) = (Request::named(cache, name), source::data_of(cache, name)) else {
            continue;
        };
        let since = backup::last_good(cache, data).unwrap_or(claim.meta.created);
        let policy = Policy::of(cache, &request).ok().flatten();
        due.extend(
            policy
                .and_then(|it| it.cron.next_in_zone(since, &it.zone))
                .map(|time| (name.clone(), time)),
        );
        failing.extend(backup::trouble(cache, &request, data).map(|_| (named(name), 1)));
    }
    timestamps(
        page,
        "backup_due_timestamp_seconds",
        "When a volume's schedule asks for the backup after its last good one",
        due,
    );
    gauges(
        page,
        "backup_failing",
        "1 for each volume whose last backup or rehearsal failed, or is held up",
        failing,
    );

    let is_well = |it: &crate::cache::BackupTarget| {
        backup::answers(it).is_ok() && it.status.pruning.as_ref().is_none_or(|it| it.failure.is_none())
    };
    let targets = cache
        .backup_targets
        .all()
        .map(|it| (vec![("target", it.meta.name.to_string())], is_well(it).into()));
    gauges(
        page,
        "backup_target_available",
        "1 if a target's last listing and last pruning worked",
        targets,
    );
}
