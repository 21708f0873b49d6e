//! `berth forget`: gives dead disks up. Their volumes then wait until a Restore says what each gets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::json;

use crate::api::RestoreSpec;
use crate::cache::{By, Cache, Kind, Name, Pod, PodPhase, Store, StoredVolume};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::data::follow;
use crate::cli::data::follow::{Blocked, Wanted};
use crate::cli::data::selection::describe;
use crate::cli::output::{listed, say};
use crate::domain::data::consumers;
use crate::domain::resolution;
use crate::domain::standby;
use crate::runtime::{Plan, Scope, Write};
use crate::types::{Role, some_of};

#[derive(clap::Args)]
pub struct Arguments {
    /// A node's name, for all its stores, or a store's ID, as in `kubectl get stores`
    #[arg(value_name = "NODE|STORE")]
    place: String,
    /// Also give all its volumes new, empty data elsewhere, and delete their pods so that they start on it
    #[arg(long)]
    recreate_empty: bool,
    #[command(flatten)]
    consent: Consent,
}

fn absent<'c>(cache: &'c Cache, place: &str) -> anyhow::Result<Vec<&'c Store>> {
    let name = subject::place(place);
    let stores: Vec<&Store> = cache
        .stores
        .get(name)
        .into_iter()
        .chain(cache.stores.by(By::Node, name))
        .collect();
    ensure!(
        !stores.is_empty(),
        "there is no store or node {place:?}; `kubectl get stores` lists both"
    );
    stores
        .iter()
        .try_for_each(|store| super::stores::ensure_absent(cache, store))?;
    Ok(stores)
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let kinds = [
        Kind::StoredVolume,
        Kind::Reservation,
        Kind::BerthVolume,
        Kind::Pvc,
        Kind::Pod,
        Kind::Restore,
    ];
    let cache = connection.cache_with_stores(&kinds.map(Scope::all)).await?;
    let stores = absent(&cache, &arguments.place)?;
    let data = stores
        .iter()
        .flat_map(|store| cache.stored_volumes.by(By::Store, store.id.as_str()));
    let is_wanted = |data: &&StoredVolume| {
        *data.role() == Role::Volume && resolution::owner_of(&cache, data).is_some_and(|owner| owner.deleted.is_none())
    };
    let has_standby = |claim: &Name| {
        let is_elsewhere = |it: &StoredVolume| stores.iter().all(|store| store.id != it.attributes().store);
        standby::named(&cache, claim).any(|it| it.lag().is_some() && is_elsewhere(it))
    };
    let (with_standby, claims): (Vec<Name>, Vec<Name>) = data
        .filter(is_wanted)
        .map(|data| data.owner_name())
        .partition(has_standby);
    let pods = claims.iter().flat_map(|claim| consumers::pods_of(&cache, claim));
    let bare: BTreeMap<&Name, &Pod> = pods
        .filter(|pod| !consumers::is_replaceable(pod))
        .map(|pod| (&pod.meta.name, pod))
        .collect();

    let mut lines: Vec<String> = stores.iter().flat_map(|store| plan_lines(&cache, store)).collect();
    let leave =
        |claim: &Name| format!("leave {claim} to its standby, which its onNodeLoss or `berth failover` promotes");
    lines.extend(with_standby.iter().map(leave));
    if arguments.recreate_empty {
        lines.extend(
            claims
                .iter()
                .map(|claim| format!("give {claim} new, EMPTY data, and restart its pods")),
        );
        lines.extend(
            bare.keys()
                .map(|pod| format!("delete pod {pod}, which may not be made again")),
        );
    }
    if !arguments.consent.given(&lines)? {
        return Ok(());
    }
    let step = |now: &Cache, plan: &mut Plan| {
        let mut unmarked: Vec<String> = Vec::new();
        for store in absent(now, &arguments.place)? {
            if !store.spec.forgotten {
                plan.patch(&store.meta, json!({"spec": {"forgotten": true}}));
            }
            let data = now.stored_volumes.by(By::Store, store.id.as_str());
            unmarked.extend(data.filter(|data| data.exists()).map(|data| data.id.to_string()));
        }
        Ok(listed("the controller to mark these Lost", unmarked))
    };
    let read = async || connection.cache_with_stores(&[Scope::all(Kind::StoredVolume)]).await;
    converge(connection, read, step).await?;
    say(format!(
        "{} is forgotten. If a disk returns, its data goes back to its owners, or shows in `berth volumes --released -A`.",
        arguments.place
    ));
    if claims.is_empty() {
        return Ok(());
    }
    if !arguments.recreate_empty {
        say(format!(
            "These wait until you say what each gets, and `berth why NAME` shows the choices: {}",
            some_of(&claims)
        ));
        return Ok(());
    }
    for pod in bare.values() {
        connection.api.write(&Write::delete_at_once(&pod.meta)).await?;
    }
    follow::carry_out(connection, &restores(&cache, &claims), Blocked::Leave).await?;
    say(format!("Started afresh: {}.", some_of(&claims)));
    Ok(())
}

fn plan_lines(cache: &Cache, store: &Store) -> Vec<String> {
    let (id, node) = (store.id.as_str(), &store.status.node);
    let data = || cache.stored_volumes.by(By::Store, id);
    let mut lines = vec![format!("give up {id}, last seen on {node}")];
    lines.extend(data().map(|data| format!("mark {} as Lost", describe(data))));
    let reservations = cache.reservations.by(By::Store, id);
    lines.extend(reservations.map(|it| format!("free Reservation {} to go to another node", it.meta.name)));
    let pods = data().flat_map(|data| consumers::pods_of(cache, &data.owner_name()));
    let running = pods.filter(|pod| pod.phase == PodPhase::Running);
    if cache.nodes.get(node).is_some_and(|node| node.ready) {
        lines.extend(listed(
            "do so although these pods still run on it, so the disk may be sound and only missing from the chart's stores",
            running.map(|pod| &pod.meta.name),
        ));
    }
    lines
}

/// The claims of one pod get their data together, so that they are on one node.
fn restores(cache: &Cache, claims: &[Name]) -> Vec<Wanted> {
    let mut left: BTreeSet<&Name> = claims.iter().collect();
    let mut all = Vec::new();
    while let Some(first) = left.pop_first() {
        let mut spec = RestoreSpec {
            only_if_lost: true,
            ..RestoreSpec::default()
        };
        spec.from.empty = true;
        spec.volumes.push(first.name().into());
        for sibling in cache.pods.by(By::Claim, first.as_str()).flat_map(|pod| &pod.claims) {
            if left.remove(&first.sibling(sibling)) {
                spec.volumes.push(sibling.clone());
            }
        }
        all.push(Wanted::new(cache, first.namespace(), "empty", spec));
    }
    all
}
