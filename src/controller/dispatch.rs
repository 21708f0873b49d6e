//! What surrounds each of the controller's plans: its locks, and what is assumed while its writes are on their way.

use crate::api::{EventReason, Reason};
use crate::cache::{Key, Kind, Name};
use crate::runtime::{ApiError, Plan, Registry, State, Write};
use jiff::Timestamp;

/// A plan that has its locks.
pub struct InFlight {
    key: Key,
    pools: Vec<Key>,
    assumed_on: Option<String>,
}

/// Reconciles a key. Returns nothing if the plan must wait for a lock, which enqueues the key again.
pub fn begin(state: &mut State, registry: &Registry, key: &Key, now: Timestamp) -> Option<(Plan, InFlight)> {
    let (mut plan, ()) = state.reconcile(key, now, |cache, plan| registry.reconcile(cache, key, plan));
    // Room that is given away on one store is gone for the others on its filesystem too.
    let stores = plan.pools.iter().filter(|(kind, _)| *kind == Kind::Store);
    let neighbours: Vec<Key> = stores
        .filter_map(|(_, id)| state.cache.stores.get(id))
        .flat_map(|store| store.status.neighbours())
        .map(|id| (Kind::Store, Name::of(id.as_str())))
        .collect();
    plan.pools.extend(neighbours);
    if !state.locks.begin(key, &plan.pools) {
        // Otherwise each placement on a store would have all who wait for that store reconcile again.
        state.queue.follow(key, &[]);
        unlock(state, key, &[]);
        return None;
    }
    state.cache.assumed.note_debounced(key, plan.debounced, now);
    // The room that the plan gives away is counted before the guard can look again.
    if let Some((node, requests)) = &plan.assumed {
        state
            .cache
            .assumed
            .assume(node, key, "", requests.clone(), Timestamp::MAX);
    }
    let assumed_on = plan.assumed.as_ref().map(|(node, _)| node.clone());
    let in_flight = InFlight {
        key: key.clone(),
        pools: plan.pools.clone(),
        assumed_on,
    };
    Some((plan, in_flight))
}

/// Remembers the pods whose eviction a budget has refused.
pub fn note_answer<T>(state: &mut State, write: &Write, answer: &Result<T, ApiError>, now: Timestamp) {
    if let (Write::Evict { name, .. }, Err(ApiError::DisruptionBudget(_))) = (write, answer) {
        state.cache.assumed.protected.insert(name.clone(), now);
    }
}

fn unlock(state: &mut State, key: &Key, pools: &[Key]) {
    for next in state.locks.end(key, pools) {
        state.queue.add_first(next);
    }
}

impl InFlight {
    pub fn gives_room(&self) -> bool {
        !self.pools.is_empty()
    }

    /// Ends the plan. Returns the Event for a new refusal, because the write that would record that on the object may
    /// be refused too.
    pub fn end(self, state: &mut State, result: &Result<(), ApiError>, now: Timestamp) -> Option<Write> {
        let key = &self.key;
        if let Some(node) = &self.assumed_on {
            state.cache.assumed.forget_room(node, key);
        }
        unlock(state, key, &self.pools);
        let refusal = match result {
            Ok(()) => None,
            Err(error) if error.is_refusal() => Some(error.to_string()),
            Err(_) => return None,
        };
        if !state.cache.assumed.note_refusal(key, refusal.as_deref(), now) {
            return None;
        }
        state.queue.add(key.clone());
        let meta = state.cache.table(key.0).meta(&key.1)?;
        Some(Plan::new(now).new_event(meta, EventReason::Condition(Reason::Rejected), &refusal?))
    }
}
