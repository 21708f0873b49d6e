//! Aborting: undoes what a request that has failed or vanished left on its StoredVolumes.
//!
//! A fence is lifted only when its target can never be opened in the source's place.

use jiff::Timestamp;

use super::{supersede, upgrade};
use crate::api::Revocation;
use crate::api::{Outgoing, Phase, ReplacementStatus, Stage};
use crate::cache::{By, Cache, Kind, Name, StoredVolume};
use crate::domain::data::lifecycle::Transition;
use crate::domain::data::{lifecycle, lineage, purge};
use crate::domain::standby;
use crate::domain::{replacements, store};
use crate::runtime::Plan;
use crate::types::{Delay, Incoming, RequestKind, Requester, Role, Superseded, VolumeId};

/// Whether a request that is under way has chosen this target.
fn is_requested(cache: &Cache, data: &StoredVolume, by: &Requester, target: &VolumeId) -> bool {
    let mut requests = replacements::of_claim(cache, &data.owner_name());
    let has_chosen = |status: &ReplacementStatus| status.volumes.iter().any(|volume| volume.to == *target);
    requests.any(|(meta, status)| meta.name.name() == by.name && has_chosen(status))
        || upgrade::is_switching(cache, data)
}

fn confirm_request(cache: &Cache, data: &StoredVolume, by: &Requester, plan: &mut Plan) {
    plan.confirm(cache, replacements::kind_of(by), &data.owner_name().sibling(&by.name));
}

/// Takes the next step, if data has one to take. Returns whether it had.
pub fn step(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> bool {
    let writes = plan.steps.len();
    if let Role::Incoming(incoming) = data.role() {
        if data.status.phase != Phase::Erasing && !is_requested(cache, data, &incoming.by, &data.id) {
            drop_target(cache, data, incoming, plan);
        }
    } else if data.is_standby() {
        unseal(cache, data, plan);
    } else if let Some(revocation) = &data.status.revocation
        && is_withdrawn(cache, data, revocation)
    {
        confirm_request(cache, data, &revocation.by, plan);
        plan.edit(data, |_, status| status.revocation = None);
    } else if let Some(outgoing) = &data.status.outgoing {
        reopen_source(cache, data, outgoing, plan);
    }
    plan.steps.len() > writes
}

/// A standby that no request has chosen follows its primary again.
fn unseal(cache: &Cache, standby: &StoredVolume, plan: &mut Plan) {
    if !replacements::is_chosen(cache, standby) {
        plan.edit(standby, |_, status| status.seal = None);
    }
}

/// A primary gets its lease back only if its failover has promoted nothing, and no backup of etcd could go on with it.
fn is_withdrawn(cache: &Cache, primary: &StoredVolume, revocation: &Revocation) -> bool {
    let mut requests = replacements::of_claim(cache, &primary.owner_name());
    let is_under_way = requests.any(|(meta, _)| meta.name.name() == revocation.by.name);
    let has_promoted = lineage::done_at(cache, &primary.attributes().owner.namespace, &revocation.by).is_some();
    let is_unsealed = standby::of(cache, primary).is_none_or(|it| it.status.seal.is_none() && it.sealed().is_none());
    *primary.role() == Role::Volume && !is_under_way && !has_promoted && is_unsealed
}

fn aborting(outgoing: &Outgoing, now: Timestamp) -> Option<Box<Outgoing>> {
    Some(Box::new(Outgoing {
        stage: Stage::Aborting,
        aborted_at: Some(now),
        ..outgoing.clone()
    }))
}

/// A target may be whole, whatever its agent has reported. So it goes at once only if it cannot be the last copy.
fn drop_target(cache: &Cache, target: &StoredVolume, incoming: &Incoming, plan: &mut Plan) {
    let Some(replaces) = &incoming.replaces else {
        return drop_import(cache, target, incoming, plan);
    };
    let (source, own, now) = (
        cache.stored_volumes.get(replaces.as_str()),
        target.attributes().keep_for,
        plan.now,
    );
    let keep_for = match source {
        _ if incoming.by.kind == RequestKind::Restore => Delay::ZERO,
        Some(source) if !source.exists() => source.attributes().keep_for.max(own),
        Some(source) if store::present(cache, &source.attributes().store).is_err() => return,
        Some(_) => Delay::ZERO,
        None => own,
    };
    confirm_request(cache, target, &incoming.by, plan);
    // A backup of etcd has lost the request to a source that may be fenced. A Restore's stays closed, since the pod's
    // other volumes may have their new data.
    let has_no_request = |source: &&StoredVolume| *source.role() == Role::Volume && source.status.outgoing.is_none();
    if let Some(source) = source.filter(has_no_request)
        && incoming.by.kind == RequestKind::Move
        && target.is_whole()
    {
        plan.edit(source, |_, status| {
            status.outgoing = aborting(&Outgoing::new(&target.id, &incoming.by), now)
        });
    }
    // The source of a Move goes on in its copy's place, so the copy stays until that is seen whole.
    let by = source
        .filter(|_| incoming.by.kind == RequestKind::Move)
        .map(|it| it.id.clone());
    lifecycle::transition(target, Transition::Release, plan, |spec, _| {
        spec.attributes.role = Role::Superseded(Superseded { by, moved: false });
        spec.attributes.released_at = Some(now);
        spec.attributes.keep_for = keep_for;
        spec.attributes.reservation = None;
    });
}

/// What an import has taken may be the only copy. Its agent obeys the purge only if it has taken nothing. The claim of a
/// switch has gone back to its old PV, unless a PV names the copy.
fn drop_import(cache: &Cache, target: &StoredVolume, incoming: &Incoming, plan: &mut Plan) {
    if target.status.phase == Phase::Lost {
        return;
    }
    confirm_request(cache, target, &incoming.by, plan);
    if target.status.disk.is_none() {
        return purge::begin(target, plan);
    }
    if incoming.by.kind == RequestKind::Move && cache.pvs.count(By::StoredVolume, target.id.as_str()) == 0 {
        let now = plan.now;
        return lifecycle::transition(target, Transition::Release, plan, |spec, _| {
            spec.attributes.role = Role::Superseded(Superseded::default());
            spec.attributes.released_at = Some(now);
        });
    }
    lifecycle::transition(target, Transition::Orphan, plan, |spec, _| {
        spec.attributes.role = Role::Volume
    });
}

fn reopen_source(cache: &Cache, source: &StoredVolume, outgoing: &Outgoing, plan: &mut Plan) {
    if outgoing.stage.is_under_way() && !is_requested(cache, source, &outgoing.by, &outgoing.to) {
        confirm_request(cache, source, &outgoing.by, plan);
        let now = plan.now;
        plan.edit(source, |_, status| status.outgoing = aborting(outgoing, now));
    }
    // The agent itself removes the request of a source that it never fenced.
    let is_fenced = outgoing.stage == Stage::Aborting && source.fence() == Some(&outgoing.to);
    let namespace = &source.attributes().owner.namespace;
    if is_fenced
        && outgoing.by.kind == RequestKind::Restore
        && lineage::done_at(cache, namespace, &outgoing.by).is_some()
    {
        // Its pod's other volumes have their new data, so only a user may open this one.
        plan.edit(source, |_, status| status.outgoing = None);
    } else if is_fenced && is_out_of_the_way(cache, source, outgoing, plan) {
        plan.confirm(cache, Kind::StoredVolume, &Name::of(outgoing.to.as_str()));
        let lifting = Outgoing {
            stage: Stage::Lifting,
            ..outgoing.clone()
        };
        plan.edit(source, |_, status| status.outgoing = Some(Box::new(lifting)));
    }
}

/// A target that was lost after its promotion may have taken writes, so only a Restore goes back from it.
fn is_out_of_the_way(cache: &Cache, source: &StoredVolume, outgoing: &Outgoing, plan: &mut Plan) -> bool {
    let Some(target) = cache.stored_volumes.get(outgoing.to.as_str()) else {
        return true;
    };
    match target.role() {
        _ if lineage::supersedes(target, source) => false,
        _ if target.status.phase == Phase::Lost => true,
        Role::Incoming(_) => false,
        // Its agent lets nothing promote it that has not sealed it anew.
        Role::Standby(_) => {
            let is_open = target.status.seal.is_none() && target.sealed().is_none();
            is_open
                && outgoing
                    .aborted_at
                    .is_some_and(|time| supersede::is_seen_since(target, time, plan))
        }
        // A backup of etcd could promote it, and it would lack what was written after this.
        _ if outgoing.by.kind == RequestKind::Move => false,
        _ => outgoing
            .aborted_at
            .is_some_and(|time| supersede::is_seen_since(target, time, plan)),
    }
}
