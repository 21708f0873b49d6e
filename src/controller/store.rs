//! Reconciles a Store.
//!
//! Reads: the Store, its node and agent, every agent's report of its ID, and what is promised on it.
//! Writes: which node has it, its copies, its conditions, through `capacity` its CSIStorageCapacities, and through
//! `drain` its Moves. It deletes an empty one whose node is gone.
//! Keeps true: it moves only when its node has lost it, and only to a directory that is no older than itself.

use super::moves::drain;
use super::{capacity, installation};
use crate::api::{DrainStatus, EventReason, Reason, StoreCopy, names};
use crate::cache::{By, Cache, Kind, Name, Store, reporter};
use crate::domain::ledger::StorageLedger;
use crate::domain::store;
use crate::runtime::{Plan, ReadyCondition, difference, status};
use crate::types::{Bytes, Delay, some_of};
use serde_json::json;

/// An agent is not Ready for some seconds at each restart.
const AGENT_GRACE: Delay = Delay::Seconds(15);
/// How long the Store of an empty disk outlasts its node, so that it keeps its cordon through a change of the node's name.
const EMPTY_STORE_GRACE: Delay = Delay::Seconds(15);

pub fn reconcile(cache: &Cache, store: &Store, plan: &mut Plan) {
    // Agents watch by this label.
    if store.meta.label(names::STORE) != Some(store.id.as_str()) {
        return plan.patch(&store.meta, json!({"metadata": {"labels": {names::STORE: store.id}}}));
    }
    let absent = store::whereabouts(cache, store).is_err();
    let copies = copies(cache, store);
    let fit = |copy: &&StoreCopy| {
        copy.node != store.status.node
            && copy.epoch >= store.status.epoch
            && Some(copy.epoch) > store.status.copy_epoch_seen
            && cache.nodes.get(&copy.node).is_some_and(|node| node.ready)
    };
    if absent && let Some(heir) = copies.iter().filter(fit).max_by_key(|copy| copy.epoch) {
        plan.patch(&store.meta, json!({"status": {"node": heir.node, "path": heir.path}}));
        return plan.event(
            &store.meta,
            EventReason::Moved,
            &format!("it moved from node {} to node {}", store.status.node, heir.node),
        );
    }
    // Should the disk return, its agent makes the Store again.
    let is_over = store::has_left_empty(cache, store) && copies.is_empty() && installation::ready(cache).is_ok();
    if is_over && !plan.debounce(EMPTY_STORE_GRACE) && plan.sees_everything(cache) {
        plan.confirm_installation(cache);
        plan.confirm(cache, Kind::Node, &Name::of(&store.status.node));
        return plan.delete(&store.meta);
    }
    if store.spec.forgotten && !absent && cache.report_of(&store.status.node).is_some() {
        return plan.patch(&store.meta, json!({"spec": {"forgotten": false}}));
    }
    capacity::publish_room(cache, store, plan);

    let mut new = store.status.clone();
    new.copies = copies
        .into_iter()
        .filter(|copy| absent || copy.node != new.node || copy.path != new.path)
        .collect();
    // A copy looks just like a disk that has moved, until the original's agent answers it. This one cannot.
    if !absent && store::answers(store).is_err() {
        new.copy_epoch_seen = new.copy_epoch_seen.max(new.copies.iter().map(|copy| copy.epoch).max());
    }
    new.agent_down = !absent && lacks_agent(cache, store) && (new.agent_down || !plan.debounce(AGENT_GRACE));
    new.overcommitted = is_overcommitted(cache, store);
    new.drain = store.spec.drain.then(|| drain::status(cache, store));
    let mut condition = match store::writable(cache, store) {
        Err(condition) => condition,
        Ok(()) if let Some(left) = &new.drain => draining(left),
        Ok(()) if store.spec.cordoned => Reason::Cordoned.because("nothing new is placed here"),
        Ok(()) if store.status.path == "/var/lib/berth" => {
            Reason::Available.because("this is the default store, which may share the node's root disk")
        }
        Ok(()) => Reason::Available.because("it takes new volumes"),
    };
    let copies = some_of(
        new.copies
            .iter()
            .map(|copy| format!("{}:{} (epoch {})", copy.node, copy.path, copy.epoch)),
    );
    if !copies.is_empty() {
        condition.message += &format!(". Copies are left untouched at {copies}");
        if absent {
            condition.message += &format!("; `berth adopt {} --node NODE` uses one in its place", store.id);
        }
    }
    new.conditions = status::conditions(&new.conditions, &condition, None, plan.now);
    if new != store.status {
        plan.patch(
            &store.meta,
            json!({"status": difference(&json!(store.status), &json!(new))}),
        );
        plan.announce(&store.meta, &store.status.conditions, [Some(&condition), None]);
        if new.copies.len() > store.status.copies.len() {
            plan.event(
                &store.meta,
                EventReason::CopyFound,
                &format!("a copy of this store is left untouched at {copies}"),
            );
        }
    }
    drain::reconcile(cache, store, plan);
}

fn draining(left: &DrainStatus) -> ReadyCondition {
    if left.safe_to_remove {
        Reason::Drained.because("its disk is safe to remove")
    } else {
        Reason::Draining.because(format!("its disk is not safe to remove. It has {}", left.describe()))
    }
}

/// The directories that agents report with this store's ID, and may not use.
fn copies(cache: &Cache, store: &Store) -> Vec<StoreCopy> {
    let mut copies = Vec::new();
    for lease in cache.leases.by(By::Store, store.id.as_str()) {
        let (Some(node), Some(report)) = (reporter(&lease.meta.name), &lease.report) else {
            continue;
        };
        for seen in report.stores.iter().filter(|seen| seen.id == store.id) {
            let Some(epoch) = seen.copy_epoch else { continue };
            copies.push(StoreCopy {
                node: node.into(),
                path: seen.path.clone(),
                epoch,
            });
        }
    }
    copies
}

fn lacks_agent(cache: &Cache, store: &Store) -> bool {
    let Some(pod) = cache
        .report_of(&store.status.node)
        .and_then(|report| report.pod.as_ref())
    else {
        return false;
    };
    !cache.pods.get(cache.own(pod)).is_some_and(|pod| pod.is_ready)
}

fn is_overcommitted(cache: &Cache, store: &Store) -> bool {
    let status = &store.status;
    // Below the capacity, `usable` stays up to two steps under the real room.
    let slack = (store::usable_step(status.capacity) + store::usable_step(status.capacity))
        .min(status.capacity.saturating_sub(status.usable));
    let ledger = StorageLedger::of(cache, store);
    ledger.promised() > ledger.usable(store, Bytes::ZERO) + slack
}
