//! Limits on I/O in cgroup version 2, under systemd's driver.

use crate::support::io_limits::{await_limit, in_cgroups, is_held_to_a_mebibyte};
use crate::support::*;

#[test]
fn a_pod_is_limited_on_the_disk_of_a_directory_and_on_the_device_of_an_image() {
    let t = Scenario::emulated("io-limits", false);
    let limited = |name: &str, filesystem: &str, backend: &str, rate: &str| {
        vm::volume(name, filesystem, backend, "32Mi").spec(json!({"ioLimits": {"throughput": rate}}))
    };
    t.apply([
        limited("a", "btrfs", "Directory", "1Mi"),
        limited("b", "xfs", "Quota", "3Mi"),
        limited("c", "xfs", "Quota", "4Mi"),
        limited("d", "ext4", "Image", "5Mi"),
        vm::user("user", &["a", "b", "c", "d"]),
    ]);
    let user = t.running("user");
    let slice = format!("*pod{}.slice", uid_of(&user).replace('-', "_"));
    vm::on(&format!("find /sys/fs/cgroup/kubepods.slice -name '{slice}' | grep .")).ok();
    for mebibytes in [1, 3 + 4, 5] {
        await_limit(&user, Some(mebibytes << 20));
    }
    assert_eq!(in_cgroups(&user).matches("wbps=").count(), 3);
    assert!(is_held_to_a_mebibyte(&t, "user", "/v/a"));
    t.patch("bpv a b c d", json!({"spec": {"ioLimits": null}}));
    await_limit(&user, None);
}
