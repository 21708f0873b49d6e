//! A schedule as a CronJob has it, in UTC. The crates for this differ from Kubernetes in their macros, their steps and
//! their rule for the two kinds of day.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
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

#[derive(Clone, Copy, Debug)]
struct Field {
    values: u64,
    is_star: bool,
}

#[derive(Clone, Debug)]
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

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let dates = Offset::UTC
            .to_datetime(time)
            .date()
            .series(jiff::Span::new().days(1))
            .take(MOST_DAYS);
        let minutes = || (0..24 * 60).filter(|at| self.hour.has((at / 60) as i8) && self.minute.has((at % 60) as i8));
        dates.filter(|date| self.has_date(*date)).find_map(|date| {
            let midnight = Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()?;
            minutes()
                .map(|at| midnight + SignedDuration::from_mins(at))
                .find(|next| *next > time)
        })
    }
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
