//! What a volume, a claim or its class asks of its backups.

use jiff::tz::TimeZone;

use crate::api::{Keep, Reason, names};
use crate::cache::{By, Cache, Name};
use crate::domain::request::Request;
use crate::domain::schedule::Schedule;
use crate::domain::setting::Setting;
use crate::runtime::ReadyCondition;
use crate::types::{Cron, Delay};

const MOST_KEPT: u16 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub to: String,
    pub cron: Cron,
    pub zone: TimeZone,
    pub keep: Keep,
    pub rehearsal: Option<Cron>,
}

/// The target that a volume names, whatever is wrong with its other settings.
pub fn target_name(cache: &Cache, request: &Request) -> Option<String> {
    let named = match cache
        .volumes
        .get(request.name())
        .filter(|_| request.own_claim().is_none())
    {
        Some(volume) => Some(volume.spec.backups.as_ref()?.to.clone()),
        None => claims_target(request)
            .filter(|it| !it.is_never())
            .map(Setting::into_text),
    };
    named.filter(|_| !request.ephemeral)
}

fn claims_target(request: &Request) -> Option<Setting> {
    Setting::of_claim(request, names::BACKUP_TO, "backupTo")
}

/// Reads a count, or rules such as `hourly=24,daily=14` or `{hourly: 24, daily: 14}`.
fn parse_keep(text: &str) -> Result<Keep, String> {
    let advice = || format!("it must be a count up to {MOST_KEPT}, or rules such as hourly=24,daily=14,within=30d");
    let rules = text.trim().trim_matches(['{', '}']).replace([':', '='], ": ");
    let keep: Keep = match rules.parse() {
        Ok(count) => Keep {
            last: Some(count),
            ..Keep::default()
        },
        Err(_) => serde_yaml::from_str(&format!("{{{rules}}}")).map_err(|_| advice())?,
    };
    let counts = [
        keep.last,
        keep.hourly,
        keep.daily,
        keep.weekly,
        keep.monthly,
        keep.yearly,
    ];
    let has_bad_age = keep.within.as_ref().is_some_and(|it| it.parse::<Delay>().is_err());
    if has_bad_age || counts.into_iter().flatten().any(|count| count > MOST_KEPT) {
        return Err(advice());
    }
    Ok(keep)
}

fn cron_or(setting: Option<Setting>, default: &str) -> Result<Cron, ReadyCondition> {
    match setting {
        Some(setting) => setting.parse(str::parse::<Cron>),
        None => default.parse().map_err(|why| Reason::InvalidSpec.because(why)),
    }
}

impl Schedule for Policy {
    /// There is none for a claim whose schedule is Never, although it may name a target.
    fn of(cache: &Cache, request: &Request) -> Result<Option<Self>, ReadyCondition> {
        let of_claim = |annotation: &str, parameter: &str| Setting::of_claim(request, annotation, parameter);
        let Some(to) = target_name(cache, request) else {
            let stray = of_claim(names::BACKUP_SCHEDULE, "backupSchedule");
            return match stray.filter(|it| !it.is_never() && !request.ephemeral && claims_target(request).is_none()) {
                Some(stray) => {
                    stray.parse(|_| Err(format!("it needs a target too, in {} or backupTo", names::BACKUP_TO)))
                }
                None => Ok(None),
            };
        };
        let own = cache
            .volumes
            .get(request.name())
            .filter(|_| request.own_claim().is_none());
        let (cron, zone, rehearsal, keep) = match own.and_then(|volume| volume.spec.backups.as_ref()) {
            Some(spec) => (
                Setting::given("spec.backups.schedule", spec.schedule.as_deref()),
                Setting::given("spec.backups.timeZone", Some(&spec.time_zone)),
                Setting::given("spec.backups.rehearse", spec.rehearse.as_deref()),
                spec.keep.clone(),
            ),
            None => (
                of_claim(names::BACKUP_SCHEDULE, "backupSchedule"),
                of_claim(names::BACKUP_TIME_ZONE, "backupTimeZone"),
                of_claim(names::BACKUP_REHEARSAL, "backupRehearsal"),
                of_claim(names::BACKUPS_KEPT, "backupsKept")
                    .map(|it| it.parse(parse_keep))
                    .transpose()?,
            ),
        };
        if cron.as_ref().is_some_and(Setting::is_never) {
            return Ok(None);
        }
        let usual = Keep {
            last: Some(7),
            daily: Some(7),
            weekly: Some(4),
            ..Keep::default()
        };
        Ok(Some(Self {
            to,
            cron: cron_or(cron, "@daily")?,
            zone: zone.map_or(Ok(TimeZone::UTC), |zone| zone.parse(TimeZone::get))?,
            keep: keep.filter(|keep| *keep != Keep::default()).unwrap_or(usual),
            rehearsal: match rehearsal {
                Some(setting) if setting.is_never() => None,
                other => Some(cron_or(other, "@weekly")?),
            },
        }))
    }

    fn is_refused_by(_: &Cache, request: &Request) -> bool {
        claims_target(request).is_some_and(|it| it.is_never())
    }

    fn last_group(cache: &Cache, volume: &Name) -> Vec<String> {
        let scheduled = cache
            .backups
            .by(By::Claim, volume.as_str())
            .filter(|it| it.scheduled_for().is_some());
        let last = scheduled.max_by_key(|it| it.instant());
        last.map(|it| it.spec.volumes.clone()).unwrap_or_default()
    }
}
