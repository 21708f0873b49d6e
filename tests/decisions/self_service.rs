//! What a namespace's own users can do to its released data, and the delays that they can set.

use crate::kit::{Cluster, after, id, merged, released};
use berth::api::names;
use berth::cache::Kind;
use berth::types::Delay;
use serde_json::{Value, json};

fn shown() -> String {
    format!("ns/{}", id("a"))
}

/// Released data, shown to its namespace, with a request. Returns the cluster after `meddle` and the controller's answer.
fn requested(action: &str, meddle: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put(Kind::Crd, names::RELEASED_VOLUME_CRD, json!({}));
    cluster.data("a", released(0));
    cluster.reconcile(Kind::Namespace, "ns", 1);
    let release = cluster.get(Kind::ReleasedVolume, &shown())["status"]["release"].clone();
    let request = json!({"action": action, "release": release, "until": after(3600)});
    cluster.put(Kind::ReleasedVolume, &shown(), json!({"spec": {"request": request}}));
    meddle(&mut cluster);
    cluster.reconcile(Kind::ReleasedVolume, &shown(), 2);
    cluster
}

fn change(changes: Value) -> impl FnOnce(&mut Cluster) {
    move |cluster| cluster.put(Kind::StoredVolume, id("a").as_str(), changes)
}

#[test]
fn a_purge_reaches_only_the_data_that_it_was_asked_for_as_it_then_was() {
    let phase = |cluster: Cluster| cluster.stored("a")["status"]["phase"].clone();
    assert_eq!(phase(requested("Purge", |_| ())), "Erasing");
    assert_eq!(
        phase(requested("Purge", change(json!({"status": {"phase": "Live"}})))),
        "Live"
    );
    for changes in [
        released(1),
        json!({"spec": {"owner": {"namespace": "other"}}}),
        json!({"spec": {"owner": {"namespaceUID": "earlier"}}}),
        json!({"spec": {"retain": true}}),
        json!({"spec": {"installation": "another"}}),
    ] {
        assert_eq!(
            phase(requested("Purge", change(changes.clone()))),
            "Released",
            "{changes}"
        );
    }
    let turned_off = requested("Purge", |cluster| cluster.cache.settings.tenants_may_purge = false);
    assert_eq!(phase(turned_off), "Released");
    let wanted_again = requested("Purge", |cluster| cluster.volume(json!({})));
    assert_eq!(phase(wanted_again), "Released");
    let being_restored = |cluster: &mut Cluster| cluster.restore("undo", json!({"from": {"data": id("a")}}));
    assert_eq!(phase(requested("Purge", being_restored)), "Released");
    let expired = |cluster: &mut Cluster| {
        cluster.put(
            Kind::ReleasedVolume,
            &shown(),
            json!({"spec": {"request": {"until": after(2)}}}),
        )
    };
    assert_eq!(phase(requested("Purge", expired)), "Released");
}

#[test]
fn the_data_of_an_earlier_namespace_is_neither_purged_nor_shown() {
    let mut cluster = requested("Purge", |cluster| {
        cluster.cache.settings.trust_namespace_names = true;
        cluster.put(Kind::Namespace, "ns", json!({"metadata": {"uid": "later"}}));
    });
    cluster.reconcile(Kind::Namespace, "ns", 3);
    assert_eq!(cluster.stored("a")["status"]["phase"], "Released");
    assert_eq!(cluster.get(Kind::ReleasedVolume, &shown()), Value::Null);
}

#[test]
fn an_annotation_sets_a_claims_delay_and_the_cap_shortens_none_that_data_has() {
    for (had, annotation, cap, expected) in [
        ("3d", Some("5m"), "Forever", "5m"),
        ("3d", None, "Forever", "3d"),
        ("1h", Some("30d"), "Forever", "30d"),
        ("1h", Some("30d"), "2d", "2d"),
        ("30d", Some("30d"), "2d", "30d"),
        ("30d", Some("Forever"), "2d", "30d"),
        ("3d", Some("soon"), "Forever", "3d"),
    ] {
        let mut cluster = Cluster::new();
        cluster.cache.settings.max_keep_for = cap.parse::<Delay>().unwrap();
        let owner = json!({"kind": "PersistentVolumeClaim", "name": "claim", "uid": "ns/claim"});
        cluster.data("a", json!({"spec": {"owner": owner, "keepFor": had}}));
        let deleted = json!({"metadata": {"finalizers": [names::FINALIZER], "deletionTimestamp": after(0)}});
        cluster.claim(
            "claim",
            merged(
                deleted,
                json!({"metadata": {"annotations": {names::KEEP_FOR: annotation}}}),
            ),
        );
        cluster.reconcile(Kind::Pvc, "ns/claim", 1);
        let data = cluster.stored("a");
        assert_eq!(
            [&data["status"]["phase"], &data["spec"]["keepFor"]],
            ["Released", expected],
            "{had} {annotation:?} {cap}"
        );
    }
}

#[test]
fn nothing_is_erased_while_the_cache_has_a_gap() {
    let mut cluster = requested("Purge", |cluster| cluster.cache.gaps.extend([Kind::Pvc]));
    cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 7200);
    assert_eq!(cluster.stored("a")["status"]["phase"], "Released");
    cluster.cache.gaps.clear();
    cluster.reconcile(Kind::StoredVolume, id("a").as_str(), 7200);
    assert_eq!(cluster.stored("a")["status"]["phase"], "Erasing");
}
