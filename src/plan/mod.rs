//! Every decision, as a pure function of the world and the time. Nothing here does I/O.

mod anchor;
mod claim;
pub mod disk;
pub mod guard;
pub mod handover;
mod holder;
mod installation;
mod intruders;
pub mod ledger;
pub mod mutation;
mod node;
mod placement;
mod preemption;
mod pv;
mod quota;
pub mod request;
mod reservation;
pub mod retention;
mod room;
pub mod selectors;
pub mod source;
pub mod spelling;
mod status;
pub mod store;
pub mod supply;
pub mod survey;
#[cfg(test)]
mod tests;
mod tier;
pub mod volume;
mod write;

pub use status::Verdict;
pub use write::{Plan, Write, difference};

use crate::api::names;
use crate::world::{Key, Kind, Pod, Role, World};

/// Whether the controller has a decision for this object.
pub fn concerns(world: &World, (kind, name): &Key) -> bool {
    match kind {
        Kind::Reservation | Kind::Volume | Kind::Store | Kind::Data | Kind::Claim | Kind::Node | Kind::Capacity => true,
        Kind::Pv => world.pvs.get(name).is_some_and(|pv| pv.data.is_some()),
        Kind::Pod => world
            .pods
            .get(name)
            .is_some_and(|pod| pod.role != Role::Stranger || pod.is_gated() || pod.unschedulable.is_some()),
        Kind::Crd => name.as_str() == names::DATA_CRD,
        _ => false,
    }
}

/// What the controller should do about one object.
pub fn decide(world: &World, key: &Key, plan: &mut Plan) {
    let name = &key.1;
    plan.put_off_since = world.memory.put_off.get(key).copied().unwrap_or(plan.now);
    match key.0 {
        Kind::Reservation => world.reservations.get(name).map(|it| reservation::decide(world, it, plan)),
        Kind::Volume => world.volumes.get(name).map(|it| volume::decide(world, it, plan)),
        Kind::Claim => world.claims.get(name).map(|it| claim::decide(world, it, plan)),
        Kind::Data => world.data.get(name).map(|it| retention::decide(world, it, plan)),
        Kind::Pv => world.pvs.get(name).map(|it| pv::decide(world, it, plan)),
        Kind::Store => world.stores.get(name).map(|it| store::decide(world, it, plan)),
        Kind::Capacity => world.capacities.get(name).map(|it| store::decide_capacity(world, &it.meta, plan)),
        Kind::Crd => world.crds.get(name).map(|_| installation::decide(world, plan)),
        Kind::Pod => world.pods.get(name).map(|pod| decide_pod(world, pod, plan)),
        Kind::Node => {
            node::decide(world, name.as_str(), plan);
            None
        }
        _ => None,
    };
}

fn decide_pod(world: &World, pod: &Pod, plan: &mut Plan) {
    match &pod.role {
        Role::Holder(reservation) => return holder::decide(world, pod, reservation, plan),
        Role::Tier(_) => tier::decide(world, pod, plan),
        Role::Declared(_) | Role::Stranger => {
            tier::drop_former_slots(world, pod, plan);
            handover::decide_outsider(world, pod, plan);
        }
    }
    // Any write above may change what the pod waits for.
    if plan.is_empty() {
        preemption::decide(world, pod, plan);
    }
}
