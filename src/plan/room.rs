//! Whether more storage fits on a store, and what to say if it does not.

use super::Verdict;
use super::ledger::{self, StorageLedger};
use crate::api::Reason;
use crate::model::Bytes;
use crate::world::{Reservation, Store, World};

/// Checks that `more` fits in what is left of a Reservation's storage.
pub fn fit_carved(world: &World, reservation: &Reservation, store: &Store, more: Bytes) -> Result<(), Verdict> {
    let (name, held) = (reservation.meta.name.name(), reservation.status.held.storage());
    let carved = StorageLedger::count(world, ledger::carved(world, &reservation.meta.name, &store.id), [].into_iter());
    let missing = carved.promised() + more - held;
    if missing > Bytes::ZERO {
        let hint = carved.purge_hint();
        return Err(Reason::ReservationFull.because(format!(
            "Reservation {name} holds {held} of storage, which is {missing} too little; raise it{hint}"
        )));
    }
    // Something outside Berth may have filled the disk since the Reservation was placed.
    let whole = StorageLedger::of(world, store);
    short_by(store, &whole, whole.live + whole.released + more - store.status.usable)
}

/// Checks that `more` fits outside every Reservation. Returns the free room before it.
pub fn fit_free(world: &World, store: &Store, more: Bytes) -> Result<Bytes, Verdict> {
    let ledger = StorageLedger::of(world, store);
    short_by(store, &ledger, ledger.promised() + more - store.status.usable).map(|()| ledger.free(store))
}

fn short_by(store: &Store, ledger: &StorageLedger, missing: Bytes) -> Result<(), Verdict> {
    if missing == Bytes::ZERO {
        return Ok(());
    }
    Err(Reason::NoRoom.because(format!(
        "{} on {} has {missing} too little room{}",
        store.id,
        store.status.node,
        ledger.purge_hint()
    )))
}
