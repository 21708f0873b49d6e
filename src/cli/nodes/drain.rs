//! `berth drain`. It sets the Stores' field, and follows the Moves that the controller makes. They go on if the command
//! is interrupted.

use super::move_plan;
use super::moves;
use super::stores;
use crate::api::{MoveSpec, Phase, ReplacementPhase};
use crate::cache::{By, Cache, Kind, Move, Store};
use crate::cli::cluster::change::{Consent, converge, remark_how_to_call_off};
use crate::cli::cluster::connection::Connection;
use crate::cli::data::selection::describe;
use crate::cli::output::progress::Progress;
use crate::cli::output::say;
use crate::domain::data::lineage;
use crate::domain::moves::group::Group;
use crate::runtime::{Plan, Scope};
use crate::types::{StoreId, some_of};
use anyhow::{Context, bail, ensure};
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// A node's name, for all its stores, or a store's ID
    #[arg(value_name = "NODE|STORE")]
    place: String,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(connection: &Connection, Arguments { place, consent }: Arguments) -> anyhow::Result<()> {
    let mut cache = move_plan::read(connection).await?;
    let ids = stores::named(&cache, &place)?;
    // The plan is worked out as if they were closed already.
    for mut json in connection.objects(&Scope::all(Kind::Store)).await? {
        if ids.iter().any(|id| json["metadata"]["name"] == id.as_str()) {
            json["spec"]["drain"] = json!(true);
            cache.table_mut(Kind::Store).put(&json)?;
        }
    }
    let lines: Vec<String> = stores::with_ids(&cache, &ids)
        .flat_map(|store| plan_for(&cache, store))
        .collect();
    if !consent.given(&lines)? {
        return Ok(());
    }
    remark_how_to_call_off(&format!("berth uncordon {place}"));
    follow(connection, &ids).await?;
    conclude(connection, &ids).await
}

fn plan_for(cache: &Cache, store: &Store) -> Vec<String> {
    let mut lines = vec![format!("place nothing new on {}", store.describe())];
    let (live, rest): (Vec<_>, Vec<_>) = cache
        .stored_volumes
        .by(By::Store, store.id.as_str())
        .filter(|data| data.exists())
        .partition(|data| data.status.phase == Phase::Live && !data.attributes().is_snapshot());
    let volumes = live.iter().map(|data| (data.owner_name(), true));
    let reservations = cache
        .reservations
        .by(By::Store, store.id.as_str())
        .filter(|it| !it.is_stand_in());
    let mut told: Vec<Group> = Vec::new();
    for (name, is_volume) in volumes.chain(reservations.map(|it| (it.meta.name.clone(), false))) {
        let mut spec = MoveSpec::default();
        let is_told = if is_volume {
            spec.volumes.push(name.name().into());
            let mut volumes = told.iter().flat_map(|group| &group.volumes);
            volumes.any(|it| *it.request.name() == name)
        } else {
            spec.reservation = name.name().into();
            let mut reservations = told.iter().flat_map(|group| &group.reservations);
            reservations.any(|it| it.meta.name == name)
        };
        if is_told {
            continue;
        }
        match Group::of(cache, name.namespace(), &spec) {
            Ok(group) => {
                lines.push(move_plan::describe(cache, &name, &group, &spec.to, true));
                told.push(group);
            }
            Err(why) => lines.push(format!("wait for {name}: {}", why.message)),
        }
    }
    let others = rest.into_iter().filter(|data| !lineage::lives_on(cache, data));
    lines.extend(others.map(|data| match data.status.phase {
        Phase::Live => format!("move {}", describe(data)),
        _ if data.is_standby() => format!(
            "make another standby of {} in place of {}, if a node fits",
            data.owner_name(),
            data.id
        ),
        _ => format!(
            "leave {} where it is, so that the disk is not safe to remove",
            describe(data)
        ),
    }));
    lines
}

async fn follow(connection: &Connection, ids: &[StoreId]) -> anyhow::Result<()> {
    let (mut progress, mut was_ordered) = (Progress::new(), false);
    let step = |cache: &Cache, plan: &mut Plan| {
        let find = |id: &StoreId| cache.stores.get(id.as_str()).with_context(|| format!("{id} is gone"));
        let stores: Vec<&Store> = ids.iter().map(find).collect::<Result<_, _>>()?;
        if stores.iter().any(|store| !store.spec.drain) {
            ensure!(!was_ordered, "the drain was called off");
            // All are cordoned first, so that nothing is moved from one of them to the next.
            let are_cordoned = stores.iter().all(|store| store.spec.cordoned);
            stores.iter().for_each(|store| {
                plan.patch(
                    &store.meta,
                    json!({"spec": {"cordoned": true, "drain": are_cordoned || store.spec.drain}}),
                )
            });
            return Ok(Some("the stores to close".into()));
        }
        was_ordered = true;
        let Some(left) = stores
            .iter()
            .map(|store| store.status.drain.as_ref())
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(Some("the controller".into()));
        };
        let own = ids.iter().flat_map(|id| cache.moves.by(By::Store, id.as_str()));
        let (failed, unfinished): (Vec<&Move>, Vec<&Move>) = own
            .filter(|it| it.status.phase != Some(ReplacementPhase::Done))
            .partition(|it| it.status.is_over());
        let count: i32 = left.iter().map(|left| left.volumes + left.reservations).sum();
        let describe = |it: &&Move| format!("Move {}: {}", it.meta.name, moves::describe(it));
        if unfinished.is_empty() && count == 0 {
            let snapshots: i32 = left.iter().map(|left| left.snapshots).sum();
            let wait =
                format!("snapshots to leave ({snapshots} to go). `kubectl get bsnap -A -o wide` says how each stands");
            return Ok((snapshots > 0).then(|| progress.patiently(&wait)));
        }
        if unfinished.is_empty() && !failed.is_empty() {
            bail!(
                "the disk is not safe to remove. {}",
                some_of(failed.iter().map(describe))
            );
        }
        let detail = if unfinished.is_empty() {
            "`berth drain --dry-run` lists them".into()
        } else {
            some_of(unfinished.iter().map(describe))
        };
        let wait = progress.patiently(&format!("volumes and Reservations to leave ({count} to go). {detail}"));
        progress.show(&wait, moves::percent(&unfinished));
        Ok(Some(wait))
    };
    let scopes = [Kind::Store, Kind::Move].map(Scope::all);
    converge(connection, async || connection.cache(&scopes).await, step).await
}

async fn conclude(connection: &Connection, ids: &[StoreId]) -> anyhow::Result<()> {
    let cache = connection.cache_with_stores(&[Scope::all(Kind::StoredVolume)]).await?;
    let mut is_safe = true;
    for store in stores::with_ids(&cache, ids) {
        let (left, place) = (store.status.drain.clone().unwrap_or_default(), store.describe());
        is_safe &= left.safe_to_remove;
        if left.safe_to_remove {
            say(format!(
                "{place} is safe to remove. Old copies of what has moved on it: {}.",
                left.left_behind
            ));
            continue;
        }
        say(format!("{place} is NOT safe to remove. It has {}.", left.describe()));
        let all = cache.stored_volumes.by(By::Store, store.id.as_str());
        all.filter(|data| data.exists() && !lineage::lives_on(&cache, data))
            .for_each(|data| say(format!("  {}", describe(data))));
    }
    ensure!(
        is_safe,
        "all volumes and snapshots have left, but released data has not. Keep it with `berth restore ID --to NEW`, or that of a \
         deleted Snapshot with `berth restore snapshot/NAME`; or give it up with `berth purge ID`. Then run this again"
    );
    Ok(())
}
