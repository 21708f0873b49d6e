//! A volume's standby: what its user asks for, where it can go, and whether it can take over.

pub mod drain;
mod mates;
pub mod placement;
pub mod policy;

use crate::api::{Destination, MovedReservation, Phase, Reason, names};
use crate::cache::{By, Cache, Name, Node, Reservation, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::request::Request;
use crate::domain::{ledger, membership, predicates, store};
use crate::runtime::ReadyCondition;
use crate::types::Delay;
use jiff::Timestamp;
use policy::Policy;

pub use mates::group;

/// A standby that lacks more than this, and more than three rounds, is not promoted unasked.
const FAR_BEHIND: Delay = Delay::Seconds(300);

/// How the status of a volume with no standby begins.
pub const HAS_NONE: &str = "it has no standby";

/// How long a primary's lease lasts.
pub const TERM: Delay = Delay::Seconds(8);
/// How long it must have been refused to be over. The second more is for the freezing, and for clocks that run apart.
pub const REFUSAL: Delay = Delay::Seconds(9);

/// The standby that some data is paired with.
pub fn of<'c>(cache: &'c Cache, primary: &StoredVolume) -> Option<&'c StoredVolume> {
    let standby = cache
        .stored_volumes
        .get(primary.status.pairing.as_ref()?.peer.as_str())?;
    let is_its = standby.attributes().standby_of() == Some(&primary.id) && standby.status.phase == Phase::Incoming;
    is_its.then_some(standby)
}

/// The standbys that were made for a claim of this name.
pub fn named<'c>(cache: &'c Cache, claim: &Name) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    let all = cache.stored_volumes.by(By::Standby, claim.as_str());
    all.filter(|standby| standby.exists())
}

pub fn primary_of<'c>(cache: &'c Cache, standby: &StoredVolume) -> Option<&'c StoredVolume> {
    cache.stored_volumes.get(standby.attributes().standby_of()?.as_str())
}

/// Its primary, unless that has another standby now, or none.
pub fn paired_primary<'c>(cache: &'c Cache, standby: &StoredVolume) -> Option<&'c StoredVolume> {
    primary_of(cache, standby).filter(|primary| of(cache, primary).is_some_and(|own| own.id == standby.id))
}

/// The latest standby of a claim that may be all that is left of its data.
pub fn survivor<'c>(cache: &'c Cache, claim: &Name) -> Option<&'c StoredVolume> {
    let has_lost_primary =
        |standby: &&StoredVolume| primary_of(cache, standby).is_none_or(|primary| primary.status.phase == Phase::Lost);
    let made = named(cache, claim).filter(|standby| standby.is_whole());
    made.filter(has_lost_primary)
        .max_by_key(|standby| (standby.lag().is_some(), standby.made_at()))
}

/// The standby that some data had before its present one, while that has had no round.
pub fn earlier<'c>(cache: &'c Cache, primary: &StoredVolume) -> Option<&'c StoredVolume> {
    let has_had_round = |it: &&StoredVolume| {
        it.attributes().standby_of() == Some(&primary.id)
            && it.is_whole()
            && it.lag().is_some()
            && it.status.pairing.is_some()
    };
    let latest = named(cache, &primary.owner_name())
        .filter(has_had_round)
        .max_by_key(|it| it.made_at());
    latest.filter(|_| of(cache, primary).is_none_or(|it| it.lag().is_none()))
}

/// Whether some data has a standby or is to have one. One that has just been promoted has only its policy to say so.
fn is_wanted(cache: &Cache, data: &StoredVolume) -> bool {
    let asks_for_one = || {
        let request = Request::named(cache, &data.owner_name()).and_then(Result::ok);
        request.is_some_and(|it| Policy::of(cache, &it).is_ok_and(|policy| policy.standby.is_some()))
    };
    data.status.pairing.is_some() || asks_for_one()
}

/// A standby for each volume of a group, in their order, if all are on one node and can be promoted.
pub fn of_group<'c>(cache: &'c Cache, group: &Group) -> Result<Vec<&'c StoredVolume>, ReadyCondition> {
    let mut standbys: Vec<&StoredVolume> = Vec::new();
    for volume in &group.volumes {
        let name = volume.request.name().name();
        let lacks = |why: &str| Reason::NoStandby.because(format!("{name} {why}"));
        let standby = of(cache, volume.data).ok_or_else(|| lacks("has no standby"))?;
        store::reachable(cache, &standby.attributes().store)
            .map_err(|why| why.after(format!("the standby of {name}:")))?;
        if !standby.is_whole() || standby.lag().is_none() {
            let advice = earlier(cache, volume.data).map_or(String::new(), |it| {
                format!(
                    "; its earlier one on {} can take over after `berth forget {}`",
                    it.status.node, group.node
                )
            });
            return Err(lacks(&format!(
                "has a standby that has not had its first round{advice}"
            )));
        }
        let shared_with = standby.status.pairing.as_ref().map_or(0, |pairing| pairing.group.len());
        let is_apart = standbys
            .first()
            .is_some_and(|first| first.status.node != standby.status.node);
        if is_apart || shared_with != group.volumes.len() {
            return Err(lacks(
                "has a standby that does not share its instants with all that it runs with",
            ));
        }
        standbys.push(standby);
    }
    Ok(standbys)
}

/// The standbys of a group, if a Move to some destination can take them in place of new copies.
pub fn for_move<'c>(cache: &'c Cache, group: &Group, to: &Destination) -> Option<(&'c Node, Vec<&'c StoredVolume>)> {
    let standbys = of_group(cache, group).ok()?;
    let node = cache.nodes.get(&standbys.first()?.status.node)?;
    let mut stores = standbys
        .iter()
        .filter_map(|it| store::present(cache, &it.attributes().store).ok());
    let are_open = stores.clone().all(|store| store::open(cache, store).is_ok());
    let is_asked_for = stores.any(|store| {
        (to.store.is_empty() || to.store == store.id.as_str()) && store::is_of_class(store, &to.store_class)
    });
    let has_labels = predicates::has_labels(&node.meta.labels, &to.node_selector);
    (are_open && is_asked_for && has_labels).then_some((node, standbys))
}

/// Where each Reservation of a group goes when the standbys are promoted: to the standby of a volume that draws on it, or
/// else to the first.
pub fn reservations<'c>(
    cache: &Cache,
    group: &Group,
    standbys: &[&'c StoredVolume],
) -> Vec<(MovedReservation, &'c StoredVolume)> {
    let mut moved = Vec::new();
    for reservation in &group.reservations {
        let name = reservation.meta.name.name();
        let mut pairs = group.volumes.iter().zip(standbys);
        let own = pairs.find(|(volume, _)| ledger::drawn_from(cache, volume.data) == Some(name));
        let standby = own.map(|(_, standby)| standby).or(standbys.first());
        if let Some((from, standby)) = reservation.status.store.clone().zip(standby) {
            let reservation = MovedReservation {
                name: name.into(),
                from,
                store: standby.attributes().store.clone(),
            };
            moved.push((reservation, *standby));
        }
    }
    moved
}

/// The Reservations on a primary's node that have a stand-in beside its standby, and whose pods use no volume of Berth's.
pub fn held_beside<'c>(cache: &'c Cache, primary: &'c StoredVolume) -> impl Iterator<Item = &'c Reservation> {
    let stand_ins = of(cache, primary).into_iter().flat_map(|standby| {
        let there = cache.reservations.by(By::Store, standby.attributes().store.as_str());
        there.filter(|it| it.meta.annotation(names::STANDS_BY) == Some(standby.id.as_str()))
    });
    stand_ins
        .filter_map(|it| {
            cache
                .reservations
                .get(it.meta.name.sibling(&it.meta.controller.as_ref()?.name))
        })
        .filter(|it| it.status.node.as_ref() == Some(&primary.status.node))
        .filter(|it| membership::members(cache, it).all(|pod| cache.pvs_of(pod).all(|pv| pv.data.is_none())))
}

/// Whether an admin has said that some data's node is off, or that its disk is dead.
pub fn is_declared_dead(cache: &Cache, data: &StoredVolume) -> bool {
    let node = cache.nodes.get(&data.status.node);
    data.status.phase == Phase::Lost || node.is_some_and(|node| node.is_out_of_service())
}

/// A standby's word on a node counts only while its primary's disk is there.
pub fn silent_since(primary: &StoredVolume, standby: &StoredVolume) -> Option<Timestamp> {
    let watched = &standby.status.pairing.as_ref()?.node;
    standby.silent_since().filter(|_| *watched == primary.status.node)
}

/// By the word of its standby, which knows sooner, or else by that of Kubernetes.
pub fn has_lost_its_node(cache: &Cache, data: &StoredVolume) -> bool {
    let is_down = match of(cache, data) {
        Some(standby) => silent_since(data, standby).is_some(),
        None => cache.nodes.get(&data.status.node).is_none_or(|node| !node.ready),
    };
    is_down || is_declared_dead(cache, data)
}

/// Whether a primary can send no last round.
pub fn is_cut_off(cache: &Cache, primary: &StoredVolume, standby: &StoredVolume) -> bool {
    let is_away = store::reachable(cache, &primary.attributes().store).is_err();
    is_away || silent_since(primary, standby).is_some() || !primary.is_whole() || is_declared_dead(cache, primary)
}

pub fn is_far_behind(standby: &StoredVolume) -> bool {
    let every = standby
        .status
        .pairing
        .as_ref()
        .map_or(Delay::ZERO, |pairing| pairing.every);
    let most = FAR_BEHIND.duration().max(every.duration().saturating_mul(3));
    standby.lag().is_none_or(|lag| lag.duration() > most)
}
