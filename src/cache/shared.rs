//! One copy of a value that many objects have, such as the node affinity of every PV on a store.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

pub struct Shared<T: ?Sized>(Mutex<Known<T>>);

struct Known<T: ?Sized> {
    by_hash: BTreeMap<u64, Weak<T>>,
    /// At this size, the values that no object has any more are dropped.
    sweep_at: usize,
}

impl<T: PartialEq + ?Sized> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Known {
            by_hash: BTreeMap::new(),
            sweep_at: 0,
        }))
    }

    pub fn share(&self, value: impl Into<Arc<T>>) -> Arc<T>
    where
        T: Hash,
    {
        let value: Arc<T> = value.into();
        self.share_read_from(value.clone(), value)
    }

    /// `source` is the JSON that the value was read from. It only helps to find an equal one.
    pub fn share_read_from(&self, source: impl Hash, value: impl Into<Arc<T>>) -> Arc<T> {
        let value: Arc<T> = value.into();
        let mut hasher = DefaultHasher::new();
        source.hash(&mut hasher);
        let (hash, mut known) = (hasher.finish(), self.0.lock());
        let found = known.by_hash.get(&hash).and_then(Weak::upgrade);
        if let Some(equal) = found.filter(|found| *found == value) {
            return equal;
        }
        if known.by_hash.len() >= known.sweep_at {
            known.by_hash.retain(|_, value| value.strong_count() > 0);
            known.sweep_at = known.by_hash.len() * 2;
        }
        known.by_hash.insert(hash, Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_equal_value_is_shared_and_none_is_kept_for_nobody() {
        let shared = Shared::<i32>::new();
        let first = shared.share_read_from("same", 1);
        assert!(Arc::ptr_eq(&first, &shared.share_read_from("same", 1)));
        assert_eq!(*shared.share_read_from("same", 2), 2);
        (0..1000).for_each(|n| drop(shared.share(n)));
        assert!(shared.0.lock().by_hash.len() < 10);
    }
}
