//! Where a Reservation goes, and whether it can have what it asks for there.

use super::reconcile::ReservationReconciler;
use super::{cron_job, holder};
use crate::api::{Phase, Reason, names};
use crate::cache::{By, Cache, Node, Pod, Reservation, ReservationUse, Store, StoredVolume};
use crate::controller::installation;
use crate::domain::class_quota::{self, Demand};
use crate::domain::ledger::{self, NodeLedger};
use crate::domain::request::Request;
use crate::domain::{membership, predicates, quota, resolution, room, search, store};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, Resources};
use k8s_openapi::api::core::v1::PreferredSchedulingTerm;
use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub struct Placement<'c> {
    pub node: &'c Node,
    /// Absent on a node with no store, where only a Reservation with no storage can be.
    pub store: Option<&'c Store>,
}

fn fits_store(cache: &Cache, reservation: &Reservation, store: &Store, wanted: Bytes) -> Result<(), ReadyCondition> {
    let held = reservation.status.held.storage();
    if wanted <= held {
        return Ok(());
    }
    let in_volumes: Bytes = ledger::reserved_data(cache, &reservation.meta.name, &store.id)
        .map(|data| data.charge())
        .sum();
    let more = wanted.saturating_sub(in_volumes.max(held));
    if more > Bytes::ZERO {
        room::fit_free(cache, store, more)?;
        class_quota::admit(
            cache,
            reservation.meta.name.namespace(),
            &[Demand::to_hold(store, more)],
        )?;
    }
    Ok(())
}

fn is_first_holder_of_another(cache: &Cache, pod: &Pod, reservation: &Reservation) -> bool {
    let ReservationUse::Holder(name) = &pod.role else {
        return false;
    };
    let Some(other) = cache.reservations.get(name) else {
        return false;
    };
    let is_another_unplaced = other.status.node.is_none() && other.meta.name != reservation.meta.name;
    is_another_unplaced && membership::holder_name(cache, other) == pod.meta.name
}

/// A Reservation of the reserved tier goes where its pod landed.
pub fn beside<'c>(cache: &'c Cache, pod: &Pod) -> Option<Placement<'c>> {
    let node = cache.nodes.get(pod.node.as_ref()?)?;
    let stores = || store::on_node(cache, node.meta.name.as_str()).filter(|it| !store::has_left(cache, it));
    let own = cache
        .data_of(pod)
        .find_map(|data| stores().find(|store| store.id == data.attributes().store));
    Some(Placement {
        node,
        store: own.or_else(|| stores().next()),
    })
}

/// Its pods, and the one that a CronJob will make.
fn pods<'c>(cache: &'c Cache, reservation: &'c Reservation) -> impl Iterator<Item = &'c Pod> {
    membership::members(cache, reservation).chain(cron_job::next_pod(cache, reservation))
}

pub fn can_run_holder(cache: &Cache, node: &Node) -> bool {
    let (known, own) = (&cache.settings.architectures, node.meta.label(names::ARCHITECTURE));
    known.is_empty() || known.iter().any(|architecture| Some(architecture.as_str()) == own)
}

/// Whether no data ties it to a store.
pub fn is_free_to_go_anywhere(cache: &Cache, reservation: &Reservation) -> bool {
    home(cache, reservation).is_ok_and(|home| home.is_none())
}

/// Whether its selectors allow a node. Those of a CronJob's are in the CronJob.
pub fn selects(cache: &Cache, reservation: &Reservation, node: &Node) -> bool {
    if !can_run_holder(cache, node) {
        return false;
    }
    match cron_job::next_pod(cache, reservation) {
        Some(pod) => {
            pod.constraints.as_ref().is_none_or(|wants| wants.select(node))
                && predicates::volume_away_from(cache, pod, node).is_none()
        }
        None => reservation.constraints().select(node),
    }
}

/// Whether it is of use only beside a store.
pub fn needs_store(cache: &Cache, reservation: &Reservation, wanted: &Resources) -> bool {
    let has_volume = |pod: &Pod| {
        pod.claims
            .iter()
            .any(|claim| Request::named(cache, &pod.meta.name.sibling(claim)).is_some())
    };
    wanted.storage() > Bytes::ZERO
        || !reservation.spec.store_class.is_empty()
        || reservation.is_stand_in()
        || cache.volumes.count(By::Reservation, reservation.meta.name.as_str()) > 0
        || pods(cache, reservation).any(has_volume)
}

/// The store that a declared Reservation must go to: that of its own data, or else of its pods' data.
fn home<'c>(cache: &'c Cache, reservation: &'c Reservation) -> Result<Option<&'c Store>, ReadyCondition> {
    // Data of an earlier namespace counts only while a volume waits for an admin to restore it.
    let is_awaited = |data: &StoredVolume| {
        let request = Request::named(cache, &data.owner_name()).and_then(Result::ok);
        request.is_some_and(|request| resolution::resolve(cache, &request).involves(data))
    };
    let named = cache.stored_volumes.by(By::Reservation, reservation.meta.name.as_str());
    let reserved_data =
        named.filter(|data| data.exists() && (!resolution::is_foreign(cache, data) || is_awaited(data)));
    let latest = reserved_data.max_by_key(|data| {
        let is_live = data.status.phase == Phase::Live;
        (is_live, !data.is_released(), data.attributes().released_at)
    });
    let of_pods = || {
        pods(cache, reservation)
            .flat_map(|pod| cache.data_of(pod))
            .find(|data| data.exists())
    };
    let away = |it: ReadyCondition| it.after("it goes where its data is, but");
    latest
        .or_else(of_pods)
        .map(|data| store::present(cache, &data.attributes().store).map_err(away))
        .transpose()
}

/// The store with the data of a namesake in an earlier namespace. If the tenant is the same, that data may yet be
/// restored, so a Reservation goes there if it can.
fn former_home<'c>(cache: &'c Cache, reservation: &Reservation) -> Option<&'c Store> {
    let named = cache
        .stored_volumes
        .by(By::Reservation, reservation.meta.name.as_str())
        .filter(|data| data.exists());
    let latest = named.max_by_key(|data| data.attributes().released_at)?;
    cache.stores.get(latest.attributes().store.as_str())
}

fn free(cache: &Cache, store: &Store) -> Bytes {
    ledger::StorageLedger::of(cache, store).free(store)
}

fn preferences(reservation: &Reservation) -> Option<&[PreferredSchedulingTerm]> {
    let affinity = reservation.spec.node_affinity.as_ref()?;
    affinity.preferred_during_scheduling_ignored_during_execution.as_deref()
}

/// The weight of the preferences that a node meets.
fn preference(reservation: &Reservation, node: &Node) -> i32 {
    let terms = preferences(reservation).into_iter().flatten();
    terms
        .filter(|term| predicates::meets_term(&term.preference, node))
        .map(|term| term.weight)
        .fold(0, i32::saturating_add)
}

impl<'c> ReservationReconciler<'c, '_> {
    /// Checks that it can hold what it wants there: against the store, the node and the quota.
    pub fn fits(&self, placement: Placement<'c>) -> Result<(), ReadyCondition> {
        if let Some(store) = placement.store {
            fits_store(self.cache, self.reservation, store, self.wanted.storage())?;
        } else if self.wanted.storage() > Bytes::ZERO {
            return Err(self.no_store(placement.node));
        }
        self.fits_node(placement.node)?;
        self.fits_quota(placement.store, &self.wanted)
    }

    fn no_store(&self, node: &Node) -> ReadyCondition {
        search::no_store(node.meta.name.as_str(), &self.reservation.spec.store_class)
    }

    fn fits_quota(&self, store: Option<&Store>, held: &Resources) -> Result<(), ReadyCondition> {
        let proposal = quota::Proposal {
            reservation: self.reservation,
            store: store.map(|store| &store.id),
            held,
        };
        quota::admit_reservation(self.cache, &proposal)
    }

    fn fits_node(&self, node: &'c Node) -> Result<(), ReadyCondition> {
        let Self { cache, reservation, .. } = *self;
        let name = node.meta.name.as_str();
        let mut on_its_stores =
            store::on_node(cache, name).flat_map(|store| cache.reservations.by(By::Store, store.id.as_str()));
        if on_its_stores.any(|other| other.status.node.as_deref() != Some(name) && other.meta.deleted.is_none()) {
            return Err(Reason::Placing.because(format!("other Reservations are following a disk to node {name}")));
        }
        let own_holder = membership::holder_name(cache, reservation);
        let mut ledger = NodeLedger::of(cache, node, Some(&own_holder), self.plan.now);
        // Such a holder holds nothing yet. If it counted, two Reservations could turn each other away for ever.
        let first_holders = cache
            .pods
            .by(By::Node, name)
            .filter(|pod| is_first_holder_of_another(cache, pod, reservation));
        ledger.unreserved = ledger
            .unreserved
            .saturating_sub(&first_holders.map(|pod| &pod.requests).sum());
        if reservation.status.node.is_none() {
            // Its pods that already run there count as unreserved so far.
            let running = membership::members(cache, reservation).filter(|pod| pod.node.as_deref() == Some(name));
            let used: Resources = running.map(|pod| &pod.requests).sum();
            ledger.unreserved = ledger.unreserved.saturating_sub(&used);
            ledger.share(reservation).used = used;
        }
        let footprint = ledger::footprint(&self.wanted);
        let growth = footprint.saturating_sub(&ledger::footprint(&reservation.status.held));
        ledger.share(reservation).held = footprint;
        let missing = ledger
            .committed()
            .saturating_sub(&ledger.allocatable)
            .only(|name| growth.get(name) > 0);
        if !missing.is_empty() {
            return Err(Reason::NoRoom.because(format!("node {name} lacks {missing}")));
        }
        Ok(())
    }

    /// The store for a declared Reservation that was placed before its node had one.
    pub fn first_store(&self, present: Placement<'c>) -> Option<Placement<'c>> {
        if present.store.is_some() || self.is_tier() {
            return None;
        }
        self.on_node(present.node, None).ok().filter(|it| it.store.is_some())
    }

    fn on_node(&self, node: &'c Node, home: Option<&'c Store>) -> Result<Placement<'c>, ReadyCondition> {
        let Self { cache, reservation, .. } = *self;
        let (spec, name) = (&reservation.spec, node.meta.name.as_str());
        if let Some(closed) = predicates::closed_to(node, &spec.tolerations) {
            return Err(closed);
        }
        let group = reservation.meta.name.sibling(&spec.spread_group);
        let mut peers = cache
            .reservations
            .by(By::Label, group.as_str())
            .filter(|peer| peer.meta.name != reservation.meta.name);
        if let Some(peer) = peers.find(|peer| home.is_none() && peer.status.node.as_deref() == Some(name)) {
            return Err(Reason::NoMatchingNode.because(format!(
                "node {name} has {} of the same spreadGroup",
                peer.meta.name.name()
            )));
        }
        let suits =
            |store: &&Store| home.map_or(store::is_of_class(store, &spec.store_class), |home| home.id == store.id);
        let mut stores: Vec<&Store> = store::on_node(cache, name).filter(suits).collect();
        if let Some(named) = reservation.meta.annotation(names::STANDS_IN_ON) {
            stores.retain(|store| store.id.as_str() == named);
        }
        let former = former_home(cache, reservation).map(|store| &store.id);
        stores.sort_by_cached_key(|store| Reverse((former == Some(&store.id), free(cache, store))));
        if stores.is_empty() {
            if home.is_some() || needs_store(cache, reservation, &self.wanted) {
                return Err(self.no_store(node));
            }
            let placement = Placement { node, store: None };
            return self.fits(placement).map(|()| placement);
        }
        let tries = stores.into_iter().map(|store| {
            let placement = Placement {
                node,
                store: Some(store),
            };
            if home.is_none() {
                store::open(cache, store)?;
                for volume in cache.volumes.by(By::Reservation, reservation.meta.name.as_str()) {
                    store::serves(store, volume.spec.backend.unwrap_or_default())?;
                }
            }
            self.fits(placement).map(|()| placement)
        });
        search::few(tries, 1)?.pop().ok_or_else(|| self.no_store(node))
    }

    /// Some nodes where a declared Reservation would fit whole.
    pub fn candidates(&self) -> Result<Vec<Placement<'c>>, ReadyCondition> {
        let Self { cache, reservation, .. } = *self;
        self.fits_quota(None, &self.wanted.compute())?;
        // Data outranks selectors, which may name a node that has since been renamed.
        if let Some((store, node)) =
            home(cache, reservation)?.and_then(|store| Some((store, cache.nodes.get(&store.status.node)?)))
        {
            return self.on_node(node, Some(store)).map(|placement| vec![placement]);
        }
        let prefers = preferences(reservation).is_some();
        let former = former_home(cache, reservation).and_then(|store| cache.nodes.get(&store.status.node));
        if let Some(node) = former.filter(|node| selects(cache, reservation, node))
            && let Ok(placement) = self.on_node(node, None)
        {
            return Ok(vec![placement]);
        }
        let nodes = |with_stores: bool| {
            let all = predicates::nodes_with(cache, &reservation.spec.node_selector, &reservation.meta.uid);
            all.filter(move |node| {
                selects(cache, reservation, node)
                    && store::on_node(cache, node.meta.name.as_str()).next().is_some() == with_stores
            })
        };
        let sample = if prefers { 200 } else { 8 };
        let try_node = |node| self.on_node(node, None);
        // Its pods may yet bring volumes, so a node with no store is the last resort.
        search::few(nodes(true).map(try_node), sample)
            .or_else(|_| search::few(nodes(false).chain(nodes(true)).map(try_node), sample))
    }

    /// Places a Reservation that no pod has shown the way. Its first holder goes through the scheduler, and the ledger then checks the choice.
    pub fn find_place(&mut self) -> Result<Placement<'c>, ReadyCondition> {
        let Self { cache, reservation, .. } = *self;
        let holder = self.holder();
        let asking = holder.filter(|holder| holder.is_active() && holder.requests.compute() == self.wanted.compute());
        let placing = || Reason::Placing.because("the scheduler is choosing its node");
        if let Some(node) = asking.and_then(|holder| holder.node.as_ref()) {
            let home = home(cache, reservation).ok();
            let node = cache
                .nodes
                .get(node)
                .filter(|node| home.flatten().is_some() || selects(cache, reservation, node));
            let placement = node.zip(home).and_then(|(node, home)| self.on_node(node, home).ok());
            if placement.is_none() {
                holder::remove(holder, self.plan);
            }
            return placement.ok_or_else(placing);
        }
        if asking.is_some_and(|holder| holder.unschedulable.is_none()) {
            return Err(placing());
        }
        let ready = if self.wanted.storage() > Bytes::ZERO {
            installation::ready(cache)
        } else {
            Ok(())
        };
        let found = ready
            .and_then(|()| self.candidates())
            .inspect_err(|_| holder::remove(holder, self.plan))?;
        if self.wanted.compute().is_empty() {
            // A scheduler has nothing to weigh in storage alone.
            holder::remove(holder, self.plan);
            let rank = |placement: &Placement| {
                (
                    preference(reservation, placement.node),
                    placement.store.map(|it| free(cache, it)),
                )
            };
            return found.into_iter().max_by_key(rank).ok_or_else(placing);
        }
        let nodes: Vec<&str> = found
            .iter()
            .map(|placement| placement.node.meta.name.as_str())
            .collect();
        holder::ensure(cache, reservation, &self.wanted.compute(), &nodes, self.plan);
        let refusal = asking.and_then(|holder| holder.unschedulable.as_ref());
        Err(refusal.map_or_else(placing, |why| {
            Reason::NoRoom.because(format!("the scheduler finds no node for its holder: {why}"))
        }))
    }
}
