//! What happens to data when its owner is deleted.

use crate::api::names;
use crate::cache::{By, Cache, Meta, StoredVolume};
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::data::{clones, consumers, retention};
use crate::domain::request::{DEFAULT_KEEP_FOR, Request};
use crate::domain::resolution;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::Delay;

/// Lets no new pod into a deleted owner's data. The scheduler does that too, but can be bypassed.
pub fn close(cache: &Cache, owner: &Meta, consumers: &[String], plan: &mut Plan) -> ReadyCondition {
    for data in resolution::owned(cache, owner) {
        plan.edit(data, |_, status| {
            status.last_consumers = Some(consumers.to_vec());
            status.awaited_by = clones::awaited_by(cache, data);
        });
    }
    consumers::in_use("it is deleted", consumers)
}

/// Releases a deleted owner's data and lets the owner go. The node need not be there.
pub fn release(cache: &Cache, owner: &Meta, request: Option<&Request>, plan: &mut Plan) {
    let now = plan.now;
    let owned: Vec<&StoredVolume> = resolution::owned(cache, owner)
        .filter(|data| !data.is_released())
        .collect();
    if cache.installation().is_some() && !owned.is_empty() {
        plan.confirm_installation(cache);
        for data in owned {
            // A Restore that waits for this deletion has stopped the pods, which may have been writing.
            let makes_way = cache.restores.count(By::Claim, owner.name.as_str()) > 0;
            let least = if makes_way { DEFAULT_KEEP_FOR } else { Delay::ZERO };
            lifecycle::transition(data, Transition::Release, plan, |spec, status| {
                status.awaited_by = clones::awaited_by(cache, data);
                spec.attributes.lineage = Some(data.lineage().clone());
                spec.attributes.released_at = Some(now);
                spec.attributes.keep_for = retention::keep_for(cache, request, data).max(least);
                spec.attributes.retain = retention::is_retained(cache, request, data);
            });
        }
    }
    plan.drop_finalizer(owner, names::FINALIZER);
}
