//! The pod webhook and the binding guard, served over TLS.

pub mod certificate;
mod guard;
mod tls;

use crate::controller::Controller;
use crate::plan::{mutation, spelling};
use axum::extract::{DefaultBodyLimit, State};
use axum::{Json, Router, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use std::sync::Arc;

const PORT: u16 = 8443;
/// The API server's limit on one object, and room for the review around it.
const LARGEST_REVIEW: usize = 4 << 20;

pub async fn serve(controller: Arc<Controller>) -> anyhow::Result<()> {
    let listener = tls::Listener::start(crate::server::listen(PORT).await?, controller.clone())?;
    let routes = Router::new()
        .route("/mutate", post(mutate))
        .route("/spelling", post(check_spelling))
        .with_state(controller.clone())
        .merge(guard::routes(controller))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW));
    Ok(axum::serve(listener, routes).await?)
}

/// Answers a review with a JSON patch, which may be empty, or with a refusal.
fn answer(review: &Value, ruling: Result<Vec<Value>, String>) -> Json<Value> {
    let mut response = match ruling {
        Ok(patch) if patch.is_empty() => json!({"allowed": true}),
        Ok(patch) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string())})
        }
        Err(message) => json!({"allowed": false, "status": {"code": 403, "message": message}}),
    };
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn mutate(State(controller): State<Arc<Controller>>, Json(review): Json<Value>) -> Json<Value> {
    answer(&review, mutation::mutate(&review["request"]["object"], &controller.engine.state().world.settings))
}

async fn check_spelling(Json(review): Json<Value>) -> Json<Value> {
    let mut answer = answer(&review, Ok(Vec::new()));
    answer["response"]["warnings"] = json!(spelling::warnings(&review["request"]["object"]));
    answer
}
