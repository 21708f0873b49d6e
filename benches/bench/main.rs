//! Measures each figure of docs/performance.md beside its baseline. `make bench` runs it on the release image.
//!
//! Its arguments are the sections to run, and `class=NAME` for another installed StorageClass to measure beside Berth's.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod client;
mod disk;
mod figures;
mod pods;
mod scale;
mod simulated;

use support::*;

/// `scale` is last, because it leaves the cluster full of simulated nodes.
const SECTIONS: [&str; 7] = ["size", "start", "restart", "fio", "remount", "agent", "scale"];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (classes, chosen): (Vec<&str>, Vec<&str>) =
        words.iter().map(String::as_str).partition(|word| word.starts_with("class="));
    let classes: Vec<&str> = classes.into_iter().map(|word| word.trim_start_matches("class=")).collect();
    if let Some(word) = chosen.iter().find(|word| !SECTIONS.contains(word)) {
        eprintln!("{word:?} is neither class=NAME nor one of {}", SECTIONS.join(", "));
        std::process::exit(2);
    }
    classes.iter().for_each(|class| drop(kubectl("get storageclass").arg(class).ok()));
    release::reset();
    // The tests' short interval would have the agents measure all the time.
    release::install(json!({"usageInterval": null}));
    let api = client::Api::new();
    println!("| Measure | Baseline | Berth | Ratio |\n|---|---|---|---|");
    for section in SECTIONS.into_iter().filter(|section| chosen.is_empty() || chosen.contains(section)) {
        match section {
            "size" => figures::sizes(),
            "start" => pods::start(&api, &classes),
            "restart" => pods::restart(&api),
            "fio" => disk::fio(&classes),
            "remount" => disk::remount(&api),
            "agent" => disk::many_volumes(&api),
            _ => scale::run(&api),
        }
    }
}

/// A namespace that is removed with all its data when it is dropped.
struct Yard(Namespace);

impl Yard {
    fn new(topic: &str) -> Self {
        let namespace = Namespace { name: format!("bench-{topic}-{:x}", fastrand::u16(..)) };
        namespace.create();
        Self(namespace)
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            remove(&self.0);
        }
    }
}
