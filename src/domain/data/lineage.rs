//! Which of a volume's copies is current: the one of the highest generation.
//!
//! Generations are written on the disks, and agents take none back, so no backup of etcd undoes a replacement.
//! `controller::replace` is the one place that raises a generation under a claim.

use std::cmp::Ordering;

use jiff::Timestamp;

use crate::api::{Phase, Reason, Stage};
use crate::cache::{By, Cache, Name, StoredVolume};
use crate::domain::data::snapshots;
use crate::domain::{resolution, store};
use crate::runtime::ReadyCondition;
use crate::types::{Replaced, RequestKind, Requester, Role, Superseded, VolumeId};

/// A backup of etcd could make successors form a ring.
const LONGEST_CHAIN: usize = 64;
/// How many of a volume's Moves are remembered, and how many of its Restores.
const HISTORY: usize = 32;
/// Puts new data ahead of data that no agent has reported, whose generation is not known.
pub const LEAP: i64 = 1000;

/// Whether `new` has taken the place of `old`, directly or through others.
pub fn supersedes(new: &StoredVolume, old: &StoredVolume) -> bool {
    let (newer, older) = (new.attributes(), old.attributes());
    let has_been_current = matches!(newer.role, Role::Volume | Role::Superseded(_));
    if new.id == old.id || !has_been_current || new.owner_name() != old.owner_name() {
        return false;
    }
    match newer.generation.cmp(&older.generation) {
        Ordering::Greater => new.lineage() == old.lineage() || has_replaced(new, &old.id).is_some(),
        // A move of disk format 1 left only its fence.
        Ordering::Equal => {
            let has_its_owner = newer.role == Role::Volume && newer.owner.uid == older.owner.uid;
            let is_for_restore = old
                .status
                .outgoing
                .as_ref()
                .is_some_and(|it| it.by.kind == RequestKind::Restore);
            has_its_owner && !is_for_restore && old.fence() == Some(&new.id)
        }
        Ordering::Less => false,
    }
}

/// The latest replacement in some data's history that took its volume from `old`.
pub fn has_replaced<'d>(data: &'d StoredVolume, old: &VolumeId) -> Option<&'d Replaced> {
    let mut history = data.attributes().history.iter();
    history.rfind(|replaced| replaced.data.as_ref() == Some(old))
}

/// All the data that supersedes this, the nearest first.
pub fn successors<'c>(cache: &'c Cache, old: &StoredVolume) -> Vec<&'c StoredVolume> {
    let named = cache.stored_volumes.by(By::Claim, old.owner_name().as_str());
    let mut found: Vec<&StoredVolume> = named.filter(|new| supersedes(new, old)).collect();
    found.sort_by_key(|new| new.attributes().generation);
    found
}

/// The data that the volume of some lineage has now.
pub fn live_data<'c>(cache: &'c Cache, lineage: &VolumeId) -> Option<&'c StoredVolume> {
    let later = cache.stored_volumes.by(By::Lineage, lineage.as_str());
    let all = later.chain(cache.stored_volumes.get(lineage.as_str()));
    let live = all.filter(|data| data.status.phase == Phase::Live && *data.role() == Role::Volume);
    live.max_by_key(|data| data.attributes().generation)
}

/// The generation with which `data` becomes current under a name.
pub fn next_generation(cache: &Cache, name: &Name, data: &StoredVolume, replaces: Option<&VolumeId>) -> i64 {
    let known = || cache.stored_volumes.by(By::Claim, name.as_str()).chain([data]);
    let highest = known().map(|piece| piece.attributes().generation).max().unwrap_or(0);
    let named_as_successor = known().flat_map(|piece| [piece.fence(), piece.superseded_by()]);
    let has_gap = named_as_successor
        .chain([replaces])
        .flatten()
        .any(|id| cache.stored_volumes.get(id.as_str()).is_none());
    highest.saturating_add(if has_gap { LEAP } else { 1 })
}

/// The history of data that is being promoted: its own, that of the data that it replaces, and this replacement.
pub fn extend_history(own: &[Replaced], inherited: &[Replaced], latest: Replaced) -> Vec<Replaced> {
    let mut all: Vec<Replaced> = own.iter().filter(|it| !inherited.contains(it)).cloned().collect();
    all.extend_from_slice(inherited);
    let kind = latest.by.kind;
    all.push(latest);
    let mut surplus = all
        .iter()
        .filter(|it| it.by.kind == kind)
        .count()
        .saturating_sub(HISTORY);
    all.retain(|replaced| {
        let is_forgotten = surplus > 0 && replaced.by.kind == kind;
        surplus -= usize::from(is_forgotten);
        !is_forgotten
    });
    all
}

/// When a Move or a Restore of this very name and spec was carried out in a namespace, if it was.
pub fn done_at(cache: &Cache, namespace: &str, requester: &Requester) -> Option<Timestamp> {
    let named = cache.stored_volumes.by(By::Label, namespace);
    let own = named.filter(|data| !resolution::is_foreign(cache, data));
    let mut history = own.flat_map(|data| &data.attributes().history);
    history
        .find(|replaced| replaced.by == *requester)
        .map(|replaced| replaced.at)
}

/// What became of the volume that superseded data once was.
pub enum Successor<'c> {
    /// The volume has this data now. `is_moved` says that only Moves led to it, so that nothing was left out.
    Current { data: &'c StoredVolume, is_moved: bool },
    /// This data is lost, or no agent has reported it.
    Missing(VolumeId),
    /// The volume was deleted, or there never was one.
    Unwanted,
}

pub fn successor<'c>(cache: &'c Cache, old: &'c StoredVolume) -> Successor<'c> {
    if let Some(data) = snapshots::successor(cache, old) {
        return Successor::Current { data, is_moved: true };
    }
    if let Some(id) = old.attributes().moved_to() {
        return Successor::Missing(id.clone());
    }
    let (mut data, mut is_moved) = (old, true);
    for _ in 0..LONGEST_CHAIN {
        let Role::Superseded(Superseded { by: Some(id), moved }) = data.role() else {
            break;
        };
        is_moved &= moved;
        match cache.stored_volumes.get(id.as_str()) {
            Some(next) if next.is_released() => data = next,
            Some(next) if next.status.phase == Phase::Lost => return Successor::Missing(id.clone()),
            Some(next) if *next.role() == Role::Volume => return Successor::Current { data: next, is_moved },
            Some(next) => data = next,
            None => return Successor::Missing(id.clone()),
        }
    }
    Successor::Unwanted
}

/// Whether data was left by a Move, and all of it lives on in a store that is there.
pub fn lives_on(cache: &Cache, old: &StoredVolume) -> bool {
    if old.attributes().is_snapshot() {
        return snapshots::lives_on(cache, old);
    }
    let is_elsewhere = |data: &StoredVolume| {
        let store = &data.attributes().store;
        data.exists() && *store != old.attributes().store && store::reachable(cache, store).is_ok()
    };
    let Role::Superseded(Superseded {
        by: Some(id),
        moved: true,
    }) = old.role()
    else {
        return false;
    };
    let is_in_next = cache.stored_volumes.get(id.as_str()).is_some_and(is_elsewhere);
    is_in_next || matches!(successor(cache, old), Successor::Current { data, is_moved: true } if is_elsewhere(data))
}

/// The data that a volume's next pod is to mount. Once a replacement has stopped its pods, that is the new data.
pub fn destination<'c>(cache: &'c Cache, data: &'c StoredVolume) -> &'c StoredVolume {
    match &data.status.outgoing {
        Some(outgoing) if outgoing.stage == Stage::Fencing => {
            cache.stored_volumes.get(outgoing.to.as_str()).unwrap_or(data)
        }
        _ => data,
    }
}

/// Why data stays fenced although nothing is about to replace it, if so.
pub fn is_open(data: &StoredVolume) -> Result<(), ReadyCondition> {
    if let Some(revocation) = data
        .status
        .revocation
        .as_ref()
        .filter(|_| data.status.outgoing.is_none())
    {
        return Err(Reason::StoreUnavailable.because(format!(
            "{} did not finish failing it over. It opens once its standby's agent confirms that; if that disk is dead, run \
             `berth forget` on it. If the pod's other volumes were failed over, run `berth failover {}`, or `berth restore {}` \
             to go on with the data as it was",
            revocation.by,
            data.attributes().owner.name,
            data.id
        )));
    }
    let (id, Some(target)) = (&data.id, data.fence()) else {
        return Ok(());
    };
    let why = match &data.status.outgoing {
        Some(outgoing) if outgoing.stage.is_under_way() => return Ok(()),
        Some(outgoing) if outgoing.stage == Stage::Lifting => {
            return Err(Reason::Provisioning.because(format!("the fence of {id} is being lifted")));
        }
        Some(outgoing) => format!(
            "{} was given up, and {id} stays fenced until an agent confirms that {target} is not in use. If the disk of \
             {target} is dead, run `berth forget` on its store",
            outgoing.by
        ),
        None => format!(
            "{id} is fenced, because {target} was to replace it. If the disk of {target} is away, wait for it. \
             Otherwise repeat the Restore, or run `berth restore {id}` to go on with the data as it was"
        ),
    };
    Err(Reason::StoreUnavailable.because(why))
}
