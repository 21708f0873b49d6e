//! Writes one snapshot of restic's with all of a Backup's volumes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::program::{self, Restic, Tolerance};
use super::survey::Survey;
use super::tags::{Entry, Snapshot};
use crate::api::StoredBackup;
use crate::api::task::Task;
use crate::types::Bytes;

/// No claim can have this name.
const SURVEY: &str = "/volumes/.origins";
const LOCK_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub parent: Option<&'a str>,
    pub max_rate: Bytes,
    /// An earlier process of this Job has got some way.
    pub is_repeated: bool,
}

pub async fn run(restic: &Restic, mut entry: Entry, options: Options<'_>) -> anyhow::Result<StoredBackup> {
    if options.is_repeated {
        restic.unlock().await?;
        if let Some(stored) = find_whole(restic, &entry).await? {
            return Ok(stored);
        }
    }
    let mut survey = Survey::default();
    for volume in &mut entry.stored.volumes {
        let [files, notes] = [Task::VOLUMES, Task::NOTES].map(|root| Path::new(root).join(&volume.name));
        let found = survey.add(&volume.name, &files, &notes, entry.stored.taken_at);
        (volume.files, volume.bytes) = found.with_context(|| format!("cannot read {}", volume.name))?;
    }
    std::fs::write(SURVEY, survey.to_bytes())?;

    let mut arguments: Vec<String> = vec!["backup".into(), format!("--host={}", entry.name.namespace())];
    arguments.extend(entry.tags().iter().map(|tag| format!("--tag={tag}")));
    arguments.push(format!("--limit-upload={}", options.max_rate.get().div_ceil(1024)));
    match trusted_parent(restic, options.parent, &survey).await {
        Some(parent) => arguments.extend([format!("--parent={parent}"), "--ignore-inode".into()]),
        None => arguments.push("--force".into()),
    }
    arguments.push(Task::VOLUMES.into());
    let summary = loop {
        match restic.follow(&arguments, Tolerance::Outages).await {
            Err(error) if program::is_locked(&error) => await_lock(restic, &error).await?,
            other => break other?,
        }
    };
    let (read, expected) = (&summary["total_files_processed"], entry.file_count());
    ensure!(*read == expected, "restic took {read} files of {expected}");
    entry.stored.snapshot = summary["snapshot_id"]
        .as_str()
        .context("restic saved no snapshot")?
        .into();
    Ok(entry.stored)
}

async fn find_whole(restic: &Restic, wanted: &Entry) -> anyhow::Result<Option<StoredBackup>> {
    let tag = format!("--tag=uid={}", wanted.uid);
    let found: Vec<Snapshot> = serde_json::from_slice(
        &restic
            .output(&["snapshots", "--no-lock", &tag], Tolerance::Full)
            .await?,
    )?;
    let mut whole = found
        .iter()
        .filter_map(|it| it.entry().filter(|entry| it.has_all_files(entry)));
    Ok(whole.next().map(|entry| entry.stored))
}

/// With none, restic reads every file. It sends only what the repository lacks either way.
async fn trusted_parent<'p>(restic: &Restic, parent: Option<&'p str>, survey: &Survey) -> Option<&'p str> {
    let earlier = restic
        .output(&["dump", "--no-lock", parent?, SURVEY], Tolerance::Full)
        .await
        .ok()?;
    parent.filter(|_| survey.hides_no_change_since(&earlier))
}

async fn await_lock(restic: &Restic, error: &anyhow::Error) -> anyhow::Result<()> {
    {
        let mut report = restic.report.lock();
        report.is_locked_out = true;
        report.trouble = Some(error.to_string().split(" by PID").next().unwrap_or_default().into());
    }
    restic.has_news.notify_one();
    tokio::time::sleep(LOCK_PAUSE).await;
    restic.output(&["unlock"], Tolerance::Full).await?;
    restic.report.lock().is_locked_out = false;
    Ok(())
}
