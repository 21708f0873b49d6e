//! Who cannot do what.

use crate::support::*;

#[test]
fn an_agent_cannot_write_the_objects_of_another_node() {
    let t = Scenario::shared("fence");
    t.apply([volume("mine", "16Mi").on("node1"), volume("theirs", "16Mi").on("node2")]);
    let [mine, theirs] = ["mine", "theirs"].map(|name| t.reason(&format!("bpv/{name}"), "Bound", "")["status"].clone());
    let bound = format!(
        "--bound-object-kind Pod --bound-object-name {}",
        name_of(&release::agent("node1"))
    );
    let config = kubeconfig(&release::system().kubectl("create token berth-agent").words(&bound).ok());
    let agent = |words: &str| {
        kubectl(words)
            .words("--dry-run=server -n berth-system")
            .arg("--kubeconfig")
            .arg(config.path())
    };
    let patch = |object: String, patch: Value| {
        agent(&format!("patch {object} --type merge"))
            .arg("-p")
            .arg(patch.to_string())
    };
    let (data, store) = (
        |it: &Value| format!("storedvolume/{}", text(&it["volumeID"])),
        |it: &Value| format!("store/{}", text(&it["store"])),
    );

    patch(data(&mine), json!({"status": {"keptBecause": "it may"}})).ok();
    let fence = "only the objects of node node1";
    patch(data(&theirs), json!({"status": {"phase": "Erasing", "purge": true}})).refused(fence);
    patch(data(&theirs), json!({"status": {"node": "node1"}})).refused(fence);
    patch(data(&mine), json!({"status": {"node": "node2"}})).refused(fence);
    patch(store(&theirs), json!({"status": {"node": "node1"}})).refused(fence);
    agent(&format!("delete {}", data(&theirs))).refused(fence);
    patch(data(&mine), json!({"spec": {"importFrom": "/etc"}})).refused("may clear it, but not set it");
    let order = json!({"data": theirs["volumeID"], "group": [], "maxPause": "10s", "room": "0", "remote": true});
    patch(data(&mine), json!({"spec": {"copyFrom": order}})).refused("spec.copyFrom: an agent may clear it");
    patch(store(&mine), json!({"spec": {"cordoned": true}})).refused("may not change the spec");
    for lease in ["berth-agent.node2", "berth-leader"] {
        patch(format!("lease/{lease}"), json!({"spec": {"holderIdentity": "me"}}))
            .refused("only the Lease berth-agent.node1");
    }
}

fn kubeconfig(token: &str) -> tempfile::NamedTempFile {
    let (mut config, file) = (
        kubectl("config view --flatten --minify").json(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    config["users"][0]["user"] = json!({"token": token.trim()});
    std::fs::write(file.path(), config.to_string()).unwrap();
    file
}

#[test]
fn an_editor_cannot_reach_the_data_or_the_room_of_another_namespace() {
    let t = Scenario::shared("victim");
    let widget = t.widgets("node1", 1);
    t.apply([
        reservation("db", json!({&widget: 1})),
        volume("data", "16Mi").on("node1"),
        volume("old", "16Mi").on("node1"),
    ]);
    let [id, released] = ["data", "old"].map(|name| id_of(&t.reason(&format!("bpv/{name}"), "Bound", "")));
    let (claim_spec, uid) = (t.get("pvc/data")["spec"].clone(), uid_of(&t.ready("rsv/db")));
    t.delete("bpv/old");

    let own = t.another_namespace("editor");
    own.kubectl("create rolebinding edit --clusterrole edit --serviceaccount")
        .arg(format!("{}:default", own.name))
        .ok();
    own.kubectl("create role all --verb * --resource persistentvolumes.berth.dev/status")
        .ok();
    own.kubectl("create rolebinding all --role all --serviceaccount")
        .arg(format!("{}:default", own.name))
        .ok();
    let config = kubeconfig(&own.kubectl("create token default").ok());
    let editor = |run: Run| run.arg("--kubeconfig").arg(config.path());
    let status = json!({"status": {"volumeID": id}});
    let holder = pod("holder")
        .label("berth.dev/holder", &uid)
        .annotation("berth.dev/holder", &format!("{}/db", t.name));
    let objects = [
        volume("by-id", "16Mi").spec(json!({"restoreFrom": released})),
        volume("data", "16Mi").on("node1").with(status.clone()),
        claim("by-annotation", "berth", "16Mi").annotation("berth.dev/restore-from", &released),
        claim("by-pv", "berth", "16Mi")
            .spec(json!({"volumeName": claim_spec["volumeName"], "accessModes": ["ReadWriteOncePod"]})),
        claim("by-selector", "berth", "16Mi")
            .spec(json!({"selector": claim_spec["selector"], "accessModes": ["ReadWriteOncePod"]})),
        pod("by-label").label(RESERVATION, "db").needs(&widget, 1),
        pod("inline").mount_source(json!({"csi": {"driver": "csi.berth.dev"}})),
        holder.needs(&widget, 1).spec(json!({"schedulerName": "by-hand"})),
    ];
    eventually("the role is in force", || {
        editor(own.send("apply", objects.clone())).attempt()
    });
    own.reason("bpv/by-id", "RestoreFailed", "this namespace has no data");
    own.waits("pvc/by-annotation", "RestoreFailed", "this namespace has no data");
    own.waits("pvc/by-pv", "RestoreFailed", "the data of another namespace");
    assert_ne!(id_of(&own.reason("bpv/data", "Bound", "")), id);
    editor(own.patching("bpv/data --subresource status", status)).refused("only Berth's controller");
    own.waits("pod/by-label", "ReservationMissing", "");
    own.bind("holder", "node1").refused("holds this room");
    own.event("inline", "FailedMount", "not supported");
    assert_eq!(own.get("pvc/by-selector")["status"]["phase"], "Pending");

    assert_says(&editor(own.berth("volumes")).ok(), "by-id");
    editor(own.berth(&format!("purge {released} --yes"))).refused("there is no data");
    assert_eq!(t.phase(&id, "Live")["spec"]["owner"]["namespace"], t.name);
    t.phase(&released, "Released");
}

#[test]
fn the_controller_meets_the_restricted_pod_security_level_with_a_read_only_root() {
    let t = Scenario::shared("restricted");
    t.kubectl("label namespace")
        .arg(&t.name)
        .arg("pod-security.kubernetes.io/enforce=restricted")
        .ok();
    let spec = release::system().get("deployment/berth-controller")["spec"]["template"]["spec"].clone();
    assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    let copy = object("v1", "Pod", "copy")
        .spec(spec)
        .spec(json!({"serviceAccountName": "default", "serviceAccount": "default"}));
    t.send("create --dry-run=server", [copy]).ok();
    t.send("create --dry-run=server", [pod("plain")])
        .refused("violates PodSecurity");
}

#[test]
fn an_editor_may_apply_a_restore_from_one_source_but_not_from_a_directory() {
    let t = Scenario::shared("no-import");
    drop(t.editor());
    let apply = format!("apply --as {}", t.name);
    t.send(&apply, [restore("undo", json!({"snapshot": "early"}))]).ok();
    let directory = json!({"directory": {"node": "node1", "path": "/srv/none", "size": "16Mi"}});
    t.send(&apply, [restore("in", directory).spec(json!({"volumes": ["data"]}))])
        .refused("may import a directory");
    t.send(&apply, [restore("both", json!({"snapshot": "early", "empty": true}))])
        .refused("give one of");
}
