//! Volumes go to another store while their pods run, and nothing notices but for a restart.

use crate::support::moves::*;
use crate::support::*;

#[test]
fn a_reservation_goes_there_and_back_with_its_volumes_which_keep_their_claims() {
    let t = Scenario::shared("move");
    let widgets = [t.widgets("node1", 2), t.widgets("node2", 2)][0].clone();
    let inside =
        |name: &str, backend: &str| volume(name, "32Mi").spec(json!({"reservation": "db", "backend": backend}));
    let user = signer("db", "data", 1)
        .mount("wal")
        .mount("plain")
        .label(RESERVATION, "db")
        .needs(&widgets, 2);
    t.apply([
        reservation("db", json!({&widgets: 2, "storage": "80Mi"})).on("node1"),
        inside("data", "Directory"),
        inside("wal", "Image"),
    ]);
    t.apply([claim("plain", "berth-image", "16Mi"), stateful_set(&user, 1)]);
    let (sum, first) = (t.fill("db-0"), t.running("db-0"));
    t.sh(
        "db-0",
        "echo wal >/data2/word; echo plain >/data3/word; ln /data/payload/a /data/link; chown 7:8 /data/link",
    );
    let uids = || ["data", "wal", "plain"].map(|name| uid_of(&t.get(&format!("pvc/{name}"))));
    let (claims, old) = (uids(), t.claim_id("data"));
    t.berth("snapshot data --name before").ok();

    // The Reservation's own nodeSelector holds until the Move says where to, and its room must be there first.
    t.apply([move_of("anywhere", &["data"]).spec(json!({"to": {"storeClass": "none"}}))]);
    t.reason(
        "move/anywhere",
        "NoMatchingNode",
        "the nodeSelector or affinity of Reservation db",
    );
    t.delete("move/anywhere");
    t.apply([pod("rival").on("node2").needs(&widgets, 1)]);
    t.running("rival");
    t.apply([move_of("there", &["data"])
        .spec(to_node("node2"))
        .spec(json!({"cutover": "WhenStopped"}))]);
    t.reason("move/there", "NoRoom", "node node2 lacks");
    t.delete("pod/rival");
    t.reason("move/there", "InUse", "until these pods stop: db-0");
    t.apply([pod("rival").on("node2").needs(&widgets, 1)]);
    t.unschedulable("rival");
    t.assert_undisturbed(&first);

    t.patch("move/there", json!({"spec": {"cutover": "Evict"}}));
    assert_says(
        &text(&condition(&done(&t, "there"), "Ready")["message"]),
        "These Snapshots follow it now, and `berth snapshots` shows where they are: before",
    );
    let second = t.successor(&first);
    assert_eq!((node_of(&second), t.checksum("db-0")), ("node2".into(), sum.clone()));
    assert_nothing_lost(&t, "db-0", "data");
    assert_eq!(t.all_ready("rsv", 1)[0]["status"]["node"], "node2");
    assert_eq!(t.phase(&old, "Released")["spec"]["keepFor"], "3d");
    t.event("data", "Rebinding", "is harmless");
    assert!(is_ready(&t.has("bsnap/before", "/status/node", "node2")));
    t.delete("pod/rival");

    assert_says(
        &t.berth("move rsv/db --to node1 --yes").ok(),
        "(node1:/var/lib/berth). Its old data is Released",
    );
    assert_eq!(
        (node_of(&t.successor(&second)), t.checksum("db-0"), uids()),
        ("node1".into(), sum, claims)
    );
    assert_eq!(
        t.sh("db-0", "cat /data2/word /data3/word; stat -c '%h %u %g' /data/link"),
        "wal\nplain\n2 7 8"
    );
    assert_nothing_lost(&t, "db-0", "data");
}

#[test]
fn a_move_waits_for_a_bare_pod_and_a_budget_and_deleting_it_then_leaves_all_as_it_was() {
    let t = Scenario::shared("move-wait");
    t.apply([
        volume("data", "16Mi").on("node1").spec(json!({"shared": true})),
        pod("bare").mount("data"),
    ]);
    t.apply([stateful_set(&signer("db", "data", 1), 1), budget("db")]);
    let (sum, db, id) = (t.fill("bare"), t.running("db-0"), t.claim_id("data"));
    let pv = || uid_of(&t.get(&format!("pv/{}", text(&t.get("pvc/data")["spec"]["volumeName"]))));
    let old_pv = pv();
    t.apply([move_of("off", &["data"]).spec(to_node("node2"))]);
    let copy = text(&t.reason("move/off", "InUse", "waits for these to stop: bare")["status"]["volumes"][0]["to"]);
    assert_says(&t.berth("why move/off").ok(), "kubectl delete pod bare");
    t.delete("pod/bare");
    t.reason("move/off", "DisruptionBudget", "pod db-0");
    assert_says(
        &release::metrics(&release::leader()),
        &format!("berth_move_waiting{{namespace=\"{}\",name=\"off\"}} 1", t.name),
    );
    t.delete("move/off");
    cluster::wait_until_erased(&copy);
    t.until(&format!("storedvolume/{id}"), "is open", |it| {
        it["status"]["outgoing"].is_null()
    });
    t.assert_undisturbed(&db);
    assert_eq!((pv(), t.stored().len()), (old_pv, 1));

    t.apply([move_of("off", &["data"]).spec(to_node("node2"))]);
    t.reason("move/off", "DisruptionBudget", "pod db-0");
    t.delete("pdb/db");
    done(&t, "off");
    assert_eq!(
        (node_of(&t.successor(&db)), t.checksum("db-0")),
        ("node2".into(), sum.clone())
    );
    assert_nothing_lost(&t, "db-0", "data");
    let said = t.kubectl("annotate pvc/data berth.dev/rebound=1 --overwrite").printed();
    assert!(!said.contains("Warning"), "{said}");

    t.berth(&format!("restore {id} --as before --yes")).ok();
    t.apply([pod("reader").mount("before")]);
    assert_eq!(
        (t.checksum("reader"), node_of(&t.running("reader"))),
        (sum, "node1".into())
    );
}

#[test]
fn the_pods_of_a_shared_claim_all_follow_it_to_another_store_of_their_node_and_to_another_node() {
    let t = Scenario::shared("move-shared");
    let shared = claim("data", "berth", "8Mi").spec(json!({"accessModes": ["ReadWriteMany"]}));
    t.apply([shared, deployment(&pod("web").mount("data").reserved().cpu(10), 2)]);
    let first = t.all_ready("pods", 2).remove(0);
    let (sum, node) = (t.fill(&name_of(&first)), node_of(&first));
    t.all_ready("rsv", 2);
    let other = cluster::node(cluster::other(cluster::machine(&node)));
    for (name, node, class) in [("down", &node, "small"), ("across", &other, "")] {
        let before = t.claim_id("data");
        t.apply([move_of(name, &["data"])
            .spec(to_node(node))
            .spec(json!({"to": {"storeClass": class}}))]);
        let store = text(&done(&t, name)["status"]["volumes"][0]["store"]);
        assert!(class.is_empty() || t.get(&format!("store/{store}"))["status"]["class"] == class);
        t.until(&format!("storedvolume/{before}"), "is unmounted", |it| {
            it["status"]["eraseAt"].is_string()
        });
        for pod in t.all_ready("pods", 2) {
            assert_eq!((&node_of(&pod), t.checksum(&name_of(&pod))), (node, sum.clone()));
        }
    }
}

#[test]
fn a_raw_device_moves_when_its_pod_next_stops_and_no_faster_than_it_may() {
    let t = Scenario::shared("move-block");
    let device = json!({"volumeMounts": [], "volumeDevices": [{"name": "data", "devicePath": "/dev/raw"}]});
    let user = pod("user").mount("data").container(device);
    t.apply([
        claim("data", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        user.clone(),
    ]);
    let node = node_of(&t.running("user"));
    t.sh("user", "dd if=/dev/urandom of=/dev/raw bs=1M count=14 conv=fsync");
    t.apply([move_of("off", &["data"]).spec(json!({"cutover": "WhenStopped", "maxRate": "1Mi"}))]);
    t.until("move/off", "copies at about its rate", |it| {
        let rate = text(&it["status"]["rate"]).parse::<berth::types::Bytes>();
        rate.is_ok_and(|rate| rate.get() < 3 << 19) && it["status"]["left"] != "0"
    });
    t.reason("move/off", "InUse", "user");
    assert_says(&t.berth("move data --yes").until_it_says("waiting for"), "follow Move");
    let spec = t.get("move/off")["spec"].clone();
    assert_eq!([&spec["cutover"], &spec["maxRate"]], ["WhenStopped", "1Mi"]);
    t.sh(
        "user",
        "dd if=/dev/urandom of=/dev/raw bs=1M count=2 seek=13 conv=fsync",
    );
    let sum = t.sh("user", "sha256sum </dev/raw");
    t.delete("pod/user");
    done(&t, "off");
    t.apply([user]);
    assert_ne!(node_of(&t.running("user")), node);
    assert_eq!(t.sh("user", "sha256sum </dev/raw"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_move_keeps_to_quotas_spread_groups_and_its_pods_own_rules() {
    let t = Scenario::shared("move-rules");
    let spread = |name: &str, node: &str| {
        reservation(name, json!({"storage": "1Mi"}))
            .on(node)
            .spec(json!({"spreadGroup": "db"}))
    };
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "shy"}}});
    let shy = pod("shy")
        .spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}));
    t.apply([
        spread("one", "node1"),
        spread("two", "node2"),
        stateful_set_with_claims(&shy, 2, "berth", "8Mi"),
    ]);
    t.apply([
        volume("pinned", "8Mi"),
        pod("pinned").on("node1").mount("pinned"),
        volume("idle", "8Mi").on("node1"),
    ]);
    t.all_ready("pods", 3);
    let other = node_of(&t.running("shy-1"));
    t.apply([
        resource_quota("room", json!({"requests.storage": "36Mi"})),
        object("berth.dev/v1", "Move", "spread")
            .spec(json!({"reservation": "one"}))
            .spec(to_node("node2")),
        move_of("shy", &["data-shy-0"]).spec(to_node(&other)),
        move_of("pinned", &["pinned"]).spec(to_node("node2")),
        move_of("missing", &["nothing"]),
    ]);
    t.reason("move/spread", "NoMatchingNode", "two of the same spreadGroup");
    t.reason("move/shy", "NoMatchingNode", "anti-affinity");
    t.reason("move/pinned", "NoMatchingNode", "pod pinned cannot run on node node2");
    t.reason("move/missing", "SourceUnavailable", "no volume or Berth claim nothing");
    t.has("resourcequota/room", "/status/hard/requests.storage", "36Mi");
    t.apply([move_of("idle", &["idle"]).spec(to_node("node2"))]);
    t.reason("move/idle", "QuotaExceeded", "its data is kept beside the copy");
    t.patching("move/idle", json!({"spec": {"volumes": ["pinned"]}}))
        .refused("cannot change");
    for (spec, refusal) in [
        (json!({"reservation": "one"}), "either volumes or reservation"),
        (json!({"to": {"store": "node2"}}), "for a node, use nodeSelector"),
    ] {
        t.send("create", [move_of("wrong", &["idle"]).spec(spec)])
            .refused(refusal);
    }
    t.delete("resourcequota/room");
    done(&t, "idle");
}

#[test]
fn a_tenant_moves_its_own_volume_and_cannot_forge_a_move_s_status() {
    let t = Scenario::shared("move-tenant");
    t.kubectl("create rolebinding tenant --clusterrole edit --user mover")
        .ok();
    t.apply([volume("data", "8Mi").on("node1")]);
    t.reason("bpv/data", "Bound", "");
    eventually("the tenant may make a Move", || {
        t.send("create --as mover", [move_of("own", &["data"]).spec(to_node("node2"))])
            .attempt()
    });
    done(&t, "own");
    t.has("bpv/data", "/status/node", "node2");
    assert_says(&t.berth("move data --to node2 --yes").ok(), "it is there already");
    t.patching(
        "move/own --subresource status --as mover",
        json!({"status": {"phase": "Copying"}}),
    )
    .refused("orbidden");
}

#[test]
fn a_clone_and_a_restore_are_sent_to_the_node_that_their_pod_must_run_on() {
    let t = Scenario::shared("far-clone");
    t.apply([volume("data", "16Mi").on("node1"), pod("user").mount("data")]);
    let early = t.fill("user");
    t.berth("snapshot data --name early").ok();
    let (late, user) = (t.fill("user"), t.running("user"));
    let of_claim = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}});
    t.apply([
        claim("cloned", "berth", "16Mi").spec(of_claim),
        copy_of("restored", "32Mi", "early", "data")
            .spec(json!({"backend": "Image"}))
            .on("node2"),
    ]);
    t.apply(["cloned", "restored"].map(|name| pod(name).on("node2").mount(name)));
    assert_eq!([t.checksum("cloned"), t.checksum("restored")], [late, early]);
    t.assert_undisturbed(&user);
}

#[test]
#[ignore = "`make soak` runs it"]
fn on_a_reflink_store_a_move_finds_what_changed_from_clones_that_it_then_removes() {
    let t = Scenario::alone("move-reflink");
    let disks = [
        Disk::made_by(&t, "400M", "mkfs.xfs -q"),
        Disk::made_by(&t, "400M", "mkfs.btrfs -q"),
    ];
    disks[0].start(1);
    disks[1].start(2);
    let user = pod("user").mount("data").mount("image");
    let in_bay = |name: &str| {
        volume(name, "48Mi")
            .on("node1")
            .spec(json!({"storeClass": "bay", "keepFor": "0s"}))
    };
    t.apply([
        in_bay("data"),
        in_bay("image").spec(json!({"backend": "Image"})),
        user.clone(),
    ]);
    let scribble = "for f in /data/big /data2/big; do dd if=/dev/urandom of=$f bs=5000 count=3 seek=$((RANDOM % 3000)) conv=notrunc; done";
    let sums = || t.sh("user", "sha256sum /data/big /data2/big");
    t.running("user");
    t.sh(
        "user",
        "for f in /data/big /data2/big; do head -c 20000000 /dev/urandom >$f; done",
    );
    for (from, to) in [(1, "node2"), (2, "node1")] {
        let clones = || cluster::on(from, "find /mnt/bay/staging -type f").ok().lines().count();
        t.apply([move_of(to, &["data"])
            .spec(to_node(to))
            .spec(json!({"cutover": "WhenStopped"}))]);
        t.reason(&format!("move/{to}"), "InUse", "user");
        for _ in 0..2 {
            eventually("each large file has a clone", || require(clones() == 2, clones()));
            t.sh("user", scribble);
            std::thread::sleep(std::time::Duration::from_secs(3));
        }
        t.sh(
            "user",
            &format!(
                "{scribble}; truncate -s 18765433 /data/big; truncate -s 21000000 /data/big; echo end >>/data/big"
            ),
        );
        let expected = sums();
        t.delete("pod/user");
        done(&t, to);
        t.apply([user.clone()]);
        assert_eq!((node_of(&t.running("user")), sums()), (to.into(), expected));
        eventually("the clones are gone", || require(clones() == 0, clones()));
    }
}
