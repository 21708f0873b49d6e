//! The promise that no room is given twice: on a node, on a store, or within a quota.
//!
//! A rewind, a moved disk or a second leader can leave room promised twice for good. So the check rests until all has
//! settled, and from then on allows the excess that it found, and never more.

use crate::cluster::{LIMITED, NODE_CPU, STORAGE_QUOTA};
use crate::fs::CAPACITY;
use crate::oracle::Failure;
use berth::api::Phase;
use berth::cache::{By, Cache, Move, Pod, ReservationUse, StoredVolume};
use berth::types::{Bytes, Delay, StoreId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Accounts {
    is_disturbed: bool,
    was_disturbed: bool,
    tolerated: BTreeMap<String, i64>,
    pub steps: usize,
    pub steps_checked: usize,
}

impl Accounts {
    pub fn is_disturbed(&self) -> bool {
        self.is_disturbed
    }

    pub fn was_disturbed(&self) -> bool {
        self.was_disturbed
    }

    pub fn disturbed(&mut self) {
        self.was_disturbed = true;
        self.is_disturbed = true;
    }

    pub fn settled(&mut self, truth: &Cache) {
        if std::mem::take(&mut self.is_disturbed) {
            self.tolerated = excesses(truth);
        }
    }

    pub fn check(&mut self, truth: &Cache) -> Result<(), Failure> {
        self.steps += 1;
        // A Reservation and its stand-in change places in two writes, and its last pod stays behind for a moment.
        let is_switching = |it: &Move| it.status.is_cutting_over() && !it.status.reservations.is_empty();
        if self.is_disturbed || truth.moves.all().any(is_switching) {
            return Ok(());
        }
        self.steps_checked += 1;
        let found = excesses(truth);
        for (pool, excess) in &found {
            let tolerated = self.tolerated.get(pool).copied().unwrap_or(0);
            promise!(
                *excess <= tolerated,
                "{pool} is overcommitted by {excess}, and was by {tolerated}"
            );
        }
        self.tolerated = found;
        Ok(())
    }
}

fn excesses(truth: &Cache) -> BTreeMap<String, i64> {
    let mut all = BTreeMap::new();
    for store in truth.stores.all() {
        all.insert(
            store.id.to_string(),
            storage_promised(truth, &store.id).signed() - CAPACITY.signed(),
        );
    }
    for node in truth.nodes.all().map(|node| node.meta.name.as_str()) {
        all.insert(node.into(), cpu_promised(truth, node) - NODE_CPU);
    }
    // What only waits for its erasure counts against nobody while its disk is away.
    let is_due = |data: &StoredVolume| match data.status.phase {
        Phase::Released => data.attributes().keep_for == Delay::ZERO,
        phase => phase == Phase::Erasing,
    };
    let limited = truth
        .stored_volumes
        .all()
        .filter(|data| data.attributes().owner.namespace == LIMITED && !is_due(data));
    all.insert("the quota".into(), size(limited).signed() - STORAGE_QUOTA.signed());
    all.retain(|_, excess| *excess > 0);
    all
}

fn size<'c>(data: impl Iterator<Item = &'c StoredVolume>) -> Bytes {
    let taken = |data: &StoredVolume| match (data.attributes().is_snapshot(), &data.status.disk) {
        (true, Some(_)) => crate::snapshots::HELD,
        (true, None) => Bytes::ZERO,
        (false, _) => data.attributes().size,
    };
    data.filter(|data| data.status.phase != Phase::Lost).map(taken).sum()
}

fn storage_promised(truth: &Cache, store: &StoreId) -> Bytes {
    let mut promised = size(truth.stored_volumes.by(By::Store, store.as_str()));
    for reservation in truth.reservations.by(By::Store, store.as_str()) {
        let inside = truth.stored_volumes.by(By::Reservation, reservation.meta.name.as_str());
        promised += reservation
            .status
            .held
            .storage()
            .saturating_sub(size(inside.filter(|data| data.attributes().store == *store)));
    }
    promised
}

fn cpu_promised(truth: &Cache, node: &str) -> i64 {
    let cpu = |counts: &dyn Fn(&Pod) -> bool| -> i64 {
        truth
            .pods
            .by(By::Node, node)
            .filter(|pod| counts(pod))
            .map(|pod| pod.requests.get("cpu"))
            .sum()
    };
    let mut promised = cpu(&|pod| !matches!(pod.role, ReservationUse::Holder(_)));
    for reservation in truth
        .reservations
        .by(By::Node, node)
        .filter(|it| it.status.guarded_since.is_some())
    {
        let used = cpu(&|pod| pod.reservation().as_ref() == Some(&reservation.meta.name));
        promised += (reservation.status.held.get("cpu") - used).max(0);
    }
    promised
}
