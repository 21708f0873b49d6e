//! What keeps one copy of a volume writable at a time, whatever the cluster says: the fence in the record of data that is
//! being replaced, and after that the generation and the role there, which never go back.
//!
//! A Move's last pass is sent only from a fenced source, and its copy is whole only after that pass.

use std::cmp::Ordering;

use crate::api::{Phase, Stage, StoredVolumeStatus};
use crate::cache::StoredVolume;
use crate::storage::Record;
use crate::types::{Role, VolumeAttributes, VolumeId};

/// The fence that the record should have. An object that knows of none, as after a restore of etcd, lifts none.
pub fn wanted(data: &StoredVolume, record: &Record, in_use: bool) -> Option<VolumeId> {
    // From here on its role keeps it closed, or a user has chosen it again.
    if data.is_superseded() || data.attributes().generation > record.attributes.generation {
        return None;
    }
    let request = data.status.outgoing.as_ref().map(|it| (it.stage, &it.to));
    match (&record.fence, request) {
        (None, Some((Stage::Fencing, target))) if !in_use && data.status.phase == Phase::Live => Some(target.clone()),
        (Some(fence), Some((Stage::Lifting, target))) if fence == target => None,
        (fence, _) => fence.clone(),
    }
}

/// Whether an object has promoted a standby that is not sealed, as one from a backup of etcd may. That may be behind its
/// primary, or in mid-round, and its primary may be running.
pub fn is_promoted_unsealed(data: &StoredVolume, record: &Record) -> bool {
    record.attributes.standby_of().is_some() && record.sealed.is_none() && !data.is_standby()
}

/// Which of two accounts of one piece of data is the later. Within a generation, data is superseded for good.
pub fn compare(one: &VolumeAttributes, other: &VolumeAttributes) -> Ordering {
    let by_role = match (&one.role, &other.role) {
        (Role::Superseded(_), Role::Volume | Role::SetAside) => Ordering::Greater,
        (Role::Volume | Role::SetAside, Role::Superseded(_)) => Ordering::Less,
        _ => Ordering::Equal,
    };
    one.generation.cmp(&other.generation).then(by_role)
}

/// Only the agent can tell when the record leaves a request nothing more to do. An object that has missed two writes may
/// be from before a fence that has since been lifted or set again.
pub fn clear_finished_request(status: &mut StoredVolumeStatus, record: &Record, known_serial: i64) {
    let is_stale = record.serial.saturating_sub(known_serial) > 1;
    status.outgoing.take_if(|outgoing| {
        let is_fenced = record.fence.as_ref() == Some(&outgoing.to);
        match outgoing.stage {
            Stage::Filling => false,
            Stage::Stopping | Stage::Fencing => is_stale && !is_fenced,
            Stage::Aborting => !is_fenced,
            Stage::Lifting => is_stale || !is_fenced,
        }
    });
}
