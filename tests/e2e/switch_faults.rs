//! Something fails at a step of a switch. The pod ends on data that has every write, and the old data stays whole.

use crate::support::moves::{ended, move_of};
use crate::support::*;
use crate::switch::{csi_volume, old_pv};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Copying,
    /// The claim is being deleted, the pod is down, and the agent has yet to make the last pass.
    Closed,
    /// The new PV is there, and the claim has yet to be made again.
    Remaking,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillAgent,
    KillLeader,
    DeleteReader,
    DeleteMove,
    Reboot,
}

fn survive(step: Step, fault: Fault) {
    let t = Scenario::alone("switch-fault");
    eprintln!("{fault:?} at {step:?}");
    let source = csi_volume(&t, "data", "64M", false);
    let old_pv = name_of(&old_pv(&t, "data", source));
    let writer = pod("db")
        .mount("data")
        .script(&WRITER.replace("sleep", "sync /data/log; sleep"));
    t.apply([claim("data", &t.name, "32Mi"), stateful_set(&writer, 1)]);
    let (sum, agent, leader) = (t.fill("db-0"), release::agent("node1"), release::leader());
    t.apply([move_of("off", &["data"]).spec(json!({"cutover": "WhenStopped"}))]);
    t.reason("move/off", "InUse", "kept fresh");
    let count = t.written_past("db-0", 0);
    let cut_over = || t.patching("move/off", json!({"spec": {"cutover": "Evict"}})).attempt();
    match step {
        Step::Copying => {}
        Step::Closed => {
            release::signal(&agent, "SIGSTOP");
            cut_over().unwrap();
            t.has(
                &format!("storedvolume/{}", name_of(&t.stored()[0])),
                "/status/lastPass",
                true,
            );
        }
        Step::Remaking => {
            release::signal(&agent, "SIGSTOP");
            cut_over().unwrap();
            t.has(
                &format!("storedvolume/{}", name_of(&t.stored()[0])),
                "/status/lastPass",
                true,
            );
            t.apply([resource_quota("none", json!({"persistentvolumeclaims": 0}))]);
            t.has("resourcequota/none", "/status/hard/persistentvolumeclaims", "0");
            release::signal(&agent, "SIGCONT");
            t.reason("move/off", "Rejected", "cannot be made again");
        }
    }
    match fault {
        Fault::KillAgent => release::kill(&agent),
        Fault::KillLeader => release::kill(&leader),
        Fault::DeleteReader => t.start_deleting("pods -l app.kubernetes.io/component=reader"),
        Fault::DeleteMove => t.start_deleting("move/off"),
        Fault::Reboot => {
            cluster::power_off(1);
            cluster::boot(1, "node1");
        }
    }
    let _ = release::try_signal(&agent, "SIGCONT");
    t.delete("resourcequota --all");
    let has_switched = if fault == Fault::DeleteMove {
        t.gone("moves");
        step == Step::Remaking
    } else {
        cut_over().unwrap();
        ended(&t, "off")["status"]["phase"] == "Done"
    };
    let may_fail =
        fault == Fault::DeleteMove || step == Step::Closed && matches!(fault, Fault::DeleteReader | Fault::Reboot);
    assert!(has_switched || may_fail);
    t.until("pvc/data", "is bound again", |it| {
        let is_bound = it["status"]["phase"] == "Bound" && it["metadata"]["deletionTimestamp"].is_null();
        is_bound && (it["spec"]["volumeName"] != old_pv) == has_switched
    });
    t.running("db-0");
    t.written_past("db-0", count);
    assert_eq!(t.checksum("db-0"), sum);
    if has_switched {
        let read = format!("debugfs -R 'cat /log' /mnt/{}-data.img 2>/dev/null", t.name);
        let old = cluster::on(1, &read).ok();
        assert!(old.lines().count() >= count && t.sh("db-0", "cat /data/log").starts_with(old.trim()));
    }
}

#[test]
fn a_switch_that_is_called_off_while_its_pod_is_down_gives_the_claim_its_old_pv_again() {
    survive(Step::Closed, Fault::DeleteMove);
}

#[test]
#[ignore = "`make soak` runs it"]
fn whatever_fails_at_any_step_of_a_switch_the_pod_has_every_write() {
    use Fault::*;
    for step in [Step::Closed, Step::Remaking, Step::Copying] {
        for fault in [KillAgent, KillLeader, DeleteReader, DeleteMove, Reboot] {
            survive(step, fault);
        }
    }
}
