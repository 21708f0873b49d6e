//! What the chart renders for each platform, and for the values that fit it to one.

use crate::render::{render, rendering};
use crate::support::*;

const HELMS: [&str; 2] = ["helm", "helm3"];

// Where to look: an object's kind and name, then a JSON pointer into it.
const DEPLOYMENT: &str = "Deployment/berth-controller";
const DAEMON_SET: &str = "DaemonSet/berth-agent";
const CONTROLLER: &str = "Deployment/berth-controller/spec/template";
const AGENT: &str = "DaemonSet/berth-agent/spec/template";
const MUTATING: &str = "MutatingWebhookConfiguration/berth-webhook";
const VALIDATING: &str = "ValidatingWebhookConfiguration/berth-webhook";
const QUOTA: &str = "ResourceQuota/berth-critical-pods";
const STORAGE_ONLY: &str = "ValidatingAdmissionPolicy/berth-storage-only";
const TERMS: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
/// What the controller and the agents are told.
const SETTINGS: &str = "settings";

fn platform(name: &str) -> String {
    read(&format!("charts/berth/platforms/{name}.yaml"))
}

/// The objects by kind and name, with the settings beside them.
fn tree(objects: Vec<Value>) -> Value {
    let mut all = json!({});
    for object in objects {
        let (kind, name) = (text(&object["kind"]), name_of(&object));
        all[kind][name] = object;
    }
    let [controller, agent] = [CONTROLLER, AGENT].map(|pod| at(&all, pod, "/spec/containers/0/env/0/value"));
    assert_eq!(controller, agent);
    all[SETTINGS] = serde_json::from_str(&text(&controller)).unwrap();
    all
}

fn at(all: &Value, place: &str, pointer: &str) -> Value {
    all.pointer(&format!("/{place}{pointer}")).cloned().unwrap_or_default()
}

/// Each row has a place, a pointer from there, and the YAML that either Helm must render. `null` is also absence.
#[track_caller]
fn check(values: &str, rows: &[(&str, &str, &str)]) {
    for helm in HELMS {
        let all = tree(render(helm, values));
        for (place, pointer, expected) in rows {
            let expected: Value = serde_yaml::from_str(expected).unwrap();
            assert_eq!(
                at(&all, place, pointer),
                expected,
                "{helm}, {place}{pointer}, for:\n{values}"
            );
        }
    }
}

#[test]
fn the_defaults_ask_nothing_of_a_platform() {
    check(
        "",
        &[
            (SETTINGS, "/webhookPort", "8443"),
            (SETTINGS, "/controllerMetricsPort", "8080"),
            (SETTINGS, "/reservationsEnabled", "true"),
            (SETTINGS, "/protectNodes", "true"),
            (SETTINGS, "/capacityTracking", "true"),
            (SETTINGS, "/holderUser", "65532"),
            (SETTINGS, "/holderLabels", "{}"),
            (SETTINGS, "/holderAnnotations", "{}"),
            (SETTINGS, "/architectures", "[]"),
            (SETTINGS, "/allowExec", "false"),
            (SETTINGS, "/hardLimits", "true"),
            (CONTROLLER, "/spec/securityContext/runAsUser", "65532"),
            (CONTROLLER, "/spec/hostNetwork", "null"),
            (CONTROLLER, "/spec/affinity/nodeAffinity", "null"),
            (AGENT, "/spec/affinity", "null"),
            ("CSIDriver/csi.berth.dev", "/spec/storageCapacity", "true"),
            ("Role/berth-agent-scc", "", "null"),
            (STORAGE_ONLY, "", "null"),
        ],
    );
}

#[test]
fn the_quota_covers_just_the_system_classes_in_use_and_limits_nothing() {
    check(
        "",
        &[
            (QUOTA, "/spec/hard", "null"),
            (
                QUOTA,
                "/spec/scopeSelector/matchExpressions",
                "[{scopeName: PriorityClass, operator: In, values: [system-cluster-critical, \
                 system-node-critical]}]",
            ),
        ],
    );
    check(
        "controller: {priorityClassName: mine}",
        &[
            (CONTROLLER, "/spec/priorityClassName", "mine"),
            (
                QUOTA,
                "/spec/scopeSelector/matchExpressions/0/values",
                "[system-node-critical]",
            ),
        ],
    );
    check(
        "controller: {priorityClassName: ''}\nagent: {priorityClassName: mine}",
        &[
            (CONTROLLER, "/spec/priorityClassName", "null"),
            (AGENT, "/spec/priorityClassName", "mine"),
            (QUOTA, "", "null"),
        ],
    );
    check("priorityClassQuota: false", &[(QUOTA, "", "null")]);
}

#[test]
fn extra_labels_and_annotations_reach_objects_and_pods_but_no_selector() {
    check(
        "commonLabels: {team: a, cost: '1'}\n\
         commonAnnotations: {note: b}\n\
         defaultStorageClass: true\n\
         controller: {podLabels: {team: c}}\n\
         agent: {podAnnotations: {note: d}}\n\
         holders: {podLabels: {team: e}, podAnnotations: {mesh: f}}\n\
         webhook: {annotations: {hook: g}}",
        &[
            (DEPLOYMENT, "/metadata/labels/team", "a"),
            (
                DEPLOYMENT,
                "/spec/selector/matchLabels",
                "{app.kubernetes.io/name: berth, app.kubernetes.io/component: controller}",
            ),
            (
                DAEMON_SET,
                "/spec/selector/matchLabels",
                "{app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}",
            ),
            ("Service/berth-webhook", "/spec/selector/team", "null"),
            (
                CONTROLLER,
                "/metadata/labels",
                "{app.kubernetes.io/name: berth, app.kubernetes.io/component: controller, team: c, cost: '1'}",
            ),
            (CONTROLLER, "/metadata/annotations", "{note: b}"),
            (AGENT, "/metadata/labels/team", "a"),
            (AGENT, "/metadata/annotations", "{note: d}"),
            (SETTINGS, "/holderLabels", "{team: e, cost: '1'}"),
            (SETTINGS, "/holderAnnotations", "{note: b, mesh: f}"),
            (
                MUTATING,
                "/metadata/annotations",
                "{note: b, hook: g, admissions.enforcer/disabled: 'true'}",
            ),
            (
                "StorageClass/berth",
                "/metadata/annotations",
                "{note: b, storageclass.kubernetes.io/is-default-class: 'true', \
                 argocd.argoproj.io/sync-options: 'Force=true,ServerSideApply=false', \
                 berth.dev/namespace: berth-system}",
            ),
        ],
    );
}

#[test]
fn a_field_of_a_security_context_replaces_only_that_field() {
    check(
        "controller: {podSecurityContext: {runAsUser: 1000680000, runAsGroup: null}, securityContext: \
         {readOnlyRootFilesystem: false}}\n\
         agent: {podSecurityContext: {seLinuxOptions: {type: spc_t}}, securityContext: {runAsGroup: 6}}\n\
         holders: {runAsUser: 1000680000}",
        &[
            (
                CONTROLLER,
                "/spec/securityContext",
                "{runAsNonRoot: true, runAsUser: 1000680000, runAsGroup: 65532, seccompProfile: {type: \
                 RuntimeDefault}}",
            ),
            (
                CONTROLLER,
                "/spec/containers/0/securityContext",
                "{allowPrivilegeEscalation: false, readOnlyRootFilesystem: false, capabilities: {drop: [ALL]}}",
            ),
            (AGENT, "/spec/securityContext", "{seLinuxOptions: {type: spc_t}}"),
            (
                AGENT,
                "/spec/containers/0/securityContext",
                "{privileged: true, runAsUser: 0, runAsGroup: 6}",
            ),
            (SETTINGS, "/holderUser", "1000680000"),
        ],
    );
}

#[test]
fn architectures_narrow_each_term_of_a_node_affinity() {
    check(
        "image: {architectures: [amd64, arm64]}\n\
         agent: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
         {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}, {matchFields: [{key: \
         metadata.name, operator: In, values: [a]}]}]}}}}",
        &[
            (SETTINGS, "/architectures", "[amd64, arm64]"),
            (
                CONTROLLER,
                TERMS,
                "[{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]}]",
            ),
            (
                CONTROLLER,
                "/spec/affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/0/weight",
                "100",
            ),
            (
                AGENT,
                TERMS,
                "[{matchExpressions: [{key: disk, operator: Exists}, {key: kubernetes.io/arch, operator: In, \
                 values: [amd64, arm64]}]}, {matchFields: [{key: metadata.name, operator: In, values: [a]}], \
                 matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]}]",
            ),
        ],
    );
    check(
        "image: {architectures: [arm64]}\n\
         controller: {affinity: {podAntiAffinity: {}, nodeAffinity: \
         {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, preference: {}}]}}}",
        &[
            (CONTROLLER, "/spec/affinity/podAntiAffinity", "{}"),
            (
                CONTROLLER,
                "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/0/weight",
                "7",
            ),
            (
                CONTROLLER,
                TERMS,
                "[{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]}]",
            ),
        ],
    );
}

#[test]
fn storage_alone_has_no_webhook_on_users_pods_and_refuses_reservations() {
    check(
        "reservations: {enabled: false}",
        &[
            (SETTINGS, "/reservationsEnabled", "false"),
            (MUTATING, "/webhooks/0/rules/0/resources", "[persistentvolumeclaims]"),
            (MUTATING, "/webhooks/0/rules/1", "null"),
            (MUTATING, "/webhooks/1", "null"),
            // The command finds Berth's namespace here.
            (VALIDATING, "/webhooks/0/clientConfig/service/namespace", "berth-system"),
            (VALIDATING, "/webhooks/0/rules/0/resources", "[persistentvolumeclaims]"),
            (VALIDATING, "/webhooks/0/rules/1/apiGroups", "[berth.dev]"),
            (VALIDATING, "/webhooks/0/rules/2", "null"),
            (VALIDATING, "/webhooks/1/name", "drain-lock.berth.dev"),
            (VALIDATING, "/webhooks/2", "null"),
            (
                STORAGE_ONLY,
                "/spec/matchConstraints/resourceRules/0/operations",
                "[CREATE]",
            ),
            (
                STORAGE_ONLY,
                "/spec/matchConstraints/resourceRules/0/resources",
                "[reservations]",
            ),
            (
                "ValidatingAdmissionPolicyBinding/berth-storage-only",
                "/spec/validationActions",
                "[Deny]",
            ),
        ],
    );
}

#[test]
fn only_the_webhooks_for_sources_and_drain_locks_fail_closed() {
    let all = tree(render("helm", ""));
    for configuration in [MUTATING, VALIDATING] {
        for hook in items(&at(&all, configuration, "/webhooks")) {
            let is_for_sources = hook["name"] == "source.berth.dev";
            let is_for_locks = hook["name"] == "drain-lock.berth.dev";
            let only = &hook["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"];
            assert_eq!(only == "berth-system", is_for_locks, "{hook}");
            let policy = if is_for_sources || is_for_locks {
                "Fail"
            } else {
                "Ignore"
            };
            assert_eq!(hook["failurePolicy"], policy, "{hook}");
            assert_eq!(hook["namespaceSelector"].is_null(), is_for_sources, "{hook}");
        }
    }
}

#[test]
fn the_path_of_the_guard_is_left_to_the_controller() {
    check(
        "",
        &[
            (VALIDATING, "/webhooks/0/name", "guard.berth.dev"),
            (VALIDATING, "/webhooks/0/clientConfig/service/path", "null"),
            (VALIDATING, "/webhooks/1/clientConfig/service/path", "/preemption"),
        ],
    );
}

#[test]
fn metrics_need_a_token_which_the_pod_monitor_has() {
    check(
        "metrics: {podMonitor: true}",
        &[
            (SETTINGS, "/authenticateMetrics", "true"),
            (CONTROLLER, "/spec/containers/0/readinessProbe/httpGet/scheme", "HTTPS"),
            (AGENT, "/spec/containers/0/livenessProbe/httpGet/scheme", "HTTPS"),
            (
                "PodMonitor/berth",
                "/spec/podMetricsEndpoints",
                "[{port: metrics, honorLabels: true, scheme: https, tlsConfig: {insecureSkipVerify: true}, \
                 authorization: {credentials: {name: berth-metrics, key: token}}}]",
            ),
            (
                "Secret/berth-metrics",
                "/metadata/annotations",
                "{kubernetes.io/service-account.name: berth-metrics}",
            ),
            ("ServiceAccount/berth-metrics", "/metadata/namespace", "berth-system"),
            (
                "ClusterRoleBinding/berth-metrics",
                "/roleRef/name",
                "berth-metrics-reader",
            ),
            (
                "ClusterRole/berth-metrics-reader",
                "/rules",
                "[{nonResourceURLs: [/metrics], verbs: [get]}]",
            ),
        ],
    );
    check("", &[("Secret/berth-metrics", "", "null")]);
}

#[test]
fn metrics_can_be_served_to_anyone_over_http() {
    check(
        "metrics: {podMonitor: true, authenticate: false}",
        &[
            (SETTINGS, "/authenticateMetrics", "false"),
            (CONTROLLER, "/spec/containers/0/readinessProbe/httpGet/scheme", "HTTP"),
            (AGENT, "/spec/containers/0/livenessProbe/httpGet/scheme", "HTTP"),
            (
                "PodMonitor/berth",
                "/spec/podMetricsEndpoints",
                "[{port: metrics, honorLabels: true}]",
            ),
            ("Secret/berth-metrics", "", "null"),
        ],
    );
}

#[test]
fn hard_limits_can_be_turned_off() {
    check("volumes: {hardLimits: false}", &[(SETTINGS, "/hardLimits", "false")]);
}

#[test]
fn tenants_see_the_classes_and_their_room_unless_that_is_turned_off() {
    let (classes, room) = ("ClusterRoleBinding/berth-classes", "RoleBinding/berth-classes");
    check(
        "",
        &[
            (classes, "/subjects/0/name", "system:authenticated"),
            (room, "/subjects/0/name", "system:authenticated"),
            ("ClusterRole/berth-classes", "/rules/0/resources", "[storageclasses]"),
            ("Role/berth-classes", "/rules/0/resources", "[csistoragecapacities]"),
        ],
    );
    check(
        "volumes: {tenantsSeeClasses: false}",
        &[(classes, "", "null"), (room, "", "null")],
    );
}

#[test]
fn what_autoscalers_see_can_be_turned_off() {
    check(
        "capacityTracking: false\nautoscalers: {protectNodes: false}",
        &[
            (SETTINGS, "/capacityTracking", "false"),
            (SETTINGS, "/protectNodes", "false"),
            ("CSIDriver/csi.berth.dev", "/spec/storageCapacity", "false"),
        ],
    );
}

#[test]
fn values_that_could_not_work_are_refused_by_name() {
    for (values, cause) in [
        ("webhook: {port: 443}", "port"),
        ("webhook: {port: 8080}", "must differ"),
        (
            "webhook: {port: 10250}\ncontroller: {hostNetwork: true}",
            "kubelet's port",
        ),
        ("image: {architectures: [x86_64]}", "architectures"),
        (
            "commonLabels: {app.kubernetes.io/name: mine}",
            "commonLabels: Berth finds",
        ),
        (
            "holders: {podAnnotations: {berth.dev/holder: a}}",
            "holders.podAnnotations",
        ),
        ("holders: {runAsUser: 0}", "runAsUser"),
        ("agent: {securityContext: {privileged: false}}", "must stay privileged"),
        ("agent: {securityContext: {runAsUser: 1}}", "must stay privileged"),
        ("agent: {securityContext: {runAsNonRoot: true}}", "must stay privileged"),
        (
            "agent: {podSecurityContext: {runAsNonRoot: true}}",
            "must run as user 0",
        ),
        ("agent: {hostNetwork: true}", "hostNetwork"),
        ("agent: {affinity: {nodeaffinity: {}}}", "nodeaffinity"),
        ("controller: {podSecurityContext: {runAsuser: 1}}", "runAsuser"),
    ] {
        HELMS
            .into_iter()
            .for_each(|helm| rendering(helm, values).refused(cause));
    }
}

#[test]
fn gke_reaches_the_webhook_and_runs_programs_from_volumes() {
    check(
        &platform("gke"),
        &[
            (
                CONTROLLER,
                "/spec/containers/0/ports/1",
                "{name: webhook, containerPort: 10250, protocol: TCP}",
            ),
            ("Service/berth-webhook", "/spec/ports/0/targetPort", "webhook"),
            (SETTINGS, "/webhookPort", "10250"),
            (SETTINGS, "/allowExec", "true"),
            (QUOTA, "/metadata/namespace", "berth-system"),
        ],
    );
}

#[test]
fn aks_is_kept_from_editing_either_webhook_configuration() {
    check(
        &platform("aks"),
        &[
            (
                MUTATING,
                "/metadata/annotations",
                "{admissions.enforcer/disabled: 'true'}",
            ),
            (
                VALIDATING,
                "/metadata/annotations",
                "{admissions.enforcer/disabled: 'true'}",
            ),
        ],
    );
}

#[test]
fn eks_puts_only_the_controller_on_the_host_network_and_frees_its_ports_in_an_upgrade() {
    check(
        &platform("eks"),
        &[
            (CONTROLLER, "/spec/hostNetwork", "true"),
            (CONTROLLER, "/spec/dnsPolicy", "ClusterFirstWithHostNet"),
            (CONTROLLER, "/spec/containers/0/ports/0/containerPort", "9844"),
            (CONTROLLER, "/spec/containers/0/ports/1/containerPort", "9843"),
            (
                DEPLOYMENT,
                "/spec/strategy/rollingUpdate",
                "{maxSurge: 0, maxUnavailable: 1}",
            ),
            (SETTINGS, "/controllerMetricsPort", "9844"),
            (AGENT, "/spec/hostNetwork", "null"),
            (AGENT, "/spec/containers/0/ports/0/containerPort", "8080"),
        ],
    );
}

#[test]
fn openshift_chooses_the_users_and_lets_only_agents_be_privileged() {
    check(
        &platform("openshift"),
        &[
            (
                CONTROLLER,
                "/spec/securityContext",
                "{runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}",
            ),
            (SETTINGS, "/holderUser", "null"),
            (
                "Role/berth-agent-scc",
                "/rules",
                "[{apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: \
                 [privileged], verbs: [use]}]",
            ),
            (
                "RoleBinding/berth-agent-scc",
                "/subjects",
                "[{kind: ServiceAccount, name: berth-agent, namespace: berth-system}]",
            ),
            ("Role/berth-controller-scc", "", "null"),
        ],
    );
    check(
        "openshift: true\ncontroller: {hostNetwork: true}",
        &[(
            "Role/berth-controller-scc",
            "/rules/0/resourceNames",
            "[hostnetwork-v2]",
        )],
    );
}

#[test]
fn openshift_is_detected_unless_the_value_says_otherwise() {
    for helm in HELMS {
        let there = |values: &str| {
            rendering(helm, values)
                .words("--api-versions security.openshift.io/v1")
                .ok()
        };
        assert!(there("") == rendering(helm, "openshift: true").ok());
        assert!(there("openshift: false") == rendering(helm, "").ok());
        // An absent key would stand for the usual user.
        assert_eq!(
            tree(documents(&there("")))[SETTINGS].get("holderUser"),
            Some(&Value::Null)
        );
    }
}

#[test]
fn talos_stores_data_on_a_user_volume() {
    check(
        &platform("talos"),
        &[(SETTINGS, "/stores", "[{path: /var/mnt/berth, requireMount: true}]")],
    );
}

#[test]
fn every_way_to_install_lets_the_namespace_run_privileged_pods() {
    let key = "pod-security.kubernetes.io/enforce";
    for file in ["deploy/berth.yaml", "gitops/flux/berth.yaml"] {
        let namespace = documents(&read(file)).remove(0);
        assert_eq!(name_of(&namespace), "berth-system");
        assert_eq!(namespace["metadata"]["labels"][key], "privileged");
    }
    let argo = documents(&read("gitops/argocd/application.yaml")).remove(0);
    assert_eq!(
        argo["spec"]["syncPolicy"]["managedNamespaceMetadata"]["labels"][key],
        "privileged"
    );
    assert_says(
        &read("docs/install.md"),
        &format!("kubectl label namespace berth-system {key}=privileged"),
    );
}

#[test]
fn the_agent_has_each_kubelets_directory_under_its_own_path() {
    for (name, directory) in [
        ("k3s", "/var/lib/kubelet"),
        ("k0s", "/var/lib/k0s/kubelet"),
        ("microk8s", "/var/snap/microk8s/common/var/lib/kubelet"),
    ] {
        check(
            &platform(name),
            &[
                (SETTINGS, "/kubeletDir", directory),
                (AGENT, "/spec/volumes/2/hostPath/path", directory),
                (AGENT, "/spec/containers/0/volumeMounts/2/mountPath", directory),
            ],
        );
    }
}

#[test]
fn the_manual_links_every_platforms_file() {
    let page = read("docs/platforms.md");
    for entry in std::fs::read_dir(repo("charts/berth/platforms")).unwrap() {
        let file = entry.unwrap().file_name();
        assert_says(&page, &format!("(../charts/berth/platforms/{})", file.display()));
    }
}
