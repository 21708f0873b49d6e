//! `berth controller`: watches the cluster and, while it leads, reconciles it. `registry` lists the reconcilers.

mod autoscalers;
mod backup;
mod capacity;
pub mod dispatch;
pub mod installation;
mod metrics;
mod moves;
mod node;
mod registry;
mod replace;
mod reservation;
mod restore;
mod snapshot;
mod standby;
mod store;
mod volume;

pub use registry::registry;

use crate::cache::{Cache, Key};
use crate::config::{Options, Settings};
use crate::runtime::leader::Election;
use crate::runtime::{Api, ApiError, Outcome, Registry, Runtime, State, Write, execute};
use crate::telemetry::{self, Tags};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// Nothing is handed over until the watches are back, and there are few replicas to ask.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
const WORKERS: usize = 16;
/// So a burst in one namespace leaves workers for the others, and does not crowd their writes at the API server.
const WORKERS_FOR_A_NAMESPACE: usize = 4;
/// The API server keeps sending admission requests to a replica for a moment after it is told to stop.
const LINGER: Duration = Duration::from_secs(2);
/// How long a write that got no answer is given to show up in the watches, before more room is given away.
const UNANSWERED_WRITE_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    /// The name of this pod
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address at which other replicas reach this one
    #[arg(long, env = "POD_IP")]
    pod_ip: std::net::IpAddr,
}

pub struct Controller {
    pub runtime: Arc<Runtime>,
    pub election: Arc<Election>,
    registry: Arc<Registry>,
    writes: Family<Tags, Counter>,
}

/// The state of a replica that has just started.
pub fn initial_state(settings: Settings, registry: &Arc<Registry>) -> State {
    let shared = registry.clone();
    let mut state = State::new(
        Cache::new(settings),
        &registry.required,
        &registry.optional,
        move |cache, key| shared.concerns(cache, key),
    );
    state.queue.namespace_width = Some(WORKERS_FOR_A_NAMESPACE);
    state
}

impl Controller {
    pub async fn connect(arguments: Arguments, registry: Registry) -> anyhow::Result<Self> {
        let api = Api::new(kube::Config::infer().await?)?;
        let registry = Arc::new(registry);
        Ok(Self {
            runtime: Arc::new(Runtime::new(
                api,
                initial_state(*arguments.options.settings, &registry),
                LONGEST_PAUSE,
            )),
            election: Arc::new(Election::new(&arguments.pod_name, arguments.pod_ip)),
            registry,
            writes: Family::default(),
        })
    }

    /// Runs until the process is told to stop.
    pub async fn run(&self) -> anyhow::Result<()> {
        for scope in self.registry.scopes().cloned() {
            let runtime = self.runtime.clone();
            tokio::spawn(async move { runtime.watch(scope).await });
        }
        tokio::select! {
            stopped = self.campaign() => stopped,
            () = self.runtime.work(WORKERS, async |key| self.reconcile(key).await) => Ok(()),
        }
    }

    async fn campaign(&self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.election.run(&self.runtime) => {}
            stop = telemetry::stop_signal() => stop?,
        }
        self.election.resign(&self.runtime).await;
        tokio::time::sleep(LINGER).await;
        Ok(())
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let begun = dispatch::begin(&mut self.runtime.state(), &self.registry, key, Timestamp::now());
        let Some((plan, in_flight)) = begun else {
            return Outcome::Done;
        };
        let result = execute(plan, async |write| self.send(write).await).await;
        if in_flight.gives_room() && result.as_ref().is_err_and(ApiError::may_have_written) {
            tokio::time::sleep(UNANSWERED_WRITE_PAUSE).await;
        }
        let event = in_flight.end(&mut self.runtime.state(), &result, Timestamp::now());
        if let Some(event) = event {
            let _ = self.send(&event).await;
        }
        Outcome::of(&result)
    }

    async fn send(&self, write: &Write) -> Result<Value, ApiError> {
        if !self.election.leads() || !self.runtime.state().is_synced() {
            return Err(ApiError::NotLeader);
        }
        let (kind, _) = write.target();
        if !matches!(write, Write::Confirm { .. } | Write::DryRun(_)) {
            self.writes.get_or_create(&vec![("kind", kind.qualified())]).inc();
        }
        let answer = self.runtime.send(write).await;
        dispatch::note_answer(&mut self.runtime.state(), write, &answer, Timestamp::now());
        answer
    }
}
