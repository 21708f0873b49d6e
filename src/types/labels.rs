use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

type Map = BTreeMap<String, String>;
pub type Pairs = [(CompactString, CompactString)];

/// Labels, annotations or a selector: a map, sorted by key.
///
/// Most have one or two entries, for which a `BTreeMap` takes half a kilobyte.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Map", from = "Map")]
pub struct Labels(pub Arc<Pairs>);
super::written_as!(Labels, Map);

impl Labels {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let at = self.0.binary_search_by(|(known, _)| known.as_str().cmp(key)).ok()?;
        Some(&self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(key, _)| keep(key)).collect()
    }

    /// Leaves the largest entries out, until the rest takes at most `limit` bytes as JSON.
    pub fn within(&self, limit: usize) -> Self {
        let size = |entry: &(&str, &str)| serde_json::to_vec(entry).map_or(usize::MAX, |json| json.len());
        let mut entries: Vec<(&str, &str)> = self.iter().collect();
        entries.sort_by_cached_key(size);
        let mut total: usize = 0;
        let fits = |entry: &(&str, &str)| {
            total = total.saturating_add(size(entry));
            total <= limit
        };
        entries.into_iter().take_while(fits).collect()
    }
}

/// Of two values for one key, the later stays.
impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect::<Map>()
            .into()
    }
}

impl From<Map> for Labels {
    fn from(map: Map) -> Self {
        if map.is_empty() {
            // This takes no room.
            return Self::default();
        }
        let pair = |(key, value): (&String, &String)| (key.into(), value.into());
        Self(map.iter().map(pair).collect())
    }
}

impl From<Labels> for Map {
    fn from(labels: Labels) -> Self {
        labels.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_map_whatever_the_order_of_its_pairs() {
        let labels: Labels = [("b", "1"), ("c", "2"), ("a", "3"), ("b", "4")].into_iter().collect();
        assert_eq!(
            ["a", "b", "c", "d"].map(|key| labels.get(key)),
            [Some("3"), Some("4"), Some("2"), None]
        );
        assert_eq!(serde_json::to_string(&labels).unwrap(), r#"{"a":"3","b":"4","c":"2"}"#);
        assert_eq!(
            serde_json::from_str::<Labels>(r#"{"c":"2","a":"3","b":"4"}"#).unwrap(),
            labels
        );
    }
}
