//! Replicas that start empty on another node when theirs is lost.

use crate::support::*;

/// A StatefulSet with `onNodeLoss: Empty`. Its first replicas are on the machine that is returned, and the rest on the other.
fn start(t: &Scenario, replica: &Value, doomed: u32, replicas: u32) -> u8 {
    let machine = release::follower_machine();
    let (node, other) = (cluster::node(machine), cluster::node(cluster::other(machine)));
    let parameters = json!({"onNodeLoss": "Empty", "nodeLossAfter": "15s"});
    t.apply_global(storage_class(&t.name, parameters));
    for (closed, count) in [(&other, doomed), (&node, replicas)] {
        kubectl("cordon").arg(closed).ok();
        t.apply([stateful_set_with_claims(replica, count, &t.name, "256Mi")]);
        for at in 0..count {
            t.has(&format!("pod/db-{at}"), "/status/phase", "Running");
        }
        kubectl("uncordon").arg(closed).ok();
    }
    machine
}

#[test]
#[ignore = "`make soak` runs it"]
fn replicas_start_afresh_one_at_a_time_and_only_while_another_is_ready() {
    let t = Scenario::alone("afresh");
    let has_data = json!({"exec": {"command": ["test", "-d", "/data/payload"]}, "periodSeconds": 1});
    let replica = pod("db").reserved().cpu(10);
    let machine = start(&t, &replica.container(json!({"readinessProbe": has_data})), 2, 3);
    let other = cluster::node(cluster::other(machine));
    let catch_up = |pod: &str| t.sh(pod, "mkdir /data/payload");
    let old = ["db-0", "db-1"].map(|pod| {
        catch_up(pod);
        t.claim_id(&format!("data-{pod}"))
    });
    cluster::power_off(machine);
    let none = "no other replica of StatefulSet db is Ready";
    t.waits("pvc/data-db-0", "StoreUnavailable", none);

    catch_up("db-2");
    let runs_there = |pod: &str| {
        t.check(&format!("pod/{pod}"), |it| {
            node_of(it) == other && it["status"]["phase"] == "Running"
        })
    };
    let (first, second) = ("db-0", "db-1");
    eventually("the first starts afresh", || runs_there(first));
    assert_eq!(t.sh(first, "ls -A /data"), "");
    let says = format!("pod {first} must be Ready first");
    t.waits(&format!("pvc/data-{second}"), "StoreUnavailable", &says);
    assert_says(&t.berth(&format!("why data-{second}")).printed(), &says);
    assert_eq!(t.list("restores").len(), 1);
    catch_up(first);
    eventually("the other follows", || runs_there(second));
    cluster::boot(machine, &cluster::node(machine));
    old.iter().for_each(|data| drop(t.phase(data, "Released")));
}

/// There is no cluster DNS, so each member is known by the address of a Service of its own.
const MEMBER: &str = r#"url() { eval echo "http://\$DB_${1#db-}_SERVICE_HOST:2380"; }
    exec etcd --name $HOSTNAME --data-dir /data/etcd --listen-peer-urls http://0.0.0.0:2380 \
      --initial-advertise-peer-urls $(url $HOSTNAME) --initial-cluster db-0=$(url db-0),db-1=$(url db-1),db-2=$(url db-2) \
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://127.0.0.1:2379"#;

fn program(name: &str) -> Value {
    let found = Run::new("sh").arg("-c").arg(format!("realpath $(command -v {name})"));
    json!({"name": name, "hostPath": {"path": found.ok().trim(), "type": "File"}})
}

#[test]
#[ignore = "`make soak` runs it"]
fn etcd_loses_a_member_with_its_node_and_is_whole_again_after_the_manual_s_steps() {
    let t = Scenario::alone("etcd");
    let pods = ["db-0", "db-1", "db-2"];
    t.apply(pods.map(|name| {
        let selector = json!({"statefulset.kubernetes.io/pod-name": name});
        object("v1", "Service", name)
            .spec(json!({"selector": selector, "ports": [{"port": 2380}], "publishNotReadyAddresses": true}))
    }));
    let state =
        |word: &str| object("v1", "ConfigMap", "db").with(json!({"data": {"ETCD_INITIAL_CLUSTER_STATE": word}}));
    t.apply([state("new")]);
    let programs = ["etcd", "etcdctl"];
    let member = pod("db")
        .spec(json!({"volumes": programs.map(program)}))
        .container(json!({
            "command": ["sh", "-ec", MEMBER],
            "envFrom": [{"configMapRef": {"name": "db"}}],
            "volumeMounts": programs.map(|name| json!({"name": name, "mountPath": format!("/usr/bin/{name}")})),
            "readinessProbe": {"httpGet": {"path": "/health", "port": 2379}, "periodSeconds": 1},
        }));
    let machine = start(&t, &member, 1, 3);
    t.all_ready("pods", 3);
    t.apply([state("existing")]);
    t.sh("db-1", "etcdctl put before loss");

    cluster::power_off(machine);
    eventually("the two others take writes", || {
        t.exec("db-1", "etcdctl put during loss").attempt()
    });
    let other = cluster::node(cluster::other(machine));
    let empty = t.until("pod/db-0", "starts on empty data", |it| {
        node_of(it) == other && it["status"]["phase"] == "Running"
    });
    let members = t.sh("db-1", "etcdctl member list");
    let lost: Vec<&str> = members
        .lines()
        .find(|it| it.contains("db-0"))
        .unwrap()
        .split(", ")
        .collect();
    // etcd refuses such changes for five seconds after a member has connected.
    eventually("the member is removed", || {
        t.exec("db-1", &format!("etcdctl member remove {}", lost[0])).attempt()
    });
    t.berth("restore data-db-0 --empty --yes").ok();
    eventually("the member is added", || {
        let add = format!("etcdctl member add db-0 --peer-urls {}", lost[3]);
        t.exec("db-1", &add).attempt()
    });
    t.successor(&empty);
    let own_copy = "etcdctl get --consistency s --from-key '' | xargs";
    assert_eq!(t.sh("db-0", own_copy), "before loss during loss");
    assert_eq!(t.sh("db-0", "etcdctl member list | grep -c ', started,'"), "3");
}
