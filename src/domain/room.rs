//! Whether more storage fits on a store, and what to say if it does not.

use super::class_quota::{self, Demand};
use super::ledger::{self, StorageLedger};
use super::quota;
use crate::api::{Reason, Remedy};
use crate::cache::{Cache, Reservation, Store};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, StoreId};

/// Checks that `more` fits in what is left of a Reservation's storage.
pub fn fit_in_reservation(
    cache: &Cache,
    reservation: &Reservation,
    store: &Store,
    more: Bytes,
) -> Result<(), ReadyCondition> {
    let (name, held) = (reservation.meta.name.name(), reservation.status.held.storage());
    let reserved_data = StorageLedger::count(
        cache,
        ledger::reserved_data(cache, &reservation.meta.name, &store.id),
        [].into_iter(),
    );
    let missing = (reserved_data.promised() + more).saturating_sub(held);
    if missing > Bytes::ZERO {
        let hint = reserved_data.purge_hint();
        let remedy = reserved_data
            .purge_remedy()
            .unwrap_or_else(|| Remedy::GrowReservation(name.into()));
        return Err(Reason::ReservationFull
            .because(format!(
                "Reservation {name} holds {held} of storage, which is {missing} too little; raise it{hint}"
            ))
            .with_remedy(remedy));
    }
    // Something outside Berth may have filled the disk since the Reservation was placed.
    let whole = StorageLedger::of(cache, store);
    short_by(
        store,
        &whole,
        (whole.live + whole.released + whole.snapshots + more).saturating_sub(store.status.usable),
    )
}

/// Checks that `more` fits outside every Reservation. Returns the free room before it.
pub fn fit_free(cache: &Cache, store: &Store, more: Bytes) -> Result<Bytes, ReadyCondition> {
    fit_free_beside(cache, store, more, Bytes::ZERO)
}

/// The same, while `beside` is asked of the other stores on its filesystem.
pub fn fit_free_beside(cache: &Cache, store: &Store, more: Bytes, beside: Bytes) -> Result<Bytes, ReadyCondition> {
    let ledger = StorageLedger::of(cache, store);
    short_by(
        store,
        &ledger,
        (ledger.promised() + more).saturating_sub(ledger.usable(store, beside)),
    )
    .map(|()| ledger.free(store))
}

fn short_by(store: &Store, ledger: &StorageLedger, missing: Bytes) -> Result<(), ReadyCondition> {
    if missing == Bytes::ZERO {
        return Ok(());
    }
    let (id, node) = (&store.id, &store.status.node);
    let lack = format!(
        "{id} on {node} has {missing} too little room{}",
        ledger.neighbours_hint(store)
    );
    // Nobody is to erase data in vain.
    if ledger.purgeable() > Bytes::ZERO && ledger.purgeable() < missing {
        return Err(Reason::NoRoom.because(format!("{lack}, which is more than its released data takes")));
    }
    Err(Reason::NoRoom
        .because(lack + &ledger.purge_hint())
        .with_remedy(ledger.purge_remedy()))
}

/// Room that a copy needs beside its source, outside every Reservation.
#[derive(Clone, Copy)]
pub struct Need<'c> {
    pub store: &'c Store,
    /// What a class's quota goes by.
    pub backend: Backend,
    pub size: Bytes,
}

/// Checks that some copies fit on their stores together.
pub fn fit_together(cache: &Cache, needs: &[Need]) -> Result<(), ReadyCondition> {
    let on = |stores: &[StoreId]| -> Bytes {
        let there = needs.iter().filter(|need| stores.contains(&need.store.id));
        there.map(|need| need.size).sum()
    };
    for Need { store, .. } in needs {
        fit_free_beside(
            cache,
            store,
            on(std::slice::from_ref(&store.id)),
            on(store.status.neighbours()),
        )?;
    }
    Ok(())
}

/// Checks that a namespace's quotas allow them.
pub fn admit_together(cache: &Cache, namespace: &str, needs: &[Need]) -> Result<(), ReadyCondition> {
    let demands: Vec<Demand> = needs
        .iter()
        .map(|need| Demand::to_add(need.store, need.backend, need.size))
        .collect();
    quota::admit_storage(cache, namespace, needs.iter().map(|need| need.size).sum())
        .and_then(|()| class_quota::admit(cache, namespace, &demands).map(drop))
        .map_err(|why| why.after("its present data is kept beside the new, and"))
}
