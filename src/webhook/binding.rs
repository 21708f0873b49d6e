//! The handler for bindings and resizes. `guard` has the rule.
//!
//! One ledger decides, the leader's, so other replicas pass the question on.

use super::guard::{self, AdmissionDecision};
use super::review::{Answer, Review};
use super::{Webhooks, certificate};
use crate::api::names;
use crate::cache::{Cache, Kind, Name, Pod};
use crate::runtime::Api;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::core::DynamicObject;
use kube::core::admission::AdmissionRequest;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long a refusal waits for the cache to learn what the scheduler already knows.
const CATCH_UP: Duration = Duration::from_millis(500);
const FORWARD_TIMEOUT: Duration = Duration::from_millis(900);

/// The leader's address, and the version of the Secret with the certificates that it may show.
type Peer = (IpAddr, Option<u64>);

/// A connection to the leader, kept for as long as that stays the same.
#[derive(Default)]
pub struct LeaderClient(Mutex<Option<(Peer, Api)>>);

enum Question {
    Bind {
        pod: Name,
        uid: Option<String>,
        node: String,
    },
    Resize(Box<Pod>),
}

impl Question {
    fn of(request: &AdmissionRequest<DynamicObject>) -> Option<Self> {
        let mut object = request.object.clone()?;
        if request.sub_resource.as_deref() == Some("resize") {
            // Its conditions tell of an earlier resize, which may have been infeasible.
            if let Some(status) = object.data.get_mut("status").and_then(Value::as_object_mut) {
                status.remove("conditions");
            }
            return Pod::parse(Kind::Pod, &json!(object))
                .ok()
                .map(|pod| Self::Resize(Box::new(pod)));
        }
        let binding: v1::Binding = object.try_parse().ok()?;
        let pod = Name::new(request.namespace.as_ref()?, &binding.metadata.name?);
        Some(Self::Bind {
            pod,
            uid: binding.metadata.uid,
            node: binding.target.name?,
        })
    }

    fn pod(&self) -> &Name {
        match self {
            Self::Bind { pod, .. } => pod,
            Self::Resize(pod) => &pod.meta.name,
        }
    }

    fn decide(&self, cache: &mut Cache, dry_run: bool) -> AdmissionDecision {
        match self {
            Self::Bind { pod, uid, node } => guard::admit(cache, pod, uid.as_deref(), node, dry_run, Timestamp::now()),
            Self::Resize(pod) => guard::admit_resize(cache, pod, dry_run, Timestamp::now()),
        }
    }
}

fn is_api_server(webhooks: &Webhooks, token: &str) -> bool {
    certificate::is_guard_token(&webhooks.runtime.state().cache, token)
}

pub async fn handle(State(webhooks): State<Arc<Webhooks>>, Path(token): Path<String>, body: Bytes) -> Response {
    let is_proven = is_api_server(&webhooks, &token);
    if is_proven && let Some(answer) = forward(&webhooks, &token, body.clone()).await {
        return ([(CONTENT_TYPE, "application/json")], answer).into_response();
    }
    // This replica's cache knows all but what the leader has just assumed, which is better than failing open.
    match Review::parse(&body) {
        Ok(review) => rule(&webhooks, review, is_proven).await.into_response(),
        Err(rejection) => rejection.into_response(),
    }
}

pub async fn handle_forwarded(
    State(webhooks): State<Arc<Webhooks>>,
    Path(token): Path<String>,
    review: Review<DynamicObject>,
) -> Answer {
    rule(&webhooks, review, is_api_server(&webhooks, &token)).await
}

pub async fn handle_unproven(State(webhooks): State<Arc<Webhooks>>, review: Review<DynamicObject>) -> Answer {
    rule(&webhooks, review, false).await
}

/// Any pod can reach this port, so a caller that is not proven to be the API server gets an answer, and changes nothing.
async fn rule(webhooks: &Webhooks, review: Review<DynamicObject>, is_proven: bool) -> Answer {
    let began = Instant::now();
    let Some(question) = Question::of(&review.0) else {
        return review.answer(None);
    };
    let mut refusal = None;
    let certain = webhooks.runtime.until(|state| {
        let decision = question.decide(&mut state.cache, review.0.dry_run || !is_proven);
        let is_certain = !matches!(decision, AdmissionDecision::Unsure(_));
        refusal = match decision {
            AdmissionDecision::Allow => None,
            AdmissionDecision::Refuse(why) | AdmissionDecision::Unsure(why) => Some(why),
        };
        is_certain.then_some(())
    });
    let _ = timeout(CATCH_UP, certain).await;
    if !is_proven {
        return review.answer(refusal);
    }
    webhooks.metrics.count(refusal.is_none(), began.elapsed());
    if let Some(why) = &refusal {
        tracing::info!(pod = %question.pod(), why, "refused a binding or a resize");
    }
    review.answer(refusal)
}

/// Returns the leader's answer, to be passed on as it is.
async fn forward(webhooks: &Webhooks, token: &str, review: Bytes) -> Option<Bytes> {
    let leader = other_leader(webhooks)?;
    let path = format!("/guard/{token}/forwarded");
    let answer = leader.call_with_bytes(http::Method::POST, &path, review);
    timeout(FORWARD_TIMEOUT, answer).await.ok()?.ok()
}

fn other_leader(webhooks: &Webhooks) -> Option<Api> {
    let cache = &webhooks.runtime.state().cache;
    let secret = cache.secrets.get(cache.own(names::WEBHOOK));
    let peer = (
        webhooks.election.other_leader(cache)?,
        secret.map(|secret| secret.meta.version),
    );
    let mut client = webhooks.leader.0.lock();
    if client.as_ref().is_none_or(|(known, _)| *known != peer) {
        let mut config = kube::Config::new(
            format!("https://{}", SocketAddr::new(peer.0, cache.settings.webhook_port))
                .parse()
                .ok()?,
        );
        config.root_cert = Some(certificate::trusted(cache));
        config.tls_server_name = Some(certificate::host(cache));
        *client = Some((peer, Api::new(config).ok()?));
    }
    client.as_ref().map(|(_, api)| api.clone())
}
