//! The first release stores data, and today's Berth takes over under its running pods; and the way back.

use crate::support::*;

/// `scripts/first-release` puts that release's image and chart here.
const RELEASE: &str = "target/first-release";

fn has_first_release() -> bool {
    let is_built = repo(RELEASE).join("image.tar").exists();
    if !is_built {
        // The test harness would swallow a `println!`.
        let note = "skipping a test of upgrades: this checkout has no history to build f798d39 from\n";
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    is_built
}

fn install_first_release() {
    cluster::command("load").arg(repo(RELEASE).join("image.tar")).ok();
    let mut values = release::values().with(json!({"image": {"tag": "f798d39"}}));
    for store in values["stores"].as_array_mut().unwrap() {
        store.as_object_mut().unwrap().remove("keepFree");
    }
    let chart = format!("upgrade berth {RELEASE}/charts/berth --force-conflicts -f -");
    release::helm("helm", &chart).input(&values.to_string()).ok();
    release::wait_until_serving();
    assert!(text(&release::agent("node1")["spec"]["containers"][0]["image"]).ends_with(":f798d39"));
}

#[test]
fn what_the_first_release_stored_works_after_an_upgrade_under_running_pods() {
    if !has_first_release() {
        return;
    }
    let t = Scenario::alone("upgrade");
    install_first_release();
    let writer = pod("db").reserved().cpu(20).script(WRITER);
    t.apply([stateful_set_with_claims(&writer, 1, "berth-image", "32Mi")]);
    t.apply([claim("web", "berth", "16Mi"), pod("web").mount("web")]);
    t.apply([
        volume("shared", "16Mi").spec(json!({"shared": true})),
        pod("sharer").mount("shared"),
    ]);
    t.apply([volume("deleted", "16Mi"), pod("once").mount("deleted")]);
    let [web_sum, shared_sum, deleted_sum] = ["web", "sharer", "once"].map(|name| t.fill(name));
    t.delete("pod/once bpv/deleted");
    let (count, pods) = (t.written_past("db-0", 0), t.all_ready("pods", 3));
    t.all_ready("rsv", 1);

    release::reset();
    let count = t.written_past("db-0", count);
    pods.iter().for_each(|pod| t.assert_undisturbed(pod));
    t.apply([
        volume("deleted", "16Mi"),
        pod("once").mount("deleted"),
        pod("second-sharer").mount("shared"),
    ]);
    assert_eq!(
        [t.checksum("once"), t.checksum("second-sharer")],
        [deleted_sum, shared_sum]
    );

    // Its ReadWriteOnce claims keep their rule of one pod, until they are told otherwise.
    t.apply([pod("backup").mount("web")]);
    t.event("backup", "FailedMount", "pod web has it mounted");
    t.kubectl("annotate pvc/web berth.dev/exclusive=false").ok();
    assert_eq!(t.checksum("backup"), web_sum);

    t.start_deleting("pod/db-0");
    t.successor(&pods[0]);
    t.written_past("db-0", count);
}

#[test]
fn after_a_rollback_the_first_release_serves_what_it_knows_and_leaves_the_rest() {
    if !has_first_release() {
        return;
    }
    let t = Scenario::alone("downgrade");
    Disk::made_by(&t, "200M", "mkfs.btrfs -q").start(1);
    cluster::on(1, "btrfs quota enable /mnt/bay").ok();
    let quota = json!({"backend": "Quota", "storeClass": "bay", "keepFor": "0s"});
    t.apply([volume("limited", "16Mi").spec(quota), pod("limited").mount("limited")]);
    t.apply([volume("data", "16Mi").on("node1"), pod("user").mount("data")]);
    let [limited_sum, early_sum] = ["limited", "user"].map(|name| t.fill(name));
    t.berth("snapshot data --name early").ok();
    t.berth("clone snapshot/early clone").ok();
    let (taken_at, late_sum) = (t.get("bsnap/early")["status"]["takenAt"].clone(), t.fill("user"));
    t.delete("pod/user pod/limited");

    install_first_release();
    t.apply([pod("user").mount("data"), pod("cloned").mount("clone")]);
    assert_eq!(
        [t.checksum("user"), t.checksum("cloned")],
        [late_sum, early_sum.clone()]
    );
    t.apply([volume("new", "16Mi").on("node1"), pod("new").mount("new")]);
    t.assert_empty("new");

    release::reset();
    assert_eq!(t.ready("bsnap/early")["status"]["takenAt"], taken_at);
    t.apply([copy_of("again", "16Mi", "early", "data"), pod("again").mount("again")]);
    t.apply([pod("limited").mount("limited")]);
    assert_eq!([t.checksum("again"), t.checksum("limited")], [early_sum, limited_sum]);
}
