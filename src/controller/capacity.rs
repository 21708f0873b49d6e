//! How much room the scheduler is shown.

use crate::api::names;
use crate::cache::{By, Cache, Kind, Meta, Store};
use crate::domain::ledger::StorageLedger;
use crate::domain::store;
use crate::runtime::{Plan, owner_reference, status};
use crate::types::{Bytes, digest};
use serde_json::json;

fn is_slightly_more(shown: Bytes, room: Bytes) -> bool {
    shown > room && shown.saturating_sub(room).get() < room.get() / 10
}

/// Each placement would cost a write for each class, so a small fall waits for the next few.
pub fn publish_room(cache: &Cache, store: &Store, plan: &mut Plan) {
    let Some(owner) = cache.controller() else {
        return;
    };
    let room =
        if store::open(cache, store).is_ok() { StorageLedger::of(cache, store).free(store) } else { Bytes::ZERO };
    let mut stale: Vec<_> = cache.capacities.by(By::Store, store.id.as_str()).collect();
    for class in cache.classes.all().filter(|class| class.ours && !class.immediate) {
        if class.parameters.get("storeClass").is_some_and(|wanted| !wanted.is_empty() && wanted != store.status.class) {
            continue;
        }
        let name = cache.own(&format!("{}-{}", store.id, digest(&[class.meta.name.as_str()], 10)));
        match stale.iter().position(|capacity| capacity.meta.name == name).map(|at| stale.swap_remove(at)) {
            Some(capacity) if capacity.room == room => {}
            // A claim that is sent here for room that has just gone is only placed again.
            Some(capacity) if is_slightly_more(capacity.room, room) && plan.debounce(status::STATUS_DEBOUNCE) => {}
            Some(capacity) => plan.patch(&capacity.meta, json!({"capacity": room})),
            None => plan.create(
                Kind::Capacity,
                &name,
                json!({
                    "metadata": {"labels": {names::STORE: store.id}, "ownerReferences": owner_reference(owner)},
                    "storageClassName": class.meta.name.as_str(),
                    "nodeTopology": {"matchLabels": {names::store_label(&store.id): "true"}},
                    "capacity": room,
                }),
            ),
        }
    }
    stale.into_iter().for_each(|capacity| plan.delete(&capacity.meta));
}

pub fn reconcile(cache: &Cache, capacity: &Meta, plan: &mut Plan) {
    if capacity.label(names::STORE).is_some_and(|store| cache.stores.get(store).is_none()) {
        plan.delete(capacity);
    }
}
