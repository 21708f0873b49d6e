//! The reserved tier, for each kind of workload.

use crate::support::*;

/// Waits until the namespace has this many Reservations, each Ready and holding this CPU.
#[track_caller]
fn slots(t: &Namespace, count: usize, cpu: &str) -> Vec<Value> {
    let right = |list: &Value| {
        items(&list["items"]).len() == count
            && items(&list["items"])
                .iter()
                .all(|it| is_ready(it) && it["status"]["held"]["cpu"] == cpu)
    };
    items(&t.until("rsv", &format!("finds {count} that hold {cpu}"), right)["items"]).to_vec()
}

fn uids(objects: &[Value]) -> Vec<String> {
    objects.iter().map(uid_of).collect()
}

#[test]
fn each_replica_of_a_stateful_set_keeps_its_own_place_through_scaling_and_changed_requests() {
    let t = Scenario::shared("sts");
    let set = |replicas: u32, cpu: u64| stateful_set(&pod("db").reserved().cpu(cpu), replicas);
    t.apply([set(2, 20)]);
    let (first, nodes) = (
        slots(&t, 2, "20m"),
        t.all_ready("pods", 2).iter().map(node_of).collect::<Vec<_>>(),
    );
    t.apply([set(1, 20)]);
    release::holder_of(&t, "cpu", "20m");
    t.gone("pod/db-1");
    for cpu in [40, 10] {
        t.apply([set(2, cpu)]);
        assert_eq!(uids(&slots(&t, 2, &format!("{cpu}m"))), uids(&first));
        assert_eq!(t.all_ready("pods", 2).iter().map(node_of).collect::<Vec<_>>(), nodes);
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pod_that_names_the_reservation_of_a_replica_gets_none_of_it() {
    let t = Scenario::shared("squatter");
    let set = |replicas: u32| stateful_set(&pod("db").reserved().cpu(20), replicas);
    t.apply([set(2)]);
    let first = slots(&t, 2, "20m");
    t.all_ready("pods", 2);
    t.apply([set(1)]);
    release::holder_of(&t, "cpu", "20m");
    t.apply([pod("squatter").label(RESERVATION, &name_of(&first[1]))]);
    t.waits("pod/squatter", "NotSelected", "is for Pod/db-1 alone");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_deployment_reuses_its_slots_and_the_slot_of_a_surge_idles_out() {
    let t = Scenario::shared("deploy");
    let web = |cpu: u64| {
        deployment(
            &pod("web")
                .reserved()
                .cpu(cpu)
                .annotation("berth.dev/release-after-idle", "6s"),
            2,
        )
    };
    t.apply([web(20)]);
    let first = slots(&t, 2, "20m");
    t.delete("pods --all");
    let mut nodes: Vec<String> = t.all_ready("pods", 2).iter().map(node_of).collect();
    let mut held: Vec<String> = first.iter().map(|it| text(&it["status"]["node"])).collect();
    nodes.sort();
    held.sort();
    assert_eq!((uids(&slots(&t, 2, "20m")), nodes), (uids(&first), held));

    t.apply([web(30)]);
    t.kubectl("rollout status deployment/web --timeout=90s").ok();
    for slot in slots(&t, 2, "30m") {
        t.until(&format!("rsv/{}", name_of(&slot)), "has one pod", |it| {
            items(&it["status"]["consumers"]).len() == 1
        });
    }
    t.delete("deployment/web");
    t.gone("rsv");
}

fn worker() -> Value {
    pod("work")
        .reserved()
        .cpu(20)
        .once("until [ -e /tmp/done ]; do sleep 0.2; done")
}

/// Waits until this many workers run, tells them to end, and returns them.
#[track_caller]
fn finish(t: &Namespace, count: usize) -> Vec<Value> {
    let pods = t.all_ready("pods --field-selector status.phase!=Succeeded", count);
    pods.iter()
        .for_each(|pod| drop(t.exec(&name_of(pod), "mkdir -p /tmp; touch /tmp/done").printed()));
    pods
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_jobs_place_goes_when_the_job_ends() {
    let t = Scenario::shared("jobs");
    t.apply([job(
        "etl",
        &worker(),
        json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2}),
    )]);
    let mut instances: Vec<String> = slots(&t, 2, "20m")
        .iter()
        .map(|it| text(&it["metadata"]["annotations"]["berth.dev/instance"]))
        .collect();
    instances.sort();
    assert_eq!(instances, ["Job/etl/0", "Job/etl/1"]);
    finish(&t, 2);
    t.gone("rsv");
}

#[test]
fn a_cron_jobs_place_stays_between_runs() {
    let t = Scenario::shared("cron");
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template(&worker())}}});
    t.apply([object("batch/v1", "CronJob", "nightly").spec(spec)]);
    let mut seen = Vec::new();
    for run in ["one", "two"] {
        t.kubectl("create job --from=cronjob/nightly").arg(run).ok();
        let slot = uids(&slots(&t, 1, "20m"));
        seen.push((slot, node_of(&finish(&t, 1)[0])));
        t.has(&format!("job/{run}"), "/status/succeeded", 1);
        release::holder_of(&t, "cpu", "20m");
    }
    assert_eq!(seen[0], seen[1]);
    t.delete("cronjob/nightly");
    t.gone("rsv");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_bare_pod_and_the_pod_of_an_unknown_operator_are_known_by_their_names() {
    let t = Scenario::shared("bare");
    t.apply([object("v1", "ConfigMap", "operator")]);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": uid_of(&t.get("configmap/operator")), "controller": true});
    let pods = [
        pod("bare").reserved().cpu(20),
        pod("managed")
            .reserved()
            .cpu(20)
            .with(json!({"metadata": {"ownerReferences": [owner]}})),
    ];
    t.apply(pods.clone());
    let first = slots(&t, 2, "20m");
    t.delete("pods --all");
    t.apply(pods);
    for (pod, slot) in t.all_ready("pods", 2).iter().zip(&first) {
        assert!(
            pod["metadata"]["annotations"]["berth.dev/pinned-at"].is_string() && slot["status"]["node"] == node_of(pod),
            "{pod}"
        );
    }
    assert_eq!(uids(&slots(&t, 2, "20m")), uids(&first));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_drain_needs_no_flags_a_pod_with_no_data_falls_back_and_the_place_is_there_after_uncordon() {
    let t = Scenario::alone("drain");
    let machine = release::follower_machine();
    let (node, other) = (cluster::node(machine), cluster::node(cluster::other(machine)));
    kubectl("cordon").arg(&other).ok();
    let hasty = |name: &str| {
        pod(name)
            .reserved()
            .cpu(50)
            .annotation("berth.dev/fallback-after", "3s")
    };
    t.apply([
        stateful_set(&hasty("cache"), 1),
        stateful_set_with_claims(&hasty("db"), 1, "berth", "16Mi"),
    ]);
    t.apply([reservation("idle", json!({"cpu": "70m"}))]);
    t.apply([reservation("mobile", json!({"cpu": "20m"})).spec(json!({"fallbackAfter": "3s"}))]);
    t.apply([stateful_set(&pod("guest").label(RESERVATION, "mobile").cpu(20), 1)]);
    let (sum, cache, guest) = (t.fill("db-0"), t.running("cache-0"), t.running("guest-0"));
    t.all_ready("rsv", 4);
    kubectl("uncordon").arg(&other).ok();

    kubectl("drain --ignore-daemonsets --timeout=60s").arg(&node).ok();
    assert_eq!(node_of(&t.successor(&cache)), other);
    assert_eq!(node_of(&t.successor(&guest)), other);
    t.has("rsv/mobile", "/status/node", other.as_str());
    t.waits("pod/db-0", "NodeUnavailable", "is cordoned");
    assert_says(&t.berth("why db-0").ok(), &format!("Next: kubectl uncordon {node}"));
    t.stays_pending("db-0");
    kubectl("uncordon").arg(&node).ok();
    assert_eq!(t.checksum("db-0"), sum);
    assert_eq!(node_of(&release::holder_of(&t, "cpu", "70m")), node);
}
