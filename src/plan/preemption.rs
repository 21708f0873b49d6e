//! Preempts for a pod whose priority Berth raised.
//!
//! The raised priority never preempts, so Berth does what the scheduler would have done with the pod's own: it picks the
//! node where the least important pods make room, and evicts them. Unlike a scheduler, it knows that held room is not
//! free.

use super::anchor::Anchor;
use super::ledger::{self, NodeLedger};
use super::request::Request;
use super::{Plan, Write, handover, quota, room, selectors, source, store};
use crate::api::names;
use crate::model::Span;
use crate::world::{By, Constraints, Kind, Node, Pod, Reservation, World};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many nodes with victims are compared, as in the scheduler.
const SAMPLE: usize = 100;
/// A pod may also wait for something that only the scheduler can see, and must not cost others their lives for ever.
const MOST_ROUNDS: usize = 3;
/// A round takes several decisions if a budget refuses an eviction.
const ROUND: Span = Span::Seconds(20);

/// The pods that must leave a node, besides those that are leaving already.
struct Choice<'w> {
    node: &'w Node,
    victims: Vec<&'w Pod>,
    fits_now: bool,
}

pub fn decide(world: &World, pod: &Pod, plan: &mut Plan) {
    if !pod.is_active() || pod.node.is_some() {
        return;
    }
    let Some(priority) = own_priority(world, pod) else { return };
    let choices = nodes(world, pod).filter_map(|node| choose(world, pod, priority, node, plan.now)).take(SAMPLE);
    let Some(choice) = choices.min_by_key(|choice| cost(world, pod, choice)) else {
        if pod.is_gated() && pod.nominated.is_some() {
            plan.steps.push(Write::patch_status(&pod.meta, json!({"nominatedNodeName": null})));
        }
        return;
    };
    if choice.fits_now || !choice.victims.is_empty() && !may_evict(pod, &choice.victims, plan) {
        return;
    }
    // The nomination keeps the scheduler from giving the room to the victims' replacements.
    let node = &choice.node.meta.name;
    if pod.nominated.as_deref() != Some(node.as_str()) {
        plan.steps.push(Write::patch_status(&pod.meta, json!({"nominatedNodeName": node.as_str()})));
    }
    if !plan.is_empty() || !choice.victims.is_empty() {
        plan.pools.push((Kind::Node, node.clone()));
    }
    let message = format!("it makes room on node {node} for pod {}, which has a higher priority", pod.meta.name);
    for victim in choice.victims {
        // As in the scheduler, a budget steers the choice of victims but does not forbid it.
        let write = if is_protected(world, victim) { Write::delete(&victim.meta) } else { Write::evict(&victim.meta) };
        plan.evict(write, &victim.meta, "Preempted", &message);
    }
}

/// The priority that the pod came with, if that could preempt anything.
fn own_priority(world: &World, pod: &Pod) -> Option<i64> {
    if pod.priority_class.as_deref() != Some(names::PRIORITY_CLASS) {
        return None;
    }
    // Users can edit the annotation, so it names a class, which is open to them only as far as their quota says.
    let priority = match pod.meta.annotation(names::OWN_PRIORITY_CLASS)? {
        "" => 0,
        name => {
            let class = world.priority_classes.get(name)?;
            let allowed = class.preempts && class.value < world.settings.priority;
            (allowed && quota::admits_own_class(world, pod, name)).then_some(class.value)?
        }
    };
    (priority > 0 || world.priority_classes.all().any(|class| class.value < priority)).then_some(priority)
}

/// The nodes that could take the pod, room apart.
fn nodes<'w>(world: &'w World, pod: &'w Pod) -> impl Iterator<Item = &'w Node> {
    let lacks_room = |why: &String| why.contains("Insufficient") || why.contains("Too many pods");
    let mut found: Vec<&Node> = Vec::new();
    if pod.is_gated() {
        let reservation = pod.reservation().and_then(|name| world.reservations.get(name));
        let home = reservation.filter(|it| ledger::is_member(pod, it) && it.meta.deleted.is_none());
        let has_its_store =
            |it: &&Reservation| it.status.store.as_ref().is_none_or(|store| store::present(world, store).is_ok());
        found.extend(home.filter(has_its_store).and_then(|it| world.nodes.get(it.status.node.as_ref()?)));
    } else if let Some(wants) = pod.constraints.as_ref().filter(|_| pod.unschedulable.as_ref().is_some_and(lacks_room))
    {
        found.extend(pod.nominated.as_ref().and_then(|name| world.nodes.get(name)));
        found.extend(selectors::nodes_with(world, &wants.selector, &pod.meta.uid));
    }
    found.into_iter().filter(move |node| {
        handover::obstacle(world, pod, Anchor { node, store: None }).is_ok()
            && pod.constraints.as_ref().is_none_or(|wants| suits_neighbours(world, pod, wants, node))
            && has_free_ports(world, pod, node)
            && has_storage(world, pod, node)
    })
}

fn has_free_ports(world: &World, pod: &Pod, node: &Node) -> bool {
    let others = || world.pods.by(By::Node, node.meta.name.as_str()).filter(|other| other.is_active());
    pod.host_ports.iter().all(|port| others().all(|other| !other.host_ports.contains(port)))
}

/// Whether each of the pod's new volumes would fit on the node. Those of a gated pod may fit in its Reservation.
fn has_storage(world: &World, pod: &Pod, node: &Node) -> bool {
    let requests = pod.claims.iter().filter_map(|claim| Request::named(world, &pod.meta.name.sibling(claim))?.ok());
    let is_new = |request: &Request| request.reservation.is_none() && source::find(world, request).data().is_none();
    let fits = |request: Request| {
        let mut stores = store::on_node(world, node.meta.name.as_str()).filter(|store| request.takes(store));
        stores.any(|store| store::open(world, store).and_then(|()| room::fit_free(world, store, request.size)).is_ok())
    };
    pod.is_gated() || requests.filter(is_new).all(fits)
}

/// Whether the pod's affinity, anti-affinity and spread allow a node. The cache has the labels only of pods with
/// Berth's own, which a pod's siblings are. An affinity for any other counts as unmet, except where the pod ran before.
fn suits_neighbours(world: &World, pod: &Pod, wants: &Constraints, node: &Node) -> bool {
    let count_by_domain = |key: &str, selector: &Option<LabelSelector>| {
        let mut counts: BTreeMap<&str, i32> = BTreeMap::new();
        for other in world.pods.in_namespace(pod.meta.name.namespace()).filter(|other| other.is_active()) {
            let is_selected = selector.as_ref().is_some_and(|it| selectors::selects(it, &other.meta.labels));
            let host = other.node.as_ref().filter(|_| is_selected).and_then(|name| world.nodes.get(name));
            if let Some(domain) = host.and_then(|host| host.meta.label(key)) {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts
    };
    let avoids = wants.anti_affinity.iter().all(|term| {
        let counts = count_by_domain(&term.topology_key, &term.label_selector);
        node.meta.label(&term.topology_key).is_none_or(|domain| !counts.contains_key(domain))
    });
    let joins = wants.affinity.iter().all(|term| {
        let counts = count_by_domain(&term.topology_key, &term.label_selector);
        let is_first = counts.is_empty()
            && term.label_selector.as_ref().is_some_and(|it| selectors::selects(it, &pod.meta.labels));
        is_first || node.meta.label(&term.topology_key).is_some_and(|domain| counts.contains_key(domain))
    });
    avoids
        && (joins || pod.is_gated())
        && wants.spread.iter().all(|rule| {
            let counts = count_by_domain(&rule.topology_key, &rule.label_selector);
            let count = |node: &Node| Some(counts.get(node.meta.label(&rule.topology_key)?).copied().unwrap_or(0));
            let least = world.nodes.all().filter(|node| wants.select(node)).filter_map(count).min().unwrap_or(0);
            count(node).is_some_and(|here| here + 1 - least <= rule.max_skew)
        })
}

/// The fewest and least important pods whose going lets the pod fit on a node, if any set does.
fn choose<'w>(world: &'w World, pod: &Pod, priority: i64, node: &'w Node, now: Timestamp) -> Option<Choice<'w>> {
    let name = node.meta.name.as_str();
    let mut ledger = NodeLedger::of(world, node, Some(&pod.meta.name), now);
    for other in world.pods.by(By::Nominated, name) {
        if other.is_active() && other.priority >= priority && other.meta.name != pod.meta.name {
            ledger.add(other);
        }
    }
    let fits = |ledger: &NodeLedger| ledger.clone().missing_for(|ledger| ledger.add(pod)).is_empty();
    let fits_now = fits(&ledger);

    let mut lower: Vec<&Pod> = Vec::new();
    for other in world.pods.by(By::Node, name) {
        let is_static = other.meta.controller.as_ref().is_some_and(|owner| owner.kind == "Node");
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
    lower.sort_by_key(|other| (Reverse((is_protected(world, other), other.priority)), other.arrived));
    let mut victims = Vec::new();
    for other in lower {
        ledger.add(other);
        if !fits(&ledger) {
            ledger.remove(other);
            victims.push(other);
        }
    }
    Some(Choice { node, victims, fits_now })
}

fn is_protected(world: &World, pod: &Pod) -> bool {
    world.memory.protected.contains_key(&pod.meta.name)
}

/// Orders nodes as the scheduler does, but holds to the node where room is being made already.
fn cost(world: &World, pod: &Pod, choice: &Choice) -> impl Ord + use<> {
    let protected = choice.victims.iter().filter(|victim| is_protected(world, victim)).count();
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
