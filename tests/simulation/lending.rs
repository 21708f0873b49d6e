//! Revocable pods run in the idle room of nodes that are reserved in full, while the owners come and go.

use crate::cluster::{Cluster, LIMITED, NODE_CPU, Trouble};
use crate::oracle::{Failure, Oracle};
use berth::api::names;
use berth::cache::{By, Kind, Pod, ReservationUse};
use berth::runtime::Write;
use berth::webhook::new_pod;
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const RECLAIM_WITHIN: i64 = 8;
const OWNERS: usize = 4;
const OWNER_CPU: i64 = 450;
const JOBS: usize = 40;
const RETURNS: usize = 30;

struct Play {
    cluster: Cluster,
    random: Rng,
    /// By owner: when it returns or leaves next.
    turns: [Timestamp; OWNERS],
    returns: usize,
    /// By job: when its present pod was bound.
    started: BTreeMap<usize, Timestamp>,
    done: BTreeSet<usize>,
    evictions: usize,
    /// The UIDs of the pods that nobody may evict.
    untouchable: BTreeMap<String, String>,
}

fn pod(cpu: i64, labels: Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"resources": {"requests": {"cpu": format!("{cpu}m")}}}]}})
}

impl Play {
    fn new(seed: u64) -> Self {
        let cluster = Cluster::new();
        let mut play = Self {
            turns: [cluster.server.now; OWNERS],
            cluster,
            random: Rng::with_seed(seed),
            returns: 0,
            started: BTreeMap::new(),
            done: BTreeSet::new(),
            evictions: 0,
            untouchable: BTreeMap::new(),
        };
        play.cluster.server.delete(Kind::Quota, &format!("{LIMITED}/quota"));
        for owner in 0..OWNERS {
            let lend = json!({"reclaimWithin": format!("{RECLAIM_WITHIN}s"), "idleFor": "2s"});
            let spec = json!({"resources": {"cpu": format!("{OWNER_CPU}m")}, "lend": lend});
            play.cluster
                .server
                .create(Kind::Reservation, &format!("open/r{owner}"), json!({"spec": spec}));
        }
        for _ in 0..5 {
            play.second(false).unwrap();
        }
        for resident in 0..2 {
            play.start(
                &format!("{LIMITED}/resident{resident}"),
                pod(NODE_CPU - 2 * OWNER_CPU, json!({})),
            );
        }
        play.second(false).unwrap();
        play.cluster
            .server
            .create(Kind::Pod, &format!("{LIMITED}/rival"), pod(100, json!({})));
        play
    }

    fn start(&mut self, name: &str, mut pod: Value) {
        let server = &mut self.cluster.server;
        let patch = new_pod::mutate(&serde_json::from_value(pod.clone()).unwrap(), &server.truth.settings).unwrap();
        json_patch::patch(&mut pod, &patch).unwrap();
        server.create(Kind::Pod, name, pod);
        self.untouchable
            .insert(name.into(), server.truth.pods.get(name).unwrap().meta.uid.clone());
    }

    fn second(&mut self, with_trouble: bool) -> Result<(), Failure> {
        for round in 0..4 {
            let trouble = Trouble {
                stale: self.random.bool(),
                dies_after: (self.random.u8(..40) == 0).then(|| self.random.u32(..16)),
                pauses_after: self.random.bool().then(|| self.random.u32(..16)),
            };
            let trouble = if with_trouble && round < 2 {
                trouble
            } else {
                Trouble::default()
            };
            self.cluster.run_controllers(trouble, &mut self.random);
            if !with_trouble {
                (0..2).for_each(|at| self.cluster.run_agent(at, Trouble::default(), &mut self.random));
            }
            self.cluster.run_kubernetes(&mut Oracle::default())?;
            self.check()?;
        }
        self.cluster.server.now += SignedDuration::from_secs(1);
        Ok(())
    }

    fn move_owners(&mut self) {
        for owner in 0..OWNERS {
            let (name, now) = (format!("open/owner{owner}"), self.cluster.server.now);
            let is_bound = self.cluster.server.truth.pods.get(&name).map(|pod| pod.node.is_some());
            if now < self.turns[owner] || is_bound == Some(false) || is_bound.is_none() && self.returns >= RETURNS {
                continue;
            }
            if is_bound.is_some() {
                self.untouchable.remove(&name);
                self.cluster.server.delete(Kind::Pod, &name);
            } else {
                let cpu = self.random.i64(1..=3) * OWNER_CPU / 3;
                self.start(&name, pod(cpu, json!({names::RESERVATION: format!("r{owner}")})));
                self.returns += 1;
            }
            self.turns[owner] = now + SignedDuration::from_secs(self.random.i64(..).rem_euclid(16));
        }
    }

    /// Each needs 5 s. They ignore the signal to stop, some have a spent budget, and the kubelet never reports on some.
    fn run_jobs(&mut self) {
        let server = &mut self.cluster.server;
        for job in (0..JOBS)
            .filter(|job| !self.done.contains(job))
            .take(12)
            .collect::<Vec<_>>()
        {
            let name = format!("{LIMITED}/job{job}");
            let Some(present) = server.truth.pods.get(&name) else {
                self.evictions += usize::from(self.started.remove(&job).is_some());
                let labels =
                    json!({names::TIER: names::REVOCABLE, "budget": if job % 3 == 0 { "spent" } else { "none" }});
                let mut new = pod(100 + job as i64 % 4 * 150, labels);
                new["spec"]["terminationGracePeriodSeconds"] = json!(3600);
                server.create(Kind::Pod, &name, new);
                continue;
            };
            if present.node.is_none() {
                continue;
            }
            let started = *self.started.entry(job).or_insert(server.now);
            let has_stopped = match present.meta.deleted_at() {
                Some(end) => job % 5 != 0 && server.now >= end,
                None => server.now.duration_since(started).as_secs() >= 5 && self.done.insert(job),
            };
            if has_stopped {
                server.write(&Write::delete_at_once(&present.meta)).unwrap();
            }
        }
    }

    fn check(&self) -> Result<(), Failure> {
        let (truth, now) = (&self.cluster.server.truth, self.cluster.server.now);
        for (name, uid) in &self.untouchable {
            let Some(pod) = truth.pods.get(name).filter(|pod| pod.meta.uid == *uid) else {
                return Err(format!("{name} was evicted"));
            };
            let waited = now.duration_since(pod.meta.created).as_secs();
            promise!(
                pod.node.is_some() || waited <= RECLAIM_WITHIN,
                "{name} has waited {waited} s"
            );
        }
        let rival = truth.pods.get(format!("{LIMITED}/rival"));
        promise!(
            rival.is_none_or(|rival| rival.node.is_none()),
            "an ordinary pod got into held room"
        );
        for node in truth.nodes.all() {
            let is_real = |pod: &&Pod| !matches!(pod.role, ReservationUse::Holder(_));
            let pods = truth.pods.by(By::Node, node.meta.name.as_str()).filter(is_real);
            promise!(
                pods.map(|pod| pod.requests.get("cpu")).sum::<i64>() <= NODE_CPU,
                "{} is overfull",
                node.meta.name
            );
        }
        Ok(())
    }

    fn run(mut self) -> Result<usize, Failure> {
        for _ in 0..1500 {
            if self.done.len() == JOBS && self.returns >= RETURNS {
                return Ok(self.evictions);
            }
            self.move_owners();
            self.run_jobs();
            self.second(true)?;
        }
        Err(format!("only {} jobs finished", self.done.len()))
    }
}

#[test]
fn forty_jobs_finish_in_idle_room_and_no_owner_waits_past_its_deadline() {
    let evictions: usize = (0..12)
        .map(|seed| Play::new(seed).run().unwrap_or_else(|why| panic!("seed {seed}: {why}")))
        .sum();
    assert!(
        evictions >= 60,
        "only {evictions} borrowers were evicted, which proves too little"
    );
}
