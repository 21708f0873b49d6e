//! Which reconcile runs next. A reconcile runs again when something that it read changes, or when its time comes.

use super::readers::{Number, Readers};
use crate::cache::{By, Key, Topic, topic};
use hashbrown::HashTable;
use jiff::{SignedDuration, Timestamp};
use slab::Slab;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

/// A reconcile that read more than this searched the cluster. It follows every change, but only after `SEARCH_PAUSE`.
const MOST_READS: usize = 256;
const SEARCH_PAUSE: SignedDuration = SignedDuration::from_secs(2);
const ANYTHING: Topic = 0;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Resting,
    Ready,
    Running,
    /// Running, and to run again afterwards.
    Outdated,
}

struct Entry {
    key: Key,
    stage: Stage,
    reads: Box<[Topic]>,
    /// Few have one.
    timer: Option<Box<Timestamp>>,
    failures: u32,
}

/// The reconciles of one namespace, or of one kind that has none.
#[derive(Default)]
struct Line {
    ready: VecDeque<Number>,
    running: usize,
    /// The most that may be running.
    width: Option<usize>,
}

impl Line {
    fn name(key: &Key) -> &str {
        match key.1.namespace() {
            "" => key.0.name(),
            namespace => namespace,
        }
    }

    fn can_start(&self) -> bool {
        !self.ready.is_empty() && self.width.is_none_or(|width| self.running < width)
    }
}

#[derive(Default)]
pub struct Queue {
    /// The most reconciles that one namespace may have running. A kind that has none serves them all, and has no limit.
    pub namespace_width: Option<usize>,
    entries: Slab<Entry>,
    /// The entries by their keys' hashes, so that no key is kept twice.
    numbers: HashTable<Number>,
    hasher: RandomState,
    readers: Readers,
    timers: BTreeSet<(Timestamp, Key)>,
    lines: HashMap<String, Line>,
    /// The lines that can start a reconcile. They take turns, so that a busy one holds up no other.
    turns: VecDeque<String>,
}

impl Queue {
    fn number(&self, key: &Key) -> Option<Number> {
        let is_its = |number: &Number| self.entries[*number as usize].key == *key;
        self.numbers.find(self.hasher.hash_one(key), is_its).copied()
    }

    fn insert(&mut self, key: &Key) -> Number {
        let number = self.entries.insert(Entry {
            key: key.clone(),
            stage: Stage::Resting,
            reads: Box::new([]),
            timer: None,
            failures: 0,
        }) as Number;
        let hash = |number: &Number| self.hasher.hash_one(&self.entries[*number as usize].key);
        self.numbers.insert_unique(hash(&number), number, hash);
        number
    }

    fn entry(&mut self, key: &Key) -> (Number, &mut Entry) {
        let number = self.number(key).unwrap_or_else(|| self.insert(key));
        (number, &mut self.entries[number as usize])
    }

    pub fn add(&mut self, key: Key) {
        let (number, entry) = self.entry(&key);
        match entry.stage {
            Stage::Ready | Stage::Outdated => {}
            Stage::Running => entry.stage = Stage::Outdated,
            Stage::Resting => {
                entry.stage = Stage::Ready;
                self.change_line(&key, |line| line.ready.push_back(number));
            }
        }
    }

    /// For a key that others wait behind.
    pub fn add_first(&mut self, key: Key) {
        self.add(key.clone());
        let number = self.number(&key);
        self.change_line(&key, |line| {
            let at = line.ready.iter().rposition(|it| Some(*it) == number);
            if let Some(number) = at.and_then(|at| line.ready.remove(at)) {
                line.ready.push_front(number);
            }
        });
    }

    /// For a change that takes no turn from it.
    fn change_line(&mut self, key: &Key, change: impl FnOnce(&mut Line)) {
        let name = Line::name(key);
        let line = self.lines.entry(name.to_owned()).or_default();
        line.width = self.namespace_width.filter(|_| !key.1.namespace().is_empty());
        let has_turn = line.can_start();
        change(line);
        if !has_turn && line.can_start() {
            self.turns.push_back(name.to_owned());
        } else if line.ready.is_empty() && line.running == 0 {
            self.lines.remove(name);
        }
    }

    /// How many keys are ready to start.
    pub fn depth(&self) -> usize {
        self.lines.values().map(|line| line.ready.len()).sum()
    }

    /// Whether a key will be reconciled again even if nothing changes.
    pub fn is_scheduled(&self, key: &Key) -> bool {
        let entry = self.number(key).and_then(|number| self.entries.get(number as usize));
        entry.is_some_and(|entry| entry.stage != Stage::Resting || entry.timer.is_some())
    }

    pub fn knows(&self, key: &Key) -> bool {
        self.number(key).is_some()
    }

    pub fn add_at(&mut self, key: &Key, time: Timestamp) {
        let (_, entry) = self.entry(key);
        if entry.timer.as_deref().is_none_or(|timer| time < *timer) {
            if let Some(old) = entry.timer.replace(Box::new(time)) {
                self.timers.remove(&(*old, key.clone()));
            }
            self.timers.insert((time, key.clone()));
        }
    }

    /// Takes the readers of a topic off it. Each is on it again after its next reconcile.
    fn take_readers(&mut self, topic: Topic) -> Vec<Key> {
        let readers = self.readers.take(topic).into_iter();
        readers
            .filter_map(|number| Some(self.entries.get(number as usize)?.key.clone()))
            .collect()
    }

    pub fn touch(&mut self, topics: &[Topic], now: Timestamp) {
        for topic in topics {
            self.take_readers(*topic).into_iter().for_each(|key| self.add(key));
        }
        if !topics.is_empty() {
            self.take_readers(ANYTHING)
                .iter()
                .for_each(|key| self.add_at(key, now + SEARCH_PAUSE));
        }
    }

    /// Replaces what a reconcile depends on.
    pub fn follow(&mut self, key: &Key, reads: &[Topic]) {
        let reads = if reads.len() > MOST_READS { &[ANYTHING] } else { reads };
        let (number, entry) = self.entry(key);
        for topic in std::mem::replace(&mut entry.reads, reads.into())
            .iter()
            .filter(|topic| !reads.contains(topic))
        {
            self.readers.remove(*topic, number);
        }
        // A key that the queue knows is added whenever its own object changes.
        let own = topic(key.0, By::Name, key.1.as_str());
        for topic in reads.iter().filter(|topic| **topic != own) {
            self.readers.add(*topic, number);
        }
    }

    /// Starts the next reconcile, or says when a timer is next due.
    pub fn start(&mut self, now: Timestamp) -> Result<Key, Option<Timestamp>> {
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            self.timers.pop_first().into_iter().for_each(|(_, key)| self.add(key));
        }
        let next = self.turns.pop_front().and_then(|group| {
            let line = self.lines.get_mut(&group)?;
            let number = line.ready.pop_front()?;
            line.running += 1;
            if line.can_start() {
                self.turns.push_back(group);
            }
            Some(self.entries.get(number as usize)?.key.clone())
        });
        let key = next.ok_or_else(|| self.timers.first().map(|(time, _)| *time))?;
        let (_, entry) = self.entry(&key);
        entry.stage = Stage::Running;
        if let Some(time) = entry.timer.take() {
            self.timers.remove(&(*time, key.clone()));
        }
        Ok(key)
    }

    /// A reconcile that failed is tried again after a pause, which doubles each time.
    pub fn finish(&mut self, key: &Key, failed: bool, now: Timestamp) {
        self.change_line(key, |line| line.running = line.running.saturating_sub(1));
        let (number, entry) = self.entry(key);
        let outdated = std::mem::replace(&mut entry.stage, Stage::Resting) == Stage::Outdated;
        entry.failures = if failed { entry.failures.saturating_add(1) } else { 0 };
        let (failures, idle) = (entry.failures, entry.reads.is_empty() && entry.timer.is_none());
        // The pause must hold even for a reconcile whose own writes keep waking it.
        if outdated && failures < 4 {
            self.add(key.clone());
        } else if failed {
            self.add_at(key, now + SignedDuration::from_millis(20 << failures.min(9)));
        } else if idle {
            self.entries.remove(number as usize);
            if let Ok(found) = self.numbers.find_entry(self.hasher.hash_one(key), |it| *it == number) {
                found.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{Kind, Name};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn key(name: &str) -> Key {
        (Kind::Pod, Name::of(name))
    }

    #[test]
    fn a_namespace_with_a_thousand_objects_does_not_hold_up_another() {
        let mut queue = Queue::default();
        (0..1000).for_each(|n| queue.add(key(&format!("busy/{n}"))));
        queue.add(key("quiet/one"));
        assert_eq!(
            [queue.start(NOW), queue.start(NOW)],
            [Ok(key("busy/0")), Ok(key("quiet/one"))]
        );
    }

    #[test]
    fn a_namespace_whose_writes_hang_leaves_workers_for_another() {
        let mut queue = Queue {
            namespace_width: Some(2),
            ..Queue::default()
        };
        (0..4).for_each(|n| queue.add(key(&format!("busy/{n}"))));
        let started = |queue: &mut Queue| Vec::from_iter(std::iter::from_fn(|| queue.start(NOW).ok()));
        assert_eq!(started(&mut queue), ["busy/0", "busy/1"].map(key));
        queue.add(key("busy/4"));
        let others = ["quiet/one", "a", "b", "c"].map(key);
        others.iter().for_each(|other| queue.add(other.clone()));
        assert_eq!(started(&mut queue), others);
        queue.add_first(key("busy/3"));
        queue.finish(&key("busy/1"), false, NOW);
        assert_eq!(started(&mut queue), [key("busy/3")]);
        for name in ["busy/0", "busy/3"] {
            queue.finish(&key(name), false, NOW);
        }
        assert_eq!(started(&mut queue), ["busy/2", "busy/4"].map(key));
    }

    #[test]
    fn a_thousand_stored_volumes_do_not_hold_up_a_node() {
        let mut queue = Queue::default();
        (0..1000).for_each(|n| queue.add((Kind::StoredVolume, Name::of(&n.to_string()))));
        queue.add((Kind::Node, Name::of("node")));
        assert_eq!(
            [queue.start(NOW), queue.start(NOW)].map(|key| key.unwrap().0),
            [Kind::StoredVolume, Kind::Node]
        );
    }

    #[test]
    fn a_change_during_a_decision_runs_it_again_but_not_twice_at_once() {
        let (mut queue, it) = (Queue::default(), key("a/b"));
        queue.add(it.clone());
        queue.start(NOW).unwrap();
        queue.follow(&it, &[7]);
        queue.touch(&[7], NOW);
        assert_eq!(queue.start(NOW), Err(None));
        queue.finish(&it, false, NOW);
        assert_eq!(queue.start(NOW), Ok(it.clone()));
        queue.follow(&it, &[]);
        queue.finish(&it, false, NOW);
        assert!(queue.entries.is_empty() && !queue.knows(&it) && queue.readers.is_empty() && queue.lines.is_empty());
    }
}
