//! A pod's rules about other pods, judged ahead of the scheduler.

use super::predicates;
use crate::cache::{By, Cache, Constraints, Node, Pod};
use k8s_openapi::api::core::v1::PodAffinityTerm;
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

/// An absent selector selects nothing.
fn selects(selector: &Option<LabelSelector>, pod: &Pod) -> bool {
    selector
        .as_ref()
        .is_some_and(|it| predicates::selects(it, &pod.meta.labels))
}

/// The other pods of a pod's namespace.
pub struct Neighbours<'a> {
    cache: &'a Cache,
    pod: &'a Pod,
    /// Those that move with it, and so count nowhere yet.
    companions: &'a [&'a Pod],
    /// Those that a workload will make when it is scaled up. They count where their data is.
    absent: &'a [Pod],
}

impl<'a> Neighbours<'a> {
    /// A pod whose volume has a target elsewhere counts there.
    pub fn after_moves(cache: &'a Cache, pod: &'a Pod, companions: &'a [&'a Pod]) -> Self {
        Self {
            cache,
            pod,
            companions,
            absent: &[],
        }
    }

    pub fn with_absent(self, absent: &'a [Pod]) -> Self {
        Self { absent, ..self }
    }

    fn counts(&self, other: &Pod) -> bool {
        let is_companion = self.companions.iter().any(|it| it.meta.name == other.meta.name);
        other.is_active() && other.meta.name != self.pod.meta.name && !is_companion
    }

    fn in_namespace(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let present = self.cache.pods.in_namespace(self.pod.meta.name.namespace());
        present.chain(self.absent)
    }

    /// Whether a term of some pod's is about this pod's namespace.
    fn is_in_reach(&self, other: &Pod, term: &PodAffinityTerm) -> bool {
        let namespace = self.pod.meta.name.namespace();
        let listed = term.namespaces.as_deref().unwrap_or(&[]);
        match &term.namespace_selector {
            _ if listed.iter().any(|it| it == namespace) => true,
            Some(selector) => {
                let found = self.cache.namespaces.get(namespace);
                found.is_some_and(|it| predicates::selects(selector, &it.meta.labels))
            }
            None => listed.is_empty() && other.meta.name.namespace() == namespace,
        }
    }

    /// Whether the anti-affinity of another pod keeps this one off a node.
    pub fn is_avoided_on(&self, node: &Node) -> bool {
        let avoids = |other: &'a Pod| {
            let mut terms = other.constraints.iter().flat_map(|wants| &wants.anti_affinity);
            terms.any(|term| {
                let key = &term.topology_key;
                let is_there = |domain: &str| self.node_of(other).is_some_and(|it| it.meta.label(key) == Some(domain));
                let is_meant = self.is_in_reach(other, term) && selects(&term.label_selector, self.pod);
                is_meant && node.meta.label(key).is_some_and(is_there)
            })
        };
        let others = self.in_namespace().chain(self.cache.pods.by(By::Avoiding, ""));
        others.filter(|other| self.counts(other)).any(avoids)
    }

    fn node_of(&self, other: &'a Pod) -> Option<&'a Node> {
        let mut moves = other
            .claims
            .iter()
            .flat_map(|claim| self.cache.moves.by(By::Claim, other.meta.name.sibling(claim).as_str()));
        let target = moves.find_map(|it| it.status.node.as_ref());
        let is_absent = self.absent.iter().any(|it| std::ptr::eq(it, other));
        let node = match target.or(other.node.as_ref()) {
            None if is_absent => &self.cache.data_of(other).next()?.status.node,
            known => known?,
        };
        self.cache.nodes.get(node)
    }

    fn count_by_domain(&self, key: &str, selector: &Option<LabelSelector>) -> BTreeMap<&'a str, i32> {
        let mut counts = BTreeMap::new();
        for other in self.in_namespace() {
            if self.counts(other)
                && selects(selector, other)
                && let Some(domain) = self.node_of(other).and_then(|host| host.meta.label(key))
            {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts
    }

    /// Whether the pod's affinity, anti-affinity and spread allow a node. Where it ran before, its affinity counts as met.
    pub fn suit(&self, wants: &Constraints, node: &Node, ran_there: bool) -> bool {
        let is_among = |term: &PodAffinityTerm, counts: &BTreeMap<&str, i32>| {
            let domain = node.meta.label(&term.topology_key);
            domain.is_some_and(|domain| counts.contains_key(domain))
        };
        let avoids = wants.anti_affinity.iter().all(|term| {
            let counts = self.count_by_domain(&term.topology_key, &term.label_selector);
            !self.is_in_reach(self.pod, term) || !is_among(term, &counts)
        });
        let joins = wants.affinity.iter().all(|term| {
            let counts = self.count_by_domain(&term.topology_key, &term.label_selector);
            let is_meant = |pod: &Pod| selects(&term.label_selector, pod);
            let is_first = counts.is_empty() && (is_meant(self.pod) || self.companions.iter().any(|pod| is_meant(pod)));
            self.is_in_reach(self.pod, term) && (is_first || is_among(term, &counts))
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
