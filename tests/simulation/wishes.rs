//! What users have asked to replace their data with. Nothing else may change what a volume has, and each does so once.

use crate::oracle::{COPY, IMPORTED};
use berth::types::VolumeId;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Rollback,
    Data(VolumeId),
    Empty,
    Import,
}

impl Wish {
    fn is_met_by(&self, id: &VolumeId, found: Option<&str>) -> bool {
        match self {
            Self::Rollback => found.is_some_and(|token| token.starts_with(COPY)),
            Self::Data(wished) => wished == id,
            Self::Empty => found.is_none(),
            Self::Import => found == Some(IMPORTED),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Rollback => "rollbacks",
            Self::Data(_) => "restores of data",
            Self::Empty => "restores of nothing",
            Self::Import => "imports",
        }
    }
}

#[derive(Default)]
pub struct Wishes {
    /// By the names of a volume and of a Restore.
    open: BTreeMap<(String, String), Wish>,
    met: BTreeMap<(String, String), Wish>,
    /// The names that were asked to start as a clone, or that a backup of etcd has left to their manifests.
    pub clones: BTreeSet<String>,
}

impl Wishes {
    pub fn add(&mut self, volume: &str, restore: &str, wish: Wish) {
        self.open.insert((volume.into(), restore.into()), wish);
    }

    pub fn has_any(&self, volume: &str) -> bool {
        self.open.keys().any(|(name, _)| name == volume)
    }

    pub fn names(&self, id: &VolumeId) -> bool {
        self.open.values().any(|wish| *wish == Wish::Data(id.clone()))
    }

    /// A Move may have taken the data elsewhere before any pod saw it, so `ids` has all that it has been.
    pub fn take(&mut self, volume: &str, ids: &[VolumeId], found: Option<&str>) -> Option<Wish> {
        let is_met = |wish: &Wish| ids.iter().any(|id| wish.is_met_by(id, found));
        let (key, _) = self
            .open
            .iter()
            .find(|((name, _), wish)| name == volume && is_met(wish))?;
        let (key, wish) = self.open.remove_entry(&key.clone())?;
        self.met.insert(key, wish.clone());
        Some(wish)
    }

    /// Once a volume's data may be gone or out of sight, so may the record of what was done to it.
    pub fn may_repeat(&mut self, volume: &str) {
        let again: Vec<_> = self.met.extract_if(.., |(name, _), _| name == volume).collect();
        self.open.extend(again);
    }
}
