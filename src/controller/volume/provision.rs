//! The path that all volumes share: find or make the data, keep its terms current, and release it.

use super::{expand, placement, release};
use crate::api::{Fault, Health, Phase, Reason, StoredVolumeSpec};
use crate::cache::{Cache, StoredVolume};
use crate::domain::lifecycle::enter;
use crate::domain::request::{self, Request};
use crate::domain::resolution::{self, Resolution};
use crate::domain::store;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Backend, Delay, some_of};

/// The wait before new data that an agent had no room for is placed again.
const RETRY_PLACEMENT: Delay = Delay::Seconds(5);

pub struct Provisioned<'c> {
    /// The owner's data, once it is on disk.
    pub data: Option<&'c StoredVolume>,
    pub condition: ReadyCondition,
}

pub fn provision<'c>(cache: &'c Cache, request: &Request<'c>, plan: &mut Plan) -> Provisioned<'c> {
    let without = |condition| Provisioned { data: None, condition };
    let working = || Reason::Provisioning.because("its data is being prepared");
    if request.claim.is_some_and(|claim| request::awaits_binder(cache, claim)) {
        return without(Reason::Provisioning.because("Kubernetes is handing its claim to Berth"));
    }
    let source = resolution::resolve(cache, request);
    if let (Err(condition), false) = (request.servable(cache), matches!(source, Resolution::Bound { .. })) {
        return without(condition);
    }
    match source {
        Resolution::Blocked { condition, .. } => without(condition),
        Resolution::Provision { .. } => without(placement::place(cache, request, plan).err().unwrap_or_else(working)),
        Resolution::Adopt { data, instead_of } => {
            let users = release::consumers(cache, request.owner);
            if instead_of.is_some() && !users.is_empty() {
                return without(Reason::InUse.because(format!(
                    "it changes to {} when these pods stop: {}",
                    data.id,
                    some_of(users)
                )));
            }
            adopt(cache, request, data, instead_of, plan);
            without(working())
        }
        Resolution::Bound { data, .. } if matches!(data.status.phase, Phase::Released | Phase::Orphaned) => {
            adopt(cache, request, data, None, plan);
            without(working())
        }
        Resolution::Bound { data, .. } if data.status.disk.is_none() => {
            if data.status.fault() == Some(Fault::NoRoom) && plan.due(RETRY_PLACEMENT.after(data.meta.created)) {
                plan.delete(&data.meta);
            }
            without(health(cache, data).err().unwrap_or_else(working))
        }
        Resolution::Bound { data, conflicts } => {
            plan.add_finalizer(request.owner);
            let growth = expand::keep_current(cache, request, data, plan);
            let contest = match (&request.restore_from, conflicts.as_slice()) {
                (_, [_, ..]) => Err(resolution::ambiguous(request, &[&[data], conflicts.as_slice()].concat())),
                (Some(id), _)
                    if *id != data.id
                        && cache
                            .stored_volumes
                            .get(id.as_str())
                            .is_some_and(|it| it.exists() && it.owner_name() == *request.name()) =>
                {
                    Err(Reason::RestoreFailed.because(format!(
                        "it already has the data {}; to change to {id}, run `berth restore {id}`",
                        data.id
                    )))
                }
                (chosen, _) => {
                    let losers = resolution::owned(cache, request.owner)
                        .filter(|it| it.id != data.id && chosen.as_ref() == Some(&data.id));
                    losers.for_each(|loser| orphan(loser, plan));
                    Ok(())
                }
            };
            let reserved = || placement::reservation_of(cache, request).and_then(|_| request.has_no_attributes());
            let bound = Reason::Bound.because(format!("{} is on {}", data.id, data.status.node));
            Provisioned {
                data: Some(data),
                condition: health(cache, data)
                    .and(contest)
                    .and_then(|()| reserved())
                    .and(growth)
                    .err()
                    .unwrap_or(bound),
            }
        }
    }
}

fn health(cache: &Cache, data: &StoredVolume) -> Result<(), ReadyCondition> {
    if data.status.phase == Phase::Lost {
        let cause = data.status.problem.as_ref().map_or("its store was forgotten", |problem| &problem.message);
        return Err(Reason::Lost
            .because(format!("{} is lost: {cause}. To start empty, delete the volume and apply it again", data.id)));
    }
    store::answers(store::present(cache, &data.attributes().store)?)?;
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
pub fn warning(cache: &Cache, data: &StoredVolume) -> Option<ReadyCondition> {
    let (attributes, disk) = (data.attributes(), data.status.disk.as_ref()?);
    let store = store::present(cache, &attributes.store).ok()?;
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
            attributes.size
        )));
    }
    // An image has its blocks already.
    trouble.filter(|_| attributes.backend != Backend::Image)
}

fn orphan(data: &StoredVolume, plan: &mut Plan) {
    let now = plan.now;
    plan.edit(data, |spec, status| {
        spec.attributes.owner.uid.clear();
        spec.attributes.set_aside = true;
        enter(Phase::Orphaned, status, now);
    });
}

/// Gives existing data to an owner. An order to erase it competes for the same compare-and-swap.
fn adopt(cache: &Cache, request: &Request, data: &StoredVolume, instead_of: Option<&StoredVolume>, plan: &mut Plan) {
    let Some(attributes) = expand::renewed(cache, request, data) else { return };
    let now = plan.now;
    if attributes.reservation != data.attributes().reservation {
        plan.allocate(request.owner, Some(&attributes.store));
    }
    plan.confirm(cache, request.owner.kind, request.name());
    if data.status.phase == Phase::Live && data.attributes().owner.uid != request.owner.uid {
        plan.confirm(cache, resolution::owner_kind(data.attributes().owner.kind), &data.owner_name());
    }
    plan.add_finalizer(request.owner);
    if let Some(loser) = instead_of {
        orphan(loser, plan);
    }
    plan.edit(data, |spec, status| {
        *spec = StoredVolumeSpec { attributes, import_from: spec.import_from.take() };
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
