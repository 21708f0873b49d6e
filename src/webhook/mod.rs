//! The pod webhook and the binding guard, served over TLS.

mod binding;
pub mod certificate;
pub mod guard;
pub mod new_pod;
mod spelling;
mod tls;

use crate::telemetry;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use std::sync::Arc;

const PORT: u16 = 8443;
/// The API server's limit on one object, and room for the review around it.
const LARGEST_REVIEW: usize = 4 << 20;

pub async fn serve(controller: Arc<crate::controller::Controller>) -> anyhow::Result<()> {
    let listener = tls::Listener::start(telemetry::listen(PORT).await?, controller.clone())?;
    let routes = Router::new()
        .route("/mutate", post(mutate))
        .route("/spelling", post(check_spelling))
        .with_state(controller.clone())
        .merge(binding::routes(controller))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW));
    Ok(axum::serve(listener, routes).await?)
}

/// Answers a review with a JSON patch, which may be empty, or with a refusal.
fn answer(review: &Value, decision: Result<Vec<Value>, String>) -> Json<Value> {
    let mut response = match decision {
        Ok(patch) if patch.is_empty() => json!({"allowed": true}),
        Ok(patch) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string())})
        }
        Err(message) => json!({"allowed": false, "status": {"code": 403, "message": message}}),
    };
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn mutate(
    State(controller): State<Arc<crate::controller::Controller>>,
    Json(review): Json<Value>,
) -> Json<Value> {
    answer(&review, new_pod::mutate(&review["request"]["object"], &controller.runtime.state().cache.settings))
}

async fn check_spelling(Json(review): Json<Value>) -> Json<Value> {
    let mut answer = answer(&review, Ok(Vec::new()));
    answer["response"]["warnings"] = json!(spelling::warnings(&review["request"]["object"]));
    answer
}
