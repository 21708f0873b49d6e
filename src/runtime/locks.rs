//! Plans that give away the same room take turns, so that each sees what the last one gave.
//!
//! A reconcile that must wait keeps no worker, so a long line at one pool holds up nobody at another.

use crate::cache::Key;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A namespace, a node or a store.
type Pool = Key;

#[derive(Default)]
pub struct KeyedLocks {
    taken: BTreeSet<Pool>,
    lines: BTreeMap<Pool, VecDeque<Key>>,
    /// The reconciles that have been told that a pool is free. One that does not take it must tell the next.
    called: BTreeMap<Key, Vec<Pool>>,
}

impl KeyedLocks {
    /// Takes all of the pools, or else joins the line at one that is taken.
    pub fn begin(&mut self, key: &Key, pools: &[Pool]) -> bool {
        let busy = pools.iter().find(|pool| self.taken.contains(pool));
        match busy {
            Some(pool) => self.lines.entry(pool.clone()).or_default().push_back(key.clone()),
            None => self.taken.extend(pools.iter().cloned()),
        }
        busy.is_none()
    }

    /// Follows every reconcile, with the pools that it took. Returns the reconciles whose turn has come.
    pub fn end(&mut self, key: &Key, pools: &[Pool]) -> Vec<Key> {
        self.taken.retain(|pool| !pools.contains(pool));
        let mut free: BTreeSet<Pool> = self
            .called
            .remove(key)
            .into_iter()
            .flatten()
            .chain(pools.to_vec())
            .collect();
        free.retain(|pool| !self.taken.contains(pool));
        free.into_iter().filter_map(|pool| self.call_next(pool)).collect()
    }

    fn call_next(&mut self, pool: Pool) -> Option<Key> {
        let line = self.lines.get_mut(&pool)?;
        let next = line.pop_front()?;
        if line.is_empty() {
            self.lines.remove(&pool);
        }
        self.called.entry(next.clone()).or_default().push(pool);
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{Kind, Name};

    fn numbered(kind: Kind, n: usize) -> Key {
        (kind, Name::of(&n.to_string()))
    }

    #[test]
    fn no_pool_is_shared_and_nobody_waits_for_ever_whatever_each_asks_for_when_called() {
        for seed in 0..300 {
            let (mut random, mut turns) = (fastrand::Rng::with_seed(seed), KeyedLocks::default());
            let mut ready: Vec<Key> = (0..30).map(|n| numbered(Kind::BerthVolume, n)).collect();
            let (mut running, mut done, mut waits) = (Vec::<(Key, Vec<Pool>)>::new(), 0, 0);
            while !ready.is_empty() || !running.is_empty() {
                if ready.is_empty() || !running.is_empty() && random.u8(..4) == 0 {
                    let (key, pools) = running.swap_remove(random.usize(..running.len()));
                    ready.extend(turns.end(&key, &pools));
                    done += 1;
                    continue;
                }
                let key = ready.swap_remove(random.usize(..ready.len()));
                let pools: Vec<Pool> = (0..random.usize(..3))
                    .map(|_| numbered(Kind::Store, random.usize(..4)))
                    .collect();
                let shared = running
                    .iter()
                    .any(|(_, theirs)| theirs.iter().any(|pool| pools.contains(pool)));
                assert_eq!(turns.begin(&key, &pools), !shared, "seed {seed}");
                if shared {
                    ready.extend(turns.end(&key, &[]));
                    waits += 1;
                } else {
                    running.push((key, pools));
                }
            }
            assert_eq!(done, 30, "seed {seed}");
            assert!(waits > 0 && turns.taken.is_empty() && turns.lines.is_empty() && turns.called.is_empty());
        }
    }

    #[test]
    fn a_freed_pool_calls_one_of_a_long_line_and_not_all() {
        let (mut turns, pool) = (KeyedLocks::default(), [numbered(Kind::Store, 0)]);
        let keys: Vec<Key> = (0..1000).map(|n| numbered(Kind::BerthVolume, n)).collect();
        assert_eq!(keys.iter().filter(|key| turns.begin(key, &pool)).count(), 1);
        assert_eq!(turns.end(&keys[0], &pool), [keys[1].clone()]);
    }
}
