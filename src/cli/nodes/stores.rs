//! `berth cordon`, `uncordon` and `adopt`.

use crate::api::StoreSpec;
use crate::cache::{Cache, Kind, Store};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::say;
use crate::domain::store;
use crate::runtime::{Plan, Scope, difference};
use crate::types::{StoreId, some_of};
use anyhow::{Context, anyhow, ensure};
use serde_json::json;

#[derive(clap::Args)]
pub struct Target {
    /// The store's ID, as in `kubectl get stores`
    #[arg(value_parser = store_id)]
    store: StoreId,
    #[command(flatten)]
    consent: Consent,
}

pub fn store_id(text: &str) -> Result<StoreId, &'static str> {
    text.rsplit('/')
        .next()
        .unwrap_or(text)
        .parse()
        .map_err(|_| "it is not a store's ID; `kubectl get stores` lists them")
}

impl Target {
    fn find<'c>(&self, cache: &'c Cache) -> anyhow::Result<&'c Store> {
        cache
            .stores
            .get(self.store.as_str())
            .ok_or_else(|| anyhow!("there is no store {}; `kubectl get stores` lists them", self.store))
    }

    fn find_absent<'c>(&self, cache: &'c Cache) -> anyhow::Result<&'c Store> {
        let found = self.find(cache)?;
        ensure_absent(cache, found).map(|()| found)
    }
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
    let name = given.rsplit('/').next().unwrap_or(given);
    if let Ok(id) = name.parse::<StoreId>() {
        ensure!(
            cache.stores.get(name).is_some(),
            "there is no store {id}; `kubectl get stores` lists them"
        );
        return Ok(vec![id]);
    }
    let mut ids: Vec<StoreId> = store::on_node(cache, name).map(|store| store.id.clone()).collect();
    ids.sort();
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
    let lines: Vec<String> = ids
        .iter()
        .filter_map(|id| cache.stores.get(id.as_str()))
        .map(line)
        .collect();
    if consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            for store in ids.iter().filter_map(|id| cache.stores.get(id.as_str())) {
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
    #[command(flatten)]
    target: Target,
    /// The node that has the copy
    #[arg(long)]
    node: String,
}

pub async fn adopt(connection: &Connection, Adopt { target, node }: Adopt) -> anyhow::Result<()> {
    let read = async || connection.cache_with_stores(&[]).await;
    let old = target.find_absent(&read().await?)?.status.clone();
    let copy = old
        .copies
        .iter()
        .filter(|copy| copy.node == node)
        .max_by_key(|copy| copy.epoch)
        .with_context(|| {
            let nodes = some_of(old.copies.iter().map(|copy| &copy.node));
            format!(
                "node {node} reports no copy of {}; nodes that do: {}",
                target.store,
                if nodes.is_empty() { "none" } else { &nodes }
            )
        })?;
    let lines = [
        format!(
            "use {node}:{} (epoch {}) as {}, which had reached epoch {}",
            copy.path, copy.epoch, target.store, old.epoch
        ),
        "pods then see the data as it was when the copy was made".into(),
    ];
    if target.consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            let store = target.find(cache)?;
            if (&store.status.node, store.status.epoch) == (&old.node, old.epoch)
                && store::present(cache, &store.id).is_err()
            {
                plan.patch(
                    &store.meta,
                    json!({"status": {"node": node, "path": copy.path, "epoch": copy.epoch}}),
                );
            }
            Ok(store::present(cache, &store.id)
                .err()
                .map(|_| format!("the agent on {node} to take the store up")))
        };
        converge(connection, read, step).await?;
        say(format!("{} is on {node}.", target.store));
    }
    Ok(())
}
