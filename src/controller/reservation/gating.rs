//! Lets a Reservation's waiting pods in, or lets them go elsewhere.

use super::placement::Placement;
use crate::api::{Reason, names};
use crate::cache::{Cache, Pod, Reservation, Store};
use crate::domain::data::lineage;
use crate::domain::ledger::NodeLedger;
use crate::domain::replacements;
use crate::domain::request::Request;
use crate::domain::resolution::{self, Resolution};
use crate::domain::{gate, membership, predicates, store};
use crate::runtime::{Plan, ReadyCondition, Write};
use crate::types::{Delay, Resources};
use serde_json::json;

/// The valid requests for Berth's volumes among a pod's claims.
pub fn requests_of<'c>(cache: &'c Cache, pod: &'c Pod) -> impl Iterator<Item = Request<'c>> {
    let request = |claim: &String| Request::named(cache, &pod.meta.name.sibling(claim))?.ok();
    pod.claims.iter().filter_map(request)
}

fn has_local_data(cache: &Cache, pod: &Pod) -> bool {
    let has_data = |request: Request| resolution::resolve(cache, &request).data().is_some();
    cache.pvs_of(pod).any(|pv| pv.local) || requests_of(cache, pod).any(has_data)
}

/// Sets or clears a pod's nomination, unless it is so already.
pub fn nominate(pod: &Pod, node: Option<&str>, plan: &mut Plan) {
    if pod.nominated.as_deref() != node {
        let status = json!({"nominatedNodeName": node});
        plan.steps.push(Write::patch_status(&pod.meta, status));
    }
}

/// Why the node cannot take a pod, room apart. Neither a gate nor a pin can be put back, so this is asked first.
pub fn obstacle(cache: &Cache, pod: &Pod, placement: Placement) -> Result<(), ReadyCondition> {
    let reservation = pod.reservation();
    let mut requests = reservation
        .iter()
        .flat_map(|name| replacements::of_reservation(cache, name));
    let Some((request, _, moved)) = requests.find(|(_, status, _)| status.is_cutting_over()) else {
        return lasting_obstacle(cache, pod, placement);
    };
    let moving = Reason::Placing.because(format!(
        "{} {} is cutting over",
        request.kind.name(),
        request.name.name()
    ));
    let is_left = |store: &Store| moved.iter().any(|it| it.from == store.id);
    match lasting_obstacle(cache, pod, placement) {
        _ if placement.store.is_some_and(is_left) => Err(moving),
        // Its Reservation and its volumes do not all change at one instant.
        Err(condition) if condition.reason == Reason::WrongNode && pod.is_gated() => Err(moving),
        other => other,
    }
}

fn lasting_obstacle(cache: &Cache, pod: &Pod, placement: Placement) -> Result<(), ReadyCondition> {
    let (node, name) = (placement.node, &placement.node.meta.name);
    let Some(wants) = &pod.constraints else { return Ok(()) };
    if placement
        .store
        .is_some_and(|store| node.meta.label(&names::store_label(&store.id)).is_none())
    {
        return Err(Reason::NodeUnavailable.because(format!("node {name} does not have its store's label yet")));
    }
    if let Some(closed) = predicates::closed_to(node, &wants.tolerations) {
        return Err(closed);
    }
    if !wants.select(node) {
        return Err(Reason::WrongNode.because(format!(
            "its Reservation is on node {name}, which its nodeSelector or affinity rules out"
        )));
    }
    if let Some(pv) = predicates::volume_away_from(cache, pod, node) {
        return Err(Reason::WrongNode.because(format!(
            "its Reservation is on node {name}, but its volume {} is not",
            pv.meta.name
        )));
    }
    if let Some(claim) = pod.claims.iter().find(|claim| {
        cache
            .claims
            .get(pod.meta.name.sibling(claim))
            .is_none_or(|it| it.meta.deleted.is_some())
    }) {
        return Err(Reason::ClaimMissing.because(format!("its claim {claim} does not exist yet, or is being deleted")));
    }
    for request in requests_of(cache, pod) {
        let mut stores = store::on_node(cache, name.as_str());
        let possible = match resolution::resolve(cache, &request) {
            Resolution::Provision { .. } => request.allows(node) && stores.any(|store| request.takes(store)),
            other => other
                .data()
                .and_then(|data| {
                    cache
                        .stores
                        .get(lineage::destination(cache, data).attributes().store.as_str())
                })
                .is_none_or(|it| it.status.node == name.as_str()),
        };
        if !possible {
            let claim = request.name().name();
            return Err(Reason::WrongNode.because(format!(
                "its Reservation is on node {name}, where its volume {claim} cannot be"
            )));
        }
    }
    match pod.gates.iter().find(|gate| *gate != names::GATE) {
        Some(gate) => Err(Reason::OtherGates.because(format!("it also waits at the scheduling gate {gate}"))),
        None => Ok(()),
    }
}

/// The waiting pods, sorted into those that come in now and those that cannot.
#[derive(Default)]
pub struct PendingPods<'c> {
    pub admitted: Vec<&'c Pod>,
    pub waiting: Vec<(&'c Pod, ReadyCondition)>,
    /// Those of the waiting ones that only borrowers keep out.
    pub reclaiming: Vec<&'c Pod>,
}

impl<'c> PendingPods<'c> {
    fn pending(cache: &'c Cache, reservation: &'c Reservation) -> Vec<&'c Pod> {
        let mut pods: Vec<&Pod> = membership::members(cache, reservation)
            .filter(|pod| pod.is_active() && pod.node.is_none())
            .collect();
        pods.sort_by_key(|pod| (pod.is_gated(), pod.meta.created));
        pods
    }

    pub fn blocked(cache: &'c Cache, reservation: &'c Reservation, condition: &ReadyCondition) -> Self {
        let condition = condition
            .clone()
            .after(format!("Reservation {} is not Ready:", reservation.meta.name.name()));
        let pods = Self::pending(cache, reservation).into_iter();
        Self {
            waiting: pods.map(|pod| (pod, condition.clone())).collect(),
            ..Self::default()
        }
    }

    /// A pod that needs more than is unused takes the rest from the node's free room.
    pub fn at(
        cache: &'c Cache,
        reservation: &'c Reservation,
        placement: Placement<'c>,
        ledger: &NodeLedger<'c>,
    ) -> Self {
        let (mut pending, mut ledger) = (Self::default(), ledger.clone());
        let mut without_borrowers = ledger.clone();
        without_borrowers.share(reservation).lent = Resources::default();
        let (name, node) = (reservation.meta.name.name(), &placement.node.meta.name);
        let missing = |ledger: &NodeLedger, pod: &Pod| ledger.clone().missing_for_arrival(pod);
        for pod in Self::pending(cache, reservation) {
            let lacking = missing(&without_borrowers, pod);
            if let Err(condition) = obstacle(cache, pod, placement) {
                pending.waiting.push((pod, condition));
            } else if !lacking.is_empty() {
                let message = format!("Reservation {name} and node {node} together lack {lacking}");
                pending.waiting.push((pod, Reason::NoRoom.because(message)));
            } else if !missing(&ledger, pod).is_empty() {
                without_borrowers.add(pod);
                pending.reclaiming.push(pod);
                let message = format!("Reservation {name} has lent its room, and the borrowers are stopping");
                pending.waiting.push((pod, Reason::Reclaiming.because(message)));
            } else {
                without_borrowers.add(pod);
                ledger.add(pod);
                pending.admitted.push(pod);
            }
        }
        pending
    }

    pub fn incoming(&self) -> Resources {
        self.admitted.iter().map(|pod| &pod.requests).sum()
    }

    /// A nominee covers its room in the scheduler's eyes from before the holder goes until it is bound. A nomination
    /// that the scheduler has cleared is made again.
    pub fn nominate(&self, node: &str, plan: &mut Plan) {
        for pod in &self.admitted {
            nominate(pod, Some(node), plan);
        }
    }

    /// Pins by the store's label where there is one, so that a pod that still waits follows a rename.
    pub fn pin_and_ungate(&self, placement: Placement, plan: &mut Plan) {
        let hostname = placement
            .node
            .meta
            .label(names::HOSTNAME)
            .unwrap_or(placement.node.meta.name.as_str());
        let (key, value) = match placement.store {
            Some(store) => (names::store_label(&store.id), "true"),
            None => (names::HOSTNAME.to_owned(), hostname),
        };
        for pod in &self.admitted {
            if pod.is_gated() {
                let mut patch = gate::ungating(pod);
                patch["spec"]["nodeSelector"] = json!({&key: value});
                patch["metadata"]["annotations"][names::PINNED_AT] = json!(plan.now);
                if pod
                    .constraints
                    .as_ref()
                    .is_none_or(|wants| wants.selector.get(&key).is_none())
                {
                    patch["metadata"]["annotations"][names::PIN] = json!(key);
                }
                plan.patch(&pod.meta, patch);
            } else {
                plan.report_wait(&pod.meta, None);
            }
        }
    }

    /// The pods that have waited out the fallback time, and could run elsewhere.
    pub fn overdue(&self, cache: &Cache, after: Delay, plan: &mut Plan) -> Vec<&'c Pod> {
        let held_up = |condition: &ReadyCondition| {
            !matches!(
                condition.reason,
                Reason::OtherGates | Reason::ClaimMissing | Reason::Placing | Reason::Reclaiming
            )
        };
        let waiting = self
            .waiting
            .iter()
            .filter(|(_, condition)| held_up(condition))
            .map(|(pod, _)| *pod);
        let since = |pod: &Pod| {
            if pod.is_gated() {
                Some(pod.meta.created)
            } else {
                pod.pinned_at().filter(|_| pod.meta.controller.is_some())
            }
        };
        let stuck = waiting.chain(self.admitted.iter().copied().filter(|pod| !pod.is_gated()));
        stuck
            .filter(|pod| plan.due(since(pod).and_then(|since| after.after(since))) && !has_local_data(cache, pod))
            .collect()
    }

    pub fn explain(&self, leaving: &[&Pod], plan: &mut Plan) {
        for (pod, condition) in self
            .waiting
            .iter()
            .filter(|(pod, _)| !leaving.iter().any(|other| other.meta.name == pod.meta.name))
        {
            if pod.pinned_at().is_some() && condition.reason == Reason::WrongNode {
                gate::ungate_or_delete(pod, plan);
            }
            if pod.is_gated() || pod.pinned_at().is_some() {
                plan.report_wait(&pod.meta, Some(condition));
            }
        }
    }
}

/// A gated pod that no Reservation looks after.
pub fn reconcile_unselected(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    if !pod.is_gated() || !pod.is_active() {
        return;
    }
    let Some(name) = pod.reservation() else {
        return gate::ungate_or_delete(pod, plan);
    };
    let short = name.name();
    let condition = match cache.reservations.get(&name) {
        None => Reason::ReservationMissing.because(format!(
            "there is no Reservation {short} in this namespace; apply it, or remove the pod's label"
        )),
        Some(reservation) if membership::is_member(pod, reservation) => return,
        Some(reservation) => Reason::NotSelected.because(match reservation.instance() {
            Some(instance) => format!("Reservation {short} is for {instance} alone"),
            None => format!("the podSelector of Reservation {short} does not match this pod"),
        }),
    };
    plan.report_wait(&pod.meta, Some(&condition));
}
