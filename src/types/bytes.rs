use super::quantity::{self, QuantityError};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::iter::Sum;
use std::{fmt, ops};

/// An amount of storage. Sums saturate, and differences stop at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "Value")]
pub struct Bytes(i64);
super::written_as!(Bytes, String);

impl Bytes {
    pub const ZERO: Self = Self(0);

    pub const fn mebi(count: i64) -> Self {
        Self(count << 20)
    }

    pub fn new(count: impl TryInto<u64>) -> Self {
        Self(count.try_into().map_or(0, |count| count.min(i64::MAX as u64) as i64))
    }

    pub fn get(self) -> u64 {
        self.0.unsigned_abs()
    }

    pub fn signed(self) -> i64 {
        self.0
    }

    /// The difference, or zero if `other` is the larger.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0))
    }

    /// Rounded down to whole mebibytes, for figures that people read.
    pub fn floor(self) -> Self {
        Self(self.0 >> 20 << 20)
    }

    pub fn ceil(self) -> Self {
        (self + Self((1 << 20) - 1)).floor()
    }
}

impl ops::Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

/// For messages. What is stored goes through `String::from`, which is exact.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quantity::format_readable(self.0))
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        quantity::format_whole(bytes.0)
    }
}

impl TryFrom<Value> for Bytes {
    type Error = QuantityError;
    fn try_from(value: Value) -> Result<Self, QuantityError> {
        quantity::from_json(&value, 0).map(Self)
    }
}

impl std::str::FromStr for Bytes {
    type Err = QuantityError;
    fn from_str(text: &str) -> Result<Self, QuantityError> {
        quantity::parse(text, 0).map(Self)
    }
}
