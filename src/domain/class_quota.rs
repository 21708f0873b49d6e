//! Rations classes of disk and backends by the quotas of the chart's StorageClasses.
//!
//! Kubernetes counts a claim under the class that it names. But data gets to a fast disk, or gets an image, by other
//! routes too. So Berth counts data by where it lies and how it is kept:
//!
//! - `berth-CLASS`: all that is on stores of that class, Reservations' unused storage included.
//! - `berth-image` and `berth-quota`: all data that asks for that backend.
//! - `berth`: what none of those counts, which is the rest of the data on a store with no class.

use super::ledger::StorageLedger;
use super::quota;
use crate::api::{Phase, Reason, Remedy, names};
use crate::cache::{Cache, Store, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, StoreId};

pub const INFIX: &str = ".storageclass.storage.k8s.io/";

/// Storage that is asked for on one store.
#[derive(Clone, Copy)]
pub struct Demand<'c> {
    /// The class of the store.
    disk_class: &'c str,
    /// Absent for a Reservation's.
    backend: Option<Backend>,
    more: Bytes,
    is_new_volume: bool,
    /// The class of disk counts it already.
    is_held: bool,
}

impl<'c> Demand<'c> {
    pub fn to_hold(store: &'c Store, more: Bytes) -> Self {
        Self {
            disk_class: &store.status.class,
            backend: None,
            more,
            is_new_volume: false,
            is_held: false,
        }
    }

    /// For growth, a snapshot or a copy.
    pub fn to_add(store: &'c Store, backend: Backend, more: Bytes) -> Self {
        Self {
            backend: Some(backend),
            ..Self::to_hold(store, more)
        }
    }

    pub fn new_volume(store: &'c Store, backend: Backend, size: Bytes) -> Self {
        Self {
            is_new_volume: true,
            ..Self::to_add(store, backend, size)
        }
    }

    /// For storage that a Reservation holds, or data that only changes its backend.
    pub fn already_held(self, is_held: bool) -> Self {
        Self { is_held, ..self }
    }
}

fn is_disk_class(class: &str, disk_class: &str) -> bool {
    let named = class
        .strip_prefix(names::STORAGE_CLASS)
        .and_then(|rest| rest.strip_prefix('-'));
    named == Some(disk_class)
}

fn counts(class: &str, disk_class: &str, backend: Option<Backend>) -> bool {
    let is_of_backend = backend.is_some_and(|backend| class == names::class_of(backend));
    if class == names::STORAGE_CLASS {
        return is_of_backend && disk_class.is_empty();
    }
    is_of_backend || is_disk_class(class, disk_class)
}

/// What a namespace has under a class: its storage, and how many volumes.
fn counted(cache: &Cache, namespace: &str, class: &str) -> (Bytes, i64) {
    let disk_class = |id: &StoreId| cache.stores.get(id.as_str()).map_or("", |store| &store.status.class);
    let is_counted = |data: &&StoredVolume| {
        let attributes = data.attributes();

        counts(
            class,
            disk_class(&attributes.store),
            Some(attributes.requested_backend()),
        )
    };
    let data = || quota::data_of(cache, namespace).filter(is_counted);
    let held = cache.reservations.in_namespace(namespace).filter_map(|it| {
        let store = it
            .status
            .store
            .as_ref()
            .filter(|id| is_disk_class(class, disk_class(id)))?;
        Some((&it.meta.name, store, it.status.held.storage()))
    });
    let volumes = data().filter(|data| data.status.phase == Phase::Live && !data.attributes().is_snapshot());
    (
        StorageLedger::count(cache, data(), held).promised(),
        volumes.count() as i64,
    )
}

/// One line of a ResourceQuota, with some demands met.
struct Line<'c> {
    quota: &'c str,
    key: &'c str,
    hard: i64,
    total: i64,
    is_in_bytes: bool,
}

/// The lines that these demands add to.
fn lines<'c>(cache: &'c Cache, namespace: &str, demands: &[Demand]) -> Vec<Line<'c>> {
    let mut lines = Vec::new();
    for quota in quota::applying_to(cache, namespace) {
        for (key, hard) in &quota.hard {
            let Some((class, resource)) = key.split_once(INFIX) else {
                continue;
            };
            let of_class = || demands.iter().filter(|it| counts(class, it.disk_class, it.backend));
            let not_yet_counted = of_class().filter(|it| !(it.is_held && is_disk_class(class, it.disk_class)));
            let more: Bytes = not_yet_counted.map(|it| it.more).sum();
            let new_volumes = of_class().filter(|it| it.is_new_volume).count() as i64;
            let (total, is_in_bytes) = match resource {
                "requests.storage" if more > Bytes::ZERO => {
                    ((counted(cache, namespace, class).0 + more).signed(), true)
                }
                // A class of which there may be no claim is closed by every route.
                "persistentvolumeclaims" if new_volumes > 0 || *hard == 0 && more > Bytes::ZERO => {
                    (counted(cache, namespace, class).1 + new_volumes.max(1), false)
                }
                _ => continue,
            };
            lines.push(Line {
                quota: quota.meta.name.name(),
                key,
                hard: *hard,
                total,
                is_in_bytes,
            });
        }
    }
    lines
}

/// Returns how many bytes more would be allowed beside these demands, if there is a limit.
pub fn admit(cache: &Cache, namespace: &str, demands: &[Demand]) -> Result<Option<Bytes>, ReadyCondition> {
    let lines = lines(cache, namespace, demands);
    let Some(line) = lines.iter().find(|line| line.total > line.hard) else {
        let in_bytes = lines.iter().filter(|line| line.is_in_bytes);
        return Ok(in_bytes.map(|line| Bytes::new(line.hard - line.total)).min());
    };
    let show = |amount: i64| {
        if line.is_in_bytes {
            Bytes::new(amount).to_string()
        } else {
            amount.to_string()
        }
    };
    let message = format!(
        "this would take {} to {}, and ResourceQuota {} allows {}; raise it, or delete and purge some of that data",
        line.key,
        show(line.total),
        line.quota,
        show(line.hard)
    );
    Err(Reason::QuotaExceeded
        .because(message)
        .with_remedy(Remedy::RaiseQuota(line.quota.into())))
}

/// What Berth counts against one key of a quota, if it is a class's.
pub fn total(cache: &Cache, namespace: &str, key: &str) -> Option<i64> {
    let (class, resource) = key
        .split_once(INFIX)
        .filter(|(class, _)| class.starts_with(names::STORAGE_CLASS))?;
    let (storage, volumes) = counted(cache, namespace, class);
    match resource {
        "requests.storage" => Some(storage.signed()),
        "persistentvolumeclaims" => Some(volumes),
        _ => None,
    }
}
