//! `berth pause`. It prints a line when the pods stand still, and one when they run again: for how many milliseconds
//! they were paused, or why the pause does not count.

use super::cgroup::{self, Freezer};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

pub const FROZEN: &str = "frozen";
pub const TIMED_OUT: &str = "timed out";

pub const NOT_STOPPED: &str = "not stopped";
/// How long the first try waits for the pods to stand still. Each further try waits twice as long.
const FIRST_TRY: Duration = Duration::from_millis(100);
/// How long they run between two tries.
const BETWEEN_TRIES: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_millis(2);
/// What resuming may take on a busy node.
const MARGIN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    milliseconds: u64,
    cgroups: Vec<PathBuf>,
}

/// The agent may be dead, which must not stop this.
fn report(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn run(Arguments { milliseconds, cgroups }: Arguments) {
    if let Err(error) = cgroup::leave_container() {
        return report(format!("nothing could resume them if the agent died ({error})"));
    }
    let (sender, done) = mpsc::channel();
    // A byte or the end of the input: either way the agent is done.
    std::thread::spawn(move || sender.send(io::stdin().read(&mut [0]).is_ok()));
    let freezers: Vec<Freezer> = cgroups.into_iter().map(Freezer::at).collect();
    let began = Instant::now();
    let held = hold(
        &freezers,
        &done,
        began + Duration::from_millis(milliseconds).saturating_sub(MARGIN),
    );
    freezers.iter().for_each(|freezer| drop(freezer.resume()));
    match held {
        Ok(()) => report(began.elapsed().as_millis()),
        Err(error) => report(error),
    }
}

fn all(freezers: &[Freezer], holds: fn(&Freezer) -> io::Result<bool>) -> io::Result<bool> {
    freezers
        .iter()
        .try_fold(true, |so_far, freezer| Ok(holds(freezer)? && so_far))
}

/// A process that is starting may wait for one that has been stopped already, and then never stops itself. So all run
/// again for a moment, if they do not stand still soon.
fn freeze(freezers: &[Freezer], done: &Receiver<bool>, deadline: Instant) -> io::Result<()> {
    let (mut patience, mut began) = (FIRST_TRY, Instant::now());
    // Version 1 may need to be told again.
    while !all(freezers, |freezer| freezer.set(true).and_then(|()| freezer.is_frozen()))? {
        if Instant::now() > deadline || done.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) {
            return Err(io::Error::other(NOT_STOPPED));
        }
        if began.elapsed() > patience {
            freezers.iter().try_for_each(|freezer| freezer.resume())?;
            std::thread::sleep(BETWEEN_TRIES);
            (patience, began) = (patience * 2, Instant::now());
        }
    }
    Ok(())
}

fn hold(freezers: &[Freezer], done: &Receiver<bool>, deadline: Instant) -> io::Result<()> {
    freeze(freezers, done, deadline)?;
    report(FROZEN);
    done.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        .map_err(|_| io::Error::other(TIMED_OUT))?;
    if all(freezers, Freezer::is_set)? {
        Ok(())
    } else {
        Err(io::Error::other("something else resumed them"))
    }
}
