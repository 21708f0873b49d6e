//! The runtime against small servers, most of which play an API server's bad moments.

mod absent;
mod busy;
mod restart;
mod telemetry;

use super::{Api, Runtime, Scope, State};
use crate::cache::{Cache, Kind};
use crate::config::Settings;
use std::time::Duration;

async fn runtime_with(server: axum::Router) -> Runtime {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, server).into_future());
    let api = Api::new(kube::Config::new(address.parse().unwrap())).unwrap();
    let state = State::new(Cache::new(Settings::default()), &[], &[], |_, _| true);
    Runtime::new(api, state, Duration::from_millis(100))
}

/// Watches a kind until `until` is done.
async fn while_watching<T>(runtime: &Runtime, kind: Kind, until: impl Future<Output = T>) -> T {
    tokio::select! {
        () = runtime.watch(Scope::all(kind)) => unreachable!(),
        found = until => found,
    }
}
