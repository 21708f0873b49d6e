//! Identity follows the disk: disks that go, move, are copied, die, fill up and turn read-only.

use crate::support::*;

fn on_bay(name: &str) -> Value {
    volume(name, "16Mi").spec(json!({"storeClass": "bay"}))
}

#[test]
fn a_volume_and_its_reservation_wait_out_a_blank_disk_and_follow_their_own_to_another_machine() {
    let t = Scenario::alone("move");
    let (disk, blank) = (Disk::new(&t, "64M"), Disk::new(&t, "64M"));
    let store = disk.start(1);
    let user = pod("user").label(RESERVATION, "db").cpu(20).mount("data");
    let db = reservation("db", json!({"cpu": "50m", "storage": "16Mi"})).spec(json!({"storeClass": "bay"}));
    t.apply([db, on_bay("data").spec(json!({"reservation": "db"})), user.clone()]);
    let sum = t.fill("user");
    t.delete("pod/user");

    eject(1);
    t.reason("bpv/data", "StoreUnavailable", "is no longer at /mnt/bay");
    assert_eq!(
        cluster::on(1, "ls -A /mnt/bay").ok(),
        "",
        "the empty mount point was taken for a store"
    );
    assert_ne!(blank.start(1), store);
    t.apply([user]);
    t.stays_pending("user");
    t.reason("rsv/db", "StoreUnavailable", "berth forget");
    berth("doctor").refused(&store);

    disk.insert(2);
    assert_eq!(t.checksum("user"), sum);
    assert_eq!(t.ready("rsv/db")["status"]["node"], "node2");
    assert_eq!(t.ready("bpv/data")["status"]["node"], "node2");
    assert_eq!(node_of(&release::holder_of(&t, "cpu", "30m")), "node2");
}

#[test]
fn a_copy_of_a_store_is_left_untouched_until_an_admin_adopts_it() {
    let t = Scenario::alone("copy");
    let disk = Disk::new(&t, "64M");
    let store = disk.start(1);
    let object = format!("store/{store}");
    t.apply([on_bay("data"), pod("user").mount("data")]);
    let old = t.fill("user");
    t.delete("pod/user");
    eject(1);
    t.reason(&object, "StoreUnavailable", "");
    let copy = disk.copy(&t);
    disk.start(1);
    t.apply([pod("user").mount("data")]);
    assert_ne!(t.fill("user"), old);

    copy.insert(2);
    let fingerprint = || cluster::on(2, "find /mnt/bay -type f | sort | xargs sha256sum").ok();
    let before = fingerprint();
    assert_eq!(
        t.has(&object, "/status/copies/0/node", "node2")["status"]["node"],
        "node1"
    );
    berth(&format!("adopt {store} --node node2 --yes")).refused("is in use on node node1");
    t.delete("pod/user");
    eject(1);
    t.reason("bpv/data", "StoreUnavailable", "");
    t.apply([pod("user").mount("data")]);
    t.stays_pending("user");
    assert_eq!(fingerprint(), before);

    berth(&format!("adopt {store} --node node2 --yes")).ok();
    assert_eq!(t.checksum("user"), old);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_copy_of_a_mounted_store_does_not_take_over_when_the_node_of_the_original_goes_down() {
    let t = Scenario::alone("usurper");
    let machine = release::follower_machine();
    let (node, other) = (cluster::node(machine), cluster::other(machine));
    let disk = Disk::new(&t, "64M");
    let object = format!("store/{}", disk.start(machine));
    t.apply([on_bay("data"), stateful_set(&pod("user").mount("data"), 1)]);
    t.fill("user-0");
    cluster::on(machine, "sync -f /mnt/bay").ok();
    disk.copy(&t).insert(other);
    t.has(&object, "/status/copies/0/node", cluster::node(other));
    let sum = t.fill("user-0");

    cluster::power_off(machine);
    t.reason(&object, "StoreUnavailable", "not Ready");
    t.stays(5, &object, "stays with its node", |it| it["status"]["node"] == node);
    cluster::boot(machine, &node);
    disk.start(machine);
    assert_eq!(t.checksum("user-0"), sum);
}

#[test]
fn naming_the_other_piece_cures_an_ambiguous_claim() {
    let t = Scenario::alone("ambiguous-claim");
    let disk = Disk::new(&t, "64M");
    disk.start(1);
    t.apply([claim("data", "berth-bay", "16Mi"), pod("user").mount("data")]);
    let (sum, first) = (t.fill("user"), t.claim_id("data"));
    t.delete("pod/user");
    eject(1);
    t.waits("pvc/data", "StoreUnavailable", "");
    t.delete(&format!("storedvolume/{first}"));
    t.delete("pvc/data");
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    let newer = t.claim_id("data");

    disk.insert(1);
    t.waits("pvc/data", "Ambiguous", &first);
    t.kubectl(&format!("annotate pvc/data berth.dev/restore-from={first}"))
        .ok();
    t.phase(&newer, "Orphaned");
    t.until("pvc/data", "waits no more", |it| {
        it["metadata"]["annotations"]["berth.dev/waiting"].is_null()
    });
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn two_pieces_of_data_under_one_name_are_both_kept_until_restore_from_decides() {
    let t = Scenario::alone("ambiguous");
    let disk = Disk::new(&t, "64M");
    disk.start(1);
    t.apply([on_bay("data").spec(json!({"keepFor": "0s"})), pod("user").mount("data")]);
    let (sum, first) = (t.fill("user"), id_of(&t.reason("bpv/data", "Bound", "")));
    t.delete("pod/user");
    eject(1);
    t.reason("bpv/data", "StoreUnavailable", "");
    // The cluster loses all memory of the data while its disk is away.
    t.delete(&format!("storedvolume/{first}"));
    t.reason("bpv/data", "StoreUnavailable", "no store reports now");
    t.delete("bpv/data");
    let second = volume("data", "16Mi").on("node2");
    t.apply([second.clone()]);
    let newer = id_of(&t.reason("bpv/data", "Bound", ""));

    disk.insert(1);
    assert_says(
        &text(&condition(&t.reason("bpv/data", "Ambiguous", &first), "Ready")["message"]),
        &newer,
    );
    t.stays(
        release::ORPHANS_KEEP_FOR + 2,
        &format!("storedvolume/{first}"),
        "is kept",
        |it| it["status"]["phase"] == "Orphaned",
    );
    t.apply([second.spec(json!({"restoreFrom": first}))]);
    t.reason("bpv/data", "Bound", &first);
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
    t.phase(&newer, "Orphaned");
}

/// Asks the bay for a Reservation, a volume with the pod `a-0`, and a claim with the pod `b-0`.
fn ask_for_one_of_each(t: &Namespace) {
    let db = reservation("db", json!({"cpu": "20m"})).spec(json!({"storeClass": "bay"}));
    t.apply([
        db,
        on_bay("data"),
        stateful_set(&pod("a").mount("data"), 1),
        stateful_set_with_claims(&pod("b").reserved(), 1, "berth-bay", "16Mi"),
    ]);
}

#[test]
fn a_cordoned_store_takes_nothing_new_until_it_is_uncordoned() {
    let t = Scenario::alone("cordon");
    let store = Disk::new(&t, "96M").start(1);
    berth(&format!("cordon {store} --yes")).ok();
    ask_for_one_of_each(&t);
    t.reason("rsv/db", "StoreUnavailable", "is cordoned");
    t.stays_pending("a-0");
    berth(&format!("uncordon {store} --yes")).ok();
    t.fill("a-0");
    t.fill("b-0");
    t.ready("rsv/db");
}

#[test]
fn a_forgotten_store_frees_what_it_had() {
    let t = Scenario::alone("forget");
    let (dead, spare) = (Disk::new(&t, "96M"), Disk::new(&t, "96M"));
    let store = dead.start(1);
    ask_for_one_of_each(&t);
    let pods = ["a-0", "b-0"].map(|name| t.running(name));
    pods.iter().for_each(|pod| drop(t.fill(&name_of(pod))));
    t.ready("rsv/db");
    berth(&format!("forget {store} --yes")).refused("is in use on node node1");

    spare.start(2);
    eject(1);
    t.reason("bpv/data", "StoreUnavailable", "");
    let plan = berth(&format!("forget {store} --dry-run")).ok();
    assert!(
        plan.contains(&format!("{}/data-b-0", t.name)) && plan.contains(&format!("Reservation {}/db", t.name)),
        "{plan}"
    );
    berth(&format!("forget {store} --yes")).ok();
    t.reason("bpv/data", "Lost", "its store was forgotten");
    t.has("rsv/db", "/status/node", "node2");
    // Each claim waits until it is told what it gets.
    t.berth("restore data --empty --yes").ok();
    t.reason("bpv/data", "Bound", "");
    t.waits("pvc/data-b-0", "Lost", "--empty");
    berth(&format!("forget {store} --recreate-empty --yes")).ok();
    for old in pods {
        assert_eq!(node_of(&t.successor(&old)), "node2");
        t.assert_empty(&name_of(&old));
    }
}

#[test]
fn a_full_disk_is_reported_keeps_its_data_and_still_serves_it() {
    let t = Scenario::alone("full");
    let disk = Disk::new(&t, "96M");
    let store = format!("store/{}", disk.start(1));
    let image = on_bay("image").spec(json!({"backend": "Image", "size": "32Mi"}));
    t.apply([on_bay("data"), on_bay("doomed").spec(json!({"keepFor": "0s"})), image]);
    t.apply([pod("user").mount("data").mount("doomed").mount("image")]);
    let (sum, doomed) = (t.fill("user"), id_of(&t.reason("bpv/doomed", "Bound", "")));

    t.exec("user", "cat /dev/zero >/data2/flood").refused("No space left");
    t.reason(&store, "StoreFull", "is full");
    t.until("bpv/doomed", "is OverSize", |it| {
        condition(it, "OverSize")["status"] == "True"
    });
    // The image's room is really there.
    t.sh("user", "dd if=/dev/urandom of=/data3/file bs=1M count=20 conv=fsync");
    t.apply([on_bay("late"), pod("late").mount("late")]);
    t.reason("bpv/late", "StoreFull", "");
    t.delete("pod/user");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
    t.delete("bpv/doomed");
    t.gone(&format!("storedvolume/{doomed}"));
    t.running("late");
}

#[test]
fn a_read_only_disk_is_reported_keeps_its_data_and_still_serves_it() {
    let t = Scenario::alone("read-only");
    let disk = Disk::new(&t, "96M");
    let store = format!("store/{}", disk.start(1));
    t.apply([
        on_bay("data"),
        on_bay("late"),
        pod("user").mount("data"),
        pod("late").mount("late"),
    ]);
    let sum = t.fill("user");
    t.running("late");
    t.reason("bpv/late", "Bound", "");
    t.delete("pod/user pod/late");
    let late = id_of(&t.get("bpv/late"));
    eventually("the disk is read-only", || {
        cluster::on(1, "mount -o remount,ro /mnt/bay").attempt()
    });
    t.reason(&store, "StoreReadOnly", "is read-only");
    t.patch("bpv/late", json!({"spec": {"keepFor": "0s"}}));
    t.delete("bpv/late");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
    assert_eq!(
        t.has(&format!("storedvolume/{late}"), "/status/problem/fault", "DiskError")["status"]["phase"],
        "Released"
    );
    cluster::on(1, "mount -o remount,rw /mnt/bay").ok();
    t.gone(&format!("storedvolume/{late}"));
}
