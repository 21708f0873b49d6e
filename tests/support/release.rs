//! Berth's own installation: the Helm release and its pods.

use super::Scenario;
use super::cluster;
use super::json::{is_ready, items, name_of, node_of, text};
use super::namespace::Namespace;
use super::objects::{Manifest, TIER, object, pod, resource_quota};
use super::run::Run;
use super::wait::{Check, eventually, require, within};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

pub const NAMESPACE: &str = "berth-system";
pub const ORPHANS_KEEP_FOR: u64 = 8;

/// Whether the release may differ from what `values` describes.
static ALTERED: AtomicBool = AtomicBool::new(true);

pub fn system() -> Namespace {
    Namespace {
        name: NAMESPACE.to_owned(),
    }
}

pub fn values() -> Value {
    json!({
        "usageInterval": "2s",
        "backups": {"image": "berth.test/restic:1"},
        "orphans": {"keepFor": format!("{ORPHANS_KEEP_FOR}s")},
        "reservations": {"standDownAfter": "10s"},
        // The test cluster's kubelets evict nothing for lack of disk, and the machine's own may be nearly full.
        "stores": [
            {"path": "/var/lib/berth", "keepFree": "0%"},
            {"path": "/mnt/small", "class": "small", "capacity": "256Mi", "requireMount": false, "keepFree": "0%"},
            {"path": "/mnt/bay", "class": "bay"},
        ],
    })
}

/// Runs `helm` or `helm3` on the release, which is then put back when the scenario ends.
pub fn helm(program: &str, words: &str) -> Run {
    ALTERED.store(true, Ordering::SeqCst);
    Run::new(program).words(words).arg("-n").arg(NAMESPACE)
}

pub fn installing(program: &str, overrides: Value) -> Run {
    helm(
        program,
        "upgrade --install berth charts/berth --create-namespace --take-ownership -f -",
    )
    .input(&values().with(overrides).to_string())
}

pub fn install(overrides: Value) {
    installing("helm", overrides).words("--force-conflicts").ok();
    wait_until_serving();
}

/// Makes sure that Berth runs with the usual values.
pub fn reset() {
    if ALTERED.load(Ordering::SeqCst) {
        for machine in cluster::MACHINES {
            fs::create_dir_all(cluster::path(machine, "/mnt/small")).unwrap();
        }
        install(json!({}));
        ALTERED.store(false, Ordering::SeqCst);
    } else {
        wait_until_serving();
    }
}

pub fn wait_until_serving() {
    let system = system();
    within(180, "Berth serves", || {
        for (workload, updated) in [
            ("deployment/berth-controller", "updatedReplicas"),
            ("daemonset/berth-agent", "updatedNumberScheduled"),
        ] {
            system.check(workload, |it| {
                it["status"]["observedGeneration"] == it["metadata"]["generation"] && it["status"][updated] == 2
            })?;
        }
        for component in ["controller", "agent"] {
            let both_ready =
                |list: &Value| items(&list["items"]).len() == 2 && items(&list["items"]).iter().all(is_ready);
            system.check(&pods_query(component), both_ready)?;
        }
        find_leader()?;
        system.check("stores", |list| {
            let usual =
                |store: &&Value| store["status"]["path"] != "/mnt/bay" && store["status"]["node"] != super::vm::NODE;
            let stores: Vec<&Value> = items(&list["items"]).iter().filter(usual).collect();
            stores.len() == 4 && stores.into_iter().all(is_ready)
        })?;
        webhook_answers()
    });
}

/// The webhook fails open, so only a refusal shows that it was asked.
pub fn webhook_answers() -> Check {
    let default = Namespace {
        name: "default".to_owned(),
    };
    let answer = default
        .send("create --dry-run=server", [pod("probe").label(TIER, "gold")])
        .printed();
    require(answer.contains("is not a tier"), &answer)
}

/// The pods of `controller`, `agent` or `holder`.
pub fn pods(component: &str) -> Vec<Value> {
    system().list(&pods_query(component))
}

pub fn pods_query(component: &str) -> String {
    format!("pods -l app.kubernetes.io/component={component}")
}

/// The holders of a namespace's Reservations.
pub fn holders(namespace: &Namespace) -> Vec<Value> {
    let prefix = format!("{}/", namespace.name);
    let mut all = pods("holder");
    all.retain(|holder| text(&holder["metadata"]["annotations"]["berth.dev/holder"]).starts_with(&prefix));
    all
}

/// Waits until a namespace has just one holder, on a node and of this size.
#[track_caller]
pub fn holder_of(namespace: &Namespace, resource: &str, amount: &str) -> Value {
    eventually(&format!("one holder requests {resource} {amount}"), || {
        let mut all = holders(namespace);
        let fits = |it: &Value| it["spec"]["containers"][0]["resources"]["requests"][resource] == amount;
        require(
            all.len() == 1 && fits(&all[0]) && !node_of(&all[0]).is_empty(),
            json!(all),
        )?;
        Ok(all.remove(0))
    })
}

#[track_caller]
pub fn agent(node: &str) -> Value {
    eventually(&format!("the agent on {node} is Ready"), || {
        let found = pods("agent")
            .into_iter()
            .find(|agent| node_of(agent) == node && is_ready(agent));
        found.ok_or_else(|| "no such pod".to_owned())
    })
}

fn find_leader() -> Check<Value> {
    let identity = text(&system().find("lease/berth-leader")?["spec"]["holderIdentity"]);
    let (name, address) = identity
        .split_once('_')
        .ok_or_else(|| format!("the Lease is held by {identity:?}"))?;
    system().check(&format!("pod/{name}"), |pod| {
        is_ready(pod) && pod["status"]["podIP"] == address
    })
}

#[track_caller]
pub fn leader() -> Value {
    eventually("a controller leads", find_leader)
}

/// The machine that the leader is not on. Losing it costs a test no failover.
pub fn follower_machine() -> u8 {
    cluster::other(cluster::machine(&node_of(&leader())))
}

/// Sends a signal to a pod's process through its node's containerd.
pub fn signal(pod: &Value, signal: &str) {
    try_signal(pod, signal).unwrap();
}

pub fn try_signal(pod: &Value, signal: &str) -> Check<String> {
    let container = container_of(pod);
    cluster::on(
        cluster::machine(&node_of(pod)),
        &format!("ctr -n k8s.io tasks kill -s {signal} {container}"),
    )
    .attempt()
}

fn container_of(pod: &Value) -> String {
    text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "")
}

/// The ID of a pod's process on its machine, for a script that must signal it at just the right moment.
pub fn pid(pod: &Value) -> String {
    let tasks = cluster::on(cluster::machine(&node_of(pod)), "ctr -n k8s.io tasks list").ok();
    let line = tasks.lines().find(|line| line.starts_with(&container_of(pod))).unwrap();
    line.split_whitespace().nth(1).unwrap().to_owned()
}

/// The kubelet starts it again.
pub fn kill(pod: &Value) {
    signal(pod, "SIGKILL");
}

/// Only the control plane has a route to the pods.
pub fn beside_the_api_server(program: &str) -> Run {
    Run::new("nsenter").arg("--net=/run/netns/berth-cp").arg(program)
}

/// Calls a pod of Berth's over TLS, and fails unless the answer is a success.
pub fn call(pod: &Value, port: u16, path: &str) -> Run {
    let url = format!("https://{}:{port}/{path}", text(&pod["status"]["podIP"]));
    beside_the_api_server("curl")
        .words("-sSk --fail-with-body --noproxy * --max-time 20")
        .arg(url)
}

/// A token that may read the metrics.
pub fn metrics_token() -> Check<String> {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "berth-metrics-reader"});
    let subject = json!({"kind": "ServiceAccount", "name": "scraper", "namespace": "default"});
    let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "scraper")
        .with(json!({"roleRef": role, "subjects": [subject]}));
    let default = Namespace {
        name: "default".to_owned(),
    };
    default
        .send("apply", [object("v1", "ServiceAccount", "scraper"), binding])
        .attempt()?;
    Ok(default
        .kubectl("create token scraper --duration 24h")
        .attempt()?
        .trim()
        .to_owned())
}

pub fn try_fetch(pod: &Value, page: &str) -> Check<String> {
    static TOKEN: Mutex<Option<String>> = Mutex::new(None);
    let known = TOKEN.lock().clone();
    let token = known.map_or_else(metrics_token, Ok)?;
    let answer = call(pod, 8080, page)
        .arg("-H")
        .arg(format!("Authorization: Bearer {token}"))
        .attempt();
    // Its account may have gone with a restore of etcd.
    let is_refused = answer.as_ref().is_err_and(|why| why.contains("needs a bearer token"));
    *TOKEN.lock() = (!is_refused).then_some(token);
    answer
}

pub fn metrics(pod: &Value) -> String {
    eventually("its metrics can be read", || try_fetch(pod, "metrics"))
}

/// Keeps Berth from making holders until the scenario ends.
pub fn forbid_holders(t: &Scenario) {
    system().apply([resource_quota("hold", json!({"pods": "0"}))]);
    t.afterwards(|| drop(system().kubectl("delete resourcequota hold --ignore-not-found").ok()));
    system().has("resourcequota/hold", "/status/hard/pods", "0");
}
