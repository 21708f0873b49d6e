//! Something fails at a step of a move. One copy stays writable, with every write, and the move ends or says why not.

use crate::support::moves::*;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Copying,
    /// The claim points at the target, and the pod still writes to the source.
    Stopping,
    /// The source is fenced, and the last pass is not over.
    Fenced,
    /// The copy is whole, and has no owner yet.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillSender,
    KillReceiver,
    KillLeader,
    CutLink,
    PowerOffSource,
    PowerOffTarget,
    FillTarget,
    /// etcd is backed up at the step, and put back once the pod has written to the new copy.
    RewindToIt,
    /// etcd is put back to before the Move.
    RewindToStart,
    DeleteMove,
}

const STEPS: [Step; 4] = [Step::Copying, Step::Stopping, Step::Fenced, Step::Whole];
const FAULTS: [Fault; 10] = [
    Fault::KillSender,
    Fault::KillReceiver,
    Fault::KillLeader,
    Fault::CutLink,
    Fault::PowerOffSource,
    Fault::PowerOffTarget,
    Fault::FillTarget,
    Fault::RewindToIt,
    Fault::RewindToStart,
    Fault::DeleteMove,
];

fn signal_all(pods: &[Value], signal: &str) {
    pods.iter().for_each(|pod| release::signal(pod, signal));
}

/// Starts a Move, and holds it at a step. Returns the processes that it has frozen for that.
fn reach(t: &Namespace, step: Step, target: &str) -> Vec<Value> {
    let source = format!("storedvolume/{}", t.claim_id("data"));
    let rate = (step == Step::Copying).then_some("1Mi");
    let receiver = vec![release::agent(target)];
    t.apply([move_of("off", &["data"])
        .spec(to_node(target))
        .spec(json!({"maxRate": rate}))]);
    if step == Step::Copying {
        t.until("move/off", "has copied some", |it| it["status"]["rate"].is_string());
        return Vec::new();
    }
    let copy = text(&t.has(&source, "/status/outgoing/stage", "Fencing")["status"]["outgoing"]["to"]);
    if step == Step::Stopping {
        return Vec::new();
    }
    signal_all(&receiver, "SIGSTOP");
    t.has(&source, "/status/disk/fence", copy.as_str());
    if step == Step::Fenced {
        return receiver;
    }
    let controllers = release::pods("controller");
    signal_all(&controllers, "SIGSTOP");
    signal_all(&receiver, "SIGCONT");
    t.has(&format!("storedvolume/{copy}"), "/status/disk/size", "32Mi");
    controllers
}

/// Those that a fault has killed cannot be signalled, and need not be.
fn thaw(frozen: &[Value]) {
    frozen.iter().for_each(|pod| drop(release::try_signal(pod, "SIGCONT")));
}

fn rewind(t: &Namespace, backup: &std::path::Path) {
    cluster::command("rewind").arg(backup).ok();
    eventually("the API server is back", || t.find("bpv/data"));
}

fn survive(t: &Scenario, step: Step, fault: Fault) {
    eprintln!("{fault:?} at {step:?}");
    let own = &t.another_namespace("step");
    let data = volume("data", "32Mi")
        .on("node1")
        .spec(json!({"storeClass": "bay", "reservation": "db"}));
    let place = reservation("db", json!({"cpu": "20m", "storage": "32Mi"}))
        .on("node1")
        .spec(json!({"storeClass": "bay"}));
    own.apply([
        place,
        data,
        stateful_set(&signer("db", "data", 4).label(RESERVATION, "db"), 1),
    ]);
    let sum = own.fill("db-0");
    own.sh("db-0", "head -c 7000000 /dev/urandom >/data/bulk; sync /data/bulk");
    let (backup, leader, agents) = (
        cluster::dir().join("run/move.db"),
        release::leader(),
        ["node1", "node2"].map(release::agent),
    );
    if fault == Fault::RewindToStart {
        cluster::command("snapshot").arg(&backup).ok();
    }
    let frozen = reach(own, step, "node2");
    let is_on_target = || {
        own.until("pod/db-0", "runs on the target", |it| {
            is_ready(it) && node_of(it) == "node2"
        })
    };
    match fault {
        Fault::KillSender => release::kill(&agents[0]),
        Fault::KillReceiver => release::kill(&agents[1]),
        Fault::KillLeader => release::kill(&leader),
        Fault::CutLink => {
            cluster::command("cut 2").ok();
            thaw(&frozen);
            std::thread::sleep(std::time::Duration::from_secs(8));
            cluster::command("heal 2").ok();
        }
        Fault::PowerOffSource | Fault::PowerOffTarget => {
            let machine = if fault == Fault::PowerOffSource { 1 } else { 2 };
            let disk = cluster::on(machine, "losetup -nO BACK-FILE $(findmnt -no SOURCE /mnt/bay)").ok();
            cluster::power_off(machine);
            cluster::boot(machine, &cluster::node(machine));
            cluster::on(
                machine,
                &format!("mountpoint -q /mnt/bay || mount -o loop {} /mnt/bay", disk.trim()),
            )
            .ok();
        }
        Fault::FillTarget => drop(cluster::on(2, "cat /dev/zero >/mnt/bay/filler || true").ok()),
        Fault::RewindToIt | Fault::RewindToStart => {
            if fault == Fault::RewindToIt {
                cluster::command("snapshot").arg(&backup).ok();
            }
            thaw(&frozen);
            done(own, "off");
            is_on_target();
            assert_nothing_lost(own, "db-0", "data");
            rewind(own, &backup);
        }
        Fault::DeleteMove => own.start_deleting("move/off"),
    }
    thaw(&frozen);

    let mut node = "node2";
    match fault {
        Fault::RewindToStart => {}
        Fault::DeleteMove => {
            own.gone("move/off");
            node = if step == Step::Whole { "node2" } else { "node1" };
        }
        Fault::FillTarget if ended(own, "off")["status"]["phase"] == "Failed" => {
            own.reason("move/off", "MoveFailed", "is full");
            node = "node1";
        }
        _ => drop(done(own, "off")),
    }
    cluster::on(2, "rm -f /mnt/bay/filler").ok();
    for object in ["bpv/data", "rsv/db"] {
        within(240, "it has settled", || {
            own.check(object, |it| is_ready(it) && it["status"]["node"] == node)
        });
    }
    let runs = |it: &Value| is_ready(it) && node_of(it) == node && it["metadata"]["deletionTimestamp"].is_null();
    within(240, "the pod runs where its data is", || own.check("pod/db-0", runs));
    assert_nothing_lost(own, "db-0", "data");
    assert_eq!(own.checksum("db-0"), sum);
    remove(own);
    // The kubelet waits longer each time that it has to restart a container.
    if matches!(fault, Fault::KillSender | Fault::KillReceiver | Fault::KillLeader) {
        release::system().delete("pods -l app.kubernetes.io/name=berth");
    }
    release::wait_until_serving();
}

#[test]
#[ignore = "`make soak` runs it"]
fn whatever_fails_at_any_step_of_a_move_one_copy_is_writable_and_has_every_write() {
    let t = Scenario::alone("move-fault");
    let disks = [(); 2].map(|()| Disk::new(&t, "100M"));
    disks[0].start(1);
    disks[1].start(2);
    let all = STEPS.into_iter().flat_map(|step| FAULTS.map(|fault| (step, fault)));
    let skipped = std::env::var("BERTH_FIRST_FAULT").map_or(0, |count| count.parse().unwrap());
    // A rewind to the start is the same at each step.
    let cases = all.filter(|(step, fault)| *fault != Fault::RewindToStart || *step == Step::Stopping);
    for (step, fault) in cases.skip(skipped) {
        survive(&t, step, fault);
    }
}
