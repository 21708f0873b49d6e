//! The cache, the queue and the locks, and how a change in one reaches the others.
//!
//! Nothing here does I/O or reads a clock, so the simulation runs the very code that the processes do.

use super::locks::KeyedLocks;
use super::queue::Queue;
use super::{Plan, Scope};
use crate::cache::object::{Parsed, name_of, version_of};
use crate::cache::{Cache, Key, Kind, Meta, Name, Topic};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub struct State {
    pub cache: Cache,
    pub queue: Queue,
    pub locks: KeyedLocks,
    /// Whether changes lead to reconciles. They do not in a controller that is not the leader.
    active: bool,
    required: BTreeSet<Kind>,
    /// For each optional kind, the keys whose reconcile waits for it to be synced.
    optional: BTreeMap<Kind, BTreeSet<Key>>,
    /// Whether an object is reconciled.
    concerns: Box<Concerns>,
}

type Concerns = dyn Fn(&Cache, &Key) -> bool + Send;

impl State {
    pub fn new(
        cache: Cache,
        required: &[Scope],
        optional: &[Scope],
        concerns: impl Fn(&Cache, &Key) -> bool + Send + 'static,
    ) -> Self {
        Self {
            cache,
            queue: Queue::default(),
            locks: KeyedLocks::default(),
            active: false,
            required: required.iter().map(|scope| scope.kind).collect(),
            optional: optional.iter().map(|scope| (scope.kind, BTreeSet::new())).collect(),
            concerns: Box::new(concerns),
        }
    }

    /// Whether every required watch is in step with the API server.
    pub fn is_synced(&self) -> bool {
        self.required.iter().all(|kind| self.cache.table(*kind).is_loaded())
    }

    pub fn watched_kinds(&self) -> impl Iterator<Item = Kind> {
        self.required.iter().chain(self.optional.keys()).copied()
    }

    /// Stops all reconciles until a kind has been listed anew.
    pub fn require(&mut self, kind: Kind) {
        self.required.insert(kind);
        self.cache.table_mut(kind).set_loaded(false);
    }

    pub fn is_active(&self) -> bool {
        self.active
    }

    pub fn set_active(&mut self, active: bool) {
        self.active = active;
        if !active {
            return;
        }
        for kind in Kind::ALL {
            self.enqueue_concerned(*kind, self.cache.table(*kind).names());
        }
    }

    fn enqueue_concerned(&mut self, kind: Kind, names: impl IntoIterator<Item = Name>) {
        for name in names {
            let key = (kind, name);
            if self.active && (self.concerns)(&self.cache, &key) {
                self.queue.add(key);
            }
        }
    }

    /// Takes in one object of a list.
    pub fn listed(&mut self, kind: Kind, object: &Value, now: Timestamp) {
        self.cache.table_mut(kind).set_loaded(false);
        let topics = self.cache.table_mut(kind).put(object);
        self.took(kind, object, topics, now);
    }

    /// The name of an object, in the cache's own copy if it has one. A list that kept its own would scatter holes among
    /// the cache's small strings.
    pub fn name_of(&self, kind: Kind, object: &Value) -> Name {
        let name = name_of(object);
        self.cache
            .table(kind)
            .meta(&name)
            .map_or(name, |meta| meta.name.clone())
    }

    /// Ends a list: drops what it did not have, and trusts the table again.
    pub fn end_list(&mut self, kind: Kind, listed: &BTreeSet<Name>, version: u64, now: Timestamp) {
        self.drop_unlisted(kind, listed, u64::MAX, now);
        self.cache.table_mut(kind).compact();
        // A backup of etcd can bring an object back, unchanged, before the watch has told of its deletion.
        self.enqueue_concerned(kind, listed.iter().cloned());
        *self.cache.table_mut(kind).watched() = version;
        self.cache.listed_at.insert(kind, now);
        self.cache.gaps.remove(&kind);
        self.trust(kind);
    }

    /// Takes in one object of a list that fills a gap. The watch brings all that is newer than `resumed_at`.
    pub fn fill(&mut self, kind: Kind, object: &Value, resumed_at: u64, now: Timestamp) {
        let (version, table) = (version_of(object), self.cache.table_mut(kind));
        let is_outdated = |known: &Meta| known.version != version && known.version <= resumed_at;
        if version <= resumed_at && table.meta(&name_of(object)).is_none_or(is_outdated) {
            let topics = table.put(object);
            self.took(kind, object, topics, now);
        }
    }

    /// Ends such a list: drops what was deleted in the gap.
    pub fn end_fill(&mut self, kind: Kind, listed: &BTreeSet<Name>, resumed_at: u64, now: Timestamp) {
        self.cache.gaps.remove(&kind);
        self.drop_unlisted(kind, listed, resumed_at, now);
    }

    /// Objects with a version after `up_to` stay.
    fn drop_unlisted(&mut self, kind: Kind, listed: &BTreeSet<Name>, up_to: u64, now: Timestamp) {
        for name in self.cache.table(kind).names() {
            let table = self.cache.table_mut(kind);
            if !listed.contains(&name) && table.meta(&name).is_some_and(|known| known.version <= up_to) {
                let topics = table.remove(&name);
                self.enqueue_affected((kind, name), &topics, now);
            }
        }
    }

    /// Lets reconciles read a table again.
    pub fn trust(&mut self, kind: Kind) {
        self.cache.table_mut(kind).set_loaded(true);
        for key in self.optional.get_mut(&kind).map(std::mem::take).unwrap_or_default() {
            self.queue.add(key);
        }
    }

    /// The same, while a list or a replay is yet to bring what its watch has missed.
    pub fn trust_with_gap(&mut self, kind: Kind) {
        self.cache.gaps.insert(kind);
        self.trust(kind);
    }

    /// Takes in a watch event.
    pub fn observe(&mut self, kind: Kind, object: &Value, gone: bool, now: Timestamp) {
        let topics = self.cache.table_mut(kind).observe(object, gone);
        self.took(kind, object, topics, now);
    }

    /// Takes in the answer to a write, so that the next reconcile sees it.
    pub fn learn(&mut self, kind: Kind, answer: &Value, now: Timestamp) {
        if kind != Kind::Event && !answer.is_null() {
            let topics = self.cache.table_mut(kind).learn(answer);
            self.took(kind, answer, topics, now);
        }
    }

    /// An object that cannot be read keeps its last readable state, so that it is never taken for deleted.
    fn took(&mut self, kind: Kind, object: &Value, topics: Parsed<Vec<Topic>>, now: Timestamp) {
        match topics {
            Ok(topics) => self.enqueue_affected((kind, name_of(object)), &topics, now),
            Err(error) => tracing::warn!(kind = kind.name(), name = %name_of(object), %error, "skipping an odd object"),
        }
    }

    fn enqueue_affected(&mut self, mut changed: Key, topics: &[Topic], now: Timestamp) {
        if topics.is_empty() {
            return;
        }
        match self.cache.table(changed.0).meta(&changed.1) {
            // The queue then shares the name's text with the cache.
            Some(meta) => changed = meta.key(),
            None => self.cache.assumed.forget(&changed),
        }
        self.queue.touch(topics, now);
        if self.queue.knows(&changed) || self.active && (self.concerns)(&self.cache, &changed) {
            self.queue.add(changed);
        }
    }

    /// Takes the next key off the queue, or says when one is next due.
    pub fn start(&mut self, now: Timestamp) -> Result<Key, Option<Timestamp>> {
        if self.active && self.is_synced() {
            self.queue.start(now)
        } else {
            Err(None)
        }
    }

    /// Runs a reconcile, and arranges for it to run again when its answer could differ.
    pub fn reconcile<T>(
        &mut self,
        key: &Key,
        now: Timestamp,
        reconcile: impl FnOnce(&Cache, &mut Plan) -> T,
    ) -> (Plan, T) {
        let mut plan = Plan::new(now);
        let (result, reads) = self.cache.tracking(|cache| reconcile(cache, &mut plan));
        for kind in self.cache.take_unloaded_reads() {
            if let Some(waiting) = self.optional.get_mut(&kind) {
                waiting.insert(key.clone());
                plan = Plan::new(now);
            }
        }
        let is_gone = self.cache.table(key.0).meta(&key.1).is_none();
        let read_only_itself = reads.len() <= 1;
        let is_over = is_gone && read_only_itself && plan.is_empty();
        self.queue.follow(key, if is_over { &[] } else { &reads });
        if let Some(time) = plan.requeue_at {
            self.queue.add_at(key, time);
        }
        (plan, result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use serde_json::json;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// The pods `reader` and `other` are listed. Jobs are optional, and not listed.
    fn state() -> State {
        let cache = Cache::new(Settings::default());
        let mut state = State::new(cache, &[Scope::all(Kind::Pod)], &[Scope::all(Kind::Job)], |_, _| true);
        state.set_active(true);
        for name in ["reader", "other"] {
            state.listed(Kind::Pod, &json!({"metadata": {"name": name}}), NOW);
        }
        state
    }

    #[test]
    fn a_list_in_the_background_brings_what_the_gap_hid_and_undoes_nothing_that_came_since() {
        let pod =
            |name: &str, version: u64| json!({"metadata": {"name": name, "resourceVersion": version.to_string()}});
        let mut state = state();
        for name in ["same", "changed", "deleted", "changed-since"] {
            state.observe(Kind::Pod, &pod(name, 1), false, NOW);
        }
        state.observe(Kind::Pod, &pod("changed-since", 12), false, NOW);
        state.observe(Kind::Pod, &pod("made-since", 13), false, NOW);
        let list = [
            pod("same", 1),
            pod("changed", 5),
            pod("made", 6),
            pod("changed-since", 7),
            pod("yet-to-come", 14),
        ];
        list.iter().for_each(|object| state.fill(Kind::Pod, object, 10, NOW));
        state.end_fill(Kind::Pod, &list.iter().map(name_of).collect(), 10, NOW);
        let known: Vec<(&str, u64)> = state
            .cache
            .pods
            .all()
            .map(|it| (it.meta.name.as_str(), it.meta.version))
            .collect();
        assert_eq!(
            known,
            [
                ("changed", 5),
                ("changed-since", 12),
                ("made", 6),
                ("made-since", 13),
                ("same", 1)
            ]
        );
    }

    #[test]
    fn a_required_watch_holds_up_every_reconcile_and_an_optional_one_only_its_readers() {
        let mut state = state();
        assert_eq!((state.is_synced(), state.start(NOW)), (false, Err(None)));
        state.end_list(Kind::Pod, &["reader", "other"].map(Name::of).into(), 1, NOW);
        let run = |state: &mut State| {
            let key = state.start(NOW).unwrap();
            let (plan, ()) = state.reconcile(&key, NOW, |cache, plan| {
                if key.1.name() == "other" || cache.jobs.get("any").is_none() {
                    plan.delete(&cache.pods.get(&key.1).unwrap().meta);
                }
            });
            state.queue.finish(&key, false, NOW);
            (key.1.to_string(), plan.steps.len())
        };
        assert_eq!(
            [run(&mut state), run(&mut state)],
            [("reader".into(), 0), ("other".into(), 1)]
        );
        state.end_list(Kind::Job, &BTreeSet::new(), 1, NOW);
        assert_eq!(run(&mut state), ("reader".into(), 1));
    }
}
