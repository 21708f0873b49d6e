//! Berth's Backup and BackupTarget.

use super::object::{Body, Meta, Object, Parsed, SpecAndStatus};
use super::{By, Name};
use crate::api::{
    BackupPhase, BackupSpec, BackupStatus, BackupTargetSpec, BackupTargetStatus, Condition, Reason, StoredBackup, names,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

pub type Backup = Object<BackupBody>;
pub type BackupBody = SpecAndStatus<BackupSpec, BackupStatus>;

impl Body for BackupBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.keep_own_annotations();
        Ok(Self::with_spec(BackupSpec::deserialize(&json["spec"])?, json))
    }

    fn keys(this: &Backup) -> Vec<(By, Name)> {
        let (name, status) = (&this.meta.name, &this.status);
        let mut keys: Vec<(By, Name)> = this
            .spec
            .volumes
            .iter()
            .map(|it| (By::Claim, name.sibling(it)))
            .collect();
        let is_in_line = matches!(status.phase, BackupPhase::Queued | BackupPhase::Running);
        keys.extend(
            status
                .node
                .as_deref()
                .filter(|_| is_in_line)
                .map(|node| (By::Node, Name::of(node))),
        );
        keys.extend((status.phase == BackupPhase::Running).then(|| (By::Running, Name::default())));
        keys.extend(status.expired.then(|| (By::Expired, Name::of(&this.spec.to))));
        keys
    }
}

impl Backup {
    /// What the repository has of it, unless that is missing.
    pub fn stored(&self) -> Option<&StoredBackup> {
        self.status.stored.as_deref().filter(|_| !self.status.missing)
    }

    pub fn instant(&self) -> Timestamp {
        self.status
            .stored
            .as_ref()
            .map_or(self.meta.created, |stored| stored.taken_at)
    }

    pub fn scheduled_for(&self) -> Option<&str> {
        match &self.status.stored {
            Some(stored) => stored.scheduled_for.as_deref(),
            None => self.meta.annotation(names::SCHEDULED_FOR),
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.status.phase, BackupPhase::Done | BackupPhase::Failed)
    }

    /// The reason of its Ready condition.
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&Condition::ready(&self.status.conditions)?.reason)
    }

    pub fn message(&self) -> &str {
        Condition::ready(&self.status.conditions).map_or("it has not been looked at yet", |ready| &ready.message)
    }
}

pub type BackupTarget = Object<BackupTargetBody>;
pub type BackupTargetBody = SpecAndStatus<BackupTargetSpec, BackupTargetStatus>;

impl Body for BackupTargetBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.keep_own_annotations();
        Ok(Self::with_spec(BackupTargetSpec::deserialize(&json["spec"])?, json))
    }
}

impl BackupTargetBody {
    /// When the last listing of its present repository began.
    pub fn listed_at(&self) -> Option<Timestamp> {
        let is_the_same = self.status.repository.as_ref() == Some(&self.spec.repository);
        self.status.listed_at.filter(|_| is_the_same)
    }
}
