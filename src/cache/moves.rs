//! Berth's Move.

use super::object::{Body, Object, Parsed, typed};
use super::{By, Meta, Name};
use crate::api::{Condition, MoveSpec, MoveStatus, Reason, names};
use serde::Deserialize;
use serde_json::Value;

pub type Move = Object<MoveBody>;

#[derive(Clone, Debug, PartialEq)]
pub struct MoveBody {
    pub spec: MoveSpec,
    pub status: MoveStatus,
}

impl Body for MoveBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self {
            spec: MoveSpec::deserialize(&json["spec"])?,
            status: typed(&json["status"]).unwrap_or_default(),
        })
    }

    /// It is found by its claims and Reservations only while it has a target and is not over.
    fn keys(this: &Move) -> Vec<(By, Name)> {
        let (name, status) = (&this.meta.name, &this.status);
        let mut keys: Vec<(By, Name)> = this
            .drained_store()
            .map(|store| (By::Store, Name::of(store)))
            .into_iter()
            .collect();
        if !status.is_over() {
            keys.extend(status.volumes.iter().map(|it| (By::Claim, name.sibling(&it.name))));
            keys.extend(
                status
                    .reservations
                    .iter()
                    .map(|it| (By::Reservation, name.sibling(&it.name))),
            );
        }
        keys
    }
}

impl Move {
    /// The store whose drain made it.
    pub fn drained_store(&self) -> Option<&str> {
        self.meta.label(names::DRAIN)
    }

    /// The reason of its Ready condition.
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&Condition::ready(&self.status.conditions)?.reason)
    }

    pub fn message(&self) -> &str {
        Condition::ready(&self.status.conditions).map_or("it has not been looked at yet", |ready| &ready.message)
    }
}
