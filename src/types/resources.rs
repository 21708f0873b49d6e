use super::{Bytes, quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::{fmt, ops};

pub const STORAGE: &str = "storage";

/// Amounts by resource name: CPU in millicores, all else in whole units.
///
/// Sorted by name and without zeroes, so that equal amounts compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "BTreeMap<String, String>", try_from = "BTreeMap<String, Value>")]
pub struct Resources(Vec<(Cow<'static, str>, i64)>);
super::written_as!(Resources, BTreeMap<String, String>);

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        self.0
            .iter()
            .find(|(known, _)| known == name)
            .map_or(0, |(_, amount)| *amount)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match self.0.binary_search_by(|(known, _)| known.as_ref().cmp(name)) {
            Ok(at) if amount > 0 => self.0[at].1 = amount,
            Ok(at) => drop(self.0.remove(at)),
            Err(at) if amount > 0 => {
                // Every pod has these, so they are not allocated each time.
                let common = ["cpu", "memory", "pods"].into_iter().find(|common| *common == name);
                self.0.insert(
                    at,
                    (common.map_or_else(|| name.to_owned().into(), Cow::Borrowed), amount),
                );
            }
            Err(_) => {}
        }
    }

    pub fn with(mut self, name: &str, amount: i64) -> Self {
        self.set(name, amount);
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_ref(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn storage(&self) -> Bytes {
        Bytes::new(self.get(STORAGE))
    }

    /// What a container can request: all but storage and the count of pods.
    pub fn compute(&self) -> Self {
        self.only(|name| name != STORAGE && name != "pods")
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| keep(name)).cloned().collect())
    }

    pub fn max(&self, other: &Self) -> Self {
        self + &other.saturating_sub(self)
    }

    pub fn min(&self, other: &Self) -> Self {
        self.saturating_sub(&self.saturating_sub(other))
    }

    /// Reads a map that the API server has validated. An amount that is too large to count stands as the largest.
    pub fn lenient(map: &Value) -> Self {
        let mut all = Self::default();
        for (name, value) in map.as_object().into_iter().flatten() {
            all.set(name, Self::amount(name, value).unwrap_or(i64::MAX));
        }
        all
    }

    pub fn amount(name: &str, value: &Value) -> Result<i64, quantity::QuantityError> {
        quantity::from_json(value, if is_cpu(name) { 3 } else { 0 })
    }

    /// An amount for people to read.
    pub fn format(name: &str, amount: i64) -> String {
        const MOST_MILLICORES: i64 = 1_000_000;
        if !is_cpu(name) {
            quantity::format_readable(amount)
        } else if amount <= MOST_MILLICORES {
            quantity::format_milli(amount)
        } else {
            let cores = amount / 1000 + i64::from(amount % 1000 > 0);
            quantity::format_readable(cores)
        }
    }

    fn format_exact(name: &str, amount: i64) -> String {
        if is_cpu(name) {
            quantity::format_milli(amount)
        } else {
            quantity::format_whole(amount)
        }
    }
}

/// Quotas spell it `requests.cpu`.
fn is_cpu(name: &str) -> bool {
    name == "cpu" || name == "requests.cpu"
}

impl ops::AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, other: &Resources) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).saturating_add(amount));
        }
    }
}

impl ops::Add for &Resources {
    type Output = Resources;
    fn add(self, other: Self) -> Resources {
        let mut sum = self.clone();
        sum += other;
        sum
    }
}

/// What the left side has beyond the right.
impl Resources {
    /// The difference in each resource, or none where `other` has more.
    pub fn saturating_sub(&self, other: &Self) -> Resources {
        let rest = self
            .0
            .iter()
            .map(|(name, amount)| (name.clone(), amount - other.get(name)));
        Resources(rest.filter(|(_, amount)| *amount > 0).collect())
    }
}

impl<'a> Sum<&'a Resources> for Resources {
    fn sum<I: Iterator<Item = &'a Resources>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self
            .iter()
            .map(|(name, amount)| format!("{name} {}", Self::format(name, amount)));
        f.write_str(&super::some_of(parts))
    }
}

impl From<Resources> for BTreeMap<String, String> {
    fn from(all: Resources) -> Self {
        all.iter()
            .map(|(name, amount)| (name.to_owned(), Resources::format_exact(name, amount)))
            .collect()
    }
}

impl TryFrom<BTreeMap<String, Value>> for Resources {
    type Error = String;
    fn try_from(map: BTreeMap<String, Value>) -> Result<Self, String> {
        map.iter()
            .filter(|(_, value)| !value.is_null())
            .try_fold(Self::default(), |all, (name, value)| {
                Ok(all.with(
                    name,
                    Self::amount(name, value).map_err(|error| format!("{name}: {error}"))?,
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn arithmetic_is_by_resource_and_never_negative() {
        let a = Resources::lenient(&json!({"cpu": 0.5, "memory": "1Gi"}));
        let b = Resources::lenient(&json!({"cpu": 2, "example.com/gpu": 1}));
        assert_eq!((&a + &b).to_string(), "cpu 2500m, example.com/gpu 1, memory 1Gi");
        assert_eq!(a.saturating_sub(&b).to_string(), "memory 1Gi");
        assert_eq!(a.max(&b).to_string(), "cpu 2, example.com/gpu 1, memory 1Gi");
        assert_eq!(a.min(&b).to_string(), "cpu 500m");
    }

    #[test]
    fn absurd_requests_saturate() {
        let huge = Resources::lenient(&json!({"memory": "100Ei"}));
        assert_eq!((&huge + &huge).get("memory"), i64::MAX);
    }
}
