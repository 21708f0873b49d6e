//! What the chart renders.

use crate::support::*;

pub fn rendering(helm: &str, values: &str) -> Run {
    Run::offline(helm)
        .words("template berth charts/berth -n berth-system -f -")
        .input(values)
}

pub fn render(helm: &str, values: &str) -> Vec<Value> {
    sorted(&rendering(helm, values).ok())
}

/// Helm 3 and 4 order kinds differently.
fn sorted(yaml: &str) -> Vec<Value> {
    let mut objects = documents(yaml);
    objects.sort_by_key(|object| (text(&object["kind"]), name_of(object)));
    objects
}

#[test]
fn every_render_is_the_same_with_either_helm() {
    assert_eq!(rendering("helm", "").ok(), rendering("helm", "").ok());
    assert!(render("helm", "") == render("helm3", ""));
}

#[test]
fn the_single_file_is_current() {
    assert!(
        sorted(&Run::offline(repo("scripts/manifest")).ok()) == sorted(&read("deploy/berth.yaml")),
        "run `make generate`"
    );
}

#[test]
fn the_chart_and_its_image_have_the_version_of_the_binary() {
    let version = env!("CARGO_PKG_VERSION");
    let chart = &documents(&read("charts/berth/Chart.yaml"))[0];
    assert_eq!(chart["version"], version, "run `make generate`");
    assert_eq!(chart["appVersion"], version, "run `make generate`");
    assert_says(
        &rendering("helm", "").ok(),
        &format!("image: \"berth.dev/berth:{version}\""),
    );
}

#[test]
fn values_give_the_same_result_however_they_are_saved_and_a_null_is_the_default() {
    let (saved, plain) = (read("charts/berth/values.yaml"), render("helm", ""));
    let defaults = documents(&saved).remove(0);
    let blank = |value: &Value| {
        value.as_object().map_or(Value::Null, |map| {
            map.keys().map(|key| (key.clone(), Value::Null)).collect()
        })
    };
    let inner: Value = defaults
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key.clone(), blank(value)))
        .collect();
    let windows = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    for helm in ["helm", "helm3"] {
        for values in [
            &blank(&defaults).to_string(),
            &inner.to_string(),
            &windows,
            "controller: {}\nstores: [{path: /var/lib/berth/}]",
        ] {
            assert!(
                render(helm, values) == plain,
                "{helm} renders something else for:\n{values}"
            );
        }
    }
}

#[test]
fn a_mistyped_value_is_refused_by_name() {
    for (values, cause) in [
        ("orphan: {keepFor: 1d}", "orphan"),
        ("orphans: {keepfor: 1d}", "keepfor"),
        ("orphans: {keepFor: 1 week}", "keepFor"),
        ("orphans: {keepFor: 7}", "keepFor"),
        ("controller: {replicas: two}", "replicas"),
        ("reservations: {fallbackAfter: 0s}", "fallbackAfter"),
        ("stores: [{path: data}]", "path"),
        ("stores: [{path: /mnt/a, capacity: 5GB}]", "capacity"),
        ("stores: [{path: /mnt/a}, {path: /mnt/a/b}]", "overlaps"),
        ("stores: [{path: /mnt/a, backend: Quota}]", "needs a class"),
        ("stores: [{path: /mnt/a, class: a, backend: Zfs}]", "backend"),
        (
            "stores: [{path: /mnt/a, class: a, backend: Quota}, {path: /mnt/b, class: a, backend: Image}]",
            "another store",
        ),
        ("storageClasses: [{name: berth}]", "already makes"),
        (
            "storageClasses: [{name: x, parameters: {snapshotTimeZone: '+02:00'}}]",
            "snapshotTimeZone",
        ),
        ("storageClasses: [{name: x, parameters: {backend: Zfs}}]", "backend"),
        (
            "storageClasses: [{name: x, parameters: {snapshotSchedule: every day}}]",
            "snapshotSchedule",
        ),
        (
            "storageClasses: [{name: x, parameters: {snapshotSchedule: '0 0 * * * *'}}]",
            "snapshotSchedule",
        ),
    ] {
        ["helm", "helm3"]
            .into_iter()
            .for_each(|helm| rendering(helm, values).refused(cause));
    }
}

#[test]
fn a_class_takes_a_schedule_as_a_cronjob_does() {
    for schedule in ["@hourly", "*/15 9-17 * * mon-fri", " 0  2 * * ? "] {
        let values = format!("storageClasses: [{{name: x, parameters: {{snapshotSchedule: '{schedule}'}}}}]");
        let all = render("helm", &values);
        let class = all.iter().find(|it| name_of(it) == "x").unwrap();
        assert_eq!(class["parameters"]["snapshotSchedule"], schedule);
    }
}

#[test]
fn a_store_sets_the_backend_of_its_class_and_values_that_had_the_name_berth_quota_keep_it() {
    for (values, class, expected) in [
        ("", "berth-quota", json!({"backend": "Quota"})),
        (
            "stores: [{path: /a, class: quota}]",
            "berth-quota",
            json!({"storeClass": "quota"}),
        ),
        (
            "storageClasses: [{name: berth-quota, parameters: {keepFor: 1d}}]",
            "berth-quota",
            json!({"keepFor": "1d"}),
        ),
        (
            "stores: [{path: /a, class: a, backend: Directory}]",
            "berth-a",
            json!({"storeClass": "a", "backend": "Directory"}),
        ),
        ("stores: [{path: /a, class: a}]", "berth-a", json!({"storeClass": "a"})),
        (
            "storageClasses: [{name: x, parameters: {backend: Directory}}]",
            "x",
            json!({"backend": "Directory"}),
        ),
        (
            "stores: [{path: /a, class: a, backend: quota}, {path: /b, class: a}]",
            "berth-a",
            json!({"storeClass": "a", "backend": "Quota"}),
        ),
    ] {
        let all = render("helm", values);
        assert_eq!(
            all.iter().find(|it| name_of(it) == class).unwrap()["parameters"],
            expected,
            "{values}"
        );
    }
}

#[test]
fn monitoring_objects_carry_the_rules_and_the_dashboard_whole() {
    let all = render(
        "helm",
        "metrics: {podMonitor: true, rules: true, dashboard: true, labels: {release: mine}}",
    );
    let find = |kind: &str| {
        all.iter()
            .find(|it| it["kind"] == kind && it["metadata"]["labels"]["release"] == "mine")
            .unwrap()
    };
    assert_eq!(
        find("PrometheusRule")["spec"],
        documents(&read("charts/berth/files/alerts.yaml"))[0]
    );
    assert_eq!(
        find("ConfigMap")["data"]["berth.json"],
        read("charts/berth/files/dashboard.json")
    );
    assert_eq!(find("PodMonitor")["spec"]["podMetricsEndpoints"][0]["port"], "metrics");
}

#[test]
fn the_gitops_examples_give_the_chart_values_that_it_takes() {
    let argo = documents(&read("gitops/argocd/application.yaml")).remove(0);
    let flux = documents(&read("gitops/flux/berth.yaml")).remove(2);
    for values in [&argo["spec"]["source"]["helm"]["valuesObject"], &flux["spec"]["values"]] {
        assert_says(
            &rendering("helm", &values.to_string()).ok(),
            "registry.example.com/berth:",
        );
    }
}

#[test]
fn all_values_in_the_manual_render() {
    let blocks = manual::pages()
        .into_iter()
        .flat_map(|page| manual::blocks(&page, "yaml"));
    for values in blocks.filter(|block| manual::is_values(block)) {
        Run::offline("helm")
            .words("template charts/berth -f -")
            .input(&values)
            .ok();
    }
}

#[test]
fn the_network_policy_is_made_on_request_and_opens_the_port_for_transfers_only_to_agents() {
    let find = |values: &str, kind: &str| {
        documents(&rendering("helm", values).ok())
            .into_iter()
            .find(|it| it["kind"] == kind)
    };
    assert_eq!(find("", "NetworkPolicy"), None);
    let (policy, agents) = (
        find("networkPolicy: true", "NetworkPolicy").unwrap(),
        find("", "DaemonSet").unwrap(),
    );
    let (rule, agents) = (&policy["spec"]["ingress"][0], &agents["spec"]);
    assert_eq!(policy["spec"]["podSelector"], agents["selector"]);
    assert_eq!(rule["from"], json!([{"podSelector": agents["selector"]}]));
    assert_eq!(
        rule["ports"][0]["port"],
        agents["template"]["spec"]["containers"][0]["ports"][1]["name"]
    );
}
