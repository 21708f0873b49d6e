//! How the time of a snapshot grows with its data.

use crate::Yard;
use crate::client::Api;
use crate::disk;
use crate::figures::{compare, median};
use crate::support::*;
use std::time::Instant;

const FILESYSTEMS: [(&str, &str); 3] = [
    ("XFS", "mkfs.xfs -qK"),
    ("btrfs", "mkfs.btrfs -qK"),
    (
        "ext4",
        "mkfs.ext4 -q -E nodiscard,lazy_itable_init=0,lazy_journal_init=0",
    ),
];
/// pgbench's scale for 2.5 GB of tables.
pub const SCALE: u32 = 160;
pub const LOAD: &str = "pgbench -n -c 4";

/// Those of these names, or all if there is none. Each comes with the command that makes it.
pub fn chosen(names: &[&str]) -> Vec<(&'static str, &'static str)> {
    let is_chosen = |(name, _): &(&str, &str)| names.is_empty() || names.iter().any(|it| it.eq_ignore_ascii_case(name));
    FILESYSTEMS.into_iter().filter(is_chosen).collect()
}

pub fn run(api: &Api, filesystems: &[&str]) {
    for (filesystem, mkfs) in chosen(filesystems) {
        let store = disk::plug_in(1, 8, mkfs);
        growth(api, filesystem);
        disk::unplug(1, &store);
    }
}

pub fn in_bay(volume: Value) -> Value {
    volume
        .on("node1")
        .spec(json!({"storeClass": "bay", "keepFor": "0s"}))
        .annotation("berth.dev/max-pause", "5m")
}

/// Seconds from making an object until a watch shows it Ready.
pub fn time_to_ready(api: &Api, t: &Namespace, object: &Value) -> f64 {
    let collection = crate::client::collection(object, &t.name);
    let path = format!("{collection}?fieldSelector=metadata.name%3D{}", name_of(object));
    let began = Instant::now();
    api.run(async { tokio::join!(api.create(&t.name, object), api.until(&path, 1, is_ready)) });
    began.elapsed().as_secs_f64()
}

/// Returns the seconds until it was Ready, and those of its pause.
pub fn take(api: &Api, t: &Namespace, name: &str, source: &str) -> (f64, f64) {
    let took = time_to_ready(
        api,
        t,
        &snapshot(name, &[source]).spec(json!({"maxPause": "5m", "keepFor": "0s"})),
    );
    let status = &t.get(&format!("bsnap/{name}"))["status"];
    let pause: jiff::SignedDuration = text(&status["pause"]).parse().unwrap();
    (took, pause.as_secs_f64())
}

pub fn erase(t: &Namespace, objects: &str, left: usize) {
    t.delete(objects);
    within(300, "the copies are erased", || require(t.stored().len() == left, ""));
}

/// Snapshots of idle data, and of ten times as much.
fn growth(api: &Api, filesystem: &str) {
    let yard = Yard::new("growth");
    let t = &yard.0;
    let time = |fill: &str| {
        t.apply([in_bay(volume("data", "4Gi"))]);
        let data = format!("/mnt/bay/volumes/{}/data", id_of(&t.ready("bpv/data")));
        cluster::on(1, &format!("cd {data}; {fill}; sync -f .; sleep 3"))
            .limited(600)
            .ok();
        let once = |_| {
            let (took, _) = take(api, t, "copy", "data");
            erase(t, "bsnap/copy", 1);
            took
        };
        let times: Vec<f64> = (0..3).map(once).collect();
        erase(t, "bpv/data", 0);
        median(&times)
    };
    let bytes = |megabytes: u32| time(&format!("head -c {megabytes}MB /dev/urandom >file"));
    compare(
        &format!("{filesystem}: a snapshot of 250 MB, and of 2.5 GB"),
        bytes(250),
        bytes(2500),
        "s",
    );
    let files = |thousands: u32| {
        time(&format!(
            "for dir in $(seq {thousands}); do mkdir $dir; head -c 4096000 /dev/urandom | split -a 3 -b 4096 - $dir/; done"
        ))
    };
    compare(
        &format!("{filesystem}: a snapshot of 10,000 files, and of 100,000"),
        files(10),
        files(100),
        "s",
    );
}
