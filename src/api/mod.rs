//! The resources of `berth.dev/v1`, and the names that Berth puts on other objects.

pub mod check;
mod event;
#[cfg(test)]
mod generate;
mod moves;
pub mod names;
mod reason;
mod released_volume;
mod remedy;
mod report;
mod reservation;
mod schema;
mod snapshot;
mod store;
mod stored_volume;
mod volume;

pub use event::EventReason;
pub use moves::{Cutover, Destination, MovePhase, MoveSpec, MoveStatus, MovedReservation, MovedVolume};
pub use reason::Reason;
pub use released_volume::{ReleasedVolumeSpec, ReleasedVolumeStatus, TenantAction, TenantRequest};
pub use remedy::Remedy;
pub use report::{AgentReport, Endpoint, SeenStore};
pub use reservation::{Lend, Loan, ReservationSpec, ReservationStatus, Timetable, Window};
pub use schema::Condition;
pub use snapshot::{RollbackPhase, RollbackRequest, RollbackStatus, SnapshotSpec, SnapshotStatus, SnapshotVolume};
pub use store::{DrainStatus, Health, SharedRoom, StoreCopy, StoreSpec, StoreStatus, UnavailableBackend};
pub use stored_volume::{
    Arrival, Closure, CopyOrder, Departure, DepartureStage, DiskState, Fault, Phase, Problem, QuotaState,
    StoredVolumeSpec, StoredVolumeStatus, TransferProgress,
};
pub use volume::{CopyOf, OnRecreate, SnapshotSchedule, ViewOf, VolumeSpec, VolumeStatus};
