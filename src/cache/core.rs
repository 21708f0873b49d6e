//! Kubernetes' own kinds, but for pods.

use super::object::{
    Body, Object, Parsed, condition, items, labels, name_in, nonempty, shared_texts, text, texts, typed,
};
use super::shared::Shared;
use super::{By, Meta, Name};
use crate::api::{AgentReport, CopyOf, names};
use crate::types::{Bytes, Handle, Labels, Resources, VolumeId};
use k8s_openapi::api::core::v1::{NodeSelector, ScopedResourceSelectorRequirement, Taint, TopologySelectorTerm};
use serde_json::Value;
use std::sync::Arc;

pub type Node = Object<NodeBody>;
pub type Pvc = Object<PvcBody>;
pub type CorePv = Object<CorePvBody>;
pub type Class = Object<ClassBody>;
pub type Quota = Object<QuotaBody>;

fn bytes(json: &Value) -> Bytes {
    Resources::lenient(json).storage()
}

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
        let is_an_autoscalers = |taint: &Taint| names::DRAIN_TAINTS.contains(&taint.key.as_str());
        self.cordoned || self.taints.iter().any(is_an_autoscalers)
    }
}

/// Something of the same namespace.
#[derive(Clone, Debug, PartialEq)]
pub enum DataSource {
    Claim(String),
    /// A Berth Snapshot, and which of its volumes if it has several.
    Snapshot(String, Option<String>),
    VolumeSnapshot(String),
}

impl std::fmt::Display for DataSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self {
            Self::Claim(_) => "PersistentVolumeClaim",
            Self::Snapshot(..) => "Snapshot",
            Self::VolumeSnapshot(_) => "VolumeSnapshot",
        };
        write!(f, "{kind}/{}", self.name())
    }
}

impl DataSource {
    pub fn of_copy(copy_of: &CopyOf) -> Option<Self> {
        let volume = (!copy_of.volume.is_empty()).then(|| copy_of.volume.clone());
        if copy_of.snapshot.is_empty() {
            volume.map(Self::Claim)
        } else {
            Some(Self::Snapshot(copy_of.snapshot.clone(), volume))
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Claim(name) | Self::Snapshot(name, _) | Self::VolumeSnapshot(name) => name,
        }
    }

    fn parse(json: &Value, claim: &Meta) -> Option<Self> {
        let name = nonempty(&json["name"])?;
        if nonempty(&json["namespace"]).is_some_and(|other| other != claim.name.namespace()) {
            return None;
        }
        match (json["apiGroup"].as_str().unwrap_or(""), json["kind"].as_str()?) {
            ("", "PersistentVolumeClaim") => Some(Self::Claim(name)),
            ("berth.dev", "Snapshot") => {
                let volume = claim
                    .annotation(names::SOURCE_VOLUME)
                    .map(str::trim)
                    .filter(|it| !it.is_empty());
                Some(Self::Snapshot(name, volume.map(str::to_owned)))
            }
            ("snapshot.storage.k8s.io", "VolumeSnapshot") => Some(Self::VolumeSnapshot(name)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PvcBody {
    pub class: String,
    pub size: Bytes,
    pub capacity: Bytes,
    pub access_modes: Arc<[String]>,
    pub block: bool,
    pub volume_name: Option<String>,
    pub bound: bool,
    /// Kubernetes has seen that its PV is gone.
    pub lost: bool,
    /// The UID of the PersistentVolume that Berth made it for, or that has taken it from a backup tool.
    pub made_for: Option<String>,
    /// The labels that its selector asks of a PV.
    pub selects: Labels,
    /// What it is to start as a copy of.
    pub source: Option<DataSource>,
    /// The kind of its source, if a volume populator is to fill it.
    pub populator: Option<String>,
    /// A field that is set, and that Berth cannot serve.
    pub unsupported: Option<&'static str>,
    /// Present if it names a VolumeAttributesClass, or did.
    pub attributes: Option<Box<ClaimAttributes>>,
    /// All that it takes to make it again. It is kept only for a claim that is switching.
    pub manifest: Option<Box<Value>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimAttributes {
    pub wanted: Option<String>,
    pub current: Option<String>,
    /// Its `modifyVolumeStatus`.
    pub change: Value,
}

fn manifest(json: &Value) -> Box<Value> {
    let kept = [
        "name",
        "namespace",
        "uid",
        "labels",
        "annotations",
        "ownerReferences",
        "managedFields",
    ];
    let mut metadata = json["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| kept.contains(&key.as_str()));
    Box::new(serde_json::json!({"metadata": metadata, "spec": json["spec"]}))
}

impl Body for PvcBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        let spec = &json["spec"];
        // The API server copies the older field to the newer.
        let field = if spec["dataSourceRef"].is_object() {
            "dataSourceRef"
        } else {
            "dataSource"
        };
        let source = DataSource::parse(&spec[field], meta);
        let group = spec[field]["apiGroup"].as_str().unwrap_or("");
        let is_berths_to_copy = ["", "berth.dev", "snapshot.storage.k8s.io"].contains(&group);
        let populator = (!is_berths_to_copy).then(|| format!("{}.{group}", text(&spec[field]["kind"])));
        let fields = [
            (source.is_none() && populator.is_none()).then_some(field),
            Some("selector"),
        ];
        let attributes = ClaimAttributes {
            wanted: nonempty(&spec["volumeAttributesClassName"]),
            current: nonempty(&json["status"]["currentVolumeAttributesClassName"]),
            change: json["status"]["modifyVolumeStatus"].clone(),
        };
        let taken_by = meta.annotation(names::TAKEN_BY).and_then(|uids| {
            let volume = uids.strip_suffix(&meta.uid)?.strip_suffix('/')?;
            Some(volume.to_owned())
        });
        Ok(Self {
            class: meta
                .annotation(names::CLASS_ANNOTATION)
                .map_or_else(|| text(&spec["storageClassName"]), str::to_owned),
            size: bytes(&spec["resources"]["requests"]),
            capacity: bytes(&json["status"]["capacity"]),
            access_modes: shared_texts(&spec["accessModes"]),
            block: spec["volumeMode"] == "Block",
            volume_name: nonempty(&spec["volumeName"]),
            bound: json["status"]["phase"] == "Bound",
            lost: json["status"]["phase"] == "Lost",
            made_for: taken_by.or(nonempty(&spec["selector"]["matchLabels"][names::OWNER])),
            selects: labels(&spec["selector"]["matchLabels"]),
            source,
            populator,
            unsupported: fields.into_iter().flatten().find(|field| match &spec[field] {
                Value::Object(map) => !map.is_empty(),
                other => nonempty(other).is_some(),
            }),
            attributes: (attributes != ClaimAttributes::default()).then(|| Box::new(attributes)),
            manifest: meta.annotation(names::SWITCHING).map(|_| manifest(json)),
        })
    }

    fn keys(this: &Pvc) -> Vec<(By, Name)> {
        let mut keys = Vec::new();
        if let Some(id) = this.meta.annotation(names::RESTORE_FROM) {
            keys.push((By::StoredVolume, Name::of(id)));
        }
        if let Some(source) = &this.source
            && !this.bound
        {
            keys.push((By::Source, this.meta.name.sibling(source.name())));
        }
        if this.populator.is_some() && !this.bound {
            keys.push((By::Populating, Name::of(&this.meta.uid)));
        }
        keys
    }
}

impl PvcBody {
    pub fn attributes_class(&self) -> Option<&str> {
        self.attributes.as_ref()?.wanted.as_deref()
    }

    pub fn is_shared(&self) -> bool {
        self.has_mode("ReadWriteMany")
    }

    pub fn has_mode(&self, wanted: &str) -> bool {
        self.access_modes.iter().any(|mode| mode == wanted)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CorePvBody {
    /// The data behind it, if it is Berth's.
    pub data: Option<VolumeId>,
    /// The data that it only shows, if it is a view's.
    pub view_of: Option<VolumeId>,
    /// The UID is empty until Kubernetes has bound a claim that the PV names.
    pub claim: Option<(Name, String)>,
    /// Kubernetes chose that claim for it.
    pub is_bound_by_controller: bool,
    pub capacity: Bytes,
    pub retain: bool,
    /// Whether its data is on one node's own disk.
    pub local: bool,
    /// Kubernetes has seen that it is free for the claim that it names.
    pub is_available: bool,
    pub host_path: Option<Box<str>>,
    /// An admin made it, and no `fsGroup` opens its files to a pod. So their modes may keep some from the claim's users.
    pub may_hide_files: bool,
    pub attributes_class: Option<Box<str>>,
    pub affinity: Option<Arc<NodeSelector>>,
}

static AFFINITIES: Shared<NodeSelector> = Shared::new();

impl Body for CorePvBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        let is_bound_by_controller = meta.annotation(names::BOUND_BY_CONTROLLER).is_some();
        let (spec, claim) = (&json["spec"], &json["spec"]["claimRef"]);
        let ours = spec["csi"]["driver"] == names::DRIVER;
        let is_static = meta.annotation("pv.kubernetes.io/provisioned-by").is_none();
        let is_single_writers = texts(&spec["accessModes"])
            .iter()
            .all(|mode| mode.starts_with("ReadWriteOnce"));
        let is_writable_csi = spec["csi"].is_object() && spec["csi"]["readOnly"] != true;
        let takes_fs_group = spec["local"].is_object() || is_writable_csi && is_single_writers;
        meta.keep_own_annotations();
        meta.labels = meta.labels.only(|key| ours && key != names::OWNER);
        let required = &spec["nodeAffinity"]["required"];
        let affinity = typed::<Option<NodeSelector>>(required)?.map(|it| AFFINITIES.share_read_from(required, it));
        let terms = affinity.iter().flat_map(|affinity| &affinity.node_selector_terms);
        // Other drivers for local disks select a node by a key of their own, such as `topology.topolvm.io/node`.
        let one_node = terms
            .flat_map(|term| term.match_expressions.iter().flatten())
            .any(|expression| {
                ["node", "nodename", "hostname"]
                    .iter()
                    .any(|end| expression.key.ends_with(end))
            });
        let (data, view_of) = match text(&spec["csi"]["volumeHandle"]).parse() {
            Ok(Handle {
                data, is_view: false, ..
            }) if ours => (Some(data), None),
            Ok(Handle {
                data, is_view: true, ..
            }) if ours => (None, Some(data)),
            _ => (None, None),
        };
        Ok(Self {
            data,
            view_of,
            claim: nonempty(&claim["name"]).map(|_| (name_in(claim), text(&claim["uid"]))),
            is_bound_by_controller,
            capacity: bytes(&spec["capacity"]),
            retain: spec["persistentVolumeReclaimPolicy"] == "Retain",
            local: ours || one_node || spec["local"].is_object() || spec["hostPath"].is_object(),
            is_available: json["status"]["phase"] == "Available",
            attributes_class: nonempty(&spec["volumeAttributesClassName"]).map(Into::into),
            may_hide_files: is_static && !takes_fs_group && spec["volumeMode"] != "Block",
            host_path: nonempty(&spec["hostPath"]["path"]).map(Into::into),
            affinity,
        })
    }

    fn keys(this: &CorePv) -> Vec<(By, Name)> {
        let own = this.data.iter().map(|id| (By::StoredVolume, Name::of(id.as_str())));
        let shown = this.view_of.iter().map(|id| (By::View, Name::of(id.as_str())));
        let offer = this.offered_to().map(|claim| (By::Claim, claim.clone()));
        let successor = this.meta.annotation(names::SWITCHED_TO);
        let successor = successor.map(|id| (By::Successor, Name::of(id)));
        own.chain(shown).chain(offer).chain(successor).collect()
    }
}

impl CorePv {
    pub fn is_foreign(&self) -> bool {
        self.data.is_none() && self.view_of.is_none()
    }

    /// The claim that it names, unless Berth made it for that claim.
    pub fn offered_to(&self) -> Option<&Name> {
        let (name, uid) = self.claim.as_ref()?;
        let is_made_for_it = self.meta.name.as_str().strip_prefix("pvc-") == Some(uid);
        (self.data.is_some() && !is_made_for_it).then_some(name)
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
