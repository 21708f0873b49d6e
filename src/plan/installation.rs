//! Holds new volumes back until the disks have said what they have. Otherwise a rebuilt cluster would give a manifest
//! an empty volume a moment before its old data turned up.

use super::{Plan, Verdict, store};
use crate::api::{Reason, SeenStore, names};
use crate::world::{By, Kind, Store, World};
use serde_json::json;

pub fn ready(world: &World) -> Result<(), Verdict> {
    let Some(installation) = world.installation() else {
        return Err(Reason::WaitingForAgents
            .because("one of Berth's CRDs is missing or being deleted; install the chart again"));
    };
    let lease = world.leases.get(world.own(names::INSTALLATION_LEASE));
    if lease.and_then(|lease| lease.meta.annotation(names::INSTALLATION)) == Some(&installation) {
        return Ok(());
    }
    let limit = world.settings.wait_for_agents;
    Err(Reason::WaitingForAgents.because(format!(
        "this installation is new, and waits for every node's agent to report its disks, up to {limit} after the first"
    )))
}

pub fn decide(world: &World, plan: &mut Plan) {
    let Some(installation) = world.installation().filter(|_| ready(world).is_err()) else { return };
    // The wait begins when this controller first hears from an agent. The CRDs may be much older than any pod.
    let mut reports = world.leases.all().filter_map(|lease| lease.report.as_ref());
    let has_begun = reports.any(|report| report.installation.as_ref() == Some(&installation));
    if !all_reported(world, &installation) && (!has_begun || plan.puts_off(world.settings.wait_for_agents)) {
        return;
    }
    let name = world.own(names::INSTALLATION_LEASE);
    match world.leases.get(&name) {
        Some(lease) => plan.annotate(&lease.meta, names::INSTALLATION, Some(&installation)),
        None => plan.create(
            Kind::Lease,
            &name,
            json!({"metadata": {"labels": {names::APP: "berth"}, "annotations": {names::INSTALLATION: installation}}}),
        ),
    }
}

fn all_reported(world: &World, installation: &str) -> bool {
    let Some(desired) = world.daemon_sets.get(world.own(names::AGENT)).and_then(|set| set.desired) else {
        return false;
    };
    let is_heard = |node: &str, seen: &SeenStore| {
        // A directory is taken for a copy, and not counted, until its Store names its node.
        let is_settled = |store: &Store| {
            let is_elsewhere = store.status.node != node && store::present(world, &store.id).is_ok();
            seen.copy_epoch.is_none() || is_elsewhere || seen.copy_epoch < Some(store.status.epoch)
        };
        let known = world.data.by(By::Store, seen.id.as_str()).filter(|data| !data.is_from_backup());
        world.stores.get(seen.id.as_str()).is_some_and(is_settled) && known.count() >= seen.volumes
    };
    let reported = |node: &&str| {
        let report = world.report_of(node).filter(|report| report.installation.as_deref() == Some(installation));
        report.is_some_and(|report| report.stores.iter().all(|seen| is_heard(node, seen)))
    };
    let agents = world
        .pods
        .in_namespace(&world.settings.namespace)
        .filter(|pod| pod.is_active() && pod.meta.label(names::COMPONENT) == Some("agent"));
    desired > 0 && agents.filter_map(|pod| pod.node.as_deref()).filter(reported).count() as u64 >= desired
}
