//! The pieces of data that the words of a command stand for.

use anyhow::bail;

use crate::cache::{Cache, Kind, StoredVolume};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::types::VolumeId;

/// Which data a command is about.
#[derive(clap::Args)]
pub struct Selection {
    /// Names of volumes or claims, snapshot/NAME, or volumeIDs. Without any, all in the namespace that -n gives
    #[arg(value_name = "NAME|ID")]
    pub names: Vec<String>,
    /// All data in every namespace, or in the one that -n gives
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

impl Selection {
    /// The namespace that names are looked up in. Empty for every namespace.
    pub fn within<'s>(&self, connection: &'s Connection) -> &'s str {
        if self.all && connection.options.namespace.is_none() {
            ""
        } else {
            connection.within()
        }
    }

    /// The data that was asked for, whatever its phase. A name that matches nothing is an error.
    pub fn matching<'c>(&self, connection: &Connection, cache: &'c Cache) -> anyhow::Result<Vec<&'c StoredVolume>> {
        let (namespace, given) = (self.within(connection), &connection.options);
        let inside = |data: &&StoredVolume| namespace.is_empty() || data.attributes().owner.namespace == namespace;
        if self.names.is_empty() {
            if !self.all && !given.all_namespaces && given.namespace.is_none() {
                bail!("say which data: a NAME, a volumeID, -n NAMESPACE or --all");
            }
            return Ok(cache.stored_volumes.all().filter(inside).collect());
        }
        let mut found: Vec<&StoredVolume> = Vec::new();
        for name in &self.names {
            let (kind, bare) = subject::parse(
                name,
                &[Kind::BerthVolume, Kind::Pvc, Kind::Snapshot, Kind::StoredVolume],
            )?;
            let matches: Vec<&StoredVolume> = match bare.parse::<VolumeId>() {
                Ok(id) => cache
                    .stored_volumes
                    .get(id.as_str())
                    .into_iter()
                    .filter(|data| given.namespace.is_none() || inside(data))
                    .collect(),
                Err(_) => cache
                    .stored_volumes
                    .all()
                    .filter(inside)
                    .filter(|data| data.attributes().owner.name == bare)
                    .filter(|data| data.attributes().is_snapshot() == (kind == Some(Kind::Snapshot)))
                    .collect(),
            };
            if matches.is_empty() {
                let place = if namespace.is_empty() {
                    "any namespace".into()
                } else {
                    format!("namespace {namespace}")
                };
                // A user who goes through ReleasedVolumes sees one namespace.
                let flag = if cache.table(Kind::ReleasedVolume).is_loaded() {
                    ""
                } else {
                    " -A"
                };
                bail!("there is no data {name:?} in {place}; `berth volumes --released{flag}` lists what there is");
            }
            found.extend(matches);
        }
        found.sort_by_key(|data| &data.id);
        found.dedup_by_key(|data| &data.id);
        Ok(found)
    }
}

pub fn describe(data: &StoredVolume) -> String {
    format!(
        "{} ({}{}, {}, {:?}, on {})",
        data.id,
        if data.attributes().is_snapshot() {
            "snapshot "
        } else {
            ""
        },
        data.owner_name(),
        data.attributes().size,
        data.status.phase,
        data.status.node
    )
}
