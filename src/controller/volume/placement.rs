//! Chooses a store for new data. A pod's new volumes are placed together or not at all.

use super::provision;
use crate::api::{EventReason, Fill, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::{By, Cache, Reservation, StoredVolume};
use crate::controller::backup::new_volumes;
use crate::controller::installation;
use crate::domain::data::clones;
use crate::domain::placement::{Bundle, Spot, fit, fit_near_source, reservation_of, room_for, search};
use crate::domain::request::{self, Request};
use crate::domain::resolution::{self, Resolution};
use crate::domain::{membership, quota, source, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::VolumeId;

/// Chooses stores for a request and its siblings, and then makes their StoredVolumes. An error is a wait for a pod, for
/// room, or for something else that it names.
pub fn place<'c>(cache: &'c Cache, request: &Request<'c>, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let backup = new_volumes::backup_for(cache, request, plan)?;
    // A backup takes the place of any source.
    let request = &Request {
        source: request.source.clone().filter(|_| backup.is_none()),
        ..request.clone()
    };
    let bundle = bundle(cache, request)?;
    if let Some(condition) = wait_for_consumer(cache, request, &bundle, plan) {
        return Err(condition);
    }
    for each in &bundle.requests {
        let about = |why: ReadyCondition| {
            why.after(format!(
                "its pod's volumes are placed together, and as for {},",
                each.name().name()
            ))
        };
        if let Some(backup) = new_volumes::backup_for(cache, each, plan).map_err(about)? {
            installation::ready(cache)?;
            return Err(new_volumes::fill(cache, each, backup, plan));
        }
    }
    let spots = choose(cache, request, &bundle, plan)?;
    commit(cache, &bundle, &spots, plan)
}

fn selected_node<'c>(request: &Request<'c>) -> Option<&'c str> {
    request.claim?.meta.annotation(names::SELECTED_NODE)
}

/// Why it is too early to choose, if so.
fn wait_for_consumer<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    bundle: &Bundle<'c>,
    plan: &Plan,
) -> Option<ReadyCondition> {
    let at_once = bundle.requests.iter().any(|request| request.at_once);
    let pod_is_bound_for_node = bundle.node.is_some() && bundle.pod.is_some_and(|pod| !pod.is_gated());
    if at_once || selected_node(request).is_some() || pod_is_bound_for_node {
        return None;
    }
    // The scheduler does not pick a node without room, and cannot say what takes the room.
    let was_tried = request
        .claim
        .is_some_and(|claim| claim.meta.annotation(names::PROVISIONER).is_some());
    let was_turned_down = bundle.pod.is_some_and(|pod| was_tried || pod.unschedulable.is_some());
    if was_turned_down && let Err(condition) = search(cache, bundle, plan.now) {
        return Some(condition);
    }
    Some(Reason::WaitingForFirstConsumer.because("it is placed when its first pod is scheduled"))
}

/// A spot for each request of the bundle, within the namespace's quota.
fn choose<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    bundle: &Bundle<'c>,
    plan: &mut Plan,
) -> Result<Vec<Spot<'c>>, ReadyCondition> {
    installation::ready(cache)?;
    let spots = match (bundle.node, selected_node(request)) {
        (Some(node), _) => fit_named(cache, bundle, node)?,
        (None, Some(node)) => fit_selected(cache, request, bundle, node, plan)?,
        (None, None) => search(cache, bundle, plan.now)?,
    };
    let unreserved = bundle
        .requests
        .iter()
        .zip(&spots)
        .filter(|(_, spot)| spot.reservation.is_none());
    quota::admit_storage(
        cache,
        request.name().namespace(),
        unreserved.map(|(request, _)| room_for(cache, request)).sum(),
    )?;
    Ok(spots)
}

fn fit_named<'c>(cache: &'c Cache, bundle: &Bundle<'c>, node: &str) -> Result<Vec<Spot<'c>>, ReadyCondition> {
    match cache.nodes.get(node) {
        Some(node) => fit(cache, bundle, node),
        None => Err(Reason::NodeUnavailable.because(format!("node {node} does not exist"))),
    }
}

/// Tries the scheduler's choice. If that has no room, it finds another node or hands the choice back.
fn fit_selected<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    bundle: &Bundle<'c>,
    node: &str,
    plan: &mut Plan,
) -> Result<Vec<Spot<'c>>, ReadyCondition> {
    let constraints = bundle.pod.and_then(|pod| pod.constraints.as_ref());
    let can_overrule = constraints.is_some_and(|constraints| !constraints.minds_other_pods);
    if can_overrule && let Some(spots) = fit_near_source(cache, bundle, plan.now) {
        return Ok(spots);
    }
    let no_fit = match fit_named(cache, bundle, node) {
        Ok(spots) => return Ok(spots),
        Err(condition) => condition,
    };
    if no_fit.reason == Reason::QuotaExceeded && search(cache, bundle, plan.now).is_err() {
        // The scheduler knows nothing of quotas, and would choose again at once.
        return Err(no_fit);
    }
    // The scheduler weighs claims one by one, so it might choose this node again for ever.
    if can_overrule {
        if let Ok(elsewhere) = search(cache, bundle, plan.now) {
            return Ok(elsewhere);
        }
        let alone = |request: &Request<'c>| Bundle {
            requests: vec![request.clone()],
            ..*bundle
        };
        if bundle
            .requests
            .iter()
            .all(|request| fit_named(cache, &alone(request), node).is_ok())
        {
            // While the choice stands the scheduler waits, and the search runs again when room is freed.
            return Err(no_fit);
        }
    }
    if let Some(claim) = request.claim {
        plan.annotate(&claim.meta, names::SELECTED_NODE, None);
    }
    Err(no_fit)
}

fn commit<'c>(cache: &'c Cache, bundle: &Bundle<'c>, spots: &[Spot], plan: &mut Plan) -> Result<(), ReadyCondition> {
    for request in &bundle.requests {
        plan.add_finalizer(request.owner);
    }
    for (request, spot) in bundle.requests.iter().zip(spots) {
        plan.allocate(request.owner, Some(&spot.store.id));
        let Some(mut attributes) = request.attributes(cache, &spot.store.id) else {
            return Err(Reason::Provisioning.because("waiting for the namespace"));
        };
        attributes.reservation = spot
            .reservation
            .map(|reservation| reservation.meta.name.name().to_owned());
        attributes.created_at = Some(plan.now);
        // The owner's UID is random, so the ID is too; and a write that is tried twice makes one volume.
        let id = VolumeId::derive(&[&request.owner.uid, spot.store.id.as_str()]);
        let status = StoredVolumeStatus::new(Phase::Live, &spot.store.status.node);
        let source = source::of_request(cache, request)?;
        if request.has_automatic_backend(cache, source) {
            attributes.automatic_backend = true;
            attributes.backend = store::automatic_backend(spot.store);
        }
        let named = request.source.as_ref().zip(source);
        attributes.copied_from = named.map(|(named, data)| Box::new(clones::copied_from(named, data)));
        let copy = source.map(|source| source::copy_request(cache, source, &id, &attributes, &status.node));
        let kept = attributes.keep_for;
        let fill = copy
            .transpose()?
            .map_or(Fill::Nothing, |request| Fill::Copy(Box::new(request)));
        plan.create_stored_volume(&id, &StoredVolumeSpec::new(attributes, fill), &status);
        provision::report_cap(request, kept, plan);
        if let Resolution::Provision { older: Some(older) } = resolution::resolve(cache, request)
            && !request.ephemeral
            && is_worth_a_warning(request, older)
        {
            // It follows the write at once, so that no failure of a sibling's can lose it.
            plan.steps.push(plan.new_event(
                request.owner,
                EventReason::OlderDataExists,
                &older_data(cache, request, older),
            ));
        } else if let Some(backup) = new_volumes::latest(cache, request.name()).filter(|_| request.source.is_none()) {
            let message = format!(
                "this volume starts empty, but its name has backups. `berth restore --backup {}` brings the latest back",
                backup.meta.name.name()
            );
            plan.steps
                .push(plan.new_event(request.owner, EventReason::OlderDataExists, &message));
        }
    }
    Ok(())
}

/// A backup tool makes a clone of the same name each time.
fn is_worth_a_warning(request: &Request, older: &StoredVolume) -> bool {
    let pristine = older.status.disk.as_ref().and_then(|disk| disk.pristine);
    request.source.is_none() || pristine != Some(true)
}

fn older_data(cache: &Cache, request: &Request, older: &StoredVolume) -> String {
    let origin = if resolution::is_foreign(cache, older) {
        ", from an earlier namespace of this name"
    } else {
        ""
    };
    let start = match &request.source {
        Some(source) => format!("as a copy of {source}"),
        None => "empty".into(),
    };
    format!(
        "this volume starts {start}, but older data of its name exists: {0}{origin}. `berth restore {0} --to NAME` \
         brings that back beside it",
        older.id
    )
}

fn bundle<'c>(cache: &'c Cache, request: &Request<'c>) -> Result<Bundle<'c>, ReadyCondition> {
    let pods = cache
        .pods
        .by(By::Claim, request.name().as_str())
        .filter(|pod| pod.is_active());
    let pod = pods.min_by_key(|pod| (pod.node.is_none(), pod.is_gated(), pod.meta.created));
    let wanted = pod.and_then(|pod| {
        cache
            .reservations
            .get(pod.reservation()?)
            .filter(|it| membership::is_member(pod, it))
    });
    let is_pinned_to = |it: &&Reservation| {
        it.status.node.is_some()
            && it.meta.deleted.is_none()
            && pod.is_some_and(|pod| {
                pod.pinned_at().is_some() || pod.node == it.status.node || request.at_once && pod.is_gated()
            })
    };
    let mut bundle = Bundle {
        requests: vec![request.clone()],
        pod,
        home: wanted.filter(is_pinned_to),
        node: None,
        near: None,
    };
    let mut settled = None;
    for name in pod
        .iter()
        .flat_map(|pod| &pod.claims)
        .map(|claim| request.name().sibling(claim))
    {
        if bundle.requests.iter().any(|known| *known.name() == name) {
            continue;
        }
        let waits = |why: &str| {
            Reason::ClaimMissing.because(format!(
                "its pod's volumes are placed together, and {} {why}",
                name.name()
            ))
        };
        match Request::named(cache, &name) {
            None if cache.claims.get(&name).is_none() && !request.at_once => return Err(waits("does not exist")),
            None => {}
            Some(sibling) => {
                let sibling = sibling.map_err(|_| waits("is invalid"))?;
                if sibling.claim.is_some_and(|claim| request::awaits_binder(cache, claim)) {
                    return Err(Reason::Provisioning.because("Kubernetes is handing its pod's claims to Berth"));
                }
                match resolution::resolve(cache, &sibling) {
                    Resolution::Provision { .. } if sibling.servable(cache).is_ok() => bundle.requests.push(sibling),
                    other => settled = Some(other.data().ok_or_else(|| waits("waits"))?.status.node.as_str()),
                }
            }
        }
    }
    let (mut reserved, mut of_source) = (None, None);
    for request in &bundle.requests {
        of_source = of_source.or(source::of_request(cache, request)?.map(|data| data.status.node.as_str()));
        reserved = reserved.or(reservation_of(cache, request)?.and_then(|it| it.status.node.as_deref()));
    }
    let bound = pod.and_then(|pod| pod.node.as_deref());
    bundle.node = reserved
        .or(settled)
        .or(bound)
        .or(bundle.home.and_then(|it| it.status.node.as_deref()));
    bundle.near = of_source;
    Ok(bundle)
}
