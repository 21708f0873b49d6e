//! A PersistentVolume and a claim on a Berth class, read into one form so that both take one path.

mod claims;

pub use claims::*;

use super::data::attributes;
use super::data::lifecycle::{self, Ownership};
use super::{predicates, resolution, restored, store};
use crate::api::{OnRecreate, Reason, names};
use crate::cache::{BerthVolume, Cache, Class, CorePv, DataSource, Meta, Name, Node, Pvc, Store, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{
    Backend, Bytes, Delay, Labels, MountOptions, Owner, OwnerKind, StoreId, VolumeAttributes, VolumeId,
};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::sync::LazyLock;

pub const DEFAULT_KEEP_FOR: Delay = Delay::Seconds(3 * 86_400);
const PARAMETERS: [&str; 17] = [
    "backend",
    "backupRehearsal",
    "backupSchedule",
    "backupsKept",
    "backupTimeZone",
    "backupTo",
    "exclusive",
    "keepFor",
    "nodeLossAfter",
    "onNodeLoss",
    "onRecreate",
    "reservation",
    "snapshotSchedule",
    "snapshotsKept",
    "snapshotTimeZone",
    "standbyEvery",
    "storeClass",
];

#[derive(Clone)]
pub struct Request<'c> {
    pub kind: OwnerKind,
    pub owner: &'c Meta,
    pub claim: Option<&'c Pvc>,
    pub class: Option<&'c Class>,
    pub size: Bytes,
    /// Directory if it names none.
    pub backend: Backend,
    pub names_its_backend: bool,
    /// The backend that its data is to be converted to, if that can be done.
    pub convert_to: Option<Backend>,
    pub block: bool,
    pub shared: bool,
    /// What a claim's own annotation says of admitting only one pod.
    pub exclusive: Option<bool>,
    /// The same, for its class.
    pub class_is_exclusive: bool,
    /// The delay that the owner asks for, Retain apart. Absent if the claim's class is gone.
    pub keep_for: Option<Delay>,
    /// The owner itself names that delay, and not just its class.
    pub names_its_delay: bool,
    /// The namespaces that may have views of it.
    pub readable_from: &'c [String],
    pub ephemeral: bool,
    pub reservation: Option<&'c str>,
    pub node_selector: &'c Labels,
    pub store_class: &'c str,
    pub on_recreate: OnRecreate,
    /// The owner itself says `Empty`, and not just its class.
    pub insists_on_empty: bool,
    pub restore_from: Option<VolumeId>,
    /// What new data starts as a copy of.
    pub source: Option<DataSource>,
    /// The name of data, or of a PV, that the owner is known to have had.
    pub had: Option<String>,
    /// Placed without waiting for a pod.
    pub at_once: bool,
}

fn invalid(field: &str, error: impl Display) -> ReadyCondition {
    Reason::InvalidSpec.because(format!("{field}: {error}"))
}

fn filled(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Reads an enum whatever the case of its first letter.
pub fn variant<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let proper: String = text
        .chars()
        .enumerate()
        .map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c })
        .collect();
    serde_json::from_value(proper.into())
}

fn flag(text: &str) -> Result<bool, &'static str> {
    let parsed = text.to_ascii_lowercase().parse();
    parsed.map_err(|_| "it must be \"true\" or \"false\"")
}

type Parse<T, E> = fn(&str) -> Result<T, E>;

/// Reads a claim's annotation, unless that is absent or empty.
fn annotation<T, E: Display>(claim: &Pvc, key: &str, parse: Parse<T, E>) -> Result<Option<T>, ReadyCondition> {
    let text = claim.meta.annotation(key).and_then(filled);
    text.map(parse).transpose().map_err(|error| invalid(key, error))
}

/// The same for a class's parameter.
fn parameter<T, E: Display>(class: Option<&Class>, key: &str, parse: Parse<T, E>) -> Result<Option<T>, ReadyCondition> {
    let Some(class) = class else { return Ok(None) };
    let value = class.parameters.get(key).and_then(filled).map(parse).transpose();
    value.map_err(|error| invalid(&format!("parameter {key} of StorageClass {}", class.meta.name), error))
}

/// The backend that a class names, if any.
pub fn named_backend(class: &Class) -> Result<Option<Backend>, ReadyCondition> {
    parameter(Some(class), "backend", variant)
}

/// The backend that a store must serve for a class.
pub fn backend_of(class: &Class) -> Result<Backend, ReadyCondition> {
    named_backend(class).map(Option::unwrap_or_default)
}

/// Whether a claim is a generic ephemeral volume. Only the pod can tell, since a StatefulSet or an operator may make a
/// pod the owner of an ordinary claim. There is no answer while that pod is not known.
fn is_ephemeral(cache: &Cache, claim: &Pvc) -> Option<bool> {
    let name = &claim.meta.name;
    let Some(owner) = claim.meta.controller.as_ref().filter(|owner| owner.kind == "Pod") else {
        return Some(false);
    };
    if !name.name().starts_with(&format!("{}-", owner.name)) {
        return Some(false);
    }
    let pod = cache
        .pods
        .get(name.sibling(&owner.name))
        .filter(|pod| pod.meta.uid == owner.uid)?;
    Some(pod.ephemeral_claims.iter().any(|claim| claim == name.name()))
}

impl<'c> Request<'c> {
    /// What stands behind a claim's name, unless it is being deleted. A view has no data of its own to ask for.
    pub fn named(cache: &'c Cache, name: &Name) -> Option<Result<Self, ReadyCondition>> {
        match cache.claims.get(name).filter(|claim| claim.made_for.is_none()) {
            Some(claim) => {
                (claim.meta.deleted.is_none() && is_class_claim(cache, claim)).then(|| Self::of_claim(cache, claim))
            }
            None => asking_volume(cache, name).map(|it| Self::of_volume(cache, it)),
        }
    }

    pub fn of_volume(cache: &'c Cache, volume: &'c BerthVolume) -> Result<Self, ReadyCondition> {
        let spec = &volume.spec;
        let claim = cache
            .claims
            .get(&volume.meta.name)
            .filter(|claim| claim.made_for.as_ref() == Some(&volume.meta.uid));
        let class = class_for(cache, &spec.store_class, spec.backend.unwrap_or_default());
        let keep_for = spec.keep_for.parse().map_err(|error| invalid("spec.keepFor", error))?;
        let pv = claim.and_then(|claim| pv_of(cache, claim).1);
        let request = Self {
            kind: OwnerKind::PersistentVolume,
            owner: &volume.meta,
            claim,
            class,
            size: spec
                .size
                .clone()
                .try_into()
                .map_err(|error| invalid("spec.size", error))?,
            backend: spec.backend.unwrap_or_default(),
            names_its_backend: spec.backend.is_some(),
            convert_to: spec.backend,
            block: false,
            shared: spec.shared,
            exclusive: None,
            class_is_exclusive: false,
            keep_for: Some(keep_for),
            names_its_delay: true,
            readable_from: if spec.shared { &spec.readable_from } else { &[] },
            ephemeral: false,
            reservation: filled(&spec.reservation),
            node_selector: &spec.node_selector,
            store_class: &spec.store_class,
            on_recreate: spec.on_recreate,
            insists_on_empty: spec.on_recreate == OnRecreate::Empty,
            restore_from: filled(&spec.restore_from)
                .map(str::parse)
                .transpose()
                .map_err(|error| invalid("spec.restoreFrom", error))?,
            source: volume.source(),
            // A pod can start before the status is written, but not before the PV is.
            had: volume
                .status
                .volume_id
                .as_ref()
                .or(pv.and_then(|pv| pv.data.as_ref()))
                .map(VolumeId::to_string),
            at_once: volume.source().is_some()
                || !spec.reservation.is_empty()
                || !spec.node_selector.is_empty()
                || class.is_none() && !spec.store_class.is_empty(),
        };
        if request.size == Bytes::ZERO {
            Err(invalid("spec.size", "must be more than zero"))
        } else {
            Ok(request)
        }
    }

    pub fn of_claim(cache: &'c Cache, claim: &'c Pvc) -> Result<Self, ReadyCondition> {
        static ANYWHERE: LazyLock<Labels> = LazyLock::new(Labels::new);
        let class = class_of(cache, claim);
        let text_of = |key: &str| class.and_then(|class| filled(class.parameters.get(key)?));
        let pv = pv_of(cache, claim).1;

        let delay = parameter(class, "keepFor", str::parse)?.unwrap_or(DEFAULT_KEEP_FOR);
        let own_delay: Option<Delay> = annotation(claim, names::KEEP_FOR, str::parse)?;
        // Once the pod is gone, the delay that was recorded while it was there is all that tells.
        let was_ephemeral =
            || resolution::owned(cache, &claim.meta).any(|data| data.attributes().keep_for == Delay::ZERO);
        let ephemeral = is_ephemeral(cache, claim).unwrap_or_else(was_ephemeral);
        let of_its_volume = annotation(claim, names::MADE_AS, variant).unwrap_or(None);
        let as_its_volume = restored::as_its_volume(cache, claim);
        let named = class.map_or(Ok(None), named_backend)?.or(of_its_volume);
        let backend = named.unwrap_or_default();
        let own_choice = annotation(claim, names::ON_RECREATE, variant)?;
        let class_choice = parameter(class, "onRecreate", variant)?;
        let source = annotation(claim, names::RESTORE_FROM, str::parse)?;
        // A claim that names a retained PV asks for that PV's data, unless a replacement has just made that PV for it.
        let is_redirected =
            |pv: &CorePv| remade_from(cache, pv).is_some_and(|it| it.attributes().owner.uid == claim.meta.uid);
        // Its Move was removed by force in its last moment.
        let was_never_promoted = |pv: &CorePv| {
            let data = pv.data.as_ref().and_then(|id| cache.stored_volumes.get(id.as_str()));
            has_switched(claim) && data.is_some_and(|data| lifecycle::ownership(data) == Ownership::Imported)
        };
        let adopted = pv
            .filter(|pv| !is_redirected(pv))
            .filter(|pv| !claim.bound || !claim.meta.has_finalizer() || was_never_promoted(pv))
            .and_then(|pv| pv.data.clone());
        Ok(Self {
            kind: OwnerKind::PersistentVolumeClaim,
            owner: &claim.meta,
            claim: Some(claim),
            class,
            size: claim.size.max(backend.capabilities().smallest_size),
            backend,
            names_its_backend: named.is_some(),
            convert_to: annotation(claim, names::CONVERT_TO, variant)?,
            block: claim.block,
            shared: claim.is_shared(),
            exclusive: annotation(claim, names::EXCLUSIVE, flag)?,
            class_is_exclusive: parameter(class, "exclusive", flag)?.unwrap_or(false),
            keep_for: own_delay.or(if ephemeral {
                Some(Delay::ZERO)
            } else {
                class.map(|_| delay)
            }),
            names_its_delay: own_delay.is_some(),
            readable_from: &[],
            ephemeral,
            reservation: text_of("reservation"),
            node_selector: &ANYWHERE,
            store_class: text_of("storeClass").unwrap_or(""),
            on_recreate: own_choice
                .or(as_its_volume.as_ref().map(|it| it.on_recreate))
                .or(class_choice.filter(|_| !ephemeral))
                .unwrap_or(OnRecreate::Empty),
            insists_on_empty: own_choice == Some(OnRecreate::Empty),
            restore_from: source.or(adopted),
            source: claim.source.clone().or(as_its_volume.and_then(|it| it.source)),
            had: pv
                .and_then(|pv| pv.data.as_ref())
                .map(VolumeId::to_string)
                .or_else(|| claim.volume_name.clone()),
            at_once: text_of("reservation").is_some() || class.is_some_and(|class| class.immediate),
        })
    }

    /// Whether Berth can give this request data. It is not asked again of a volume that has some.
    pub fn servable(&self, cache: &Cache) -> Result<(), ReadyCondition> {
        let smallest = self.backend.capabilities().smallest_size;
        if self.size < smallest {
            return Err(invalid("size", format!("an Image volume needs at least {smallest}")));
        }
        let Some(claim) = self.own_claim() else { return Ok(()) };
        if is_ephemeral(cache, claim).is_none() {
            return Err(Reason::Provisioning.because("the pod that owns it is not known yet"));
        }
        super::io_limits::of(cache, self)?;
        let class = self.class.ok_or_else(|| {
            invalid(
                "spec.storageClassName",
                format!("there is no Berth StorageClass {:?}", claim.class),
            )
        })?;
        let known =
            |pair: &(&str, &str)| PARAMETERS.contains(&pair.0) || *pair == ("csi.storage.k8s.io/fstype", "ext4");
        if let Some((key, _)) = class.parameters.iter().find(|parameter| !known(parameter)) {
            let problem = format!("unknown parameter {key:?}; Berth knows {}", PARAMETERS.join(", "));
            return Err(invalid(&format!("StorageClass {}", claim.class), problem));
        }
        MountOptions::parse(&class.mount_options, self.backend)
            .map_err(|error| invalid(&format!("mountOptions of StorageClass {}", claim.class), error))?;
        if claim.selects.get(names::VELERO_DATA_MOVER).is_some() {
            Err(Reason::Populating.because("it gets its data from Velero's data mover"))
        } else if let Some(field) = claim.unsupported {
            Err(invalid(
                &format!("spec.{field}"),
                "Berth cannot serve a claim that sets it so; it copies a claim, a VolumeSnapshot or a Snapshot of the same namespace, \
 and `berth restore` and `berth import` start from existing data",
            ))
        } else if self.block && !self.backend.capabilities().raw_block {
            Err(invalid(
                "spec.volumeMode",
                "Block needs a StorageClass with backend: Image",
            ))
        } else if self.block && self.shared {
            Err(invalid("spec.volumeMode", "Block cannot be ReadWriteMany"))
        } else if let Some(kind) = &claim.populator {
            Err(Reason::Populating.because(format!(
                "it gets its data from the volume populator for {kind}; check that one is installed"
            )))
        } else {
            Ok(())
        }
    }

    /// The claim, if it is the owner, and not one that Berth made for a PersistentVolume.
    pub fn own_claim(&self) -> Option<&'c Pvc> {
        self.claim.filter(|_| self.kind == OwnerKind::PersistentVolumeClaim)
    }

    /// Whether its class gives its PV the reclaim policy Retain.
    pub fn class_retains(&self) -> bool {
        self.own_claim().is_some() && self.class.is_some_and(|class| class.retain)
    }

    /// Whether the claim admits several pods of one node, as ReadWriteOnce does. The rule of data that a claim of the
    /// same modes had stays with it, so that no upgrade or restore lets a second pod in unasked.
    pub fn is_multi_pod(&self, old: Option<&VolumeAttributes>) -> bool {
        let Some(claim) = self.own_claim() else { return false };
        if self.shared || claim.has_mode("ReadWriteOncePod") {
            return false;
        }
        if claim.access_modes.iter().all(|mode| mode == "ReadOnlyMany") {
            return true;
        }
        match (self.exclusive, old) {
            (Some(exclusive), _) => !exclusive,
            (None, Some(old)) if old.owner.uid == self.owner.uid => old.multi_pod,
            (None, Some(old)) if !old.owner.uid.is_empty() && old.owner.access_modes == *claim.access_modes => {
                old.multi_pod && !self.class_is_exclusive
            }
            (None, _) => !self.class_is_exclusive,
        }
    }

    /// Whether the store decides on the backend of its new data. A copy of a Directory or an Image gains no limit.
    pub fn has_automatic_backend(&self, cache: &Cache, source: Option<&StoredVolume>) -> bool {
        let is_limited = |data: &StoredVolume| {
            let attributes = data.attributes();
            attributes.automatic_backend || attributes.requested_backend() == Backend::Quota
        };
        cache.settings.hard_limits && !self.names_its_backend && source.is_none_or(is_limited)
    }

    /// Whether new data may go on this node.
    pub fn allows(&self, node: &Node) -> bool {
        self.class
            .is_none_or(|class| predicates::in_topologies(&class.topologies, node))
            && predicates::has_labels(&node.meta.labels, self.node_selector)
    }

    pub fn is_for_class_of(&self, store: &Store) -> bool {
        self.store_class.is_empty() || store.status.class == self.store_class
    }

    /// Whether new data may go on this store.
    pub fn takes(&self, store: &Store) -> bool {
        self.is_for_class_of(store) && store::serves(store, self.backend).is_ok()
    }

    pub fn name(&self) -> &'c Name {
        &self.owner.name
    }

    /// The attributes of new data for this request. Absent while the namespace or the installation is not known.
    pub fn attributes(&self, cache: &Cache, store: &StoreId) -> Option<VolumeAttributes> {
        let (claim, retain) = (self.own_claim(), self.class_retains());
        let owner = Owner {
            kind: self.kind,
            namespace: self.name().namespace().into(),
            namespace_uid: cache.namespaces.get(self.name().namespace())?.meta.uid.as_str().into(),
            name: self.name().name().into(),
            uid: self.owner.uid.clone(),
            labels: attributes::lasting_labels(self.owner),
            annotations: attributes::lasting_annotations(self.owner),
            storage_class: claim.map(|claim| class_name(cache, claim).into()),
            access_modes: claim.map_or_else(Vec::new, |claim| claim.access_modes.to_vec()),
        };
        Some(VolumeAttributes {
            backend: self.backend,
            block: self.block,
            shared: self.shared,
            reservation: self.reservation.map(str::to_owned),
            multi_pod: self.is_multi_pod(None),
            keep_for: if retain {
                Delay::Forever
            } else {
                self.keep_for
                    .unwrap_or(DEFAULT_KEEP_FOR)
                    .min(cache.settings.max_keep_for)
            },
            retain,
            ..VolumeAttributes::new(store, owner, self.size, cache.installation()?)
        })
    }
}
