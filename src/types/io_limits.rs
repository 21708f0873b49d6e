//! Limits on a volume's I/O.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Bytes;

/// Each holds for reads and for writes apart, as the kernel's do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IoLimits {
    /// Requests each second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub iops: Option<u32>,
    /// Bytes each second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Bytes>,
}

impl IoLimits {
    /// Below these, a pod's writes would hold up the journal that it shares with its neighbours.
    pub const FEWEST_IOPS: u32 = 10;
    pub const LEAST_THROUGHPUT: Bytes = Bytes::mebi(1);

    pub fn parse_iops(text: &str) -> Result<u32, String> {
        let count = text
            .trim()
            .parse()
            .ok()
            .filter(|count| (Self::FEWEST_IOPS..=i32::MAX as u32).contains(count));
        count.ok_or_else(|| format!("it must be a whole number from {}, such as 3000", Self::FEWEST_IOPS))
    }

    pub fn parse_throughput(text: &str) -> Result<Bytes, String> {
        let rate = text.trim().trim_end_matches("/s").trim_end_matches('B').parse().ok();
        rate.filter(|rate| *rate >= Self::LEAST_THROUGHPUT)
            .ok_or_else(|| format!("it must be a quantity from {}, such as 125Mi", Self::LEAST_THROUGHPUT))
    }

    /// What a pod may do on a disk that has two of its limited volumes.
    pub fn together_with(self, other: Self) -> Self {
        Self {
            iops: self.iops.zip(other.iops).map(|(one, other)| one.saturating_add(other)),
            throughput: self.throughput.zip(other.throughput).map(|(one, other)| one + other),
        }
    }
}

impl std::fmt::Display for IoLimits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            self.iops.map(|it| format!("{it} IOPS")),
            self.throughput.map(|it| format!("{it} a second")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<String>>().join(" and "))
    }
}
