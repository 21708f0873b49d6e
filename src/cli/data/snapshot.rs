//! `berth snapshot` and `berth clone`. Each makes the object that a manifest would, and waits for it. The work goes on in
//! the cluster if the command is interrupted.

use crate::api::{Condition, CopyOf, OnRecreate, Reason, SnapshotSpec, names};
use crate::cache::{Cache, Kind, Name, Pvc};
use crate::cli::cluster::change::{converge, has_name, name_with_time};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::output::progress::Progress;
use crate::cli::output::say;
use crate::domain::{request, source};
use crate::runtime::Plan;
use crate::runtime::Scope;
use crate::runtime::objects::BerthObject;
use crate::types::{Backend, Bytes, Delay, some_of};
use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Take {
    /// Volumes or claims on one node, to be taken at one instant
    #[arg(required = true, value_name = "VOLUME")]
    volumes: Vec<String>,
    /// The Snapshot's name [default: the first volume's, with the time]
    #[arg(long)]
    name: Option<String>,
    /// The longest that their pods may be paused
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    max_pause: Delay,
    /// How long its data stays after its deletion
    #[arg(long, default_value = "3d", value_name = "DURATION")]
    keep_for: Delay,
}

#[derive(clap::Args)]
pub struct Clone {
    /// A volume or claim, or snapshot/NAME
    source: String,
    /// The name of the new volume
    name: String,
    /// Which of a snapshot's volumes, if it has several
    #[arg(long)]
    volume: Option<String>,
    /// The new volume's size [default: the source's]
    #[arg(long)]
    size: Option<Bytes>,
    /// The new volume's backend [default: that of the volume that is copied]
    #[arg(long, value_enum, ignore_case = true)]
    backend: Option<Backend>,
    /// The class of store for the new volume, or '' for any [default: the source's]
    #[arg(long, value_name = "CLASS")]
    store_class: Option<String>,
}

const KINDS: &[Kind] = &[Kind::Snapshot, Kind::BerthVolume, Kind::Pvc];

/// The volumes that some words name, each once.
pub fn volumes_named(cache: &Cache, namespace: &str, words: &[String]) -> anyhow::Result<Vec<String>> {
    let mut volumes: Vec<String> = Vec::new();
    for given in words.iter().flat_map(|list| list.split(',')) {
        let bare = subject::volume(given)?;
        ensure!(
            has_name(cache, &Name::new(namespace, bare)),
            "namespace {namespace} has no volume or claim {bare:?}"
        );
        if volumes.iter().all(|known| known != bare) {
            volumes.push(bare.into());
        }
    }
    Ok(volumes)
}

/// Makes an object, and waits until it is Ready. A wait that Berth cannot end by itself ends the command.
pub async fn make(connection: &Connection, kind: Kind, name: &Name, spec: impl Serialize) -> anyhow::Result<()> {
    let (mut progress, mut was_made) = (Progress::new(), false);
    let step = |cache: &Cache, plan: &mut Plan| {
        let found = match kind {
            Kind::Snapshot => cache
                .snapshots
                .get(name)
                .map(|it| (&it.status.conditions, it.status.percent)),
            Kind::Backup => cache
                .backups
                .get(name)
                .map(|it| (&it.status.conditions, it.status.percent)),
            _ => cache
                .volumes
                .get(name)
                .map(|it| (&it.status.conditions, it.status.percent)),
        };
        let Some((conditions, percent)) = found else {
            ensure!(!was_made, "{name} was deleted meanwhile");
            plan.create(kind, name, BerthObject::new(ObjectMeta::default(), &spec));
            return Ok(Some(format!("{name} to be made")));
        };
        was_made = true;
        let Some(ready) = Condition::ready(conditions) else {
            return Ok(Some("the controller".into()));
        };
        match Reason::parse(&ready.reason) {
            Some(reason) if reason.is_ready() => return Ok(None),
            Some(Reason::Copying | Reason::Provisioning) => {}
            Some(Reason::Interrupted) if kind == Kind::Backup => {}
            Some(reason) if reason.is_stalled() => bail!("{name}: {}", ready.message),
            _ => bail!(
                "{name} goes on waiting in the cluster, unless you delete it: {}",
                ready.message
            ),
        }
        let wait = progress.patiently(&format!("{name}: {}", ready.message));
        progress.show(&wait, percent);
        Ok(Some(wait))
    };
    converge(
        connection,
        async || connection.cache(&[Scope::one(kind, name)]).await,
        step,
    )
    .await
}

pub async fn take(connection: &Connection, arguments: Take) -> anyhow::Result<()> {
    source::parse_max_pause("--max-pause", &arguments.max_pause.to_string()).map_err(|why| anyhow!(why.message))?;
    let cache = connection.cache_here(KINDS).await?;
    let volumes = volumes_named(&cache, &connection.namespace, &arguments.volumes)?;
    let by_time = || name_with_time(volumes.first().map_or("", String::as_str));
    let name = Name::new(&connection.namespace, &arguments.name.unwrap_or_else(by_time));
    ensure!(
        cache.snapshots.get(&name).is_none(),
        "there is a Snapshot {name} already"
    );
    let spec = SnapshotSpec {
        volumes,
        max_pause: arguments.max_pause.to_string(),
        keep_for: arguments.keep_for.to_string(),
    };
    make(connection, Kind::Snapshot, &name, spec).await?;
    let cache = connection.cache_here(KINDS).await?;
    let status = &cache
        .snapshots
        .get(&name)
        .with_context(|| format!("{name} was deleted meanwhile"))?
        .status;
    say(format!(
        "Snapshot {} is Ready. It holds {}, and paused pods for {}.",
        name.name(),
        status.held.unwrap_or_default(),
        status.pause.as_deref().unwrap_or("0s")
    ));
    Ok(())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CloneSpec {
    size: Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    backend: Option<Backend>,
    #[serde(skip_serializing_if = "String::is_empty")]
    store_class: String,
    copy_of: CopyOf,
    /// Released data of the name would otherwise come first.
    on_recreate: OnRecreate,
}

pub async fn clone(connection: &Connection, arguments: Clone) -> anyhow::Result<()> {
    let mut cache = connection.cache_here(KINDS).await?;
    connection.load_if_allowed(&mut cache, Kind::Class).await;
    let name = Name::new(&connection.namespace, &arguments.name);
    ensure!(!has_name(&cache, &name), "there is a volume or claim {name} already");
    let like_source = find_source(&cache, &name, &arguments)?;
    let (original, size) = (name.sibling(&like_source.copy_of.volume), like_source.size);
    ensure!(
        !cache.claims.get(&original).is_some_and(|claim| claim.block),
        "{original} is a raw device; copy it with a Block claim's dataSource"
    );
    let spec = CloneSpec {
        size: arguments.size.unwrap_or(size),
        backend: arguments.backend.or(like_source.backend),
        store_class: arguments.store_class.unwrap_or(like_source.store_class),
        ..like_source
    };
    ensure!(spec.size >= size, "--size must be at least the source's, {size}");
    make(connection, Kind::BerthVolume, &name, spec).await?;
    say(format!("{name} is Ready. Pods mount it as the claim {}.", name.name()));
    Ok(())
}

fn like_claim(cache: &Cache, claim: &Pvc) -> CloneSpec {
    let (volume, class) = (cache.volumes.get(&claim.meta.name), cache.classes.get(&claim.class));
    let backend = match volume {
        Some(volume) => volume.spec.backend,
        None if claim.meta.annotation(names::CONVERT_TO).is_some() => Some(Backend::Quota),
        None => class.and_then(|class| request::named_backend(class).ok()?),
    };
    let store_class = volume
        .map(|volume| volume.spec.store_class.as_str())
        .or_else(|| class?.parameters.get("storeClass"));
    CloneSpec {
        size: claim.capacity,
        backend,
        store_class: store_class.unwrap_or_default().into(),
        copy_of: CopyOf {
            volume: claim.meta.name.name().into(),
            ..CopyOf::default()
        },
        on_recreate: OnRecreate::Empty,
    }
}

/// A copy that is like its source in every way.
fn find_source(cache: &Cache, name: &Name, arguments: &Clone) -> anyhow::Result<CloneSpec> {
    let (kind, bare) = subject::parse(&arguments.source, &[Kind::BerthVolume, Kind::Pvc, Kind::Snapshot])?;
    let source = name.sibling(bare);
    let snapshot = cache
        .snapshots
        .get(&source)
        .filter(|_| kind.is_none_or(|kind| kind == Kind::Snapshot));
    let claim = cache.claims.get(&source).filter(|_| kind != Some(Kind::Snapshot));
    match (snapshot, claim) {
        (Some(_), Some(_)) => {
            bail!("both a Snapshot and a volume are named {bare}; write snapshot/{bare} or pvc/{bare}")
        }
        (None, None) => bail!(
            "namespace {} has no volume, claim or Snapshot {bare:?}",
            name.namespace()
        ),
        (None, Some(claim)) => {
            ensure!(
                arguments.volume.is_none(),
                "--volume is for a snapshot, and {bare} is a volume"
            );
            ensure!(claim.bound, "{bare} has no data yet");
            Ok(like_claim(cache, claim))
        }
        (Some(snapshot), None) => {
            ensure!(
                snapshot.reason() == Some(Reason::Taken),
                "Snapshot {bare} is not Ready: {}",
                snapshot.message()
            );
            let all = &snapshot.status.volumes;
            let chosen = match &arguments.volume {
                Some(volume) => all.iter().find(|taken| taken.name == *volume),
                None => all.first().filter(|_| all.len() == 1),
            };
            let choose = || {
                format!(
                    "Snapshot {bare} has the volumes {}; pass one of these names as --volume",
                    some_of(&snapshot.spec.volumes)
                )
            };
            let chosen = chosen.with_context(choose)?;
            Ok(CloneSpec {
                size: chosen.size,
                backend: chosen.backend,
                store_class: chosen.store_class.clone(),
                copy_of: CopyOf {
                    snapshot: bare.into(),
                    volume: chosen.name.clone(),
                },
                on_recreate: OnRecreate::Empty,
            })
        }
    }
}
