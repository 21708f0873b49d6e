//! Tells whether a pod's I/O is held to a limit.

use super::*;
use std::time::Instant;

/// A limit of 1Mi a second allows no less.
const LEAST_SECONDS: f64 = 3.0;

/// Writes 4Mi past the page cache, and says whether that took as long as the limit makes it.
pub fn is_held_to_a_mebibyte(t: &Namespace, pod: &str, dir: &str) -> bool {
    let began = Instant::now();
    t.sh(
        pod,
        &format!("dd if=/dev/zero of={dir}/probe bs=256k count=16 oflag=direct conv=notrunc 2>&1"),
    );
    began.elapsed().as_secs_f64() > LEAST_SECONDS
}

/// What the cgroups of a pod say of its limits on writing, a line for each. In version 2 the pod's own holds for all.
pub fn in_cgroups(pod: &Value) -> String {
    let (machine, uid) = (cluster::machine(&node_of(pod)), uid_of(pod).replace('-', "?"));
    let files = format!(
        "-path '*pod{uid}.slice/io.max' -o -path '*pod{uid}/io.max' -o -path '*pod{uid}*/blkio.throttle.write_bps_device'"
    );
    let show = "while read -r file; do echo limits: $(cat \"$file\"); done";
    cluster::on(machine, &format!("find /sys/fs/cgroup {files} | {show}")).ok()
}

#[track_caller]
pub fn await_limit(pod: &Value, bytes: Option<u64>) {
    eventually(&format!("its cgroups have the limit {bytes:?}"), || {
        let found = in_cgroups(pod);
        let has_it = |line: &str| match bytes {
            Some(bytes) => line
                .split(' ')
                .any(|word| word.trim_start_matches("wbps=") == bytes.to_string()),
            None => line == "limits:",
        };
        require(!found.is_empty() && found.lines().all(has_it), &found)
    });
}
