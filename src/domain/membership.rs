//! Which pods belong to a Reservation: those that use it, and its holder.

use super::predicates;
use crate::cache::{By, Cache, Name, Pod, Reservation, ReservationUse};
use crate::types::{Resources, digest};

pub fn holder_name(cache: &Cache, reservation: &Reservation) -> Name {
    cache.own(&format!("hold-{}", digest(&[&reservation.meta.uid], 16)))
}

pub fn holder_of<'c>(cache: &'c Cache, reservation: &Reservation) -> Option<&'c Pod> {
    cache.pods.get(holder_name(cache, reservation))
}

/// The Reservation that a pod asks for, whether or not it may use it.
pub fn asked_for<'c>(cache: &'c Cache, pod: &Pod) -> Option<&'c Reservation> {
    cache.reservations.get(pod.reservation()?)
}

/// Whether a pod may use a Reservation.
pub fn is_member(pod: &Pod, reservation: &Reservation) -> bool {
    let name = &reservation.meta.name;
    let asks = |wanted: &str| wanted == name.name() && pod.meta.name.namespace() == name.namespace();
    match (&pod.role, reservation.instance()) {
        (ReservationUse::Tier(Some(slot)), Some(_)) => asks(slot),
        (ReservationUse::Declared(wanted), None) => {
            asks(wanted)
                && reservation
                    .spec
                    .pod_selector
                    .as_ref()
                    .is_none_or(|it| predicates::selects(it, &pod.meta.labels))
        }
        _ => false,
    }
}

/// A Reservation's unfinished pods, on any node or none.
pub fn members<'c>(cache: &'c Cache, reservation: &'c Reservation) -> impl Iterator<Item = &'c Pod> {
    cache
        .pods
        .by(By::Reservation, reservation.meta.name.as_str())
        .filter(|pod| is_member(pod, reservation))
}

/// What those on its node request.
pub fn used(cache: &Cache, reservation: &Reservation) -> Resources {
    let here = members(cache, reservation).filter(|pod| pod.node.is_some() && pod.node == reservation.status.node);
    here.map(|pod| &pod.requests).sum()
}
