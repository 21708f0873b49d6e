//! Berth's Move and Restore.

use super::object::{Body, Object, Parsed, SpecAndStatus};
use super::{By, Meta, Name};
use crate::api::{MoveSpec, MoveStatus, RestoreSpec, RestoreStatus, names};
use serde::Deserialize;
use serde_json::Value;

pub type Move = Object<MoveBody>;
pub type MoveBody = SpecAndStatus<MoveSpec, MoveStatus>;

impl Body for MoveBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self::with_spec(MoveSpec::deserialize(&json["spec"])?, json))
    }

    /// It is found by its claims and Reservations only while it has a target and is not over.
    fn keys(this: &Move) -> Vec<(By, Name)> {
        let (name, status) = (&this.meta.name, &this.status);
        let mut keys = Vec::from_iter(this.drained_store().map(|store| (By::Store, Name::of(store))));
        if !status.is_over() {
            keys.extend(status.volumes.iter().map(|it| (By::Claim, name.sibling(&it.name))));
            for reservation in &status.reservations {
                keys.push((By::Reservation, name.sibling(&reservation.name)));
            }
        }
        keys
    }
}

impl Move {
    /// The store whose drain made it.
    pub fn drained_store(&self) -> Option<&str> {
        self.meta.label(names::DRAIN)
    }
}

pub type Restore = Object<RestoreBody>;
pub type RestoreBody = SpecAndStatus<RestoreSpec, RestoreStatus>;

impl Body for RestoreBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self::with_spec(RestoreSpec::deserialize(&json["spec"])?, json))
    }

    /// Until it is over, it is found by what it takes, and by its claims once it has chosen their data.
    fn keys(this: &Restore) -> Vec<(By, Name)> {
        if this.status.is_over() {
            return Vec::new();
        }
        let (name, from) = (&this.meta.name, &this.spec.from);
        let mut keys = vec![(By::Snapshot, name.sibling(&from.snapshot))];
        keys.extend(this.backup().map(|backup| (By::Source, backup)));
        for id in from.data_ids() {
            keys.push((By::StoredVolume, name.sibling(id.as_str())));
        }
        keys.extend(this.status.volumes.iter().map(|it| (By::Claim, name.sibling(&it.name))));
        if this.is_going_back() {
            keys.extend(this.spec.volumes.iter().map(|it| (By::Claim, name.sibling(it))));
        }
        let reservations = this.status.reservations.iter();
        keys.extend(reservations.map(|it| (By::Reservation, name.sibling(&it.name))));
        keys
    }
}

impl Restore {
    /// Whether it has begun to give its claims their original PVs.
    pub fn is_going_back(&self) -> bool {
        use crate::api::ReplacementPhase::{Copying, CuttingOver};
        self.spec.from.original && matches!(self.status.phase, Some(Copying | CuttingOver))
    }

    /// The Backup that it is from.
    pub fn backup(&self) -> Option<Name> {
        backup_of(&self.meta.name, &self.spec)
    }
}

/// The same for a Restore that may not have been made yet.
pub fn backup_of(restore: &Name, spec: &RestoreSpec) -> Option<Name> {
    match (spec.from.backup.as_str(), spec.from.backup_namespace.as_str()) {
        ("", _) => None,
        (name, "") => Some(restore.sibling(name)),
        (name, namespace) => Some(Name::new(namespace, name)),
    }
}
