//! The admission webhooks, served over TLS by every controller replica. All fail open but those of a claim's source
//! and of drain locks.

mod binding;
mod certificate;
pub mod drain_lock;
pub mod guard;
mod metrics;
mod new_claim;
pub mod new_pod;
pub mod preemption;
mod review;
mod spelling;
mod view;

use crate::api::names;
use crate::cache::{Kind, Name};
use crate::config::Settings;
use crate::runtime::leader::Election;
use crate::runtime::{Registry, Runtime, Scope};
use crate::telemetry;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use metrics::GuardMetrics;
use std::sync::Arc;

/// The API server's limit on one object, and room for the review around it.
const LARGEST_REVIEW: usize = 4 << 20;

pub struct Webhooks {
    runtime: Arc<Runtime>,
    election: Arc<Election>,
    certificates: certificate::Serving,
    leader: binding::LeaderClient,
    metrics: GuardMetrics,
}

/// Adds what keeps the webhooks' certificate current.
pub fn register(registry: &mut Registry, settings: &Settings) {
    registry.required.extend([
        Scope::one(Kind::Secret, &Name::new(&settings.namespace, names::WEBHOOK)),
        Scope::one(Kind::Mutating, &Name::of(names::WEBHOOK)),
        Scope::one(Kind::Validating, &Name::of(names::WEBHOOK)),
    ]);
    registry.add_for_all(Kind::Secret, certificate::reconcile);
}

impl Webhooks {
    pub fn new(runtime: Arc<Runtime>, election: Arc<Election>) -> Self {
        Self {
            runtime,
            election,
            certificates: Default::default(),
            leader: Default::default(),
            metrics: Default::default(),
        }
    }

    pub async fn serve(self: Arc<Self>) -> anyhow::Result<()> {
        let port = self.runtime.state().cache.settings.webhook_port;
        let certificates = Arc::new(certificate::Resolver(self.clone()));
        let listener = telemetry::tls::Listener::start(telemetry::listen(port).await?, certificates)?;
        let routes = Router::new()
            .route("/mutate", post(new_pod::handle))
            .route("/claim", post(new_claim::handle))
            .route("/view", post(view::handle))
            .route("/spelling", post(spelling::handle))
            // The chart gives the guard no path, so the API server calls the root until the leader has written one.
            .route("/", post(binding::handle_unproven))
            .route("/guard", post(binding::handle_unproven))
            .route("/guard/{token}", post(binding::handle))
            .route("/guard/{token}/forwarded", post(binding::handle_forwarded))
            .route("/preemption", post(preemption::handle))
            .route("/drain-lock", post(drain_lock::handle))
            .with_state(self)
            .layer(DefaultBodyLimit::max(LARGEST_REVIEW));
        Ok(axum::serve(listener, routes).await?)
    }
}
