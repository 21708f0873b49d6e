//! The last release stores data, and today's Berth takes over under its running pods.

use crate::support::moves::{done, move_of, to_node};
use crate::support::*;

/// `scripts/last-release` puts that release's image, the image's tag and the chart here.
const RELEASE: &str = "target/last-release";

fn tag_of_last_release() -> String {
    let tag = std::fs::read_to_string(repo(RELEASE).join("tag")).expect(
        "the upgrade cannot be tested, because the last release is not built: run scripts/last-release, \
         after `git fetch --unshallow` if this is a shallow clone",
    );
    tag.trim().to_owned()
}

/// The command is today's, so only manifests may be used while this release runs.
fn install_last_release(tag: &str) {
    cluster::command("load").arg(repo(RELEASE).join("image.tar")).ok();
    let mut values = release::values().with(json!({"image": {"tag": tag}}));
    // Its chart has no such value.
    values.as_object_mut().unwrap().remove("backups");
    let upgrade = format!("upgrade berth {RELEASE}/charts/berth --force-conflicts -f -");
    // Until today's controller has gone it writes its own path into the guard's webhook, which the second round undoes.
    for _ in 0..2 {
        release::helm("helm", &upgrade).input(&values.to_string()).ok();
        release::wait_until_serving();
    }
    assert_eq!(tag_of_agent(), tag);
}

fn tag_of_agent() -> String {
    let image = text(&release::agent("node1")["spec"]["containers"][0]["image"]);
    image.rsplit(':').next().unwrap().to_owned()
}

#[test]
fn what_the_last_release_stored_works_after_an_upgrade_under_running_pods() {
    let tag = tag_of_last_release();
    let t = Scenario::alone("upgrade");
    install_last_release(&tag);
    let writer = pod("db").reserved().cpu(20).script(WRITER);
    t.apply([stateful_set_with_claims(&writer, 1, "berth-image", "32Mi")]);
    t.apply([claim("web", "berth", "16Mi"), pod("web").mount("web")]);
    t.apply([
        volume("shared", "16Mi").spec(json!({"shared": true})),
        pod("sharer").mount("shared"),
    ]);
    t.apply([volume("deleted", "16Mi"), pod("once").mount("deleted")]);
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    let [web_sum, shared_sum, deleted_sum, early_sum] = ["web", "sharer", "once", "user"].map(|name| t.fill(name));
    t.delete("pod/once bpv/deleted");
    t.apply([snapshot("early", &["data"])]);
    let taken_at = t.ready("bsnap/early")["status"]["takenAt"].clone();
    t.apply([copy_of("clone", "16Mi", "early", "data"), pod("twin").mount("clone")]);
    let late_sum = t.fill("user");
    t.apply([volume("gone", "16Mi").on("node1")]);
    let first_id = id_of(&t.reason("bpv/gone", "Bound", ""));
    t.apply([move_of("over", &["gone"]).spec(to_node("node2"))]);
    let second_id = done(&t, "over")["status"]["volumes"][0]["to"].clone();
    t.apply([volume("moving", "16Mi").on("node1"), pod("yet-to-move").mount("moving")]);
    t.fill("yet-to-move");
    t.apply([move_of("off", &["moving"]).spec(to_node("node2"))]);
    t.reason("move/off", "InUse", "yet-to-move");
    // As that release's `berth rollback` asked for it.
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let request = json!({"id": "old", "until": until}).to_string();
    t.patch(
        "bsnap/early",
        json!({"metadata": {"annotations": {"berth.dev/rollback": request}}}),
    );
    t.has("bsnap/early", "/status/rollback/message", "these pods to stop: user");
    let (count, pods) = (t.written_past("db-0", 0), t.all_ready("pods", 6));
    t.all_ready("rsv", 1);

    release::reset();
    assert_eq!(tag_of_agent(), env!("CARGO_PKG_VERSION"));
    let count = t.written_past("db-0", count);
    pods.iter().for_each(|pod| t.assert_undisturbed(pod));
    t.apply([
        volume("deleted", "16Mi"),
        pod("once").mount("deleted"),
        pod("second-sharer").mount("shared"),
        pod("backup").mount("web"),
    ]);
    assert_eq!(
        [t.checksum("once"), t.checksum("second-sharer"), t.checksum("backup")],
        [deleted_sum, shared_sum, web_sum]
    );

    t.has(
        &format!("storedvolume/{first_id}"),
        "/spec/superseded",
        json!({"by": second_id, "moved": true}),
    );
    let moved_sum = t.fill("yet-to-move");
    t.delete("pod/yet-to-move");
    done(&t, "off");
    t.apply([pod("moved").mount("moving")]);
    assert_eq!(
        (t.checksum("moved"), node_of(&t.running("moved"))),
        (moved_sum, "node2".into())
    );

    // These manifests name no backend and no keepFor, whatever was stored for them.
    t.apply([volume("data", "16Mi"), snapshot("early", &["data"])]);
    eventually("the volume's manifest can replace it", || {
        t.send("replace", [volume("data", "16Mi")]).attempt()
    });
    t.delete("pod/user pod/twin");
    t.apply([pod("user").mount("data"), pod("twin").mount("clone")]);
    assert_eq!(t.checksum("user"), late_sum);
    let id = id_of(&t.ready("bpv/data"));
    t.has(&format!("storedvolume/{id}"), "/spec/backend", "Directory");

    assert_eq!(t.checksum("twin"), early_sum);
    assert_eq!(t.ready("bsnap/early")["status"]["takenAt"], taken_at);
    t.apply([copy_of("again", "16Mi", "early", "data"), pod("again").mount("again")]);
    assert_eq!(t.checksum("again"), early_sum);

    t.start_deleting("pod/db-0");
    t.successor(&pods[0]);
    t.written_past("db-0", count);
}
