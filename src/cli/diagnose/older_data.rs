//! The data that `berth why` offers to bring back, and the Restores that it warns of.

use crate::api::{Phase, Reason, ReplacementPhase};
use crate::cache::{By, Cache, Name, Restore, StoredVolume};
use crate::cli::cluster::change::foreign_claim;
use crate::domain::data::health;
use crate::domain::data::lineage;
use crate::domain::data::lineage::Successor;
use crate::domain::standby::drain;
use crate::types::Role;

/// Released or orphaned data under the name of a claim that the question is about.
pub struct OlderData<'c> {
    pub claim: &'c str,
    latest: &'c StoredVolume,
    /// The claim has other data now, which a restore under its name would replace.
    pub is_in_use: bool,
}

impl OlderData<'_> {
    pub fn offer(&self, namespace: &str) -> String {
        let (claim, id) = (self.claim, &self.latest.id);
        if self.is_in_use {
            return format!(
                "Older data of {claim} exists. `berth restore {id} --to NAME -n {namespace}` brings it back beside it."
            );
        }
        let until = self.latest.attributes().released_at;
        let until = until.map_or(String::new(), |time| format!(", as it was at {time:.0}"));
        format!("Older data of {claim} exists. `berth restore {claim} -n {namespace}` brings it back{until}.")
    }
}

/// A pod's claims, or else the claim of that name.
fn claims_of<'c>(cache: &'c Cache, name: &'c Name) -> Vec<&'c str> {
    match cache.pods.get(name) {
        Some(pod) => pod.claims.iter().map(String::as_str).collect(),
        None => vec![name.name()],
    }
}

pub fn lost_claims<'c>(cache: &'c Cache, name: &'c Name) -> Vec<&'c str> {
    let is_lost = |claim: &&str| {
        let mut named = cache.stored_volumes.by(By::Claim, name.sibling(claim).as_str());
        named.any(|data| data.status.phase == Phase::Lost && *data.role() == Role::Volume)
    };
    claims_of(cache, name).into_iter().filter(is_lost).collect()
}

/// Lines about standbys that are well, drains that wait, the Snapshots that could replace lost data, and the Restores that wait to begin.
pub fn notes(cache: &Cache, name: &Name, lost: &[&str]) -> Vec<String> {
    let (namespace, claims) = (name.namespace(), claims_of(cache, name));
    let has_any = |volumes: &[String], of: &[&str]| volumes.iter().any(|it| of.contains(&it.as_str()));
    let snapshots = cache.snapshots.in_namespace(namespace);
    let usable = snapshots.filter(|it| it.reason() == Some(Reason::Taken) && has_any(&it.spec.volumes, lost));
    let latest = usable.max_by_key(|it| it.status.taken_at).map(|it| {
        let snapshot = it.meta.name.name();
        format!("Snapshot {snapshot} is on a disk that is there. `berth rollback {snapshot} -n {namespace}` goes back to it.")
    });
    let waiting = cache.restores.in_namespace(namespace).filter(|it| {
        let may_mean_it = it.spec.volumes.is_empty() || has_any(&it.spec.volumes, &claims);
        may_mean_it && it.status.phase == Some(ReplacementPhase::Waiting)
    });
    let warning = |it: &Restore| {
        let (restore, why) = (it.meta.name.name(), it.status.message());
        format!("Restore {restore} replaces data in this namespace as soon as it can. It waits because {why}.")
    };
    let named = || {
        let of_claim = |claim: &&str| cache.stored_volumes.by(By::Claim, name.sibling(claim).as_str());
        claims.iter().flat_map(of_claim)
    };
    let of_drain = |data: &StoredVolume| {
        let node = cache.nodes.get(&data.status.node).filter(|it| it.is_being_drained())?;
        let (why, volume) = (drain::wait_of(cache, node, data)?, &data.attributes().owner.name);
        Some(format!("A drain of {} waits for {volume}: {why}.", node.meta.name))
    };
    let of_standby = |data: &StoredVolume| {
        let status = data
            .status
            .standby
            .as_ref()
            .filter(|_| health::of_standby(data).is_none())?;
        Some(format!("As for {}, {}.", data.attributes().owner.name, status.message))
    };
    named()
        .filter_map(of_standby)
        .chain(named().filter_map(of_drain))
        .chain(latest)
        .chain(waiting.map(warning))
        .collect()
}

pub fn of<'c>(cache: &'c Cache, name: &'c Name) -> Vec<OlderData<'c>> {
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
        let latest = named()
            .filter(is_older)
            .max_by_key(|data| (data.attributes().generation, data.made_at()))?;
        let is_another_drivers = foreign_claim(cache, &name).is_some();
        let is_in_use = is_another_drivers || named().any(|data| data.status.phase == Phase::Live);
        Some(OlderData {
            claim,
            latest,
            is_in_use,
        })
    };
    claims_of(cache, name).into_iter().filter_map(of_claim).collect()
}
