//! `berth cordon`, `uncordon` and `adopt`.

use crate::api::StoreSpec;
use crate::cache::{Cache, Kind, Store};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::output::say;
use crate::domain::store;
use crate::runtime::{Plan, Scope, difference};
use crate::types::{StoreId, some_of};
use anyhow::{Context, bail, ensure};
use serde_json::json;

pub fn store_id(text: &str) -> Result<StoreId, &'static str> {
    let id = subject::place(text).parse();
    id.map_err(|_| "it is not a store's ID; `kubectl get stores` lists them")
}

fn find<'c>(cache: &'c Cache, id: &StoreId) -> anyhow::Result<&'c Store> {
    let store = cache.stores.get(id.as_str());
    store.with_context(|| format!("there is no store {id}; `kubectl get stores` lists them"))
}

/// Those of some stores that are still there.
pub fn with_ids<'c>(cache: &'c Cache, ids: &[StoreId]) -> impl Iterator<Item = &'c Store> {
    ids.iter().filter_map(|id| cache.stores.get(id.as_str()))
}

pub fn ensure_absent(cache: &Cache, found: &Store) -> anyhow::Result<()> {
    ensure!(
        store::present(cache, &found.id).is_err(),
        "{} is in use on node {}; this is only for a disk that is gone",
        found.id,
        found.status.node
    );
    Ok(())
}

#[derive(clap::Args)]
pub struct Place {
    /// A node's name, for all its stores, or a store's ID, as in `kubectl get stores`
    #[arg(value_name = "NODE|STORE")]
    place: String,
    #[command(flatten)]
    consent: Consent,
}

/// The store with this ID, or all those of the node with this name.
pub fn named(cache: &Cache, given: &str) -> anyhow::Result<Vec<StoreId>> {
    let name = subject::place(given);
    if let Ok(id) = name.parse::<StoreId>() {
        find(cache, &id)?;
        return Ok(vec![id]);
    }
    let ids: Vec<StoreId> = store::on_node(cache, name).map(|store| store.id.clone()).collect();
    ensure!(
        !ids.is_empty(),
        "{given:?} is not a store's ID, nor a node with a store; `kubectl get stores` lists both"
    );
    Ok(ids)
}

pub async fn cordon(connection: &Connection, Place { place, consent }: Place, cordoned: bool) -> anyhow::Result<()> {
    let read = async || connection.cache(&[Scope::all(Kind::Store)]).await;
    let cache = read().await?;
    let ids = named(&cache, &place)?;
    let line = |store: &Store| {
        let what = match (cordoned, store.spec.drain) {
            (true, _) => "place nothing new",
            (false, false) => "place new volumes and Reservations again",
            (false, true) => "call the drain off, and place new volumes and Reservations again",
        };
        format!("{what} on {} ({}:{})", store.id, store.status.node, store.status.path)
    };
    let lines: Vec<String> = with_ids(&cache, &ids).map(line).collect();
    if consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            for store in with_ids(cache, &ids) {
                let wanted = StoreSpec {
                    cordoned,
                    drain: cordoned && store.spec.drain,
                    ..store.spec
                };
                if store.spec != wanted {
                    plan.patch(
                        &store.meta,
                        json!({"spec": difference(&json!(store.spec), &json!(wanted))}),
                    );
                }
            }
            Ok(None)
        };
        converge(connection, read, step).await?;
        ids.iter()
            .for_each(|id| say(format!("{id} is {}.", if cordoned { "cordoned" } else { "uncordoned" })));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Adopt {
    /// The store's ID, as in `kubectl get stores`
    #[arg(value_name = "STORE", value_parser = store_id)]
    id: StoreId,
    #[command(flatten)]
    consent: Consent,
    /// The node that has the copy
    #[arg(long)]
    node: String,
}

pub async fn adopt(connection: &Connection, Adopt { id, consent, node }: Adopt) -> anyhow::Result<()> {
    let read = async || connection.cache_with_stores(&[]).await;
    let cache = read().await?;
    let found = find(&cache, &id)?;
    ensure_absent(&cache, found)?;
    let old = &found.status;
    let on_node = old.copies.iter().filter(|copy| copy.node == node);
    let Some(copy) = on_node.max_by_key(|copy| copy.epoch) else {
        let nodes = some_of(old.copies.iter().map(|copy| &copy.node));
        let nodes = if nodes.is_empty() { "none" } else { &nodes };
        bail!("node {node} reports no copy of {id}; nodes that do: {nodes}");
    };
    let lines = [
        format!(
            "use {node}:{} (epoch {}) as {id}, which had reached epoch {}",
            copy.path, copy.epoch, old.epoch
        ),
        "pods then see the data as it was when the copy was made".into(),
    ];
    if consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            let store = find(cache, &id)?;
            let is_absent = store::present(cache, &id).is_err();
            if is_absent && (&store.status.node, store.status.epoch) == (&old.node, old.epoch) {
                plan.patch(
                    &store.meta,
                    json!({"status": {"node": node, "path": copy.path, "epoch": copy.epoch}}),
                );
            }
            Ok(is_absent.then(|| format!("the agent on {node} to take the store up")))
        };
        converge(connection, read, step).await?;
        say(format!("{id} is on {node}."));
    }
    Ok(())
}
