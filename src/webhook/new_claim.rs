//! What the claim webhook does. The API server silently drops a `dataSource` of a kind that it does not know, and a
//! `dataSourceRef` with a namespace. The claim would then start empty, so the source is written in the form that stays.

use super::review::{Answer, Review, set};
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::TypedObjectReference;
use kube::core::{NotUsed, Object};
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sources {
    data_source: Option<TypedObjectReference>,
    data_source_ref: Option<TypedObjectReference>,
}

/// The patch that gives a claim the `dataSourceRef` that it is to have, or why the claim is refused.
fn keep_source(sources: &Sources, namespace: &str) -> Result<Vec<PatchOperation>, String> {
    let given = sources.data_source_ref.as_ref().or(sources.data_source.as_ref());
    let Some(source) = given else { return Ok(Vec::new()) };
    match source.api_group.as_deref().unwrap_or("") {
        "berth.dev" => {}
        group if group.starts_with("berth.dev") || group.is_empty() && source.kind == "Snapshot" => {
            return Err(format!(
                "the apiGroup of Berth's Snapshot is berth.dev, and not {group:?}"
            ));
        }
        _ => return Ok(Vec::new()),
    }
    if source.kind != "Snapshot" {
        return Err(format!(
            "a claim cannot start from a {:?} of berth.dev; name a Snapshot, or a PersistentVolumeClaim with no apiGroup",
            source.kind
        ));
    }
    if !["", namespace].contains(&source.namespace.as_deref().unwrap_or("")) {
        return Err("a claim can start only from a Snapshot of its own namespace".into());
    }
    let lasting = TypedObjectReference {
        namespace: None,
        ..source.clone()
    };
    Ok(vec![set(&["spec", "dataSourceRef"], lasting)])
}

pub async fn handle(review: Review<Object<Sources, NotUsed>>) -> Answer {
    let Some(claim) = &review.0.object else {
        return review.answer(None);
    };
    review.answer_with_patch(keep_source(&claim.spec, review.namespace()))
}
