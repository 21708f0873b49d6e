//! The reconciles that have read each topic.

use crate::cache::Topic;
use std::collections::BTreeMap;

/// An entry's place in the queue. Each reconcile is listed under many topics, and this is much smaller than its key.
pub type Number = u32;

/// Topics are hashes, so this spreads them evenly.
const LISTS: Topic = 4096;

/// A large cluster has millions of pairs. Sorted lists take less than half the room of one tree.
#[derive(Default)]
pub struct Readers(BTreeMap<Topic, Vec<(Topic, Number)>>);

impl Readers {
    pub fn add(&mut self, topic: Topic, reader: Number) {
        let list = self.0.entry(topic % LISTS).or_default();
        if let Err(at) = list.binary_search(&(topic, reader)) {
            // Left to themselves, all the lists would double at about the same time.
            if list.len() == list.capacity() {
                list.reserve_exact(list.len() / 8 + 1);
            }
            list.insert(at, (topic, reader));
        }
    }

    pub fn remove(&mut self, topic: Topic, reader: Number) {
        self.take_between((topic, reader), (topic, reader));
    }

    /// Takes all its readers off a topic.
    pub fn take(&mut self, topic: Topic) -> Vec<Number> {
        self.take_between((topic, 0), (topic, Number::MAX))
    }

    fn take_between(&mut self, first: (Topic, Number), last: (Topic, Number)) -> Vec<Number> {
        let place = first.0 % LISTS;
        let Some(list) = self.0.get_mut(&place) else {
            return Vec::new();
        };
        let range = list.partition_point(|pair| *pair < first)..list.partition_point(|pair| *pair <= last);
        let taken = list.drain(range).map(|(_, reader)| reader).collect();
        if list.is_empty() {
            self.0.remove(&place);
        }
        taken
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_is_a_set_of_pairs_also_where_topics_share_a_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut readers, mut model) = (Readers::default(), BTreeSet::new());
        for _ in 0..5000 {
            let (topic, reader) = (random.u32(..2) + random.u32(..3) * LISTS, random.u32(..8));
            match random.u8(..8) {
                0 => {
                    let taken = model.extract_if(.., |(it, _)| *it == topic);
                    assert_eq!(readers.take(topic), Vec::from_iter(taken.map(|(_, reader)| reader)));
                }
                1 | 2 => {
                    readers.remove(topic, reader);
                    model.remove(&(topic, reader));
                }
                _ => {
                    readers.add(topic, reader);
                    model.insert((topic, reader));
                }
            }
        }
    }
}
