//! The part of `berth doctor` that names what a platform's own rules do to an installation.

use crate::api::names;
use crate::cache::object::{condition, items, nonempty, text, time};
use crate::cache::{By, Cache, Kind, Pod};
use crate::cli::cluster::connection::Connection;
use crate::domain::store;
use crate::runtime::Scope;
use crate::types::some_of;
use serde_json::Value;
use std::collections::BTreeSet;

/// In a large cluster, the rest are likely to have the same trouble.
const MOST_PODS: usize = 10;
const WHERE_AGENTS_RUN: &str =
    "check the chart's image.architectures, and the agent's nodeSelector, affinity and tolerations";

/// What Kubernetes says of a pod that cannot be made or started, and what to do about it.
const REFUSALS: [(&str, &str); 5] = [
    (
        "insufficient quota to match these scopes",
        "the system priority classes need a ResourceQuota here, as on GKE; set the chart's priorityClassQuota",
    ),
    (
        "violates PodSecurity",
        "Pod Security refuses its pods, as on Talos; label Berth's namespace pod-security.kubernetes.io/enforce=privileged",
    ),
    (
        "security context constraint",
        "OpenShift refuses its pods; set the chart's value openshift",
    ),
    (
        "hostPath type check failed",
        "a node has no such kubelet directory, as on k0s and MicroK8s; set the chart's kubeletDir",
    ),
    (
        "didn't have free ports",
        "with controller.hostNetwork each replica needs a node with both its ports free",
    ),
];

/// Why some of Berth's pods are missing or not Ready. Events outlast their causes, so only those of what is still in
/// trouble count.
pub async fn causes(connection: &Connection, cache: &Cache, controller: &Value, agents: &Value) -> BTreeSet<String> {
    let home = &cache.settings.namespace;
    let list = async |scope: Scope| connection.objects(&scope).await.unwrap_or_default();
    let mut events = list(Scope::within(Kind::Event, home).with_fields("type=Warning")).await;
    events.sort_by_key(|event| time(&event["lastTimestamp"]).or(time(&event["eventTime"])));
    let warnings_of = |object: &Value| -> Vec<String> {
        let is_about_it = |event: &&Value| event["involvedObject"]["uid"] == object["metadata"]["uid"];
        let own = events.iter().filter(is_about_it);
        own.map(|event| text(&event["message"])).collect()
    };

    let mut causes: BTreeSet<String> = foreign_architectures(cache).into_iter().collect();
    let refusal = nonempty(&condition(controller, "ReplicaFailure")["message"]);
    causes.extend(explain(controller, refusal.as_slice()));
    let count = |field: &str| agents["status"][field].as_u64();
    if count("desiredNumberScheduled") == Some(0) {
        causes.insert(format!("no node may run an agent; {WHERE_AGENTS_RUN}"));
    } else if count("currentNumberScheduled") < count("desiredNumberScheduled") {
        causes.extend(explain(agents, warnings_of(agents).pop().as_slice()));
    }
    let selector = format!("{} in (agent,controller)", names::COMPONENT);
    let pods = list(Scope::within(Kind::Pod, home).labelled(&selector)).await;
    let unready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] != "True");
    // What such a pod last said is not why it is down.
    let has_lost_node = |pod: &&Value| {
        cache
            .nodes
            .get(text(&pod["spec"]["nodeName"]))
            .is_some_and(|it| !it.ready)
    };
    for pod in unready.filter(|pod| !has_lost_node(pod)).take(MOST_PODS) {
        let ending = &pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["message"];
        let mut said = warnings_of(pod);
        said.extend(text(ending).lines().last().map(|line| line.trim().to_owned()));
        causes.extend(explain(pod, &said));
    }
    causes
}

/// The cause, if it is a known one, or else the last thing that was said of the object.
fn explain(object: &Value, said: &[String]) -> Option<String> {
    let is_told = |words: &str| said.iter().any(|message| message.contains(words));
    match REFUSALS.into_iter().find(|(words, _)| is_told(words)) {
        Some((_, cause)) => Some(cause.to_owned()),
        None => Some(format!("{}: {}", text(&object["metadata"]["name"]), said.last()?)),
    }
}

/// The nodes that have a store and no agent, or data and an annotation that lets autoscalers remove them.
pub fn neglected_nodes(cache: &Cache) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    for store in cache.stores.all().filter(|store| !store.spec.forgotten) {
        let name = &store.status.node;
        let Some(node) = cache.nodes.get(name) else { continue };
        if store.status.agent_down && !cache.pods.by(By::Node, name).any(Pod::is_agent) {
            warnings.insert(format!("node {name} has a store and no agent; {WHERE_AGENTS_RUN}"));
        }
        for key in names::AUTOSCALER_MARKS {
            let is_overruled = node.meta.annotation(key).is_some_and(|value| value != "true");
            if is_overruled && store::may_have_data(cache, store) {
                warnings.insert(format!(
                    "an autoscaler may remove node {name} with its data; to prevent that, remove its annotation {key}"
                ));
            }
        }
    }
    warnings
}

fn foreign_architectures(cache: &Cache) -> Option<String> {
    let architecture = |pod: &Pod| cache.nodes.get(pod.node.as_ref()?)?.meta.label(names::ARCHITECTURE);
    let of_agents = |are_ready: bool| -> BTreeSet<&str> {
        let agents = cache.pods.all().filter(|pod| pod.is_agent());
        agents
            .filter(|pod| pod.is_ready == are_ready)
            .filter_map(architecture)
            .collect()
    };
    let (working, failing) = (of_agents(true), of_agents(false));
    let foreign = some_of(failing.difference(&working));
    (!working.is_empty() && !foreign.is_empty()).then(|| {
        format!(
            "no agent runs on {foreign}; if the image is only for {}, set the chart's image.architectures",
            some_of(&working)
        )
    })
}

/// AKS edits webhook configurations, which fails the next upgrade with Helm 4.
pub fn foreign_edit(configuration: &Value) -> Option<String> {
    let mut managers = items(&configuration["metadata"]["managedFields"]).iter();
    managers.any(|entry| entry["manager"] == "admissionsenforcer").then(|| {
        "AKS has edited the webhooks' namespaceSelector; upgrade once with `--force-conflicts`, which also tells it not to".into()
    })
}

pub fn why_unreachable(controller: &Value) -> String {
    let ports = items(&controller["spec"]["template"]["spec"]["containers"][0]["ports"]);
    let port = ports
        .iter()
        .find(|port| port["name"] == "webhook")
        .map_or(&Value::Null, |port| &port["containerPort"]);
    format!(
        "the API server does not reach them, so no room is guarded; it must reach the controller's port {port}. A private GKE \
         cluster needs the chart's webhook.port: 10250, and an API server with no route to pods controller.hostNetwork"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use serde_json::json;

    #[test]
    fn an_architecture_is_blamed_only_if_its_agents_all_fail_and_anothers_work() {
        for (agents, expected) in [
            (
                &[("amd64", "True"), ("arm64", "False")][..],
                Some("no agent runs on arm64"),
            ),
            (&[("amd64", "True"), ("arm64", "False"), ("arm64", "True")], None),
            (&[("amd64", "False"), ("arm64", "False")], None),
        ] {
            let mut cache = Cache::new(Settings::default());
            for (number, (architecture, ready)) in agents.iter().enumerate() {
                let name = format!("n{number}");
                let node = json!({"metadata": {"name": name, "labels": {names::ARCHITECTURE: architecture}}});
                let metadata =
                    json!({"namespace": "berth-system", "name": name, "labels": {names::COMPONENT: "agent"}});
                let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
                let pod = json!({"metadata": metadata, "spec": {"nodeName": name}, "status": status});
                cache.table_mut(Kind::Node).put(&node).unwrap();
                cache.table_mut(Kind::Pod).put(&pod).unwrap();
            }
            let cause = foreign_architectures(&cache);
            assert_eq!(
                cause.as_ref().and_then(|it| it.split(';').next()),
                expected,
                "{agents:?}"
            );
        }
    }
}
