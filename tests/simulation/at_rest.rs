//! The promises that hold once faults have stopped and all has come to rest.

use crate::cluster::Cluster;
use crate::oracle::{self, Failure};
use berth::api::{Fill, Phase, Reason, names};
use berth::cache::{By, ReservationUse};
use berth::domain::source::volume_of;
use berth::storage::Entry;
use berth::types::{Delay, VolumeId};
use std::collections::BTreeSet;

/// What must hold once faults have stopped and all has come to rest.
pub fn check_settled(cluster: &Cluster) -> Result<(), Failure> {
    let truth = &cluster.server.truth;
    for machine in &cluster.machines {
        let listing = machine.disk.list().unwrap();
        promise!(
            listing.trash.is_empty() && listing.staging.is_empty(),
            "files were left behind: {listing:?}"
        );
        let known = truth
            .stored_volumes
            .by(By::Store, machine.store.as_str())
            .filter(|data| data.status.phase != Phase::Lost)
            // What waits for room or for its last pass has no data on the disk.
            .filter(|data| data.spec.fill == Fill::Nothing)
            .map(|data| data.id.clone());
        let is_whole = |id: &VolumeId| !matches!(machine.disk.entry(&machine.store, id), Entry::DataMissing(_));
        promise!(
            known.collect::<BTreeSet<_>>() == listing.volumes.into_iter().filter(is_whole).collect(),
            "the cluster and the disk of {} disagree",
            machine.node
        );
    }
    for pod in truth.pods.all() {
        promise!(
            !pod.is_gated() || pod.meta.annotation(names::WAITING).is_some(),
            "{} is gated with no reason",
            pod.meta.name
        );
        if let ReservationUse::Holder(name) = &pod.role {
            promise!(
                truth.reservations.get(name).is_some(),
                "the holder of {name} outlives it"
            );
        }
    }
    for snapshot in truth.snapshots.all() {
        let has_a_copy = |volume: &String| {
            let mut named = truth.stored_volumes.by(By::Snapshot, snapshot.meta.name.as_str());
            named.any(|it| it.attributes().owner.uid == snapshot.meta.uid && it.is_whole() && volume_of(it) == volume)
        };
        let is_stuck = matches!(snapshot.reason(), None | Some(Reason::Copying | Reason::Provisioning))
            || snapshot.message().contains("is lost") && snapshot.spec.volumes.iter().all(has_a_copy)
            || snapshot.message().contains("is moving to");
        promise!(
            !is_stuck,
            "Snapshot {} is stuck: {:?}",
            snapshot.meta.name,
            snapshot.status
        );
    }
    let of_moves = truth.moves.all().map(|it| (&it.meta, &it.status.progress));
    for (meta, status) in of_moves.chain(truth.restores.all().map(|it| (&it.meta, &it.status.progress))) {
        let is_stuck = matches!(
            status.reason(),
            None | Some(Reason::Placing | Reason::Copying | Reason::CuttingOver | Reason::Interrupted)
        );
        // Only its user can end these waits.
        let waits_for_user = ["the deletion of", "berth forget", "is ending"]
            .iter()
            .any(|it| status.message().contains(it));
        promise!(!is_stuck || waits_for_user, "{:?} is stuck: {status:?}", meta.key());
    }
    for volume in truth.volumes.all() {
        let reason = volume.status.conditions.first().map(|ready| ready.reason.as_str());
        // Fenced data does not grow, and the check above has judged what it waits for.
        let mut own = truth.stored_volumes.by(By::Claim, volume.meta.name.as_str());
        let is_fenced = own.any(|data| data.status.phase == Phase::Live && data.fence().is_some());
        promise!(
            is_fenced || !matches!(reason, None | Some("Provisioning")),
            "{} is stuck: {:?}",
            volume.meta.name,
            volume.status
        );
    }
    Ok(())
}

/// What must hold long after users have deleted all their objects.
pub fn check_empty(cluster: &Cluster) -> Result<(), Failure> {
    let truth = &cluster.server.truth;
    let left = [
        truth.pods.all().count(),
        truth.volumes.all().count(),
        truth.claims.all().count(),
        truth.pvs.all().count(),
        truth.reservations.all().count(),
        truth.moves.all().count() + truth.restores.all().count(),
    ];
    promise!(
        left == [0; 6],
        "pods, volumes, claims, PVs, Reservations or Moves leaked: {left:?}"
    );
    for data in truth.stored_volumes.all() {
        let kept = !data.attributes().is_snapshot() && oracle::keep_for(data.owner_name().as_str()).is_none()
            || data.status.kept_because.is_some()
            // A user is told of what may be the only copy, or may have been written to, and purges it.
            || data.attributes().keep_for == Delay::Forever && data.attributes().owner.uid.is_empty()
            || data.status.phase == Phase::Lost;
        promise!(
            kept && data.status.phase != Phase::Live,
            "{} leaked: {:?}",
            data.id,
            data.status
        );
    }
    Ok(())
}
