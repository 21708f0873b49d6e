//! Which stores can take some new volumes that must share a node.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::class_quota::{self, Demand};
use super::ledger::NodeLedger;
use super::request::Request;
use super::{predicates, room, search, source, store};
use crate::api::Reason;
use crate::cache::{Cache, Node, Pod, Reservation, Store};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, StoreId};

/// How many nodes with room are compared.
const SAMPLE: usize = 8;

/// New volumes that must share a node.
pub struct Bundle<'c> {
    pub requests: Vec<Request<'c>>,
    pub pod: Option<&'c Pod>,
    /// The Reservation that the pod was let into.
    pub home: Option<&'c Reservation>,
    /// The node that something has already settled on.
    pub node: Option<&'c str>,
    /// The node of a copy's source.
    pub near: Option<&'c str>,
}

pub struct Spot<'c> {
    pub store: &'c Store,
    pub reservation: Option<&'c Reservation>,
    pub free: Bytes,
}

/// What a request takes until its data is made.
pub fn room_for(cache: &Cache, request: &Request) -> Bytes {
    let source = source::of_request(cache, request).ok().flatten();
    request.size + source.map_or(Bytes::ZERO, |source| source::scratch_room(source, request.backend))
}

/// The Reservation that a request names, once it holds something.
pub fn reservation_of<'c>(cache: &'c Cache, request: &Request) -> Result<Option<&'c Reservation>, ReadyCondition> {
    let Some(name) = request.reservation else {
        return Ok(None);
    };
    match cache.reservations.get(request.name().sibling(name)) {
        None => {
            Err(Reason::ReservationMissing
                .because(format!("there is no Reservation {name} in this namespace; apply it")))
        }
        Some(it) if it.status.store.is_none() => Err(Reason::ReservationPending.because(format!(
            "Reservation {name} is not placed yet; `kubectl describe rsv {name}` says why"
        ))),
        found => Ok(found),
    }
}

fn fit_new_in_reservation(
    cache: &Cache,
    reservation: &Reservation,
    store: &Store,
    more: Bytes,
) -> Result<(), ReadyCondition> {
    if reservation.meta.deleted.is_some() {
        let name = reservation.meta.name.name();
        return Err(Reason::ReservationMissing.because(format!("Reservation {name} is being deleted")));
    }
    store::writable(cache, store)?;
    room::fit_in_reservation(cache, reservation, store, more)
}

/// A spot on this node for each request, in their order.
pub fn fit<'c>(cache: &'c Cache, bundle: &Bundle<'c>, node: &Node) -> Result<Vec<Spot<'c>>, ReadyCondition> {
    let name = node.meta.name.as_str();
    let mut taken: BTreeMap<(&StoreId, Option<&str>), Bytes> = BTreeMap::new();
    let mut order: Vec<(usize, &Request)> = bundle.requests.iter().enumerate().collect();
    order.sort_by_key(|(_, request)| std::cmp::Reverse(request.size));
    let mut spots = BTreeMap::new();
    let mut demands: Vec<Demand> = Vec::new();
    for (at, request) in order {
        if !request.allows(node) {
            return Err(Reason::NoMatchingNode.because(format!(
                "node {name} does not match the nodeSelector or allowedTopologies of {}",
                request.name().name()
            )));
        }
        let source = source::of_request(cache, request)?;
        let far_source = source.filter(|source| source.status.node != name);
        if let Some(source) = far_source {
            store::can_transfer(cache, store::present(cache, &source.attributes().store)?)?;
            store::on_node(cache, name)
                .take(1)
                .try_for_each(|store| store::can_transfer(cache, store))?;
        }
        let size = room_for(cache, request);
        let stores = || store::on_node(cache, name).filter(|store| request.is_for_class_of(store));
        let lends = |it: &&Reservation| {
            let is_its_own = |store: &Store| it.status.store.as_ref() == Some(&store.id) && request.takes(store);
            it.status.held.storage() > Bytes::ZERO && stores().any(is_its_own)
        };
        let reservation = reservation_of(cache, request)?.or(bundle.home.filter(lends));
        let key = |store: &'c Store| (&store.id, reservation.map(|it| it.meta.name.name()));
        let demand =
            |store: &'c Store| Demand::new_volume(store, request.backend, size).already_held(reservation.is_some());
        let try_store = |store: &'c Store| {
            class_quota::admit(
                cache,
                request.name().namespace(),
                &[&demands[..], &[demand(store)]].concat(),
            )?;
            let before = taken.get(&key(store)).copied().unwrap_or_default();
            let more = before + size;
            let free = match reservation {
                Some(reservation) => fit_new_in_reservation(cache, reservation, store, more).map(|()| Bytes::ZERO),
                None => {
                    let neighbours = store.status.neighbours().iter();
                    let beside: Bytes = neighbours.filter_map(|id| taken.get(&(id, None)).copied()).sum();
                    store::open(cache, store).and_then(|()| room::fit_free_beside(cache, store, more, beside))
                }
            };
            free.map(|free| Spot {
                store,
                reservation,
                free: free.saturating_sub(before),
            })
        };
        let allowed = stores().filter(|store| reservation.is_none_or(|it| it.status.store.as_ref() == Some(&store.id)));
        let tried = store::serving(allowed, request.backend)?.into_iter().map(try_store);
        // On its source's store a copy may be able to share blocks.
        let is_home = |spot: &Spot| source.is_some_and(|source| source.attributes().store == spot.store.id);
        // Then the most room; or, of the failures, a lack of room, since that is what the user can act on.
        let best = tried.max_by_key(|tried| match tried {
            Ok(spot) => (Some((is_home(spot), spot.free)), false),
            Err(condition) => (None, condition.reason == Reason::NoRoom),
        });
        let spot = best.unwrap_or_else(|| Err(search::no_store(name, request.store_class)))?;
        *taken.entry(key(spot.store)).or_default() += size;
        demands.push(demand(spot.store));
        spots.insert(at, spot);
    }
    Ok(spots.into_values().collect())
}

fn suits_pod(cache: &Cache, bundle: &Bundle, node: &Node, now: Timestamp) -> bool {
    let Some((pod, wants)) = bundle.pod.and_then(|pod| Some((pod, pod.constraints.as_ref()?))) else {
        return true;
    };
    wants.select(node)
        && predicates::closed_to(node, &wants.tolerations).is_none()
        && predicates::volume_away_from(cache, pod, node).is_none()
        && NodeLedger::of(cache, node, None, now)
            .missing_for(|ledger| ledger.add(pod))
            .is_empty()
}

/// A copy that can be on its source's node need not be sent, and may share its blocks.
pub fn fit_near_source<'c>(cache: &'c Cache, bundle: &Bundle<'c>, now: Timestamp) -> Option<Vec<Spot<'c>>> {
    let node = cache
        .nodes
        .get(bundle.near?)
        .filter(|node| suits_pod(cache, bundle, node, now))?;
    fit(cache, bundle, node).ok()
}

/// The node with the most free storage, among the first few that can take the bundle and its pod.
pub fn search<'c>(cache: &'c Cache, bundle: &Bundle<'c>, now: Timestamp) -> Result<Vec<Spot<'c>>, ReadyCondition> {
    let Some(first) = bundle
        .requests
        .iter()
        .max_by_key(|request| request.node_selector.iter().count())
    else {
        return Ok(Vec::new());
    };
    let suits_pod = |node: &&Node| suits_pod(cache, bundle, node, now);
    let nodes = || predicates::nodes_with(cache, first.node_selector, &first.owner.uid);
    let best = |nodes: &mut dyn Iterator<Item = &'c Node>| {
        let found = search::few(nodes.map(|node| fit(cache, bundle, node)), SAMPLE)?;
        Ok(found
            .into_iter()
            .max_by_key(|spots| spots.first().map(|spot| spot.free))
            .unwrap_or_default())
    };
    let usual = |node: &&Node| bundle.pod.is_some() || predicates::closed_to(node, &[]).is_none();
    if let Some(spots) = fit_near_source(cache, bundle, now) {
        return Ok(spots);
    }
    let suited = best(&mut nodes().filter(usual).filter(suits_pod));
    // A volume that says where it goes is placed whether or not a pod can follow yet.
    if suited.is_err() && (first.at_once || nodes().find(suits_pod).is_none()) {
        best(&mut bundle.near.and_then(|name| cache.nodes.get(name)).into_iter()).or_else(|_| best(&mut nodes()))
    } else {
        suited
    }
}
