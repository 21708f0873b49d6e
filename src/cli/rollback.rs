//! `berth rollback`: asks the controller for a rollback, keeps that request alive, and stops the pods if told to.

use super::change::{Consent, converge};
use super::connection::Connection;
use super::output::say;
use super::progress::Progress;
use super::restoration::pods_using;
use super::{change, subject};
use crate::api::{Reason, RollbackPhase, RollbackRequest, RollbackStatus, names};
use crate::cache::{Cache, Kind, Name, Pod, Snapshot};
use crate::domain::workloads;
use crate::runtime::{Plan, Scope, Write};
use crate::telemetry;
use crate::types::{VolumeId, some_of};
use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use tokio::signal::unix::{SignalKind, signal};

/// How long the request outlasts a command that was killed. It allows for clocks that differ.
const REQUEST: SignedDuration = SignedDuration::from_mins(2);
const RENEWAL: SignedDuration = SignedDuration::from_secs(20);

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

fn find<'c>(cache: &'c Cache, name: &Name) -> anyhow::Result<&'c Snapshot> {
    let found = cache.snapshots.get(name);
    found.with_context(|| format!("there is no Snapshot {name}; `berth snapshots` lists them"))
}

/// With no names, all of a snapshot's volumes.
fn chosen<'s>(snapshot: &'s Snapshot, only: &'s [String]) -> &'s [String] {
    if only.is_empty() { &snapshot.spec.volumes } else { only }
}

fn pods_of<'c>(cache: &'c Cache, snapshot: &Snapshot, only: &[String]) -> Vec<&'c Pod> {
    let all = chosen(snapshot, only)
        .iter()
        .flat_map(|volume| pods_using(cache, &snapshot.meta.name.sibling(volume)));
    all.map(|pod| (&pod.meta.name, pod))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let name = Name::new(
        &connection.namespace,
        subject::parse(&arguments.snapshot, &[Kind::Snapshot])?.1,
    );
    let scopes = [Kind::Snapshot, Kind::Pvc, Kind::Pod].map(|kind| Scope::within(kind, &connection.namespace));
    let read = async || connection.cache(&scopes).await;
    let mut cache = read().await?;
    connection.load_workloads(&mut cache, &connection.namespace).await;
    let snapshot = find(&cache, &name)?;
    let mut only: Vec<String> = Vec::new();
    for given in &arguments.only {
        only.push(subject::parse(given, &[Kind::BerthVolume, Kind::Pvc])?.1.into());
    }
    let lines = plan_lines(&cache, snapshot, &only, arguments.restart)?;
    let under_way = snapshot
        .status
        .rollback
        .as_ref()
        .filter(|rollback| rollback.is_under_way());
    match under_way {
        Some(other) => ensure!(
            other.volumes == only,
            "a rollback of {} to this Snapshot is under way",
            some_of(chosen(snapshot, &other.volumes))
        ),
        None => change::ask(connection, &snapshot.meta, &only, || {
            "the controller to check the plan".into()
        })
        .await
        .context("nothing was rolled back")?,
    }
    if !arguments.consent.given(&lines)? {
        return Ok(());
    }
    let id = under_way.map_or_else(
        || VolumeId::random().map(|id| id.as_str()[4..].to_owned()),
        |rollback| Ok(rollback.id.clone()),
    )?;
    let mut rollback = Rollback {
        name: &name,
        id,
        only,
        restart: arguments.restart,
        evicted: BTreeSet::new(),
        latest: None,
    };
    let mut progress = Progress::new();
    let step = |cache: &Cache, plan: &mut Plan| {
        let wait = rollback.advance(cache, plan)?;
        let wait = wait.map(|(wait, is_long)| if is_long { progress.patiently(&wait) } else { wait });
        wait.iter().for_each(|wait| progress.show(wait, None));
        Ok(wait)
    };
    let mut hangup = signal(SignalKind::hangup())?;
    let outcome = tokio::select! {
        outcome = converge(connection, read, step) => outcome,
        _ = telemetry::stop_signal() => Err(anyhow!("interrupted")),
        _ = hangup.recv() => Err(anyhow!("interrupted")),
    };
    drop(progress);
    let withdraw = |cache: &Cache, plan: &mut Plan| {
        // A schedule may rotate it away as soon as the request is gone.
        if let Some(snapshot) = cache.snapshots.get(&name) {
            plan.annotate(&snapshot.meta, names::ROLLBACK, None);
            rollback.latest = rollback.status_in(snapshot).cloned();
        }
        Ok(None)
    };
    converge(connection, read, withdraw)
        .await
        .context("cannot withdraw the request, which lapses in 2 minutes")?;
    match rollback.latest {
        Some(end) if end.phase == RollbackPhase::Done => report(connection, &name, &end),
        Some(end) if end.phase == RollbackPhase::Switching => outcome.context("the rollback goes on in the cluster")?,
        Some(end) if outcome.is_ok() => bail!("nothing was rolled back: {}", end.message),
        _ => outcome.context("nothing was rolled back")?,
    }
    Ok(())
}

fn report(connection: &Connection, name: &Name, end: &RollbackStatus) {
    let ids: Vec<&str> = end.left_behind.iter().map(VolumeId::as_str).collect();
    say(format!("Rolled back to Snapshot {}.", name.name()));
    say(format!(
        "To undo that while the data from before is kept: `berth restore {} -n {}`",
        ids.join(" "),
        connection.namespace
    ));
}

/// The claims that are written together with those to be rolled back, and that would keep their newer data.
fn left_as_they_are(cache: &Cache, snapshot: &Snapshot, only: &[String]) -> BTreeSet<String> {
    let (name, volumes) = (&snapshot.meta.name, chosen(snapshot, only));
    let mut others: BTreeSet<String> = snapshot
        .spec
        .volumes
        .iter()
        .chain(&snapshot.status.left_out)
        .cloned()
        .collect();
    for volume in volumes {
        others.extend(workloads::written_with(cache, &name.sibling(volume)));
        for pod in workloads::absent_users(cache, &name.sibling(volume)) {
            others.extend(workloads::written_by(&pod).cloned());
        }
    }
    others.retain(|other| !volumes.contains(other) && cache.claims.get(name.sibling(other)).is_some());
    others
}

fn plan_lines(cache: &Cache, snapshot: &Snapshot, only: &[String], restart: bool) -> anyhow::Result<Vec<String>> {
    let name = &snapshot.meta.name;
    ensure!(
        snapshot.reason() == Some(Reason::Taken),
        "Snapshot {name} is not Ready: {}",
        snapshot.message()
    );
    let taken = snapshot.status.taken_at.unwrap_or_default();
    let mut lines = Vec::new();
    for volume in chosen(snapshot, only) {
        ensure!(
            snapshot.spec.volumes.contains(volume),
            "Snapshot {name} has no volume {volume:?}; it has {}",
            some_of(&snapshot.spec.volumes)
        );
        ensure!(
            cache.claims.get(name.sibling(volume)).is_some(),
            "the volume {volume} is gone; `berth clone snapshot/{} {volume} --volume {volume}` makes it again",
            name.name()
        );
        lines.push(format!(
            "give {volume} the data that it had at {taken:.0}, and release its present data for its keepFor"
        ));
    }
    let others = left_as_they_are(cache, snapshot, only);
    ensure!(
        others.is_empty() || !only.is_empty(),
        "Snapshot {name} lacks {}, which its pods write to as well, and a database may not start with some of its \
         volumes old and some new. To roll back part of a pod's volumes, name them: --only {}",
        some_of(&others),
        snapshot.spec.volumes.join(",")
    );
    let pods = pods_of(cache, snapshot, only);
    let bare = some_of(
        pods.iter()
            .filter(|pod| pod.meta.controller.is_none())
            .map(|pod| pod.meta.name.name()),
    );
    ensure!(
        !restart || bare.is_empty(),
        "nothing would make these pods again, so delete them yourself: {bare}"
    );
    if !pods.is_empty() {
        let action = if restart {
            "evict these pods"
        } else {
            "let no new pod in, and wait for you to stop these"
        };
        lines.push(format!(
            "{action}: {}",
            some_of(pods.iter().map(|pod| pod.meta.name.name()))
        ));
    }

    if !others.is_empty() {
        lines.push(format!(
            "note: they also use these volumes, which are NOT rolled back: {}",
            some_of(others)
        ));
    }
    Ok(lines)
}

struct Rollback<'a> {
    name: &'a Name,
    id: String,
    only: Vec<String>,
    restart: bool,
    /// The UIDs of the pods that have been told to stop.
    evicted: BTreeSet<String>,
    latest: Option<RollbackStatus>,
}

impl Rollback<'_> {
    fn status_in<'s>(&self, snapshot: &'s Snapshot) -> Option<&'s RollbackStatus> {
        snapshot.status.rollback.as_ref().filter(|status| status.id == self.id)
    }

    /// Returns what it waits for, and whether that may rightly take long.
    fn advance(&mut self, cache: &Cache, plan: &mut Plan) -> anyhow::Result<Option<(String, bool)>> {
        let snapshot = find(cache, self.name)?;
        let status = self.status_in(snapshot);
        self.latest = status.cloned();
        if status.is_some_and(|status| !status.is_under_way()) {
            return Ok(None);
        }
        let asked = snapshot
            .meta
            .annotation(names::ROLLBACK)
            .and_then(|json| serde_json::from_str::<RollbackRequest>(json).ok());
        let go_ahead = status.is_some_and(|status| status.phase == RollbackPhase::Stopped);
        let is_current = |asked: RollbackRequest| {
            asked.id == self.id && asked.go_ahead == go_ahead && asked.until >= plan.now + REQUEST - RENEWAL
        };
        if !asked.is_some_and(is_current) {
            let request = RollbackRequest {
                id: self.id.clone(),
                until: Timestamp::now() + REQUEST,
                go_ahead,
                volumes: self.only.clone(),
            };
            plan.annotate(&snapshot.meta, names::ROLLBACK, Some(&json!(request).to_string()));
        }
        let Some(status) = status else {
            return Ok(Some(("the controller".into(), false)));
        };
        if self.restart && status.phase == RollbackPhase::Stopping {
            // Their successors cannot start before the switch, and are not named.
            let named = |pod: &&Pod| status.pods.contains(&pod.meta.uid);
            for pod in pods_of(cache, snapshot, &self.only).into_iter().filter(named) {
                if pod.meta.controller.is_some()
                    && pod.meta.deleted.is_none()
                    && self.evicted.insert(pod.meta.uid.clone())
                {
                    plan.steps.push(Write::evict(&pod.meta));
                }
            }
        }
        Ok(Some((status.message.clone(), status.phase != RollbackPhase::Switching)))
    }
}
