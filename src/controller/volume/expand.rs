//! Keeps data's attributes in step with its owner's, and grows it.

use crate::api::{Phase, Reason};
use crate::cache::{Cache, Reservation, StoredVolume};
use crate::domain::request::Request;
use crate::domain::{ledger, quota, retention, room, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, OwnerKind, VolumeAttributes};

/// The data's attributes under this request. What was fixed when the data was made stays.
pub fn renewed(cache: &Cache, request: &Request, data: &StoredVolume) -> Option<VolumeAttributes> {
    let (old, new) = (data.attributes(), request.attributes(cache, &data.attributes().store)?);
    // A volume that names no Reservation may have been drawn from its pod's.
    let keeps_reservation = request.kind == OwnerKind::PersistentVolumeClaim || old.owner.uid == request.owner.uid;
    let wanted = match &new.reservation {
        None if keeps_reservation => old.reservation.clone(),
        named => named.clone(),
    };
    Some(VolumeAttributes {
        size: old.size,
        backend: old.backend,
        block: old.block,
        multi_pod: request.is_multi_pod(Some(old)),
        keep_for: retention::keep_for(cache, Some(request), data),
        retain: retention::is_retained(cache, Some(request), data),
        created_at: old.created_at,
        reservation: if wanted == old.reservation || can_leave_reservation(cache, data) {
            wanted
        } else {
            old.reservation.clone()
        },
        ..new
    })
}

/// The Reservation whose room the data takes.
fn backing_reservation<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Reservation> {
    let reservation = cache
        .reservations
        .get(data.owner_name().sibling(ledger::drawn_from(cache, data)?))?;
    (reservation.status.store.as_ref() == Some(&data.attributes().store)).then_some(reservation)
}

/// Data that leaves a Reservation needs room of its own. Without that it stays inside, so that a restore never waits.
fn can_leave_reservation(cache: &Cache, data: &StoredVolume) -> bool {
    let store = cache.stores.get(data.attributes().store.as_str());
    backing_reservation(cache, data).is_none()
        || store.is_some_and(|store| room::fit_free(cache, store, data.charge()).is_ok())
}

pub fn keep_current(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    if data.status.phase != Phase::Live {
        return Ok(());
    }
    let Some(mut attributes) = renewed(cache, request, data) else {
        return Ok(());
    };
    if attributes.reservation != data.attributes().reservation {
        // Growth is weighed afterwards, against the room that the data then has.
        plan.allocate(request.owner, Some(&attributes.store));
        plan.edit(data, |spec, _| spec.attributes = attributes);
        return Ok(());
    }
    let on_disk = data.status.disk.as_ref().map_or(attributes.size, |disk| disk.size);
    let wanted = request.size.max(on_disk);
    let room = if wanted > attributes.size {
        room_to_grow(cache, data, wanted.saturating_sub(data.charge()))
    } else {
        Ok(())
    };
    // Growth can be withdrawn once the agent has given up on it, and not while it may be under way.
    if room.is_ok() && (wanted > attributes.size || data.status.problem.is_some()) {
        if wanted > attributes.size {
            plan.allocate(request.owner, Some(&attributes.store));
        }
        attributes.size = wanted;
    }
    plan.edit(data, |spec, _| spec.attributes = attributes);
    let growing = |it: ReadyCondition| it.after(format!("it stays at {on_disk} and cannot grow to {wanted}:"));
    room.map_err(growing)?;
    if on_disk < wanted {
        Err(Reason::Provisioning.because(format!("it is growing to {wanted}")))
    } else {
        Ok(())
    }
}

fn room_to_grow(cache: &Cache, data: &StoredVolume, more: Bytes) -> Result<(), ReadyCondition> {
    let attributes = data.attributes();
    let store = store::present(cache, &attributes.store)?;
    if more == Bytes::ZERO {
        return Ok(());
    }
    match backing_reservation(cache, data) {
        Some(reservation) => room::fit_in_reservation(cache, reservation, store, more),
        None => room::fit_free(cache, store, more)
            .and_then(|_| quota::admit_storage(cache, &attributes.owner.namespace, more)),
    }
}
