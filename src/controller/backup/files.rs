//! Lets a command read a backup's files. Whoever may annotate the Backup gives the digest of a token, and is told of a
//! Service behind which a Job answers to that token.

use super::job::{self, Progress};
use crate::api::check::Check;
use crate::api::names;
use crate::api::task::Work;
use crate::cache::{Backup, Cache, Kind, Name};
use crate::domain::{backup, check};
use crate::runtime::Plan;

/// One namespace cannot take them all.
const MOST_FOR_NAMESPACE: usize = 2;

pub fn answer(cache: &Cache, backup: &Backup, plan: &mut Plan) {
    let Some(Check { id, question }): Option<Check<String>> = check::pending(&backup.meta) else {
        return;
    };
    if let Some(outcome) = serve(cache, backup, question, plan).transpose() {
        check::answer(&backup.meta, id, outcome, plan);
    }
}

/// The Service as NAMESPACE/NAME, once its Job has started.
fn serve(cache: &Cache, backup: &Backup, token_digest: String, plan: &mut Plan) -> Result<Option<String>, String> {
    let namespace = backup.meta.name.namespace();
    let snapshot = backup::readable(cache, backup)
        .map_err(|why| why.message)?
        .snapshot
        .clone();
    let target = backup::target(cache, &backup.spec.to, namespace).map_err(|why| why.message)?;
    if token_digest.len() != 64 {
        return Err("its check has no digest of a token".into());
    }
    let task = job::task(&backup.meta, target, Work::Serve { snapshot, token_digest });
    let task_of = |name: &str| job::find(cache, name).and_then(|job| Some(&job.run.as_ref()?.task));
    if let Some(name) = names::FILE_SERVERS
        .into_iter()
        .find(|name| task_of(name) == Some(&task))
    {
        return match job::progress(cache, name, plan) {
            Progress::Running { trouble: Some(why), .. } | Progress::Ended(Err(why)) => Err(why),
            Progress::Running { percent: None, .. } => Ok(None),
            _ => Ok(Some(cache.own(name).to_string())),
        };
    }
    let taken = names::FILE_SERVERS.into_iter().filter_map(task_of);
    let has_its_share = taken.filter(|it| Name::of(&it.owner).namespace() == namespace).count() >= MOST_FOR_NAMESPACE;
    let is_free = |name: &&str| job::find(cache, name).is_none() && !job::has_pods(cache, name);
    if let Some(name) = names::FILE_SERVERS.into_iter().find(is_free).filter(|_| !has_its_share) {
        plan.pools.push((Kind::Backup, Name::default()));
        job::start(cache, name, target, &task, plan);
    }
    Ok(None)
}
