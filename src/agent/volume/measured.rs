//! Turns what a volume's files take into the figures of its StoredVolume.

use super::reconcile::ObservedVolume;
use super::records;
use crate::api::{DiskState, Phase, QuotaState};
use crate::cache::{Cache, StoredVolume};
use crate::domain::data::retention;
use crate::storage::Record;
use crate::types::{Bytes, Delay};

/// What a volume's files take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    pub used: Bytes,
    /// What a volume with a hard limit has left. Nothing is left once its inodes are used up.
    pub free: Option<Bytes>,
    /// What a snapshot and the others of its source take now.
    pub held_together: Option<Bytes>,
    /// Nothing has had it mounted since.
    pub is_final: bool,
}

/// The figures of data that is whole. What has not been measured since the agent started stays as it was.
pub fn disk_state(
    cache: &Cache,
    observed: &ObservedVolume,
    data: &StoredVolume,
    record: &Record,
    resize_due: bool,
) -> DiskState {
    let (old, size) = (data.status.disk.clone().unwrap_or_default(), record.attributes.size);
    let filesystem_size = Some(data.capacity()).filter(|seen| resize_due && *seen < size);
    let mut state = DiskState {
        filesystem_size,
        over_size: old.over_size,
        full: old.full,
        used: old.used,
        written: old.written,
        seen_at: old.seen_at.max(data.status.probe),
        ..records::recorded_state(record)
    };
    if let Some(why) = &observed.not_enforced {
        state.quota = Some(Box::new(QuotaState {
            enforced: false,
            message: why.clone(),
        }));
    }
    if let Some(taken) = &mut state.taken {
        let latest = observed.measured.and_then(|measured| measured.held_together);
        taken.held_together = latest
            .or(old.taken.map(|old| old.held_together))
            .unwrap_or(taken.held_together);
        return state;
    }
    let is_live = data.status.phase == Phase::Live;
    let Some(measured) = observed.measured else {
        return DiskState {
            full: old.full && is_live,
            ..state
        };
    };
    state.full = is_live && measured.free.is_some_and(|free| is_full(free, size, old.full));
    // A limit is rounded up to whole blocks.
    let allowed = if measured.free.is_some() { size.ceil() } else { size };
    state.over_size = over_size(measured.used, allowed, old.over_size);
    // The figure helps to choose what to restore. For data that goes at once it would only cost a write.
    let is_restorable = matches!(data.status.phase, Phase::Released | Phase::Orphaned)
        && retention::delay(data.attributes(), &cache.settings) != Delay::ZERO;
    state.used = (is_restorable && measured.is_final).then_some(measured.used);
    state.written = if is_live {
        written(measured.used, old.written)
    } else {
        None
    };
    state
}

/// The figure moves only by more than a tenth and by 1Mi, so that a busy volume costs few writes and a small one none.
fn written(used: Bytes, old: Option<Bytes>) -> Option<Bytes> {
    let told = old.unwrap_or_default().get();
    let has_moved = used.get().abs_diff(told) >= (told / 10).max(Bytes::mebi(1).get());
    if has_moved { Some(used.floor()) } else { old }
}

/// It takes more room to end than to begin, so that a volume at its limit costs few writes.
fn is_full(free: Bytes, size: Bytes, was_full: bool) -> bool {
    let margin = Bytes::new(size.get() / 100).min(Bytes::mebi(64));
    free <= if was_full { margin + margin } else { margin }
}

/// The figure moves in steps of a tenth, and is never below the truth, so that a busy volume costs few writes.
fn over_size(used: Bytes, size: Bytes, old: Option<Bytes>) -> Option<Bytes> {
    let step = Bytes::new(used.get() / 10).ceil();
    let close = old.filter(|old| used <= *old && *old <= used + step + step);
    (used > size).then(|| close.unwrap_or((used + step).ceil()))
}
