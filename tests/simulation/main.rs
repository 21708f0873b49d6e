//! A seeded simulation. It drives the real `plan/` and `store/` code through histories of user actions and faults, on a
//! clock that it controls, and checks the promises after every step.
//!
//! `BERTH_HISTORIES` sets how many histories run, and `BERTH_SEED` the first seed.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod cluster;
mod fs;
mod history;
mod kubernetes;
mod oracle;

use crate::history::{Run, Step};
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
    let (next, erasures, remounts) = (AtomicU64::new(first), AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < first + count)
        {
            let steps = history::generate(seed);
            let Ok(oracle) = Run::play(&steps) else {
                next.store(first + count, Ordering::Relaxed);
                let steps = shrink(steps);
                let story: Vec<String> = steps.iter().map(|(action, _)| format!("  {action:?}")).collect();
                panic!("BERTH_SEED={seed}: {}\n{}", Run::play(&steps).err().unwrap(), story.join("\n"));
            };
            erasures.fetch_add(oracle.erasures as u64, Ordering::Relaxed);
            remounts.fetch_add(oracle.remounts as u64, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    let (erasures, remounts) = (erasures.into_inner(), remounts.into_inner());
    println!("{count} histories, with {erasures} erasures and {remounts} remounts of written data");
    assert!(erasures >= count / 10 && remounts >= count / 10, "the histories reach too little to prove anything");
}
