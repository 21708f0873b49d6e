//! The path that all volumes share: find or make the data, keep its terms current, and release it.

use super::request::{self, DEFAULT_KEEP_FOR, Request};
use super::source::{self, Source};
use super::{Plan, Verdict, ledger, placement, quota, retention, room, store};
use crate::api::{Fault, Health, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::model::{Backend, Bytes, OwnerKind, Span, Terms, some_of};
use crate::world::{By, Data, Meta, PodPhase, Reservation, World};
use jiff::Timestamp;

/// The wait before new data that an agent had no room for is placed again.
const RETRY_PLACEMENT: Span = Span::Seconds(5);

pub struct Supply<'w> {
    /// The owner's data, once it is on disk.
    pub data: Option<&'w Data>,
    pub verdict: Verdict,
}

pub fn supply<'w>(world: &'w World, request: &Request<'w>, plan: &mut Plan) -> Supply<'w> {
    let without = |verdict| Supply { data: None, verdict };
    let working = || Reason::Provisioning.because("its data is being prepared");
    if request.claim.is_some_and(|claim| request::awaits_binder(world, claim)) {
        return without(Reason::Provisioning.because("Kubernetes is handing its claim to Berth"));
    }
    let source = source::find(world, request);
    if let (Err(verdict), false) = (request.servable(world), matches!(source, Source::Own { .. })) {
        return without(verdict);
    }
    match source {
        Source::Blocked { verdict, .. } => without(verdict),
        Source::Fresh { .. } => without(placement::place(world, request, plan).err().unwrap_or_else(working)),
        Source::Take { data, instead_of } => {
            let users = consumers(world, request.owner);
            if instead_of.is_some() && !users.is_empty() {
                return without(Reason::InUse.because(format!(
                    "it changes to {} when these pods stop: {}",
                    data.id,
                    some_of(users)
                )));
            }
            link(world, request, data, instead_of, plan);
            without(working())
        }
        Source::Own { data, .. } if matches!(data.status.phase, Phase::Released | Phase::Orphaned) => {
            link(world, request, data, None, plan);
            without(working())
        }
        Source::Own { data, .. } if data.status.disk.is_none() => {
            if data.status.fault() == Some(Fault::NoRoom) && plan.due(RETRY_PLACEMENT.after(data.meta.created)) {
                plan.delete(&data.meta);
            }
            without(health(world, data).err().unwrap_or_else(working))
        }
        Source::Own { data, rivals } => {
            plan.protect(request.owner);
            let growth = keep_current(world, request, data, plan);
            let contest = match (&request.restore_from, rivals.as_slice()) {
                (_, [_, ..]) => Err(source::ambiguous(request, &[&[data], rivals.as_slice()].concat())),
                (Some(id), _)
                    if *id != data.id
                        && world
                            .data
                            .get(id.as_str())
                            .is_some_and(|it| it.exists() && it.owner_name() == *request.name()) =>
                {
                    Err(Reason::RestoreFailed.because(format!(
                        "it already has the data {}; to change to {id}, run `berth restore {id}`",
                        data.id
                    )))
                }
                (chosen, _) => {
                    let losers = source::owned(world, request.owner)
                        .filter(|it| it.id != data.id && chosen.as_ref() == Some(&data.id));
                    losers.for_each(|loser| set_aside(loser, plan));
                    Ok(())
                }
            };
            let reserved = || placement::reservation_of(world, request).and_then(|_| request.has_no_attributes());
            let bound = Reason::Bound.because(format!("{} is on {}", data.id, data.status.node));
            Supply {
                data: Some(data),
                verdict: health(world, data).and(contest).and_then(|()| reserved()).and(growth).err().unwrap_or(bound),
            }
        }
    }
}

/// The unfinished pods that use a claim's name on some node. One that came after the deletion can never start.
pub fn consumers(world: &World, owner: &Meta) -> Vec<String> {
    let pods = world
        .pods
        .by(By::Claim, owner.name.as_str())
        .filter(|pod| pod.node.is_some() && pod.phase != PodPhase::Finished);
    let late = |created: Timestamp| owner.deleted.is_some_and(|deleted| created > deleted);
    pods.filter(|pod| pod.phase == PodPhase::Running || !late(pod.meta.created))
        .map(|pod| pod.meta.name.name().to_owned())
        .collect()
}

/// Lets no new pod into a deleted owner's data. The scheduler does that too, but can be bypassed.
pub fn close(world: &World, owner: &Meta, consumers: &[String], plan: &mut Plan) -> Verdict {
    for data in source::owned(world, owner) {
        plan.edit(data, |_, status| status.last_consumers = Some(consumers.to_vec()));
    }
    Reason::InUse.because(format!("it is deleted when these pods stop: {}", some_of(consumers)))
}

fn health(world: &World, data: &Data) -> Result<(), Verdict> {
    if data.status.phase == Phase::Lost {
        let cause = data.status.problem.as_ref().map_or("its store was forgotten", |problem| &problem.message);
        return Err(Reason::Lost
            .because(format!("{} is lost: {cause}. To start empty, delete the volume and apply it again", data.id)));
    }
    store::answers(store::present(world, &data.terms().store)?)?;
    let Some(problem) = &data.status.problem else { return Ok(()) };
    let reason = match problem.fault {
        Fault::NoRoom => Reason::NoRoom,
        Fault::Missing => Reason::Lost,
        Fault::RecordDamaged => Reason::RecordDamaged,
        Fault::DiskError => Reason::DiskError,
        Fault::GrowthPending => Reason::GrowthPending,
        Fault::Importing | Fault::ImportFailed => Reason::Importing,
    };
    Err(reason.because(format!("{} on {}: {}", data.id, data.status.node, problem.message)))
}

/// Trouble that does not keep pods from mounting the data, the most pressing first.
pub fn warning(world: &World, data: &Data) -> Option<Verdict> {
    let (terms, disk) = (data.terms(), data.status.disk.as_ref()?);
    let store = store::present(world, &terms.store).ok()?;
    let trouble = store::health(store).err();
    if store.status.health == Health::ReadOnly {
        return trouble;
    }
    if disk.full {
        return Some(
            Reason::VolumeFull.because(format!("its {} are used up; grow it or remove files", data.capacity())),
        );
    }
    if let Some(real) = disk.over_size {
        return Some(Reason::OverSize.because(format!(
            "it holds about {real}, which is more than its size of {}; grow it or remove files",
            terms.size
        )));
    }
    // An image has its blocks already.
    trouble.filter(|_| terms.backend != Backend::Image)
}

/// The data's terms under this request. What was fixed when the data was made stays.
fn renewed(world: &World, request: &Request, data: &Data) -> Option<Terms> {
    let (old, new) = (data.terms(), request.terms(world, &data.terms().store)?);
    // A volume that names no Reservation may have been drawn from its pod's.
    let keeps_reservation = request.kind == OwnerKind::PersistentVolumeClaim || old.owner.uid == request.owner.uid;
    let wanted = new.reservation.clone().or(old.reservation.clone().filter(|_| keeps_reservation));
    Some(Terms {
        size: old.size,
        backend: old.backend,
        block: old.block,
        multi_pod: request.is_multi_pod(Some(old)),
        keep_for: retention::keep_for(world, Some(request), data),
        retain: retention::is_retained(world, Some(request), data),
        created_at: old.created_at,
        reservation: if wanted == old.reservation || can_leave_reservation(world, data) {
            wanted
        } else {
            old.reservation.clone()
        },
        ..new
    })
}

/// The Reservation whose room the data takes.
fn carved_from<'w>(world: &'w World, data: &Data) -> Option<&'w Reservation> {
    let reservation = world.reservations.get(data.owner_name().sibling(ledger::drawn_from(world, data)?))?;
    (reservation.status.store.as_ref() == Some(&data.terms().store)).then_some(reservation)
}

/// Data that leaves a Reservation needs room of its own. Without that it stays inside, so that a restore never waits.
fn can_leave_reservation(world: &World, data: &Data) -> bool {
    let store = world.stores.get(data.terms().store.as_str());
    carved_from(world, data).is_none() || store.is_some_and(|store| room::fit_free(world, store, data.charge()).is_ok())
}

/// Moves data to another phase. Any delay starts over.
pub fn enter(phase: Phase, status: &mut StoredVolumeStatus, now: Timestamp) {
    status.phase = phase;
    status.erase_at = None;
    status.kept_because = None;
    status.last_consumers = None;
    status.not_before = (phase != Phase::Live).then_some(now);
    if let Some(disk) = &mut status.disk {
        disk.unused_since = None;
        disk.used = None;
    }
}

fn set_aside(data: &Data, plan: &mut Plan) {
    let now = plan.now;
    plan.edit(data, |spec, status| {
        spec.terms.owner.uid.clear();
        spec.terms.set_aside = true;
        enter(Phase::Orphaned, status, now);
    });
}

/// Gives existing data to an owner. An order to erase it competes for the same compare-and-swap.
fn link(world: &World, request: &Request, data: &Data, instead_of: Option<&Data>, plan: &mut Plan) {
    let Some(terms) = renewed(world, request, data) else { return };
    let now = plan.now;
    if terms.reservation != data.terms().reservation {
        plan.allocate(request.owner, Some(&terms.store));
    }
    plan.confirm(world, request.owner.kind, request.name());
    if data.status.phase == Phase::Live && data.terms().owner.uid != request.owner.uid {
        plan.confirm(world, source::owner_kind(data.terms().owner.kind), &data.owner_name());
    }
    plan.protect(request.owner);
    if let Some(loser) = instead_of {
        set_aside(loser, plan);
    }
    plan.edit(data, |spec, status| {
        *spec = StoredVolumeSpec { terms, import_from: spec.import_from.take() };
        enter(Phase::Live, status, now);
        (status.restore_until, status.import_until) = (None, None);
    });
    plan.event(
        request.owner,
        "Restored",
        &format!("it has the existing data {} on {}", data.id, data.status.node),
        false,
    );
}

fn keep_current(world: &World, request: &Request, data: &Data, plan: &mut Plan) -> Result<(), Verdict> {
    let Some(mut terms) = renewed(world, request, data).filter(|_| data.status.phase == Phase::Live) else {
        return Ok(());
    };
    if terms.reservation != data.terms().reservation {
        // Growth is weighed afterwards, against the room that the data then has.
        plan.allocate(request.owner, Some(&terms.store));
        plan.edit(data, |spec, _| spec.terms = terms);
        return Ok(());
    }
    let on_disk = data.status.disk.as_ref().map_or(terms.size, |disk| disk.size);
    let wanted = request.size.max(on_disk);
    let room = if wanted > terms.size { room_to_grow(world, data, wanted - data.charge()) } else { Ok(()) };
    // Growth can be withdrawn once the agent has given up on it, and not while it may be under way.
    if room.is_ok() && (wanted > terms.size || data.status.problem.is_some()) {
        if wanted > terms.size {
            plan.allocate(request.owner, Some(&terms.store));
        }
        terms.size = wanted;
    }
    plan.edit(data, |spec, _| spec.terms = terms);
    let growing =
        |it: Verdict| it.reason.because(format!("it stays at {on_disk} and cannot grow to {wanted}: {}", it.message));
    room.map_err(growing)?;
    if on_disk < wanted { Err(Reason::Provisioning.because(format!("it is growing to {wanted}"))) } else { Ok(()) }
}

fn room_to_grow(world: &World, data: &Data, more: Bytes) -> Result<(), Verdict> {
    let terms = data.terms();
    let store = store::present(world, &terms.store)?;
    if more == Bytes::ZERO {
        return Ok(());
    }
    match carved_from(world, data) {
        Some(reservation) => room::fit_carved(world, reservation, store, more),
        None => {
            room::fit_free(world, store, more).and_then(|_| quota::admit_storage(world, &terms.owner.namespace, more))
        }
    }
}

/// Releases a deleted owner's data and lets the owner go. The node need not be there.
pub fn release(world: &World, owner: &Meta, request: Option<&Request>, plan: &mut Plan) {
    let now = plan.now;
    let owned: Vec<&Data> = source::owned(world, owner).filter(|data| !data.is_released()).collect();
    if world.installation().is_some() && !owned.is_empty() {
        plan.confirm_installation(world);
        for data in owned {
            // Data that makes way for a restore was not given up by its user, and may have been written to.
            let makes_way = owner.annotation(names::MAKES_WAY_FOR).is_some();
            let least = if makes_way { DEFAULT_KEEP_FOR } else { Span::ZERO };
            plan.edit(data, |spec, status| {
                spec.terms.released_at = Some(now);
                spec.terms.keep_for = retention::keep_for(world, request, data).max(least);
                spec.terms.retain = retention::is_retained(world, request, data);
                enter(if status.phase == Phase::Lost { Phase::Lost } else { Phase::Released }, status, now);
            });
        }
    }
    plan.drop_finalizer(owner, names::FINALIZER);
}
