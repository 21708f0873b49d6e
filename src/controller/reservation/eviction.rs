//! Takes held room back from the pods that got into it past the guard.

use crate::api::EventReason;
use crate::cache::{By, Cache, Node, Pod, ReservationUse};
use crate::domain::ledger::NodeLedger;
use crate::domain::workloads;
use crate::runtime::{Plan, Write};
use crate::types::Resources;

/// What a node lacks of the room that no holder covers.
pub fn shortfall(ledger: &NodeLedger) -> Resources {
    let uncovered = ledger
        .idle()
        .saturating_sub(&ledger.shares.iter().map(|share| &share.covered).sum());
    ledger.committed().saturating_sub(&ledger.allocatable).min(&uncovered)
}

/// Whether a disruption budget has refused a pod's eviction.
pub fn is_protected(cache: &Cache, pod: &Pod) -> bool {
    cache.assumed.protected.contains_key(&pod.meta.name)
}

/// A pod, and the held room that it took.
struct Intruder<'c> {
    pod: &'c Pod,
    took: Resources,
}

pub fn evict_intruders(cache: &Cache, node: &Node, plan: &mut Plan) {
    if !cache.settings.evict_intruders {
        return;
    }
    let mut intruders = find_intruders(cache, node);
    // A refused eviction ends the plan, so those that a budget has refused go last, and take turns.
    intruders.sort_by_key(|intruder| cache.assumed.protected.get(&intruder.pod.meta.name));
    for Intruder { pod, took } in intruders {
        let message = format!(
            "it took {took} that a Reservation holds on node {}, without passing Berth's guard",
            node.meta.name
        );
        plan.evict(Write::evict(&pod.meta), &pod.meta, EventReason::RoomTakenBack, &message);
    }
}

/// Replays the pods' arrivals. A pod that the guard let in fitted beside all that came before it, so it fits here too,
/// and no record of the guard's answers has to outlive a leader.
fn find_intruders<'c>(cache: &'c Cache, node: &Node) -> Vec<Intruder<'c>> {
    let name = node.meta.name.as_str();
    if cache.reservations.count(By::Node, name) == 0 {
        return Vec::new();
    }
    let mut pods: Vec<&Pod> = cache.pods.by(By::Node, name).filter(|pod| pod.is_active()).collect();
    let mut present = NodeLedger::empty(cache, node).guarded();
    for pod in &pods {
        present.add(pod);
    }
    let short = shortfall(&present);
    if short.is_empty() {
        return Vec::new();
    }
    pods.sort_by_key(|pod| (pod.arrived, !was_admitted(cache, pod), pod.meta.created));
    let mut replay = NodeLedger::empty(cache, node);
    let mut intruders = Vec::new();
    for pod in pods {
        let took = taken_on_arrival(replay.clone(), pod).min(&short);
        if took.is_empty() || was_admitted(cache, pod) || !may_evict(cache, pod) {
            replay.add(pod);
        } else {
            intruders.push(Intruder { pod, took });
        }
    }
    intruders
}

/// Whether this leader's guard let the pod in, with the requests that it has now.
fn was_admitted(cache: &Cache, pod: &Pod) -> bool {
    let admitted = cache.assumed.admitted.get(&pod.meta.name);
    admitted.is_some_and(|(uid, asked)| *uid == pod.meta.uid && pod.requests.saturating_sub(asked).is_empty())
}

/// The room that a pod took from Reservations that were guarded when it came. `ledger` has the pods before it.
fn taken_on_arrival(mut ledger: NodeLedger, pod: &Pod) -> Resources {
    for share in &mut ledger.shares {
        let status = &share.reservation.status;
        if status
            .guarded_since
            .is_some_and(|since| since.as_second() <= pod.arrived.as_second())
        {
            ledger.allocatable = ledger.allocatable.max(&status.node_allocatable);
        } else {
            share.held = Resources::default();
        }
    }
    ledger.missing_for(|ledger| ledger.add(pod)).min(&ledger.idle())
}

fn may_evict(cache: &Cache, pod: &Pod) -> bool {
    let is_controlled_by = |kind: &str| workloads::controller(&pod.meta, kind).is_some();
    let comes_right_back = is_controlled_by("DaemonSet") || is_controlled_by("Node");
    let holder = matches!(pod.role, ReservationUse::Holder(_)) && pod.meta.name.namespace() == cache.settings.namespace;
    !comes_right_back
        && !holder
        && pod.priority <= cache.settings.priority
        && !cache.settings.is_exempt(pod.meta.name.namespace())
}
