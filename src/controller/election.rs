//! Leader election on a Lease. A leader may write only for `TENURE` after it last sent a renewal, and nobody takes over
//! before `LEASE` has passed in silence, so a deposed leader has stopped before the next one starts.

use crate::api::names;
use crate::engine::Engine;
use crate::plan::Write;
use crate::world::{Kind, World};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const LEASE: Duration = Duration::from_secs(15);
const TENURE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

pub struct Election {
    /// The pod's name and address, so that other replicas can forward to the leader.
    identity: String,
    until: Mutex<Option<Instant>>,
}

fn holder(world: &World) -> Option<&str> {
    world.leases.get(world.own(names::LEADER_LEASE))?.holder.as_deref()
}

impl Election {
    pub fn new(pod: &str, address: IpAddr) -> Self {
        Self { identity: format!("{pod}_{address}"), until: Mutex::new(None) }
    }

    pub fn leads(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// The address of the leader, if that is another replica.
    pub fn other_leader(&self, world: &World) -> Option<IpAddr> {
        holder(world).filter(|holder| *holder != self.identity)?.split_once('_')?.1.parse().ok()
    }

    pub async fn run(&self, engine: &Engine) {
        let version = |world: &World| world.leases.get(world.own(names::LEADER_LEASE)).map(|lease| lease.meta.version);
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            let bid = {
                let state = engine.state();
                if version(&state.world) != seen || state.unsynced.contains(&Kind::Lease) {
                    (seen, since) = (version(&state.world), Instant::now());
                }
                let free =
                    holder(&state.world).is_none_or(|holder| holder == self.identity) || since.elapsed() >= LEASE;
                // A replica whose watches are broken could decide nothing, so it leaves the Lease to another.
                (free && state.unsynced.is_empty()).then(|| bid(&state.world, Some(&self.identity)))
            };
            let (sent, mut won) = (Instant::now(), false);
            if let Some(bid) = &bid {
                won = matches!(timeout(RENEWAL, engine.send(bid)).await, Ok(Ok(_)));
            }
            if won {
                *self.until.lock() = Some(sent + TENURE);
            } else if self.other_leader(&engine.state().world).is_some() {
                *self.until.lock() = None;
            }
            if self.leads() != engine.state().active {
                tracing::info!(leads = self.leads(), "leadership changed");
                engine.set_active(self.leads());
            }
            let now = version(&engine.state().world);
            let pause = if won { RENEWAL } else { LEASE.saturating_sub(since.elapsed()).max(RETRY) };
            let pause = if won || bid.is_none() && engine.state().unsynced.is_empty() { pause } else { RETRY };
            let _ = timeout(pause, engine.until(|state| (version(&state.world) != now).then_some(()))).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self, engine: &Engine) {
        *self.until.lock() = None;
        engine.set_active(false);
        // Writes that are on their way land first.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let release = {
            let world = &engine.state().world;
            (holder(world) == Some(&self.identity)).then(|| bid(world, None))
        };
        if let Some(release) = release {
            let _ = timeout(RENEWAL, engine.send(&release)).await;
        }
    }
}

fn bid(world: &World, holder: Option<&str>) -> Write {
    let (name, now) = (world.own(names::LEADER_LEASE), format!("{:.6}", Timestamp::now()));
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": LEASE.as_secs(), "renewTime": now});
    match world.leases.get(&name) {
        Some(lease) => Write::patch(&lease.meta, json!({"spec": spec})),
        None => Write::create(Kind::Lease, &name, json!({"metadata": {"labels": {names::APP: "berth"}}, "spec": spec})),
    }
}
