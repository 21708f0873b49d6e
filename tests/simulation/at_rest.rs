//! The promises that hold once faults have stopped and all has come to rest.

use crate::cluster::Cluster;
use crate::oracle::{self, Failure};
use berth::api::{Phase, Reason, names};
use berth::cache::{By, ReservationUse};
use berth::domain::request::DEFAULT_KEEP_FOR;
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
            // A snapshot that waits for room, or a copy that waits for its last pass, has none on the disk.
            .filter(|data| data.spec.copy_from.is_none())
            .filter(|data| data.status.arrival.is_none() || data.status.disk.is_some())
            .map(|data| data.id.clone());
        promise!(
            known.collect::<BTreeSet<_>>() == listing.volumes,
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
        let is_stuck = matches!(snapshot.reason(), None | Some(Reason::Copying | Reason::Provisioning));
        promise!(
            !is_stuck,
            "Snapshot {} is stuck: {:?}",
            snapshot.meta.name,
            snapshot.status
        );
    }
    for object in truth.moves.all() {
        let is_stuck = matches!(
            object.reason(),
            None | Some(Reason::Placing | Reason::Copying | Reason::CuttingOver | Reason::Interrupted)
        );
        promise!(!is_stuck, "Move {} is stuck: {:?}", object.meta.name, object.status);
    }
    for volume in truth.volumes.all() {
        let reason = volume.status.conditions.first().map(|ready| ready.reason.as_str());
        promise!(
            !matches!(reason, None | Some("Provisioning")),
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
        truth.moves.all().count(),
    ];
    promise!(
        left == [0; 6],
        "pods, volumes, claims, PVs, Reservations or Moves leaked: {left:?}"
    );
    for data in truth.stored_volumes.all() {
        let kept = !data.attributes().is_snapshot() && oracle::keep_for(data.owner_name().as_str()).is_none()
            || data.status.kept_because.is_some()
            // A move's copy that has lost its object stays for the usual three days.
            || data.is_left_behind() && data.moved_to().is_none() && data.status.erase_at.is_some() && data.attributes().keep_for == DEFAULT_KEEP_FOR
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
