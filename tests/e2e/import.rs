//! `berth import`.

use crate::support::*;

/// A claim bound to a directory on node1, as local-path-provisioner would make it, with files in it.
pub fn legacy(t: &Scenario, name: &str, path: &str) -> String {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["node1"]}]});
    t.apply_global(object("v1", "PersistentVolume", &format!("{}-{name}", t.name)).spec(json!({
        "hostPath": {"path": path, "type": "DirectoryOrCreate"}, "capacity": {"storage": "1Gi"}, "storageClassName": "legacy",
        "accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": t.name, "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    })));
    let bound = json!({"volumeName": format!("{}-{name}", t.name)});
    t.apply([
        claim(name, "legacy", "1Gi").label("app", "old").spec(bound),
        pod("user").mount(name),
    ]);
    t.fill("user")
}

/// Keeps the claim `data` from going, or lets it go.
pub fn hold_claim(t: &Namespace, holds: bool) {
    let finalizers = holds.then_some(["berth.test/hold"]);
    t.patch("pvc/data", json!({"metadata": {"finalizers": finalizers}}));
}

/// While claims cannot be deleted, an import gets as far as its last pass.
pub fn forbid_deleting_claims(t: &Scenario) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["persistentvolumeclaims"]});
    let within = json!({"matchLabels": {"kubernetes.io/metadata.name": t.name}});
    t.deny(
        json!({"resourceRules": [rule], "namespaceSelector": within}),
        "no claim may go",
    );
    let may_delete = || t.kubectl("delete pvc/data --dry-run=server").attempt();
    eventually("the policy is in force", || require(may_delete().is_err(), ""));
}

#[test]
fn a_directory_on_the_same_filesystem_is_renamed_in_under_its_claims_old_name() {
    let t = Scenario::shared("rename");
    let path = format!("/var/lib/{} it's $(old)", t.name);
    let sum = legacy(&t, "data", &path);
    let inode = t.sh("user", "stat -c %i /data/payload/a");
    t.berth("import data --yes").refused("these pods use");
    t.delete("pod/user");
    t.berth("import other --node node1 --size 16Mi --yes --path /var/lib/no-such-directory")
        .refused("not a directory on this node");
    t.berth("import other --node node1 --size 16Mi --yes --path /var/lib")
        .refused("overlaps the store");
    assert_says(&t.berth("import data --dry-run").ok(), &path);
    assert!(t.stored().is_empty());

    t.berth("import data --yes").ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!(
        (t.checksum("user"), t.sh("user", "stat -c %i /data/payload/a")),
        (sum, inode)
    );
    let claim = t.get("pvc/data");
    assert_eq!(
        (&claim["spec"]["storageClassName"], &claim["metadata"]["labels"]["app"]),
        (&json!("berth"), &json!("old"))
    );
    assert!(!cluster::path(1, &path).exists());
}

#[test]
fn a_copy_from_another_filesystem_survives_a_killed_agent_and_leaves_the_original() {
    let t = Scenario::alone("copy-in");
    let path = format!("/mnt/{}", t.name);
    let sum = legacy(&t, "data", &path);
    t.sh("user", "cd /data; ln payload/a hard; ln -s /etc/passwd link; mkfifo pipe; chown 7:8 payload/b; chmod 2750 payload; truncate -s 3G sparse");
    let listing = "cd /data; find . ! -type d | sort | xargs stat -c '%N %s %h %u:%g %a %Y'; stat -c %a payload";
    let before = t.sh("user", listing);
    t.delete("pod/user");

    let (namespace, agent) = (&*t, release::agent("node1"));
    let said = std::thread::scope(|scope| {
        let import = scope.spawn(|| namespace.berth("import data --yes").printed());
        eventually("the copy is under way", || {
            require(
                namespace
                    .stored()
                    .iter()
                    .any(|it| it["status"]["progress"]["percent"].is_number()),
                "",
            )
        });
        release::kill(&agent);
        import.join().unwrap()
    });
    assert!(said.contains("% copied") && said.contains("data has vol-"), "{said}");
    t.apply([pod("user").mount("data")]);
    assert_eq!((t.checksum("user"), t.sh("user", listing)), (sum, before));
    assert!(cluster::path(1, &path).join("payload/a").exists());
}

#[test]
fn a_directory_that_a_container_has_mounted_is_not_moved() {
    let t = Scenario::shared("busy-source");
    let path = format!("/var/lib/{}", t.name);
    let sum = legacy(&t, "data", &path);
    t.berth(&format!("import other --node node1 --size 16Mi --yes --path {path}"))
        .refused("is in use");
    assert!(cluster::path(1, &path).join("payload/a").exists());
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn an_import_goes_on_when_its_command_is_killed_and_its_workload_never_starts_empty() {
    let t = Scenario::shared("killed");
    let sum = legacy(&t, "data", &format!("/mnt/{}", t.name));
    t.delete("pod/user");
    hold_claim(&t, true);
    let import = t.berth("import data --yes").start();
    t.until("pvc/data", "is being deleted", |it| {
        it["metadata"]["deletionTimestamp"].is_string()
    });
    drop(import);
    hold_claim(&t, false);
    // As a StatefulSet would, unless Berth's claim is there first.
    drop(t.send("create", [claim("data", "berth", "1Gi")]).attempt());
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
    t.all_ready("restores", 1);
}

#[test]
fn an_import_that_is_held_up_takes_what_was_written_meanwhile() {
    let t = Scenario::shared("stale-copy");
    legacy(&t, "data", &format!("/mnt/{}", t.name));
    t.delete("pod/user");
    forbid_deleting_claims(&t);
    t.berth("import data --yes").refused("ValidatingAdmissionPolicy");

    t.apply([pod("user").mount("data")]);
    let sum = t.fill("user");
    t.delete("pod/user");
    t.delete(&format!("validatingadmissionpolicybinding/{}", t.name));
    t.all_ready("restores", 1);
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}
