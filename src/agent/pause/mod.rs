//! Pauses pods with the freezer of their cgroups.
//!
//! A process of its own, `berth pause`, does that. It leaves the agent's cgroups first, so it outlives the agent's
//! container, and it resumes the pods when the agent says so, when the agent dies, or when the time is up.

mod cgroup;
pub mod helper;
pub mod watchdog;
mod writers;

pub use writers::{Writers, writing_mounts};

/// Longer than the request for a clone from another node lasts.
const REMEMBERED_FOR: Duration = Duration::from_secs(2 * 86_400);
/// A shorter pause would be over before any pass.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

use cgroup::Freezer;
use parking_lot::{Condvar, Mutex};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::types::VolumeId;

pub struct Pauser {
    /// Has a file for each paused pod, in case the helper is killed together with the agent.
    notes: PathBuf,
    /// The UIDs of the pods that are paused. One pause would end another of the same pod.
    paused: Mutex<BTreeSet<String>>,
    resumed: Condvar,
    /// For each copy that may be tried again: how long pods have been paused for it, and when last.
    spent: Mutex<BTreeMap<VolumeId, (Duration, Instant)>>,
}

/// The pods resume when it is dropped, if not before.
pub struct Pause<'a> {
    pauser: &'a Pauser,
    pods: BTreeSet<String>,
    freezers: Vec<Freezer>,
    helper: Option<Child>,
    copy: VolumeId,
    began: Instant,
    /// For all the tries of this copy, and what is left for this one.
    limit: Duration,
    left: Duration,
}

impl Pauser {
    /// Resumes the pods that an earlier agent left paused.
    pub fn new(notes: PathBuf) -> Self {
        for note in std::fs::read_dir(&notes).into_iter().flatten().flatten() {
            if let Ok(freezer) = Freezer::of_pod(&note.file_name().to_string_lossy()) {
                let _ = freezer.resume();
            }
            let _ = std::fs::remove_file(note.path());
        }
        Self {
            notes,
            paused: Mutex::default(),
            resumed: Condvar::new(),
            spent: Mutex::default(),
        }
    }

    /// Returns for how long pods were paused for a copy.
    pub fn forget(&self, copy: &VolumeId) -> Duration {
        self.spent
            .lock()
            .remove(copy)
            .map_or(Duration::ZERO, |(spent, _)| spent)
    }

    fn spend(&self, copy: &VolumeId, time: Duration) {
        let mut spent = self.spent.lock();
        let before = spent.get(copy).map_or(Duration::ZERO, |(before, _)| *before);
        spent.retain(|_, (_, last)| last.elapsed() < REMEMBERED_FOR);
        spent.insert(copy.clone(), (before + time, Instant::now()));
    }

    /// Returns when all the pods stand still. With none, there is no limit to how long it lasts.
    fn pause(&self, copy: &VolumeId, pods: BTreeSet<String>, limit: Duration) -> io::Result<Pause<'_>> {
        let left = limit.saturating_sub(self.spent.lock().get(copy).map_or(Duration::ZERO, |(spent, _)| *spent));
        if left < SHORTEST_PAUSE && !pods.is_empty() {
            return Err(too_long(limit));
        }
        let freezers = pods.iter().map(|uid| Freezer::of_pod(uid)).collect::<io::Result<_>>()?;
        let mut paused = self.paused.lock();
        self.resumed
            .wait_while(&mut paused, |paused| !paused.is_disjoint(&pods));
        paused.extend(pods.iter().cloned());
        drop(paused);
        let mut pause = Pause {
            pauser: self,
            pods,
            freezers,
            helper: None,
            copy: copy.clone(),
            began: Instant::now(),
            limit,
            left,
        };
        if !pause.pods.is_empty() {
            pause.begin()?;
        }
        Ok(pause)
    }
}

impl Pause<'_> {
    fn begin(&mut self) -> io::Result<()> {
        // A full root disk must not prevent a snapshot.
        let _ = std::fs::create_dir_all(&self.pauser.notes);
        self.pods
            .iter()
            .for_each(|uid| drop(std::fs::write(self.note_of(uid), b"")));
        let mut command = Command::new("/proc/self/exe");
        command
            .arg("pause")
            .arg(self.left.as_millis().to_string())
            .args(self.freezers.iter().map(Freezer::path));
        // The container's own output would keep the runtime waiting for the helper.
        self.helper = Some(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?,
        );
        match self.hear()?.as_str() {
            helper::FROZEN => Ok(()),
            other => Err(self.failure(other)),
        }
    }

    fn note_of(&self, uid: &str) -> PathBuf {
        self.pauser.notes.join(Path::new(uid))
    }

    fn hear(&mut self) -> io::Result<String> {
        let mut line = String::new();
        if let Some(output) = self.helper.as_mut().and_then(|helper| helper.stdout.as_mut()) {
            // With no buffer, no part of the next line is lost.
            BufReader::with_capacity(1, output).read_line(&mut line)?;
        }
        Ok(line.trim_end().into())
    }

    fn failure(&self, said: &str) -> io::Error {
        match said {
            helper::TIMED_OUT => too_long(self.limit),
            helper::NOT_STOPPED => io::Error::other(format!(
                "a process of its pods did not stop within {}s, so they were resumed; it may be waiting for a disk or a network filesystem",
                self.limit.as_secs()
            )),
            "" => io::Error::other("the process that paused its pods was killed"),
            why => io::Error::other(format!("its pods cannot be paused: {why}")),
        }
    }

    /// A callback that fails once the pods have been resumed, since what is copied after that is of no use.
    pub fn watch(&self) -> impl Fn() -> io::Result<()> + use<> {
        let (deadline, limit) = (self.helper.is_some().then(|| self.began + self.left), self.limit);
        move || {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                Err(too_long(limit))
            } else {
                Ok(())
            }
        }
    }

    /// Resumes the pods. Returns how long they were paused, or fails unless that was until now.
    pub fn end(mut self) -> io::Result<Duration> {
        let Some(input) = self.helper.as_mut().and_then(|helper| helper.stdin.as_mut()) else {
            return Ok(Duration::ZERO);
        };
        // It may have ended already, and will have said why.
        let _ = input.write_all(b"\n");
        let said = self.hear()?;
        said.parse().map(Duration::from_millis).map_err(|_| self.failure(&said))
    }
}

fn too_long(limit: Duration) -> io::Error {
    let seconds = limit.as_secs();
    let advice = "try when they write less, or allow a longer pause with maxPause or the annotation berth.dev/max-pause. \
                  On XFS and btrfs the pause is far shorter";
    io::Error::new(
        ErrorKind::TimedOut,
        format!("it could not be finished within a pause of {seconds}s, so its pods were resumed; {advice}"),
    )
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if let Some(mut helper) = self.helper.take() {
            // That closes its input.
            let _ = helper.wait();
            self.pauser.spend(&self.copy, self.began.elapsed());
            self.freezers.iter().for_each(|freezer| drop(freezer.resume()));
        }
        self.pods
            .iter()
            .for_each(|uid| drop(std::fs::remove_file(self.note_of(uid))));
        self.pauser.paused.lock().retain(|uid| !self.pods.contains(uid));
        self.pauser.resumed.notify_all();
    }
}
