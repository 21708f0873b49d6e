//! Who has what on a node and on a store.

use super::{selectors, source};
use crate::api::Phase;
use crate::model::{Bytes, Resources, StoreId, VolumeId};
use crate::world::{By, Data, Kind, Name, Node, Pod, Reservation, Role, Store, World};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Whether a pod may use a Reservation.
pub fn is_member(pod: &Pod, reservation: &Reservation) -> bool {
    let name = &reservation.meta.name;
    let asks = |wanted: &str| wanted == name.name() && pod.meta.name.namespace() == name.namespace();
    match (&pod.role, reservation.instance()) {
        (Role::Tier(Some(slot)), Some(_)) => asks(slot),
        (Role::Declared(wanted), None) => {
            asks(wanted)
                && reservation.spec.pod_selector.as_ref().is_none_or(|it| selectors::selects(it, &pod.meta.labels))
        }
        _ => false,
    }
}

/// A Reservation's unfinished pods, on any node or none.
pub fn members<'w>(world: &'w World, reservation: &'w Reservation) -> impl Iterator<Item = &'w Pod> {
    world.pods.by(By::Reservation, reservation.meta.name.as_str()).filter(|pod| is_member(pod, reservation))
}

#[derive(Clone)]
pub struct Place<'w> {
    pub reservation: &'w Reservation,
    pub held: Resources,
    pub used: Resources,
    /// What its holder covers.
    pub covered: Resources,
}

impl<'w> Place<'w> {
    fn new(reservation: &'w Reservation, held: Resources) -> Self {
        Self { reservation, held, used: Resources::default(), covered: Resources::default() }
    }
}

/// What a Reservation keeps from a node's other pods. Its pod needs one of the node's pod slots too.
pub fn footprint(held: &Resources) -> Resources {
    let compute = held.compute();
    if compute.is_empty() { compute } else { compute.with("pods", 1) }
}

#[derive(Clone)]
pub struct NodeLedger<'w> {
    world: &'w World,
    pub allocatable: Resources,
    pub strangers: Resources,
    pub places: Vec<Place<'w>>,
    /// The requests of every pod that is there, holders included, as the scheduler sees them.
    pub physical: Resources,
}

impl<'w> NodeLedger<'w> {
    /// A node's Reservations, with no pod counted yet.
    pub fn empty(world: &'w World, node: &Node) -> Self {
        let none = Resources::default;
        let place = |reservation: &'w Reservation| Place::new(reservation, footprint(&reservation.status.held));
        let places = world.reservations.by(By::Node, node.meta.name.as_str()).map(place).collect();
        Self { world, allocatable: node.allocatable.clone(), strangers: none(), places, physical: none() }
    }

    /// The node as it is, with what was promised a moment ago, but without the pod `except`.
    pub fn of(world: &'w World, node: &Node, except: Option<&Name>, now: Timestamp) -> Self {
        let mut ledger = Self::empty(world, node);
        let counts = |pod: &&Pod| Some(&pod.meta.name) != except;
        world.pods.by(By::Node, node.meta.name.as_str()).filter(counts).for_each(|pod| ledger.add(pod));
        let promises = world.memory.promised.get(node.meta.name.as_str()).into_iter().flatten();
        for ((kind, name), promise) in promises.filter(|(_, promise)| promise.until > now) {
            if *kind != Kind::Pod {
                ledger.strangers += &promise.requests;
            } else if let Some(pod) = world.pods.get(name).filter(counts).filter(|pod| pod.meta.uid == promise.uid) {
                match pod.node {
                    None => ledger.add(pod),
                    // What is left of a resize that the cache does not show yet.
                    Some(_) => ledger.strangers += &(&promise.requests - &pod.requests),
                }
            }
        }
        ledger
    }

    pub fn add(&mut self, pod: &Pod) {
        self.physical += &pod.requests;
        *self.account(pod) += &pod.requests;
    }

    /// Takes a pod that was counted out again.
    pub fn remove(&mut self, pod: &Pod) {
        self.physical = &self.physical - &pod.requests;
        let account = self.account(pod);
        *account = &*account - &pod.requests;
    }

    /// The sum that a pod counts in.
    fn account(&mut self, pod: &Pod) -> &mut Resources {
        let trusted = pod.meta.name.namespace() == self.world.settings.namespace;
        let holds =
            |place: &Place| matches!(&pod.role, Role::Holder(name) if trusted && *name == place.reservation.meta.name);
        match self.places.iter_mut().find(|place| holds(place) || is_member(pod, place.reservation)) {
            Some(place) if holds(place) => &mut place.covered,
            Some(place) => &mut place.used,
            None => &mut self.strangers,
        }
    }

    /// Leaves out the room of Reservations for which the guard has stood down.
    pub fn guarded(mut self) -> Self {
        for place in self.places.iter_mut().filter(|place| place.reservation.status.guarded_since.is_none()) {
            place.held = Resources::default();
        }
        self
    }

    pub fn place(&mut self, reservation: &'w Reservation) -> &mut Place<'w> {
        let found = self.places.iter().position(|place| place.reservation.meta.name == reservation.meta.name);
        let at = found.unwrap_or_else(|| {
            self.places.push(Place::new(reservation, Resources::default()));
            self.places.len() - 1
        });
        &mut self.places[at]
    }

    /// Strangers' requests + Σ max(reserved, used). An owner's exit does not change it, so there is no race to lose.
    pub fn committed(&self) -> Resources {
        let mut total = self.strangers.clone();
        for place in &self.places {
            total += &place.held.max(&place.used);
        }
        total
    }

    /// Held room that its owners do not use now.
    pub fn idle(&self) -> Resources {
        self.places.iter().fold(Resources::default(), |total, place| &total + &(&place.held - &place.used))
    }

    /// Makes a change, and returns how far the node is then overcommitted in what the change added to.
    pub fn missing_for(&mut self, change: impl FnOnce(&mut Self)) -> Resources {
        let before = self.committed();
        change(self);
        let after = self.committed();
        (&after - &self.allocatable).only(|name| after.get(name) > before.get(name))
    }
}

/// The name of the Reservation that data takes its room from. Data of an earlier namespace takes none from a
/// Reservation of the present one.
pub fn drawn_from<'d>(world: &World, data: &'d Data) -> Option<&'d str> {
    data.terms().reservation.as_deref().filter(|_| !source::is_foreign(world, data))
}

/// The data that is carved out of a Reservation on any store, released data included.
pub fn carved_anywhere<'w>(world: &'w World, reservation: &Name) -> impl Iterator<Item = &'w Data> + use<'w> {
    world.data.by(By::Reservation, reservation.as_str()).filter(|data| drawn_from(world, data).is_some())
}

/// The same on one store.
pub fn carved<'w>(world: &'w World, reservation: &Name, store: &StoreId) -> impl Iterator<Item = &'w Data> + use<'w> {
    let store = store.clone();
    carved_anywhere(world, reservation).filter(move |data| data.terms().store == store)
}

/// The storage that some data and some Reservations take together. Carved data counts inside its Reservation.
#[derive(Default)]
pub struct StorageLedger {
    pub live: Bytes,
    /// Data without an owner, which `berth purge` would free.
    pub released: Bytes,
    /// Held by Reservations, and not yet carved.
    pub reserved: Bytes,
    /// Some data whose erasure has run into trouble.
    stuck: Option<VolumeId>,
}

impl StorageLedger {
    pub fn count<'w>(
        world: &World,
        data: impl Iterator<Item = &'w Data>,
        held: impl Iterator<Item = (&'w Name, &'w StoreId, Bytes)>,
    ) -> Self {
        let mut left: BTreeMap<(&str, &str), (&StoreId, Bytes)> =
            held.map(|(name, store, held)| ((name.namespace(), name.name()), (store, held))).collect();
        let mut ledger = Self::default();
        for data in data {
            let terms = data.terms();
            *(if data.status.phase == Phase::Live { &mut ledger.live } else { &mut ledger.released }) += data.charge();
            if data.status.phase == Phase::Erasing && data.status.problem.is_some() {
                ledger.stuck = Some(data.id.clone());
            }
            let key = drawn_from(world, data).map(|name| (terms.owner.namespace.as_str(), name));
            if let Some((_, left)) = key.and_then(|key| left.get_mut(&key)).filter(|(store, _)| **store == terms.store)
            {
                *left = *left - data.charge();
            }
        }
        ledger.reserved = left.values().map(|(_, left)| *left).sum();
        ledger
    }

    pub fn of(world: &World, store: &Store) -> Self {
        let reservations = world.reservations.by(By::Store, store.id.as_str());
        let held = reservations.map(|it| (&it.meta.name, &store.id, it.status.held.storage()));
        Self::count(world, world.data.by(By::Store, store.id.as_str()), held)
    }

    pub fn promised(&self) -> Bytes {
        self.live + self.released + self.reserved
    }

    pub fn free(&self, store: &Store) -> Bytes {
        store.status.usable - self.promised()
    }

    /// The end of a message about missing room.
    pub fn purge_hint(&self) -> String {
        if let Some(id) = &self.stuck {
            return format!("; the erasure of {id} cannot finish, and `berth volumes --released -A -o wide` says why");
        }
        if self.released == Bytes::ZERO {
            return String::new();
        }
        format!("; {} there is released data, which `berth purge` frees now", self.released)
    }
}
