//! The phases of a StoredVolume, and the one table of the changes between them.

use crate::api::{DiskState, Phase, StoredVolumeSpec, StoredVolumeStatus};
use crate::cache::StoredVolume;
use crate::runtime::Plan;
use crate::types::VolumeAttributes;
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    /// A volume or claim takes the data.
    Adopt,
    /// Its owner was deleted.
    Release,
    /// It has no owner, and this installation saw no release; or its owner chose other data.
    Orphan,
    /// Data that was lost or orphaned turns out to have been released.
    RecallRelease,
    /// Its files are missing, or its store was forgotten.
    Lose,
    /// Its delay has passed. The controller orders it erased.
    Expire,
    /// An admin orders it erased.
    Purge,
    /// The record on disk does not bear the object out, so the agent takes back what the object says.
    CancelErase { released: bool },
}

/// The phase that a transition leads to, or none if it cannot happen in this phase.
pub fn next_phase(phase: Phase, transition: Transition) -> Option<Phase> {
    match (transition, phase) {
        (Transition::Adopt, Phase::Live | Phase::Released | Phase::Orphaned) => Some(Phase::Live),
        (Transition::Release, Phase::Live | Phase::Released | Phase::Orphaned) => Some(Phase::Released),
        (Transition::Release, Phase::Lost) => Some(Phase::Lost),
        (Transition::Orphan, Phase::Live | Phase::Released | Phase::Orphaned | Phase::Lost) => Some(Phase::Orphaned),
        (Transition::RecallRelease, Phase::Live | Phase::Orphaned | Phase::Lost) => Some(Phase::Released),
        (Transition::Lose, Phase::Live | Phase::Released | Phase::Orphaned) => Some(Phase::Lost),
        (Transition::Expire, Phase::Released | Phase::Orphaned) => Some(Phase::Erasing),
        (Transition::Purge, Phase::Released | Phase::Orphaned | Phase::Lost | Phase::Erasing) => Some(Phase::Erasing),
        (Transition::CancelErase { released }, Phase::Released | Phase::Orphaned | Phase::Lost | Phase::Erasing) => {
            Some(unowned_phase(released))
        }
        _ => None,
    }
}

fn unowned_phase(released: bool) -> Phase {
    if released { Phase::Released } else { Phase::Orphaned }
}

/// Changes the phase, and makes `edit` in the same compare-and-swap. It does neither if the table has no such row.
pub fn transition(
    data: &StoredVolume,
    transition: Transition,
    plan: &mut Plan,
    edit: impl FnOnce(&mut StoredVolumeSpec, &mut StoredVolumeStatus),
) {
    let Some(phase) = next_phase(data.status.phase, transition) else {
        return;
    };
    let now = plan.now;
    plan.edit(data, |spec, status| {
        edit(spec, status);
        // A move's copy that loses its new owner is data like any other.
        if data.status.phase == Phase::Live && phase != Phase::Live {
            status.arrival = None;
        }
        if transition == Transition::Adopt {
            status.awaited_by.clear();
        }
        status.phase = phase;
        if phase != Phase::Erasing {
            restart_delay(status, now);
        }
    });
}

fn restart_delay(status: &mut StoredVolumeStatus, now: Timestamp) {
    status.erase_at = None;
    status.kept_because = None;
    status.last_consumers = None;
    status.readers.clear();
    status.closed = None;
    status.shrink = false;
    status.not_before = (status.phase != Phase::Live).then_some(now);
    if let Some(disk) = &mut status.disk {
        disk.unused_since = None;
        disk.used = None;
        disk.written = None;
        disk.pristine = None;
    }
}

/// The first status of data that an agent has found on a disk.
pub fn discovered(attributes: &VolumeAttributes, disk: DiskState, node: &str, now: Timestamp) -> StoredVolumeStatus {
    let mut status = StoredVolumeStatus::new(unowned_phase(attributes.released_at.is_some()), node);
    status.disk = Some(disk);
    restart_delay(&mut status, now);
    status
}

/// What a StoredVolume's `owner` stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// The volume or claim with that UID owns the data, or owned it last.
    Owned,
    /// Its owner chose other data in its place.
    SetAside,
    /// Its disk is dead, and its owner was told to start empty.
    GivenUp,
    /// It came from `berth import`, and has had no owner yet.
    Imported,
}

pub fn ownership(data: &StoredVolume) -> Ownership {
    if !data.attributes().owner.uid.is_empty() {
        Ownership::Owned
    } else if data.status.phase == Phase::Lost {
        Ownership::GivenUp
    } else if data.attributes().set_aside {
        Ownership::SetAside
    } else {
        Ownership::Imported
    }
}

/// Cuts data loose from an owner that stays. No volume or claim takes it again unless a user says so.
pub fn disown(attributes: &mut VolumeAttributes) {
    attributes.owner.uid.clear();
    attributes.set_aside = true;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_data_is_never_ordered_erased_and_only_the_agent_takes_an_order_back() {
        for order in [Transition::Expire, Transition::Purge] {
            assert_eq!(next_phase(Phase::Live, order), None);
            assert_eq!(next_phase(Phase::Released, order), Some(Phase::Erasing));
        }
        for other in [
            Transition::Adopt,
            Transition::Release,
            Transition::Orphan,
            Transition::RecallRelease,
            Transition::Lose,
        ] {
            assert_eq!(next_phase(Phase::Erasing, other), None);
        }
        assert_eq!(
            next_phase(Phase::Erasing, Transition::CancelErase { released: false }),
            Some(Phase::Orphaned)
        );
    }
}
