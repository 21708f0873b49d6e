//! Plays a history, and has the oracle check the promises after each step.

use crate::api::{Server, Snapshot};
use crate::cluster::{Cluster, SPARE, Trouble, register};
use crate::fs::MemoryFs;
use crate::history::{self, Action, Mishap, NAMES, NAMESPACES, RESERVATIONS, SLOTS, Step, UserAction};
use crate::machine::Machine;
use crate::oracle::{Failure, Oracle};
use crate::replica::Replica;
use crate::story::Story;
use crate::{at_rest, oracle, users};
use berth::api::names;
use berth::cache::Kind;
use berth::storage::Disk;
use berth::types::StoreId;
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;

pub struct Run {
    pub cluster: Cluster,
    pub oracle: Oracle,
    snapshot: Option<Snapshot>,
    renames: usize,
    story: Option<Story>,
}

impl Run {
    fn new(story: Option<Story>) -> Self {
        Self {
            cluster: Cluster::new(),
            oracle: Oracle::default(),
            snapshot: None,
            renames: 0,
            story,
        }
    }

    pub fn play(steps: &[Step]) -> Result<Oracle, Failure> {
        let mut run = Self::new(None);
        run.play_to_the_end(steps).map(|()| run.oracle)
    }

    pub fn story_of(steps: &[Step]) -> String {
        let mut run = Self::new(Some(Story::default()));
        let failure = run.play_to_the_end(steps).unwrap_err();
        format!("{failure}\n{}", run.story.unwrap().text)
    }

    /// Plays the steps, lets all come to rest, and deletes everything.
    fn play_to_the_end(&mut self, steps: &[Step]) -> Result<(), Failure> {
        self.step((Action::Rounds(2), 0))?;
        steps.iter().try_for_each(|step| self.step(*step))?;
        self.settle(3)?;
        let reservations = NAMESPACES
            .into_iter()
            .flat_map(|namespace| RESERVATIONS.map(|name| UserAction::Unreserve(namespace, name)));
        for action in (0..SLOTS)
            .map(UserAction::ForceDeletePod)
            .chain([UserAction::Forget])
            .chain(NAMES.map(UserAction::DeleteRestore))
            .chain(["open/view", "limited/view"].map(UserAction::Delete))
            .chain(NAMES.map(UserAction::Delete))
            .chain(NAMES.map(UserAction::DeleteSnapshot))
            .chain(NAMES.map(UserAction::DeleteMove))
            .chain(reservations)
        {
            self.step((Action::User(action), 0))?;
        }
        self.settle(1000)?;
        // Each piece of data may wait for its successor's delay, and then for its own.
        let is_counting_down = |cluster: &Cluster| {
            let mut all = cluster.server.truth.stored_volumes.all();
            all.any(|data| data.status.erase_at.is_some())
        };
        for _ in 0..20 {
            if is_counting_down(&self.cluster) {
                self.settle(oracle::REPLACED_KEEP_FOR as i64)?;
            }
        }
        at_rest::check_empty(&self.cluster)
    }

    /// Heals, and runs until nothing is written, even after `pause` and after the longest back-off.
    fn settle(&mut self, pause: i64) -> Result<(), Failure> {
        self.step((Action::Mishap(Mishap::Heal), 0))?;
        let mut quiet = 0;
        for round in 0..200 {
            let before = self.cluster.server.state.revision;
            self.step((Action::Rounds(1), round))?;
            let truth = &self.cluster.server.truth;
            let mut mounts = self.cluster.machines.iter().flat_map(|machine| &machine.mounts);
            let is_stopping = mounts.any(|mount| {
                truth
                    .pods
                    .get(&mount.pod)
                    .is_none_or(|pod| pod.meta.uid != mount.pod_uid)
            });
            quiet = if self.cluster.server.state.revision == before && !is_stopping {
                quiet + 1
            } else {
                0
            };
            match quiet {
                // An agent can work on its disk for a round without a write to the API.
                0 | 1 => {}
                2 => self.step((Action::Wait(pause), 0))?,
                3 => self.step((Action::Wait(11), 0))?,
                4 => self.step((Action::Wait(6), 0))?,
                _ => {
                    self.oracle.accounts.settled(&self.cluster.server.truth);
                    self.cluster
                        .controller
                        .check_no_wake_up_was_lost(self.cluster.server.now)?;
                    return at_rest::check_settled(&self.cluster);
                }
            }
        }
        Err(format!(
            "it never comes to rest; it last wrote to {:?}",
            self.cluster.server.latest
        ))
    }

    fn step(&mut self, (action, seed): Step) -> Result<(), Failure> {
        let mut random = Rng::with_seed(seed);
        let cluster = &mut self.cluster;
        if history::disturbs_accounts(action) {
            self.oracle.accounts.disturbed();
        }
        match action {
            Action::User(action) => users::act(action, &mut cluster.server, &mut self.oracle),
            Action::Mishap(Mishap::CopyStore(at)) => return self.copy_store(at),
            Action::Mishap(mishap) => self.go_wrong(mishap, &mut random),
            Action::Controller(trouble) => cluster.run_controllers(trouble, &mut random),
            Action::Agent(machine, trouble) => cluster.run_agent(machine, trouble, &mut random),
            Action::Kubernetes => cluster.run_kubernetes(&mut self.oracle)?,
            Action::Rounds(count) => {
                let calm = Trouble::default();
                let round = [
                    Action::Controller(calm),
                    Action::Agent(0, calm),
                    Action::Agent(1, calm),
                    Action::Kubernetes,
                ];
                return (0..count)
                    .flat_map(|_| round)
                    .try_for_each(|action| self.step((action, random.u64(..))));
            }
            Action::Wait(seconds) => {
                // The guard assumes a binding for 10 s, and Berth counts on its watch of pods being no further behind.
                cluster
                    .controller
                    .watches
                    .follow(&cluster.server, |kind| if kind == Kind::Pod { 0 } else { usize::MAX });
                cluster.server.now += SignedDuration::from_secs(seconds);
            }
            Action::Settle => return self.settle(3),
        }
        if let Some(story) = &mut self.story {
            story.note(action, &self.cluster);
        }
        self.oracle.check(&self.cluster)
    }

    /// The copy turns up while the original is present. From then on it must never be used, wherever the original goes.
    fn copy_store(&mut self, at: usize) -> Result<(), Failure> {
        if self.cluster.copy.is_some() {
            return Ok(());
        }
        self.settle(3)?;
        let Cluster {
            server, machines, copy, ..
        } = &mut self.cluster;
        let disk = Disk {
            fs: machines[at].disk.fs.copy(),
            root: "".into(),
        };
        *copy = Some(Machine::new(SPARE, disk, machines[at].store.clone(), server));
        let is_ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        server.create(Kind::Node, SPARE, json!({"status": is_ready}));
        self.settle(3)
    }

    fn go_wrong(&mut self, mishap: Mishap, random: &mut Rng) {
        let Cluster {
            server,
            controller,
            deposed,
            machines,
            copy,
        } = &mut self.cluster;
        match mishap {
            Mishap::Relist => {
                controller.watches.list(server);
                machines
                    .iter_mut()
                    .filter(|machine| !machine.cut_off)
                    .for_each(|machine| machine.watches.list(server));
            }
            Mishap::KillDisk(at) if self.oracle.dead.is_empty() && copy.is_none() => {
                let machine = &mut machines[at];
                self.oracle.disk_died(machine);
                machine.store = StoreId::derive(&["blank"]);
                machine.disk.fs = MemoryFs::new();
                machine.disk.initialize(machine.store.clone(), &machine.node).unwrap();
                reboot(machine, server);
            }
            Mishap::KillDisk(_) => {}
            Mishap::Partition(at) => {
                machines[at].cut_off = true;
                if random.bool() {
                    server.patch(Kind::Node, &machines[at].node, json!({"status": {"conditions": []}}));
                    self.oracle.was_cut_off = true;
                }
            }
            Mishap::PowerOff(at, writes) => {
                machines[at].turn(
                    server,
                    Trouble {
                        dies_after: Some(writes),
                        ..Trouble::default()
                    },
                    random,
                );
                machines[at].disk.fs.lose_power(random);
                reboot(&mut machines[at], server);
            }
            Mishap::FillDisk(at) => machines[at].disk.fs.is_full.set(true),
            Mishap::Rename(at) => {
                self.renames += 1;
                machines[at].node = format!("renamed{}", self.renames);
                reboot(&mut machines[at], server);
            }
            Mishap::SwapDisks => {
                let [one, other] = machines;
                std::mem::swap(&mut one.disk, &mut other.disk);
                std::mem::swap(&mut one.store, &mut other.store);
                reboot(one, server);
                reboot(other, server);
            }
            Mishap::SecondLeader => *deposed = Some(std::mem::replace(controller, Replica::start(server))),
            Mishap::Snapshot => self.snapshot = Some(server.state.clone()),
            Mishap::Rewind => {
                if let Some(snapshot) = &self.snapshot {
                    server.rewind(snapshot);
                    // No write outlives the API server that it was sent to.
                    *controller = Replica::start(server);
                    *deposed = None;
                    // A backup from before a copy was found cannot tell it from the original, so the admin unplugs it.
                    *copy = None;
                    server.delete(Kind::Node, SPARE);
                    server.delete(Kind::Lease, &format!("berth-system/{}", names::agent_lease(SPARE)));
                    self.oracle.rewound();
                }
            }
            Mishap::Heal => {
                *deposed = None;
                for machine in machines {
                    machine.cut_off = false;
                    machine.disk.fs.is_full.set(false);
                }
            }
            Mishap::CopyStore(_) => unreachable!("it takes many steps"),
        }
        self.report_nodes();
    }

    /// Each kubelet that can reach the cluster registers its node, and the nodes that nobody reports are not Ready.
    fn report_nodes(&mut self) {
        let Cluster { server, machines, .. } = &mut self.cluster;
        for (at, machine) in machines.iter().enumerate().filter(|(_, machine)| !machine.cut_off) {
            register(server, &machine.node, at);
        }
        for node in server.truth.table(Kind::Node).names() {
            if node.as_str() != SPARE && machines.iter().all(|machine| machine.node != node.as_str()) {
                server.patch(Kind::Node, node.as_str(), json!({"status": {"conditions": []}}));
            }
        }
    }
}

fn reboot(machine: &mut Machine, server: &Server) {
    machine.mounts.clear();
    machine.restart(server);
}
