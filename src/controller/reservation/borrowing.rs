//! Finds idle room for a revocable pod that the scheduler has no free room for.
//!
//! Reads: the pod, the Reservations that lend with their nodes, and the pods that wait to preempt.
//! Writes: loans, in the status of those Reservations. Each then makes way for the pod; see `reclaim`.
//! Keeps true: no room is lent twice, nor any that an owner uses, waits for or has only just left.

use super::preemption;
use crate::api::{Condition, EventReason, Loan, Reason};
use crate::cache::{By, Cache, Kind, Node, Pod, Reservation};
use crate::domain::ledger::NodeLedger;
use crate::domain::lending::{self, LendingPolicy};
use crate::domain::{membership, predicates};
use crate::runtime::{Plan, Write};
use crate::types::{Resources, some_of};
use serde_json::json;
use std::collections::BTreeSet;

pub fn reconcile(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    if !pod.is_active() || !pod.lacks_room() || cache.settings.is_exempt(pod.meta.name.namespace()) {
        return;
    }
    let mut lenders = cache.reservations.by(By::Borrower, pod.meta.name.as_str());
    if lenders.any(|lender| lender.has_open_loan_to(pod)) {
        return;
    }
    let mut tried: BTreeSet<&str> = BTreeSet::new();
    for lender in cache.reservations.by(By::Lending, "") {
        let Some(name) = lender.status.node.as_deref() else {
            continue;
        };
        if on_offer(cache, lender, pod, plan).is_empty() || !tried.insert(name) {
            continue;
        }
        if let Some(node) = cache.nodes.get(name)
            && let Some(parts) = parts_to_borrow(cache, pod, node, plan)
        {
            return lend(cache, pod, node, parts, plan);
        }
    }
}

/// What a Reservation would lend this pod now.
fn on_offer(cache: &Cache, lender: &Reservation, pod: &Pod, plan: &mut Plan) -> Resources {
    let (status, none) = (&lender.status, Resources::default());
    let Ok(Some(policy)) = LendingPolicy::of(lender, plan.now) else {
        return none;
    };
    let is_held = Condition::ready(&status.conditions).is_some_and(|it| it.reason == Reason::Held.as_str());
    let is_moving = cache.moves.count(By::Reservation, lender.meta.name.as_str()) > 0;
    if !is_held || is_moving || lender.meta.deleted.is_some() || lender.loan_to(pod).is_some() {
        return none;
    }
    let is_being_reclaimed = membership::members(cache, lender).any(|owner| owner.node.is_none());
    let was_just_left = status
        .vacated_at
        .is_some_and(|time| !plan.due(policy.idle_for.after(time)));
    if is_being_reclaimed || was_just_left || policy.closed_for(plan).is_some() {
        return none;
    }
    // An owner that has gone stays in the status until its going is noted there.
    let mut taken = membership::used(cache, lender).max(&status.used);
    taken += &lending::lent(cache, lender);
    taken += &lending::expected(cache, lender).map(|(loan, _)| &loan.resources).sum();
    lending::lendable(&status.held.saturating_sub(&taken))
}

/// What the pod must borrow from whom to run on this node, beside the free room there.
fn parts_to_borrow<'c>(
    cache: &'c Cache,
    pod: &Pod,
    node: &Node,
    plan: &mut Plan,
) -> Option<Vec<(&'c Reservation, Resources)>> {
    let neighbours = || cache.reservations.by(By::Node, node.meta.name.as_str());
    let mut ledger = NodeLedger::of(cache, node, Some(&pod.meta.name), plan.now);
    let mut counted: BTreeSet<&str> = BTreeSet::new();
    for (_, other) in neighbours().flat_map(|lender| lending::expected(cache, lender)) {
        // One that the guard has just let in is counted already.
        if !cache
            .assumed
            .has_room_on(node.meta.name.as_str(), &other.meta, plan.now)
            && counted.insert(&other.meta.uid)
        {
            ledger.add(other);
        }
    }
    let needed = ledger.missing_for(|ledger| ledger.add(pod)).min(&pod.requests);
    let (mut missing, mut parts) = (needed.clone(), Vec::new());
    for lender in neighbours() {
        let part = on_offer(cache, lender, pod, plan).min(&missing);
        if !part.is_empty() {
            missing = missing.saturating_sub(&part);
            parts.push((lender, part));
        }
    }
    let fits = missing.is_empty() && !parts.is_empty();
    (fits && preemption::could_take(cache, pod, node) && !would_be_preempted(cache, pod, node, &needed))
        .then_some(parts)
}

/// A scheduler would kill the borrower for a pod of higher priority, which the guard would then keep out of that room.
fn would_be_preempted(cache: &Cache, pod: &Pod, node: &Node, borrowed: &Resources) -> bool {
    let would_fit = |rival: &Pod| {
        let Some(wants) = &rival.constraints else { return false };
        let staying = cache.pods.by(By::Node, node.meta.name.as_str());
        let staying = staying.filter(|other| other.priority >= rival.priority);
        let room = (&node.allocatable + borrowed).saturating_sub(&staying.map(|other| &other.requests).sum());
        wants.select(node)
            && predicates::closed_to(node, &wants.tolerations).is_none()
            && rival.requests.saturating_sub(&room).is_empty()
    };
    let rivals = cache.pods.by(By::Preempting, "");
    rivals.filter(|rival| rival.priority > pod.priority).any(would_fit)
}

fn lend(cache: &Cache, pod: &Pod, node: &Node, parts: Vec<(&Reservation, Resources)>, plan: &mut Plan) {
    plan.pools.push((Kind::Node, node.meta.name.clone()));
    let told = parts
        .iter()
        .map(|(lender, part)| format!("{part} from Reservation {}", lender.meta.name));
    let message = format!(
        "it borrows {} on node {}, and is evicted if that is needed back",
        some_of(told),
        node.meta.name
    );
    for (lender, resources) in parts {
        let mut loans: Vec<Loan> = lending::loans(cache, lender).map(|(loan, _)| loan.clone()).collect();
        loans.push(Loan {
            pod: pod.meta.name.to_string(),
            uid: pod.meta.uid.clone(),
            resources,
            since: plan.now,
            recalled_at: None,
        });
        plan.steps
            .push(Write::patch_status(&lender.meta, json!({"loans": loans})));
    }
    plan.event(&pod.meta, EventReason::Borrowed, &message);
}
