//! Whether a node's drain lock may be evicted.

use super::Webhooks;
use super::review::{Answer, Review};
use crate::api::names;
use crate::cache::{Cache, Name, Node};
use crate::domain::standby::drain;
use axum::extract::State;
use kube::core::DynamicObject;
use std::sync::Arc;

/// The refusal names no volume, since anyone who reaches the webhook's port can ask.
///
/// A node must be seen to be closed first. So of two that are drained together, at least one is judged with both closed.
pub fn admit_eviction(cache: &Cache, lock: &Name) -> Result<(), String> {
    let is_its_lock = |node: &&Node| drain::lock_name(cache, node.meta.name.as_str()) == *lock;
    let Some(node) = cache.nodes.all().find(is_its_lock) else {
        return Ok(());
    };
    let name = &node.meta.name;
    if !node.is_being_drained() {
        return Err(format!("this pod goes only in a drain, and {name} is not cordoned"));
    }
    match drain::waits(cache, node).len() {
        0 => Ok(()),
        count => Err(format!(
            "Berth holds the drain of {name} until its volumes with standbys are safe on other nodes ({count} to go). \
             `kubectl berth doctor` says how they stand. If its disks are to stay, you can drain it with \
             --pod-selector '{}!={}'",
            names::COMPONENT,
            names::DRAIN_LOCK
        )),
    }
}

/// This needs nothing that only the leader knows, so any replica answers it.
pub async fn handle(State(webhooks): State<Arc<Webhooks>>, review: Review<DynamicObject>) -> Answer {
    let state = webhooks.runtime.state();
    if !state.is_synced() {
        return review.put_off(Some("Berth is still reading the cluster".into()));
    }
    review.put_off(admit_eviction(&state.cache, &Name::new(review.namespace(), &review.0.name)).err())
}
