//! `berth rollback`.

use crate::support::*;

fn claim_uids(t: &Namespace) -> Vec<String> {
    t.list("pvc").iter().map(uid_of).collect()
}

#[test]
fn a_running_workload_is_rolled_back_under_its_own_claims_and_that_can_be_undone() {
    let t = Scenario::shared("rollback");
    let db = pod("db").mount("data").mount("wal");
    t.apply([
        claim("data", "berth", "16Mi"),
        volume("wal", "16Mi").spec(json!({"backend": "Image"})),
        stateful_set(&db, 1),
    ]);
    let write = |word: &str| t.sh("db-0", &format!("echo {word} | tee /data/word >/data2/word"));
    let read = || {
        eventually("it can be entered", || {
            t.exec("db-0", "cat /data/word /data2/word").attempt()
        })
    };
    let old = t.running("db-0");
    write("before");
    t.berth("snapshot data wal --name safe").ok();
    write("after");
    let uids = claim_uids(&t);

    t.apply([budget("db")]);
    t.has("pdb/db", "/status/currentHealthy", 1);
    t.berth("rollback safe --restart --yes")
        .refused("nothing was rolled back");
    t.has("bsnap/safe", "/status/rollback/phase", "Failed");
    t.assert_undisturbed(&old);
    eventually("its drafts are gone", || {
        require(t.stored().len() == 4, t.stored().len())
    });
    t.delete("pdb/db");

    let said = t.berth("rollback safe --restart --yes").ok();
    let new = t.successor(&old);
    assert_eq!((read(), claim_uids(&t)), ("before\nbefore\n".into(), uids));
    t.reason("bpv/wal", "Bound", "");
    t.ready("bsnap/safe");

    let undo = said.split('`').nth(1).unwrap().strip_prefix("berth ").unwrap();
    let half = t.berth("restore --dry-run").arg(undo.split(' ').nth(1).unwrap());
    assert_says(&half.printed(), "is NOT restored");
    berth(undo).arg("--yes").ok();
    t.successor(&new);
    assert_eq!(read(), "after\nafter\n");
}

#[test]
fn a_rollback_waits_for_pods_to_stop_and_what_it_leaves_behind_never_returns_by_itself() {
    let t = Scenario::shared("roll-wait");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    let early = t.fill("user");
    t.berth("snapshot data --name early").ok();
    t.fill("user");
    let left = id_of(&t.get("bpv/data"));
    // As `berth restore` leaves it.
    t.patch("bpv/data", json!({"spec": {"restoreFrom": left}}));
    t.berth("rollback early --restart --yes")
        .refused("nothing would make these pods again");

    let command = t.berth("rollback early --yes").start();
    t.has("bsnap/early", "/status/rollback/message", "these pods to stop: user");
    drop(command);
    t.has("bsnap/early", "/status/rollback/phase", "Failed");
    t.until(&format!("storedvolume/{left}"), "is open again", |it| {
        it["status"]["closed"].is_null()
    });

    let _command = t.berth("rollback early --yes").start();
    t.has("bsnap/early", "/status/rollback/message", "these pods to stop: user");
    t.delete("pod/user");
    t.has("bsnap/early", "/status/rollback/phase", "Done");
    t.phase(&left, "Released");
    t.reason("bpv/data", "Bound", "");
    t.delete("bpv/data");
    t.apply([
        volume("data", "16Mi").spec(json!({"restoreFrom": left})),
        pod("user").mount("data"),
    ]);
    t.reason("bpv/data", "Ambiguous", "which a rollback left behind");
    t.apply([volume("data", "16Mi")]);
    assert_eq!(t.checksum("user"), early);
}

#[test]
fn the_request_of_a_command_that_was_killed_rolls_nothing_back() {
    let t = Scenario::shared("roll-kill");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.fill("user");
    t.berth("snapshot data --name early").ok();
    let late = t.fill("user");
    let ask = |until: jiff::Timestamp| {
        let request = json!({"id": "killed", "until": until}).to_string();
        t.patch(
            "bsnap/early",
            json!({"metadata": {"annotations": {"berth.dev/rollback": request}}}),
        );
    };
    ask(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
    t.has("bsnap/early", "/status/rollback/message", "these pods to stop: user");
    t.delete("pod/user");
    t.has("bsnap/early", "/status/rollback/phase", "Stopped");
    ask(jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3));
    t.has("bsnap/early", "/status/rollback/phase", "Failed");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), late);
    eventually("its draft is gone", || require(t.stored().len() == 2, t.stored().len()));
}
