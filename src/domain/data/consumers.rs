//! The pods that use a volume's data, through its claim or through a view.

use jiff::Timestamp;
use std::collections::BTreeSet;

use crate::api::{Reason, Remedy};
use crate::cache::{BerthVolume, By, Cache, Meta, Name, Pod, PodPhase, Pvc, StoredVolume};
use crate::domain::resolution;
use crate::runtime::ReadyCondition;
use crate::types::some_of;

/// The claims whose PVs show the data and do not own it.
pub fn views<'c>(cache: &'c Cache, data: &StoredVolume) -> impl Iterator<Item = &'c Pvc> + use<'c> {
    cache.pvs.by(By::View, data.id.as_str()).filter_map(|pv| {
        let (name, uid) = pv.claim.as_ref()?;
        cache.claims.get(name).filter(|claim| claim.meta.uid == *uid)
    })
}

/// The unfinished pods on a node that have the data through a view, or may get it. A pod of a namespace that is no longer
/// listed counts only if it runs, since it can mount nothing new.
pub fn readers<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c Pod> {
    let is_listed = |pod: &Pod| data.status.readers.iter().any(|it| it == pod.meta.name.namespace());
    let reads = |pod: &&Pod| match pod.phase {
        PodPhase::Running => true,
        PodPhase::Pending => pod.node.as_ref() == Some(&data.status.node) && is_listed(pod),
        PodPhase::Finished => false,
    };
    let pods = views(cache, data).flat_map(|claim| cache.pods.by(By::Claim, claim.meta.name.as_str()));
    let mut readers: Vec<&Pod> = pods.filter(reads).collect();
    readers.sort_by_key(|pod| &pod.meta.name);
    readers.dedup_by_key(|pod| &pod.meta.name);
    readers
}

/// A pod's name as the users of a namespace are told it.
pub fn name_seen_from<'p>(namespace: &str, pod: &'p Pod) -> &'p str {
    let name = &pod.meta.name;
    if name.namespace() == namespace {
        name.name()
    } else {
        name.as_str()
    }
}

/// The unfinished pods that use a claim's name on some node, and as NAMESPACE/NAME those that read its data through a
/// view. One that came after the deletion can never start.
pub fn of(cache: &Cache, owner: &Meta) -> Vec<String> {
    let pods = pods_of(cache, &owner.name);
    let late = |created: Timestamp| owner.deleted_at().is_some_and(|deleted| created > deleted);
    let counts = |pod: &&Pod| pod.phase == PodPhase::Running || !late(pod.meta.created);
    let shared = resolution::owned(cache, owner).filter(|data| data.attributes().shared);
    let readers = shared.flat_map(|data| readers(cache, data)).filter(counts);
    let own = pods.filter(counts).map(|pod| pod.meta.name.name().to_owned());
    own.chain(readers.map(|pod| pod.meta.name.to_string())).collect()
}

/// The wait of something that happens only once no pod uses the volume.
pub fn in_use(what: &str, consumers: &[String]) -> ReadyCondition {
    until_stopped(&format!("{what} when these pods stop"), consumers)
}

/// A wait for some pods, which are named as `name_seen_from` does. Its users can stop those of their own namespace.
pub fn until_stopped(why: &str, pods: &[String]) -> ReadyCondition {
    let own = pods.iter().find(|pod| !pod.contains('/'));
    let wait = Reason::InUse.because(format!("{why}: {}", some_of(pods)));
    wait.with_remedy(own.cloned().map(Remedy::StopPod))
}

/// The unfinished pods on a node that name a claim.
pub fn pods_of<'c>(cache: &'c Cache, claim: &Name) -> impl Iterator<Item = &'c Pod> + use<'c> {
    let named = cache.pods.by(By::Claim, claim.as_str());
    named.filter(|pod| pod.node.is_some() && pod.phase != PodPhase::Finished && !pod.is_reader())
}

/// Whether a pod would come back, on any node, if it were evicted. A Job may count an eviction as its last failure.
pub fn is_replaceable(pod: &Pod) -> bool {
    let controller = pod.meta.controller.as_ref();
    controller.is_some_and(|it| !matches!(it.kind.as_str(), "Job" | "DaemonSet" | "Node"))
}

/// The pods that read a volume through views, as its status has them.
pub fn of_other_namespaces(volume: &BerthVolume) -> Option<String> {
    let names = some_of(volume.status.consumers.iter().filter(|pod| pod.contains('/')));
    (!names.is_empty()).then_some(names)
}

/// Puts those that share a pod, directly or through others, in one group.
pub fn by_shared_pods<T>(all: impl IntoIterator<Item = (T, BTreeSet<Name>)>) -> Vec<Vec<T>> {
    let mut groups: Vec<(Vec<T>, BTreeSet<Name>)> = Vec::new();
    for (one, own) in all {
        let (mut members, mut pods): (Vec<T>, BTreeSet<Name>) = (Vec::new(), own.clone());
        for (others, theirs) in groups.extract_if(.., |(_, theirs)| !theirs.is_disjoint(&own)) {
            members.extend(others);
            pods.extend(theirs);
        }
        members.push(one);
        groups.push((members, pods));
    }
    groups.into_iter().map(|(members, _)| members).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_of_two_pods_joins_their_groups_and_one_with_no_pod_stands_alone() {
        let claims = [
            ("a", "p"),
            ("b", "q"),
            ("c", "r"),
            ("d", ""),
            ("e", ""),
            ("f", "p q"),
            ("g", "q"),
        ];
        let with_pods = claims.map(|(claim, pods)| (claim, pods.split_whitespace().map(Name::of).collect()));
        let groups: Vec<String> = by_shared_pods(with_pods).iter().map(|it| it.concat()).collect();
        assert_eq!(groups, ["c", "d", "e", "abfg"]);
    }
}
