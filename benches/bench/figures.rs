//! Statistics, the rows of the report, and what the kernel knows of Berth's processes.

use crate::support::*;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

fn show(figure: f64, unit: &str) -> String {
    let decimals = if figure >= 100.0 {
        0
    } else if figure >= 10.0 {
        1
    } else {
        2
    };
    format!("{figure:.decimals$} {unit}").trim_end().into()
}

pub fn compare(measure: &str, baseline: f64, figure: f64, unit: &str) {
    let ratio = if baseline > 0.0 { format!("{:.2}x", figure / baseline) } else { String::new() };
    println!("| {measure} | {} | {} | {ratio} |", show(baseline, unit), show(figure, unit));
}

pub fn state(measure: &str, figure: f64, unit: &str) {
    println!("| {measure} | | {} | |", show(figure, unit));
}

pub struct Process(PathBuf);

impl Process {
    /// The nodes share this machine's kernel, so a pod's process is in its /proc.
    pub fn of(pod: &Value) -> Self {
        let mark = format!("POD_NAME={}\0", name_of(pod));
        let is_it = |dir: &PathBuf| {
            fs::read(dir.join("environ")).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&mark))
        };
        Self(fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path()).find(is_it).unwrap())
    }

    /// `VmRSS`, or `VmHWM` for its peak.
    pub fn megabytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.0.join("status")).unwrap();
        status
            .lines()
            .find(|line| line.starts_with(field))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * 1024.0
            / 1e6
    }

    /// Of its first thread, which does all of a controller's work.
    pub fn cpu_seconds(&self) -> f64 {
        fs::read_to_string(self.0.join("schedstat")).unwrap().split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    }
}

/// The CPU seconds used so far by this machine's processes of each name.
pub fn cpu_by_program() -> BTreeMap<String, f64> {
    let mut all = BTreeMap::new();
    for stat in
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok())
    {
        let Some((name, fields)) = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") ")) else { continue };
        // Its own user and system time, and those of the children that have ended.
        *all.entry(name.to_owned()).or_default() +=
            fields.split(' ').skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0;
    }
    all
}

/// The sum of the series whose lines start so.
pub fn metric(page: &str, start: &str) -> f64 {
    page.lines()
        .filter(|line| line.starts_with(start))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

pub fn sizes() {
    std::thread::sleep(std::time::Duration::from_secs(10));
    state("Idle memory (RSS), controller", Process::of(&release::leader()).megabytes("VmRSS"), "MB");
    state("Idle memory (RSS), agent", Process::of(&release::agent("node1")).megabytes("VmRSS"), "MB");
    // The archive is not compressed.
    state("Image, unpacked", repo("target/berth-image.tar").metadata().unwrap().len() as f64 / 1e6, "MB");
}
