//! A claim that a backup tool has made again, in place of one that Berth made for a PersistentVolume. It gets its data
//! before that volume is back, so it carries what decides on that data.

use super::request::Request;
use crate::api::{CopyOf, OnRecreate, names};
use crate::cache::{By, Cache, DataSource, Pvc};

/// Such tools drop the selector that tells which volume a claim was made for.
pub fn is_restored_claim(claim: &Pvc) -> bool {
    claim.made_for.is_none() && claim.meta.annotation(names::MADE_AS).is_some()
}

/// The annotations for a volume's claim. One with no value is to be removed.
pub fn annotations(request: &Request) -> [(&'static str, Option<String>); 3] {
    let backend = if request.names_its_backend {
        format!("{:?}", request.backend)
    } else {
        "Automatic".into()
    };
    let copy_of = request.source.clone().and_then(|source| match source {
        DataSource::Claim(volume) => Some((String::new(), volume)),
        DataSource::Snapshot(snapshot, volume) => Some((snapshot, volume.unwrap_or_default())),
        DataSource::VolumeSnapshot(_) => None,
    });
    let source = copy_of.and_then(|(snapshot, volume)| serde_json::to_string(&CopyOf { snapshot, volume }).ok());
    let choice = request.insists_on_empty.then(|| "Empty".into());
    [
        (names::MADE_AS, Some(backend)),
        (names::MADE_FROM, source),
        (names::ON_RECREATE, choice),
    ]
}

pub struct Start {
    pub on_recreate: OnRecreate,
    pub source: Option<DataSource>,
}

/// A restored claim starts as its volume would, unless the backup's files are about to be written over that.
pub fn as_its_volume(cache: &Cache, claim: &Pvc) -> Option<Start> {
    if !is_restored_claim(claim) {
        return None;
    }
    let mut pods = cache.pods.by(By::Claim, claim.meta.name.as_str());
    if pods.any(|pod| pod.awaits_files) {
        return Some(Start {
            on_recreate: OnRecreate::Empty,
            source: None,
        });
    }
    let named = claim.meta.annotation(names::MADE_FROM);
    Some(Start {
        on_recreate: OnRecreate::Restore,
        source: named.and_then(|json| DataSource::of_copy(&serde_json::from_str(json).ok()?)),
    })
}
