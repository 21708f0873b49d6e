//! The examples in the manual work.

use crate::support::manual::{blocks, is_values, pages};
use crate::support::*;

fn all_work(t: &Namespace) {
    let fine = |it: &Value| match text(&it["kind"]).as_str() {
        "StatefulSet" => it["status"]["readyReplicas"] == it["spec"]["replicas"],
        // A volume speaks for its own claim, which may rightly wait for a pod.
        "PersistentVolumeClaim" if it["metadata"]["ownerReferences"][0]["kind"] == "PersistentVolume" => true,
        _ => is_ready(it) || it["status"]["phase"] == "Succeeded" || it["status"]["phase"] == "Bound",
    };
    t.until(
        "pods,statefulsets,pvc,bpv,bsnap,rsv,moves,restores",
        "all work",
        |list| items(&list["items"]).iter().all(fine),
    );
}

#[test]
fn every_manifest_in_the_manual_comes_up() {
    let t = Scenario::shared("manual");
    let mut applied = 0;
    // Its examples need a repository, so the tests in restic.rs apply them.
    for page in pages().into_iter().filter(|page| page != "docs/back-up.md") {
        let manifests: Vec<String> = blocks(&page, "yaml")
            .into_iter()
            .filter(|block| !is_values(block))
            .collect();
        if !manifests.is_empty() {
            let own = t.another_namespace("page");
            manifests
                .iter()
                .for_each(|manifest| drop(own.kubectl("apply -f -").input(manifest).ok()));
            all_work(&own);
            applied += manifests.len();
        }
    }
    assert!(applied >= 5, "only {applied} examples were found");
}

#[test]
fn the_example_files_come_up() {
    let t = Scenario::shared("examples");
    for example in ["shared-volume", "collected-volume", "statefulset"] {
        t.kubectl(&format!("apply -f examples/{example}.yaml")).ok();
    }
    all_work(&t);
}

#[test]
fn the_backup_recipe_gives_a_new_volume_the_same_files() {
    let t = Scenario::shared("backup");
    t.apply([
        volume("data", "16Mi"),
        pod("app").mount("data"),
        volume("copy", "16Mi"),
        pod("restorer").mount("copy"),
    ]);
    let sum = t.fill("app");
    t.running("restorer");
    let recipe = blocks("docs/migrating.md", "sh")
        .into_iter()
        .find(|block| block.contains("backup.tar.gz"))
        .unwrap();
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        "cd {}; kubectl() {{ command kubectl -n {} \"$@\"; }}\n{recipe}",
        dir.path().display(),
        t.name
    );
    Run::new("sh").arg("-ec").arg(script).ok();
    assert_eq!(t.checksum("restorer"), sum);
}
