//! The phases of a StoredVolume, and the one table of the changes between them.

use crate::api::{DiskState, Phase, StoredVolumeSpec, StoredVolumeStatus};
use crate::cache::StoredVolume;
use crate::runtime::Plan;
use crate::types::{Role, VolumeAttributes};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    /// A volume or claim takes the data.
    Adopt,
    /// Its owner was deleted or has other data, or its replacement was given up.
    Release,
    /// It has no owner, and this installation saw no release; or its owner chose other data.
    Orphan,

    /// Its files are missing, or its store was forgotten.
    Lose,
    /// Its delay has passed. The controller orders it erased.
    Expire,
    /// An admin orders it erased.
    Purge,
    /// It goes back to the phase that its attributes stand for: it is lost no more, or the record on disk overrules
    /// the object.
    Recall(Phase),
}

/// The phase that a transition leads to, or none if it cannot happen in this phase.
pub fn next_phase(phase: Phase, transition: Transition) -> Option<Phase> {
    use Phase::{Erasing, Incoming, Live, Lost, Orphaned, Released};
    match (transition, phase) {
        (Transition::Adopt, Incoming | Live | Released | Orphaned) => Some(Live),
        (Transition::Release, Incoming | Live | Released | Orphaned) => Some(Released),
        (Transition::Release, Lost) => Some(Lost),
        (Transition::Orphan, Incoming | Live | Released | Orphaned | Lost) => Some(Orphaned),
        (Transition::Lose, Incoming | Live | Released | Orphaned) => Some(Lost),
        (Transition::Expire, Released | Orphaned) => Some(Erasing),
        (Transition::Purge, Incoming | Released | Orphaned | Lost | Erasing) => Some(Erasing),
        (Transition::Recall(to @ (Incoming | Released | Orphaned)), _) => Some(to),
        _ => None,
    }
}

/// The phase of data that has no owner.
pub fn unowned_phase(attributes: &VolumeAttributes) -> Phase {
    match attributes.role {
        Role::Incoming(_) | Role::Standby(_) => Phase::Incoming,
        _ if attributes.released_at.is_some() => Phase::Released,
        _ => Phase::Orphaned,
    }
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

        if transition == Transition::Adopt {
            status.awaited_by.clear();
        }
        if transition == Transition::Adopt && *data.role() != Role::Volume {
            status.revocation = None;
        }
        if transition == Transition::Release || transition == Transition::Adopt && data.is_standby() {
            (status.pairing, status.standby, status.leased) = (None, None, false);
            (status.seal, status.report) = (None, None);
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
    (status.io_limits, status.io_unlimited_because) = (None, None);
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
    let mut status = StoredVolumeStatus::new(unowned_phase(attributes), node);
    status.disk = Some(disk);
    restart_delay(&mut status, now);
    status
}

/// What a StoredVolume's `owner` stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// The volume or claim with that UID owns the data, or owned it last.
    Owned,
    /// It is incoming, a standby, superseded or set aside.
    Disowned,
    /// It came from an import that was given up, and has had no owner yet.
    Imported,
}

pub fn ownership(data: &StoredVolume) -> Ownership {
    match data.role() {
        Role::Volume if data.attributes().owner.uid.is_empty() => Ownership::Imported,
        Role::Volume | Role::Snapshot(_) => Ownership::Owned,
        Role::Incoming(_) | Role::Standby(_) | Role::Superseded(_) | Role::SetAside => Ownership::Disowned,
    }
}

/// Cuts data loose from an owner that has chosen other data. No volume or claim takes it again unless a user says so.
pub fn set_aside(data: &StoredVolume, plan: &mut Plan) {
    transition(data, Transition::Orphan, plan, |spec, _| {
        spec.attributes.disown(Role::SetAside)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_data_is_never_ordered_erased_and_only_the_agent_takes_an_order_back() {
        for erase in [Transition::Expire, Transition::Purge] {
            assert_eq!(next_phase(Phase::Live, erase), None);
            assert_eq!(next_phase(Phase::Released, erase), Some(Phase::Erasing));
        }
        for other in [
            Transition::Adopt,
            Transition::Release,
            Transition::Orphan,
            Transition::Recall(Phase::Live),
            Transition::Lose,
        ] {
            assert_eq!(next_phase(Phase::Erasing, other), None);
        }
        assert_eq!(
            next_phase(Phase::Erasing, Transition::Recall(Phase::Orphaned)),
            Some(Phase::Orphaned)
        );
    }
}
