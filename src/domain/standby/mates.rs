//! Which volumes share their standbys' instants. Each of a group must find the same one, or they would pair each other by turns.

use super::{drain, is_wanted};
use crate::api::{MoveSpec, Phase};
use crate::cache::{By, Cache, PodPhase, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::workloads;
use crate::runtime::ReadyCondition;
use crate::types::Role;

/// All that must run on one node with a volume. Volumes with no pod stay with those that last shared their instants.
pub fn group<'c>(cache: &'c Cache, data: &StoredVolume) -> Result<Group<'c>, ReadyCondition> {
    let owner = &data.attributes().owner;
    let mut spec = MoveSpec {
        volumes: vec![owner.name.clone()],
        ..MoveSpec::default()
    };
    loop {
        let group = Group::with_lost(cache, &owner.namespace, &spec)?;
        let idle = group.volumes.iter().filter(|it| is_idle(cache, it.data));
        let mates = idle.flat_map(|it| idle_mates(cache, it.data));
        let names = mates.map(|it| it.attributes().owner.name.clone());
        let missing: Vec<String> = names.filter(|name| !group.has_claim(name)).collect();
        if missing.is_empty() {
            return Ok(group);
        }
        spec.volumes.extend(missing);
    }
}

fn is_idle(cache: &Cache, data: &StoredVolume) -> bool {
    let claim = data.owner_name();
    let mut pods = cache.pods.by(By::Claim, claim.as_str());
    pods.all(|pod| pod.phase == PodPhase::Finished || pod.is_reader())
        && workloads::absent_users(cache, &claim).is_empty()
}

fn idle_mates<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c StoredVolume> {
    let mut mates = last_mates(cache, data);
    mates.retain(|other| {
        let is_current = matches!(other.status.phase, Phase::Live | Phase::Lost) && !other.is_released();
        let is_beside_it = other.status.node == data.status.node && *other.role() == Role::Volume;
        let pairing = other.status.pairing.as_ref();
        let has_other_group = pairing.is_some_and(|it| !it.group.contains(&data.id));
        other.id != data.id && is_current && is_beside_it && !has_other_group && is_idle(cache, other)
    });
    mates
}

fn last_mates<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c StoredVolume> {
    match (&data.status.pairing, data.attributes().history.last()) {
        (Some(pairing), _) => {
            let ids = pairing.group.iter();
            ids.filter_map(|id| cache.stored_volumes.get(id.as_str())).collect()
        }
        // A promotion has ended their pairings.
        (None, Some(last)) if is_wanted(cache, data) => {
            let came_with_it = |other: &&StoredVolume| {
                let theirs = other.attributes();
                theirs.owner.namespace == data.attributes().owner.namespace
                    && theirs.history.last().is_some_and(|it| it.by == last.by)
            };
            drain::data_on(cache, &data.status.node).filter(came_with_it).collect()
        }
        (None, _) => Vec::new(),
    }
}
