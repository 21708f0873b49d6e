//! What a restore will do, in words.

use crate::api::{Cutover, Phase, ReplacedVolume};
use crate::cache::{By, Cache, Meta, Name, StoredVolume};
use crate::cli::data::follow;
use crate::cli::data::selection::describe;
use crate::domain::data::consumers;
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::domain::resolution;
use crate::types::{OwnerKind, VolumeId};
use std::collections::BTreeSet;

pub fn plan_lines(cache: &Cache, name: &Name, data: &StoredVolume, displaced: Option<&Meta>) -> Vec<String> {
    let namespace = cache.namespaces.get(name.namespace());
    let note = match namespace.map(|it| it.meta.uid == *data.attributes().owner.namespace_uid) {
        None => ", making its namespace",
        Some(false) => ", though it is from an earlier namespace of that name",
        Some(true) => "",
    };
    let mut lines = vec![format!("restore {} as {name}{note}", describe(data))];
    if let Some(target) = data.fence() {
        lines.push(format!(
            "do without all that pods have written to {target}. Make sure that no node has that mounted"
        ));
    }
    let is_made_again = cache
        .volumes
        .get(name)
        .is_none_or(|volume| volume.meta.deleted.is_some());
    if is_made_again && data.attributes().owner.kind == OwnerKind::PersistentVolume {
        lines.push(
            "note: any readableFrom, snapshot schedule and selectors come back when you apply its manifest".into(),
        );
    }
    let Some(owner) = displaced else { return lines };
    for other in resolution::owned(cache, owner).filter(|other| other.id != data.id) {
        lines.push(format!(
            "release its present data {}, and keep that for at least {DEFAULT_KEEP_FOR}",
            other.id
        ));
    }

    lines.extend(follow::pod_lines(cache, std::slice::from_ref(name), Cutover::Evict));
    if let Some(pods) = cache.volumes.get(name).and_then(consumers::of_other_namespaces) {
        lines.push(format!(
            "note: these pods of other namespaces read it, and must stop too: {pods}"
        ));
    }
    lines
}

/// The volumes that got their data together are usually one database's.
pub fn half_undone(cache: &Cache, chosen: &[(Name, &StoredVolume)]) -> BTreeSet<String> {
    let is_chosen = |id: &VolumeId| chosen.iter().any(|(_, data)| data.id == *id);
    let restores = cache
        .restores
        .all()
        .filter(|it| it.status.replaced.iter().any(is_chosen));
    let note = |volume: &ReplacedVolume| {
        let other = cache.stored_volumes.get(volume.from.as_ref()?.as_str())?;
        let (name, id) = (&volume.name, &other.id);
        let cure = match other.status.phase {
            _ if is_chosen(id) => return None,
            Phase::Live if other.owner_name().name() == name => return None,
            Phase::Live => format!("its data from before is in {} now", other.owner_name()),
            _ => format!("to keep them in step, add {id}"),
        };
        Some(format!(
            "note: {name} got other data together with it, and is NOT restored; {cure}"
        ))
    };
    restores.flat_map(|it| &it.status.volumes).filter_map(note).collect()
}

/// A pod can run only where all its volumes are.
pub fn left_on_other_nodes(cache: &Cache, chosen: &[(Name, &StoredVolume)]) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for (name, data) in chosen {
        let claims = consumers::pods_of(cache, name).flat_map(|pod| &pod.claims);
        let others = claims
            .map(|claim| name.sibling(claim))
            .filter(|claim| chosen.iter().all(|(it, _)| it != claim));
        for other in others.flat_map(|claim| cache.stored_volumes.by(By::Claim, claim.as_str())) {
            if other.status.phase == Phase::Live && other.status.node != data.status.node {
                notes.insert(format!(
                    "note: the pod of {name} also uses {}, which is on {}, so it cannot run until that is restored too",
                    other.owner_name(),
                    other.status.node
                ));
            }
        }
    }
    notes
}
