//! Leader election on a Lease. A leader may write only for `RENEW_DEADLINE` after it last sent a renewal, and nobody takes over
//! before `LEASE` has passed in silence, so a deposed leader has stopped before the next one starts.

use super::{Runtime, Write};
use crate::api::names;
use crate::cache::{Cache, Kind};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const LEASE: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

pub struct Election {
    /// The pod's name and address, so that other replicas can forward to the leader.
    identity: String,
    until: Mutex<Option<Instant>>,
}

fn holder(cache: &Cache) -> Option<&str> {
    cache.leases.get(cache.own(names::LEADER_LEASE))?.holder.as_deref()
}

impl Election {
    pub fn new(pod: &str, address: IpAddr) -> Self {
        Self { identity: format!("{pod}_{address}"), until: Mutex::new(None) }
    }

    pub fn leads(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// The address of the leader, if that is another replica.
    pub fn other_leader(&self, cache: &Cache) -> Option<IpAddr> {
        holder(cache).filter(|holder| *holder != self.identity)?.split_once('_')?.1.parse().ok()
    }

    pub async fn run(&self, runtime: &Runtime) {
        let version = |cache: &Cache| cache.leases.get(cache.own(names::LEADER_LEASE)).map(|lease| lease.meta.version);
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            let bid = {
                let state = runtime.state();
                if version(&state.cache) != seen || state.unsynced.contains(&Kind::Lease) {
                    (seen, since) = (version(&state.cache), Instant::now());
                }
                let free =
                    holder(&state.cache).is_none_or(|holder| holder == self.identity) || since.elapsed() >= LEASE;
                // A replica whose watches are broken could decide nothing, so it leaves the Lease to another.
                (free && state.unsynced.is_empty()).then(|| bid(&state.cache, Some(&self.identity)))
            };
            let (sent, mut won) = (Instant::now(), false);
            if let Some(bid) = &bid {
                won = matches!(timeout(RENEWAL, runtime.send(bid)).await, Ok(Ok(_)));
            }
            if won {
                *self.until.lock() = Some(sent + RENEW_DEADLINE);
            } else if self.other_leader(&runtime.state().cache).is_some() {
                *self.until.lock() = None;
            }
            if self.leads() != runtime.state().active {
                tracing::info!(leads = self.leads(), "leadership changed");
                runtime.set_active(self.leads());
            }
            let now = version(&runtime.state().cache);
            let pause = if won { RENEWAL } else { LEASE.saturating_sub(since.elapsed()).max(RETRY) };
            let pause = if won || bid.is_none() && runtime.state().unsynced.is_empty() { pause } else { RETRY };
            let _ = timeout(pause, runtime.until(|state| (version(&state.cache) != now).then_some(()))).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self, runtime: &Runtime) {
        *self.until.lock() = None;
        runtime.set_active(false);
        // Writes that are on their way land first.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let release = {
            let cache = &runtime.state().cache;
            (holder(cache) == Some(&self.identity)).then(|| bid(cache, None))
        };
        if let Some(release) = release {
            let _ = timeout(RENEWAL, runtime.send(&release)).await;
        }
    }
}

fn bid(cache: &Cache, holder: Option<&str>) -> Write {
    let (name, now) = (cache.own(names::LEADER_LEASE), format!("{:.6}", Timestamp::now()));
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": LEASE.as_secs(), "renewTime": now});
    match cache.leases.get(&name) {
        Some(lease) => Write::patch(&lease.meta, json!({"spec": spec})),
        None => Write::create(Kind::Lease, &name, json!({"metadata": {"labels": {names::APP: "berth"}}, "spec": spec})),
    }
}
