//! Rolls a Snapshot's volumes back to it. The claims stay, and get other data.
//!
//! 1. Copying: each volume gets a draft, which is a copy of its snapshot that belongs to nobody.
//! 2. Stopping: the present data lets no pod in, and the pods that have it must stop.
//! 3. Stopped: the command, if it still runs, gives its go-ahead.
//! 4. Switching: each draft takes its volume's owner, whose reconcile leaves the old data behind and makes the PV again.
//!
//! Until the last step a request that is withdrawn or lapses leaves all as it was. From then on nothing stops it.
//! No pod can start with some of its volumes old and some new, because the old stay closed.

use crate::api::check::Check;
use crate::api::{
    Closure, CopyOrder, EventReason, Fault, Phase, Reason, RollbackPhase, RollbackRequest, RollbackStatus,
    StoredVolumeSpec, StoredVolumeStatus, names,
};
use crate::cache::{By, Cache, Pod, PodPhase, Snapshot, StoredVolume};
use crate::controller::volume::provision;
use crate::domain::class_quota::{self, Demand};
use crate::domain::lifecycle::{self, Transition};
use crate::domain::request::{self, DEFAULT_KEEP_FOR, Request};
use crate::domain::{check, views};
use crate::domain::{quota, resolution, room, source, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, StoreId, VolumeAttributes, VolumeId, some_of};

/// Even with `keepFor: 0s`, there is this long to undo a rollback.
const LEAST_KEEP_FOR: Delay = Delay::Seconds(3600);

/// A phase, and what it waits for or why it failed.
type Progress = (RollbackPhase, String);

pub fn must_finish(snapshot: &Snapshot) -> bool {
    snapshot
        .status
        .rollback
        .as_ref()
        .is_some_and(|rollback| rollback.phase == RollbackPhase::Switching)
}

/// Whether data is closed for a rollback that is over.
pub fn is_closed_in_vain(cache: &Cache, data: &StoredVolume) -> bool {
    let Some(closure) = &data.status.closed else {
        return false;
    };
    let snapshot = cache.snapshots.get(data.owner_name().sibling(&closure.snapshot));
    !snapshot
        .and_then(|snapshot| snapshot.status.rollback.as_ref())
        .is_some_and(RollbackStatus::is_under_way)
}

fn draft_id(snapshot: &Snapshot, request: &str, volume: &str) -> VolumeId {
    VolumeId::derive(&[&snapshot.meta.uid, request, volume])
}

fn drafts<'c>(cache: &'c Cache, snapshot: &Snapshot) -> Vec<&'c StoredVolume> {
    let Some(rollback) = &snapshot.status.rollback else {
        return Vec::new();
    };
    let ids = snapshot
        .spec
        .volumes
        .iter()
        .map(|volume| draft_id(snapshot, &rollback.id, volume));
    ids.filter_map(|id| cache.stored_volumes.get(id.as_str())).collect()
}

/// Lets the drafts go that no volume has taken.
pub fn drop_drafts(cache: &Cache, snapshot: &Snapshot, plan: &mut Plan) {
    for draft in drafts(cache, snapshot)
        .into_iter()
        .filter(|draft| draft.status.replaces.is_some() && draft.is_left_behind())
    {
        plan.edit(draft, |spec, status| {
            spec.attributes.keep_for = Delay::ZERO;
            status.replaces = None;
        });
    }
}

/// Takes the next step, and returns the status afterwards.
pub fn advance(
    cache: &Cache,
    snapshot: &Snapshot,
    pieces: &[&StoredVolume],
    ready: &ReadyCondition,
    plan: &mut Plan,
) -> Option<RollbackStatus> {
    let request = snapshot
        .meta
        .annotation(names::ROLLBACK)
        .and_then(|json| serde_json::from_str::<RollbackRequest>(json).ok());
    let request = request.filter(|request| !plan.due(Some(request.until)));
    let old = snapshot.status.rollback.as_ref();
    let Some(current) = old.filter(|old| old.is_under_way()) else {
        drop_drafts(cache, snapshot, plan);
        // The status is written first, so that whatever is made for it can be found again.
        let new = request.filter(|request| old.is_none_or(|old| old.id != request.id));
        let begun = new.map(|new| RollbackStatus {
            id: new.id,
            phase: RollbackPhase::Copying,
            message: "its copies".into(),
            volumes: new.volumes,
            pods: Vec::new(),
            left_behind: Vec::new(),
        });
        return begun.or(old.cloned());
    };
    let drafts = drafts(cache, snapshot);
    let request = request.filter(|request| request.id == current.id);
    let has_go_ahead = request.as_ref().is_some_and(|request| request.go_ahead);
    let (phase, message) = match current.phase {
        RollbackPhase::Switching => switch(cache, snapshot, current, &drafts, plan),
        _ if request.is_none() => (RollbackPhase::Failed, "it was withdrawn".into()),
        _ if ready.reason != Reason::Taken => (
            RollbackPhase::Failed,
            format!("the Snapshot is not Ready: {}", ready.message),
        ),
        _ => match prepare(cache, snapshot, current, pieces, plan) {
            Ok((RollbackPhase::Stopped, _)) if has_go_ahead && current.phase == RollbackPhase::Stopped => (
                RollbackPhase::Switching,
                "its claims to be bound to the new data".into(),
            ),
            Ok(progress) => progress,
            Err(why) => (RollbackPhase::Failed, why.message),
        },
    };
    let left_behind = match (current.phase, phase) {
        (RollbackPhase::Stopped, RollbackPhase::Switching) => {
            drafts.iter().filter_map(|it| it.status.replaces.clone()).collect()
        }
        _ => current.left_behind.clone(),
    };
    let replaced = drafts
        .iter()
        .filter_map(|draft| cache.stored_volumes.get(draft.status.replaces.as_ref()?.as_str()));
    let pods = replaced
        .filter(|_| phase == RollbackPhase::Stopping)
        .flat_map(|data| pods_in_the_way(cache, data));
    let pods = pods.map(|pod| pod.meta.uid.clone()).collect();
    Some(RollbackStatus {
        id: current.id.clone(),
        phase,
        message,
        volumes: current.volumes.clone(),
        pods,
        left_behind,
    })
}

/// With no names, all of them.
fn chosen<'c>(pieces: &[&'c StoredVolume], volumes: &[String]) -> Vec<&'c StoredVolume> {
    let is_chosen =
        |piece: &&StoredVolume| volumes.is_empty() || volumes.iter().any(|it| it == source::volume_of(piece));
    pieces.iter().copied().filter(is_chosen).collect()
}

fn present_data<'c>(cache: &'c Cache, snapshot: &Snapshot, volume: &str) -> Result<&'c StoredVolume, ReadyCondition> {
    let data = source::data_of(cache, &snapshot.meta.name.sibling(volume))?;
    if let Some(departure) = &data.status.departure {
        return Err(Reason::InUse.because(format!("Move {} is moving {volume}", departure.by)));
    }
    match &data.status.closed {
        Some(closure) if closure.snapshot != snapshot.meta.name.name() => {
            Err(Reason::InUse.because(format!("a rollback to {} is under way", closure.snapshot)))
        }
        _ => Ok(data),
    }
}

/// Tells `berth rollback`, before it shows its plan, whether a rollback of some volumes could begin now.
pub fn answer_check(cache: &Cache, snapshot: &Snapshot, pieces: &[&StoredVolume], plan: &mut Plan) {
    let Some(check): Option<Check<Vec<String>>> = check::pending(&snapshot.meta) else {
        return;
    };
    let mut earlier: Vec<(&StoredVolume, Bytes)> = Vec::new();
    let outcome = chosen(pieces, &check.question).into_iter().try_for_each(|piece| {
        let volume = source::volume_of(piece);
        let data = present_data(cache, snapshot, volume)?;
        let order =
            order_draft(cache, &piece.id, piece, data, &earlier).map_err(|why| why.after(format!("{volume}:")))?;
        earlier.push((data, data.attributes().size + order.room));
        Ok(())
    });
    check::answer(
        &snapshot.meta,
        check.id,
        outcome.map_err(|why: ReadyCondition| why.message),
        plan,
    );
}

fn prepare(
    cache: &Cache,
    snapshot: &Snapshot,
    current: &RollbackStatus,
    pieces: &[&StoredVolume],
    plan: &mut Plan,
) -> Result<Progress, ReadyCondition> {
    let mut present = Vec::new();
    let mut unfinished = None;
    for piece in chosen(pieces, &current.volumes) {
        let volume = source::volume_of(piece);
        let data = present_data(cache, snapshot, volume)?;
        let id = draft_id(snapshot, &current.id, volume);
        let Some(draft) = cache.stored_volumes.get(id.as_str()) else {
            // One at a time, so that each is weighed against the room that the last has left.
            make_draft(cache, snapshot, &id, piece, data, plan).map_err(|why| why.after(format!("{volume}:")))?;
            return Ok((RollbackPhase::Copying, format!("the copy of {volume}")));
        };
        if draft.status.replaces.as_ref() != Some(&data.id) || !draft.exists() {
            return Err(Reason::CopyFailed.because(format!("the data of {volume} changed meanwhile")));
        }
        if let Some(problem) = draft
            .status
            .problem
            .as_ref()
            .filter(|problem| problem.fault == Fault::CopyFailed)
        {
            return Err(Reason::CopyFailed.because(&problem.message));
        }
        if draft.status.disk.is_none() {
            let state = provision::health(cache, draft)
                .err()
                .map_or(String::new(), |wait| format!(" ({})", wait.message));
            unfinished = unfinished.or(Some(format!("the copy of {volume}{state}")));
        }
        present.push(data);
    }
    match unfinished {
        Some(wait) => Ok((RollbackPhase::Copying, wait)),
        None => stop(cache, snapshot, current, &present, plan),
    }
}

/// The order for a draft, if there is room for it beside `earlier` ones that have no objects.
fn order_draft(
    cache: &Cache,
    id: &VolumeId,
    piece: &StoredVolume,
    data: &StoredVolume,
    earlier: &[(&StoredVolume, Bytes)],
) -> Result<CopyOrder, ReadyCondition> {
    let of = data.attributes();
    source::can_be_copied(piece, of.size, of.block)?;
    let order = source::order(cache, piece, id, of, &data.status.node)?;
    let home = store::present(cache, &of.store)?;
    store::writable(cache, home)?;
    if order.remote {
        store::can_transfer(cache, home)?;
        store::can_transfer(cache, store::present(cache, &piece.attributes().store)?)?;
    }
    let all = [earlier, &[(data, of.size + order.room)]].concat();
    let on = |stores: &[StoreId]| -> Bytes {
        let there = all.iter().filter(|(data, _)| stores.contains(&data.attributes().store));
        there.map(|(_, more)| *more).sum()
    };
    let demand = |(data, more): &(&StoredVolume, Bytes)| {
        let store = cache.stores.get(data.attributes().store.as_str())?;
        Some(Demand::to_add(store, data.attributes().requested_backend(), *more))
    };
    let demands: Vec<Demand> = all.iter().filter_map(demand).collect();
    let both = |why: ReadyCondition| why.after("its present data is kept beside the new, and");
    room::fit_free_beside(
        cache,
        home,
        on(std::slice::from_ref(&home.id)),
        on(home.status.neighbours()),
    )
    .map_err(both)?;
    quota::admit_storage(cache, &of.owner.namespace, all.iter().map(|(_, more)| *more).sum()).map_err(both)?;
    class_quota::admit(cache, &of.owner.namespace, &demands).map_err(both)?;
    Ok(order)
}

fn make_draft(
    cache: &Cache,
    snapshot: &Snapshot,
    id: &VolumeId,
    piece: &StoredVolume,
    data: &StoredVolume,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let (of, order) = (data.attributes(), order_draft(cache, id, piece, data, &[])?);
    plan.allocate(&snapshot.meta, Some(&of.store));
    let mut attributes = VolumeAttributes {
        lineage: Some(piece.lineage().clone()),
        reservation: None,
        keep_for: DEFAULT_KEEP_FOR,
        retain: false,
        created_at: Some(plan.now),
        released_at: Some(plan.now),
        ..of.clone()
    };
    lifecycle::disown(&mut attributes);
    let status = StoredVolumeStatus {
        replaces: Some(data.id.clone()),
        ..StoredVolumeStatus::new(Phase::Released, &data.status.node)
    };
    plan.create_stored_volume(
        id,
        &StoredVolumeSpec {
            copy_from: Some(Box::new(order)),
            ..StoredVolumeSpec::new(attributes)
        },
        &status,
    );
    Ok(())
}

/// The unfinished pods on a node that name the data's claim, or a view of it.
fn pods_of<'c>(cache: &'c Cache, data: &StoredVolume) -> impl Iterator<Item = &'c Pod> + use<'c> {
    cache
        .pods
        .by(By::Claim, data.owner_name().as_str())
        .filter(|pod| pod.node.is_some() && pod.phase != PodPhase::Finished)
        .chain(views::readers(cache, data))
}

/// The pods that may have closed data mounted. One may have got in before its agent heard of the closure.
fn pods_in_the_way<'c>(cache: &'c Cache, data: &'c StoredVolume) -> impl Iterator<Item = &'c Pod> {
    let has_it = |pod: &&Pod| {
        data.status
            .closed
            .as_ref()
            .is_some_and(|closure| closure.pods.contains(&pod.meta.uid) || pod.phase == PodPhase::Running)
    };
    pods_of(cache, data).filter(has_it)
}

fn stop(
    cache: &Cache,
    snapshot: &Snapshot,
    current: &RollbackStatus,
    present: &[&StoredVolume],
    plan: &mut Plan,
) -> Result<Progress, ReadyCondition> {
    let own = snapshot.meta.name.name();
    let (mut left, mut were_closed) = (Vec::new(), true);
    for data in present {
        match &data.status.closed {
            Some(_) => left.extend(pods_in_the_way(cache, data)),
            None => {
                let pods = pods_of(cache, data).map(|pod| pod.meta.uid.clone()).collect();
                plan.edit(data, |_, status| {
                    status.closed = Some(Box::new(Closure {
                        snapshot: own.into(),
                        pods,
                        unmounted: false,
                    }))
                });
                were_closed = false;
            }
        }
    }
    if !were_closed || current.phase == RollbackPhase::Copying {
        return Ok((RollbackPhase::Stopping, "its volumes to close".into()));
    }
    let mut names: Vec<&str> = left
        .iter()
        .map(|pod| views::name_seen_from(snapshot.meta.name.namespace(), pod))
        .collect();
    names.sort_unstable();
    names.dedup();
    let is_mounted = |data: &&&StoredVolume| data.status.closed.as_ref().is_some_and(|closure| !closure.unmounted);
    if let Some(data) = present.iter().find(is_mounted).filter(|_| names.is_empty()) {
        return Ok((
            RollbackPhase::Stopping,
            format!(
                "{} to be unmounted on {}",
                data.attributes().owner.name,
                data.status.node
            ),
        ));
    }
    Ok(if names.is_empty() {
        (RollbackPhase::Stopped, "the go-ahead of `berth rollback`".into())
    } else {
        (
            RollbackPhase::Stopping,
            format!("these pods to stop: {}", some_of(names)),
        )
    })
}

fn switch(
    cache: &Cache,
    snapshot: &Snapshot,
    current: &RollbackStatus,
    drafts: &[&StoredVolume],
    plan: &mut Plan,
) -> Progress {
    let waits: Vec<String> = drafts
        .iter()
        .filter_map(|draft| switch_one(cache, &current.id, draft, plan))
        .collect();
    if let Some(wait) = waits.into_iter().next() {
        return (RollbackPhase::Switching, wait);
    }
    // To open it now would pair its old data with the new data of the others.
    let mut replaced = current
        .left_behind
        .iter()
        .filter_map(|id| cache.stored_volumes.get(id.as_str()));
    if let Some(old) = replaced.find(|old| old.status.phase == Phase::Live) {
        let name = &old.attributes().owner.name;
        return (
            RollbackPhase::Switching,
            format!("the copy for {name}, which is lost. Delete {name}, and clone it from the snapshot"),
        );
    }
    let message = format!("it was rolled back to Snapshot {}", snapshot.meta.name.name());
    for draft in drafts.iter().filter(|draft| draft.status.phase == Phase::Live) {
        if plan.edit(draft, |_, status| status.replaces = None)
            && let Some(owner) = resolution::owner_of(cache, draft)
        {
            plan.event(owner, EventReason::RolledBack, &message);
        }
    }
    (RollbackPhase::Done, String::new())
}

/// Returns what there is still to wait for. There is nothing if the volume has been deleted meanwhile.
fn switch_one(cache: &Cache, request: &str, draft: &StoredVolume, plan: &mut Plan) -> Option<String> {
    let (name, old) = (
        draft.owner_name(),
        cache.stored_volumes.get(draft.status.replaces.as_ref()?.as_str()),
    );
    let binding = Some(format!("the claim {} to be bound to the new data", name.name()));
    if draft.status.phase != Phase::Live {
        let old = old.filter(|old| old.status.phase == Phase::Live && draft.exists())?;
        lifecycle::transition(draft, Transition::Adopt, plan, |spec, _| {
            let own = &spec.attributes;
            spec.attributes = VolumeAttributes {
                size: own.size,
                backend: own.backend,
                created_at: own.created_at,
                lineage: own.lineage.clone(),
                ..old.attributes().clone()
            };
        });
        return binding;
    }
    resolution::owner_of(cache, draft).filter(|owner| owner.deleted.is_none())?;
    let claim = cache.claims.get(&name).filter(|claim| claim.meta.deleted.is_none())?;
    let Some(pv) = request::pv_of(cache, claim)
        .1
        .filter(|pv| pv.data.as_ref() == Some(&draft.id))
    else {
        return binding;
    };
    // The write also has Kubernetes look at the claim now. It took it for lost while its PV was gone.
    if claim.meta.annotation(names::ROLLED_BACK) != Some(request)
        || !claim.bound
        || old.is_some_and(|old| old.status.phase == Phase::Live)
    {
        plan.annotate(&claim.meta, names::ROLLED_BACK, Some(request));
        return binding;
    }
    // The kubelet of a pod from before the new PV goes on asking for the old data.
    let stale =
        pods_of(cache, draft).filter(|pod| pod.meta.created <= pv.meta.created && pod.phase == PodPhase::Pending);
    stale
        .filter(|pod| pod.meta.controller.is_some())
        .for_each(|pod| plan.delete(&pod.meta));
    None
}

/// Releases the data that a volume had before its rollback. Its room in a Reservation passes to the new data.
pub fn leave_behind(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) {
    let now = plan.now;
    for old in resolution::owned(cache, request.owner).filter(|old| data.status.replaces.as_ref() == Some(&old.id)) {
        lifecycle::transition(old, Transition::Release, plan, |spec, _| {
            lifecycle::disown(&mut spec.attributes);
            spec.attributes.released_at = Some(now);
            spec.attributes.keep_for = spec.attributes.keep_for.max(LEAST_KEEP_FOR);
            spec.attributes.reservation = None;
        });
    }
}
