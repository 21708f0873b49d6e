//! Standbys, and what becomes of a volume whose node is lost or drained. It runs in the reconcile of each StoredVolume,
//! once `volume::gc` has nothing to do.
//!
//! Reads: the volume with all that must run on its node, their policies and standbys, and the nodes and stores.
//! Writes: standbys and their stand-ins, the pairings, how each standby stands, and the Restores and Moves that promote them.
//! Keeps true: a standby is given other data or erased only when what it follows has been seen whole, or was erased.

pub mod drain_lock;
mod node_loss;
mod pairing;
mod replicas;
mod retire;
mod spread;
mod status;

use crate::api::{OnNodeLoss, Phase, StandbyStatus};
use crate::cache::{Cache, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::request::Request;
use crate::domain::standby::policy::Policy;
use crate::domain::{replacements, standby};
use crate::runtime::status::{MESSAGE_DEBOUNCE, STATUS_DEBOUNCE};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::Role;

pub use retire::reconcile_stand_in;

pub fn reconcile(cache: &Cache, data: &StoredVolume, plan: &mut Plan) {
    if data.is_standby() {
        return retire::reconcile(cache, data, plan);
    }
    let has_owner = matches!(data.status.phase, Phase::Live | Phase::Lost) && *data.role() == Role::Volume;
    let request = Request::named(cache, &data.owner_name()).filter(|_| has_owner && data.status.disk.is_some());
    let Some(Ok(request)) = request else { return };
    if request.owner.uid != data.attributes().owner.uid {
        return;
    }
    let asks_nothing = |policy: &Policy| policy.standby.is_none() && policy.on_node_loss == OnNodeLoss::Wait;
    if Policy::of(cache, &request).is_ok_and(|it| asks_nothing(&it)) && data.status.pairing.is_none() {
        return report(data, None, plan);
    }
    match look_after(cache, data, plan) {
        Ok(Outcome::Stands(status)) => report(data, status, plan),
        Ok(Outcome::IsBeingReplaced) => {}
        Err(why) => report(data, Some(status::of_trouble(cache, data, &why)), plan),
    }
}

enum Outcome {
    Stands(Option<StandbyStatus>),
    IsBeingReplaced,
}

fn look_after(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> Result<Outcome, ReadyCondition> {
    let group = match standby::group(cache, data) {
        // Its volumes and its Reservation do not all change nodes at one instant.
        Err(_) if replacements::of_claim(cache, &data.owner_name()).next().is_some() => {
            return Ok(Outcome::IsBeingReplaced);
        }
        other => other?,
    };
    let policy = Policy::of_all(cache, group.volumes.iter().map(|volume| &volume.request))?;
    // Each of them decides the same, and one writes it.
    let mut others_plan = Plan::new(plan.now);
    let shared_plan = if leads(cache, &group, data) {
        &mut *plan
    } else {
        &mut others_plan
    };
    let lost = node_loss::respond(cache, &group, &policy, shared_plan);
    if is_being_replaced(cache, &group) {
        return Ok(Outcome::IsBeingReplaced);
    }
    let Some(wanted) = &policy.standby else {
        plan.edit(data, |_, status| (status.pairing, status.leased) = (None, false));
        return Ok(Outcome::Stands(lost.err().map(|why| status::of_wait(&why))));
    };
    lost?;
    if let Some(standby) = standby::of(cache, data) {
        spread::keep_apart(cache, group.node, &standby.status.node, shared_plan);
    }
    let trouble = pairing::keep(cache, &group, wanted, policy.node_loss_after, shared_plan).err();
    Ok(Outcome::Stands(Some(status::of(cache, data, trouble))))
}

/// The first by name of those that ask for anything.
fn leads(cache: &Cache, group: &Group, data: &StoredVolume) -> bool {
    let asks = |request: &Request| {
        Policy::of(cache, request).is_ok_and(|it| it.standby.is_some() || it.on_node_loss != OnNodeLoss::Wait)
    };
    let asking = group.volumes.iter().filter(|volume| asks(&volume.request));
    let first = asking.min_by_key(|volume| volume.request.name());
    first.is_some_and(|first| first.data.id == data.id)
}

/// While a Move or a Restore only copies, which may take days, the standbys go on as ever.
fn is_being_replaced(cache: &Cache, group: &Group) -> bool {
    group.volumes.iter().any(|volume| {
        let standby = volume.data.status.pairing.as_ref().map(|pairing| &pairing.peer);
        let mut requests = replacements::of_claim(cache, volume.request.name());
        requests.any(|(_, status)| status.is_cutting_over() || status.volumes.iter().any(|it| Some(&it.to) == standby))
    })
}

/// Most trouble at a volume's start is over in a moment.
fn report(data: &StoredVolume, new: Option<StandbyStatus>, plan: &mut Plan) {
    let old = data.status.standby.as_deref();
    if old == new.as_ref() {
        return;
    }
    let delay = match old.zip(new.as_ref()) {
        Some((old, new)) if (&old.reason, &old.node, old.lag) == (&new.reason, &new.node, new.lag) => {
            Some(MESSAGE_DEBOUNCE)
        }
        _ if new.as_ref().is_some_and(|new| new.node.is_none()) => Some(STATUS_DEBOUNCE),
        _ => None,
    };
    if delay.is_none_or(|delay| !plan.debounce(delay)) {
        plan.edit(data, |_, status| status.standby = new.map(Box::new));
    }
}
