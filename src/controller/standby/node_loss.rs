//! Makes the Restore for volumes whose node is lost, and the Move for those whose pods a drain has taken off theirs.

use super::replicas;
use crate::api::{EventReason, MOST_NAMED, MoveSpec, OnNodeLoss, Reason, ReplacementPhase, RestoreSource, RestoreSpec};
use crate::cache::{Backup, By, Cache, Kind, Name, Pod, StoredVolume};
use crate::domain::backup;
use crate::domain::data::consumers;
use crate::domain::moves::group::{Group, Volume};
use crate::domain::standby::placement::bars_pods;
use crate::domain::standby::policy::Policy;
use crate::domain::{replacements, standby};
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::digest;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use std::collections::BTreeSet;

/// Fails with why a node that is lost is not acted on.
pub fn respond(cache: &Cache, group: &Group, policy: &Policy, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let Some(first) = group.volumes.iter().min_by_key(|volume| volume.request.name()) else {
        return Ok(());
    };
    let is_lost = group
        .volumes
        .iter()
        .any(|it| standby::has_lost_its_node(cache, it.data));
    if return_to_earlier_standbys(cache, group, plan) {
        return Ok(());
    }
    let has_standby = standby::of(cache, first.data).is_some();
    let outcome = match policy.on_node_loss {
        _ if !is_lost => {
            follow_drain(cache, group, first, plan);
            Ok(())
        }
        OnNodeLoss::Standby if has_standby => fail_over(cache, group, first, plan),
        OnNodeLoss::Backup | OnNodeLoss::Empty => start_elsewhere(cache, group, first, policy, plan),
        OnNodeLoss::Wait if has_standby => Err(Reason::NodeUnavailable.because("its onNodeLoss is Wait")),
        OnNodeLoss::Wait | OnNodeLoss::Standby => Ok(()),
    };
    outcome.map_err(|mut why| {
        why.message = format!("its node {} is lost, but {}", group.node, why.message);
        if has_standby {
            why.message += &format!(
                ". `berth failover {}` promotes its standby",
                first.request.name().name()
            );
        }
        why
    })
}

/// A standby that was being replaced may be the last copy. It cannot refuse a lease that the next one renews, so it takes
/// over only from data that is declared dead. Returns whether any is paired again.
fn return_to_earlier_standbys(cache: &Cache, group: &Group, plan: &mut Plan) -> bool {
    let writes = plan.steps.len();
    for Volume { data, .. } in group
        .volumes
        .iter()
        .filter(|it| standby::is_declared_dead(cache, it.data))
    {
        let Some(earlier) = standby::earlier(cache, data) else {
            continue;
        };
        plan.edit(data, |_, status| {
            if let Some(pairing) = &mut status.pairing {
                (pairing.peer, pairing.node) = (earlier.id.clone(), earlier.status.node.clone());
            }
        });
    }
    plan.steps.len() > writes
}

/// When most nodes vanish at once, the fault is more likely in what is left.
fn check_is_alone(cache: &Cache, node: &str) -> Result<(), ReadyCondition> {
    let stores = cache.stores.all().filter(|store| !store.spec.forgotten);
    let all: BTreeSet<&str> = stores.map(|store| store.status.node.as_str()).collect();
    let silent = cache.stored_volumes.by(By::Silent, "");
    let mut lost: BTreeSet<&str> = silent
        .filter_map(|it| Some(it.status.pairing.as_ref()?.node.as_str()))
        .collect();
    lost.extend(
        all.iter()
            .filter(|name| cache.nodes.get(name).is_some_and(|node| !node.ready)),
    );
    lost.insert(node);
    if lost.len() > 1 && lost.len() * 2 > all.len() {
        let message = format!(
            "so are {} of the {} nodes with stores, and Berth stands down",
            lost.len(),
            all.len()
        );
        return Err(Reason::NodeUnavailable.because(message));
    }
    Ok(())
}

/// It has another name for each loss, so one that has failed is not tried again for the same.
fn restore(
    cache: &Cache,
    first: &Volume,
    since: Option<Timestamp>,
    spec: RestoreSpec,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let unique = digest(&[first.data.id.as_str(), &format!("{since:?}")], 10);
    let name = first.request.name().sibling(&format!("node-loss-{unique}"));
    // `since` changes when a standby's agent restarts.
    let under_way = cache.restores.in_namespace(name.namespace()).find(|it| {
        let is_for_it = it
            .spec
            .volumes
            .iter()
            .any(|volume| volume == first.request.name().name());
        is_for_it && it.spec.only_if_node_lost && !it.status.is_over()
    });
    match under_way.or_else(|| cache.restores.get(&name)) {
        Some(made) if made.status.phase.is_some() && !made.status.is_cutting_over() => {
            let message = format!("Restore {} says: {}", made.meta.name.name(), made.status.message());
            return Err(Reason::NodeUnavailable.because(message));
        }
        Some(_) => {}
        None => {
            let what = if spec.from.empty {
                "gives it empty data on another node"
            } else if !spec.from.backup.is_empty() {
                "restores its latest backup on another node"
            } else {
                "promotes its standby"
            };
            let message = format!(
                "node {} is lost, so Restore {} {what}",
                first.data.status.node,
                name.name()
            );
            plan.create(Kind::Restore, &name, BerthObject::new(ObjectMeta::default(), spec));
            plan.steps
                .push(plan.new_event(first.request.owner, EventReason::NodeLost, &message));
        }
    }
    Ok(())
}

fn fail_over(cache: &Cache, group: &Group, first: &Volume, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let standbys = standby::of_group(cache, group)?;
    if let Some(behind) = standbys.iter().find(|it| standby::is_far_behind(it)) {
        let lag = behind.lag().unwrap_or_default();
        return Err(Reason::StandbyBehind.because(format!(
            "its standby is {lag} behind, which is too far to promote unasked"
        )));
    }
    // Each standby tells of the silence by itself, and a Restore fails unless all have.
    if !group
        .volumes
        .iter()
        .all(|it| standby::has_lost_its_node(cache, it.data))
    {
        return Ok(());
    }
    if !standby::is_declared_dead(cache, first.data) {
        check_is_alone(cache, group.node)?;
    }
    call_off_moves(cache, group, &standbys, plan);
    let spec = RestoreSpec {
        volumes: vec![first.request.name().name().into()],
        from: RestoreSource {
            standby: true,
            ..RestoreSource::default()
        },
        only_if_node_lost: true,
        ..RestoreSpec::default()
    };
    restore(
        cache,
        first,
        standbys.iter().find_map(|it| it.silent_since()),
        spec,
        plan,
    )
}

/// They would wait for the lost node for ever. One to a third node that is cutting over may have all of the data.
fn call_off_moves(cache: &Cache, group: &Group, standbys: &[&StoredVolume], plan: &mut Plan) {
    let mut seen: BTreeSet<&Name> = BTreeSet::new();
    for request in group.moves(cache).filter(|it| seen.insert(&it.meta.name)) {
        let mut targets = request.status.volumes.iter().map(|volume| &volume.to);
        if !request.status.is_cutting_over() || targets.any(|id| standbys.iter().any(|it| it.id == *id)) {
            plan.delete(&request.meta);
        }
    }
}

/// The latest that has all of a group's volumes.
fn latest_backup<'c>(cache: &'c Cache, group: &Group<'c>, first: &Volume) -> Result<String, ReadyCondition> {
    let names_for = |volume: &Volume<'c>| backup::of_data(cache, volume.data).map(|it| &it.meta.name).collect();
    let of_each: Vec<BTreeSet<&Name>> = group.volumes.iter().map(names_for).collect();
    let has_all =
        |it: &&Backup| !backup::is_foreign(cache, it) && of_each.iter().all(|names| names.contains(&it.meta.name));
    let latest = backup::of_data(cache, first.data)
        .filter(has_all)
        .max_by_key(|it| it.instant());
    let none = || Reason::NodeUnavailable.because("no backup has all the volumes of its pods");
    Ok(latest.ok_or_else(none)?.meta.name.name().into())
}

/// From a backup, or empty.
fn start_elsewhere(
    cache: &Cache,
    group: &Group,
    first: &Volume,
    policy: &Policy,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let since = match cache.nodes.get(group.node) {
        Some(node) => node.down_since,
        None => {
            let store = cache.stores.get(first.data.attributes().store.as_str());
            let ready = store.and_then(|it| crate::api::Condition::ready(&it.status.conditions));
            ready.filter(|it| it.status != "True").map(|it| it.last_transition_time)
        }
    };
    if !standby::is_declared_dead(cache, first.data) {
        if !plan.due(since.and_then(|time| policy.node_loss_after.after(time))) {
            let what = if policy.on_node_loss == OnNodeLoss::Empty {
                "starts afresh"
            } else {
                "is restored"
            };
            return Err(Reason::NodeUnavailable.because(format!("it {what} only after {}", policy.node_loss_after)));
        }
        check_is_alone(cache, group.node)?;
    }
    let mut from = RestoreSource::default();
    if policy.on_node_loss == OnNodeLoss::Empty {
        replicas::check_turn(cache, group, plan)?;
        from.empty = true;
    } else {
        from.backup = latest_backup(cache, group, first)?;
    }
    let spec = RestoreSpec {
        volumes: group.volumes.iter().map(|it| it.request.name().name().into()).collect(),
        from,
        only_if_node_lost: true,
        ..RestoreSpec::default()
    };
    // Two replicas of one workload are not decided on at once.
    plan.allocate(first.request.owner, None);
    restore(cache, first, since, spec, plan)
}

/// Once none of their pods is left on a node that is being drained, volumes change places with their standbys.
fn follow_drain(cache: &Cache, group: &Group, first: &Volume, plan: &mut Plan) {
    let Some(standby) = standby::of(cache, first.data) else {
        return;
    };
    let is_drained = cache.is_being_drained(group.node);
    let is_wanted = is_drained && !bars_pods(cache, group, standby, plan.now);
    let unique = digest(&[first.data.id.as_str(), standby.id.as_str()], 10);
    let name = first.request.name().sibling(&format!("switch-{unique}"));
    if let Some(switch) = cache.moves.get(&name) {
        // It would keep the standbys from leaving a node that takes no pod, and evict the pods once both are open again.
        if !is_wanted && !switch.status.is_cutting_over() && switch.status.phase != Some(ReplacementPhase::Done) {
            plan.delete(&switch.meta);
        }
        return;
    }
    let has_left = |pod: &&Pod| pod.node.is_none() || !pod.is_active();
    let is_idle = || {
        let mut readers = group.volumes.iter().flat_map(|it| consumers::readers(cache, it.data));
        group.pods.iter().all(has_left) && readers.all(|pod| has_left(&pod))
    };
    let is_free = || replacements::is_free(cache, first.request.name(), Some(first.data)).is_ok();
    if is_wanted && is_idle() && is_free() && standby::of_group(cache, group).is_ok() {
        // With no pod, nothing else would say that they go together.
        let names: BTreeSet<&str> = group.volumes.iter().map(|it| it.request.name().name()).collect();
        let mut spec = MoveSpec {
            volumes: names.into_iter().take(MOST_NAMED).map(String::from).collect(),
            ..MoveSpec::default()
        };
        spec.to.store = standby.attributes().store.to_string();
        plan.create(Kind::Move, &name, BerthObject::new(ObjectMeta::default(), spec));
    }
}
