//! Whether a scheduler may preempt a pod now.

use super::Webhooks;
use super::review::{Answer, Review};
use crate::cache::{Cache, Name, Pod};
use crate::domain::ledger::{NodeLedger, Share};
use crate::domain::membership;
use crate::types::Delay;
use axum::extract::State;
use jiff::Timestamp;
use kube::core::DynamicObject;
use std::sync::Arc;
use std::time::Duration;

/// How old the view may be on which a scheduler chose a victim. Kubernetes' times are cut to whole seconds.
const HANDOVER: Delay = Delay::Seconds(3);

/// Rules on a scheduler's wish to preempt a pod.
///
/// Between an owner's exit and the arrival of its holder or successor, a scheduler sees held room as free. It could
/// kill a pod for a rival that fits only with that room, and that the guard would then refuse. So preemption on a node
/// waits until its held room has been covered for a moment. The scheduler tries again, and then sees the room as taken.
pub fn admit_preemption(cache: &Cache, victim: &Name, now: Timestamp) -> Result<(), String> {
    if cache.settings.is_exempt(victim.namespace()) {
        return Ok(());
    }
    let Some(pod) = cache.pods.get(victim) else {
        return Ok(());
    };
    let waits_for_volume = || {
        pod.claims
            .iter()
            .any(|claim| cache.claims.get(victim.sibling(claim)).is_some_and(|it| !it.bound))
    };
    if pod.node.is_none() && !waits_for_volume() && cache.reservations.all().next().is_some() {
        return Err("its binding is under way, and Berth's guard may yet refuse it".into());
    }
    let Some(node) = pod.node.as_ref().and_then(|node| cache.nodes.get(node)) else {
        return Ok(());
    };
    let recent = |time: Timestamp| HANDOVER.after(time).is_some_and(|end| now < end);
    let changing = |share: &Share| {
        let pods: Vec<&Pod> = membership::members(cache, share.reservation)
            .chain(membership::holder_of(cache, share.reservation))
            .collect();
        let nominees = pods
            .iter()
            .filter(|pod| pod.node.is_none() && pod.nominated.as_deref() == Some(node.meta.name.as_str()));
        let covered = &(&share.occupied() + &share.covered) + &nominees.map(|pod| &pod.requests).sum();
        !(share.held.saturating_sub(&covered)).is_empty()
            || pods.iter().any(|pod| {
                recent(if pod.node.is_some() {
                    pod.arrived
                } else {
                    pod.meta.created
                })
            })
    };
    let ledger = NodeLedger::of(cache, node, None, now).guarded();
    if ledger
        .shares
        .iter()
        .any(|share| !share.held.is_empty() && changing(share))
    {
        return Err(format!(
            "a Berth Reservation on node {} is changing hands, so its room only looks free",
            node.meta.name
        ));
    }
    Ok(())
}

/// The scheduler may have heard of an owner's exit this much before the cache.
const HEAD_START: Duration = Duration::from_millis(200);

/// This needs nothing that only the leader knows, so any replica answers it.
pub async fn handle(State(webhooks): State<Arc<Webhooks>>, review: Review<DynamicObject>) -> Answer {
    tokio::time::sleep(HEAD_START).await;
    let victim = Name::new(review.namespace(), &review.0.name);
    review.answer(admit_preemption(&webhooks.runtime.state().cache, &victim, Timestamp::now()).err())
}
