//! Where a store is, and whether it can be used.

use crate::api::{Feature, Health, Reason, Remedy, SeenStore};
use crate::cache::{By, Cache, Store};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, StoreId};

/// Whether a directory is the store itself, and not an older copy of it.
fn is_current(seen: &SeenStore, store: &Store) -> bool {
    let status = &store.status;
    let may_succeed =
        |epoch: i64| epoch >= status.epoch && (seen.path == status.path || Some(epoch) > status.copy_epoch_seen);
    seen.id == store.id && seen.copy_epoch.is_none_or(may_succeed)
}

/// Whether the store's node has said that it no longer has it. Silence is not that.
pub fn has_left(cache: &Cache, store: &Store) -> bool {
    cache
        .report_of(&store.status.node)
        .is_some_and(|report| !report.stores.iter().any(|seen| is_current(seen, store)))
}

/// The stores that a node has or had, but for those that were given up.
pub fn on_node<'c>(cache: &'c Cache, node: &str) -> impl Iterator<Item = &'c Store> + use<'c> {
    cache.stores.by(By::Node, node).filter(|store| !store.spec.forgotten)
}

/// An empty class stands for any.
pub fn is_of_class(store: &Store, class: &str) -> bool {
    class.is_empty() || store.status.class == class
}

/// Whether it has data of any phase, or entries that Berth cannot read.
pub fn may_have_data(cache: &Cache, store: &Store) -> bool {
    cache.stored_volumes.count(By::Store, store.id.as_str()) > 0
        || store.status.problems.iter().any(|problem| problem.starts_with("vol-"))
}

/// Whether its node has left the cluster, and nothing is lost or waits for that.
pub fn has_left_empty(cache: &Cache, store: &Store) -> bool {
    let (id, node) = (store.id.as_str(), &store.status.node);
    !node.is_empty()
        && cache.nodes.get(node).is_none()
        && !may_have_data(cache, store)
        && cache.reservations.count(By::Store, id) == 0
}

pub fn whereabouts(cache: &Cache, store: &Store) -> Result<(), ReadyCondition> {
    let (id, node) = (&store.id, &store.status.node);
    let away = |why: String| {
        Err(Reason::StoreUnavailable
            .because(format!("{why}. Wait for the node, or mount the disk on any other, to get its volumes back. Only if the disk is dead, run `berth forget {id}`")))
    };
    match cache.nodes.get(node) {
        None if node.is_empty() => away(format!("{id} was restored from a backup, and no node has reported it")),
        None => away(format!("{id} was on node {node}, which is gone")),
        Some(node) if !node.ready => away(format!("{id} is on node {}, which is not Ready", node.meta.name)),
        Some(_) if has_left(cache, store) => Err(Reason::StoreUnavailable.because(format!(
            "{id} is no longer at {} on node {node}, or the chart's stores no longer have that path there. Put the disk or \
             the path back, or mount the disk on any other node. Only if the disk is dead or empty, run `berth forget {id}`",
            store.status.path
        ))),
        Some(_) => Ok(()),
    }
}

/// The store, if its data can be mounted.
pub fn present<'c>(cache: &'c Cache, id: &StoreId) -> Result<&'c Store, ReadyCondition> {
    let store = cache
        .stores
        .get(id.as_str())
        .ok_or_else(|| Reason::StoreUnavailable.because(format!("no node reports {id}")))?;
    whereabouts(cache, store).map(|()| store)
}

/// The store, if it is present and gets its work done.
pub fn reachable<'c>(cache: &'c Cache, id: &StoreId) -> Result<&'c Store, ReadyCondition> {
    let store = present(cache, id)?;
    answers(store).map(|()| store)
}

pub fn supports(store: &Store, feature: Feature) -> Result<(), ReadyCondition> {
    if store.status.features.contains(&feature.name()) {
        return Ok(());
    }
    let node = &store.status.node;
    Err(Reason::AgentUnavailable.because(format!(
        "the agent on {node} is of an older release, and must be upgraded first"
    )))
}

/// Whether new data can be written to it.
pub fn writable(cache: &Cache, store: &Store) -> Result<(), ReadyCondition> {
    if store.spec.forgotten {
        return Err(Reason::Forgotten.because(format!("{} was given up for dead", store.id)));
    }
    whereabouts(cache, store)?;
    answers(store)?;
    health(store)
}

/// Whether a store that is present gets its work done. One that does not has not left, so no copy may take its place.
pub fn answers(store: &Store) -> Result<(), ReadyCondition> {
    let (id, node) = (&store.id, &store.status.node);
    if store.status.agent_down {
        return Err(Reason::AgentUnavailable.because(format!(
            "the agent on node {node} is not Ready, so nothing there is made, mounted or erased; `berth doctor` says more"
        )));
    }
    if store.status.unresponsive {
        return Err(Reason::StoreUnavailable.because(format!(
            "the filesystem of {id} on {node} does not answer; thaw it if it is frozen, or check the node's kernel log"
        )));
    }
    Ok(())
}

/// Whether its filesystem takes writes.
pub fn health(store: &Store) -> Result<(), ReadyCondition> {
    let (id, node) = (&store.id, &store.status.node);
    match store.status.health {
        Health::Healthy => Ok(()),
        Health::Full => Err(Reason::StoreFull
            .because(format!(
                "the disk of {id} on {node} is full; remove files, or run `berth purge`"
            ))
            .with_remedy(Remedy::PurgeReleased)),
        Health::ReadOnly => Err(Reason::StoreReadOnly.because(format!(
            "the disk of {id} on {node} is read-only; check the node's kernel log"
        ))),
    }
}

/// Whether volumes of a backend work on it.
pub fn serves(store: &Store, backend: Backend) -> Result<(), ReadyCondition> {
    let status = &store.status;
    let Some(lack) = status.unavailable_backends.iter().find(|lack| lack.backend == backend) else {
        return Ok(());
    };
    let why = &lack.message;
    Err(Reason::BackendUnavailable.because(format!(
        "{} at {} on {} cannot serve the backend {backend:?}: {why}",
        store.id, status.path, status.node
    )))
}

/// Those of some stores that serve a backend. If none does, it tells of them all, since any may be the one to mend.
pub fn serving<'c>(
    stores: impl Iterator<Item = &'c Store>,
    backend: Backend,
) -> Result<Vec<&'c Store>, ReadyCondition> {
    let (mut found, mut causes) = (Vec::new(), Vec::new());
    for store in stores {
        match serves(store, backend) {
            Ok(()) => found.push(store),
            Err(condition) => causes.push(condition.message),
        }
    }
    if found.is_empty() && !causes.is_empty() {
        return Err(Reason::BackendUnavailable.because(causes.join(". ")));
    }
    Ok(found)
}

/// The backend of a volume that names none.
pub fn automatic_backend(store: &Store) -> Backend {
    if store.status.backends.contains(&Backend::Quota) {
        Backend::Quota
    } else {
        Backend::Directory
    }
}

/// Whether its agent can send data to another, and fetch some.
pub fn can_transfer(cache: &Cache, store: &Store) -> Result<(), ReadyCondition> {
    let node = &store.status.node;
    if cache.report_of(node).is_none_or(|report| report.endpoint.is_none()) {
        return Err(Reason::AgentUnavailable.because(format!(
            "the agent on {node} has not reported its address yet; `berth doctor` says more"
        )));
    }
    answers(store)
}

/// Whether it takes new promises.
pub fn open(cache: &Cache, store: &Store) -> Result<(), ReadyCondition> {
    writable(cache, store)?;
    if store.spec.is_closed() {
        return Err(Reason::StoreUnavailable
            .because(format!(
                "{0} on {1} is cordoned; `berth uncordon {0}` opens it",
                store.id, store.status.node
            ))
            .with_remedy(Remedy::UncordonStore(store.id.to_string())));
    }
    Ok(())
}

/// How coarsely `usable` follows the disk.
pub fn usable_step(capacity: Bytes) -> Bytes {
    Bytes::new(capacity.get() / 50).ceil()
}
