//! Which Reservation a pod of the reserved tier gets, and how long that stays.

use crate::holding::{assert_waits, gated, holder_cpu, installed, is_gated, settle};
use crate::kit::{Cluster, merged};
use berth::api::names;
use berth::cache::Kind;
use serde_json::{Value, json};

fn owned_by(kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": format!("ns/{name}"), "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn labelled(pod: Value, labels: Value) -> Value {
    merged(pod, json!({"metadata": {"labels": labels}}))
}

/// Makes a pod of the tier, by way of the webhook.
fn arrive(cluster: &mut Cluster, name: &str, cpu: &str, changes: Value, seconds: i64) {
    cluster.pod(
        name,
        cpu,
        merged(gated(json!({names::TIER: "reserved"}), seconds), changes),
    );
    settle(cluster, seconds);
}

/// The same, and then binds it to node `one`. It takes twenty seconds.
#[track_caller]
fn run(cluster: &mut Cluster, name: &str, cpu: &str, changes: Value, seconds: i64) {
    arrive(cluster, name, cpu, changes, seconds);
    assert!(!is_gated(cluster, name), "{name} is not let in");
    cluster.put(Kind::Pod, &format!("ns/{name}"), json!({"spec": {"nodeName": "one"}}));
    settle(cluster, seconds + 10);
}

fn names_of_slots(cluster: &Cluster) -> Vec<String> {
    let all = cluster.cache.reservations.all();
    all.map(|it| it.meta.name.to_string()).collect()
}

/// Each Reservation's instance, CPU and pods, in order.
fn slots(cluster: &Cluster) -> Vec<String> {
    let mut slots: Vec<String> = (cluster.cache.reservations.all())
        .map(|it| {
            let (instance, cpu) = (it.instance().unwrap(), it.status.held.get("cpu"));
            format!("{instance} {cpu}m [{}]", it.status.consumers.join(" "))
        })
        .collect();
    slots.sort();
    slots
}

#[test]
fn the_next_pod_of_an_instance_is_pinned_to_the_place_of_the_last() {
    let of_deployment = labelled(owned_by("ReplicaSet", "web-abc"), json!({"pod-template-hash": "abc"}));
    for (instance, [first, second], pods) in [
        ("Pod/bare", ["bare", "bare"], [json!({}), json!({})]),
        (
            "Pod/managed",
            ["managed"; 2],
            [(); 2].map(|()| owned_by("ConfigMap", "operator")),
        ),
        (
            "Deployment/web",
            ["web-abc-1", "web-abc-2"],
            [of_deployment.clone(), of_deployment],
        ),
        (
            "CronJob/nightly",
            ["one-1", "two-1"],
            ["one", "two"].map(|job| owned_by("Job", job)),
        ),
    ] {
        let mut cluster = installed();
        cluster.node("two", "1Gi");
        for job in ["ns/one", "ns/two"] {
            cluster.put(Kind::Job, job, owned_by("CronJob", "nightly"));
        }
        let [earlier, later] = pods;
        run(&mut cluster, first, "20m", earlier, 0);
        let made = names_of_slots(&cluster);
        cluster.remove(Kind::Pod, &format!("ns/{first}"));
        cluster.put(Kind::Job, "ns/one", finished());
        settle(&mut cluster, 20);
        assert_eq!(holder_cpu(&cluster, &made[0]), Some(20), "{instance}");

        run(&mut cluster, second, "20m", later, 30);
        assert_eq!(slots(&cluster), [format!("{instance} 20m [{second}]")]);
        assert_eq!(names_of_slots(&cluster), made);
        let pod = cluster.get(Kind::Pod, &format!("ns/{second}"));
        assert!(pod["metadata"]["annotations"][names::PINNED_AT].is_string(), "{pod}");
        assert_eq!(pod["status"]["nominatedNodeName"], "one");
        // Kubernetes deletes it with the owner that it names.
        let owner = &cluster.get(Kind::Reservation, &made[0])["metadata"]["ownerReferences"][0]["uid"];
        assert_eq!(*owner == "ns/nightly", instance == "CronJob/nightly");
    }
}

fn finished() -> Value {
    json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}})
}

#[test]
fn each_index_of_a_job_has_a_place_until_the_job_ends() {
    let mut cluster = installed();
    cluster.put(Kind::Job, "ns/etl", json!({}));
    for index in [0, 1] {
        let labels = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
        let pod = labelled(owned_by("Job", "etl"), labels);
        run(&mut cluster, &format!("etl-{index}"), "20m", pod, index * 20);
    }
    assert_eq!(slots(&cluster), ["Job/etl/0 20m [etl-0]", "Job/etl/1 20m [etl-1]"]);
    cluster.remove(Kind::Pod, "ns/etl-0");
    cluster.remove(Kind::Pod, "ns/etl-1");
    settle(&mut cluster, 40);
    assert_eq!(slots(&cluster).len(), 2);
    cluster.put(Kind::Job, "ns/etl", finished());
    settle(&mut cluster, 50);
    assert_eq!(slots(&cluster), [""; 0]);
}

#[test]
fn a_rollout_takes_a_slot_for_its_surge_and_the_one_that_is_left_over_idles_out() {
    let mut cluster = installed();
    let web = |hash: &str| {
        let idle = json!({"metadata": {"annotations": {names::RELEASE_AFTER_IDLE: "1m"}}});
        let pod = merged(owned_by("ReplicaSet", &format!("web-{hash}")), idle);
        labelled(pod, json!({"pod-template-hash": hash}))
    };
    run(&mut cluster, "a", "20m", web("old"), 0);
    run(&mut cluster, "b", "20m", web("old"), 20);
    run(&mut cluster, "c", "30m", web("new"), 40);
    cluster.remove(Kind::Pod, "ns/a");
    run(&mut cluster, "d", "30m", web("new"), 60);
    cluster.remove(Kind::Pod, "ns/b");
    settle(&mut cluster, 80);
    let all = [
        "Deployment/web 20m []",
        "Deployment/web 30m [c]",
        "Deployment/web 30m [d]",
    ];
    assert_eq!(slots(&cluster), all);
    settle(&mut cluster, 150);
    assert_eq!(slots(&cluster), all[1..]);

    cluster.remove(Kind::Pod, "ns/c");
    cluster.remove(Kind::Pod, "ns/d");
    settle(&mut cluster, 160);
    settle(&mut cluster, 230);
    assert_eq!(slots(&cluster), [""; 0]);
}

/// The replica `db-0` had 400m, and has gone.
fn with_empty_slot() -> Cluster {
    let mut cluster = installed();
    run(&mut cluster, "db-0", "400m", owned_by("StatefulSet", "db"), 0);
    cluster.remove(Kind::Pod, "ns/db-0");
    cluster
}

#[test]
fn a_pod_that_names_the_slot_of_a_replica_stays_at_the_gate() {
    let mut cluster = with_empty_slot();
    let slot = names_of_slots(&cluster).remove(0);
    cluster.pod(
        "squatter",
        "1m",
        gated(json!({names::RESERVATION: slot.strip_prefix("ns/")}), 20),
    );
    settle(&mut cluster, 20);
    assert_waits(
        &cluster,
        Kind::Pod,
        "ns/squatter",
        "NotSelected",
        "is for Pod/db-0 alone",
    );
    assert!(is_gated(&cluster, "squatter"));
    assert_eq!(holder_cpu(&cluster, &slot), Some(400));
}

#[test]
fn a_slot_makes_way_for_its_pod_when_that_comes_back_without_the_label() {
    let mut cluster = with_empty_slot();
    cluster.pod("filler", "500m", json!({"spec": {"nodeName": "one"}}));
    arrive(&mut cluster, "db-0", "800m", owned_by("StatefulSet", "db"), 20);
    assert_waits(&cluster, Kind::Pod, "ns/db-0", "NoRoom", "");
    assert_eq!(slots(&cluster), ["Pod/db-0 400m []"]);

    cluster.remove(Kind::Pod, "ns/db-0");
    let turned_down = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "1 Insufficient cpu"});
    let plain = merged(
        owned_by("StatefulSet", "db"),
        json!({"status": {"conditions": [turned_down]}}),
    );
    cluster.pod("db-0", "800m", plain);
    settle(&mut cluster, 30);
    assert_eq!(slots(&cluster), [""; 0]);
}
