//! What becomes of data that has no owner.

use super::request::{self, Request};
use super::supply::enter;
use super::{Plan, source, store};
use crate::api::{Fault, Phase, names};
use crate::model::{Span, Terms};
use crate::settings::Settings;
use crate::world::{By, Data, Kind, Name, World};
use serde_json::json;

/// How long data with no owner stays. The controller and the agent each work it out, and both must agree to erase.
pub fn delay(terms: &Terms, settings: &Settings) -> Span {
    if terms.released_at.is_some() { terms.keep_for } else { terms.keep_for.max(settings.orphans_keep_for) }
}

fn has_retained_pv(world: &World, data: &Data) -> bool {
    world.pvs.by(By::Data, data.id.as_str()).any(|pv| pv.retain)
}

/// Whether data is under the reclaim policy Retain. Only setting the policy of its owner's present PV back ends that.
pub fn is_retained(world: &World, request: Option<&Request>, data: &Data) -> bool {
    let own_pv = request.and_then(|request| request::pv_of(world, request.claim?).1);
    let has_own_pv = own_pv.is_some_and(|pv| pv.data.as_ref() == Some(&data.id));
    let inherited = data.terms().retain || request.is_some_and(Request::class_retains);
    has_retained_pv(world, data) || !has_own_pv && inherited
}

/// The delay that data has under a request, which is absent if the owner cannot be read.
pub fn keep_for(world: &World, request: Option<&Request>, data: &Data) -> Span {
    let old = data.terms();
    if is_retained(world, request, data) {
        return Span::Forever;
    }
    let Some((request, asked)) = request.and_then(|request| Some((request, request.keep_for?))) else {
        return old.keep_for;
    };
    // A claim has its delay from its class. Replacing that class, or restoring the claim on another, never shortens it.
    // The endless delay of an import lasts only until its first owner.
    let goes_on = !old.owner.uid.is_empty() || old.set_aside;
    if request.own_claim().is_some() && goes_on && !old.retain && !request.ephemeral {
        return asked.max(old.keep_for);
    }
    asked
}

pub fn decide(world: &World, data: &Data, plan: &mut Plan) {
    if plan.due(data.status.restore_until) {
        plan.edit(data, |_, status| status.restore_until = None);
        return;
    }
    let (now, terms) = (plan.now, data.terms());
    let store = world.stores.get(terms.store.as_str());
    if data.meta.label(names::STORE) != Some(terms.store.as_str()) {
        return plan.patch(&data.meta, json!({"metadata": {"labels": {names::STORE: terms.store}}}));
    }
    if let Some(store) = store.filter(|store| store.status.node != data.status.node) {
        plan.edit(data, |_, status| status.node = store.status.node.clone());
        return;
    }
    let forgotten = store.is_some_and(|store| store.spec.forgotten);
    let ours = world.installation().as_ref() == Some(&terms.installation);
    let phase = match data.status.phase {
        Phase::Erasing if forgotten => return plan.delete(&data.meta),
        Phase::Erasing => return,
        _ if forgotten || data.status.fault() == Some(Fault::Missing) => Phase::Lost,
        Phase::Live if source::owner_of(world, data).is_some() => return,
        _ if data.is_released() && ours => Phase::Released,
        _ => Phase::Orphaned,
    };
    if phase != data.status.phase {
        if data.status.phase == Phase::Live && phase == Phase::Orphaned {
            plan.confirm(world, source::owner_kind(terms.owner.kind), &data.owner_name());
        }
        plan.edit(data, |_, status| enter(phase, status, now));
        let message = format!("the data of {} is {phase:?}", data.owner_name());
        return plan.event(&data.meta, &format!("{phase:?}"), &message, true);
    }
    if !terms.retain && has_retained_pv(world, data) {
        plan.edit(data, |spec, _| (spec.terms.retain, spec.terms.keep_for) = (true, Span::Forever));
    } else if phase == Phase::Lost {
        expire_lost(world, data, plan);
    } else {
        collect(world, data, ours, plan);
    }
}

/// Drops the object of lost data that nobody has had for its whole delay. That erases nothing: should the data turn up,
/// its agent makes the object again.
fn expire_lost(world: &World, data: &Data, plan: &mut Plan) {
    let name = data.owner_name();
    // An owner that is still there learns from this object what became of its data.
    let has_owner = world.volumes.get(&name).is_some() || world.claims.get(&name).is_some();
    if has_owner && !data.is_released() {
        return;
    }
    let end = data.status.not_before.and_then(|since| delay(data.terms(), &world.settings).after(since));
    if plan.due(end) {
        plan.delete(&data.meta);
    }
}

fn collect(world: &World, data: &Data, ours: bool, plan: &mut Plan) {
    let kept = if ours {
        wanted(world, data)
    } else {
        Some("it is from another installation; `berth restore` or `berth purge` decides".into())
    };
    // Whoever was waiting for the data gets a whole delay to try again.
    let not_before =
        if kept.is_none() && data.status.kept_because.is_some() { Some(plan.now) } else { data.status.not_before };
    let unused_since = data
        .status
        .disk
        .as_ref()
        .and_then(|disk| disk.unused_since)
        .filter(|_| kept.is_none() && data.status.problem.is_none());
    let erase_at = unused_since
        .and_then(|since| delay(data.terms(), &world.settings).after(not_before.map_or(since, |it| it.max(since))));
    // While the disk is away an order would free nothing, and would only end the chance to restore.
    let erase = plan.due(erase_at) && store::present(world, &data.terms().store).is_ok();
    if erase {
        plan.confirm_installation(world);
        plan.confirm(world, Kind::Volume, &data.owner_name());
        plan.confirm(world, Kind::Claim, &data.owner_name());
        // One of them may just have been set to Retain.
        world.pvs.by(By::Data, data.id.as_str()).for_each(|pv| plan.confirm(world, Kind::Pv, &pv.meta.name));
    }
    plan.edit(data, |_, status| {
        (status.kept_because, status.not_before, status.erase_at) = (kept, not_before, erase_at);
        if erase {
            status.phase = Phase::Erasing;
        }
    });
}

/// Why data must outlast its delay, if somebody may still want it.
fn wanted(world: &World, data: &Data) -> Option<String> {
    if data.is_being_restored() {
        return Some("`berth restore` is giving it back".into());
    }
    let name = data.owner_name();
    let volumes = world.volumes.by(By::Data, data.id.as_str()).map(|volume| &volume.meta.name);
    let asking = volumes.chain(world.claims.by(By::Data, data.id.as_str()).map(|claim| &claim.meta.name));
    let wants =
        |request: Result<Request, _>| request.map_or(true, |request| source::find(world, &request).involves(data));
    let waits = |name: &&Name| {
        let volume = world.volumes.get(name).filter(|volume| volume.meta.deleted.is_none());
        Request::named(world, name).is_some_and(wants)
            || volume.is_some_and(|volume| wants(Request::of_volume(world, volume)))
    };
    if let Some(name) = asking.filter(|other| other.namespace() == name.namespace()).chain([&name]).find(waits) {
        return Some(format!("{name} waits for it, or has yet to choose"));
    }
    let rival = |other: &Data| other.id != data.id && other.status.phase == Phase::Orphaned && !other.is_released();
    let contested = !data.is_released()
        && Request::named(world, &name).is_none()
        && world.data.by(By::Claim, name.as_str()).any(rival);
    contested.then(|| "other unreleased data claims the same name; restoreFrom decides".into())
}
