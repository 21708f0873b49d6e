//! A schedule as a CronJob has it. The crates for this differ from Kubernetes in their macros, their steps and
//! their rule for the two kinds of day.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use std::str::FromStr;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The longest wait for a 29th of February.
const MOST_DAYS: usize = 8 * 366;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a schedule that ever runs; write five fields as for a CronJob, such as \"0 * * * *\", or @hourly or @daily"
)]
pub struct CronError(String);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Field {
    values: u64,
    is_star: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    minute: Field,
    hour: Field,
    day: Field,
    month: Field,
    weekday: Field,
}

impl Field {
    /// `names` stand for the values from `least` up.
    fn parse(text: &str, least: u8, most: u8, names: &[&str]) -> Option<Self> {
        let value = |word: &str| {
            let named = names.iter().position(|name| name.eq_ignore_ascii_case(word));
            named.map(|at| least + at as u8).or_else(|| word.parse().ok())
        };
        let mut field = Self {
            values: 0,
            is_star: false,
        };
        for item in text.split(',') {
            let (range, step) = match item.split_once('/') {
                Some((range, step)) => (range, Some(step.parse::<usize>().ok().filter(|step| *step > 0)?)),
                None => (item, None),
            };
            let is_star = matches!(range, "*" | "?");
            let (first, last) = match range.split_once('-') {
                _ if is_star => (least, most),
                Some((first, last)) => (value(first)?, value(last)?),
                None if step.is_some() => (value(range)?, most),
                None => (value(range)?, value(range)?),
            };
            if first < least || last > most || first > last {
                return None;
            }
            field.is_star |= is_star && step.is_none_or(|step| step == 1);
            (first..=last)
                .step_by(step.unwrap_or(1))
                .for_each(|value| field.values |= 1 << value);
        }
        Some(field)
    }

    fn has(self, value: i8) -> bool {
        self.values >> value & 1 == 1
    }
}

impl FromStr for Cron {
    type Err = CronError;
    fn from_str(text: &str) -> Result<Self, CronError> {
        let fields = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            other => other,
        };
        let parse = || {
            let [minute, hour, day, month, weekday] = fields.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Self {
                minute: Field::parse(minute, 0, 59, &[])?,
                hour: Field::parse(hour, 0, 23, &[])?,
                day: Field::parse(day, 1, 31, &[])?,
                month: Field::parse(month, 1, 12, &MONTHS)?,
                weekday: Field::parse(weekday, 0, 6, &WEEKDAYS)?,
            })
        };
        let ever_runs = |cron: &Self| cron.next_after(Timestamp::UNIX_EPOCH).is_some();
        parse()
            .filter(ever_runs)
            .ok_or_else(|| CronError(text.chars().take(64).collect()))
    }
}

impl Cron {
    fn has_date(&self, date: Date) -> bool {
        let (day, weekday) = (
            self.day.has(date.day()),
            self.weekday.has(date.weekday().to_sunday_zero_offset()),
        );
        let either_will_do = !self.day.is_star && !self.weekday.is_star;
        self.month.has(date.month()) && if either_will_do { day || weekday } else { day && weekday }
    }

    /// In UTC.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.next_in_zone(time, &TimeZone::UTC)
    }

    pub fn next_in_zone(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        // Clocks that are put back at midnight bring the end of yesterday round again.
        let first = zone.to_datetime(time).date().yesterday().ok()?;
        let dates = first.series(jiff::Span::new().days(1)).take(MOST_DAYS);
        dates.filter(|date| self.has_date(*date)).find_map(|date| {
            let hours = (0..24).filter(|hour| self.hour.has(*hour));
            let times = hours.flat_map(|hour| {
                let minutes = (0..60).filter(|minute| self.minute.has(*minute));
                minutes.map(move |minute| date.at(hour, minute, 0, 0))
            });
            times
                .flat_map(|local| instants(local, zone))
                .filter(|next| *next > time)
                .min()
        })
    }

    /// A regular expression for the API server. It takes all that `from_str` does, and refuses most of the rest.
    pub fn pattern() -> String {
        let field = |value: &str| {
            let item = format!("([*?]|({value})(-({value}))?)(/0*[1-9][0-9]*)?");
            format!("{item}(,{item})*")
        };
        let fields = [
            field("0*[1-5]?[0-9]"),
            field("0*(1?[0-9]|2[0-3])"),
            field("0*([1-9]|[12][0-9]|3[01])"),
            field(&format!("0*([1-9]|1[0-2])|(?i:{})", MONTHS.join("|"))),
            field(&format!("0*[0-6]|(?i:{})", WEEKDAYS.join("|"))),
        ];
        format!(
            "^ *(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|{}) *$",
            fields.join(" +")
        )
    }
}

/// A time that the clocks show twice counts twice. One that they skip counts when it would have come.
fn instants(local: DateTime, zone: &TimeZone) -> impl Iterator<Item = Timestamp> + use<> {
    let offsets = match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => [offset; 2],
        AmbiguousOffset::Gap { before, .. } => [before; 2],
        AmbiguousOffset::Fold { before, after } => [before, after],
    };
    offsets
        .into_iter()
        .filter_map(move |offset| offset.to_timestamp(local).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_runs_when_a_cronjob_would() {
        // A Saturday.
        let now: Timestamp = "2026-12-26T10:30:00Z".parse().unwrap();
        for (schedule, expected) in [
            ("30 * * * *", "2026-12-26T11:30:00Z"),
            (" @daily ", "2026-12-27T00:00:00Z"),
            ("5/20 9-17 * * ?", "2026-12-26T10:45:00Z"),
            ("0 2 * JAN mon-FRI", "2027-01-01T02:00:00Z"),
            ("0 0 1 * 2", "2026-12-29T00:00:00Z"),
            ("0 0 */10 * 1", "2026-12-28T00:00:00Z"),
            ("0 0 29 2 *", "2028-02-29T00:00:00Z"),
        ] {
            assert_eq!(
                schedule.parse::<Cron>().unwrap().next_after(now).unwrap().to_string(),
                expected,
                "{schedule}"
            );
        }
        for schedule in [
            "",
            "* * * *",
            "60 * * * *",
            "*/0 * * * *",
            "5-1 * * * *",
            "* * * * 7",
            "0 0 30 2 *",
            "hourly",
        ] {
            assert!(
                schedule
                    .parse::<Cron>()
                    .unwrap_err()
                    .to_string()
                    .contains("is not a schedule"),
                "{schedule}"
            );
        }
    }
}
