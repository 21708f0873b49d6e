//! New volumes that start as copies.

use crate::support::*;

fn reader(t: &Namespace, claim: &str) -> String {
    t.apply([pod(claim).mount(claim).spec(preferring("node2"))]);
    let sum = t.checksum(claim);
    assert_eq!(node_of(&t.running(claim)), "node1");
    sum
}

#[test]
fn a_copy_has_the_files_of_its_instant_in_any_backend_and_outlives_its_source() {
    let t = Scenario::shared("clone");
    t.apply([
        volume("data", "32Mi").on("node1").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    let early = t.fill("user");
    t.berth("snapshot data --name early").ok();
    let late = t.fill("user");
    t.berth("clone early files --backend Directory").ok();
    t.berth("clone snapshot/early larger --size 64Mi").ok();
    t.berth("clone pvc/data live").ok();
    t.berth("clone files image --backend Image").ok();
    t.delete("pod/user bpv/data bsnap/early");
    assert_eq!(
        ["files", "larger", "image", "live"].map(|name| reader(&t, name)),
        [early.clone(), early.clone(), early, late]
    );
    assert!(t.df("larger", "/data").0 > 40);
    assert_eq!(t.get("bpv/files")["status"]["size"], "32Mi");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_starts_from_a_claim_or_a_snapshot_of_its_own_namespace_only() {
    let t = Scenario::shared("source");
    let of_claim = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}});
    let of_snapshot = json!({"dataSourceRef": {"apiGroup": "berth.dev", "kind": "Snapshot", "name": "snap"}});
    t.apply([claim("data", "berth", "16Mi"), pod("user").on("node1").mount("data")]);
    let sum = t.fill("user");
    t.apply([
        claim("cloned", "berth", "16Mi").spec(of_claim.clone()),
        claim("restored", "berth-image", "32Mi").spec(of_snapshot.clone()),
    ]);
    t.waits("pvc/restored", "SourceUnavailable", "no Snapshot snap");
    t.apply([
        snapshot("snap", &["data"]),
        claim("small", "berth", "8Mi").spec(of_snapshot.clone()),
    ]);
    assert_eq!([reader(&t, "cloned"), reader(&t, "restored")], [sum.clone(), sum]);
    t.waits("pvc/small", "InvalidSpec", "its source has the size 16Mi");

    let other = t.another_namespace("stranger");
    let id = text(&t.get("bsnap/snap")["status"]["volumes"][0]["volumeID"]);
    other.apply([
        claim("one", "berth", "16Mi").spec(of_claim),
        claim("two", "berth", "16Mi").spec(of_snapshot),
        snapshot("snap", &["data"]),
    ]);
    other.apply([volume("three", "16Mi").spec(json!({"restoreFrom": id}))]);
    other.waits("pvc/one", "SourceUnavailable", "no volume or Berth claim data");
    other.waits("pvc/two", "SourceUnavailable", "is not Ready");
    other.reason("bpv/three", "RestoreFailed", "this namespace has no data");
}

#[test]
fn a_raw_device_is_snapshotted_and_cloned() {
    let t = Scenario::shared("snap-block");
    let block = |name: &str, size: &str| claim(name, "berth-image", size).spec(json!({"volumeMode": "Block"}));
    let device = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    t.apply([
        block("data", "16Mi"),
        pod("user").mount("data").container(device.clone()),
    ]);
    t.running("user");
    let checksum = |pod: &str| t.sh(pod, "head -c 16777216 /dev/raw | sha256sum");
    t.sh("user", "dd if=/dev/urandom of=/dev/raw bs=1M count=4 seek=3");
    let sum = checksum("user");
    t.berth("snapshot data --name snap").ok();
    t.sh("user", "dd if=/dev/urandom of=/dev/raw bs=1M count=4 conv=fsync");
    let source = json!({"dataSourceRef": {"apiGroup": "berth.dev", "kind": "Snapshot", "name": "snap"}});
    t.apply([
        block("copy", "32Mi").spec(source),
        pod("reader").mount("copy").container(device),
    ]);
    t.running("reader");
    assert_eq!(
        (checksum("reader"), t.sh("reader", "wc -c </dev/raw")),
        (sum, (32 << 20).to_string())
    );
}

#[test]
fn a_source_that_the_api_server_would_drop_is_kept_or_refused() {
    let t = Scenario::shared("dropped");
    t.apply([claim("data", "berth", "16Mi"), pod("user").on("node1").mount("data")]);
    let sum = t.fill("user");
    t.berth("snapshot data --name snap").ok();
    let from = |name: &str, field: &str, changes: Value| {
        let source = json!({"apiGroup": "berth.dev", "kind": "Snapshot", "name": "snap"}).with(changes);
        claim(name, "berth", "16Mi").spec(json!({field: source}))
    };
    t.apply([
        from("older", "dataSource", json!({})),
        from("own", "dataSourceRef", json!({"namespace": t.name})),
    ]);
    assert_eq!([reader(&t, "older"), reader(&t, "own")], [sum.clone(), sum]);
    for (field, changes, refusal) in [
        ("dataSourceRef", json!({"namespace": "other"}), "of its own namespace"),
        ("dataSource", json!({"kind": "PersistentVolume"}), "name a Snapshot"),
    ] {
        let manifest = from("wrong", field, changes).to_string();
        t.kubectl("create -f -").input(&manifest).refused(refusal);
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn claims_that_are_made_again_each_take_their_own_volume_of_a_snapshot() {
    let t = Scenario::shared("own-part");
    let start = |spec: Value| {
        t.apply(["data", "wal"].map(|name| claim(name, "berth", "16Mi").spec(spec.clone())));
        t.apply([pod("user").mount("data").mount("wal")]);
        t.running("user");
    };
    start(json!({}));
    t.sh("user", "echo data >/data/word; echo wal >/data2/word");
    t.berth("snapshot data wal --name both").ok();
    t.delete("pod/user pvc/data pvc/wal");
    t.berth("purge data wal --yes").ok();
    start(json!({"dataSourceRef": {"apiGroup": "berth.dev", "kind": "Snapshot", "name": "both"}}));
    assert_eq!(t.sh("user", "cat /data/word /data2/word"), "data\nwal");
}
