//! Kubernetes' own PersistentVolumes, of every driver.

use super::object::{Body, Object, Parsed, name_in, nonempty, text, texts, typed};
use super::shared::Shared;
use super::{By, Meta, Name};
use crate::api::names;
use crate::types::{Bytes, Handle, Resources, VolumeId};
use k8s_openapi::api::core::v1::NodeSelector;
use serde_json::Value;
use std::sync::Arc;

pub type CorePv = Object<CorePvBody>;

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
            capacity: Resources::lenient(&spec["capacity"]).storage(),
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
