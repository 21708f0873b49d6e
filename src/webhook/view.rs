//! Has a new pod ask for its views read-only, and for the snapshots that it reads in place.
//!
//! The agent locks a view's mount as read-only. Since runc 1.2, a container whose pod asks for such a mount read-write
//! cannot start, and the kubelet goes by the pod alone, whatever the PV says.

use super::Webhooks;
use super::review::{Answer, Review, set};
use crate::cache::Name;
use crate::domain::request;
use axum::extract::State;
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::PersistentVolumeClaimVolumeSource;
use kube::core::{NotUsed, Object};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Deserialize)]
pub struct Volumes {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

pub async fn handle(State(webhooks): State<Arc<Webhooks>>, review: Review<Object<Volumes, NotUsed>>) -> Answer {
    let mut patch: Vec<PatchOperation> = Vec::new();
    for (at, volume) in review.0.object.iter().flat_map(|pod| &pod.spec.volumes).enumerate() {
        let Some(source) = &volume.persistent_volume_claim else {
            continue;
        };
        let cache = &webhooks.runtime.state().cache;
        let name = Name::new(review.namespace(), &source.claim_name);
        let is_view = cache
            .volumes
            .get(&name)
            .is_some_and(|volume| volume.spec.view_of.is_some());
        let own_claim = cache.claims.get(&name).filter(|claim| claim.made_for.is_none());
        if own_claim.map_or(is_view, |claim| request::reads_in_place(cache, claim)) {
            patch.push(set(
                &["spec", "volumes", &at.to_string(), "persistentVolumeClaim", "readOnly"],
                true,
            ));
        }
    }
    review.answer_with_patch(Ok::<_, String>(patch))
}
