//! Where a Restore makes new data: beside the old, or if that is lost or away, where the volume's pods can run.

use super::{Planner, Renewal};
use crate::api::Destination;
use crate::api::names;
use crate::cache::{Cache, Node, Pod, Reservation, Store, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::moves::target::Search;
use crate::domain::placement::{self, Bundle};
use crate::domain::request::Request;
use crate::domain::{membership, predicates, replacements, search, source, store};
use crate::runtime::ReadyCondition;
use crate::types::Bytes;

/// How many nodes that fit are compared.
const SAMPLE: usize = 8;

/// A store, and the Reservation whose room the data takes there.
type Home<'c> = (&'c Store, Option<&'c Reservation>);

fn store_of<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Store> {
    let store = store::present(cache, &data.attributes().store).ok()?;
    (!store.spec.forgotten).then_some(store)
}

impl<'c> Planner<'c> {
    /// One for each renewal, in their order.
    pub(super) fn stores(&self, renewals: &[Renewal<'c>]) -> Result<Vec<Home<'c>>, ReadyCondition> {
        let own_store = |renewal: &Renewal| store_of(self.cache, renewal.present.data()?);
        let homeless: Vec<&Renewal> = renewals.iter().filter(|it| own_store(it).is_none()).collect();
        let mut found = self.place(&homeless)?.into_iter();
        let home = |renewal: &Renewal| own_store(renewal).map(|store| (store, None)).or_else(|| found.next());
        Ok(renewals.iter().filter_map(home).collect())
    }

    fn place(&self, renewals: &[&Renewal<'c>]) -> Result<Vec<Home<'c>>, ReadyCondition> {
        let cache = self.cache;
        let Some(first) = renewals.first() else {
            return Ok(Vec::new());
        };
        let (mut group, mut requests) = (Group::default(), Vec::new());
        for Renewal {
            request,
            present,
            backup,
            ..
        } in renewals
        {
            group.add_users(cache, request.name());
            let had = present.data().map_or(Bytes::ZERO, |data| data.attributes().size);
            requests.push(Request {
                source: None,
                // One on a node that is lost follows its data.
                reservation: request.reservation.filter(|_| !self.spec.only_if_node_lost),
                size: request
                    .size
                    .max(had)
                    .max(backup.map_or(Bytes::ZERO, |part| part.volume.size)),
                ..request.clone()
            });
        }
        let mut bundle = Bundle {
            requests,
            pod: None,
            home: group.pods.iter().find_map(|pod| reservation_of(cache, pod)),
            node: None,
            near: None,
        };
        // A Reservation that Berth made for a pod follows the pod's volumes, if its own node cannot have them.
        let follows = |home: &Reservation| {
            let node = home.status.node.as_ref().and_then(|name| cache.nodes.get(name));
            home.instance().is_some() && node.is_none_or(|it| placement::fit(cache, &bundle, it).is_err())
        };
        if bundle.home.is_some_and(follows) {
            bundle.home = None;
        }
        let search = Search {
            cache,
            group: &group,
            to: &Destination::default(),
            name: self.name,
            now: self.now,
        };
        // The scheduler has weighed all of a new pod's rules, and counts it on that node while it waits.
        let is_new = renewals.iter().all(|it| matches!(it.present, super::Present::Nothing));
        let selected = bundle
            .requests
            .iter()
            .find_map(|it| it.claim?.meta.annotation(names::SELECTED_NODE));
        let selected = selected.filter(|_| is_new).and_then(|name| cache.nodes.get(name));
        let spots = match self
            .settled_node(&group, &bundle)?
            .and_then(|name| cache.nodes.get(name))
        {
            Some(node) => placement::fit(cache, &bundle, node)?,
            None if let Some(Ok(spots)) = selected.map(|node| placement::fit(cache, &bundle, node)) => spots,
            None => {
                let try_node = |node: &Node| {
                    search.check_node(node)?;
                    search.check_compute(node, false)?;
                    placement::fit(cache, &bundle, node)
                };
                let nodes = predicates::nodes_with(cache, first.request.node_selector, self.name.as_str());
                let found = search::few(nodes.map(try_node), SAMPLE)?.into_iter();
                found
                    .max_by_key(|spots| spots.first().map(|spot| spot.free))
                    .unwrap_or_default()
            }
        };
        Ok(spots.into_iter().map(|spot| (spot.store, spot.reservation)).collect())
    }

    /// The node of the volumes' Reservation, of their pods' other volumes, or of their pods' Reservation.
    fn settled_node(&self, group: &Group, bundle: &Bundle<'c>) -> Result<Option<&'c str>, ReadyCondition> {
        let cache = self.cache;
        for request in &bundle.requests {
            if let Some(reservation) = placement::reservation_of(cache, request)? {
                return Ok(reservation.status.node.as_deref());
            }
        }
        let store_of_claim = |claim: &String| {
            let name = self.name.sibling(claim);
            let mut chosen = replacements::of_claim(cache, &name).flat_map(|(_, status)| &status.volumes);
            match chosen.find(|volume| volume.name == *claim) {
                Some(volume) => cache.stores.get(volume.store.as_str()),
                None => store_of(cache, source::data_of(cache, &name).ok()?),
            }
        };
        let pods = group.pods.iter().copied().chain(&group.absent_pods);
        let of_sibling = pods.flat_map(|pod| &pod.claims).find_map(store_of_claim);
        let of_reservation = bundle.home.and_then(|it| it.status.node.as_deref());
        Ok(of_sibling.map(|store| store.status.node.as_str()).or(of_reservation))
    }
}

/// A pod's Reservation, if that is on a store that is there.
fn reservation_of<'c>(cache: &'c Cache, pod: &Pod) -> Option<&'c Reservation> {
    let reservation = cache.reservations.get(pod.reservation()?)?;
    let is_there = store::present(cache, reservation.status.store.as_ref()?).is_ok();
    (is_there && membership::is_member(pod, reservation)).then_some(reservation)
}
