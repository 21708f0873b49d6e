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

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// For samples taken in pairs. The ratio of their means has two standard errors beside it.
pub fn compare_pairs(measure: &str, baseline: &[f64], samples: &[f64], unit: &str) {
    let (base, figure, count) = (mean(baseline), mean(samples), samples.len() as f64);
    let squares: f64 = baseline
        .iter()
        .zip(samples)
        .map(|(a, b)| (b - a * figure / base).powi(2))
        .sum();
    let margin = 2.0 * (squares / (count - 1.0) / count).sqrt() / base;
    println!(
        "| {measure} | {} | {} | {:.2}x ± {margin:.2} |",
        show(base, unit),
        show(figure, unit),
        figure / base
    );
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
    let ratio = if baseline > 0.0 {
        format!("{:.2}x", figure / baseline)
    } else {
        String::new()
    };
    println!(
        "| {measure} | {} | {} | {ratio} |",
        show(baseline, unit),
        show(figure, unit)
    );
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
            let has = |file: &str, text: &str| {
                fs::read(dir.join(file)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
            };
            has("environ", &mark) && !has("cmdline", "\0watchdog")
        };
        Self(
            fs::read_dir("/proc")
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .find(is_it)
                .unwrap(),
        )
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
        fs::read_to_string(self.0.join("schedstat"))
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e9
    }

    /// Of all its threads, also those that have ended.
    pub fn total_cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.0.join("stat")).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
    }

    /// What it has read from disks and written to them.
    pub fn disk_bytes(&self) -> f64 {
        let io = fs::read_to_string(self.0.join("io")).unwrap();
        io.lines()
            .filter_map(|line| line.strip_prefix("read_bytes: ").or(line.strip_prefix("write_bytes: ")))
            .map(|bytes| bytes.parse::<f64>().unwrap())
            .sum()
    }

    /// Waits until it has been all but idle for three seconds.
    pub async fn settle(&self) {
        let mut used = f64::MIN;
        while self.cpu_seconds() - used > 0.03 {
            used = self.cpu_seconds();
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        }
    }
}

/// As the kernel names them.
const PROFILED: [&str; 6] = [
    "berth",
    "etcd",
    "kube-apiserver",
    "kube-controller",
    "kube-scheduler",
    "kubelet",
];
const TICKS_A_SECOND: f64 = 100.0;

/// The CPU seconds that this machine has used so far.
pub fn busy_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat
        .split_whitespace()
        .skip(1)
        .take(7)
        .map(|ticks| ticks.parse().unwrap())
        .collect();
    // The fourth and fifth are idle time.
    (ticks.iter().sum::<f64>() - ticks[3] - ticks[4]) / TICKS_A_SECOND
}

/// CPU seconds by program.
#[derive(Clone, Default)]
pub struct Profile(BTreeMap<&'static str, f64>);

impl Profile {
    fn so_far() -> Self {
        let mut all = BTreeMap::from(PROFILED.map(|program| (program, 0.0)));
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            let named = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") "));
            if let Some((total, fields)) = named.and_then(|(name, fields)| Some((all.get_mut(name)?, fields))) {
                let user_and_system = fields
                    .split(' ')
                    .skip(11)
                    .take(2)
                    .map(|ticks| ticks.parse::<f64>().unwrap());
                *total += user_and_system.sum::<f64>() / TICKS_A_SECOND;
            }
        }
        all.insert("the whole machine", busy_seconds());
        Self(all)
    }

    /// Adds what is used during some work.
    pub fn record<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (before, result) = (Self::so_far(), work());
        for (program, after) in Self::so_far().0 {
            *self.0.entry(program).or_default() += after - before.0[program];
        }
        result
    }

    /// `scale` turns seconds into `unit`.
    pub fn compare(&self, other: &Self, when: &str, scale: f64, unit: &str) {
        for (program, seconds) in other.0.iter().filter(|(_, seconds)| **seconds > 0.0) {
            compare(
                &format!("CPU of {program} {when}"),
                self.0[program] * scale,
                seconds * scale,
                unit,
            );
        }
    }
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
    state(
        "Idle memory (RSS), controller",
        Process::of(&release::leader()).megabytes("VmRSS"),
        "MB",
    );
    state(
        "Idle memory (RSS), agent",
        Process::of(&release::agent("node1")).megabytes("VmRSS"),
        "MB",
    );
    // The archive is not compressed.
    state(
        "Image, unpacked",
        repo("target/berth-image.tar").metadata().unwrap().len() as f64 / 1e6,
        "MB",
    );
}
