//! `berth agent`: looks after the stores on one node, and mounts their volumes for the kubelet.

mod cgroups;
pub mod copy;
mod csi;
mod host_paths;
pub mod operations;
pub mod pause;
pub mod standby;
pub mod store;
mod throttle;
mod transfer;
pub mod volume;

use crate::api::names;
use crate::cache::{Cache, Key, Kind, Name, StoredVolume};
use crate::config::{METRICS_PORT, Options, Settings};
use crate::runtime::{Api, ApiError, Outcome, Plan, Runtime, Scope, State, execute};
use crate::telemetry;
use crate::types::{StoreId, VolumeId};
use csi::registration;
use operations::Operations;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use store::{active, scan, usage};
use tokio::runtime::Handle;
use tokio::sync::watch;
use volume::{host, locks};

/// Each store limits its own work, so that one that hangs cannot take every worker.
const WORKERS: usize = usize::MAX;
/// Every node asks an API server that has just returned.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The name of this node
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// The name of this pod
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address of this pod, at which other agents fetch data
    #[arg(long, env = "POD_IP")]
    pod_ip: std::net::IpAddr,
}

pub struct Agent {
    runtime: Arc<Runtime>,
    /// Lets the threads that do disk work wait for a lock or the API server.
    tasks: Handle,
    node: String,
    pod: String,
    settings: Settings,
    registration: registration::Registration,
    /// By configured path.
    scans: Mutex<BTreeMap<String, scan::Scan>>,
    /// The stores that this node may use.
    stores: Mutex<BTreeMap<StoreId, Arc<active::ActiveStore>>>,
    /// The IDs stamped on this node's directories, copies included. Only their objects are watched.
    seen: watch::Sender<BTreeSet<StoreId>>,
    notes: Mutex<BTreeMap<VolumeId, host::Notes>>,
    /// The IDs of the checks that are being answered.
    checks: Mutex<BTreeSet<String>>,
    locks: Arc<locks::Locks>,
    operations: Operations,
    pauser: pause::Pauser,
    identity: transfer::Identity,
    /// Those of other nodes' agents, as they were last read.
    endpoints: Mutex<BTreeMap<String, crate::api::Endpoint>>,
    standbys: standby::Standbys,
    /// How many volumes with many files are being measured.
    long_walks: AtomicU32,
    mounts: usage::MountCounts,
}

fn scan_key() -> Key {
    (Kind::Store, Name::of("agent/scan"))
}

fn data_key(id: &VolumeId) -> Key {
    (Kind::StoredVolume, Name::of(id.as_str()))
}

/// Runs disk work, which may take long, away from the thread that serves everything else.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<T> {
    let span = tracing::Span::current();
    Ok(tokio::task::spawn_blocking(move || span.in_scope(work)).await?)
}

/// The state of an agent that has just started. There is no election among agents, so it is active at once.
pub fn initial_state(settings: Settings, required: &[Scope]) -> State {
    let mut state = State::new(Cache::new(settings), required, &[], |_, key| {
        key.0 == Kind::StoredVolume
    });
    state.set_active(true);
    state
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    telemetry::start_logging(arguments.options.log, arguments.options.log_json);
    let (settings, node) = (*arguments.options.settings, arguments.node_name);
    let scopes = [
        Scope::one(Kind::Node, &Name::of(&node)),
        Scope::one(Kind::Lease, &Name::new(&settings.namespace, &names::agent_lease(&node))),
        Scope::all(Kind::Crd).labelled(names::APP_SELECTOR),
    ];
    let api = Api::new(kube::Config::infer().await?)?;
    let agent = Arc::new(Agent {
        runtime: Arc::new(Runtime::new(
            api,
            initial_state(settings.clone(), &scopes),
            LONGEST_PAUSE,
        )),
        tasks: Handle::current(),
        node,
        pod: arguments.pod_name,
        identity: transfer::Identity::generate(arguments.pod_ip)?,
        pauser: pause::Pauser::new(host_paths::plugin_dir(Path::new(&settings.kubelet_dir)).join("paused")),
        settings,
        registration: registration::Registration::default(),
        endpoints: Mutex::default(),
        standbys: standby::Standbys::load(),
        scans: Mutex::default(),
        stores: Mutex::default(),
        seen: watch::Sender::default(),
        notes: Mutex::default(),
        checks: Mutex::default(),
        locks: Arc::default(),
        operations: Operations::default(),
        long_walks: AtomicU32::new(0),
        mounts: usage::MountCounts::default(),
    });

    agent.enqueue(scan_key());
    let reconcile = async |key: &Key| match key.1.as_str().parse() {
        Ok(id) => agent.reconcile_volume(id).await,
        Err(_) => agent.scan_stores().await,
    };
    tokio::select! {
        stop = telemetry::stop_signal() => {
            csi::withdraw(&agent);
            agent.resign_leases().await;
            Ok(stop?)
        }
        () = agent.tend_standbys() => Ok(()),
        () = agent.throttle() => Ok(()),
        failed = agent.runtime.serve_probes(METRICS_PORT, vec![agent.runtime.clone(), agent.clone()]) => failed,
        failed = csi::serve(agent.clone()) => failed,
        failed = agent.serve_transfers() => failed,
        () = agent.runtime.work(WORKERS, reconcile) => Ok(()),
        () = agent.watch_stores() => Ok(()),
        _ = futures::future::join_all(scopes.map(|scope| agent.runtime.watch(scope))) => Ok(()),
    }
}

impl Agent {
    fn enqueue(&self, key: Key) {
        self.runtime.change(|state| state.queue.add(key));
    }

    /// What the cluster says of a volume.
    fn stored_volume(&self, id: &VolumeId) -> Option<StoredVolume> {
        self.runtime.state().cache.stored_volumes.get(id.as_str()).cloned()
    }

    /// A pod as the API server has it, unless it is gone or another has its name.
    async fn fetch_pod(&self, name: &Name, uid: &str) -> Result<Option<serde_json::Value>, ApiError> {
        let pod = self.runtime.api.get(Kind::Pod, name).await?;
        Ok(pod.filter(|pod| pod["metadata"]["uid"] == uid))
    }

    async fn execute(&self, plan: Plan) -> Outcome {
        Outcome::of(&execute(plan, async |write| self.runtime.send(write).await).await)
    }

    async fn watch_stores(&self) {
        let mut seen = self.seen.subscribe();
        while seen.changed().await.is_ok() {
            let ids: Vec<String> = seen.borrow_and_update().iter().map(StoreId::to_string).collect();
            let selector = format!(
                "{} in ({})",
                names::STORE,
                if ids.is_empty() { "none".into() } else { ids.join(",") }
            );
            let watches =
                [Kind::Store, Kind::StoredVolume].map(|kind| self.runtime.watch(Scope::all(kind).labelled(&selector)));
            tokio::select! {
                // The old watches must not run again once the tables have been marked as out of step.
                biased;
                _ = seen.changed() => seen.mark_changed(),
                _ = futures::future::join_all(watches) => {}
            }
        }
    }
}
