//! Tells when a volume populator has filled data for a claim. `handover` passes that on.
//!
//! A populator makes a claim of its own, fills that, points its PV at the user's claim, and deletes its own. Only someone
//! who may write PVs can take one from a claim that is there, so the data follows the PV, to another namespace too.

use crate::api::Phase;
use crate::cache::{Cache, CorePv, Pvc, StoredVolume};
use crate::domain::request::{self};
use crate::domain::resolution;
use crate::types::OwnerKind;

/// Whether the PV that a claim was bound to has been pointed at a claim that a populator fills.
pub fn has_lost_its_pv(cache: &Cache, claim: &Pvc) -> bool {
    let pv = request::pv_of(cache, claim).1.filter(|_| claim.volume_name.is_some());
    pv.and_then(|pv| populated_claim(cache, pv))
        .is_some_and(|other| other.meta.uid != claim.meta.uid)
}

pub fn populated_claim<'c>(cache: &'c Cache, pv: &CorePv) -> Option<&'c Pvc> {
    let (name, uid) = pv.claim.as_ref()?;
    let claim = cache
        .claims
        .get(name)
        .filter(|claim| claim.meta.uid == *uid && claim.populator.is_some())?;
    let is_for_this_pv = claim
        .volume_name
        .as_ref()
        .is_none_or(|bound| bound == pv.meta.name.as_str());
    (is_for_this_pv && claim.meta.deleted.is_none() && request::is_class_claim(cache, claim)).then_some(claim)
}

/// Whether data still belongs to the populator's own claim. Kubernetes binds a retained PV that an admin has freed to
/// whoever asks for it.
pub fn is_still_the_fillers(cache: &Cache, pv: &CorePv, data: &StoredVolume) -> bool {
    let owner = &data.attributes().owner;
    // A PV is named for the claim that it was made for.
    let was_made_for_its_owner =
        owner.kind == OwnerKind::PersistentVolumeClaim && pv.meta.name.as_str() == format!("pvc-{}", owner.uid);
    was_made_for_its_owner && data.status.phase == Phase::Live && resolution::owner_of(cache, data).is_some()
}
