//! `berth backup`: makes a Backup, and waits for it. The work goes on in the cluster if the command is interrupted.

use anyhow::{Context, bail, ensure};

use super::snapshot::{make, volumes_named};
use crate::api::{BackupSpec, names};
use crate::cache::{Cache, Kind, Name};
use crate::cli::cluster::change::{foreign_claim, name_with_time};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::{about, remark, say};
use crate::domain::backup::policy;
use crate::domain::request::Request;
use crate::domain::setting::Setting;
use crate::domain::{request, workloads};
use crate::runtime::Scope;
use crate::types::{Delay, some_of};

#[derive(clap::Args)]
pub struct Arguments {
    /// Volumes or claims on one node, to be taken at one instant
    #[arg(required = true, value_name = "VOLUME")]
    volumes: Vec<String>,
    /// The BackupTarget [default: the one that the volumes name, or the only one]
    #[arg(long, value_name = "TARGET")]
    to: Option<String>,
    /// The Backup's name [default: the first volume's, with the time]
    #[arg(long)]
    name: Option<String>,
    /// When it expires [default: once its volumes have been gone for the target's keepFor]
    #[arg(long, value_name = "DURATION")]
    keep_for: Option<Delay>,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let mut cache = connection
        .cache_here(&[Kind::Backup, Kind::BerthVolume, Kind::Pvc, Kind::Pod])
        .await?;
    for kind in [Kind::Class, Kind::CorePv, Kind::BackupTarget] {
        connection.load_if_allowed(&mut cache, kind).await;
    }
    let mut volumes = volumes_named(&cache, namespace, &arguments.volumes)?;
    let to = match arguments.to {
        Some(to) => to,
        None => usual_target(&cache, namespace, &volumes)?,
    };
    for other in volumes
        .clone()
        .iter()
        .flat_map(|it| workloads::written_with(&cache, &Name::new(namespace, it)))
    {
        let name = Name::new(namespace, &other);
        let is_ours = foreign_claim(&cache, &name).is_none() && !request::is_view(&cache, &name);
        let own = cache
            .claims
            .get(&name)
            .and_then(|it| it.meta.annotation(names::BACKUP_TO));
        let refuses = Setting::given(names::BACKUP_TO, own).is_some_and(|it| it.is_never());
        if is_ours && !refuses && !volumes.contains(&other) {
            remark(format!("note: {other} is taken too, since the same pod writes to it"));
            volumes.push(other);
        }
    }
    let by_time = || name_with_time(volumes.first().map_or("", String::as_str));
    let name = Name::new(namespace, &arguments.name.unwrap_or_else(by_time));
    ensure!(cache.backups.get(&name).is_none(), "there is a Backup {name} already");
    let spec = BackupSpec {
        volumes,
        to,
        keep_for: arguments.keep_for.map(|it| it.to_string()),
    };
    make(connection, Kind::Backup, &name, &spec).await?;
    let cache = connection.cache(&[Scope::one(Kind::Backup, &name)]).await?;
    let stored = cache
        .backups
        .get(&name)
        .and_then(|it| it.stored())
        .with_context(|| format!("{name} was deleted meanwhile"))?;
    say(format!(
        "Backup {} is in {}. It has {} as of {:.0}, about {}.",
        name.name(),
        spec.to,
        some_of(&spec.volumes),
        stored.taken_at,
        about(stored.held)
    ));
    Ok(())
}

fn usual_target(cache: &Cache, namespace: &str, volumes: &[String]) -> anyhow::Result<String> {
    let named = |volume: &String| {
        let request = Request::named(cache, &Name::new(namespace, volume))?.ok()?;
        policy::target_name(cache, &request)
    };
    let all: Vec<&str> = cache.backup_targets.all().map(|it| it.meta.name.as_str()).collect();
    match (volumes.iter().find_map(named), all.as_slice()) {
        (Some(to), _) => Ok(to),
        (None, &[to]) => Ok(to.into()),
        (None, []) => bail!("these volumes name no BackupTarget, so pass --to"),
        (None, _) => bail!("pass --to with one of the BackupTargets {}", some_of(all)),
    }
}
