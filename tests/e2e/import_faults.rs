//! Something fails at a step of an import. The workload ends on Berth's claim, with every write.

use crate::import::{forbid_deleting_claims, hold_claim, legacy};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// All is ready for the last pass, and the old claim is untouched.
    Prepared,
    /// The old claim is being deleted.
    Deleting,
    /// The agent has taken the directory, and the new data has no owner yet.
    Taken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillAgent,
    KillLeader,
    /// etcd is backed up at the step, and put back once a pod has written to the new data.
    RewindToIt,
}

/// A directory on the store's filesystem is renamed, and one on another is copied.
const PARENTS: [&str; 2] = ["/var/lib", "/mnt"];

/// Starts an import, kills its command, and holds it at a step. Returns the processes that it has frozen for that.
fn reach(t: &Scenario, step: Step) -> Vec<Value> {
    if step == Step::Prepared {
        forbid_deleting_claims(t);
        t.berth("import data --yes").refused("ValidatingAdmissionPolicy");
        return Vec::new();
    }
    hold_claim(t, true);
    let import = t.berth("import data --yes").start();
    t.until("pvc/data", "is being deleted", |it| {
        it["metadata"]["deletionTimestamp"].is_string()
    });
    drop(import);
    if step == Step::Deleting {
        return Vec::new();
    }
    let (agent, controllers) = (release::agent("node1"), release::pods("controller"));
    let new = format!("storedvolume/{}", name_of(&t.stored()[0]));
    release::signal(&agent, "SIGSTOP");
    hold_claim(t, false);
    t.has(&new, "/status/lastPass", true);
    controllers.iter().for_each(|pod| release::signal(pod, "SIGSTOP"));
    release::signal(&agent, "SIGCONT");
    t.has(&new, "/status/disk/size", "1Gi");
    controllers
}

fn finish(t: &Scenario, step: Step) {
    match step {
        Step::Prepared => t.delete(&format!("validatingadmissionpolicybinding/{}", t.name)),
        Step::Deleting => hold_claim(t, false),
        Step::Taken => {}
    }
    within(120, "the import is done", || {
        require(t.list("restores").iter().all(is_ready), "")
    });
    t.apply([pod("user").mount("data")]);
}

fn rewind(t: &Scenario, backup: &std::path::Path) {
    cluster::command("rewind").arg(backup).ok();
    eventually("the API server is back", || t.find("pvc/data"));
    release::wait_until_serving();
}

fn survive(parent: &str, step: Step, fault: Fault) {
    let t = Scenario::alone("import-fault");
    eprintln!("{fault:?} at {step:?} from {parent}");
    let sum = legacy(&t, "data", &format!("{parent}/{}", t.name));
    t.delete("pod/user");
    let (backup, leader) = (cluster::dir().join("run/import.db"), release::leader());
    let frozen = reach(&t, step);
    match fault {
        Fault::KillAgent => release::kill(&release::agent("node1")),
        Fault::KillLeader => release::kill(&leader),
        Fault::RewindToIt => drop(cluster::command("snapshot").arg(&backup).ok()),
    }
    frozen.iter().for_each(|pod| drop(release::try_signal(pod, "SIGCONT")));
    finish(&t, step);
    assert_eq!(t.checksum("user"), sum);
    let (since, id) = (t.fill("user"), t.claim_id("data"));
    if fault == Fault::RewindToIt {
        t.delete("pod/user");
        rewind(&t, &backup);
        finish(&t, step);
        assert_eq!(t.checksum("user"), since);
    }
    assert_eq!(t.claim_id("data"), id);
    assert_eq!(t.stored().len(), 1);
}

#[test]
#[ignore = "`make soak` runs it"]
fn whatever_fails_at_any_step_of_an_import_its_claim_has_every_write() {
    for step in [Step::Prepared, Step::Deleting, Step::Taken] {
        for fault in [Fault::RewindToIt, Fault::KillAgent, Fault::KillLeader] {
            PARENTS.into_iter().for_each(|parent| survive(parent, step, fault));
        }
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_backup_of_etcd_from_before_an_import_is_told_to_the_old_claim_and_the_writes_since_come_back() {
    let t = Scenario::alone("import-etcd");
    legacy(&t, "data", &format!("/mnt/{}", t.name));
    t.delete("pod/user");
    let backup = cluster::dir().join("run/import.db");
    cluster::command("snapshot").arg(&backup).ok();
    t.berth("import data --yes").ok();
    t.apply([pod("user").mount("data")]);
    let (since, id) = (t.fill("user"), t.claim_id("data"));
    t.delete("pod/user");

    rewind(&t, &backup);
    t.warning("data", "OutdatedClaim", &id);
    t.berth("import data --yes").refused(&format!("berth restore {id}"));
    t.delete("pvc/data");
    t.berth(&format!("restore {id} --yes")).ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), since);
}
