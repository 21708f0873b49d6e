//! Velero's and VolSync's steps, as their source has them.

use crate::support::*;

const MOVER: &str = "velero.io/dynamic-pv-restore";

/// Fills a claim in the tool's own namespace, and deletes it with its PV retained. Returns the checksum and the PV.
fn fill_and_free(tool: &Namespace, name: &str, node: &str) -> (String, String) {
    tool.apply([claim(name, "berth", "16Mi"), pod(name).on(node).mount(name)]);
    let sum = tool.fill(name);
    let pv = text(&tool.get(&format!("pvc/{name}"))["spec"]["volumeName"]);
    tool.patch(
        &format!("pv/{pv}"),
        json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
    );
    tool.delete(&format!("pod/{name} pvc/{name}"));
    (sum, pv)
}

/// A claim as Velero restores it: with its labels and annotations, and no owner, selector or volume.
fn restored(old: &Value) -> Value {
    let mut annotations = old["metadata"]["annotations"].clone();
    annotations
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.contains("kubernetes.io/"));
    claim(&name_of(old), &text(&old["spec"]["storageClassName"]), "16Mi")
        .spec(json!({"accessModes": old["spec"]["accessModes"]}))
        .with(json!({"metadata": {"annotations": annotations, "finalizers": old["metadata"]["finalizers"]}}))
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_data_mover_fills_the_claim_of_a_restored_volume_which_then_takes_it() {
    let t = Scenario::shared("mover");
    let velero = t.another_namespace("velero");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    let backed_up = t.get("pvc/data");
    t.delete("pod/user bpv/data");
    t.gone("pvc/data");
    t.berth("purge data --yes").ok();

    t.apply([restored(&backed_up).spec(json!({"selector": {"matchLabels": {MOVER: "word"}}}))]);
    t.apply([pod("user").mount("data"), volume("data", "16Mi")]);
    let target_claim = t.until("pvc/data", "has a node", |it| {
        it["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string()
    });
    let node = text(&target_claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]);
    t.reason("bpv/data", "Populating", "data mover");
    let (sum, pv) = fill_and_free(&velero, "temporary", &node);
    t.patch("pvc/data", json!({"spec": {"volumeName": pv}}));
    let target = json!({"namespace": t.name, "name": "data", "uid": null, "resourceVersion": null});
    t.patch(
        &format!("pv/{pv}"),
        json!({"metadata": {"labels": {MOVER: "word"}}, "spec": {"claimRef": target}}),
    );
    t.has(&format!("pv/{pv}"), "/status/phase", "Bound");
    t.patch(
        &format!("pv/{pv}"),
        json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
    );

    assert_eq!(t.checksum("user"), sum);
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    assert_eq!(uid_of(&t.get("pvc/data")), uid_of(&target_claim));
    t.has(&format!("storedvolume/{id}"), "/spec/keepFor", "3d");
    t.delete("pod/user bpv/data");
    t.gone("pvc/data");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn a_freed_pv_hands_its_data_to_the_claim_that_selects_it() {
    let t = Scenario::shared("selected");
    let (sum, pv) = fill_and_free(&t.another_namespace("velero"), "temporary", "node2");
    // Its class keeps the claims of other tests away from it. A scheduler that had yet to see the PV freed would choose
    // a node, after which Kubernetes binds only by name.
    t.apply_global(storage_class(&t.name, json!({})).with(json!({"volumeBindingMode": "Immediate"})));
    let freed = json!({"claimRef": null, "storageClassName": t.name, "persistentVolumeReclaimPolicy": "Delete"});
    t.patch(
        &format!("pv/{pv}"),
        json!({"metadata": {"labels": {MOVER: t.name}}, "spec": freed}),
    );
    t.has(&format!("pv/{pv}"), "/status/phase", "Available");
    let selector = json!({"selector": {"matchLabels": {MOVER: t.name}}});
    t.apply([claim("data", &t.name, "16Mi").spec(selector), pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn each_round_of_a_backup_reads_new_data_and_its_clone_holds_no_room_afterwards() {
    let t = Scenario::shared("rounds");
    let image = format!("{}-image", t.name);
    t.apply_global(storage_class(&t.name, json!({"onRecreate": "Restore"})));
    t.apply_global(storage_class(&image, json!({"backend": "Image"})));
    t.apply([claim("data", &t.name, "16Mi"), pod("user").mount("data")]);
    let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}});
    let mover = pod("mover")
        .mount("src")
        .spec(json!({"securityContext": {"fsGroup": 7}}));
    for (class, mode) in [
        (&t.name, "ReadWriteOnce"),
        (&t.name, "ReadOnlyMany"),
        (&image, "ReadWriteOnce"),
    ] {
        let sum = t.fill("user");
        let clone = claim("src", class, "16Mi")
            .spec(source.clone())
            .spec(json!({"accessModes": [mode]}));
        t.apply([clone, mover.clone()]);
        assert_eq!(t.checksum("mover"), sum, "{class} {mode}");
        let id = t.claim_id("src");
        t.delete("pod/mover pvc/src");
        cluster::wait_until_erased(&id);
    }
    t.apply([claim("src", &image, "16Mi").spec(source), mover]);
    t.fill("mover");
    let written = format!("storedvolume/{}", t.claim_id("src"));
    t.delete("pod/mover pvc/src");
    t.has(&written, "/status/disk/pristine", false);
    t.stays(2, &written, "is kept", |it| it["spec"]["keepFor"] == "3d");
}

#[test]
fn a_store_that_a_pods_hook_has_frozen_is_thawed() {
    let t = Scenario::alone("hook");
    let disk = Disk::new(&t, "96M");
    disk.start(1);
    t.afterwards(|| drop(cluster::on(1, "fsfreeze -u /mnt/bay").printed()));
    let privileged = json!({"securityContext": {"privileged": true}});
    t.apply([
        claim("hooked", "berth-bay", "8Mi"),
        pod("hooked").mount("hooked").container(privileged),
        claim("other", "berth-bay", "8Mi"),
        pod("other").mount("other"),
    ]);
    t.all_ready("pods", 2);
    t.sh("hooked", "fsfreeze --freeze /data");
    t.exec("other", "touch /data/file").limited(60).ok();
}
