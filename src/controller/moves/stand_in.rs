//! A stand-in is a Reservation that holds another's room on a Move's target. At the cutover the two change places, so
//! that there is room to go back to until the Move is over.

use crate::api::{Condition, MovedReservation, Reason, ReservationSpec, ReservationStatus, names};
use crate::cache::{Cache, Kind, Move, Name, Reservation};
use crate::controller::replace::Halt;
use crate::controller::reservation;
use crate::domain::ledger;
use crate::domain::moves::group::Group;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, Write, difference};
use crate::types::{Bytes, Delay, Resources, STORAGE, StoreId, digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

/// How long a stand-in may look for its room before the Move chooses its target again.
const PATIENCE: Delay = Delay::Seconds(60);

fn name_of(object: &Move, reservation: &str) -> Name {
    let attempt = object.status.attempts.unwrap_or(0).to_string();
    object.meta.name.sibling(&format!(
        "move-{}",
        digest(&[&object.meta.uid, &attempt, reservation], 16)
    ))
}

/// The copies hold their own storage, and on its own node a Reservation has its CPU and memory already.
fn to_hold(cache: &Cache, object: &Move, group: &Group, original: &Reservation) -> Resources {
    let own = group
        .volumes
        .iter()
        .filter(|it| ledger::drawn_from(cache, it.data) == Some(original.meta.name.name()));
    let in_volumes: Bytes = own.map(|it| it.data.charge()).sum();
    let changes_node = original.status.node != object.status.node;
    let unused = original.status.held.storage().saturating_sub(in_volumes);
    original
        .status
        .held
        .compute()
        .only(|_| changes_node)
        .with(STORAGE, unused.signed())
}

/// Succeeds once all the room is held.
pub fn hold_all(cache: &Cache, object: &Move, group: &Group, plan: &mut Plan) -> Result<(), Halt> {
    let hold = |moved: &MovedReservation| hold(cache, object, group, moved, plan);
    let outcomes: Vec<Result<(), Halt>> = object.status.reservations.iter().map(hold).collect();
    outcomes.into_iter().collect()
}

fn hold(cache: &Cache, object: &Move, group: &Group, moved: &MovedReservation, plan: &mut Plan) -> Result<(), Halt> {
    let MovedReservation { name: short, store, .. } = moved;
    let Some(original) = cache.reservations.get(object.meta.name.sibling(short)) else {
        return Ok(());
    };
    let name = name_of(object, short);
    let wanted = to_hold(cache, object, group, original);
    if wanted.is_empty() {
        return Ok(());
    }
    let holding =
        || Halt::Wait(Reason::Placing.because(format!("it holds the room of Reservation {short} on its target")));
    let resources = wanted
        .iter()
        .map(|(name, amount)| (name.to_owned(), json!(Resources::format(name, amount))))
        .collect();
    let Some(stand_in) = cache.reservations.get(&name) else {
        let spec = ReservationSpec {
            resources,
            node_selector: [(names::store_label(store).as_str(), "true")].into_iter().collect(),
            tolerations: original.spec.tolerations.clone(),
            spread_group: if original.status.node == object.status.node {
                String::new()
            } else {
                original.spec.spread_group.clone()
            },
            // No pod has this label.
            pod_selector: objects::selector(names::STANDS_IN_ON, "nothing"),
            ..ReservationSpec::default()
        };
        let metadata = ObjectMeta {
            annotations: objects::map([(names::STANDS_IN_ON, store.as_str())]),
            owner_references: Some(vec![objects::controlled_by(&object.meta)]),
            ..Default::default()
        };
        plan.create(Kind::Reservation, &name, BerthObject::new(metadata, spec));
        return Err(holding());
    };
    if stand_in.spec.resources != resources {
        plan.patch(
            &stand_in.meta,
            json!({"spec": {"resources": difference(&json!(stand_in.spec.resources), &json!(resources))}}),
        );
    }
    let ready = Condition::ready(&stand_in.status.conditions);
    let is_held =
        stand_in.status.store.as_ref() == Some(store) && wanted.saturating_sub(&stand_in.status.held).is_empty();
    let trouble = ready.and_then(|it| Some(Reason::parse(&it.reason)?.because(&it.message)));
    let Some(trouble) = trouble.filter(|it| !it.reason.is_ready() && !it.reason.is_brief()) else {
        return if is_held { Ok(()) } else { Err(holding()) };
    };
    let trouble = trouble.after(format!(
        "the room of Reservation {short} is held twice meanwhile, and on its target"
    ));
    let is_for_another_node = stand_in.status.node.is_none() && trouble.reason != Reason::QuotaExceeded;
    if is_for_another_node && plan.due(PATIENCE.after(stand_in.meta.created)) {
        return Err(Halt::ChooseAgain(trouble));
    }
    Err(Halt::Wait(trouble))
}

pub fn remove_all(cache: &Cache, object: &Move, plan: &mut Plan) {
    let all = object
        .status
        .reservations
        .iter()
        .filter_map(|moved| cache.reservations.get(name_of(object, &moved.name)));
    all.for_each(|stand_in| plan.delete(&stand_in.meta));
}

/// Puts a Reservation that is on one store on another, and on its node. Returns whether it was there to be switched.
fn switch(cache: &Cache, name: &Name, from: &StoreId, to: &StoreId, plan: &mut Plan) -> bool {
    let Some(found) = cache
        .reservations
        .get(name)
        .filter(|it| it.status.store.as_ref() == Some(from))
    else {
        return false;
    };
    let mut status = ReservationStatus {
        store: Some(to.clone()),
        ..found.status.clone()
    };
    let node = cache
        .stores
        .get(to.as_str())
        .and_then(|store| cache.nodes.get(&store.status.node));
    if let Some(node) = node.filter(|node| status.node.as_deref() != Some(node.meta.name.as_str())) {
        reservation::settle(&mut status, node, plan.now);
    }
    plan.allocate(&found.meta, Some(from));
    plan.allocate(&found.meta, Some(to));
    plan.steps.push(Write::patch_status(
        &found.meta,
        difference(&json!(found.status), &json!(status)),
    ));
    true
}

/// Has each Reservation change places with its stand-in. Returns whether all have.
pub fn hand_over(cache: &Cache, object: &Move, plan: &mut Plan) -> bool {
    let mut have_arrived = true;
    for MovedReservation { name, from, store } in &object.status.reservations {
        have_arrived &= !switch(cache, &object.meta.name.sibling(name), from, store, plan);
        have_arrived &= !switch(cache, &name_of(object, name), store, from, plan);
    }
    have_arrived
}

/// Puts each Reservation where it was, and lets the stand-ins go.
pub fn take_back(cache: &Cache, object: &Move, plan: &mut Plan) {
    for MovedReservation { name, from, store } in &object.status.reservations {
        switch(cache, &object.meta.name.sibling(name), store, from, plan);
    }
    remove_all(cache, object, plan);
}
