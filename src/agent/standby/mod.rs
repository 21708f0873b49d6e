//! An agent's part in standbys.
//!
//! For a primary it holds the lease, in `leases`, and sends the rounds, in `copy::rounds`. For a standby it takes the rounds
//! and seals it, in `follow`, renews the primary's lease, in `heartbeat`, and says how it stands, in `watch`.

mod follow;
mod heartbeat;
pub mod lease;
mod leases;
pub mod report;
mod watch;

use super::Agent;
use crate::runtime::Plan;
use crate::telemetry::{MetricsPage, gauges};
use crate::types::{Bytes, VolumeId};
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const TICK: Duration = Duration::from_millis(500);
/// The kubelet gives an unmount two minutes.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a pod's end may be held up for its standby in all.
const LONGEST_FLUSH: Duration = Duration::from_secs(600);

pub struct Standbys {
    pub leases: leases::Leases,
    /// The threads that ask each node for renewals.
    heartbeats: Mutex<BTreeMap<String, JoinHandle<()>>>,
    /// For each primary that is being sent.
    pub sending: Mutex<BTreeMap<VolumeId, Arc<Link>>>,
    /// The directories in `staging` that have their mirrors, each with the most that it takes.
    pub mirrors: Mutex<BTreeMap<VolumeId, Bytes>>,
    pub sent_bytes: AtomicU64,
    /// Since when an unmount has waited for each primary's standby.
    flushing: Mutex<BTreeMap<VolumeId, Instant>>,
    /// For each standby.
    following: Mutex<BTreeMap<VolumeId, watch::Following>>,
    followers: Mutex<Vec<follow::Follower>>,
    /// For each node that has the primary of one.
    pulses: Mutex<BTreeMap<String, report::Pulse>>,
    /// A StoredVolume that is paired has changed.
    changed: Notify,
}

/// How others reach the thread at one end of a stream of rounds.
#[derive(Default)]
pub struct Link {
    socket: Mutex<Option<TcpStream>>,
    is_cut: AtomicBool,
    /// Whether it has been woken since it last rested.
    is_woken: Mutex<bool>,
    woken: Condvar,
    /// For a sender: the standbys are to have all that was written until then, without waiting for the next round.
    pub wanted: Mutex<Option<Instant>>,
    /// They do have all until then.
    pub sent: Mutex<Option<Instant>>,
}

impl Link {
    pub fn attach(&self, socket: TcpStream) -> io::Result<()> {
        *self.socket.lock() = Some(socket);
        self.ensure_not_cut()
    }

    /// It ends any wait for the other end too.
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::SeqCst);
        self.socket.lock().take().map(|socket| socket.shutdown(Shutdown::Both));
        self.wake();
    }

    pub fn ensure_not_cut(&self) -> io::Result<()> {
        if self.is_cut.load(Ordering::SeqCst) {
            return Err(crate::storage::copy::interruption("it was called off"));
        }
        Ok(())
    }

    /// The allocator keeps free pages for each thread, which is most of what an idle one takes.
    pub fn release_memory() {
        mimalloc::collect(true);
    }

    fn wake(&self) {
        *self.is_woken.lock() = true;
        self.woken.notify_all();
    }

    pub fn rest(&self, longest: Duration) {
        Self::release_memory();
        let mut is_woken = self.is_woken.lock();
        self.woken.wait_while_for(&mut is_woken, |is_woken| !*is_woken, longest);
        *is_woken = false;
    }
}

impl Standbys {
    pub fn load() -> Self {
        Self {
            leases: leases::Leases::load(),
            heartbeats: Mutex::default(),
            sending: Mutex::default(),
            mirrors: Mutex::default(),
            sent_bytes: AtomicU64::new(0),
            flushing: Mutex::default(),
            following: Mutex::default(),
            followers: Mutex::default(),
            pulses: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn note_change(&self, id: &VolumeId) {
        self.sending.lock().get(id).inspect(|link| link.wake());
        self.changed.notify_one();
    }

    /// Whether a primary's standby has all that was written until some time. If not, a round is asked for.
    fn has_sent(&self, id: &VolumeId, until: Instant) -> bool {
        let Some(link) = self.sending.lock().get(id).cloned() else {
            return false;
        };
        if *link.wanted.lock() < Some(until) {
            *link.wanted.lock() = Some(until);
            link.wake();
        }
        *link.sent.lock() >= Some(until)
    }
}

impl Agent {
    /// On a node that may be about to go, has a primary's standby brought up to date now. Returns whether there is no more
    /// to wait for.
    pub async fn flush_to_standby(&self, id: &VolumeId) -> bool {
        let began = Instant::now();
        let first_try = *self.standbys.flushing.lock().entry(id.clone()).or_insert(began);
        let is_at_stake = || {
            let state = self.runtime.state();
            // A node that shuts down says that it is not Ready.
            let may_go = state
                .cache
                .nodes
                .get(&self.node)
                .is_some_and(|it| it.is_being_drained() || !it.ready);
            let data = state.cache.stored_volumes.get(id.as_str());
            may_go && data.is_some_and(|it| it.status.pairing.is_some() && !it.has_expired())
        };
        while is_at_stake() && !self.standbys.has_sent(id, began) && first_try.elapsed() < LONGEST_FLUSH {
            if began.elapsed() > FLUSH_TIMEOUT {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.standbys.flushing.lock().remove(id);
        true
    }
    pub async fn tend_standbys(self: &Arc<Self>) {
        loop {
            self.tend_leases();
            self.tend_heartbeats();
            self.tend_senders();
            self.tend_followers();
            // A burst of changes is looked at once.
            tokio::time::sleep(TICK / 20).await;
            let _ = tokio::time::timeout(TICK, self.standbys.changed.notified()).await;
        }
    }

    /// Whatever fails is decided again at the next tick.
    fn write_soon(&self, plan: Plan) {
        for write in plan.steps {
            let runtime = self.runtime.clone();
            tokio::spawn(async move { runtime.send(&write).await });
        }
    }

    pub fn measure_standbys(&self, page: &mut MetricsPage) {
        let tags = |id: &VolumeId| {
            let owner = self.stored_volume(id)?.attributes().owner.clone();
            Some(vec![("namespace", owner.namespace), ("name", owner.name)])
        };
        let lags = self.lags().into_iter();
        let lags = lags.filter_map(|(id, lag)| Some((tags(&id)?, lag.as_secs().try_into().ok()?)));
        gauges(
            page,
            "standby_lag_seconds",
            "How far a standby on this node is behind",
            lags,
        );
        let lapsed = self.standbys.leases.lapsed();
        let help = "1 for each volume whose pods are frozen because its lease has run out";
        gauges(
            page,
            "lease_lapsed",
            help,
            lapsed.iter().filter_map(|id| Some((tags(id)?, 1))),
        );
        let sent =
            prometheus_client::metrics::counter::ConstCounter::new(self.standbys.sent_bytes.load(Ordering::Relaxed));
        page.register(
            "standby_sent_bytes",
            "The content of files that was sent to standbys",
            sent,
        );
    }
}
