//! What a namespace holds, and what it makes use of. `berth usage` and the metrics give the same figures.

use super::{lending, membership, quota};
use crate::api::Phase;
use crate::cache::{By, Cache, StoredVolume};
use crate::types::{Bytes, Resources};
use jiff::Timestamp;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Usage {
    /// By its Reservations. It is the sum of the next three.
    pub held: Resources,
    pub used: Resources,
    pub lent: Resources,
    pub idle: Resources,
    /// The earliest time since which a Reservation that holds CPU or memory has had no pod.
    pub idle_since: Option<Timestamp>,
    /// To its volumes, and as its Reservations' unused storage.
    pub promised: Bytes,
    /// About what its volumes' files take.
    pub written: Bytes,
    pub released: Bytes,
    pub snapshots: Bytes,
    pub quotas: Vec<QuotaLine>,
}

pub struct QuotaLine {
    pub quota: String,
    pub key: String,
    pub hard: i64,
    /// As Berth counts it.
    pub total: i64,
}

/// The namespaces that have something of Berth's.
pub fn namespaces(cache: &Cache) -> BTreeSet<&str> {
    let all = cache.namespaces.all().map(|it| it.meta.name.as_str());
    all.filter(|name| has_any(cache, name)).collect()
}

pub fn has_any(cache: &Cache, namespace: &str) -> bool {
    cache.stored_volumes.count(By::Label, namespace) > 0 || cache.reservations.in_namespace(namespace).next().is_some()
}

impl Usage {
    pub fn of(cache: &Cache, namespace: &str) -> Self {
        let (ledger, _) = quota::storage(cache, namespace, None);
        let live = quota::data_of(cache, namespace).filter(|data| data.status.phase == Phase::Live);
        let written = |data: &StoredVolume| data.status.disk.as_ref()?.written;
        let mut usage = Self {
            promised: ledger.live + ledger.reserved,
            written: live.filter_map(written).sum(),
            released: ledger.released,
            snapshots: ledger.snapshots,
            ..Self::default()
        };
        for reservation in cache.reservations.in_namespace(namespace) {
            let (status, held) = (&reservation.status, reservation.status.held.compute());
            let used = held.min(&membership::used(cache, reservation));
            // The borrowers are other namespaces' pods, which a user may be unable to see.
            let open = status.loans.iter().filter(|loan| loan.recalled_at.is_none());
            let lent = lending::lendable(&open.map(|loan| &loan.resources).sum()).min(&held.saturating_sub(&used));
            usage.idle += &held.saturating_sub(&(&used + &lent));
            usage.held += &held;
            usage.used += &used;
            usage.lent += &lent;
            if !held.is_empty() {
                usage.idle_since = usage.idle_since.into_iter().chain(status.idle_since).min();
            }
        }
        for it in quota::applying_to(cache, namespace) {
            for (key, hard) in &it.hard {
                let Some(total) = quota::total(cache, it, key) else {
                    continue;
                };
                usage.quotas.push(QuotaLine {
                    quota: it.meta.name.name().into(),
                    key: key.clone(),
                    hard: *hard,
                    total,
                });
            }
        }
        usage
    }

    pub fn compute_by_state(&self) -> [(&'static str, &Resources); 4] {
        [
            ("held", &self.held),
            ("used", &self.used),
            ("idle", &self.idle),
            ("lent", &self.lent),
        ]
    }

    pub fn storage_by_state(&self) -> [(&'static str, Bytes); 4] {
        [
            ("promised", self.promised),
            ("written", self.written),
            ("released", self.released),
            ("snapshots", self.snapshots),
        ]
    }
}
