//! `berth move` of another driver's claims. It makes a Move for each pod's, and the controller has them take turns.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;

use super::move_plan;
use crate::api::{Cutover, MoveSpec, names};
use crate::cache::{By, Cache, Kind, Name};
use crate::cli::cluster::connection::{Connection, scopes};
use crate::domain::data::consumers;
use crate::domain::switch::{Foreign, Switch};
use crate::domain::workloads;
use crate::runtime::ApiError;
use crate::types::some_of;

/// The most claims that one Move can have.
const MOST_CLAIMS: usize = 16;

/// The claims of a class, in groups that share a pod. It says which it leaves.
pub async fn of_class(connection: &Connection, class: &str, notes: &mut Vec<String>) -> anyhow::Result<Vec<Vec<Name>>> {
    let within = connection.within();
    let mut cache = connection.cache(&scopes(within, &[Kind::Pvc, Kind::Pod])).await?;
    connection.load_workloads(&mut cache, within).await;
    let mut claims: Vec<(Name, BTreeSet<Name>)> = Vec::new();
    let mut is_known = false;
    for claim in cache
        .claims
        .all()
        .filter(|it| it.class == class && it.made_for.is_none())
    {
        let name = &claim.meta.name;
        is_known = true;
        if claim.meta.has_finalizer() {
            continue;
        }
        let users = cache.pods.by(By::Claim, name.as_str()).filter(|pod| !pod.is_reader());
        let users: Vec<&crate::cache::Pod> = users.collect();
        if !claim.bound
            || users
                .iter()
                .any(|pod| pod.ephemeral_claims.iter().any(|it| it == name.name()))
        {
            notes.push(format!(
                "leave {name}, which is {}",
                if claim.bound { "ephemeral" } else { "not bound" }
            ));
            continue;
        }
        let absent = workloads::absent_users(&cache, name);
        let pods = users.into_iter().chain(&absent).map(|pod| pod.meta.name.clone());
        claims.push((name.clone(), pods.collect()));
    }
    let classes: BTreeSet<&String> = cache.claims.all().map(|it| &it.class).collect();
    let (place, classes) = match (within, some_of(classes.iter().map(|it| format!("{it:?}")))) {
        ("", classes) => ("the cluster".to_owned(), classes),
        (namespace, classes) => (format!("namespace {namespace}"), classes),
    };
    let hint = if classes.is_empty() {
        "; -A takes every namespace".into()
    } else {
        format!(", only {classes}")
    };
    ensure!(is_known, "no claim in {place} has the class {class:?}{hint}");
    let mut groups = consumers::by_shared_pods(claims);
    groups.iter_mut().for_each(|group| group.sort());
    groups.sort();
    Ok(groups
        .iter()
        .flat_map(|group| group.chunks(MOST_CLAIMS))
        .map(<[Name]>::to_vec)
        .collect())
}

/// Someone whose rights end at a namespace gets none.
pub async fn read(connection: &Connection) -> anyhow::Result<Option<Cache>> {
    match move_plan::read(connection).await {
        Err(error) if matches!(error.downcast_ref(), Some(ApiError::Forbidden(_))) => Ok(None),
        other => other.map(Some),
    }
}

pub fn outline(namespace: &str, spec: &MoveSpec) -> String {
    let claims = some_of(spec.volumes.iter().map(|it| Name::new(namespace, it)));
    format!("switch {claims} to Berth, and keep the old data")
}

/// The plan's lines for one Move, or why it could not begin.
pub fn describe(cache: &Cache, name: &Name, spec: &MoveSpec) -> anyhow::Result<Vec<String>> {
    let refused = |why: crate::runtime::ReadyCondition| anyhow!(why.message);
    let switch = Switch::of(cache, name.namespace(), &spec.volumes).map_err(refused)?;
    let (_, needs) = switch.place(name, &spec.to, Timestamp::now()).map_err(refused)?;
    let each = switch.claims.iter().zip(&needs).map(|(foreign, need)| {
        let (claim, pv) = (&foreign.claim.meta.name, &foreign.pv.meta.name);
        format!(
            "switch {claim} ({}) to {}, and retain its PV {pv}",
            need.size,
            need.store.describe()
        )
    });
    let mut lines: Vec<String> = each.collect();
    let is_down_for_all = switch.copies_after_stop();
    for pod in switch.group.pods.iter().filter(|pod| pod.node.is_some()) {
        let evicts = spec.cutover == Cutover::Evict && consumers::is_replaceable(pod);
        let verb = if evicts { "evict" } else { "wait for you to stop" };
        let when = if is_down_for_all {
            "first"
        } else {
            "once the copy has caught up"
        };
        lines.push(format!("  {verb} pod {} {when}", pod.meta.name.name()));
    }
    for Foreign { claim, pv } in &switch.claims {
        let short = claim.meta.name.name();
        if (Foreign { claim, pv }).admits_no_reader() {
            lines.push(format!(
                "  {short} is ReadWriteOncePod, so all is copied after the stop, and its pod is DOWN for that long"
            ));
        } else if claim.block {
            lines.push(format!(
                "  {short} is a device, so its pod is down while all of it is read once more"
            ));
        }
        if (Foreign { claim, pv }).needs_consent() {
            lines.push(format!(
                "  allow the copy to open all the files of {short} to its pods, whatever their modes"
            ));
        }
        if claim.meta.annotation(names::BOUND_BY_CONTROLLER).is_none()
            && pv.meta.annotation(names::RESTORED_BY).is_none()
        {
            lines.push(format!(
                "  {short} names its PV. If a manifest does that, set its spec.volumeName to {}{} afterwards",
                names::SWITCHED_PV_PREFIX,
                claim.meta.uid
            ));
        }
    }
    Ok(lines)
}

/// The PVs that need an admin's word for these claims.
pub fn needing_consent(cache: &Cache, namespace: &str, spec: &MoveSpec) -> Vec<Name> {
    let claims = spec
        .volumes
        .iter()
        .filter_map(|it| Foreign::named(cache, &Name::new(namespace, it)));
    claims
        .filter(Foreign::needs_consent)
        .map(|it| it.pv.meta.name.clone())
        .collect()
}
