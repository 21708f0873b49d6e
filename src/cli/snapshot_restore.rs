//! The part of `berth restore` that makes a Snapshot again for data that has lost its own.

use super::restoration::{Restoration, manifest};
use crate::api::Phase;
use crate::cache::{By, Cache, Kind, Name, StoredVolume};
use crate::domain::resolution;
use crate::runtime::Plan;
use crate::types::{VolumeId, some_of};
use anyhow::bail;
use k8s_openapi::api::core::v1;

pub struct SnapshotRestoration {
    pub name: Name,
    pub ids: Vec<VolumeId>,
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
        Ok(Self { name, ids })
    }

    /// Takes the next step. Returns what there is still to wait for.
    pub fn advance(&self, cache: &Cache, plan: &mut Plan) -> anyhow::Result<Option<String>> {
        let (name, mut ownerless) = (&self.name, Vec::new());
        for id in &self.ids {
            match cache.stored_volumes.get(id.as_str()).filter(|data| data.exists()) {
                None => bail!("{id} was erased before it could be restored"),
                Some(data) if data.status.phase == Phase::Live && resolution::owner_of(cache, data).is_some() => {}
                Some(data) => ownerless.push(data),
            }
        }
        let Some(first) = ownerless.first() else {
            return Ok(None);
        };
        let wait = Ok(Some(format!("Snapshot {name}")));
        let Some(namespace) = cache.namespaces.get(name.namespace()) else {
            plan.create(Kind::Namespace, &Name::of(name.namespace()), v1::Namespace::default());
            return wait;
        };
        let mut are_marked = true;
        for data in &ownerless {
            are_marked &= !Restoration {
                id: data.id.clone(),
                name: name.clone(),
                displaces: None,
            }
            .mark(cache, data, &namespace.meta, plan);
        }
        if are_marked && cache.snapshots.get(name).is_none() {
            let (kind, object) = manifest(cache, first.attributes(), None);
            plan.create(kind, name, object);
        }
        wait
    }
}
