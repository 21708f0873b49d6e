//! Reconciles the CSIStorageCapacities that show the scheduler each store's room.
//!
//! Reads: the Store, what is promised on it, and Berth's StorageClasses.
//! Writes: one CSIStorageCapacity for each store and each class that it serves.
//! Keeps true: none outlives its store or class, and a store that takes nothing new shows no room.

use crate::api::names;
use crate::cache::object::Object;
use crate::cache::{By, Cache, CapacityBody, Class, Kind, Meta, Store};
use crate::domain::ledger::StorageLedger;
use crate::domain::{request, store};
use crate::runtime::{Plan, objects, status};
use crate::types::{Bytes, digest};
use k8s_openapi::api::storage::v1::CSIStorageCapacity;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

fn is_slightly_more(shown: Bytes, room: Bytes) -> bool {
    shown > room && shown.saturating_sub(room).get() < room.get() / 10
}

/// Each placement would cost a write for each class, so a small fall waits for the next few.
pub fn publish_room(cache: &Cache, store: &Store, plan: &mut Plan) {
    let Some(owner) = cache.controller() else {
        return;
    };
    let room = if store::open(cache, store).is_ok() {
        StorageLedger::of(cache, store).free(store)
    } else {
        Bytes::ZERO
    };
    let mut stale: Vec<_> = cache.capacities.by(By::Store, store.id.as_str()).collect();
    let is_tracked = |class: &&Class| class.ours && !class.immediate && cache.settings.capacity_tracking;
    for class in cache.classes.all().filter(is_tracked) {
        if !store::is_of_class(store, class.parameters.get("storeClass").unwrap_or("")) {
            continue;
        }
        if request::backend_of(class).is_ok_and(|backend| store::serves(store, backend).is_err()) {
            continue;
        }
        let name = cache.own(&format!("{}-{}", store.id, digest(&[class.meta.name.as_str()], 10)));
        match stale
            .iter()
            .position(|capacity| capacity.meta.name == name)
            .map(|at| stale.swap_remove(at))
        {
            Some(capacity) if capacity.room == room => {}
            // A claim that is sent here for room that has just gone is only placed again.
            Some(capacity) if is_slightly_more(capacity.room, room) && plan.debounce(status::STATUS_DEBOUNCE) => {}
            Some(capacity) => plan.patch(&capacity.meta, json!({"capacity": room})),
            None => plan.create(Kind::Capacity, &name, new_capacity(store, class, room, owner)),
        }
    }
    stale.into_iter().for_each(|capacity| plan.delete(&capacity.meta));
}

pub fn reconcile(cache: &Cache, capacity: &Object<CapacityBody>, plan: &mut Plan) {
    if capacity
        .meta
        .label(names::STORE)
        .is_some_and(|store| cache.stores.get(store).is_none())
    {
        plan.delete(&capacity.meta);
    }
}

fn new_capacity(store: &Store, class: &Class, room: Bytes, owner: &Meta) -> CSIStorageCapacity {
    CSIStorageCapacity {
        metadata: ObjectMeta {
            owner_references: Some(vec![objects::controlled_by(owner)]),
            ..objects::labelled(names::STORE, store.id.as_str())
        },
        storage_class_name: class.meta.name.to_string(),
        node_topology: objects::selector(&names::store_label(&store.id), "true"),
        capacity: Some(Quantity(room.to_string())),
        maximum_volume_size: None,
    }
}
