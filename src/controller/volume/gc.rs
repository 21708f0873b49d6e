//! Reconciles a StoredVolume. This is where erasure is ordered when a delay is over; `agent::volume::erase` decides whether to obey.
//!
//! Reads: the StoredVolume, its Store, its PVs, and every volume and claim that could want it.
//! Writes: its phase, its deadline and why it is kept.
//! Keeps true: data is ordered erased only after its whole delay with no owner, no mount and nobody waiting for it.

use crate::api::{EventReason, Fault, Phase, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::{By, Cache, Kind, Meta, Name, StoredVolume};
use crate::controller::replace::supersede::Clearance;
use crate::controller::replace::{abort, supersede};
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::data::{clones, retention, snapshots};
use crate::domain::request::{self, Request};
use crate::domain::restore::import;
use crate::domain::{replacements, resolution, source, staying, store};
use crate::runtime::Plan;
use crate::types::{Delay, Role};
use jiff::Timestamp;
use serde_json::json;

pub fn reconcile(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    let is_upgraded = plan.edit(data, |_, _| ());
    if is_upgraded {
        return;
    }
    let attributes = data.attributes();
    let store = cache.stores.get(attributes.store.as_str());
    // Agents watch by this label.
    if data.meta.label(names::STORE) != Some(attributes.store.as_str()) {
        return plan.patch(
            &data.meta,
            json!({"metadata": {"labels": {names::STORE: attributes.store}}}),
        );
    }
    if let Some(store) = store.filter(|store| store.status.node != data.status.node) {
        plan.edit(data, |_, status| status.node = store.status.node.clone());
        return;
    }
    if supersede::release(cache, data, plan) || abort::step(cache, data, plan) {
        return;
    }
    let is_forgotten = match store {
        Some(store) => store.spec.forgotten,
        // Deleting the Store of a dead disk does not bring its data back.
        None => {
            let is_given_up = data.status.phase == Phase::Lost || data.status.purge;
            is_given_up && cache.leases.count(By::Store, attributes.store.as_str()) == 0
        }
    };
    if data.status.phase == Phase::Erasing {
        if data.is_released() {
            supersede::pass_on(cache, data, plan);
        }
        if is_forgotten {
            plan.delete(&data.meta);
        }
        return;
    }
    let is_ours = cache.installation().as_deref() == Some(&attributes.installation);
    let (transition, reason) = if is_forgotten || data.status.fault() == Some(Fault::Missing) {
        (Transition::Lose, EventReason::Lost)
    } else if data.status.phase == Phase::Live && resolution::owner_of(cache, data).is_some() {
        return;
    } else if matches!(data.role(), Role::Incoming(_) | Role::Standby(_)) {
        if data.status.phase != Phase::Incoming {
            lifecycle::transition(data, Transition::Recall(Phase::Incoming), plan, |_, _| ());
        }
        return;
    } else if data.is_released() && is_ours {
        (Transition::Recall(Phase::Released), EventReason::Released)
    } else {
        (Transition::Orphan, EventReason::Orphaned)
    };
    let is_change = lifecycle::next_phase(data.status.phase, transition).is_some_and(|next| next != data.status.phase);
    if is_change {
        if data.status.phase == Phase::Live && transition == Transition::Orphan {
            plan.confirm(cache, resolution::owner_kind(attributes.owner.kind), &data.owner_name());
        }
        lifecycle::transition(data, transition, plan, |_, _| ());
        plan.event(
            &data.meta,
            reason,
            &format!("the data of {} is {}", data.owner_name(), reason.as_str()),
        );
    } else if !attributes.retain && !data.is_superseded() && retention::has_retained_pv(cache, data) {
        plan.edit(data, |spec, _| {
            spec.attributes.retain = true;
            spec.attributes.keep_for = Delay::Forever;
        });
    } else if data.status.phase == Phase::Lost {
        expire_lost(cache, data, plan);
    } else {
        collect(cache, data, is_ours, plan);
    }
}

/// Drops the object of lost data that nobody has had for its whole delay. That erases nothing: should the data turn up,
/// its agent makes the object again.
fn expire_lost(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    let name = data.owner_name();
    // An owner that is still there learns from this object what became of its data.
    let has_owner = owner_kinds(data)
        .iter()
        .any(|kind| cache.table(*kind).meta(&name).is_some());
    if has_owner && !data.is_released() {
        return;
    }
    let end = data
        .status
        .not_before
        .and_then(|since| retention::delay(data.attributes(), &cache.settings).after(since));
    if plan.due(end) {
        if data.is_released() {
            supersede::pass_on(cache, data, plan);
        }
        plan.delete(&data.meta);
    }
}

/// Runs the delay of data with no owner, and orders it erased at the end.
fn collect(cache: &Cache, data: &StoredVolume, is_ours: bool, plan: &mut Plan) {
    let mut kept_because = if is_ours {
        why_wanted(cache, data, plan)
    } else {
        Some("it is from another installation; `berth restore` or `berth purge` decides".into())
    };
    if let Some((claim, why)) = import::outdated_claim(cache, data).zip(kept_because.as_ref())
        && kept_because != data.status.kept_because
    {
        let message = format!("{} may have newer data than this claim, and is kept: {why}", data.id);
        plan.event(&claim.meta, EventReason::OutdatedClaim, &message);
    }
    let is_due_later = data.status.phase == Phase::Released && data.attributes().keep_for != Delay::ZERO;
    if kept_because.is_none()
        && is_due_later
        && let Some(why) = clones::why_disposable(cache, data)
        && plan.sees_everything(cache)
    {
        plan.edit(data, |spec, _| spec.attributes.keep_for = Delay::ZERO);
        return plan.event(&data.meta, EventReason::Purged, &why);
    }
    let mut is_cleared = false;
    let end = deadline(cache, data, data.status.not_before);
    if let Some(end) = end.filter(|end| kept_because.is_none() && plan.due(Some(*end))) {
        match supersede::clearance(cache, data, end, plan) {
            Clearance::Granted => is_cleared = data.status.kept_because.is_none(),
            Clearance::Pending => {}
            Clearance::Refused(why) => kept_because = Some(why),
        }
    }
    // Whoever was waiting for the data gets a whole delay to try again.
    let wait_has_ended = kept_because.is_none() && data.status.kept_because.is_some();
    let not_before = if wait_has_ended {
        Some(plan.now)
    } else {
        data.status.not_before
    };
    let erase_at = if kept_because.is_none() {
        deadline(cache, data, not_before)
    } else {
        None
    };
    let record_delay = |_: &mut StoredVolumeSpec, status: &mut StoredVolumeStatus| {
        status.kept_because = kept_because;
        status.not_before = not_before;
        status.erase_at = erase_at;
    };
    // While the disk is away a request would free nothing, and would only end the chance to restore.
    let is_present = store::present(cache, &data.attributes().store).is_ok();
    if plan.due(erase_at) && is_cleared && is_present && plan.sees_everything(cache) {
        confirm_unwanted(cache, data, plan);
        supersede::pass_on(cache, data, plan);
        lifecycle::transition(data, Transition::Expire, plan, record_delay);
    } else {
        plan.edit(data, record_delay);
    }
}

/// The delay runs only once the agent has recorded that nothing has the data mounted, and while it has no problem.
fn deadline(cache: &Cache, data: &StoredVolume, not_before: Option<Timestamp>) -> Option<Timestamp> {
    if data.status.problem.is_some() {
        return None;
    }
    let unused_since = data.status.disk.as_ref()?.unused_since?;
    let start = not_before.map_or(unused_since, |time| time.max(unused_since));
    retention::delay(data.attributes(), &cache.settings).after(start)
}

/// Reads past the cache all that the request rests on. The plan stops if any of it has changed.
pub fn confirm_unwanted(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    plan.confirm_installation(cache);
    for kind in owner_kinds(data) {
        plan.confirm(cache, *kind, &data.owner_name());
    }
    // One of them may just have been set to Retain.
    for pv in cache.pvs.by(By::StoredVolume, data.id.as_str()) {
        plan.confirm(cache, Kind::CorePv, &pv.meta.name);
    }
}

/// The kinds that could have the data, or take it back, under its owner's name.
fn owner_kinds(data: &StoredVolume) -> &'static [Kind] {
    if data.attributes().is_snapshot() {
        &[Kind::Snapshot]
    } else {
        &[Kind::BerthVolume, Kind::Pvc]
    }
}

fn why_snapshot_is_wanted(cache: &Cache, data: &StoredVolume) -> Option<String> {
    if let Some(claim) = snapshots::reader(cache, data) {
        return Some(format!("the claim {} reads it", claim.meta.name));
    }
    if data.is_released() && snapshots::successor(cache, data).is_some() {
        return None;
    }
    let namesake = staying(&cache.snapshots, data.owner_name());
    let is_noted = namesake
        .and_then(|it| it.meta.annotation(names::DATA))
        .is_some_and(|ids| ids.contains(data.id.as_str()) || ids.contains(data.taken_as().as_str()));
    if data.is_released() && !is_noted {
        return None;
    }
    if staying(&cache.crds, names::SNAPSHOT_CRD).is_none() {
        return Some("the CRD of Snapshots is missing; install the chart again".into());
    }
    let name = data.owner_name();
    if cache.snapshots.get(&name).is_some() {
        return Some(format!("Snapshot {name} waits for it"));
    }
    why_content_stands(cache, data)
}

pub fn why_content_stands(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let mut all = cache.contents.all().chain(cache.group_contents.all());
    let is_its = |handle: &String| handle == data.taken_as().as_str() || handle == data.id.as_str();
    let content = all.find(|content| content.snapshot_handles.iter().any(is_its))?;
    Some(format!(
        "{} {} stands for it",
        content.meta.kind.name(),
        content.meta.name
    ))
}

/// Why data must outlast its delay, if somebody may still want it.
pub fn why_wanted(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> Option<String> {
    if let Some(restore) = replacements::restore_of(cache, data) {
        return Some(format!("Restore {} is giving it back", restore.meta.name.name()));
    }
    for (request, status) in replacements::of_claim(cache, &data.owner_name()) {
        if !data.is_released() && status.volumes.iter().any(|volume| volume.to == data.id) {
            return Some(format!(
                "{} {} is giving it back",
                request.kind.name(),
                request.name.name()
            ));
        }
    }
    if let Some(why) = supersede::why_last_copy(cache, data) {
        return Some(why);
    }
    if import::outdated_claim(cache, data).is_some() {
        return Some(format!(
            "another driver's claim has its name; to use it, delete that claim and run `berth restore {}`",
            data.id
        ));
    }
    let mut copies = cache.stored_volumes.by(By::StoredVolume, data.id.as_str());
    if let Some(copy) = copies.find(|copy| {
        let has_failed = copy.status.fault() == Some(Fault::CopyFailed) || plan.due(source::request_expires(copy));
        copy.exists() && !has_failed
    }) {
        return Some(format!("{} is being copied from it", copy.owner_name()));
    }
    if !data.status.awaited_by.is_empty() {
        let is_noted = |owner: &&Meta| data.status.awaited_by.contains(&owner.uid);
        if let Some(clone) = clones::waiting_for(cache, data).into_iter().find(is_noted) {
            return Some(format!("{} is to be copied from it", clone.name));
        }
    }
    if data.attributes().is_snapshot() {
        return why_snapshot_is_wanted(cache, data);
    }
    let name = data.owner_name();
    let volumes = cache
        .volumes
        .by(By::StoredVolume, data.id.as_str())
        .map(|volume| &volume.meta.name);
    let asking = volumes.chain(
        cache
            .claims
            .by(By::StoredVolume, data.id.as_str())
            .map(|claim| &claim.meta.name),
    );
    let wants = |request: Result<Request, _>| {
        request.map_or(true, |request| resolution::resolve(cache, &request).involves(data))
    };
    let waits = |name: &&Name| {
        let volume = request::asking_volume(cache, name);
        Request::named(cache, name).is_some_and(wants)
            || volume.is_some_and(|volume| wants(Request::of_volume(cache, volume)))
    };
    if let Some(name) = asking
        .filter(|other| other.namespace() == name.namespace())
        .chain([&name])
        .find(waits)
    {
        return Some(format!("{name} waits for it, or has yet to choose"));
    }
    let conflict =
        |other: &StoredVolume| other.id != data.id && other.status.phase == Phase::Orphaned && !other.is_released();
    let contested = !data.is_released()
        && Request::named(cache, &name).is_none()
        && cache.stored_volumes.by(By::Claim, name.as_str()).any(conflict);
    contested.then(|| "other unreleased data claims the same name; restoreFrom decides".into())
}
