//! Volumes and claims, from the choice of a store to the request to erase.

pub mod core_pv;
pub mod expand;
pub mod gc;
mod handover;
mod in_place;
mod io_limits;
pub mod persistent_volume;
mod placement;

pub mod provision;
pub mod pvc;
mod rebind;
pub mod release;
pub mod requeue;
mod restored_claim;
pub mod self_service;
mod view;
