//! The steps that give one name one piece of data, for `berth restore` and `berth import`.
//!
//! A StatefulSet or a GitOps tool may make the claim again before the command can. So the data is marked first, and
//! whichever claim comes next gets it.

use super::change::has_name;
use super::tenant;
use crate::api::{Phase, SnapshotSpec, TenantAction, names};
use crate::cache::{By, Cache, Class, Kind, Meta, Name, Pod, PodPhase, StoredVolume};
use crate::domain::{request, resolution};
use crate::runtime::Plan;
use crate::runtime::objects::{self, BerthObject};
use crate::types::{Backend, Bytes, Delay, OwnerKind, VolumeAttributes, VolumeId, some_of};
use anyhow::{bail, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

/// How long the mark outlasts a command that was interrupted. It is renewed when half of that is left.
const MARK: SignedDuration = SignedDuration::from_hours(1);

pub struct Restoration {
    pub id: VolumeId,
    pub name: Name,
    /// The UID of the volume or claim that the user has agreed to replace.
    pub displaces: Option<String>,
}

/// The volume or the user's own claim that has a name.
pub fn holder_of_name<'c>(cache: &'c Cache, name: &Name) -> Option<&'c Meta> {
    let claim = cache.claims.get(name).filter(|claim| claim.made_for.is_none());
    claim
        .map(|claim| &claim.meta)
        .or(cache.volumes.get(name).map(|volume| &volume.meta))
}

/// The pods that keep a claim from going.
pub fn pods_using<'c>(cache: &'c Cache, claim: &Name) -> impl Iterator<Item = &'c Pod> + use<'c> {
    cache
        .pods
        .by(By::Claim, claim.as_str())
        .filter(|pod| pod.node.is_some() && pod.phase != PodPhase::Finished)
}

/// The pods of other namespaces that keep a volume from going, if there are any.
pub fn readers(cache: &Cache, volume: &Name) -> Option<String> {
    let consumers = &cache.volumes.get(volume)?.status.consumers;
    Some(some_of(consumers.iter().filter(|pod| pod.contains('/')))).filter(|names| !names.is_empty())
}

impl Restoration {
    /// Takes the next step. Returns what there is still to wait for.
    pub fn advance(&self, cache: &Cache, plan: &mut Plan) -> anyhow::Result<Option<String>> {
        let Self { id, name, displaces } = self;
        let Some(data) = cache.stored_volumes.get(id.as_str()).filter(|data| data.exists()) else {
            bail!("{id} was erased before it could be restored")
        };
        if data.status.phase == Phase::Live && resolution::owner_of(cache, data).is_some_and(|it| it.deleted.is_none())
        {
            ensure!(
                data.owner_name() == *name,
                "{} has taken {id} meanwhile",
                data.owner_name()
            );
            return Ok(None);
        }
        let Some(namespace) = cache.namespaces.get(name.namespace()) else {
            plan.create(Kind::Namespace, &Name::of(name.namespace()), v1::Namespace::default());
            return Ok(Some(name.to_string()));
        };
        let holder = holder_of_name(cache, name);
        if self.mark(cache, data, &namespace.meta, plan) {
            return Ok(Some(name.to_string()));
        }
        if let Some(owner) = holder.filter(|owner| displaces.as_ref() == Some(&owner.uid)) {
            return Ok(Some(format!("{name} ({})", make_way(cache, data, owner, plan))));
        }
        if !has_name(cache, name) {
            let (kind, object) = manifest(cache, data.attributes(), Some(id));
            plan.create(kind, name, object);
        } else if let Some(claim) = holder.filter(|it| it.kind == Kind::Pvc && it.deleted.is_none()) {
            plan.annotate(claim, names::RESTORE_FROM, Some(id.as_str()));
        }
        let told = cache
            .volumes
            .get(name)
            .and_then(|it| it.status.conditions.first())
            .map(|ready| ready.message.as_str());
        let told = told.or(holder.and_then(|it| it.annotation(names::WAITING)));
        Ok(Some(told.map_or(name.to_string(), |why| format!("{name} ({why})"))))
    }

    /// Returns whether the mark is still to be made.
    pub fn mark(&self, cache: &Cache, data: &StoredVolume, namespace: &Meta, plan: &mut Plan) -> bool {
        if let Some(shown) = tenant::shown(cache, data) {
            if data.owner_name() != self.name {
                return tenant::request(shown, TenantAction::Watch, plan);
            }
            return tenant::request(shown, TenantAction::Restore, plan) || !data.is_being_restored();
        }
        let now = plan.now;
        plan.edit(data, |spec, status| {
            spec.attributes.owner.namespace_uid.clone_from(&namespace.uid);
            if data.owner_name() != self.name {
                status.restore_until = None;
            } else if status.restore_until.is_none_or(|until| until < now + MARK / 2) {
                status.restore_until = Some(now + MARK);
            }
            // An import whose data is in place needs no second look, once the user has asked for that data.
            if status.disk.is_some() {
                spec.import_from = None;
            }
        })
    }
}

/// Removes the volume or claim that has the name. Returns what that waits for.
fn make_way(cache: &Cache, data: &StoredVolume, owner: &Meta, plan: &mut Plan) -> String {
    // This has the controller keep the owner's own data for a while, however short its delay and whenever it goes.
    if owner.annotation(names::MAKES_WAY_FOR).is_none() {
        plan.annotate(owner, names::MAKES_WAY_FOR, Some(data.id.as_str()));
        return "it is being deleted".into();
    }
    if owner.deleted.is_none() {
        plan.delete(owner);
        return "it is being deleted".into();
    }
    let (managed, bare): (Vec<&Pod>, Vec<&Pod>) =
        pods_using(cache, &owner.name).partition(|it| it.meta.controller.is_some());
    managed.iter().for_each(|pod| plan.delete(&pod.meta));
    let names = |pods: &[&Pod]| some_of(pods.iter().map(|pod| pod.meta.name.name()));
    if !bare.is_empty() {
        return format!("delete these pods, which nothing would make again: {}", names(&bare));
    }
    if !managed.is_empty() {
        return format!("these pods are stopping: {}", names(&managed));
    }
    if let Some(readers) = readers(cache, &owner.name) {
        return format!("only their own teams or an admin can stop these pods, which read it: {readers}");
    }
    // Finished pods would keep it for ever. The controller lets go of it when no pod runs on its data.
    plan.drop_finalizer(owner, names::CLAIM_PROTECTION);
    "it is being deleted".into()
}

/// The class that a claim had, or if that is gone or means another backend now, the chart's class for its backend.
fn class_for<'t>(cache: &Cache, attributes: &'t VolumeAttributes) -> &'t str {
    let serves = |class: &Class| {
        // A claim keeps its class when its data is converted.
        let suits = |backend: Backend| backend == attributes.backend || backend.converts_to(attributes.backend);
        class.ours && request::backend_of(class).is_ok_and(suits)
    };
    match attributes.owner.storage_class.as_deref() {
        Some(name) if cache.classes.get(name).is_some_and(serves) => name,
        _ => names::class_of(attributes.requested_backend()),
    }
}

/// The volume or claim that had this data, with its labels and annotations so that operators adopt it.
pub fn manifest(cache: &Cache, attributes: &VolumeAttributes, source: Option<&VolumeId>) -> (Kind, Value) {
    let owner = &attributes.owner;
    let mut metadata = ObjectMeta {
        labels: Some(owner.labels.clone().into()),
        annotations: Some(owner.annotations.clone().into()),
        ..Default::default()
    };
    match owner.kind {
        OwnerKind::PersistentVolume => {
            let spec = RestoredVolumeSpec {
                size: attributes.size,
                shared: attributes.shared,
                backend: (!attributes.automatic_backend).then_some(attributes.backend),
                keep_for: attributes.keep_for,
                reservation: attributes.reservation.as_deref(),
                restore_from: source,
            };
            (Kind::BerthVolume, json!(BerthObject::new(metadata, spec)))
        }
        OwnerKind::Snapshot => {
            let volumes = attributes
                .snapshot_of
                .iter()
                .flat_map(|origin| origin.volumes.clone())
                .collect();
            let spec = SnapshotSpec {
                keep_for: attributes.keep_for.to_string(),
                ..SnapshotSpec::of(volumes)
            };
            (Kind::Snapshot, json!(BerthObject::new(metadata, spec)))
        }
        OwnerKind::PersistentVolumeClaim => {
            if let Some(id) = source {
                metadata
                    .annotations
                    .get_or_insert_default()
                    .insert(names::RESTORE_FROM.into(), id.to_string());
            }
            let spec = v1::PersistentVolumeClaimSpec {
                storage_class_name: Some(class_for(cache, attributes).into()),
                access_modes: Some(owner.access_modes.clone()),
                volume_mode: Some(if attributes.block { "Block" } else { "Filesystem" }.into()),
                resources: Some(v1::VolumeResourceRequirements {
                    requests: objects::storage(attributes.size),
                    limits: None,
                }),
                ..Default::default()
            };
            (
                Kind::Pvc,
                json!(v1::PersistentVolumeClaim {
                    metadata,
                    spec: Some(spec),
                    status: None
                }),
            )
        }
    }
}

/// Only the fields that the data settles. Berth would own any other that it wrote, and a later apply would conflict.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RestoredVolumeSpec<'a> {
    size: Bytes,
    shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    backend: Option<Backend>,
    keep_for: Delay,
    reservation: Option<&'a str>,
    restore_from: Option<&'a VolumeId>,
}
