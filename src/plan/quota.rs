//! Rations held room by the namespace's ResourceQuotas. Kubernetes counts only pods and claims, so Berth adds what is
//! held beyond them: idle Reservations and released data.

use super::ledger::{StorageLedger, is_member};
use super::{Verdict, selectors};
use crate::api::{Reason, names};
use crate::model::{Bytes, Resources, STORAGE, StoreId};
use crate::world::{By, Pod, PodPhase, Quota, Reservation, World};
use std::collections::BTreeMap;

fn covers(quota: &Quota, class: Option<&str>) -> bool {
    !quota.has_plain_scopes
        && quota
            .scopes
            .iter()
            .all(|it| it.scope_name == "PriorityClass" && selectors::satisfies(class, &it.operator, &it.values))
}

/// The resource that a key of `spec.hard` limits the requests of.
fn limited(key: &str) -> Option<&str> {
    let plain = matches!(key, "cpu" | "memory" | "ephemeral-storage") || key.starts_with("hugepages-");
    key.strip_prefix("requests.").or(plain.then_some(key))
}

/// A Reservation as it would be.
pub struct Proposal<'a> {
    pub reservation: &'a Reservation,
    pub store: Option<&'a StoreId>,
    pub held: &'a Resources,
}

pub fn admit_reservation(world: &World, proposal: &Proposal) -> Result<(), Verdict> {
    let growth = proposal.held - &proposal.reservation.status.held;
    admit(world, proposal.reservation.meta.name.namespace(), &growth, Some(proposal), Bytes::ZERO)
}

/// For storage outside any Reservation.
pub fn admit_storage(world: &World, namespace: &str, more: Bytes) -> Result<(), Verdict> {
    admit(world, namespace, &Resources::default().with(STORAGE, more.signed()), None, more)
}

/// Whether the quotas that are scoped to a pod's own PriorityClass would have admitted it. Kubernetes never asks them,
/// because Berth has replaced the class by then.
pub fn admits_own_class(world: &World, pod: &Pod, class: &str) -> bool {
    let namespace = pod.meta.name.namespace();
    let is_bypassed = |quota: &&Quota| covers(quota, Some(class)) && !covers(quota, Some(names::PRIORITY_CLASS));
    world.quotas.in_namespace(namespace).filter(is_bypassed).all(|quota| {
        let counts = |other: &&Pod| {
            let class = other.meta.annotation(names::OWN_PRIORITY_CLASS).or(other.priority_class.as_deref());
            let is_earlier = other.node.is_some() || other.meta.created <= pod.meta.created;
            other.phase != PodPhase::Finished && is_earlier && covers(quota, class)
        };
        let total: Resources = world.pods.in_namespace(namespace).filter(counts).map(|other| &other.requests).sum();
        quota.hard.iter().all(|(key, hard)| total.get(limited(key).unwrap_or(key)) <= *hard)
    })
}

fn admit(
    world: &World,
    namespace: &str,
    growth: &Resources,
    proposal: Option<&Proposal>,
    more: Bytes,
) -> Result<(), Verdict> {
    for quota in world.quotas.in_namespace(namespace).filter(|quota| covers(quota, Some(names::PRIORITY_CLASS))) {
        for (key, hard) in &quota.hard {
            let Some(resource) = limited(key).filter(|resource| growth.get(resource) > 0) else { continue };
            let (total, hint) = if resource == STORAGE {
                let (ledger, others) = storage(world, namespace, proposal);
                ((ledger.promised() + others + more).signed(), ledger.purge_hint())
            } else {
                (compute(world, quota, resource, proposal), String::new())
            };
            if total > *hard {
                let (total, hard) = (Resources::format(resource, total), Resources::format(resource, *hard));
                let name = quota.meta.name.name();
                return Err(Reason::QuotaExceeded.because(format!(
                    "this would take {key} to {total}, and ResourceQuota {name} allows {hard}; raise it or free some room{hint}"
                )));
            }
        }
    }
    Ok(())
}

fn reservations<'a>(
    world: &'a World,
    namespace: &str,
    proposal: Option<&'a Proposal>,
) -> impl Iterator<Item = Proposal<'a>> + use<'a> {
    world.reservations.in_namespace(namespace).map(move |reservation| {
        match proposal.filter(|proposal| proposal.reservation.meta.name == reservation.meta.name) {
            Some(proposal) => Proposal { ..*proposal },
            None => Proposal { reservation, store: reservation.status.store.as_ref(), held: &reservation.status.held },
        }
    })
}

fn compute(world: &World, quota: &Quota, resource: &str, proposal: Option<&Proposal>) -> i64 {
    let namespace = quota.meta.name.namespace();
    let mut idle: BTreeMap<_, _> = reservations(world, namespace, proposal)
        .map(|it| (&it.reservation.meta.name, (it.reservation, it.held.get(resource))))
        .collect();
    let mut total = 0i64;
    for pod in world
        .pods
        .in_namespace(namespace)
        .filter(|pod| pod.phase != PodPhase::Finished && covers(quota, pod.priority_class.as_deref()))
    {
        let asked = pod.requests.get(resource);
        total = total.saturating_add(asked);
        if let Some((_, idle)) =
            pod.reservation().and_then(|name| idle.get_mut(&name)).filter(|(it, _)| is_member(pod, it))
        {
            *idle = (*idle - asked).max(0);
        }
    }
    idle.values().fold(total, |total, (_, idle)| total.saturating_add(*idle))
}

/// Berth's storage in a namespace, and what its claims on other classes ask for.
fn storage(world: &World, namespace: &str, proposal: Option<&Proposal>) -> (StorageLedger, Bytes) {
    let uid = world.namespaces.get(namespace).map(|it| &it.meta.uid);
    let data = world.data.by(By::Label, namespace).filter(|data| Some(&data.terms().owner.namespace_uid) == uid);
    let held = reservations(world, namespace, proposal)
        .filter_map(|it| Some((&it.reservation.meta.name, it.store?, it.held.storage())));
    let others = world
        .claims
        .in_namespace(namespace)
        .filter(|claim| !world.classes.get(&claim.class).is_some_and(|class| class.ours));
    (StorageLedger::count(world, data, held), others.map(|claim| claim.size).sum())
}
