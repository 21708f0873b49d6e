//! Kubernetes' own kinds, but for pods, claims and PVs.

use super::object::{Body, Object, Parsed, condition, items, labels, nonempty, texts, typed};
use super::{By, Meta, Name};
use crate::api::{AgentReport, names};
use crate::types::{Bytes, Labels, Resources};
use k8s_openapi::api::core::v1::{ScopedResourceSelectorRequirement, Taint, TopologySelectorTerm};
use serde_json::Value;

pub type Node = Object<NodeBody>;
pub type Class = Object<ClassBody>;
pub type Quota = Object<QuotaBody>;

/// A kind of which only the identity matters.
#[derive(Clone, Debug, PartialEq)]
pub struct Bare;

impl Body for Bare {
    fn parse(_: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        Ok(Self)
    }
}

/// A kind of which there are few enough to keep whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Whole(pub Value);

impl Body for Whole {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self(json.clone()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeBody {
    pub ready: bool,
    /// When it stopped being Ready.
    pub down_since: Option<jiff::Timestamp>,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Stays the same when a machine takes a new name. Absent if the kubelet does not know it.
    pub machine: Option<String>,
}

impl Body for NodeBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = meta
            .annotations
            .only(|key| key == names::MARKS || names::AUTOSCALER_MARKS.contains(&key));
        let info = &json["status"]["nodeInfo"];
        let ready = condition(json, "Ready");
        let is_ready = ready["status"] == "True";
        Ok(Self {
            ready: is_ready,
            down_since: if is_ready {
                None
            } else {
                super::object::time(&ready["lastTransitionTime"])
            },
            cordoned: json["spec"]["unschedulable"] == true,
            taints: typed(&json["spec"]["taints"])?,
            allocatable: Resources::lenient(&json["status"]["allocatable"]),
            machine: nonempty(&info["machineID"])
                .zip(nonempty(&info["systemUUID"]))
                .map(|(id, uuid)| id + &uuid),
        })
    }

    fn keys(this: &Node) -> Vec<(By, Name)> {
        let pairs = this.meta.labels.iter().map(|(key, value)| format!("{key}={value}"));
        // The empty key lists every node.
        pairs
            .chain([String::new()])
            .map(|pair| (By::Label, Name::of(&pair)))
            .collect()
    }
}

impl NodeBody {
    pub fn is_out_of_service(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == names::OUT_OF_SERVICE)
    }

    pub fn is_being_drained(&self) -> bool {
        let is_of_a_drain = |taint: &Taint| names::DRAIN_TAINTS.contains(&taint.key.as_str());
        self.cordoned || self.taints.iter().any(is_of_a_drain)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassBody {
    pub ours: bool,
    pub parameters: Labels,
    pub retain: bool,
    pub immediate: bool,
    pub mount_options: Vec<String>,
    pub topologies: Vec<TopologySelectorTerm>,
}

impl Body for ClassBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self {
            ours: json["provisioner"] == names::DRIVER,
            parameters: labels(&json["parameters"]),
            retain: json["reclaimPolicy"] == "Retain",
            immediate: json["volumeBindingMode"] != "WaitForFirstConsumer",
            mount_options: texts(&json["mountOptions"]),
            topologies: typed(&json["allowedTopologies"])?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttributesClassBody {
    pub ours: bool,
    pub parameters: Labels,
}

impl Body for AttributesClassBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self {
            ours: json["driverName"] == names::DRIVER,
            parameters: labels(&json["parameters"]),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityBody {
    pub room: Bytes,
}

impl Body for CapacityBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self {
            room: typed(&json["capacity"])?,
        })
    }

    fn keys(this: &Object<Self>) -> Vec<(By, Name)> {
        let store = this.meta.label(names::STORE);
        Vec::from_iter(store.map(|store| (By::Store, Name::of(store))))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaBody {
    /// Includes limits of zero, which `Resources` would drop.
    pub hard: Vec<(String, i64)>,
    pub has_plain_scopes: bool,
    pub scopes: Vec<ScopedResourceSelectorRequirement>,
}

impl Body for QuotaBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        let spec = &json["spec"];
        let hard = spec["hard"].as_object().into_iter().flatten();
        Ok(Self {
            hard: hard
                .map(|(key, value)| (key.clone(), Resources::amount(key, value).unwrap_or(i64::MAX)))
                .collect(),
            has_plain_scopes: !items(&spec["scopes"]).is_empty(),
            scopes: typed(&spec["scopeSelector"]["matchExpressions"])?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PriorityClassBody {
    pub value: i64,
    pub preempts: bool,
}

impl Body for PriorityClassBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        Ok(Self {
            value: json["value"].as_i64().unwrap_or(0),
            preempts: json["preemptionPolicy"] != "Never",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSetBody {
    /// How many nodes should have its pod, once Kubernetes has counted them.
    pub desired: Option<u64>,
}

impl Body for DaemonSetBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        let status = &json["status"];
        Ok(Self {
            desired: status["desiredNumberScheduled"]
                .as_u64()
                .filter(|_| status["observedGeneration"].is_number()),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseBody {
    pub holder: Option<String>,
    pub report: Option<AgentReport>,
}

impl Body for LeaseBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        let report = meta
            .annotation(names::REPORT)
            .filter(|_| reporter(&meta.name).is_some());
        let report = report.and_then(|report| serde_json::from_str(report).ok());
        meta.annotations = meta.annotations.only(|key| key != names::REPORT);
        Ok(Self {
            holder: nonempty(&json["spec"]["holderIdentity"]),
            report,
        })
    }

    fn keys(this: &Object<Self>) -> Vec<(By, Name)> {
        this.report
            .iter()
            .flat_map(|report| &report.stores)
            .map(|store| (By::Store, Name::of(store.id.as_str())))
            .collect()
    }
}

/// The node whose agent may write a Lease of this name.
pub fn reporter(lease: &Name) -> Option<&str> {
    lease.name().strip_prefix(names::AGENT_LEASE_PREFIX)
}
