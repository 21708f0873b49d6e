//! Limits on I/O, by a field and by a VolumeAttributesClass.

use crate::support::io_limits::{await_limit, is_held_to_a_mebibyte};
use crate::support::*;

#[test]
fn a_running_pods_limit_is_set_changed_and_lifted() {
    let t = Scenario::shared("io-limits");
    t.apply([volume("data", "32Mi"), pod("user").mount("data")]);
    let user = t.running("user");
    t.patch("bpv/data", json!({"spec": {"ioLimits": {"throughput": "1Mi"}}}));
    t.reason("bpv/data", "Bound", "1Mi a second on the whole disk");
    await_limit(&user, Some(1 << 20));
    assert!(is_held_to_a_mebibyte(&t, "user", "/data"));
    t.patch("bpv/data", json!({"spec": {"ioLimits": {"throughput": "2Mi"}}}));
    await_limit(&user, Some(2 << 20));
    t.patch("bpv/data", json!({"spec": {"ioLimits": null}}));
    await_limit(&user, None);
    t.assert_undisturbed(&user);
}

#[test]
fn a_claim_is_made_with_one_attributes_class_and_changes_to_another() {
    let t = Scenario::shared("attributes");
    let [slow, fast] = ["1Mi", "500Mi"].map(|rate| {
        let name = format!("{}-{}", t.name, rate.to_lowercase());
        let class = json!({"driverName": "csi.berth.dev", "parameters": {"throughput": rate, "iops": "5000"}});
        t.apply_global(object("storage.k8s.io/v1", "VolumeAttributesClass", &name).with(class));
        name
    });
    let data = claim("data", "berth-image", "32Mi").spec(json!({"volumeAttributesClassName": slow}));
    t.apply([data, pod("user").mount("data")]);
    let user = t.running("user");
    t.has("pvc/data", "/status/currentVolumeAttributesClassName", slow.as_str());
    await_limit(&user, Some(1 << 20));
    assert!(is_held_to_a_mebibyte(&t, "user", "/data"));

    t.patch("pvc/data", json!({"spec": {"volumeAttributesClassName": fast}}));
    let changed = t.has("pvc/data", "/status/currentVolumeAttributesClassName", fast.as_str());
    t.has(
        &format!("pv/{}", text(&changed["spec"]["volumeName"])),
        "/spec/volumeAttributesClassName",
        fast.as_str(),
    );
    await_limit(&user, Some(500 << 20));
    let listed = t.berth("volumes -o wide").ok();
    assert!(listed.contains("5000 IOPS and 500Mi a second"), "{listed}");
    t.assert_undisturbed(&user);
}
