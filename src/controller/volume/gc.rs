//! What becomes of data that has no owner.

use crate::api::{Fault, Phase, names};
use crate::cache::{By, Cache, Kind, Name, StoredVolume};
use crate::domain::lifecycle::enter;
use crate::domain::request::Request;
use crate::domain::{resolution, retention, store};
use crate::runtime::Plan;
use crate::types::Delay;
use serde_json::json;

pub fn reconcile(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    if plan.due(data.status.restore_until) {
        plan.edit(data, |_, status| status.restore_until = None);
        return;
    }
    let (now, attributes) = (plan.now, data.attributes());
    let store = cache.stores.get(attributes.store.as_str());
    if data.meta.label(names::STORE) != Some(attributes.store.as_str()) {
        return plan.patch(&data.meta, json!({"metadata": {"labels": {names::STORE: attributes.store}}}));
    }
    if let Some(store) = store.filter(|store| store.status.node != data.status.node) {
        plan.edit(data, |_, status| status.node = store.status.node.clone());
        return;
    }
    let forgotten = store.is_some_and(|store| store.spec.forgotten);
    let ours = cache.installation().as_ref() == Some(&attributes.installation);
    let phase = match data.status.phase {
        Phase::Erasing if forgotten => return plan.delete(&data.meta),
        Phase::Erasing => return,
        _ if forgotten || data.status.fault() == Some(Fault::Missing) => Phase::Lost,
        Phase::Live if resolution::owner_of(cache, data).is_some() => return,
        _ if data.is_released() && ours => Phase::Released,
        _ => Phase::Orphaned,
    };
    if phase != data.status.phase {
        if data.status.phase == Phase::Live && phase == Phase::Orphaned {
            plan.confirm(cache, resolution::owner_kind(attributes.owner.kind), &data.owner_name());
        }
        plan.edit(data, |_, status| enter(phase, status, now));
        let message = format!("the data of {} is {phase:?}", data.owner_name());
        return plan.event(&data.meta, &format!("{phase:?}"), &message, true);
    }
    if !attributes.retain && retention::has_retained_pv(cache, data) {
        plan.edit(data, |spec, _| (spec.attributes.retain, spec.attributes.keep_for) = (true, Delay::Forever));
    } else if phase == Phase::Lost {
        expire_lost(cache, data, plan);
    } else {
        collect(cache, data, ours, plan);
    }
}

/// Drops the object of lost data that nobody has had for its whole delay. That erases nothing: should the data turn up,
/// its agent makes the object again.
fn expire_lost(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    let name = data.owner_name();
    // An owner that is still there learns from this object what became of its data.
    let has_owner = cache.volumes.get(&name).is_some() || cache.claims.get(&name).is_some();
    if has_owner && !data.is_released() {
        return;
    }
    let end =
        data.status.not_before.and_then(|since| retention::delay(data.attributes(), &cache.settings).after(since));
    if plan.due(end) {
        plan.delete(&data.meta);
    }
}

fn collect(cache: &Cache, data: &StoredVolume, ours: bool, plan: &mut Plan) {
    let kept = if ours {
        wanted(cache, data)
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
    let erase_at = unused_since.and_then(|since| {
        retention::delay(data.attributes(), &cache.settings).after(not_before.map_or(since, |it| it.max(since)))
    });
    // While the disk is away an order would free nothing, and would only end the chance to restore.
    let erase = plan.due(erase_at) && store::present(cache, &data.attributes().store).is_ok();
    if erase {
        plan.confirm_installation(cache);
        plan.confirm(cache, Kind::BerthVolume, &data.owner_name());
        plan.confirm(cache, Kind::Pvc, &data.owner_name());
        // One of them may just have been set to Retain.
        cache
            .pvs
            .by(By::StoredVolume, data.id.as_str())
            .for_each(|pv| plan.confirm(cache, Kind::CorePv, &pv.meta.name));
    }
    plan.edit(data, |_, status| {
        (status.kept_because, status.not_before, status.erase_at) = (kept, not_before, erase_at);
        if erase {
            status.phase = Phase::Erasing;
        }
    });
}

/// Why data must outlast its delay, if somebody may still want it.
fn wanted(cache: &Cache, data: &StoredVolume) -> Option<String> {
    if data.is_being_restored() {
        return Some("`berth restore` is giving it back".into());
    }
    let name = data.owner_name();
    let volumes = cache.volumes.by(By::StoredVolume, data.id.as_str()).map(|volume| &volume.meta.name);
    let asking = volumes.chain(cache.claims.by(By::StoredVolume, data.id.as_str()).map(|claim| &claim.meta.name));
    let wants = |request: Result<Request, _>| {
        request.map_or(true, |request| resolution::resolve(cache, &request).involves(data))
    };
    let waits = |name: &&Name| {
        let volume = cache.volumes.get(name).filter(|volume| volume.meta.deleted.is_none());
        Request::named(cache, name).is_some_and(wants)
            || volume.is_some_and(|volume| wants(Request::of_volume(cache, volume)))
    };
    if let Some(name) = asking.filter(|other| other.namespace() == name.namespace()).chain([&name]).find(waits) {
        return Some(format!("{name} waits for it, or has yet to choose"));
    }
    let conflict =
        |other: &StoredVolume| other.id != data.id && other.status.phase == Phase::Orphaned && !other.is_released();
    let contested = !data.is_released()
        && Request::named(cache, &name).is_none()
        && cache.stored_volumes.by(By::Claim, name.as_str()).any(conflict);
    contested.then(|| "other unreleased data claims the same name; restoreFrom decides".into())
}
