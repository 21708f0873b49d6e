//! Selectors, affinity and taints, judged as Kubernetes judges them.

use crate::api::{Reason, Remedy};
use crate::cache::{By, Cache, Constraints, CorePv, Node, Pod};
use crate::runtime::ReadyCondition;
use crate::types::{Labels, digest};
use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration, TopologySelectorTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub fn satisfies(value: Option<&str>, operator: &str, values: &Option<Vec<String>>) -> bool {
    let values = values.as_deref().unwrap_or(&[]);
    let listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    let mut expressions = selector.match_expressions.iter().flatten();
    selector
        .match_labels
        .iter()
        .flatten()
        .all(|(key, value)| labels.get(key) == Some(value))
        && expressions.all(|it| satisfies(labels.get(&it.key), &it.operator, &it.values))
}

pub fn selects_node(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| meets_term(term, node))
}

/// One of a pod's PVs whose affinity rules a node out.
pub fn volume_away_from<'c>(cache: &'c Cache, pod: &'c Pod, node: &Node) -> Option<&'c CorePv> {
    let is_away = |pv: &&CorePv| pv.affinity.as_ref().is_some_and(|it| !selects_node(it, node));
    cache.pvs_of(pod).find(is_away)
}

pub fn meets_term(term: &NodeSelectorTerm, node: &Node) -> bool {
    let label = |it: &NodeSelectorRequirement| satisfies(node.meta.label(&it.key), &it.operator, &it.values);
    let field = |it: &NodeSelectorRequirement| satisfies(Some(node.meta.name.as_str()), &it.operator, &it.values);
    let labels = term.match_expressions.as_deref().unwrap_or(&[]);
    let fields = term.match_fields.as_deref().unwrap_or(&[]);
    labels.len() + fields.len() > 0 && labels.iter().all(label) && fields.iter().all(field)
}

pub fn in_topologies(terms: &[TopologySelectorTerm], node: &Node) -> bool {
    let holds = |term: &TopologySelectorTerm| {
        let mut wanted = term.match_label_expressions.iter().flatten();
        wanted.all(|it| {
            node.meta
                .label(&it.key)
                .is_some_and(|value| it.values.iter().any(|listed| listed == value))
        })
    };
    terms.is_empty() || terms.iter().any(holds)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let blank_or =
        |field: &Option<String>, value: &str| field.as_deref().is_none_or(|field| field.is_empty() || field == value);
    blank_or(&toleration.key, &taint.key)
        && blank_or(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
}

fn barring<'n>(node: &'n Node, tolerations: &[Toleration]) -> impl Iterator<Item = &'n Taint> {
    let hard = node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    hard.filter(move |taint| !tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

/// Why a node takes no new pod for now, if so.
pub fn outage(node: &Node, tolerations: &[Toleration]) -> Option<ReadyCondition> {
    let cordon = Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    };
    let name = &node.meta.name;
    if !node.ready {
        return Some(Reason::NodeUnavailable.because(format!("node {name} is not Ready")));
    }
    if node.cordoned && !tolerations.iter().any(|toleration| tolerates(toleration, &cordon)) {
        let message = format!("node {name} is cordoned; `kubectl uncordon {name}` opens it");
        return Some(
            Reason::NodeUnavailable
                .because(message)
                .with_remedy(Remedy::UncordonNode(name.to_string())),
        );
    }
    let taint = barring(node, tolerations).find(|taint| taint.key.starts_with("node.kubernetes.io/"))?;
    Some(Reason::NodeUnavailable.because(format!("node {name} has the taint {}", taint.key)))
}

/// Why something with these tolerations cannot go on a node now, if so.
pub fn closed_to(node: &Node, tolerations: &[Toleration]) -> Option<ReadyCondition> {
    outage(node, tolerations).or_else(|| {
        let taint = barring(node, tolerations).next()?;
        let message = format!(
            "node {} has the taint {}, which is not tolerated",
            node.meta.name, taint.key
        );
        Some(Reason::NodeUnavailable.because(message))
    })
}

impl Constraints {
    pub fn select(&self, node: &Node) -> bool {
        has_labels(&node.meta.labels, &self.selector) && self.required.as_ref().is_none_or(|it| selects_node(it, node))
    }
}

/// The nodes with these labels, from a starting point that depends on `seed`. A search that stops after a few fits
/// then costs the same in any cluster, and different objects spread out.
pub fn nodes_with<'c>(cache: &'c Cache, selector: &'c Labels, seed: &str) -> impl Iterator<Item = &'c Node> + use<'c> {
    let key = selector
        .iter()
        .next()
        .map_or_else(String::new, |(key, value)| format!("{key}={value}"));
    let start = usize::from_str_radix(&digest(&[seed], 6), 16).unwrap_or(0);
    cache
        .nodes
        .around(By::Label, &key, start)
        .filter(|node| has_labels(&node.meta.labels, selector))
}
