//! The API server's answers, as JSON without the field sets of `managedFields`. Little reads those, and they are most
//! of the work of reading an object.

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use std::fmt;

#[derive(Clone, Debug)]
pub struct Trimmed(pub Value);

/// One page of a list. Its items are read one at a time, since each then takes ten times the room of its text.
#[derive(Deserialize)]
pub struct Page<'a> {
    #[serde(default)]
    pub metadata: PageMetadata,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

impl Page<'_> {
    pub fn objects(&self) -> impl Iterator<Item = serde_json::Result<Value>> {
        let read = |item: &&RawValue| serde_json::from_str(item.get()).map(|Trimmed(object)| object);
        self.items.iter().flatten().map(read)
    }
}

/// What is kept of an entry of `managedFields`.
#[derive(Deserialize, Serialize)]
struct Manager {
    manager: Option<String>,
    subresource: Option<String>,
    time: Option<String>,
}

/// A claim that is made again gets its field sets back. The API server writes an object's annotations before them.
fn is_switching(metadata: &Map<String, Value>) -> bool {
    let annotations = metadata.get("annotations");
    annotations.is_some_and(|it| it.get(crate::api::names::SWITCHING).is_some())
}

#[derive(Clone, Copy)]
enum Part {
    Object,
    Metadata,
}

impl<'de> Deserialize<'de> for Trimmed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Part::Object.deserialize(deserializer).map(Self)
    }
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match (self, key.as_str()) {
                (Self::Object, "metadata") => fields.next_value_seed(Self::Metadata)?,
                (Self::Metadata, "managedFields") if is_switching(&kept) => fields.next_value()?,
                (Self::Metadata, "managedFields") => json!(fields.next_value::<Option<Vec<Manager>>>()?),
                _ => fields.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(Value::Object(kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_field_sets_are_left_out_whatever_users_call_their_keys() {
        let manager = json!({"manager": "kubectl", "subresource": "resize", "time": "2026-01-01T00:00:00Z"});
        let kept = json!({
            "metadata": {"labels": {"managedFields": "a", "fieldsV1": "b"}, "managedFields": [manager]},
            "spec": {"metadata": {"managedFields": 1}},
        });
        let mut whole = kept.clone();
        whole["metadata"]["managedFields"][0]["fieldsV1"] = json!({"f:spec": {}});
        let list = json!({"metadata": {"continue": "next"}, "items": [whole]}).to_string();
        let page: Page = serde_json::from_str(&list).unwrap();
        assert_eq!(page.objects().map(Result::unwrap).collect::<Vec<_>>(), [kept]);
        assert_eq!(page.metadata.r#continue, "next");
    }
}
