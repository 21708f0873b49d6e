//! An API object cut down to what reconcilers need.

use super::shared::Shared;
use super::{By, Key, Kind, Name};
use crate::api::names;
use crate::types::Labels;
use crate::types::labels::Pairs;
use compact_str::CompactString;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;

/// A whole copy of the object, which nothing here reads.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Parsed<T> = Result<T, serde_json::Error>;

/// The part of an object that depends on its kind.
pub trait Body: PartialEq + Sized {
    /// May drop from `meta` what no reconcile reads.
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self>;

    /// The keys that it can be looked up by, besides its name.
    fn keys(_: &Object<Self>) -> Vec<(By, Name)> {
        Vec::new()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object<B> {
    pub meta: Meta,
    pub body: B,
}

impl<B: Body> Object<B> {
    pub fn parse(kind: Kind, json: &Value) -> Parsed<Self> {
        let mut meta = Meta::parse(kind, json);
        let body = B::parse(json, &mut meta)?;
        // The replicas of a workload have the same labels, and all that Kubernetes has bound the same annotations.
        static PAIRS: Shared<Pairs> = Shared::new();
        for Labels(pairs) in [&mut meta.labels, &mut meta.annotations] {
            if !pairs.is_empty() {
                *pairs = PAIRS.share(pairs.clone());
            }
        }
        Ok(Self { meta, body })
    }
}

impl<B> std::ops::Deref for Object<B> {
    type Target = B;
    fn deref(&self) -> &B {
        &self.body
    }
}

/// The body of a kind whose spec and status are kept whole.
#[derive(Clone, Debug, PartialEq)]
pub struct SpecAndStatus<Spec, Status> {
    pub spec: Spec,
    pub status: Status,
}

impl<Spec, Status: DeserializeOwned + Default> SpecAndStatus<Spec, Status> {
    /// A status that cannot be read counts as empty.
    pub(super) fn with_spec(spec: Spec, json: &Value) -> Self {
        let status = typed(&json["status"]).unwrap_or_default();
        Self { spec, status }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub kind: Kind,
    pub name: Name,
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub created: Timestamp,
    /// Boxed, since few have one.
    pub deleted: Option<Box<Timestamp>>,
    /// A thin pointer. Eight bytes more would put every pod in the allocator's next size.
    pub finalizers: Arc<Vec<String>>,
    pub labels: Labels,
    pub annotations: Labels,
    pub controller: Option<Arc<ControllerRef>>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ControllerRef {
    pub kind: CompactString,
    pub name: CompactString,
    pub uid: String,
}

impl Meta {
    pub fn parse(kind: Kind, json: &Value) -> Self {
        static CONTROLLERS: Shared<ControllerRef> = Shared::new();
        let meta = &json["metadata"];
        let controller = items(&meta["ownerReferences"])
            .iter()
            .find(|owner| owner["controller"] == true);
        Self {
            kind,
            name: name_of(json),
            uid: text(&meta["uid"]),
            version: version_of(json),
            generation: meta["generation"].as_i64().unwrap_or(0),
            created: time(&meta["creationTimestamp"]).unwrap_or_default(),
            deleted: time(&meta["deletionTimestamp"]).map(Box::new),
            finalizers: shared_texts(&meta["finalizers"]),
            labels: labels(&meta["labels"]),
            annotations: labels(&meta["annotations"]).only(|key| key != LAST_APPLIED),
            controller: controller.map(|owner| {
                CONTROLLERS.share(ControllerRef {
                    kind: text(&owner["kind"]).as_str().into(),
                    name: text(&owner["name"]).as_str().into(),
                    uid: text(&owner["uid"]),
                })
            }),
        }
    }

    pub fn key(&self) -> Key {
        (self.kind, self.name.clone())
    }

    pub fn deleted_at(&self) -> Option<Timestamp> {
        self.deleted.as_deref().copied()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)
    }

    /// The reason and the message of a pod or claim that waits.
    pub fn waiting(&self) -> Option<(&str, &str)> {
        self.annotation(names::WAITING)?.split_once(": ")
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == names::FINALIZER)
    }

    /// Other tools' annotations can be large, and change often.
    pub fn keep_own_annotations(&mut self) {
        self.annotations = self.annotations.only(|key| key.starts_with(names::PREFIX));
    }
}

pub fn name_of(json: &Value) -> Name {
    name_in(&json["metadata"])
}

/// The name in an object's metadata, or in a reference to it.
pub fn name_in(json: &Value) -> Name {
    let part = |field: &str| json[field].as_str().unwrap_or("");
    Name::new(part("namespace"), part("name"))
}

pub fn version_of(json: &Value) -> u64 {
    json["metadata"]["resourceVersion"]
        .as_str()
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}

pub fn text(json: &Value) -> String {
    json.as_str().unwrap_or("").to_owned()
}

pub fn nonempty(json: &Value) -> Option<String> {
    json.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(json: &Value) -> Vec<String> {
    items(json).iter().map(text).collect()
}

/// For a list that most objects of a kind have in common.
pub fn shared_texts(json: &Value) -> Arc<Vec<String>> {
    static LISTS: Shared<Vec<String>> = Shared::new();
    LISTS.share(texts(json))
}

pub fn labels(json: &Value) -> Labels {
    json.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key, text(value)))
        .collect()
}

pub fn time(json: &Value) -> Option<Timestamp> {
    json.as_str()?.parse().ok()
}

/// The entry of `status.conditions` with this type, or null.
pub fn condition<'a>(json: &'a Value, kind: &str) -> &'a Value {
    items(&json["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

pub fn typed<T: DeserializeOwned + Default>(json: &Value) -> Parsed<T> {
    if json.is_null() {
        Ok(T::default())
    } else {
        T::deserialize(json)
    }
}
