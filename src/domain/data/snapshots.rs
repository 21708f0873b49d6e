//! Which copy of a snapshot is current. It has several while it moves to another store, and for a delay after that.
//!
//! Nothing writes to any of them, so each whole one is as good as another, and no fence is needed.

use super::consumers;
use crate::api::Phase;
use crate::cache::{By, Cache, Pvc, StoredVolume};
use crate::domain::store;

/// All the copies of one volume of one snapshot, by the ID that it was taken under.
pub fn copies<'c>(cache: &'c Cache, taken_as: &str) -> impl Iterator<Item = &'c StoredVolume> + use<'c> {
    let all = cache.stored_volumes.by(By::TakenAs, taken_as);
    all.filter(|copy| copy.status.phase != Phase::Erasing)
}

/// Whether it is being filled from another copy.
pub fn is_arriving(copy: &StoredVolume) -> bool {
    *copy.taken_as() != copy.id && copy.status.disk.is_none()
}

/// The latest that is whole. So an earlier one takes over again if that is lost.
pub fn current<'c>(cache: &'c Cache, taken_as: &str) -> Option<&'c StoredVolume> {
    let arrived = copies(cache, taken_as).filter(|copy| !is_arriving(copy));
    arrived.max_by_key(|copy| (copy.is_whole(), copy.attributes().generation, &copy.id))
}

pub fn is_current(cache: &Cache, copy: &StoredVolume) -> bool {
    current(cache, copy.taken_as().as_str()).is_some_and(|it| it.id == copy.id)
}

/// The whole copy that has taken this one's place, if so.
pub fn successor<'c>(cache: &'c Cache, copy: &StoredVolume) -> Option<&'c StoredVolume> {
    let is_in_place = copy.attributes().is_snapshot() && !is_arriving(copy);
    let current = is_in_place.then(|| current(cache, copy.taken_as().as_str()))?;
    current.filter(|it| it.id != copy.id && it.is_whole())
}

/// A claim that reads this very copy in place.
pub fn reader<'c>(cache: &'c Cache, copy: &StoredVolume) -> Option<&'c Pvc> {
    consumers::views(cache, copy).next()
}

/// Whether nothing would be lost with this copy's store.
pub fn lives_on(cache: &Cache, copy: &StoredVolume) -> bool {
    let is_elsewhere = |next: &StoredVolume| {
        let store = &next.attributes().store;
        *store != copy.attributes().store && store::reachable(cache, store).is_ok()
    };
    successor(cache, copy).is_some_and(is_elsewhere) && reader(cache, copy).is_none()
}

/// Says so if a snapshot paused pods for long because its filesystem shares no blocks.
pub fn why_slow(piece: &StoredVolume) -> Option<String> {
    const LONG_MILLIS: u64 = 500;
    let taken = piece
        .taken()
        .filter(|it| !it.cloned && it.pause_millis >= LONG_MILLIS && *piece.taken_as() == piece.id)?;
    Some(format!(
        "a snapshot of {}/{} paused its pods for {:.1}s, because {} must read each file that they are writing to. On XFS with \
         reflinks or on btrfs the pause is far shorter, and `berth move` takes a volume there",
        piece.attributes().owner.namespace,
        piece.attributes().origin()?.volume,
        taken.pause_millis as f64 / 1000.0,
        piece.attributes().store
    ))
}
