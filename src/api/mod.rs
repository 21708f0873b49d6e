//! The resources of `berth.dev/v1`, and the names that Berth puts on other objects.

mod backup;
mod backup_target;
pub mod check;
mod event;
#[cfg(test)]
mod generate;
mod moves;
pub mod names;
mod reason;
mod released_volume;
mod remedy;
mod replacement;
mod report;
mod reservation;
mod restore;
mod schema;
mod snapshot;
mod standby;
mod store;
mod stored_volume;
pub mod task;
pub mod upgrade;
mod volume;

pub use backup::{
    BackedUpVolume, BackupPhase, BackupSchedule, BackupSpec, BackupStatus, Keep, Rehearsal, StoredBackup,
};
pub use backup_target::{AbsentNamespace, Attempt, BackupTargetSpec, BackupTargetStatus};
pub use event::EventReason;
pub use moves::{Destination, MoveSpec, MoveStatus, MovedReservation, MovedSnapshots, SwitchedClaim};
pub use reason::Reason;
pub use released_volume::{ReleasedVolumeSpec, ReleasedVolumeStatus, TenantAction, TenantRequest};
pub use remedy::Remedy;
pub use replacement::{Cutover, Outgoing, ReplacedVolume, ReplacementPhase, ReplacementStatus, Stage};
pub use report::{AgentReport, Endpoint, SeenStore};
pub use reservation::{Lend, Loan, ReservationSpec, ReservationStatus, Timetable, Window};
pub use restore::{ImportSource, RestoreSource, RestoreSpec, RestoreStatus};
pub use schema::Condition;
pub use schema::MOST_NAMED;
pub use snapshot::{SnapshotSpec, SnapshotStatus, SnapshotVolume};
pub use standby::{OnNodeLoss, Pairing, Revocation, Seal, SealAfter, StandbyReport, StandbySpec, StandbyStatus};
pub use store::{DrainStatus, Feature, Health, SharedRoom, StoreCopy, StoreSpec, StoreStatus, UnavailableBackend};
pub use stored_volume::{
    ClaimRequest, CopyProgress, CopyRequest, DiskState, Fault, Fill, MoveRequest, Phase, Problem, QuotaState,
    StoredVolumeSpec, StoredVolumeStatus, TransferProgress,
};
pub use volume::{CopyOf, OnRecreate, SnapshotSchedule, ViewOf, VolumeSpec, VolumeStatus};
