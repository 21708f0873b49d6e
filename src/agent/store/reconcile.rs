//! Reconciles the stores on this node with their Store objects. It is pure: `scan` looks at the disks.
//!
//! Reads: this node, its agent's Lease, the Stores whose IDs are on its disks, and what `scan` saw.
//! Writes: the agent's report in its Lease, and the status of each Store that this node has.
//! Keeps true: a directory is used only if the Store names this node and no copy is ahead of it.

use super::backends::Support;
use crate::api::{AgentReport, Endpoint, Feature, Health, SeenStore, SharedRoom, StoreSpec, StoreStatus, names};
use crate::cache::{Cache, Kind, Meta, Name};
use crate::config::StoreSettings;
use crate::domain::store;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, difference};
use crate::storage::{Space, Stamp};
use crate::types::Bytes;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use std::ops::RangeInclusive;

const MOST_PROBLEMS: usize = 20;

/// A configured directory that has a stamp.
#[derive(Clone)]
pub struct ObservedStore {
    pub settings: StoreSettings,
    pub stamp: Stamp,
    pub space: Space,
    pub support: Support,
    /// The volumes that have a readable record.
    pub volumes: usize,
    pub problems: Vec<String>,
    /// What the disk has free plus what its volumes take, if both were measured at one time. Where copies share blocks,
    /// only its bounds are known.
    pub room: Option<RangeInclusive<Bytes>>,
    /// The least that its volumes took when they were last measured.
    pub taken: Bytes,
    /// The number of its filesystem's device.
    pub device: Option<u64>,
    /// The part of the room that is never promised.
    pub keep_free: Bytes,
    /// This is an earlier look, and the latest has not come back.
    pub unresponsive: bool,
    /// The epoch of a copy that was reported before this look found the store in its place.
    pub rival: Option<i64>,
}

/// All that an agent has to report.
#[derive(Default)]
pub struct ObservedNode {
    pub pod: Option<String>,
    pub unregistered: Option<String>,
    pub endpoint: Option<Endpoint>,
    pub stores: Vec<ObservedStore>,
    /// Why a configured path is not a store.
    pub problems: Vec<String>,
    /// The paths whose first look has not come back.
    pub unknown: Vec<String>,
}

/// The epoch of the latest copy that stands beside a store, if the store is not ahead of it.
pub fn rival_epoch(cache: &Cache, node: &str, this: &ObservedStore) -> Option<i64> {
    let copies = cache.stores.get(this.stamp.id.as_str())?.status.copies.iter();
    let others = copies.filter(|copy| copy.node != node || copy.path != this.settings.path);
    others
        .map(|copy| copy.epoch)
        .max()
        .filter(|epoch| *epoch >= this.stamp.epoch)
}

/// The kubelet evicts pods when 10% of its own filesystem is free, or 15% of the one with the images.
pub fn keep_free(settings: &StoreSettings, space: &Space, shared_with_kubelet: bool) -> Bytes {
    let percent = settings
        .keep_free_percent
        .unwrap_or(if shared_with_kubelet { 15 } else { 0 });
    Bytes::new((space.size.get() / 100).saturating_mul(percent.into()))
}

/// Whether a directory is the store itself. The Store object decides between nodes, and the epoch between copies.
fn holds(cache: &Cache, node: &str, observed: &ObservedNode, this: &ObservedStore) -> bool {
    let status = cache.stores.get(this.stamp.id.as_str()).map(|store| &store.status);
    let in_use = |it: &ObservedStore| status.is_some_and(|status| status.path == it.settings.path);
    let fit = |it: &&ObservedStore| {
        let Some(status) = status else { return true };
        let may_succeed = Some(it.stamp.epoch) > status.copy_epoch_seen && !observed.unknown.contains(&status.path);
        status.node == node && it.stamp.epoch >= status.epoch && (in_use(it) || may_succeed)
    };
    let same = observed.stores.iter().filter(|it| it.stamp.id == this.stamp.id);
    let best = same.filter(fit).max_by_key(|it| (in_use(it), it.stamp.epoch));
    best.is_some_and(|best| best.settings.path == this.settings.path)
}

/// Whether the agent may use a directory: it is the store itself, and the cluster has agreed that this node has it.
pub fn may_use(cache: &Cache, node: &str, observed: &ObservedNode, this: &ObservedStore) -> bool {
    cache.stores.get(this.stamp.id.as_str()).is_some() && holds(cache, node, observed, this)
}

/// The report goes first: a Store whose node's report lacks it counts as having left.
pub fn reconcile(cache: &Cache, node: &str, observed: &ObservedNode, plan: &mut Plan) {
    let stores = observed.stores.as_slice();
    let (installation, old) = (cache.installation(), cache.report_of(node));
    let seen = |it: &ObservedStore| {
        let is_original = holds(cache, node, observed, it);
        // The count matters once for each installation, and after that only whether it is zero. Following it would cost a
        // write for each volume.
        let counted = old.filter(|old| old.installation == installation).and_then(|old| {
            old.stores
                .iter()
                .find(|old| old.id == it.stamp.id && old.copy_epoch.is_none())
        });
        let volumes = if is_original {
            counted.map_or(it.volumes, |old| old.volumes.max(1).min(it.volumes))
        } else {
            0
        };
        SeenStore {
            id: it.stamp.id.clone(),
            path: it.settings.path.clone(),
            copy_epoch: (!is_original).then_some(it.stamp.epoch),
            volumes,
        }
    };
    // A store that is only slow to answer has not left.
    let slow = old
        .iter()
        .flat_map(|old| &old.stores)
        .filter(|store| observed.unknown.contains(&store.path));
    let report = AgentReport {
        version: env!("CARGO_PKG_VERSION").into(),
        pod: observed.pod.clone(),
        unregistered: observed.unregistered.clone(),
        endpoint: observed.endpoint.clone(),
        // Until it has seen every store, it cannot tell a new installation what there is.
        installation: if observed.unknown.is_empty() {
            installation.clone()
        } else {
            old.and_then(|it| it.installation.clone())
        },
        stores: stores.iter().map(seen).chain(slow.cloned()).collect(),
        problems: observed.problems.clone(),
    };
    let Some(owner) = cache.nodes.get(node) else { return };
    if old != Some(&report) {
        publish_report(cache, &owner.meta, &report, plan);
    }
    let held: Vec<&ObservedStore> = stores.iter().filter(|it| holds(cache, node, observed, it)).collect();
    held.iter().for_each(|it| describe(cache, node, it, &held, plan));
}

/// The room of a store together with the others on its filesystem. Each alone counts all of its free space as its own.
fn shared_room(seen: &ObservedStore, all: &[&ObservedStore], old: Option<&StoreStatus>) -> Option<SharedRoom> {
    // A directory with a project quota of its own shows that as its size.
    let is_together = |it: &&&ObservedStore| it.device == seen.device && it.space.size == seen.space.size;
    let together: Vec<&ObservedStore> = all.iter().filter(is_together).copied().collect();
    let others = || together.iter().filter(|it| it.stamp.id != seen.stamp.id);
    let with: Vec<_> = others().map(|it| it.stamp.id.clone()).collect();
    if with.is_empty() || seen.device.is_none() {
        return None;
    }
    let before = old
        .and_then(|old| old.shared.as_ref())
        .filter(|shared| shared.with == with);
    let own = match (room_of(seen, old), before) {
        (Some(room), _) => room,
        (None, Some(before)) => return Some(before.clone()),
        (None, None) => seen.space.available + seen.taken,
    };
    let room = (own + others().map(|it| it.taken).sum()).saturating_sub(seen.keep_free);
    let whole = seen.space.total.floor();
    let capacity: Bytes = together.iter().map(|it| it.settings.capacity.unwrap_or(whole)).sum();
    Some(SharedRoom {
        with,
        usable: usable(room, capacity.min(whole), before.map(|before| before.usable)),
    })
}

fn describe(cache: &Cache, node: &str, seen: &ObservedStore, all: &[&ObservedStore], plan: &mut Plan) {
    let (id, space) = (&seen.stamp.id, &seen.space);
    let store = cache.stores.get(id.as_str());
    let old = store.map(|store| &store.status);
    let capacity = seen
        .settings
        .capacity
        .map_or(space.total.floor(), |cap| cap.min(space.total.floor()));
    // Some filesystems report a size that wavers.
    let wavers = |old: &Bytes| {
        seen.settings.capacity.is_none()
            && (*old).saturating_sub(capacity).max(capacity.saturating_sub(*old)).get() < old.get() / 100
    };
    let capacity = old.map(|old| old.capacity).filter(wavers).unwrap_or(capacity);
    let was_full = old.is_some_and(|old| old.health == Health::Full);
    let full =
        space.available < Bytes::mebi(if was_full { 4 } else { 1 }) || space.inodes > 0 && space.free_inodes == 0;
    let mut problems = seen.problems.clone();
    if problems.len() > MOST_PROBLEMS {
        problems.splice(
            MOST_PROBLEMS..,
            [format!("and {} more", seen.problems.len() - MOST_PROBLEMS)],
        );
    }
    let new = StoreStatus {
        node: node.into(),
        path: seen.settings.path.clone(),
        class: seen.settings.class.clone(),
        filesystem: seen.support.filesystem.clone(),
        features: Feature::ALL.map(Feature::name).into(),
        backends: seen.support.backends(),
        unavailable_backends: seen.support.unavailable.clone(),
        capacity,
        usable: match (room_of(seen, old), old) {
            (None, Some(old)) => old.usable.min(capacity),
            (room, old) => usable(
                room.unwrap_or(space.available).saturating_sub(seen.keep_free),
                capacity,
                old.map(|old| old.usable),
            ),
        },
        shared: shared_room(seen, all, old),
        health: if space.read_only {
            Health::ReadOnly
        } else if full {
            Health::Full
        } else {
            Health::Healthy
        },
        unresponsive: seen.unresponsive,
        copy_epoch_seen: seen.rival.max(old.and_then(|old| old.copy_epoch_seen)),
        epoch: seen.stamp.epoch,
        problems,
        ..old.cloned().unwrap_or_default()
    };
    match store {
        Some(store) if store.status == new => {}
        Some(store) => plan.patch(
            &store.meta,
            json!({"status": difference(&json!(store.status), &json!(new))}),
        ),
        None if cache.installation().is_none() => {}
        None => plan.create(
            Kind::Store,
            &Name::of(id.as_str()),
            BerthObject {
                metadata: objects::labelled(names::STORE, id.as_str()),
                spec: StoreSpec::default(),
                status: Some(new),
            },
        ),
    }
}

/// Within its bounds, the room is taken to be as it was.
fn room_of(seen: &ObservedStore, old: Option<&StoreStatus>) -> Option<Bytes> {
    let (least, most) = seen.room.clone()?.into_inner();
    let as_it_was = old.map_or(least, |old| {
        old.usable + store::usable_step(old.capacity) + seen.keep_free
    });
    Some(as_it_was.min(most).max(least))
}

/// Never more than the real room. It stays a step below that, so that other files can come and go without a write.
fn usable(room: Bytes, capacity: Bytes, old: Option<Bytes>) -> Bytes {
    let step = store::usable_step(capacity);
    let fresh = room.saturating_sub(step).floor().min(capacity);
    old.filter(|old| *old <= room.min(capacity) && fresh <= *old + step && (fresh < capacity || *old == capacity))
        .unwrap_or(fresh)
}

fn publish_report(cache: &Cache, node: &Meta, report: &AgentReport, plan: &mut Plan) {
    let name = cache.own(&names::agent_lease(node.name.as_str()));
    let metadata = ObjectMeta {
        annotations: objects::map([(names::REPORT, &json!(report).to_string())]),
        owner_references: Some(vec![objects::controlled_by(node)]),
        ..objects::labelled(names::APP, "berth")
    };
    match cache.leases.get(&name) {
        Some(lease) => plan.patch(&lease.meta, json!({"metadata": metadata})),
        None => plan.create(Kind::Lease, &name, Lease { metadata, spec: None }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usable_room_is_never_overstated_and_ignores_small_changes() {
        let (mut random, capacity) = (fastrand::Rng::with_seed(3), Bytes::mebi(10_000));
        let (mut shown, mut changes) = (usable(Bytes::mebi(5000), capacity, None), 0);
        for _ in 0..1000 {
            let room = Bytes::mebi(random.i64(4900..5100));
            let next = usable(room, capacity, Some(shown));
            changes += usize::from(next != shown);
            shown = next;
            assert!(shown <= room);
        }
        assert_eq!(changes, 0);
        assert!(usable(Bytes::mebi(1000), capacity, Some(shown)) <= Bytes::mebi(1000));
        assert_eq!(usable(Bytes::mebi(99_000), capacity, Some(shown)), capacity);
    }
}
