//! Partitions and agents that stand still give no two writers, and stop no pod without need.

use crate::support::standbys::{acknowledged, drop_traffic, in_sync, protected, uptime, witness};
use crate::support::*;

/// Returns the pod, the primary's machine, and the standby's, which has the leader if it can.
fn start(t: &Scenario) -> (Value, u8, u8) {
    let wanted = cluster::node(release::follower_machine());
    t.apply([protected("data", "16Mi", "1s"), witness(t, "data", &wanted)]);
    let pod = t.running("db-0");
    let machine = cluster::machine(&node_of(&pod));
    in_sync(t, "data", &cluster::node(cluster::other(machine)));
    (pod, machine, cluster::other(machine))
}

fn is_writing(t: &Namespace, machine: u8) -> Check {
    let silence = uptime() - acknowledged(t, machine).last().unwrap_or(&0.0);
    require(silence < 4.0, format!("it has not written for {silence} s"))
}

#[track_caller]
fn assert_one_writer(t: &Namespace, old: u8, new: u8) {
    eventually("the standby is written to", || is_writing(t, new));
    let (last, first) = (*acknowledged(t, old).last().unwrap(), acknowledged(t, new)[0]);
    assert!(
        last < first,
        "the primary wrote until {last}, and its standby from {first}"
    );
}

#[track_caller]
fn assert_goes_on(t: &Namespace, pod: &Value, machine: u8, seconds: u64) {
    throughout(seconds, "the pod writes", || is_writing(t, machine));
    assert!(acknowledged(t, cluster::other(machine)).is_empty());
    t.assert_undisturbed(pod);
}

fn pods_of(machine: u8) -> String {
    let address = text(&release::agent(&cluster::node(machine))["status"]["podIP"]);
    format!("{}.0/24", address.rsplit_once('.').unwrap().0)
}

const API: &str = "10.213.0.1";

#[test]
fn a_node_that_is_cut_off_freezes_its_pod_before_the_standby_starts_and_never_resumes_it() {
    let t = Scenario::alone("partition");
    let (pod, old, new) = start(&t);
    let (primary, before) = (t.claim_id("data"), acknowledged(&t, old));
    t.sh("db-0", "dd if=/dev/urandom of=/data/bulk bs=1M count=8 conv=fsync");
    // A rolling update of the agents, which may take minutes, stops nobody.
    let slow = json!({"spec": {"template": {"spec": {"nodeSelector": {"berth.test/never": "true"}}}}});
    release::system().patch("daemonset/berth-agent", slow);
    t.until(&format!("storedvolume/{primary}"), "has no lease", |it| {
        it["status"]["leased"].is_null()
    });
    assert_goes_on(&t, &pod, old, 12);
    let back = json!({"spec": {"template": {"spec": {"nodeSelector": {"berth.test/never": null}}}}});
    release::system().patch("daemonset/berth-agent", back);
    release::wait_until_serving();
    in_sync(&t, "data", &cluster::node(new));

    cluster::command(&format!("cut {old}")).ok();
    assert_eq!(node_of(&t.successor(&pod)), cluster::node(new));
    assert_says(&t.sh("db-0", "cat /data/log"), &format!(" {:.2}\n", before[0]));
    cluster::command(&format!("heal {old}")).ok();
    in_sync(&t, "data", &cluster::node(old));
    eventually("the old data is unmounted", || {
        require(cluster::attachments(old, &primary).is_empty(), "")
    });
    assert_one_writer(&t, old, new);
    let page = release::metrics(&release::agent(&cluster::node(new)));
    let sent = page
        .lines()
        .find_map(|line| line.strip_prefix("berth_standby_sent_bytes_total "));
    let sent: u64 = sent.unwrap().parse().unwrap();
    assert!(
        (1..8 << 20).contains(&sent),
        "the old data seeded nothing: {sent} bytes were sent"
    );

    t.berth(&format!("restore {primary} --to lacked --yes")).ok();
    t.apply([crate::support::pod("look").mount("lacked")]);
    t.running("look");
    assert_says(
        &t.sh("look", "cat /data/log"),
        &format!(" {:.2}", acknowledged(&t, old).last().unwrap()),
    );
}

#[test]
#[ignore = "`make soak` runs it"]
fn losing_the_api_server_or_the_standby_alone_stops_nobody() {
    let t = Scenario::alone("one-loss");
    let (pod, old, new) = start(&t);
    let (of_old, of_new) = (pods_of(old), pods_of(new));
    for cuts in [
        vec![(old, API)],
        vec![(new, API)],
        vec![(old, API), (new, API)],
        vec![(old, &of_new)],
        vec![(new, &of_old)],
        vec![(new, &of_old), (new, API)],
    ] {
        eprintln!("{cuts:?}");
        cuts.iter().for_each(|(machine, to)| drop_traffic(*machine, "add", to));
        let namespace: &Namespace = &t;
        let outcome = std::panic::catch_unwind(|| throughout(35, "the pod writes", || is_writing(namespace, old)));
        cuts.iter().for_each(|(machine, to)| drop_traffic(*machine, "del", to));
        outcome.unwrap();
        t.running("db-0");
        in_sync(&t, "data", &cluster::node(new));
        assert_goes_on(&t, &pod, old, 5);
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_primary_that_can_only_send_or_only_receive_is_never_a_second_writer() {
    for can_send in [false, true] {
        let t = Scenario::alone("one-way");
        let (pod, old, new) = start(&t);
        let (of_old, of_new) = (pods_of(old), pods_of(new));
        let set = move |verb: &str| {
            if can_send {
                drop_traffic(new, verb, &of_old);
                for to in [of_old.clone(), format!("10.213.0.1{old}")] {
                    release::beside_the_api_server("ip")
                        .words(&format!("rule {verb} to {to} blackhole"))
                        .ok();
                }
            } else {
                [API, &of_new].iter().for_each(|to| drop_traffic(old, verb, to));
            }
        };
        set("add");
        let namespace: &Namespace = &t;
        let outcome = std::panic::catch_unwind(|| namespace.successor(&pod));
        set("del");
        assert_eq!(node_of(&outcome.unwrap()), cluster::node(new));
        in_sync(&t, "data", &cluster::node(old));
        assert_one_writer(&t, old, new);
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_frozen_agent_s_pods_stop_and_go_on_unless_its_node_is_lost_too() {
    let t = Scenario::alone("frozen-agent");
    let (pod, old, new) = start(&t);
    let agent = release::agent(&cluster::node(old));
    release::signal(&agent, "SIGSTOP");
    eventually("the pod is frozen", || require(is_writing(&t, old).is_err(), ""));
    throughout(15, "nothing is failed over", || {
        require(t.list("restores").is_empty(), "")
    });
    let _ = release::try_signal(&agent, "SIGCONT");
    eventually("the pod goes on", || is_writing(&t, old));
    in_sync(&t, "data", &cluster::node(new));
    assert_goes_on(&t, &pod, old, 5);

    release::signal(&release::agent(&cluster::node(old)), "SIGSTOP");
    cluster::command(&format!("cut {old}")).ok();
    t.successor(&pod);
    assert_one_writer(&t, old, new);
    cluster::power_off(old);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_backup_of_etcd_from_before_a_failover_does_not_resume_the_old_pod() {
    let t = Scenario::alone("failover-etcd");
    let (pod, old, new) = start(&t);
    let (primary, backup) = (t.claim_id("data"), cluster::dir().join("run/before-failover"));
    cluster::command("snapshot").arg(&backup).ok();
    cluster::command(&format!("cut {old}")).ok();
    t.successor(&pod);
    let promoted = t.claim_id("data");
    assert_one_writer(&t, old, new);
    cluster::command("rewind").arg(&backup).ok();
    cluster::command(&format!("heal {old}")).ok();
    t.phase(&primary, "Released");
    within(240, "the pod runs on the promoted data", || {
        t.check("pod/db-0", |it| is_ready(it) && node_of(it) == cluster::node(new))
    });
    assert_eq!(t.claim_id("data"), promoted);
    assert_one_writer(&t, old, new);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_link_that_is_slower_than_the_writer_makes_lag_and_holds_up_nothing() {
    let t = Scenario::alone("slow-link");
    let (pod, old, new) = start(&t);
    t.patch("bpv/data", json!({"spec": {"size": "64Mi"}}));
    let churn = "while :; do dd if=/dev/urandom of=/data/churn bs=1M count=20 conv=notrunc; sleep 2; done 2>/dev/null";
    let _writer = t.exec("db-0", churn).limited(300).start();
    // A full queue delays each packet by 50 ms.
    cluster::on(old, "tc qdisc add dev eth0 root tbf rate 2mbit burst 32k latency 50ms").ok();
    let mend = move || drop(cluster::on(old, "tc qdisc del dev eth0 root").attempt());
    t.afterwards(mend);
    throughout(75, "the pod writes", || is_writing(&t, old));
    t.has("bpv/data", "/status/standby/reason", "StandbyBehind");
    let staged = cluster::on(old, "du -sm /var/lib/berth/staging").ok();
    assert!(
        staged.split('\t').next().unwrap().parse::<u32>().unwrap() < 64,
        "{staged}"
    );
    mend();
    in_sync(&t, "data", &cluster::node(new));
    assert_goes_on(&t, &pod, old, 3);
}
