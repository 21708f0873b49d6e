//! Has an autoscaler add a node for a Reservation that fits on none.
//!
//! Autoscalers add nodes for pods that cannot be scheduled, so such a Reservation gets a holder that is pinned nowhere.
//! The chart's admission policy lets it bind nowhere either, or it would take held room in the moment of a handover. Once
//! a node is there, the Reservation is placed as any other.

use super::{cron_job, holder, placement};
use crate::api::{Reason, names};
use crate::cache::{Cache, Name, Node, Pod, Reservation, Store};
use crate::domain::ledger::NodeLedger;
use crate::domain::{membership, store};
use crate::runtime::{Plan, ReadyCondition, objects};
use crate::types::Resources;
use k8s_openapi::api::core::v1;

/// The most stores that its holder is told to keep away from.
const MOST_EXCLUDED: usize = 200;

fn name(cache: &Cache, reservation: &Reservation) -> Name {
    let holder = membership::holder_name(cache, reservation);
    cache.own(&holder.name().replacen("hold-", "need-", 1))
}

pub fn is_wanted(cache: &Cache, reservation: &Reservation, holder: &Pod) -> bool {
    let is_unplaced = reservation.status.node.is_none() && reservation.meta.deleted.is_none();
    is_unplaced && holder.node.is_none() && holder.meta.name == name(cache, reservation)
}

pub fn withdraw(cache: &Cache, reservation: &Reservation, plan: &mut Plan) {
    holder::remove(cache.pods.get(name(cache, reservation)), plan);
}

/// `wait` is why the Reservation is not placed.
pub fn reconcile(cache: &Cache, reservation: &Reservation, wanted: &Resources, wait: &ReadyCondition, plan: &mut Plan) {
    let lacks_a_node = matches!(wait.reason, Reason::NoRoom | Reason::NoMatchingNode);
    let spec = lacks_a_node.then(|| spec(cache, reservation, wanted, plan)).flatten();
    match spec {
        Some(spec) => holder::ensure_pending(cache, reservation, &name(cache, reservation), spec, plan),
        None => withdraw(cache, reservation, plan),
    }
}

/// There is none if a new node would not help. Asking for one regardless would add nodes without end.
fn spec(cache: &Cache, reservation: &Reservation, wanted: &Resources, plan: &Plan) -> Option<v1::PodSpec> {
    let has_first_holder = membership::holder_of(cache, reservation).is_some();
    if has_first_holder || reservation.is_stand_in() || !placement::is_free_to_go_anywhere(cache, reservation) {
        return None;
    }
    let nodes: Vec<&Node> = cache
        .nodes
        .all()
        .filter(|node| placement::selects(cache, reservation, node))
        .collect();
    let stores = |node: &Node| store::on_node(cache, node.meta.name.as_str());
    let class = &reservation.spec.store_class;
    let is_of_its_kind = |store: &Store| store::is_of_class(store, class) && store.status.usable >= wanted.storage();
    let has_example = nodes.iter().any(|node| stores(node).any(is_of_its_kind));
    if placement::needs_store(cache, reservation, wanted) && !has_example && !nodes.is_empty() {
        return None;
    }
    // The scheduler would pass these nodes, though their stores are full or its spread group is there.
    let has_compute = |node: &&&Node| {
        let ledger = NodeLedger::of(cache, node, None, plan.now);
        (&ledger.physical + &wanted.compute())
            .saturating_sub(&ledger.allocatable)
            .is_empty()
    };
    let excluded = nodes.iter().filter(has_compute).filter_map(|node| stores(node).next());
    let excluded: Vec<v1::NodeSelectorRequirement> = excluded
        .map(|store| objects::requirement(&names::store_label(&store.id), "DoesNotExist", &[]))
        .collect();
    if excluded.len() > MOST_EXCLUDED {
        return None;
    }
    let of_cron_job = cron_job::next_pod(cache, reservation).and_then(|pod| pod.constraints.as_deref());
    let wants = of_cron_job.cloned().unwrap_or_else(|| reservation.constraints());
    let own_terms = wants
        .required
        .map_or_else(|| vec![Default::default()], |it| it.node_selector_terms);
    let architectures: Vec<&str> = cache.settings.architectures.iter().map(String::as_str).collect();
    let architecture =
        (!architectures.is_empty()).then(|| objects::requirement(names::ARCHITECTURE, "In", &architectures));
    // Cluster Autoscaler's picture of a new node has the store labels of an old one.
    let imagined = (!excluded.is_empty()).then(|| vec![objects::requirement(names::TEMPLATE_NODE, "Exists", &[])]);
    let mut terms: Vec<v1::NodeSelectorTerm> = Vec::new();
    for is_new in [excluded].into_iter().chain(imagined) {
        for mut term in own_terms.clone() {
            let more = is_new.iter().chain(&architecture).cloned();
            term.match_expressions.get_or_insert_default().extend(more);
            terms.push(term);
        }
    }
    // An empty term would match no node.
    terms.retain(|term| {
        term.match_expressions
            .iter()
            .chain(&term.match_fields)
            .any(|it| !it.is_empty())
    });
    Some(v1::PodSpec {
        node_selector: Some(wants.selector.into()),
        ..holder::spec(cache, reservation, &wanted.compute(), terms)
    })
}
