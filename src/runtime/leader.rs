//! Leader election on a Lease. A leader may write only for `RENEW_DEADLINE` after it last sent a renewal, and nobody takes over
//! before `LEASE` has passed in silence, so a deposed leader has stopped before the next one starts.

use super::{Runtime, State, Write, objects};
use crate::api::names;
use crate::cache::{Cache, Kind};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use serde_json::{Value, json};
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

fn lease_version(cache: &Cache) -> Option<u64> {
    Some(cache.leases.get(cache.own(names::LEADER_LEASE))?.meta.version)
}

#[derive(Clone, Copy)]
struct ObservedLease {
    version: Option<u64>,
    is_anothers: bool,
    /// Silence means something only while the Lease's watch works.
    is_watched: bool,
    /// A replica whose watches are broken could reconcile nothing, so it leaves the Lease to another.
    can_lead: bool,
}

/// The version of the Lease that a replica last saw, and since when by its own monotonic clock.
struct Candidate {
    seen: Option<u64>,
    since: Instant,
}

#[derive(Debug, PartialEq)]
enum Step {
    Bid,
    Wait(Duration),
}

impl Candidate {
    fn step(&mut self, lease: &ObservedLease, now: Instant) -> Step {
        if lease.version != self.seen || !lease.is_watched {
            self.seen = lease.version;
            self.since = now;
        }
        let left = LEASE.saturating_sub(now - self.since);
        if !lease.can_lead {
            Step::Wait(RETRY)
        } else if lease.is_anothers && !left.is_zero() {
            Step::Wait(left.max(RETRY))
        } else {
            Step::Bid
        }
    }
}

impl Election {
    pub fn new(pod: &str, address: IpAddr) -> Self {
        Self {
            identity: format!("{pod}_{address}"),
            until: Mutex::new(None),
        }
    }

    pub fn leads(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// The address of the leader, if that is another replica.
    pub fn other_leader(&self, cache: &Cache) -> Option<IpAddr> {
        holder(cache)
            .filter(|holder| *holder != self.identity)?
            .split_once('_')?
            .1
            .parse()
            .ok()
    }

    pub async fn run(&self, runtime: &Runtime) {
        let mut candidate = Candidate {
            seen: None,
            since: Instant::now(),
        };
        loop {
            let (step, bid) = {
                let state = runtime.state();
                (
                    candidate.step(&self.observe(&state), Instant::now()),
                    bid(&state.cache, Some(&self.identity)),
                )
            };
            let pause = match step {
                Step::Bid if self.send_bid(runtime, &bid).await => RENEWAL,
                Step::Bid => RETRY,
                Step::Wait(pause) => pause,
            };
            self.sync_activity(runtime);
            let version = lease_version(&runtime.state().cache);
            let changed = runtime.until(|state| (lease_version(&state.cache) != version).then_some(()));
            let _ = timeout(pause, changed).await;
        }
    }

    fn observe(&self, state: &State) -> ObservedLease {
        ObservedLease {
            version: lease_version(&state.cache),
            is_anothers: holder(&state.cache).is_some_and(|holder| holder != self.identity),
            is_watched: state.cache.table(Kind::Lease).is_loaded(),
            can_lead: state.is_synced(),
        }
    }

    /// Returns whether the bid won.
    async fn send_bid(&self, runtime: &Runtime, bid: &Write) -> bool {
        let sent = Instant::now();
        let won = matches!(timeout(RENEWAL, runtime.send(bid)).await, Ok(Ok(_)));
        if won {
            *self.until.lock() = Some(sent + RENEW_DEADLINE);
        }
        won
    }

    /// Starts or stops the reconciles.
    fn sync_activity(&self, runtime: &Runtime) {
        if self.other_leader(&runtime.state().cache).is_some() {
            *self.until.lock() = None;
        }
        let leads = self.leads();
        if leads != runtime.state().is_active() {
            tracing::info!(leads, "leadership changed");
            runtime.change(|state| state.set_active(leads));
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self, runtime: &Runtime) {
        *self.until.lock() = None;
        runtime.change(|state| state.set_active(false));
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
    let name = cache.own(names::LEADER_LEASE);
    let spec = LeaseSpec {
        holder_identity: holder.map(String::from),
        lease_duration_seconds: Some(LEASE.as_secs() as i32),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..Default::default()
    };
    let Some(lease) = cache.leases.get(&name) else {
        let metadata = objects::labelled(names::APP, "berth");
        return Write::create(
            Kind::Lease,
            &name,
            Lease {
                metadata,
                spec: Some(spec),
            },
        );
    };
    let mut patch = json!({"spec": spec});
    if holder.is_none() {
        patch["spec"]["holderIdentity"] = Value::Null;
    }
    Write::patch(&lease.meta, patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANOTHERS: ObservedLease = ObservedLease {
        version: Some(1),
        is_anothers: true,
        is_watched: true,
        can_lead: true,
    };

    /// The last step, after seeing the Lease at each of these seconds.
    fn after(looks: &[(u64, ObservedLease)]) -> Step {
        let start = Instant::now();
        let mut candidate = Candidate {
            seen: None,
            since: start,
        };
        let steps = looks
            .iter()
            .map(|(at, lease)| candidate.step(lease, start + Duration::from_secs(*at)));
        steps.collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn anothers_lease_is_taken_only_after_a_whole_term_of_watched_silence() {
        let wait = |seconds| Step::Wait(Duration::from_secs(seconds));
        let renewed = ObservedLease {
            version: Some(2),
            ..ANOTHERS
        };
        let unwatched = ObservedLease {
            is_watched: false,
            can_lead: false,
            ..ANOTHERS
        };
        assert_eq!(after(&[(0, ANOTHERS), (14, ANOTHERS)]), wait(1));
        assert_eq!(after(&[(0, ANOTHERS), (15, ANOTHERS)]), Step::Bid);
        assert_eq!(after(&[(0, ANOTHERS), (10, renewed), (15, renewed)]), wait(10));
        assert_eq!(after(&[(0, ANOTHERS), (10, unwatched), (15, ANOTHERS)]), wait(10));
    }

    #[test]
    fn a_free_lease_is_taken_at_once_but_not_by_a_replica_with_a_broken_watch() {
        let free = ObservedLease {
            is_anothers: false,
            ..ANOTHERS
        };
        assert_eq!(after(&[(0, free)]), Step::Bid);
        assert_eq!(
            after(&[(
                0,
                ObservedLease {
                    can_lead: false,
                    ..free
                }
            )]),
            Step::Wait(RETRY)
        );
    }
}
