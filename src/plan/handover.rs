//! Lets a Reservation's waiting pods in, or lets them go elsewhere.

use super::anchor::Anchor;
use super::ledger::{self, NodeLedger};
use super::request::Request;
use super::source::{self, Source};
use super::{Plan, Verdict, Write, selectors, store};
use crate::api::{Reason, names};
use crate::model::{Resources, Span};
use crate::world::{Pod, Reservation, World};
use serde_json::{Value, json};

pub fn has_local_data(world: &World, pod: &Pod) -> bool {
    let has_data = |claim: &String| {
        let request = Request::named(world, &pod.meta.name.sibling(claim)).and_then(Result::ok);
        request.is_some_and(|request| source::find(world, &request).data().is_some())
    };
    world.pvs_of(pod).any(|pv| pv.local) || pod.claims.iter().any(has_data)
}

/// Why the node cannot take a pod, room apart. Neither a gate nor a pin can be put back, so this is asked first.
pub fn obstacle(world: &World, pod: &Pod, anchor: Anchor) -> Result<(), Verdict> {
    let (node, name) = (anchor.node, &anchor.node.meta.name);
    let Some(wants) = &pod.constraints else { return Ok(()) };
    if anchor.store.is_some_and(|store| node.meta.label(&names::store_label(&store.id)).is_none()) {
        return Err(Reason::NodeUnavailable.because(format!("node {name} does not have its store's label yet")));
    }
    if let Some(why) = selectors::closed_to(node, &wants.tolerations) {
        return Err(Reason::NodeUnavailable.because(why));
    }
    if !wants.select(node) {
        return Err(Reason::WrongNode
            .because(format!("its Reservation is on node {name}, which its nodeSelector or affinity rules out")));
    }
    if let Some(pv) =
        world.pvs_of(pod).find(|pv| pv.affinity.as_ref().is_some_and(|it| !selectors::selects_node(it, node)))
    {
        return Err(Reason::WrongNode
            .because(format!("its Reservation is on node {name}, but its volume {} is not", pv.meta.name)));
    }
    if let Some(claim) = pod
        .claims
        .iter()
        .find(|claim| world.claims.get(pod.meta.name.sibling(claim)).is_none_or(|it| it.meta.deleted.is_some()))
    {
        return Err(Reason::ClaimMissing.because(format!("its claim {claim} does not exist yet, or is being deleted")));
    }
    for request in pod.claims.iter().filter_map(|claim| Request::named(world, &pod.meta.name.sibling(claim))?.ok()) {
        let mut stores = store::on_node(world, name.as_str());
        let possible = match source::find(world, &request) {
            Source::Fresh { .. } => request.allows(node) && stores.any(|store| request.takes(store)),
            other => other
                .data()
                .and_then(|data| world.stores.get(data.terms().store.as_str()))
                .is_none_or(|it| it.status.node == name.as_str()),
        };
        if !possible {
            let claim = request.name().name();
            return Err(Reason::WrongNode
                .because(format!("its Reservation is on node {name}, where its volume {claim} cannot be")));
        }
    }
    match pod.gates.iter().find(|gate| *gate != names::GATE) {
        Some(gate) => Err(Reason::OtherGates.because(format!("it also waits at the scheduling gate {gate}"))),
        None => Ok(()),
    }
}

/// The waiting pods, sorted into those that come in now and those that cannot.
#[derive(Default)]
pub struct Queue<'w> {
    pub admitted: Vec<&'w Pod>,
    pub waiting: Vec<(&'w Pod, Verdict)>,
}

impl<'w> Queue<'w> {
    fn pending(world: &'w World, reservation: &'w Reservation) -> Vec<&'w Pod> {
        let mut pods: Vec<&Pod> =
            ledger::members(world, reservation).filter(|pod| pod.is_active() && pod.node.is_none()).collect();
        pods.sort_by_key(|pod| (pod.is_gated(), pod.meta.created));
        pods
    }

    pub fn blocked(world: &'w World, reservation: &'w Reservation, verdict: &Verdict) -> Self {
        let verdict = verdict.reason.because(format!(
            "Reservation {} is not Ready: {}",
            reservation.meta.name.name(),
            verdict.message
        ));
        Self {
            admitted: Vec::new(),
            waiting: Self::pending(world, reservation).into_iter().map(|pod| (pod, verdict.clone())).collect(),
        }
    }

    /// A pod that needs more than is unused takes the rest from the node's free room.
    pub fn at(world: &'w World, reservation: &'w Reservation, anchor: Anchor<'w>, ledger: &NodeLedger<'w>) -> Self {
        let (mut queue, mut ledger) = (Self::default(), ledger.clone());
        for pod in Self::pending(world, reservation) {
            let mut with = ledger.clone();
            let missing = with.missing_for(|with| with.add(pod));
            let lacks = || {
                Reason::NoRoom.because(format!(
                    "Reservation {} and node {} together lack {missing}",
                    reservation.meta.name.name(),
                    anchor.node.meta.name
                ))
            };
            match obstacle(world, pod, anchor).and_then(|()| if missing.is_empty() { Ok(()) } else { Err(lacks()) }) {
                Ok(()) => {
                    ledger = with;
                    queue.admitted.push(pod);
                }
                Err(verdict) => queue.waiting.push((pod, verdict)),
            }
        }
        queue
    }

    pub fn incoming(&self) -> Resources {
        self.admitted.iter().map(|pod| &pod.requests).sum()
    }

    /// A nominee covers its room in the scheduler's eyes from before the holder goes until it is bound. A nomination
    /// that the scheduler has cleared is made again.
    pub fn nominate(&self, node: &str, plan: &mut Plan) {
        let unnamed = self.admitted.iter().filter(|pod| pod.nominated.as_deref() != Some(node));
        plan.steps.extend(unnamed.map(|pod| Write::patch_status(&pod.meta, json!({"nominatedNodeName": node}))));
    }

    /// Pins by the store's label where there is one, so that a pod that still waits follows a rename.
    pub fn let_in(&self, anchor: Anchor, plan: &mut Plan) {
        let hostname = anchor.node.meta.label(names::HOSTNAME).unwrap_or(anchor.node.meta.name.as_str());
        let (key, value) = match anchor.store {
            Some(store) => (names::store_label(&store.id), "true"),
            None => (names::HOSTNAME.to_owned(), hostname),
        };
        for pod in &self.admitted {
            if pod.is_gated() {
                let mut patch = ungating(pod);
                patch["spec"]["nodeSelector"] = json!({&key: value});
                patch["metadata"]["annotations"][names::PINNED_AT] = json!(plan.now);
                if pod.constraints.as_ref().is_none_or(|wants| wants.selector.get(&key).is_none()) {
                    patch["metadata"]["annotations"][names::PIN] = json!(key);
                }
                plan.patch(&pod.meta, patch);
            } else {
                plan.tell_wait(&pod.meta, None);
            }
        }
    }

    /// The pods that have waited out the fallback time, and could run elsewhere.
    pub fn overdue(&self, world: &World, after: Span, plan: &mut Plan) -> Vec<&'w Pod> {
        let held_up =
            |verdict: &Verdict| !matches!(verdict.reason, Reason::OtherGates | Reason::ClaimMissing | Reason::Placing);
        let waiting = self.waiting.iter().filter(|(_, verdict)| held_up(verdict)).map(|(pod, _)| *pod);
        let since = |pod: &Pod| {
            if pod.is_gated() {
                Some(pod.meta.created)
            } else {
                pod.pinned_at().filter(|_| pod.meta.controller.is_some())
            }
        };
        let stuck = waiting.chain(self.admitted.iter().copied().filter(|pod| !pod.is_gated()));
        stuck
            .filter(|pod| plan.due(since(pod).and_then(|since| after.after(since))) && !has_local_data(world, pod))
            .collect()
    }

    pub fn tell(&self, leaving: &[&Pod], plan: &mut Plan) {
        for (pod, verdict) in
            self.waiting.iter().filter(|(pod, _)| !leaving.iter().any(|other| other.meta.name == pod.meta.name))
        {
            if pod.pinned_at().is_some() && verdict.reason == Reason::WrongNode {
                let_go(pod, plan);
            }
            if pod.is_gated() || pod.pinned_at().is_some() {
                plan.tell_wait(&pod.meta, Some(verdict));
            }
        }
    }
}

fn ungating(pod: &Pod) -> Value {
    let others: Vec<Value> =
        pod.gates.iter().filter(|gate| *gate != names::GATE).map(|gate| json!({"name": gate})).collect();
    json!({"metadata": {"annotations": {names::WAITING: null}}, "spec": {"schedulingGates": others}})
}

/// Frees a waiting pod to run on any node. A pin cannot be undone, so a pinned pod goes, if something will make it again.
pub fn let_go(pod: &Pod, plan: &mut Plan) {
    if pod.is_gated() {
        plan.patch(&pod.meta, ungating(pod));
    } else if pod.node.is_none() && pod.pinned_at().is_some() && pod.meta.controller.is_some() {
        plan.delete(&pod.meta);
    }
}

/// A gated pod that no Reservation looks after.
pub fn decide_outsider(world: &World, pod: &Pod, plan: &mut Plan) {
    if !pod.is_gated() || !pod.is_active() {
        return;
    }
    let Some(name) = pod.reservation() else { return let_go(pod, plan) };
    let short = name.name();
    let verdict = match world.reservations.get(&name) {
        None => Reason::ReservationMissing
            .because(format!("there is no Reservation {short} in this namespace; apply it, or remove the pod's label")),
        Some(reservation) if ledger::is_member(pod, reservation) => return,
        Some(reservation) => Reason::NotSelected.because(match reservation.instance() {
            Some(instance) => format!("Reservation {short} is for {instance} alone"),
            None => format!("the podSelector of Reservation {short} does not match this pod"),
        }),
    };
    plan.tell_wait(&pod.meta, Some(&verdict));
}
