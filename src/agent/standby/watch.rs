//! Keeps a follower at work for each group of standbys on this node, watches their primaries' nodes, and reports.

use super::follow::{Assignment, Follower};
use super::lease::{Grantor, uptime};
use super::report::{Lag, Pulse};
use crate::agent::Agent;
use crate::api::{Pairing, Phase, SealAfter, StandbyReport};
use crate::cache::object::time;
use crate::cache::{Kind, Name, StoredVolume};
use crate::runtime::Plan;
use crate::types::{Delay, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

const KUBELETS_LEASES: &str = "kube-node-lease";
/// With no heartbeat for this long, the kubelet's Lease is read.
const READ_AFTER: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// How long one problem is reported before another takes its place.
const PROBLEM_LASTS: Duration = Duration::from_secs(30);

/// What is known of one standby.
pub struct Following {
    of: VolumeId,
    node: String,
    /// The primary whose lease it renews, while its record says that it is that one's standby, and is not sealed.
    pub open_to: Option<VolumeId>,
    pub grantor: Grantor,
    /// Absent until its disk has been read.
    pub lag: Option<Lag>,
    problem: Option<(String, Instant)>,
    pub is_interrupted: bool,
    pub mended: Option<String>,
    /// No report is written before then.
    next_write: Instant,
}

impl Following {
    fn new(pairing: &Pairing) -> Self {
        Self {
            of: pairing.peer.clone(),
            node: pairing.node.clone(),
            open_to: None,
            grantor: Grantor::default(),
            lag: None,
            problem: None,
            is_interrupted: false,
            mended: None,
            next_write: Instant::now(),
        }
    }

    pub fn set_problem(&mut self, problem: Option<&str>) {
        let is_recent = self
            .problem
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() < PROBLEM_LASTS);
        if problem.is_none() || !is_recent {
            self.problem = problem.map(|why| (why.to_owned(), Instant::now()));
        }
    }

    fn report(&self, pairing: &Pairing, pulse: &Pulse, old: Option<&StandbyReport>) -> StandbyReport {
        let old = old.cloned().unwrap_or_default();
        let is_silent = pulse.is_silent(pairing.silent_after);
        let lag = match (&self.lag, pulse.alive_at) {
            (Some(lag), Some(time)) if is_silent => lag.at(time).map(|lag| Delay::Seconds(lag.as_secs() + 1)),
            (Some(lag), Some(time)) => lag.bound(time, pairing.every),
            // Nothing says how long the primary lived after the last round.
            (Some(lag), None) if is_silent || pulse.has_no_sign() => lag.bound(Timestamp::now(), pairing.every),
            _ => old.lag,
        };
        StandbyReport {
            lag,
            problem: self.problem.as_ref().map(|(why, _)| why.clone()),
            is_interrupted: self.is_interrupted,
            silent_since: (is_silent && self.lag.is_some()).then(|| old.silent_since.unwrap_or_else(Timestamp::now)),
            mended: self.mended.clone().or(old.mended),
        }
    }
}

fn pairing_of(data: &StoredVolume) -> Option<&Pairing> {
    let pairing = data.status.pairing.as_deref()?;
    let is_made = data.status.phase == Phase::Incoming && data.status.disk.is_some();
    (is_made && data.attributes().standby_of() == Some(&pairing.peer)).then_some(pairing)
}

/// The ID of a standby's request to be sealed after its primary's lease.
fn lease_end(data: &StoredVolume) -> Option<&str> {
    let seal = data.status.seal.as_ref()?;
    (seal.after == SealAfter::LeaseEnd).then_some(&seal.id)
}

/// What is asked of the group that a standby is the first of, once all its members agree, unless that is done.
fn assignment(first: &StoredVolume, all: &BTreeMap<VolumeId, StoredVolume>) -> Option<Assignment> {
    let Pairing { group, node, .. } = pairing_of(first).filter(|it| it.group.first() == Some(&first.id))?;
    let member = |id: &VolumeId| {
        let data = all.get(id)?;
        let pairing = pairing_of(data).filter(|it| it.group == *group && it.node == *node)?;
        Some((data, pairing))
    };
    let members: Vec<(&StoredVolume, &Pairing)> = group.iter().map(member).collect::<Option<_>>()?;
    let is_sealed = |data: &StoredVolume| {
        let asked = data.status.seal.as_ref().map(|seal| &seal.id);
        asked.is_some() && asked == data.sealed().map(|sealed| &sealed.request)
    };
    if members.iter().all(|(data, _)| is_sealed(data)) {
        return None;
    }
    let is_asked_of_all = |id: &&str| members.iter().all(|(data, _)| lease_end(data) == Some(id));
    Some(Assignment {
        lease_end: lease_end(first).filter(is_asked_of_all).map(str::to_owned),
        pairs: members
            .iter()
            .map(|(data, it)| (data.id.clone(), it.peer.clone()))
            .collect(),
        node: node.clone(),
    })
}

impl Agent {
    pub(super) fn tend_followers(self: &Arc<Self>) {
        let standbys: BTreeMap<VolumeId, StoredVolume> = {
            let state = self.runtime.state();
            let all = state.cache.stored_volumes.all();
            let own = all.filter(|data| data.status.node == self.node && pairing_of(data).is_some());
            own.map(|data| (data.id.clone(), data.clone())).collect()
        };
        let nodes: BTreeSet<&String> = standbys
            .values()
            .filter_map(|data| Some(&pairing_of(data)?.node))
            .collect();
        self.watch_nodes(&nodes);
        self.report_on(&standbys);

        let wanted: Vec<Assignment> = standbys.values().filter_map(|it| assignment(it, &standbys)).collect();
        let mut followers = self.standbys.followers.lock();
        followers.retain(|follower| !follower.thread.is_finished());
        for follower in followers.iter().filter(|it| !wanted.contains(&it.assignment)) {
            follower.link.cut();
        }
        for assignment in wanted {
            if !followers.iter().any(|other| other.assignment.overlaps(&assignment)) {
                followers.extend(Follower::start(self, assignment).ok());
            }
        }
    }

    fn watch_nodes(self: &Arc<Self>, nodes: &BTreeSet<&String>) {
        let mut pulses = self.standbys.pulses.lock();
        pulses.retain(|node, _| nodes.contains(node));
        for node in nodes {
            if !pulses.contains_key(*node) {
                pulses.insert((*node).clone(), Pulse::new(uptime()));
                tokio::spawn(self.clone().watch_kubelet((*node).clone()));
            }
        }
    }

    /// Reads a node's Lease while its agent is not heard, for as long as that node is of interest.
    async fn watch_kubelet(self: Arc<Self>, node: String) {
        let api = self.runtime.api.clone().with_timeout(Some(READ_TIMEOUT));
        loop {
            tokio::time::sleep(super::TICK).await;
            let Some(heartbeat) = self.standbys.pulses.lock().get(&node).map(|pulse| pulse.heartbeat) else {
                return;
            };
            if heartbeat.is_some_and(|time| uptime() < time + READ_AFTER) {
                continue;
            }
            let found = api.get(Kind::Lease, &Name::new(KUBELETS_LEASES, &node)).await;
            if let Some(pulse) = self.standbys.pulses.lock().get_mut(&node) {
                match found {
                    Ok(lease) => pulse.note_lease(lease.and_then(|it| time(&it["spec"]["renewTime"])), uptime()),
                    Err(_) => pulse.note_failed_read(uptime()),
                }
            }
        }
    }

    fn report_on(self: &Arc<Self>, standbys: &BTreeMap<VolumeId, StoredVolume>) {
        let is_synced = self.runtime.state().is_synced();
        let (pulses, mut all) = (self.standbys.pulses.lock(), self.standbys.following.lock());
        all.retain(|id, known| {
            let pairing = standbys.get(id).and_then(pairing_of);
            pairing.is_some_and(|it| it.peer == known.of && it.node == known.node)
        });
        for data in standbys.values() {
            let Some(pairing) = pairing_of(data) else { continue };
            let known = all.entry(data.id.clone()).or_insert_with(|| Following::new(pairing));
            known.grantor.note_request(lease_end(data), uptime());
            let Some(pulse) = pulses.get(&pairing.node).filter(|_| is_synced) else {
                continue;
            };
            let report = known.report(pairing, pulse, data.status.report.as_deref());
            let mut plan = Plan::new(Timestamp::now());
            plan.edit(data, |_, status| status.report = Some(Box::new(report)));
            if !plan.is_empty() && Instant::now() >= known.next_write {
                known.next_write = Instant::now() + super::TICK;
                self.write_soon(plan);
            }
        }
    }

    /// How far each standby was behind at its primary's last sign of life.
    pub(super) fn lags(&self) -> Vec<(VolumeId, Duration)> {
        let (pulses, all) = (self.standbys.pulses.lock(), self.standbys.following.lock());
        let lag = |known: &Following| known.lag.as_ref()?.at(pulses.get(&known.node)?.alive_at?);
        all.iter()
            .filter_map(|(id, known)| Some((id.clone(), lag(known)?)))
            .collect()
    }
}
