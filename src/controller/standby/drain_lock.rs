//! Keeps a drain lock on each node that has a primary or a standby. It runs in the reconcile of each Node.
//!
//! Reads: the data on the node's stores, and its lock.
//! Writes: the lock.
//! Keeps true: the lock is there before a drain lists the node's pods, and comes back only if that has more to wait for.

use crate::api::{Phase, StoredVolumeStatus, names};
use crate::cache::{Cache, Kind, Node, Pod, PodPhase, StoredVolume};
use crate::controller::reservation::holder;
use crate::domain::standby::drain;
use crate::runtime::Plan;
use crate::types::{Delay, Resources};
use k8s_openapi::api::core::v1;

/// A kubelet that is short of disk turns each new pod down at once.
const BEFORE_ANOTHER: Delay = Delay::Seconds(60);

pub fn reconcile(cache: &Cache, name: &str, plan: &mut Plan) {
    let lock = cache.pods.get(drain::lock_name(cache, name));
    // Most nodes have none, and their reconciles are spared the reading of each claim.
    let may_be_protected = |data: &&StoredVolume| {
        let StoredVolumeStatus {
            pairing,
            standby,
            phase,
            follows,
            ..
        } = &data.status;
        lock.is_some() || pairing.is_some() || standby.is_some() || *phase == Phase::Incoming || *follows
    };
    let mut data = drain::data_on(cache, name).filter(may_be_protected);
    let node = cache.nodes.get(name);
    let node = node.filter(|_| data.any(|it| drain::is_protected(cache, it)));
    match (node, lock) {
        (Some(node), None) if !node.is_being_drained() || !drain::waits(cache, node).is_empty() => {
            create(cache, node, plan)
        }
        // A drain would take its absence for an eviction.
        (Some(node), Some(lock)) if !node.is_being_drained() && has_failed(lock, plan) => {
            holder::remove(Some(lock), plan)
        }
        (None, lock) => holder::remove(lock, plan),
        _ => {}
    }
}

fn has_failed(lock: &Pod, plan: &mut Plan) -> bool {
    lock.phase == PodPhase::Finished && plan.due(BEFORE_ANOTHER.after(lock.meta.created))
}

fn create(cache: &Cache, node: &Node, plan: &mut Plan) {
    let Some(metadata) = holder::metadata(cache, &[(names::COMPONENT, names::DRAIN_LOCK)], &[]) else {
        return;
    };
    // Karpenter does not evict a pod that tolerates its own taint, which is NoSchedule.
    let toleration = v1::Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Default::default()
    };
    let spec = v1::PodSpec {
        node_name: Some(node.meta.name.to_string()),
        tolerations: Some(vec![toleration]),
        ..holder::idle_spec(&cache.settings, &Resources::default())
    };
    let pod = v1::Pod {
        metadata,
        spec: Some(spec),
        status: None,
    };
    plan.create(Kind::Pod, &drain::lock_name(cache, node.meta.name.as_str()), pod);
}
