//! The leases of this node's primaries. `lease` has the rules, and `pause::watchdog` enforces them.

use super::lease::{Lease, Reading, TERM, uptime};
use crate::agent::pause::watchdog::{self, Guarded};
use crate::agent::pause::writing_mounts;
use crate::agent::{Agent, blocking};
use crate::api::Phase;
use crate::cache::{Kind, Name, StoredVolume};
use crate::runtime::{ApiError, Plan, Write};
use crate::types::VolumeId;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

/// With no renewal for this long, the API server is asked for one.
const READ_AFTER: Duration = Duration::from_millis(2500);
const READ_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Held {
    lease: Lease,
    pods: BTreeSet<String>,
    /// Whether `pods` has those that came before the lease.
    knows_pods: bool,
    is_over: bool,
    /// Its standby, and that one's node.
    peer: Option<(VolumeId, String)>,
    /// No read begins before then.
    next_read: Duration,
}

pub struct Leases {
    held: Mutex<BTreeMap<VolumeId, Held>>,
    watchdog: Mutex<Option<Child>>,
}

fn publish(held: &BTreeMap<VolumeId, Held>) -> io::Result<()> {
    let guarded = |held: &Held| Guarded {
        until: held.lease.until(),
        pods: held.pods.clone(),
        is_over: held.is_over,
    };
    watchdog::write(&held.iter().map(|(id, held)| (id.clone(), guarded(held))).collect())
}

/// Data that says that it is leased, and has no lease here, may have been failed over while this node was off.
fn first_lease(data: &StoredVolume) -> Held {
    let until = if data.status.leased {
        Duration::ZERO
    } else {
        uptime() + TERM
    };
    Held {
        lease: Lease::lasting_until(until),
        ..Held::default()
    }
}

fn is_primary(data: &StoredVolume) -> bool {
    let pairing = data.status.pairing.as_ref();
    pairing.is_some_and(|it| !it.waives_lease) && data.status.phase == Phase::Live
}

impl Leases {
    /// Takes over those of an earlier agent.
    pub fn load() -> Self {
        let held = |guarded: Guarded| Held {
            lease: Lease::lasting_until(guarded.until),
            pods: guarded.pods,
            is_over: guarded.is_over,
            ..Held::default()
        };
        let earlier = watchdog::read().unwrap_or_default().into_iter();
        Self {
            held: Mutex::new(earlier.map(|(id, guarded)| (id, held(guarded))).collect()),
            watchdog: Mutex::default(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<VolumeId, Held>) -> T) -> T {
        let mut held = self.held.lock();
        let was_empty = held.is_empty();
        let outcome = change(&mut held);
        if !(was_empty && held.is_empty())
            && let Err(error) = publish(&held)
        {
            tracing::warn!(%error, "cannot tell the watchdog of the leases");
        }
        outcome
    }

    /// Puts a pod under its volume's lease, if that has one. The caller has the volume's lock, and mounts it next.
    pub fn admit(&self, data: &StoredVolume, pod: &str) -> Result<(), String> {
        let mut all = self.held.lock();
        if !is_primary(data) && !all.contains_key(&data.id) {
            return Ok(());
        }
        let held = all.entry(data.id.clone()).or_insert_with(|| first_lease(data));
        if held.is_over || !held.lease.is_valid(uptime()) {
            return Err(format!(
                "{} may have been failed over; it waits for its standby's agent to answer, or for half a minute",
                data.id
            ));
        }
        held.pods.insert(pod.into());
        publish(&all).map_err(|error| format!("its lease cannot be written to the node's /run: {error}"))
    }

    pub fn dismiss(&self, id: &VolumeId, pod: &str) {
        self.change(|all| all.get_mut(id).map(|held| held.pods.remove(pod)));
    }

    /// The nodes that have the standbys.
    pub fn peers(&self) -> BTreeSet<String> {
        let all = self.held.lock();
        all.values().filter_map(|held| Some(held.peer.clone()?.1)).collect()
    }

    /// The primaries whose standbys are on a node, each with that standby.
    pub fn pairs_with(&self, node: &str) -> Vec<(VolumeId, VolumeId)> {
        let pair = |(id, held): (&VolumeId, &Held)| {
            let (standby, its_node) = held.peer.as_ref()?;
            (its_node == node).then(|| (id.clone(), standby.clone()))
        };
        self.held.lock().iter().filter_map(pair).collect()
    }

    /// A standby that has been replaced meanwhile has no say any more.
    pub fn note_grants<'p>(&self, pairs: impl Iterator<Item = &'p (VolumeId, VolumeId)>, asked_at: Duration) {
        self.change(|all| {
            for (id, standby) in pairs {
                let is_its = |held: &&mut Held| held.peer.as_ref().is_some_and(|(peer, _)| peer == standby);
                if let Some(held) = all.get_mut(id).filter(is_its) {
                    held.lease.note_grant(asked_at);
                }
            }
        });
    }

    /// The volumes whose pods are frozen.
    pub fn lapsed(&self) -> Vec<VolumeId> {
        let (all, now) = (self.held.lock(), uptime());
        let lapsed = all
            .iter()
            .filter(|(_, held)| !held.pods.is_empty() && !held.lease.is_valid(now));
        lapsed.map(|(id, _)| id.clone()).collect()
    }

    /// Starts it if need be. Returns whether it runs.
    fn keep_watchdog(&self) -> bool {
        let mut child = self.watchdog.lock();
        child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.held.lock().is_empty() {
            return false;
        }
        let is_running = watchdog::is_running();
        if !is_running && child.is_none() {
            *child = watchdog::start()
                .inspect_err(|error| tracing::warn!(%error, "cannot start the watchdog"))
                .ok();
        }
        is_running
    }
}

/// Brings a lease in line with its StoredVolume. Returns whether it is still needed.
fn review(held: &mut Held, data: Option<&StoredVolume>, now: Duration) -> bool {
    let Some(data) = data else {
        return !held.pods.is_empty();
    };
    held.is_over = data.has_expired() || data.is_superseded();
    match data.status.pairing.as_deref() {
        _ if held.is_over => held.peer = None,
        Some(pairing) if is_primary(data) => {
            held.peer = Some((pairing.peer.clone(), pairing.node.clone()));
            return true;
        }
        // Its standby was taken away or its lease waived, unless this is a backup of etcd from before it had one.
        _ if data.status.revocation.is_none() && held.lease.is_valid(now) => return false,
        _ => {}
    }
    !held.pods.is_empty()
}

impl Agent {
    pub(super) fn tend_leases(self: &Arc<Self>) {
        let leases = &self.standbys.leases;
        let is_watched = leases.keep_watchdog();
        let known: BTreeSet<VolumeId> = leases.held.lock().keys().cloned().collect();
        let (own, is_synced): (BTreeMap<VolumeId, StoredVolume>, bool) = {
            let state = self.runtime.state();
            let all = state.cache.stored_volumes.all();
            let own =
                all.filter(|data| data.status.node == self.node && (is_primary(data) || known.contains(&data.id)));
            (
                own.map(|data| (data.id.clone(), data.clone())).collect(),
                state.is_synced(),
            )
        };
        let now = uptime();
        leases.change(|all| {
            // No unmount follows a mount that failed.
            let pods_dir = std::path::Path::new(&self.settings.kubelet_dir).join("pods");
            for held in all.values_mut().filter(|held| held.is_over) {
                held.pods.retain(|pod| pods_dir.join(pod).exists());
            }
            if is_synced {
                for data in own.values().filter(|data| is_primary(data) && !data.has_expired()) {
                    all.entry(data.id.clone()).or_insert_with(|| first_lease(data));
                }
                all.retain(|id, held| !known.contains(id) && !own.contains_key(id) || review(held, own.get(id), now));
            }
            for (id, held) in all.iter_mut().filter(|(_, held)| !held.is_over) {
                if now + TERM > held.lease.until() + READ_AFTER && now >= held.next_read {
                    held.next_read = now + READ_TIMEOUT;
                    tokio::spawn(self.clone().read_lease(id.clone()));
                }
                let Some(data) = own.get(id) else { continue };
                if !held.knows_pods {
                    self.find_pods(data);
                } else if is_watched && is_synced && is_primary(data) && !data.status.leased {
                    let mut plan = Plan::new(Timestamp::now());
                    plan.edit(data, |_, status| status.leased = true);
                    self.write_soon(plan);
                }
            }
        });
    }

    fn find_pods(self: &Arc<Self>, data: &StoredVolume) {
        let Some(lock) = self.locks.try_lock(&data.id) else {
            return;
        };
        let (agent, data) = (self.clone(), data.clone());
        let find = move || {
            let _lock = lock;
            let store = agent.store_of(&data.id)?;
            let mounts = writing_mounts(&agent, &store.volume(&data.id, data.attributes())).ok()?;
            agent.standbys.leases.change(|all| {
                let held = all.get_mut(&data.id)?;
                held.pods = mounts.into_iter().map(|(pod, _)| pod).collect();
                held.knows_pods = true;
                Some(())
            })
        };
        tokio::spawn(blocking(find));
    }

    async fn read_stored_volume(&self, id: &VolumeId) -> Result<Option<StoredVolume>, ApiError> {
        let api = self.runtime.api.clone().with_timeout(Some(READ_TIMEOUT));
        let found = api.get(Kind::StoredVolume, &Name::of(id.as_str())).await?;
        let parsed = found.map(|json| StoredVolume::parse(Kind::StoredVolume, &json));
        parsed
            .transpose()
            .map_err(|error| ApiError::NotServed(error.to_string()))
    }

    async fn read_lease(self: Arc<Self>, id: VolumeId) {
        let asked_at = uptime();
        let reading = match self.read_stored_volume(&id).await {
            Ok(data) => Reading::of(data.as_ref(), self.runtime.state().cache.installation().is_some()),
            Err(_) => Reading::Failed,
        };
        self.standbys.leases.change(|all| {
            all.get_mut(&id)
                .map(|held| held.lease.note_reading(asked_at, uptime(), reading))
        });
    }

    /// Gives up the leases as this agent is replaced or uninstalled, so that its absence freezes nobody. Their volumes are
    /// not failed over unasked until the next agent takes them again. A node that shuts down keeps them.
    pub async fn resign_leases(&self) {
        let ids: Vec<VolumeId> = self.standbys.leases.held.lock().keys().cloned().collect();
        if ids.is_empty() {
            return;
        }
        let api = self.runtime.api.clone().with_timeout(Some(READ_TIMEOUT));
        let is_removed = match api
            .get(Kind::Pod, &Name::new(&self.settings.namespace, &self.pod))
            .await
        {
            Ok(pod) => pod.is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string()),
            Err(error) => has_lost_its_rights(&error),
        };
        if is_removed {
            futures::future::join_all(ids.iter().map(|id| self.resign_lease(id))).await;
        }
    }

    async fn resign_lease(&self, id: &VolumeId) {
        const TRIES: usize = 3;
        let withdraw = async || match self.read_stored_volume(id).await? {
            Some(data) if Reading::of(Some(&data), true) == Reading::Revoked => Ok(false),
            Some(data) => {
                let write = Write::patch(&data.meta, json!({"status": {"leased": null}}));
                self.runtime.api.write(&write).await.map(|_| true)
            }
            None => Ok(true),
        };
        for _ in 0..TRIES {
            let is_withdrawn = match withdraw().await {
                Err(ApiError::Conflict(_)) => continue,
                other => other.unwrap_or_else(|error| has_lost_its_rights(&error)),
            };
            return self.standbys.leases.change(|all| {
                if is_withdrawn && all.get(id).is_some_and(|held| held.lease.is_valid(uptime())) {
                    all.remove(id);
                }
            });
        }
    }
}

/// An uninstall removes the agents' account along with them.
fn has_lost_its_rights(error: &ApiError) -> bool {
    match error {
        ApiError::Forbidden(_) => true,
        ApiError::NotServed(message) => message.contains("Unauthorized"),
        _ => false,
    }
}
