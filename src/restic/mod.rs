//! `berth restic`: what runs in a backup's Job. It carries one task out with stock restic, and reports on its Job.
//!
//! It may be killed at any moment and started again, so each task can be repeated.

use std::sync::Arc;
use std::time::Duration;

use crate::api::names;
use crate::api::task::{Outcome, Report, Task, Work};
use crate::cache::{Job, Kind, Name};
use crate::runtime::Api;
use crate::telemetry;
use program::Restic;

mod back_up;
pub mod catalog;
mod program;
pub mod prune;
mod restore;
mod serve;
pub mod survey;
pub mod tags;

const REPORT_EVERY: Duration = Duration::from_secs(2);
/// Kubernetes gives a pod 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, env = Task::VARIABLE, hide_env_values = true)]
    task: String,
    /// The Job, as NAMESPACE/NAME
    #[arg(long, env = "BERTH_JOB")]
    job: String,
}

/// A failure of the task is reported, and is no failure of the process.
pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let (task, job): (Task, Name) = (serde_json::from_str(&arguments.task)?, Name::of(&arguments.job));
    let api = Api::new(kube::Config::incluster()?)?;
    let Some(found) = persistently(async || api.get(Kind::Job, &job).await).await else {
        return Ok(());
    };
    let earlier = Job::parse(Kind::Job, &found)?.body.run.and_then(|run| run.report);
    if earlier.as_ref().is_some_and(|report| report.outcome.is_some()) {
        return Ok(());
    }
    let send = async |report: &Report| {
        api.annotate(Kind::Job, &job, names::REPORT, &serde_json::json!(report).to_string())
            .await
    };
    persistently(async || send(&Report::default()).await).await;

    let restic = Arc::new(Restic::default());
    let keep_reporting = async {
        let mut sent = Report::default();
        loop {
            let _ = tokio::time::timeout(REPORT_EVERY, restic.has_news.notified()).await;
            let report = restic.report.lock().clone();
            if report != sent && send(&report).await.is_ok() {
                sent = report;
            }
        }
    };
    let mut work = std::pin::pin!(carry_out(&api, &restic, &task, earlier.is_some()));
    let outcome = tokio::select! {
        outcome = &mut work => outcome,
        () = keep_reporting => return Ok(()),
        _ = telemetry::stop_signal() => {
            restic.interrupt();
            let _ = tokio::time::timeout(STOP_TIMEOUT, work).await;
            anyhow::bail!("it was told to stop");
        }
    };
    if outcome.as_ref().is_err_and(program::was_killed) {
        // Kubernetes starts it again, a few times.
        return outcome.map(drop);
    }
    let report = Report {
        outcome: Some(outcome.map_err(|error| program::shorten(&format!("{error:#}")))),
        ..Report::default()
    };
    persistently(async || send(&report).await).await;
    Ok(())
}

async fn persistently<T>(call: impl AsyncFn() -> Result<T, crate::runtime::ApiError>) -> T {
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(error) => eprintln!("{error}"),
        }
        tokio::time::sleep(REPORT_EVERY).await;
    }
}

async fn carry_out(api: &Api, restic: &Arc<Restic>, task: &Task, is_repeated: bool) -> anyhow::Result<Outcome> {
    match &task.work {
        Work::BackUp {
            stored,
            keep_for,
            parent,
            max_rate,
        } => {
            let entry = tags::Entry {
                name: Name::of(&task.owner),
                uid: task.owner_uid.clone(),
                keep_for: keep_for.clone(),
                stored: (**stored).clone(),
            };
            let options = back_up::Options {
                parent: parent.as_deref(),
                max_rate: *max_rate,
                is_repeated,
            };
            return Ok(Outcome::Stored(Box::new(back_up::run(restic, entry, options).await?)));
        }
        Work::List {
            may_create,
            own_clusters,
            ..
        } => {
            let synced = catalog::list(api, restic, &task.target, own_clusters, *may_create).await?;
            return Ok(Outcome::Listed(synced.listing));
        }
        Work::Restore { stored } => restore::run(restic, stored, &task.mounts).await?,
        Work::Rehearse { stored, .. } => restore::rehearse(restic, stored).await?,
        Work::Prune {
            own_clusters,
            expired_namespaces,
            ..
        } => prune::run(api, restic, &task.target, own_clusters, expired_namespaces).await?,
        Work::Serve { snapshot, token_digest } => serve::run(restic, snapshot, token_digest).await?,
    }
    Ok(Outcome::Done)
}
