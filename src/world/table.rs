//! The objects of one kind, with indexes. A table notes what was read from it, so that a decision is made again exactly
//! when something that it depended on changes.

use super::object::{Body, Meta, Object, Parsed, name_of, version_of};
use super::{Kind, Name};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

/// A way to look objects up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum By {
    Name,
    All,
    Namespace,
    Node,
    Store,
    Data,
    Claim,
    Reservation,
    /// A node's `key=value`, a Reservation's spread group, or a capacity's class.
    Label,
    Instance,
}

/// Stands for the answer to one look-up. A collision only causes a needless decision.
pub type Topic = u64;

pub fn topic(kind: Kind, by: By, key: &str) -> Topic {
    let mut hasher = DefaultHasher::new();
    (kind, by, key).hash(&mut hasher);
    hasher.finish()
}

pub struct Table<B> {
    kind: Kind,
    objects: BTreeMap<Name, Box<Object<B>>>,
    index: BTreeSet<(By, Name, Name)>,
    /// The version that the watch has reached.
    watched: u64,
    reads: RefCell<Option<Vec<Topic>>>,
}

impl<B: Body> Table<B> {
    pub fn new(kind: Kind) -> Self {
        Self { kind, objects: BTreeMap::new(), index: BTreeSet::new(), watched: 0, reads: RefCell::new(None) }
    }

    fn note(&self, by: By, key: &str) {
        if let Some(reads) = self.reads.borrow_mut().as_mut() {
            reads.push(topic(self.kind, by, key));
        }
    }

    pub fn get(&self, name: impl AsRef<str>) -> Option<&Object<B>> {
        self.note(By::Name, name.as_ref());
        self.objects.get(name.as_ref()).map(Box::as_ref)
    }

    /// The names under a key, without the cost of fetching each object.
    pub fn names_by(&self, by: By, key: &str) -> impl Iterator<Item = &Name> + use<'_, B> {
        self.note(by, key);
        let key = Name::of(key);
        let entries = self.index.range((by, key.clone(), Name::default())..);
        entries.take_while(move |entry| entry.0 == by && entry.1 == key).map(|entry| &entry.2)
    }

    pub fn by(&self, by: By, key: &str) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        self.names_by(by, key).filter_map(|name| self.objects.get(name).map(Box::as_ref))
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Object<B>> + use<'_, B> {
        self.note(By::Namespace, namespace);
        // '0' follows '/'.
        let range = Name::of(&format!("{namespace}/"))..Name::of(&format!("{namespace}0"));
        self.objects.range(range).map(|(_, object)| object.as_ref())
    }

    pub fn all(&self) -> impl Iterator<Item = &Object<B>> {
        self.note(By::All, "");
        self.objects.values().map(Box::as_ref)
    }

    fn topics(&self, name: &Name, keys: &[(By, Name)]) -> Vec<Topic> {
        let fixed = [(By::Name, name.as_str()), (By::Namespace, name.namespace()), (By::All, "")];
        let keys = keys.iter().map(|(by, key)| (*by, key.as_str()));
        fixed.into_iter().chain(keys).map(|(by, key)| topic(self.kind, by, key)).collect()
    }
}

/// What can be done to a table without knowing its kind. A change returns the topics that it touched.
pub trait AnyTable {
    fn meta(&self, name: &Name) -> Option<&Meta>;
    fn names(&self) -> Vec<Name>;
    fn put(&mut self, json: &Value) -> Parsed<Vec<Topic>>;
    fn remove(&mut self, name: &Name) -> Vec<Topic>;
    fn watched(&mut self) -> &mut u64;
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

    /// Takes in the answer to a write, so that the next decision sees it, unless the watch has already passed it.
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

    fn put(&mut self, json: &Value) -> Parsed<Vec<Topic>> {
        let mut meta = Meta::parse(self.kind, json);
        let body = B::parse(json, &mut meta)?;
        let object = Box::new(Object { meta, body });
        let name = object.meta.name.clone();
        if let Some(known) = self.objects.get_mut(&name) {
            known.meta.version = object.meta.version;
            if *known == object {
                return Ok(Vec::new());
            }
        }
        let mut topics = self.remove(&name);
        let keys = B::keys(&object);
        topics.extend(self.topics(&name, &keys));
        self.index.extend(keys.into_iter().map(|(by, key)| (by, key, name.clone())));
        self.objects.insert(name, object);
        Ok(topics)
    }

    fn remove(&mut self, name: &Name) -> Vec<Topic> {
        let Some(object) = self.objects.remove(name) else { return Vec::new() };
        let keys = B::keys(&object);
        let topics = self.topics(name, &keys);
        for (by, key) in keys {
            self.index.remove(&(by, key, name.clone()));
        }
        topics
    }

    fn watched(&mut self) -> &mut u64 {
        &mut self.watched
    }

    fn track(&self, reads: Option<Vec<Topic>>) -> Option<Vec<Topic>> {
        self.reads.replace(reads)
    }
}
