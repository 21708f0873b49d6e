//! Rules on bindings and resizes. One ledger decides, the leader's, so other replicas pass the question on.

use super::guard::{self, AdmissionDecision};
use super::{PORT, answer, certificate};
use crate::api::names;
use crate::cache::object::name_of;
use crate::cache::{Kind, Name, Pod};
use crate::runtime::Api;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long a refusal waits for the cache to learn what the scheduler already knows.
const CATCH_UP: Duration = Duration::from_millis(500);
/// The scheduler may have heard of an owner's exit this much before the cache.
const HEAD_START: Duration = Duration::from_millis(200);
const FORWARD_TIMEOUT: Duration = Duration::from_millis(900);
const FORWARDED: &str = "/guard/forwarded";

/// The leader's address, and the version of the Secret with the certificates that it may show.
type Peer = (IpAddr, Option<u64>);

struct Guard {
    controller: Arc<crate::controller::Controller>,
    leader: Mutex<Option<(Peer, Api)>>,
}

pub fn routes(controller: Arc<crate::controller::Controller>) -> Router {
    let first = async |State(guard): State<Arc<Guard>>, Json(review): Json<Value>| match guard.forward(&review).await {
        Some(answer) => Json(answer),
        // This replica's cache knows all but the leader's last promises, which is better than failing open.
        None => guard.rule(&review).await,
    };
    let forwarded = async |State(guard): State<Arc<Guard>>, Json(review): Json<Value>| guard.rule(&review).await;
    let guard = Arc::new(Guard { controller, leader: Mutex::new(None) });
    Router::new()
        .route("/guard", post(first))
        .route(FORWARDED, post(forwarded))
        .route("/preemption", post(preemption))
        .with_state(guard)
}

/// This needs no promises, so any replica's cache will do.
async fn preemption(State(guard): State<Arc<Guard>>, Json(review): Json<Value>) -> Json<Value> {
    tokio::time::sleep(HEAD_START).await;
    let victim = name_of(&review["request"]["object"]);
    answer(
        &review,
        guard::admit_preemption(&guard.controller.runtime.state().cache, &victim, Timestamp::now())
            .map(|()| Vec::new()),
    )
}

fn resized_pod(request: &Value) -> Option<Pod> {
    if request["subResource"] != "resize" {
        return None;
    }
    // Its conditions tell of an earlier resize, which may have been infeasible.
    let mut pod = request["object"].clone();
    pod.get_mut("status").and_then(Value::as_object_mut).map(|status| status.remove("conditions"));
    Pod::parse(Kind::Pod, &pod).ok()
}

impl Guard {
    async fn rule(&self, review: &Value) -> Json<Value> {
        let (began, request) = (Instant::now(), &review["request"]);
        let (meta, node) = (&request["object"]["metadata"], request["object"]["target"]["name"].as_str().unwrap_or(""));
        let name = Name::new(request["namespace"].as_str().unwrap_or(""), meta["name"].as_str().unwrap_or(""));
        let (uid, dry_run) = (meta["uid"].as_str(), request["dryRun"] == true);
        let resized = resized_pod(request);
        let mut refusal = None;
        let certain = self.controller.runtime.until(|state| {
            let decision = match &resized {
                Some(pod) => guard::admit_resize(&mut state.cache, pod, dry_run, Timestamp::now()),
                None => guard::admit(&mut state.cache, &name, uid, node, dry_run, Timestamp::now()),
            };
            let certain = !matches!(decision, AdmissionDecision::Unsure(_));
            refusal = match decision {
                AdmissionDecision::Allow => None,
                AdmissionDecision::Refuse(why) | AdmissionDecision::Unsure(why) => Some(why),
            };
            certain.then_some(())
        });
        let _ = timeout(CATCH_UP, certain).await;
        self.controller.metrics.count_decision(refusal.is_none(), began.elapsed());
        if let Some(why) = &refusal {
            tracing::info!(pod = %name, why, "refused a binding or a resize");
        }
        answer(review, refusal.map_or(Ok(Vec::new()), Err))
    }

    async fn forward(&self, review: &Value) -> Option<Value> {
        let leader = self.leader()?;
        timeout(FORWARD_TIMEOUT, leader.call(http::Method::POST, FORWARDED, Some(review))).await.ok()?.ok()
    }

    fn leader(&self) -> Option<Api> {
        let state = self.controller.runtime.state();
        let secret = state.cache.secrets.get(state.cache.own(names::WEBHOOK));
        let peer = (self.controller.election.other_leader(&state.cache)?, secret.map(|it| it.meta.version));
        let mut cached = self.leader.lock();
        if cached.as_ref().is_none_or(|(known, _)| *known != peer) {
            let mut config = kube::Config::new(format!("https://{}", SocketAddr::new(peer.0, PORT)).parse().ok()?);
            config.root_cert = Some(certificate::trusted(&state.cache));
            config.tls_server_name = Some(certificate::host(&state.cache));
            *cached = Some((peer, Api::new(config).ok()?));
        }
        cached.as_ref().map(|(_, api)| api.clone())
    }
}
