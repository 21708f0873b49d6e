//! Reconciles a claim that reads a snapshot in place.
//!
//! Reads: the claim, its PV and pods, and the snapshot that it names.
//! Writes: its core PV, and the annotations that say what it is and why it waits. It never writes a StoredVolume.
//! Keeps true: it shows one copy of one snapshot for all its life. `gc` keeps that for as long as the claim is there.

use super::{core_pv, view};
use crate::api::{Reason, names};
use crate::cache::{Cache, Kind, Pvc};
use crate::domain::data::health;
use crate::domain::{request, source};
use crate::runtime::{Plan, ReadyCondition, objects};
use crate::types::Handle;

pub fn reconcile(cache: &Cache, claim: &Pvc, plan: &mut Plan) {
    if claim.meta.deleted.is_none() && !request::awaits_binder(cache, claim) {
        let wait = serve(cache, claim, plan)
            .err()
            .map(|wait| wait.or_rejection(cache, &claim.meta));
        plan.report_wait(&claim.meta, wait.as_ref());
    }
}

fn serve(cache: &Cache, claim: &Pvc, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let (name, pv) = request::pv_of(cache, claim);
    if let Some(shown) = pv.and_then(|pv| pv.view_of.as_ref()) {
        if claim.bound {
            plan.annotate(&claim.meta, names::MADE_AS, Some(names::VIEW));
        }
        view::replace_early_pods(cache, claim, plan);
        let gone = || Reason::SourceUnavailable.because(format!("no store reports {shown}, which it reads"));
        return health::check(cache, cache.stored_volumes.get(shown.as_str()).ok_or_else(gone)?);
    }
    let Some(named) = &claim.source else { return Ok(()) };
    let data = source::named(cache, &claim.meta, named)?;
    source::can_be_copied(data, data.attributes().size, claim.block)?;
    let mut new = core_pv::pv_for(claim, data, Handle::of_view(&data.id, &claim.meta.uid));
    // Kubernetes binds no claim to a smaller PV.
    new.spec.get_or_insert_default().capacity = objects::storage(claim.size.max(data.capacity()));
    plan.create(Kind::CorePv, &name, new);
    Ok(())
}
