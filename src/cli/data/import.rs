//! `berth import`: a Restore from a directory, which the claim's old PV names.

use super::follow;
use super::follow::{Blocked, Wanted};
use crate::api::check::ImportSize;
use crate::api::{ImportSource, RestoreSpec, names};
use crate::cache::object::nonempty;
use crate::cache::{Cache, CorePv, Kind, Name, Node, Restore};
use crate::cli::cluster::change;
use crate::cli::cluster::change::Consent;
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::nodes::stores;
use crate::cli::output::progress::Progress;
use crate::cli::output::say;
use crate::domain::restore::import;
use crate::domain::{predicates, room};
use crate::runtime::{ReadyCondition, Scope};
use crate::types::{Backend, Bytes, StoreId};
use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// The claim. If it is bound to a hostPath or local PV, that gives the node, path and size
    claim: String,
    /// The node that has the directory
    #[arg(long)]
    node: Option<String>,
    /// The directory on that node
    #[arg(long)]
    path: Option<String>,
    /// The volume's size [default: the claim's, or a tenth more than the data takes if that is more]
    #[arg(long)]
    size: Option<Bytes>,
    /// The StorageClass of the new claim. Its backend must be Directory or Quota
    #[arg(long, default_value = names::STORAGE_CLASS)]
    class: String,
    /// The store to import into [default: the node's store with the most room]
    #[arg(long, value_parser = stores::store_id)]
    store: Option<StoreId>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let name = Name::new(namespace, subject::parse(&arguments.claim, &[Kind::Pvc])?.1);
    let everywhere = [
        Kind::StoredVolume,
        Kind::Reservation,
        Kind::Namespace,
        Kind::Class,
        Kind::CorePv,
    ]
    .map(Scope::all);
    let here = [Kind::Pvc, Kind::BerthVolume, Kind::Pod, Kind::Restore].map(|kind| Scope::within(kind, namespace));
    let cache = connection.cache_with_stores(&[&everywhere[..], &here].concat()).await?;
    let old_pv = old_pv(&cache, &name);

    let is_this_import =
        |it: &&Restore| !it.status.is_over() && it.spec.from.directory.is_some() && it.spec.volumes == [name.name()];
    let (spec, lines) = match cache.restores.all().find(is_this_import) {
        Some(earlier) => {
            let line = format!(
                "follow Restore {}, which imports {name} already",
                earlier.meta.name.name()
            );
            (earlier.spec.clone(), vec![line])
        }
        None => plan(connection, &cache, &name, old_pv, &arguments).await?,
    };
    if !arguments.consent.given(&lines)? {
        return Ok(());
    }
    let wanted = Wanted::new(&cache, namespace, &format!("import-{}", name.name()), spec);
    for status in follow::carry_out(connection, &[wanted], Blocked::CallOff).await? {
        status
            .volumes
            .iter()
            .for_each(|volume| say(format!("{name} has {}.", volume.to)));
    }
    if let Some(pv) = old_pv {
        say(format!(
            "When you have checked the data, delete the old PV: kubectl delete pv {}",
            pv.meta.name
        ));
    }
    Ok(())
}

/// An earlier run may have deleted the claim. Its PV is retained.
fn old_pv<'c>(cache: &'c Cache, name: &Name) -> Option<&'c CorePv> {
    if let Some(claim) = change::foreign_claim(cache, name) {
        return cache.pvs.get(claim.volume_name.as_ref()?);
    }
    let had_it = |pv: &&CorePv| pv.data.is_none() && pv.claim.as_ref().is_some_and(|(claim, _)| claim == name);
    cache.pvs.all().filter(had_it).max_by_key(|pv| pv.meta.created)
}

async fn plan(
    connection: &Connection,
    cache: &Cache,
    name: &Name,
    old_pv: Option<&CorePv>,
    given: &Arguments,
) -> anyhow::Result<(RestoreSpec, Vec<String>)> {
    let refused = |why: ReadyCondition| anyhow!(why.message);
    import::can_replace(cache, name)
        .and_then(|()| import::check_no_earlier(cache, name))
        .map_err(refused)?;
    let lacks = |flag: &str| format!("no hostPath or local PV of a claim {name} says what to use for {flag}; pass it");
    let whole = match old_pv {
        Some(pv) => connection.whole(Kind::CorePv, &pv.meta.name).await?,
        None => Value::Null,
    };
    let of_pv = nonempty(&whole["spec"]["hostPath"]["path"]).or(nonempty(&whole["spec"]["local"]["path"]));
    let path = given.path.clone().or(of_pv).with_context(|| lacks("--path"))?;
    ensure!(
        path.starts_with('/') && path.len() <= 4096,
        "--path must be an absolute path on the node"
    );
    let claim = cache.claims.get(name);
    let asked = given
        .size
        .or(claim.map(|claim| claim.size))
        .filter(|size| *size > Bytes::ZERO);
    let asked = asked.with_context(|| lacks("--size"))?;
    let affinity = old_pv.and_then(|pv| pv.affinity.as_deref());
    let nodes: Vec<&Node> = cache
        .nodes
        .all()
        .filter(|node| affinity.is_some_and(|it| predicates::selects_node(it, node)))
        .collect();
    let node = match (&given.node, nodes.as_slice()) {
        (Some(node), _) => node.clone(),
        (None, [only]) => only.meta.name.to_string(),
        (None, _) => bail!(lacks("--node")),
    };

    let mut source = ImportSource {
        node,
        path,
        size: Value::Null,
        storage_class: given.class.clone(),
        store: given.store.as_ref().map(StoreId::to_string).unwrap_or_default(),
    };
    let to = import::destination(cache, &source).map_err(refused)?;
    let (node, path, progress) = (&source.node, &source.path, Progress::new());
    let measuring = || progress.patiently(&format!("the agent on {node} to measure {path}"));
    let needs: ImportSize = change::ask(connection, &to.store.meta, path, measuring).await?;
    let needed = if to.backend == Backend::Quota {
        needs.quota
    } else {
        needs.directory
    };
    ensure!(
        needed <= asked || given.size.is_none(),
        "{path} needs a size of {}, which is more than --size {asked}",
        needed.ceil()
    );
    let size = if needed <= asked {
        asked
    } else {
        (needed + Bytes::new(needed.get() / 10)).ceil()
    };
    room::fit_free(cache, to.store, size).map_err(refused)?;

    let mut lines = Vec::from_iter(old_pv.map(|pv| format!("set the reclaim policy of PV {} to Retain", pv.meta.name)));
    lines.push(format!(
        "move {node}:{path} into {}; if that is another filesystem, copy it, verify the copy and leave the original",
        to.store.id
    ));
    lines.push(format!(
        "{} the claim {name}, with a size of {size}",
        if claim.is_some() { "replace" } else { "make" }
    ));
    source.size = json!(size);
    source.store = to.store.id.to_string();
    let mut spec = RestoreSpec::default();
    spec.volumes.push(name.name().into());
    spec.from.directory = Some(source);
    Ok((spec, lines))
}
