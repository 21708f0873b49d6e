//! What the commands that change things share: they show their plan, ask, and then see it through.

use super::connection::{Connection, ensure_loaded, explain};
use crate::api::check::Check;
use crate::api::names;
use crate::cache::{Cache, Kind, Meta, Name, Pvc};
use crate::cli::output::{remark, say};
use crate::domain::{check, request};
use crate::runtime::{Plan, Scope};
use crate::types::VolumeId;
use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::io::Write;
use std::time::{Duration, Instant};

/// A shorter wait is not worth a line.
const TELL_AFTER: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(250);
/// How long a command waits with no sign of progress.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    /// Shows the plan. Returns whether to carry it out.
    pub fn given(&self, plan: &[String]) -> anyhow::Result<bool> {
        say("Plan:");
        plan.iter().for_each(|line| say(format!("  {line}")));
        if self.dry_run {
            say("This was a dry run: nothing was changed.");
        } else if !self.yes {
            let (mut answer, mut prompt) = (String::new(), std::io::stderr());
            write!(prompt, "Go ahead? [y/N] ")?;
            std::io::stdin()
                .read_line(&mut answer)
                .context("cannot read the answer")?;
            if !matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes") {
                remark("");
                bail!("nothing was changed; answer y, or pass --yes");
            }
        }
        Ok(!self.dry_run)
    }
}

/// Reads the cluster and takes the next step, until there is nothing to write and nothing to wait for. A step returns
/// what it waits for. Each is decided afresh, so a command that is interrupted can be run again.
pub async fn converge(
    connection: &Connection,
    read: impl AsyncFn() -> anyhow::Result<Cache>,
    mut step: impl FnMut(&Cache, &mut Plan) -> anyhow::Result<Option<String>>,
) -> anyhow::Result<()> {
    let (mut last, mut since, mut is_told) = (None, Instant::now(), false);
    loop {
        let mut plan = Plan::new(Timestamp::now());
        let cache = read().await?;
        let waiting = step(&cache, &mut plan)?;
        ensure_loaded(&cache)?;
        if plan.is_empty() && waiting.is_none() {
            return Ok(());
        }
        // Objects are independent, so one that changed meanwhile holds up no other.
        let mut failure = None;
        for write in plan.steps {
            match connection.api.write(&write).await {
                Ok(_) => {}
                Err(error) if error.is_stale_view() => failure = Some(error.to_string()),
                Err(error) => return Err(explain(error, write.target().0)),
            }
        }
        if waiting != last {
            (last, since, is_told) = (waiting, Instant::now(), false);
        } else if let Some(what) = waiting.as_ref().filter(|_| !is_told && since.elapsed() > TELL_AFTER) {
            remark(format!("waiting for {what}"));
            is_told = true;
        } else if since.elapsed() > PROGRESS_TIMEOUT {
            let what = waiting.or(failure).unwrap_or_else(|| "its changes to hold".into());
            bail!("gave up waiting for {what}. `berth doctor` may say why, and it is safe to run this again");
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Has the controller or an agent answer a question about an object, so that a plan fails where the work would.
pub async fn ask<Answer: DeserializeOwned>(
    connection: &Connection,
    object: &Meta,
    question: impl Serialize,
    waiting_for: impl Fn() -> String,
) -> anyhow::Result<Answer> {
    let id = VolumeId::random()?.to_string();
    let asked = json!(Check {
        id: id.clone(),
        question
    })
    .to_string();
    let scope = [Scope::one(object.kind, &object.name)];
    let mut outcome: Option<Result<Answer, String>> = None;
    let step = |cache: &Cache, plan: &mut Plan| {
        let meta = cache.table(object.kind).meta(&object.name);
        let meta = meta.with_context(|| format!("{} was deleted meanwhile", object.name))?;
        outcome = outcome.take().or_else(|| check::result(meta, &id));
        if outcome.is_some() {
            if meta.annotation(names::CHECK) == Some(&asked) {
                plan.patch(
                    meta,
                    json!({"metadata": {"annotations": {names::CHECK: null, names::CHECK_RESULT: null}}}),
                );
            }
            return Ok(None);
        }
        // Another command's check goes first.
        if check::pending::<serde_json::Value>(meta).is_none() {
            plan.annotate(meta, names::CHECK, Some(&asked));
        }
        Ok(Some(waiting_for()))
    };
    converge(connection, async || connection.cache(&scope).await, step).await?;
    outcome.context("its check got no answer")?.map_err(anyhow::Error::msg)
}

pub fn delete_command(kind: &str, name: &Name) -> String {
    format!("kubectl delete {kind} {} -n {}", name.name(), name.namespace())
}

pub fn remark_how_to_call_off(command: &str) {
    remark(format!(
        "This goes on in the cluster if you interrupt it. `{command}` calls it off."
    ));
}

/// The name of an object that a command makes, if the user gives none.
pub fn name_with_time(stem: &str) -> String {
    format!("{stem}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S"))
}

/// The claim of this name, if it is another driver's.
pub fn foreign_claim<'c>(cache: &'c Cache, name: &Name) -> Option<&'c Pvc> {
    let claim = cache.claims.get(name)?;
    request::is_foreign_claim(cache, claim).then_some(claim)
}

pub fn has_name(cache: &Cache, name: &Name) -> bool {
    [Kind::BerthVolume, Kind::Pvc]
        .into_iter()
        .any(|kind| cache.table(kind).meta(name).is_some())
}
