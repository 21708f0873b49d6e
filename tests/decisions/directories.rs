//! The import of a directory in place of another driver's claim, and what a backup of etcd makes of it.

use crate::kit::{Cluster, after, mounting, store_of};
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

const YEAR: i64 = 365 * 86_400;

/// Another driver's claim `ns/data`, and its PV `old`.
fn put_old_claim(cluster: &mut Cluster, made: i64) {
    let spec = json!({"storageClassName": "legacy", "volumeName": "old"});
    let metadata = json!({"uid": "old-claim", "creationTimestamp": after(made)});
    cluster.claim("data", json!({"metadata": metadata, "spec": spec}));
    let spec = json!({"persistentVolumeReclaimPolicy": "Delete", "capacity": {"storage": "16Mi"}});
    cluster.put(Kind::CorePv, "old", json!({"spec": spec}));
}

fn import() -> Value {
    json!({"volumes": ["data"], "from": {"directory": {"node": "one", "path": "/old"}}})
}

fn begin(cluster: &mut Cluster) {
    let backends = json!({"status": {"backends": ["Directory"]}});
    cluster.put(Kind::Store, store_of("one").as_str(), backends);
    put_old_claim(cluster, 0);
    cluster.restore("in", import());
    cluster.reconcile(Kind::Restore, "ns/in", 10);
}

/// Returns the ID of the imported data, and the Restore as it was before its cutover.
fn imported(cluster: &mut Cluster) -> (String, Value) {
    begin(cluster);
    let restore = cluster.get(Kind::Restore, "ns/in");
    cluster.play(10);
    let id = cluster.data_of("ns/data")["metadata"]["name"].clone();
    (id.as_str().unwrap().into(), restore)
}

/// The old claim is back, and the disk still says that the data has the new one.
fn rewind(cluster: &mut Cluster, claim_made: i64) {
    cluster.remove(Kind::Pvc, "ns/data");
    cluster.remove(Kind::Restore, "ns/in");
    put_old_claim(cluster, claim_made);
}

fn assert_claim_is_for(cluster: &Cluster, id: &str) {
    let claim = cluster.get(Kind::Pvc, "ns/data");
    assert_eq!(claim["metadata"]["annotations"][names::RESTORE_FROM], id);
    let policy = &cluster.get(Kind::CorePv, "old")["spec"]["persistentVolumeReclaimPolicy"];
    assert_eq!(policy, "Retain");
}

#[test]
fn an_import_replaces_the_old_claim_and_retains_its_pv_also_when_a_backup_of_etcd_has_brought_both_back() {
    let mut cluster = Cluster::new();
    let (id, restore) = imported(&mut cluster);
    assert_claim_is_for(&cluster, &id);

    // A StatefulSet may have made the old claim again.
    for claim_made in [0, 15] {
        rewind(&mut cluster, claim_made);
        cluster.put(Kind::Restore, "ns/in", restore.clone());
        cluster.pod("late", "1m", mounting(&["data"]));
        cluster.play(20);
        let said = cluster.says(Kind::Restore, "ns/in");
        assert!(said.starts_with("InUse") && said.ends_with("late"), "{said}");
        assert_eq!(cluster.get(Kind::Pvc, "ns/data")["metadata"]["uid"], "old-claim");
        cluster.remove(Kind::Pod, "ns/late");
        cluster.play(20);
        assert_claim_is_for(&cluster, &id);
    }
}

#[test]
fn an_import_that_came_back_can_be_deleted_while_it_waits() {
    let mut cluster = Cluster::new();
    let (_, restore) = imported(&mut cluster);
    rewind(&mut cluster, 0);
    cluster.put(Kind::Restore, "ns/in", restore);
    cluster.pod("late", "1m", mounting(&["data"]));
    cluster.play(20);
    cluster.put(
        Kind::Restore,
        "ns/in",
        json!({"metadata": {"deletionTimestamp": after(20)}}),
    );
    cluster.play(20);
    assert_eq!(cluster.get(Kind::Restore, "ns/in")["metadata"]["finalizers"], json!([]));
}

#[test]
fn an_import_waits_for_a_pod_that_has_started_on_the_old_claim_during_its_cutover() {
    let mut cluster = Cluster::new();
    begin(&mut cluster);
    cluster.play_agents(10);
    cluster.reconcile(Kind::Restore, "ns/in", 10);
    assert_eq!(cluster.get(Kind::Restore, "ns/in")["status"]["phase"], "CuttingOver");
    cluster.pod("late", "1m", mounting(&["data"]));
    cluster.play(10);
    let said = cluster.says(Kind::Restore, "ns/in");
    assert!(said.starts_with("InUse") && said.ends_with("late"), "{said}");
    assert_eq!(cluster.get(Kind::Pvc, "ns/data")["metadata"]["uid"], "old-claim");
    cluster.remove(Kind::Pod, "ns/late");
    cluster.play(20);
    let data = cluster.data_of("ns/data");
    assert_claim_is_for(&cluster, data["metadata"]["name"].as_str().unwrap());
}

#[test]
fn imported_data_outlasts_its_delay_only_while_another_drivers_claim_or_its_restore_is_back() {
    for (claim_made, has_restore, phase, words) in [
        (Some(0), false, "Orphaned", "`berth restore vol-"),
        (Some(15), false, "Orphaned", "`berth restore vol-"),
        (None, true, "Orphaned", "Restore in is giving it back"),
        (None, false, "Erasing", "null"),
    ] {
        let mut cluster = Cluster::new();
        let (id, restore) = imported(&mut cluster);
        rewind(&mut cluster, claim_made.unwrap_or(0));
        if claim_made.is_none() {
            cluster.remove(Kind::Pvc, "ns/data");
        }
        if has_restore {
            cluster.put(Kind::Restore, "ns/in", restore);
        }
        cluster.reconcile(Kind::StoredVolume, &id, 20);
        let unused = json!({"status": {"disk": {"unusedSince": after(20)}}});
        cluster.put(Kind::StoredVolume, &id, unused);
        cluster.reconcile(Kind::StoredVolume, &id, YEAR);
        let status = &cluster.get(Kind::StoredVolume, &id)["status"];
        assert_eq!(status["phase"], phase, "{status}");
        assert!(status["keptBecause"].to_string().contains(words), "{status}");
    }
}

#[test]
fn the_claim_that_came_back_is_not_imported_a_second_time() {
    let mut cluster = Cluster::new();
    let (id, _) = imported(&mut cluster);
    rewind(&mut cluster, 0);
    cluster.restore("again", import());
    cluster.play(20);
    let said = cluster.says(Kind::Restore, "ns/again");
    assert!(said.contains(&format!("an earlier import left {id}")), "{said}");
    assert_eq!(cluster.get(Kind::Pvc, "ns/data")["metadata"]["uid"], "old-claim");
}
