//! Keeps the controller's replicas off one node while there are standbys: a failover needs one to outlive its node.
//!
//! A drain leaves them together, and the scheduler prefers another node only for a new pod.

use crate::api::EventReason;
use crate::cache::{By, Cache, Pod};
use crate::domain::ledger::NodeLedger;
use crate::domain::predicates;
use crate::runtime::{Plan, Write};
use crate::types::Delay;

/// No replica is evicted when it is younger, in case the scheduler keeps choosing the same node.
const YOUNGEST: Delay = Delay::Seconds(60);

/// Runs in the reconcile of a primary, with the node of its standby.
pub fn keep_apart(cache: &Cache, primary: &str, standby: &str, plan: &mut Plan) {
    let all = cache.pods.by(By::Controller, "");
    let replicas: Vec<&Pod> = all
        .filter(|pod| pod.meta.name.namespace() == cache.settings.namespace)
        .collect();
    let is_beside_primary = |pod: &&Pod| pod.is_active() && pod.node.as_deref() == Some(primary);
    if replicas.len() < 2 || !replicas.iter().all(is_beside_primary) {
        return;
    }
    let (Some(newest), Some(node)) = (
        replicas.iter().max_by_key(|pod| pod.meta.created),
        cache.nodes.get(standby),
    ) else {
        return;
    };
    let may_run_there = newest.constraints.as_ref().is_some_and(|rules| {
        rules.select(node) && rules.affinity.is_empty() && predicates::closed_to(node, &rules.tolerations).is_none()
    });
    if may_run_there
        && plan.due(YOUNGEST.after(newest.meta.created))
        && NodeLedger::of(cache, node, None, plan.now)
            .missing_for_arrival(newest)
            .is_empty()
    {
        let message = format!("all the controller's replicas are on {primary}, so its loss would hold up a failover");
        plan.evict(Write::evict(&newest.meta), &newest.meta, EventReason::Evicted, &message);
    }
}
