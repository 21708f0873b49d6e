//! Which node has a store, whether it can be used, and how much room the scheduler is shown.

use super::ledger::StorageLedger;
use super::write::owner_reference;
use super::{Plan, Verdict, difference, status, survey};
use crate::api::{Health, Reason, SeenStore, StoreCopy, names};
use crate::model::{Bytes, Span, StoreId, digest, some_of};
use crate::world::{By, Kind, Meta, Store, World, reporter};
use serde_json::json;

/// An agent is not Ready for some seconds at each restart.
const AGENT_GRACE: Span = Span::Seconds(15);

/// Whether a directory is the store itself, and not an older copy of it.
fn is_current(seen: &SeenStore, store: &Store) -> bool {
    let status = &store.status;
    let may_succeed =
        |epoch: i64| epoch >= status.epoch && (seen.path == status.path || Some(epoch) > status.copy_epoch_seen);
    seen.id == store.id && seen.copy_epoch.is_none_or(may_succeed)
}

/// Whether the store's node has said that it no longer has it. Silence is not that.
pub fn has_left(world: &World, store: &Store) -> bool {
    world.report_of(&store.status.node).is_some_and(|report| !report.stores.iter().any(|seen| is_current(seen, store)))
}

/// The stores that a node has or had, but for those that were given up.
pub fn on_node<'w>(world: &'w World, node: &str) -> impl Iterator<Item = &'w Store> + use<'w> {
    world.stores.by(By::Node, node).filter(|store| !store.spec.forgotten)
}

fn whereabouts(world: &World, store: &Store) -> Result<(), Verdict> {
    let (id, node) = (&store.id, &store.status.node);
    let away = |why: String| {
        Err(Reason::StoreUnavailable
            .because(format!("{why}. All returns with the disk, on any node; if it is dead, run `berth forget {id}`")))
    };
    match world.nodes.get(node) {
        None if node.is_empty() => away(format!("{id} was restored from a backup, and no node has reported it")),
        None => away(format!("{id} was on node {node}, which is gone")),
        Some(node) if !node.ready => away(format!("{id} is on node {}, which is not Ready", node.meta.name)),
        Some(_) if has_left(world, store) => away(format!("{id} is no longer at {} on node {node}", store.status.path)),
        Some(_) => Ok(()),
    }
}

/// The store, if its data can be mounted.
pub fn present<'w>(world: &'w World, id: &StoreId) -> Result<&'w Store, Verdict> {
    let store = world
        .stores
        .get(id.as_str())
        .ok_or_else(|| Reason::StoreUnavailable.because(format!("no node reports {id}")))?;
    whereabouts(world, store).map(|()| store)
}

/// Whether new data can be written to it.
pub fn writable(world: &World, store: &Store) -> Result<(), Verdict> {
    if store.spec.forgotten {
        return Err(Reason::Forgotten.because(format!("{} was given up for dead", store.id)));
    }
    whereabouts(world, store)?;
    answers(store)?;
    health(store)
}

/// Whether a store that is present gets its work done. One that does not has not left, so no copy may take its place.
pub fn answers(store: &Store) -> Result<(), Verdict> {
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
pub fn health(store: &Store) -> Result<(), Verdict> {
    let (id, node) = (&store.id, &store.status.node);
    match store.status.health {
        Health::Healthy => Ok(()),
        Health::Full => Err(Reason::StoreFull
            .because(format!("the disk of {id} on {node} is full; remove files, or run `berth purge`"))),
        Health::ReadOnly => Err(Reason::StoreReadOnly
            .because(format!("the disk of {id} on {node} is read-only; check the node's kernel log"))),
    }
}

/// Whether it takes new promises.
pub fn open(world: &World, store: &Store) -> Result<(), Verdict> {
    writable(world, store)?;
    if store.spec.cordoned {
        return Err(Reason::StoreUnavailable
            .because(format!("{0} on {1} is cordoned; `berth uncordon {0}` opens it", store.id, store.status.node)));
    }
    Ok(())
}

pub fn decide(world: &World, store: &Store, plan: &mut Plan) {
    // Agents watch by this label.
    if store.meta.label(names::STORE) != Some(store.id.as_str()) {
        return plan.patch(&store.meta, json!({"metadata": {"labels": {names::STORE: store.id}}}));
    }
    let absent = whereabouts(world, store).is_err();
    let copies = copies(world, store);
    let fit = |copy: &&StoreCopy| {
        copy.node != store.status.node
            && copy.epoch >= store.status.epoch
            && Some(copy.epoch) > store.status.copy_epoch_seen
            && world.nodes.get(&copy.node).is_some_and(|node| node.ready)
    };
    if let Some(heir) = copies.iter().filter(fit).max_by_key(|copy| copy.epoch).filter(|_| absent) {
        plan.patch(&store.meta, json!({"status": {"node": heir.node, "path": heir.path}}));
        return plan.event(
            &store.meta,
            "Moved",
            &format!("it moved from node {} to node {}", store.status.node, heir.node),
            false,
        );
    }
    if store.spec.forgotten && !absent && world.report_of(&store.status.node).is_some() {
        return plan.patch(&store.meta, json!({"spec": {"forgotten": false}}));
    }
    publish_room(world, store, plan);

    let mut new = store.status.clone();
    new.copies = copies.into_iter().filter(|copy| absent || copy.node != new.node || copy.path != new.path).collect();
    // A copy looks just like a disk that has moved, until the original's agent answers it. This one cannot.
    if !absent && answers(store).is_err() {
        new.copy_epoch_seen = new.copy_epoch_seen.max(new.copies.iter().map(|copy| copy.epoch).max());
    }
    new.agent_down = !absent && lacks_agent(world, store) && (new.agent_down || !plan.puts_off(AGENT_GRACE));
    new.overcommitted = is_overcommitted(world, store);
    let mut verdict = match writable(world, store) {
        Err(verdict) => verdict,
        Ok(()) if store.spec.cordoned => Reason::Cordoned.because("nothing new is placed here"),
        Ok(()) if store.status.path == "/var/lib/berth" => {
            Reason::Available.because("this is the default store, which may share the node's root disk")
        }
        Ok(()) => Reason::Available.because("it takes new volumes"),
    };
    let copies = some_of(new.copies.iter().map(|copy| format!("{}:{} (epoch {})", copy.node, copy.path, copy.epoch)));
    if !copies.is_empty() {
        verdict.message += &format!(". Copies are left untouched at {copies}");
        if absent {
            verdict.message += &format!("; `berth adopt {} --node NODE` uses one in its place", store.id);
        }
    }
    new.conditions = status::conditions(&new.conditions, &verdict, None, plan.now);
    if new != store.status {
        plan.patch(&store.meta, json!({"status": difference(&json!(store.status), &json!(new))}));
        plan.announce(&store.meta, &store.status.conditions, [Some(&verdict), None]);
        if new.copies.len() > store.status.copies.len() {
            plan.event(&store.meta, "CopyFound", &format!("a copy of this store is left untouched at {copies}"), true);
        }
    }
}

/// The directories that agents report with this store's ID, and may not use.
fn copies(world: &World, store: &Store) -> Vec<StoreCopy> {
    let mut copies = Vec::new();
    for lease in world.leases.by(By::Store, store.id.as_str()) {
        let (Some(node), Some(report)) = (reporter(&lease.meta.name), &lease.report) else { continue };
        for seen in report.stores.iter().filter(|seen| seen.id == store.id) {
            let Some(epoch) = seen.copy_epoch else { continue };
            copies.push(StoreCopy { node: node.into(), path: seen.path.clone(), epoch });
        }
    }
    copies
}

fn lacks_agent(world: &World, store: &Store) -> bool {
    let Some(pod) = world.report_of(&store.status.node).and_then(|report| report.pod.as_ref()) else { return false };
    !world.pods.get(world.own(pod)).is_some_and(|pod| pod.is_ready_agent)
}

fn is_overcommitted(world: &World, store: &Store) -> bool {
    let status = &store.status;
    // Below the capacity, `usable` stays up to two steps under the real room.
    let slack = (survey::step(status.capacity) + survey::step(status.capacity)).min(status.capacity - status.usable);
    StorageLedger::of(world, store).promised() > status.usable + slack
}

fn is_slightly_more(shown: Bytes, room: Bytes) -> bool {
    shown > room && (shown - room).get() < room.get() / 10
}

/// Each placement would cost a write for each class, so a small fall waits for the next few.
fn publish_room(world: &World, store: &Store, plan: &mut Plan) {
    let Some(owner) = world.controller() else {
        return;
    };
    let room = if open(world, store).is_ok() { StorageLedger::of(world, store).free(store) } else { Bytes::ZERO };
    let mut stale: Vec<_> = world.capacities.by(By::Store, store.id.as_str()).collect();
    for class in world.classes.all().filter(|class| class.ours && !class.immediate) {
        if class.parameters.get("storeClass").is_some_and(|wanted| !wanted.is_empty() && wanted != store.status.class) {
            continue;
        }
        let name = world.own(&format!("{}-{}", store.id, digest(&[class.meta.name.as_str()], 10)));
        match stale.iter().position(|capacity| capacity.meta.name == name).map(|at| stale.swap_remove(at)) {
            Some(capacity) if capacity.room == room => {}
            // A claim that is sent here for room that has just gone is only placed again.
            Some(capacity) if is_slightly_more(capacity.room, room) && plan.puts_off(status::PATIENCE) => {}
            Some(capacity) => plan.patch(&capacity.meta, json!({"capacity": room})),
            None => plan.create(
                Kind::Capacity,
                &name,
                json!({
                    "metadata": {"labels": {names::STORE: store.id}, "ownerReferences": owner_reference(owner)},
                    "storageClassName": class.meta.name.as_str(),
                    "nodeTopology": {"matchLabels": {names::store_label(&store.id): "true"}},
                    "capacity": room,
                }),
            ),
        }
    }
    stale.into_iter().for_each(|capacity| plan.delete(&capacity.meta));
}

pub fn decide_capacity(world: &World, capacity: &Meta, plan: &mut Plan) {
    if capacity.label(names::STORE).is_some_and(|store| world.stores.get(store).is_none()) {
        plan.delete(capacity);
    }
}
