//! Hints are safe to follow, and a plan fails where the work would.

use crate::support::moves::{done, move_of, to_node};
use crate::support::*;

#[test]
fn no_hint_replaces_data_that_is_in_use_and_a_dry_run_fails_for_want_of_room() {
    let t = Scenario::shared("hints");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.fill("user");
    t.berth("snapshot data --name snap").ok();
    t.delete("pod/user");
    t.berth("rollback snap --yes").ok();
    t.apply([resource_quota("all", json!({"requests.storage": "40Mi"}))]);
    t.patch("bpv/data", json!({"spec": {"size": "32Mi"}}));
    t.reason("bpv/data", "QuotaExceeded", "");
    let said = t.berth("why data").ok();
    assert!(!said.contains("restore data") && said.contains("--to NAME"), "{said}");
    t.editor()("rollback snap --dry-run").refused("ResourceQuota all allows 40Mi");
    let notes = json!({"berth.dev/data": t.get("bsnap/snap")["status"]["volumes"][0]["volumeID"]});
    assert_eq!(t.get("bsnap/snap")["metadata"]["annotations"], notes);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_volume_is_rolled_back_to_a_snapshot_that_its_move_left_on_another_node() {
    let t = Scenario::shared("far-back");
    t.apply([volume("data", "16Mi").on("node1"), pod("user").mount("data")]);
    let sum = t.fill("user");
    t.berth("snapshot data --name snap").ok();
    t.fill("user");
    t.delete("pod/user");
    t.apply([move_of("off", &["data"]).spec(to_node("node2"))]);
    done(&t, "off");
    t.berth("rollback snap --yes").ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!((t.checksum("user"), node_of(&t.running("user"))), (sum, "node2".into()));
}

#[test]
fn an_import_is_as_large_as_its_data_and_its_dry_run_knows_that() {
    let t = Scenario::shared("measured");
    let path = format!("/var/lib/{}", t.name);
    cluster::on(
        1,
        &format!("mkdir {path}; dd if=/dev/urandom of={path}/file bs=1M count=20"),
    )
    .ok();
    t.apply([claim("data", "legacy", "8Mi")]);
    let import = |words: &str| t.berth(&format!("import data --node node1 --path {path}{words}"));
    import(" --size 8Mi --dry-run").refused("needs a size of 2");
    import("-typo --dry-run").refused("not a directory");
    import(" --yes").ok();
    assert!(["22Mi", "23Mi"].contains(&text(&t.get("pvc/data")["spec"]["resources"]["requests"]["storage"]).as_str()));
}

#[test]
fn an_editor_is_told_of_a_mistyped_class_a_refused_claim_and_what_fits() {
    let t = Scenario::shared("tenant-why");
    let as_editor = t.editor();
    t.apply([resource_quota("all", json!({"requests.storage": "48Mi"}))]);
    t.has("resourcequota/all", "/status/used/requests.storage", "0");
    t.apply([
        claim("typo", "brth", "16Mi"),
        pod("typo").mount("typo"),
        claim("idle", "berth", "16Mi"),
    ]);
    t.apply([stateful_set_with_claims(&pod("db"), 1, "berth", "1Gi")]);
    let said = as_editor("why typo").ok();
    assert_says(&said, "no StorageClass brth");
    assert_says(&said, "berth (16Mi), ");
    assert_says(&said, "berth-bay (0)");
    eventually("why names the quota", || {
        let said = as_editor("why db-0").attempt()?;
        require(said.contains("exceeded quota: all"), said)
    });
    let listed = as_editor("volumes").ok();
    assert!(listed.contains("idle") && listed.contains("ClassMissing"), "{listed}");
    let warned = t.kubectl("annotate pvc/idle berth.dev/replicas=2").printed();
    assert!(
        warned.contains("does not know") && !warned.contains("did you mean"),
        "{warned}"
    );
    let store = name_of(&t.list("stores")[0]);
    assert_says(&berth(&format!("why store/{store}")).ok(), &format!("store/{store}: "));
}

#[test]
fn a_dead_node_is_called_dead_and_its_data_neither_takes_a_claims_place_nor_its_quota() {
    let t = Scenario::alone("dead-why");
    let as_editor = t.editor();
    let machine = release::follower_machine();
    let (dead, alive) = (cluster::node(machine), cluster::node(cluster::other(machine)));
    t.apply([
        volume("data", "16Mi").on(&dead),
        volume("held", "16Mi").on(&dead),
        pod("user").mount("held"),
    ]);
    let old = id_of(&t.ready("bpv/data"));
    t.running("user");
    t.delete("bpv/data");
    t.apply([volume("data", "16Mi").on(&alive).spec(json!({"onRecreate": "Empty"}))]);
    t.ready("bpv/data");
    cluster::power_off(machine);
    t.until("pod/user", "is not Ready", |it| !is_ready(it));
    assert!(as_editor("why user").ok().starts_with("pod/user: NodeUnavailable"));
    t.until(&format!("releasedvolume/{old}"), "is away", |it| {
        it["status"]["unavailable"].is_string()
    });
    t.berth(&format!("restore {old} --yes")).refused("keeps its data");
    as_editor(&format!("restore {old} --yes")).refused("keeps its data");
    as_editor("purge data --yes").refused("purged only 0 of 1");
    t.apply([
        resource_quota("all", json!({"requests.storage": "48Mi"})),
        volume("more", "16Mi").on(&alive),
    ]);
    t.ready("bpv/more");
}
