//! What a reconcile asks for.

use super::objects::{self, BerthObject};
use crate::api::{EventReason, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::{Cache, Key, Kind, Meta, Name, StoredVolume};
use crate::types::{Delay, Resources, StoreId, VolumeId};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// One call to the API server. All that change an existing object are compare-and-swaps.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create {
        kind: Kind,
        name: Name,
        object: Value,
    },
    Patch {
        kind: Kind,
        name: Name,
        version: u64,
        status: bool,
        patch: Value,
    },
    /// With a version, only if the object has not changed. `grace` takes the place of a pod's grace period.
    Delete {
        kind: Kind,
        name: Name,
        uid: String,
        version: Option<u64>,
        grace: Option<u32>,
    },
    Evict {
        name: Name,
        uid: String,
        grace: Option<u32>,
    },
    /// Reads past the cache, and stops the plan unless the object is at this version, or absent as believed.
    Confirm {
        kind: Kind,
        name: Name,
        version: Option<u64>,
    },
    /// Stores nothing, and stops the plan if admission would refuse this create or delete. A name that is taken and a quota
    /// of claims that is used up do not count, since the object that is there now may be the cause.
    DryRun(Box<Write>),
}

impl Write {
    pub fn dry_run(self) -> Self {
        Self::DryRun(Box::new(self))
    }

    pub fn target(&self) -> (Kind, &Name) {
        match self {
            Self::Evict { name, .. } => (Kind::Pod, name),
            Self::DryRun(write) => write.target(),
            Self::Create { kind, name, .. }
            | Self::Patch { kind, name, .. }
            | Self::Delete { kind, name, .. }
            | Self::Confirm { kind, name, .. } => (*kind, name),
        }
    }

    /// Makes a compare-and-swap expect the version that an earlier write of the same plan left.
    pub fn continue_from(&mut self, latest: u64) {
        match self {
            Self::Patch { version, .. }
            | Self::Delete {
                version: Some(version), ..
            }
            | Self::Confirm {
                version: Some(version), ..
            } => *version = latest,
            _ => {}
        }
    }

    pub fn create(kind: Kind, name: &Name, object: impl Serialize) -> Self {
        let mut object = json!(object);
        object["apiVersion"] = json!(kind.api_version());
        object["kind"] = json!(kind.name());
        object["metadata"]["name"] = json!(name.name());
        if !name.namespace().is_empty() {
            object["metadata"]["namespace"] = json!(name.namespace());
        }
        Self::Create {
            kind,
            name: name.clone(),
            object,
        }
    }

    pub fn patch(meta: &Meta, patch: Value) -> Self {
        Self::Patch {
            kind: meta.kind,
            name: meta.name.clone(),
            version: meta.version,
            status: false,
            patch,
        }
    }

    pub fn patch_status(meta: &Meta, status: Value) -> Self {
        let patch = json!({"status": status});
        Self::Patch {
            kind: meta.kind,
            name: meta.name.clone(),
            version: meta.version,
            status: true,
            patch,
        }
    }

    pub fn delete(meta: &Meta) -> Self {
        Self::Delete {
            kind: meta.kind,
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            version: Some(meta.version),
            grace: None,
        }
    }

    pub fn evict(pod: &Meta) -> Self {
        Self::evict_within(pod, None)
    }

    pub fn evict_within(pod: &Meta, grace: Option<u32>) -> Self {
        Self::Evict {
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            grace,
        }
    }

    pub fn delete_at_once(meta: &Meta) -> Self {
        Self::delete_within(meta, 0)
    }

    pub fn delete_within(meta: &Meta, grace: u32) -> Self {
        Self::Delete {
            kind: meta.kind,
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            version: None,
            grace: Some(grace),
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub now: Timestamp,
    /// Run in order, up to the first that fails.
    pub steps: Vec<Write>,
    /// Run after the steps, even if the API server refused one, so that the refusal can be told.
    pub reports: Vec<Write>,
    /// When to decide again, if nothing changes before.
    pub requeue_at: Option<Timestamp>,
    /// It has left out a write that can wait.
    pub debounced: bool,
    /// Since when this reconcile has been doing so.
    pub debounced_since: Timestamp,
    /// The namespace, nodes and stores whose room it gives away. No two plans with one in common run at once.
    pub pools: Vec<Key>,
    /// Room on a node that the guard must count as taken while the plan runs.
    pub assumed: Option<(String, Resources)>,
}

impl Plan {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            debounced_since: now,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.reports.is_empty()
    }

    /// Whether the time has come. If it is still to come, the reconcile runs again then.
    pub fn due(&mut self, time: Option<Timestamp>) -> bool {
        let Some(time) = time else { return false };
        if time > self.now {
            self.requeue_at = Some(self.requeue_at.map_or(time, |requeue_at| requeue_at.min(time)));
        }
        time <= self.now
    }

    /// Whether the cache has no gap. What cannot be undone waits for that, and asks again in a moment.
    pub fn sees_everything(&mut self, cache: &Cache) -> bool {
        cache.gaps.is_empty() || self.due(Delay::Seconds(1).after(self.now))
    }

    /// Notes that it gives room to `owner`. The namespace stands for all that its objects share: quota, Reservations,
    /// slots, spread groups, and the volumes of one pod.
    pub fn allocate(&mut self, owner: &Meta, store: Option<&StoreId>) {
        self.pools.push((Kind::Namespace, Name::of(owner.name.namespace())));
        self.pools
            .extend(store.map(|store| (Kind::Store, Name::of(store.as_str()))));
    }

    pub fn assume(&mut self, node: &Name, requests: Resources) {
        self.pools.push((Kind::Node, node.clone()));
        self.assumed = Some((node.to_string(), requests));
    }

    pub fn create(&mut self, kind: Kind, name: &Name, object: impl Serialize) {
        self.steps.push(Write::create(kind, name, object));
    }

    pub fn patch(&mut self, meta: &Meta, patch: Value) {
        self.steps.push(Write::patch(meta, patch));
    }

    pub fn annotate(&mut self, meta: &Meta, key: &str, value: Option<&str>) {
        if meta.annotation(key) != value {
            self.patch(meta, json!({"metadata": {"annotations": {key: value}}}));
        }
    }

    pub fn delete(&mut self, meta: &Meta) {
        if meta.deleted.is_none() {
            self.steps.push(Write::delete(meta));
        }
    }

    /// Removes a pod. Its Event follows at once, so that it is sent even if a later step fails.
    pub fn evict(&mut self, write: Write, pod: &Meta, reason: EventReason, message: &str) {
        self.steps.push(write);
        self.steps.push(self.new_event(pod, reason, message));
    }

    pub fn confirm(&mut self, cache: &Cache, kind: Kind, name: &Name) {
        let version = cache.table(kind).meta(name).map(|meta| meta.version);
        self.steps.push(Write::Confirm {
            kind,
            name: name.clone(),
            version,
        });
    }

    /// A CRD's deletion shows first as the deletion of its objects, which must not be taken for the users' wish.
    pub fn confirm_installation(&mut self, cache: &Cache) {
        for crd in [names::VOLUME_CRD, names::STORED_VOLUME_CRD] {
            self.confirm(cache, Kind::Crd, &Name::of(crd));
        }
    }

    pub fn add_finalizer(&mut self, meta: &Meta) {
        let finalizers: Vec<&str> = meta
            .finalizers
            .iter()
            .map(String::as_str)
            .chain([names::FINALIZER])
            .collect();
        let write = Write::patch(meta, json!({"metadata": {"finalizers": finalizers}}));
        if !meta.has_finalizer() && !self.steps.contains(&write) {
            self.steps.push(write);
        }
    }

    pub fn drop_finalizer(&mut self, meta: &Meta, finalizer: &str) {
        let rest: Vec<&String> = meta.finalizers.iter().filter(|other| *other != finalizer).collect();
        if rest.len() < meta.finalizers.len() {
            self.patch(meta, json!({"metadata": {"finalizers": rest}}));
        }
    }

    /// Edits a StoredVolume, and writes one of an earlier release in today's form. Returns whether that changed it.
    pub fn edit(
        &mut self,
        data: &StoredVolume,
        change: impl FnOnce(&mut StoredVolumeSpec, &mut StoredVolumeStatus),
    ) -> bool {
        let (mut spec, mut status) = (data.spec.clone(), data.status.clone());
        change(&mut spec, &mut status);
        let changed = spec != data.spec || status != data.status || data.former.is_some();
        if changed {
            let old = match &data.former {
                Some(former) => Value::clone(former),
                None => json!({"spec": data.spec, "status": data.status}),
            };
            self.patch(&data.meta, difference(&old, &json!({"spec": spec, "status": status})));
        }
        changed
    }

    pub fn create_stored_volume(&mut self, id: &VolumeId, spec: &StoredVolumeSpec, status: &StoredVolumeStatus) {
        let metadata = objects::labelled(names::STORE, spec.attributes.store.as_str());
        let object = BerthObject {
            metadata,
            spec,
            status: Some(status),
        };
        self.create(Kind::StoredVolume, &Name::of(id.as_str()), object);
    }
}

/// The JSON merge patch that turns one value into another.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let mut patch: Map<String, Value> = old
        .keys()
        .filter(|key| !new.contains_key(*key))
        .map(|key| (key.clone(), Value::Null))
        .collect();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        patch.insert(key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value));
    }
    patch.into()
}
