//! `berth watchdog`: freezes the pods of a volume whose lease has run out, and resumes them when it is renewed.
//!
//! It is a process of its own, outside the agent's cgroups, so it does that when the agent is dead or frozen too. The agent
//! tells it all through one file in the node's `/run`, which no disk holds up and no reboot keeps. It ends when that lists
//! nothing.

use super::cgroup::{self, Freezer};
use crate::agent::host_paths;
use crate::agent::standby::lease::uptime;
use crate::types::VolumeId;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(100);
/// With version 1 of cgroups, a frozen process must run again to die.
const TO_DIE: Duration = Duration::from_millis(20);
const LIST: &str = "leases.json";
const LOCK: &str = "watchdog.lock";
/// Has a file for each cgroup that it has frozen, with its path.
const FROZEN: &str = "frozen";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guarded {
    /// From the node's boot.
    pub until: Duration,
    /// Their UIDs.
    pub pods: BTreeSet<String>,
    /// Other data has taken its place, so its pods are killed and never resumed.
    pub is_over: bool,
}

pub type List = BTreeMap<VolumeId, Guarded>;

fn dir() -> PathBuf {
    host_paths::run_dir()
}

pub fn read() -> io::Result<List> {
    match fs::read(dir().join(LIST)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(List::new()),
        other => Ok(serde_json::from_slice(&other?)?),
    }
}

pub fn write(list: &List) -> io::Result<()> {
    let new = dir().join(LIST).with_extension("new");
    fs::create_dir_all(dir().join(FROZEN))?;
    fs::write(&new, serde_json::to_vec(list)?)?;
    fs::rename(new, dir().join(LIST))
}

fn lock() -> io::Result<Option<File>> {
    let file = File::create(dir().join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

pub fn is_running() -> bool {
    matches!(lock(), Ok(None))
}

pub fn start() -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg("watchdog").stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

fn note_of(cgroup: &Path) -> PathBuf {
    dir().join(FROZEN).join(cgroup.file_name().unwrap_or_default())
}

/// Whether it keeps a cgroup frozen, which the end of a pause must not undo.
pub fn holds(cgroup: &Path) -> bool {
    note_of(cgroup).exists()
}

pub fn run() -> io::Result<()> {
    cgroup::leave_container()?;
    let Some(_lock) = lock()? else { return Ok(()) };
    let mut list = List::new();
    let mut known: BTreeMap<String, Freezer> = BTreeMap::new();
    loop {
        list = read().unwrap_or(list);
        let now = uptime();
        let lapsed = list.values().filter(|lease| lease.is_over || now >= lease.until);
        let mut stopped: BTreeMap<&String, bool> = BTreeMap::new();
        for lease in lapsed {
            for pod in &lease.pods {
                *stopped.entry(pod).or_default() |= lease.is_over;
            }
        }
        known.retain(|pod, _| stopped.contains_key(pod));
        for (pod, is_over) in stopped {
            if !known.contains_key(pod) {
                known.extend(Freezer::of_pod(pod).ok().map(|freezer| (pod.clone(), freezer)));
            }
            known.get(pod).into_iter().for_each(|freezer| stop(freezer, is_over));
        }
        resume_all_but(&known);
        if list.is_empty() {
            return Ok(());
        }
        std::thread::sleep(POLL);
    }
}

/// It is repeated at each look, so a failure is not the end of it.
fn stop(freezer: &Freezer, is_over: bool) {
    if !holds(freezer.path()) {
        let _ = fs::write(note_of(freezer.path()), freezer.path().as_os_str().as_encoded_bytes());
    }
    let _ = freezer.set(true);
    if !is_over || !freezer.is_frozen().unwrap_or(false) {
        return;
    }
    let processes = freezer.processes();
    for id in processes.iter().filter_map(|id| Pid::from_raw((*id).try_into().ok()?)) {
        let _ = kill_process(id, Signal::KILL);
    }
    if !processes.is_empty() {
        let _ = freezer.set(false);
        std::thread::sleep(TO_DIE);
        // The kubelet may start its containers again.
        let _ = freezer.set(true);
    }
}

fn resume_all_but(stopped: &BTreeMap<String, Freezer>) {
    for note in fs::read_dir(dir().join(FROZEN)).into_iter().flatten().flatten() {
        let Ok(cgroup) = fs::read_to_string(note.path()).map(PathBuf::from) else {
            continue;
        };
        let is_stopped = stopped.values().any(|freezer| note_of(freezer.path()) == note.path());
        if !is_stopped && Freezer::at(cgroup).set(false).is_ok() {
            let _ = fs::remove_file(note.path());
        }
    }
}
