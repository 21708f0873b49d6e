//! PersistentVolumeClaims.

use super::object::{Body, Object, Parsed, labels, nonempty, shared_texts, text};
use super::{By, Meta, Name};
use crate::api::{CopyOf, names};
use crate::types::{Bytes, Labels, Resources};
use serde_json::Value;
use std::sync::Arc;

pub type Pvc = Object<PvcBody>;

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
    pub access_modes: Arc<Vec<String>>,
    pub block: bool,
    pub volume_name: Option<String>,
    pub bound: bool,
    /// Kubernetes has seen that its PV is gone.
    pub lost: bool,
    /// The UID of the PersistentVolume that Berth made it for, or that has taken it from a backup tool.
    pub made_for: Option<String>,
    /// The labels that its selector asks of a PV, besides the one that gives `made_for`.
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
            size: Resources::lenient(&spec["resources"]["requests"]).storage(),
            capacity: Resources::lenient(&json["status"]["capacity"]).storage(),
            access_modes: shared_texts(&spec["accessModes"]),
            block: spec["volumeMode"] == "Block",
            volume_name: nonempty(&spec["volumeName"]),
            bound: json["status"]["phase"] == "Bound",
            lost: json["status"]["phase"] == "Lost",
            made_for: taken_by.or(nonempty(&spec["selector"]["matchLabels"][names::OWNER])),
            selects: labels(&spec["selector"]["matchLabels"]).only(|key| key != names::OWNER),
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
