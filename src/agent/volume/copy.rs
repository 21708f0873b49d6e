//! Whether a copy is to be made now, and of what. It is pure: `operations::copy` makes it.

use crate::api::{CopyOrder, Fault, Phase};
use crate::cache::{Cache, StoredVolume};
use crate::types::{Delay, VolumeId};

/// One copy of a group.
#[derive(Clone)]
pub struct Part {
    pub target: StoredVolume,
    pub source: StoredVolume,
    pub order: CopyOrder,
}

pub enum Job {
    /// The copies to take at one instant. The first is the one that was asked about.
    Take(Vec<Part>),
    /// Another of its group does the work, or the controller has the next move.
    Wait,
    Impossible(String),
}

/// A rollback's draft has no owner yet, and is wanted until its delay is taken away.
pub fn is_wanted(target: &StoredVolume) -> bool {
    let is_draft = target.status.replaces.is_some() && target.attributes().keep_for != Delay::ZERO;
    target.spec.copy_from.is_some()
        && (target.status.phase == Phase::Live || target.status.phase == Phase::Released && is_draft)
}

pub fn job_for(cache: &Cache, id: &VolumeId) -> Job {
    let first = cache.stored_volumes.get(id.as_str()).filter(|first| is_wanted(first));
    let Some((first, order)) = first.and_then(|first| Some((first, first.spec.copy_from.as_ref()?))) else {
        return Job::Wait;
    };
    // Each try may pause pods, so none follows a failure unasked.
    if order.group.first() != Some(id) || matches!(first.status.fault(), Some(Fault::NoRoom | Fault::CopyFailed)) {
        return Job::Wait;
    }
    let mut parts = Vec::new();
    for member in &order.group {
        let Some(target) = cache.stored_volumes.get(member.as_str()) else {
            return Job::Wait;
        };
        let Some(order) = target.spec.copy_from.clone().filter(|_| target.status.disk.is_none()) else {
            return Job::Impossible(INTERRUPTED.into());
        };
        let source = cache.stored_volumes.get(order.data.as_str());
        match source.filter(|source| source.exists() && source.status.node == first.status.node) {
            _ if !is_wanted(target) => return Job::Wait,
            Some(source) => parts.push(Part {
                target: target.clone(),
                source: source.clone(),
                order,
            }),
            None => return Job::Impossible(format!("its source {} is no longer on this node", order.data)),
        }
    }
    Job::Take(parts)
}

/// The others cannot be taken afterwards, since that would be another instant.
pub const INTERRUPTED: &str = "the agent stopped when only some of its volumes were in place";
