//! Reconciles a PersistentVolume that is a view of another's data.
//!
//! Reads: the view, its claim, PV and pods, and the other volume with its data.
//! Writes: its claim, its core PV and its status. It never writes a StoredVolume.
//! Keeps true: its PV names the data that the other volume has now, and only while that volume lists this namespace.
//! The agent checks the list again at each mount.

use super::{core_pv, persistent_volume, rebind};
use crate::api::{Reason, ViewOf, VolumeStatus, names};
use crate::cache::{BerthVolume, By, Cache, Kind, Name, Pod, PodPhase, Pvc, StoredVolume};
use crate::domain::data::{consumers, health, lineage};
use crate::domain::{request, source};
use crate::runtime::{Plan, ReadyCondition, objects, status};
use crate::types::{Bytes, Handle};
use k8s_openapi::api::core::v1;

pub fn reconcile(cache: &Cache, view: &BerthVolume, of: &ViewOf, plan: &mut Plan) {
    if view.meta.deleted.is_some() {
        return plan.drop_finalizer(&view.meta, names::FINALIZER);
    }
    let consumers = consumers::of(cache, &view.meta);
    let data = shown_data(cache, view, of);
    let condition = match &data {
        Ok(data) => serve(cache, view, data, &consumers, plan),
        Err(condition) => condition.clone(),
    };
    let (old, data, condition) = (&view.status, data.ok(), condition.or_rejection(cache, &view.meta));
    let new = VolumeStatus {
        observed_generation: view.meta.generation,
        conditions: status::conditions(&old.conditions, &condition, None, plan.now),
        node: data.map(|data| data.status.node.clone()),
        size: data.map(|data| data.capacity()),
        consumers,
        ..VolumeStatus::default()
    };
    plan.set_status(&view.meta, old, &new);
    plan.announce(&view.meta, &old.conditions, [Some(&condition), None]);
}

/// Nothing but the one refusal is told of a volume that does not list the view's namespace.
fn shown_data<'c>(cache: &'c Cache, view: &BerthVolume, of: &ViewOf) -> Result<&'c StoredVolume, ReadyCondition> {
    let (name, namespace) = (Name::new(&of.namespace, &of.name), view.meta.name.namespace());
    let shares = |it: &&BerthVolume| it.spec.shared && it.spec.readable_from.iter().any(|listed| listed == namespace);
    let Some(volume) = cache.volumes.get(&name).filter(shares) else {
        return Err(Reason::NotShared.because(format!(
            "{name} does not exist, or is not shared with this namespace; ask its owner to add {namespace} to its readableFrom"
        )));
    };
    if volume.meta.deleted.is_some() {
        return Err(
            Reason::SourceUnavailable.because(format!("{name} is being deleted, and waits for its readers to stop"))
        );
    }
    source::data_of(cache, &name).map_err(|_| Reason::SourceUnavailable.because(format!("{name} has no data yet")))
}

fn serve(
    cache: &Cache,
    view: &BerthVolume,
    data: &StoredVolume,
    consumers: &[String],
    plan: &mut Plan,
) -> ReadyCondition {
    let binding = persistent_volume::binding();
    let Some(claim) = cache.claims.get(&view.meta.name) else {
        plan.create(Kind::Pvc, &view.meta.name, new_claim(view));
        return binding;
    };
    // A backup tool has made this one again, without the selector that it needs.
    let is_restored = claim.meta.annotation(names::MADE_AS) == Some(names::VIEW) && claim.volume_name.is_none();
    if claim.made_for.is_none() && !is_restored {
        return persistent_volume::claim_taken(view);
    }
    if claim.made_for.as_ref() != Some(&view.meta.uid) || claim.meta.deleted.is_some() {
        return persistent_volume::discard(claim, consumers, plan);
    }
    if !bind(cache, claim, data, plan) {
        return binding;
    }
    plan.annotate(&claim.meta, names::MADE_AS, Some(names::VIEW));
    replace_early_pods(cache, claim, plan);
    match health::check(cache, data) {
        Ok(()) => Reason::Bound.because(format!("it reads {} on {}", data.owner_name(), data.status.node)),
        Err(trouble) => Reason::SourceUnavailable.because(format!(
            "{} has the trouble {}",
            data.owner_name(),
            trouble.reason.as_str()
        )),
    }
}

/// Returns whether the claim is bound to a PV that shows this data. After a move or a rollback that is made again.
fn bind(cache: &Cache, claim: &Pvc, data: &StoredVolume, plan: &mut Plan) -> bool {
    let destination = lineage::destination(cache, data);
    let (name, pv) = request::pv_of(cache, claim);
    let Some(pv) = pv else {
        let mut new = core_pv::pv_for(claim, destination, Handle::of_view(&destination.id, &claim.meta.uid));
        core_pv::note_if_remade(&mut new, claim, data, destination);
        plan.create(Kind::CorePv, &name, new);
        return false;
    };
    match &pv.view_of {
        Some(shown) if *shown == destination.id => {}
        Some(_) if core_pv::is_reserved_for(pv, claim) => {
            core_pv::remove_under_claim(pv, plan);
            return false;
        }
        _ => return false,
    }
    if pv.meta.annotation(names::REMADE).is_some() {
        rebind::finish(cache, claim, pv, destination, plan);
    }
    claim.bound
}

/// Helm makes pods before Berth's kinds, so the webhook could not have these ask for the view read-only.
pub fn replace_early_pods(cache: &Cache, claim: &Pvc, plan: &mut Plan) {
    let came_early = |pod: &&Pod| {
        let asks_to_write = !pod.read_only_claims.iter().any(|it| it == claim.meta.name.name());
        asks_to_write && pod.phase == PodPhase::Pending && pod.meta.created <= claim.meta.created
    };
    let pods = cache.pods.by(By::Claim, claim.meta.name.as_str());
    pods.filter(came_early)
        .filter(|pod| consumers::is_replaceable(pod))
        .for_each(|pod| plan.delete(&pod.meta));
}

/// It has no class and asks for one byte, so that the data counts only in its owner's quota.
fn new_claim(view: &BerthVolume) -> v1::PersistentVolumeClaim {
    let mut claim = persistent_volume::claim_for(&view.meta, "", "ReadOnlyMany", Bytes::new(1));
    claim.metadata.annotations = objects::map([(names::MADE_AS, names::VIEW)]);
    claim
}
