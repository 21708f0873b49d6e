//! `berth controller`: watches the cluster and, while it leads, carries out what `plan` decides.

mod capacity;
pub mod installation;
mod metrics;
mod node;
pub mod registry;
pub mod reservation;
mod search;
mod store;
pub mod volume;

use crate::api::{Reason, names};
use crate::cache::{Cache, Key, Kind};
use crate::config::Settings;
use crate::runtime::leader::Election;
use crate::runtime::locks::KeyedLocks;
use crate::runtime::{Api, ApiError, Plan, Runtime, Scope, Write, execute};
use crate::telemetry::{self, Options};
use jiff::Timestamp;
use metrics::Metrics;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

const WORKERS: usize = 16;
/// The API server keeps sending admission requests to a replica for a moment after it is told to stop.
const LINGER: Duration = Duration::from_secs(2);
/// How long a write that got no answer is given to show up in the watches, before more room is given away.
const DOUBT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The name of this pod
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address at which other replicas reach this one
    #[arg(long, env = "POD_IP")]
    pod_ip: std::net::IpAddr,
}

pub struct Controller {
    pub runtime: Runtime,
    pub election: Election,
    pub metrics: Metrics,
    pub certificates: crate::webhook::certificate::Serving,
    was_synced: AtomicBool,
    turns: Mutex<KeyedLocks>,
}

fn scopes(settings: &Settings) -> Vec<Scope> {
    use Kind::*;
    let everywhere = [
        Reservation,
        BerthVolume,
        Store,
        StoredVolume,
        Pod,
        Node,
        Pvc,
        CorePv,
        Namespace,
        Quota,
        Class,
        Job,
        PriorityClass,
    ]
    .map(Scope::all);
    let own = [Capacity, Deployment, DaemonSet, Lease].map(|kind| Scope::within(kind, &settings.namespace));
    let single = [
        Scope::all(Crd).labelled(names::APP_SELECTOR),
        Scope::one(Secret, &crate::cache::Name::new(&settings.namespace, names::WEBHOOK)),
        Scope::one(Mutating, &crate::cache::Name::of(names::WEBHOOK)),
        Scope::one(Validating, &crate::cache::Name::of(names::WEBHOOK)),
    ];
    [&everywhere[..], &own, &single].concat()
}

fn concerns(cache: &Cache, key: &Key) -> bool {
    key.0 == Kind::Secret || registry::concerns(cache, key)
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    arguments.options.start_logging();
    let settings = *arguments.options.settings;
    let scopes = scopes(&settings);
    let kinds: Vec<Kind> = scopes.iter().map(|scope| scope.kind).collect();
    let controller = Arc::new(Controller {
        runtime: Runtime::new(Api::new(kube::Config::infer().await?)?, Cache::new(settings), &kinds, concerns),
        election: Election::new(&arguments.pod_name, arguments.pod_ip),
        metrics: Metrics::default(),
        certificates: crate::webhook::certificate::Serving::default(),
        was_synced: AtomicBool::new(false),
        turns: Mutex::default(),
    });
    for scope in scopes {
        let controller = controller.clone();
        tokio::spawn(async move { controller.runtime.watch(scope).await });
    }
    let lead = async {
        tokio::select! {
            () = controller.election.run(&controller.runtime) => {}
            stop = telemetry::stop_signal() => stop?,
        }
        controller.election.resign(&controller.runtime).await;
        tokio::time::sleep(LINGER).await;
        anyhow::Ok(())
    };
    tokio::select! {
        stopped = lead => stopped,
        failed = telemetry::serve_probes(controller.clone()) => failed,
        failed = crate::webhook::serve(controller.clone()) => failed,
        () = controller.runtime.work(WORKERS, async |key| controller.reconcile(key).await) => Ok(()),
    }
}

impl Controller {
    /// Returns no plan if it must wait for its turn.
    fn plan(&self, key: &Key) -> Option<Plan> {
        let mut state = self.runtime.state();
        let reconcile =
            if key.0 == Kind::Secret { crate::webhook::certificate::reconcile } else { registry::reconcile };
        let (plan, ()) = state.reconcile(key, |cache, plan| reconcile(cache, key, plan));
        if !self.turns.lock().begin(key, &plan.pools) {
            // Otherwise each placement on a store would have the whole line for it decide again.
            state.queue.follow(key, &[]);
            return None;
        }
        state.cache.assumed.note_debounced(key, plan.debounced, plan.now);
        // The room that the plan gives away is counted before the guard can look again.
        if let Some((node, requests)) = &plan.assumed {
            state.cache.assumed.assume(node, key, "", requests.clone(), Timestamp::MAX);
        }
        Some(plan)
    }

    async fn reconcile(&self, key: &Key) -> bool {
        let (pools, done) = match self.plan(key) {
            Some(plan) => (plan.pools.clone(), self.execute(key, plan).await),
            None => (Vec::new(), true),
        };
        let called = self.turns.lock().end(key, &pools);
        called.into_iter().for_each(|key| self.runtime.state().queue.add(key));
        done
    }

    async fn execute(&self, key: &Key, plan: Plan) -> bool {
        let gives_room = !plan.pools.is_empty();
        let promised = plan.assumed.as_ref().map(|(node, _)| node.clone());
        let outcome = execute(plan, async |write| self.send(write).await).await;
        if gives_room && outcome.as_ref().is_err_and(|error| error.code == 0 || error.code >= 500) {
            tokio::time::sleep(DOUBT).await;
        }
        if let Some(error) = outcome.as_ref().err().filter(|error| !matches!(error.code, 404 | 409)) {
            tracing::warn!(kind = key.0.name(), name = %key.1, %error, "a write failed");
        }
        if let Some(node) = promised {
            self.runtime.state().cache.assumed.forget_room(&node, key);
        }
        match &outcome {
            Ok(()) => self.note_refusal(key, None).await,
            Err(error) if error.is_refusal() => self.note_refusal(key, Some(&error.message)).await,
            Err(_) => {}
        }
        outcome.is_ok()
    }

    /// A refusal gets its Event here, because the write that would record it on the object may be refused too.
    async fn note_refusal(&self, key: &Key, refusal: Option<&str>) {
        let mut plan = Plan::new(Timestamp::now());
        {
            let mut state = self.runtime.state();
            if !state.cache.assumed.note_refusal(key, refusal, plan.now) {
                return;
            }
            state.queue.add(key.clone());
            if let (Some(meta), Some(message)) = (state.cache.table(key.0).meta(&key.1), refusal) {
                plan.event(meta, Reason::Rejected.as_str(), message, true);
            }
        }
        let _ = execute(plan, async |write| self.send(write).await).await;
    }

    async fn send(&self, write: &Write) -> Result<serde_json::Value, ApiError> {
        if !self.election.leads() || !self.runtime.state().unsynced.is_empty() {
            return Err(ApiError::new(409, "this replica does not lead, or its watches are broken"));
        }
        if !matches!(write, Write::Confirm { .. }) {
            self.metrics.count_write(write.target().0);
        }
        let answer = self.runtime.send(write).await;
        if let (Write::Evict { name, .. }, Err(error)) = (write, &answer)
            && error.is_by_budget()
        {
            self.runtime.state().cache.assumed.protected.insert(name.clone(), Timestamp::now());
        }
        answer
    }
}
