//! Pods. There are many, so those that have nothing to do with Berth keep little more than their requests.

use super::object::{Body, Object, Parsed, condition, items, labels, nonempty, text, time, typed};
use super::shared::Shared;
use super::{By, Meta, Name};
use crate::api::names;
use crate::types::{Labels, Resources, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelector, PodAffinityTerm, Toleration, TopologySpreadConstraint};
use serde_json::Value;
use std::sync::Arc;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub type Pod = Object<PodBody>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPhase {
    Pending,
    Running,
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReservationUse {
    Unreserved,
    /// It names a Reservation.
    Declared(Box<str>),
    /// It is in the reserved tier, and has this Reservation if one was chosen for it.
    Tier(Option<Box<str>>),
    /// It claims to hold this Reservation's room, which only counts in Berth's namespace.
    Holder(Name),
}

/// Where a pod or a Reservation may go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Constraints {
    pub selector: Labels,
    pub required: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    /// It also has rules about other pods, which only the scheduler can judge.
    pub minds_other_pods: bool,
    /// Those rules, but for its host ports.
    pub affinity: Vec<PodAffinityTerm>,
    pub anti_affinity: Vec<PodAffinityTerm>,
    pub spread: Vec<TopologySpreadConstraint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodBody {
    pub role: ReservationUse,
    pub phase: PodPhase,
    pub node: Option<String>,
    pub claims: Box<[String]>,
    /// It is known only of agents and of pods with claims. Readiness changes often, and no reconcile reads any other's.
    pub is_ready: bool,
    /// When it was bound, or last resized.
    pub arrived: Timestamp,
    /// Absent for a bound pod that has no Reservation, no claim and no anti-affinity.
    pub constraints: Option<Arc<Constraints>>,
    traits: Arc<Traits>,
}

impl std::ops::Deref for PodBody {
    type Target = Traits;
    fn deref(&self) -> &Traits {
        &self.traits
    }
}

/// What the running replicas of a workload mostly have in common, and then share.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Traits {
    pub nominated: Option<String>,
    /// As the scheduler counts them, with 1 of the node's `pods`.
    pub requests: Resources,
    pub priority: i64,
    pub priority_class: Option<String>,
    pub can_preempt: bool,
    /// It may borrow idle room.
    pub is_revocable: bool,
    pub grace_seconds: u32,
    /// The grace period that it was given when it was deleted.
    pub deletion_grace_seconds: Option<u32>,
    /// Those of its claims that are generic ephemeral volumes.
    pub ephemeral_claims: Box<[String]>,
    /// Those that it asks for read-only.
    pub read_only_claims: Box<[String]>,
    /// Velero is to write a backup's files into its volumes before it starts.
    pub awaits_files: bool,
    pub gates: Box<[String]>,
    pub host_ports: Box<[i64]>,
    /// Why the scheduler last turned it down.
    pub unschedulable: Option<String>,
    /// Why its containers do not start. It is known only of the pods that run restic.
    pub stuck: Option<Box<str>>,
}

impl Traits {
    fn of(json: &Value, meta: &Meta, role: &ReservationUse) -> Arc<Self> {
        static SHARED: Shared<Traits> = Shared::new();

        let (spec, scheduled) = (&json["spec"], condition(json, "PodScheduled"));
        let mut requests = requests(json);
        if matches!(role, ReservationUse::Tier(_)) && requests.compute().is_empty() {
            // A Reservation must hold something, and a pod that requests nothing should still return to its node.
            requests.set("cpu", 1);
        }
        SHARED.share(Self {
            nominated: nonempty(&json["status"]["nominatedNodeName"]),
            requests,
            priority: spec["priority"].as_i64().unwrap_or(0),
            priority_class: nonempty(&spec["priorityClassName"]),
            can_preempt: spec["preemptionPolicy"] != "Never",
            is_revocable: *role == ReservationUse::Unreserved && meta.label(names::TIER) == Some(names::REVOCABLE),
            grace_seconds: seconds(&spec["terminationGracePeriodSeconds"]).unwrap_or(30),
            deletion_grace_seconds: seconds(&json["metadata"]["deletionGracePeriodSeconds"]),
            read_only_claims: claims_of(&meta.name, spec, |it| it["persistentVolumeClaim"]["readOnly"] == true),
            ephemeral_claims: claims_of(&meta.name, spec, |it| it["ephemeral"].is_object()),
            awaits_files: items(&spec["initContainers"])
                .iter()
                .any(|it| it["name"] == "restore-wait"),
            host_ports: host_ports(spec),
            gates: items(&spec["schedulingGates"])
                .iter()
                .map(|gate| text(&gate["name"]))
                .collect(),
            stuck: meta.label(names::JOB).and_then(|_| why_stuck(&json["status"])),
            unschedulable: (scheduled["reason"] == "Unschedulable").then(|| text(&scheduled["message"])),
        })
    }
}

fn is_controller(meta: &Meta) -> bool {
    meta.label(names::APP) == Some("berth") && meta.label(names::COMPONENT) == Some("controller")
}

impl Body for PodBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        let spec = &json["spec"];
        if let Some(index) = meta.annotation(Pod::JOB_INDEX) {
            meta.labels = meta.labels.iter().chain([(Pod::JOB_INDEX, index)]).collect();
        }
        meta.keep_own_annotations();
        let (role, node) = (role(meta), nonempty(&spec["nodeName"]));
        let traits = Traits::of(json, meta, &role);
        let claims = claims_of(&meta.name, spec, |_| true);
        let is_stranger =
            role == ReservationUse::Unreserved && claims.is_empty() && !traits.is_revocable && !is_controller(meta);
        let is_watched = !claims.is_empty() || meta.label(names::COMPONENT) == Some("agent");
        let scheduled = condition(json, "PodScheduled");
        let resizes = items(&json["metadata"]["managedFields"])
            .iter()
            .filter(|entry| entry["subresource"] == "resize");
        let bound_at = time(&scheduled["lastTransitionTime"]).unwrap_or(meta.created);
        Ok(Self {
            phase: match json["status"]["phase"].as_str() {
                Some("Succeeded" | "Failed") => PodPhase::Finished,
                Some("Running" | "Unknown") => PodPhase::Running,
                _ => PodPhase::Pending,
            },
            claims,
            is_ready: is_watched && condition(json, "Ready")["status"] == "True",
            arrived: resizes
                .filter_map(|entry| time(&entry["time"]))
                .fold(bound_at, Timestamp::max),
            traits,
            constraints: if node.is_none() || !is_stranger || spec["affinity"]["podAntiAffinity"][REQUIRED].is_array() {
                Some(constraints(spec)?)
            } else {
                None
            },
            node,
            role,
        })
    }

    fn keys(this: &Pod) -> Vec<(By, Name)> {
        let name = &this.meta.name;
        let mut keys: Vec<(By, Name)> = this
            .claims
            .iter()
            .map(|claim| (By::Claim, name.sibling(claim)))
            .collect();
        if this.phase != PodPhase::Finished {
            keys.extend(this.meta.label(names::JOB).map(|job| (By::Job, name.sibling(job))));
            keys.extend(this.node.as_deref().map(|node| (By::Node, Name::of(node))));
            let nominated = this.nominated.as_deref().filter(|_| this.node.is_none());
            keys.extend(nominated.map(|node| (By::Nominated, Name::of(node))));
            keys.extend(this.reservation().map(|reservation| (By::Reservation, reservation)));
            let mut avoided = this.constraints.iter().flat_map(|wants| &wants.anti_affinity);
            if avoided.any(|term| term.namespaces.is_some() || term.namespace_selector.is_some()) {
                keys.push((By::Avoiding, Name::default()));
            }
            keys.extend(is_controller(&this.meta).then(|| (By::Controller, Name::default())));
            let is_plain = this.role == ReservationUse::Unreserved && !this.is_revocable;
            if is_plain && this.can_preempt && this.lacks_room() {
                keys.push((By::Preempting, Name::default()));
            }
        }
        keys
    }
}

fn role(meta: &Meta) -> ReservationUse {
    if let Some(reservation) = meta
        .annotation(names::HOLDER)
        .filter(|_| meta.label(names::HOLDER).is_some())
    {
        ReservationUse::Holder(Name::of(reservation))
    } else if let Some(reservation) = meta.label(names::RESERVATION).filter(|name| !name.is_empty()) {
        ReservationUse::Declared(reservation.into())
    } else if meta.label(names::TIER) != Some(names::RESERVED) {
        ReservationUse::Unreserved
    } else if Pod::is_interchangeable(meta) {
        ReservationUse::Tier(meta.annotation(names::SLOT).map(Into::into))
    } else {
        ReservationUse::Tier(Some(Pod::slot_name(&format!("Pod/{}", meta.name.name()), 0).into()))
    }
}

fn why_stuck(status: &Value) -> Option<Box<str>> {
    let all = items(&status["initContainerStatuses"])
        .iter()
        .chain(items(&status["containerStatuses"]));
    let mut causes = all.filter_map(|container| nonempty(&container["state"]["waiting"]["message"]));
    causes.next().map(Into::into)
}

fn seconds(json: &Value) -> Option<u32> {
    Some(json.as_u64()?.try_into().unwrap_or(u32::MAX))
}

/// The claims of those of a pod's volumes that are wanted.
fn claims_of(pod: &Name, spec: &Value, is_wanted: fn(&Value) -> bool) -> Box<[String]> {
    let volumes = items(&spec["volumes"]).iter().filter(|volume| is_wanted(volume));
    volumes.filter_map(|volume| claim_of(pod.name(), volume)).collect()
}

fn claim_of(pod: &str, volume: &Value) -> Option<String> {
    let ephemeral = volume["ephemeral"]
        .is_object()
        .then(|| format!("{pod}-{}", text(&volume["name"])));
    ephemeral.or_else(|| nonempty(&volume["persistentVolumeClaim"]["claimName"]))
}

fn host_ports(spec: &Value) -> Box<[i64]> {
    let ports = items(&spec["containers"])
        .iter()
        .flat_map(|container| items(&container["ports"]));
    ports.filter_map(|port| port["hostPort"].as_i64()).collect()
}

fn constraints(spec: &Value) -> Parsed<Arc<Constraints>> {
    static SHARED: Shared<Constraints> = Shared::new();

    let affinity = &spec["affinity"];
    let mut spread: Vec<TopologySpreadConstraint> = typed(&spec["topologySpreadConstraints"])?;
    spread.retain(|rule| rule.when_unsatisfiable == "DoNotSchedule");
    let constraints = Constraints {
        selector: labels(&spec["nodeSelector"]),
        required: typed(&affinity["nodeAffinity"][REQUIRED])?,
        tolerations: typed(&spec["tolerations"])?,
        minds_other_pods: ["podAffinity", "podAntiAffinity"]
            .iter()
            .any(|kind| !items(&affinity[kind][REQUIRED]).is_empty())
            || !spread.is_empty()
            || !host_ports(spec).is_empty(),
        affinity: typed(&affinity["podAffinity"][REQUIRED])?,
        anti_affinity: typed(&affinity["podAntiAffinity"][REQUIRED])?,
        spread,
    };
    let sources = ["affinity", "nodeSelector", "tolerations", "topologySpreadConstraints"].map(|field| &spec[field]);
    Ok(SHARED.share_read_from(sources, constraints))
}

/// Counts as the scheduler does: sidecars run beside everything after them, other init containers run one at a time,
/// pod-level requests replace the containers', and a resize counts at the larger of its two sizes until it is done.
fn requests(json: &Value) -> Resources {
    let (spec, status) = (&json["spec"], &json["status"]);
    let infeasible = condition(json, "PodResizePending")["reason"] == "Infeasible";
    // A container and the whole pod have the same fields for this.
    let while_resizing = |asked: Resources, status: &Value| {
        if !status["resources"].is_object() {
            return asked;
        }
        let has = Resources::lenient(&status["resources"]["requests"])
            .max(&Resources::lenient(&status["allocatedResources"]));
        if infeasible { has } else { has.max(&asked) }
    };
    let of = |container: &Value| {
        let mut statuses = items(&status["containerStatuses"])
            .iter()
            .chain(items(&status["initContainerStatuses"]));
        let own = statuses.find(|status| status["name"] == container["name"]);
        while_resizing(
            Resources::lenient(&container["resources"]["requests"]),
            own.unwrap_or(&Value::Null),
        )
    };
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in items(&spec["initContainers"]) {
        if container["restartPolicy"] == "Always" {
            running += &of(container);
        } else {
            peak = peak.max(&(&running + &of(container)));
        }
    }
    for container in items(&spec["containers"]) {
        running += &of(container);
    }
    let mut total = running.max(&peak);
    let of_pod = Resources::lenient(&spec["resources"]["requests"]);
    let counted = while_resizing(of_pod.clone(), status);
    for (name, _) in of_pod.iter() {
        total.set(name, counted.get(name));
    }
    (&total + &Resources::lenient(&spec["overhead"])).with("pods", 1)
}

impl Pod {
    pub const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
    pub const TEMPLATE_HASH: &str = "pod-template-hash";

    /// Whether its replacement will have another name, so that it is known by a slot and not by its own name.
    pub fn is_interchangeable(meta: &Meta) -> bool {
        let kinds = ["ReplicaSet", "ReplicationController", "Job", "DaemonSet"];
        meta.controller
            .as_ref()
            .is_some_and(|controller| kinds.contains(&controller.kind.as_str()))
    }

    /// The name of a Reservation of the reserved tier, for an instance such as `Deployment/web`.
    pub fn slot_name(instance: &str, slot: usize) -> String {
        let name = instance.split('/').nth(1).unwrap_or("");
        let stem: String = name.chars().take(48).map(|c| if c == '.' { '-' } else { c }).collect();
        format!("{stem}-{}", digest(&[instance, &slot.to_string()], 8))
    }

    /// The Reservation that it asks for. Whether it may use it is for `domain::membership` to say.
    pub fn reservation(&self) -> Option<Name> {
        match &self.role {
            ReservationUse::Declared(name) | ReservationUse::Tier(Some(name)) => Some(self.meta.name.sibling(name)),
            _ => None,
        }
    }

    /// Whether the scheduler has turned it down, and on some node for want of room.
    pub fn lacks_room(&self) -> bool {
        let is_about_room = |why: &String| why.contains("Insufficient") || why.contains("Too many pods");
        self.node.is_none() && self.unschedulable.as_ref().is_some_and(is_about_room)
    }

    pub fn is_agent(&self) -> bool {
        self.meta.label(names::COMPONENT) == Some("agent")
    }

    /// Whether it only mounts another driver's claims for a Move.
    pub fn is_reader(&self) -> bool {
        self.meta.label(names::COMPONENT) == Some(names::READER)
            && self.meta.controller.as_ref().is_some_and(|owner| owner.kind == "Move")
    }

    pub fn is_gated(&self) -> bool {
        self.gates.iter().any(|gate| gate == names::GATE)
    }

    /// Neither finished nor on its way out.
    pub fn is_active(&self) -> bool {
        self.phase != PodPhase::Finished && self.meta.deleted.is_none()
    }

    pub fn pinned_at(&self) -> Option<Timestamp> {
        self.meta.annotation(names::PINNED_AT)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn cpu(spec: Value, status: Value) -> i64 {
        requests(&json!({"spec": spec, "status": status})).get("cpu")
    }

    fn container(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let mut sidecar = container("s", "100m");
        sidecar["restartPolicy"] = json!("Always");
        let spec = |init: [&Value; 2]| json!({"initContainers": init, "containers": [container("a", "200m")], "overhead": {"cpu": "5m"}});
        assert_eq!(cpu(spec([&sidecar, &container("i", "1")]), json!({})), 1105);
        assert_eq!(cpu(spec([&container("i", "1"), &sidecar]), json!({})), 1005);
        assert_eq!(cpu(spec([&container("i", "50m"), &sidecar]), json!({})), 305);
    }

    #[test]
    fn pod_level_requests_replace_those_of_containers() {
        assert_eq!(
            cpu(
                json!({"resources": {"requests": {"cpu": "2"}}, "containers": [container("a", "1")]}),
                json!({})
            ),
            2000
        );
    }

    #[test]
    fn a_resize_counts_at_its_larger_size_unless_it_is_infeasible() {
        let status = json!({"containerStatuses": [container("a", "1")]});
        assert_eq!(
            cpu(json!({"containers": [container("a", "500m")]}), status.clone()),
            1000
        );
        assert_eq!(cpu(json!({"containers": [container("a", "2")]}), status.clone()), 2000);
        let mut infeasible = status;
        infeasible["conditions"] = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        assert_eq!(cpu(json!({"containers": [container("a", "99")]}), infeasible), 1000);
    }
}
