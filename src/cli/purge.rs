//! `berth purge`: orders data erased without its delay.

use super::change::{Consent, Selection, converge, describe, waiting_for};
use super::connection::Connection;
use super::output::{remark, say};
use crate::api::{Fault, Phase};
use crate::cache::{Cache, Kind, StoredVolume};
use crate::domain::lifecycle::{self, Transition};
use crate::domain::{resolution, store};
use crate::runtime::{Plan, Scope};
use crate::types::VolumeId;
use anyhow::{bail, ensure};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

fn obstacle(cache: &Cache, data: &StoredVolume) -> Option<String> {
    if data.status.phase == Phase::Live || resolution::owner_of(cache, data).is_some() && !data.is_released() {
        Some(format!(
            "{} belongs to {}; delete that first",
            data.id,
            data.owner_name()
        ))
    } else if data.status.replaces.is_some() {
        Some(format!(
            "a rollback is about to give {} to {}",
            data.id,
            data.owner_name()
        ))
    } else if let Some(arrival) = &data.status.arrival {
        Some(format!(
            "{} is the copy that Move {} makes; delete that instead",
            data.id, arrival.by
        ))
    } else if data.status.fault() == Some(Fault::RecordDamaged) {
        Some(format!(
            "the record of {} cannot be read, so nothing erases it; see RecordDamaged in the manual",
            data.id
        ))
    } else {
        None
    }
}

pub fn order(data: &StoredVolume, plan: &mut Plan) {
    lifecycle::transition(data, Transition::Purge, plan, |_, status| {
        status.purge = true;
        status.erase_at = None;
    });
}

pub async fn run(connection: &Connection, Arguments { selection, consent }: Arguments) -> anyhow::Result<()> {
    let read = async || {
        connection
            .cache_with_stores(&[Kind::StoredVolume, Kind::BerthVolume, Kind::Pvc, Kind::Snapshot].map(Scope::all))
            .await
    };
    let cache = read().await?;
    let (free, kept): (Vec<&StoredVolume>, Vec<&StoredVolume>) = selection
        .matching(connection, &cache)?
        .into_iter()
        .partition(|data| obstacle(&cache, data).is_none());
    if free.is_empty() {
        if !selection.names.is_empty()
            && let Some(why) = kept.iter().find_map(|data| obstacle(&cache, data))
        {
            bail!("nothing was purged: {why}");
        }
        say("There is nothing to purge.");
        return Ok(());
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
    let ids: Vec<&VolumeId> = free.iter().map(|data| &data.id).collect();
    let mut away = Vec::new();
    let step = |cache: &Cache, plan: &mut Plan| {
        let mut erasing = Vec::new();
        away.clear();
        // An agent hands back an order that crossed one of its own writes, so it is given until it holds.
        for data in ids.iter().filter_map(|id| cache.stored_volumes.get(id.as_str())) {
            ensure!(
                data.status.phase != Phase::Live,
                "{} was restored meanwhile, and is kept",
                data.id
            );
            order(data, plan);
            let reachable = store::present(cache, &data.attributes().store).is_ok();
            match &data.status.problem {
                _ if !reachable => away.push(data.id.to_string()),
                Some(problem) => erasing.push(format!("{} ({})", data.id, problem.message)),
                None => erasing.push(data.id.to_string()),
            }
        }
        Ok(waiting_for("the agents to finish erasing (the order stands)", erasing))
    };
    converge(connection, read, step).await?;
    away.iter().for_each(|id| {
        remark(format!(
            "{id} is on a disk that is away; it is erased when that returns"
        ))
    });
    say(format!("Purged {} of {}.", ids.len() - away.len(), ids.len()));
    Ok(())
}
