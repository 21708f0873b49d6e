use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A delay that may have no end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Delay {
    Seconds(u64),
    #[default]
    Forever,
}
super::written_as!(Delay, String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write it like 30s, 90m, 1h30m, 3d or Forever")]
pub struct SpanError(String);

/// Each unit with its length in seconds and the most digits that it takes, which keeps every sum in range.
const UNITS: [(char, u64, usize); 4] = [('d', 86_400, 5), ('h', 3600, 6), ('m', 60, 7), ('s', 1, 9)];

impl Delay {
    pub const ZERO: Self = Self::Seconds(0);

    /// What `from_str` accepts, for the API server to check.
    pub const PATTERN: &str = "^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$";

    /// When the delay ends, if it ever does.
    pub fn after(self, start: Timestamp) -> Option<Timestamp> {
        let Self::Seconds(seconds) = self else { return None };
        start
            .checked_add(SignedDuration::from_secs(seconds.try_into().ok()?))
            .ok()
    }

    /// When a delay must begin to end at this time.
    pub fn before(self, end: Timestamp) -> Option<Timestamp> {
        let Self::Seconds(seconds) = self else { return None };
        end.checked_sub(SignedDuration::from_secs(seconds.try_into().ok()?))
            .ok()
    }

    /// Forever is as long as a `Duration` can be.
    pub const fn duration(self) -> std::time::Duration {
        match self {
            Self::Seconds(seconds) => std::time::Duration::from_secs(seconds),
            Self::Forever => std::time::Duration::MAX,
        }
    }

    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self::Seconds(end.duration_since(start).as_secs().try_into().unwrap_or(0))
    }
}

impl FromStr for Delay {
    type Err = SpanError;
    fn from_str(text: &str) -> Result<Self, SpanError> {
        if text.eq_ignore_ascii_case("forever") || text.eq_ignore_ascii_case("never") {
            return Ok(Self::Forever);
        }
        let error = || SpanError(text.chars().take(64).collect());
        let (mut rest, mut seconds) = (if text == "0" { "0s" } else { text }, 0);
        for (unit, length, digits) in UNITS {
            let Some((count, after)) = rest.split_once(unit) else {
                continue;
            };
            if count.len() > digits || !count.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(error());
            }
            seconds += count.parse::<u64>().map_err(|_| error())? * length;
            rest = after;
        }
        if text.is_empty() || !rest.is_empty() {
            Err(error())
        } else {
            Ok(Self::Seconds(seconds))
        }
    }
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Forever => f.write_str("Forever"),
            Self::ZERO => f.write_str("0s"),
            Self::Seconds(mut left) => {
                for (unit, length, digits) in UNITS {
                    let count = (left / length).min(10u64.pow(digits as u32) - 1);
                    left -= count * length;
                    if count > 0 {
                        write!(f, "{count}{unit}")?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl From<Delay> for String {
    fn from(span: Delay) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for Delay {
    type Error = SpanError;
    fn try_from(text: String) -> Result<Self, SpanError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, span) in [
            ("90m", Delay::Seconds(5400)),
            ("1h30m", Delay::Seconds(5400)),
            ("1h30m0s", Delay::Seconds(5400)),
            ("3d", Delay::Seconds(259_200)),
            ("0", Delay::ZERO),
            ("forever", Delay::Forever),
            ("Never", Delay::Forever),
        ] {
            assert_eq!(text.parse(), Ok(span), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_is_named() {
        for text in [
            "", "3", "d", "-1h", "+1h", "1.5h", "3 days", "1w", "30m1h", "100000d", "5ms",
        ] {
            assert!(
                text.parse::<Delay>()
                    .unwrap_err()
                    .to_string()
                    .starts_with(&format!("{text:?} is not a duration"))
            );
        }
    }

    #[test]
    fn the_longest_duration_reads_back_and_has_a_date() {
        let longest: Delay = "99999d999999h9999999m999999999s".parse().unwrap();
        assert_eq!(longest.to_string().parse(), Ok(longest));
        assert!(longest.after(Timestamp::UNIX_EPOCH).is_some());
        assert!(longest < Delay::Forever);
    }
}
