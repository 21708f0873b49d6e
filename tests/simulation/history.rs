//! What users do and what goes wrong, one step at a time.

use crate::api::{Snapshot, View};
use crate::cluster::{Cluster, Trouble, register};
use crate::oracle::{self, Failure, Oracle};
use berth::api::{Phase, names};
use berth::cache::{By, Cache, Kind};
use berth::webhook::new_pod;
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};

const NAMES: [&str; 4] = ["brief", "usual", "forever", "claim"];
const RESERVATIONS: [&str; 3] = ["red", "green", "blue"];

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Apply {
        name: &'static str,
        mebibytes: u32,
        reservation: Option<&'static str>,
        at_once: bool,
        shared: bool,
    },
    Delete(&'static str),
    StripFinalizer(&'static str),
    Purge(&'static str),
    DeleteStoredVolume(&'static str),
    Reserve {
        name: &'static str,
        cpu: u32,
        mebibytes: u32,
    },
    Unreserve(&'static str),
    StartPod {
        slot: u8,
        claim: Option<&'static str>,
        reservation: Option<&'static str>,
        tier: bool,
        cpu: u32,
    },
    ForceDeletePod(u8),
    Controller(Trouble),
    Agent(usize, Trouble),
    Kubernetes,
    /// Every process gets this many turns, with no fault.
    Rounds(u8),
    Wait(i64),
    /// The caches have dropped events, and list again.
    Relist,
    Partition(usize),
    Heal,
    /// The agent dies at some write, and the power fails then.
    PowerOff(usize, u32),
    Rename(usize),
    SwapDisks,
    Snapshot,
    Rewind,
}

/// Each step has its own seed, so that leaving one out changes no other.
pub type Step = (Action, u64);

pub fn generate(seed: u64) -> Vec<Step> {
    let mut random = Rng::with_seed(seed);
    // A history that dwells on few names and few kinds of fault gets further with them.
    let names: Vec<&str> = (0..random.usize(1..5)).map(|_| NAMES[random.usize(..4)]).collect();
    let (reserving, faults) = (random.bool(), random.u32(..) & random.u32(..) | 1 << random.u32(..8));
    let mut steps = Vec::new();
    while steps.len() < 60 {
        let (name, held, machine) =
            (names[random.usize(..names.len())], RESERVATIONS[random.usize(..3)], random.usize(..2));
        let (reservation, cpu) = (Some(held).filter(|_| reserving && random.bool()), random.u32(1..6) * 100);
        let trouble =
            Trouble { stale: random.bool(), dies_after: Some(random.u32(..12)).filter(|_| random.u8(..3) == 0) };
        let fault = random.u32(..8);
        let action = match random.u8(..100) {
            0..11 => Action::Apply {
                name,
                mebibytes: random.u32(2..8) * 20,
                reservation,
                at_once: random.u8(..4) > 0,
                shared: random.u8(..4) == 0,
            },
            11..17 => Action::Delete(name),
            17..28 => Action::StartPod {
                slot: random.u8(..4),
                claim: Some(name).filter(|_| !reserving || random.bool()),
                reservation,
                tier: reserving && random.bool(),
                cpu,
            },
            28..35 => Action::ForceDeletePod(random.u8(..4)),
            35..40 if reserving => Action::Reserve { name: held, cpu, mebibytes: random.u32(..8) * 20 },
            40 if reserving => Action::Unreserve(held),
            41..49 => Action::Controller(trouble),
            49..56 => Action::Agent(machine, trouble),
            56..59 => Action::Kubernetes,
            59..74 => Action::Rounds(random.u8(1..7)),
            74..79 => Action::Wait([1, 20, 59, 61, 400][random.usize(..5)]),
            79 => Action::Relist,
            80..82 => Action::Purge(name),
            82.. if faults >> fault & 1 == 1 => match (fault, random.bool()) {
                (0, _) => Action::StripFinalizer(name),
                (1, _) => Action::DeleteStoredVolume(name),
                (2, true) => Action::Partition(machine),
                (2, false) => Action::Heal,
                (3, _) => Action::PowerOff(machine, random.u32(..16)),
                (4, true) => Action::Rename(machine),
                (4, false) => Action::SwapDisks,
                (_, true) => Action::Snapshot,
                (_, false) => Action::Rewind,
            },
            _ => continue,
        };
        steps.push((action, random.u64(..)));
    }
    steps
}

pub struct Run {
    pub cluster: Cluster,
    pub oracle: Oracle,
    snapshot: Option<Snapshot>,
    renames: usize,
}

fn kind_of(name: &str) -> Kind {
    if name == "claim" { Kind::Pvc } else { Kind::BerthVolume }
}

impl Run {
    pub fn new() -> Self {
        let mut run = Self { cluster: Cluster::new(), oracle: Oracle::default(), snapshot: None, renames: 0 };
        run.step((Action::Rounds(2), 0)).unwrap();
        run
    }

    /// Plays the steps, lets all come to rest, deletes everything, and checks the promises throughout.
    pub fn play(steps: &[Step]) -> Result<Oracle, Failure> {
        let mut run = Self::new();
        steps.iter().try_for_each(|step| run.step(*step))?;
        run.step((Action::Heal, 0))?;
        run.settle(3)?;
        oracle::check_settled(&run.cluster)?;
        let deletions = (0..4)
            .map(Action::ForceDeletePod)
            .chain(NAMES.map(Action::Delete))
            .chain(RESERVATIONS.map(Action::Unreserve));
        deletions.into_iter().try_for_each(|action| run.step((action, 0)))?;
        run.settle(1000)?;
        oracle::check_settled(&run.cluster).and_then(|()| oracle::check_empty(&run.cluster)).map(|()| run.oracle)
    }

    /// Runs until nothing is written, even after a pause.
    pub fn settle(&mut self, pause: i64) -> Result<(), Failure> {
        let mut quiet = 0;
        for round in 0..80 {
            let before = self.cluster.server.state.revision;
            self.step((Action::Rounds(1), round))?;
            quiet = if self.cluster.server.state.revision == before { quiet + 1 } else { 0 };
            match quiet {
                // An agent can work on its disk for a round without a write to the API.
                0 | 1 => {}
                2 => self.step((Action::Wait(pause), 0))?,
                3 => {}
                _ => return Ok(()),
            }
        }
        Err(format!("it never comes to rest; it last wrote to {:?}", self.cluster.server.latest))
    }

    pub fn step(&mut self, (action, seed): Step) -> Result<(), Failure> {
        let (mut random, cluster, calm) = (Rng::with_seed(seed), &mut self.cluster, Trouble::default());
        match action {
            Action::Controller(trouble) => cluster.run_controller(trouble, &mut random),
            Action::Agent(machine, trouble) => cluster.run_agent(machine, trouble, &mut random),
            Action::Kubernetes => cluster.run_kubernetes(&mut self.oracle)?,
            Action::Rounds(count) => {
                let round =
                    [Action::Controller(calm), Action::Agent(0, calm), Action::Agent(1, calm), Action::Kubernetes];
                return (0..count).flat_map(|_| round).try_for_each(|action| self.step((action, random.u64(..))));
            }
            Action::Wait(seconds) => {
                // The guard's promises last 10 s, and Berth counts on its watch of pods being no further behind.
                cluster.controller.follow(&cluster.server, |kind| if kind == Kind::Pod { 0 } else { usize::MAX });
                cluster.server.now += SignedDuration::from_secs(seconds);
            }
            Action::Relist
            | Action::Partition(_)
            | Action::Heal
            | Action::PowerOff(..)
            | Action::Rename(_)
            | Action::SwapDisks
            | Action::Snapshot
            | Action::Rewind => {
                self.go_wrong(action, &mut random);
            }
            _ => self.act(action),
        }
        self.oracle.check(&self.cluster)
    }

    fn go_wrong(&mut self, action: Action, random: &mut Rng) {
        let (cluster, oracle) = (&mut self.cluster, &mut self.oracle);
        let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        match action {
            Action::Relist => {
                cluster.controller = View::of(&cluster.server);
                cluster.machines.iter_mut().filter(|it| !it.cut_off).for_each(|it| it.view = View::of(&cluster.server));
            }
            Action::Partition(at) => {
                cluster.machines[at].cut_off = true;
                if random.bool() {
                    cluster.server.patch(Kind::Node, &cluster.machines[at].node, not_ready);
                }
            }
            Action::Heal => cluster.machines.iter_mut().for_each(|machine| machine.cut_off = false),
            Action::PowerOff(at, writes) => {
                cluster.run_agent(at, Trouble { stale: false, dies_after: Some(writes) }, random);
                let machine = &mut cluster.machines[at];
                machine.disk.fs.lose_power(random);
                machine.mounts.clear();
                machine.restart(&cluster.server);
            }
            Action::Rename(at) => {
                self.renames += 1;
                cluster.machines[at].node = format!("renamed{}", self.renames);
            }
            Action::SwapDisks => {
                let [one, other] = &mut cluster.machines;
                std::mem::swap(&mut one.disk, &mut other.disk);
                std::mem::swap(&mut one.store, &mut other.store);
            }
            Action::Snapshot => self.snapshot = Some(cluster.server.state.clone()),
            _ => self.snapshot.iter().for_each(|snapshot| {
                cluster.server.rewind(snapshot);
                oracle.rewound();
            }),
        }
        for (at, machine) in cluster.machines.iter_mut().enumerate() {
            if matches!(action, Action::SwapDisks) || matches!(action, Action::Rename(which) if which == at) {
                oracle.moved = true;
                machine.mounts.clear();
                machine.restart(&cluster.server);
            }
            if !machine.cut_off {
                register(&mut cluster.server, &machine.node, at);
            }
        }
        for node in cluster
            .server
            .truth
            .table(Kind::Node)
            .names()
            .iter()
            .filter(|node| cluster.machines.iter().all(|it| it.node != node.as_str()))
        {
            cluster.server.patch(Kind::Node, node.as_str(), json!({"status": {"conditions": []}}));
        }
    }

    fn act(&mut self, action: Action) {
        let (server, oracle, full) = (&mut self.cluster.server, &mut self.oracle, |name: &str| format!("ns/{name}"));
        let data_of = |truth: &Cache, name: &str| -> Vec<_> {
            truth.stored_volumes.by(By::Claim, &full(name)).cloned().collect()
        };
        match action {
            Action::Apply { name, mebibytes, reservation, at_once, shared } => {
                let size = format!("{mebibytes}Mi");
                if name == "claim" {
                    let spec = json!({"storageClassName": "berth", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
                    return server.create(Kind::Pvc, &full(name), json!({"spec": spec}));
                }
                if server.truth.volumes.get(full(name)).is_some() {
                    return server.patch(Kind::BerthVolume, &full(name), json!({"spec": {"size": size}}));
                }
                let spec = json!({
                    "size": size, "shared": shared, "reservation": reservation, "nodeSelector": at_once.then(|| json!({"disk": "yes"})),
                    "backend": if name == "usual" { "Image" } else { "Directory" },
                    "keepFor": oracle::keep_for(name).map_or("Forever".into(), |seconds| format!("{seconds}s")),
                });
                server.create(Kind::BerthVolume, &full(name), json!({"spec": spec}));
                oracle.applied(&server.truth, &full(name));
            }
            Action::Delete(name) => {
                oracle.released.insert(name.into());
                server.delete(kind_of(name), &full(name));
            }
            Action::StripFinalizer(name) => {
                // In the other order, a controller that lags would see a proper deletion, and release the data.
                server.patch(kind_of(name), &full(name), json!({"metadata": {"finalizers": null}}));
                server.delete(kind_of(name), &full(name));
            }
            Action::Purge(name) => {
                for data in data_of(&server.truth, name).iter().filter(|data| data.status.phase != Phase::Live) {
                    oracle.purged.insert(data.id.clone());
                    server.patch(
                        Kind::StoredVolume,
                        data.id.as_str(),
                        json!({"status": {"phase": "Erasing", "purge": true}}),
                    );
                }
            }
            Action::DeleteStoredVolume(name) => {
                oracle.lost_track = true;
                data_of(&server.truth, name)
                    .iter()
                    .for_each(|data| server.delete(Kind::StoredVolume, data.id.as_str()));
            }
            Action::Reserve { name, cpu, mebibytes } => {
                let object =
                    json!({"spec": {"resources": {"cpu": format!("{cpu}m"), "storage": format!("{mebibytes}Mi")}}});
                server.create(Kind::Reservation, &full(name), object.clone());
                server.patch(Kind::Reservation, &full(name), object);
            }
            Action::Unreserve(name) => server.delete(Kind::Reservation, &full(name)),
            Action::StartPod { slot, claim, reservation, tier, cpu } => {
                let volumes: Vec<Value> =
                    claim.iter().map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}})).collect();
                let mut pod = json!({
                    "metadata": {"labels": {names::RESERVATION: reservation, names::TIER: tier.then_some(names::RESERVED)}},
                    "spec": {"containers": [{"resources": {"requests": {"cpu": format!("{cpu}m")}}}], "volumes": volumes},
                });
                let patch: json_patch::Patch =
                    serde_json::from_value(new_pod::mutate(&pod, &server.truth.settings).unwrap().into()).unwrap();
                json_patch::patch(&mut pod, &patch).unwrap();
                server.create(Kind::Pod, &full(&format!("pod{slot}")), pod);
            }
            Action::ForceDeletePod(slot) => server.delete(Kind::Pod, &full(&format!("pod{slot}"))),
            _ => unreachable!("{action:?} is no act of a user"),
        }
    }
}
