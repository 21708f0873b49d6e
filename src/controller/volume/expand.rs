//! Keeps data's attributes in step with its owner's, and grows, shrinks or converts it.

use crate::api::{Phase, Reason, names};
use crate::cache::{By, Cache, StoredVolume};
use crate::domain::class_quota::{self, Demand};
use crate::domain::data::attributes;
use crate::domain::request::Request;
use crate::domain::{quota, room, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Backend, Bytes, OwnerKind, VolumeAttributes};
use std::cmp::Ordering;

pub fn keep_current(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    if data.status.phase != Phase::Live {
        return Ok(());
    }
    let Some(mut attributes) = attributes::renewed(cache, request, data) else {
        return Ok(());
    };
    if attributes.reservation != data.attributes().reservation {
        // Growth is weighed afterwards, against the room that the data then has.
        plan.allocate(request.owner, Some(&attributes.store));
        plan.edit(data, |spec, _| spec.attributes = attributes);
        return Ok(());
    }
    let on_disk = data.status.disk.as_ref().map_or(attributes.size, |disk| disk.size);
    let can_shrink = data.backend_on_disk().capabilities().shrinks && request.kind == OwnerKind::PersistentVolume;
    // A size that is lower only because etcd was put back from a backup is no wish to shrink.
    let is_new_size = request.size != data.status.outdated_size.unwrap_or(attributes.size);
    let shrinks = can_shrink && request.size < on_disk && (is_new_size || data.status.shrink);
    let wanted = if shrinks {
        request.size
    } else {
        request.size.max(on_disk)
    };
    let conversion = convert(cache, request, data, &mut attributes);
    if attributes.backend != data.attributes().backend {
        plan.allocate(request.owner, None);
    }
    let room = if wanted > attributes.size {
        room_to_grow(cache, data, wanted.saturating_sub(data.charge()))
    } else {
        Ok(())
    };
    // Growth can be withdrawn once the agent has given up on it, and not while it may be under way.
    let is_growing = attributes.size > on_disk && data.status.problem.is_none();
    if room.is_ok() && (wanted > attributes.size || !is_growing) {
        if wanted > attributes.size {
            plan.allocate(request.owner, Some(&attributes.store));
        }
        attributes.size = wanted;
    }
    plan.edit(data, |spec, status| {
        if attributes.size == wanted {
            status.shrink = shrinks;
            status.outdated_size = (can_shrink && request.size < wanted).then_some(request.size);
        }
        spec.attributes = attributes;
    });
    let growing = |it: ReadyCondition| it.after(format!("it stays at {on_disk} and cannot grow to {wanted}:"));
    room.map_err(growing)?;
    match on_disk.cmp(&wanted) {
        Ordering::Less => Err(Reason::Provisioning.because(format!("it is growing to {wanted}"))),
        Ordering::Greater => Err(Reason::Provisioning.because(format!("it is shrinking to {wanted}"))),
        Ordering::Equal => conversion,
    }
}

/// Passes a wish for another backend on to the agent, or takes it back. Returns what that waits for.
fn convert(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    attributes: &mut VolumeAttributes,
) -> Result<(), ReadyCondition> {
    let on_disk = data.backend_on_disk();
    let is_ordered = attributes.backend != on_disk;
    let converting = |target: Backend| Reason::Provisioning.because(format!("it is becoming a {target:?}"));
    match request.convert_to {
        Some(target) if on_disk.converts_to(target) => {
            if !is_ordered {
                let refused = |why: ReadyCondition| why.after(format!("it stays a {on_disk:?}, because"));
                let store = store::present(cache, &attributes.store)?;
                store::serves(store, target).map_err(refused)?;
                let demand = Demand::to_add(store, target, data.charge()).already_held(true);
                class_quota::admit(cache, &attributes.owner.namespace, &[demand]).map_err(refused)?;
                attributes.backend = target;
            }
            Err(converting(target))
        }
        // As with growth, a request is not withdrawn while it may be under way.
        _ if is_ordered && data.status.problem.is_none() => Err(converting(attributes.backend)),
        Some(target) if target != on_disk && request.own_claim().is_some() => {
            attributes.backend = on_disk;
            Err(Reason::InvalidSpec.because(format!(
                "{}: its backend is {on_disk:?}, and only a Directory can be converted, to Quota; remove the annotation",
                names::CONVERT_TO
            )))
        }
        _ => {
            attributes.backend = on_disk;
            Ok(())
        }
    }
}

fn room_to_grow(cache: &Cache, data: &StoredVolume, more: Bytes) -> Result<(), ReadyCondition> {
    let attributes = data.attributes();
    let store = store::present(cache, &attributes.store)?;
    if more == Bytes::ZERO {
        return Ok(());
    }
    let reservation = attributes::backing_reservation(cache, data);
    // Data that is replaced leaves its Reservation, and has only the room that its successor was given outside.
    if reservation.is_some()
        && let Some(restore) = cache.restores.by(By::Claim, data.owner_name().as_str()).next()
    {
        let (name, state) = (restore.meta.name.name(), restore.status.message());
        return Err(Reason::CuttingOver.because(format!("Restore {name} goes first, where {state}")));
    }
    let demand = Demand::to_add(store, attributes.requested_backend(), more).already_held(reservation.is_some());
    class_quota::admit(cache, &attributes.owner.namespace, &[demand])?;
    let for_mirror = if data.status.pairing.is_some() {
        more
    } else {
        Bytes::ZERO
    };
    match reservation {
        Some(reservation) if for_mirror == Bytes::ZERO => room::fit_in_reservation(cache, reservation, store, more),
        Some(reservation) => room::fit_free(cache, store, for_mirror)
            .and_then(|_| room::fit_in_reservation(cache, reservation, store, more)),
        None => room::fit_free(cache, store, more + for_mirror)
            .and_then(|_| quota::admit_storage(cache, &attributes.owner.namespace, more)),
    }
}
