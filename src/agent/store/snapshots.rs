//! What the snapshots of each source take together on one store. Counting that reads where all their blocks are, so it
//! is done again only when one comes or goes.

use super::active::ActiveStore;
use crate::storage::Entry;
use crate::storage::copy::held;
use crate::types::{Bytes, VolumeId};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

/// By the ID of the source: the snapshots that were counted, and what they take.
pub type Counted = BTreeMap<VolumeId, (BTreeSet<VolumeId>, Bytes)>;

/// The snapshots of one source, each with its data and what that takes alone.
pub type Family = BTreeMap<VolumeId, (PathBuf, Bytes)>;

impl ActiveStore {
    pub fn families(&self) -> io::Result<BTreeMap<VolumeId, Family>> {
        let mut all: BTreeMap<VolumeId, Family> = BTreeMap::new();
        for id in self.disk.list()?.volumes {
            if let Entry::Whole { record, .. } = self.disk.entry(&self.id, &id)
                && let (Some(origin), Some(taken)) = (record.attributes.origin(), &record.taken)
            {
                let data = self.disk.data_path(&id, record.attributes.backend);
                all.entry(origin.data.clone())
                    .or_default()
                    .insert(id, (data, taken.held));
            }
        }
        self.counted.lock().retain(|source, _| all.contains_key(source));
        Ok(all)
    }

    pub fn held_by(&self, source: &VolumeId, family: &Family) -> io::Result<Bytes> {
        let members: BTreeSet<VolumeId> = family.keys().cloned().collect();
        if let Some((_, held)) = self
            .counted
            .lock()
            .get(source)
            .filter(|(counted, _)| *counted == members)
        {
            return Ok(*held);
        }
        let held = held::together(&family.values().cloned().collect::<Vec<_>>())?;
        self.counted.lock().insert(source.clone(), (members, held));
        Ok(held)
    }

    /// What a source's snapshots take without a new one, and with it.
    pub fn held_with(
        &self,
        source: &VolumeId,
        id: &VolumeId,
        data: PathBuf,
        alone: Bytes,
    ) -> io::Result<(Bytes, Bytes)> {
        let count = || {
            let mut family = self.families()?.remove(source).unwrap_or_default();
            let before = self.held_by(source, &family)?;
            family.insert(id.clone(), (data.clone(), alone));
            Ok((before, self.held_by(source, &family)?))
        };
        // Rotation may erase one while it is counted.
        let result = count().or_else(|_: io::Error| count());
        // A later try under this ID would have other blocks.
        self.counted.lock().remove(source);
        result
    }
}
