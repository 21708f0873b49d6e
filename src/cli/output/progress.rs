//! Shows what a long command waits for: as a bar on a terminal, and otherwise as a line for each change.

use crate::cli::output::{clean, remark};
use crate::types::Delay;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::IsTerminal;
use std::time::Instant;

pub struct Progress {
    bar: ProgressBar,
    told: String,
    began: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::new(100),
            told: String::new(),
            began: Instant::now(),
        }
    }

    pub fn show(&mut self, waiting_for: &str, percent: Option<u8>) {
        let template = if percent.is_some() {
            "{bar:30} {msg}"
        } else {
            "{spinner} {msg}"
        };
        self.bar
            .set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
        self.bar.set_position(percent.unwrap_or(0).into());
        if waiting_for != self.told {
            waiting_for.clone_into(&mut self.told);
            self.bar.set_message(clean(&format!("waiting for {waiting_for}")));
            if !std::io::stderr().is_terminal() {
                remark(self.bar.message());
            }
        }
        self.bar.tick();
    }

    /// The same wait in words that change now and then, for work that may show no progress for minutes.
    pub fn patiently(&self, waiting_for: &str) -> String {
        match self.began.elapsed().as_secs() / 30 * 30 {
            0 => waiting_for.into(),
            seconds => format!("{waiting_for}, after {}", Delay::Seconds(seconds)),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
