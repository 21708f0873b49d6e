//! `berth controller`: watches the cluster and, while it leads, carries out what `plan` decides.

mod election;
mod metrics;
mod turns;

use crate::admission::{self, certificate};
use crate::api::{Reason, names};
use crate::engine::{Api, ApiError, Engine, Scope, execute};
use crate::plan::{self, Plan, Write};
use crate::server::{self, Options};
use crate::settings::Settings;
use crate::world::{Key, Kind, Name, World};
use election::Election;
use jiff::Timestamp;
use metrics::Metrics;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use turns::Turns;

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
    pub engine: Engine,
    pub election: Election,
    pub metrics: Metrics,
    pub certificates: certificate::Serving,
    was_synced: AtomicBool,
    turns: Mutex<Turns>,
}

fn scopes(settings: &Settings) -> Vec<Scope> {
    use Kind::*;
    let everywhere =
        [Reservation, Volume, Store, Data, Pod, Node, Claim, Pv, Namespace, Quota, Class, Job, PriorityClass]
            .map(Scope::all);
    let own = [Capacity, Deployment, DaemonSet, Lease].map(|kind| Scope::within(kind, &settings.namespace));
    let single = [
        Scope::all(Crd).labelled(names::APP_SELECTOR),
        Scope::one(Secret, &Name::new(&settings.namespace, names::WEBHOOK)),
        Scope::one(Mutating, &Name::of(names::WEBHOOK)),
        Scope::one(Validating, &Name::of(names::WEBHOOK)),
    ];
    [&everywhere[..], &own, &single].concat()
}

fn concerns(world: &World, key: &Key) -> bool {
    key.0 == Kind::Secret || plan::concerns(world, key)
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    arguments.options.start_logging();
    let settings = *arguments.options.settings;
    let scopes = scopes(&settings);
    let kinds: Vec<Kind> = scopes.iter().map(|scope| scope.kind).collect();
    let controller = Arc::new(Controller {
        engine: Engine::new(Api::new(kube::Config::infer().await?)?, World::new(settings), &kinds, concerns),
        election: Election::new(&arguments.pod_name, arguments.pod_ip),
        metrics: Metrics::default(),
        certificates: certificate::Serving::default(),
        was_synced: AtomicBool::new(false),
        turns: Mutex::default(),
    });
    for scope in scopes {
        let controller = controller.clone();
        tokio::spawn(async move { controller.engine.watch(scope).await });
    }
    let lead = async {
        tokio::select! {
            () = controller.election.run(&controller.engine) => {}
            stop = server::stop_signal() => stop?,
        }
        controller.election.resign(&controller.engine).await;
        tokio::time::sleep(LINGER).await;
        anyhow::Ok(())
    };
    tokio::select! {
        stopped = lead => stopped,
        failed = server::serve_probes(controller.clone()) => failed,
        failed = admission::serve(controller.clone()) => failed,
        () = controller.engine.work(WORKERS, async |key| controller.reconcile(key).await) => Ok(()),
    }
}

impl Controller {
    /// Returns no plan if it must wait for its turn.
    fn decide(&self, key: &Key) -> Option<Plan> {
        let mut state = self.engine.state();
        let decide = if key.0 == Kind::Secret { certificate::decide } else { plan::decide };
        let (plan, ()) = state.decide(key, |world, plan| decide(world, key, plan));
        if !self.turns.lock().begin(key, &plan.pools) {
            // Otherwise each placement on a store would have the whole line for it decide again.
            state.queue.follow(key, &[]);
            return None;
        }
        state.world.memory.note_put_off(key, plan.put_off, plan.now);
        // The room that the plan gives away is counted before the guard can look again.
        if let Some((node, requests)) = &plan.promise {
            state.world.memory.promise(node, key, "", requests.clone(), Timestamp::MAX);
        }
        Some(plan)
    }

    async fn reconcile(&self, key: &Key) -> bool {
        let (pools, done) = match self.decide(key) {
            Some(plan) => (plan.pools.clone(), self.carry_out(key, plan).await),
            None => (Vec::new(), true),
        };
        let called = self.turns.lock().end(key, &pools);
        called.into_iter().for_each(|key| self.engine.state().queue.add(key));
        done
    }

    async fn carry_out(&self, key: &Key, plan: Plan) -> bool {
        let gives_room = !plan.pools.is_empty();
        let promised = plan.promise.as_ref().map(|(node, _)| node.clone());
        let outcome = execute(plan, async |write| self.send(write).await).await;
        if gives_room && outcome.as_ref().is_err_and(|error| error.code == 0 || error.code >= 500) {
            tokio::time::sleep(DOUBT).await;
        }
        if let Some(error) = outcome.as_ref().err().filter(|error| !matches!(error.code, 404 | 409)) {
            tracing::warn!(kind = key.0.name(), name = %key.1, %error, "a write failed");
        }
        if let Some(node) = promised {
            self.engine.state().world.memory.withdraw(&node, key);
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
            let mut state = self.engine.state();
            if !state.world.memory.note_refusal(key, refusal, plan.now) {
                return;
            }
            state.queue.add(key.clone());
            if let (Some(meta), Some(message)) = (state.world.table(key.0).meta(&key.1), refusal) {
                plan.event(meta, Reason::Rejected.as_str(), message, true);
            }
        }
        let _ = execute(plan, async |write| self.send(write).await).await;
    }

    async fn send(&self, write: &Write) -> Result<serde_json::Value, ApiError> {
        if !self.election.leads() || !self.engine.state().unsynced.is_empty() {
            return Err(ApiError::new(409, "this replica does not lead, or its watches are broken"));
        }
        if !matches!(write, Write::Confirm { .. }) {
            self.metrics.count_write(write.target().0);
        }
        let answer = self.engine.send(write).await;
        if let (Write::Evict { name, .. }, Err(error)) = (write, &answer)
            && error.is_by_budget()
        {
            self.engine.state().world.memory.protected.insert(name.clone(), Timestamp::now());
        }
        answer
    }
}
