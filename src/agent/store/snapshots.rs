//! What the snapshots of each source take together on one store.
//!
//! A block that a volume has let go of never comes back to it. So each snapshot adds just what it does not share with the
//! one before, and a new one costs the same to count however many there are.

use super::active::ActiveStore;
use crate::storage::Entry;
use crate::storage::copy::held::{self, Measured};
use crate::types::{Bytes, VolumeId};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// By the IDs of two snapshots: what the second adds to the first.
pub type Counted = BTreeMap<(VolumeId, VolumeId), Bytes>;

/// The snapshots of one source, the oldest first.
pub type Family = BTreeMap<(Timestamp, VolumeId), Measured>;

impl ActiveStore {
    pub fn families(&self) -> io::Result<BTreeMap<VolumeId, Family>> {
        let mut all: BTreeMap<VolumeId, Family> = BTreeMap::new();
        let listing = self.disk.list()?;
        for id in &listing.volumes {
            if let Entry::Whole { record, .. } = self.disk.entry(&self.id, id)
                && let (Some(origin), Some(taken)) = (record.attributes.origin(), &record.taken)
            {
                let data = self.disk.data_path(id, record.attributes.backend);
                let family = all.entry(origin.data.clone()).or_default();
                family.insert((taken.at, id.clone()), (data, taken.held));
            }
        }
        let known: BTreeSet<&VolumeId> = listing.volumes.iter().chain(&listing.staging).collect();
        self.counted
            .lock()
            .retain(|(one, other), _| known.contains(one) && known.contains(other));
        Ok(all)
    }

    pub fn held_by(&self, family: &Family) -> io::Result<Bytes> {
        let mut total = family.values().next().map_or(Bytes::ZERO, |(_, alone)| *alone);
        for (((_, earlier_id), earlier), ((_, id), snapshot)) in family.iter().zip(family.iter().skip(1)) {
            let pair = (earlier_id.clone(), id.clone());
            let known = self.counted.lock().get(&pair).copied();
            let added = known.map_or_else(|| held::beyond(earlier, snapshot), Ok)?;
            self.counted.lock().insert(pair, added);
            total += added;
        }
        Ok(total)
    }

    /// What a source's snapshots take without a new one, and with it.
    pub fn held_with(
        &self,
        source: &VolumeId,
        (at, id): (Timestamp, &VolumeId),
        snapshot: &Measured,
    ) -> io::Result<(Bytes, Bytes)> {
        // An earlier try under this ID had other blocks.
        self.counted.lock().retain(|(one, other), _| one != id && other != id);
        let count = || {
            let mut family = self.families()?.remove(source).unwrap_or_default();
            let before = self.held_by(&family)?;
            family.insert((at, id.clone()), snapshot.clone());
            Ok((before, self.held_by(&family)?))
        };
        // Rotation may erase one while it is counted.
        count().or_else(|_: io::Error| count())
    }
}
