//! Another CSI driver, on node1. A volume's handle is an image with ext4, or a block device.

use super::*;
use std::sync::Once;
use tonic::{Request, Response, Status};

#[allow(dead_code)]
mod csi {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}

#[allow(dead_code)]
mod kubelet {
    include!(concat!(env!("OUT_DIR"), "/pluginregistration.rs"));
}

const NAME: &str = "csi.berth.test";
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/test@node.sock";

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Driver;

fn run(script: &str) -> Reply<csi::Empty> {
    cluster::on(1, script).attempt().map_err(Status::internal)?;
    Ok(Response::new(csi::Empty {}))
}

#[tonic::async_trait]
impl csi::node_server::Node for Driver {
    async fn node_get_info(&self, _: Request<csi::Empty>) -> Reply<csi::NodeInfo> {
        Ok(Response::new(csi::NodeInfo { node_id: "1".into() }))
    }

    async fn node_get_capabilities(&self, _: Request<csi::Empty>) -> Reply<csi::NodeCapabilities> {
        Ok(Response::new(Default::default()))
    }

    async fn node_publish_volume(&self, request: Request<csi::PublishRequest>) -> Reply<csi::Empty> {
        let csi::PublishRequest {
            volume_id,
            target_path: to,
            capability,
            read_only,
            ..
        } = request.into_inner();
        let mount = match (capability.unwrap().block, read_only) {
            (Some(_), _) => format!("mkdir -p $(dirname {to}); touch {to}; mount --bind {volume_id} {to}"),
            (None, false) => format!("mkdir -p {to}; mount -o loop {volume_id} {to}"),
            (None, true) => format!("mkdir -p {to}; mount -o loop {volume_id} {to}; mount -o remount,bind,ro {to}"),
        };
        run(&format!("! mountpoint -q {to} || exit 0; {mount}"))
    }

    async fn node_unpublish_volume(&self, request: Request<csi::VolumeAtPath>) -> Reply<csi::Empty> {
        let path = request.into_inner().path;
        run(&format!("! mountpoint -q {path} || umount {path}; rm -df {path}"))
    }

    async fn node_get_volume_stats(&self, _: Request<csi::VolumeAtPath>) -> Reply<csi::VolumeStats> {
        Err(Status::unimplemented(""))
    }
}

#[tonic::async_trait]
impl kubelet::registration_server::Registration for Driver {
    async fn get_info(&self, _: Request<kubelet::Empty>) -> Reply<kubelet::PluginInfo> {
        Ok(Response::new(kubelet::PluginInfo {
            kind: "CSIPlugin".into(),
            name: NAME.into(),
            endpoint: SOCKET.into(),
            versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(&self, _: Request<kubelet::RegistrationStatus>) -> Reply<kubelet::Empty> {
        Ok(Response::new(kubelet::Empty {}))
    }
}

async fn serve() {
    let path = cluster::path(1, SOCKET);
    let _ = std::fs::remove_file(&path);
    let routes = axum::Router::new()
        .route_service(
            "/pluginregistration.Registration/{call}",
            kubelet::registration_server::RegistrationServer::new(Driver),
        )
        .route_service("/csi.v1.Node/{call}", csi::node_server::NodeServer::new(Driver));
    axum::serve(tokio::net::UnixListener::bind(path).unwrap(), routes)
        .await
        .unwrap();
}

/// The source of a PV with a new, empty volume in an image on node1.
pub fn volume(image: &str, size: &str, is_block: bool) -> Value {
    static START: Once = Once::new();
    START.call_once(|| {
        release::system().apply([object("storage.k8s.io/v1", "CSIDriver", NAME)
            .spec(json!({"attachRequired": false, "fsGroupPolicy": "File"}))]);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        std::thread::spawn(move || runtime.block_on(serve()));
    });
    let make = if is_block {
        format!("losetup -f --show -b 4096 {image}")
    } else {
        format!("mkfs.ext4 -q {image}; echo {image}")
    };
    let handle = cluster::on(1, &format!("truncate -s {size} {image}; {make}")).ok();

    json!({"csi": {"driver": NAME, "volumeHandle": handle.trim()}, "volumeMode": if is_block { "Block" } else { "Filesystem" }})
}

pub fn remove(image: &str) {
    cluster::on(
        1,
        &format!("losetup -nO NAME -j {image} | xargs -r losetup -d; rm {image}"),
    )
    .ok();
}

/// A PV on node1 of any driver but Berth, for a claim. Its class has the namespace's name.
pub fn pv_for(t: &Namespace, claim: &str, source: Value) -> Value {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["node1"]}]});
    let pv = object("v1", "PersistentVolume", &format!("{}-{claim}", t.name)).spec(json!({
        "capacity": {"storage": "8Gi"}, "storageClassName": t.name, "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": t.name, "name": claim}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }));
    pv.spec(source)
}
