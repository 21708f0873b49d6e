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
    let waiting = t.berth("rollback safe --restart --yes");
    waiting.until_it_says("PodDisruptionBudget");
    t.assert_undisturbed(&old);
    t.delete("restores --all");
    eventually("its new data is gone", || {
        require(t.stored().len() == 4, t.stored().len())
    });
    t.delete("pdb/db");

    let said = t.berth("rollback safe --restart --yes").ok();
    let new = t.successor(&old);
    assert_eq!((read(), claim_uids(&t)), ("before\nbefore\n".into(), uids));
    t.reason("bpv/wal", "Bound", "");
    t.ready("bsnap/safe");

    let undo = said.rsplit('`').nth(1).unwrap().strip_prefix("berth ").unwrap();
    let half = t.berth("restore --dry-run").arg(undo.split(' ').nth(1).unwrap());
    assert_says(&half.printed(), "is NOT restored");
    berth(undo).arg("--yes").ok();
    t.successor(&new);
    assert_eq!(read(), "after\nafter\n");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_rollback_waits_for_pods_to_stop_and_what_it_supersedes_never_returns_by_itself() {
    let t = Scenario::shared("roll-wait");
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    let early = t.fill("user");
    t.berth("snapshot data --name early").ok();
    let late = t.fill("user");
    let old = id_of(&t.get("bpv/data"));
    // As `berth restore` leaves it.
    t.patch("bpv/data", json!({"spec": {"restoreFrom": old}}));

    let command = t.berth("rollback early --yes").start();
    t.has(&format!("storedvolume/{old}"), "/status/outgoing/stage", "Stopping");
    drop(command);
    t.delete("restores --all");
    t.until(&format!("storedvolume/{old}"), "is open again", |it| {
        it["status"]["outgoing"].is_null()
    });
    t.delete("pod/user");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), late);

    // This time only the command is killed.
    let command = t.berth("rollback early --yes").start();
    t.has(&format!("storedvolume/{old}"), "/status/outgoing/stage", "Stopping");
    drop(command);
    t.delete("pod/user");
    t.all_ready("restores", 1);
    t.phase(&old, "Released");
    t.reason("bpv/data", "Bound", "");
    t.delete("bpv/data");
    t.apply([
        volume("data", "16Mi").spec(json!({"restoreFrom": old})),
        pod("user").mount("data"),
    ]);
    t.reason("bpv/data", "Ambiguous", "which was superseded");
    t.apply([volume("data", "16Mi")]);
    assert_eq!(t.checksum("user"), early);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_tenant_s_manifest_rolls_back_once_however_often_it_is_applied() {
    let t = Scenario::shared("roll-git");
    drop(t.editor());
    t.apply([
        claim("data", "berth", "16Mi"),
        stateful_set(&pod("db").mount("data"), 1),
    ]);
    let early = t.fill("db-0");
    t.apply([snapshot("early", &["data"])]);
    t.ready("bsnap/early");
    t.fill("db-0");
    let (old, apply) = (t.running("db-0"), format!("apply --as {}", t.name));

    let manifest = restore("undo", json!({"snapshot": "early"}));
    t.send(&apply, [manifest.clone()]).ok();
    t.reason("restore/undo", "Restored", "data has vol-");
    let new = t.successor(&old);
    assert_eq!(t.checksum("db-0"), early);

    let since = t.fill("db-0");
    t.delete("restore/undo");
    t.send(&apply, [manifest]).ok();
    t.reason("restore/undo", "Restored", "is not done twice");
    t.warning("undo", "AlreadyDone", "give it a new name");
    t.assert_undisturbed(&new);
    assert_eq!(t.checksum("db-0"), since);

    let directory = json!({"directory": {"node": "node1", "path": "/etc", "size": "16Mi"}});
    t.send(&apply, [restore("loot", directory).spec(json!({"volumes": ["loot"]}))])
        .refused("may import a directory");
    t.send(&apply, [restore("both", json!({"snapshot": "early", "empty": true}))])
        .refused("give one of");
}

#[test]
fn one_command_restores_two_replicas_whose_budget_lets_one_stop_at_a_time() {
    let t = Scenario::shared("replicas");
    t.apply([stateful_set_with_claims(&pod("db"), 2, "berth", "16Mi")]);
    let pods = ["db-0", "db-1"];
    let (sums, ids) = (
        pods.map(|it| t.fill(it)),
        pods.map(|it| t.claim_id(&format!("data-{it}"))),
    );
    let first = pods.map(|it| t.running(it));
    t.berth("restore data-db-0 data-db-1 --empty --yes").ok();
    let emptied = first.map(|it| t.successor(&it));

    t.apply([budget("db").spec(json!({"minAvailable": 1, "maxUnavailable": null}))]);
    t.has("pdb/db", "/status/disruptionsAllowed", 1);
    t.berth(&format!("restore {} --yes", ids.join(" "))).ok();
    emptied.iter().for_each(|it| drop(t.successor(it)));
    assert_eq!(pods.map(|it| t.checksum(it)), sums);
}
