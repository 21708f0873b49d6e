//! CSI's Identity service.

use super::messages::{DriverInfo, Empty, identity_server::Identity};
use super::{Plugin, Reply};
use crate::api::names;
use tonic::{Request, Response};

#[tonic::async_trait]
impl Identity for Plugin {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Reply<DriverInfo> {
        Ok(Response::new(DriverInfo {
            name: names::DRIVER.into(),
            version: env!("CARGO_PKG_VERSION").into(),
        }))
    }

    /// Berth has no Controller service.
    async fn get_plugin_capabilities(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn probe(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }
}
