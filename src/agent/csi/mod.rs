//! The CSI node plugin. One socket serves it and its registration with the kubelet, so it needs no sidecar.

mod messages;
mod mounters;
mod node;
pub mod registration;

use super::Agent;
use crate::api::names;
use anyhow::Context;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use messages::{NodeCapabilities, NodeCapability, NodeInfo, PluginInfo, Registration, RegistrationStatus, Rpc};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UnixListener;
use tokio::time::sleep;
use tonic::Status;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The kubelet sends this path, percent-encoded, as the HTTP/2 authority, and a host with `%` in it is refused. The `@`
/// turns all before it into a user name, where that is allowed.
fn socket(agent: &Agent) -> PathBuf {
    Path::new(&agent.settings.kubelet_dir).join("plugins_registry").join(format!("{}@node.sock", names::DRIVER))
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path)
}

pub async fn serve(agent: Arc<Agent>) -> anyhow::Result<()> {
    let path = socket(&agent);
    let routes = axum::Router::new().fallback(route).with_state(agent.clone());
    let mut listener = listen(&path)
        .with_context(|| format!("cannot listen at {}; is the chart's value kubeletDir right?", path.display()))?;
    loop {
        agent.registration.began();
        // Calls that are under way go on, since each connection has a task of its own.
        tokio::select! {
            failed = axum::serve(listener, routes.clone()) => return Ok(failed?),
            () = until_socket_is_spent(&agent, &path) => tracing::warn!("registering with the kubelet again"),
        }
        listener = loop {
            match listen(&path) {
                Ok(listener) => break listener,
                Err(error) => agent.registration.failed(format!("cannot listen at {}: {error}", path.display())),
            }
            sleep(CHECK_INTERVAL).await;
        };
    }
}

async fn until_socket_is_spent(agent: &Agent, path: &Path) {
    let is_there = || std::fs::metadata(path).is_ok_and(|found| found.file_type().is_socket());
    while is_there() && !agent.registration.is_retry_due() {
        sleep(CHECK_INTERVAL).await;
    }
}

async fn route(State(agent): State<Arc<Agent>>, call: Request) -> Response {
    match call.uri().path() {
        "/pluginregistration.Registration/GetInfo" => {
            agent.registration.began();
            let endpoint = socket(&agent).display().to_string();
            constant(
                call,
                Registration {
                    kind: "CSIPlugin".into(),
                    name: names::DRIVER.into(),
                    endpoint,
                    versions: vec!["1.0.0".into()],
                },
            )
            .await
        }
        "/pluginregistration.Registration/NotifyRegistrationStatus" => {
            let note = |status: RegistrationStatus| async move {
                tracing::info!(registered = status.registered, error = status.error, "the kubelet answered");
                if status.registered {
                    agent.registration.succeeded();
                } else {
                    agent.registration.failed(status.error);
                }
                Ok(())
            };
            unary(call, note).await
        }
        "/csi.v1.Identity/GetPluginInfo" => {
            constant(call, PluginInfo { name: names::DRIVER.into(), version: env!("CARGO_PKG_VERSION").into() }).await
        }
        "/csi.v1.Identity/GetPluginCapabilities" | "/csi.v1.Identity/Probe" => constant(call, ()).await,
        "/csi.v1.Node/NodeGetInfo" => constant(call, NodeInfo { node_id: agent.node.clone() }).await,
        "/csi.v1.Node/NodeGetCapabilities" => {
            let kinds = [Rpc::GET_VOLUME_STATS, Rpc::SINGLE_NODE_MULTI_WRITER, Rpc::VOLUME_MOUNT_GROUP];
            constant(
                call,
                NodeCapabilities { capabilities: kinds.map(|kind| NodeCapability { rpc: Some(Rpc { kind }) }).into() },
            )
            .await
        }
        "/csi.v1.Node/NodePublishVolume" => unary(call, |request| agent.publish(request)).await,
        "/csi.v1.Node/NodeUnpublishVolume" => unary(call, |request| agent.unpublish(request)).await,
        "/csi.v1.Node/NodeGetVolumeStats" => unary(call, |request| agent.stats(request)).await,
        _ => Status::unimplemented("Berth does not serve this call").into_http::<axum::body::Body>().into_response(),
    }
}

async fn constant(call: Request, answer: impl prost::Message + 'static) -> Response {
    unary(call, |()| async { Ok(answer) }).await
}

async fn unary<Q, A, F>(call: Request, handle: impl FnOnce(Q) -> F + Send) -> Response
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
    F: Future<Output = Result<A, Status>> + Send + 'static,
{
    let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<A, Q>::default());
    grpc.unary(Once(Some(handle)), call).await.into_response()
}

/// A service for one call.
struct Once<H>(Option<H>);

impl<Q, A: 'static, F, H> tonic::server::UnaryService<Q> for Once<H>
where
    H: FnOnce(Q) -> F,
    F: Future<Output = Result<A, Status>> + Send + 'static,
{
    type Response = A;
    type Future = BoxFuture<'static, Result<tonic::Response<A>, Status>>;

    fn call(&mut self, request: tonic::Request<Q>) -> Self::Future {
        let answer = self.0.take().map(|handle| handle(request.into_inner()));
        Box::pin(async {
            answer.ok_or_else(|| Status::internal("the call was answered before"))?.await.map(tonic::Response::new)
        })
    }
}
