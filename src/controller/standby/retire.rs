//! Erases the standbys that are no longer wanted, but never one that may be the last copy.

use crate::api::{Phase, names};
use crate::cache::{By, Cache, Reservation, StoredVolume};
use crate::controller::replace::supersede;
use crate::domain::data::{lineage, purge};
use crate::domain::{replacements, standby};
use crate::runtime::Plan;
use crate::types::{Delay, RequestKind};

/// How long a standby that is not paired waits to be, when it is new or its volume has got other data.
const GRACE: Delay = Delay::Seconds(10);

/// The data that has all that a standby has, or had when it was given up in good order.
fn covered_by<'c>(cache: &'c Cache, standby: &StoredVolume) -> Option<&'c StoredVolume> {
    if let Some(primary) = standby::primary_of(cache, standby) {
        return Some(primary);
    }
    let of = standby.attributes().standby_of()?;
    let has_moved_from_it = |data: &&StoredVolume| {
        lineage::has_replaced(data, of).is_some_and(|replaced| replaced.by.kind == RequestKind::Move)
    };
    cache
        .stored_volumes
        .by(By::Claim, standby.owner_name().as_str())
        .find(has_moved_from_it)
}

pub fn reconcile(cache: &Cache, standby: &StoredVolume, plan: &mut Plan) {
    let is_in_use = replacements::is_chosen(cache, standby) || standby::paired_primary(cache, standby).is_some();
    if standby.status.phase == Phase::Erasing || is_in_use {
        return;
    }
    // In a rebuilt cluster, no volume has asked for either yet.
    let Some(cover) = covered_by(cache, standby).filter(|it| it.status.phase != Phase::Orphaned) else {
        return;
    };
    // The last whole standby stays until the next has had its first round.
    let has_heir = standby::of(cache, cover).is_none_or(|next| next.lag().is_some() || standby.lag().is_none());
    let is_deleted = cover.is_released() && !cover.is_superseded();
    let is_decided = standby.status.pairing.is_none() && standby.status.erase_at.is_some();
    if !has_heir || !is_deleted && !is_decided && plan.debounce(GRACE) {
        return;
    }
    // The time of the decision stays, so that one answer is enough.
    let Some(asked_at) = standby.status.erase_at.filter(|_| is_decided) else {
        let now = plan.now;
        plan.edit(standby, |_, status| {
            (status.erase_at, status.pairing) = (Some(now), None)
        });
        return;
    };
    if cover.is_whole() && supersede::is_seen_since(cover, asked_at, plan) && plan.sees_everything(cache) {
        plan.confirm(cache, cover.meta.kind, &cover.meta.name);
        purge::begin(standby, plan);
    }
}

/// Removes a Reservation that holds room beside a standby which is gone. Returns whether it does.
pub fn reconcile_stand_in(cache: &Cache, reservation: &Reservation, plan: &mut Plan) -> bool {
    let Some(id) = reservation.meta.annotation(names::STANDS_BY) else {
        return false;
    };
    let is_wanted = cache
        .stored_volumes
        .get(id)
        .is_some_and(|standby| standby::paired_primary(cache, standby).is_some());
    if !is_wanted {
        plan.delete(&reservation.meta);
    }
    !is_wanted && reservation.meta.deleted.is_none()
}
