//! Takes a volume's snapshots by the clock, with the other claims of its pods, and rotates them. It runs within the
//! volume's own reconcile.
//!
//! Reads: the schedule, the claim's note of its last run, the volume's pods, and the Snapshots that it has taken.
//! Writes: Snapshots, and that note.
//! Keeps true: a good snapshot goes only while `keep` newer ones are good, and are of the same data.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::{Reason, SnapshotSchedule, SnapshotSpec, names};
use crate::cache::{By, Cache, Kind, Name, Snapshot, StoredVolume};
use crate::domain::request::Request;
use crate::domain::schedule;
use crate::domain::setting::Setting;
use crate::domain::source;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Cron, VolumeId};

const MOST_KEPT: usize = 1000;

#[derive(PartialEq)]
struct Schedule {
    cron: Cron,
    zone: TimeZone,
    keep: usize,
}

/// The schedule, the time zone and the count. A claim's annotations outrank its class's parameters.
fn settings(cache: &Cache, request: &Request) -> [Option<Setting>; 3] {
    if request.own_claim().is_some() {
        let keys = [
            (names::SNAPSHOT_SCHEDULE, "snapshotSchedule"),
            (names::SNAPSHOT_TIME_ZONE, "snapshotTimeZone"),
            (names::SNAPSHOTS_KEPT, "snapshotsKept"),
        ];
        return keys.map(|(annotation, parameter)| Setting::of_claim(request, annotation, parameter));
    }
    match cache
        .volumes
        .get(request.name())
        .and_then(|it| it.spec.snapshots.as_ref())
    {
        Some(own) => [
            Setting::given("spec.snapshots.schedule", Some(&own.schedule)),
            Setting::given("spec.snapshots.timeZone", Some(&own.time_zone)),
            Setting::given("spec.snapshots.keep", Some(&own.keep.to_string())),
        ],
        None => [None, None, None],
    }
}

fn schedule_of(cache: &Cache, request: &Request) -> Result<Option<Schedule>, ReadyCondition> {
    let [cron, zone, keep] = settings(cache, request);
    let Some(cron) = cron.filter(|it| !it.is_never()) else {
        return Ok(None);
    };
    let count = |text: &str| match text.parse() {
        Ok(count @ 1..=MOST_KEPT) => Ok(count),
        _ => Err(format!("it must be from 1 to {MOST_KEPT}")),
    };
    Ok(Some(Schedule {
        cron: cron.parse(str::parse::<Cron>)?,
        zone: zone.map_or(Ok(TimeZone::UTC), |zone| zone.parse(TimeZone::get))?,
        keep: keep.map_or(Ok(SnapshotSchedule::default_keep() as usize), |keep| keep.parse(count))?,
    }))
}

/// What a volume's schedule has taken, newest first.
fn taken_for<'c>(cache: &'c Cache, volume: &Name) -> Vec<&'c Snapshot> {
    let all = cache.snapshots.by(By::Claim, volume.as_str());
    let mut staying: Vec<&Snapshot> = all.filter(|snapshot| snapshot.meta.deleted.is_none()).collect();
    staying.sort_by_key(|snapshot| std::cmp::Reverse(instant_of(snapshot)));
    staying
}

fn instant_of(snapshot: &Snapshot) -> Timestamp {
    snapshot.status.taken_at.unwrap_or(snapshot.meta.created)
}

impl schedule::Schedule for Schedule {
    fn of(cache: &Cache, request: &Request) -> Result<Option<Self>, ReadyCondition> {
        schedule_of(cache, request)
    }

    fn is_refused_by(cache: &Cache, request: &Request) -> bool {
        let [cron, ..] = settings(cache, request);
        cron.as_ref().is_some_and(Setting::is_never)
    }

    fn last_group(cache: &Cache, volume: &Name) -> Vec<String> {
        let is_scheduled_with_it = |it: &&Snapshot| {
            it.meta.annotation(names::SCHEDULED_FOR).is_some() && it.spec.volumes.iter().any(|it| it == volume.name())
        };
        let all = cache.snapshots.in_namespace(volume.namespace());
        let last = all.filter(is_scheduled_with_it).max_by_key(|it| instant_of(it));
        last.map(|it| it.spec.volumes.clone()).unwrap_or_default()
    }
}

pub fn run(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let (Some(schedule), Some(claim)) = (schedule_of(cache, request)?, request.claim) else {
        return Ok(());
    };
    if request.ephemeral || !claim.bound {
        return Ok(());
    }
    let (volume, node) = (request.name(), &data.status.node);
    let group = schedule::group_of::<Schedule>(cache, volume, node);
    let leader = schedule::leader(cache, volume, node, &schedule, &group);
    let own = taken_for(cache, volume);
    if leader != *volume {
        rotate(cache, &own, &taken_for(cache, &leader), schedule.keep, plan);
        return Ok(());
    }
    rotate(cache, &own, &[], schedule.keep, plan);

    let last = claim
        .meta
        .annotation(names::LAST_SCHEDULED)
        .and_then(|time| time.parse().ok());
    // Runs that were missed come to one.
    let due = schedule
        .cron
        .next_in_zone(last.unwrap_or(claim.meta.created), &schedule.zone);
    if !plan.due(due) {
        return Ok(());
    }
    let is_open = |it: &&&Snapshot| it.status.taken_at.is_none() && !it.reason().is_some_and(Reason::is_stalled);
    if let Some(open) = own.iter().find(is_open) {
        // It may wait for a volume that the next would leave out.
        if open.spec.volumes != group
            && source::pieces(cache, open)
                .into_iter()
                .all(|it| it.status.disk.is_none())
        {
            plan.delete(&open.meta);
        }
        return Ok(());
    }
    let name = volume.sibling(&schedule::name_at(volume.name(), plan.now));
    if cache.snapshots.get(&name).is_none() {
        let metadata = ObjectMeta {
            annotations: objects::map([(names::SCHEDULED_FOR, volume.name())]),
            ..Default::default()
        };
        let spec = SnapshotSpec {
            max_pause: schedule::max_pause(cache, volume, &group)?.to_string(),
            ..SnapshotSpec::of(group)
        };
        plan.create(Kind::Snapshot, &name, BerthObject::new(metadata, spec));
    }
    plan.annotate(&claim.meta, names::LAST_SCHEDULED, Some(&format!("{:.0}", plan.now)));
    Ok(())
}

/// Deletes those of `own` whose volumes each have `keep` newer snapshots, there or among `others`. A later volume of the
/// same name has another lineage, so its snapshots displace none. A failure stays until something newer takes its place,
/// so that it can be seen.
fn rotate(cache: &Cache, own: &[&Snapshot], others: &[&Snapshot], keep: usize, plan: &mut Plan) {
    let mut all: Vec<(&Snapshot, bool)> = own.iter().map(|it| (*it, true)).collect();
    all.extend(others.iter().map(|it| (*it, false)));
    all.sort_by_key(|(snapshot, _)| std::cmp::Reverse(instant_of(snapshot)));
    let mut seen: BTreeMap<&VolumeId, usize> = BTreeMap::new();
    for (position, (snapshot, is_own)) in all.into_iter().enumerate() {
        let is_displaced = match snapshot.reason() {
            Some(Reason::CopyFailed) => position > 0,
            Some(Reason::Taken) => {
                let mut fewest_newer: Option<usize> = None;
                for piece in source::pieces(cache, snapshot) {
                    let newer = seen.entry(piece.lineage()).or_default();
                    fewest_newer = Some(fewest_newer.unwrap_or(*newer).min(*newer));
                    *newer += 1;
                }
                fewest_newer >= Some(keep)
            }
            _ => false,
        };
        let is_in_use = cache.restores.count(By::Snapshot, snapshot.meta.name.as_str()) > 0;
        if is_own && is_displaced && !is_in_use {
            // With its UID, the note means nothing on a Snapshot that comes back from a backup.
            plan.annotate(&snapshot.meta, names::ROTATED, Some(&snapshot.meta.uid));
            plan.delete(&snapshot.meta);
        }
    }
}
