//! Takes a Snapshot's data to another store: after its volume in a Move, or off a store that is drained.
//!
//! The snapshots of one source go one at a time, the newest first, so that each can share blocks with the last.
//! `domain::data::snapshots` says when the new copy is current, and `replace::supersede` then releases the old.

use crate::api::{CopyRequest, Fault, Feature, Fill, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus};
use crate::cache::{By, Cache, Snapshot, Store, StoredVolume};
use crate::controller::installation;
use crate::domain::data::{lineage, snapshots};
use crate::domain::room::{self, Need};
use crate::domain::{source, standby, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, CopiedFrom, Delay, VolumeAttributes, VolumeId};

/// From one try to the next, after a failure.
const RETRY: Delay = Delay::Seconds(300);

/// Takes the next step for each of its volumes. Returns how those stand that are to move.
pub fn run(cache: &Cache, snapshot: &Snapshot, pieces: &[&StoredVolume], plan: &mut Plan) -> Vec<String> {
    let mut remarks = Vec::new();
    for piece in pieces.iter().filter(|piece| piece.status.phase == Phase::Live) {
        let stands =
            step(cache, snapshot, piece, plan).unwrap_or_else(|why| Some(format!("cannot move yet: {}", why.message)));
        remarks.extend(stands.map(|stands| format!("its copy of {} {stands}", source::volume_of(piece))));
    }
    remarks
}

fn is_drained(cache: &Cache, piece: &StoredVolume) -> bool {
    cache
        .stores
        .get(piece.attributes().store.as_str())
        .is_some_and(|store| store.spec.drain)
}

fn is_to_leave(cache: &Cache, piece: &StoredVolume) -> bool {
    let is_in_place = piece.status.phase == Phase::Live && piece.is_whole();
    is_in_place && (piece.status.follows || is_drained(cache, piece))
}

fn step(
    cache: &Cache,
    snapshot: &Snapshot,
    piece: &StoredVolume,
    plan: &mut Plan,
) -> Result<Option<String>, ReadyCondition> {
    let mut copies = snapshots::copies(cache, piece.taken_as().as_str());
    if let Some(copy) = copies.find(|copy| snapshots::is_arriving(copy)) {
        return await_arrival(cache, piece, copy, plan);
    }
    if !is_to_leave(cache, piece) {
        return Ok(None);
    }
    let volume = lineage::live_data(cache, piece.lineage());
    let is_with_its_volume = volume.is_some_and(|it| it.attributes().store == piece.attributes().store);
    if !is_drained(cache, piece) && (volume.is_none() || is_with_its_volume) {
        plan.edit(piece, |_, status| status.follows = false);
        return Ok(None);
    }
    if is_with_its_volume {
        return Ok(Some("moves once that volume has".into()));
    }
    let family = family_of(cache, piece);
    let goes_first = |other: &&&StoredVolume| {
        let is_newer = (other.made_at(), &other.id) > (piece.made_at(), &piece.id);
        let is_due = other.attributes().store == piece.attributes().store && is_newer && is_to_leave(cache, other);
        is_due || snapshots::is_arriving(other) && other.exists() && other.status.problem.is_none()
    };
    if family.iter().any(|other| goes_first(&other)) {
        return Ok(Some("moves after other snapshots of that volume".into()));
    }
    installation::ready(cache)?;
    store::present(cache, &piece.attributes().store).and_then(|home| store::can_transfer(cache, home))?;
    let target = choose(cache, piece, volume, &family)?;
    request_copy(cache, snapshot, piece, target, plan);
    Ok(Some(format!("is moving to {}", target.describe())))
}

/// All the copies of the snapshots of its source.
fn family_of<'c>(cache: &'c Cache, piece: &StoredVolume) -> Vec<&'c StoredVolume> {
    let origin = piece.origin_id();
    cache.stored_volumes.by(By::Origin, origin).collect()
}

fn await_arrival(
    cache: &Cache,
    piece: &StoredVolume,
    copy: &StoredVolume,
    plan: &mut Plan,
) -> Result<Option<String>, ReadyCondition> {
    let target = cache.stores.get(copy.attributes().store.as_str());
    let Some(target) = target.filter(|it| !it.spec.is_closed() && copy.exists() && is_to_leave(cache, piece)) else {
        plan.delete(&copy.meta);
        return Ok(None);
    };
    store::reachable(cache, &target.id)?;
    let Some(problem) = &copy.status.problem else {
        return Ok(Some(format!("is moving to {}", target.describe())));
    };
    if problem.fault == Fault::CopyFailed && plan.due(RETRY.after(copy.meta.created)) {
        plan.delete(&copy.meta);
    }
    Err(Reason::CopyFailed.because(&problem.message))
}

/// It may share no block with what its target has.
fn room_for(piece: &StoredVolume) -> Bytes {
    piece.taken().map_or(Bytes::ZERO, |taken| taken.held).ceil() + Bytes::mebi(1)
}

/// Its volume's store. If a drain of its store or its node waits for it, any other will do: first one that has its like, and then one of its class.
fn choose<'c>(
    cache: &'c Cache,
    piece: &StoredVolume,
    volume: Option<&StoredVolume>,
    family: &[&StoredVolume],
) -> Result<&'c Store, ReadyCondition> {
    let takes_it = |store: &'c Store, spare: Bytes| {
        store::open(cache, store)?;
        store::supports(store, Feature::MoveSnapshots)?;
        store::can_transfer(cache, store)?;
        room::fit_free(cache, store, room_for(piece) + spare)?;
        let need = Need {
            store,
            backend: piece.attributes().requested_backend(),
            size: room_for(piece),
        };
        room::admit_together(cache, &piece.attributes().owner.namespace, &[need]).map(|()| store)
    };
    // Old snapshots must leave the room for a new one, or no rotation would ever remove them.
    let beside_it =
        |volume: &StoredVolume| takes_it(store::present(cache, &volume.attributes().store)?, room_for(piece));
    let holds_node = cache.is_being_drained(&piece.status.node) && standby::drain::is_protected(cache, piece);
    match volume.map(beside_it) {
        Some(outcome) if outcome.is_ok() || !is_drained(cache, piece) && !holds_node => return outcome,
        _ => {}
    }
    let class = cache
        .stores
        .get(piece.attributes().store.as_str())
        .map(|home| &home.status.class);
    let mut stores: Vec<&Store> = cache
        .stores
        .all()
        .filter(|store| store::open(cache, store).is_ok())
        .filter(|store| !holds_node || !cache.is_being_drained(&store.status.node))
        .collect();
    stores.sort_by_key(|store| {
        let has_its_like = family.iter().any(|other| other.attributes().store == store.id);
        (!has_its_like, Some(&store.status.class) != class, &store.id)
    });
    let mut first_refusal = None;
    for store in stores {
        match takes_it(store, Bytes::ZERO) {
            Ok(store) => return Ok(store),
            Err(why) => first_refusal = first_refusal.or(Some(why)),
        }
    }
    Err(first_refusal.unwrap_or_else(|| Reason::StoreUnavailable.because("no other store is open")))
}

fn request_copy(cache: &Cache, snapshot: &Snapshot, piece: &StoredVolume, target: &Store, plan: &mut Plan) {
    let all = cache.stored_volumes.by(By::TakenAs, piece.taken_as().as_str());
    let generation = all
        .map(|copy| copy.attributes().generation)
        .max()
        .unwrap_or(0)
        .saturating_add(1);
    let id = VolumeId::derive(&[piece.id.as_str(), target.id.as_str(), &generation.to_string()]);
    let attributes = VolumeAttributes {
        store: target.id.clone(),
        generation,
        supersedes: Some(piece.id.clone()),
        copied_from: Some(Box::new(CopiedFrom {
            source: format!("Snapshot/{}", snapshot.meta.name.name()),
            lineage: None,
            snapshot: Some(piece.taken_as().clone()),
        })),
        ..piece.attributes().clone()
    };
    let request = CopyRequest {
        data: piece.id.clone(),
        group: vec![id.clone()],
        max_pause: source::DEFAULT_MAX_PAUSE,
        room: room_for(piece),
        remote: true,
    };
    let status = StoredVolumeStatus {
        // Its volume may have moved on meanwhile.
        follows: piece.status.follows,
        ..StoredVolumeStatus::new(Phase::Live, &target.status.node)
    };
    plan.allocate(&snapshot.meta, Some(&target.id));
    plan.create_stored_volume(
        &id,
        &StoredVolumeSpec::new(attributes, Fill::Copy(Box::new(request))),
        &status,
    );
}
