//! `berth doctor`: checks that each part of an installation works.

use super::platform;
use crate::api::{Condition, Phase, names};
use crate::cache::object::{items, text, time};
use crate::cache::{By, Cache, Kind, Name, Node, Store};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::{Colour, emit, paint, sentence};
use crate::domain::backup;
use crate::domain::data::health;
use crate::domain::data::snapshots;
use crate::domain::standby::{self, drain};
use crate::domain::{request, store};
use crate::runtime::{ApiError, Scope, objects};
use crate::types::{Backend, Bytes, some_of};
use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const CRDS: usize = 10;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    result: Grade,
    message: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, check: &'static str, result: Grade, message: String) {
        self.0.push(Check { check, result, message });
    }

    fn pass(&mut self, check: &'static str, message: String) {
        self.add(check, Grade::Ok, message);
    }

    fn warn(&mut self, check: &'static str, message: String) {
        self.add(check, Grade::Warning, message);
    }

    fn fail(&mut self, check: &'static str, message: String) {
        self.add(check, Grade::Failed, message);
    }

    fn readiness(&mut self, check: &'static str, ready: &Value, wanted: &Value, home: &str) {
        let (ready, wanted) = (ready.as_u64().unwrap_or(0), wanted.as_u64().unwrap_or(0));
        let count = format!("{ready} of {wanted} pods are Ready");
        if ready > 0 && ready >= wanted {
            self.pass(check, count);
        } else {
            self.fail(check, format!("{count}; see `kubectl get pods -n {home}`"));
        }
    }
}

pub async fn run(connection: &Connection, bundle: Option<Option<std::path::PathBuf>>) -> anyhow::Result<()> {
    let checks = check_all(connection).await;
    if let Some(path) = bundle {
        let outcome = checks
            .as_ref()
            .map_or_else(|error| json!(format!("{error:#}")), |checks| json!(checks.0));
        super::bundle::write(connection, path, outcome).await?;
    }
    show(connection, &checks?)
}

async fn check_all(connection: &Connection) -> anyhow::Result<Checks> {
    let home = connection
        .home()
        .await?
        .context("Berth is not installed in this cluster; install its chart")?;
    let mut cache = connection
        .cache_with_stores(&[
            Scope::all(Kind::Crd).labelled(names::APP_SELECTOR),
            Scope::within(Kind::Pod, &home),
            Scope::all(Kind::StoredVolume),
            Scope::all(Kind::Reservation),
        ])
        .await?;
    for kind in [Kind::Class, Kind::Backup, Kind::BackupTarget] {
        connection.load_if_allowed(&mut cache, kind).await;
    }
    if cache.backup_targets.all().next().is_some() || cache.backups.all().next().is_some() {
        for kind in [Kind::BerthVolume, Kind::Pvc, Kind::CorePv] {
            connection.load_if_allowed(&mut cache, kind).await;
        }
    }
    let own = async |kind: Kind, name: &str| connection.whole(kind, &cache.own(name)).await;
    let controller = own(Kind::Deployment, names::CONTROLLER).await?;
    let agents = own(Kind::DaemonSet, names::AGENT).await?;
    let mut checks = Checks::default();

    let crds = cache.crds.all().filter(|crd| crd.meta.deleted.is_none()).count();
    if crds >= CRDS {
        checks.pass("crds", "all are installed".into());
    } else {
        let message = format!("only {crds} of {CRDS} are installed; install the chart again");
        checks.fail("crds", message);
    }
    let ready = &controller["status"]["readyReplicas"];
    checks.readiness("controller", ready, &controller["spec"]["replicas"], &home);
    check_leader(&own(Kind::Lease, names::LEADER_LEASE).await?, &mut checks);
    let (result, message) = webhooks(connection, &controller).await?;
    checks.add("webhooks", result, message);
    let ready = &agents["status"]["numberReady"];
    checks.readiness("agents", ready, &agents["status"]["desiredNumberScheduled"], &home);
    let causes = platform::causes(connection, &cache, &controller, &agents).await;
    for cause in causes.into_iter().chain(platform::neglected_nodes(&cache)) {
        checks.warn("platform", cause);
    }
    let validating = connection.whole(Kind::Validating, &Name::of(names::WEBHOOK)).await?;
    if let Some(edit) = platform::foreign_edit(&validating) {
        checks.warn("platform", edit);
    }
    check_nodes(&cache, &mut checks);
    check_stores(&cache, &mut checks);
    check_backends(&cache, &mut checks);
    check_pauses(&cache, &mut checks);
    check_standbys(&cache, &mut checks);
    check_backups(&cache, &mut checks);
    check_drains(connection, &mut cache, &mut checks).await;
    Ok(checks)
}

fn show(connection: &Connection, checks: &Checks) -> anyhow::Result<()> {
    if !connection.options.output.data(|| json!({"checks": checks.0}))? {
        for Check { check, result, message } in &checks.0 {
            let grade = match result {
                Grade::Ok => paint(Colour::Green, "ok  "),
                Grade::Warning => paint(Colour::Yellow, "warn"),
                Grade::Failed => paint(Colour::Red, "FAIL"),
            };
            emit(&format!("{grade}  {check:<10}  {}", sentence(message)));
        }
    }
    let failed: BTreeSet<&str> = checks
        .0
        .iter()
        .filter(|check| check.result == Grade::Failed)
        .map(|check| check.check)
        .collect();
    ensure!(failed.is_empty(), "these checks failed: {}", some_of(failed));
    Ok(())
}

fn check_leader(lease: &Value, checks: &mut Checks) {
    let holder = text(&lease["spec"]["holderIdentity"]);
    let fresh = time(&lease["spec"]["renewTime"])
        .is_some_and(|renewed| Timestamp::now().duration_since(renewed).as_secs() < 30);
    match holder.split_once('_') {
        Some((pod, _)) if fresh => checks.pass("leader", format!("{pod} leads")),
        _ => checks.fail(
            "leader",
            "no controller leads, so nothing is placed, handed over or collected".into(),
        ),
    }
}

/// Only a refusal from one of the webhooks shows that the API server reaches them. The claim is never stored.
async fn webhooks(connection: &Connection, controller: &Value) -> anyhow::Result<(Grade, String)> {
    for kind in [Kind::Mutating, Kind::Validating] {
        let found = connection.whole(kind, &Name::of(names::WEBHOOK)).await?;
        let hooks = items(&found["webhooks"]);
        if hooks.is_empty() || hooks.iter().any(|hook| hook["clientConfig"]["caBundle"].is_null()) {
            let what = format!("the {} {}", kind.name(), names::WEBHOOK);
            return Ok((Grade::Failed, format!("{what} is missing, or has no certificate yet")));
        }
    }
    let source = v1::TypedLocalObjectReference {
        api_group: Some("berth.dev".into()),
        kind: "Doctor".into(),
        name: "none".into(),
    };
    let claim = json!(v1::PersistentVolumeClaim {
        metadata: ObjectMeta {
            generate_name: Some("berth-doctor-".into()),
            ..Default::default()
        },
        spec: Some(v1::PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            resources: Some(v1::VolumeResourceRequirements {
                requests: objects::storage(Bytes::new(1)),
                limits: None
            }),
            data_source: Some(source),
            ..Default::default()
        }),
        status: None,
    });
    let path = "/api/v1/namespaces/default/persistentvolumeclaims?dryRun=All";
    let unreachable = (Grade::Failed, platform::why_unreachable(controller));
    let answer = connection.api.call(http::Method::POST, path, Some(&claim)).await;
    Ok(match answer {
        Err(ApiError::Refused { message, .. }) if message.contains(names::SOURCE_WEBHOOK) => {
            if message.contains("failed calling webhook") {
                unreachable
            } else {
                (Grade::Ok, "the API server reaches them".into())
            }
        }
        Err(error) => (
            Grade::Warning,
            format!("could not try them with a dry-run claim: {error}"),
        ),
        Ok(_) => unreachable,
    })
}

fn check_nodes(cache: &Cache, checks: &mut Checks) {
    let own = env!("CARGO_PKG_VERSION");
    let mut versions = BTreeSet::new();
    for node in cache
        .pods
        .all()
        .filter(|pod| pod.is_agent())
        .filter_map(|pod| pod.node.as_ref())
        // A pod outlasts its node by a minute.
        .filter(|node| cache.nodes.get(node).is_some())
    {
        let Some(report) = cache.report_of(node) else {
            checks.fail("agents", format!("the agent on {node} has not reported"));
            continue;
        };
        if let Some(why) = &report.unregistered {
            let message = format!("the agent on {node} is not registered with its kubelet, so nothing mounts: {why}");
            checks.fail("agents", message);
        }
        versions.insert(report.version.as_str());
        for problem in &report.problems {
            checks.warn("stores", format!("node {node}: {problem}"));
        }
    }
    if versions.iter().all(|version| *version == own) {
        let message = format!("this command and every agent that has reported are {own}");
        checks.pass("versions", message);
    } else {
        let message = format!("this command is {own}, and the agents are {}", some_of(versions));
        checks.warn("versions", message);
    }
}

fn check_stores(cache: &Cache, checks: &mut Checks) {
    let mut usable = 0;
    for store in cache
        .stores
        .all()
        .filter(|store| !store.spec.forgotten && !store::has_left_empty(cache, store))
    {
        match store::writable(cache, store) {
            Ok(()) => usable += 1,
            Err(condition) => checks.fail("stores", condition.message),
        }
        let copies = Condition::ready(&store.status.conditions)
            .filter(|_| !store.status.copies.is_empty())
            .map(|ready| &ready.message);
        for problem in store.status.problems.iter().chain(copies) {
            checks.warn("stores", format!("{}: {problem}", store.id));
        }
    }
    let result = if usable > 0 { Grade::Ok } else { Grade::Warning };
    checks.add("stores", result, format!("{usable} can be used"));
}

fn check_standbys(cache: &Cache, checks: &mut Checks) {
    let mut sound = 0;
    for data in cache.stored_volumes.all().filter(|data| data.exists()) {
        let name = data.owner_name();
        if let Some(trouble) = health::of_standby(data) {
            checks.warn("standbys", format!("{name}: {}", trouble.message));
        } else if data.is_standby() && standby::primary_of(cache, data).is_none_or(|it| !it.exists()) {
            let message = format!(
                "{0} is a standby of {name} whose primary is gone, and may be its last copy. `berth failover` promotes it, \
                 and `berth purge {0}` erases it",
                data.id
            );
            checks.warn("standbys", message);
        } else if data.status.standby.is_some() {
            sound += 1;
        }
    }
    if sound > 0 {
        checks.pass("standbys", format!("{sound} are in sync or on their way"));
    }
}

async fn check_drains(connection: &Connection, cache: &mut Cache, checks: &mut Checks) {
    let is_locked = |node: &&Node| {
        cache
            .pods
            .get(drain::lock_name(cache, node.meta.name.as_str()))
            .is_some()
    };
    let drained = cache.nodes.all().filter(|node| node.is_being_drained());
    let held: Vec<Node> = drained.filter(is_locked).cloned().collect();
    if held.is_empty() {
        return;
    }
    for kind in [Kind::Pod, Kind::BerthVolume, Kind::Pvc, Kind::CorePv, Kind::Move] {
        connection.load_if_allowed(cache, kind).await;
    }
    for node in &held {
        for wait in drain::waits(cache, node) {
            checks.warn("drains", format!("a drain of {} waits for {wait}", node.meta.name));
        }
    }
}

fn check_backups(cache: &Cache, checks: &mut Checks) {
    for target in cache.backup_targets.all() {
        let name = &target.meta.name;
        match (
            backup::answers(target),
            target.status.pruning.as_ref().and_then(|it| it.failure.as_ref()),
        ) {
            (Err(why), _) if why.reason.is_brief() => checks.warn("backups", why.message),
            (Err(why), _) => checks.fail("backups", why.message),
            (Ok(()), Some(why)) => checks.warn("backups", format!("BackupTarget {name} is not pruned: {why}")),
            (Ok(()), None) => checks.pass("backups", format!("BackupTarget {name} answers")),
        }
    }
    let mut alone: Vec<Name> = Vec::new();
    let live = cache
        .stored_volumes
        .all()
        .filter(|data| data.status.phase == Phase::Live && data.status.disk.is_some());
    // What is to be kept for no time is scratch.
    for data in
        live.filter(|data| !data.attributes().is_snapshot() && data.attributes().keep_for != crate::types::Delay::ZERO)
    {
        if let Some(why) = backup::lapse(cache, data) {
            checks.warn("backups", format!("{}: {why}", data.owner_name()));
        }
        let whole = standby::of(cache, data).filter(|it| it.lag().is_some());
        if backup::last_good(cache, data).is_none() && whole.or_else(|| standby::earlier(cache, data)).is_none() {
            alone.push(data.owner_name());
        }
    }
    alone.sort();
    for some in alone.chunks(8) {
        checks.warn(
            "copies",
            format!(
                "these have no standby and no backup so far, so their disk is their only copy: {}",
                some_of(some)
            ),
        );
    }
}

/// Tells of the slowest snapshot on each store.
fn check_pauses(cache: &Cache, checks: &mut Checks) {
    for store in cache.stores.all() {
        let live = cache
            .stored_volumes
            .by(By::Store, store.id.as_str())
            .filter(|it| it.status.phase == Phase::Live);
        let slow = live.filter_map(|piece| Some((piece.taken()?.pause_millis, snapshots::why_slow(piece)?)));
        if let Some((_, why)) = slow.max() {
            checks.warn("snapshots", why);
        }
    }
}

/// Whether a StorageClass sends volumes of a backend to this store's class.
fn is_meant_for(cache: &Cache, store: &Store, backend: Backend) -> bool {
    cache.classes.all().any(|class| {
        let names_it = class
            .parameters
            .get("storeClass")
            .is_some_and(|name| !name.is_empty() && name == store.status.class);
        class.ours && names_it && request::backend_of(class).is_ok_and(|own| own == backend)
    })
}

/// A store that cannot serve a backend is at fault only if it has such volumes, or is meant to.
fn check_backends(cache: &Cache, checks: &mut Checks) {
    for store in cache
        .stores
        .all()
        .filter(|store| store::present(cache, &store.id).is_ok())
    {
        let live = || {
            let all = cache.stored_volumes.by(By::Store, store.id.as_str());
            all.filter(|data| data.status.phase == Phase::Live)
        };
        for lack in &store.status.unavailable_backends {
            let Err(condition) = store::serves(store, lack.backend) else {
                continue;
            };
            let affected = live().filter(|data| data.attributes().backend == lack.backend);
            let volumes = some_of(affected.map(|data| data.owner_name()));
            if !volumes.is_empty() {
                checks.fail("backends", format!("{}. It has {volumes}", condition.message));
            } else if is_meant_for(cache, store, lack.backend) {
                checks.warn("backends", condition.message);
            } else {
                checks.pass("backends", condition.message);
            }
        }
        for data in live().filter(|data| store::serves(store, data.attributes().backend).is_ok()) {
            let quota = data.status.disk.as_ref().and_then(|disk| disk.quota.as_ref());
            if let Some(quota) = quota.filter(|quota| !quota.enforced) {
                let message = format!("{} can grow past its size: {}", data.owner_name(), quota.message);
                checks.warn("backends", message);
            }
        }
    }
}
