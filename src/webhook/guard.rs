//! The guard: whether a pod may be bound to a node, or resized on it, given the room that Reservations hold there.

use crate::cache::{By, Cache, Kind, Name, Node, Pod};
use crate::domain::ledger::NodeLedger;
use crate::domain::membership;
use crate::types::{Delay, Resources};
use jiff::Timestamp;

/// How long an allowed binding counts if it never shows up. It outlasts the API server's admission timeouts.
const ASSUMED_FOR: Delay = Delay::Seconds(10);
#[derive(Debug, PartialEq)]
pub enum AdmissionDecision {
    Allow,
    Refuse(String),
    /// The scheduler knows something that the cache does not. Refuse only if the cache fails to catch up.
    Unsure(String),
}

/// Rules on a binding, and counts it from now on if it is allowed.
pub fn admit(
    cache: &mut Cache,
    name: &Name,
    uid: Option<&str>,
    node: &str,
    dry_run: bool,
    now: Timestamp,
) -> AdmissionDecision {
    let decision = judge(cache, name, uid, node, now);
    if decision == AdmissionDecision::Allow
        && !dry_run
        && let Some(pod) = cache.pods.get(name).cloned()
    {
        count(cache, &pod, node, now);
    }
    decision
}

/// The same for a resize. The kubelet would defer one that needs held room, and then grant it in the moment of a handover.
pub fn admit_resize(cache: &mut Cache, resized: &Pod, dry_run: bool, now: Timestamp) -> AdmissionDecision {
    let name = &resized.meta.name;
    let Some(node) = resized.node.as_ref().and_then(|node| cache.nodes.get(node)) else {
        return AdmissionDecision::Allow;
    };
    let Some(old) = cache.pods.get(name).filter(|old| old.meta.uid == resized.meta.uid) else {
        return AdmissionDecision::Allow;
    };
    if !cache.settings.is_exempt(name.namespace()) && old.priority <= cache.settings.priority {
        let mut ledger = NodeLedger::of(cache, node, Some(name), now).guarded();
        ledger.add(old);
        // Its Reservation takes back what it has lent, and the kubelet defers the resize until then.
        ledger.ignore_loans_for(old);
        let missing = ledger.missing_for(|ledger| {
            ledger.remove(old);
            ledger.add(resized);
        });
        // A pod's own Reservation is no other's loss.
        let others = ledger
            .shares
            .iter()
            .filter(|share| !membership::is_member(old, share.reservation));
        let missing = missing.min(&others.map(|share| &share.held).sum());
        if !missing.is_empty() {
            return AdmissionDecision::Unsure(refusal(node, &missing));
        }
    }
    if !dry_run {
        let node = node.meta.name.clone();
        count(cache, resized, node.as_str(), now);
    }
    AdmissionDecision::Allow
}

/// Counts a pod on a node from now on, with the requests that it has here.
fn count(cache: &mut Cache, pod: &Pod, node: &str, now: Timestamp) {
    let until = ASSUMED_FOR.after(now).unwrap_or(now);
    let assumed = &mut cache.assumed;
    if cache.reservations.count(By::Node, node) > 0 {
        let asked = (pod.meta.uid.clone(), pod.requests.clone());
        assumed.admitted.insert(pod.meta.name.clone(), asked);
    }
    if cache.nodes.get(node).is_some() {
        if let Some(all) = assumed.room.get_mut(node) {
            all.retain(|_, assumption| assumption.until > now);
        }
        assumed.assume(node, &pod.meta.key(), &pod.meta.uid, pod.requests.clone(), until);
        assumed.pods_assumed_until = until;
    }
}

fn refusal(node: &Node, missing: &Resources) -> String {
    format!(
        "node {} holds this room for a Berth Reservation: the pod lacks {missing}",
        node.meta.name
    )
}

fn judge(cache: &Cache, name: &Name, uid: Option<&str>, node: &str, now: Timestamp) -> AdmissionDecision {
    let is_assumed = cache
        .assumed
        .room
        .get(node)
        .is_some_and(|all| all.keys().any(|(kind, _)| *kind == Kind::Reservation));
    let reserved = is_assumed || cache.reservations.count(By::Node, node) > 0;
    if !reserved || cache.settings.is_exempt(name.namespace()) {
        return AdmissionDecision::Allow;
    }
    let Some(node) = cache.nodes.get(node) else {
        return AdmissionDecision::Allow;
    };
    let Some(pod) = cache
        .pods
        .get(name)
        .filter(|pod| uid.is_none_or(|uid| uid == pod.meta.uid))
    else {
        return AdmissionDecision::Unsure("Berth has not seen this pod yet; the scheduler tries again".into());
    };
    if pod.priority > cache.settings.priority {
        return AdmissionDecision::Allow;
    }
    let mut ledger = NodeLedger::of(cache, node, Some(name), now).guarded();
    let missing = ledger.missing_for_arrival(pod);
    // Where no held room is at stake, the scheduler's own count is the better one. Room that an owner seems to use is at
    // stake too: the scheduler may have heard of the owner's exit first.
    let missing = if is_assumed {
        missing
    } else {
        missing.min(&ledger.shares.iter().map(|share| &share.held).sum())
    };
    if missing.is_empty() {
        return AdmissionDecision::Allow;
    }
    let message = refusal(node, &missing);
    let explained = ledger
        .physical
        .saturating_sub(&ledger.allocatable)
        .min(&missing)
        .is_empty();
    if explained {
        AdmissionDecision::Refuse(message)
    } else {
        AdmissionDecision::Unsure(message)
    }
}
