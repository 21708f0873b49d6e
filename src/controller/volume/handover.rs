//! Passes data on to the claim that its PV has been given to, in another namespace too.
//!
//! Only someone who may write PVs can do that: a volume populator, Velero's data mover, or an admin. Kubernetes also
//! binds a PV that has been freed to whoever asks for it, which hands nothing over.

use crate::api::{EventReason, Phase, Reason};
use crate::cache::{By, Cache, CorePv, Kind, Pvc, StoredVolume};
use crate::domain::data::attributes;
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::request::{self, Request};
use crate::domain::{populator, predicates, replacements, resolution};
use crate::runtime::{Plan, ReadyCondition};

pub struct Handover<'c> {
    data: &'c StoredVolume,
    claim: &'c Pvc,
}

/// The claim that a PV is bound to, if whoever edited the PV named that claim, or gave the PV the labels that it selects.
fn chosen_claim<'c>(cache: &'c Cache, pv: &CorePv) -> Option<&'c Pvc> {
    let claim = cache.claims.get(pv.offered_to()?)?;
    let is_bound =
        super::core_pv::is_reserved_for(pv, claim) && claim.volume_name.as_deref() == Some(pv.meta.name.as_str());
    let selects_it = !claim.selects.is_empty() && predicates::has_labels(&pv.meta.labels, &claim.selects);
    let is_chosen = !pv.is_bound_by_controller || selects_it;
    let is_served = claim.meta.deleted.is_none() && request::is_class_claim(cache, claim);
    (is_bound && is_chosen && is_served).then_some(claim)
}

/// Whether data is what a volume had when it was deleted, and is nobody's now.
fn is_free(cache: &Cache, data: &StoredVolume) -> bool {
    let attributes = data.attributes();
    let has_no_owner =
        matches!(data.status.phase, Phase::Released | Phase::Orphaned) && resolution::owner_of(cache, data).is_none();
    let is_a_volumes = !attributes.is_snapshot() && lifecycle::ownership(data) == lifecycle::Ownership::Owned;
    has_no_owner && is_a_volumes && replacements::restore_of(cache, data).is_none()
}

/// The data that a PV is to pass on now, and the claim that is to have it.
pub fn of<'c>(cache: &'c Cache, pv: &CorePv) -> Option<Handover<'c>> {
    let (claim, is_populated) = match populator::populated_claim(cache, pv) {
        Some(claim) => (claim, true),
        None => (chosen_claim(cache, pv)?, false),
    };
    let data = cache.stored_volumes.get(pv.data.as_ref()?.as_str())?;
    let can_be_taken = if is_populated {
        populator::is_still_the_fillers(cache, pv, data)
    } else {
        is_free(cache, data) && data.attributes().block == claim.block
    };
    let is_whole =
        data.exists() && data.status.disk.is_some() && data.status.outgoing.is_none() && data.fence().is_none();
    let has_none_yet = resolution::owned(cache, &claim.meta).next().is_none();
    let is_valid = Request::of_claim(cache, claim).is_ok();
    (can_be_taken && is_whole && has_none_yet && is_valid).then_some(Handover { data, claim })
}

/// Why a new claim gets no volume of its own, if a PV with data names it and Kubernetes has yet to bind the two.
pub fn awaited_by(cache: &Cache, claim: &Pvc) -> Option<ReadyCondition> {
    if claim.volume_name.is_some() || resolution::owned(cache, &claim.meta).next().is_some() {
        return None;
    }
    let is_for_it = |pv: &&CorePv| {
        let uid = pv.claim.as_ref().map_or("", |(_, uid)| uid);
        pv.meta.deleted.is_none() && (uid.is_empty() || uid == claim.meta.uid)
    };
    let pv = cache.pvs.by(By::Claim, claim.meta.name.as_str()).find(is_for_it)?;
    Some(Reason::Populating.because(format!(
        "the PV {} names this claim, and Kubernetes binds the two if its size and modes fit",
        pv.meta.name
    )))
}

pub fn hand_over(cache: &Cache, pv: &CorePv, plan: &mut Plan) {
    let Some(Handover { data, claim }) = of(cache, pv) else {
        return;
    };
    let renewed = Request::of_claim(cache, claim).map(|request| attributes::renewed(cache, &request, data));
    let Ok(Some(mut attributes)) = renewed else { return };
    if attributes.owner.namespace != data.attributes().owner.namespace {
        attributes.reservation = None;
    }
    plan.allocate(&claim.meta, Some(&attributes.store));
    plan.confirm(cache, Kind::CorePv, &pv.meta.name);
    plan.confirm(cache, Kind::Pvc, &claim.meta.name);
    plan.add_finalizer(&claim.meta);
    lifecycle::transition(data, Transition::Adopt, plan, |spec, _| spec.attributes = attributes);
    let (id, old_name) = (&data.id, data.owner_name());
    if claim.populator.is_some() {
        let message = format!("it has the data {id}, which its populator filled as {old_name}");
        plan.event(&claim.meta, EventReason::Populated, &message);
    } else {
        let message = format!("it has the data {id}, which came with the PV of {old_name}");
        plan.event(&claim.meta, EventReason::HandedOver, &message);
    }
}
