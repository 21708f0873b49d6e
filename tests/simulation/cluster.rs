//! Two machines and a controller, running the real decisions and the real disk format.

use crate::api::{Server, View};
use crate::fs::{CAPACITY, MemoryFs};
use berth::agent::store::reconcile::{self, ObservedNode, ObservedStore};
use berth::agent::volume::apply::{VolumeHost, VolumeReconciler};
use berth::agent::volume::reconcile::{DiskAction, ObservedVolume};
use berth::api::names;
use berth::cache::{By, Cache, Key, Kind, Name};
use berth::config::{Settings, StoreSettings};
use berth::controller::reservation::pod;
use berth::runtime::{ApiError, Plan, Write, execute};
use berth::storage::{Disk, Entry};
use berth::types::{Bytes, Delay, StoreId, VolumeAttributes, VolumeId};
use fastrand::Rng;
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io;

pub const ORPHANS_KEEP_FOR: u64 = 300;
pub const CLASS_KEEP_FOR: u64 = 30;
pub const NODE_CPU: i64 = 1000;

pub struct Mount {
    pub pod: Name,
    pub pod_uid: String,
    pub id: VolumeId,
    pub shared: bool,
}

pub struct Machine {
    pub node: String,
    pub disk: Disk<MemoryFs>,
    pub store: StoreId,
    pub view: View,
    pub cut_off: bool,
    /// Whether the agent has raised the store's epoch since it started.
    pub holds: bool,
    pub mounts: Vec<Mount>,
}

pub struct Cluster {
    pub server: Server,
    pub controller: View,
    pub machines: [Machine; 2],
}

/// What goes wrong in one turn of a process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trouble {
    pub stale: bool,
    /// It dies after this many writes, and never hears the answer to the last.
    pub dies_after: Option<u32>,
}

fn run(plan: Plan, mut send: impl FnMut(&Write) -> Result<Value, ApiError>) {
    let _ = execute(plan, async |write| send(write)).now_or_never().unwrap();
}

impl Trouble {
    fn lag(self, random: &mut Rng) -> usize {
        if self.stale && random.bool() { random.usize(1..8) } else { 0 }
    }
}

impl Cluster {
    pub fn new() -> Self {
        let mut server = Server::new(Settings {
            orphans_keep_for: Delay::Seconds(ORPHANS_KEEP_FOR),
            wait_for_agents: Delay::ZERO,
            ..Settings::default()
        });
        for (kind, name) in [
            (Kind::Crd, names::VOLUME_CRD),
            (Kind::Crd, names::STORED_VOLUME_CRD),
            (Kind::Namespace, "ns"),
            (Kind::Deployment, "berth-system/berth-controller"),
        ] {
            server.create(kind, name, json!({}));
        }
        let parameters = json!({"keepFor": format!("{CLASS_KEEP_FOR}s")});
        server.create(Kind::Class, "berth", json!({"provisioner": names::DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "parameters": parameters}));
        let machines = [0, 1].map(|at: usize| {
            let (node, store, disk) = (
                format!("node{at}"),
                StoreId::derive(&[&at.to_string()]),
                Disk { fs: MemoryFs::new(), root: "".into() },
            );
            disk.initialize(store.clone(), &node).unwrap();
            register(&mut server, &node, at);
            Machine { node, disk, store, view: View::of(&server), cut_off: false, holds: false, mounts: Vec::new() }
        });
        Self { controller: View::of(&server), server, machines }
    }

    /// Lets the controller decide once on each object, in any order.
    pub fn run_controller(&mut self, trouble: Trouble, random: &mut Rng) {
        let Self { server, controller, .. } = self;
        controller.follow(server, |_| trouble.lag(random));
        let cache = &controller.cache;
        let all = Kind::ALL.iter().flat_map(|kind| cache.table(*kind).names().into_iter().map(|name| (*kind, name)));
        let mut keys: Vec<Key> = all.filter(|key| pod::concerns(cache, key)).collect();
        random.shuffle(&mut keys);
        let mut fuel = trouble.dies_after;
        for key in keys {
            let mut plan = Plan::new(server.now);
            registry::reconcile(&controller.cache, &key, &mut plan);
            controller.cache.assumed.note_debounced(&key, plan.debounced, plan.now);
            run(plan, |write| {
                if fuel == Some(0) {
                    return Err(ApiError::NoAnswer("dead".into()));
                }
                fuel = fuel.map(|left| left - 1);
                controller.send(server, write)
            });
        }
        if fuel == Some(0) {
            *controller = View::of(server);
        }
    }

    /// Lets an agent survey its store and tend each volume once. One that is cut off still works on its stale cache.
    pub fn run_agent(&mut self, at: usize, trouble: Trouble, random: &mut Rng) {
        let (server, machine) = (&mut self.server, &mut self.machines[at]);
        if !machine.cut_off {
            machine.view.follow(server, |_| trouble.lag(random));
        }
        machine.disk.fs.fuel.set(trouble.dies_after);
        if machine.survey(server) {
            let listing = machine.disk.list().unwrap();
            let known =
                machine.view.cache.stored_volumes.by(By::Store, machine.store.as_str()).map(|data| data.id.clone());
            for id in known
                .chain(listing.volumes)
                .chain(listing.trash.clone())
                .chain(listing.staging)
                .collect::<BTreeSet<_>>()
            {
                let _ = machine.disk.unstage(&id);
                let host = SimulatedHost {
                    cache: &machine.view.cache,
                    now: server.now,
                    in_use: machine.mounts.iter().any(|mount| mount.id == id),
                };
                let outcome = VolumeReconciler {
                    disk: &machine.disk,
                    node: &machine.node,
                    store: &machine.store,
                    id: &id,
                    measured: None,
                    sweep_failure: None,
                }
                .run(&host);
                if outcome.entry == Entry::Trashed || listing.trash.contains(&id) {
                    let _ = machine.disk.sweep(&id);
                }
                machine.execute(server, outcome.plan);
            }
        }
        if machine.disk.fs.fuel.take() == Some(0) {
            machine.restart(server);
        }
    }
}

pub fn register(server: &mut Server, node: &str, machine: usize) {
    let status = json!({
        "allocatable": {"cpu": format!("{NODE_CPU}m"), "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"machineID": machine.to_string(), "systemUUID": "same"},
    });
    server.create(
        Kind::Node,
        node,
        json!({"metadata": {"labels": {"disk": "yes", names::HOSTNAME: node}}, "status": status}),
    );
    server.patch(Kind::Node, node, json!({"status": status}));
}

impl Machine {
    pub fn restart(&mut self, server: &Server) {
        self.holds = false;
        // An agent that cannot list decides nothing, which an empty cache stands for.
        self.view =
            if self.cut_off { View::of(&Server::new(server.truth.settings.clone())).stale() } else { View::of(server) };
    }

    fn execute(&mut self, server: &mut Server, plan: Plan) {
        run(plan, |write| {
            if self.cut_off || self.disk.fs.spend().is_err() {
                return Err(ApiError::NoAnswer("no answer".into()));
            }
            // The chart's admission policy.
            let (kind, name) = write.target();
            if kind != Kind::Lease && server.get(kind, name).is_some_and(|old| old["status"]["node"] != self.node) {
                return Err(ApiError::new(403, "another node's"));
            }
            self.view.send(server, write)
        });
    }

    /// Returns whether the store is this agent's to use.
    fn survey(&mut self, server: &mut Server) -> bool {
        let (cache, Ok(Some(stamp))) = (&self.view.cache, self.disk.stamp()) else { return false };
        let settings = StoreSettings { path: "/disk".into(), ..StoreSettings::default() };
        let (space, volumes) = (self.disk.space().unwrap(), self.disk.list().unwrap().volumes.len());
        let room = Some(CAPACITY + CAPACITY);
        let (problems, keep_free) = (Vec::new(), Bytes::ZERO);
        let seen = ObservedStore {
            settings,
            stamp,
            space,
            volumes,
            problems,
            room,
            keep_free,
            unresponsive: false,
            rival: None,
        };
        let mut found = ObservedNode { stores: vec![seen], ..ObservedNode::default() };
        let usable = reconcile::may_use(cache, &self.node, &found, &found.stores[0]);
        if usable && !self.holds {
            let stamp = &mut found.stores[0].stamp;
            *stamp = self.disk.raise_epoch(stamp, &self.node).unwrap_or(stamp.clone());
        }
        self.holds = usable;
        let mut plan = Plan::new(server.now);
        reconcile::reconcile(cache, &self.node, &found, &mut plan);
        self.execute(server, plan);
        usable
    }
}

struct SimulatedHost<'a> {
    cache: &'a Cache,
    now: Timestamp,
    in_use: bool,
}

impl VolumeHost for SimulatedHost<'_> {
    fn reconcile(&self, observed: &ObservedVolume) -> (Plan, Option<DiskAction>) {
        let mut plan = Plan::new(self.now);
        let action = berth::agent::volume::reconcile::reconcile(self.cache, observed, &mut plan);
        (plan, action)
    }

    fn is_in_use(&self, _: &VolumeAttributes) -> bool {
        self.in_use
    }

    fn resize(&self, _: &VolumeAttributes) -> io::Result<()> {
        Ok(())
    }

    fn import(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn verify_import(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
