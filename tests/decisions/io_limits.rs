//! From a VolumeAttributesClass or a volume's field to the limits that its agent is given.

use crate::kit::Cluster;
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

fn ask_for(cluster: &mut Cluster, class: &str) -> Value {
    cluster.put(
        Kind::Pvc,
        "ns/data",
        json!({"spec": {"volumeAttributesClassName": class}}),
    );
    for seconds in [0, 10, 20] {
        cluster.reconcile(Kind::Pvc, "ns/data", seconds);
    }
    cluster.get(Kind::Pvc, "ns/data")["status"].clone()
}

#[test]
fn a_class_that_cannot_be_read_says_why_and_leaves_the_last_limits() {
    let mut cluster = Cluster::new();
    cluster.bound_claim("data", json!({}));
    let class = |parameters: Value| json!({"driverName": names::DRIVER, "parameters": parameters});
    cluster.put(
        Kind::AttributesClass,
        "slow",
        class(json!({"iops": "100", "throughput": "20MiB/s"})),
    );
    let limits = json!({"iops": 100, "throughput": "20Mi"});
    assert_eq!(
        ask_for(&mut cluster, "slow")["currentVolumeAttributesClassName"],
        "slow"
    );
    assert_eq!(
        cluster.get(Kind::CorePv, "pvc-ns-data")["spec"]["volumeAttributesClassName"],
        "slow"
    );
    assert_eq!(cluster.stored("data")["status"]["ioLimits"], limits);

    let cases = [
        (Value::Null, "Pending", "there is no VolumeAttributesClass"),
        (json!({"driverName": "other"}), "Infeasible", "is not for the driver"),
        (class(json!({"iops": "1"})), "Infeasible", "a whole number from 10"),
        (class(json!({"throughput": "125"})), "Infeasible", "a quantity from 1Mi"),
        (class(json!({"type": "gp3"})), "Infeasible", "only iops and throughput"),
    ];
    for (at, (object, status, says)) in cases.into_iter().enumerate() {
        let name = format!("class-{at}");
        if object.is_object() {
            cluster.put(Kind::AttributesClass, &name, object);
        }
        let found = ask_for(&mut cluster, &name);
        assert_eq!(
            found["modifyVolumeStatus"],
            json!({"targetVolumeAttributesClassName": name, "status": status})
        );
        assert_eq!(found["currentVolumeAttributesClassName"], "slow");
        assert!(
            cluster.wait_of("ns/data").contains(says),
            "{}",
            cluster.wait_of("ns/data")
        );
        assert_eq!(cluster.stored("data")["status"]["ioLimits"], limits);
    }

    cluster.put(Kind::AttributesClass, "free", class(json!({"iops": "Unlimited"})));
    assert!(ask_for(&mut cluster, "free")["modifyVolumeStatus"].is_null());
    assert!(cluster.stored("data")["status"]["ioLimits"].is_null());
}

#[test]
fn limits_that_the_agent_cannot_set_are_told_of() {
    let mut cluster = Cluster::new();
    cluster.bound_claim("data", json!({}));
    cluster.put(
        Kind::AttributesClass,
        "slow",
        json!({"driverName": names::DRIVER, "parameters": {"iops": "100"}}),
    );
    ask_for(&mut cluster, "slow");
    assert_eq!(cluster.wait_of("ns/data"), "");
    let why = json!({"status": {"ioUnlimitedBecause": "its store is on no block device"}});
    cluster.put(Kind::StoredVolume, crate::kit::id("data").as_str(), why);
    ask_for(&mut cluster, "slow");
    assert_eq!(
        cluster.wait_of("ns/data"),
        "NotEnforced: its limits on I/O are not in force: its store is on no block device"
    );
}

/// The chart's policy refuses it, where that is installed.
#[test]
fn a_volumes_own_limit_that_cannot_be_read_leaves_the_last_one() {
    let mut cluster = Cluster::new();
    cluster.data("data", json!({}));
    for rate in ["1Mi", "1Ki"] {
        cluster.volume(json!({"spec": {"ioLimits": {"throughput": rate}}}));
        for seconds in [0, 10, 20, 30] {
            cluster.reconcile(Kind::BerthVolume, "ns/data", seconds);
        }
        assert_eq!(
            cluster.stored("data")["status"]["ioLimits"],
            json!({"throughput": "1Mi"})
        );
    }
    let said = cluster.says(Kind::BerthVolume, "ns/data");
    assert!(said.starts_with("InvalidSpec") && said.contains("from 1Mi"), "{said}");
}
