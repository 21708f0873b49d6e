//! The part of `berth restore` that makes a Snapshot again for data that has lost its own.

use crate::api::{SnapshotSpec, names};
use crate::cache::{By, Cache, Kind, Name, Snapshot, StoredVolume};
use crate::cli::cluster::change::converge;
use crate::cli::cluster::connection::Connection;
use crate::domain::data::snapshots;
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, Scope};
use crate::types::{VolumeId, some_of};
use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

pub struct SnapshotRestoration {
    pub name: Name,
    pub ids: Vec<VolumeId>,
    /// It tells the snapshot, whose data may have moved and got other IDs by the time that it is Ready.
    taken_at: Option<Timestamp>,
    object: Value,
}

impl SnapshotRestoration {
    /// `asked` are some pieces of data of one name. It takes them with the rest of their instant.
    pub fn choose(cache: &Cache, asked: &[&StoredVolume]) -> Result<Self, String> {
        let Some(first) = asked.first() else {
            return Err("it has no data".into());
        };
        let (name, made) = (first.owner_name(), first.attributes().created_at);
        if asked.iter().any(|data| data.attributes().created_at != made) {
            let ids = some_of(asked.iter().map(|data| &data.id));
            return Err(format!(
                "several snapshots have had this name; give the ID of one: {ids}"
            ));
        }
        if cache
            .snapshots
            .get(&name)
            .is_some_and(|it| it.status.taken_at.is_some() && it.meta.uid != first.attributes().owner.uid)
        {
            return Err("another Snapshot has its name; delete that first".into());
        }
        let named = cache.stored_volumes.by(By::Snapshot, name.as_str());
        let ids = named
            .filter(|data| data.exists() && data.attributes().created_at == made)
            .map(|data| data.id.clone())
            .collect();
        // The old copy of one that has moved has a shorter delay.
        let attributes = snapshots::successor(cache, first).unwrap_or(first).attributes();
        let metadata = ObjectMeta {
            labels: Some(attributes.owner.labels.clone().into()),
            annotations: Some(attributes.owner.annotations.clone().into()),
            ..Default::default()
        };
        let volumes = attributes
            .origin()
            .map(|origin| origin.volumes.clone())
            .unwrap_or_default();
        let spec = SnapshotSpec {
            keep_for: attributes.keep_for.to_string(),
            ..SnapshotSpec::of(volumes)
        };
        let object = json!(BerthObject::new(metadata, spec));
        let taken_at = first.taken().map(|taken| taken.at);
        Ok(Self {
            name,
            ids,
            taken_at,
            object,
        })
    }

    /// Makes a Snapshot whose annotation names the data, and waits until it has that.
    pub async fn run(&self, connection: &Connection) -> anyhow::Result<()> {
        let name = &self.name;
        let note = self.ids.iter().map(VolumeId::as_str).collect::<Vec<_>>().join(",");
        let has_it = |found: &Snapshot| {
            let is_of_its_instant = self.taken_at.is_some() && found.status.taken_at == self.taken_at;
            is_of_its_instant || found.status.volumes.iter().any(|it| self.ids.contains(&it.volume_id))
        };
        let step = |cache: &Cache, plan: &mut Plan| match cache.snapshots.get(name) {
            Some(found) if found.meta.deleted.is_some() => Ok(Some(format!("the deletion of Snapshot {name} to end"))),
            Some(found) if has_it(found) => Ok(None),
            Some(found) => {
                ensure!(
                    found.status.taken_at.is_none(),
                    "another Snapshot has taken the name {name} meanwhile"
                );
                plan.annotate(&found.meta, names::DATA, Some(&note));
                Ok(Some(format!("Snapshot {name} ({})", found.message())))
            }
            None => {
                let mut object = self.object.clone();
                object["metadata"]["annotations"][names::DATA] = json!(note);
                plan.create(Kind::Snapshot, name, object);
                Ok(Some(format!("Snapshot {name} to be made")))
            }
        };
        converge(
            connection,
            async || connection.cache(&[Scope::one(Kind::Snapshot, name)]).await,
            step,
        )
        .await
    }
}
