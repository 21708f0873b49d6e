//! Where a Reservation goes, and whether it can have what it asks for there.

use super::ledger::{self, NodeLedger};
use super::request::Request;
use super::{Plan, Verdict, holder, installation, placement, quota, room, selectors, source, store};
use crate::api::Reason;
use crate::model::{Bytes, Resources};
use crate::world::{By, Constraints, Data, Node, Pod, Reservation, Role, Store, World};
use jiff::Timestamp;
use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub struct Anchor<'w> {
    pub node: &'w Node,
    /// Absent only in the reserved tier, on a node with no store.
    pub store: Option<&'w Store>,
}

/// Checks that a Reservation can hold `wanted` at an anchor: against quota, the node and the store.
pub fn fits<'w>(
    world: &'w World,
    reservation: &'w Reservation,
    anchor: Anchor<'w>,
    wanted: &Resources,
    now: Timestamp,
) -> Result<(), Verdict> {
    let name = anchor.node.meta.name.as_str();
    if let Some(store) = anchor.store.filter(|_| wanted.storage() > reservation.status.held.storage()) {
        let carved: Bytes = ledger::carved(world, &reservation.meta.name, &store.id).map(|data| data.charge()).sum();
        let more = wanted.storage() - carved.max(reservation.status.held.storage());
        if more > Bytes::ZERO {
            room::fit_free(world, store, more)?;
        }
    }
    let mut anchored =
        store::on_node(world, name).flat_map(|store| world.reservations.by(By::Store, store.id.as_str()));
    if anchored.any(|other| other.status.node.as_deref() != Some(name) && other.meta.deleted.is_none()) {
        return Err(Reason::Placing.because(format!("other Reservations are following a disk to node {name}")));
    }
    let mut ledger = NodeLedger::of(world, anchor.node, Some(&holder::name(world, reservation)), now);
    // The first holder of another Reservation holds nothing yet. If it counted, two of them could turn each other away for ever.
    let asks = |pod: &&Pod| {
        let Role::Holder(other) = &pod.role else { return false };
        let unplaced = world
            .reservations
            .get(other)
            .filter(|it| it.status.node.is_none() && it.meta.name != reservation.meta.name);
        unplaced.is_some_and(|it| holder::name(world, it) == pod.meta.name)
    };
    ledger.strangers = &ledger.strangers - &world.pods.by(By::Node, name).filter(asks).map(|pod| &pod.requests).sum();
    if reservation.status.node.is_none() {
        // Its pods that already run there count as strangers so far.
        let used: Resources = ledger::members(world, reservation)
            .filter(|pod| pod.node.as_deref() == Some(name))
            .map(|pod| &pod.requests)
            .sum();
        ledger.strangers = &ledger.strangers - &used;
        ledger.place(reservation).used = used;
    }
    ledger.place(reservation).held = ledger::footprint(wanted);
    let growth = &ledger::footprint(wanted) - &ledger::footprint(&reservation.status.held);
    let missing = (&ledger.committed() - &ledger.allocatable).only(|name| growth.get(name) > 0);
    if !missing.is_empty() {
        return Err(Reason::NoRoom.because(format!("node {name} lacks {missing}")));
    }
    quota::admit_reservation(
        world,
        &quota::Proposal { reservation, store: anchor.store.map(|store| &store.id), held: wanted },
    )
}

/// A Reservation of the reserved tier goes where its pod landed.
pub fn beside<'w>(world: &'w World, pod: &Pod) -> Option<Anchor<'w>> {
    let node = world.nodes.get(pod.node.as_ref()?)?;
    let stores = || store::on_node(world, node.meta.name.as_str()).filter(|it| !store::has_left(world, it));
    let own = world.data_of(pod).find_map(|data| stores().find(|store| store.id == data.terms().store));
    Some(Anchor { node, store: own.or_else(|| stores().next()) })
}

/// The store that a declared Reservation must go to: that of its own data, or else of its pods' data.
fn home<'w>(world: &'w World, reservation: &'w Reservation) -> Result<Option<&'w Store>, Verdict> {
    // Data of an earlier namespace counts only while a volume waits for an admin to restore it.
    let is_awaited = |data: &Data| {
        let request = Request::named(world, &data.owner_name()).and_then(Result::ok);
        request.is_some_and(|request| source::find(world, &request).involves(data))
    };
    let named = world.data.by(By::Reservation, reservation.meta.name.as_str());
    let carved = named.filter(|data| data.exists() && (!source::is_foreign(world, data) || is_awaited(data)));
    let latest = carved.max_by_key(|data| (!data.is_released(), data.terms().released_at));
    let of_pods = || ledger::members(world, reservation).flat_map(|pod| world.data_of(pod)).find(|data| data.exists());
    let away = |it: Verdict| it.reason.because(format!("it goes where its data is, but {}", it.message));
    latest.or_else(of_pods).map(|data| store::present(world, &data.terms().store).map_err(away)).transpose()
}

/// The store with the data of a namesake in an earlier namespace. If the tenant is the same, that data may yet be
/// restored, so a Reservation goes there if it can.
fn former_home<'w>(world: &'w World, reservation: &Reservation) -> Option<&'w Store> {
    let named = world.data.by(By::Reservation, reservation.meta.name.as_str()).filter(|data| data.exists());
    let latest = named.max_by_key(|data| data.terms().released_at)?;
    world.stores.get(latest.terms().store.as_str())
}

fn on_node<'w>(
    world: &'w World,
    reservation: &'w Reservation,
    node: &'w Node,
    home: Option<&'w Store>,
    wanted: &Resources,
    now: Timestamp,
) -> Result<Anchor<'w>, Verdict> {
    let (spec, name) = (&reservation.spec, node.meta.name.as_str());
    if let Some(why) = selectors::closed_to(node, &spec.tolerations) {
        return Err(Reason::NodeUnavailable.because(why));
    }
    let group = reservation.meta.name.sibling(&spec.spread_group);
    let mut peers =
        world.reservations.by(By::Label, group.as_str()).filter(|peer| peer.meta.name != reservation.meta.name);
    if let Some(peer) = peers.find(|peer| home.is_none() && peer.status.node.as_deref() == Some(name)) {
        return Err(Reason::NoMatchingNode
            .because(format!("node {name} has {} of the same spreadGroup", peer.meta.name.name())));
    }
    let suits = |store: &&Store| {
        home.map_or(spec.store_class.is_empty() || store.status.class == spec.store_class, |home| home.id == store.id)
    };
    let mut stores: Vec<&Store> = store::on_node(world, name).filter(suits).collect();
    let former = former_home(world, reservation).map(|store| &store.id);
    stores.sort_by_cached_key(|store| Reverse((former == Some(&store.id), free(world, store))));
    if stores.is_empty() {
        return Err(placement::no_store(name, &spec.store_class));
    }
    let tries = stores.into_iter().map(|store| {
        let anchor = Anchor { node, store: Some(store) };
        if home.is_none() {
            store::open(world, store)?;
        }
        fits(world, reservation, anchor, wanted, now).map(|()| anchor)
    });
    placement::few(tries, 1)?.pop().ok_or_else(|| placement::no_store(name, &spec.store_class))
}

fn free(world: &World, store: &Store) -> Bytes {
    ledger::StorageLedger::of(world, store).free(store)
}

/// The weight of the preferences that a node meets.
fn preference(reservation: &Reservation, node: &Node) -> i32 {
    let affinity = reservation.spec.node_affinity.iter();
    let terms = affinity.flat_map(|it| it.preferred_during_scheduling_ignored_during_execution.iter().flatten());
    terms
        .filter(|term| selectors::meets_term(&term.preference, node))
        .map(|term| term.weight)
        .fold(0, i32::saturating_add)
}

fn constraints(reservation: &Reservation) -> Constraints {
    let required = reservation
        .spec
        .node_affinity
        .as_ref()
        .and_then(|it| it.required_during_scheduling_ignored_during_execution.clone());
    Constraints { selector: reservation.spec.node_selector.clone(), required, ..Constraints::default() }
}

/// Some nodes where a declared Reservation would fit whole.
pub fn candidates<'w>(
    world: &'w World,
    reservation: &'w Reservation,
    wanted: &Resources,
    now: Timestamp,
) -> Result<Vec<Anchor<'w>>, Verdict> {
    quota::admit_reservation(world, &quota::Proposal { reservation, store: None, held: &wanted.compute() })?;
    // Data outranks selectors, which may name a node that has since been renamed.
    if let Some((store, node)) =
        home(world, reservation)?.and_then(|store| Some((store, world.nodes.get(&store.status.node)?)))
    {
        return on_node(world, reservation, node, Some(store), wanted, now).map(|anchor| vec![anchor]);
    }
    let prefers = reservation
        .spec
        .node_affinity
        .as_ref()
        .is_some_and(|it| it.preferred_during_scheduling_ignored_during_execution.is_some());
    let wants = constraints(reservation);
    let former = former_home(world, reservation).and_then(|store| world.nodes.get(&store.status.node));
    if let Some(node) = former.filter(|node| wants.select(node))
        && let Ok(anchor) = on_node(world, reservation, node, None, wanted, now)
    {
        return Ok(vec![anchor]);
    }
    let nodes = selectors::nodes_with(world, &reservation.spec.node_selector, &reservation.meta.uid)
        .filter(|node| wants.select(node));
    placement::few(
        nodes.map(|node| on_node(world, reservation, node, None, wanted, now)),
        if prefers { 200 } else { 8 },
    )
}

/// Places a declared Reservation. Its first holder goes through the scheduler, and the ledger then checks the choice.
pub fn place<'w>(
    world: &'w World,
    reservation: &'w Reservation,
    wanted: &Resources,
    plan: &mut Plan,
) -> Result<Anchor<'w>, Verdict> {
    let holder = holder::of(world, reservation);
    let asking = holder.filter(|holder| holder.is_active() && holder.requests.compute() == wanted.compute());
    let placing = || Reason::Placing.because("the scheduler is choosing its node");
    if let Some(node) = asking.and_then(|holder| holder.node.as_ref()) {
        let home = home(world, reservation).ok();
        let node =
            world.nodes.get(node).filter(|node| home.flatten().is_some() || constraints(reservation).select(node));
        let anchor =
            node.zip(home).and_then(|(node, home)| on_node(world, reservation, node, home, wanted, plan.now).ok());
        if anchor.is_none() {
            holder::remove(holder, plan);
        }
        return anchor.ok_or_else(placing);
    }
    if asking.is_some_and(|holder| holder.unschedulable.is_none()) {
        return Err(placing());
    }
    let ready = if wanted.storage() > Bytes::ZERO { installation::ready(world) } else { Ok(()) };
    let found = ready
        .and_then(|()| candidates(world, reservation, wanted, plan.now))
        .inspect_err(|_| holder::remove(holder, plan))?;
    if wanted.compute().is_empty() {
        // A scheduler has nothing to weigh in storage alone.
        holder::remove(holder, plan);
        let rank = |anchor: &Anchor| (preference(reservation, anchor.node), anchor.store.map(|it| free(world, it)));
        return found.into_iter().max_by_key(rank).ok_or_else(placing);
    }
    let nodes: Vec<&str> = found.iter().map(|anchor| anchor.node.meta.name.as_str()).collect();
    holder::ensure(world, reservation, &wanted.compute(), &nodes, plan);
    let refusal = asking.and_then(|holder| holder.unschedulable.as_ref());
    Err(refusal.map_or_else(placing, |why| {
        Reason::NoRoom.because(format!("the scheduler finds no node for its holder: {why}"))
    }))
}
