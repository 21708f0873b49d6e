//! A node's disk and agent: the real queue, reconcilers and disk format, on a filesystem in memory.

use crate::api::Server;
use crate::cluster::Trouble;
use crate::copies::Sent;
use crate::fs::{CAPACITY, MemoryFs};

use crate::copies;
use crate::snapshots;
use crate::watches::Watches;
use berth::agent::operations::{Operation, Progress};
use berth::agent::store::backends::Support;
use berth::agent::store::reconcile::{ObservedNode, ObservedStore};
use berth::agent::volume::apply::{VolumeHost, VolumeReconciler};
use berth::agent::volume::reconcile::{DiskAction, ObservedVolume};
use berth::agent::{store::reconcile as store_reconcile, volume::reconcile as volume_reconcile};
use berth::api::Endpoint;
use berth::cache::{By, Key, Kind, Name};
use berth::config::StoreSettings;
use berth::runtime::{ApiError, Execution, Plan, Scope, State, Write};
use berth::storage::{Disk, Record, Stamp};
use berth::types::{Backend, Bytes, StoreId, VolumeAttributes, VolumeId};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

const WATCHED: [Kind; 5] = [Kind::Node, Kind::Lease, Kind::Crd, Kind::Store, Kind::StoredVolume];
const RETRY: SignedDuration = SignedDuration::from_secs(10);

pub struct Mount {
    pub pod: Name,
    pub pod_uid: String,
    pub claim: Name,
    pub claim_uid: String,
    pub is_view: bool,
    pub id: VolumeId,
    /// Whether its user asked for a volume that admits several pods.
    pub shared: bool,
    pub backend: Backend,
    /// For how many of the kubelet's turns it lasts once its pod is deleted. The pod writes until then.
    pub turns_left: u8,
}

pub struct Machine {
    pub node: String,
    pub disk: Disk<MemoryFs>,
    pub store: StoreId,
    pub watches: Watches,
    pub cut_off: bool,
    /// Whether the agent has taken the store up since it started.
    pub is_active: bool,
    pub mounts: Vec<Mount>,
    pub inbox: BTreeMap<VolumeId, Sent>,
    listed: BTreeSet<VolumeId>,
}

fn new_watches(server: &Server) -> Watches {
    Watches::new(berth::agent::initial_state(
        server.truth.settings.clone(),
        &WATCHED.map(Scope::all),
    ))
}

impl Machine {
    pub fn new(node: &str, disk: Disk<MemoryFs>, store: StoreId, server: &Server) -> Self {
        Self {
            node: node.into(),
            disk,
            store,
            watches: new_watches(server),
            cut_off: false,
            is_active: false,
            mounts: Vec::new(),
            inbox: BTreeMap::new(),
            listed: BTreeSet::new(),
        }
    }

    pub fn restart(&mut self, server: &Server) {
        self.is_active = false;
        self.listed.clear();
        self.inbox.clear();
        self.watches = new_watches(server);
    }

    pub fn enqueue(&mut self, id: &VolumeId) {
        self.watches
            .state
            .queue
            .add((Kind::StoredVolume, Name::of(id.as_str())));
    }

    /// Scans the store, and works the queue off. An agent that is cut off still works on its stale cache.
    pub fn turn(&mut self, server: &mut Server, trouble: Trouble, random: &mut Rng) {
        if !self.cut_off {
            self.watches.follow(server, |_| trouble.lag(random));
        }
        if !self.watches.state.is_synced() {
            return;
        }
        self.disk.fs.fuel.set(trouble.dies_after);
        self.scan(server);
        for _ in 0..100 {
            let Ok(key) = self.watches.state.start(server.now) else {
                break;
            };
            let succeeded = !self.is_active || self.reconcile_volume(server, &key);
            self.watches.state.queue.finish(&key, !succeeded, server.now);
        }
        if self.disk.fs.fuel.take() == Some(0) {
            self.restart(server);
        }
    }

    fn scan(&mut self, server: &mut Server) {
        let Ok(Some(stamp)) = self.disk.stamp() else { return };
        let listing = self.disk.list().unwrap();
        let store = ObservedStore {
            taken: Bytes::ZERO,
            device: None,
            settings: StoreSettings {
                path: "/disk".into(),
                ..StoreSettings::default()
            },
            stamp,
            space: self.disk.space().unwrap(),
            support: Support::default(),
            volumes: listing.volumes.len(),
            problems: Vec::new(),
            room: Some(CAPACITY + CAPACITY..=CAPACITY + CAPACITY),
            keep_free: Bytes::ZERO,
            unresponsive: false,
            rival: None,
        };
        let mut found = ObservedNode {
            stores: vec![store],
            endpoint: Some(Endpoint {
                address: [192, 0, 2, 1].into(),
                certificate: String::new(),
            }),
            ..ObservedNode::default()
        };
        let cache = &self.watches.state.cache;
        let is_usable = store_reconcile::may_use(cache, &self.node, &found, &found.stores[0]);
        let mut changed: Vec<VolumeId> = Vec::new();
        if is_usable {
            let store = &mut found.stores[0];
            store.rival = store_reconcile::rival_epoch(cache, &self.node, store);
            if !self.is_active || store.rival.is_some() {
                let ahead = Stamp {
                    epoch: store.stamp.epoch.max(store.rival.unwrap_or(0)),
                    ..store.stamp.clone()
                };
                store.stamp = self.disk.raise_epoch(&ahead, &self.node).unwrap_or(store.stamp.clone());
            }
            if !self.is_active {
                changed.extend(
                    cache
                        .stored_volumes
                        .by(By::Store, self.store.as_str())
                        .map(|data| data.id.clone()),
                );
            }
            changed.extend(self.listed.symmetric_difference(&listing.volumes).cloned());
            changed.extend(listing.trash.into_iter().chain(listing.staging));
        }
        self.listed = if is_usable { listing.volumes } else { BTreeSet::new() };
        self.is_active = is_usable;
        let mut plan = Plan::new(server.now);
        store_reconcile::reconcile(cache, &self.node, &found, &mut plan);
        self.execute(server, plan);
        changed.iter().for_each(|id| self.enqueue(id));
    }

    fn reconcile_volume(&mut self, server: &mut Server, key: &Key) -> bool {
        let id: VolumeId = key.1.as_str().parse().unwrap();
        let _ = self.disk.unstage(&id);
        let host = SimulatedHost {
            state: RefCell::new(&mut self.watches.state),
            disk: &self.disk,
            store: &self.store,
            key,
            now: server.now,
            in_use: self.mounts.iter().any(|mount| mount.id == id),
            sent: self.inbox.get(&id),
        };
        let reconciler = VolumeReconciler {
            disk: &self.disk,
            node: &self.node,
            store: &self.store,
            id: &id,
            measured: None,
            sweep_failure: None,
        };
        let applied = reconciler.run(&host);
        if applied.must_retry {
            self.watches.state.queue.add_at(key, server.now + RETRY);
        }
        if self.disk.list().unwrap().trash.contains(&id) && self.disk.sweep(&id).is_ok() {
            self.enqueue(&id);
        }
        // A copy puts the rest of its group in place too.
        let listed = self.disk.list().unwrap().volumes;
        listed
            .difference(&self.listed.clone())
            .filter(|other| **other != id)
            .for_each(|other| self.enqueue(other));
        self.execute(server, applied.plan)
    }

    fn execute(&mut self, server: &mut Server, plan: Plan) -> bool {
        let mut execution = Execution::new(plan);
        while let Some(write) = execution.next_write() {
            let answer = self.send(server, &write);
            execution.answer(&write, answer);
        }
        execution.outcome().is_ok()
    }

    fn send(&mut self, server: &mut Server, write: &Write) -> Result<Value, ApiError> {
        if self.cut_off || self.disk.fs.spend().is_err() {
            return Err(ApiError::NoAnswer("no answer".into()));
        }
        // The chart's admission policy.
        let (kind, name) = write.target();
        if kind != Kind::Lease
            && server
                .get(kind, name)
                .is_some_and(|old| old["status"]["node"] != self.node)
        {
            return Err(ApiError::Forbidden("another node's".into()));
        }
        self.watches.send(server, write)
    }
}

struct SimulatedHost<'a> {
    state: RefCell<&'a mut State>,
    disk: &'a Disk<MemoryFs>,
    store: &'a StoreId,
    key: &'a Key,
    now: Timestamp,
    in_use: bool,
    sent: Option<&'a Sent>,
}

impl VolumeHost for SimulatedHost<'_> {
    fn reconcile(&self, observed: &ObservedVolume) -> (Plan, Option<DiskAction>) {
        self.state.borrow_mut().reconcile(self.key, self.now, |cache, plan| {
            volume_reconcile::reconcile(cache, observed, plan)
        })
    }

    fn is_in_use(&self, _: &VolumeAttributes) -> bool {
        self.in_use
    }

    fn is_pristine(&self, _: &VolumeAttributes) -> bool {
        false
    }

    fn resize(&self, _: &VolumeAttributes) -> io::Result<()> {
        Ok(())
    }

    fn enforce_limit(&self, _: &Record) -> io::Result<()> {
        Ok(())
    }

    fn check_fit(&self, _: &Record, _: Bytes) -> io::Result<()> {
        Ok(())
    }

    fn operate(&self, operation: Operation) -> Progress {
        let cache = &self.state.borrow().cache;
        let target = cache.stored_volumes.get(&self.key.1).unwrap();
        match operation {
            Operation::Receive => copies::receive(target, self.disk, self.sent, self.now),
            Operation::Import(_) => copies::import(target, self.disk),
            Operation::Switch { .. } => unreachable!("no user of the simulation switches a claim"),
            Operation::Copy => Progress::Done(snapshots::take(cache, self.disk, self.store, &target.id, self.now)),
        }
    }

    fn cancel_operation(&self) -> bool {
        false
    }
}
