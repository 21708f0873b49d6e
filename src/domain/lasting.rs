//! What a record keeps of its owner's metadata.

use crate::api::names;
use crate::cache::Meta;
use crate::types::Labels;

/// What a record takes of an owner's labels, and of its annotations, as JSON. Kubernetes allows 256Ki of annotations,
/// but escapes can make that six times as much.
const LARGEST_METADATA: usize = 300 << 10;

/// The labels that an owner should have again if it is made anew.
pub fn labels(owner: &Meta) -> Labels {
    owner.labels.within(LARGEST_METADATA)
}

/// The same for its annotations.
pub fn annotations(owner: &Meta) -> Labels {
    let bookkeeping = [
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/",
        names::PREFIX,
    ];
    let lasts = |key: &str| {
        [
            names::EXCLUSIVE,
            names::CONVERT_TO,
            names::KEEP_FOR,
            names::MAX_PAUSE,
            names::SCHEDULED_FOR,
            names::SNAPSHOT_SCHEDULE,
            names::SNAPSHOTS_KEPT,
            names::SNAPSHOT_TIME_ZONE,
        ]
        .contains(&key)
            || !bookkeeping.iter().any(|prefix| key.starts_with(prefix))
    };
    owner.annotations.only(lasts).within(LARGEST_METADATA)
}
