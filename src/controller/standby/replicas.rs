//! Whose turn it is to start afresh, among the replicas of a workload that have lost their nodes.

use crate::api::{OnNodeLoss, Reason};
use crate::cache::{By, Cache, Pod, Restore, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::replacements;
use crate::domain::request::Request;
use crate::domain::standby::policy::Policy;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::Delay;

/// How long a workload is given to make the next pod of a replica that starts afresh.
const FOR_NEXT_POD: Delay = Delay::Seconds(120);

/// Some other replica must be Ready on another node, and none may be starting afresh.
pub fn check_turn(cache: &Cache, group: &Group, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let wait = |why: String| Err(Reason::NodeUnavailable.because(why));
    let mut pods = group.pods.iter();
    let Some((pod, workload)) = pods.find_map(|pod| Some((pod, pod.meta.controller.as_ref()?))) else {
        return wait("it has no pod of a workload, so no other replica is known to have its data".into());
    };
    let is_other_replica = |other: &&Pod| {
        let is_of_workload = other.meta.controller.as_ref().is_some_and(|it| it.uid == workload.uid);
        is_of_workload && !other.claims.is_empty() && group.pods.iter().all(|own| own.meta.name != other.meta.name)
    };
    let namespace = pod.meta.name.namespace();
    let others: Vec<&Pod> = cache.pods.in_namespace(namespace).filter(is_other_replica).collect();
    let is_serving = |it: &&Pod| it.is_ready && it.is_active() && it.node.as_ref().is_some_and(|it| is_up(cache, it));
    if !others.iter().any(is_serving) {
        return wait(format!(
            "no other replica of {} {} is Ready",
            workload.kind, workload.name
        ));
    }
    // A StatefulSet makes a pod only once those with lower ordinals are Ready.
    let ordinal = |it: &Pod| (it.meta.name.name().len(), it.meta.name.clone());
    let goes_first =
        |other: &&&Pod| is_starting_afresh(cache, other) || ordinal(other) < ordinal(pod) && is_due(cache, other);
    if let Some(other) = others.iter().find(goes_first) {
        return wait(format!("pod {} must be Ready first", other.meta.name.name()));
    }
    // Between two pods, nothing says which workload a replica is of.
    let mut restores = cache.restores.in_namespace(namespace);
    match restores.find(|it| is_between_pods(cache, it, plan)) {
        Some(other) => wait(format!(
            "the volumes of Restore {} must have a pod first",
            other.meta.name.name()
        )),
        None => Ok(()),
    }
}

fn is_up(cache: &Cache, node: &str) -> bool {
    cache.nodes.get(node).is_some_and(|it| it.ready)
}

fn is_starting_afresh(cache: &Cache, pod: &Pod) -> bool {
    let mut claims = pod.claims.iter().map(|claim| pod.meta.name.sibling(claim));
    let is_restored = claims.any(|claim| {
        let mut restores = cache.restores.in_namespace(claim.namespace());
        let is_named =
            restores.any(|it| !it.status.is_over() && it.spec.volumes.iter().any(|name| name == claim.name()));
        is_named || replacements::of_claim(cache, &claim).next().is_some()
    });
    is_restored || !pod.is_ready && cache.data_of(pod).all(|data| is_up(cache, &data.status.node))
}

/// Whether it has lost its node too, and is to start afresh.
fn is_due(cache: &Cache, pod: &Pod) -> bool {
    let is_lost_and_asks = |data: &StoredVolume| {
        let request = Request::named(cache, &data.owner_name()).and_then(Result::ok);
        let policy = request.and_then(|it| Policy::of(cache, &it).ok());
        !is_up(cache, &data.status.node) && policy.is_some_and(|it| it.on_node_loss == OnNodeLoss::Empty)
    };
    cache.data_of(pod).next().is_some() && cache.data_of(pod).all(is_lost_and_asks)
}

fn is_between_pods(cache: &Cache, restore: &Restore, plan: &mut Plan) -> bool {
    let has_pod = |name: &String| cache.pods.count(By::Claim, restore.meta.name.sibling(name).as_str()) > 0;
    let began = restore.status.cutover_at.unwrap_or(restore.meta.created);
    let is_afresh = restore.spec.from.empty && restore.spec.only_if_node_lost;
    is_afresh && !restore.spec.volumes.iter().any(has_pod) && !plan.due(FOR_NEXT_POD.after(began))
}
