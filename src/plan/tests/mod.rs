//! Table tests of decisions.

mod disk;
mod formats;
mod kit;
mod placement;
mod preemption;
mod reservations;
mod retention;
mod source;
mod stores;
