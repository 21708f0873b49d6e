//! How commands reach the cluster, name its objects, and see a change through.

pub mod change;
pub mod connection;
pub mod kubeconfig;
pub mod subject;
pub mod tenant;
