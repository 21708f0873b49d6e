//! Measures each figure of docs/performance.md beside its baseline. `make bench` runs it on the release image.
//!
//! Its arguments are the sections to run, `class=NAME` for another installed StorageClass to measure beside Berth's, and
//! `nodes=N` for the smaller of the two simulated clusters, or above 500 for the only one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod backups;
mod client;
mod copies;
mod disk;
mod figures;
mod mass_failover;
mod moves;
mod multiply;
mod pauses;
mod plot;
mod pods;
mod population;
mod probes;
mod quota;
mod scale;
mod simulated;
mod standbys;
mod throughput;

use support::*;

/// The last three leave the cluster full of simulated nodes.
const SECTIONS: [&str; 20] = [
    "size",
    "start",
    "restart",
    "fio",
    "remount",
    "agent",
    "quota",
    "copies",
    "pauses",
    "idle",
    "moves",
    "downtime",
    "switch",
    "standbys",
    "idle-standbys",
    "backups",
    "emulated",
    "throughput",
    "crowded",
    "scale",
];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (mut classes, mut chosen, mut nodes) = (Vec::new(), Vec::new(), 100);
    let mut pauses = pauses::Options {
        filesystems: Vec::new(),
        scale: copies::SCALE,
        recover_every: 1,
        loses_leader: false,
    };
    for word in &words {
        match word.split_once('=').map(|(key, value)| (key, value, value.parse())) {
            Some(("class", name, _)) if ["berth", "berth-image"].contains(&name) || classes.contains(&name) => {}
            Some(("class", name, _)) => classes.push(name),
            Some(("nodes", _, Ok(count @ 10..=5000))) if count <= 500 || count % multiply::BLOCK == 0 => nodes = count,
            Some(("filesystem", name @ ("xfs" | "btrfs" | "ext4"), _)) => pauses.filesystems.push(name),
            Some(("pgbench", _, Ok(scale @ 1..=100_000))) => pauses.scale = scale as u32,
            Some(("recover", _, Ok(every @ 1..=30))) => pauses.recover_every = every,
            Some(("lose", "leader", _)) => pauses.loses_leader = true,
            None if SECTIONS.contains(&word.as_str()) => chosen.push(word.as_str()),
            _ => {
                eprintln!(
                    "{word:?} is not class=NAME, nodes=N (10 to 500, or hundreds up to 5000), filesystem=NAME, pgbench=SCALE, \
                     recover=N (1 to 30), lose=leader, or one of {}",
                    SECTIONS.join(", ")
                );
                std::process::exit(2);
            }
        }
    }
    classes
        .iter()
        .for_each(|class| drop(kubectl("get storageclass").arg(class).ok()));
    install();
    let api = client::Api::new();
    println!("| Measure | Baseline | Berth | Ratio |\n|---|---|---|---|");
    for section in SECTIONS
        .into_iter()
        .filter(|section| chosen.is_empty() || chosen.contains(section))
    {
        match section {
            "size" => figures::sizes(),
            "start" => pods::start(&api, &classes),
            "restart" => pods::restart(&api),
            "fio" => disk::fio(
                "node1",
                "/var/lib/bench-bare",
                &[&["berth", "berth-image"], &classes[..]].concat(),
                disk::Jobs::All,
            ),
            "quota" => quota::native(&api),
            "copies" => copies::run(&api, &pauses.filesystems),
            "pauses" => pauses::run(&api, &pauses),
            "idle" => pauses::idle(&api, &pauses.filesystems),
            "moves" => moves::rates(&api),
            "downtime" => moves::downtimes(&api, &pauses.filesystems),
            "switch" => moves::switches(&api),
            "standbys" => standbys::run(&pauses),
            "idle-standbys" => standbys::idle(),
            "backups" => backups::run(),
            "emulated" => quota::emulated(&api),
            "remount" => disk::remount(&api),
            "agent" => disk::many_volumes(&api),
            "crowded" => scale::crowded(&api),
            "throughput" => throughput::run(&api),
            _ if nodes > 500 => scale::largest(&api, nodes),
            _ => scale::run(&api, nodes),
        }
    }
}

fn install() {
    release::reset();
    // The tests' short interval would have the agents measure all the time.
    release::install(json!({"usageInterval": null}));
}

/// A namespace that is removed with all its data when it is dropped.
struct Yard(Namespace);

impl Yard {
    fn new(topic: &str) -> Self {
        let namespace = Namespace {
            name: format!("bench-{topic}-{:x}", fastrand::u16(..)),
        };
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
