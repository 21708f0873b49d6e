//! The attributes that data takes from its owner.

use super::{clones, lineage, retention};
use crate::api::names;
use crate::cache::{Cache, Meta, Reservation, StoredVolume};
use crate::domain::request::Request;
use crate::domain::{ledger, room};
use crate::types::{Backend, Labels, OwnerKind, Role, VolumeAttributes};

/// What a record takes of an owner's labels, and of its annotations, as JSON. Kubernetes allows 256Ki of annotations,
/// but escapes can make that six times as much.
const LARGEST_METADATA: usize = 300 << 10;

/// The labels that an owner should have again if it is made anew.
pub fn lasting_labels(owner: &Meta) -> Labels {
    owner.labels.within(LARGEST_METADATA)
}

/// The same for its annotations.
pub fn lasting_annotations(owner: &Meta) -> Labels {
    let bookkeeping = [
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/",
        names::PREFIX,
    ];
    let lasts = |key: &str| {
        [
            names::BACKUP_REHEARSAL,
            names::BACKUP_SCHEDULE,
            names::BACKUP_TIME_ZONE,
            names::BACKUP_TO,
            names::BACKUPS_KEPT,
            names::EXCLUSIVE,
            names::CONVERT_TO,
            names::KEEP_FOR,
            names::MAX_PAUSE,
            names::NODE_LOSS_AFTER,
            names::ON_NODE_LOSS,
            names::STANDBY_EVERY,
            names::SCHEDULED_FOR,
            names::SNAPSHOT_SCHEDULE,
            names::SNAPSHOTS_KEPT,
            names::SNAPSHOT_TIME_ZONE,
        ]
        .contains(&key)
            || !bookkeeping.iter().any(|prefix| key.starts_with(prefix))
    };
    owner.annotations.only(lasts).within(LARGEST_METADATA)
}

/// The data's attributes under this request. What was fixed when the data was made stays.
pub fn renewed(cache: &Cache, request: &Request, data: &StoredVolume) -> Option<VolumeAttributes> {
    let (old, new) = (data.attributes(), request.attributes(cache, &data.attributes().store)?);
    // A volume that names no Reservation may have been drawn from its pod's.
    let keeps_reservation = request.kind == OwnerKind::PersistentVolumeClaim || old.owner.uid == request.owner.uid;
    let wanted = match &new.reservation {
        None if keeps_reservation => old.reservation.clone(),
        named => named.clone(),
    };
    let names_this_backend = request.names_its_backend && request.backend == old.backend;
    let settles_backend = names_this_backend || request.convert_to == Some(Backend::Quota);
    // Only a user's choice gives data to another name, or takes it from another role.
    let is_chosen = old.role != Role::Volume || data.owner_name() != *request.name();
    Some(VolumeAttributes {
        automatic_backend: old.automatic_backend && !settles_backend,
        lineage: old.lineage.clone(),
        generation: if is_chosen {
            lineage::next_generation(cache, request.name(), data, None)
        } else {
            old.generation
        },
        supersedes: old.supersedes.clone(),
        history: old.history.clone(),
        copied_from: clones::renewed_source(request, data),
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
pub fn backing_reservation<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Reservation> {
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
