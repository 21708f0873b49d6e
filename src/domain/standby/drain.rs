//! Whether a drain of a node may end. A managed upgrade destroys the node's disks as soon as it has.
//!
//! A drain waits only for pods. So a node with a primary or a standby has a drain lock: an idle pod, whose eviction is refused
//! while anything here is left to wait for.

use crate::api::{Phase, names};
use crate::cache::{By, Cache, Name, Node, Pod, StoredVolume};
use crate::domain::data::{consumers, lineage, snapshots};
use crate::domain::{predicates, replacements, store, workloads};
use crate::types::digest;

pub fn lock_name(cache: &Cache, node: &str) -> Name {
    cache.own(&format!("{}-{}", names::DRAIN_LOCK, digest(&[node], 16)))
}

pub fn data_on<'c>(cache: &'c Cache, node: &str) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    store::on_node(cache, node).flat_map(|store| cache.stored_volumes.by(By::Store, store.id.as_str()))
}

/// Whether it is a standby, has one or is to have one, or is what such a volume is still leaving behind.
pub fn is_protected(cache: &Cache, data: &StoredVolume) -> bool {
    let is_current = matches!(data.status.phase, Phase::Live | Phase::Incoming);
    if data.is_superseded() || is_current && data.attributes().is_snapshot() {
        return lineage::live_data(cache, data.lineage()).is_some_and(|volume| {
            // The last steps of a cutover take the Reservations along, and tell the snapshots to follow.
            let mut requests = replacements::of_claim(cache, &volume.owner_name());
            let follows = is_current && data.status.follows && (data.is_whole() || snapshots::is_arriving(data));
            let is_leaving = follows || requests.any(|(_, status)| status.is_cutting_over());
            is_leaving && volume.status.node != data.status.node && super::is_wanted(cache, volume)
        });
    }
    is_current && (data.is_standby() || super::is_wanted(cache, data))
}

/// What a drain of a node waits for, in a sentence for each volume.
pub fn waits(cache: &Cache, node: &Node) -> Vec<String> {
    let wait = |data: &StoredVolume| Some(format!("{}: {}", data.owner_name(), wait_of(cache, node, data)?));
    let mut waits: Vec<String> = data_on(cache, node.meta.name.as_str()).filter_map(wait).collect();
    waits.sort();
    waits.dedup();
    waits
}

/// Why a drain of a node would wait for some data on it, if so.
pub fn wait_of(cache: &Cache, node: &Node, data: &StoredVolume) -> Option<String> {
    if !is_protected(cache, data) {
        None
    } else if data.is_superseded() {
        Some("its cutover is about to end".into())
    } else if data.attributes().is_snapshot() {
        Some("this Snapshot is following its volume, and `berth snapshots` shows how it stands".into())
    } else if data.status.phase == Phase::Incoming {
        wait_of_copy(cache, data)
    } else {
        wait_of_primary(cache, node, data)
    }
}

/// Whether it is whole, on a node that is not about to go.
fn stays(cache: &Cache, data: &StoredVolume) -> bool {
    let node = cache.nodes.get(&data.status.node);
    let is_there = data.is_whole() && store::reachable(cache, &data.attributes().store).is_ok();
    is_there && node.is_some_and(|node| !node.is_being_drained())
}

fn has_standby_that_stays(cache: &Cache, primary: &StoredVolume) -> bool {
    super::of(cache, primary).is_some_and(|it| stays(cache, it) && !super::is_far_behind(it))
}

fn wait_of_primary(cache: &Cache, node: &Node, primary: &StoredVolume) -> Option<String> {
    let name = primary.owner_name();
    let state = primary.status.standby.as_ref().map(|status| status.message.as_str());
    let state = state.unwrap_or(super::HAS_NONE);
    if !has_standby_that_stays(cache, primary) {
        return Some(format!(
            "it needs a standby in sync on a node that is open, and {state}"
        ));
    }
    // Such a pod never leaves the node to its volume's switch.
    let outlasts_drain = |pod: &Pod| {
        let tolerations = pod.constraints.as_ref().map_or(&[][..], |it| &it.tolerations);
        workloads::controller(&pod.meta, "DaemonSet").is_some() || predicates::closed_to(node, tolerations).is_none()
    };
    let group = primary.status.pairing.iter().flat_map(|pairing| &pairing.group);
    let mates = group.filter_map(|id| cache.stored_volumes.get(id.as_str()));
    let mut users =
        mates.flat_map(|it| consumers::pods_of(cache, &it.owner_name()).chain(consumers::readers(cache, it)));
    if users.any(outlasts_drain) {
        return None;
    }
    let has_chosen_it = |from: &Option<_>| from.as_ref() == Some(&primary.id);
    let switch = cache.moves.in_namespace(name.namespace()).find(|it| {
        let is_named = it.spec.volumes.iter().any(|volume| volume == name.name());
        it.status.volumes.iter().any(|volume| has_chosen_it(&volume.from)) || is_named && !it.status.is_over()
    });
    Some(match switch {
        Some(it) => format!("Move {} says: {}", it.meta.name.name(), it.status.message()),
        None if node.ready => {
            format!("it changes places with its standby once its pods have left, and can run there; {state}")
        }
        None => format!(
            "its node is down, and `berth failover {}` promotes its standby",
            name.name()
        ),
    })
}

/// For a standby, or what a Move or a Restore fills.
fn wait_of_copy(cache: &Cache, copy: &StoredVolume) -> Option<String> {
    let mut requests = replacements::of_claim(cache, &copy.owner_name());
    if requests.any(|(_, status)| status.is_cutting_over() && status.volumes.iter().any(|it| it.to == copy.id)) {
        return Some("its copy here is taking over".into());
    }
    wait_of_standby(cache, copy)
}

fn wait_of_standby(cache: &Cache, standby: &StoredVolume) -> Option<String> {
    // Only a standby that has had a round has a lag.
    standby.lag()?;
    let is_covered = super::primary_of(cache, standby).is_some_and(|primary| {
        let is_given_up = primary.is_released() || primary.is_superseded();
        let is_heard = super::silent_since(primary, standby).is_none();
        is_given_up || is_heard && stays(cache, primary) || has_standby_that_stays(cache, primary)
    });
    (!is_covered).then(|| "its standby is here, and no node that is open has a whole copy".into())
}
