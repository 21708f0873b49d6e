//! Where a group can go: a node that takes its pods and its Reservations, and a store there for each of its volumes.

use super::group::{Group, Volume};
use crate::api::{Destination, Feature, Reason, names};
use crate::cache::{By, Cache, Constraints, Name, Node, Pod, Reservation, Store, StoredVolume};
use crate::domain::class_quota::{self, Demand};
use crate::domain::ledger::{self, NodeLedger};
use crate::domain::{membership, neighbours, predicates, quota, room, search, store, workloads};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, StoreId};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// How many nodes that fit are compared.
const SAMPLE: usize = 8;

/// What must share a store: a Reservation with its volumes, or one volume that has none.
pub struct Load<'g, 'c> {
    pub reservation: Option<&'c Reservation>,
    pub volumes: Vec<&'g Volume<'c>>,
    pub from: &'c StoreId,
}

impl Load<'_, '_> {
    fn room(&self) -> Bytes {
        let held = self.reservation.map_or(Bytes::ZERO, |it| it.status.held.storage());
        held.max(self.volumes.iter().map(|volume| volume.data.charge()).sum())
    }
}

pub struct Target<'g, 'c> {
    pub node: &'c Node,
    /// What stays on its store is left out.
    pub stores: Vec<(Load<'g, 'c>, &'c Store)>,
    free: Bytes,
}

fn loads<'g, 'c>(cache: &Cache, group: &'g Group<'c>) -> Vec<Load<'g, 'c>> {
    let empty = |it: &&'c Reservation| {
        Some(Load {
            reservation: Some(*it),
            volumes: Vec::new(),
            from: it.status.store.as_ref()?,
        })
    };
    let mut loads: Vec<Load> = group.reservations.iter().filter_map(empty).collect();
    for volume in &group.volumes {
        let (from, drawn_from) = (&volume.data.attributes().store, ledger::drawn_from(cache, volume.data));
        let has_it = |load: &&mut Load| {
            load.from == from && drawn_from.is_some() && load.reservation.map(|it| it.meta.name.name()) == drawn_from
        };
        match loads.iter_mut().find(has_it) {
            Some(load) => load.volumes.push(volume),
            None => loads.push(Load {
                reservation: None,
                volumes: vec![volume],
                from,
            }),
        }
    }
    loads.sort_by_key(|load| std::cmp::Reverse(load.room()));
    loads
}

pub struct Search<'g, 'c> {
    pub cache: &'c Cache,
    pub group: &'g Group<'c>,
    pub to: &'g Destination,
    /// The Move that asks.
    pub name: &'g Name,
    pub now: Timestamp,
}

impl<'g, 'c> Search<'g, 'c> {
    /// Stores of the classes that the data has now come first, then another node, and then the most room.
    pub fn run(&self) -> Result<Target<'g, 'c>, ReadyCondition> {
        let Self { cache, group, to, .. } = *self;
        let nodes: Box<dyn Iterator<Item = &Node>> = if to.store.is_empty() {
            let matching = predicates::nodes_with(cache, &to.node_selector, self.name.as_str());
            Box::new(matching.filter_map(|node| cache.nodes.get(&node.meta.name)))
        } else {
            let named = cache.stores.get(&to.store);
            let named =
                named.ok_or_else(|| Reason::StoreUnavailable.because(format!("there is no store {}", to.store)))?;
            store::open(cache, named)?;
            Box::new(cache.nodes.get(&named.status.node).into_iter())
        };
        let rank = |target: &Target| {
            let keeps_classes = target
                .stores
                .iter()
                .all(|(load, store)| self.class_of(load.from) == Some(&store.status.class));
            (keeps_classes, target.node.meta.name.as_str() != group.node, target.free)
        };
        let found = search::few(nodes.map(|node| self.fit(node)), SAMPLE)?;
        let best = found
            .into_iter()
            .max_by_key(rank)
            .ok_or_else(|| Reason::Placing.because("it has no target yet"))?;
        let room = best.stores.iter().map(|(load, _)| load.room()).sum();
        quota::admit_storage(cache, self.name.namespace(), room)
            .map_err(|why| why.after("its data is kept beside the copy, and"))?;
        Ok(best)
    }

    /// Whether `to` names the very store or node that the group is on, and no other class.
    pub fn is_there_already(&self) -> bool {
        let Self { cache, group, to, .. } = *self;
        let hostname = cache
            .nodes
            .get(group.node)
            .and_then(|node| node.meta.label(names::HOSTNAME));
        let names_node = to.store.is_empty() && hostname.is_some() && to.node_selector.get(names::HOSTNAME) == hostname;
        group.leaving.iter().all(|id| {
            let has_class = to.store_class.is_empty() || self.class_of(id) == Some(&to.store_class);
            id.as_str() == to.store || names_node && has_class
        })
    }

    fn class_of(&self, store: &StoreId) -> Option<&'c String> {
        self.cache.stores.get(store.as_str()).map(|it| &it.status.class)
    }

    fn fit(&self, node: &'c Node) -> Result<Target<'g, 'c>, ReadyCondition> {
        let (name, stays_on_node) = (node.meta.name.as_str(), node.meta.name.as_str() == self.group.node);
        self.check_selectors(node)?;
        self.check_node(node)?;
        if !stays_on_node {
            self.check_compute(node, true)?;
        }
        let mut target = Target {
            node,
            stores: Vec::new(),
            free: Bytes::ZERO,
        };
        let mut taken: BTreeMap<&StoreId, Bytes> = BTreeMap::new();
        for load in loads(self.cache, self.group) {
            if stays_on_node && !self.group.leaving.contains(&load.from) {
                continue;
            }
            let try_store = |store: &'c Store| {
                let taken_on = |id: &StoreId| taken.get(id).copied().unwrap_or_default();
                let beside: Bytes = store.status.neighbours().iter().map(taken_on).sum();
                self.check_store(&load, store)?;
                room::fit_free_beside(self.cache, store, taken_on(&store.id) + load.room(), beside)
                    .map(|free| (store, free))
            };
            let stores = store::on_node(self.cache, name).filter(|store| self.is_asked_for(&load, store));
            let mut tries = stores.map(try_store).peekable();
            if tries.peek().is_none() {
                return Err(Reason::NoMatchingNode
                    .because(format!("node {name} has no other store of the class that is needed")));
            }
            let class = self.class_of(load.from);
            let found = search::few(tries, usize::MAX)?;
            if let Some((store, free)) = found
                .into_iter()
                .max_by_key(|(store, free)| (Some(&store.status.class) == class, *free))
            {
                *taken.entry(&store.id).or_default() += load.room();
                target.free = target.free.max(free);
                target.stores.push((load, store));
            }
        }
        Ok(target)
    }

    fn is_asked_for(&self, load: &Load, store: &Store) -> bool {
        let (to, class) = (self.to, &store.status.class);
        if store.id == *load.from || self.group.leaving.contains(&&store.id) {
            return false;
        }
        // A pod's volumes on other stores only go along, and keep to their own classes.
        if self.group.leaving.contains(&load.from) && !(to.store.is_empty() && to.store_class.is_empty()) {
            return (to.store.is_empty() || to.store == store.id.as_str())
                && (to.store_class.is_empty() || to.store_class == *class);
        }
        // The node's other classes are most often slower or smaller, and nobody has asked for them.
        let home = self.cache.stores.get(load.from.as_str());
        if home.is_some_and(|home| home.status.node == store.status.node && home.status.class != *class) {
            return false;
        }
        let own = load.reservation.map_or("", |it| &it.spec.store_class);
        (own.is_empty() || own == class) && load.volumes.iter().all(|volume| volume.request.is_for_class_of(store))
    }

    fn check_store(&self, load: &Load, store: &Store) -> Result<(), ReadyCondition> {
        store::open(self.cache, store)?;
        store::supports(store, Feature::Replace)?;
        class_quota::admit(
            self.cache,
            self.name.namespace(),
            &[Demand::to_hold(store, load.room())],
        )
        .map_err(|why| why.after("its data is kept beside the copy, and"))?;
        for volume in &load.volumes {
            store::serves(store, backend_on(volume.data, store))?;
            store::can_transfer(self.cache, store)?;
        }
        Ok(())
    }

    /// A volume's and a Reservation's own selectors cannot change, so a Move that says where to takes their place.
    pub fn check_selectors(&self, node: &Node) -> Result<(), ReadyCondition> {
        let name = &node.meta.name;
        let ruled_out = |by: String| Err(Reason::NoMatchingNode.because(format!("node {name} does not match {by}")));
        if !predicates::has_labels(&node.meta.labels, &self.to.node_selector) {
            return ruled_out("to.nodeSelector".into());
        }
        let keeps_own =
            self.to.node_selector.is_empty() && self.to.store.is_empty() && name.as_str() != self.group.node;
        let unless_told = "which a Move's `to` can overrule";
        for Volume { request, .. } in &self.group.volumes {
            if request
                .class
                .is_some_and(|class| !predicates::in_topologies(&class.topologies, node))
            {
                return ruled_out(format!(
                    "the allowedTopologies of the class of {}",
                    request.name().name()
                ));
            }
            if keeps_own && !request.allows(node) {
                return ruled_out(format!("the nodeSelector of {}, {unless_told}", request.name().name()));
            }
        }
        for reservation in &self.group.reservations {
            if keeps_own && !reservation.constraints().select(node) {
                let name = reservation.meta.name.name();
                return ruled_out(format!(
                    "the nodeSelector or affinity of Reservation {name}, {unless_told}"
                ));
            }
        }
        Ok(())
    }

    /// Whether the node takes the group's pods and Reservations, room apart.
    pub fn check_node(&self, node: &Node) -> Result<(), ReadyCondition> {
        self.check_taints_and_labels(node)?;
        self.check_neighbours(node)
    }

    fn pods(&self) -> Vec<&Pod> {
        self.group.pods.iter().copied().chain(&self.group.absent_pods).collect()
    }

    /// The part of that which depends on no other pod or Reservation.
    pub fn check_taints_and_labels(&self, node: &Node) -> Result<(), ReadyCondition> {
        for reservation in &self.group.reservations {
            predicates::closed_to(node, &reservation.spec.tolerations).map_or(Ok(()), Err)?;
        }
        let pods = self.pods();
        if pods.is_empty() && self.group.reservations.is_empty() {
            // With no pod to tell which taints are tolerated, only a node that was asked for may have any.
            let is_asked_for = !self.to.node_selector.is_empty() || !self.to.store.is_empty();
            return predicates::closed_to(node, &[])
                .filter(|_| !is_asked_for)
                .map_or(Ok(()), Err);
        }
        for pod in pods {
            let Some(wants) = &pod.constraints else { continue };
            predicates::closed_to(node, &wants.tolerations).map_or(Ok(()), Err)?;
            let selector = wants.selector.only(|key| pod.meta.annotation(names::PIN) != Some(key));
            if !(Constraints {
                selector,
                ..(**wants).clone()
            })
            .select(node)
            {
                return barred(pod, node, "its nodeSelector or affinity rules that out");
            }
            let mut others = self.cache.pvs_of(pod).filter(|pv| pv.data.is_none());
            if others.any(|pv| {
                pv.affinity
                    .as_ref()
                    .is_some_and(|it| !predicates::selects_node(it, node))
            }) {
                return barred(pod, node, "it has a volume that is not Berth's, and is not there");
            }
        }
        Ok(())
    }

    /// The rest. It reads all the pods of the namespace.
    pub fn check_neighbours(&self, node: &Node) -> Result<(), ReadyCondition> {
        let (cache, name) = (self.cache, node.meta.name.as_str());
        if name == self.group.node {
            return Ok(());
        }
        if let Some(peer) = self.group.reservations.iter().find_map(|it| self.spread_peer(it, name)) {
            return Err(
                Reason::NoMatchingNode.because(format!("node {name} has or gets {peer} of the same spreadGroup"))
            );
        }
        let pods = self.pods();
        if pods.is_empty() {
            return Ok(());
        }
        let absent = workloads::absent_pods(cache, self.name.namespace());
        for pod in &pods {
            let Some(wants) = &pod.constraints else { continue };
            let neighbours = neighbours::Neighbours::after_moves(cache, pod, &pods).with_absent(&absent);
            if !neighbours.suit(wants, node, false) || !neighbours::has_free_ports(cache, pod, node) {
                return barred(
                    pod,
                    node,
                    "its pod affinity, anti-affinity, spread or host ports rule that out",
                );
            }
            if neighbours.is_avoided_on(node) {
                return barred(pod, node, "the anti-affinity of another pod rules that out");
            }
        }
        Ok(())
    }

    fn spread_peer(&self, reservation: &Reservation, node: &str) -> Option<&'c str> {
        let group = reservation.meta.name.sibling(&reservation.spec.spread_group);
        let is_there = |peer: &Reservation| {
            let mut moves = self.cache.moves.by(By::Reservation, peer.meta.name.as_str());
            peer.status.node.as_deref() == Some(node) || moves.any(|it| it.status.node.as_deref() == Some(node))
        };
        let mut peers = self.cache.reservations.by(By::Label, group.as_str());
        let peer = peers
            .find(|peer| !self.group.has_reservation(peer.meta.name.name()) && !peer.is_stand_in() && is_there(peer));
        peer.map(|peer| peer.meta.name.name())
    }

    /// Whether the node has CPU and memory for the pods that have no Reservation, and if asked for the Reservations.
    pub fn check_compute(&self, node: &Node, with_reservations: bool) -> Result<(), ReadyCondition> {
        let reservations = &self.group.reservations;
        let is_unreserved = |pod: &&&Pod| !reservations.iter().any(|it| membership::is_member(pod, it));
        let missing = NodeLedger::of(self.cache, node, None, self.now).missing_for(|ledger| {
            for reservation in reservations.iter().filter(|_| with_reservations) {
                ledger.share(reservation).held = ledger::footprint(&reservation.status.held);
            }
            let pods = self.group.pods.iter().filter(|pod| pod.is_active());
            pods.filter(|pod| with_reservations || is_unreserved(pod))
                .for_each(|pod| ledger.add(pod));
        });
        if missing.is_empty() {
            return Ok(());
        }
        Err(Reason::NoRoom.because(format!("node {} lacks {missing}", node.meta.name)))
    }
}

fn barred(pod: &Pod, node: &Node, why: &str) -> Result<(), ReadyCondition> {
    let (pod, node) = (pod.meta.name.name(), &node.meta.name);
    Err(Reason::NoMatchingNode.because(format!("pod {pod} cannot run on node {node}: {why}")))
}

/// The backend of a copy on a store. A conversion that was only asked for is made there afterwards.
pub fn backend_on(data: &StoredVolume, target: &Store) -> Backend {
    if data.attributes().automatic_backend {
        store::automatic_backend(target)
    } else {
        data.backend_on_disk()
    }
}
