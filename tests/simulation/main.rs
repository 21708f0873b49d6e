//! A seeded simulation. It drives the real queue, locks, reconcilers and disk format through histories of user actions and faults, on a
//! clock that it controls, and checks the promises after every step.
//!
//! `BERTH_HISTORIES` sets how many histories run, `BERTH_SEED` the first seed, and `BERTH_FAILURES` how many may fail
//! before it stops. A failure is told as its shortest history, with what each step changed.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Fails the history unless a promise holds.
macro_rules! promise {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

mod accounts;
mod api;
mod at_rest;
mod cluster;
mod copies;
mod fs;
mod history;
mod kubernetes;
mod leases;
mod lending;
mod machine;

mod oracle;
mod replica;
mod run;
mod snapshots;
mod story;
mod users;
mod watches;
mod wishes;

use history::Step;
use parking_lot::Mutex;
use run::Run;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Leaves out every step that the failure does not need.
fn shrink(mut steps: Vec<Step>) -> Vec<Step> {
    loop {
        let before = steps.len();
        for at in (0..before).rev() {
            let shorter = [&steps[..at], &steps[at + 1..]].concat();
            if Run::play(&shorter).is_err() {
                steps = shorter;
            }
        }
        if steps.len() == before {
            return steps;
        }
    }
}

#[test]
fn no_history_of_actions_and_faults_breaks_a_promise() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (setting("BERTH_SEED", 0), setting("BERTH_HISTORIES", 600));
    let (next, totals) = (AtomicU64::new(first), Mutex::new(BTreeMap::<&str, u64>::new()));
    let failures = AtomicU64::new(0);
    let work = || {
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < first + count)
        {
            let steps = history::generate(seed);
            let Ok(oracle) = Run::play(&steps) else {
                if failures.fetch_add(1, Ordering::Relaxed) + 1 >= setting("BERTH_FAILURES", 1) {
                    next.store(first + count, Ordering::Relaxed);
                }
                println!("BERTH_SEED={seed}: {}", Run::story_of(&shrink(steps)));
                continue;
            };
            let counts = [
                ("steps", oracle.accounts.steps as u64),
                ("steps checked for overcommit", oracle.accounts.steps_checked as u64),
                ("snapshots", oracle.snapshots.count as u64),
                ("moves of a snapshot", oracle.snapshots.moves() as u64),
            ];
            for (what, number) in oracle.seen.into_iter().chain(counts) {
                *totals.lock().entry(what).or_default() += number;
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    let totals = totals.into_inner();
    println!("{count} histories: {totals:?}");
    assert_eq!(failures.into_inner(), 0, "histories have failed");
    if count < 600 {
        return;
    }
    assert!(100 * totals["steps checked for overcommit"] >= 70 * totals["steps"]);
    for (what, one_in) in [
        ("erasures", 10),
        ("remounts", 10),
        ("snapshots", 10),
        ("moves", 20),
        ("moves of a snapshot", 200),
        ("rollbacks", 50),
        ("restores of data", 50),
        ("restores of nothing", 50),
        ("imports", 200),
        ("clones", 200),
        ("reads through views", 200),
        ("requests that came again", 50),
        ("deaths of a disk with data", 50),
    ] {
        let seen = totals.get(what).copied().unwrap_or(0);
        assert!(
            seen >= count / one_in,
            "the histories have too few {what} to prove anything: {seen}"
        );
    }
}
