//! `berth purge`: orders data erased without its delay.

use super::change::{Consent, Selection, converge, describe, waiting_for};
use super::output::{remark, say};
use super::session::Session;
use crate::api::{Fault, Phase};
use crate::engine::Scope;
use crate::model::VolumeId;
use crate::plan::{Plan, source, store};
use crate::world::{Data, Kind, World};
use anyhow::{bail, ensure};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

fn obstacle(world: &World, data: &Data) -> Option<String> {
    if data.status.phase == Phase::Live || source::owner_of(world, data).is_some() && !data.is_released() {
        Some(format!("{} belongs to {}; delete that first", data.id, data.owner_name()))
    } else if data.status.fault() == Some(Fault::RecordDamaged) {
        Some(format!("the record of {} cannot be read, so nothing erases it; see RecordDamaged in the manual", data.id))
    } else {
        None
    }
}

pub fn order(data: &Data, plan: &mut Plan) {
    plan.edit(data, |_, status| (status.phase, status.purge, status.erase_at) = (Phase::Erasing, true, None));
}

pub async fn run(session: &Session, Arguments { selection, consent }: Arguments) -> anyhow::Result<()> {
    let read = async || session.world_with_stores(&[Kind::Data, Kind::Volume, Kind::Claim].map(Scope::all)).await;
    let world = read().await?;
    let (free, kept): (Vec<&Data>, Vec<&Data>) =
        selection.matching(session, &world)?.into_iter().partition(|data| obstacle(&world, data).is_none());
    if free.is_empty() {
        if let Some(why) = kept.iter().find_map(|data| obstacle(&world, data)).filter(|_| !selection.names.is_empty()) {
            bail!("nothing was purged: {why}");
        }
        say("There is nothing to purge.");
        return Ok(());
    }
    let line = |data: &&Data| {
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
    let step = |world: &World, plan: &mut Plan| {
        let mut erasing = Vec::new();
        away.clear();
        // An agent hands back an order that crossed one of its own writes, so it is given until it holds.
        for data in ids.iter().filter_map(|id| world.data.get(id.as_str())) {
            ensure!(data.status.phase != Phase::Live, "{} was restored meanwhile, and is kept", data.id);
            order(data, plan);
            let reachable = store::present(world, &data.terms().store).is_ok();
            match &data.status.problem {
                _ if !reachable => away.push(data.id.to_string()),
                Some(problem) => erasing.push(format!("{} ({})", data.id, problem.message)),
                None => erasing.push(data.id.to_string()),
            }
        }
        Ok(waiting_for("the agents to finish erasing (the order stands)", erasing))
    };
    converge(session, read, step).await?;
    away.iter().for_each(|id| remark(format!("{id} is on a disk that is away; it is erased when that returns")));
    say(format!("Purged {} of {}.", ids.len() - away.len(), ids.len()));
    Ok(())
}
