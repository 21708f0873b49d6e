//! A pod's rules about other pods, judged ahead of the scheduler.
//!
//! The cache has the labels only of pods with claims or with Berth's own labels, which a pod's siblings are. An affinity
//! for any other counts as unmet.

use super::predicates;
use crate::cache::{By, Cache, Constraints, Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use std::collections::BTreeMap;

pub fn has_free_ports(cache: &Cache, pod: &Pod, node: &Node) -> bool {
    let others = || {
        cache
            .pods
            .by(By::Node, node.meta.name.as_str())
            .filter(|other| other.is_active())
    };
    pod.host_ports
        .iter()
        .all(|port| others().all(|other| !other.host_ports.contains(port)))
}

/// The other pods of a pod's namespace.
pub struct Neighbours<'a> {
    cache: &'a Cache,
    pod: &'a Pod,
    /// Those that move with it, and so count nowhere yet.
    companions: &'a [&'a Pod],
}

impl<'a> Neighbours<'a> {
    /// A pod whose volume has a target elsewhere counts there.
    pub fn after_moves(cache: &'a Cache, pod: &'a Pod, companions: &'a [&'a Pod]) -> Self {
        Self { cache, pod, companions }
    }

    fn node_of(&self, other: &'a Pod) -> Option<&'a Node> {
        let mut moves = other
            .claims
            .iter()
            .flat_map(|claim| self.cache.moves.by(By::Claim, other.meta.name.sibling(claim).as_str()));
        let target = moves.find_map(|it| it.status.node.as_ref());
        self.cache.nodes.get(target.or(other.node.as_ref())?)
    }

    fn count_by_domain(&self, key: &str, selector: &Option<LabelSelector>) -> BTreeMap<&'a str, i32> {
        let is_companion = |other: &Pod| self.companions.iter().any(|it| it.meta.name == other.meta.name);
        let is_selected = |other: &Pod| {
            selector
                .as_ref()
                .is_some_and(|it| predicates::selects(it, &other.meta.labels))
        };
        let mut counts = BTreeMap::new();
        for other in self.cache.pods.in_namespace(self.pod.meta.name.namespace()) {
            if other.is_active()
                && other.meta.name != self.pod.meta.name
                && is_selected(other)
                && !is_companion(other)
                && let Some(domain) = self.node_of(other).and_then(|host| host.meta.label(key))
            {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts
    }

    /// Whether the pod's affinity, anti-affinity and spread allow a node. Where it ran before, its affinity counts as met.
    pub fn suit(&self, wants: &Constraints, node: &Node, ran_there: bool) -> bool {
        let avoids = wants.anti_affinity.iter().all(|term| {
            let counts = self.count_by_domain(&term.topology_key, &term.label_selector);
            node.meta
                .label(&term.topology_key)
                .is_none_or(|domain| !counts.contains_key(domain))
        });
        let joins = wants.affinity.iter().all(|term| {
            let counts = self.count_by_domain(&term.topology_key, &term.label_selector);
            let selects = |pod: &Pod| {
                term.label_selector
                    .as_ref()
                    .is_some_and(|it| predicates::selects(it, &pod.meta.labels))
            };
            let is_first = counts.is_empty() && (selects(self.pod) || self.companions.iter().any(|pod| selects(pod)));
            is_first
                || node
                    .meta
                    .label(&term.topology_key)
                    .is_some_and(|domain| counts.contains_key(domain))
        });
        let spreads = wants.spread.iter().all(|rule| {
            let counts = self.count_by_domain(&rule.topology_key, &rule.label_selector);
            let count = |node: &Node| Some(counts.get(node.meta.label(&rule.topology_key)?).copied().unwrap_or(0));
            let least = self
                .cache
                .nodes
                .all()
                .filter(|node| wants.select(node))
                .filter_map(count)
                .min()
                .unwrap_or(0);
            count(node).is_some_and(|here| here + 1 - least <= rule.max_skew)
        });
        avoids && (joins || ran_there) && spreads
    }
}
