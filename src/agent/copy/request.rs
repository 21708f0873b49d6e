//! Whether a copy is to be made now, and of what. It is pure: the others here carry its answers out.

use crate::api::{CopyRequest, Fault, Fill, Phase};
use crate::cache::{Cache, StoredVolume};
use crate::types::{Delay, VolumeId};

/// One copy of a group.
#[derive(Clone)]
pub struct Part {
    pub target: StoredVolume,
    pub source: StoredVolume,
    pub request: CopyRequest,
}

pub enum Work {
    /// The copies to take at one instant. The first is the one that was asked about.
    Take(Vec<Part>),
    /// Another of its group does the work, or the controller has the next move.
    Wait,
    Impossible(String),
}

/// Whether data is still to be made.
pub fn is_wanted(target: &StoredVolume) -> bool {
    let is_understood = target.former.is_none() && target.unknown_field.is_none();
    is_understood && matches!(target.status.phase, Phase::Incoming | Phase::Live)
}

/// The data that is to be fetched from its agent to make this, if so.
pub fn remote_source(target: &StoredVolume) -> Option<&VolumeId> {
    let is_over = target.status.disk.is_some() || target.status.fault() == Some(Fault::CopyFailed);
    match &target.spec.fill {
        _ if is_over || !is_wanted(target) => None,
        Fill::Move(request) => Some(&request.data),
        Fill::Copy(request) if request.remote => Some(&request.data),
        Fill::Copy(_) | Fill::Import(_) | Fill::Claim(_) | Fill::Nothing => None,
    }
}

/// Whether a copy goes on from what an earlier try has left in `staging`.
pub fn may_resume(target: &StoredVolume) -> bool {
    let is_of_claim = matches!(target.spec.fill, Fill::Claim(_)) && target.status.fault() != Some(Fault::CopyFailed);
    remote_source(target).is_some() || is_of_claim && is_wanted(target)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Move,
    Clone { max_pause: Delay },
}

/// Why a source may be sent to a copy's agent, if at all. That agent can write its own object, so each answer rests on
/// what it cannot: the source's `outgoing`, or `copyFrom`, which the chart's policy lets no agent set.
pub fn why_send(source: &StoredVolume, target: &StoredVolume) -> Option<Purpose> {
    if remote_source(target) != Some(&source.id) || !source.exists() {
        return None;
    }
    if let Some(request) = target.copy_request() {
        return Some(Purpose::Clone {
            max_pause: request.max_pause,
        });
    }
    let outgoing = source.status.outgoing.as_ref()?;
    let names_it = outgoing.to == target.id && outgoing.node.as_ref() == Some(&target.status.node);
    (names_it && outgoing.stage.is_under_way()).then_some(Purpose::Move)
}

pub fn work_for(cache: &Cache, id: &VolumeId) -> Work {
    let first = cache.stored_volumes.get(id.as_str()).filter(|first| is_wanted(first));
    let Some((first, request)) = first.and_then(|first| Some((first, first.copy_request()?))) else {
        return Work::Wait;
    };
    // Each try may pause pods, so none follows a failure unasked.
    if request.group.first() != Some(id) || matches!(first.status.fault(), Some(Fault::NoRoom | Fault::CopyFailed)) {
        return Work::Wait;
    }
    let mut parts = Vec::new();
    for member in &request.group {
        let Some(target) = cache.stored_volumes.get(member.as_str()) else {
            return Work::Wait;
        };
        let Some(request) = target.copy_request().cloned().filter(|_| target.status.disk.is_none()) else {
            return Work::Impossible(INTERRUPTED.into());
        };
        let source = cache.stored_volumes.get(request.data.as_str());
        match source.filter(|source| source.exists() && source.status.node == first.status.node) {
            _ if !is_wanted(target) => return Work::Wait,
            Some(source) => parts.push(Part {
                target: target.clone(),
                source: source.clone(),
                request,
            }),
            None => return Work::Impossible(format!("its source {} is no longer on this node", request.data)),
        }
    }
    Work::Take(parts)
}

/// The others cannot be taken afterwards, since that would be another instant.
pub const INTERRUPTED: &str = "the agent stopped when only some of its volumes were in place";
