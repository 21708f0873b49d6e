//! A backup's account of itself, in the tags of restic's snapshot. docs/disk-format.md describes them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::{BackedUpVolume, StoredBackup};
use crate::cache::Name;
use crate::domain::request;
use crate::types::{Replaced, RequestKind, Requester};

/// Each of Berth's snapshots has this tag, with the version of the others.
pub const MARK: &str = "berth=1";

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The Backup's. Its namespace is the snapshot's host.
    pub name: Name,
    pub uid: String,
    pub keep_for: Option<String>,
    pub stored: StoredBackup,
}

/// As `restic snapshots` prints it.
#[derive(Clone, Debug, Deserialize)]
pub struct Snapshot {
    pub id: String,
    /// Present if somebody has made it from another, as `restic rewrite` does.
    pub original: Option<String>,
    #[serde(default)]
    hostname: String,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    summary: Summary,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Summary {
    #[serde(default)]
    total_files_processed: i64,
}

/// restic splits a tag at its commas. No name in Kubernetes has one, or a space or an equals sign.
fn field(key: &str, value: impl ToString) -> String {
    format!("{key}={}", value.to_string().replace([',', ' ', '='], "_"))
}

impl Entry {
    /// Its snapshot also has the list of their origins.
    pub fn file_count(&self) -> i64 {
        self.stored.files().saturating_add(1)
    }

    pub fn tags(&self) -> Vec<String> {
        let stored = &self.stored;
        let mut tags = vec![
            MARK.to_owned(),
            field("name", self.name.name()),
            field("uid", &self.uid),
            field("cluster", &stored.cluster),
            field("namespace-uid", &stored.namespace_uid),
            field("taken-at", stored.taken_at),
            field("held", String::from(stored.held)),
        ];
        tags.extend(stored.scheduled_for.iter().map(|volume| field("scheduled-for", volume)));
        tags.extend(self.keep_for.iter().map(|delay| field("keep-for", delay)));
        for volume in &stored.volumes {
            let mut fields = vec![
                field("volume", &volume.name),
                field("size", String::from(volume.size)),
                field("lineage", &volume.lineage),
                field("generation", volume.generation),
                field("files", volume.files),
                field("bytes", volume.bytes),
            ];
            fields.extend(volume.block.then(|| field("block", true)));
            fields.extend(volume.shared.then(|| field("shared", true)));
            fields.extend(volume.backend.map(|backend| field("backend", format!("{backend:?}"))));
            fields.extend(volume.storage_class.iter().map(|class| field("class", class)));
            tags.push(fields.join(" "));
        }
        for Replaced { by, at, .. } in &stored.restores {
            tags.push([field("restore", &by.name), field("spec", &by.spec), field("at", at)].join(" "));
        }
        tags
    }
}

type Fields<'t> = BTreeMap<&'t str, &'t str>;

fn volume(fields: &Fields) -> Option<BackedUpVolume> {
    Some(BackedUpVolume {
        name: fields.get("volume")?.to_string(),
        size: fields.get("size")?.parse().ok()?,
        block: fields.contains_key("block"),
        shared: fields.contains_key("shared"),
        backend: fields.get("backend").and_then(|it| request::variant(it).ok()),
        storage_class: fields.get("class").map(|it| it.to_string()),
        lineage: fields.get("lineage")?.parse().ok()?,
        generation: fields.get("generation")?.parse().ok()?,
        files: fields.get("files")?.parse().ok()?,
        bytes: fields.get("bytes")?.parse().ok()?,
    })
}

fn restore(fields: &Fields) -> Option<Replaced> {
    let by = Requester {
        kind: RequestKind::Restore,
        name: fields.get("restore")?.to_string(),
        spec: fields.get("spec")?.to_string(),
    };
    Some(Replaced {
        by,
        at: fields.get("at")?.parse().ok()?,
        data: None,
    })
}

impl Snapshot {
    /// There is none for a snapshot that Berth did not make.
    pub fn entry(&self) -> Option<Entry> {
        let tags = self
            .tags
            .iter()
            .map(|tag| tag.split(' ').filter_map(|it| it.split_once('=')).collect());
        let all: Vec<Fields> = tags.collect();
        let get = |key: &str| {
            all.iter()
                .find_map(|fields| fields.get(key))
                .map(|value| value.to_string())
        };
        let volumes = all.iter().filter(|fields| fields.contains_key("volume"));
        self.tags.iter().find(|tag| *tag == MARK)?;
        Some(Entry {
            name: Name::new(&self.hostname, &get("name")?),
            uid: get("uid")?,
            keep_for: get("keep-for"),
            stored: StoredBackup {
                snapshot: self.id.clone(),
                taken_at: get("taken-at")?.parse().ok()?,
                cluster: get("cluster")?,
                namespace_uid: get("namespace-uid")?,
                scheduled_for: get("scheduled-for"),
                held: get("held")?.parse().ok()?,
                volumes: volumes.map(volume).collect::<Option<_>>()?,
                restores: all.iter().filter_map(restore).collect(),
            },
        })
    }

    /// restic saves a snapshot even if it could not read some files, and a Job may be killed before it can tell.
    pub fn has_all_files(&self, entry: &Entry) -> bool {
        self.summary.total_files_processed == entry.file_count()
    }
}
