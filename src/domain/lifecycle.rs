//! The phases of a StoredVolume.

use crate::api::{Phase, StoredVolumeStatus};
use jiff::Timestamp;

/// Moves data to another phase. Any delay starts over.
pub fn enter(phase: Phase, status: &mut StoredVolumeStatus, now: Timestamp) {
    status.phase = phase;
    status.erase_at = None;
    status.kept_because = None;
    status.last_consumers = None;
    status.not_before = (phase != Phase::Live).then_some(now);
    if let Some(disk) = &mut status.disk {
        disk.unused_since = None;
        disk.used = None;
    }
}
