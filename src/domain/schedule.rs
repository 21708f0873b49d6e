//! What the schedules of snapshots and of backups share: a pod's volumes are taken at one instant, by one of them.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::api::SnapshotSpec;
use crate::cache::{Cache, Name};
use crate::domain::request::Request;
use crate::domain::{source, store, workloads};
use crate::runtime::ReadyCondition;
use crate::types::{Delay, digest};

/// Leaves room for the time in a name of 253 characters.
const LONGEST_PREFIX: usize = 230;

pub trait Schedule: PartialEq + Sized {
    fn of(cache: &Cache, request: &Request) -> Result<Option<Self>, ReadyCondition>;

    /// Whether a volume is to be left out when the others of its pod are taken.
    fn is_refused_by(cache: &Cache, request: &Request) -> bool;

    /// The volumes that a schedule last took together with this one.
    fn last_group(cache: &Cache, volume: &Name) -> Vec<String>;
}

/// The volumes to take at one instant with this one, itself included, in the order of their names.
pub fn group_of<S: Schedule>(cache: &Cache, volume: &Name, node: &str) -> Vec<String> {
    let mut names: BTreeSet<String> = workloads::written_with(cache, volume);
    if names.is_empty() {
        // It has no pod now, and the next will most likely have the claims of the last.
        names.extend(S::last_group(cache, volume));
    }
    let can_be_taken = |name: &Name| {
        let Some(Ok(request)) = Request::named(cache, name) else {
            return false;
        };
        let is_here = source::data_of(cache, name).is_ok_and(|data| {
            data.exists() && data.status.node == node && store::present(cache, &data.attributes().store).is_ok()
        });
        is_here && !S::is_refused_by(cache, &request)
    };
    names.retain(|name| can_be_taken(&volume.sibling(name)));
    names.insert(volume.name().into());
    let names: Vec<String> = names.into_iter().collect();
    let own = names
        .chunks(SnapshotSpec::MOST_VOLUMES)
        .find(|some| some.iter().any(|it| it == volume.name()));
    own.unwrap_or_default().to_vec()
}

/// Of the volumes of a group that have the same schedule, the first takes them all.
pub fn leader<S: Schedule>(cache: &Cache, volume: &Name, node: &str, schedule: &S, group: &[String]) -> Name {
    let takes_all = |other: &Name| {
        let Some(Ok(request)) = Request::named(cache, other) else {
            return false;
        };
        let has_the_same = S::of(cache, &request).is_ok_and(|it| it.as_ref() == Some(schedule));
        let is_served = request.claim.is_some_and(|claim| claim.bound);
        let its_group = group_of::<S>(cache, other, node);
        has_the_same && is_served && group.iter().all(|name| its_group.contains(name))
    };
    let earlier = group.iter().take_while(|name| *name != volume.name());
    let first = earlier.map(|name| volume.sibling(name)).find(takes_all);
    first.unwrap_or_else(|| volume.clone())
}

/// The shortest of those that a group's volumes name. `sibling` is any name in their namespace.
pub fn max_pause(cache: &Cache, sibling: &Name, group: &[String]) -> Result<Delay, ReadyCondition> {
    let mut named = Vec::new();
    for name in group {
        if let Ok(member) = source::data_of(cache, &sibling.sibling(name)) {
            named.extend(source::named_max_pause(cache, member)?);
        }
    }
    Ok(named.into_iter().min().unwrap_or(source::DEFAULT_MAX_PAUSE))
}

pub fn name_at(volume: &str, time: Timestamp) -> String {
    let prefix = if volume.len() > LONGEST_PREFIX {
        digest(&[volume], 20)
    } else {
        volume.into()
    };
    format!("{prefix}-{}", time.strftime("%Y%m%d-%H%M"))
}
