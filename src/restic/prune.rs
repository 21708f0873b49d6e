//! Erases the backups that have expired, from a repository that has just been found sound.

use anyhow::{Context, ensure};

use super::catalog;
use super::program::{self, Restic, Tolerance};
use super::tags::Snapshot;
use crate::cache::{Backup, Cache};
use crate::domain::staying;
use crate::runtime::{Api, Write};
use crate::types::some_of;

/// So many IDs fit in any command line.
const AT_ONCE: usize = 1000;

/// The snapshots to forget, each with its Backup if it has one. None is another cluster's, or anybody's but Berth's.
pub fn choose<'a>(
    cache: &'a Cache,
    target: &str,
    own_clusters: &[String],
    expired_namespaces: &[String],
    snapshots: &'a [Snapshot],
) -> Vec<(&'a str, Option<&'a Backup>)> {
    let choice = |snapshot: &'a Snapshot| {
        let entry = snapshot
            .entry()
            .filter(|it| own_clusters.contains(&it.stored.cluster))?;
        let namespace = entry.name.namespace();
        let is_its = |it: &&Backup| it.spec.to == target && it.stored().is_some_and(|it| it.snapshot == snapshot.id);
        let backup = cache.backups.in_namespace(namespace).find(is_its);
        let is_forsaken = expired_namespaces.iter().any(|it| it == namespace)
            && staying(&cache.namespaces, namespace).is_none()
            && entry.keep_for.as_ref().is_none_or(|text| has_passed(text, &entry));
        let is_partial = !snapshot.has_all_files(&entry) && snapshot.original.is_none();
        // Two targets may have one repository.
        let is_kept = |it: &Backup| !it.status.expired && it.stored().is_some_and(|it| it.snapshot == snapshot.id);
        let goes =
            (backup.is_some() || is_forsaken || is_partial) && !cache.backups.in_namespace(namespace).any(is_kept);
        goes.then_some((snapshot.id.as_str(), backup))
    };
    snapshots.iter().filter_map(choice).collect()
}

fn has_passed(delay: &str, entry: &super::tags::Entry) -> bool {
    let end = delay
        .parse()
        .ok()
        .and_then(|it: crate::types::Delay| it.after(entry.stored.taken_at));
    end.is_some_and(|end| end <= jiff::Timestamp::now())
}

pub async fn run(
    api: &Api,
    restic: &Restic,
    target: &str,
    own_clusters: &[String],
    expired_namespaces: &[String],
) -> anyhow::Result<()> {
    restic.unlock().await?;
    let synced = catalog::list(api, restic, target, own_clusters, false).await?;
    let cache = catalog::load(api).await?;
    let lost = some_of(
        cache
            .backups
            .all()
            .filter(|it| it.spec.to == target && it.status.missing)
            .map(|it| &it.meta.name),
    );
    ensure!(
        lost.is_empty(),
        "the repository has lost {lost}. If that is as it should be, delete those Backups"
    );
    match restic.output(&["check", "--with-cache"], Tolerance::Full).await {
        Err(error) if program::is_locked(&error) || program::was_killed(&error) => return Err(error),
        other => other.context("the repository is damaged, or cannot be read; `restic check` says more")?,
    };
    let cache = catalog::load(api).await?;
    let chosen = choose(&cache, target, own_clusters, expired_namespaces, &synced.snapshots);
    for some in chosen.chunks(AT_ONCE) {
        let arguments: Vec<&str> = ["forget"].into_iter().chain(some.iter().map(|(id, _)| *id)).collect();
        restic.output(&arguments, Tolerance::Outages).await?;
        for backup in some.iter().filter_map(|(_, backup)| *backup) {
            api.write(&Write::delete_at_once(&backup.meta)).await?;
        }
    }
    restic.output(&["prune"], Tolerance::Full).await.map(drop)
}
