//! Manifests as people type and save them, right and wrong.

use crate::support::*;

#[test]
fn a_bad_quantity_duration_or_name_is_refused_at_apply_naming_the_field() {
    let t = Scenario::shared("bad-input");
    let data = |spec: Value| volume("data", "1Gi").spec(spec);
    let db = |spec: Value| reservation("db", json!({"cpu": 1})).spec(spec);
    let mut cases = vec![
        (data(json!({"keepFor": "3 days"})), "spec.keepFor"),
        (data(json!({"keepFor": "-1h"})), "spec.keepFor"),
        (data(json!({"keepFor": "99999999999999999999d"})), "spec.keepFor"),
        (data(json!({"backend": "Zfs"})), "spec.backend"),
        (data(json!({"restoreFrom": "yesterday"})), "spec.restoreFrom"),
        (data(json!({"reservation": "r".repeat(64)})), "spec.reservation"),
        (data(json!({"sharred": true})), "sharred"),
        (db(json!({"releaseAfterIdle": "0s"})), "spec.releaseAfterIdle"),
        (db(json!({"fallbackAfter": "1w"})), "spec.fallbackAfter"),
        (reservation("db", json!({})), "spec.resources"),
        (reservation(&"r".repeat(64), json!({"cpu": 1})), "metadata.name"),
        (pod("p").label(TIER, "gold"), "label berth.dev/tier"),
        (
            pod("p").reserved().annotation("berth.dev/fallback-after", "soon"),
            "annotation berth.dev/fallback-after",
        ),
    ];
    for bad in [json!(0), json!("-1Gi"), json!("5GB"), json!("1e30"), json!(true)] {
        cases.push((data(json!({"size": bad})), "spec.size"));
        cases.push((db(json!({"resources": {"memory": bad}})), "spec.resources"));
    }
    for (manifest, field) in cases {
        eprintln!("trying {manifest}");
        t.send("create --dry-run=server", [manifest]).refused(field);
    }
}

#[test]
fn a_fixed_field_cannot_change_and_a_volume_cannot_shrink() {
    let t = Scenario::shared("fixed");
    t.apply([
        volume("data", "32Mi").on("node1"),
        reservation("db", json!({"cpu": "10m"})).on("node1"),
    ]);
    t.reason("bpv/data", "Bound", "");
    t.ready("rsv/db");
    for (object, spec, field) in [
        ("bpv/data", json!({"shared": true}), "spec.shared"),
        ("bpv/data", json!({"backend": "Image"}), "spec.backend"),
        ("bpv/data", json!({"reservation": "db"}), "reservation"),
        ("bpv/data", json!({"nodeSelector": {HOSTNAME: "node2"}}), "nodeSelector"),
        ("bpv/data", json!({"size": "16Mi"}), "shrink"),
        ("rsv/db", json!({"nodeSelector": {HOSTNAME: "node2"}}), "nodeSelector"),
    ] {
        t.patching(object, json!({"spec": spec})).refused(field);
    }
}

#[test]
fn manifests_give_the_same_result_however_they_are_typed_and_saved() {
    let t = Scenario::shared("typed");
    let manifest = |name: &str, spec: &str| {
        format!("apiVersion: berth.dev/v1\nkind: Reservation\nmetadata:\n  name: {name}\nspec:\n  {spec}\n")
    };
    let plain = "resources: {cpu: 50m, memory: 1Mi}\n  releaseAfterIdle: 90m";
    let loose = "resources: {cpu: 0.05, memory: 1048576}\n  releaseAfterIdle: 1h30m\n  fallbackAfter: never\n  \
                 nodeSelector: {}\n  tolerations: null\n  podSelector:\n  storeClass: ''";
    for (name, saved) in [
        ("plain", manifest("plain", plain)),
        (
            "windows",
            format!("\u{feff}{}", manifest("windows", plain).replace('\n', "\r\n")),
        ),
        ("loose", manifest("loose", loose)),
    ] {
        t.kubectl("apply -f -").input(&saved).ok();
        assert_eq!(
            t.ready(&format!("rsv/{name}"))["status"]["held"],
            json!({"cpu": "50m", "memory": "1Mi"})
        );
    }
}

#[test]
fn a_volume_that_was_exported_with_its_status_can_be_created_again_on_its_data() {
    let t = Scenario::shared("exported");
    t.apply([
        volume("data", "20M").on("node1").spec(json!({"keepFor": "forever"})),
        pod("before").mount("data"),
    ]);
    let sum = t.fill("before");
    t.reason("bpv/data", "Bound", "");
    let exported = t.kubectl("get bpv/data -o yaml").ok();
    t.delete("pod/before bpv/data");
    t.kubectl("create -f -").input(&exported).ok();
    t.apply([pod("after").mount("data")]);
    assert_eq!(t.checksum("after"), sum);
}
