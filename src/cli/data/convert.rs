//! `berth convert`: asks for another backend as a manifest would, and sees that through.

use crate::api::{Fault, Phase, names};
use crate::cache::{Cache, Kind, Meta, Name, StoredVolume};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::output::{listed, say};
use crate::domain::data::consumers;
use crate::domain::request;
use crate::domain::{resolution, store};
use crate::runtime::{Plan, Scope};
use crate::types::Backend;
use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// The volume or claim
    name: String,
    /// The backend that it is to have. A Directory can become a Quota
    #[arg(long, value_enum, ignore_case = true)]
    backend: Backend,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let name = Name::new(&connection.namespace, subject::volume(&arguments.name)?);
    let target = arguments.backend;
    let mut scopes = vec![Scope::all(Kind::StoredVolume)];
    scopes.extend([Kind::Pvc, Kind::BerthVolume, Kind::Pod].map(|kind| Scope::within(kind, &connection.namespace)));
    let read = async || connection.cache_with_stores(&scopes).await;

    let cache = read().await?;
    let (owner, data) = find(&cache, &name)?;
    let backend = data.backend_on_disk();
    if backend == target {
        say(format!("{name} has the backend {target:?} already."));
        return Ok(());
    }
    ensure!(
        backend.converts_to(target),
        "{name} has the backend {backend:?}, and only a Directory can be converted, to Quota; for any other change, \
         make a second volume and copy the files"
    );
    let home = store::present(&cache, &data.attributes().store).map_err(|condition| anyhow!(condition.message))?;
    store::serves(home, target).map_err(|condition| anyhow!(condition.message))?;

    let mut lines = vec![format!(
        "turn {name} into a {target:?} of {} where it lies. That cannot be undone",
        data.attributes().size
    )];
    if home.status.filesystem == "btrfs" {
        lines.push("note: it becomes a subvolume, which a btrfs snapshot of its store leaves out".into());
    }
    let pods = consumers::pods_of(&cache, &name).map(|pod| pod.meta.name.name());
    lines.extend(listed("leave these pods running; it happens when they next stop", pods));
    if data.status.disk.as_ref().is_some_and(|disk| disk.over_size.is_some()) {
        lines.push("note: when last measured it held more than its size, and it is not converted while it does".into());
    }
    if !arguments.consent.given(&lines)? {
        return Ok(());
    }
    let mut outcome = Outcome::Converted;
    converge(connection, read, |cache, plan| {
        advance(cache, &name, target, &mut outcome, plan)
    })
    .await?;
    match outcome {
        Outcome::Converted => say(format!("{name} has the backend {target:?}.")),
        Outcome::Pending => say(format!(
            "{name} is converted when its pods next stop. Restart them, as with `kubectl rollout restart`."
        )),
        Outcome::Refused(why) => bail!("{name} stays a {backend:?}: {why}"),
    }
    if owner.kind == Kind::BerthVolume {
        say(format!("Put `backend: {target:?}` in its manifest too."));
    }
    Ok(())
}

enum Outcome {
    Converted,
    Pending,
    Refused(String),
}

fn find<'c>(cache: &'c Cache, name: &Name) -> anyhow::Result<(&'c Meta, &'c StoredVolume)> {
    let owner = request::holder_of(cache, name).with_context(|| format!("there is no volume or claim {name}"))?;
    let is_ready = |data: &&StoredVolume| data.status.phase == Phase::Live && data.status.disk.is_some();
    let data = resolution::owned(cache, owner).find(is_ready);
    Ok((
        owner,
        data.with_context(|| format!("{name} has no data in Berth; `berth why {}` may say why", name.name()))?,
    ))
}

fn advance(
    cache: &Cache,
    name: &Name,
    target: Backend,
    outcome: &mut Outcome,
    plan: &mut Plan,
) -> anyhow::Result<Option<String>> {
    let (owner, data) = find(cache, name)?;
    let agent = Some(format!("the agent on {}", data.status.node));
    let is_ordered = data.attributes().backend == target;
    if let Some(quota) = data.status.disk.as_ref().and_then(|disk| disk.quota.as_ref()) {
        ensure!(
            quota.enforced,
            "{name} is a {target:?}, but its limit is not in force: {}",
            quota.message
        );
        *outcome = Outcome::Converted;
        return Ok(None);
    }
    if matches!(outcome, Outcome::Refused(_)) {
        ask_for(cache, owner, None, plan);
        return Ok(agent.filter(|_| is_ordered));
    }
    ask_for(cache, owner, Some(target), plan);
    match data.status.problem.as_ref().filter(|_| is_ordered) {
        Some(problem) if problem.fault != Fault::ConversionPending => {
            *outcome = Outcome::Refused(problem.message.clone())
        }
        Some(_) if consumers::pods_of(cache, name).next().is_some() => {
            *outcome = Outcome::Pending;
            return Ok(None);
        }
        _ => {}
    }
    Ok(agent)
}

/// With no target, takes the wish back.
fn ask_for(cache: &Cache, owner: &Meta, target: Option<Backend>, plan: &mut Plan) {
    let backend = target.unwrap_or(Backend::Directory);
    match cache
        .volumes
        .get(&owner.name)
        .filter(|_| owner.kind == Kind::BerthVolume)
    {
        Some(volume) if volume.spec.backend.unwrap_or_default() == backend => {}
        Some(_) => plan.patch(owner, json!({"spec": {"backend": backend}})),
        None => plan.annotate(
            owner,
            names::CONVERT_TO,
            target.map(|target| format!("{target:?}")).as_deref(),
        ),
    }
}
