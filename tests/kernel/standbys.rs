//! A primary, and then a standby, on a machine that has its own clock and loses what it has not synced.

use crate::support::standbys::{in_sync, protected};
use crate::support::*;

/// It goes on from where both logs end. A number is synced to the first volume before it is written to the second.
const COUNT: &str = "touch /data/log /data2/log; cp /data/log /tmp/first; cp /data2/log /tmp/second; cp /data/log /data2/log; \
                     n=$(wc -l </data/log); while :; do n=$((n+1)); echo $n >>/data/log; sync /data/log; \
                     echo $n >>/data2/log; sleep 0.05; done";

/// How many numbers the pod found at its start. Both volumes must have been of one instant.
fn found(t: &Namespace) -> u32 {
    let check = "n=$(wc -l </tmp/first); seq $n | cmp - /tmp/first; m=$(wc -l </tmp/second); seq $m | cmp - /tmp/second; \
                 test $((n - m)) -ge 0; test $((n - m)) -le 1; echo $n";
    eventually("it has started", || t.exec("db-0", "test -e /tmp/second").attempt());
    t.sh("db-0", check).parse().unwrap()
}

fn written(t: &Namespace) -> u32 {
    t.sh("db-0", "wc -l </data2/log").parse().unwrap()
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_standby_outlives_a_jump_of_the_clock_a_slow_link_and_a_loss_of_power_on_either_side() {
    let t = Scenario::emulated("standby", true);
    vm::start_with_agents_on(&[vm::NODE, "node1"]);
    let counter = pod("db").mount("a").mount("b").script(COUNT).spec(preferring(vm::NODE));
    kubectl("cordon node1").ok();
    t.apply([
        protected("a", "16Mi", "1s"),
        volume("b", "16Mi"),
        stateful_set(&counter, 1),
    ]);
    let old = t.running("db-0");
    kubectl("uncordon node1").ok();
    let are_in_sync = |node: &str| ["a", "b"].iter().for_each(|claim| in_sync(&t, claim, node));
    are_in_sync("node1");

    let mut before = 0;
    for seconds in [3600, -3600] {
        before = written(&t);
        vm::on(&format!("date -s @$(($(date +%s) + {seconds}))")).ok();
        throughout(30, "nothing is failed over", || {
            require(t.list("restores").is_empty(), "")
        });
        assert!(written(&t) > before);
    }
    t.assert_undisturbed(&old);
    are_in_sync("node1");

    vm::on("tc qdisc add dev eth0 root netem delay 50ms").ok();
    throughout(30, "it writes over a link with a delay", || {
        let earlier = written(&t);
        std::thread::sleep(std::time::Duration::from_secs(3));
        require(written(&t) > earlier, "")
    });
    are_in_sync("node1");
    t.assert_undisturbed(&old);

    cluster::power_off(vm::MACHINE);
    let new = t.successor(&old);
    assert_eq!(node_of(&new), "node1");
    assert!(found(&t) >= before);

    vm::boot();
    are_in_sync(vm::NODE);
    cluster::power_off(vm::MACHINE);
    vm::boot();
    vm::wait_until_serving();
    t.assert_undisturbed(&new);
    before = written(&t);
    t.berth("failover a --yes").ok();
    assert_eq!(node_of(&t.successor(&new)), vm::NODE);
    assert!(found(&t) >= before);
    // The other tests have no agent on node1, so its data must go first.
    remove(&t);
    vm::start();
}
