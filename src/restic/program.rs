//! Runs restic, follows what it prints, and names the cause when it fails. It needs restic 0.18 or later.

use std::ffi::OsStr;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::sync::Notify;

use crate::api::task::Report;

const LONGEST_MESSAGE: usize = 700;
/// restic tries each request to the repository for a quarter of an hour, and says this each time.
const RETRYING: &str = " returned error, retrying after ";
const NO_PASSWORD: &str = "an empty password is not allowed";
const RECOVERED: &str = " operation successful after ";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no repository is there: {0}")]
    NoRepository(String),
    #[error("another process has the repository locked: {0}")]
    Locked(String),
    #[error("wrong password: RESTIC_PASSWORD in the target's Secret opens no key of the repository")]
    WrongPassword,
    #[error("the target's Secret has no RESTIC_PASSWORD")]
    NoPassword,
    #[error("restic was killed")]
    Killed,
    #[error("{0}")]
    Other(String),
}

pub fn was_killed(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Killed))
}

pub fn is_locked(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Locked(_)))
}

/// One line, of a length that fits a condition.
pub fn shorten(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(LONGEST_MESSAGE)
        .collect()
}

/// What restic may get past.
#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    /// Whatever it can by itself.
    Full,
    /// An outage of the repository, but no file that it cannot read.
    Outages,
    /// Hardly anything. It passes over what it cannot list with only a warning.
    Slight,
}

#[derive(Default)]
pub struct Restic {
    pub report: Mutex<Report>,
    pub has_news: Notify,
    running: Mutex<Vec<Pid>>,
    is_stopping: AtomicBool,
}

/// What restic has said of its troubles.
#[derive(Default)]
struct Complaints {
    first: Vec<String>,
    last_retry: Option<String>,
    fatal: Option<String>,
    is_cut_short: bool,
}

impl Complaints {
    fn explain(self) -> String {
        let fatal = self.fatal.filter(|_| !self.is_cut_short);
        let all: Vec<String> = fatal.into_iter().chain(self.first).chain(self.last_retry).collect();
        all.join("; ").replace("Fatal: ", "")
    }
}

impl Restic {
    /// It then removes its lock.
    pub fn interrupt(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.running
            .lock()
            .iter()
            .for_each(|pid| _ = rustix::process::kill_process(*pid, Signal::INT));
    }

    /// Runs it while `read` takes its output.
    pub async fn run<T, Read: Future<Output = anyhow::Result<T>>>(
        &self,
        arguments: &[impl AsRef<OsStr>],
        tolerance: Tolerance,
        read: impl FnOnce(ChildStdout) -> Read,
    ) -> anyhow::Result<T> {
        ensure!(!self.is_stopping.load(Ordering::Relaxed), Failure::Killed);
        let mut command = Command::new("restic");
        command
            .arg("--json")
            .args(arguments)
            .env("RESTIC_PROGRESS_FPS", "1")
            .kill_on_drop(true);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .context("cannot run restic; check the chart's value backups.image")?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let ((pid, output), errors) = pid
            .zip(child.stdout.take())
            .zip(child.stderr.take())
            .context("restic has no pipes")?;
        self.running.lock().push(pid);
        let (read, complaints) = tokio::join!(read(output), self.listen(errors, tolerance, pid));
        self.running.lock().retain(|other| *other != pid);
        let status = child.wait().await?;
        self.report.lock().trouble = None;
        let is_doubtful = complaints.is_cut_short || tolerance == Tolerance::Slight && !complaints.first.is_empty();
        Err(match status.code() {
            Some(0) if !is_doubtful => return read,
            Some(10) => Failure::NoRepository(complaints.explain()),
            Some(11) => Failure::Locked(complaints.explain()),
            Some(12) => Failure::WrongPassword,
            Some(1) if complaints.fatal.as_ref().is_some_and(|why| why.contains(NO_PASSWORD)) => Failure::NoPassword,
            // It dies of a pipe that its reader has closed.
            None if read.is_err() => return read,
            None if !complaints.is_cut_short => Failure::Killed,
            _ => Failure::Other(complaints.explain()),
        }
        .into())
    }

    async fn listen(&self, errors: ChildStderr, tolerance: Tolerance, pid: Pid) -> Complaints {
        let (mut lines, mut all, mut retries) = (BufReader::new(errors).split(b'\n'), Complaints::default(), 0);
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            eprintln!("{line}");
            let json: Value = serde_json::from_str(&line).unwrap_or_default();
            let mut gives_up = false;
            if json["message_type"] == "exit_error" {
                all.fatal = json["message"].as_str().map(shorten);
            } else if let Some((request, rest)) = line.split_once(RETRYING) {
                // Its delay would make each message news.
                let cause = rest.split_once(": ").map_or(rest, |(_, cause)| cause);
                let verb = if request.starts_with("Save(") {
                    "write to the repository, which may be full"
                } else {
                    "reach the repository"
                };
                all.last_retry = Some(shorten(&format!("it cannot {verb}: {cause}")));
                self.report.lock().trouble = all
                    .last_retry
                    .as_ref()
                    .map(|why| format!("restic keeps trying, but {why}"));
                retries += 1;
                gives_up = tolerance == Tolerance::Slight && retries > 2;
            } else if line.contains(RECOVERED) {
                (all.last_retry, retries) = (None, 0);
                self.report.lock().trouble = None;
            } else if !line.trim().is_empty() && !all.is_cut_short && all.first.len() < 3 {
                let message = json["error"]["message"].as_str().or(json["message"].as_str());
                all.first.push(shorten(message.unwrap_or(&line)));
                gives_up = tolerance == Tolerance::Outages && json["message_type"] == "error";
            }
            if gives_up && !std::mem::replace(&mut all.is_cut_short, true) {
                let _ = rustix::process::kill_process(pid, Signal::INT);
            }
        }
        all
    }

    pub async fn output(&self, arguments: &[impl AsRef<OsStr>], tolerance: Tolerance) -> anyhow::Result<Vec<u8>> {
        let read = async |mut output: ChildStdout| {
            let mut bytes = Vec::new();
            output.read_to_end(&mut bytes).await?;
            Ok(bytes)
        };
        self.run(arguments, tolerance, read).await
    }

    /// Reports its progress, and returns its summary.
    pub async fn follow(&self, arguments: &[impl AsRef<OsStr>], tolerance: Tolerance) -> anyhow::Result<Value> {
        let read = async |output: ChildStdout| {
            let (mut lines, mut summary) = (BufReader::new(output).split(b'\n'), Value::Null);
            while let Some(line) = lines.next_segment().await? {
                let message: Value = serde_json::from_slice(&line).unwrap_or_default();
                if let Some(share) = message["percent_done"].as_f64() {
                    self.report.lock().percent = Some((share * 100.0).min(99.0) as u8);
                } else if message["message_type"] == "summary" {
                    println!("{message}");
                    summary = message;
                }
            }
            Ok(summary)
        };
        self.run(arguments, tolerance, read).await
    }

    /// Removes the locks that this Job's earlier processes left, and any that nobody has renewed for half an hour.
    pub async fn unlock(&self) -> anyhow::Result<()> {
        // One run takes a lock for live if that has the process ID of one of its own threads. The next has other IDs.
        for _ in 0..2 {
            self.output(&["unlock"], Tolerance::Full).await?;
        }
        Ok(())
    }
}
