//! Standbys that take over: when a node dies, when it is drained, and by hand.

use crate::support::postgres::{Stop, load};
use crate::support::standbys::{in_sync, protected};
use crate::support::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

#[test]
fn every_backend_changes_places_with_its_standby_and_loses_nothing() {
    let t = Scenario::shared("standby");
    let device = json!({"volumeDevices": [{"name": "raw", "devicePath": "/dev/raw"}]});
    let mut user = pod("db")
        .mount("data")
        .mount("image")
        .container(device)
        .spec(preferring("node1"));
    let raw = json!({"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}});
    user["spec"]["volumes"].as_array_mut().unwrap().push(raw);
    t.apply([
        claim("data", "berth-standby", "16Mi").annotation("berth.dev/standby-every", "1h"),
        volume("image", "32Mi").spec(json!({"backend": "Image"})),
        claim("raw", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        stateful_set(&user, 1),
    ]);
    let mut old = t.running("db-0");
    let ways = ["failover data --yes", "move image --yes"];
    for (round, command) in ways.into_iter().enumerate() {
        let other = cluster::node(cluster::other(cluster::machine(&node_of(&old))));
        ["data", "image", "raw"]
            .iter()
            .for_each(|claim| in_sync(&t, claim, &other));
        let standby = t
            .stored()
            .into_iter()
            .find(|it| it["spec"]["standby"]["of"] == t.claim_id("image"));
        t.sh(
            "db-0",
            &format!("echo {round} | tee /data/word /data2/word | dd of=/dev/raw"),
        );
        t.berth(command).ok();
        old = t.successor(&old);
        assert_eq!(
            (node_of(&old), t.claim_id("image")),
            (other, name_of(&standby.unwrap()))
        );
        assert_eq!(
            t.sh("db-0", "cat /data/word /data2/word; head -c 2 /dev/raw"),
            format!("{round}\n{round}\n{round}")
        );
    }
    t.has("bpv/image", "/status/standby/lag", "2h");
    assert_says(&t.berth("volumes").ok(), "/2h");
    t.kubectl("annotate --overwrite pvc/data berth.dev/standby-every=Never")
        .ok();
    eventually("the standbys are erased", || {
        require(t.stored().iter().all(|it| it["spec"]["standby"].is_null()), "")
    });
    t.berth("failover data --yes").refused("data has no standby");
}

fn committed_more(acknowledged: &Mutex<BTreeSet<u64>>) -> BTreeSet<u64> {
    let count = acknowledged.lock().unwrap().len();
    within(150, "more is committed", || {
        require(acknowledged.lock().unwrap().len() > count, count)
    });
    acknowledged.lock().unwrap().clone()
}

/// PostgreSQL's node is powered off so many times, and at last drained.
fn survives(filesystems: [&str; 2], losses: usize) {
    let t = Scenario::alone("failover");
    let disks = filesystems.map(|name| Disk::made_by(&t, "2G", &format!("mkfs.{name} -q")));
    let disk_of = |machine: u8| &disks[usize::from(machine) - 1];
    cluster::MACHINES
        .into_iter()
        .for_each(|machine| drop(disk_of(machine).start(machine)));
    let mut machine = release::follower_machine();
    let own = |name: &str| protected(name, "160Mi", "2s").spec(json!({"storeClass": "bay"}));
    let server = postgres::with_two_volumes("db", "data", "wal").reserved().cpu(150);
    let server = server.spec(preferring(&cluster::node(machine)));
    t.apply([own("data"), own("wal"), stateful_set(&server, 1), budget("db")]);
    let mut old = t.running("db-0");
    machine = cluster::machine(&node_of(&old));
    postgres::prepare(&t, "db-0");
    let (acknowledged, stop) = (Mutex::default(), AtomicBool::new(false));
    let is_protected = |machine: u8| {
        let other = cluster::node(cluster::other(machine));
        ["data", "wal"].iter().for_each(|claim| in_sync(&t, claim, &other));
        let held = t.all_ready("rsv", 2);
        assert!(
            held.iter()
                .any(|it| it["status"]["node"] == other && it["status"]["held"]["cpu"] == "150m")
        );
    };
    let namespace: &Namespace = &t;
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| load(namespace, "db-0", &acknowledged, &stop, 10));
        for _ in 0..losses {
            is_protected(machine);
            let (before, primary) = (committed_more(&acknowledged), t.claim_id("data"));
            std::thread::sleep(std::time::Duration::from_millis(10_000 + fastrand::u64(..2000)));
            cluster::power_off(machine);
            // What the last seconds acknowledged may be lost.
            *acknowledged.lock().unwrap() = before.clone();
            old = t.successor(&old);
            assert_eq!(node_of(&old), cluster::node(cluster::other(machine)));
            postgres::assert_whole(&t, "db-0", &before);
            let rows = t.sh("db-0", "psql -Atc 'select n from acks'");
            acknowledged
                .lock()
                .unwrap()
                .retain(|n| rows.lines().any(|row| row == n.to_string()));

            cluster::boot(machine, &cluster::node(machine));
            disk_of(machine).start(machine);
            t.phase(&primary, "Released");
            if losses > 1 {
                t.berth("purge --yes").ok();
            }
            machine = cluster::other(machine);
        }
        is_protected(machine);
        committed_more(&acknowledged);
        t.delete("pdb/db");
        let node = cluster::node(machine);
        kubectl("drain --pod-selector app=db --timeout 90s").arg(&node).ok();
        // The drain has left the lock out, so the volumes may not have changed places yet.
        cluster::power_off(machine);
        assert_eq!(node_of(&t.successor(&old)), cluster::node(cluster::other(machine)));
        committed_more(&acknowledged);
    });
    postgres::assert_whole(&t, "db-0", &acknowledged.into_inner().unwrap());
    cluster::boot(machine, &cluster::node(machine));
    disk_of(machine).start(machine);
    t.delete("statefulsets,bpv --all");
    eventually("its data is erased", || {
        t.berth("purge --yes").attempt()?;
        require(t.stored().is_empty(), "")
    });
}

#[test]
fn postgresql_outlives_its_node_and_then_a_drain_with_no_command() {
    survives(["xfs", "btrfs"], 1);
}

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_outlives_twenty_losses_of_its_node() {
    for (filesystems, losses) in [(["xfs"; 2], 7), (["btrfs"; 2], 7), (["ext4"; 2], 6)] {
        survives(filesystems, if soak() { losses } else { 2 });
    }
}

#[test]
fn the_room_beside_a_standby_is_lent_until_it_is_needed_and_a_missing_standby_is_explained() {
    let t = Scenario::shared("standby-room");
    let guest = t.another_namespace("standby-guest");
    let [widget, _] = ["node1", "node2"].map(|node| t.widgets(node, 1));
    let owner = pod("db").reserved().needs(&widget, 1).mount("data");
    let nowhere = json!({"standby": {"nodeSelector": {"berth.test/never": "true"}}});
    t.apply([protected("data", "16Mi", "1s").spec(nowhere), stateful_set(&owner, 1)]);
    let (sum, old) = (t.fill("db-0"), t.running("db-0"));
    t.has("bpv/data", "/status/standby/reason", "NoStandby");
    let cause = "it has no standby: there is no other node that its standby may be on";
    assert_says(&t.berth("why data").printed(), cause);
    assert_says(&berth("doctor").printed(), &format!("{}/data: {cause}", t.name));

    t.patch("bpv/data", json!({"spec": {"standby": {"nodeSelector": null}}}));
    let other = cluster::node(cluster::other(cluster::machine(&node_of(&old))));
    in_sync(&t, "data", &other);
    t.all_ready("rsv", 2);
    guest.apply([pod("plain").needs(&widget, 1)]);
    guest.unschedulable("plain");
    guest.apply([pod("borrower").label(TIER, "revocable").needs(&widget, 1)]);
    assert_eq!(node_of(&guest.running("borrower")), other);

    t.berth("failover data --yes").ok();
    assert_eq!(node_of(&t.successor(&old)), other);
    assert_eq!(t.checksum("db-0"), sum);
    guest.gone("pod/borrower");
}

#[test]
#[ignore = "`make soak` runs it"]
fn with_wait_a_lost_node_is_explained_and_a_failover_by_hand_says_what_it_loses() {
    let t = Scenario::alone("by-hand");
    let writer = pod("db")
        .mount("data")
        .spec(preferring(&cluster::node(release::follower_machine())));
    let waiting = protected("data", "16Mi", "1s").spec(json!({"onNodeLoss": "Wait"}));
    t.apply([waiting, stateful_set(&writer, 1)]);
    let (sum, old) = (t.fill("db-0"), t.running("db-0"));
    let machine = cluster::machine(&node_of(&old));
    in_sync(&t, "data", &cluster::node(cluster::other(machine)));
    throughout(5, "its rounds go on", || {
        t.check("bpv/data", |it| it["status"]["standby"]["reason"] == "InSync")
            .map(drop)
    });
    cluster::power_off(machine);
    let advice = "but its onNodeLoss is Wait. `berth failover data` promotes its standby";
    for command in ["why data", "doctor"] {
        eventually("the wait is explained", || {
            let said = t.berth(command).printed();
            require(said.contains(advice), said)
        });
    }
    let plan = t.berth("failover data --dry-run").ok();
    assert_says(&plan, "s behind");
    assert_says(&plan, "DO WITHOUT what the standbys lack");
    assert_eq!(t.list("restores"), [Value::Null; 0]);
    t.berth("failover data --yes").ok();
    t.successor(&old);
    assert_eq!(t.checksum("db-0"), sum);
}
