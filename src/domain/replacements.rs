//! The Moves and Restores that are under way, as others see them.

use super::request::DEFAULT_KEEP_FOR;
use crate::api::MovedReservation;
use crate::api::{Reason, ReplacementStatus};
use crate::cache::{By, Cache, Kind, Meta, Name, Restore, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{Incoming, RequestKind, Requester, Role, VolumeAttributes, VolumeId};

/// Those that have chosen new data for a claim.
pub fn of_claim<'c>(
    cache: &'c Cache,
    claim: &Name,
) -> impl Iterator<Item = (&'c Meta, &'c ReplacementStatus)> + use<'c> {
    let moves = cache.moves.by(By::Claim, claim.as_str());
    let restores = cache.restores.by(By::Claim, claim.as_str());
    moves
        .map(|it| (&it.meta, &it.status.progress))
        .chain(restores.map(|it| (&it.meta, &it.status.progress)))
}

/// Those that take a Reservation to another store, each with all that it takes.
pub fn of_reservation<'c>(
    cache: &'c Cache,
    name: &Name,
) -> impl Iterator<Item = (&'c Meta, &'c ReplacementStatus, &'c [MovedReservation])> + use<'c> {
    let moves = cache.moves.by(By::Reservation, name.as_str());
    let restores = cache.restores.by(By::Reservation, name.as_str());
    moves
        .map(|it| (&it.meta, &it.status.progress, it.status.reservations.as_slice()))
        .chain(restores.map(|it| (&it.meta, &it.status.progress, it.status.reservations.as_slice())))
}

/// Whether a request that is under way is to give some data to its claim.
pub fn is_chosen(cache: &Cache, target: &StoredVolume) -> bool {
    let mut requests = of_claim(cache, &target.owner_name());
    requests.any(|(_, status)| status.volumes.iter().any(|volume| volume.to == target.id))
}

/// Why a claim cannot have its data replaced now, if so.
pub fn is_free(cache: &Cache, claim: &Name, data: Option<&StoredVolume>) -> Result<(), ReadyCondition> {
    if let Some((other, _)) = of_claim(cache, claim).next() {
        let message = format!("{} {} goes first", other.kind.name(), other.name.name());
        return Err(Reason::InUse.because(message));
    }
    match data.and_then(|data| data.status.outgoing.as_ref()) {
        Some(outgoing) => Err(Reason::Placing.because(format!("{} of {} is ending", outgoing.by, claim.name()))),
        None => Ok(()),
    }
}

pub fn kind_of(requester: &Requester) -> Kind {
    match requester.kind {
        RequestKind::Move => Kind::Move,
        RequestKind::Restore => Kind::Restore,
    }
}

/// The Restore that is to give some existing data to a volume.
pub fn restore_of<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Restore> {
    let key = data.owner_name().sibling(data.id.as_str());
    cache.restores.by(By::StoredVolume, key.as_str()).next()
}

/// New data for a replacement, which is like `model` and belongs to nobody.
pub fn incoming(model: &VolumeAttributes, by: &Requester, replaces: Option<&VolumeId>) -> VolumeAttributes {
    let mut attributes = VolumeAttributes {
        role: Role::Incoming(Incoming {
            by: by.clone(),
            replaces: replaces.cloned(),
        }),
        generation: 0,
        supersedes: None,
        history: Vec::new(),
        keep_for: DEFAULT_KEEP_FOR,
        retain: false,
        released_at: None,
        ..model.clone()
    };
    attributes.owner.uid.clear();
    attributes
}
