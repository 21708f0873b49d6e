//! Takes held room back from the pods that got into it past the guard.

use super::ledger::NodeLedger;
use super::{Plan, Write};
use crate::model::Resources;
use crate::world::{By, Node, Pod, Role, World};

/// What a node lacks of the room that no holder covers.
pub fn shortfall(ledger: &NodeLedger) -> Resources {
    let uncovered = &ledger.idle() - &ledger.places.iter().map(|place| &place.covered).sum();
    (&ledger.committed() - &ledger.allocatable).min(&uncovered)
}

pub fn take_back(world: &World, node: &Node, plan: &mut Plan) {
    if !world.settings.evict_intruders || world.reservations.count(By::Node, node.meta.name.as_str()) == 0 {
        return;
    }
    let mut present = NodeLedger::empty(world, node).guarded();
    let mut pods: Vec<&Pod> = world.pods.by(By::Node, node.meta.name.as_str()).filter(|pod| pod.is_active()).collect();
    pods.iter().for_each(|pod| present.add(pod));
    let short = shortfall(&present);
    if short.is_empty() {
        return;
    }
    // Replays the arrivals. A pod that the guard let in fitted beside all that came before it, so it fits here too,
    // and no record of the guard's answers has to outlive a leader.
    let admitted = |pod: &Pod| {
        world
            .memory
            .admitted
            .get(&pod.meta.name)
            .is_some_and(|(uid, asked)| *uid == pod.meta.uid && (&pod.requests - asked).is_empty())
    };
    pods.sort_by_key(|pod| (pod.arrived, !admitted(pod), pod.meta.created));
    let mut replay = NodeLedger::empty(world, node);
    let mut intruders: Vec<(&Pod, Resources)> = Vec::new();
    for pod in pods {
        let mut then = replay.clone();
        for place in &mut then.places {
            let status = &place.reservation.status;
            if status.guarded_since.is_some_and(|since| since.as_second() <= pod.arrived.as_second()) {
                then.allocatable = then.allocatable.max(&status.node_allocatable);
            } else {
                place.held = Resources::default();
            }
        }
        let took = then.missing_for(|then| then.add(pod)).min(&then.idle()).min(&short);
        if took.is_empty() || admitted(pod) || !may_evict(world, pod) {
            replay.add(pod);
            continue;
        }
        intruders.push((pod, took));
    }
    // A refused eviction ends the plan, so those that a budget has refused go last, and take turns.
    intruders.sort_by_key(|(pod, _)| world.memory.protected.get(&pod.meta.name));
    for (pod, took) in intruders {
        let message = format!(
            "it took {took} that a Reservation holds on node {}, without passing Berth's guard",
            node.meta.name
        );
        plan.evict(Write::evict(&pod.meta), &pod.meta, "RoomTakenBack", &message);
    }
}

fn may_evict(world: &World, pod: &Pod) -> bool {
    let comes_right_back = pod.meta.controller.as_ref().is_some_and(|it| it.kind == "DaemonSet" || it.kind == "Node");
    let holder = matches!(pod.role, Role::Holder(_)) && pod.meta.name.namespace() == world.settings.namespace;
    !comes_right_back
        && !holder
        && pod.priority <= world.settings.priority
        && !world.settings.is_exempt(pod.meta.name.namespace())
}
