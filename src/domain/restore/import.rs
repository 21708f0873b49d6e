//! A Restore of a directory on a node, most often in place of another driver's claim.

use serde_json::Value;

use super::{Planner, Present, Target, requester};
use crate::api::{Feature, Fill, ImportSource, Reason, ReplacedVolume, StoredVolumeSpec, names};
use crate::cache::{By, Cache, Class, Name, PodPhase, Pvc, Store, StoredVolume};
use crate::domain::data::lifecycle::Ownership;
use crate::domain::data::{attributes, lifecycle};
use crate::domain::ledger::StorageLedger;
use crate::domain::{replacements, request, resolution, room, store};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, Incoming, Owner, OwnerKind, Role, StoreId, VolumeAttributes, some_of};

pub struct Destination<'c> {
    pub class: &'c Class,
    pub store: &'c Store,
    pub backend: Backend,
    pub automatic_backend: bool,
}

fn invalid(why: String) -> ReadyCondition {
    Reason::InvalidSpec.because(why)
}

pub fn destination<'c>(cache: &'c Cache, source: &ImportSource) -> Result<Destination<'c>, ReadyCondition> {
    let name = match source.storage_class.as_str() {
        "" => names::STORAGE_CLASS,
        named => named,
    };
    let class = cache.classes.get(name).filter(|class| class.ours);
    let class = class.ok_or_else(|| invalid(format!("there is no Berth StorageClass {name:?}")))?;
    let named = request::named_backend(class)?;
    let backend = named.unwrap_or_default();
    if backend.capabilities().own_filesystem {
        return Err(invalid(format!(
            "StorageClass {name} makes images, and an import is a Directory or a Quota"
        )));
    }
    let store_class = class.parameters.get("storeClass").unwrap_or("");
    let is_meant = |store: &&Store| {
        let is_named = source.store.is_empty() || source.store == store.id.as_str();
        let is_of_class = store_class.is_empty() || store.status.class == store_class;
        is_named && is_of_class && store::open(cache, store).is_ok()
    };
    let stores = store::serving(store::on_node(cache, &source.node).filter(is_meant), backend)?;
    let best = stores
        .into_iter()
        .max_by_key(|store| StorageLedger::of(cache, store).free(store));
    let store = best.ok_or_else(|| {
        let node = &source.node;
        Reason::NoMatchingNode.because(format!(
            "node {node} has no open store for this; `kubectl get stores` lists them"
        ))
    })?;
    let automatic_backend = named.is_none() && cache.settings.hard_limits;
    Ok(Destination {
        class,
        store,
        backend: if automatic_backend {
            store::automatic_backend(store)
        } else {
            backend
        },
        automatic_backend,
    })
}

/// Whether a claim can make way for an import. Berth cannot keep a pod off another driver's claim, so it waits for that.
pub fn can_replace(cache: &Cache, name: &Name) -> Result<(), ReadyCondition> {
    let short = name.name();
    if cache.volumes.get(name).is_some() || !matches!(Present::of(cache, name), Ok(Present::Nothing)) {
        return Err(invalid(format!("{short} is a Berth volume or claim already")));
    }
    let Some(claim) = request::foreign_claim(cache, name) else {
        return Ok(());
    };
    if claim.block {
        return Err(invalid(format!(
            "{short} is a block device, and only directories can be imported"
        )));
    }
    let pods = cache
        .pods
        .by(By::Claim, name.as_str())
        .filter(|pod| pod.phase != PodPhase::Finished);
    match some_of(pods.map(|pod| pod.meta.name.name())) {
        none if none.is_empty() => Ok(()),
        pods => Err(Reason::InUse.because(format!(
            "these pods use {short}; scale their workload to zero first: {pods}"
        ))),
    }
}

/// Another driver's claim that has the name of data which nobody released, as when a backup of etcd is from before its
/// import.
pub fn outdated_claim<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Pvc> {
    if *data.role() != Role::Volume || data.is_released() || resolution::is_foreign(cache, data) {
        return None;
    }
    request::foreign_claim(cache, &data.owner_name())
}

/// Data that an import took, and that no claim has. The directory may be gone, and this the only copy.
pub fn check_no_earlier(cache: &Cache, name: &Name) -> Result<(), ReadyCondition> {
    let mut named = cache.stored_volumes.by(By::Claim, name.as_str());
    let is_left = |data| lifecycle::ownership(data) == Ownership::Imported || outdated_claim(cache, data).is_some();
    match named.find(|data| data.is_whole() && is_left(*data)) {
        Some(data) => Err(Reason::Ambiguous.because(format!(
            "an earlier import left {0}. To use that, delete the old claim and run `berth restore {0}`; to import \
             anew, run `berth purge {0}`",
            data.id
        ))),
        None => Ok(()),
    }
}

/// Those of new data for a name, which has what another driver's claim of that name has, if there is one.
pub fn attributes(
    cache: &Cache,
    name: &Name,
    class: &Class,
    store: &StoreId,
    size: Bytes,
) -> Result<VolumeAttributes, ReadyCondition> {
    let (claim, namespace) = (cache.claims.get(name), cache.namespaces.get(name.namespace()));
    let Some((namespace, installation)) = namespace.zip(cache.installation()) else {
        return Err(Reason::Provisioning.because("its namespace is not known yet"));
    };
    let owner = Owner {
        kind: OwnerKind::PersistentVolumeClaim,
        namespace: name.namespace().into(),
        namespace_uid: namespace.meta.uid.as_str().into(),
        name: name.name().into(),
        uid: String::new(),
        labels: claim.map(|it| attributes::lasting_labels(&it.meta)).unwrap_or_default(),
        annotations: claim
            .map(|it| attributes::lasting_annotations(&it.meta))
            .unwrap_or_default(),
        storage_class: Some(class.meta.name.to_string()),
        access_modes: claim.map_or_else(|| vec!["ReadWriteOnce".into()], |it| it.access_modes.to_vec()),
    };
    Ok(VolumeAttributes {
        shared: claim.is_some_and(|claim| claim.is_shared()),
        ..VolumeAttributes::new(store, owner, size, installation)
    })
}

impl Planner<'_> {
    pub(super) fn import(&self, source: &ImportSource) -> Result<Target, ReadyCondition> {
        let cache = self.cache;
        let name = self.name.sibling(self.spec.volumes.first().map_or("", String::as_str));
        replacements::is_free(cache, &name, None)?;
        can_replace(cache, &name)?;
        check_no_earlier(cache, &name)?;
        let (claim, to) = (cache.claims.get(&name), destination(cache, source)?);
        store::supports(to.store, Feature::Replace)?;
        let size = match &source.size {
            Value::Null => claim.map(|claim| claim.size),
            given => Bytes::try_from(given.clone()).ok(),
        };
        let size = size.filter(|size| *size > Bytes::ZERO);
        let size =
            size.ok_or_else(|| invalid("spec.from.directory.size: it must be a quantity, such as 20Gi".into()))?;
        room::fit_free(cache, to.store, size)?;

        let attributes = VolumeAttributes {
            role: Role::Incoming(Incoming {
                by: requester(self.name, self.spec),
                replaces: None,
            }),
            backend: to.backend,
            automatic_backend: to.automatic_backend,
            created_at: Some(self.now),
            ..attributes(cache, &name, to.class, &to.store.id, size)?
        };
        let volume = ReplacedVolume {
            name: name.name().into(),
            from: None,
            to: self.new_id(name.name()),
            store: to.store.id.clone(),
        };
        let new = Some(StoredVolumeSpec::new(attributes, Fill::Import(source.path.clone())));
        Ok(Target { volume, new })
    }
}
