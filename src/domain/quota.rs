//! Rations held room by the namespace's ResourceQuotas. Kubernetes counts only pods and claims, so Berth adds what is
//! held beyond them: idle Reservations, released data and snapshots.

use super::ledger::StorageLedger;
use super::membership::is_member;
use super::{predicates, store};
use crate::api::{Phase, Reason, Remedy, names};
use crate::cache::{By, Cache, Pod, PodPhase, Quota, Reservation, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, Delay, Resources, STORAGE, StoreId};
use std::collections::BTreeMap;

fn covers(quota: &Quota, class: Option<&str>) -> bool {
    !quota.has_plain_scopes
        && quota
            .scopes
            .iter()
            .all(|it| it.scope_name == "PriorityClass" && predicates::satisfies(class, &it.operator, &it.values))
}

/// The quotas that ration held room.
pub fn applying_to<'c>(cache: &'c Cache, namespace: &str) -> impl Iterator<Item = &'c Quota> + use<'c> {
    cache
        .quotas
        .in_namespace(namespace)
        .filter(|quota| covers(quota, Some(names::PRIORITY_CLASS)))
}

/// Whether data is only still there because its disk is away, so that its erasure cannot be carried out.
fn is_unwanted(cache: &Cache, data: &StoredVolume) -> bool {
    let has_no_delay = data.attributes().keep_for == Delay::ZERO && data.status.kept_because.is_none();
    let is_due = data.status.phase == Phase::Erasing || data.status.phase == Phase::Released && has_no_delay;
    is_due
        && store::present(cache, &data.attributes().store)
            .and_then(store::answers)
            .is_err()
}

/// The data that counts against a namespace. That of an earlier one of its name does not.
pub fn data_of<'c>(cache: &'c Cache, namespace: &str) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    let uid = cache.namespaces.get(namespace).map(|it| &it.meta.uid);
    let named = cache.stored_volumes.by(By::Label, namespace);
    named.filter(move |data| {
        Some(&*data.attributes().owner.namespace_uid) == uid.map(String::as_str) && !is_unwanted(cache, data)
    })
}

/// What Berth counts against one key of a quota, if it counts anything.
pub fn total(cache: &Cache, quota: &Quota, key: &str) -> Option<i64> {
    let namespace = quota.meta.name.namespace();
    match limited(key) {
        Some(STORAGE) => {
            let (ledger, others) = storage(cache, namespace, None);
            Some((ledger.promised() + others).signed())
        }
        Some(resource) => Some(compute(cache, quota, resource, None)),
        None => super::class_quota::total(cache, namespace, key),
    }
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

pub fn admit_reservation(cache: &Cache, proposal: &Proposal) -> Result<(), ReadyCondition> {
    let growth = proposal.held.saturating_sub(&proposal.reservation.status.held);
    admit(
        cache,
        proposal.reservation.meta.name.namespace(),
        &growth,
        Some(proposal),
        Bytes::ZERO,
    )
}

/// For storage outside any Reservation.
pub fn admit_storage(cache: &Cache, namespace: &str, more: Bytes) -> Result<(), ReadyCondition> {
    admit(
        cache,
        namespace,
        &Resources::default().with(STORAGE, more.signed()),
        None,
        more,
    )
}

/// The most that `admit_storage` would allow, if there is a limit.
pub fn storage_left(cache: &Cache, namespace: &str) -> Option<Bytes> {
    let limits = applying_to(cache, namespace)
        .flat_map(|quota| &quota.hard)
        .filter(|(key, _)| limited(key) == Some(STORAGE));
    let hard = limits.map(|(_, hard)| Bytes::new(*hard)).min()?;
    let (ledger, others) = storage(cache, namespace, None);
    Some(hard.saturating_sub(ledger.promised() + others))
}

/// Whether the quotas that are scoped to a pod's own PriorityClass would have admitted it. Kubernetes never asks them,
/// because Berth has replaced the class by then.
pub fn admits_own_class(cache: &Cache, pod: &Pod, class: &str) -> bool {
    let namespace = pod.meta.name.namespace();
    let is_bypassed = |quota: &&Quota| covers(quota, Some(class)) && !covers(quota, Some(names::PRIORITY_CLASS));
    cache.quotas.in_namespace(namespace).filter(is_bypassed).all(|quota| {
        let counts = |other: &&Pod| {
            let class = other
                .meta
                .annotation(names::OWN_PRIORITY_CLASS)
                .or(other.priority_class.as_deref());
            let is_earlier = other.node.is_some() || other.meta.created <= pod.meta.created;
            other.phase != PodPhase::Finished && is_earlier && covers(quota, class)
        };
        let total: Resources = cache
            .pods
            .in_namespace(namespace)
            .filter(counts)
            .map(|other| &other.requests)
            .sum();
        quota
            .hard
            .iter()
            .all(|(key, hard)| total.get(limited(key).unwrap_or(key)) <= *hard)
    })
}

fn admit(
    cache: &Cache,
    namespace: &str,
    growth: &Resources,
    proposal: Option<&Proposal>,
    more: Bytes,
) -> Result<(), ReadyCondition> {
    for quota in applying_to(cache, namespace) {
        for (key, hard) in &quota.hard {
            let Some(resource) = limited(key).filter(|resource| growth.get(resource) > 0) else {
                continue;
            };
            let (total, hint, purge) = if resource == STORAGE {
                let (ledger, others) = storage(cache, namespace, proposal);
                (
                    (ledger.promised() + others + more).signed(),
                    ledger.purge_hint(),
                    ledger.purge_remedy(),
                )
            } else {
                (compute(cache, quota, resource, proposal), String::new(), None)
            };
            if total > *hard {
                let (total, hard) = (Resources::format(resource, total), Resources::format(resource, *hard));
                let name = quota.meta.name.name();
                return Err(Reason::QuotaExceeded.because(format!(
                    "this would take {key} to {total}, and ResourceQuota {name} allows {hard}; raise it or free some room{hint}")).with_remedy(purge.unwrap_or_else(|| Remedy::RaiseQuota(name.into()))));
            }
        }
    }
    Ok(())
}

fn reservations<'a>(
    cache: &'a Cache,
    namespace: &str,
    proposal: Option<&'a Proposal>,
) -> impl Iterator<Item = Proposal<'a>> + use<'a> {
    cache.reservations.in_namespace(namespace).map(move |reservation| {
        match proposal.filter(|proposal| proposal.reservation.meta.name == reservation.meta.name) {
            Some(proposal) => Proposal { ..*proposal },
            None => Proposal {
                reservation,
                store: reservation.status.store.as_ref(),
                held: &reservation.status.held,
            },
        }
    })
}

fn compute(cache: &Cache, quota: &Quota, resource: &str, proposal: Option<&Proposal>) -> i64 {
    let namespace = quota.meta.name.namespace();
    let mut idle: BTreeMap<_, _> = reservations(cache, namespace, proposal)
        .map(|it| (&it.reservation.meta.name, (it.reservation, it.held.get(resource))))
        .collect();
    let mut total = 0i64;
    for pod in cache
        .pods
        .in_namespace(namespace)
        .filter(|pod| pod.phase != PodPhase::Finished && covers(quota, pod.priority_class.as_deref()))
    {
        let asked = pod.requests.get(resource);
        total = total.saturating_add(asked);
        if let Some((_, idle)) = pod
            .reservation()
            .and_then(|name| idle.get_mut(&name))
            .filter(|(it, _)| is_member(pod, it))
        {
            *idle = (*idle - asked).max(0);
        }
    }
    idle.values()
        .fold(total, |total, (_, idle)| total.saturating_add(*idle))
}

/// Berth's storage in a namespace, and what its claims on other classes ask for.
pub fn storage(cache: &Cache, namespace: &str, proposal: Option<&Proposal>) -> (StorageLedger, Bytes) {
    let held = reservations(cache, namespace, proposal)
        .filter_map(|it| Some((&it.reservation.meta.name, it.store?, it.held.storage())));
    let others = cache
        .claims
        .in_namespace(namespace)
        .filter(|claim| claim.made_for.is_none() && super::request::class_of(cache, claim).is_none());
    (
        StorageLedger::count(cache, data_of(cache, namespace), held),
        others.map(|claim| claim.size).sum(),
    )
}
