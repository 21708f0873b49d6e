//! Preempts for a pod whose priority Berth raised.
//!
//! The raised priority never preempts, so Berth does what the scheduler would have done with the pod's own: it picks the
//! node where the least important pods make room, and evicts them. Unlike a scheduler, it knows that held room is not
//! free.
//!
//! Reads: the waiting pod, its own PriorityClass, and the nodes with their pods and Reservations.
//! Writes: the victims' eviction, and the pod's nomination and count of rounds.
//! Keeps true: a victim has a lower priority than the pod's own, and no Reservation loses held room.

use super::eviction::is_protected;
use super::gating;
use super::placement::Placement;
use crate::api::{EventReason, names};
use crate::cache::{By, Cache, Kind, Node, Pod, Reservation};
use crate::domain::ledger::NodeLedger;
use crate::domain::neighbours::{self, Neighbours};
use crate::domain::request::Request;
use crate::domain::{membership, predicates, quota, resolution, room, store, workloads};
use crate::runtime::{Plan, Write};
use crate::types::Delay;
use jiff::Timestamp;
use std::cmp::Reverse;

/// How many nodes with victims are compared, as in the scheduler.
const SAMPLE: usize = 100;
/// A pod may also wait for something that only the scheduler can see, and must not cost others their lives for ever.
const MOST_ROUNDS: usize = 3;
/// A round takes several decisions if a budget refuses an eviction.
const ROUND: Delay = Delay::Seconds(20);

/// The pods that must leave a node, besides those that are leaving already.
struct Choice<'c> {
    node: &'c Node,
    victims: Vec<&'c Pod>,
    fits_now: bool,
}

pub fn reconcile(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    if !pod.is_active() || pod.node.is_some() {
        return;
    }
    let Some(priority) = own_priority(cache, pod) else {
        return;
    };
    let choices = nodes(cache, pod)
        .filter_map(|node| choose(cache, pod, priority, node, plan.now))
        .take(SAMPLE);
    let Some(choice) = choices.min_by_key(|choice| cost(cache, pod, choice)) else {
        if pod.is_gated() {
            gating::nominate(pod, None, plan);
        }
        return;
    };
    if choice.fits_now || !choice.victims.is_empty() && !may_evict(pod, &choice.victims, plan) {
        return;
    }
    // The nomination keeps the scheduler from giving the room to the victims' replacements.
    let node = &choice.node.meta.name;
    gating::nominate(pod, Some(node.as_str()), plan);
    if !plan.is_empty() || !choice.victims.is_empty() {
        plan.pools.push((Kind::Node, node.clone()));
    }
    let message = format!(
        "it makes room on node {node} for pod {}, which has a higher priority",
        pod.meta.name
    );
    for victim in choice.victims {
        // As in the scheduler, a budget steers the choice of victims but does not forbid it.
        let write = if is_protected(cache, victim) {
            Write::delete(&victim.meta)
        } else {
            Write::evict(&victim.meta)
        };
        plan.evict(write, &victim.meta, EventReason::Preempted, &message);
    }
}

/// The priority that the pod came with, if that could preempt anything.
fn own_priority(cache: &Cache, pod: &Pod) -> Option<i64> {
    if pod.priority_class.as_deref() != Some(names::PRIORITY_CLASS) {
        return None;
    }
    // Users can edit the annotation, so it names a class, which is open to them only as far as their quota says.
    let priority = match pod.meta.annotation(names::OWN_PRIORITY_CLASS)? {
        "" => 0,
        name => {
            let class = cache.priority_classes.get(name)?;
            let allowed = class.preempts && class.value < cache.settings.priority;
            (allowed && quota::admits_own_class(cache, pod, name)).then_some(class.value)?
        }
    };
    (priority > 0 || cache.priority_classes.all().any(|class| class.value < priority)).then_some(priority)
}

/// The nodes that could take the pod, room apart.
fn nodes<'c>(cache: &'c Cache, pod: &'c Pod) -> impl Iterator<Item = &'c Node> {
    let mut found: Vec<&Node> = Vec::new();
    if pod.is_gated() {
        let reservation = membership::asked_for(cache, pod);
        let home = reservation.filter(|it| membership::is_member(pod, it) && it.meta.deleted.is_none());
        let has_its_store = |it: &&Reservation| {
            it.status
                .store
                .as_ref()
                .is_none_or(|store| store::present(cache, store).is_ok())
        };
        found.extend(
            home.filter(has_its_store)
                .and_then(|it| cache.nodes.get(it.status.node.as_ref()?)),
        );
    } else if pod.lacks_room()
        && let Some(wants) = &pod.constraints
    {
        found.extend(pod.nominated.as_ref().and_then(|name| cache.nodes.get(name)));
        found.extend(predicates::nodes_with(cache, &wants.selector, &pod.meta.uid));
    }
    found.into_iter().filter(move |node| could_take(cache, pod, node))
}

/// Whether a node could take a pod, room apart.
pub fn could_take(cache: &Cache, pod: &Pod, node: &Node) -> bool {
    gating::obstacle(cache, pod, Placement { node, store: None }).is_ok()
        && pod
            .constraints
            .as_ref()
            .is_none_or(|wants| Neighbours::after_moves(cache, pod, &[]).suit(wants, node, pod.is_gated()))
        && neighbours::has_free_ports(cache, pod, node)
        && has_storage(cache, pod, node)
}

/// Whether each of the pod's new volumes would fit on the node. Those of a gated pod may fit in its Reservation.
fn has_storage(cache: &Cache, pod: &Pod, node: &Node) -> bool {
    let requests = gating::requests_of(cache, pod);
    let is_new =
        |request: &Request| request.reservation.is_none() && resolution::resolve(cache, request).data().is_none();
    let fits = |request: Request| {
        let mut stores = store::on_node(cache, node.meta.name.as_str()).filter(|store| request.takes(store));
        stores.any(|store| {
            store::open(cache, store)
                .and_then(|()| room::fit_free(cache, store, request.size))
                .is_ok()
        })
    };
    pod.is_gated() || requests.filter(is_new).all(fits)
}

/// The fewest and least important pods whose going lets the pod fit on a node, if any set does.
fn choose<'c>(cache: &'c Cache, pod: &Pod, priority: i64, node: &'c Node, now: Timestamp) -> Option<Choice<'c>> {
    let name = node.meta.name.as_str();
    let mut ledger = NodeLedger::of(cache, node, Some(&pod.meta.name), now);
    for other in cache.pods.by(By::Nominated, name) {
        if other.is_active() && other.priority >= priority && other.meta.name != pod.meta.name {
            ledger.add(other);
        }
    }
    // Its Reservation takes back what it has lent, so nobody else has to go for that.
    ledger.ignore_loans_for(pod);
    let is_borrower = |other: &Pod| {
        let mut lenders = cache.reservations.by(By::Borrower, other.meta.name.as_str());
        lenders.any(|lender| membership::is_member(pod, lender))
    };
    let fits = |ledger: &NodeLedger| ledger.clone().missing_for(|ledger| ledger.add(pod)).is_empty();
    let fits_now = fits(&ledger);

    let mut lower: Vec<&Pod> = Vec::new();
    for other in cache.pods.by(By::Node, name).filter(|other| !is_borrower(other)) {
        let is_static = workloads::controller(&other.meta, "Node").is_some();
        if !other.is_active() {
            ledger.remove(other);
        } else if other.priority < priority && !is_static {
            ledger.remove(other);
            lower.push(other);
        }
    }
    if !fits(&ledger) {
        return None;
    }
    // Each is spared if the pod still fits beside it, the most important first.
    lower.sort_by_key(|other| (Reverse((is_protected(cache, other), other.priority)), other.arrived));
    let mut victims = Vec::new();
    for other in lower {
        ledger.add(other);
        if !fits(&ledger) {
            ledger.remove(other);
            victims.push(other);
        }
    }
    Some(Choice {
        node,
        victims,
        fits_now,
    })
}

/// Orders nodes as the scheduler does, but holds to the node where room is being made already.
fn cost(cache: &Cache, pod: &Pod, choice: &Choice) -> impl Ord + use<> {
    let protected = choice
        .victims
        .iter()
        .filter(|victim| is_protected(cache, victim))
        .count();
    let highest = choice.victims.iter().map(|victim| victim.priority).max();
    let is_elsewhere = pod.nominated.as_deref() != Some(choice.node.meta.name.as_str());
    (!choice.fits_now, protected, highest, is_elsewhere, choice.victims.len())
}

/// Whether these victims belong to the round that is under way, or a new one may begin. A new one is noted on the pod.
fn may_evict(pod: &Pod, victims: &[&Pod], plan: &mut Plan) -> bool {
    let noted = pod.meta.annotation(names::PREEMPTED_AT).unwrap_or("");
    let mut rounds: Vec<Timestamp> = noted.split(',').filter_map(|time| time.parse().ok()).collect();
    if let Some(began) = rounds.last().filter(|began| !plan.due(ROUND.after(**began))) {
        return victims.iter().all(|victim| victim.arrived <= *began);
    }
    if rounds.len() >= MOST_ROUNDS {
        return false;
    }
    rounds.push(plan.now);
    let noted: Vec<String> = rounds.iter().map(Timestamp::to_string).collect();
    plan.annotate(&pod.meta, names::PREEMPTED_AT, Some(&noted.join(",")));
    true
}
