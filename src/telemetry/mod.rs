//! What every long-running command has: logs, probes, metrics and a way to be stopped.

pub mod tls;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub async fn stop_signal() -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Listens on both IP families, or on IPv4 where the kernel has no IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let addresses: [std::net::SocketAddr; 2] = [([0u16; 8], port).into(), ([0u8; 4], port).into()];
    TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on port {port}"))
}

pub type MetricsPage = prometheus_client::registry::Registry;
pub type Tags = Vec<(&'static str, String)>;

/// Adds a gauge whose values are worked out at each scrape, so that none outlives its object.
pub fn gauges(page: &mut MetricsPage, name: &str, help: &str, values: impl IntoIterator<Item = (Tags, i64)>) {
    let family = Family::<Tags, Gauge>::default();
    for (tags, value) in values {
        family.get_or_create(&tags).inc_by(value);
    }
    page.register(name, help, family);
}

/// A part of a process that has a say in its readiness, and metrics of its own.
pub trait Monitored: Send + Sync + 'static {
    fn is_ready(&self) -> bool;
    fn measure(&self, page: &mut MetricsPage);
    /// Adds what takes long in a large cluster. It has a thread of its own, so that no webhook waits for it.
    fn survey(&self, _: &mut MetricsPage) {}
}

pub fn probes(parts: Vec<Arc<dyn Monitored>>) -> Router {
    Router::new()
        .route("/healthz", get(async || ()))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(parts)
}

async fn readiness(State(parts): State<Vec<Arc<dyn Monitored>>>) -> StatusCode {
    if parts.iter().all(|part| part.is_ready()) {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn metrics(State(parts): State<Vec<Arc<dyn Monitored>>>) -> impl IntoResponse {
    let mut page = MetricsPage::with_prefix("berth");
    for part in &parts {
        part.measure(&mut page);
    }
    let encoding = tokio::task::spawn_blocking(move || {
        parts.iter().for_each(|part| part.survey(&mut page));
        let mut encoded = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut encoded, &page);
        encoded
    });
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match encoding.await {
        Ok(encoded) => Ok(([(CONTENT_TYPE, format)], encoded)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

pub fn start_logging(level: tracing::Level, as_json: bool) {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    // Libraries log each failed call, which Berth reports once in its own words.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("berth", level));
    if as_json {
        logs.with(fmt::layer().json()).init()
    } else {
        logs.with(fmt::layer()).init()
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
}
