//! Waits. A check gives `Err` with what it saw, which is printed if the time runs out.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// In milliseconds.
static POLL: AtomicU64 = AtomicU64::new(200);

/// Long enough for a failover and a kubelet's back-off on a busy machine. It is no claim about speed.
static PATIENCE: AtomicU64 = AtomicU64::new(90);

/// For the virtual machine, which is slow, and slower for each look that takes a core from it.
pub fn slow_down() {
    POLL.store(1500, Ordering::Relaxed);
    PATIENCE.store(240, Ordering::Relaxed);
}

fn pause() {
    sleep(Duration::from_millis(POLL.load(Ordering::Relaxed)));
}

/// Whether `make soak` asks for the long form of a test.
pub fn soak() -> bool {
    std::env::var_os("BERTH_SOAK").is_some()
}

pub type Check<T = ()> = Result<T, String>;

pub fn require(holds: bool, seen: impl Display) -> Check {
    if holds { Ok(()) } else { Err(seen.to_string()) }
}

#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Check<T>) -> T {
    within(PATIENCE.load(Ordering::Relaxed), what, check)
}

#[track_caller]
pub fn within<T>(seconds: u64, what: &str, mut check: impl FnMut() -> Check<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(found) => return found,
            Err(seen) if start.elapsed().as_secs() >= seconds => {
                panic!("waited {seconds} s in vain until {what}. Last seen:\n{seen}")
            }
            Err(_) => pause(),
        }
    }
}

/// Shows that something does not happen, where a single look might only be too early.
#[track_caller]
pub fn throughout(seconds: u64, what: &str, mut check: impl FnMut() -> Check) {
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        if let Err(seen) = check() {
            panic!(
                "after {:.1?} it was no longer true that {what}:\n{seen}",
                start.elapsed()
            );
        }
        pause();
    }
}
