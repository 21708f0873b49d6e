//! Reconciles a user's own claim on one of Berth's StorageClasses.
//!
//! Reads: the claim, its class and PV, the pods that use it, and all that `provision` reads.
//! Writes: its core PV, its StoredVolume, its finalizer, its capacity, and the annotations that say why it waits.
//! Keeps true: it is bound to its data, and that data is released only when no pod uses it.

use super::provision::{self, Provisioned};
use super::{core_pv, handover, in_place, release};
use crate::api::{Reason, names};
use crate::cache::{Cache, Kind, Pvc};
use crate::domain::data::consumers;
use crate::domain::request::{self, Request};
use crate::domain::{populator, resolution};
use crate::runtime::{Plan, objects, status};
use crate::types::Bytes;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub fn reconcile(cache: &Cache, claim: &Pvc, plan: &mut Plan) {
    if claim.made_for.is_some() {
        return check_stray(cache, claim, plan);
    }
    if request::reads_in_place(cache, claim) {
        return in_place::reconcile(cache, claim, plan);
    }
    if !request::is_class_claim(cache, claim) || request::awaits_binder(cache, claim) {
        return;
    }
    let (pv_name, pv) = request::pv_of(cache, claim);
    if populator::has_lost_its_pv(cache, claim) {
        if claim.meta.deleted.is_some() && resolution::owned(cache, &claim.meta).next().is_none() {
            plan.drop_finalizer(&claim.meta, names::FINALIZER);
        }
        return;
    }
    if pv.is_some_and(|pv| handover::of(cache, pv).is_some()) {
        return;
    }
    let request = Request::of_claim(cache, claim);
    let condition = match request {
        _ if claim.meta.deleted.is_some() => {
            let consumers = consumers::of(cache, &claim.meta);
            if consumers.is_empty() {
                // A populator may just have pointed it at another claim.
                if pv.is_some() && claim.meta.has_finalizer() {
                    plan.confirm(cache, Kind::CorePv, &pv_name);
                }
                return release::release(cache, &claim.meta, request.ok().as_ref(), plan);
            }
            release::close(cache, &claim.meta, &consumers, plan)
        }
        Err(condition) => condition,
        Ok(_) if let Some(wait) = handover::awaited_by(cache, claim) => wait,
        Ok(request) => {
            let Provisioned {
                data,
                condition,
                warning,
            } = provision::provision(cache, &request, plan);
            if let Some(data) = data
                && core_pv::bind(cache, &request, claim, data, plan)
            {
                let standby = data
                    .status
                    .standby
                    .as_ref()
                    .map(|it| format!("{}: {}", it.reason, it.message));
                plan.annotate(&claim.meta, names::STANDBY, standby.as_deref());
            }
            match warning {
                Some(warning) if condition.reason.is_ready() => warning,
                _ => condition,
            }
        }
    };
    let condition = condition.or_rejection(cache, &claim.meta);
    if !condition.reason.is_brief() {
        plan.report_wait(&claim.meta, Some(&condition));
    } else if claim.meta.waiting().is_some() && !plan.debounce(status::STATUS_DEBOUNCE) {
        // The old wait often returns in a moment.
        plan.report_wait(&claim.meta, None);
    }
}

/// A claim with the selector that Berth gives the claim of a PersistentVolume, but with no such volume.
fn check_stray(cache: &Cache, claim: &Pvc, plan: &mut Plan) {
    let ours = cache.classes.get(&claim.class).is_some_and(|class| class.ours);
    let is_unused = claim.volume_name.is_none() && claim.meta.deleted.is_none();
    if ours && is_unused && cache.volumes.get(&claim.meta.name).is_none() {
        let message = format!(
            "spec.selector: {} is for the claims that Berth makes; apply the PersistentVolume of this name, or make the \
             claim again without it",
            names::OWNER
        );
        plan.report_wait(&claim.meta, Some(&Reason::InvalidSpec.because(message)));
    }
}

pub fn new_claim(metadata: ObjectMeta, class: &str, modes: Vec<String>, size: Bytes) -> v1::PersistentVolumeClaim {
    let spec = v1::PersistentVolumeClaimSpec {
        access_modes: Some(modes),
        storage_class_name: Some(class.into()),
        resources: Some(v1::VolumeResourceRequirements {
            requests: objects::storage(size),
            limits: None,
        }),
        ..Default::default()
    };
    v1::PersistentVolumeClaim {
        metadata,
        spec: Some(spec),
        status: None,
    }
}
