//! What a process watches, and which reconciler looks after each kind. A new kind is one entry here.

use super::{Plan, Scope};
use crate::cache::{Cache, Key, Kind, Name};
use std::collections::BTreeMap;

/// A pure reconciler: it reads the cache and `plan.now`, and adds writes to the plan.
pub struct Reconciler {
    pub kind: Kind,
    /// Whether an object of that kind is any of its business.
    pub concerns: fn(&Cache, &Name) -> bool,
    pub reconcile: fn(&Cache, &Name, &mut Plan),
}

#[derive(Default)]
pub struct Registry {
    /// Nothing is reconciled, and the process is not Ready, while one of these is unsynced.
    pub required: Vec<Scope>,
    /// While one of these is unsynced, only the reconciles that read it wait.
    pub optional: Vec<Scope>,
    reconcilers: BTreeMap<Kind, Reconciler>,
}

impl Registry {
    pub fn add(&mut self, reconciler: Reconciler) {
        self.reconcilers.insert(reconciler.kind, reconciler);
    }

    /// Adds a reconciler for every object of a kind.
    pub fn add_for_all(&mut self, kind: Kind, reconcile: fn(&Cache, &Name, &mut Plan)) {
        self.add(Reconciler {
            kind,
            concerns: |_, _| true,
            reconcile,
        });
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.required.iter().chain(&self.optional)
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.reconcilers.keys().copied()
    }

    pub fn concerns(&self, cache: &Cache, (kind, name): &Key) -> bool {
        self.reconcilers
            .get(kind)
            .is_some_and(|reconciler| (reconciler.concerns)(cache, name))
    }

    pub fn reconcile(&self, cache: &Cache, key: &Key, plan: &mut Plan) {
        plan.debounced_since = cache.assumed.debounced.get(key).copied().unwrap_or(plan.now);
        if let Some(reconciler) = self.reconcilers.get(&key.0) {
            (reconciler.reconcile)(cache, &key.1, plan);
        }
    }
}
