//! Has the scheduler try a pod again whose claims it wrongly holds to be unbound. It runs in the reconcile of each such pod.
//!
//! Up to Kubernetes 1.34, the try that a claim's binding sets off can still read the claim or its PV as they were before
//! (kubernetes#93552). The next try then comes after five minutes, or when one of the pod's claims changes.
//!
//! Reads: the pod, its claims and their PVs.
//! Writes: an annotation on one claim that is Berth's.

use crate::api::names;
use crate::cache::{Cache, CorePv, Pod, Pvc};
use crate::runtime::Plan;
use crate::types::Delay;

/// How long the scheduler is given to see for itself.
const PATIENCE: Delay = Delay::Seconds(10);
/// What it says of a claim, and of a PV, that it has not seen bound.
const MESSAGES: [&str; 2] = ["unbound immediate PersistentVolumeClaims", "bound to non-existent pv"];

pub fn reconcile(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    let why = pod.unschedulable.as_deref().unwrap_or("");
    if !pod.is_active() || pod.node.is_some() || !MESSAGES.iter().any(|message| why.contains(message)) {
        return;
    }
    let with_pv = |name: &String| {
        let claim = cache.claims.get(pod.meta.name.sibling(name)).filter(|it| it.bound)?;
        Some((claim, cache.pvs.get(claim.volume_name.as_ref()?)?))
    };
    let bound: Option<Vec<(&Pvc, &CorePv)>> = pod.claims.iter().map(with_pv).collect();
    let is_berths = |pv: &CorePv| pv.data.is_some() || pv.view_of.is_some();
    if let Some((claim, _)) = bound.into_iter().flatten().find(|(_, pv)| is_berths(pv))
        && !plan.debounce(PATIENCE)
    {
        plan.annotate(&claim.meta, names::REQUEUED_AT, Some(&plan.now.to_string()));
    }
}
