//! The data that `berth why` offers to bring back.

use crate::api::Phase;
use crate::cache::{By, Cache, Name, StoredVolume};
use crate::domain::data::lineage;
use crate::domain::data::lineage::Successor;
use crate::domain::request;

/// Released or orphaned data under the name of a claim that the question is about.
pub struct OlderData<'c> {
    pub claim: &'c str,
    pub latest: &'c StoredVolume,
    /// The claim has other data now, which a restore under its name would replace.
    pub is_in_use: bool,
}

pub fn of<'c>(cache: &'c Cache, name: &'c Name) -> Vec<OlderData<'c>> {
    let claims: Vec<&str> = match cache.pods.get(name) {
        Some(pod) => pod.claims.iter().map(String::as_str).collect(),
        None => vec![name.name()],
    };
    let is_older = |data: &&StoredVolume| {
        let lives_on = matches!(
            lineage::successor(cache, data),
            Successor::Current { is_moved: true, .. }
        );
        matches!(data.status.phase, Phase::Released | Phase::Orphaned) && !lives_on
    };
    let of_claim = |claim: &'c str| {
        let name = name.sibling(claim);
        let named = || cache.stored_volumes.by(By::Claim, name.as_str());
        let latest = named().filter(is_older).max_by_key(|data| data.made_at())?;
        let is_another_drivers = cache
            .claims
            .get(&name)
            .is_some_and(|it| request::is_foreign_claim(cache, it));
        let is_in_use = is_another_drivers || named().any(|data| data.status.phase == Phase::Live);
        Some(OlderData {
            claim,
            latest,
            is_in_use,
        })
    };
    claims.into_iter().filter_map(of_claim).collect()
}
