//! Who has what on a node and on a store.

use super::membership::is_member;
use super::resolution;
use crate::api::{Phase, Remedy};
use crate::cache::{By, Cache, Kind, Name, Node, Pod, Reservation, ReservationUse, Store, StoredVolume};
use crate::types::{Bytes, Resources, StoreId, VolumeId};
use jiff::Timestamp;
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Share<'c> {
    pub reservation: &'c Reservation,
    pub held: Resources,
    pub used: Resources,
    /// What borrowers have of it.
    pub lent: Resources,
    /// What its holder covers.
    pub covered: Resources,
}

impl<'c> Share<'c> {
    fn new(reservation: &'c Reservation, held: Resources) -> Self {
        Self {
            reservation,
            held,
            used: Resources::default(),
            lent: Resources::default(),
            covered: Resources::default(),
        }
    }

    /// What its own pods and its borrowers have.
    pub fn occupied(&self) -> Resources {
        &self.used + &self.lent
    }
}

/// Whether a resource is an extended one that a node's allocatable room lacks.
pub fn is_unlisted(allocatable: &Resources, name: &str) -> bool {
    name.contains('/') && allocatable.get(name) == 0
}

/// What a Reservation keeps from a node's other pods. Its pod needs one of the node's pod slots too.
pub fn footprint(held: &Resources) -> Resources {
    let compute = held.compute();
    if compute.is_empty() {
        compute
    } else {
        compute.with("pods", 1)
    }
}

#[derive(Clone)]
pub struct NodeLedger<'c> {
    cache: &'c Cache,
    pub allocatable: Resources,
    pub unreserved: Resources,
    /// In the order of their names.
    pub shares: Vec<Share<'c>>,
    has_loans: bool,
    /// The requests of every pod that is there, holders included, as the scheduler sees them.
    pub physical: Resources,
}

impl<'c> NodeLedger<'c> {
    /// A node's Reservations, with no pod counted yet.
    pub fn empty(cache: &'c Cache, node: &Node) -> Self {
        let none = Resources::default;
        let share = |reservation: &'c Reservation| Share::new(reservation, footprint(&reservation.status.held));
        let shares: Vec<Share> = cache
            .reservations
            .by(By::Node, node.meta.name.as_str())
            .map(share)
            .collect();
        Self {
            cache,
            allocatable: node.allocatable.clone(),
            unreserved: none(),
            has_loans: shares.iter().any(|share| !share.reservation.status.loans.is_empty()),
            shares,
            physical: none(),
        }
    }

    /// The node as it is, with what was promised a moment ago, but without the pod `except`.
    pub fn of(cache: &'c Cache, node: &Node, except: Option<&Name>, now: Timestamp) -> Self {
        let mut ledger = Self::empty(cache, node);
        let counts = |pod: &&Pod| Some(&pod.meta.name) != except;
        cache
            .pods
            .by(By::Node, node.meta.name.as_str())
            .filter(counts)
            .for_each(|pod| ledger.add(pod));
        let assumptions = cache.assumed.room.get(node.meta.name.as_str()).into_iter().flatten();
        for ((kind, name), assumption) in assumptions.filter(|(_, assumption)| assumption.until > now) {
            if *kind != Kind::Pod {
                ledger.unreserved += &assumption.requests;
            } else if let Some(pod) = cache
                .pods
                .get(name)
                .filter(counts)
                .filter(|pod| pod.meta.uid == assumption.uid)
            {
                match pod.node {
                    None => ledger.add(pod),
                    // What is left of a resize that the cache does not show yet.
                    Some(_) => ledger.unreserved += &assumption.requests.saturating_sub(&pod.requests),
                }
            }
        }
        ledger
    }

    pub fn add(&mut self, pod: &Pod) {
        self.physical += &pod.requests;
        let rest = self.count_loans(pod, |lent, part| lent + part);
        *self.account(pod) += &rest;
    }

    /// Takes a pod that was counted out again.
    pub fn remove(&mut self, pod: &Pod) {
        self.physical = self.physical.saturating_sub(&pod.requests);
        let rest = self.count_loans(pod, Resources::saturating_sub);
        let account = self.account(pod);
        *account = (*account).saturating_sub(&rest);
    }

    /// Adds or subtracts what a pod has borrowed. Returns the rest of its requests.
    fn count_loans<'p>(&mut self, pod: &'p Pod, change: fn(&Resources, &Resources) -> Resources) -> Cow<'p, Resources> {
        let mut rest = Cow::Borrowed(&pod.requests);
        if !self.has_loans {
            return rest;
        }
        for share in &mut self.shares {
            if let Some(loan) = share.reservation.loan_to(pod) {
                let part = Resources::min(&loan.resources, &rest);
                share.lent = change(&share.lent, &part);
                rest = Cow::Owned(rest.saturating_sub(&part));
            }
        }
        rest
    }

    /// The sum that a pod counts in.
    fn account(&mut self, pod: &Pod) -> &mut Resources {
        let is_trusted = pod.meta.name.namespace() == self.cache.settings.namespace;
        let (name, is_holder) = match &pod.role {
            ReservationUse::Holder(name) if is_trusted => (Some(name.clone()), true),
            _ => (pod.reservation(), false),
        };
        match name
            .and_then(|name| self.position(&name).ok())
            .map(|at| &mut self.shares[at])
        {
            Some(share) if is_holder => &mut share.covered,
            Some(share) if is_member(pod, share.reservation) => &mut share.used,
            _ => &mut self.unreserved,
        }
    }

    /// Counts what a pod's Reservation has lent as taken back.
    pub fn ignore_loans_for(&mut self, owner: &Pod) {
        for share in self
            .shares
            .iter_mut()
            .filter(|share| is_member(owner, share.reservation))
        {
            share.lent = Resources::default();
        }
    }

    fn position(&self, name: &Name) -> Result<usize, usize> {
        self.shares
            .binary_search_by(|share| share.reservation.meta.name.cmp(name))
    }

    /// Leaves out the room of Reservations that are not guarded now.
    pub fn guarded(mut self) -> Self {
        for share in self
            .shares
            .iter_mut()
            .filter(|share| share.reservation.status.guarded_since.is_none())
        {
            share.held = Resources::default();
        }
        self
    }

    pub fn share(&mut self, reservation: &'c Reservation) -> &mut Share<'c> {
        let at = self.position(&reservation.meta.name).unwrap_or_else(|at| {
            self.shares.insert(at, Share::new(reservation, Resources::default()));
            at
        });
        &mut self.shares[at]
    }

    /// Unreserved requests + Σ max(reserved, used + lent). An owner's exit does not change it, so there is no race to lose.
    pub fn committed(&self) -> Resources {
        let mut total = self.unreserved.clone();
        for share in &self.shares {
            total += &share.held.max(&share.occupied());
        }
        total
    }

    /// Held room that neither its owners nor borrowers use now.
    pub fn idle(&self) -> Resources {
        self.shares.iter().fold(Resources::default(), |total, share| {
            &total + &share.held.saturating_sub(&share.occupied())
        })
    }

    /// Makes a change, and returns how far the node is then overcommitted in what the change added to.
    pub fn missing_for(&mut self, change: impl FnOnce(&mut Self)) -> Resources {
        let before = self.committed();
        change(self);
        let after = self.committed();
        after
            .saturating_sub(&self.allocatable)
            .only(|name| after.get(name) > before.get(name) && !self.is_from_dra(name))
    }

    /// The same for a pod that the scheduler has sent here, or can send nowhere else. DRA may back on this node what a
    /// device plugin serves on others.
    pub fn missing_for_arrival(&mut self, pod: &Pod) -> Resources {
        let missing = self.missing_for(|ledger| ledger.add(pod));
        missing.only(|name| !self.may_be_from_dra(name))
    }

    /// Only the scheduler keeps count of such a resource.
    fn may_be_from_dra(&self, name: &str) -> bool {
        let is_held = self.shares.iter().any(|share| share.held.get(name) > 0);
        is_unlisted(&self.allocatable, name) && !is_held
    }

    fn is_from_dra(&self, name: &str) -> bool {
        self.may_be_from_dra(name) && self.cache.nodes.all().all(|node| is_unlisted(&node.allocatable, name))
    }
}

/// The name of the Reservation that data takes its room from. Data of an earlier namespace takes none from a
/// Reservation of the present one. Nor does data whose successor has taken its place there.
pub fn drawn_from<'d>(cache: &Cache, data: &'d StoredVolume) -> Option<&'d str> {
    let name = data.attributes().reservation.as_deref()?;
    let successor = data.fence().and_then(|id| cache.stored_volumes.get(id.as_str()));
    let has_its_place = |new: &StoredVolume| {
        let (own, theirs) = (data.attributes(), new.attributes());
        theirs.generation > own.generation && theirs.store == own.store && theirs.reservation == own.reservation
    };
    if resolution::is_foreign(cache, data) || successor.is_some_and(has_its_place) {
        None
    } else {
        Some(name)
    }
}

/// The data that uses a Reservation's storage on any store, released data included.
pub fn reserved_data_anywhere<'c>(
    cache: &'c Cache,
    reservation: &Name,
) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    cache
        .stored_volumes
        .by(By::Reservation, reservation.as_str())
        .filter(|data| drawn_from(cache, data).is_some())
}

/// The same on one store.
pub fn reserved_data<'c>(
    cache: &'c Cache,
    reservation: &Name,
    store: &StoreId,
) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    let store = store.clone();
    reserved_data_anywhere(cache, reservation).filter(move |data| data.attributes().store == store)
}

/// The storage that some data and some Reservations take together. Data in a Reservation counts inside that.
#[derive(Default)]
pub struct StorageLedger {
    pub live: Bytes,
    /// Data without an owner, which `berth purge` would free.
    pub released: Bytes,
    /// Held by Reservations, and not yet used by a volume.
    pub reserved: Bytes,
    /// Held by snapshots, or set aside for those that are being taken.
    pub snapshots: Bytes,
    /// Whether some of those have lost their Snapshot, so that `berth purge` would free them.
    has_released_snapshots: bool,
    /// Promised on the other stores of the same filesystem.
    beside: Bytes,
    /// Some data whose erasure has run into trouble.
    stuck: Option<VolumeId>,
}

impl StorageLedger {
    pub fn count<'c>(
        cache: &Cache,
        data: impl Iterator<Item = &'c StoredVolume>,
        held: impl Iterator<Item = (&'c Name, &'c StoreId, Bytes)>,
    ) -> Self {
        let mut left: BTreeMap<(&str, &str), (&StoreId, Bytes)> = held
            .map(|(name, store, held)| ((name.namespace(), name.name()), (store, held)))
            .collect();
        let mut ledger = Self::default();
        // Each snapshot's figure covers all that its source had then or since, so the largest covers all that are left.
        let mut by_source: BTreeMap<(&StoreId, &VolumeId), Bytes> = BTreeMap::new();
        for data in data {
            let attributes = data.attributes();
            match data.status.phase {
                _ if attributes.is_snapshot() => ledger.snapshots += data.charge(),
                Phase::Incoming | Phase::Live => ledger.live += data.charge(),
                _ => ledger.released += data.charge(),
            }
            if let (Some(origin), Some(taken)) = (attributes.origin(), data.taken())
                && data.status.phase != Phase::Lost
            {
                let together = by_source.entry((&attributes.store, &origin.data)).or_default();
                *together = taken.held_together.max(*together);
            }
            let is_restorable = matches!(data.status.phase, Phase::Released | Phase::Orphaned);
            ledger.has_released_snapshots |= attributes.is_snapshot() && is_restorable;
            if data.status.phase == Phase::Erasing && data.status.problem.is_some() {
                ledger.stuck = Some(data.id.clone());
            }
            let key = drawn_from(cache, data).map(|name| (attributes.owner.namespace.as_str(), name));
            if let Some((_, left)) = key
                .and_then(|key| left.get_mut(&key))
                .filter(|(store, _)| **store == attributes.store)
            {
                *left = (*left).saturating_sub(data.charge());
            }
        }
        ledger.snapshots += by_source.into_values().sum();
        ledger.reserved = left.values().map(|(_, left)| *left).sum();
        ledger
    }

    pub fn of(cache: &Cache, store: &Store) -> Self {
        let neighbours = store.status.neighbours().iter();
        Self {
            beside: neighbours.map(|id| Self::on(cache, id).promised()).sum(),
            ..Self::on(cache, &store.id)
        }
    }

    fn on(cache: &Cache, store: &StoreId) -> Self {
        let reservations = cache.reservations.by(By::Store, store.as_str());
        let held = reservations.map(|it| (&it.meta.name, store, it.status.held.storage()));
        let data = || cache.stored_volumes.by(By::Store, store.as_str());
        let mut ledger = Self::count(cache, data(), held);
        // A standby's spool and a primary's mirror can each come to its size. No quota counts them.
        let has_twin = |data: &&StoredVolume| data.exists() && (data.is_standby() || data.status.pairing.is_some());
        ledger.live += data().filter(has_twin).map(|data| data.charge()).sum();
        ledger
    }

    /// The most that can be promised on a store, once `more_beside` is promised on the others of its filesystem.
    pub fn usable(&self, store: &Store, more_beside: Bytes) -> Bytes {
        let own = store.status.usable;
        let shared = store.status.shared.as_ref();
        shared.map_or(own, |shared| {
            own.min(shared.usable.saturating_sub(self.beside + more_beside))
        })
    }

    pub fn promised(&self) -> Bytes {
        self.live + self.released + self.reserved + self.snapshots
    }

    pub fn free(&self, store: &Store) -> Bytes {
        self.usable(store, Bytes::ZERO).saturating_sub(self.promised())
    }

    pub fn purge_remedy(&self) -> Option<Remedy> {
        let can_be_freed = self.released > Bytes::ZERO || self.has_released_snapshots;
        (self.stuck.is_none() && can_be_freed).then_some(Remedy::PurgeReleased)
    }

    /// The end of a message about missing room.
    pub fn purge_hint(&self) -> String {
        if let Some(id) = &self.stuck {
            return format!("; the erasure of {id} cannot finish, and `berth volumes --released -A -o wide` says why");
        }
        let mut hint = String::new();
        if self.released > Bytes::ZERO {
            hint += &format!(
                "; {} there is released data, which `berth purge` frees now",
                self.released
            );
        }
        if self.snapshots > Bytes::ZERO {
            hint += &format!("; snapshots hold {}", self.snapshots.ceil());
        }
        if self.has_released_snapshots {
            hint += ", and `berth purge` frees those that were deleted";
        }
        hint
    }

    /// The most that a purge could free.
    pub fn purgeable(&self) -> Bytes {
        let snapshots = self.has_released_snapshots.then_some(self.snapshots);
        self.released + snapshots.unwrap_or_default()
    }

    /// The end of such a message, if the other stores of the filesystem are what limits this one.
    pub fn neighbours_hint(&self, store: &Store) -> String {
        if self.beside == Bytes::ZERO || self.usable(store, Bytes::ZERO) == store.status.usable {
            return String::new();
        }
        format!("; {} is promised on other stores of its filesystem", self.beside)
    }
}
