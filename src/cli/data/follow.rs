//! Makes Restores, and follows them. They go on in the cluster if the command is interrupted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::api::{Cutover, Phase, Reason, ReplacementPhase, RestoreSpec, RestoreStatus};
use crate::cache::{Cache, Kind, Name, Pod, Restore};
use crate::cli::cluster::change::{converge, delete_command, name_with_time, remark_how_to_call_off};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::progress::Progress;
use crate::cli::output::say;
use crate::domain::data::consumers;
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, Scope, Write};
use crate::types::{VolumeId, digest, some_of};

/// The controller's watches lag a little behind each other, so its first answer may be out of date.
const SETTLING: Duration = Duration::from_secs(3);

/// What to do about a Restore that cannot begin.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocked {
    /// Nobody expects it to replace their data some days later.
    CallOff,
    Leave,
}

pub struct Wanted {
    pub name: Name,
    pub spec: RestoreSpec,
}

impl Wanted {
    /// It is the Restore of an earlier run, if that is still under way.
    pub fn new(cache: &Cache, namespace: &str, stem: &str, spec: RestoreSpec) -> Self {
        let is_same = |it: &&Restore| {
            let is_under_way = !it.status.is_over() && it.meta.deleted.is_none();
            is_under_way && it.spec.volumes == spec.volumes && it.spec.from == spec.from
        };
        let name = match cache.restores.in_namespace(namespace).find(is_same) {
            Some(earlier) => earlier.meta.name.clone(),
            None => {
                let unique = digest(&[&Timestamp::now().to_string(), &json!(spec).to_string()], 4);
                let stem = name_with_time(&format!("{stem:.200}"));
                Name::new(namespace, &format!("{stem}-{unique}"))
            }
        };
        Self { name, spec }
    }

    pub fn is_under_way(&self, cache: &Cache) -> bool {
        cache.restores.get(&self.name).is_some()
    }
}

/// Why a Restore gets nowhere without a user, if so.
fn obstacle(restore: &Restore) -> Option<&str> {
    let ends_by_itself =
        |reason: Reason| reason.is_brief() || matches!(reason, Reason::InUse | Reason::WaitingForAgents);
    let reason = restore.status.reason()?;
    let cannot_begin = restore.status.phase == Some(ReplacementPhase::Waiting) && !ends_by_itself(reason);
    (cannot_begin || reason == Reason::Rejected).then(|| restore.status.message())
}

/// Returns the status of each, once all are done.
pub async fn carry_out(
    connection: &Connection,
    all: &[Wanted],
    blocked: Blocked,
) -> anyhow::Result<Vec<RestoreStatus>> {
    let namespaces: BTreeSet<&str> = all.iter().map(|it| it.name.namespace()).collect();
    let scopes: Vec<Scope> = namespaces
        .into_iter()
        .map(|it| Scope::within(Kind::Restore, it))
        .collect();
    if let [only] = all {
        remark_how_to_call_off(&delete_command("restore", &only.name));
    }
    let mut progress = Progress::new();
    let mut seen: BTreeSet<&Name> = BTreeSet::new();
    let mut blocked_since: BTreeMap<&Name, Instant> = BTreeMap::new();
    let mut outcomes: BTreeMap<&Name, Result<RestoreStatus, String>> = BTreeMap::new();
    let step = |cache: &Cache, plan: &mut Plan| {
        let (mut waits, mut percent, mut is_answered) = (Vec::new(), None, true);
        for Wanted { name, spec } in all {
            if outcomes.contains_key(name) {
                continue;
            }
            let Some(found) = cache.restores.get(name) else {
                ensure!(!seen.contains(name), "Restore {name} was deleted meanwhile");
                plan.create(Kind::Restore, name, BerthObject::new(ObjectMeta::default(), spec));
                waits.push(format!("Restore {name} to be made"));
                continue;
            };
            seen.insert(name);
            if found.spec.cutover != spec.cutover {
                plan.patch(&found.meta, json!({"spec": {"cutover": spec.cutover}}));
            }
            let outcome = match (found.status.phase, obstacle(found)) {
                (Some(ReplacementPhase::Done), _) => Ok(found.status.clone()),
                (Some(ReplacementPhase::Failed), _) => {
                    Err(format!("Restore {name} has failed: {}", found.status.message()))
                }
                (phase, Some(why)) if blocked_since.entry(name).or_insert_with(Instant::now).elapsed() > SETTLING => {
                    if blocked == Blocked::CallOff && phase == Some(ReplacementPhase::Waiting) {
                        plan.steps.push(Write::delete_at_once(&found.meta));
                        Err(format!("nothing was changed: {why}"))
                    } else {
                        Err(format!(
                            "Restore {name} goes on waiting, unless you run `{}`: {why}",
                            delete_command("restore", name)
                        ))
                    }
                }
                (phase, _) => {
                    is_answered &= phase.is_some();
                    percent = percent.or(found.status.percent);
                    waits.push(format!("Restore {}: {}", name.name(), found.status.message()));
                    continue;
                }
            };
            outcomes.insert(name, outcome);
        }
        if waits.is_empty() {
            return Ok(None);
        }
        let wait = if is_answered {
            progress.patiently(&some_of(waits))
        } else {
            some_of(waits)
        };
        progress.show(&wait, percent);
        Ok(Some(wait))
    };
    converge(connection, async || connection.cache(&scopes).await, step).await?;
    let failures = some_of(outcomes.values().filter_map(|outcome| outcome.as_ref().err()));
    ensure!(failures.is_empty(), "{failures}");
    Ok(outcomes.into_values().flatten().collect())
}

/// The plan's lines for the pods of some claims.
pub fn pod_lines(cache: &Cache, claims: &[Name], cutover: Cutover) -> Vec<String> {
    let pods = claims.iter().flat_map(|claim| consumers::pods_of(cache, claim));
    let line = |pod: &Pod| match pod.meta.controller.as_ref() {
        Some(_) if consumers::is_replaceable(pod) && cache.data_of(pod).any(|it| it.status.phase == Phase::Lost) => {
            format!("delete pod {}, whose data is lost", pod.meta.name.name())
        }
        Some(controller) if cutover == Cutover::Evict && consumers::is_replaceable(pod) => format!(
            "evict pod {} once its budget allows; its {} makes it again",
            pod.meta.name.name(),
            controller.kind
        ),
        _ => format!("wait for you to stop pod {}", pod.meta.name.name()),
    };
    let lines: BTreeSet<String> = pods.map(line).collect();
    lines.into_iter().collect()
}

pub fn say_how_to_undo(status: &RestoreStatus, namespace: &str) {
    let ids: Vec<&str> = status.replaced.iter().map(VolumeId::as_str).collect();
    if !ids.is_empty() {
        say(format!(
            "To undo that while the data from before is kept: `berth restore {} -n {namespace}`",
            ids.join(" ")
        ));
    }
}
