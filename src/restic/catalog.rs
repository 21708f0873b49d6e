//! Makes a target's Backups agree with its repository, which is the truth about what exists.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::program::{Failure, Restic, Tolerance};
use super::tags::{self, Entry, Snapshot};
use crate::api::task::Listing;
use crate::api::{BackupPhase, BackupSpec, Reason, names};
use crate::cache::object::version_of;
use crate::cache::{Backup, Cache, Kind, Name};
use crate::config::Settings;
use crate::domain::staying;
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Api, ApiError, Scope, Write};

/// The controller writes the same objects.
const TRIES: usize = 8;

/// What one backup needs, so that it has its Backup.
#[derive(Debug, PartialEq)]
pub enum Change {
    /// Gives a Backup of this name its status, and makes it first if need be.
    Import(Name, Box<Entry>),
    SetMissing(Name, bool),
    Delete(Name),
}

pub struct Synced {
    pub listing: Listing,
    pub snapshots: Vec<Snapshot>,
}

fn volumes_of(entry: &Entry) -> Vec<String> {
    entry.stored.volumes.iter().map(|it| it.name.clone()).collect()
}

/// Whether a Backup with nothing stored stands for this entry, and would otherwise wait or be taken again.
fn stands_for(backup: &Backup, entry: &Entry) -> bool {
    let is_noted = backup.meta.annotation(names::RESTIC_SNAPSHOT) == Some(&entry.stored.snapshot);
    let is_own = backup.meta.uid == entry.uid;
    // As when its manifest is applied to a new cluster.
    let awaits_its_volumes = backup.status.phase == BackupPhase::Waiting
        && backup.reason() == Some(Reason::SourceUnavailable)
        && backup.meta.annotation(names::RESTIC_SNAPSHOT).is_none();
    backup.status.stored.is_none()
        && backup.spec.volumes == volumes_of(entry)
        && (is_noted || is_own || awaits_its_volumes)
}

/// `cache` must have been read before `snapshots`, so that no backup which has just been made seems to be missing.
pub fn compare(cache: &Cache, target: &str, own_clusters: &[String], snapshots: &[Snapshot]) -> (Vec<Change>, Listing) {
    let of_target = || cache.backups.all().filter(|backup| backup.spec.to == target);
    let known: BTreeSet<&str> = of_target()
        .filter_map(|it| Some(it.status.stored.as_ref()?.snapshot.as_str()))
        .collect();
    let running: BTreeSet<&str> = of_target()
        .filter(|it| it.status.phase == BackupPhase::Running)
        .map(|it| it.meta.uid.as_str())
        .collect();
    let mut entries: Vec<Entry> = snapshots
        .iter()
        .filter_map(|it| it.entry().filter(|entry| it.has_all_files(entry)))
        .collect();
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.stored.taken_at));
    let (mut changes, mut absent, mut named) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for entry in &entries {
        if staying(&cache.namespaces, entry.name.namespace()).is_none() {
            absent.insert(entry.name.namespace().to_owned());
        } else if !known.contains(entry.stored.snapshot.as_str()) && !running.contains(entry.uid.as_str()) {
            let longer = format!("{:.240}-{:.8}", entry.name.name(), entry.stored.snapshot).replace(".-", "-");
            let is_usable = |name: &Name| {
                cache
                    .backups
                    .get(name)
                    .is_none_or(|it| it.spec.to == target && stands_for(it, entry))
            };
            let mut names = [entry.name.clone(), entry.name.sibling(&longer)].into_iter();
            if let Some(name) = names.find(|name| is_usable(name) && named.insert(name.clone())) {
                changes.push(Change::Import(name, Box::new(entry.clone())));
            }
        }
    }
    let present: BTreeSet<&str> = entries.iter().map(|entry| entry.stored.snapshot.as_str()).collect();
    for backup in of_target() {
        let Some(stored) = &backup.status.stored else { continue };
        let (name, is_missing) = (backup.meta.name.clone(), !present.contains(stored.snapshot.as_str()));
        if is_missing && (backup.status.expired || !own_clusters.contains(&stored.cluster)) {
            changes.push(Change::Delete(name));
        } else if is_missing != backup.status.missing {
            changes.push(Change::SetMissing(name, is_missing));
        }
    }
    let clusters: BTreeSet<&String> = entries.iter().map(|entry| &entry.stored.cluster).collect();
    let listing = Listing {
        backups: entries.len() as i64,
        absent_namespaces: absent.into_iter().collect(),
        other_clusters: clusters
            .into_iter()
            .filter(|id| Some(*id) != own_clusters.first())
            .cloned()
            .collect(),
        ..Listing::default()
    };
    (changes, listing)
}

pub async fn load(api: &Api) -> Result<Cache, ApiError> {
    let mut cache = Cache::new(Settings::default());
    for kind in [Kind::Backup, Kind::Namespace] {
        api.list(&Scope::all(kind), |object| drop(cache.table_mut(kind).put(&object)))
            .await?;
    }
    Ok(cache)
}

/// Returns whether the repository has just been made.
async fn snapshots(restic: &Restic, may_create: bool) -> anyhow::Result<(Vec<Snapshot>, bool)> {
    let tag = format!("--tag={}", tags::MARK);
    match restic
        .output(&["snapshots", "--no-lock", &tag], Tolerance::Slight)
        .await
    {
        Ok(output) => Ok((serde_json::from_slice(&output)?, false)),
        Err(error) if !matches!(error.downcast_ref(), Some(Failure::NoRepository(_))) => Err(error),
        Err(_) if may_create => restic
            .output(&["init"], Tolerance::Slight)
            .await
            .map(|_| (Vec::new(), true)),
        Err(_) => bail!(
            "the repository that was there is gone, or its bucket is missing. For an empty one, delete this BackupTarget and apply it again"
        ),
    }
}

pub async fn list(
    api: &Api,
    restic: &Restic,
    target: &str,
    own_clusters: &[String],
    may_create: bool,
) -> anyhow::Result<Synced> {
    let cache = load(api).await?;
    let (snapshots, is_new) = snapshots(restic, may_create).await?;
    let (changes, mut listing) = compare(&cache, target, own_clusters, &snapshots);
    let stored = cache
        .backups
        .all()
        .filter(|it| it.spec.to == target && it.stored().is_some());
    let mut versions: BTreeMap<Name, u64> = stored.map(|it| (it.meta.name.clone(), it.meta.version)).collect();
    for change in &changes {
        let applied = match (change, apply(api, &cache, target, change).await) {
            // A namespace's quota or policy must not keep the others from their backups. Its own volumes wait.
            (Change::Import(name, _), Err(error)) if error.downcast_ref().is_some_and(ApiError::is_refusal) => {
                eprintln!("Backup {name} was refused: {error}");
                listing.absent_namespaces.push(name.namespace().into());
                None
            }
            (_, other) => other?,
        };
        match (change, applied) {
            (Change::Import(name, _) | Change::SetMissing(name, _), Some(version)) => {
                _ = versions.insert(name.clone(), version)
            }
            (Change::Import(name, _) | Change::SetMissing(name, _) | Change::Delete(name), _) => {
                _ = versions.remove(name)
            }
        }
    }
    listing.absent_namespaces.sort();
    listing.absent_namespaces.dedup();
    listing.is_new = is_new;
    listing.latest = versions
        .into_iter()
        .max_by_key(|(_, version)| *version)
        .map(|(name, version)| (name.to_string(), version));
    Ok(Synced { listing, snapshots })
}

fn creation(name: &Name, target: &str, entry: &Entry) -> Write {
    let metadata = ObjectMeta {
        annotations: objects::map([(names::RESTIC_SNAPSHOT, &entry.stored.snapshot)]),
        ..Default::default()
    };
    let spec = BackupSpec {
        volumes: volumes_of(entry),
        to: target.into(),
        keep_for: entry.keep_for.clone(),
    };
    Write::create(Kind::Backup, name, BerthObject::new(metadata, spec))
}

/// Returns the Backup's version afterwards, if it is there.
async fn apply(api: &Api, before: &Cache, target: &str, change: &Change) -> anyhow::Result<Option<u64>> {
    let (Change::Import(name, _) | Change::SetMissing(name, _) | Change::Delete(name)) = change;
    let is_the_one = |it: &Backup| {
        before
            .backups
            .get(name)
            .is_some_and(|known| known.meta.uid == it.meta.uid)
    };
    for _ in 0..TRIES {
        let found = api
            .get(Kind::Backup, name)
            .await?
            .map(|it| Backup::parse(Kind::Backup, &it))
            .transpose()?;
        let write = match (change, &found) {
            (Change::Import(_, entry), None) => creation(name, target, entry),
            (Change::Import(_, entry), Some(it)) if it.spec.to == target && stands_for(it, entry) => {
                Write::patch_status(&it.meta, json!({"phase": BackupPhase::Done, "stored": entry.stored}))
            }
            (Change::SetMissing(_, missing), Some(it)) if is_the_one(it) => {
                Write::patch_status(&it.meta, json!({"missing": missing}))
            }
            (Change::Delete(_), Some(it)) if is_the_one(it) => Write::delete(&it.meta),
            (Change::Import(_, entry), Some(it))
                if it.stored().is_none_or(|it| it.snapshot != entry.stored.snapshot) =>
            {
                break;
            }
            _ => return Ok(found.map(|it| it.meta.version)),
        };
        match api.write(&write).await {
            Ok(_) if matches!(write, Write::Create { .. }) => {}
            Ok(written) => return Ok(matches!(write, Write::Patch { .. }).then(|| version_of(&written))),
            Err(error) if error.is_stale_view() => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("Backup {name} changed while it was being listed")
}
