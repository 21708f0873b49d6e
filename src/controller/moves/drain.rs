//! Empties a store whose `spec.drain` is set, by Moves that it makes a few at a time. Snapshots leave by
//! themselves, in `snapshot::follow`.
//!
//! Reads: all that is on the store, and the Moves of it.
//! Writes: its own Moves. It deletes them when the drain is called off.
//! Keeps true: a store is called safe to remove only if its loss would lose nothing.

use crate::api::{DrainStatus, MoveSpec, Phase, Reason, names};
use crate::cache::{By, Cache, Kind, Move, Name, Store, StoredVolume};
use crate::domain::data::lineage;
use crate::domain::moves::group::Group;
use crate::domain::request::Request;
use crate::domain::standby;
use crate::domain::{staying, store};
use crate::runtime::Plan;
use crate::runtime::objects::{self, BerthObject};
use crate::types::digest;

/// How many of a store's Moves copy at once. Those that wait for something else do not count.
const AT_ONCE: usize = 2;

pub fn status(cache: &Cache, store: &Store) -> DrainStatus {
    let mut left = DrainStatus {
        reservations: cache.reservations.count(By::Store, store.id.as_str()) as i32,
        ..DrainStatus::default()
    };
    for data in cache
        .stored_volumes
        .by(By::Store, store.id.as_str())
        .filter(|data| data.exists())
    {
        let count = match data.status.phase {
            Phase::Live if data.attributes().is_snapshot() => &mut left.snapshots,
            Phase::Live => &mut left.volumes,
            _ if lineage::lives_on(cache, data) || has_its_primary(cache, data) => &mut left.left_behind,
            _ => &mut left.released,
        };
        *count += 1;
    }
    // What Berth cannot see or read may be somebody's data.
    let is_readable = store.status.problems.iter().all(|problem| !problem.starts_with("vol-"));
    let is_known = is_readable && store::present(cache, &store.id).and_then(store::answers).is_ok();
    left.safe_to_remove = is_known && left.volumes + left.reservations + left.released + left.snapshots == 0;
    left
}

/// Whether it is a standby, and its primary is there.
fn has_its_primary(cache: &Cache, data: &StoredVolume) -> bool {
    let primary = standby::primary_of(cache, data);
    primary.is_some_and(|it| it.is_whole() && store::reachable(cache, &it.attributes().store).is_ok())
}

pub fn reconcile(cache: &Cache, store: &Store, plan: &mut Plan) {
    let own: Vec<&Move> = cache.moves.by(By::Store, store.id.as_str()).collect();
    if !store.spec.drain {
        return own.iter().for_each(|it| plan.delete(&it.meta));
    }
    let is_busy = |it: &&&Move| {
        matches!(
            it.status.reason(),
            None | Some(Reason::Placing | Reason::Copying | Reason::CuttingOver)
        )
    };
    if own.iter().filter(is_busy).count() >= AT_ONCE {
        return;
    }
    let is_lasting = |data: &&StoredVolume| {
        Request::named(cache, &data.owner_name()).is_some_and(|it| it.is_ok_and(|it| !it.ephemeral))
    };
    let live = cache
        .stored_volumes
        .by(By::Store, store.id.as_str())
        .filter(|data| data.status.phase == Phase::Live && !data.attributes().is_snapshot());
    let volumes = live.filter(is_lasting).map(|data| {
        let spec = MoveSpec {
            volumes: vec![data.attributes().owner.name.clone()],
            ..MoveSpec::default()
        };
        (data.attributes().owner.namespace.as_str(), data.id.as_str(), spec)
    });
    let reservations = cache
        .reservations
        .by(By::Store, store.id.as_str())
        .filter(|it| !it.is_stand_in());
    let reservations = reservations.map(|it| {
        let spec = MoveSpec {
            reservation: it.meta.name.name().into(),
            ..MoveSpec::default()
        };
        (it.meta.name.namespace(), it.meta.uid.as_str(), spec)
    });
    for (namespace, identity, spec) in volumes.chain(reservations) {
        let name = Name::new(
            namespace,
            &format!("drain-{}", digest(&[store.id.as_str(), identity], 10)),
        );
        let is_open = staying(&cache.namespaces, namespace).is_some();
        if is_open && cache.moves.get(&name).is_none() && !is_in_hand(cache, namespace, &spec) {
            let metadata = objects::labelled(names::DRAIN, store.id.as_str());
            return plan.create(Kind::Move, &name, BerthObject::new(metadata, spec));
        }
    }
}

/// Whether another Move has its group: any with a target, or a drain's that waits or has failed.
fn is_in_hand(cache: &Cache, namespace: &str, spec: &MoveSpec) -> bool {
    let Ok(group) = Group::of(cache, namespace, spec) else {
        return false;
    };
    let names_some = |it: &Move| {
        it.spec.volumes.iter().any(|name| group.has_claim(name)) || group.has_reservation(&it.spec.reservation)
    };
    let mut drains = cache
        .moves
        .in_namespace(namespace)
        .filter(|it| it.drained_store().is_some() && it.status.reason() != Some(Reason::Moved));
    group.moves(cache).next().is_some() || drains.any(names_some)
}
