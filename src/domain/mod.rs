//! Pure rules that more than one process uses.

pub mod backup;
pub mod check;
pub mod class_quota;
pub mod data;
pub mod gate;
pub mod io_limits;
pub mod ledger;
pub mod lending;

pub mod membership;
pub mod moves;
pub mod neighbours;
pub mod placement;
pub mod populator;
pub mod predicates;
pub mod quota;
pub mod replacements;
pub mod request;
pub mod resolution;
pub mod restore;
pub mod restored;

pub mod room;
pub mod schedule;
pub mod search;
pub mod setting;
pub mod source;
pub mod standby;
pub mod store;
pub mod switch;
pub mod usage;

pub mod workloads;

use crate::cache::Table;
use crate::cache::object::{Body, Object};

/// The object of a name, unless it is being deleted.
pub fn staying<B: Body>(table: &Table<B>, name: impl AsRef<str>) -> Option<&Object<B>> {
    table.get(name).filter(|object| object.meta.deleted.is_none())
}
