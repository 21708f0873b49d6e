//! Where a Quota may go, and when it shrinks or comes from a Directory.

use crate::disk::{reconcile, record, with_facts};
use crate::holding::assert_waits;
use crate::kit::{Cluster, id, merged, store_of};
use berth::agent::volume::access;
use berth::api::names;
use berth::cache::Kind;
use berth::storage::Entry;
use serde_json::{Value, json};

fn enforcing() -> Value {
    json!({"status": {"backends": ["Directory", "Image", "Quota"]}})
}

fn not_enforcing() -> Value {
    let lack = json!({"backend": "Quota", "message": "run this"});
    json!({"status": {"backends": ["Directory", "Image"], "unavailableBackends": [lack]}})
}

fn quota() -> Value {
    json!({"spec": {"backend": "Quota"}, "status": {"disk": {"quota": {"enforced": true}}}})
}

/// Reconciles `ns/data` until its status is written. Returns its conditions as `Reason: message`.
fn settle(cluster: &mut Cluster) -> String {
    for seconds in [0, 10, 20, 30] {
        cluster.reconcile(Kind::BerthVolume, "ns/data", seconds);
    }
    let volume = cluster.get(Kind::BerthVolume, "ns/data");
    let each = volume["status"]["conditions"].as_array().unwrap().iter();
    each.map(|it| format!("{}: {}\n", it["reason"].as_str().unwrap(), it["message"]))
        .collect()
}

#[test]
fn a_new_quota_goes_only_to_a_store_that_serves_it() {
    for (second, expected) in [(enforcing(), Ok("two")), (not_enforcing(), Err("run this"))] {
        let mut cluster = Cluster::new();
        cluster.node("two", "20Mi");
        cluster.put(Kind::Node, "two", json!({"metadata": {"labels": {"any": "one"}}}));
        cluster.put(Kind::Node, "one", json!({"metadata": {"labels": {"any": "one"}}}));
        cluster.put(Kind::Store, store_of("one").as_str(), not_enforcing());
        cluster.put(Kind::Store, store_of("two").as_str(), second);
        cluster.volume(json!({"spec": {"backend": "Quota", "nodeSelector": {"any": "one"}}}));
        let said = settle(&mut cluster);
        let placed = cluster
            .cache
            .stored_volumes
            .all()
            .next()
            .map(|data| data.status.node.as_str());
        assert_eq!(placed, expected.ok());
        if let Err(part) = expected {
            assert!(said.starts_with("BackendUnavailable") && said.contains(part), "{said}");
        }
    }
}

#[test]
fn the_controller_passes_on_only_a_change_that_can_be_made_and_takes_back_only_one_that_is_not_under_way() {
    let ordered = json!({"spec": {"backend": "Quota"}});
    let refused = merged(
        ordered.clone(),
        json!({"status": {"problem": {"fault": "DoesNotFit", "message": ""}}}),
    );
    let growing = merged(quota(), json!({"spec": {"size": "32Mi"}}));
    let rewound = merged(quota(), json!({"status": {"disk": {"size": "32Mi"}}}));
    let asks = |backend: &str, size: &str| json!({"spec": {"backend": backend, "size": size}});
    let cases = [
        (
            "a conversion",
            enforcing(),
            json!({}),
            asks("Quota", "16Mi"),
            ("Quota", "16Mi"),
        ),
        (
            "on a store with no quotas",
            not_enforcing(),
            json!({}),
            asks("Quota", "16Mi"),
            ("Directory", "16Mi"),
        ),
        (
            "withdrawn while under way",
            enforcing(),
            ordered.clone(),
            asks("Directory", "16Mi"),
            ("Quota", "16Mi"),
        ),
        (
            "withdrawn once refused",
            enforcing(),
            refused,
            asks("Directory", "16Mi"),
            ("Directory", "16Mi"),
        ),
        (
            "withdrawn too late",
            enforcing(),
            quota(),
            asks("Directory", "16Mi"),
            ("Quota", "16Mi"),
        ),
        ("a shrink", enforcing(), quota(), asks("Quota", "8Mi"), ("Quota", "8Mi")),
        (
            "a size from before a rewind",
            enforcing(),
            rewound.clone(),
            asks("Quota", "16Mi"),
            ("Quota", "32Mi"),
        ),
        (
            "a shrink after that",
            enforcing(),
            rewound,
            asks("Quota", "20Mi"),
            ("Quota", "20Mi"),
        ),
        (
            "of a Directory",
            enforcing(),
            json!({}),
            asks("Directory", "8Mi"),
            ("Directory", "16Mi"),
        ),
        (
            "before its conversion",
            enforcing(),
            ordered,
            asks("Quota", "8Mi"),
            ("Quota", "16Mi"),
        ),
        (
            "while it grows",
            enforcing(),
            growing,
            asks("Quota", "8Mi"),
            ("Quota", "32Mi"),
        ),
    ];
    for (case, store, data, volume, expected) in cases {
        let mut cluster = Cluster::new();
        cluster.put(Kind::Store, store_of("one").as_str(), store);
        cluster.data("a", data);
        cluster.volume(volume);
        settle(&mut cluster);
        let spec = &cluster.stored("a")["spec"];
        assert_eq!(
            (spec["backend"].as_str().unwrap(), spec["size"].as_str().unwrap()),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_quota_that_is_not_in_force_says_so_on_its_volume() {
    let escaped = merged(
        quota(),
        json!({"status": {"disk": {"quota": {"enforced": false, "message": "chattr"}}}}),
    );
    let cases = [
        (enforcing(), quota(), None),
        (not_enforcing(), quota(), Some("run this")),
        (enforcing(), escaped, Some("chattr")),
    ];
    for (store, data, expected) in cases {
        let mut cluster = Cluster::new();
        cluster.put(Kind::Store, store_of("one").as_str(), store);
        cluster.data("a", data);
        cluster.volume(json!({"spec": {"backend": "Quota"}}));
        let said = settle(&mut cluster);
        let warning = said.lines().find(|line| line.starts_with("NotEnforced"));
        assert_eq!(
            warning.map(|line| line.contains(expected.unwrap())),
            expected.map(|_| true),
            "{said}"
        );
    }
}

#[test]
fn the_agent_shrinks_only_a_quota_on_an_order_and_converts_only_what_is_unmounted() {
    let order = json!({"spec": {"size": "8Mi"}, "status": {"shrink": true}});
    let (smaller, converted) = (json!({"spec": {"size": "8Mi"}}), json!({"spec": {"backend": "Quota"}}));
    let cases = [
        (quota(), order.clone(), true, "Shrink"),
        (json!({}), order, false, "Directory null"),
        (quota(), smaller, false, "Quota null"),
        (json!({}), converted.clone(), false, "Convert"),
        (json!({}), converted, true, "Quota \"ConversionPending\""),
        // An object from before the conversion.
        (quota(), json!({"spec": {"backend": "Directory"}}), false, "Quota null"),
    ];
    for (on_disk, change, in_use, expected) in cases {
        let entry = Entry::Whole {
            record: record(on_disk.clone()),
            resize_due: false,
        };
        let object = merged(on_disk, change);
        let found = match with_facts(&entry, in_use, |observed| reconcile(Some(object.clone()), &observed, 0)) {
            (Some(action), _) => format!("{action:?}").split('(').next().unwrap().to_owned(),
            (None, it) => format!(
                "{} {}",
                it["spec"]["backend"].as_str().unwrap(),
                it["status"]["problem"]["fault"]
            ),
        };
        assert_eq!(found, expected, "{object}");
    }
}

#[test]
fn a_mount_waits_for_a_conversion_but_not_for_one_that_has_failed() {
    for (fault, expected) in [
        (None, true),
        (Some("ConversionPending"), true),
        (Some("DoesNotFit"), false),
        (Some("DiskError"), false),
    ] {
        let mut cluster = Cluster::new();
        let problem = fault.map(|fault| json!({"fault": fault, "message": ""}));
        cluster.data(
            "a",
            json!({"spec": {"backend": "Quota"}, "status": {"problem": problem}}),
        );
        let data = cluster.cache.stored_volumes.all().next().unwrap();
        assert_eq!(
            access::awaits_conversion(data, &record(json!({}))),
            expected,
            "{fault:?}"
        );
        assert!(!access::awaits_conversion(data, &record(quota())));
    }
}

#[test]
fn a_volume_that_names_no_backend_gets_a_limit_where_its_store_enforces_one_unless_it_is_a_copy_of_a_directory() {
    let copy = json!({"copyOf": {"volume": "old"}});
    for (case, store, spec, expected) in [
        ("enforced", enforcing(), json!({}), "Quota"),
        ("not enforced", not_enforcing(), json!({}), "Directory"),
        ("named", enforcing(), json!({"backend": "Directory"}), "Directory"),
        ("a copy", enforcing(), copy, "Directory"),
    ] {
        let mut cluster = Cluster::new();
        cluster.put(Kind::Store, store_of("one").as_str(), store);
        cluster.put(Kind::BerthVolume, "ns/old", json!({"spec": {"size": "16Mi"}}));
        cluster.data("old", json!({"spec": {"owner": {"name": "old", "uid": "ns/old"}}}));
        cluster.volume(json!({"spec": merged(json!({"nodeSelector": {"kubernetes.io/hostname": "one"}}), spec)}));
        cluster.reconcile(Kind::BerthVolume, "ns/old", 0);
        cluster.reconcile(Kind::BerthVolume, "ns/data", 0);
        assert_eq!(cluster.data_of("ns/data")["spec"]["backend"], expected, "{case}");
        assert_eq!(cluster.stored("old")["spec"]["backend"], "Directory", "{case}");
    }
}

#[test]
fn a_claim_says_when_no_store_serves_its_quota_and_while_that_is_not_in_force() {
    let mut cluster = Cluster::new();
    let class = json!({"volumeBindingMode": "Immediate", "parameters": {"backend": "Quota"}});
    cluster.put(Kind::Class, "berth", class);
    cluster.claim(
        "new",
        json!({"metadata": {"annotations": {names::PROVISIONER: names::DRIVER}}}),
    );
    cluster.bound_claim("data", json!({}));
    cluster.put(Kind::StoredVolume, id("data").as_str(), quota());
    let turn = |cluster: &mut Cluster, store: Value, from: i64| {
        cluster.put(Kind::Store, store_of("one").as_str(), store);
        for seconds in [from, from + 5] {
            cluster.reconcile(Kind::Pvc, "ns/new", seconds);
            cluster.reconcile(Kind::Pvc, "ns/data", seconds);
        }
    };
    turn(&mut cluster, not_enforcing(), 0);
    assert_waits(&cluster, Kind::Pvc, "ns/new", "BackendUnavailable", "run this");
    assert_waits(&cluster, Kind::Pvc, "ns/data", "NotEnforced", "run this");
    let mut enabled = enforcing();
    enabled["status"]["unavailableBackends"] = json!([]);
    turn(&mut cluster, enabled, 10);
    assert_eq!(cluster.data_of("ns/new")["spec"]["backend"], "Quota");
    assert_eq!(
        cluster.get(Kind::Pvc, "ns/data")["metadata"]["annotations"][names::WAITING],
        Value::Null
    );
}
