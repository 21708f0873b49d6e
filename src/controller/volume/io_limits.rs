//! Passes the limits on a volume's I/O on to its agent, and keeps a claim's account of its VolumeAttributesClass.

use serde_json::{Value, json};

use crate::api::Phase;
use crate::cache::{Cache, Pvc, StoredVolume};
use crate::domain::io_limits;
use crate::domain::request::{self, Request};
use crate::runtime::{Plan, ReadyCondition, Write};

/// Limits that cannot be read leave the last ones in force.
pub fn keep_current(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let wanted = io_limits::of(cache, request);
    if let (Ok(limits), Phase::Live) = (&wanted, data.status.phase) {
        plan.edit(data, |_, status| status.io_limits = limits.map(Box::new));
    }
    if let Some(claim) = request.own_claim().filter(|claim| claim.bound) {
        report(cache, claim, wanted.is_ok(), plan);
    }
    wanted.map(drop)
}

/// Writes what the sidecar csi-resizer would.
fn report(cache: &Cache, claim: &Pvc, is_applied: bool, plan: &mut Plan) {
    let Some(old) = &claim.attributes else { return };
    let (current, change) = match &old.wanted {
        Some(name) if !is_applied && old.current != old.wanted => {
            let exists = cache.attributes_classes.get(name).is_some();
            let status = if exists { "Infeasible" } else { "Pending" };
            (
                &old.current,
                json!({"targetVolumeAttributesClassName": name, "status": status}),
            )
        }
        _ => (&old.wanted, Value::Null),
    };
    if let (Some(pv), Some(name)) = (request::pv_of(cache, claim).1, current)
        && pv.attributes_class.as_deref() != Some(name)
    {
        plan.patch(&pv.meta, json!({"spec": {"volumeAttributesClassName": name}}));
    }
    if *current != old.current || change != old.change {
        let status = json!({"currentVolumeAttributesClassName": current, "modifyVolumeStatus": change});
        plan.steps.push(Write::patch_status(&claim.meta, status));
    }
}
