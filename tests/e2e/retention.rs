//! No ordinary event shortens the time for which data is kept.

use crate::support::*;

#[test]
#[ignore = "`make soak` runs it"]
fn a_stateful_set_that_deletes_its_claims_when_scaled_down_gets_the_delay_of_their_class() {
    let t = Scenario::shared("scaled");
    t.apply_global(storage_class(&t.name, json!({"keepFor": "Forever"})));
    let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    let set = |replicas: u32| stateful_set_with_claims(&pod("db"), replicas, &t.name, "16Mi").spec(policy.clone());
    t.apply([set(1)]);
    t.fill("db-0");
    let id = t.claim_id("data-db-0");
    t.apply([set(0)]);
    t.gone("pvc/data-db-0");
    t.stays(4, &format!("storedvolume/{id}"), "is kept", |it| {
        it["spec"]["keepFor"] == "Forever"
    });
    assert!(cluster::has_on_disk(&id));
}

fn retain(t: &Namespace, claim: &str) {
    let pv = text(&t.has(&format!("pvc/{claim}"), "/status/phase", "Bound")["spec"]["volumeName"]);
    t.patch(
        &format!("pv/{pv}"),
        json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
    );
}

#[test]
fn retain_on_the_core_pv_of_a_volume_outlasts_its_claim() {
    let t = Scenario::shared("retained");
    t.apply([volume("data", "16Mi").on("node1").spec(json!({"keepFor": "0s"}))]);
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    let old = uid_of(&t.get("pvc/data"));
    retain(&t, "data");
    t.start_deleting("pvc/data");
    t.until("pvc/data", "is bound anew", |it| {
        uid_of(it) != old && it["status"]["phase"] == "Bound"
    });
    t.delete("bpv/data");
    t.stays(4, &format!("storedvolume/{id}"), "is kept", |it| {
        it["spec"]["keepFor"] == "Forever"
    });
    assert!(cluster::has_on_disk(&id));
}

#[test]
fn retain_on_the_core_pv_of_a_claim_outlasts_a_restore() {
    let t = Scenario::shared("reretained");
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    let id = t.claim_id("data");
    retain(&t, "data");
    t.delete("pvc/data");
    t.berth("restore data --yes").ok();
    assert_eq!(t.claim_id("data"), id);
    t.delete("pvc/data");
    assert_eq!(t.phase(&id, "Released")["spec"]["keepFor"], "Forever");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_huge_annotation_leaves_a_record_that_can_be_read_and_purged() {
    let t = Scenario::shared("annotation");
    let noisy = volume("data", "16Mi")
        .on("node1")
        .annotation("noise", &"\u{1}".repeat(180_000));
    t.send("create", [noisy.annotation("team", "blue"), pod("user").mount("data")])
        .ok();
    t.fill("user");
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    t.delete("pod/user bpv/data");
    assert_eq!(
        t.phase(&id, "Released")["spec"]["owner"]["annotations"],
        json!({"team": "blue"})
    );
    t.berth("purge data --yes").ok();
    cluster::wait_until_erased(&id);
}
