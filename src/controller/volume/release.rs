//! What happens to data when its owner is deleted.

use crate::api::{Reason, Remedy, names};
use crate::cache::{By, Cache, Meta, Pod, PodPhase, StoredVolume};
use crate::domain::lifecycle::{self, Transition};
use crate::domain::moves::succession;
use crate::domain::request::{DEFAULT_KEEP_FOR, Request};
use crate::domain::{clones, resolution, retention, views};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Delay, some_of};
use jiff::Timestamp;

/// The unfinished pods that use a claim's name on some node, and as NAMESPACE/NAME those that read its data through a
/// view. One that came after the deletion can never start.
pub fn consumers(cache: &Cache, owner: &Meta) -> Vec<String> {
    let pods = cache
        .pods
        .by(By::Claim, owner.name.as_str())
        .filter(|pod| pod.node.is_some() && pod.phase != PodPhase::Finished);
    let late = |created: Timestamp| owner.deleted.is_some_and(|deleted| created > deleted);
    let counts = |pod: &&Pod| pod.phase == PodPhase::Running || !late(pod.meta.created);
    let shared = resolution::owned(cache, owner).filter(|data| data.attributes().shared);
    let readers = shared.flat_map(|data| views::readers(cache, data)).filter(counts);
    let own = pods.filter(counts).map(|pod| pod.meta.name.name().to_owned());
    own.chain(readers.map(|pod| pod.meta.name.to_string())).collect()
}

/// Lets no new pod into a deleted owner's data. The scheduler does that too, but can be bypassed.
pub fn close(cache: &Cache, owner: &Meta, consumers: &[String], plan: &mut Plan) -> ReadyCondition {
    for data in resolution::owned(cache, owner) {
        plan.edit(data, |_, status| {
            status.last_consumers = Some(consumers.to_vec());
            status.awaited_by = clones::awaited_by(cache, data);
        });
    }
    in_use("it is deleted", consumers)
}

/// The wait of something that happens only once no pod uses the volume.
pub fn in_use(what: &str, consumers: &[String]) -> ReadyCondition {
    Reason::InUse
        .because(format!("{what} when these pods stop: {}", some_of(consumers)))
        .with_remedy(
            consumers
                .iter()
                .find(|pod| !pod.contains('/'))
                .cloned()
                .map(Remedy::StopPod),
        )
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
            // Data that makes way for a restore was not given up by its user, and may have been written to.
            let makes_way = owner.annotation(names::MAKES_WAY_FOR).is_some();
            let least = if makes_way { DEFAULT_KEEP_FOR } else { Delay::ZERO };
            let is_superseded =
                succession::successors(cache, data).any(|it| it.exists() && it.attributes().owner.uid == owner.uid);
            lifecycle::transition(data, Transition::Release, plan, |spec, status| {
                if is_superseded {
                    lifecycle::disown(&mut spec.attributes);
                    status.departure = None;
                }
                if makes_way {
                    // It is no longer what a manifest with that source stands for.
                    spec.attributes.copied_from = None;
                }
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
