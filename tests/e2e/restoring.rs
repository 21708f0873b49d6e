//! Undelete, orphans, and records that cannot be read.

use crate::support::*;
use std::fs;
use std::time::Instant;

/// Makes a volume on node1 with files in it, and stops its pod. Returns its ID and checksum.
fn filled(t: &Namespace, volume: Value) -> (String, String) {
    let name = name_of(&volume);
    t.apply([volume.on("node1"), pod("writer").mount(&name)]);
    let sum = t.fill("writer");
    t.delete("pod/writer");
    (id_of(&t.ready(&format!("bpv/{name}"))), sum)
}

fn read(t: &Namespace, claim: &str) -> String {
    t.apply([pod("reader").mount(claim)]);
    let sum = t.checksum("reader");
    t.delete("pod/reader");
    sum
}

/// Returns a time at which the data was still mounted.
fn strip_and_delete(t: &Namespace, name: &str) -> Instant {
    // Berth puts the finalizer back at once, so the object is held by another while that one goes.
    t.apply([pod("anchor").mount(name)]);
    t.running("anchor");
    t.start_deleting(&format!("bpv/{name}"));
    t.patch(&format!("bpv/{name}"), json!({"metadata": {"finalizers": null}}));
    let mounted = Instant::now();
    t.delete("pod/anchor");
    t.gone(&format!("bpv/{name} pvc/{name}"));
    mounted
}

/// Every status that a StoredVolume has had since it was read, however briefly.
fn statuses_since(data: &Value) -> Vec<Value> {
    let (id, version) = (name_of(data), text(&data["metadata"]["resourceVersion"]));
    let query = format!("watch=1&timeoutSeconds=1&fieldSelector=metadata.name={id}&resourceVersion={version}");
    let events = kubectl("get --raw")
        .arg(format!("/apis/berth.dev/v1/storedvolumes?{query}"))
        .ok();
    let status = |event: &str| serde_json::from_str::<Value>(event).unwrap()["object"]["status"].take();
    events.lines().map(status).collect()
}

#[test]
fn applying_a_name_again_brings_its_data_back_even_larger_and_shared() {
    let t = Scenario::shared("undelete");
    let (id, sum) = filled(&t, volume("data", "32Mi"));
    t.delete("bpv/data");
    t.until(&format!("storedvolume/{id}"), "has a deadline", |it| {
        it["status"]["eraseAt"].is_string()
    });
    assert_says(&t.berth("volumes --released").ok(), "2d23h");

    for (wrong, why) in [
        (json!({"size": "16Mi"}), "cannot shrink"),
        (json!({"backend": "Image"}), "has the backend Directory"),
    ] {
        t.apply([volume("data", "32Mi").spec(wrong)]);
        t.reason("bpv/data", "RestoreFailed", why);
        t.until(&format!("storedvolume/{id}"), "is kept", |it| {
            it["status"]["eraseAt"].is_null()
        });
        t.delete("bpv/data");
    }
    t.apply([
        volume("data", "48Mi").spec(json!({"shared": true})),
        pod("a").mount("data"),
        pod("b").mount("data"),
    ]);
    assert_eq!([t.checksum("a"), t.checksum("b")], [sum.clone(), sum]);
    assert_eq!(id_of(&t.has("bpv/data", "/status/size", "48Mi")), id);
    assert!(t.phase(&id, "Live")["status"]["eraseAt"].is_null());
}

#[test]
#[ignore = "`make soak` runs it"]
fn on_recreate_empty_starts_afresh_and_restore_from_picks_the_older_data() {
    let t = Scenario::shared("afresh");
    let (id, sum) = filled(&t, volume("data", "16Mi").spec(json!({"keepFor": "Forever"})));
    t.delete("bpv/data");
    t.apply([
        volume("data", "16Mi").spec(json!({"onRecreate": "Empty", "keepFor": "0s"})),
        pod("fresh").mount("data"),
    ]);
    t.assert_empty("fresh");
    t.event("data", "OlderDataExists", &id);
    let fresh = id_of(&t.reason("bpv/data", "Bound", ""));
    t.delete("pod/fresh bpv/data");
    cluster::wait_until_erased(&fresh);
    assert!(t.phase(&id, "Released")["status"]["eraseAt"].is_null());

    t.apply([volume("older", "16Mi").spec(json!({"restoreFrom": id}))]);
    assert_eq!(read(&t, "older"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn restore_from_cannot_name_the_data_of_another_namespace() {
    let t = Scenario::shared("owner");
    let (id, sum) = filled(&t, volume("data", "16Mi"));
    t.delete("bpv/data");
    t.phase(&id, "Released");
    let stranger = t.another_namespace("thief");
    stranger.apply([volume("loot", "16Mi").spec(json!({"restoreFrom": id}))]);
    stranger.reason("bpv/loot", "RestoreFailed", "this namespace has no data");
    t.apply([volume("mine", "16Mi").spec(json!({"restoreFrom": id}))]);
    assert_eq!(read(&t, "mine"), sum);
}

#[test]
fn data_whose_finalizer_was_stripped_is_an_orphan_that_is_relinked_or_collected() {
    let t = Scenario::shared("orphan");
    let (id, sum) = filled(&t, volume("data", "16Mi").spec(json!({"keepFor": "1h"})));
    strip_and_delete(&t, "data");
    t.until(&format!("storedvolume/{id}"), "is an orphan with a deadline", |it| {
        it["status"]["phase"] == "Orphaned" && it["status"]["eraseAt"].is_string()
    });
    t.apply([volume("data", "16Mi").spec(json!({"keepFor": "0s", "onRecreate": "Empty"}))]);
    assert_eq!(read(&t, "data"), sum);

    let live = t.phase(&id, "Live");
    let mounted = strip_and_delete(&t, "data");
    cluster::wait_until_erased(&id);
    let kept = mounted.elapsed();
    let status = statuses_since(&live)
        .into_iter()
        .find(|status| status["eraseAt"].is_string())
        .unwrap();
    assert_eq!(status["phase"], "Orphaned");
    let delay = time(&status["eraseAt"]).as_second() - time(&status["disk"]["unusedSince"]).as_second();
    assert!(delay >= release::ORPHANS_KEEP_FOR as i64, "{status}");
    assert!(
        kept.as_secs() >= release::ORPHANS_KEEP_FOR,
        "it was kept for its own keepFor, and not an orphan's: {kept:?}"
    );
}

#[test]
fn a_deleted_stored_volume_is_made_again_from_the_disk_under_a_running_pod() {
    let t = Scenario::shared("found");
    t.apply([
        volume("data", "16Mi").spec(json!({"keepFor": "0s"})),
        pod("user").mount("data"),
    ]);
    let (sum, user) = (t.fill("user"), t.running("user"));
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    let old = uid_of(&t.phase(&id, "Live"));
    t.start_deleting(&format!("storedvolume/{id}"));
    t.until(&format!("storedvolume/{id}"), "is Live again", |it| {
        uid_of(it) != old && it["status"]["phase"] == "Live"
    });
    t.assert_undisturbed(&user);
    t.delete("pod/user");
    assert_eq!(read(&t, "data"), sum);
}

#[test]
fn data_from_an_earlier_namespace_of_the_same_name_waits_for_an_admin() {
    let t = Scenario::shared("tenant");
    let (_, sum) = filled(&t, volume("data", "16Mi"));
    filled(&t, volume("cache", "16Mi"));
    let (_, unlisted) = filled(&t, volume("unlisted", "16Mi").label("team", "blue"));
    t.recreate();
    t.apply([
        volume("data", "16Mi"),
        volume("cache", "16Mi").spec(json!({"onRecreate": "Empty"})),
    ]);
    t.apply([pod("waiter").mount("data"), pod("fresh").mount("cache")]);
    t.reason("bpv/data", "RestoreAvailable", "berth restore -n");
    t.assert_empty("fresh");
    assert_says(
        &t.berth("why pod/waiter").ok(),
        &format!("Next: berth restore -n {}", t.name),
    );

    assert_says(&t.berth("restore --dry-run").ok(), "nothing was changed");
    assert_says(
        &t.berth("restore --yes --since 2100-01-01T00:00:00Z").ok(),
        "nothing to restore",
    );
    t.berth("restore").input("n\n").refused("nothing was changed");
    t.stays_pending("waiter");
    assert_says(&t.berth("restore --since 1h").input("y\n").printed(), "skipping");
    assert_eq!(t.checksum("waiter"), sum);
    assert_eq!(read(&t, "unlisted"), unlisted);
    assert_eq!(t.get("bpv/unlisted")["metadata"]["labels"]["team"], "blue");
    // Its own manifest still applies, with the nodeSelector that the record does not keep.
    t.apply([volume("unlisted", "16Mi").on("node1")]);
    t.berth("purge data --yes").refused("delete that first");
}

#[test]
fn records_that_cannot_be_read_and_files_that_berth_did_not_make_are_reported_and_kept() {
    let t = Scenario::shared("damage");
    let (id, sum) = filled(&t, volume("data", "16Mi").spec(json!({"keepFor": "0s"})));
    let store = format!("store/{}", text(&t.get("bpv/data")["status"]["store"]));
    let (record, stray) = (
        cluster::volume_dir("node1", &id).join("record.json"),
        cluster::volume_dir("node1", "somebody's\x1b[2J"),
    );
    let good = fs::read_to_string(&record).unwrap();
    fs::write(&stray, "mine").unwrap();
    fs::write(&record, good.replace("\"version\": 2", "\"version\": 99")).unwrap();
    t.reason("bpv/data", "RecordDamaged", "format version 99");
    fs::write(&record, good.replace("16Mi", "17Mi")).unwrap();
    t.reason("bpv/data", "RecordDamaged", "checksum");
    t.until(&store, "lists both", |it| {
        ["somebody's", &id]
            .iter()
            .all(|name| it["status"]["problems"].to_string().contains(name))
    });
    let listing = berth("inspect").arg(cluster::path(1, "/var/lib/berth")).ok();
    assert!(
        listing.contains("checksum")
            && listing.contains("Not Berth's: volumes/somebody's")
            && !listing.contains('\x1b'),
        "{listing}"
    );
    filled(&t, volume("neighbour", "16Mi"));

    t.delete("bpv/data");
    t.berth(&format!("purge {id} --yes")).refused("cannot be read");
    t.stays(3, &format!("storedvolume/{id}"), "is kept past its delay", |it| {
        it["status"]["phase"] == "Released"
    });
    t.apply([volume("data", "16Mi")]);
    t.phase(&id, "Live");
    fs::remove_file(&record).unwrap();
    t.reason("bpv/data", "Bound", "");
    assert_eq!(read(&t, "data"), sum);
    assert_eq!(fs::read_to_string(&stray).unwrap(), "mine");
    fs::remove_file(stray).unwrap();
}

#[test]
fn erasing_very_many_files_holds_up_no_mount_and_follows_no_link() {
    let t = Scenario::shared("many");
    let (id, _) = filled(&t, volume("big", "16Mi").spec(json!({"keepFor": "0s"})));
    let (other, sum) = filled(&t, volume("other", "16Mi"));
    let data = cluster::volume_dir("node1", &id).join("data");
    std::os::unix::fs::symlink(format!("../../{other}"), data.join("link")).unwrap();
    for n in 0..if soak() { 1_000_000 } else { 50_000 } {
        let dir = data.join((n / 1000).to_string());
        fs::create_dir_all(&dir)
            .and_then(|()| fs::write(dir.join(n.to_string()), ""))
            .unwrap();
    }
    // A mount inside stops the erasing half way, which makes sure that it is unfinished while the other volume mounts.
    cluster::on(
        1,
        &format!("cd /var/lib/berth/volumes/{id}/data; mkdir held; mount -t tmpfs none held; echo kept >held/file"),
    )
    .ok();
    t.delete("bpv/big");
    t.phase(&id, "Erasing");
    assert_eq!(read(&t, "other"), sum);
    assert_eq!(
        cluster::on(
            1,
            &format!("cd /var/lib/berth/trash/{id}/data; cat held/file; umount held")
        )
        .ok(),
        "kept\n"
    );
    cluster::wait_until_erased(&id);
    assert_eq!(read(&t, "other"), sum);
}
