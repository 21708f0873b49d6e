//! CSI's Node service. `publish` does the mounting.

use super::messages::{
    Empty, NodeCapabilities, NodeCapability, NodeInfo, PublishRequest, Rpc, RpcKind, VolumeAtPath, VolumeStats,
    node_server::Node,
};
use super::{Plugin, Reply};

use tonic::{Request, Response};

#[tonic::async_trait]
impl Node for Plugin {
    async fn node_get_info(&self, _: Request<Empty>) -> Reply<NodeInfo> {
        Ok(Response::new(NodeInfo {
            node_id: self.0.node.clone(),
        }))
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Reply<NodeCapabilities> {
        let kinds = [
            RpcKind::GetVolumeStats,
            RpcKind::SingleNodeMultiWriter,
            RpcKind::VolumeMountGroup,
        ];
        let capabilities = kinds.map(|kind| NodeCapability {
            rpc: Some(Rpc { kind: kind.into() }),
        });
        Ok(Response::new(NodeCapabilities {
            capabilities: capabilities.into(),
        }))
    }

    async fn node_publish_volume(&self, request: Request<PublishRequest>) -> Reply<Empty> {
        self.0.clone().publish(request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn node_unpublish_volume(&self, request: Request<VolumeAtPath>) -> Reply<Empty> {
        self.0.clone().unpublish(request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn node_get_volume_stats(&self, request: Request<VolumeAtPath>) -> Reply<VolumeStats> {
        self.0.clone().stats(request.into_inner()).await.map(Response::new)
    }
}
