//! What commands print. Text from a cluster or a disk goes through `clean`, so that it cannot steer a terminal.

pub mod progress;

use crate::types::{Bytes, Delay, some_of};
use jiff::Timestamp;
use serde_json::Value;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// Prints the value if this format is for programs. Returns whether it was.
    pub fn data(self, value: impl FnOnce() -> Value) -> anyhow::Result<bool> {
        match self {
            Self::Json => emit(&serde_json::to_string_pretty(&value())?),
            Self::Yaml => emit(serde_yaml::to_string(&value())?.trim_end()),
            Self::Table | Self::Wide => return Ok(false),
        }
        Ok(true)
    }

    /// Prints rows under their headings. A heading that ends in `+` shows only with `-o wide`.
    pub fn table(self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        emit(&self.render(headings, rows));
    }

    pub fn render(self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let shown = |at: &usize| self == Self::Wide || headings.get(*at).is_some_and(|heading| !heading.ends_with('+'));
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        let first = headings
            .iter()
            .map(|heading| heading.trim_end_matches('+').to_owned())
            .collect();
        for row in std::iter::once(first).chain(rows) {
            let cells = row.iter().enumerate().filter(|(at, _)| shown(at));
            table.add_row(cells.map(|(_, cell)| if cell.is_empty() { "-".into() } else { clean(cell) }));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        table.trim_fmt()
    }
}

pub fn clean(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .flat_map(|c| {
            if steers(c) {
                c.escape_default().collect()
            } else {
                vec![c]
            }
        })
        .collect()
}

/// How the user spelled this program.
pub fn program() -> &'static str {
    if std::env::args_os().next().is_some_and(|name| name == "kubectl berth") {
        "kubectl berth"
    } else {
        "berth"
    }
}

/// A message, fit for a terminal, with the commands in it spelled as this one was.
pub fn sentence(text: &str) -> String {
    clean(text).replace("`berth ", &format!("`{} ", program()))
}

/// A reader that has gone away, such as `head`, is no error.
pub fn emit(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn say(text: impl AsRef<str>) {
    emit(&sentence(text.as_ref()));
}

/// For remarks that are no part of a command's result.
pub fn remark(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", sentence(text.as_ref()));
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    remark(format!("error: {error:#}"));
    ExitCode::FAILURE
}

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
}

pub fn paint(colour: Colour, text: &str) -> String {
    let wanted = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    if wanted {
        format!("\x1b[{}m{}\x1b[0m", colour as u8, clean(text))
    } else {
        clean(text)
    }
}

pub fn or_blank(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or_else(String::new, ToString::to_string)
}

/// Some words, and the items that they are about. It is nothing if there are no items.
pub fn listed(what: &str, items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let items = some_of(items);
    (!items.is_empty()).then(|| format!("{what}: {items}"))
}

/// A length of time in its two largest units.
pub fn roughly(start: Timestamp, end: Timestamp) -> String {
    let Delay::Seconds(seconds) = Delay::between(start, end) else {
        return String::new();
    };
    let unit = [(86_400, 3600), (3600, 60)]
        .into_iter()
        .find(|(from, _)| seconds >= *from)
        .map_or(1, |(_, unit)| unit);
    Delay::Seconds(seconds / unit * unit).to_string()
}

/// An amount to a tenth of its unit.
pub fn about(bytes: Bytes) -> String {
    let units = [("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    let Some((unit, shift)) = units.into_iter().find(|(_, shift)| bytes.get() >> shift > 0) else {
        return bytes.get().to_string();
    };
    let tenths = (u128::from(bytes.get()) * 10) >> shift;
    if tenths % 10 == 0 {
        format!("{}{unit}", tenths / 10)
    } else {
        format!("{}.{}{unit}", tenths / 10, tenths % 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(clean("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn figures_are_cut_to_what_people_read() {
        assert_eq!(about(Bytes::mebi(1536)), "1.5Gi");
        assert_eq!(about(Bytes::mebi(64)), "64Mi");
        assert_eq!(
            roughly(Timestamp::UNIX_EPOCH, Timestamp::from_second(259_199).unwrap()),
            "2d23h"
        );
    }
}
