//! What every long-running command has: logs, probes, metrics and a way to be stopped.

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::serve::ListenerExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const METRICS_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct Options {
    /// The chart's values, as JSON
    #[arg(long, env = crate::config::Settings::VARIABLE, value_parser = crate::config::Settings::parse, hide_env_values = true)]
    pub settings: Box<crate::config::Settings>,
    /// error, warn, info or debug
    #[arg(long, env = "BERTH_LOG", default_value = "info")]
    log: tracing::Level,
    /// Log one JSON object a line
    #[arg(long, env = "BERTH_LOG_JSON")]
    log_json: bool,
}

impl Options {
    pub fn start_logging(&self) {
        use tracing_subscriber::{filter::Targets, fmt, prelude::*};
        // Libraries log each failed call, which Berth reports once in its own words.
        let logs = tracing_subscriber::registry().with(Targets::new().with_target("berth", self.log));
        if self.log_json {
            logs.with(fmt::layer().json()).init()
        } else {
            logs.with(fmt::layer()).init()
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    }
}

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
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))
}

pub type Tags = Vec<(&'static str, String)>;

/// Adds a gauge whose values are worked out at each scrape, so that none outlives its object.
pub fn gauges(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Tags, i64)>) {
    let family = Family::<Tags, Gauge>::default();
    for (tags, value) in values {
        family.get_or_create(&tags).inc_by(value);
    }
    registry.register(name, help, family);
}

pub trait Monitored: Send + Sync + 'static {
    fn is_ready(&self) -> bool;
    fn measure(&self, registry: &mut Registry);
}

pub async fn serve_probes(subject: Arc<impl Monitored>) -> anyhow::Result<()> {
    let measured = subject.clone();
    let ready =
        move || std::future::ready(if subject.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
    let metrics = move || {
        let (mut registry, mut page) = (Registry::with_prefix("berth"), String::new());
        measured.measure(&mut registry);
        let _ = prometheus_client::encoding::text::encode(&mut page, &registry);
        std::future::ready(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page))
    };
    let routes =
        Router::new().route("/healthz", get(async || ())).route("/readyz", get(ready)).route("/metrics", get(metrics));
    let listener = listen(METRICS_PORT).await?.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, routes).await?)
}
