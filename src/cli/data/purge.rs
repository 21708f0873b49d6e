//! `berth purge`: orders data erased without its delay.

use super::selection::{Selection, describe};
use crate::api::Phase;
use crate::cache::{Cache, Kind, StoredVolume};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::tenant;
use crate::cli::output::{listed, remark, say};
use crate::domain::data::purge;
use crate::domain::standby;
use crate::runtime::{Plan, Scope};
use anyhow::{bail, ensure};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

fn obstacle(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let refusal = tenant::shown(cache, data).and_then(|shown| shown.status.as_ref()?.purge_refused.clone());
    purge::obstacle(cache, data).or(refusal)
}

/// Data that a volume has now, or its standby. A name or a namespace stands for that too, but nobody means it.
fn is_current(cache: &Cache, data: &StoredVolume) -> bool {
    standby::paired_primary(cache, data).unwrap_or(data).status.phase == Phase::Live
}

fn is_given_up(cache: &Cache, data: &StoredVolume) -> bool {
    let store = cache.stores.get(data.attributes().store.as_str());
    tenant::shown(cache, data).is_none() && store.is_none_or(|store| store.spec.forgotten)
}

/// Asks the controller to erase. The request is for the data as the user was shown it.
fn ask(before: &Cache, cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> anyhow::Result<()> {
    let Some(shown) = tenant::shown(cache, data).filter(|_| data.status.phase != Phase::Erasing) else {
        return Ok(());
    };
    let is_unchanged = tenant::shown(before, data).map(tenant::release_of) == Some(tenant::release_of(shown));
    ensure!(is_unchanged, "{} has had another owner meanwhile, and is kept", data.id);
    if let Some(why) = obstacle(cache, data) {
        bail!("{why}");
    }
    tenant::request_purge(shown, plan);
    Ok(())
}

pub async fn run(connection: &Connection, Arguments { selection, consent }: Arguments) -> anyhow::Result<()> {
    let is_tenant = tenant::is_needed(connection, "patch").await;
    let read = async || {
        if is_tenant {
            let owners = [Kind::BerthVolume, Kind::Pvc, Kind::Snapshot];
            return tenant::cache(connection, selection.within(connection), &owners).await;
        }
        let kinds = [Kind::StoredVolume, Kind::BerthVolume, Kind::Pvc, Kind::Snapshot];
        let mut cache = connection.cache_with_stores(&kinds.map(Scope::all)).await?;
        connection.load_if_allowed(&mut cache, Kind::CorePv).await;
        Ok(cache)
    };
    let cache = read().await?;
    let before = &cache;
    let mut free: Vec<&StoredVolume> = Vec::new();
    let mut kept: Vec<(&StoredVolume, String)> = Vec::new();
    for data in selection.matching(connection, &cache)? {
        match obstacle(&cache, data) {
            Some(why) => kept.push((data, why)),
            None => free.push(data),
        }
    }
    if free.is_empty() {
        let is_asked_for = |data: &StoredVolume| !selection.names.is_empty() || is_tenant && !is_current(&cache, data);
        if let Some((_, why)) = kept.iter().find(|(data, _)| is_asked_for(data)) {
            bail!("nothing was purged: {why}");
        }
        say("There is nothing to purge.");
        return Ok(());
    }
    let is_named_by_id = |data: &StoredVolume| selection.names.iter().any(|name| name.ends_with(data.id.as_str()));
    kept.retain(|(data, _)| !is_current(&cache, data) || is_named_by_id(data));
    for (_, why) in &kept {
        remark(format!("skipping: {why}"));
    }
    let line = |data: &&StoredVolume| {
        let note = data
            .status
            .kept_because
            .as_ref()
            .map_or_else(String::new, |why| format!("; it was being kept because {why}"));
        format!("erase {} for good{note}", describe(data))
    };
    if !consent.given(&free.iter().map(line).collect::<Vec<_>>())? {
        return Ok(());
    }
    let mut away = Vec::new();
    let step = |cache: &Cache, plan: &mut Plan| {
        let mut erasing = Vec::new();
        away.clear();
        // An agent hands back a request that crossed one of its own writes, so it is given until it holds.
        for data in free.iter().filter_map(|it| cache.stored_volumes.get(it.id.as_str())) {
            ensure!(
                data.status.phase != Phase::Live,
                "{} was restored meanwhile, and is kept",
                data.id
            );
            if is_tenant {
                ask(before, cache, data, plan)?;
            } else {
                purge::begin(data, plan);
            }
            let is_ordered = !is_tenant || data.status.phase == Phase::Erasing;
            let reachable = !is_ordered || tenant::why_unavailable(cache, data).is_none();
            match &data.status.problem {
                // The controller drops the object of a disk that was given up.
                _ if !reachable && !is_given_up(cache, data) => away.push(data.id.to_string()),
                Some(problem) => erasing.push(format!("{} ({})", data.id, problem.message)),
                None => erasing.push(data.id.to_string()),
            }
        }
        Ok(listed(
            "the agents to finish erasing (which goes on if you interrupt this)",
            erasing,
        ))
    };
    converge(connection, read, step).await?;
    away.iter().for_each(|id| {
        remark(format!(
            "{id} is on a disk that is away. It counts against no quota now, and is erased when that returns"
        ))
    });
    let (purged, all) = (free.len() - away.len(), free.len() + kept.len());
    ensure!(purged == all, "purged only {purged} of {all}");
    say(format!("Purged {purged} of {all}."));
    Ok(())
}
