//! Holds the room of a CronJob of the reserved tier ahead of its runs.
//!
//! Reads: the CronJob, and the Reservations of its namespace with their pods.
//! Writes: its Reservations, while no pod uses them. During a run they follow their pods; see `automatic`.
//! Keeps true: there is one for each pod of the next run, as the template has it.

use super::automatic::{self, Instance};
use crate::api::{Timetable, names};
use crate::cache::{By, Cache, CronJob, Kind, Name, Pod, Reservation};
use crate::domain::{lending, membership, workloads};
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, difference};
use crate::types::digest;
use jiff::Timestamp;
use serde_json::json;

/// Further pods get their Reservations when they first run.
const MOST_AHEAD: u64 = 100;
/// Long enough for a run's pods to be made. One that is later takes its room back as any owner does.
const WINDOW: &str = "15s";

/// The pod that a Reservation is held ahead for.
pub fn next_pod<'c>(cache: &'c Cache, reservation: &Reservation) -> Option<&'c Pod> {
    reservation.meta.annotation(names::SHAPE)?;
    let owner = workloads::controller(&reservation.meta, "CronJob")?;
    cache
        .cron_jobs
        .get(reservation.meta.name.sibling(&owner.name))?
        .pod
        .as_deref()
}

/// There is none for a schedule that is not tied to the clock, such as `@every 1h`.
pub fn timetable(cron_job: &CronJob) -> Option<Timetable> {
    let timetable = Timetable {
        start: cron_job.schedule.split_whitespace().collect::<Vec<_>>().join(" "),
        duration: WINDOW.into(),
        time_zone: cron_job.time_zone.clone(),
    };
    let is_readable = lending::window(&timetable, Timestamp::UNIX_EPOCH).is_ok();
    (is_readable && !cron_job.is_suspended).then_some(timetable)
}

pub fn reconcile(cache: &Cache, cron_job: &CronJob, plan: &mut Plan) {
    let namespace = cron_job.meta.name.namespace();
    let is_ending = cache
        .namespaces
        .get(namespace)
        .is_none_or(|it| it.meta.deleted.is_some());
    if is_ending || cron_job.meta.deleted.is_some() || cache.settings.is_exempt(namespace) {
        return;
    }
    let mut wanted: Vec<Name> = Vec::new();
    if let Some(pod) = &cron_job.pod {
        for number in 0..cron_job.pods_at_once.min(MOST_AHEAD) as usize {
            wanted.push(hold_ahead(cache, cron_job, pod, number, plan));
        }
    }
    for slot in cache.reservations.by(By::Owner, &cron_job.meta.uid) {
        let was_held_ahead = slot.meta.annotation(names::SHAPE).is_some();
        if was_held_ahead && !wanted.contains(&slot.meta.name) && membership::members(cache, slot).next().is_none() {
            plan.delete(&slot.meta);
        }
    }
}

/// Returns the name of the Reservation for one of a run's pods.
fn hold_ahead(cache: &Cache, cron_job: &CronJob, pod: &Pod, number: usize, plan: &mut Plan) -> Name {
    let own = format!("CronJob/{}", cron_job.meta.name.name());
    let (instance, slot) = if cron_job.is_indexed {
        (format!("{own}/{number}"), 0)
    } else {
        (own, number)
    };
    let name = cron_job.meta.name.sibling(&Pod::slot_name(&instance, slot));
    let instance = Instance {
        name: instance,
        owner: Some(objects::controlled_by(&cron_job.meta)),
    };
    let spec = automatic::spec(cache, pod, &instance);
    // One that idles out would be made again at once.
    if spec.release_after_idle.is_some() {
        return name;
    }
    // Admission may give the pods more than the template has. What they brought stays until the template changes.
    let shape = digest(&[&json!(spec).to_string()], 16);
    match cache.reservations.get(&name) {
        None if cron_job.is_suspended || !cache.settings.reservations_enabled => {}
        None => {
            let mut metadata = instance.slot_metadata();
            metadata
                .annotations
                .get_or_insert_default()
                .insert(names::SHAPE.into(), shape);
            plan.allocate(&cron_job.meta, None);
            plan.create(Kind::Reservation, &name, BerthObject::new(metadata, spec));
        }
        Some(slot) => {
            let is_its_own = slot
                .meta
                .controller
                .as_ref()
                .is_some_and(|owner| owner.uid == cron_job.meta.uid);
            let is_outdated = slot.meta.annotation(names::SHAPE) != Some(&shape);
            if is_its_own && is_outdated && membership::members(cache, slot).next().is_none() {
                let spec = difference(&json!(slot.spec), &json!(spec));
                plan.patch(
                    &slot.meta,
                    json!({"metadata": {"annotations": {names::SHAPE: shape}}, "spec": spec}),
                );
            }
        }
    }
    name
}
