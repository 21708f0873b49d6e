//! `berth restore` for backups: one Backup by its name, or all that wait for an admin's word.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::Arguments;
use crate::api::{Reason, RestoreSpec};
use crate::cache::{Backup, BackupTarget, Cache, Kind, Name};
use crate::cli::cluster::change::{converge, has_name};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::data::follow::{self, Blocked, Wanted};
use crate::cli::output::{listed, remark, say};
use crate::domain::backup;
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::runtime::{Plan, Scope, Write};
use crate::types::some_of;

pub async fn run(connection: &Connection, arguments: &Arguments, given: &str) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let mut spec = RestoreSpec::default();
    spec.from.backup = subject::parse(given, &[Kind::Backup])?.1.into();
    spec.from.backup_namespace = arguments.from_namespace.clone().unwrap_or_default();
    let name = crate::cache::backup_of(&Name::new(namespace, "-"), &spec).unwrap_or_default();
    let mut cache = connection
        .cache_here(&[Kind::BerthVolume, Kind::Pvc, Kind::Pod, Kind::Restore])
        .await?;
    connection.load(&mut cache, &Scope::one(Kind::Backup, &name)).await?;
    let found = cache.backups.get(&name).with_context(|| {
        format!("there is no Backup {name}; `berth backups` lists them. A deleted one is back within an hour")
    })?;
    let stored = backup::whole(found).map_err(|why| anyhow::anyhow!(why.message))?;
    for given in &arguments.selection.names {
        let volume = subject::volume(given)?;
        ensure!(
            stored.volume(volume).is_some(),
            "Backup {} has {}, and no {volume:?}; --to gives one a new name",
            name.name(),
            some_of(&found.spec.volumes)
        );
        spec.volumes.push(volume.into());
    }
    let originals = if spec.volumes.is_empty() {
        found.spec.volumes.clone()
    } else {
        spec.volumes.clone()
    };
    if let Some(new) = &arguments.rename {
        ensure!(
            originals.len() == 1,
            "--to takes one volume, so name one of {}",
            some_of(&originals)
        );
        (spec.from.volumes, spec.volumes) = (originals.clone(), vec![new.clone()]);
    }
    let claims: Vec<Name> = (if spec.volumes.is_empty() {
        &originals
    } else {
        &spec.volumes
    })
    .iter()
    .map(|it| Name::new(namespace, it))
    .collect();
    let line = |(claim, original): (&Name, &String)| {
        let what = format!("the data that {original} had at {:.0}", stored.taken_at);
        if has_name(&cache, claim) {
            format!("give {claim} {what}, and keep any that it has now for at least {DEFAULT_KEEP_FOR}")
        } else {
            format!("make {claim} with {what}")
        }
    };
    let mut lines: Vec<String> = claims.iter().zip(&originals).map(line).collect();
    lines.extend(follow::pod_lines(&cache, &claims, spec.cutover));
    let others = claims
        .iter()
        .flat_map(|claim| crate::domain::workloads::written_with(&cache, claim));
    let left: BTreeSet<String> = others
        .filter(|other| claims.iter().all(|claim| claim.name() != other))
        .collect();
    lines.extend(listed(
        "note: their pods also use these volumes, which are NOT restored",
        left,
    ));
    if found.reason() == Some(Reason::RestoreAvailable) && spec.from.backup_namespace.is_empty() {
        lines.push("note: it is from another cluster or an earlier namespace, so only an admin may do this".into());
        spec.from.backup_namespace.clone_from(namespace);
    }
    if arguments.consent.given(&lines)? {
        let wanted = Wanted::new(&cache, namespace, name.name(), spec);
        for status in follow::carry_out(connection, &[wanted], Blocked::CallOff).await? {
            say(format!("Restored from Backup {}: {}.", name.name(), status.message()));
            follow::say_how_to_undo(&status, namespace);
        }
    }
    Ok(())
}

async fn read(connection: &Connection, within: &str) -> anyhow::Result<Cache> {
    connection
        .cache(&[
            Scope::within(Kind::Backup, within),
            Scope::all(Kind::BackupTarget),
            Scope::all(Kind::Namespace),
        ])
        .await
}

/// The Backups that wait for an admin, once every target has been listed. There are none for another user.
pub async fn foreign(connection: &Connection, within: &str) -> anyhow::Result<Vec<Backup>> {
    if !connection.may("update", Kind::Store, "").await {
        return Ok(Vec::new());
    }
    let step = |cache: &Cache, _: &mut Plan| {
        let has_come = |target: &BackupTarget| {
            let mut absent = target
                .status
                .absent_namespaces
                .iter()
                .filter_map(|it| cache.namespaces.get(&it.name));
            absent.any(|namespace| Some(namespace.meta.created) >= target.listed_at())
        };
        let is_awaited =
            |it: &&BackupTarget| backup::answers(it).map_or_else(|why| why.reason.is_brief(), |()| has_come(it));
        Ok(listed(
            "the listing of",
            cache.backup_targets.all().filter(is_awaited).map(|it| &it.meta.name),
        ))
    };
    converge(connection, async || read(connection, within).await, step).await?;
    let cache = read(connection, within).await?;
    for target in cache.backup_targets.all() {
        if let Err(why) = backup::answers(target) {
            remark(format!("note: some backups may be left out. {}", why.message));
        }
        let absent = target
            .status
            .absent_namespaces
            .iter()
            .map(|it| &it.name)
            .filter(|it| within.is_empty() || *it == within);
        listed(
            "note: apply the manifests of these namespaces, which have backups, and then run this again",
            absent,
        )
        .into_iter()
        .for_each(remark);
    }
    let all = cache
        .backups
        .all()
        .filter(|it| backup::is_foreign(&cache, it) && it.reason() != Some(Reason::BackedUp));
    let mut all: Vec<Backup> = all.cloned().collect();
    all.sort_by_key(|it| std::cmp::Reverse(it.instant()));
    Ok(all)
}

pub fn plan_lines(foreign: &[Backup]) -> Vec<String> {
    let namespaces: BTreeSet<&str> = foreign.iter().map(|it| it.meta.name.namespace()).collect();
    let line = |namespace: &str| {
        let own = || foreign.iter().filter(|it| it.meta.name.namespace() == namespace);
        let volumes: BTreeSet<&String> = own().flat_map(|it| &it.spec.volumes).collect();
        format!(
            "hand {} backups of {} to namespace {namespace}, the latest from {:.0}. A volume with no data is filled from its latest",
            own().count(),
            some_of(volumes),
            own().map(Backup::instant).max().unwrap_or(Timestamp::UNIX_EPOCH)
        )
    };
    namespaces.into_iter().map(line).collect()
}

pub async fn hand_to_namespaces(connection: &Connection, within: &str, foreign: &[Backup]) -> anyhow::Result<()> {
    if foreign.is_empty() {
        return Ok(());
    }
    let step = |cache: &Cache, plan: &mut Plan| {
        let now = foreign.iter().filter_map(|was| {
            cache
                .backups
                .get(&was.meta.name)
                .filter(|it| it.meta.uid == was.meta.uid)
        });
        for found in now.filter(|it| backup::is_foreign(cache, it)) {
            if let Some(namespace) = cache.namespaces.get(found.meta.name.namespace()) {
                plan.steps.push(Write::patch_status(
                    &found.meta,
                    json!({"stored": {"namespaceUID": namespace.meta.uid}}),
                ));
            }
        }
        Ok(None)
    };
    converge(connection, async || read(connection, within).await, step).await?;
    say(
        "The backups are handed over. Each volume that waits for data is filled before its pod starts, as `kubectl get restores -A` shows. \
         One that has started empty needs `berth restore --backup NAME`.",
    );
    Ok(())
}
