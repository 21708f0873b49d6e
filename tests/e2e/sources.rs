//! A volume that names a source gets that source's data, whole, or says why not.

use crate::support::*;

fn of_claim(name: &str) -> Value {
    json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": name}})
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_volume_that_is_applied_again_has_its_own_data_with_the_same_source_and_the_new_one_with_another() {
    let t = Scenario::shared("again");
    t.apply([volume("data", "16Mi").on("node1"), pod("user").mount("data")]);
    t.fill("user");
    t.berth("snapshot data --name early").ok();
    let late = t.fill("user");
    t.berth("snapshot data --name late").ok();
    let start = |snapshot: &str| t.apply([copy_of("copy", "16Mi", snapshot, ""), pod("reader").mount("copy")]);
    start("early");
    let own = t.fill("reader");
    for (snapshot, expected) in [("early", own), ("late", late)] {
        t.delete("pod/reader bpv/copy");
        start(snapshot);
        assert_eq!(t.checksum("reader"), expected, "{snapshot}");
    }
    t.warning("copy", "OlderDataExists", "--to NAME");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_clone_gets_its_source_although_that_is_deleted_before_its_pod_starts() {
    let t = Scenario::shared("protected");
    t.apply([
        claim("data", "berth", "16Mi").annotation("berth.dev/keep-for", "0s"),
        pod("user").mount("data"),
    ]);
    let (sum, id) = (t.fill("user"), t.claim_id("data"));
    t.apply([claim("copy", "berth", "16Mi").spec(of_claim("data"))]);
    t.delete("pod/user pvc/data");
    t.until(&format!("storedvolume/{id}"), "is kept", |it| {
        text(&it["status"]["keptBecause"]).contains("copied from it")
    });
    t.apply([pod("reader").mount("copy")]);
    assert_eq!(t.checksum("reader"), sum);
    cluster::wait_until_erased(&id);
}

#[test]
fn a_claim_with_a_source_of_berths_is_never_made_without_it_while_the_controller_is_down() {
    let t = Scenario::alone("source-down");
    t.apply([claim("data", "berth", "16Mi"), pod("user").mount("data")]);
    let sum = t.fill("user");
    t.berth("snapshot data --name snap").ok();
    let scale =
        |replicas: u32| release::system().kubectl(&format!("scale deployment/berth-controller --replicas {replicas}"));
    let back = scale(2);
    t.afterwards(move || drop(back.ok()));
    scale(0).ok();
    release::system().gone(&release::pods_query("controller"));
    let from = |field: &str| {
        claim("copy", "berth", "16Mi")
            .spec(json!({field: {"apiGroup": "berth.dev", "kind": "Snapshot", "name": "snap"}}))
    };
    t.send("apply", [from("dataSource")]).refused("source.berth.dev");
    berth("doctor").refused("webhooks");
    t.apply([
        from("dataSourceRef"),
        claim("plain", "berth", "16Mi"),
        pod("reader").mount("copy"),
    ]);
    scale(2).ok();
    assert_eq!(t.checksum("reader"), sum);
}

#[test]
fn a_copy_of_an_image_whose_growth_was_cut_short_is_repaired_as_its_source_would_be() {
    let t = Scenario::shared("torn");
    t.apply([
        volume("data", "32Mi").on("node1").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    let (sum, id) = (t.fill("user"), t.claim_id("data"));
    t.delete("pod/user");
    eventually("it is detached", || {
        require(cluster::attachments(1, &id).is_empty(), "")
    });
    // As resize2fs leaves it: the superblock is saved, and the one in the image has a wrong count of blocks.
    let tear = "dd if=image of=superblock bs=1024 skip=1 count=1; printf '\\377\\377' | dd of=image bs=1 seek=1030 conv=notrunc";
    cluster::on(1, &format!("cd /var/lib/berth/volumes/{id}; {tear}")).ok();
    t.berth("snapshot data --name snap").ok();
    let far = copy_of("copy", "32Mi", "snap", "")
        .on("node2")
        .spec(json!({"backend": "Image"}));
    t.apply([far, pod("reader").mount("copy")]);
    assert_eq!(t.checksum("reader"), sum);
}

#[test]
fn a_directory_that_does_not_fit_in_an_image_of_its_size_names_a_size_that_it_fits_in() {
    let t = Scenario::shared("tight");
    t.apply([volume("data", "64Mi").on("node1"), pod("user").mount("data")]);
    t.running("user");
    t.sh("user", "dd if=/dev/urandom of=/data/file bs=1M count=60");
    let said = t.berth("clone data tight --backend Image").printed();
    let size = said
        .split("give it a size of ")
        .nth(1)
        .and_then(|rest| rest.split('.').next());
    let size = size.expect(&said);
    t.berth(&format!("clone data roomy --backend Image --size {size}")).ok();
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_schedule_on_one_claim_takes_its_pods_others_along_and_part_of_them_is_rolled_back_only_by_name() {
    let t = Scenario::shared("together");
    let db = pod("db").mount("data").mount("wal");
    t.apply([
        claim("data", "berth", "16Mi"),
        claim("wal", "berth", "16Mi"),
        db.clone(),
    ]);
    t.running("db");
    let write = |word: &str| t.sh("db", &format!("echo {word} | tee /data/word /data2/word"));
    write("old");
    t.berth("snapshot data --name alone").ok();
    t.kubectl("annotate pvc/wal berth.dev/last-scheduled=2020-01-01T00:00:00Z berth.dev/snapshot-schedule=@yearly")
        .words("berth.dev/snapshot-time-zone=Europe/Berlin")
        .ok();
    let scheduled = t.all_ready("bsnap", 2).remove(1);
    assert_eq!(scheduled["spec"]["volumes"], json!(["data", "wal"]));
    write("new");
    t.delete("pod/db");
    t.berth("rollback alone --yes").refused("lacks wal");
    t.berth("rollback --yes --only other")
        .arg(name_of(&scheduled))
        .refused("has no volume");
    t.berth("rollback --yes --only wal").arg(name_of(&scheduled)).ok();
    t.apply([db]);
    t.running("db");
    assert_eq!(t.sh("db", "cat /data/word /data2/word"), "new\nold");
}

#[test]
fn a_snapshot_that_is_deleted_or_goes_with_its_namespace_can_be_brought_back() {
    let t = Scenario::shared("snap-kept");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    let sum = t.fill("user");
    t.berth("snapshot data --name snap").ok();
    t.fill("user");
    t.recreate();
    t.berth("restore snapshot/snap --yes").ok();
    t.apply([copy_of("copy", "16Mi", "snap", ""), pod("reader").mount("copy")]);
    assert_eq!(t.checksum("reader"), sum);
}
