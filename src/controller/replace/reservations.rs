//! A stand-in is a Reservation that holds another's room where that is to go: on a Move's target, or beside a standby.

use crate::api::{MovedReservation, ReservationSpec, ReservationStatus, names};
use crate::cache::{Cache, Kind, Meta, Name, Reservation};
use crate::controller::reservation;
use crate::domain::ledger;
use crate::domain::moves::group::Group;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, Write, difference};
use crate::types::{Bytes, Resources, STORAGE, StoreId, digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

/// The copies hold their own storage, and on its own node a Reservation has its CPU and memory already.
pub fn to_hold(cache: &Cache, group: &Group, original: &Reservation, changes_node: bool) -> Resources {
    let own = group
        .volumes
        .iter()
        .filter(|it| ledger::drawn_from(cache, it.data) == Some(original.meta.name.name()));
    let in_volumes: Bytes = own.map(|it| it.data.charge()).sum();
    let unused = original.status.held.storage().saturating_sub(in_volumes);
    let compute = original.status.held.compute().only(|_| changes_node);
    compute.with(STORAGE, unused.signed())
}

pub fn spec_of_stand_in(original: &Reservation, store: &StoreId, wanted: &Resources) -> ReservationSpec {
    let amount = |(name, amount): (&str, i64)| (name.to_owned(), json!(Resources::format(name, amount)));
    ReservationSpec {
        resources: wanted.iter().map(amount).collect(),
        node_selector: [(names::store_label(store).as_str(), "true")].into_iter().collect(),
        tolerations: original.spec.tolerations.clone(),
        // No pod has this label.
        pod_selector: objects::selector(names::STANDS_IN_ON, "nothing"),
        ..ReservationSpec::default()
    }
}

/// Makes a stand-in, or keeps its resources up to date. Returns it, once it is there.
pub fn keep_stand_in<'c>(
    cache: &'c Cache,
    name: &Name,
    owner: &Meta,
    annotations: &[(&str, &str)],
    spec: ReservationSpec,
    plan: &mut Plan,
) -> Option<&'c Reservation> {
    let Some(stand_in) = cache.reservations.get(name) else {
        let metadata = ObjectMeta {
            annotations: Some(
                annotations
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.to_string()))
                    .collect(),
            ),
            owner_references: Some(vec![objects::controlled_by(owner)]),
            ..Default::default()
        };
        plan.create(Kind::Reservation, name, BerthObject::new(metadata, spec));
        return None;
    };
    if stand_in.spec.resources != spec.resources {
        let changes = difference(&json!(stand_in.spec.resources), &json!(spec.resources));
        plan.patch(&stand_in.meta, json!({"spec": {"resources": changes}}));
    }
    Some(stand_in)
}

/// The name of a Reservation's stand-in beside a standby on some store.
pub fn name_beside_standby(original: &Reservation, store: &StoreId) -> Name {
    let name = format!("standby-{}", digest(&[&original.meta.uid, store.as_str()], 16));
    original.meta.name.sibling(&name)
}

/// Puts a Reservation that is on one store on another, and on its node. Returns whether it was there to be switched. It
/// takes the place of a stand-in that it has beside a standby there, and recalls what that has lent.
pub fn switch(cache: &Cache, name: &Name, from: &StoreId, to: &StoreId, plan: &mut Plan) -> bool {
    let found = cache.reservations.get(name);
    let Some(found) = found.filter(|it| it.status.store.as_ref() == Some(from) && from != to) else {
        return false;
    };
    let mut status = ReservationStatus {
        store: Some(to.clone()),
        ..found.status.clone()
    };
    let store = cache.stores.get(to.as_str());
    let node = store.and_then(|store| cache.nodes.get(&store.status.node));
    if let Some(node) = node.filter(|node| status.node.as_deref() != Some(node.meta.name.as_str())) {
        reservation::settle(&mut status, node, plan.now);
    }
    let stand_in = cache.reservations.get(name_beside_standby(found, to));
    status
        .loans
        .extend(stand_in.iter().flat_map(|it| it.status.loans.clone()));
    plan.allocate(&found.meta, Some(from));
    plan.allocate(&found.meta, Some(to));
    let changes = difference(&json!(found.status), &json!(status));
    plan.steps.push(Write::patch_status(&found.meta, changes));
    plan.steps.extend(stand_in.map(|it| Write::delete_at_once(&it.meta)));
    true
}

/// Takes each Reservation of a request to its new store. Returns whether all are there.
pub fn switch_all(cache: &Cache, request: &Meta, all: &[MovedReservation], plan: &mut Plan) -> bool {
    let mut have_arrived = true;
    for MovedReservation { name, from, store } in all {
        have_arrived &= !switch(cache, &request.name.sibling(name), from, store, plan);
    }
    have_arrived
}

/// Puts each where it was.
pub fn switch_back(cache: &Cache, request: &Meta, all: &[MovedReservation], plan: &mut Plan) {
    for MovedReservation { name, from, store } in all {
        switch(cache, &request.name.sibling(name), store, from, plan);
    }
}

/// The pods of those Reservations that are on some node.
pub fn members_on<'c>(
    cache: &'c Cache,
    request: &Meta,
    all: &[MovedReservation],
    node: &str,
) -> Vec<&'c crate::cache::Pod> {
    let found = all
        .iter()
        .filter_map(|moved| cache.reservations.get(request.name.sibling(&moved.name)));
    let members = found.flat_map(|it| crate::domain::membership::members(cache, it));
    members.filter(|pod| pod.node.as_deref() == Some(node)).collect()
}
