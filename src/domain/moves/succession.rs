//! Which data has taken over from which. The fence in the old data's record says so, and outlasts any backup of etcd.

use crate::api::{DepartureStage, Reason};
use crate::cache::{Cache, StoredVolume};
use crate::domain::store;
use crate::runtime::ReadyCondition;
use crate::types::VolumeId;

/// Fences could be made to form a ring.
const LONGEST_CHAIN: usize = 32;

/// The data that has taken over from this, then what took over from that, and so on.
pub fn successors<'c>(cache: &'c Cache, data: &StoredVolume) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    let next = |data: &StoredVolume| cache.stored_volumes.get(data.moved_to()?.as_str());
    std::iter::successors(next(data), move |data| next(data)).take(LONGEST_CHAIN)
}

pub fn leads_to(cache: &Cache, old: &StoredVolume, new: &VolumeId) -> bool {
    successors(cache, old).any(|data| data.id == *new)
}

/// The data that a volume's next pod is to mount. From the moment that a move has stopped its pods, that is the copy.
pub fn destination<'c>(cache: &'c Cache, data: &'c StoredVolume) -> &'c StoredVolume {
    let departure = data
        .status
        .departure
        .as_ref()
        .filter(|it| it.stage == DepartureStage::Redirected);
    departure
        .and_then(|it| cache.stored_volumes.get(it.to.as_str()))
        .unwrap_or(data)
}

/// Why data stays fenced although no move is about to finish, if so.
pub fn is_open(data: &StoredVolume) -> Result<(), ReadyCondition> {
    let (id, Some(copy)) = (&data.id, data.moved_to()) else {
        return Ok(());
    };
    let why = match data.status.departure.as_ref().map(|departure| departure.stage) {
        Some(DepartureStage::Redirected) => return Ok(()),
        Some(DepartureStage::Reopening) => {
            return Err(Reason::Provisioning.because(format!("{id} is being opened again")));
        }
        Some(_) => format!(
            "its move was given up, and {id} stays closed until the target's agent has discarded the copy {copy}, \
             which `berth purge {copy}` hastens. If \
             the target's disk is dead, run `berth forget` on its store"
        ),
        None => format!(
            "{id} was moved to {copy}, which has not come to take its place. Wait for that disk. Only if it is dead, \
             run `berth restore {id}` to open the data as it was before the move"
        ),
    };
    Err(Reason::StoreUnavailable.because(why))
}

/// Whether data is what a move left behind, and lives on in data on another store that is there.
pub fn is_superseded(cache: &Cache, data: &StoredVolume) -> bool {
    let lives_on = |it: &StoredVolume| {
        let is_owned = !it.attributes().owner.uid.is_empty() && it.attributes().store != data.attributes().store;
        it.exists()
            && is_owned
            && store::present(cache, &it.attributes().store)
                .and_then(store::answers)
                .is_ok()
    };
    data.is_left_behind() && successors(cache, data).any(lives_on)
}
