//! What becomes of data once a higher generation is on a disk: it is released, and stays until that is seen whole.

use jiff::Timestamp;

use crate::api::{EventReason, Phase};
use crate::cache::{By, Cache, StoredVolume};
use crate::domain::data::lifecycle::Transition;
use crate::domain::data::lineage::Successor;
use crate::domain::data::purge;
use crate::domain::data::{lifecycle, lineage, retention, snapshots};
use crate::domain::request::{self, DEFAULT_KEEP_FOR};
use crate::domain::standby;
use crate::domain::store;
use crate::runtime::Plan;
use crate::types::{Delay, RequestKind, Role, Superseded};

/// Releases data that has been replaced. Returns whether there was any to release.
pub fn release(cache: &Cache, old: &StoredVolume, plan: &mut Plan) -> bool {
    match old.role() {
        Role::Volume if old.status.phase != Phase::Erasing => {}
        Role::Superseded(_) if old.exists() && !old.is_released() => {
            keep_returned(cache, old, plan);
            return true;
        }
        Role::Snapshot(_) => return release_moved_snapshot(cache, old, plan),
        _ => return false,
    }
    let successors = lineage::successors(cache, old);
    let (Some(next), true) = (
        successors.first(),
        successors.iter().any(|new| new.exists() && new.is_recorded()),
    ) else {
        return false;
    };
    // Only its own fence shows that a Move took all of it. A backup of etcd may lack that, so its agent is asked.
    let replaced = lineage::has_replaced(next, &old.id);
    let is_move = replaced.is_none_or(|it| it.by.kind == RequestKind::Move);
    let can_answer = old.is_whole() && store::reachable(cache, &old.attributes().store).is_ok();
    if let Some(replaced) = replaced.filter(|_| is_move && can_answer && old.fence().is_none())
        && !is_seen_since(old, replaced.at, plan)
    {
        return true;
    }
    let moved = is_move && old.fence().is_some_and(|id| replaced.is_some() || *id == next.id);
    let own = retention::delay(old.attributes(), &cache.settings);
    let was_closed = old.fence().is_some() || old.status.outgoing.is_some() || old.is_released();
    let keep_for = match old.status.phase {
        Phase::Live if moved => old.attributes().keep_for,
        _ if moved => own,
        // After a failover, what the standby lacked is nowhere else.
        _ if was_closed || old.status.revocation.is_some() => old.attributes().keep_for.max(DEFAULT_KEEP_FOR),
        // Only the generations tell of this, so pods may have written to it since.
        _ => Delay::Forever,
    };
    // Data that was given up for dead may yet return, with what nothing else has.
    let released_at = match old.status.phase {
        Phase::Lost if !moved => None,
        _ => old.attributes().released_at.or(Some(plan.now)),
    };
    let by = Some(next.id.clone());
    lifecycle::transition(old, Transition::Release, plan, |spec, status| {
        spec.attributes.disown(Role::Superseded(Superseded { by, moved }));
        spec.attributes.released_at = released_at;
        spec.attributes.keep_for = keep_for;
        spec.attributes.reservation = None;
        status.outgoing = None;
    });
    if !moved && !was_closed {
        warn(cache, old, plan);
    }
    true
}

/// A VolumeSnapshot's data is kept for ever, which is for its current copy to do.
fn release_moved_snapshot(cache: &Cache, old: &StoredVolume, plan: &mut Plan) -> bool {
    // A Snapshot has data at all times.
    let is_in_place = |new: &&StoredVolume| new.status.phase == Phase::Live || old.status.phase != Phase::Live;
    let new = snapshots::successor(cache, old).filter(is_in_place);
    let Some(new) = new.filter(|_| old.exists() && !old.is_released()) else {
        return false;
    };
    let now = plan.now;
    lifecycle::transition(old, Transition::Release, plan, |spec, _| {
        spec.attributes.released_at = Some(now);
        spec.attributes.keep_for = spec.attributes.keep_for.min(DEFAULT_KEEP_FOR);
        spec.attributes.set_moved_to(Some(&new.id));
    });
    true
}

fn keep_returned(cache: &Cache, old: &StoredVolume, plan: &mut Plan) {
    let now = plan.now;
    lifecycle::transition(old, Transition::Release, plan, |spec, _| {
        spec.attributes.released_at = Some(now);
        spec.attributes.keep_for = Delay::Forever;
    });
    warn(cache, old, plan);
}

fn warn(cache: &Cache, old: &StoredVolume, plan: &mut Plan) {
    let message = format!(
        "{0}, which {1} had before its present data, is on node {2}. It is kept until you run `berth purge {0}`, and \
         `berth restore {0}` goes back to it",
        old.id,
        old.owner_name(),
        old.status.node
    );
    let subject = request::holder_of(cache, &old.owner_name()).unwrap_or(&old.meta);
    plan.event(subject, EventReason::Superseded, &message);
}

/// Why superseded data is kept whatever its delay, if so.
pub fn why_last_copy(cache: &Cache, old: &StoredVolume) -> Option<String> {
    match lineage::successor(cache, old) {
        Successor::Missing(id) => Some(format!("{id}, which replaced it, is lost or on a disk that is away")),
        Successor::Current { .. } | Successor::Unwanted => None,
    }
}

pub enum Clearance {
    Granted,
    /// The successor's agent has been asked.
    Pending,
    Refused(String),
}

/// Whether data whose delay ran out at `deadline` may go. A node counts as Ready for a while after it dies, so only an
/// answer from its agent shows that the successor is there.
pub fn clearance(cache: &Cache, old: &StoredVolume, deadline: Timestamp, plan: &mut Plan) -> Clearance {
    let Successor::Current { data, .. } = lineage::successor(cache, old) else {
        return Clearance::Granted;
    };
    if !data.is_whole() || store::reachable(cache, &data.attributes().store).is_err() {
        return Clearance::Refused(format!(
            "{}, which replaced it, is damaged or on a disk that is away",
            data.id
        ));
    }
    if is_seen_since(data, deadline, plan) {
        Clearance::Granted
    } else {
        Clearance::Pending
    }
}

/// Whether data's agent has found it whole since some time. If not, it is asked to look.
pub fn is_seen_since(data: &StoredVolume, time: Timestamp, plan: &mut Plan) -> bool {
    let is_seen = data.status.disk.as_ref().and_then(|disk| disk.seen_at) >= Some(time);
    if !is_seen {
        plan.edit(data, |_, status| status.probe = status.probe.max(Some(time)));
    }
    is_seen
}

/// Before data goes in good order, what it superseded takes on its successor, or is told that there is none.
pub fn pass_on(cache: &Cache, leaving: &StoredVolume, plan: &mut Plan) {
    let copies = snapshots::copies(cache, leaving.taken_as().as_str());
    for older in copies.filter(|it| it.attributes().moved_to() == Some(&leaving.id)) {
        plan.edit(older, |spec, _| {
            spec.attributes.set_moved_to(leaving.attributes().moved_to())
        });
    }
    for standby in standby::named(cache, &leaving.owner_name()) {
        if standby.attributes().standby_of() == Some(&leaving.id) && leaving.status.phase != Phase::Lost {
            purge::begin(standby, plan);
        }
    }
    let next = match leaving.role() {
        Role::Superseded(superseded) => superseded.clone(),
        _ => Superseded::default(),
    };
    for older in cache.stored_volumes.by(By::Successor, leaving.id.as_str()) {
        plan.edit(older, |spec, _| {
            if let Role::Superseded(superseded) = &mut spec.attributes.role {
                superseded.by.clone_from(&next.by);
                superseded.moved &= next.moved;
            }
        });
    }
}
