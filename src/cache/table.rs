//! The objects of one kind, with indexes. A table notes what was read from it, so that a reconcile runs again exactly
//! when something that it depended on changes.

use super::object::{Body, Object, Parsed, name_of, version_of};
use super::{Kind, Meta, Name};
use compact_str::CompactString;
use serde_json::Value;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

/// A way to look objects up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum By {
    Name,
    All,
    Namespace,
    Node,
    Store,
    StoredVolume,
    Claim,
    Reservation,
    /// The Snapshot that data belongs to, or belonged to.
    Snapshot,
    /// A node's `key=value`, a Reservation's spread group, or a capacity's class.
    Label,
    Instance,
    /// The UID of what controls a Reservation.
    Owner,
    /// The node that a waiting pod is nominated to.
    Nominated,
    /// Under the empty key: the pods with no Reservation that the scheduler has turned down, and that can preempt.
    Preempting,
    /// Under the empty key: the Reservations that lend.
    Lending,
    /// A pod that has a loan from a Reservation.
    Borrower,
    /// The data that a view's PV shows.
    View,
    /// The namespace of data that has no owner, or is about to lose it.
    Unowned,
    /// The name of what a volume or claim is to start as a copy of, until it has its data.
    Source,
    /// The first data of a volume that has other data now.
    Lineage,
    /// The data that has superseded some data, or another driver's PV.
    Successor,
    /// The claim that a standby is for.
    Standby,
    /// Under the empty key: the standbys whose primaries are silent.
    Silent,
    /// Under the empty key: the replicas of Berth's controller.
    Controller,
    /// The data that a snapshot is of.
    Origin,
    /// The ID that a snapshot had before it moved.
    TakenAs,
    /// The UID of a claim that waits for a volume populator.
    Populating,
    /// Under the empty key: the pods whose anti-affinity reaches into other namespaces.
    Avoiding,
    /// The BackupTarget that a Job writes a backup to.
    Target,
    /// Under the empty key: the Backups that have their turn. Under a BackupTarget: the Jobs of its rehearsals.
    Running,
    /// The BackupTarget of a Backup that has expired.
    Expired,
    /// The Job that runs restic in a pod.
    Job,
}

/// Stands for the answer to one look-up. A collision only causes a needless reconcile.
pub type Topic = u32;

pub fn topic(kind: Kind, by: By, key: &str) -> Topic {
    let mut hasher = DefaultHasher::new();
    (kind, by, key).hash(&mut hasher);
    hasher.finish() as Topic
}

pub struct Table<B> {
    kind: Kind,
    objects: BTreeMap<Name, Arc<Object<B>>>,
    /// The objects under each key, in the order of their names.
    index: BTreeMap<(By, CompactString), Vec<Arc<Object<B>>>>,
    /// The version that the watch has reached.
    watched: u64,
    reads: RefCell<Option<Vec<Topic>>>,
    /// Whether it has been listed, and followed without a break since. If not, an absent object may well exist.
    loaded: bool,
    read_while_unloaded: Cell<bool>,
}

impl<B: Body> Table<B> {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            objects: BTreeMap::new(),
            index: BTreeMap::new(),
            watched: 0,
            reads: RefCell::new(None),
            loaded: false,
            read_while_unloaded: Cell::new(false),
        }
    }

    fn note(&self, by: By, key: &str) {
        if !self.loaded {
            self.read_while_unloaded.set(true);
        }
        if let Some(reads) = self.reads.borrow_mut().as_mut() {
            reads.push(topic(self.kind, by, key));
        }
    }

    pub fn get(&self, name: impl AsRef<str>) -> Option<&Object<B>> {
        self.note(By::Name, name.as_ref());
        self.objects.get(name.as_ref()).map(Arc::as_ref)
    }

    fn under(&self, by: By, key: &str) -> &[Arc<Object<B>>] {
        self.note(by, key);
        self.index.get(&(by, key.into())).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, by: By, key: &str) -> usize {
        self.under(by, key).len()
    }

    pub fn by(&self, by: By, key: &str) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        self.under(by, key).iter().map(Arc::as_ref)
    }

    /// The same objects, but from `start` on and round to it again.
    pub fn around(&self, by: By, key: &str, start: usize) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        let all = self.under(by, key);
        let (before, after) = all.split_at(start.checked_rem(all.len()).unwrap_or(0));
        after.iter().chain(before).map(Arc::as_ref)
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        self.note(By::Namespace, namespace);
        // '0' follows '/'.
        let range = Name::of(&format!("{namespace}/"))..Name::of(&format!("{namespace}0"));
        self.objects.range(range).map(|(_, object)| object.as_ref())
    }

    pub fn all(&self) -> impl Iterator<Item = &Object<B>> {
        self.note(By::All, "");
        self.objects.values().map(Arc::as_ref)
    }

    /// The objects whose names come after this one.
    pub fn after(&self, name: &Name) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        self.note(By::All, "");
        let range = self.objects.range::<Name, _>((Bound::Excluded(name), Bound::Unbounded));
        range.map(|(_, object)| object.as_ref())
    }

    fn topics(&self, name: &Name, keys: &[(By, Name)]) -> Vec<Topic> {
        let fixed = [
            (By::Name, name.as_str()),
            (By::Namespace, name.namespace()),
            (By::All, ""),
        ];
        let keys = keys.iter().map(|(by, key)| (*by, key.as_str()));
        fixed
            .into_iter()
            .chain(keys)
            .map(|(by, key)| topic(self.kind, by, key))
            .collect()
    }
}

/// What can be done to a table without knowing its kind. A change returns the topics that it touched.
pub trait AnyTable {
    fn meta(&self, name: &Name) -> Option<&Meta>;
    fn names(&self) -> Vec<Name>;
    fn size(&self) -> usize;
    fn put(&mut self, json: &Value) -> Parsed<Vec<Topic>>;
    fn remove(&mut self, name: &Name) -> Vec<Topic>;
    /// A list comes in the order of its names, which leaves the nodes of a tree half empty.
    fn compact(&mut self);
    fn watched(&mut self) -> &mut u64;
    fn is_loaded(&self) -> bool;
    fn set_loaded(&mut self, loaded: bool);
    /// Whether it was read while it was not loaded, since this was last asked.
    fn take_unloaded_read(&self) -> bool;
    /// Starts or stops noting reads, and returns those noted so far.
    fn track(&self, reads: Option<Vec<Topic>>) -> Option<Vec<Topic>>;

    /// Takes in a watch event, unless a write of our own has already shown something newer.
    fn observe(&mut self, json: &Value, gone: bool) -> Parsed<Vec<Topic>> {
        let (name, version) = (name_of(json), version_of(json));
        *self.watched() = version;
        match self.meta(&name) {
            Some(known) if known.version > version => Ok(Vec::new()),
            _ if gone => Ok(self.remove(&name)),
            _ => self.put(json),
        }
    }

    /// Takes in the answer to a write, so that the next reconcile sees it, unless the watch has already passed it.
    fn learn(&mut self, json: &Value) -> Parsed<Vec<Topic>> {
        let version = version_of(json);
        let newer = version > *self.watched() && self.meta(&name_of(json)).is_none_or(|known| known.version < version);
        if newer { self.put(json) } else { Ok(Vec::new()) }
    }
}

impl<B: Body> AnyTable for Table<B> {
    fn meta(&self, name: &Name) -> Option<&Meta> {
        self.get(name).map(|object| &object.meta)
    }

    fn names(&self) -> Vec<Name> {
        self.objects.keys().cloned().collect()
    }

    fn size(&self) -> usize {
        self.objects.len()
    }

    fn put(&mut self, json: &Value) -> Parsed<Vec<Topic>> {
        let mut object = Object::<B>::parse(self.kind, json)?;
        if let Some((name, _)) = self.objects.get_key_value(&object.meta.name) {
            // The queue has this copy of the text.
            object.meta.name = name.clone();
        }
        let (name, version) = (object.meta.name.clone(), object.meta.version);
        let is_news = self.objects.get(&name).is_none_or(|known| {
            object.meta.version = known.meta.version;
            **known != object
        });
        object.meta.version = version;
        let (mut topics, keys, object) = (self.remove(&name), B::keys(&object), Arc::new(object));
        topics.extend(self.topics(&name, &keys));
        for (by, key) in keys {
            // Most keys never have a second object.
            let listed = self
                .index
                .entry((by, key.as_str().into()))
                .or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = listed.binary_search_by(|other| other.meta.name.cmp(&name)) {
                listed.insert(at, object.clone());
            }
        }
        self.objects.insert(name, object);
        Ok(if is_news { topics } else { Vec::new() })
    }

    fn remove(&mut self, name: &Name) -> Vec<Topic> {
        let Some(object) = self.objects.remove(name) else {
            return Vec::new();
        };
        let keys = B::keys(&object);
        let topics = self.topics(name, &keys);
        for (by, key) in keys {
            let Entry::Occupied(mut listed) = self.index.entry((by, key.as_str().into())) else {
                continue;
            };
            if let Ok(at) = listed.get().binary_search_by(|other| other.meta.name.cmp(name)) {
                listed.get_mut().remove(at);
            }
            if listed.get().is_empty() {
                listed.remove();
            }
        }
        topics
    }

    fn compact(&mut self) {
        self.objects = std::mem::take(&mut self.objects).into_iter().collect();
        self.index = std::mem::take(&mut self.index).into_iter().collect();
        self.index.values_mut().for_each(Vec::shrink_to_fit);
    }

    fn watched(&mut self) -> &mut u64 {
        &mut self.watched
    }

    fn is_loaded(&self) -> bool {
        self.loaded
    }

    fn set_loaded(&mut self, loaded: bool) {
        self.loaded = loaded;
    }

    fn take_unloaded_read(&self) -> bool {
        self.read_while_unloaded.take()
    }

    fn track(&self, reads: Option<Vec<Topic>>) -> Option<Vec<Topic>> {
        self.reads.replace(reads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::pod::PodBody;
    use serde_json::json;

    fn pod(name: &str, node: &str, version: u64) -> Value {
        json!({"metadata": {"namespace": "ns", "name": name, "resourceVersion": version.to_string()}, "spec": {"nodeName": node}})
    }

    #[test]
    fn a_change_touches_only_the_keys_that_it_is_under_and_a_new_version_alone_touches_none() {
        let mut pods = Table::<PodBody>::new(Kind::Pod);
        for object in [
            pod("c", "one", 1),
            pod("a", "one", 2),
            pod("b", "two", 3),
            pod("d", "three", 4),
        ] {
            pods.put(&object).unwrap();
        }
        let topics = pods.put(&pod("b", "one", 5)).unwrap();
        assert_eq!(
            ["one", "two", "three"].map(|node| topics.contains(&topic(Kind::Pod, By::Node, node))),
            [true, true, false]
        );
        assert!(pods.put(&pod("a", "one", 6)).unwrap().is_empty());
        let versions: Vec<u64> = pods.around(By::Node, "one", 4).map(|pod| pod.meta.version).collect();
        assert_eq!(versions, [5, 1, 6]);
        pods.remove(&Name::of("ns/d"));
        assert_eq!(pods.index.len(), 1);
    }
}
