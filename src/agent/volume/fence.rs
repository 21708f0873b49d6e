//! The fence of a move, in its source's record. It is what keeps one copy writable at a time, whatever the cluster says.
//!
//! The last pass is sent only from a fenced source, and a copy is whole only after that pass.

use crate::api::{DepartureStage, Phase, StoredVolumeStatus};
use crate::cache::StoredVolume;
use crate::storage::Record;
use crate::types::VolumeId;

/// The fence that the record should have. An object that knows of none, as after a restore of etcd, lifts none.
pub fn wanted(data: &StoredVolume, record: &Record, in_use: bool) -> Option<VolumeId> {
    let order = data.status.departure.as_ref();
    match (&record.moved_to, order.map(|it| (it.stage, &it.to))) {
        (None, Some((DepartureStage::Redirected, copy))) if !in_use && data.status.phase == Phase::Live => {
            Some(copy.clone())
        }
        (Some(fence), Some((DepartureStage::Reopening, copy))) if fence == copy => None,
        (fence, _) => fence.clone(),
    }
}

/// Whether the record says that a move has left the data behind, while its object still has it in use.
pub fn has_left_behind(data: &StoredVolume, record: &Record) -> bool {
    let is_restored = data
        .status
        .departure
        .as_ref()
        .is_some_and(|it| it.stage == DepartureStage::Reopening);
    let is_left = record.moved_to.is_some() && record.attributes.set_aside && record.attributes.released_at.is_some();
    is_left && data.status.phase == Phase::Live && !is_restored
}

/// Only the agent can tell when the record leaves an order nothing more to do. An object that has missed two writes may
/// be from before a fence that has since been lifted, and its copy would lack what was written after that.
pub fn clear_finished_orders(status: &mut StoredVolumeStatus, record: &Record, known_serial: i64) {
    let is_stale = |stage: DepartureStage| stage.is_closed() && record.serial.saturating_sub(known_serial) > 1;
    status
        .departure
        .take_if(|it| (!it.stage.is_under_way() || is_stale(it.stage)) && record.moved_to.as_ref() != Some(&it.to));
    status.arrival.take_if(|_| record.live);
}
