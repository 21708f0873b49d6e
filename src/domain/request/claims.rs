//! Which claims Berth serves, with which class, and on which PV.

use super::backend_of;
use crate::api::names;
use crate::cache::{BerthVolume, By, Cache, Class, CorePv, DataSource, Meta, Name, Pvc, StoredVolume};
use crate::domain::{resolution, staying};
use crate::types::Backend;

/// The class of the claim that Berth makes. The chart has one for each class of store, so that the scheduler sees its
/// room, and one that shows room only where quotas work.
pub fn class_for<'c>(cache: &'c Cache, store_class: &str, backend: Backend) -> Option<&'c Class> {
    let find = |name: &str, store_class: &str| {
        let serves = |class: &&Class| class.ours && class.parameters.get("storeClass").unwrap_or("") == store_class;
        cache.classes.get(name).filter(serves)
    };
    let is_for_quotas = |class: &&Class| backend_of(class) == Ok(Backend::Quota);
    if store_class.is_empty() {
        return match find(names::QUOTA_CLASS, "").filter(is_for_quotas) {
            Some(class) if backend == Backend::Quota => Some(class),
            _ => find(names::STORAGE_CLASS, ""),
        };
    }
    match find(&format!("{}-{store_class}", names::STORAGE_CLASS), store_class) {
        // It would hide the stores with no quotas, where this volume could go.
        Some(class) if is_for_quotas(&class) && backend != Backend::Quota => find(names::STORAGE_CLASS, ""),
        other => other,
    }
}

/// The volume or the user's own claim that has a name, even while it is being deleted.
pub fn holder_of<'c>(cache: &'c Cache, name: &Name) -> Option<&'c Meta> {
    let claim = cache.claims.get(name).filter(|claim| claim.made_for.is_none());
    claim
        .map(|claim| &claim.meta)
        .or(cache.volumes.get(name).map(|volume| &volume.meta))
}

/// Whether a claim was made again on Berth's PV, and may still name another driver's class.
pub fn has_switched(claim: &Pvc) -> bool {
    let name = claim.volume_name.as_deref();
    name.is_some_and(|name| name.starts_with(names::SWITCHED_PV_PREFIX))
}

/// The name of the class whose parameters a claim gets. The data of a switched claim has it, unless the class that the
/// claim names has become Berth's.
pub(super) fn class_name<'c>(cache: &'c Cache, claim: &'c Pvc) -> &'c str {
    if !has_switched(claim) || cache.classes.get(&claim.class).is_some_and(|class| class.ours) {
        return &claim.class;
    }
    let of_pv = || cache.stored_volumes.get(pv_of(cache, claim).1?.data.as_ref()?.as_str());
    let data = resolution::owned(cache, &claim.meta).next().or_else(of_pv);
    data.and_then(|data| data.attributes().owner.storage_class.as_deref())
        .unwrap_or(&claim.class)
}

/// The class of Berth's whose parameters a claim gets.
pub fn class_of<'c>(cache: &'c Cache, claim: &'c Pvc) -> Option<&'c Class> {
    cache.classes.get(class_name(cache, claim)).filter(|class| class.ours)
}

/// Whether a claim is a user's own that Berth serves.
pub fn is_class_claim(cache: &Cache, claim: &Pvc) -> bool {
    let pv = claim.volume_name.as_ref().and_then(|name| cache.pvs.get(name));
    let has_foreign_pv = pv.is_some_and(|pv| pv.data.is_none());
    let has_switched_pv = has_switched(claim) && pv.is_some();
    let ours = claim.meta.has_finalizer() || !has_foreign_pv && (has_switched_pv || class_of(cache, claim).is_some());
    ours && claim.made_for.is_none() && !reads_in_place(cache, claim)
}

/// Whether a claim is a view of the snapshot that it names, and not a copy. One that has had data of its own keeps it.
pub fn reads_in_place(cache: &Cache, claim: &Pvc) -> bool {
    let names_a_snapshot = matches!(
        claim.source,
        Some(DataSource::Snapshot(..) | DataSource::VolumeSnapshot(_))
    );
    let is_plain = claim.made_for.is_none() && claim.unsupported.is_none() && !claim.meta.has_finalizer();
    if !names_a_snapshot || *claim.access_modes != ["ReadOnlyMany"] || !is_plain {
        return false;
    }
    if let Some(pv) = pv_of(cache, claim).1 {
        return pv.view_of.is_some();
    }
    if claim.volume_name.is_some() {
        return claim.meta.annotation(names::MADE_AS) == Some(names::VIEW);
    }
    let mut namesakes = cache.stored_volumes.by(By::Claim, claim.meta.name.as_str());
    cache.classes.get(&claim.class).is_some_and(|class| class.ours) && !namesakes.any(|data| data.exists())
}

/// Whether a claim is a user's own that Berth does not serve.
pub fn is_foreign_claim(cache: &Cache, claim: &Pvc) -> bool {
    claim.made_for.is_none() && !is_class_claim(cache, claim)
}

/// The claim of a name, if it is such a one.
pub fn foreign_claim<'c>(cache: &'c Cache, name: &Name) -> Option<&'c Pvc> {
    cache.claims.get(name).filter(|claim| is_foreign_claim(cache, claim))
}

/// The volume of a name, unless it is being deleted or is a view.
pub fn asking_volume<'c>(cache: &'c Cache, name: &Name) -> Option<&'c BerthVolume> {
    staying(&cache.volumes, name).filter(|it| it.spec.view_of.is_none())
}

pub fn is_view(cache: &Cache, name: &Name) -> bool {
    cache.volumes.get(name).is_some_and(|it| it.spec.view_of.is_some())
}

/// Whether Kubernetes' binder is about to note the provisioner on a claim. A write that crossed its own would earn the
/// claim a ProvisioningFailed warning, so Berth waits for the note, as every provisioner does.
pub fn awaits_binder(cache: &Cache, claim: &Pvc) -> bool {
    let is_due = claim.meta.annotation(names::SELECTED_NODE).is_some()
        || cache.classes.get(&claim.class).is_some_and(|class| class.immediate);
    let is_new = claim.volume_name.is_none() && claim.meta.deleted.is_none() && pv_of(cache, claim).1.is_none();
    is_due && is_new && claim.meta.annotation(names::PROVISIONER).is_none()
}

pub fn pv_of<'c>(cache: &'c Cache, claim: &Pvc) -> (Name, Option<&'c CorePv>) {
    let name = claim
        .volume_name
        .clone()
        .unwrap_or_else(|| format!("pvc-{}", claim.meta.uid));
    (Name::of(&name), cache.pvs.get(&name))
}

/// The data whose replacement has made a PV again.
pub fn remade_from<'c>(cache: &'c Cache, pv: &CorePv) -> Option<&'c StoredVolume> {
    cache.stored_volumes.get(pv.meta.annotation(names::REMADE)?)
}
