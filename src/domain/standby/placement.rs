//! Where standbys can go: on one other node where their pods could run, in another zone if there is one.

use crate::api::{Destination, Feature, Reason, names};
use crate::cache::{By, Cache, Node, Store, StoredVolume};
use crate::domain::moves::group::{Group, Volume};
use crate::domain::moves::target::{Search, backend_on};
use crate::domain::room::{self, Need};
use crate::domain::{ledger, predicates, search, store};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, StoreId};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// How many nodes that fit are compared.
const SAMPLE: usize = 16;

pub struct Placer<'g, 'c> {
    pub cache: &'c Cache,
    pub group: &'g Group<'c>,
    pub to: &'g Destination,
    pub now: Timestamp,
}

impl<'c> Placer<'_, 'c> {
    /// Whether a store is one that the user allows for a volume's standby.
    pub fn allows(&self, volume: &Volume, store: &Store) -> bool {
        let has_class = match self.to.store_class.as_str() {
            "" => volume.request.is_for_class_of(store),
            class => store.status.class == class,
        };
        let node = self.cache.nodes.get(&store.status.node);
        let has_labels = node.is_none_or(|node| predicates::has_labels(&node.meta.labels, &self.to.node_selector));
        has_class && has_labels && store.status.node != self.group.node
    }

    /// A store for each volume of the group. `kept` has, for each, a standby that is to stay.
    pub fn run(&self, kept: &[Option<&'c StoredVolume>]) -> Result<Vec<&'c Store>, ReadyCondition> {
        let cache = self.cache;
        let first = self.group.volumes.first();
        let first = first.ok_or_else(|| Reason::Placing.because("it has no volume"))?;
        if let Some(standby) = kept.iter().flatten().next() {
            return self.stores_on(&standby.status.node, kept);
        }
        let search = Search {
            cache,
            group: self.group,
            to: self.to,
            name: first.request.name(),
            now: self.now,
        };
        let try_node = |node: &'c Node| {
            search.check_selectors(node)?;
            search.check_node(node)?;
            // A pod that tolerates a cordon goes with its node all the same.
            if node.is_being_drained() {
                return Err(Reason::NodeUnavailable.because(format!("node {} is being drained", node.meta.name)));
            }
            search.check_compute(node, true)?;
            Ok((node, self.stores_on(node.meta.name.as_str(), kept)?))
        };
        // Those with the volume's earlier data need only what has changed.
        let earlier = cache.stored_volumes.by(By::Claim, first.request.name().as_str());
        let earlier =
            earlier.filter(|old| old.is_whole() && old.is_superseded() && old.lineage() == first.data.lineage());
        let seeded: Vec<&Node> = earlier.filter_map(|old| cache.nodes.get(&old.status.node)).collect();
        let zone_of = |node: &'c Node| node.meta.label(names::ZONE);
        let own_zone = cache.nodes.get(self.group.node).and_then(zone_of);
        let others = || {
            let matching = predicates::nodes_with(cache, &self.to.node_selector, first.request.name().as_str());
            matching.filter_map(|node| cache.nodes.get(&node.meta.name))
        };
        let elsewhere = others().filter(|node| zone_of(node) != own_zone);
        let nearby = others().filter(|node| zone_of(node) == own_zone);
        let all = seeded.iter().copied().chain(elsewhere).chain(nearby);
        let mut nodes = all.filter(|node| node.meta.name.as_str() != self.group.node).peekable();
        if nodes.peek().is_none() {
            return Err(Reason::NoMatchingNode.because("there is no other node that its standby may be on"));
        }
        let rank = |(node, stores): &(&'c Node, Vec<&Store>)| {
            let is_seeded = seeded.iter().any(|it| it.meta.name == node.meta.name);
            let free = stores
                .first()
                .and_then(|it| room::fit_free(cache, it, Bytes::ZERO).ok());
            (zone_of(node) != own_zone, is_seeded, free)
        };
        let best = search::few(nodes.map(try_node), SAMPLE)?.into_iter().max_by_key(rank);
        Ok(best.map(|(_, stores)| stores).unwrap_or_default())
    }

    fn stores_on(&self, node: &str, kept: &[Option<&'c StoredVolume>]) -> Result<Vec<&'c Store>, ReadyCondition> {
        let cache = self.cache;
        let pairs = || self.group.volumes.iter().zip(kept);
        // The volumes of one Reservation are on one store.
        let mut homes: BTreeMap<&str, &StoreId> = pairs()
            .filter_map(|(volume, kept)| Some((ledger::drawn_from(cache, volume.data)?, &(*kept)?.attributes().store)))
            .collect();
        let (mut stores, mut needs): (Vec<&Store>, Vec<Need>) = (Vec::new(), Vec::new());
        for (volume, kept) in pairs() {
            if let Some(standby) = kept {
                stores.push(store::present(cache, &standby.attributes().store)?);
                continue;
            }
            let reservation = ledger::drawn_from(cache, volume.data);
            let home = reservation.and_then(|name| homes.get(name)).copied();
            let is_possible = |store: &&Store| self.allows(volume, store) && home.is_none_or(|id| *id == store.id);
            let mut tries = store::on_node(cache, node).filter(is_possible).peekable();
            if tries.peek().is_none() {
                let class = if self.to.store_class.is_empty() {
                    volume.request.store_class
                } else {
                    &self.to.store_class
                };
                return Err(search::no_store(node, class));
            }
            let need_on = |store: &'c Store| Need {
                store,
                backend: backend_on(volume.data, store),
                size: volume.data.charge() + volume.data.charge(),
            };
            let try_store = |store: &'c Store| {
                store::open(cache, store)?;
                store::supports(store, Feature::Standby)?;
                store::serves(store, backend_on(volume.data, store))?;
                let together: Vec<Need> = needs.iter().copied().chain([need_on(store)]).collect();
                room::fit_together(cache, &together).map_err(|why| why.after("a standby takes twice its size, and"))?;
                room::fit_free(cache, store, Bytes::ZERO).map(|free| (store, free))
            };
            let own_class = cache
                .stores
                .get(volume.data.attributes().store.as_str())
                .map(|it| &it.status.class);
            let found = search::few(tries.map(try_store), usize::MAX)?.into_iter();
            if let Some((store, _)) = found.max_by_key(|(store, free)| (Some(&store.status.class) == own_class, *free))
            {
                homes.extend(reservation.map(|name| (name, &store.id)));
                needs.push(need_on(store));
                stores.push(store);
            }
        }
        Ok(stores)
    }
}

/// Whether a group's pods could not follow their standbys to the node of this one. A drain needs that now. A failover may
/// come at any time, so for that only what lasts counts, and not a passing outage or lack of CPU.
pub fn bars_pods(cache: &Cache, group: &Group, standby: &StoredVolume, now: Timestamp) -> bool {
    let Some(node) = cache.nodes.get(&standby.status.node) else {
        return true;
    };
    let to = Destination {
        store: standby.attributes().store.to_string(),
        ..Destination::default()
    };
    let search = Search {
        cache,
        group,
        to: &to,
        name: &standby.owner_name(),
        now,
    };
    if cache.is_being_drained(group.node) {
        let takes_them = search.check_node(node).is_ok() && search.check_compute(node, false).is_ok();
        return node.is_being_drained() || !takes_them;
    }
    // A template lacks the tolerations that admission adds to its pods.
    if node.is_being_drained() || predicates::outage(node, &[]).is_some() || !group.absent_pods.is_empty() {
        return false;
    }
    // The others are not woken by each pod of their namespace.
    let mut wishes = group.pods.iter().filter_map(|pod| pod.constraints.as_ref());
    let keeps_apart = wishes.any(|it| !it.anti_affinity.is_empty())
        || group.reservations.iter().any(|it| !it.spec.spread_group.is_empty());
    search.check_taints_and_labels(node).is_err() || keeps_apart && search.check_neighbours(node).is_err()
}
