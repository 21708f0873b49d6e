//! A Move's stand-ins. At the cutover each changes places with its Reservation, so that there is room to go back to until
//! the Move is over.

use crate::api::{Condition, MovedReservation, Reason, names};
use crate::cache::{Cache, Move, Name};
use crate::controller::replace::Halt;
use crate::controller::replace::reservations::{self, switch};
use crate::domain::moves::group::Group;
use crate::runtime::Plan;
use crate::types::{Delay, digest};

/// How long a stand-in may look for its room before the Move chooses its target again.
const PATIENCE: Delay = Delay::Seconds(60);

fn name_of(object: &Move, reservation: &str) -> Name {
    let attempt = object.status.attempts.unwrap_or(0).to_string();
    object.meta.name.sibling(&format!(
        "move-{}",
        digest(&[&object.meta.uid, &attempt, reservation], 16)
    ))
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
    let changes_node = original.status.node != object.status.node;
    let wanted = reservations::to_hold(cache, group, original, changes_node);
    if wanted.is_empty() {
        return Ok(());
    }
    let holding =
        || Halt::Wait(Reason::Placing.because(format!("it holds the room of Reservation {short} on its target")));
    let mut spec = reservations::spec_of_stand_in(original, store, &wanted);
    if changes_node {
        spec.spread_group.clone_from(&original.spec.spread_group);
    }
    let annotations = [(names::STANDS_IN_ON, store.as_str())];
    let stand_in = reservations::keep_stand_in(cache, &name, &object.meta, &annotations, spec, plan);
    let stand_in = stand_in.ok_or_else(holding)?;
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

/// Has each Reservation change places with its stand-in. Returns whether all have.
pub fn hand_over(cache: &Cache, object: &Move, plan: &mut Plan) -> bool {
    let mut have_arrived = reservations::switch_all(cache, &object.meta, &object.status.reservations, plan);
    for MovedReservation { name, from, store } in &object.status.reservations {
        have_arrived &= !switch(cache, &name_of(object, name), store, from, plan);
    }
    have_arrived
}

/// Puts each Reservation where it was, and lets the stand-ins go.
pub fn take_back(cache: &Cache, object: &Move, plan: &mut Plan) {
    reservations::switch_back(cache, &object.meta, &object.status.reservations, plan);
    remove_all(cache, object, plan);
}
