//! Kubernetes' own snapshot API. The test plays the part of the snapshot-controller, on small CRDs of its own.

use crate::support::*;

const GROUP: &str = "snapshot.storage.k8s.io";
const API: &str = "snapshot.storage.k8s.io/v1";
const PROTECTION: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

fn crd(api: &str, kind: &str, scope: &str) -> Value {
    let ((group, version), plural) = (api.split_once('/').unwrap(), kind.to_lowercase() + "s");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
    )
    .annotation("api-approved.kubernetes.io", "unapproved, a stand-in for tests")
    .spec(json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]}))
}

/// Makes a VolumeSnapshot and its content, bound to each other. Returns the content as kubectl names it.
fn bind(t: &Scenario, name: &str, source: Value, policy: &str) -> String {
    let content = format!("{}-{name}", t.name);
    eventually("the CRDs are served", || {
        t.send("apply", [object(API, "VolumeSnapshot", name)]).attempt()
    });
    let claimant = json!({"namespace": t.name, "name": name, "uid": uid_of(&t.get(&format!("volumesnapshot/{name}")))});
    let spec =
        json!({"driver": "csi.berth.dev", "deletionPolicy": policy, "source": source, "volumeSnapshotRef": claimant});
    t.apply([object(API, "VolumeSnapshotContent", &content)
        .spec(spec)
        .with(json!({"metadata": {"finalizers": [PROTECTION]}}))]);
    t.patch(
        &format!("volumesnapshot/{name} --subresource status"),
        json!({"status": {"boundVolumeSnapshotContentName": content}}),
    );
    format!("volumesnapshotcontent/{content}")
}

fn delete(t: &Scenario, content: &str) {
    t.start_deleting(content);
    t.stays(1, content, "waits for its VolumeSnapshot to go", |_| true);
    t.kubectl(&format!(
        "annotate {content} snapshot.storage.kubernetes.io/volumesnapshot-being-deleted=yes"
    ))
    .ok();
    t.gone(content);
}

#[test]
fn a_content_is_served_as_a_sidecar_would_and_its_deletion_policy_decides_what_becomes_of_the_data() {
    let t = Scenario::shared("content");
    t.apply_global(crd(API, "VolumeSnapshot", "Namespaced"));
    t.apply_global(crd(API, "VolumeSnapshotContent", "Cluster"));
    t.apply([claim("data", "berth", "16Mi"), pod("user").mount("data")]);
    let (sum, began) = (t.fill("user"), jiff::Timestamp::now().as_nanosecond() as i64);

    let first = bind(&t, "first", json!({"volumeHandle": t.claim_id("data")}), "Retain");
    let content = t.until(&first, "is ready", |it| {
        it["status"]["readyToUse"] == true && it["metadata"]["annotations"].as_object().unwrap().len() == 1
    });
    let (status, handle) = (&content["status"], text(&content["status"]["snapshotHandle"]));
    assert!(
        (began..began + 200_000_000_000).contains(&status["creationTime"].as_i64().unwrap()),
        "{status}"
    );
    assert_eq!(status["restoreSize"], 16 << 20);
    t.fill("user");
    delete(&t, &first);
    t.delete("bsnap --all");
    t.phase(&handle, "Released");

    // As Velero restores: with a pre-provisioned content.
    let second = bind(&t, "second", json!({"snapshotHandle": handle}), "Delete");
    let source = json!({"dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": "second"}});
    t.apply([
        claim("copy", "berth", "16Mi").spec(source.clone()),
        pod("reader").mount("copy"),
    ]);
    assert_eq!(t.checksum("reader"), sum);

    let other = t.another_namespace("stranger");
    other.apply([
        object(API, "VolumeSnapshot", "second"),
        claim("copy", "berth", "16Mi").spec(source),
    ]);
    other.patch(
        "volumesnapshot/second --subresource status",
        json!({"status": t.get("volumesnapshot/second")["status"]}),
    );
    other.waits("pvc/copy", "SourceUnavailable", "is not ready to use");

    let of_a_volume = bind(&t, "third", json!({"snapshotHandle": t.claim_id("data")}), "Delete");
    t.until(&of_a_volume, "has an error", |it| {
        text(&it["status"]["error"]["message"]).contains("no store reports a snapshot")
    });
    delete(&t, &of_a_volume);
    delete(&t, &second);
    cluster::wait_until_erased(&handle);
    t.phase(&t.claim_id("data"), "Live");
    serves_a_group(&t);
}

/// It shares the CRDs of the test above.
fn serves_a_group(t: &Scenario) {
    const GROUP_API: &str = "groupsnapshot.storage.k8s.io/v1beta2";
    const KEYS: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot";
    t.apply_global(crd(GROUP_API, "VolumeGroupSnapshotContent", "Cluster"));
    t.apply([
        volume("wal", "16Mi").on(&node_of(&t.running("user"))),
        pod("logger").mount("wal"),
    ]);
    let (sum, volumes) = (t.fill("logger"), [t.claim_id("data"), t.claim_id("wal")]);
    let claimant = json!({"namespace": t.name, "name": "both", "uid": "both"});
    let spec = json!({"driver": "csi.berth.dev", "deletionPolicy": "Delete", "source": {"volumeHandles": volumes}, "volumeGroupSnapshotRef": claimant});
    let content = object(GROUP_API, "VolumeGroupSnapshotContent", &t.name)
        .spec(spec)
        .with(json!({"metadata": {"finalizers": [format!("{KEYS}content-bound-protection")]}}));
    eventually("the CRD is served", || t.send("apply", [content.clone()]).attempt());
    let group = format!("volumegroupsnapshotcontent/{}", t.name);
    let status = t.has(&group, "/status/readyToUse", true)["status"].clone();
    let members = items(&status["volumeSnapshotInfoList"]);
    assert_eq!(
        members.iter().map(|it| text(&it["volumeHandle"])).collect::<Vec<_>>(),
        volumes
    );
    assert_eq!(members[0]["creationTime"], members[1]["creationTime"]);

    t.fill("logger");
    let member = bind(
        t,
        "member",
        json!({"snapshotHandle": members[1]["snapshotHandle"]}),
        "Delete",
    );
    let source = json!({"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": "member"});
    t.apply([claim("in-place", "berth", "1Mi").spec(json!({"dataSource": source, "accessModes": ["ReadOnlyMany"]}))]);
    t.has("pvc/in-place", "/status/phase", "Bound");
    t.apply([pod("backup").mount("in-place")]);
    assert_eq!(t.checksum("backup"), sum);
    t.delete("pod/backup pvc/in-place");
    delete(t, &member);
    t.ready(&format!("bsnap/{}", t.name));
    t.kubectl(&format!("annotate {group} {KEYS}-being-deleted=yes")).ok();
    t.delete(&group);
    members
        .iter()
        .for_each(|member| cluster::wait_until_erased(&text(&member["snapshotHandle"])));
}
