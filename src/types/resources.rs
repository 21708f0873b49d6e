use super::{Bytes, quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::{fmt, ops};

pub const STORAGE: &str = "storage";

/// Nearly every amount is one of these. There are several for each pod, so they are neither allocated nor searched for.
const COMMON: [&str; 4] = ["cpu", "memory", "pods", STORAGE];

/// Amounts by resource name: CPU in millicores, all else in whole units. None is negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "BTreeMap<String, String>", try_from = "BTreeMap<String, Value>")]
pub struct Resources {
    /// In the order of `COMMON`.
    common: [i64; 4],
    /// Sorted by name and without zeroes, so that equal amounts compare equal.
    others: Box<[(String, i64)]>,
}
super::written_as!(Resources, BTreeMap<String, String>);

fn common_place(name: &str) -> Option<usize> {
    COMMON.iter().position(|common| *common == name)
}

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        match common_place(name) {
            Some(at) => self.common[at],
            None => self.other_place(name).map_or(0, |at| self.others[at].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        if let Some(at) = common_place(name) {
            self.common[at] = amount.max(0);
            return;
        }
        let place = self.other_place(name);
        let mut others = std::mem::take(&mut self.others).into_vec();
        match place {
            Ok(at) if amount > 0 => others[at].1 = amount,
            Ok(at) => drop(others.remove(at)),
            Err(at) if amount > 0 => others.insert(at, (name.to_owned(), amount)),
            Err(_) => {}
        }
        self.others = others.into();
    }

    fn other_place(&self, name: &str) -> Result<usize, usize> {
        self.others.binary_search_by(|(known, _)| known.as_str().cmp(name))
    }

    pub fn with(mut self, name: &str, amount: i64) -> Self {
        self.set(name, amount);
        self
    }

    /// The amounts above zero, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        let mut all: Vec<(&str, i64)> = COMMON.into_iter().zip(self.common).chain(others).collect();
        all.sort_unstable();
        all.into_iter().filter(|(_, amount)| *amount > 0)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Changes each amount by `other`'s. `change` must leave it as it is where that is zero.
    fn combine(&mut self, other: &Self, change: fn(i64, i64) -> i64) {
        for (amount, by) in self.common.iter_mut().zip(other.common) {
            *amount = change(*amount, by).max(0);
        }
        for (name, by) in &other.others {
            self.set(name, change(self.get(name), *by));
        }
    }

    pub fn storage(&self) -> Bytes {
        Bytes::new(self.get(STORAGE))
    }

    /// What a container can request: all but storage and the count of pods.
    pub fn compute(&self) -> Self {
        self.only(|name| name != STORAGE && name != "pods")
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        for (name, amount) in COMMON.into_iter().zip(&mut kept.common) {
            if *amount > 0 && !keep(name) {
                *amount = 0;
            }
        }
        kept.others = kept.others.into_iter().filter(|(name, _)| keep(name)).collect();
        kept
    }

    /// The difference in each resource, or none where `other` has more.
    pub fn saturating_sub(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.combine(other, i64::saturating_sub);
        rest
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
        self.combine(other, i64::saturating_add);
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
