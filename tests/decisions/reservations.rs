//! Decisions that turn on a stale cache or on timing, which a real cluster shows only by chance.

use crate::kit::{START, after};
use berth::cache::{Cache, Kind, Name};
use berth::config::Settings;
use berth::domain::{membership, quota};
use berth::runtime::{Plan, Write};
use berth::types::Resources;
use berth::webhook::guard::{self, AdmissionDecision};
use berth::webhook::new_pod::{self, Refusal};
use serde_json::{Value, json};

fn put(cache: &mut Cache, kind: Kind, name: &str, mut object: Value) {
    let name = Name::of(name);
    let identity = json!({"namespace": name.namespace(), "name": name.name(), "uid": name.as_str(), "resourceVersion": "1", "creationTimestamp": START});
    json_patch::merge(&mut object, &json!({"metadata": identity}));
    cache.table_mut(kind).put(&object).unwrap();
}

fn pod(cache: &mut Cache, name: &str, cpu: &str, extra: Value) {
    let mut pod = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
    json_patch::merge(&mut pod, &extra);
    put(cache, Kind::Pod, name, pod);
}

fn arrived(seconds: i64) -> Value {
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": after(seconds)});
    json!({"spec": {"nodeName": "node"}, "status": {"conditions": [scheduled]}})
}

fn owner(cache: &mut Cache, mut extra: Value) {
    extra["metadata"]["labels"]["berth.dev/reservation"] = json!("db");
    pod(cache, "ns/owner", "400m", extra);
}

/// A node of 1 CPU, with 400m held since the start and an unreserved pod of 500m.
fn contended() -> Cache {
    let mut cache = Cache::new(Settings::default());
    let status =
        json!({"allocatable": {"cpu": "1", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
    put(&mut cache, Kind::Node, "node", json!({"status": status}));
    let status =
        json!({"node": "node", "held": {"cpu": "400m"}, "guardedSince": START, "nodeAllocatable": {"cpu": "1"}});
    put(
        &mut cache,
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": {"cpu": "400m"}}, "status": status}),
    );
    pod(&mut cache, "ns/resident", "500m", arrived(1));
    cache
}

fn bind(cache: &mut Cache, name: &str, seconds: i64) -> AdmissionDecision {
    guard::admit(cache, &Name::of(name), None, "node", false, after(seconds))
}

#[test]
fn a_rival_is_not_let_in_while_the_cache_still_shows_the_owner_that_has_left() {
    let mut cache = contended();
    owner(&mut cache, arrived(1));
    pod(&mut cache, "ns/rival", "400m", json!({}));
    assert!(matches!(bind(&mut cache, "ns/rival", 9), AdmissionDecision::Unsure(_)));
    cache.table_mut(Kind::Pod).remove(&Name::of("ns/owner"));
    assert_eq!(
        bind(&mut cache, "ns/rival", 9),
        AdmissionDecision::Refuse("node node holds this room for a Berth Reservation: the pod lacks cpu 300m".into())
    );
}

#[test]
fn an_allowed_binding_counts_until_it_shows_up_or_expires() {
    let mut cache = contended();
    ["ns/first", "ns/second"]
        .into_iter()
        .for_each(|name| pod(&mut cache, name, "100m", json!({})));
    assert_eq!(bind(&mut cache, "ns/first", 0), AdmissionDecision::Allow);
    assert!(matches!(bind(&mut cache, "ns/second", 9), AdmissionDecision::Refuse(_)));
    assert_eq!(bind(&mut cache, "ns/second", 11), AdmissionDecision::Allow);
}

#[test]
fn pods_that_outrank_berth_and_those_of_kube_system_pass_the_guard() {
    let mut cache = contended();
    pod(
        &mut cache,
        "ns/critical",
        "400m",
        json!({"spec": {"priority": 2_000_000_000}}),
    );
    pod(&mut cache, "kube-system/dns", "400m", json!({}));
    assert_eq!(
        [
            bind(&mut cache, "ns/critical", 0),
            bind(&mut cache, "kube-system/dns", 0)
        ],
        [AdmissionDecision::Allow, AdmissionDecision::Allow]
    );
}

#[test]
fn preemption_waits_until_held_room_has_been_covered_for_a_moment() {
    let mut cache = contended();
    let preempt = |cache: &Cache, victim: &str, seconds: i64| {
        berth::webhook::preemption::admit_preemption(cache, &Name::of(victim), after(seconds))
    };
    assert!(
        preempt(&cache, "ns/resident", 60)
            .unwrap_err()
            .contains("only looks free")
    );
    owner(&mut cache, arrived(60));
    assert!(preempt(&cache, "ns/resident", 61).is_err());
    assert_eq!(preempt(&cache, "ns/resident", 64), Ok(()));
    pod(&mut cache, "ns/assumed", "400m", json!({}));
    assert!(
        preempt(&cache, "ns/assumed", 64)
            .unwrap_err()
            .contains("its binding is under way")
    );
}

fn evicted(cache: &Cache) -> Vec<String> {
    let mut plan = Plan::new(after(100));
    berth::controller::registry(&Settings::default()).reconcile(cache, &(Kind::Node, Name::of("node")), &mut plan);
    plan.steps
        .iter()
        .filter(|write| matches!(write, Write::Evict { .. }))
        .map(|write| write.target().1.to_string())
        .collect()
}

#[test]
fn only_the_pod_that_took_held_room_is_evicted_and_none_if_that_is_turned_off() {
    let mut cache = contended();
    pod(&mut cache, "ns/intruder", "300m", arrived(5));
    pod(&mut cache, "ns/later-but-fits", "100m", arrived(9));
    assert_eq!(evicted(&cache), ["ns/intruder"]);
    cache.settings.evict_intruders = false;
    assert!(evicted(&cache).is_empty());
}

#[test]
fn a_node_that_shrinks_turns_no_pod_into_an_intruder() {
    let mut cache = contended();
    let status =
        json!({"allocatable": {"cpu": "600m", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
    put(&mut cache, Kind::Node, "node", json!({"status": status}));
    assert!(evicted(&cache).is_empty());
}

#[test]
fn the_guard_stands_down_and_says_short_when_no_holder_covers_the_room_in_time() {
    let mut cache = contended();
    let (key, holder) = (
        (Kind::Reservation, Name::of("ns/db")),
        membership::holder_name(&cache, cache.reservations.get("ns/db").unwrap()),
    );
    let marks = json!({"labels": {"berth.dev/holder": "ns/db"}, "annotations": {"berth.dev/holder": "ns/db"}});
    pod(&mut cache, holder.as_str(), "400m", json!({"metadata": marks}));
    let status = |seconds: i64| {
        let mut plan = Plan::new(after(seconds));
        berth::controller::registry(&Settings::default()).reconcile(&cache, &key, &mut plan);
        let Some(Write::Patch { patch, .. }) = plan.reports.first() else {
            panic!("{plan:?}")
        };
        (
            patch["status"]["conditions"][0]["reason"].clone(),
            patch["status"].get("guardedSince").cloned(),
        )
    };
    assert_eq!(status(29), (json!("Held"), None));
    assert_eq!(status(30), (json!("Short"), Some(Value::Null)));
}

#[test]
fn a_change_of_consumers_is_put_off_but_never_for_long_and_never_with_other_news() {
    let mut cache = contended();
    owner(&mut cache, arrived(1));
    let key = (Kind::Reservation, Name::of("ns/db"));
    let status = |cache: &mut Cache, seconds: i64| {
        let mut plan = Plan::new(after(seconds));
        berth::controller::registry(&Settings::default()).reconcile(cache, &key, &mut plan);
        cache.assumed.note_debounced(&key, plan.debounced, plan.now);
        match plan.reports.first() {
            Some(Write::Patch { patch, .. }) => Ok(patch["status"].clone()),
            _ => Err(plan.requeue_at),
        }
    };
    let mut told = json!(cache.reservations.get("ns/db").unwrap().status);
    json_patch::merge(&mut told, &status(&mut cache, 5).unwrap());
    assert_eq!(told["consumers"], json!(["owner"]));
    put(
        &mut cache,
        Kind::Reservation,
        "ns/db",
        json!({"spec": {"resources": {"cpu": "400m"}}, "status": told}),
    );

    cache.table_mut(Kind::Pod).remove(&Name::of("ns/owner"));
    assert_eq!(status(&mut cache, 10), Err(Some(after(12))));
    owner(&mut cache, arrived(11));
    assert_eq!(
        status(&mut cache, 11),
        Err(None),
        "the owner is back, so there is nothing to tell"
    );

    cache.table_mut(Kind::Pod).remove(&Name::of("ns/owner"));
    assert_eq!(
        [status(&mut cache, 20), status(&mut cache, 21)],
        [Err(Some(after(22))), Err(Some(after(22)))]
    );
    assert_eq!(status(&mut cache, 22).unwrap().get("consumers"), Some(&Value::Null));
    put(
        &mut cache,
        Kind::Node,
        "node",
        json!({"status": {"allocatable": {"cpu": "1", "pods": "110"}}}),
    );
    assert_eq!(
        status(&mut cache, 30).unwrap()["conditions"][0]["reason"],
        "NodeUnavailable"
    );
}

#[test]
fn a_quota_scoped_to_berths_priority_class_rations_held_room_and_one_scoped_elsewhere_does_not() {
    let mut cache = contended();
    let mut grows = |class: &str| {
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
        put(
            &mut cache,
            Kind::Quota,
            "ns/tier",
            json!({"spec": {"hard": {"cpu": "450m"}, "scopeSelector": {"matchExpressions": [scope]}}}),
        );
        let held = Resources::default().with("cpu", 500);
        let proposal = quota::Proposal {
            reservation: cache.reservations.get("ns/db").unwrap(),
            store: None,
            held: &held,
        };
        quota::admit_reservation(&cache, &proposal).map_err(|condition| condition.message)
    };
    assert_eq!(grows("other"), Ok(()));
    assert!(
        grows("berth-reserved")
            .unwrap_err()
            .contains("cpu to 500m, and ResourceQuota tier allows 450m")
    );
}

#[test]
fn the_webhook_keeps_other_gates_and_a_higher_priority_and_leaves_a_placed_pod_alone() {
    let mutate =
        |spec: Value| patch_for(&json!({"metadata": {"labels": {"berth.dev/tier": "reserved"}}, "spec": spec}));
    let gates = json!([{"name": "theirs"}, {"name": "berth.dev/reservation"}]);
    let patch = json!({"op": "add", "path": "/spec/schedulingGates", "value": gates});
    assert_eq!(
        mutate(json!({"priority": 1_000_000_000, "schedulingGates": [{"name": "theirs"}]})),
        Ok(vec![patch])
    );
    assert_eq!(mutate(json!({"nodeName": "node"})), Ok(Vec::new()));
}

#[test]
fn an_intruder_that_a_budget_protects_is_tried_after_the_others() {
    let mut cache = contended();
    pod(&mut cache, "ns/first", "200m", arrived(5));
    pod(&mut cache, "ns/second", "200m", arrived(9));
    assert_eq!(evicted(&cache), ["ns/first", "ns/second"]);
    cache.assumed.protected.insert(Name::of("ns/first"), after(50));
    assert_eq!(evicted(&cache), ["ns/second", "ns/first"]);
}

#[test]
fn a_daemon_sets_pod_is_refused_like_any_other_but_never_evicted() {
    let mut cache = contended();
    let mut daemon = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}});
    pod(&mut cache, "ns/daemon", "300m", daemon.clone());
    assert!(matches!(bind(&mut cache, "ns/daemon", 5), AdmissionDecision::Refuse(_)));
    json_patch::merge(&mut daemon, &arrived(5));
    pod(&mut cache, "ns/daemon", "300m", daemon);
    assert!(evicted(&cache).is_empty());
}

#[test]
fn a_resize_may_take_free_room_but_not_held_room_and_counts_at_once() {
    let resize = |cache: &mut Cache, cpu: &str| {
        let mut wish = contended();
        pod(&mut wish, "ns/resident", cpu, arrived(1));
        guard::admit_resize(cache, wish.pods.get("ns/resident").unwrap(), false, after(5))
    };
    let mut cache = contended();
    let refusal = "node node holds this room for a Berth Reservation: the pod lacks cpu 100m";
    assert_eq!(resize(&mut cache, "700m"), AdmissionDecision::Unsure(refusal.into()));
    assert_eq!(resize(&mut cache, "600m"), AdmissionDecision::Allow);
    pod(&mut cache, "ns/next", "100m", json!({}));
    assert!(matches!(bind(&mut cache, "ns/next", 6), AdmissionDecision::Refuse(_)));
}

#[test]
fn a_copy_of_a_pinned_pod_loses_berths_pin_and_keeps_its_own_selector() {
    for (pin, left) in [
        (json!(null), json!({"disk": "ssd", "host": "a"})),
        (json!("host"), json!({"disk": "ssd"})),
    ] {
        let annotations = json!({"berth.dev/pinned-at": "then", "berth.dev/slot": "web-1", "team": "blue"});
        let selector = json!({"disk": "ssd", "host": "a", "store.berth.dev/store-0123456789abcdef": "true"});
        let mut pod = json!({"metadata": {"annotations": annotations}, "spec": {"nodeSelector": selector}});
        json_patch::merge(&mut pod, &json!({"metadata": {"annotations": {"berth.dev/pin": pin}}}));
        let patch = patch_for(&pod).unwrap();
        json_patch::patch(
            &mut pod,
            &serde_json::from_value::<json_patch::Patch>(patch.into()).unwrap(),
        )
        .unwrap();
        assert_eq!(
            pod,
            json!({"metadata": {"annotations": {"team": "blue"}}, "spec": {"nodeSelector": left}})
        );
    }
}

fn patch_for(pod: &Value) -> Result<Vec<Value>, Refusal> {
    let patch = new_pod::mutate(&serde_json::from_value(pod.clone()).unwrap(), &Settings::default())?;
    Ok(patch.iter().map(|operation| json!(operation)).collect())
}
