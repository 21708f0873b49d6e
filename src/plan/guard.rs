//! Whether a pod may be bound to a node, resized on it, or preempted from it.

use super::holder;
use super::ledger::{self, NodeLedger, Place};
use crate::model::{Resources, Span};
use crate::world::{By, Kind, Name, Node, Pod, World};
use jiff::Timestamp;

/// How long an allowed binding counts if it never shows up. It outlasts the API server's admission timeouts.
const PROMISE: Span = Span::Seconds(10);
/// How old the view may be on which a scheduler chose a victim. Kubernetes' times are cut to whole seconds.
const HANDOVER: Span = Span::Seconds(3);

#[derive(Debug, PartialEq)]
pub enum Ruling {
    Allow,
    Refuse(String),
    /// The scheduler knows something that the cache does not. Refuse only if the cache fails to catch up.
    Unsure(String),
}

/// Rules on a binding, and counts it from now on if it is allowed.
pub fn admit(world: &mut World, name: &Name, uid: Option<&str>, node: &str, dry_run: bool, now: Timestamp) -> Ruling {
    let ruling = judge(world, name, uid, node, now);
    if let Some(pod) = world.pods.get(name).filter(|_| ruling == Ruling::Allow && !dry_run) {
        let (uid, requests) = (pod.meta.uid.clone(), pod.requests.clone());
        count(world, name, uid, requests, node, now);
    }
    ruling
}

/// The same for a resize. The kubelet would defer one that needs held room, and then grant it in the moment of a handover.
pub fn admit_resize(world: &mut World, resized: &Pod, dry_run: bool, now: Timestamp) -> Ruling {
    let name = &resized.meta.name;
    let Some(node) = resized.node.as_ref().and_then(|node| world.nodes.get(node)) else { return Ruling::Allow };
    let Some(old) = world.pods.get(name).filter(|old| old.meta.uid == resized.meta.uid) else { return Ruling::Allow };
    if !world.settings.is_exempt(name.namespace()) && old.priority <= world.settings.priority {
        let mut ledger = NodeLedger::of(world, node, Some(name), now).guarded();
        ledger.add(old);
        let missing = ledger.missing_for(|ledger| {
            ledger.remove(old);
            ledger.add(resized);
        });
        // A pod's own Reservation is no other's loss.
        let others = ledger.places.iter().filter(|place| !ledger::is_member(old, place.reservation));
        let missing = missing.min(&others.map(|place| &place.held).sum());
        if !missing.is_empty() {
            return Ruling::Unsure(refusal(node, &missing));
        }
    }
    if !dry_run {
        let node = node.meta.name.clone();
        count(world, name, resized.meta.uid.clone(), resized.requests.clone(), node.as_str(), now);
    }
    Ruling::Allow
}

fn count(world: &mut World, pod: &Name, uid: String, requests: Resources, node: &str, now: Timestamp) {
    let until = PROMISE.after(now).unwrap_or(now);
    if world.reservations.count(By::Node, node) > 0 {
        world.memory.admitted.insert(pod.clone(), (uid.clone(), requests.clone()));
    }
    if world.nodes.get(node).is_some() {
        world.memory.promised.get_mut(node).into_iter().for_each(|all| all.retain(|_, promise| promise.until > now));
        world.memory.promise(node, &(Kind::Pod, pod.clone()), &uid, requests, until);
        world.memory.promises_end = until;
    }
}

fn refusal(node: &Node, missing: &Resources) -> String {
    format!("node {} holds this room for a Berth Reservation: the pod lacks {missing}", node.meta.name)
}

fn judge(world: &World, name: &Name, uid: Option<&str>, node: &str, now: Timestamp) -> Ruling {
    let promised =
        world.memory.promised.get(node).is_some_and(|all| all.keys().any(|(kind, _)| *kind == Kind::Reservation));
    let reserved = promised || world.reservations.count(By::Node, node) > 0;
    let Some(node) = world.nodes.get(node).filter(|_| reserved && !world.settings.is_exempt(name.namespace())) else {
        return Ruling::Allow;
    };
    let Some(pod) = world.pods.get(name).filter(|pod| uid.is_none_or(|uid| uid == pod.meta.uid)) else {
        return Ruling::Unsure("Berth has not seen this pod yet; the scheduler tries again".into());
    };
    if pod.priority > world.settings.priority {
        return Ruling::Allow;
    }
    let mut ledger = NodeLedger::of(world, node, Some(name), now).guarded();
    let missing = ledger.missing_for(|ledger| ledger.add(pod));
    // Where no held room is at stake, the scheduler's own count is the better one. Room that an owner seems to use is at
    // stake too: the scheduler may have heard of the owner's exit first.
    let missing = if promised { missing } else { missing.min(&ledger.places.iter().map(|place| &place.held).sum()) };
    if missing.is_empty() {
        return Ruling::Allow;
    }
    let message = refusal(node, &missing);
    let explained = (&ledger.physical - &ledger.allocatable).min(&missing).is_empty();
    if explained { Ruling::Refuse(message) } else { Ruling::Unsure(message) }
}

/// Rules on a scheduler's wish to preempt a pod.
///
/// Between an owner's exit and the arrival of its holder or successor, a scheduler sees held room as free. It could
/// kill a pod for a rival that fits only with that room, and that the guard would then refuse. So preemption on a node
/// waits until its held room has been covered for a moment. The scheduler tries again, and then sees the room as taken.
pub fn admit_preemption(world: &World, victim: &Name, now: Timestamp) -> Result<(), String> {
    let Some(pod) = world.pods.get(victim).filter(|_| !world.settings.is_exempt(victim.namespace())) else {
        return Ok(());
    };
    let waits_for_volume =
        || pod.claims.iter().any(|claim| world.claims.get(victim.sibling(claim)).is_some_and(|it| !it.bound));
    if pod.node.is_none() && !waits_for_volume() && world.reservations.all().next().is_some() {
        return Err("its binding is under way, and Berth's guard may yet refuse it".into());
    }
    let Some(node) = pod.node.as_ref().and_then(|node| world.nodes.get(node)) else { return Ok(()) };
    let recent = |time: Timestamp| HANDOVER.after(time).is_some_and(|end| now < end);
    let changing = |place: &Place| {
        let pods: Vec<&Pod> =
            ledger::members(world, place.reservation).chain(holder::of(world, place.reservation)).collect();
        let nominees =
            pods.iter().filter(|pod| pod.node.is_none() && pod.nominated.as_deref() == Some(node.meta.name.as_str()));
        let covered = &(&place.used + &place.covered) + &nominees.map(|pod| &pod.requests).sum();
        !(&place.held - &covered).is_empty()
            || pods.iter().any(|pod| recent(if pod.node.is_some() { pod.arrived } else { pod.meta.created }))
    };
    let ledger = NodeLedger::of(world, node, None, now).guarded();
    if ledger.places.iter().any(|place| !place.held.is_empty() && changing(place)) {
        return Err(format!(
            "a Berth Reservation on node {} is changing hands, so its room only looks free",
            node.meta.name
        ));
    }
    Ok(())
}
