//! `berth import`.

use crate::support::*;

/// A claim bound to a directory on node1, as local-path-provisioner would make it, with files in it.
fn legacy(t: &Scenario, name: &str, path: &str) -> String {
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
                    .any(|it| it["status"]["problem"]["fault"] == "Importing"),
                "",
            )
        });
        release::kill(&agent);
        import.join().unwrap()
    });
    assert!(
        said.contains("% copied and verified") && said.contains("data has vol-"),
        "{said}"
    );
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
#[ignore = "`make soak` runs it"]
fn an_import_that_is_interrupted_leaves_no_order_behind_and_can_be_run_again() {
    let t = Scenario::alone("withdrawn");
    let path = format!("/var/lib/{}", t.name);
    let sum = legacy(&t, "data", &path);
    t.delete("pod/user");
    let agent = release::agent("node1");
    release::signal(&agent, "SIGSTOP");
    let import = t.berth("import data --yes").start();
    // The stopped agent cannot measure the directory.
    eventually("the command has its answer", || {
        let question = |store: &Value| text(&store["metadata"]["annotations"]["berth.dev/check"]);
        let asked = t.list("stores").into_iter().find(|store| !question(store).is_empty());
        let store = asked.ok_or("no store is asked")?;
        let check: Value = serde_json::from_str(&question(&store)).unwrap();
        let answer = json!({"id": check["id"], "outcome": {"Ok": {"directory": "2Mi", "quota": "2Mi"}}});
        let noted = json!({"metadata": {"annotations": {"berth.dev/check-result": answer.to_string()}}});
        t.patching(&format!("store/{}", name_of(&store)), noted).attempt()
    });
    eventually("the order is given", || require(!t.stored().is_empty(), ""));
    drop(import);
    // An agent that is started anew sees only what has become of the order.
    release::kill(&agent);
    release::system().until(&format!("pod/{}", name_of(&agent)), "runs anew", |it| {
        let container = |pod: &Value| text(&pod["status"]["containerStatuses"][0]["containerID"]);
        is_ready(it) && container(it) != container(&agent)
    });
    throughout(5, "the directory stays", || {
        require(cluster::path(1, &path).exists(), "")
    });

    t.berth("import data --yes").ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn a_copy_that_an_earlier_run_left_is_not_used_once_the_original_has_changed() {
    let t = Scenario::shared("stale-copy");
    legacy(&t, "data", &format!("/mnt/{}", t.name));
    t.delete("pod/user");
    // While claims cannot be deleted, an import gets as far as the finished copy.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["persistentvolumeclaims"]});
    let within = json!({"matchLabels": {"kubernetes.io/metadata.name": t.name}});
    t.deny(
        json!({"resourceRules": [rule], "namespaceSelector": within}),
        "no claim may go",
    );
    let may_delete = || t.kubectl("delete pvc/data --dry-run=server").attempt();
    eventually("the policy is in force", || require(may_delete().is_err(), ""));
    t.berth("import data --yes").refused("ValidatingAdmissionPolicy");
    t.delete(&format!("validatingadmissionpolicybinding/{}", t.name));
    eventually("the policy is lifted", may_delete);

    t.apply([pod("user").mount("data")]);
    let sum = t.fill("user");
    t.delete("pod/user");
    let stale = name_of(&t.stored()[0]);
    t.berth("import data --yes").refused(&format!("berth purge {stale}"));
    t.berth(&format!("purge {stale} --yes")).ok();
    t.berth("import data --yes").ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}
