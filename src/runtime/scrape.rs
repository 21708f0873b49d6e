//! Serves the probes and the metrics. The metrics name every tenant's volumes, so as with Kubernetes' own components the
//! API server is asked who the caller is, and whether it may `get` the path `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use http::StatusCode;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Api, ApiError, Runtime};
use crate::telemetry::{self, Monitored, tls};
use crate::types::digest;

const PATH: &str = "/metrics";
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 64;

struct Access {
    api: Api,
    /// When each token that was let in was reviewed, by its digest.
    allowed: Mutex<BTreeMap<String, Instant>>,
    /// One review at a time, so that strangers cannot use up the process's share of the API server.
    turn: Semaphore,
}

impl Access {
    async fn review(&self, token: &str) -> Result<StatusCode, ApiError> {
        let who = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let who = self
            .api
            .post("/apis/authentication.k8s.io/v1/tokenreviews", &who)
            .await?;
        if who["status"]["authenticated"] != true {
            return Ok(StatusCode::UNAUTHORIZED);
        }
        let user = &who["status"]["user"];
        let spec = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": {"path": PATH, "verb": "get"},
        });
        let may = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let may = self.api.post(path, &may).await?;
        Ok(if may["status"]["allowed"] == true {
            StatusCode::OK
        } else {
            StatusCode::FORBIDDEN
        })
    }

    async fn judge(&self, token: &str) -> StatusCode {
        let key = digest(&[token], 64);
        let reviewed = self.allowed.lock().get(&key).copied();
        if reviewed.is_some_and(|at| at.elapsed() < REMEMBERED_FOR) {
            return StatusCode::OK;
        }
        let _turn = self.turn.acquire().await;
        match self.review(token).await {
            Ok(StatusCode::OK) => {
                let mut allowed = self.allowed.lock();
                if allowed.len() >= MOST_REMEMBERED {
                    allowed.clear();
                }
                allowed.insert(key, Instant::now());
                StatusCode::OK
            }
            Ok(refusal) => {
                self.allowed.lock().remove(&key);
                refusal
            }
            // The metrics are needed most while the API server is away.
            Err(_) if reviewed.is_some() => StatusCode::OK,
            Err(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

async fn check(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if request.uri().path() != PATH {
        return next.run(request).await;
    }
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let verdict = match header.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => access.judge(token).await,
        _ => StatusCode::UNAUTHORIZED,
    };
    if verdict != StatusCode::OK {
        let why = "this needs a bearer token that the API server knows, with the ClusterRole berth-metrics-reader\n";
        return (verdict, why).into_response();
    }
    next.run(request).await
}

impl Runtime {
    pub async fn serve_probes(&self, port: u16, parts: Vec<Arc<dyn Monitored>>) -> anyhow::Result<()> {
        let (listener, routes): (_, Router) = (telemetry::listen(port).await?, telemetry::probes(parts));
        if !self.state().cache.settings.authenticate_metrics {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            return Ok(axum::serve(listener, routes).await?);
        }
        let access = Arc::new(Access {
            api: self.api.clone(),
            allowed: Mutex::default(),
            turn: Semaphore::new(1),
        });
        let routes = routes.layer(middleware::from_fn_with_state(access, check));
        Ok(axum::serve(tls::Listener::start(listener, tls::self_signed()?)?, routes).await?)
    }
}
