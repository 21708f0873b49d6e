//! Something fails at a step of a Restore. One copy is current, and it has every write that came after.

use crate::support::moves::signer;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// The new data is whole, and a budget keeps the pod.
    Filled,
    /// The pod is evicted, and still writes to the old data.
    Stopping,
    /// The old data is fenced, and the new has no owner yet.
    Fenced,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillAgent,
    KillLeader,
    /// etcd is backed up at the step, and put back once the pod has written to the new data.
    RewindToIt,
    /// etcd is put back to before the Restore.
    RewindToStart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Snapshot,
    ReleasedData,
    Nothing,
}

/// Keeps what the volume has now, and returns the `from` of a Restore that brings it back.
fn keep(t: &Namespace, source: Source) -> Value {
    match source {
        Source::Snapshot => {
            t.berth("snapshot data --name early").ok();
            json!({"snapshot": "early"})
        }
        Source::ReleasedData => {
            let (id, pod) = (t.claim_id("data"), t.running("db-0"));
            t.berth("restore data --empty --yes").ok();
            t.successor(&pod);
            t.phase(&id, "Released");
            json!({"data": id})
        }
        Source::Nothing => json!({"empty": true}),
    }
}

/// Starts a Restore, and holds it at a step. Returns the processes that it has frozen for that.
fn reach(t: &Namespace, step: Step, from: &Value) -> Vec<Value> {
    let old = format!("storedvolume/{}", t.claim_id("data"));
    if step == Step::Filled {
        t.apply([budget("db")]);
        t.has("pdb/db", "/status/currentHealthy", 1);
    }
    t.apply([restore("undo", from.clone()).spec(json!({"volumes": ["data"]}))]);
    if step == Step::Filled {
        t.reason("restore/undo", "DisruptionBudget", "");
        return Vec::new();
    }
    t.has(&old, "/status/outgoing/stage", "Fencing");
    if step == Step::Stopping {
        return Vec::new();
    }
    let controllers = release::pods("controller");
    controllers.iter().for_each(|pod| release::signal(pod, "SIGSTOP"));
    t.until(&old, "is fenced", |it| it["status"]["disk"]["fence"].is_string());
    controllers
}

fn finish(t: &Namespace) {
    t.delete("pdb/db --ignore-not-found");
    within(120, "the Restore is done", || t.check("restore/undo", is_ready));
}

fn survive(t: &Scenario, source: Source, step: Step, fault: Fault) {
    eprintln!("{fault:?} at {step:?} from {source:?}");
    let own = &t.another_namespace("step");
    own.apply([
        volume("data", "16Mi").on("node1"),
        stateful_set(&signer("db", "data", 4), 1),
    ]);
    let early = own.fill("db-0");
    let from = keep(own, source);
    own.fill("db-0");
    let (old_id, old_pod) = (own.claim_id("data"), own.running("db-0"));
    let (backup, leader) = (cluster::dir().join("run/restore.db"), release::leader());
    if fault == Fault::RewindToStart {
        cluster::command("snapshot").arg(&backup).ok();
    }
    let frozen = reach(own, step, &from);
    match fault {
        Fault::KillAgent => release::kill(&release::agent("node1")),
        Fault::KillLeader => release::kill(&leader),
        Fault::RewindToIt => drop(cluster::command("snapshot").arg(&backup).ok()),
        Fault::RewindToStart => {}
    }
    frozen.iter().for_each(|pod| drop(release::try_signal(pod, "SIGCONT")));
    finish(own);
    own.successor(&old_pod);
    match source {
        Source::Nothing => assert_eq!(own.sh("db-0", "ls /data"), "log"),
        _ => assert_eq!(own.checksum("db-0"), early),
    }
    let (since, new_id) = (own.fill("db-0"), own.claim_id("data"));

    if matches!(fault, Fault::RewindToIt | Fault::RewindToStart) {
        cluster::command("rewind").arg(&backup).ok();
        eventually("the API server is back", || own.find("bpv/data"));
        release::wait_until_serving();
        if fault == Fault::RewindToIt {
            finish(own);
        }
    }
    within(240, "the pod has the new data", || {
        own.check("bpv/data", |it| is_ready(it) && id_of(it) == new_id)?;
        own.check("pod/db-0", |it| {
            is_ready(it) && it["metadata"]["deletionTimestamp"].is_null()
        })?;
        own.exec("db-0", "true").attempt()
    });
    assert_eq!(own.checksum("db-0"), since);
    own.phase(&old_id, "Released");
    assert!(cluster::has_on_disk(&old_id));
    remove(own);
    // The kubelet waits longer each time that it has to restart a container.
    if matches!(fault, Fault::KillAgent | Fault::KillLeader) {
        release::system().delete("pods -l app.kubernetes.io/name=berth");
    }
    release::wait_until_serving();
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_backup_of_etcd_from_before_a_rollback_hides_no_write_since() {
    let t = Scenario::alone("roll-etcd");
    survive(&t, Source::Snapshot, Step::Stopping, Fault::RewindToStart);
}

#[test]
#[ignore = "`make soak` runs it"]
fn whatever_fails_at_any_step_of_a_restore_one_copy_is_current_and_has_every_write() {
    let t = Scenario::alone("restore-fault");
    for source in [Source::ReleasedData, Source::Snapshot, Source::Nothing] {
        for step in [Step::Filled, Step::Stopping, Step::Fenced] {
            for fault in [Fault::KillAgent, Fault::KillLeader, Fault::RewindToIt] {
                survive(&t, source, step, fault);
            }
        }
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_dead_node_is_forgotten_by_its_name_and_its_data_is_kept_aside_when_it_returns() {
    let t = Scenario::alone("dead-node");
    let dead = release::follower_machine();
    let (node, other) = (cluster::node(dead), cluster::node(cluster::other(dead)));
    let db = pod("db").spec(preferring(&node));
    t.apply([stateful_set_with_claims(&db, 1, "berth", "16Mi")]);
    let (sum, old_id, old_pod) = (t.fill("db-0"), t.claim_id("data-db-0"), t.running("db-0"));
    assert_eq!(node_of(&old_pod), node);

    cluster::power_off(dead);
    within(120, "the node is down", || {
        t.check(&format!("node/{node}"), |it| !is_ready(it))
    });
    t.berth("restore data-db-0 --empty --yes")
        .refused(&format!("run `berth forget {node}` first"));
    berth(&format!("forget {node} --yes")).ok();
    t.waits("pvc/data-db-0", "Lost", "--empty");
    t.stays(3, "pod/db-0", "waits", |it| {
        uid_of(it) == uid_of(&old_pod) || !is_ready(it)
    });
    t.berth("restore data-db-0 --empty --yes").ok();
    assert_eq!(node_of(&t.successor(&old_pod)), other);
    t.assert_empty("db-0");

    cluster::boot(dead, &node);
    within(120, "the old data is back", || {
        t.check(&format!("storedvolume/{old_id}"), |it| {
            it["status"]["phase"] == "Released"
        })
    });
    t.warning("data-db-0", "Superseded", &old_id);
    let empty_pod = t.running("db-0");
    t.berth(&format!("restore {old_id} --yes")).ok();
    t.successor(&empty_pod);
    assert_eq!(t.checksum("db-0"), sum);
}

/// The kubelet reads a PV again whenever a pod changes, and may do so just before it learns of an eviction.
#[test]
#[ignore = "`make soak` runs it"]
fn a_running_pod_whose_pv_is_made_again_gets_no_second_mount_in_the_place_of_its_first() {
    let t = Scenario::alone("two-mounts");
    t.apply(["data", "other"].map(|name| volume(name, "16Mi").on("node1")));
    t.apply([pod("user").mount("data")]);
    let (sum, other) = (t.fill("user"), id_of(&t.ready("bpv/other")));
    let name = format!("pv/{}", text(&t.get("pvc/data")["spec"]["volumeName"]));
    let old = t.get(&name);
    let mut remade = object("v1", "PersistentVolume", &name_of(&old)).spec(old["spec"].clone());
    remade["spec"]["csi"]["volumeHandle"] = json!(other);

    let controllers = release::pods("controller");
    controllers.iter().for_each(|pod| release::signal(pod, "SIGSTOP"));
    let remove_pv = || {
        t.start_deleting(&name);
        t.patch(&name, json!({"metadata": {"finalizers": null}}));
    };
    remove_pv();
    t.send("create", [remade]).ok();
    for object in ["pvc/data", "pod/user"] {
        t.patch(object, json!({"metadata": {"annotations": {"touched": "true"}}}));
        t.has("pvc/data", "/status/phase", "Bound");
    }
    t.warning("user", "FailedMount", "has other data mounted");
    t.delete("pod/user");
    remove_pv();
    controllers.iter().for_each(|pod| release::signal(pod, "SIGCONT"));
    t.has(
        &name,
        "/spec/csi/volumeHandle",
        old["spec"]["csi"]["volumeHandle"].clone(),
    );

    t.apply([pod("next").mount("other"), pod("user").mount("data")]);
    t.assert_empty("next");
    assert_eq!(t.checksum("user"), sum);
}
