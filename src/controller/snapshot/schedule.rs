//! Takes a volume's snapshots by the clock, and rotates them. It runs within the volume's own reconcile.
//!
//! Reads: the schedule, the claim's note of its last run, and the Snapshots that it has taken.
//! Writes: Snapshots, and that note.
//! Keeps true: a good snapshot goes only while `keep` newer ones are good.

use crate::api::{Reason, SnapshotSchedule, SnapshotSpec, names};
use crate::cache::{By, Cache, Kind, Snapshot, StoredVolume};
use crate::domain::request::Request;
use crate::domain::source;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Cron, digest};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

const MOST_KEPT: usize = 1000;
/// Leaves room for the time in a name of 253 characters.
const LONGEST_PREFIX: usize = 230;

fn schedule_of(cache: &Cache, request: &Request) -> Result<Option<(Cron, usize)>, ReadyCondition> {
    let invalid = |field: &str, why: &dyn std::fmt::Display| Reason::InvalidSpec.because(format!("{field}: {why}"));
    if request.own_claim().is_none() {
        let Some(own) = cache
            .volumes
            .get(request.name())
            .and_then(|volume| volume.spec.snapshots.as_ref())
        else {
            return Ok(None);
        };
        let cron = own
            .schedule
            .parse()
            .map_err(|error| invalid("spec.snapshots.schedule", &error))?;
        return Ok(Some((cron, own.keep.max(1) as usize)));
    }
    let parameter = |key: &str| request.class?.parameters.get(key).filter(|text| !text.is_empty());
    let Some(schedule) = parameter("snapshotSchedule") else {
        return Ok(None);
    };
    let cron = schedule
        .parse()
        .map_err(|error| invalid("parameter snapshotSchedule of its StorageClass", &error))?;
    let keep = parameter("snapshotsKept").map_or(Some(SnapshotSchedule::default_keep() as usize), |text| {
        text.parse().ok()
    });
    let keep = keep.filter(|keep| (1..=MOST_KEPT).contains(keep));
    let bad_count = || {
        invalid(
            "parameter snapshotsKept of its StorageClass",
            &format!("it must be from 1 to {MOST_KEPT}"),
        )
    };
    Ok(Some((cron, keep.ok_or_else(bad_count)?)))
}

pub fn run(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let (Some((cron, keep)), Some(claim)) = (schedule_of(cache, request)?, request.claim) else {
        return Ok(());
    };
    if request.ephemeral || !claim.bound {
        return Ok(());
    }
    let all = cache.snapshots.by(By::Claim, request.name().as_str());
    let mut own: Vec<&Snapshot> = all.filter(|snapshot| snapshot.meta.deleted.is_none()).collect();
    own.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.status.taken_at.unwrap_or(snapshot.meta.created)));
    rotate(&own, keep, plan);

    let last = claim
        .meta
        .annotation(names::LAST_SCHEDULED)
        .and_then(|time| time.parse().ok());
    let is_taking_one = own
        .iter()
        .any(|snapshot| snapshot.status.taken_at.is_none() && !snapshot.reason().is_some_and(Reason::is_stalled));
    // Runs that were missed come to one.
    if !plan.due(cron.next_after(last.unwrap_or(claim.meta.created))) || is_taking_one {
        return Ok(());
    }
    let volume = request.name().name();
    let name = request.name().sibling(&name_at(volume, plan.now));
    if cache.snapshots.get(&name).is_none() {
        let metadata = ObjectMeta {
            annotations: objects::map([(names::SCHEDULED_FOR, volume)]),
            ..Default::default()
        };
        let max_pause = source::max_pause_of(cache, data)?.to_string();
        let spec = SnapshotSpec {
            max_pause,
            ..SnapshotSpec::of(vec![volume.into()])
        };
        plan.create(Kind::Snapshot, &name, BerthObject::new(metadata, spec));
    }
    plan.annotate(&claim.meta, names::LAST_SCHEDULED, Some(&format!("{:.0}", plan.now)));
    Ok(())
}

fn name_at(volume: &str, time: Timestamp) -> String {
    let prefix = if volume.len() > LONGEST_PREFIX {
        digest(&[volume], 20)
    } else {
        volume.into()
    };
    format!("{prefix}-{}", time.strftime("%Y%m%d-%H%M"))
}

/// `all` is newest first. A failure stays until something newer takes its place, so that it can be seen.
fn rotate(all: &[&Snapshot], keep: usize, plan: &mut Plan) {
    let is_in_use = |snapshot: &Snapshot| {
        let is_rolling_back = snapshot
            .status
            .rollback
            .as_ref()
            .is_some_and(|rollback| rollback.is_under_way());
        is_rolling_back || snapshot.meta.annotation(names::ROLLBACK).is_some()
    };
    let good = all.iter().filter(|snapshot| snapshot.reason() == Some(Reason::Taken));
    let failed = all
        .iter()
        .skip(1)
        .filter(|snapshot| snapshot.reason() == Some(Reason::CopyFailed));
    for snapshot in good.skip(keep).chain(failed).filter(|snapshot| !is_in_use(snapshot)) {
        plan.delete(&snapshot.meta);
    }
}
