//! Takes held room back from the pods that got into it past the guard.

use crate::cache::{By, Cache, Node, Pod, ReservationUse};
use crate::domain::ledger::NodeLedger;
use crate::runtime::{Plan, Write};
use crate::types::Resources;

/// What a node lacks of the room that no holder covers.
pub fn shortfall(ledger: &NodeLedger) -> Resources {
    let uncovered = ledger.idle().saturating_sub(&ledger.shares.iter().map(|share| &share.covered).sum());
    ledger.committed().saturating_sub(&ledger.allocatable).min(&uncovered)
}

pub fn evict_intruders(cache: &Cache, node: &Node, plan: &mut Plan) {
    if !cache.settings.evict_intruders || cache.reservations.count(By::Node, node.meta.name.as_str()) == 0 {
        return;
    }
    let mut present = NodeLedger::empty(cache, node).guarded();
    let mut pods: Vec<&Pod> = cache.pods.by(By::Node, node.meta.name.as_str()).filter(|pod| pod.is_active()).collect();
    pods.iter().for_each(|pod| present.add(pod));
    let short = shortfall(&present);
    if short.is_empty() {
        return;
    }
    // Replays the arrivals. A pod that the guard let in fitted beside all that came before it, so it fits here too,
    // and no record of the guard's answers has to outlive a leader.
    let admitted = |pod: &Pod| {
        cache
            .assumed
            .admitted
            .get(&pod.meta.name)
            .is_some_and(|(uid, asked)| *uid == pod.meta.uid && pod.requests.saturating_sub(asked).is_empty())
    };
    pods.sort_by_key(|pod| (pod.arrived, !admitted(pod), pod.meta.created));
    let mut replay = NodeLedger::empty(cache, node);
    let mut intruders: Vec<(&Pod, Resources)> = Vec::new();
    for pod in pods {
        let mut then = replay.clone();
        for share in &mut then.shares {
            let status = &share.reservation.status;
            if status.guarded_since.is_some_and(|since| since.as_second() <= pod.arrived.as_second()) {
                then.allocatable = then.allocatable.max(&status.node_allocatable);
            } else {
                share.held = Resources::default();
            }
        }
        let took = then.missing_for(|then| then.add(pod)).min(&then.idle()).min(&short);
        if took.is_empty() || admitted(pod) || !may_evict(cache, pod) {
            replay.add(pod);
            continue;
        }
        intruders.push((pod, took));
    }
    // A refused eviction ends the plan, so those that a budget has refused go last, and take turns.
    intruders.sort_by_key(|(pod, _)| cache.assumed.protected.get(&pod.meta.name));
    for (pod, took) in intruders {
        let message = format!(
            "it took {took} that a Reservation holds on node {}, without passing Berth's guard",
            node.meta.name
        );
        plan.evict(Write::evict(&pod.meta), &pod.meta, "RoomTakenBack", &message);
    }
}

fn may_evict(cache: &Cache, pod: &Pod) -> bool {
    let comes_right_back = pod.meta.controller.as_ref().is_some_and(|it| it.kind == "DaemonSet" || it.kind == "Node");
    let holder = matches!(pod.role, ReservationUse::Holder(_)) && pod.meta.name.namespace() == cache.settings.namespace;
    !comes_right_back
        && !holder
        && pod.priority <= cache.settings.priority
        && !cache.settings.is_exempt(pod.meta.name.namespace())
}
