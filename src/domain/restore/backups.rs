//! A Restore of a backup.

use super::{Planner, Present, Renewal};
use crate::api::{BackedUpVolume, Reason, RestoreSpec, StoredBackup};
use crate::cache::{Backup, BackupTarget, Cache, Name, backup_of};
use crate::domain::data::lineage;
use crate::domain::request::Request;
use crate::domain::{backup, workloads};
use crate::runtime::ReadyCondition;
use crate::types::{VolumeAttributes, some_of};

/// The backup that a Restore names, once that may be read.
pub struct Source<'c> {
    pub backup: &'c Backup,
    pub stored: &'c StoredBackup,
    pub target: &'c BackupTarget,
    /// Each claim, and what it gets.
    pub volumes: Vec<(Name, &'c BackedUpVolume)>,
}

impl<'c> Source<'c> {
    pub fn of(cache: &'c Cache, restore: &Name, spec: &RestoreSpec) -> Result<Self, ReadyCondition> {
        let name = backup_of(restore, spec).unwrap_or_default();
        let backup = cache.backups.get(&name).ok_or_else(|| {
            let (bare, namespace) = (name.name(), name.namespace());
            Reason::SourceUnavailable.because(format!(
                "namespace {namespace} has no Backup {bare}; `berth backups` lists them"
            ))
        })?;
        // Only an admin can name a namespace.
        let is_vouched_for = !spec.from.backup_namespace.is_empty();
        let stored = if is_vouched_for {
            backup::whole(backup)?
        } else {
            backup::readable(cache, backup)?
        };
        let all = &backup.spec.volumes;
        let claims = if spec.volumes.is_empty() { all } else { &spec.volumes };
        let originals = if spec.from.volumes.is_empty() {
            claims
        } else {
            &spec.from.volumes
        };
        let pair = |(claim, original): (&String, &String)| {
            match stored.volume(original) {
            Some(volume) => Ok((restore.sibling(claim), volume)),
            None => Err(Reason::InvalidSpec.because(format!(
                "Backup {} has no volume {original:?}; it has {}. To restore one under another name, name it in from.volumes",
                name.name(),
                some_of(all)
            ))),
        }
        };
        Ok(Self {
            backup,
            stored,
            target: backup::target(cache, &backup.spec.to, restore.namespace())?,
            volumes: claims.iter().zip(originals).map(pair).collect::<Result<_, _>>()?,
        })
    }
}

/// One volume of a backup, as new data gets it.
#[derive(Clone, Copy)]
pub(super) struct Part<'c> {
    pub volume: &'c BackedUpVolume,
    stored: &'c StoredBackup,
    /// The volume is the one that it was taken of, and not a copy beside that.
    is_in_place: bool,
}

impl Part<'_> {
    pub fn shape(&self, attributes: &mut VolumeAttributes) -> Result<(), ReadyCondition> {
        if attributes.block != self.volume.block {
            return Err(Reason::InvalidSpec.because("its backup has the other volumeMode"));
        }
        attributes.size = attributes.size.max(self.volume.size);
        if self.is_in_place {
            attributes.lineage = Some(self.volume.lineage.clone());
            // The disk that it was taken from may yet return, and have had more replacements since.
            attributes.generation = self.volume.generation.saturating_add(lineage::LEAP);
            attributes.history.clone_from(&self.stored.restores);
        }
        if let crate::types::Role::Incoming(incoming) = &mut attributes.role {
            // What replaces nothing is an import, which is kept if it is given up.
            incoming.replaces.get_or_insert_with(|| self.volume.lineage.clone());
        }
        Ok(())
    }
}

impl<'c> Planner<'c> {
    pub(super) fn of_backup(&self) -> Result<Vec<Renewal<'c>>, ReadyCondition> {
        let source = Source::of(self.cache, self.name, self.spec)?;
        let mut left_out: Vec<String> = Vec::new();
        for (claim, _) in source.volumes.iter().filter(|_| self.spec.volumes.is_empty()) {
            let others = workloads::written_with(self.cache, claim).into_iter();
            left_out.extend(others.filter(|it| source.stored.volume(it).is_none()));
        }
        if let Some(other) = left_out.first() {
            return Err(Reason::InvalidSpec.because(format!(
                "Backup {} lacks {other}, which its pods write to as well, and a database may not start with some of its \
                 volumes old and some new. To restore part of a pod's volumes, name them",
                self.spec.from.backup
            )));
        }
        let renewal = |(claim, volume): &(Name, &'c BackedUpVolume)| {
            let present: Present = self.present(claim)?;
            let not_ours = || Reason::ClaimMissing.because(format!("{} is no volume or Berth claim", claim.name()));
            let part = Part {
                volume,
                stored: source.stored,
                is_in_place: *claim == source.backup.meta.name.sibling(&volume.name),
            };
            Ok(Renewal {
                request: Request::named(self.cache, claim).ok_or_else(not_ours)??,
                present,
                snapshot: None,
                backup: Some(part),
            })
        };
        source.volumes.iter().map(renewal).collect()
    }
}
