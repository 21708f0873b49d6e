//! `berth rollback`: a Restore from a Snapshot.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};

use super::follow;
use super::follow::{Blocked, Wanted};
use crate::api::{Cutover, RestoreSpec};
use crate::cache::{Cache, Kind, Name, Snapshot};
use crate::cli::cluster::change::Consent;
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::{change, subject};
use crate::cli::output::{listed, say};
use crate::domain::data::consumers;
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::domain::restore;
use crate::types::some_of;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Snapshot
    snapshot: String,
    /// Roll back just these volumes. It is needed if their pods also write to claims that are not rolled back
    #[arg(long, value_name = "VOLUME", value_delimiter = ',')]
    only: Vec<String>,
    /// Evict the pods that use them, instead of waiting for those to stop
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let (_, bare) = subject::parse(&arguments.snapshot, &[Kind::Snapshot])?;
    let kinds = [Kind::Snapshot, Kind::Restore, Kind::Pvc, Kind::Pod];
    let mut cache = connection.cache_here(&kinds).await?;
    connection.load_workloads(&mut cache, namespace).await;
    let snapshot = cache.snapshots.get(Name::new(namespace, bare));
    let snapshot =
        snapshot.with_context(|| format!("there is no Snapshot {namespace}/{bare}; `berth snapshots` lists them"))?;

    let mut spec = RestoreSpec::default();
    spec.from.snapshot = bare.into();
    spec.cutover = if arguments.restart {
        Cutover::Evict
    } else {
        Cutover::WhenStopped
    };
    for given in &arguments.only {
        spec.volumes.push(subject::volume(given)?.into());
    }
    let wanted = Wanted::new(&cache, namespace, bare, spec);
    if !wanted.is_under_way(&cache) {
        let asked = change::ask::<()>(connection, &snapshot.meta, &wanted.spec, || {
            "the controller to check the plan".into()
        });
        asked.await.context("nothing was rolled back")?;
    }
    if arguments.consent.given(&plan_lines(&cache, snapshot, &wanted.spec)?)? {
        for status in follow::carry_out(connection, &[wanted], Blocked::CallOff).await? {
            say(format!("Rolled back to Snapshot {bare}."));
            follow::say_how_to_undo(&status, namespace);
        }
    }
    Ok(())
}

fn plan_lines(cache: &Cache, snapshot: &Snapshot, spec: &RestoreSpec) -> anyhow::Result<Vec<String>> {
    let volumes = if spec.volumes.is_empty() {
        &snapshot.spec.volumes
    } else {
        &spec.volumes
    };
    let claims: Vec<Name> = volumes
        .iter()
        .map(|volume| snapshot.meta.name.sibling(volume))
        .collect();
    let pods = claims.iter().flat_map(|claim| consumers::pods_of(cache, claim));
    let bare: BTreeSet<&str> = pods
        .filter(|pod| pod.meta.controller.is_none())
        .map(|pod| pod.meta.name.name())
        .collect();
    ensure!(
        spec.cutover == Cutover::WhenStopped || bare.is_empty(),
        "nothing would make these pods again, so delete them yourself: {}",
        some_of(bare)
    );
    let taken = snapshot.status.taken_at.unwrap_or_default();
    let line = |volume: &String| {
        format!(
            "give {volume} the data that it had at {taken:.0}, and keep its present data for at least {DEFAULT_KEEP_FOR}"
        )
    };
    let mut lines: Vec<String> = volumes.iter().map(line).collect();
    lines.extend(follow::pod_lines(cache, &claims, spec.cutover));
    let others = restore::left_as_they_are(cache, snapshot, volumes);
    let note = "note: they also use these volumes, which are NOT rolled back";
    lines.extend(listed(note, others));
    Ok(lines)
}
