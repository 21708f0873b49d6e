//! Which volumes share their standbys' instants. Each of a group must find the same one, or they would pair each other by turns.

use super::{drain, is_wanted};
use crate::api::{MoveSpec, Phase};
use crate::cache::{By, Cache, Pod, PodPhase, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::workloads;
use crate::runtime::ReadyCondition;
use crate::types::Role;

/// All that must run on one node with a volume. That includes those which last shared its instants, and whose next pods may
/// tie them to it again.
pub fn group<'c>(cache: &'c Cache, data: &StoredVolume) -> Result<Group<'c>, ReadyCondition> {
    let owner = &data.attributes().owner;
    let mut spec = MoveSpec {
        volumes: vec![owner.name.clone()],
        ..MoveSpec::default()
    };
    loop {
        let group = Group::with_lost(cache, &owner.namespace, &spec)?;
        let mates = group.volumes.iter().flat_map(|it| mates_of(cache, it.data));
        let names = mates.map(|it| it.attributes().owner.name.clone());
        let missing: Vec<String> = names.filter(|name| !group.has_claim(name)).collect();
        if missing.is_empty() {
            return Ok(group);
        }
        spec.volumes.extend(missing);
    }
}

fn pods_of<'c>(cache: &'c Cache, data: &StoredVolume) -> impl Iterator<Item = &'c Pod> + use<'c> {
    let pods = cache.pods.by(By::Claim, data.owner_name().as_str());
    pods.filter(|pod| pod.phase != PodPhase::Finished && !pod.is_reader())
}

/// Whether the next pod of either may use the other too, or share a Reservation with the other's.
fn may_meet_again(cache: &Cache, one: &StoredVolume, other: &StoredVolume) -> bool {
    let has_no_pod = |data| pods_of(cache, data).next().is_none();
    let is_reserved = |data| pods_of(cache, data).any(|pod| pod.reservation().is_some());
    match (has_no_pod(one), has_no_pod(other)) {
        (true, true) => true,
        (true, false) => is_reserved(other),
        (false, true) => is_reserved(one),
        (false, false) => false,
    }
}

fn mates_of<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c StoredVolume> {
    let mut mates = match &data.status.pairing {
        Some(pairing) => {
            let ids = pairing.group.iter();
            ids.filter_map(|id| cache.stored_volumes.get(id.as_str())).collect()
        }
        None => promoted_with(cache, data),
    };
    mates.retain(|other| {
        let is_current = matches!(other.status.phase, Phase::Live | Phase::Lost) && !other.is_released();
        let is_beside_it = other.status.node == data.status.node && *other.role() == Role::Volume;
        let pairing = other.status.pairing.as_ref();
        let has_other_group = pairing.is_some_and(|it| !it.group.contains(&data.id));
        is_current && is_beside_it && !has_other_group && may_meet_again(cache, data, other)
    });
    mates
}

/// A promotion ends a group's pairings. One request can also bring volumes that never ran together, so this counts only
/// where no pod or template tells more.
fn promoted_with<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c StoredVolume> {
    let is_unused = |it: &StoredVolume| {
        pods_of(cache, it).next().is_none() && workloads::absent_users(cache, &it.owner_name()).is_empty()
    };
    let own = data.attributes();
    let Some(last) = own.history.last().filter(|_| is_unused(data) && is_wanted(cache, data)) else {
        return Vec::new();
    };
    let came_with_it = |other: &&StoredVolume| {
        let theirs = other.attributes();
        let has_same_request = theirs.history.last().is_some_and(|it| it.by == last.by);
        has_same_request && theirs.owner.namespace == own.owner.namespace && is_unused(other)
    };
    drain::data_on(cache, &data.status.node).filter(came_with_it).collect()
}
