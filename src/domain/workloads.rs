//! The pods that a claim has, or will have again when its workload is scaled up.

use std::collections::BTreeSet;

use crate::cache::object::ControllerRef;
use crate::cache::{By, Cache, Kind, Meta, Name, Pod, Template, Workload};

/// What controls an object, if that is of this kind.
pub fn controller<'m>(object: &'m Meta, kind: &str) -> Option<&'m ControllerRef> {
    object.controller.as_deref().filter(|owner| owner.kind == kind)
}

/// The workloads of a namespace whose pods use claims.
fn templates<'c>(cache: &'c Cache, namespace: &str) -> Vec<(&'c Workload, &'c Template)> {
    let all = cache
        .stateful_sets
        .in_namespace(namespace)
        .chain(cache.all_deployments.in_namespace(namespace));
    all.filter(|workload| workload.meta.deleted.is_none())
        .filter_map(|workload| Some((workload, workload.template.as_deref()?)))
        .collect()
}

/// The name of the pod that would mount a claim. That of a Deployment stands for any of its replicas.
fn pod_for(workload: &Workload, template: &Template, claim: &str) -> Option<String> {
    let name = workload.meta.name.name();
    if template.claim_templates.is_empty() {
        return template.pod.claims.iter().any(|it| it == claim).then(|| name.into());
    }
    let ordinal: u32 = template
        .claim_templates
        .iter()
        .find_map(|prefix| claim.strip_prefix(&format!("{prefix}-{name}-"))?.parse().ok())?;
    Some(format!("{name}-{ordinal}"))
}

/// The StatefulSet whose templates give a claim's name.
pub fn stateful_set_of<'c>(cache: &'c Cache, claim: &Name) -> Option<&'c Workload> {
    let makes_it = |workload: &&Workload| {
        let template = workload.template.as_deref().filter(|it| !it.claim_templates.is_empty());
        template.is_some_and(|template| pod_for(workload, template, claim.name()).is_some())
    };
    cache.stateful_sets.in_namespace(claim.namespace()).find(makes_it)
}

/// The pod that a workload would make for a claim, unless it is there.
fn absent_pod(cache: &Cache, workload: &Workload, template: &Template, claim: &Name) -> Option<Pod> {
    let name = pod_for(workload, template, claim.name())?;
    let is_its_own = |pod: &Pod| {
        let has_its_labels = super::predicates::has_labels(&pod.meta.labels, &template.labels);
        pod.is_active() && (has_its_labels || pod.meta.name.name() == name)
    };
    if cache.pods.by(By::Claim, claim.as_str()).any(is_its_own) {
        return None;
    }
    let mut body = template.pod.clone();
    let own_claims = template.claim_templates.iter().map(|prefix| format!("{prefix}-{name}"));
    body.claims = own_claims.chain(template.pod.claims.iter().cloned()).collect();
    let meta = Meta {
        kind: Kind::Pod,
        name: claim.sibling(&name),
        labels: template.labels.clone(),
        ..workload.meta.clone()
    };
    Some(Pod { meta, body })
}

/// The pods that are not there now, and that their workloads would make for a claim.
pub fn absent_users(cache: &Cache, claim: &Name) -> Vec<Pod> {
    templates(cache, claim.namespace())
        .into_iter()
        .filter_map(|(workload, template)| absent_pod(cache, workload, template, claim))
        .collect()
}

/// The same for all the claims of a namespace.
pub fn absent_pods(cache: &Cache, namespace: &str) -> Vec<Pod> {
    let mut pods = Vec::new();
    for (workload, template) in templates(cache, namespace) {
        let claims = cache.claims.in_namespace(namespace);
        pods.extend(claims.filter_map(|claim| absent_pod(cache, workload, template, &claim.meta.name)));
    }
    pods.sort_by(|one, other| one.meta.name.cmp(&other.meta.name));
    pods.dedup_by(|one, other| one.meta.name == other.meta.name);
    pods
}

/// The claims that a pod can write to, and that outlast it.
pub fn written_by(pod: &Pod) -> impl Iterator<Item = &String> {
    let is_written = |claim: &&String| !pod.read_only_claims.contains(claim) && !pod.ephemeral_claims.contains(claim);
    pod.claims.iter().filter(is_written)
}

/// All that the pods which write to a claim write to. Their data is consistent only if it is of one instant.
pub fn written_with(cache: &Cache, claim: &Name) -> BTreeSet<String> {
    let writers = cache
        .pods
        .by(By::Claim, claim.as_str())
        .filter(|pod| written_by(pod).any(|it| it == claim.name()));
    writers.flat_map(written_by).cloned().collect()
}
