//! `berth cordon`, `uncordon`, `forget` and `adopt`.

use super::change::{Consent, converge, describe, has_name, waiting_for};
use super::output::say;
use super::restoration::manifest;
use super::session::Session;
use crate::api::Phase;
use crate::engine::Scope;
use crate::model::{OwnerKind, StoreId, some_of};
use crate::plan::{Plan, Write, source, store};
use crate::world::{By, Data, Kind, Pod, PodPhase, Store, World};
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
    fn find<'w>(&self, world: &'w World) -> anyhow::Result<&'w Store> {
        world
            .stores
            .get(self.store.as_str())
            .ok_or_else(|| anyhow!("there is no store {}; `kubectl get stores` lists them", self.store))
    }

    fn find_absent<'w>(&self, world: &'w World) -> anyhow::Result<&'w Store> {
        let found = self.find(world)?;
        ensure!(
            store::present(world, &found.id).is_err(),
            "{} is in use on node {}; this is only for a disk that is gone",
            found.id,
            found.status.node
        );
        Ok(found)
    }
}

pub async fn cordon(session: &Session, target: Target, cordoned: bool) -> anyhow::Result<()> {
    let read = async || session.world(&[Scope::all(Kind::Store)]).await;
    let status = target.find(&read().await?)?.status.clone();
    let what = if cordoned { "place nothing new" } else { "place new volumes and Reservations again" };
    if target.consent.given(&[format!("{what} on {} ({}:{})", target.store, status.node, status.path)])? {
        let step = |world: &World, plan: &mut Plan| {
            let store = target.find(world)?;
            if store.spec.cordoned != cordoned {
                plan.patch(&store.meta, json!({"spec": {"cordoned": cordoned}}));
            }
            Ok(None)
        };
        converge(session, read, step).await?;
        say(format!("{} is {}.", target.store, if cordoned { "cordoned" } else { "uncordoned" }));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Forget {
    #[command(flatten)]
    target: Target,
    /// Also give its volumes new, empty data elsewhere, and delete their pods so that they start on it
    #[arg(long)]
    recreate_empty: bool,
}

fn users<'w>(world: &'w World, data: &Data) -> impl Iterator<Item = &'w Pod> + use<'w> {
    world
        .pods
        .by(By::Claim, data.owner_name().as_str())
        .filter(|pod| pod.node.is_some() || pod.pinned_at().is_some() && pod.phase == PodPhase::Pending)
}

pub async fn forget(session: &Session, Forget { target, recreate_empty }: Forget) -> anyhow::Result<()> {
    let scopes = [Kind::Data, Kind::Reservation, Kind::Volume, Kind::Claim, Kind::Pod, Kind::Class].map(Scope::all);
    let read = async || session.world_with_stores(&scopes).await;
    let world = read().await?;
    let (id, node) = (target.store.as_str(), &target.find_absent(&world)?.status.node);
    let mut lines = vec![format!("give up {id}, last seen on {node}")];
    lines.extend(world.data.by(By::Store, id).map(|data| format!("mark {} as Lost", describe(data))));
    lines.extend(
        world
            .reservations
            .by(By::Store, id)
            .map(|it| format!("free Reservation {} to go to another node", it.meta.name)),
    );
    let owned: Vec<&Data> = world
        .data
        .by(By::Store, id)
        .filter(|data| recreate_empty && source::owner_of(&world, data).is_some())
        .collect();
    let pods: Vec<&Pod> = owned.iter().flat_map(|data| users(&world, data)).collect();
    lines.extend(owned.iter().map(|data| format!("replace the claim {} with an EMPTY one", data.owner_name())));
    lines.extend(pods.iter().map(|pod| {
        format!(
            "delete pod {}{}",
            pod.meta.name,
            if pod.meta.controller.is_none() { ", which nothing makes again" } else { "" }
        )
    }));
    if !target.consent.given(&lines)? {
        return Ok(());
    }
    let step = |now: &World, plan: &mut Plan| {
        let store = target.find_absent(now)?;
        if !store.spec.forgotten {
            plan.patch(&store.meta, json!({"spec": {"forgotten": true}}));
        }
        let unmarked = now.data.by(By::Store, id).filter(|data| data.exists()).map(|data| data.id.to_string());
        if let Some(wait) = waiting_for("the controller to mark these Lost", unmarked.collect()) {
            return Ok(Some(wait));
        }
        let waits =
            owned.iter().filter(|old| !replace(now, old, plan)).map(|old| old.owner_name().to_string()).collect();
        let left = pods.iter().filter(|pod| now.pods.get(&pod.meta.name).is_some_and(|it| it.meta.uid == pod.meta.uid));
        plan.steps.extend(left.map(|pod| Write::delete_at_once(&pod.meta)));
        Ok(waiting_for("these claims to be replaced", waits))
    };
    converge(session, read, step).await?;
    say(format!(
        "{id} is forgotten. If its disk returns, its data shows in `berth volumes --released -A`, or goes back to its owners."
    ));
    Ok(())
}

/// Takes the next step towards an empty replacement. Returns whether all is done.
fn replace(world: &World, old: &Data, plan: &mut Plan) -> bool {
    let name = old.owner_name();
    match (old.terms().owner.kind, source::owner_of(world, old)) {
        // The controller makes a volume's claim again once its data has let go of it.
        (OwnerKind::PersistentVolume, _) => {
            let data = world.data.get(old.id.as_str()).filter(|data| data.status.phase == Phase::Lost);
            return !data.is_some_and(|data| {
                plan.edit(data, |spec, _| (spec.terms.owner.uid, spec.terms.set_aside) = (String::new(), true))
            });
        }
        (OwnerKind::PersistentVolumeClaim, Some(claim)) => plan.delete(claim),
        (OwnerKind::PersistentVolumeClaim, None) if has_name(world, &name) => return true,
        (OwnerKind::PersistentVolumeClaim, None) => {
            let (kind, object) = manifest(world, old.terms(), None);
            plan.create(kind, &name, object);
        }
    }
    false
}

#[derive(clap::Args)]
pub struct Adopt {
    #[command(flatten)]
    target: Target,
    /// The node that has the copy
    #[arg(long)]
    node: String,
}

pub async fn adopt(session: &Session, Adopt { target, node }: Adopt) -> anyhow::Result<()> {
    let read = async || session.world_with_stores(&[]).await;
    let old = target.find_absent(&read().await?)?.status.clone();
    let copy = old.copies.iter().filter(|copy| copy.node == node).max_by_key(|copy| copy.epoch).with_context(|| {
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
        let step = |world: &World, plan: &mut Plan| {
            let store = target.find(world)?;
            if (&store.status.node, store.status.epoch) == (&old.node, old.epoch)
                && store::present(world, &store.id).is_err()
            {
                plan.patch(&store.meta, json!({"status": {"node": node, "path": copy.path, "epoch": copy.epoch}}));
            }
            Ok(store::present(world, &store.id).err().map(|_| format!("the agent on {node} to take the store up")))
        };
        converge(session, read, step).await?;
        say(format!("{} is on {node}.", target.store));
    }
    Ok(())
}
